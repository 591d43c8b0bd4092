"""`minerd work` with real agents: results, rests, stopping, and what outlives what."""

import json
import os
import pty
import re
import signal
import stat
from fcntl import ioctl
from termios import TIOCSCTTY

import pytest

from minerctl.supervision.processes import children
from tests.support.daemon import QUEUE, REPO
from tests.support.fleet import (
    UNTIL_TOLD,
    Work,
    agent_pid,
    fill,
    fleets,
    log_of,
    parent_of,
    results,
    story,
)
from tests.support.processes import context_switches, cpu_seconds
from tests.support.waiting import is_running, text_of, until

ITEM = '"$MINERD_REPO" "$MINERD_IDENTIFIER" --token "$MINERD_LEASE_TOKEN"'
SLOW_TO_DIE = (
    'sh -c \'trap "sleep 0.3; exit" TERM; echo $$ > "child$MINERD_ISSUE"; '
    "while [ -e child$MINERD_ISSUE ]; do sleep 0.02; done' & "
    'until [ -s "child$MINERD_ISSUE" ]; do sleep 0.01; done'
)


def test_every_way_for_an_attempt_to_end_is_recorded_and_printed(daemon):
    fill(daemon, 6)
    script = f"""case $MINERD_ISSUE in
        1) echo "$MINERD_REPO $MINERD_ATTEMPT [$MINERD_PR$MINERD_BRANCH] $(umask)"; echo err >&2;;
        2) exit 3;;
        3) minerctl queue park {ITEM} --note 'which API?';;
        4) trap 'kill 0' EXIT;;
        5) ;;
        6) exit 75;;
    esac"""
    output = Work(daemon, script, "--until-empty", umask=0o022).finished()
    attempts = [story(daemon, issue)["attempts"][0] for issue in range(1, 7)]
    assert [(attempt["result"], attempt["exitCode"]) for attempt in attempts] == [
        ("done", 0),
        ("failed", 3),
        ("parked", None),
        ("failed", 143),
        ("done", 0),
        ("later", 75),
    ]
    lines = [line.split()[1:3] for line in output.splitlines()]
    for issue, attempt in enumerate(attempts, 1):
        assert ["started", f"{REPO}#{issue},"] in lines
        assert [attempt["result"], f"{REPO}#{issue}"] in lines
    assert "which API?" in output and "resting" in output
    assert [bool(entry["notBefore"]) for entry in daemon.entries()] == [0, 1, 0, 1, 0, 1]
    log = log_of(daemon, 1)
    assert log.read_text() == f"{REPO} 1 [] 0022\nerr\n"
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (log, *log.parents[:2])]
    assert modes == [0o600, 0o700, 0o700]
    assert daemon.claims(status="active") == [] and fleets(daemon) == []


def test_the_command_line(daemon):
    for flags, complaint in (
        (["--jobs", "0", "--", "true"], "from 1 to 256"),
        (["--rest", "0", "--", "true"], "longer than 0s"),
        (["--max-time", "soon", "--", "true"], "not a duration"),
        (["--job", "2", "--", "true"], "unknown flag"),
        (["true"], "put it after --"),
        (["--", "no-such-program"], "not an executable"),
    ):
        assert complaint in daemon.fails("work", *flags, program="minerd")
    fill(daemon, 2)
    daemon.on("queue.add", "a/../../b", repo="acme/other")
    only_other = ("work", "--repo", "acme/other", "--until-empty")
    look = daemon.ok(*only_other, "--dry-run", "--", "false", program="minerd")
    assert (look["outcome"], look["entry"]["repoFullName"]) == ("dry_run", "acme/other")
    assert daemon.ok(*only_other, "--", "echo", "--json", program="minerd")["results"] == {
        "done": 1
    }
    assert len(daemon.entries(status="queued")) == 2
    assert [log.read_text() for log in daemon.state.glob("logs/*/*.log")] == ["--json\n"]


def test_work_and_run_name_the_open_linked_pull_request(daemon, github):
    github.add(34)
    fill(daemon, 1)
    daemon.on("watch.add", 34, issueNumber=1)
    daemon.on("poll", 34)
    script = 'echo "$MINERD_PR $MINERD_BRANCH"'
    assert daemon.ctl("run", f"{REPO}#1", "--", "sh", "-c", script).stdout == "34 fix/34\n"
    Work(daemon, script, "--until-empty").finished()
    assert log_of(daemon, 1).read_text() == "34 fix/34\n"


def test_a_usage_limit_rests_the_fleet_and_parks_nothing(unstarted):
    daemon = unstarted.start(MINERD_MAX_FAILURES=2)
    fill(daemon, 12)
    work = Work(daemon, "[ -e restored ]", "--jobs=4", "--rest=0.02")
    work.await_line("the next try", 5)
    assert until(lambda: fleets(daemon)[0]["state"] == "resting")
    assert work.output.count("started") <= 12
    assert daemon.entries(status="parked") == []
    (daemon.root / "restored").touch()
    work.await_line("the rest is over")
    until(lambda: len(daemon.entries(status="done")) == 9)  # The first three wait out a backoff.
    assert len(daemon.entries(status="delayed")) == 3
    assert fleets(daemon)[0]["state"] == "working"
    work.stop()


