import os
import pty
import signal
from fcntl import ioctl
from termios import TIOCSCTTY

import pytest

from tests.support.daemon import EVENTS, REPO, refused
from tests.support.fleet import fill, results, story
from tests.support.processes import context_switches
from tests.support.waiting import is_running, text_of, until

REF = f"{REPO}#1"
UNTIL_TOLD = "echo $$ > pid; while [ ! -e finish ]; do sleep 0.02; done"


def start(daemon, *what, script=UNTIL_TOLD, **options):
    (daemon.root / "pid").unlink(missing_ok=True)
    wrapper = daemon.spawn("minerctl", "run", *what, "--", "sh", "-c", script, **options)
    return wrapper, int(text_of(daemon.root / "pid"))


def await_long_poll(daemon, *wrappers):
    """Once its renewal is waiting, `run` sleeps for longer than it would between two tries."""

    def sleeps_for_a_while():
        before = [context_switches(wrapper.pid) for wrapper in wrappers]
        daemon.call("events.read", type="never", waitSeconds=0.7)
        return before == [context_switches(wrapper.pid) for wrapper in wrappers]

    until(sleeps_for_a_while)


def test_the_command_gets_its_variables_and_its_exit_code_is_passed_on(daemon):
    show = (
        'echo "$MINERD_REPO $MINERD_ISSUE $MINERD_IDENTIFIER $MINERD_LEASE_TOKEN $MINERD_OWNER $1"'
    )
    done = daemon.ctl(
        "run", REF, "--owner=a", "--", "sh", "-c", f"{show}; cat; exit 7", "sh", "$HOME", input="in"
    )
    assert (done.returncode, done.stdout) == (7, f"{REPO} 1 issue:1 1 a $HOME\nin")
    assert daemon.ctl("run", REF, "--", "sh", "-c", "kill -9 $$").returncode == 137
    assert daemon.ok("run", REF, "--", "echo", "--help")["exitCode"] == 0
    assert daemon.event_types() == ["claim_acquired", "claim_released"] * 3
    assert len({event["payload"]["owner"] for event in daemon.events()}) == 3


def test_success_finishes_an_item_and_failure_delays_it(daemon):
    daemon.on("queue.add", 1)
    daemon.on("queue.add", 2)
    assert [daemon.ctl("run", "--next", "--", name).returncode for name in ("true", "false")] == [
        0,
        1,
    ]
    first, second = daemon.entries()
    assert (first["status"], second["status"], bool(second["notBefore"])) == (
        "done",
        "queued",
        True,
    )
    assert daemon.claims(status="active") == []
    empty = daemon.ctl("run", "--next", "--", "touch", "ran")
    assert (empty.returncode, empty.stdout, empty.stderr) == (0, "", "")
    assert not (daemon.root / "ran").exists()


def test_nothing_runs_without_the_claim_even_for_the_same_owner(daemon):
    assert "not an executable" in daemon.fails("run", REF, "--", "no-such-program")
    assert daemon.ok("run", REF, "--dry-run", "--", "touch", "ran")["outcome"] == "dry_run"
    assert daemon.claims() == []
    start(daemon, REF, "--owner=a")
    daemon.on("queue.add", 1)
    for owner in "ab":
        assert daemon.fails("run", REF, "--owner", owner, "--", "touch", "ran").startswith(
            "claim_held"
        )
        assert (
            daemon.ok("run", "--next", "--owner", owner, "--", "touch", "ran")["reason"]
            == "claimed"
        )
        assert daemon.call("queue.next", owner=owner)["reason"] == "claimed"
    assert not (daemon.root / "ran").exists()


@pytest.mark.parametrize("victim", ["wrapper", "script"])
def test_a_killed_scripts_children_end_before_the_lease_does(daemon, victim):
    script = "echo $$ > script; sh -c 'echo $$ > pid; exec sleep 600'; echo never"
    wrapper, grandchild = start(daemon, REF, script=script)
    if victim == "wrapper":
        wrapper.terminate()
    else:
        os.kill(int(text_of(daemon.root / "script")), signal.SIGKILL)
    daemon.on("claim", 1, owner="next", waitSeconds=30)
    assert not is_running(grandchild)


def test_a_killed_wrappers_lease_lasts_as_long_as_its_command(daemon):
    daemon.on("queue.add", 1)
    wrapper, _ = start(daemon, "--next")
    wrapper.kill()
    wrapper.wait()
    daemon.restart()  # A start looks at every process before it serves.
    with refused("claim_held"):
        daemon.on("claim", 1, owner="other")
    (daemon.root / "finish").touch()
    assert daemon.call("queue.next", owner="other", waitSeconds=30)["entry"]["attempts"] == 2


