import json
from contextlib import suppress

import pytest

from minerctl import MinerdError
from tests.support import legacy
from tests.support.daemon import CLAIMS, EVENTS, QUEUE, REPO, RUNS, refused
from tests.support.waiting import until


def test_append_and_read_with_filters(daemon):
    payload = {"big": 2**70, "text": "na\u00efve\n", "list": [1.5, None]}
    first = daemon.ok("ledger", "append", "a", "--repo", REPO, "--payload", json.dumps(payload))
    daemon.call("events.append", type="b")
    daemon.call("events.append", type="a", repoFullName="x/y")
    assert daemon.events()[0] == first["event"]
    assert first["event"]["payload"] == payload

    def ids(*flags):
        return [event["id"] for event in daemon.ok("ledger", "list", *flags)["events"]]

    assert ids("--type=a") == [1, 3]
    assert ids("--repo", REPO.upper()) == [1]
    assert ids("--since=1") == ids("--after=1") == [2, 3]
    assert ids("--since=3") == []
    with refused("cursor_invalid"):
        daemon.call("events.read", after=4)


def test_a_filter_with_several_values_means_any_and_a_reader_may_start_late(forked):
    daemon = forked.start()
    for kind, repo in (("a", REPO), ("b", "x/y"), ("c", REPO), ("a", "x/z"), ("b", None)):
        daemon.call("events.append", type=kind, repoFullName=repo)
        daemon.let_pass(60)

    def ids(**filters):
        return [event["id"] for event in daemon.call("events.read", **filters)["events"]]

    assert ids(type=["b", "a", "b"]) == [1, 2, 4, 5]
    assert ids(repoFullName=["X/Y", REPO]) == [1, 2, 3]
    assert ids(type=["a", "b"], repoFullName=[REPO, "x/z"], limit=1, after=1) == [4]
    for bad in ({"type": []}, {"repoFullName": [REPO, "no repository"]}):
        with refused("invalid_params", *bad):
            ids(**bad)
    daemon.sql(EVENTS, "DELETE FROM miner_event_ledger WHERE id = 3")
    assert [ids(agoSeconds=s) for s in (59, 60, 180, 10**8)] == [[], [5], [4, 5], [1, 2, 4, 5]]
    daemon.on("claim", 1)  # Its event may still be in the outbox, and is old all the same.
    page = daemon.call("events.read", fromNow=True)
    assert (page["events"], page["cursor"]) == ([], 6)
    daemon.on("claim", 2)
    assert ids(after=page["cursor"], fromNow=True) == [7]


def test_another_programs_changes_become_events_even_while_the_daemon_is_down(daemon):
    legacy.insert(daemon, CLAIMS, [{"issue_number": 1}])
    until(lambda: daemon.sql(EVENTS, "SELECT 1 FROM miner_event_ledger"))
    daemon.stop()
    daemon.sql(CLAIMS, "UPDATE miner_claims SET status = 'released'")
    legacy.insert(daemon, QUEUE, [{"identifier": "x"}])
    legacy.insert(daemon, RUNS, [{"state": "idle"}])
    assert sorted(daemon.start().event_types()) == [
        *("claim_acquired", "claim_released", "queue_added", "run_state_changed")
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [
        "die_before_append",
        "die_before_append_commits",
        "die_before_clearing_outbox",
        "die_before_clearing_commits",
    ],
)
def test_each_change_is_one_event_wherever_the_relay_is_killed(unstarted, fault):
    daemon = unstarted.start(fault=fault)
    daemon.on("claim", 1)
    assert len(daemon.events()) == 1
    (daemon.root / "armed").touch()
    with suppress(MinerdError):
        for number in range(2, 12):
            daemon.on("claim", number)
            daemon.on("queue.add", number)
    assert daemon.process.wait(30) == -9
    legacy.insert(daemon, CLAIMS, [{"issue_number": 50}])
    assert daemon.launch(fault=fault).process.wait(30) == -9
    daemon.start().on("claim", 99)
    noted = [event["payload"]["issueNumber"] for event in daemon.events(type="claim_acquired")]
    assert noted == [claim["issueNumber"] for claim in daemon.claims()]
    assert len(daemon.events(type="queue_added")) == len(daemon.entries())


