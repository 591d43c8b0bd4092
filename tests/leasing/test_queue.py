from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from minerctl import MinerdError
from tests.support import legacy
from tests.support.daemon import CLAIMS, QUEUE, REPO, refused
from tests.support.model import timestamp
from tests.support.waiting import until


def counters(daemon):
    columns = "attempts_count, consecutive_failures, reenqueue_count"
    return daemon.sql(QUEUE, f"SELECT {columns} FROM miner_portfolio_queue")[0]


def test_order_is_priority_then_age_and_adding_again_keeps_the_place(daemon):
    for name, priority in (("a", 1), ("b", 5), ("c", 1), ("d", 0), ("a", 0), ("a", 1)):
        daemon.on("queue.add", name, priority=priority)
    assert [daemon.take() for _ in range(5)] == ["b", "a", "c", "d", "empty"]
    assert daemon.on("queue.add", "a", priority=9)["entry"]["status"] == "in_progress"


@pytest.mark.damages_stores
def test_pages_follow_the_queue_order_through_ties(daemon):
    rows = [
        {"identifier": f"i{n}", "priority": n % 3, "enqueued_at": f"t{n % 2}"} for n in range(30)
    ]
    legacy.insert(daemon, QUEUE, rows)
    listed, page = [], {"cursor": None, "more": True}
    while page["more"]:
        page = daemon.call("queue.list", limit=4, after=page["cursor"])
        listed += [entry["identifier"] for entry in page["entries"]]
    rows.sort(key=lambda row: (-row["priority"], row["enqueued_at"]))
    assert listed == [row["identifier"] for row in rows]


def test_a_refusal_says_that_an_item_is_parked(daemon):
    daemon.on("queue.add", 1)
    daemon.on("queue.park", 1)
    with refused("queue_entry_not_in_progress", "is parked"):
        daemon.on("queue.release", 1)


def test_an_items_life_with_its_counters_and_events(daemon):
    daemon.on("queue.add", "docs")
    with refused("queue_entry_not_in_progress"):
        daemon.on("queue.release", "docs")
    with refused("queue_entry_not_requeuable"):
        daemon.on("queue.requeue", "docs")
    daemon.take()
    daemon.on("queue.release", "docs")
    assert counters(daemon) == (1, 1, 1)
    daemon.take()
    daemon.on("queue.renew", "docs")
    daemon.on("queue.done", "docs")
    assert counters(daemon) == (2, 0, 1)
    with refused("queue_entry_not_found", "done already"):
        daemon.on("queue.done", "docs")
    assert daemon.on("queue.requeue", "docs")["entry"]["status"] == "queued"
    daemon.on("queue.remove", "docs")
    with refused("queue_entry_not_found"):
        daemon.on("queue.remove", "docs")
    steps = ["added", "taken", "released", "taken", "done", "added", "removed"]
    assert daemon.event_types() == [f"queue_{step}" for step in steps]


def test_a_worker_whose_lease_ran_out_cannot_report_done(daemon):
    daemon.on("queue.add", 1)
    slow = daemon.call("queue.next", owner="slow", ttlSeconds=0.05)["entry"]
    until(lambda: daemon.entries(status="queued"))
    with refused("lease_lost"):
        daemon.on("queue.done", 1, owner="slow")
    assert daemon.take(owner="quick") == "issue:1"
    for method in ("queue.done", "queue.renew", "queue.release"):
        for proof in ({"owner": "slow"}, {"token": slow["token"]}, {}):
            with refused("lease_lost", "quick"):
                daemon.on(method, 1, **proof)
    assert "queue_expired" in daemon.event_types()


def test_a_dead_workers_slot_comes_back_without_anyone_asking(unstarted):
    daemon = unstarted.start(MINERD_GLOBAL_WIP=1)
    daemon.on("queue.add", 1)
    daemon.on("queue.add", 2)
    worker = daemon.spawn("sleep", 600)
    daemon.take(owner="a", pid=worker.pid)
    assert daemon.take(globalWip=5) == "global_cap"
    worker.kill()
    until(lambda: daemon.sql(QUEUE, "SELECT count(*) FROM minerd_leases") == [(0,)])
    until(lambda: daemon.sql(CLAIMS, "SELECT status FROM miner_claims") == [("expired",)])
    assert daemon.take(owner="b") == "issue:1"


