"""Writes a release's folder of fixtures, by running that release's code.

    git worktree add ../released 40f5032    # 0.1.0 is 7c92c47, and 0.2.0 is 277a719
    python -m tests.release.record 0.3.0 ../released

The fixtures pin what users have, so they are written again only to pin more.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

from minerd.settings import STORE_NAMES
from tests.release import pinned, scene
from tests.release.conversation import converse
from tests.support.daemon import EVENTS, REPO, Daemon
from tests.support.github import Server, check
from tests.support.launches import Launch, report_fleet
from tests.support.waiting import until

_DAY_SECONDS = 86_400
_DESCRIBE_COMMANDS = """
import json
from {commands} import ALIASES, COMMANDS
from {flags} import FLAGS
from minerd.settings import OPTIONS
print(json.dumps(dict(
    minerctl=dict((command.name, command.flags) for command in COMMANDS.values()),
    aliases=ALIASES,
    values=dict((name, flag.metavar) for name, flag in FLAGS.items()),
    minerd=dict((option.flag, option.variable) for option in OPTIONS),
)))
"""
_MODULES = {
    "0.1.0": {
        "commands": "minerctl.commands",
        "flags": "minerctl.commands",
        "processes": "minerd.processes",
    },
    "0.2.0": {
        "commands": "minerctl.cli.commands",
        "flags": "minerctl.cli.flags",
        "processes": "minerd.host.processes",
    },
}
_MODULES["0.3.0"] = _MODULES["0.2.0"]
_WITHOUT_BOOT_ID = """
import sys
import {processes} as processes
from minerd import cli
processes._boot_id = lambda: "00000000-0000-0000-0000-000000000000"
sys.argv.pop(1)
sys.exit(cli.main())
"""
_VALUES = {
    "DURATION": "90s",
    "URL": "https://github.example/api/v3",
    "JSON": """'{"a": 1}'""",
    "REPO": REPO,
    "FILE": "list",
    "KIND": "no_pr",
    **dict.fromkeys(("N", "ID", "MS", "PID", "SEQ", "TOKEN"), "3"),
    **dict.fromkeys(("NAME", "TEXT", "TYPE", "LABEL", "LOGIN"), "word"),
}
_INSTEAD_OF_OPERANDS = ("from", "next", "mine", "all", "parked", "needs")
_OPERANDS = {
    **dict.fromkeys(("state get", "track", "untrack"), REPO),
    "state set": f"{REPO} idle",
    "ledger append": "deployed",
    "backup": "copy",
    "purge": f"--repo {REPO}",
    "call": "claim.list",
    **dict.fromkeys(
        (
            *("claim", "claim renew", "claim release", "run", "poll", "watch", "unwatch"),
            *("show", "logs", "brief", "queue park"),
            *(f"queue {verb}" for verb in ("add", "renew", "done", "release", "requeue", "remove")),
        ),
        f"{REPO}#1",
    ),
}


@contextmanager
def released(release, source):
    with tempfile.TemporaryDirectory() as root, Server() as github:
        daemon = Daemon(Path(root), github.url)
        daemon.env["PYTHONPATH"] = str(source)
        try:
            assert daemon.ok("--version", program="minerd")["version"] == release
            yield daemon, github
        finally:
            daemon.clean_up()


def command_lines(commands):
    """Each command alone, and with each of its flags."""
    lines = []
    spellings = {name: name for name in commands["minerctl"]} | commands["aliases"]
    for spelling, name in spellings.items():
        flags = commands["minerctl"][name] if spelling == name else []
        for flag in (None, *flags):
            value = _VALUES.get(commands["values"].get(flag), "")
            if flag == "status":
                value = "active" if name == "claim list" else "queued"
            operands = "" if flag in _INSTEAD_OF_OPERANDS else _OPERANDS.get(name, "")
            if name == "queue requeue" and flag == "repo":
                operands = "--parked"
            if name == "track" and flag not in (None, "label", "assignee"):
                operands += " --label word"
            if name == "run" and flag in ("repo", "global-wip", "per-repo-wip"):
                operands = "--next"
            words = (spelling, operands, flag and f"--{flag}", value, name == "run" and "-- true")
            lines.append(" ".join(filter(None, words)))
    lines += ["ping --json", "ping --timeout 5s", "ping --state-dir here", "queue add a/b chore"]
    return [line for line in lines if line != "completion"]


def record_interface(release, source):
    with released(release, source) as (daemon, _):
        describe = _DESCRIBE_COMMANDS.format(**_MODULES[release])
        commands = json.loads(daemon.run(sys.executable, "-c", describe).stdout)
        interface = {
            "minerdFlags": commands["minerd"],
            "requests": pinned.requests_of(daemon, command_lines(commands)),
            "python": pinned.python_names(daemon),
        }
        _save(release, "openrpc", daemon.start().call("rpc.discover"))
        interface["metrics"] = [
            line.removeprefix("# TYPE ")
            for line in daemon.call("metrics")["text"].splitlines()
            if line.startswith("# TYPE") and "process_" not in line
        ]
        if release in pinned.WITH_TRACKING:
            interface["mcpTools"] = pinned.mcp_tools(daemon)
            interface["minerdCommands"] = {
                command: pinned.minerd_flags(daemon, command)
                for command in ("work", "mcp", "check", "restore", "install-service")
            }
    for key, as_json in ("text", False), ("json", True):
        with released(release, source) as (daemon, github):
            interface[key] = converse(release, daemon.start(), github, as_json)
    _save(release, "interface", interface)


def record_stores(release, source):
    with_tracking = release in pinned.WITH_TRACKING
    with_launches = release in pinned.WITH_LAUNCHES
    with released(release, source) as (daemon, github):
        wrapper = (sys.executable, "-c", _WITHOUT_BOOT_ID.format(**_MODULES[release]))
        daemon.start(wrapper=wrapper, MINERD_MAX_FAILURES=2, **scene.SETTINGS)
        if with_launches:
            _launch(daemon, github)
        _work(daemon, github, with_launches)
        if with_tracking:
            _track(daemon, github)
            _hold_back(daemon)
        github.rules[""] = (503, {}, {})  # So that no poll changes the stores from here on.
        until(lambda: any(row["lastError"] for row in daemon.call("status")["rows"]))
        backup = pinned.contents_of(daemon, with_tracking)
        daemon.call("backup", dir=str(daemon.root / "backup"))
        assert pinned.contents_of(daemon, with_tracking) == backup
        with closing(daemon.connect(EVENTS)) as ledger:
            ledger.execute("BEGIN IMMEDIATE")  # So these three changes stay in their outboxes.
            daemon.on("claim", 30, owner="late", ttlSeconds=_DAY_SECONDS)
            daemon.on("queue.add", 31)
            daemon.call("state.set", repoFullName=REPO, state="idle")
            late = {"claims": daemon.claims(), "entries": daemon.entries(), "state": "idle"}
            daemon.kill()
        for name in STORE_NAMES:
            daemon.sql(name, "PRAGMA wal_checkpoint(TRUNCATE)")
        for kind, folder in ("stores", daemon.state), ("backup", daemon.root / "backup"):
            (pinned.FOLDER / release / kind).mkdir(exist_ok=True)
            for file in folder.glob("*.sqlite3"):
                assert str(daemon.root).encode() not in file.read_bytes()
                shutil.copyfile(file, pinned.FOLDER / release / kind / file.name)
        contents = {"writtenAt": time.time(), "backup": backup, "stores": backup | late}
        _save(release, "contents", contents)


def _launch(daemon, github):
    """Leave a session that met a limit, a spent budget, an item at its bound and one with no PR."""

    def launch(number, repo=REPO, **bounds):
        daemon.on("queue.add", number, repo=repo)
        return Launch(daemon, {"waitSeconds": 20}, agent="claude", **bounds)

    limited = launch(scene.AT_LIMIT).report(sessionId="session-18", workspace=scene.WORKSPACE)
    limited.report(summary="Half way.", usage={"outputTokens": 700, "costUsd": 3})
    limited.end("queue.release", noFault=True, exitCode=75, delaySeconds=_DAY_SECONDS)
    exhausted = launch(scene.AT_MAX_LAUNCHES, maxLaunches=1).report(usage={"costUsd": 2})
    assert exhausted.end("queue.release", delaySeconds=0)["parked"]
    bound = Launch(daemon, maxCostUsd=5).reply["bound"]
    report_fleet(daemon, state="resting", cause=bound["kind"], detail=bound["detail"])
    github.part(scene.Issues).add(scene.NO_PR, scene.TRACKED)
    daemon.call("track.add", repoFullName=scene.TRACKED, labels=["agent"])
    launch(scene.NO_PR, scene.TRACKED).report(summary="Nothing to do.").end()
    until(lambda: "no_pr" in [need["kind"] for need in daemon.call("status")["needsYou"]])


def _work(daemon, github, with_launches):
    lasting = {"ttlSeconds": _DAY_SECONDS}
    bound = {"pid": os.getpid(), "supervisorPid": os.getppid()}

    def take(number, **terms):
        daemon.on("queue.add", number, priority=number)
        assert daemon.call("queue.next", **terms)["entry"]["identifier"] == f"issue:{number}"

    daemon.call("state.set", repoFullName=REPO, state="planning")
    daemon.on("claim", 1, owner="owned", note="a note, with é", **lasting)
    daemon.on("claim", 2, owner="bound", pid=os.getpid())
    daemon.on("claim", 3)
    daemon.on("claim", 4)
    daemon.on("claim.release", 4)
    take(10, owner="owned", **lasting)
    take(scene.RUNNING, owner="bound", **bound, launch={} if with_launches else None)
    take(12, owner="claimless", **lasting)
    daemon.on("claim.release", 12, owner="claimless")
    take(13, owner="delayed")
    daemon.on("queue.release", 13, owner="delayed", delaySeconds=_DAY_SECONDS)
    take(14, owner="parked")
    daemon.on("queue.release", 14, owner="parked")
    daemon.call("queue.next", owner="parked")
    assert daemon.on("queue.release", 14, owner="parked")["entry"]["parked"]
    take(15, owner="done")
    daemon.on("queue.done", 15, owner="done")
    daemon.on("queue.add", "chore", repo="acme/gadgets", priority=0.5)
    github.add(7, checks=[check("tests", "failure"), check("lint")])
    daemon.on("watch.add", 7, issueNumber=10)
    daemon.on("poll", 7)
    daemon.call("events.append", type="deployed", payload={"ok": True})


def _track(daemon, github):
    """Leave a round under way, a round queued, a pull request that can merge and a held item."""

    def status(number):
        story = daemon.call("show", repoFullName=scene.TRACKED, identifier=f"issue:{number}")
        return story["entry"] and (story["entry"]["heldBecause"] or story["entry"]["status"])

    def take():
        return daemon.take(repoFullName=scene.TRACKED, owner="agent", ttlSeconds=_DAY_SECONDS)

    scene.add_issues(github)
    daemon.call("track.add", repoFullName=scene.TRACKED, labels=["agent"])
    until(lambda: status(scene.HELD) == "queued")
    scene.block(github)
    until(lambda: status(scene.HELD) != "queued")
    assert {take() for _ in scene.CI_STATES} == {f"issue:{number}" for number in scene.CI_STATES}
    for number in scene.CI_STATES:
        scene.open_pull(github, number)
        daemon.on("queue.done", number, repo=scene.TRACKED, owner="agent")
        if number == scene.IN_ROUND:
            until(lambda: take() == f"issue:{scene.IN_ROUND}")
    until(lambda: status(scene.ROUND_QUEUED) == "queued")
    until(lambda: "pr_can_merge" in [need["kind"] for need in daemon.call("status")["needsYou"]])
    daemon.on("queue.add", "urgent", repo=scene.TRACKED, priority=100)


def _hold_back(daemon):
    """Leave items that may not be served: parked with a note, claimed, and paused."""
    daemon.on("queue.add", 16)
    daemon.on("queue.park", 16, note="which database?")
    daemon.on("queue.add", 17)
    daemon.on("claim", 17, owner="plain")
    daemon.on("queue.add", 1, repo="acme/paused")
    daemon.call("queue.pause", repoFullName="acme/paused", forSeconds=_DAY_SECONDS, note="freeze")


def _save(release, name, value):
    (pinned.FOLDER / release).mkdir(exist_ok=True)
    (pinned.FOLDER / release / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")


if __name__ == "__main__":
    release, source = sys.argv[1], Path(sys.argv[2]).resolve()
    record_interface(release, source)
    record_stores(release, source)