def test_a_backlog_of_several_batches_arrives_whole_and_in_order(daemon):
    legacy.insert(daemon, CLAIMS, ({"issue_number": number} for number in range(1, 4502)))
    events = daemon.events()
    assert [event["payload"]["issueNumber"] for event in events] == list(range(1, 4502))
    assert [event["seq"] for event in events] == list(range(1, 4502))


def test_following_goes_on_across_a_restart_and_a_purge(daemon):
    daemon.on("claim", 1)
    follower = daemon.spawn("minerctl", "ledger", "list", "--follow", "--json")

    def next_event():
        event = json.loads(follower.stdout.readline())
        return event["id"], event["seq"], event["payload"]["issueNumber"]

    assert next_event() == (1, 1, 1)
    daemon.kill()
    legacy.insert(daemon, CLAIMS, [{"issue_number": 2}])
    daemon.start()
    assert next_event() == (2, 2, 2)
    daemon.restart().on("claim", 3)
    assert next_event() == (3, 3, 3)
    daemon.call("purge", repoFullName=REPO)
    daemon.on("claim", 4, "x/y")
    assert next_event() == (4, 1, 4)


@pytest.mark.damages_stores
def test_a_payload_that_is_not_json_spoils_nothing_and_the_doctor_names_it(daemon):
    broken = legacy.pr_update(2) | {"payload_json": "{oops"}
    pretty = legacy.event() | {"payload_json": '{\n "a": 1\n}'}
    legacy.insert(daemon, EVENTS, [legacy.pr_update(1), broken, pretty])
    assert [row["prNumber"] for row in daemon.ok("status")["rows"]] == [1]
    payloads = [event["payload"] for event in daemon.ok("ledger", "list")["events"]]
    assert payloads == [{"prNumber": 1}, None, {"a": 1}]
    assert "row 2 (payload_json) of miner_event_ledger" in daemon.fails("doctor")


def test_retention_by_rows_spares_each_pull_requests_latest_event(unstarted):
    updates = [legacy.pr_update(n, ciState=s) for s in ("pending", "success") for n in range(1, 21)]
    legacy.create(unstarted, EVENTS, rows=updates + [legacy.event()] * 1200)
    daemon = unstarted.start(LOOPOVER_MINER_LEDGER_RETENTION_MAX_ROWS=5)
    until(lambda: len(daemon.events()) == 25)
    assert [row["ciState"] for row in daemon.call("status")["rows"]] == ["success"] * 20


def test_retention_by_age(unstarted):
    old = legacy.event("old") | {"created_at": "2020-01-01T00:00:00.000Z"}
    daemon = unstarted.start(LOOPOVER_MINER_LEDGER_RETENTION_DAYS=30)
    legacy.insert(daemon, EVENTS, [old])
    daemon.call("events.append", type="new")
    until(lambda: daemon.event_types() == ["new"])


@pytest.mark.slow
@pytest.mark.parametrize("store", [QUEUE, CLAIMS, EVENTS])
def test_readers_do_not_wait_for_a_file_that_is_locked_with_changes_unrelayed(unstarted, store):
    """The daemon would wait for the lock for longer than any test may take."""
    daemon = unstarted.start(fault="endless_busy_timeout,no_background_relay")
    daemon.on("queue.add", 1)
    daemon.take(owner="a")
    daemon.claims()
    lock = daemon.connect(store)
    lock.execute("BEGIN IMMEDIATE")
    expected = ["claim_acquired", "queue_added", "queue_taken"]
    for _ in range(3):
        assert sorted(daemon.event_types()) == ([] if store == EVENTS else expected)
        assert daemon.call("show", repoFullName=REPO, identifier="issue:1")["entry"]["owner"] == "a"
    lock.close()
    assert sorted(daemon.event_types()) == expected
