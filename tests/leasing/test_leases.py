"""An item and its claim stay one thing through restarts, locked files and a full disk."""

import os
import resource
from contextlib import contextmanager

import pytest

from tests.support import legacy
from tests.support.daemon import CLAIMS, QUEUE, REPO, refused
from tests.support.waiting import until


def holders(daemon):
    """Who has each item in progress, and who has each active claim."""
    items = {e["identifier"]: e["owner"] for e in daemon.entries(status="in_progress")}
    return items, {c["issueNumber"]: c["owner"] for c in daemon.claims(status="active")}


def add(daemon, count):
    items = [{"repoFullName": REPO, "identifier": f"issue:{n + 1}"} for n in range(count)]
    daemon.call("queue.add", items=items)


def locked(daemon, store):
    lock = daemon.connect(store)
    lock.execute("BEGIN IMMEDIATE")
    return lock


@pytest.mark.parametrize("cap", [1, None])
def test_a_restart_changes_nothing_after_only_the_claim_was_released(forked, cap):
    daemon = forked.start(MINERD_MAX_CLAIMS_PER_REPO=cap)
    add(daemon, 1)
    daemon.take(owner="a")
    assert daemon.on("claim.release", 1, owner="a")["itemInProgress"]
    daemon.on("claim", 2, owner="b")
    before = daemon.entries(), daemon.claims(), daemon.events()
    assert holders(daemon) == ({"issue:1": "a"}, {2: "b"})
    for stop in (daemon.stop, daemon.kill):
        stop()
        assert (daemon.start().entries(), daemon.claims(), daemon.events()) == before


def test_a_batch_under_a_claim_cap_takes_what_its_dry_run_says_and_no_more(forked):
    daemon = forked.start(MINERD_MAX_CLAIMS_PER_REPO=1)
    add(daemon, 20)
    for dry_run in (True, False):
        batch = daemon.call(
            "queue.claimBatch", owner="a", globalWip=20, perRepoWip=20, dryRun=dry_run
        )
        assert [entry["identifier"] for entry in batch["claimed"]] == ["issue:1"]
    assert sorted(daemon.event_types()[20:]) == ["claim_acquired", "queue_taken"]


def test_one_freed_slot_goes_to_one_of_eight_waiters(forked):
    daemon = forked.start(MINERD_MAX_CLAIMS_PER_REPO=1)
    daemon.on("claim", 99)
    add(daemon, 20)
    waiters = daemon.start_waiters(QUEUE, "queue.next", "abcdefgh")
    daemon.on("claim.release", 99)
    assert waiters["a"].read()["result"]["entry"]["identifier"] == "issue:1"
    assert sorted(daemon.event_types()[21:]) == ["claim_acquired", "claim_released", "queue_taken"]
    daemon.await_waiters(QUEUE, 7)


@contextmanager
def no_room_for(daemon, store):
    """Its log is made the longest, and then no file may grow beyond that."""
    for number in range(100, 140):
        daemon.on(*(("claim", number) if store == CLAIMS else ("queue.add", f"pr:{number}")))
    daemon.events()
    size = daemon.path(store).with_suffix(".sqlite3-wal").stat().st_size
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
    yield
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


def test_a_take_stands_when_the_disk_fills_before_its_claim_is_written(forked):
    daemon = forked.start()
    add(daemon, 1)
    with no_room_for(daemon, CLAIMS):
        assert daemon.take(owner="a") == "issue:1"
        assert (holders(daemon)[0], daemon.claims(owner="a")) == ({"issue:1": "a"}, [])
    assert holders(daemon)[1][1] == "a"


def test_a_take_that_finds_the_disk_full_holds_nothing_and_forgets_nothing(forked):
    daemon = forked.start()
    daemon.on("claim", 1, owner="b")
    add(daemon, 1)
    with no_room_for(daemon, QUEUE):
        daemon.on("claim.release", 1, owner="b")
        with refused("store_error", QUEUE):
            daemon.take(owner="a")
        assert holders(daemon) == ({}, {})
    assert daemon.take(owner="c") == "issue:1"


def test_a_waiter_whose_take_cannot_be_written_hears_so_and_holds_nothing(unstarted):
    daemon = unstarted.start(fault="fail_commit_of_take")
    waiter = daemon.start_waiters(QUEUE, "queue.next", "a")["a"]
    with refused("store_error"):
        add(daemon, 1)
    assert waiter.read()["error"]["data"]["kind"] == "store_error"
    assert daemon.entries() == daemon.claims() == []


