"""Steering a fleet and looking into it, from the command line and from Python."""

import json
import os
import re
import select
from pathlib import Path

from tests.support.daemon import REPO, refused
from tests.support.issues import Issues
from tests.support.terminal import Terminal, in_process, on_terminal
from tests.support.waiting import until

REF = f"{REPO}#1"


def test_control_commands_print_text_and_a_dry_run_changes_nothing(daemon):
    conversation = [
        (f"queue add 1 --repo {REPO} --priority 3", f"queued {REPO} issue:1"),
        (f"queue add {REF} --if-new", f"already queued: {REPO} issue:1"),
        ("pause --for 2h --note freeze", "paused the queue; it resumes in 2h; nothing is in"),
        (f"pause --repo {REPO}", f"paused {REPO}; nothing"),
        ("queue next", "none"),
        ("resume", f"resumed the queue\n{REPO} is still paused; `minerctl resume --repo {REPO}`"),
        (f"resume --repo {REPO}", f"resumed {REPO}"),
        ("resume", "nothing was paused"),
        ("queue next --owner a", "issue:1"),
        (f"queue release {REF} --owner a --no-fault --note limit", f"queued {REPO} issue:1"),
        (f"queue park {REF} --note why?", f"parked {REPO} issue:1"),
        (f"queue requeue --parked --repo {REPO}", "queued 1 parked item again"),
        ("queue next --owner b", "issue:1"),
        (f"queue done {REF} --owner b --note fixed", f"done {REPO} issue:1"),
    ]
    for line, said in conversation:
        before = daemon.events(), daemon.entries(), daemon.call("status")["pauses"]
        assert (
            json.loads(in_process(*line.split(), "--dry-run", "--json").stdout)["outcome"]
            == "dry_run"
        )
        assert (daemon.events(), daemon.entries(), daemon.call("status")["pauses"]) == before
        assert in_process(*line.split()).stdout.startswith(said), line
    story = in_process("show", REF).stdout
    assert story.startswith(f"{REF}\ndone, priority 3")
    assert re.search(r"\n1 +a .* later +- +limit\n2 +b .* done +- +fixed\n", story)
    assert "parked: why?" in story
    own = {"MINERD_REPO": REPO, "MINERD_IDENTIFIER": "issue:1"}
    assert daemon.ok("show", env=own) == daemon.ok("show", REF)
    assert in_process("show", f"{REPO}#2").stdout == f"{REPO}#2\nnot in the queue\n"


def test_show_wraps_and_escapes_a_long_note(daemon):
    daemon.on("queue.add", 1)
    daemon.on("queue.park", 1, note="word " * 40 + "end?\n\x1b[2Jsecond")
    text = on_terminal(daemon, "show", REF)
    assert "end?\n  \\x1b[2Jsecond\n" in text
    assert max(map(len, text.splitlines())) <= 80


def test_the_python_client_pauses_parks_and_requeues(daemon):
    client = daemon.client(owner="tool")
    client.add(REPO, "issue:1", priority=2)
    assert client.add(REPO, "issue:1", if_new=True)["priority"] == 2
    pause = client.pause(REPO, duration=60, note="freeze", wait=1)
    assert (client.next(), client.resume(REPO)) == (None, [pause])
    assert client.release(client.next(), no_fault=True, note="limit")["priority"] == 2
    parked = client.park(client.next(), note="why?")
    assert list(client.entries(status="parked")) == [parked]
    assert not client.requeue(REPO, "issue:1")["parked"]
    client.park(client.add(REPO, "docs"))
    assert client.requeue_parked() == 1
    client.done(client.next(), note="fixed")
    attempts = client.show(REPO, "issue:1")["attempts"]
    assert [(ended["result"], ended["note"]) for ended in attempts] == [
        *(("later", "limit"), ("parked", "why?"), ("done", "fixed"))
    ]
    assert len(list(client.events(type=["queue_done", "queue_taken"], ago=60))) == 4
    with refused("log_not_found", "kept no log"):
        client.logs(REPO, "issue:1")


def attempt(daemon):
    """Take an item as `minerd work` does. Gives its token, and where its log is to be."""
    taken = daemon.call("queue.next", owner="a", pid=os.getpid(), log=True)
    path = Path(taken["log"])
    path.parent.mkdir(parents=True, exist_ok=True)
    return taken["entry"]["token"], path


def test_logs_are_raw_in_a_pipe_safe_on_a_terminal_and_named_when_missing(daemon):
    daemon.on("queue.add", 1)
    assert "has had no attempt;" in daemon.fails("logs", REF)
    token, first = attempt(daemon)
    first.write_bytes(b"\x1b[31mred\x1b[0m \x1b]0;title\x07 \xff")
    daemon.on("queue.release", 1, token=token)
    attempt(daemon)[1].write_text("second\n")
    assert daemon.ctl("logs", REF).stdout == "second\n"
    assert daemon.ok("logs", REF)["text"] == "second\n"
    assert daemon.ctl("logs", REF, "--attempt=1", text=False).stdout == first.read_bytes()
    assert b"".join(daemon.client().logs(REPO, "issue:1", attempt=1)) == first.read_bytes()
    assert on_terminal(daemon, "logs", REF, "--attempt=1") == "red \\x1b]0;title\\x07 \ufffd\n"
    assert "no attempt 3; --attempt takes 1, 2" in daemon.fails("logs", REF, "--attempt=3")
    first.unlink()
    assert "old logs make room" in daemon.fails("logs", REF, "--attempt=1")


