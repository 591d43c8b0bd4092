"""Stopping an agent, taking over from it, and being told why nothing runs."""

import json

import pytest

from tests.support.daemon import REPO
from tests.support.fleet import UNTIL_TOLD, Work, agent_pid, fill, install, needs, story
from tests.support.issues import Issues
from tests.support.launches import Launch, report_fleet
from tests.support.terminal import in_process, on_terminal
from tests.support.waiting import is_running, until

ONE = f"{REPO}#1"
SCREEN = {"columns": 100, "lines": 30}


def line_to_paste(text):
    (line,) = (line for line in text.splitlines() if line.startswith("  minerctl run "))
    return line


def test_stop_ends_the_agent_and_parks_its_item_in_a_persons_name(daemon):
    fill(daemon, 1)
    work = Work(daemon, f"trap 'sleep 0.5; exit 1' TERM; {UNTIL_TOLD}")
    pid = agent_pid(daemon, 1)
    assert "`minerctl stop`" in daemon.fails("queue", "park", ONE)
    assert daemon.ok("stop", ONE, "--dry-run")["entry"]["parked"]
    assert story(daemon, 1)["entry"]["status"] == "in_progress"
    assert in_process("stop", ONE, "--note", "wrong file").stdout.startswith("parked ")
    assert not is_running(pid)
    assert "stopped by a person: wrong file" in in_process("show", ONE).stdout
    (daemon.root / "finish").touch()
    daemon.on("queue.requeue", 1)
    until(lambda: story(daemon, 1)["entry"]["status"] == "done")
    assert "done already" in daemon.fails("stop", ONE)
    work.stop()


def test_stop_says_so_if_the_agent_outlasts_its_wait(daemon):
    fill(daemon, 1)
    Launch(daemon)
    assert "has not exited" in in_process("stop", ONE, "--wait", "0.1s").stderr
    assert story(daemon, 1)["entry"]["parked"]


def test_stop_keeps_the_question_of_an_item_that_is_parked_already(daemon):
    fill(daemon, 1)
    Launch(daemon).end("queue.park", note="Which database?")
    assert daemon.client().stop(REPO, "issue:1")["note"] == "Which database?"


@pytest.mark.parametrize("ending", ["queue.done", "queue.park"])
@pytest.mark.parametrize("name", ["it's $(touch x) `a` !b #", "new\nline \x1b[2J \u202e'; touch x"])
def test_the_pasted_line_claims_the_issue_and_resumes_in_its_workspace(daemon, ending, name):
    (workspace := daemon.root / name).mkdir()
    install(daemon, "agent", 'minerctl claim list --json > claims; printf %s "$1" > session')
    fill(daemon, 1)
    launch = Launch(daemon).report(workspace=str(workspace), resumeCommand=["agent", name])
    assert f"`minerctl stop {ONE}`, and then" in in_process("show", ONE).stdout
    launch.end(ending)
    shown = in_process("show", ONE, "--socket", str(daemon.socket)).stdout
    assert shown.splitlines()[2] == line_to_paste(shown) and "minerctl stop" not in shown
    pasted = daemon.run(
        "bash", "-c", line_to_paste(shown), env={"MINERD_STATE_DIR": str(workspace)}
    )
    assert (pasted.returncode, (workspace / "session").read_text()) == (0, name)
    claims = json.loads((workspace / "claims").read_text())["claims"]
    assert [(claim["issueNumber"], claim["status"]) for claim in claims] == [(1, "active")]
    assert not list(daemon.root.rglob("x"))


def test_with_no_command_the_line_opens_a_shell_and_with_no_workspace_left_there_is_none(daemon):
    (workspace := daemon.root / "w").mkdir()
    fill(daemon, 1)
    Launch(daemon).report(workspace=str(workspace)).end()
    line = line_to_paste(in_process("show", ONE).stdout)
    assert daemon.run("sh", "-c", line, env={"SHELL": "sh"}, input="pwd").stdout == f"{workspace}\n"
    workspace.rmdir()
    assert "minerctl run" not in in_process("show", ONE).stdout