def test_replies_are_true_while_a_file_is_locked(forked):
    daemon = forked.start()
    add(daemon, 2)
    daemon.take(owner="a")
    until(lambda: daemon.sql(CLAIMS, "SELECT * FROM miner_claims"))
    for store in (CLAIMS, QUEUE):
        lock = locked(daemon, store)
        with refused("store_busy", store):
            daemon.on("claim.release", 1, force=True)
        assert holders(daemon) == ({"issue:1": "a"}, {1: "a"})
        lock.close()
    lock = locked(daemon, CLAIMS)
    assert daemon.take(owner="b") == "issue:2"
    daemon.on("queue.done", 1, owner="a")
    lock.close()
    with refused("claim_held", "by b"):
        daemon.on("claim", 2, owner="c")
    assert holders(daemon) == ({"issue:2": "b"}, {2: "b"})


def test_a_call_that_waits_for_one_files_lock_holds_up_none_on_the_other(unstarted):
    """The daemon never gives up on a lock here, so a call that was held up would never return."""
    daemon = unstarted.start(fault="endless_busy_timeout")
    add(daemon, 3)
    for store, stuck, free in (
        (QUEUE, ("queue.pause", {"repoFullName": "x/y"}), lambda n: daemon.on("claim", 7 + n)),
        (CLAIMS, ("claim.reclaim", {}), lambda _: daemon.take(owner="a")),
    ):
        lock = locked(daemon, store)
        raw = daemon.raw().send(stuck[0], **stuck[1])
        for number in range(3):  # The first free call may overtake the stuck one.
            free(number)
        lock.close()
        assert "result" in raw.read()
    items = {"issue:1": "a", "issue:2": "a", "issue:3": "a"}
    claims = {1: "a", 2: "a", 3: "a", 7: None, 8: None, 9: None}
    until(lambda: holders(daemon) == (items, claims))


def test_takes_and_claims_that_race_give_each_issue_one_holder(daemon):
    add(daemon, 150)
    takers, claimers = daemon.raw(), daemon.raw()
    for number in range(1, 151):
        takers.send("queue.next", owner="taker")
        claimers.send("claim", repoFullName=REPO, issueNumber=number, owner="claimer")
    taken = [takers.read()["result"]["entry"] for _ in range(150)]
    won = [claimers.read().get("result") for _ in range(150)]
    told = [(int(entry["identifier"][6:]), "taker") for entry in taken if entry]
    told += [(result["claim"]["issueNumber"], "claimer") for result in won if result]
    assert sorted(told) == sorted(holders(daemon)[1].items())
    assert len(told) == 150
    assert set(daemon.event_types()) <= {"queue_added", "queue_taken", "claim_acquired"}


def test_an_owner_can_take_its_claimed_issue_at_the_cap_however_it_came_to_be_queued(forked):
    daemon = forked.start(MINERD_MAX_CLAIMS_PER_REPO=1)
    add(daemon, 2)
    daemon.take()
    daemon.on("claim", 1, owner="a")
    assert daemon.take(owner="b") == "claim_cap"
    daemon.on("queue.release", 1)
    assert daemon.take(owner="a", dryRun=True) == "issue:1"
    daemon.on("queue.done", 1, force=True)
    assert daemon.take(owner="b") == "claim_cap"
    daemon.on("queue.requeue", 1)
    assert daemon.take(owner="a") == "issue:1"


def test_an_issue_that_was_claimed_while_its_item_was_done_is_kept_for_its_owner(forked):
    daemon = forked.start()
    add(daemon, 1)
    daemon.on("queue.done", 1)
    waiters = daemon.start_waiters(QUEUE, "queue.next", "ba")
    daemon.on("claim", 1, owner="a")
    daemon.on("queue.requeue", 1)
    assert waiters["a"].read()["result"]["entry"]["identifier"] == "issue:1"


def test_a_supervised_command_shares_an_issue_with_no_other_process_of_its_owner(forked):
    daemon = forked.start()
    add(daemon, 2)
    bound = {"owner": "a", "pid": os.getpid()}
    supervised = bound | {"supervisorPid": os.getppid()}
    daemon.on("claim", 1, **bound)
    daemon.on("claim", 2, owner="a")
    with refused("claim_held"):
        daemon.on("claim", 1, **supervised)
    assert [daemon.take(**supervised) for _ in range(2)] == ["issue:2", "claimed"]
    assert daemon.take(owner="a") == "issue:1"