def test_next_passes_over_a_capped_repository(unstarted):
    daemon = unstarted.start(MINERD_PER_REPO_WIP=1)
    for number in range(1, 20):
        daemon.on("queue.add", number, "big/repo", priority=9)
    daemon.on("queue.add", "low", "a/a", priority=1)
    daemon.on("queue.add", "mid", "z/z", priority=2)
    daemon.on("queue.add", 99, "a/a", priority=5)
    daemon.on("claim", 99, "a/a", owner="x")
    assert [daemon.take() for _ in range(4)] == ["issue:1", "mid", "low", "repo_cap"]


def test_next_passes_over_claimed_issues_and_pr_rows(daemon):
    daemon.on("queue.add", "pr:7", priority=9)
    assert daemon.take() == "empty"
    daemon.on("queue.add", "pr:7-notes")
    assert daemon.take() == "pr:7-notes"
    daemon.on("queue.add", 1)
    daemon.on("claim", 1, owner="a")
    assert daemon.take(owner="b") == daemon.take() == "claimed"
    assert daemon.take(owner="a") == "issue:1"


def test_next_passes_over_a_repository_that_is_full_of_claims(unstarted):
    daemon = unstarted.start(MINERD_MAX_CLAIMS_PER_REPO=1)
    daemon.on("claim", 9)
    daemon.on("queue.add", 1, priority=5)
    daemon.on("queue.add", 2, "other/repo")
    assert [daemon.take(owner="a") for _ in range(2)] == ["issue:2", "claim_cap"]


def test_an_item_that_always_fails_backs_off_and_is_parked(forked):
    daemon = forked.start(MINERD_MAX_FAILURES=10)
    daemon.on("queue.add", "bad", priority=9)
    for seconds in (30, 60, 120, 240, 480, 960, 1920, 3600, 3600):
        assert daemon.take() == "bad"
        due = daemon.on("queue.release", "bad", backoff=True)["entry"]["notBefore"]
        assert due == timestamp(daemon.now + seconds * 1000)
        daemon.let_pass(seconds - 0.001)
        assert daemon.take() == "delayed"
        daemon.let_pass(0.001)
    daemon.take()
    assert daemon.on("queue.release", "bad")["entry"]["parked"]
    daemon.on("queue.add", "good")
    assert [daemon.take(), daemon.take()] == ["good", "parked"]
    assert not daemon.on("queue.requeue", "bad")["entry"]["parked"]
    assert daemon.take() == "bad"
    assert not daemon.on("queue.release", "bad")["entry"]["parked"]
    assert daemon.event_types().count("queue_parked") == 1


def test_claim_batch_spreads_across_repositories(daemon):
    for repo, priorities in {"x/a": (90, 80, 70), "x/b": (50, 40), "x/c": (1,)}.items():
        for priority in priorities:
            daemon.on("queue.add", priority, repo, priority=priority)
    assert len(daemon.call("queue.claimBatch", dryRun=True)["claimed"]) == 1
    claimed = daemon.ok("queue", "claim-batch", "--global-wip=5", "--per-repo-wip=3", "--owner=a")
    assert [entry["priority"] for entry in claimed["claimed"]] == [90, 50, 1, 80, 40]
    assert len(daemon.claims(owner="a")) == 5


def test_claim_batch_leaves_out_the_repository_just_picked_even_if_it_is_the_idlest(daemon):
    for repo in ("x/busy", "x/idle"):
        for number in range(1, 5):
            daemon.on("queue.add", number, repo)
    daemon.call("queue.claimBatch", repoFullName="x/busy", globalWip=3, perRepoWip=3)
    claimed = daemon.call("queue.claimBatch", globalWip=7, perRepoWip=9)["claimed"]
    assert [entry["repoFullName"] for entry in claimed] == ["x/idle", "x/busy", "x/idle", "x/idle"]


@pytest.mark.parametrize("ending", ["queue.done", "queue.release", "queue.remove"])
def test_an_owner_takes_the_claim_with_the_item_and_loses_it_with_the_item(daemon, ending):
    daemon.on("queue.add", 1)
    daemon.take(owner="a")
    with refused("claim_held"):
        daemon.on("claim", 1, owner="b")
    renewed = daemon.on("queue.renew", 1, owner="a", ttlSeconds=9000)["entry"]
    assert daemon.claims()[0]["expiresAt"] == renewed["expiresAt"]
    daemon.on(ending, 1, **({} if ending == "queue.remove" else {"owner": "a"}))
    assert daemon.on("claim", 1, owner="b")["acquired"]