def test_a_command_that_ends_while_the_daemon_is_down_is_still_reported(daemon):
    daemon.on("queue.add", 1)
    wrapper, pid = start(daemon, "--next")
    daemon.kill()
    (daemon.root / "finish").touch()
    until(lambda: not is_running(pid))
    daemon.start()
    assert wrapper.wait(30) == 0
    assert daemon.event_types("queue") == ["queue_added", "queue_taken", "queue_done"]


def test_signals_are_forwarded(daemon):
    wrapper, _ = start(daemon, REF, script=f"trap 'echo got > usr1' USR1; {UNTIL_TOLD}")
    wrapper.send_signal(signal.SIGUSR1)
    assert text_of(daemon.root / "usr1") == "got"
    wrapper.terminate()
    assert wrapper.wait(30) == -signal.SIGTERM
    assert daemon.claims()[0]["status"] == "released"


def test_a_command_whose_lease_is_taken_away_is_stopped_with_its_children(daemon):
    daemon.on("queue.add", 1)
    wrapper, grandchild = start(daemon, "--next", script="sleep 600 & echo $! > pid; wait")
    daemon.on("claim.release", 1, force=True)
    assert wrapper.wait(30) != 0
    until(lambda: not is_running(grandchild))
    assert "lease_lost" in wrapper.stderr.read()


@pytest.mark.slow
def test_a_command_may_report_for_itself_and_carry_on(daemon):
    daemon.on("queue.add", 1)
    report = 'minerctl queue done "$MINERD_REPO" "$MINERD_IDENTIFIER" --token "$MINERD_LEASE_TOKEN"'
    wrapper, pid = start(daemon, "--next", script=f"{report}; {UNTIL_TOLD}")
    until(lambda: daemon.entries(status="done"))
    others = [{"repoFullName": REPO, "identifier": f"task:{n}"} for n in range(2001)]
    daemon.call("queue.add", items=others)
    params = {"owner": "other", "pid": pid, "supervisorPid": os.getpid()}
    connections = [daemon.raw() for _ in range(100)]
    while batch := daemon.call("queue.claimBatch", **params, globalWip=100, perRepoWip=100)[
        "claimed"
    ]:
        for connection, entry in zip(connections, batch, strict=False):
            connection.send(
                "queue.done", repoFullName=REPO, identifier=entry["identifier"], owner="other"
            )
        assert all("result" in connection.read() for connection in connections[: len(batch)])
    assert daemon.call("queue.dashboard")["byStatus"]["done"] == 2002
    until(
        lambda: daemon.metric('minerd_rpc_calls_total{method="queue.renew",outcome="lease_lost"}')
    )
    await_long_poll(daemon, wrapper)
    (daemon.root / "finish").touch()
    assert wrapper.wait(30) == 0


def test_results_and_exit_codes_are_recorded_and_75_is_a_failure(daemon):
    fill(daemon, 3)
    timed = ("--max-time=0.2", "--", "sh", "-c", "trap 'exit 0' TERM; sleep 600 & wait")
    commands = (("--", "sh", "-c", 'exit "75$MINERD_PR${MINERD_BRANCH?}"'), timed, ("--", "true"))
    assert [daemon.ctl("run", "--next", *argv).returncode for argv in commands] == [75, 2, 0]
    attempts = [story(daemon, issue)["attempts"][0] for issue in (1, 2, 3)]
    assert [(attempt["result"], attempt["exitCode"], attempt["log"]) for attempt in attempts] == [
        ("failed", 75, None),
        ("timed_out", 0, None),
        ("done", 0, None),
    ]
    assert len(daemon.entries(status="delayed")) == 2
    assert "longer than 0s" in daemon.fails("run", "--next", "--max-time=0", "--", "true")


def test_what_a_command_leaves_running_is_stopped_unless_it_succeeded(daemon):
    leave = "setsid sleep 600 > /dev/null 2>&1 & echo $! > pid; exit"
    _, child = start(daemon, REF, script=f"{leave} 1")
    daemon.on("claim", 1, owner="next", waitSeconds=30)
    assert not is_running(child)
    wrapper, child = start(daemon, f"{REPO}#2", script=f"{leave} 0")
    assert wrapper.wait(30) == 0 and is_running(child)
    os.kill(child, signal.SIGKILL)


