"""What a person at a terminal is told. A pipe keeps the released text; see `test_release`."""

import json
import re
import sys

import pytest

import minerctl
from minerctl import MinerdError, wire
from minerctl.cli.args import Arguments
from minerctl.cli.commands import COMMANDS, GROUPS
from minerctl.cli.helptext import help_text
from minerctl.cli.live import sanitized
from minerctl.cli.views import events, pulls
from minerctl.errors import printable
from tests.support.daemon import REPO
from tests.support.github import check
from tests.support.terminal import in_process, on_terminal

REF = f"{REPO}#1"


def usage_error(line):
    arguments = Arguments(line.split())
    with pytest.raises(MinerdError) as caught:
        arguments.params(arguments.checked_command())
    return caught.value.detail


def test_an_item_is_named_with_its_repository_and_events_are_phrases(daemon):
    daemon.on("queue.add", 4)
    assert on_terminal(daemon, "queue", "next", "--owner", "agent-1") == f"{REPO}#4\n"
    daemon.on("queue.release", 4, owner="agent-1", exitCode=3, note="no disk")
    daemon.call("events.append", type="deployed", payload={"ok": True, "to": "staging"})
    text = on_terminal(daemon, "ledger", "list")
    assert re.search(rf"{REPO}#4 +taken by agent-1, attempt 1\n", text)
    assert "given back by agent-1, failed, exit 3" in text
    assert "deployed ok=true to=staging" in text
    assert "{" not in text


@pytest.mark.parametrize("payload", [None, [1], "x", {"identifier": 5, "result": [], "kind": {}}])
def test_an_event_of_any_shape_has_a_phrase(payload):
    for kind in ("queue_done", "needs_you", "manage_pr_update", "other"):
        assert events.phrase({"type": kind, "repoFullName": REPO, "payload": payload})[1]


def test_a_story_says_which_events_are_the_pull_requests(daemon, github):
    github.add(2, checks=[check("test", "failure")])
    daemon.on("queue.add", 1)
    daemon.on("watch.add", 2, issueNumber=1)
    daemon.on("poll", 2)
    story = on_terminal(daemon, "show", REF.upper())
    assert "ago  queued\n" in story
    assert f"ago  {REPO}#2: needs-work (CI failure)\n" in story
    assert "1 pull request: 1 needs work" in on_terminal(daemon, "status")


def test_a_poll_begins_with_the_outcome(daemon, github):
    github.add(1, checks=[check("test")], fields={"mergeable": False})
    github.add(2, checks=[check("test")], fields={"state": "closed"})
    assert on_terminal(daemon, "poll", REF) == "needs-work: merge conflict (CI success)\n"
    assert on_terminal(daemon, "poll", f"{REPO}#2") == "closed (CI success)\n"
    assert daemon.ctl("poll", REF).stdout == "success (pass/needs-work): conflict\n"


GREEN = {
    **dict.fromkeys(("reason", "partial", "lastError", "canMerge", "waitingOn", "missingChecks")),
    **{"outcome": "ready", "ciState": "success", "gateVerdict": "pass", "failedChecks": []},
}
RED = {"outcome": "needs-work", "ciState": "failure"}
PENDING = {"outcome": "open", "ciState": "pending", "waitingOn": "ci"}


@pytest.mark.parametrize(
    ("verdict", "words"),
    [
        ({}, ""),
        ({"canMerge": True, "waitingOn": "maintainer"}, "ready to merge"),
        ({"canMerge": False, "waitingOn": "reviewer"}, "awaiting review"),
        ({"canMerge": True, "waitingOn": "author"}, "a review thread awaits an answer"),
        ({"canMerge": True}, "in the merge queue"),
        (PENDING, "awaiting CI"),
        (PENDING | {"missingChecks": ["e2e"]}, "required check e2e has not reported"),
        (
            PENDING | {"missingChecks": ["a", "b"], "reason": "missing_checks"},
            "required checks a, b have not reported",
        ),
        ({"outcome": "needs-work", "reason": "behind"}, "behind its base branch"),
        (
            {"outcome": "needs-work", "reason": "changes_requested", "waitingOn": "reviewer"},
            "changes requested; pushed since, awaiting review",
        ),
        (
            RED | {"canMerge": True, "failedChecks": [{"name": "docs", "required": False}]},
            "failed: docs (optional); can still merge",
        ),
    ],
)
def test_a_verdict_is_put_in_words(monkeypatch, verdict, words):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    row = GREEN | verdict
    assert pulls.detail(row) == words
    if not row["failedChecks"]:
        assert words in next(pulls.polled({"payload": row}, {}))


def test_parked_and_pr_items_are_shown_apart_from_queued_ones(daemon):
    said = on_terminal(daemon, "queue", "add", REPO, "pr:1")
    assert said.startswith(f"listed {REPO} pr:1\n")
    assert "no worker is given it" in said
    said = on_terminal(daemon, "queue", "add", f"https://github.com/{REPO}/pull/2")
    assert re.search(f"will be given it as an issue.*`minerctl watch {REPO}#2`", said)
    daemon.on("queue.add", 3)
    assert "queue requeue" in on_terminal(
        daemon, "queue", "park", f"{REPO}#3", "--note", "which API?"
    )
    heading, _, total = (
        line.split() for line in on_terminal(daemon, "queue", "dashboard").split("\n")[:3]
    )
    counts = dict(zip(heading, total, strict=True))
    assert [counts[name] for name in ("QUEUED", "PARKED", "PRS", "TOTAL")] == ["1", "1", "1", "3"]
    listed = on_terminal(daemon, "queue", "list")
    assert re.findall(r"(?:#|pr:)(\d) +(\w+)", listed) == [
        *(("1", "pr"), ("2", "queued"), ("3", "parked"))
    ]
    assert "which API?" in listed