def test_an_item_holds_its_issue_even_after_its_owner_releases_the_claim(daemon):
    daemon.on("queue.add", 1)
    token = daemon.call("queue.next", owner="a")["entry"]["token"]
    claim_token = daemon.on("claim.renew", 1, token=token)["claim"]["token"]
    with refused("lease_lost"):
        daemon.on("queue.done", 1, token=claim_token)
    daemon.on("claim.release", 1, owner="a")
    waiter = daemon.raw().send(
        "claim", repoFullName=REPO, issueNumber=1, owner="b", waitSeconds=600
    )
    daemon.await_waiters(CLAIMS, 1)
    with refused("claim_held", "queue item"):
        daemon.on("claim", 1, owner="c")
    daemon.on("queue.done", 1, owner="a")
    assert waiter.read()["result"]["acquired"]


def test_forcing_the_claim_takes_the_item_too(daemon):
    daemon.on("queue.add", 1)
    daemon.take(owner="a")
    daemon.on("claim.release", 1, force=True)
    assert (daemon.entries()[0]["status"], daemon.claims()[0]["status"]) == ("queued", "released")


def test_a_crash_between_the_two_files_heals_by_itself(unstarted):
    daemon = unstarted.start(fault="die_before_claiming")
    daemon.on("queue.add", 1)
    (daemon.root / "armed").touch()
    with suppress(MinerdError):  # The daemon may die just before its reply, or just after.
        daemon.take(owner="a")
    daemon.process.wait()
    assert daemon.sql(CLAIMS, "SELECT * FROM miner_claims") == []
    daemon.start(fault="die_before_freeing_claim")
    assert [claim["owner"] for claim in daemon.claims()] == ["a"]
    with suppress(MinerdError):
        daemon.on("queue.done", 1, owner="a")
    daemon.process.wait()
    assert daemon.sql(CLAIMS, "SELECT status FROM miner_claims") == [("active",)]
    assert daemon.start().claims()[0]["status"] == "released"


@pytest.mark.slow
def test_sharing_the_queue_with_loopover_miner(daemon):
    daemon.on("queue.add", 1)
    daemon.take(owner="a", ttlSeconds=86400)
    daemon.sql(QUEUE, "UPDATE miner_portfolio_queue SET leased_at = '2020-01-01T00:00:00.000Z'")
    daemon.restart()
    until(lambda: daemon.sql(QUEUE, "SELECT leased_at FROM miner_portfolio_queue")[0][0] > "2021")
    daemon.sql(QUEUE, "UPDATE miner_portfolio_queue SET status = 'done'")
    until(lambda: daemon.claims(status="released"))
    abandoned = {"identifier": "old", "status": "in_progress", "leased_at": "2020-01-01T00:00:00Z"}
    legacy.insert(daemon, QUEUE, [abandoned])
    assert daemon.take() == "old"
    almost = (datetime.now(UTC) - timedelta(minutes=29, seconds=58)).strftime("%FT%T.000Z")
    legacy.insert(daemon, QUEUE, [abandoned | {"identifier": "soon", "leased_at": almost}])
    assert daemon.take(waitSeconds=600) == "soon"


def test_the_dashboard_totals(daemon):
    assert daemon.call("queue.dashboard")["oldestQueuedAgeMs"] is None
    for name, repo in (("a", REPO), ("b", REPO), ("c", "x/y")):
        daemon.on("queue.add", name, repo)
    daemon.take()
    board = daemon.ok("queue", "dashboard")
    assert (board["total"], board["byStatus"]) == (3, {"queued": 2, "in_progress": 1, "done": 0})
    assert [(repo["repoFullName"], repo["total"]) for repo in board["repos"]] == [
        (REPO, 2),
        ("x/y", 1),
    ]
    assert board["oldestQueuedAgeMs"] >= 0


def test_run_state(daemon):
    assert daemon.ok("state", "get", REPO) == {"ok": True, "repoFullName": REPO, "state": None}
    for _ in range(2):
        assert daemon.ok("state", "set", REPO, "planning")["updatedAt"]
    assert daemon.ctl("state", "get", REPO.upper()).stdout == "planning\n"
    assert "idle, discovering" in daemon.fails("state", "set", REPO, "napping")
    assert [event["payload"]["state"] for event in daemon.events()] == ["planning"]
