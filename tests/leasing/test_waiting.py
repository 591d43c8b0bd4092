import socket

from tests.support import legacy
from tests.support.daemon import CLAIMS, QUEUE, REPO, refused

ISSUE = {"repoFullName": REPO, "issueNumber": 1}


def test_claim_waiters_are_served_in_order_and_a_newcomer_cannot_slip_in(daemon):
    daemon.on("claim", 1, owner="first")
    for owner, waiter in daemon.start_waiters(CLAIMS, "claim", "abc", **ISSUE).items():
        daemon.on("claim.release", 1, force=True)
        with refused("claim_held", f"by {owner} "):
            daemon.on("claim", 1, owner="newcomer")
        assert waiter.read()["result"]["claim"]["owner"] == owner


def test_queue_waiters_are_served_in_order_and_one_that_hung_up_gets_nothing(daemon):
    waiters = daemon.start_waiters(QUEUE, "queue.next", "abcd")
    waiters.pop("b").close()
    for number, waiter in enumerate(waiters.values(), 1):
        daemon.on("queue.add", number)
        assert waiter.read()["result"]["entry"]["identifier"] == f"issue:{number}"
    assert [(e["owner"], e["attempts"]) for e in daemon.entries()] == [("a", 1), ("c", 1), ("d", 1)]


def test_a_waiter_that_hangs_up_leaves_the_line(daemon):
    daemon.start_waiters(QUEUE, "queue.next", "a")["a"].close()
    daemon.await_waiters(QUEUE, 0)


def test_a_client_that_has_only_finished_sending_is_still_served(daemon):
    waiter = daemon.start_waiters(QUEUE, "queue.next", "a")["a"]
    waiter.socket.shutdown(socket.SHUT_WR)
    daemon.on("queue.add", 1)
    assert waiter.read()["result"]["entry"]["owner"] == "a"


def test_waiters_wake_for_an_expiry_a_delay_a_freed_claim_and_another_programs_row(daemon):
    daemon.on("claim", 1, owner="a", ttlSeconds=0.2)
    daemon.on("queue.add", 1)
    assert daemon.call("queue.next", owner="b", waitSeconds=20)["entry"]["owner"] == "b"
    daemon.on("queue.release", 1, owner="b", delaySeconds=0.2)
    assert daemon.call("queue.next", waitSeconds=600)["entry"]["identifier"] == "issue:1"
    waiter = daemon.start_waiters(QUEUE, "queue.next", "c")["c"]
    legacy.insert(daemon, QUEUE, [{"identifier": "theirs"}])
    assert waiter.read()["result"]["entry"]["identifier"] == "theirs"


def test_a_wait_that_runs_out_gives_the_usual_answer(daemon):
    daemon.on("claim", 1, owner="a")
    with refused("claim_held"):
        daemon.on("claim", 1, owner="b", waitSeconds=0.05)
    assert daemon.call("queue.next", waitSeconds=0.05)["reason"] == "empty"
    page = daemon.call("events.read", after=daemon.events()[-1]["id"], waitSeconds=0.05)
    assert (page["events"], page["cursor"]) == ([], 1)


def test_a_waiting_call_does_not_hold_up_the_next_on_its_connection(daemon):
    raw = daemon.raw().send("events.read", "slow", type="wanted", waitSeconds=600)
    assert raw.send("events.append", "other", type="other").read()["id"] == "other"
    daemon.call("events.append", type="wanted")
    assert [event["type"] for event in raw.read()["result"]["events"]] == ["wanted"]


def test_waiters_are_told_when_the_daemon_stops(daemon):
    waiter = daemon.start_waiters(QUEUE, "queue.next", "a")["a"]
    assert daemon.stop() == 0
    assert waiter.read()["error"]["data"]["kind"] == "daemon_unreachable"


def test_a_waiter_gets_an_item_that_another_program_has_queued_again(daemon):
    daemon.on("queue.add", 1)
    daemon.on("queue.done", 1)
    daemon.events()
    waiter = daemon.start_waiters(QUEUE, "queue.next", "a")["a"]
    # With no message left to relay, nothing but the write itself can wake the waiter.
    daemon.connect(QUEUE).executescript(
        """BEGIN; UPDATE miner_portfolio_queue SET status = 'queued';
        DELETE FROM minerd_outbox; COMMIT"""
    )
    assert waiter.read()["result"]["entry"]["identifier"] == "issue:1"