def test_a_stopped_command_counts_as_a_failure_only_the_third_time_in_a_row(unstarted):
    daemon = unstarted.start(MINERD_MAX_FAILURES=1)
    fill(daemon, 1)
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "preexec_fn": lambda: ioctl(0, TIOCSCTTY)}
    wrapper, _ = start(daemon, "--next", script=f"trap 'exit 0' INT; {UNTIL_TOLD}", **terminal)
    os.write(ours, b"\x03")
    assert wrapper.wait(30) == 0
    os.close(ours), os.close(theirs)
    for parked in (False, True):
        wrapper, _ = start(daemon, "--next")
        wrapper.terminate()
        assert wrapper.wait(30) == -signal.SIGTERM
        assert daemon.entries()[0]["parked"] is parked
    assert results(daemon, 1)[:2] == ["stopped", "stopped"]


def test_a_hang_up_reaches_the_command_when_run_leads_the_terminals_session(daemon):
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "preexec_fn": lambda: ioctl(0, TIOCSCTTY)}
    wrapper, pid = start(daemon, REF, **terminal)
    os.close(theirs)
    os.close(ours)
    assert wrapper.wait(10) == -signal.SIGHUP
    assert not is_running(pid)
    assert daemon.claims()[0]["status"] == "released"


def test_ctrl_c_reaches_a_command_that_has_left_the_process_group(daemon):
    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "preexec_fn": lambda: ioctl(0, TIOCSCTTY)}
    wrapper, _ = start(
        daemon, REF, script="exec setsid sh -c 'echo $$ > pid; exec sleep 20'", **terminal
    )
    os.write(ours, b"\x03")
    assert wrapper.wait(10) == -signal.SIGINT
    os.close(ours), os.close(theirs)


@pytest.mark.slow
def test_a_sleeping_run_stops_its_command_however_the_lease_is_taken_away(daemon):
    methods = ["queue.release", "queue.park", "queue.done", "queue.remove", "claim.release"]
    fill(daemon, len(methods))
    wrappers = [start(daemon, "--next")[0] for _ in methods]
    await_long_poll(daemon, *wrappers)
    for issue, (method, wrapper) in enumerate(zip(methods, wrappers, strict=True), 1):
        daemon.on(method, issue, **({} if method == "queue.remove" else {"force": True}))
        assert wrapper.wait(8) != 0, method
        assert "lease_lost" in wrapper.stderr.read()


@pytest.mark.slow
def test_the_wait_is_renewed_after_a_restart_and_needs_no_event_ledger(daemon):
    wrapper, _ = start(daemon, REF)
    await_long_poll(daemon, wrapper)
    daemon.restart()
    await_long_poll(daemon, wrapper)
    daemon.connect(EVENTS).execute("BEGIN IMMEDIATE")
    daemon.on("claim.release", 1, force=True)
    assert wrapper.wait(8) != 0


def test_a_purge_writes_no_event_but_still_stops_the_command(daemon):
    fill(daemon, 1, first=2)
    wrappers = [start(daemon, what)[0] for what in (REF, "--next")]
    await_long_poll(daemon, *wrappers)
    daemon.call("purge", repoFullName=REPO)
    assert [wrapper.wait(8) != 0 for wrapper in wrappers] == [True, True]


@pytest.mark.slow
def test_a_lease_is_still_watched_when_no_more_calls_may_wait(daemon):
    for connection in [daemon.raw() for _ in range(4)]:
        for _ in range(1024):
            connection.send("fleet.wait", name="none", waitSeconds=600)
    wrapper, pid = start(daemon, REF)
    refusals = 'minerd_rpc_calls_total{method="claim.renew",outcome="limit_exceeded"}'
    until(lambda: daemon.metric(refusals))
    assert is_running(pid)
    daemon.on("claim.release", 1, force=True)
    assert wrapper.wait(8) != 0


@pytest.mark.slow
def test_neither_a_suspension_nor_a_hang_up_under_nohup_changes_anything(daemon):
    fill(daemon, 12)
    nohup = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
    wrappers = [start(daemon, "--next", **nohup)[0] for _ in range(12)]
    for wrapper in wrappers:
        os.killpg(wrapper.pid, signal.SIGSTOP)
    daemon.call("events.read", type="never", waitSeconds=0.7)  # Past their next check.
    for wrapper in wrappers:
        os.killpg(wrapper.pid, signal.SIGCONT)
        wrapper.send_signal(signal.SIGHUP)
    (daemon.root / "finish").touch()
    assert [wrapper.wait(30) for wrapper in wrappers] == [0] * 12
    assert len(daemon.entries(status="done")) == 12


def test_running_a_ref_takes_only_its_claim(daemon):
    fill(daemon, 1)
    assert daemon.ctl("run", REF, "--", "true").returncode == 0
    assert daemon.entries()[0]["status"] == "queued"