@pytest.mark.parametrize("attempts", [1, 12])
def test_show_fits_the_screen_and_splits_no_path(daemon, attempts):
    (workspace := daemon.root / ("a long path " * 8).strip()).mkdir()
    fill(daemon, 1)
    for number in range(attempts):
        launch = Launch(daemon).report(
            workspace=str(workspace), summary="I did much.\n" * 30, leftBehind="1 unpushed commit"
        )
        launch.later("usage_limit") if number < attempts - 1 else launch.end()
    lines = on_terminal(daemon, "show", ONE, **SCREEN).splitlines()
    assert sum(max(-(-len(line) // 100), 1) for line in lines) <= 28
    assert lines[0] == ONE and sum(str(workspace) in line for line in lines) == 2
    assert f"attempt {attempts} left behind 1 unpushed commit" in lines
    assert "  I did much." in lines and "| less" in lines[-1]
    assert in_process("show", ONE).stdout.count("I did much.") == 30 * attempts


def test_report_names_the_workspaces_that_are_kept(daemon):
    fill(daemon, 3)
    for name, left in ("kept", "2 uncommitted files"), ("clean", None), ("gone", "1 stash"):
        (daemon.root / name).mkdir()
        Launch(daemon).report(workspace=str(daemon.root / name), leftBehind=left).end()
    (daemon.root / "gone").rmdir()
    kept = [line for line in in_process("report").stdout.splitlines() if "kept" in line]
    assert kept == [f"kept for {ONE}, with 2 uncommitted files: {daemon.root}/kept"]


def test_report_does_not_show_an_unknown_cost_as_zero(daemon):
    fill(daemon, 3)
    Launch(daemon).report(usage={"outputTokens": 900}).end()
    Launch(daemon).report(usage={"outputTokens": 0, "costUsd": 0}).end()
    assert daemon.call("report")["totals"]["usage"]["costUsd"] is None
    assert "$" not in in_process("report").stdout
    Launch(daemon).report(usage={"costUsd": 2}).end()
    assert "at least $2.00" in in_process("report").stdout


def test_status_and_doctor_say_that_a_fleet_can_get_no_work(unstarted, github):
    daemon = unstarted.start(GH_TOKEN="test-token")

    def told(text):
        return [text in in_process(command).stdout for command in ("status", "doctor")]

    assert told("nothing is tracked") == [False, False]
    report_fleet(daemon)
    assert told("nothing is tracked and the queue is empty") == [True, True]
    fill(daemon, 1)
    assert told("nothing is tracked") == [False, False]
    daemon.on("queue.remove", 1)
    github.part(Issues).add(1, labels=["agent"])
    daemon.call("track.add", repoFullName=REPO, labels=["agnet"])
    until(lambda: daemon.call("status")["notices"])
    assert (told("agnet"), told("nothing is tracked")) == ([True, True], [False, False])


def test_queueing_a_held_issue_names_the_hold_and_the_flag_that_overrides_it(unstarted, github):
    daemon = unstarted.start(GH_TOKEN="test-token")
    issues = github.part(Issues)
    issues.add(1).blocked_by = [issues.add(2)]
    daemon.call("track.add", repoFullName=REPO)
    added = on_terminal(daemon, "queue", "add", ONE)
    again, requeued = in_process("queue", "add", ONE).stderr, daemon.fails("queue", "requeue", ONE)
    noted = in_process("queue", "requeue", ONE, "--note", "Go on.").stderr
    for text in (added, again, requeued, noted):
        assert "an open issue blocks it" in text and "--force" in text
    assert daemon.take() == "held"
    assert daemon.ok("queue", "requeue", ONE, "--force")["entry"]["heldBecause"] is None
    until(lambda: not daemon.sql("portfolio-queue", "SELECT 1 FROM minerd_moves"))
    assert daemon.take(waitSeconds=20) == "issue:1"


def test_resume_says_what_it_cannot_end_and_until_when(daemon):
    fill(daemon, 2)
    Launch(daemon).later("usage_limit", delay=3 * 3600)
    spent = {"cause": "budget", "detail": "$5.00 was spent", "nextTrySeconds": 5 * 3600}
    report_fleet(daemon, state="resting", **spent)
    text = in_process("resume").stdout
    assert "fleet night takes work again in 5h: $5.00 was spent" in text
    assert "1 item delayed, the first due in 3h" in text
    assert list(needs(daemon)) == ["fleet_resting"]
