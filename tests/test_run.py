import os
import signal

import pytest

from tests.support.daemon import REPO, refused
from tests.support.waiting import is_running, text_of, until

REF = f"{REPO}#1"
UNTIL_TOLD = "echo $$ > pid; while [ ! -e finish ]; do sleep 0.02; done"


def start(daemon, *what, script=UNTIL_TOLD):
    wrapper = daemon.spawn("minerctl", "run", *what, "--", "sh", "-c", script)
    return wrapper, int(text_of(daemon.root / "pid"))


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


def test_a_command_may_report_for_itself_and_carry_on(daemon):
    daemon.on("queue.add", 1)
    report = 'minerctl queue done "$MINERD_REPO" "$MINERD_IDENTIFIER" --token "$MINERD_LEASE_TOKEN"'
    wrapper, _ = start(daemon, "--next", script=f"{report}; {UNTIL_TOLD}")
    until(
        lambda: (
            daemon.metric('minerd_rpc_calls_total{method="queue.renew",outcome="lease_lost"}') > 1
        )
    )
    (daemon.root / "finish").touch()
    assert wrapper.wait(30) == 0


def test_a_fleet_under_fire_never_shares_an_issue_and_loses_none(unstarted):
    daemon = unstarted.start(MINERD_MAX_FAILURES=1000)
    daemon.call(
        "queue.add",
        items=[{"repoFullName": REPO, "identifier": f"issue:{n}"} for n in range(1, 41)],
    )
    # flock fails if a second command holds the same issue.
    agent = 'flock -n -E 99 "lock$MINERD_ISSUE" sleep 0.1; echo "$MINERD_ISSUE $?" >> finished'
    loop = 'while :; do minerctl run --next --wait 1h -- sh -c "$0" 2>> errors; done'
    workers = [daemon.spawn("sh", "-c", loop, agent) for _ in range(8)]

    def done():
        return len(daemon.entries(status="done"))

    for step, worker in enumerate(workers[:3], 1):
        until(lambda step=step: done() >= step * 6)
        os.killpg(worker.pid, signal.SIGKILL)
        daemon.kill()
        daemon.start()
    until(lambda: done() == 40, 90)
    finished = [line.split() for line in (daemon.root / "finished").read_text().splitlines()]
    assert {code for _, code in finished} == {"0"}
    assert {int(issue) for issue, _ in finished} == set(range(1, 41))
