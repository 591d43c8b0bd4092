"""What the fleet guide tells people to type works, and so does the example unit."""

import re
import shlex
import shutil

import pytest

from minerd.fleet import flags as work_flags
from tests.support.daemon import BIN, CHECKOUT, REPO
from tests.support.fleet import install, install_agent, results, story
from tests.support.issues import Issues
from tests.support.origin import Origin, git
from tests.support.waiting import text_of, until

GUIDE = (CHECKOUT / "docs/fleet.md").read_text()
READS = 'minerd_rpc_calls_total{method="events.read",outcome="ok"}'


def examples(page):
    return re.findall(r"```sh\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL)


def shell(daemon, script):
    done = daemon.run("sh", "-ec", script)
    assert done.returncode == 0, done
    return done.stdout


@pytest.fixture
def daemon(unstarted, github):
    """GitHub has issue 7, and git finds its repository at the default address."""
    github.part(Issues).add(7, labels=["agent"])
    origins = Origin(unstarted.root).path.parents[1]
    git(unstarted.root, "config", "--global", f"url.{origins}.insteadOf", github.url)
    return unstarted.start(GH_TOKEN="test-token")


@pytest.mark.slow
def test_the_first_night_and_morning(daemon):
    prepare, work, notify, look, answer, resume = examples("fleet.md")
    ask = """eval "$(grep -o 'minerctl queue park[^`]*')" """  # It does as its prompt says.
    install_agent(daemon, "claude", f"if [ $MINERD_ATTEMPT = 1 ]; then {ask}; else grep API; fi")
    install(daemon, "notify-send", 'printf "%s\\n" "$2" >> notified')
    assert "permits: Claude Code may" in shell(daemon, prepare)
    reads = daemon.metric(READS)
    daemon.spawn("sh", "-c", notify)
    until(lambda: daemon.metric(READS) > reads)
    fleet = daemon.spawn("sh", "-c", f"exec {work}")
    assert text_of(daemon.root / "notified") == f"{REPO}#7: needs you, parked: your question"
    until(lambda: story(daemon, 7)["attempts"][0]["usage"])
    shown = shell(daemon, look + answer + resume)
    assert "$0.25" in shown and "your question" in shown and "$ sh plan.sh" in shown
    until(lambda: results(daemon, 7) == ["parked", "done"])
    assert "Keep the old API too." in story(daemon, 7)["attempts"][1]["summary"]
    fleet.terminate()
    assert fleet.wait(30) == 0


def test_a_command_of_ones_own(daemon):
    work, fill, park = examples("attempts.md")
    install(daemon, "gh", f"echo https://github.com/{REPO}/issues/7")
    install(daemon, "my-agent", f"{park}grep -q 'Issue 7' && git branch --show-current")
    shell(daemon, fill + work.replace(" -- ", " --until-empty -- "))
    (attempt,) = story(daemon, 7)["attempts"]
    assert (attempt["result"], attempt["summary"]) == ("parked", "issue-7")
    before = daemon.entries()
    shell(daemon, fill.splitlines()[0])
    assert daemon.entries() == before


def test_the_other_examples_have_valid_flags():
    unit = (CHECKOUT / "systemd/minerd-work.service").read_text()
    for text in (unit, examples("agents.md")[0], examples("workspaces.md")[0]):
        flags = re.search(r"minerd work (--.*?)( -- .*)?$", text, re.MULTILINE)[1]
        assert work_flags.parser().parse_args(shlex.split(flags)).agent


def test_every_flag_is_in_the_guide():
    flags = set(re.findall(r"--[a-z-]+", work_flags.parser().format_help())) - {"--help"}
    assert {flag for flag in flags if f"`{flag}" not in GUIDE} == set()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_the_example_unit_verifies(unstarted):
    units = shutil.copytree(CHECKOUT / "systemd", unstarted.root / "units")
    (unstarted.root / "home/.local/bin").mkdir(parents=True)
    (unstarted.root / "home/.local/bin/minerd").symlink_to(BIN / "minerd")
    verify = ("systemd-analyze", "--user", "--man=no", "verify", units / "minerd-work.service")
    done = unstarted.run(*verify, env={"XDG_RUNTIME_DIR": str(unstarted.root)})
    assert (done.returncode, done.stderr) == (0, "")
