"""Writes this folder's files by running the released code, commit 7c92c47.

    git worktree add ../released 7c92c47
    python -m tests.release.record ../released

They pin what users have, so they are written again only to pin more.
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
from tests.release import pinned
from tests.release.conversation import converse
from tests.support.daemon import EVENTS, REPO, Daemon
from tests.support.github import Server, check

_DAY_SECONDS = 86_400
_DESCRIBE_COMMANDS = """
import json
from minerctl.commands import ALIASES, COMMANDS, FLAGS
from minerd.settings import OPTIONS
print(json.dumps({
    "minerctl": {c.name: c.flags for c in COMMANDS.values()},
    "aliases": ALIASES,
    "values": {name: flag.metavar for name, flag in FLAGS.items()},
    "minerd": {option.flag: option.variable for option in OPTIONS},
}))
"""
_AS_NO_MACHINE = """
import sys
from minerd import cli, processes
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
    **dict.fromkeys(("N", "ID", "MS", "PID", "SEQ", "TOKEN"), "3"),
    **dict.fromkeys(("NAME", "TEXT", "TYPE"), "word"),
}
_OPERANDS = {
    "state get": REPO,
    "state set": f"{REPO} idle",
    "ledger append": "deployed",
    "backup": "copy",
    "purge": f"--repo {REPO}",
    "call": "claim.list",
    **dict.fromkeys(
        (
            *("claim", "claim renew", "claim release", "run", "poll", "watch", "unwatch"),
            *(f"queue {verb}" for verb in ("add", "renew", "done", "release", "requeue", "remove")),
        ),
        f"{REPO}#1",
    ),
}


@contextmanager
def released(source):
    with tempfile.TemporaryDirectory() as root, Server() as github:
        daemon = Daemon(Path(root), github.url)
        daemon.env["PYTHONPATH"] = str(source)
        try:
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
            operands = "" if flag in ("from", "next", "mine", "all") else _OPERANDS.get(name, "")
            if name == "run" and flag in ("repo", "global-wip", "per-repo-wip"):
                operands = "--next"
            words = (spelling, operands, flag and f"--{flag}", value, name == "run" and "-- true")
            lines.append(" ".join(filter(None, words)))
    lines += ["ping --json", "ping --timeout 5s", "ping --state-dir here", "queue add a/b chore"]
    return [line for line in lines if line != "completion"]


def record_interface(source):
    with released(source) as (daemon, _):
        commands = json.loads(daemon.run(sys.executable, "-c", _DESCRIBE_COMMANDS).stdout)
        interface = {
            "minerdFlags": commands["minerd"],
            "requests": pinned.requests_of(daemon, command_lines(commands)),
            "python": pinned.python_names(daemon),
        }
        _save("openrpc", daemon.start().call("rpc.discover"))
        lines = daemon.call("metrics")["text"].splitlines()
        interface["metrics"] = [
            x[7:] for x in lines if x.startswith("# TYPE") and "process_" not in x
        ]
    for key, as_json in ("text", False), ("json", True):
        with released(source) as (daemon, github):
            interface[key] = converse(daemon.start(), github, as_json)
    _save("interface", interface)


def record_stores(source):
    with released(source) as (daemon, github):
        as_no_machine = (sys.executable, "-c", _AS_NO_MACHINE)
        daemon.start(wrapper=as_no_machine, MINERD_MAX_FAILURES=2)
        _work(daemon, github)
        contents = {"writtenAt": time.time(), "backup": _contents(daemon)}
        daemon.call("backup", dir=str(daemon.root / "backup"))
        with closing(daemon.connect(EVENTS)) as ledger:
            ledger.execute("BEGIN IMMEDIATE")  # So these three notes stay in their outboxes.
            daemon.on("claim", 30, owner="late", ttlSeconds=_DAY_SECONDS)
            daemon.on("queue.add", 31)
            daemon.call("state.set", repoFullName=REPO, state="idle")
            late = {"claims": daemon.claims(), "entries": daemon.entries(), "state": "idle"}
            contents["stores"] = contents["backup"] | late
            daemon.kill()
        for name in STORE_NAMES:
            daemon.sql(name, "PRAGMA wal_checkpoint(TRUNCATE)")
        for kept, folder in ("stores", daemon.state), ("backup", daemon.root / "backup"):
            (pinned.FOLDER / kept).mkdir(exist_ok=True)
            for file in folder.glob("*.sqlite3"):
                shutil.copyfile(file, pinned.FOLDER / kept / file.name)
        _save("contents", contents)


def _work(daemon, github):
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
    take(11, owner="bound", **bound)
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


def _contents(daemon):
    return {
        "claims": daemon.claims(),
        "entries": daemon.entries(),
        "events": daemon.events(),
        "rows": daemon.call("status")["rows"],
        "state": daemon.call("state.get", repoFullName=REPO)["state"],
    }


def _save(name, value):
    (pinned.FOLDER / f"{name}.json").write_text(json.dumps(value, indent=1) + "\n")


if __name__ == "__main__":
    record_interface(Path(sys.argv[1]).resolve())
    record_stores(Path(sys.argv[1]).resolve())