def test_a_rest_cancels_the_waiting_take_and_releases_an_item_that_it_was_given(daemon):
    fill(daemon, 1)
    work = Work(daemon, f"{UNTIL_TOLD}; exit 75", "--jobs=2", "--rest=1h")
    agent_pid(daemon, 1)
    daemon.await_waiters(QUEUE, 1)
    (taker,) = set(children(work.process.pid)) - {parent_of(agent_pid(daemon, 1))}
    os.kill(taker, signal.SIGSTOP)  # So it has not yet heard of the item that it is handed.
    fill(daemon, 1, first=2)
    until(lambda: results(daemon, 2) == [None])
    (daemon.root / "finish").touch()
    until(lambda: results(daemon, 1) == ["later"])
    os.kill(taker, signal.SIGCONT)
    until(lambda: children(work.process.pid) == [])
    assert results(daemon, 2) == ["later"] and not (daemon.root / "pid2").exists()
    assert "resting" in work.stop()


def test_a_hung_agent_is_stopped_at_its_time_limit_even_if_suspended(daemon):
    fill(daemon, 1)
    Work(daemon, "kill -STOP $$", "--max-time=0.2", "--until-empty").finished()
    (attempt,) = story(daemon, 1)["attempts"]
    assert (attempt["result"], attempt["exitCode"]) == ("timed_out", 143)
    assert len(daemon.entries(status="delayed")) == 1


def test_agents_that_read_the_terminal_do_not_freeze_the_fleet(daemon):
    fill(daemon, 4)
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "preexec_fn": lambda: ioctl(0, TIOCSCTTY)}
    Work(daemon, "cat; cat /dev/tty; true", "--jobs=2", "--until-empty", **terminal).finished()
    os.close(ours), os.close(theirs)
    assert len(daemon.entries(status="done")) == 4


@pytest.mark.parametrize("code", [0, 1])
def test_all_that_an_agent_started_ends_before_its_lease(daemon, code):
    fill(daemon, 1)
    work = Work(daemon, f"setsid {SLOW_TO_DIE}; exit {code}", "--until-empty")
    child = int(text_of(daemon.root / "child1"))
    daemon.on("claim", 1, owner="next", waitSeconds=30)
    assert not is_running(child)
    work.finished()


def test_one_ctrl_c_drains_and_a_second_stops(unstarted):
    daemon = unstarted.start(MINERD_MAX_FAILURES=1)
    fill(daemon, 2)
    work = Work(daemon, UNTIL_TOLD, "--jobs=3")
    first, second = agent_pid(daemon, 1), agent_pid(daemon, 2)
    daemon.await_waiters(QUEUE, 1)
    work.press_ctrl_c()
    until(lambda: fleets(daemon)[0]["state"] == "draining")
    daemon.await_waiters(QUEUE, 0)
    fill(daemon, 1, first=3)
    assert is_running(first)
    (daemon.root / "pid1").unlink()
    work.await_line("done")
    assert is_running(second)
    work.press_ctrl_c()
    work.finished()
    assert [results(daemon, issue) for issue in (1, 2, 3)] == [["done"], ["stopped"], []]
    assert daemon.entries(status="parked") == daemon.entries(status="delayed") == []
    work = Work(daemon, f"trap 'exit 0' TERM; rm -f pid2; {UNTIL_TOLD}")
    until(lambda: agent_pid(daemon, 2) != second)
    work.stop()
    assert results(daemon, 2) == ["stopped", "stopped"]


@pytest.mark.slow
def test_when_work_is_killed_nothing_new_starts_and_running_attempts_still_report(daemon):
    fill(daemon, 2)
    script = f'[ "$MINERD_ISSUE" = 2 ] && exec sleep 60; {UNTIL_TOLD}; echo last words'
    work = Work(daemon, script, "--jobs=3", "--max-time=2")
    agent_pid(daemon, 1)
    work.await_line("started", 2)
    daemon.await_waiters(QUEUE, 1)
    os.killpg(work.process.pid, signal.SIGKILL)
    (daemon.root / "finish").touch()
    daemon.await_waiters(QUEUE, 0)
    fill(daemon, 1, first=3)
    until(lambda: results(daemon, 2) == ["timed_out"])
    assert (results(daemon, 1), results(daemon, 3)) == (["done"], [])
    assert log_of(daemon, 1).read_text() == "last words\n"
    assert fleets(daemon) == []


def test_when_a_supervisor_is_killed_the_fleet_ends_what_it_left(daemon):
    fill(daemon, 1)
    work = Work(daemon, f'[ "$MINERD_ATTEMPT" = 2 ] && exit; setsid {SLOW_TO_DIE}; {UNTIL_TOLD}')
    supervisor = parent_of(agent_pid(daemon, 1))
    os.kill(supervisor, signal.SIGKILL)
    daemon.on("claim", 1, owner="next", waitSeconds=30)
    assert not is_running(int(text_of(daemon.root / "child1")))
    daemon.on("claim.release", 1, owner="next")
    until(lambda: results(daemon, 1) == ["expired", "done"])
    assert "its supervisor was killed" in work.stop()