def test_claims_follow_a_queue_that_has_been_replaced_by_a_new_one(forked):
    daemon = forked.start()
    add(daemon, 3)
    daemon.call("queue.claimBatch", owner="a", globalWip=3, perRepoWip=3)
    daemon.stop()
    daemon.path(QUEUE).unlink()
    assert holders(daemon.start()) == ({}, {})
    add(daemon, 1)
    daemon.take(owner="b")
    assert holders(daemon) == ({"issue:1": "b"}, {1: "b"})


def test_a_holder_that_waits_for_its_own_claim_is_not_kept_behind_a_stranger(forked):
    daemon = forked.start(MINERD_MAX_CLAIMS_PER_REPO=1)
    add(daemon, 1)
    daemon.take(owner="a")
    daemon.on("claim.release", 1, owner="a")
    daemon.on("claim", 2)
    waiters = daemon.start_waiters(CLAIMS, "claim", "ba", repoFullName=REPO, issueNumber=1)
    daemon.on("claim.release", 2)
    assert waiters["a"].read()["result"]["acquired"]


def test_a_twin_spelling_waits_for_its_sibling_and_no_longer(forked, github):
    daemon = forked.start()
    add(daemon, 1)
    twin = {"api_base_url": github.url, "repo_full_name": REPO.upper(), "enqueued_at": "2099"}
    legacy.insert(daemon, QUEUE, [twin | {"identifier": "issue:1"}])
    daemon.take(owner="a")
    daemon.on("claim.release", 1, owner="a")
    assert daemon.take(owner="b") == "claimed"
    daemon.on("queue.done", 1, owner="a")
    assert daemon.take(owner="b") == "issue:1"


@pytest.mark.damages_stores
def test_a_slot_comes_back_when_another_program_has_displaced_the_item_in_it(forked, github):
    daemon = forked.start(MINERD_GLOBAL_WIP=1)
    add(daemon, 1)
    daemon.take(owner="a")
    columns = "rowid, api_base_url, repo_full_name, identifier, enqueued_at"
    replace = f"REPLACE INTO miner_portfolio_queue ({columns}) VALUES (1, ?, ?, 'theirs', '')"
    daemon.sql(QUEUE, replace, github.url, REPO)
    daemon.let_pass(1800)
    assert (daemon.take(), daemon.claims(status="active")) == ("theirs", [])


def test_an_item_is_served_the_moment_the_process_that_claimed_it_has_died(daemon):
    add(daemon, 1)
    worker = daemon.spawn("sleep", 600)
    daemon.on("claim", 1, owner="a", pid=worker.pid)
    assert daemon.take(owner="b") == "claimed"
    worker.kill()
    worker.wait()
    assert daemon.take(owner="b", dryRun=True) == daemon.take(owner="b") == "issue:1"


def test_an_item_that_was_taken_away_waits_for_its_command_to_go(forked):
    daemon = forked.start()
    add(daemon, 4)
    command, supervisor = daemon.spawn("sleep", 600), daemon.spawn("sleep", 600)
    supervised = {"owner": "a", "pid": command.pid, "supervisorPid": supervisor.pid}
    tokens = [daemon.call("queue.next", **supervised)["entry"]["token"] for _ in range(4)]
    daemon.on("queue.release", 1, force=True)
    daemon.on("claim.release", 2, force=True)
    daemon.on("queue.remove", 3)
    daemon.on("queue.done", 4, token=tokens[3])
    daemon.on("claim", 5, **supervised)
    daemon.on("claim.release", 5, force=True)
    add(daemon, 5)
    daemon.on("queue.park", 4)
    command.kill()
    command.wait()
    assert daemon.restart().take(owner="b") == daemon.take() == "claimed"
    for number, token in enumerate(tokens, 1):
        with refused("lease_lost") as lost:
            daemon.on("queue.renew", number, token=token)
        assert lost.value.data["givenUp"] == (number == 4)
    assert daemon.on("claim", 1, owner="b", dryRun=True)["acquired"]
    waiters = daemon.start_waiters(QUEUE, "queue.next", "bcde")
    supervisor.kill()
    served = {waiter.read()["result"]["entry"]["identifier"] for waiter in waiters.values()}
    assert served == {"issue:1", "issue:2", "issue:3", "issue:5"}


