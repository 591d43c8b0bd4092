"""What the fleet guide tells people to type works, and so does the example unit."""

import re
import shutil

import pytest

from minerd.fleet import cli
from tests.support.daemon import BIN, CHECKOUT, REPO
from tests.support.fleet import results
from tests.support.waiting import text_of, until

GUIDE = (CHECKOUT / "docs/fleet.md").read_text()
READS = 'minerd_rpc_calls_total{method="events.read",outcome="ok"}'
CLONE = """
git init -q origin
git -C origin -c user.name=test -c user.email=test@example.com commit -q --allow-empty -m start
git clone -q origin widgets
"""


def install(daemon, name, script):
    (daemon.root / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (daemon.root / "bin" / name).chmod(0o755)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_the_guide(daemon):
    def shell(script):
        done = daemon.run("sh", "-ec", script)
        assert done.returncode == 0, done
        return done.stdout

    write, fill, notify, work, look, park = re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)
    urls = " ".join(f"https://github.com/{REPO}/issues/{number}" for number in range(1, 11))
    install(daemon, "gh", f'[ "$1" = issue ] && printf "%s\\n" {urls}')
    install(daemon, "notify-send", 'printf "%s\\n" "$2" >> notified')
    install(daemon, "my-agent", f'git branch --show-current\n[ "$MINERD_ISSUE" != 3 ] || {park}')
    shell(CLONE + write + fill)
    daemon.on("queue.park", 10, note="an old question")
    until(lambda: "needs_you" in daemon.event_types())
    reads = daemon.metric(READS)
    daemon.spawn("sh", "-c", notify)
    until(lambda: daemon.metric(READS) > reads)
    fleet = daemon.spawn("sh", "-c", f"exec {work}")
    until(lambda: len(daemon.entries(status="done")) == 8 and results(daemon, 3) == ["parked"])
    fleet.terminate()
    assert fleet.wait(30) == 0
    assert f"{REPO}#7" in fleet.stdout.readline()
    told = text_of(daemon.root / "notified")
    assert told == f"{REPO}#3: needs you, parked: Keep the old API too?"
    before = daemon.entries()
    shell(fill.splitlines()[0])
    assert daemon.entries() == before
    shown = shell(look)
    assert "Keep the old API too?" in shown and "\nissue-7\n" in shown
    assert daemon.entries(status="parked") == []


def test_every_flag_is_in_the_guide():
    flags = set(re.findall(r"--[a-z-]+", cli.parser().format_help())) - {"--help"}
    assert {flag for flag in flags if f"`{flag}" not in GUIDE} == set()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_example_unit_verifies(unstarted):
    units = shutil.copytree(CHECKOUT / "systemd", unstarted.root / "units")
    (unstarted.root / "home/.local/bin").mkdir(parents=True)
    (unstarted.root / "home/.local/bin/minerd").symlink_to(BIN / "minerd")
    verify = ("systemd-analyze", "--user", "--man=no", "verify", units / "minerd-work.service")
    done = unstarted.run(*verify, env={"XDG_RUNTIME_DIR": str(unstarted.root)})
    assert (done.returncode, done.stderr) == (0, "")