def test_following_a_log_outlasts_a_restart_and_ends_with_the_attempt(daemon):
    daemon.on("queue.add", 1)
    token, path = attempt(daemon)
    piped = daemon.spawn("minerctl", "logs", REF, "--follow", "--json")
    terminal = Terminal(daemon, "logs", REF, "--follow")
    with path.open("wb", buffering=0) as log:
        log.write(b"thinking \xc3")
        assert json.loads(piped.stdout.readline()) == {"text": "thinking "}
        until(lambda: terminal.text() == "thinking ")
        daemon.restart()
        log.write(b"\xa9\n")
    daemon.on("queue.done", 1, token=token)
    assert terminal.finished() == "thinking \u00e9\r\n"
    assert (json.loads(piped.stdout.read()), piped.wait()) == ({"text": "\u00e9\n"}, 0)


def test_a_notifier_gets_one_line_for_each_new_need_and_none_for_an_old_one(daemon):
    def park(number):
        daemon.on("queue.add", number)
        daemon.on("queue.park", number, note=f"question\n{number}")

    park(1)
    filters = ["--type", "needs_you", "--type", "hello"]
    follower = daemon.spawn("minerctl", "ledger", "list", "--follow", "--from-now", *filters)

    def is_listening():
        daemon.call("events.append", type="hello")
        return select.select([follower.stdout], [], [], 0.1)[0]

    until(is_listening)
    told = (line for line in follower.stdout if line != "hello\n")
    park(2)
    assert next(told) == f"{REPO}#2: needs you, parked: question\\n2\n"
    daemon.restart()
    park(3)
    assert next(told).startswith(f"{REPO}#3: ")


def test_a_filter_given_twice_means_either(daemon):
    for kind, repo in ("a", "o/x"), ("b", "o/y"), ("c", "o/x"), ("a", "o/z"):
        daemon.call("events.append", type=kind, repoFullName=repo)
    filters = ["--type=a", "--type=b", "--repo=o/x", "--repo=o/y", "--ago=1h"]
    assert [event["id"] for event in daemon.ok("ledger", "list", *filters)["events"]] == [1, 2]


def test_tracking_from_the_command_line_and_from_python(unstarted, github):
    daemon = unstarted.start(GH_TOKEN="t", MINERD_POLL_INTERVAL="0.1s")
    issues = github.part(Issues)
    issues.add(1, title="Crash \x1b[2J on save", labels=["agent", "bug"])
    issues.add(2, labels=["agent"])
    assert in_process("track").stdout == "no tracked repositories\n"
    assert "a repository is missing" in daemon.fails("track", "--label", "agent")
    said = in_process("track", REPO, "--label", "agent", "--label", "bug", "--follow-ups=1").stdout
    assert said == f"tracking {REPO}: queues open issues labelled agent and bug; 1 follow-up\n"
    assert [entry["identifier"] for entry in until(daemon.entries)] == ["issue:1"]
    assert re.search(rf"{REPO} +1 +0 +1 .* labelled agent and bug\n", in_process("track").stdout)
    for command in ("status",), ("show", REF), ("queue", "list"):
        assert "\x1b" not in (text := on_terminal(daemon, *command))
        assert "on save" in text
    assert daemon.ok("track", REPO, "--label", "agent")["track"]["labels"] == ["agent"]
    assert in_process("untrack", REPO).stdout == f"stopped tracking {REPO}\n"
    assert in_process("untrack", REPO).stdout == f"{REPO} was not tracked\n"
    client = daemon.client()
    assert client.track(REPO, labels=["a"], assignee="user-1", follow_ups=0)["followUps"] == 0
    assert [track["assignee"] for track in client.tracks()] == ["user-1"]
    assert (client.untrack(REPO)["labels"], client.untrack(REPO)) == (["a"], None)


def test_a_command_is_briefed_on_its_own_item(daemon, github):
    github.part(Issues).add(1, title="Crash on save", body="Steps:\n\tsave \x1b[2J caf\u00e9")
    daemon.on("queue.add", 1)
    assert "is missing" in daemon.fails("brief")
    text = in_process("brief", REF).stdout
    assert text.rstrip() == daemon.client().brief(REPO, "issue:1").rstrip()
    assert "\x1b" not in on_terminal(daemon, "brief", REF)
    assert len(daemon.ok("brief", REF, "--max-bytes=2000")["text"].encode()) <= 2000
    own = daemon.ctl("run", "--next", "--", "minerctl", "brief").stdout
    assert ("Crash on save" in own, "caf\u00e9" in own) == (True, True)


def test_the_flags_for_feedback_reach_the_daemon_and_show_names_the_next_move(unstarted, github):
    daemon = unstarted.start(GH_TOKEN="test-token")
    github.part(Issues).add(1, labels=["agent"])
    tracked = in_process("track", REPO, "--label", "agent", "--trust", "lint[bot]", "--comments")
    assert "sent back for reviews by lint[bot], and for plain comments" in tracked.stdout
    until(daemon.entries)
    assert "\nnext move: agent\n" in in_process("show", f"{REPO}#1").stdout
    codes = [in_process("brief", f"{REPO}#{n}", "--strict").returncode for n in (1, 2)]
    assert codes == [0, 2]

    client = daemon.client()
    track = client.track(REPO, trust=["a[bot]", "b[bot]"], comments=True)
    assert (track["trust"], track["comments"]) == (["a[bot]", "b[bot]"], True)
    with refused("issue_unavailable"):
        client.brief(REPO, "issue:2", strict=True)
    (entry,) = client.requeue_many([(REPO, "issue:1")], note="use SQLite")
    assert entry["status"] == "queued"