def test_a_dead_processs_token_is_refused_from_the_moment_that_the_issue_is_claimed(unstarted):
    daemon = unstarted.start(fault="no_process_checks")
    add(daemon, 1)
    worker = daemon.spawn("sleep", 600)
    token = daemon.call("queue.next", owner="a", pid=worker.pid)["entry"]["token"]
    worker.kill()
    worker.wait()
    assert daemon.on("claim", 1, owner="b")["acquired"]
    for method in ("queue.renew", "queue.done", "queue.release", "queue.park", "claim.renew"):
        for credentials in ({"token": token}, {"owner": "a"}):
            with refused("lease_lost"):
                daemon.on(method, 1, **credentials)
    assert holders(daemon)[1] == {1: "b"}


@pytest.mark.parametrize("ending", ["queue.done", "queue.release", "death"])
def test_a_claim_that_an_items_holder_takes_again_ends_with_the_attempt(daemon, ending):
    add(daemon, 1)
    agent = daemon.spawn("sleep", 600)
    token = daemon.call("queue.next", owner="a", pid=agent.pid)["entry"]["token"]
    daemon.on("claim.release", 1, owner="a")
    again = daemon.on("claim", 1, owner="a")
    assert (again["acquired"], again["claim"]["itemToken"]) == (True, token)
    if ending == "death":
        agent.kill()
    else:
        daemon.on(ending, 1, token=token)
    until(lambda: holders(daemon) == ({}, {}))


def test_an_issue_is_free_at_once_when_an_item_that_took_over_a_claim_is_released(daemon):
    add(daemon, 20)
    for number in range(1, 11):
        daemon.on("claim", number, owner="a")
        assert daemon.take(owner="a") == f"issue:{number}"
        daemon.on("queue.release", number, owner="a")
        assert daemon.take(owner="b") == f"issue:{number}"


@pytest.mark.parametrize("held_by", ["claim", "queue.next"])
def test_an_issue_that_comes_back_after_a_merge_waits_for_its_agent_to_go(daemon, github, held_by):
    add(daemon, 1)
    agent, supervisor = daemon.spawn("sleep", 600), daemon.spawn("sleep", 600)
    subject = {"issueNumber": 1} if held_by == "claim" else {}
    supervised = {"owner": "a", "pid": agent.pid, "supervisorPid": supervisor.pid}
    daemon.call(held_by, repoFullName=REPO, **subject, **supervised)
    github.add(7).merge()
    daemon.on("watch.add", 7, issueNumber=1)
    until(lambda: daemon.entries(status="done") and holders(daemon) == ({}, {}))
    daemon.on("queue.requeue", 1)
    assert daemon.take(owner="b") == "claimed"
    waiter = daemon.start_waiters(QUEUE, "queue.next", "b")["b"]
    agent.kill()
    supervisor.kill()
    assert waiter.read()["result"]["entry"]["identifier"] == "issue:1"


def test_a_waiting_claim_gets_a_released_item_before_a_worker_can_take_it_again(daemon):
    add(daemon, 1)
    daemon.take(owner="a")
    waiter = daemon.start_waiters(CLAIMS, "claim", "b", repoFullName=REPO, issueNumber=1)["b"]
    daemon.on("queue.release", 1, owner="a")
    assert daemon.take(owner="a") == "claimed"
    assert waiter.read()["result"]["acquired"]


def test_a_waiter_with_no_owner_is_not_kept_behind_one_that_the_cap_on_claims_refuses(forked):
    daemon = forked.start(MINERD_MAX_CLAIMS_PER_REPO=1)
    daemon.on("claim", 9)
    waiters = daemon.start_waiters(QUEUE, "queue.next", ["a", None])
    add(daemon, 1)
    assert waiters[None].read()["result"]["entry"]["identifier"] == "issue:1"


def test_a_claimed_first_item_does_not_let_its_repository_pass_a_better_item_elsewhere(forked):
    daemon = forked.start()
    daemon.on("queue.add", 1, priority=9)
    daemon.on("queue.add", 2, priority=1)
    daemon.on("queue.add", 3, repo="acme/other", priority=5)
    daemon.on("claim", 1, owner="b")
    assert [daemon.take(owner="a") for _ in range(3)] == ["issue:3", "issue:2", "claimed"]


def test_an_item_is_free_if_its_claim_ended_while_no_daemon_ran(forked):
    daemon = forked.start()
    add(daemon, 1)
    daemon.on("claim", 1, owner="b")
    assert daemon.take(owner="a") == "claimed"
    daemon.stop()
    daemon.sql(CLAIMS, "UPDATE miner_claims SET status = 'released'")
    assert daemon.start().take(owner="a") == "issue:1"