def test_work_waits_for_the_daemon_and_then_reports_what_it_holds(unstarted):
    work = Work(unstarted, UNTIL_TOLD, "--jobs=3")
    work.await_line("no daemon answers")
    daemon = unstarted.start()
    fill(daemon, 2)
    agents = [agent_pid(daemon, issue) for issue in (1, 2)]
    until(lambda: fleets(daemon))
    daemon.kill()
    (daemon.root / "finish").touch()
    until(lambda: not any(map(is_running, agents)))
    daemon.start()
    fill(daemon, 1, first=3)
    until(lambda: [results(daemon, issue) for issue in (1, 2, 3)] == [["done"]] * 3)
    assert [fleet["jobs"] for fleet in fleets(daemon)] == [3]
    work.stop()


@pytest.mark.slow
def test_a_stopped_fleet_leaves_its_results_with_the_supervisors_if_the_daemon_is_away(daemon):
    fill(daemon, 1)
    work = Work(daemon, UNTIL_TOLD)
    agent = agent_pid(daemon, 1)
    daemon.kill()
    assert "leaving" in work.stop() and not is_running(agent)
    daemon.start()
    until(lambda: results(daemon, 1) == ["stopped"])


def test_an_item_released_by_force_is_not_served_beside_its_old_agent(daemon):
    fill(daemon, 1)
    script = f"""exec 9>> lock; flock -n 9 || exit 99
        [ "$MINERD_ATTEMPT" = 2 ] && exit; {SLOW_TO_DIE}; {UNTIL_TOLD}"""
    work = Work(daemon, script, "--jobs=2")
    agent_pid(daemon, 1)
    daemon.on("queue.release", 1, force=True)
    until(lambda: results(daemon, 1)[1:] not in ([], [None]))
    assert results(daemon, 1)[1] == "done"
    assert "the lease was taken away" in work.stop()


def test_an_idle_fleet_makes_no_calls_but_its_wait(daemon):
    def calls():
        lines = daemon.call("metrics")["text"].splitlines()
        ours = re.compile('"metrics"|"events.read"')
        return [x for x in lines if x.startswith("minerd_rpc_calls") and not ours.search(x)]

    work = Work(daemon, "true", "--jobs=8")
    daemon.await_waiters(QUEUE, 1)
    family = [work.process.pid, *children(work.process.pid)]
    before = calls(), [cpu_seconds(pid) for pid in family]
    # Longer than any period in the fleet.
    assert daemon.call("events.read", type="never", waitSeconds=1.5)["events"] == []
    assert (calls(), [cpu_seconds(pid) for pid in family]) == before
    assert len(family) == 2
    work.stop()


@pytest.mark.slow
def test_a_supervisor_sleeps_while_its_agent_does(daemon):
    fill(daemon, 1)
    work = Work(daemon, "echo $$ > pid1; exec sleep 60")
    supervisor = parent_of(agent_pid(daemon, 1))

    def sleeps_for_a_while():
        before = context_switches(supervisor)
        daemon.call("events.read", type="never", waitSeconds=1.1)
        return context_switches(supervisor) == before

    try:
        until(sleeps_for_a_while, 10)
    finally:
        work.stop()


@pytest.mark.slow
def test_many_jobs_under_a_cap_with_nobody_reading_and_items_added_by_agents(unstarted):
    daemon = unstarted.start("--global-wip=5")
    fill(daemon, 80)
    script = '[ "$MINERD_ISSUE" != 80 ] || minerctl queue add "$MINERD_REPO#81"'
    flags = ("--json", "--jobs=80", "--until-empty")
    no_stdin = {"preexec_fn": lambda: os.close(0)}
    work = daemon.spawn("minerd", "work", *flags, "--", "sh", "-c", script, **no_stdin)
    work.stderr.close()
    assert json.loads(work.stdout.read())["results"] == {"done": 81}
    assert work.wait() == 0
    assert {entry["attempts"] for entry in daemon.entries()} == {1}


def test_neither_endless_output_nor_an_unwritable_log_fails_an_attempt(daemon):
    fill(daemon, 2)
    script = '[ "$MINERD_ISSUE" = 2 ] && exit; trap "echo END; exit" TERM; echo START; yes'
    Work(daemon, script, "--jobs=2", "--max-time=0.7", "--until-empty").finished()
    text = log_of(daemon, 1).read_bytes()
    assert text.startswith(b"START\n") and text.endswith(b"END\n") and len(text) <= 8 << 20
    assert (results(daemon, 1), results(daemon, 2)) == (["timed_out"], ["done"])
    folder = log_of(daemon, 1).parent
    folder.rename(daemon.root / "moved")
    folder.touch()
    fill(daemon, 1, first=3)
    Work(daemon, "head -c 1000000 /dev/zero", "--until-empty").finished()
    (attempt,) = story(daemon, 3)["attempts"]
    assert (attempt["result"], attempt["note"]) == (
        "done",
        "the log is incomplete: Not a directory",
    )