def test_hints_for_a_claim_with_no_owner_and_a_release_that_leaves_its_item(daemon):
    assert on_terminal(daemon, "claim", REF) == f"claimed {REF}\n"
    assert "only a claim with --owner keeps others out" in on_terminal(daemon, "claim", REF)
    again = daemon.ctl("claim", REF)
    assert (again.stdout, again.stderr) == (f"already claimed {REF}\n", "")
    assert on_terminal(daemon, "claim", "release", REF) == f"released {REF}\n"
    daemon.on("queue.add", 1)
    daemon.call("queue.next", owner="a")
    assert f"`minerctl queue release {REF}`" in on_terminal(
        daemon, "claim", "release", REF, "--owner=a"
    )


def test_adding_during_a_pause_mentions_it_on_a_terminal(daemon):
    daemon.call("queue.pause", repoFullName="acme/other")
    assert on_terminal(daemon, "queue", "add", REF) == f"queued {REF}\n"
    assert "acme/other is paused" in on_terminal(daemon, "queue", "add", "ACME/other#1")
    daemon.call("queue.pause", note="freeze")
    assert re.search("the queue is paused .*freeze", on_terminal(daemon, "queue", "add", REF))
    (daemon.root / "list").write_text(f"{REF}\n")
    assert "the queue is paused" in on_terminal(daemon, "queue", "add", "--from", "list")
    piped = daemon.ctl("queue", "add", REF)
    assert (piped.stdout, piped.stderr) == (f"queued {REPO} issue:1\n", "")


@pytest.mark.parametrize(
    ("line", "guess"),
    [
        ("stauts", "status"),
        ("queue nxt", "queue next"),
        ("qeue add a/b#1", "queue add"),
        ("claim relase a/b#1", "claim release"),
        ("work --jobs 4", "minerd work"),
        (f"claim {REF} --onwer a", "--owner"),
        ("requeue a/b#1", "queue requeue"),
        ("remove a/b#1", None),
        ("merge", None),
        ("prune", None),
        ("purg", None),
        ("queue remov a/b#1", None),
        ("claim reclam", None),
        ("status --forse", None),
        ("status --ownr a", None),
        (f"queue done {REF} --forse", None),
    ],
)
def test_a_guess_is_never_destructive_nor_a_flag_of_another_command(line, guess):
    assert re.findall("did you mean `(.*?)`", usage_error(line)) == [guess] * bool(guess)


def test_a_group_name_alone_lists_its_subcommands():
    assert "comes one of add, list, next" in usage_error("queue")


def test_help_has_groups_and_fits_80_columns():
    text = help_text(Arguments(["--help"]))
    assert re.findall(r"^([A-Z][\w ]+):$", text, re.M)[: len(GROUPS)] == list(GROUPS)
    assert re.findall(r"^  (\w+)", text, re.M)[:3] == ["status", "claim", "poll"]
    assert max(map(len, GROUPS.values())) <= 12
    pages = [text, *(help_text(Arguments([*name.split(), "-h"])) for name in COMMANDS)]
    assert [line for page in pages for line in page.splitlines() if len(line) > 80] == []


@pytest.mark.parametrize("char", "\u200e\u200f\u061c\u202e\u2066\u200b\ufeff\u2028\x9b\U000e0041")
def test_invisible_and_control_characters_are_escaped(char):
    assert printable(f"a{char}b") == ascii(f"a{char}b")[1:-1]


def test_joiners_and_ordinary_unicode_are_not_escaped():
    text = "\u0645\u06cc\u200c\u0631\u0648\u0645 \U0001f469\u200d\U0001f4bb caf\u00e9\u00a0\u65e5"
    assert printable(text) == text


def test_a_log_cannot_steer_a_terminal_wherever_it_is_split():
    text = "\x1b[32mok\x1b[0m\r\n\x1b]52;c;eA==\x07\x1b[2J\u202e\t1%\r99%\x1b"
    expected = "ok\n\\x1b]52;c;eA==\\x07\\x1b[2J\\u202e\t1%\n99%\\x1b"
    for at in range(len(text)):
        assert "".join(sanitized([text[:at], text[at:]])) == expected + "\n"


def test_a_system_other_than_linux_gets_a_one_line_error(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    done = in_process("status")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "run only on Linux, and this is darwin" in done.stderr


def test_a_newer_client_names_both_versions(daemon, monkeypatch):
    unknown = ("call", "status", '{"fromTheFuture": 1}')
    assert "minerctl is" not in daemon.fails(*unknown)
    assert "version" not in [finding["name"] for finding in daemon.ok("doctor")["checks"]]
    monkeypatch.setattr(wire, "__version__", "9.0.0")
    both = f"the daemon is version {minerctl.__version__} and minerctl is 9.0.0; install the same"
    done = in_process(*unknown)
    assert (done.returncode, done.stderr.startswith("invalid_params"), both in done.stderr) == (
        2,
        True,
        True,
    )
    done = in_process("doctor", "--json")
    finding = json.loads(done.stdout)["checks"][-1]
    assert (done.returncode, finding["warning"], both in finding["detail"]) == (0, True, True)
