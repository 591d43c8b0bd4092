"""A call's work does not grow with items or events, counted in SQLite's virtual machine's steps.

It may grow in proportion to the repositories with work, and to the waiters.
"""

import asyncio
import subprocess
from contextlib import asynccontextmanager
from functools import partial

import pytest

from minerd.sqlite.connection import Tx
from minerd.stores.queue import queue_items, transitions
from minerd.stores.queue.queue_items import Key
from tests.support.daemon import EVENTS, REPO
from tests.support.embedded import URL, embedded
from tests.support.forked import EMPTY_WRITES

pytestmark = pytest.mark.anyio
SMALL, LARGE = 10, 100
CLAIMED, PAUSED, DONE = "acme/claimed", "acme/paused", "acme/done"


class Meter:
    """Counts on every connection that is opened after it is made."""

    def __init__(self, monkeypatch):
        self._ticks, self.statements = [], 0
        connect, execute = Tx.__init__, Tx.execute

        def metered_connect(tx, *args, **options):
            connect(tx, *args, **options)
            tx.set_progress_handler(partial(self._ticks.append, None), 4)

        def counted_execute(tx, *args):
            self.statements += 1
            return execute(tx, *args)

        monkeypatch.setattr(Tx, "__init__", metered_connect)
        monkeypatch.setattr(Tx, "execute", counted_execute)

    async def steps(self, daemon, work):
        """With what the other file must do about it afterwards."""
        await catch_up(daemon)
        self._ticks.clear()
        await work
        await catch_up(daemon)
        return len(self._ticks) * 4

    async def least(self, daemon, action):
        """A cost that is paid once, or once in a thousand calls, is not the call's own."""
        return min([await self.steps(daemon, action(number)) for number in (9001, 9002, 9003)])


@pytest.fixture
def meter(monkeypatch):
    return Meter(monkeypatch)


async def catch_up(daemon):
    for method, params in EMPTY_WRITES.values():
        await daemon.call(method, **params)


def item(repo, number):
    return {"repoFullName": repo, "identifier": f"issue:{number}"}


def issue(repo, number):
    return {"repoFullName": repo, "issueNumber": number}


async def each(daemon, method, calls, **common):
    return await asyncio.gather(*(daemon.call(method, **params, **common) for params in calls))


async def add(daemon, items, priority=9):
    await daemon.call("queue.add", items=items, priority=priority)
    return items


async def pile_up(daemon, size, repos):
    """Queue `size` items of each kind that may not be served, and `repos` repositories at each cap.

    All of them outrank what is added later.
    """

    def block(repo, start):
        return [item(repo, start + n) for n in range(size)]

    def hold(tx, items):
        for held in items:
            found = queue_items.find(tx, Key(REPO, URL, held["identifier"]))
            transitions.set_issue_state(tx, found, None, "blocked")

    delayed = await add(daemon, block(REPO, 1000))
    await daemon.call("queue.claimBatch", globalWip=size, perRepoWip=size)
    await each(daemon, "queue.release", delayed, delaySeconds=9999)
    await each(daemon, "queue.park", await add(daemon, block(REPO, 2000)))
    await daemon.app.stores.queue.write(partial(hold, items=await add(daemon, block(REPO, 3000))))
    await each(daemon, "queue.done", await add(daemon, block(DONE, 1)))
    await add(daemon, [item(f"busy/r{n}", k) for n in range(repos) for k in (1, 2, 3)])
    await daemon.call("queue.claimBatch", globalWip=2 * repos, perRepoWip=2)
    await add(daemon, [item(f"full/r{n}", 1) for n in range(repos)])
    await each(daemon, "claim", [issue(f"full/r{n}", k) for n in range(repos) for k in (2, 3)])
    await add(daemon, block(CLAIMED, 1) + block(CLAIMED, 1001) + block(PAUSED, 1))
    await each(daemon, "claim", [issue(CLAIMED, 1001 + n) for n in range(size)], owner="one")
    for repo, name in ((CLAIMED, "owner"), (PAUSED, "patient")):
        calls = [issue(repo, 1 + n) | {"owner": f"{name}{n}"} for n in range(size)]
        await each(daemon, "claim", calls)
    await daemon.call("queue.pause", repoFullName=PAUSED)


@asynccontextmanager
async def waiting(daemon, calls):
    """Make these calls, none of which may be answered meanwhile."""
    tries = daemon.tries
    tasks = [asyncio.create_task(daemon.call(m, waitSeconds=600, **params)) for m, params in calls]
    while daemon.tries < tries + len(calls):
        await catch_up(daemon)
    yield
    assert not any(task.done() for task in tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def waiters(size):
    return [
        call
        for n in range(size)
        for call in (
            ("queue.next", {"owner": f"a{n}", "repoFullName": f"busy/r{n}"}),
            ("queue.next", {"owner": f"b{n}", "repoFullName": f"full/r{n}"}),
            ("queue.next", {"owner": f"c{n}", "repoFullName": PAUSED}),
            ("queue.next", {"owner": f"d{n}", "globalWip": 1}),
            ("claim", {"owner": f"e{n}", **issue(CLAIMED, 1 + n)}),
            ("claim", {"owner": f"f{n}", **issue(f"full/r{n}", 4)}),
        )
    ]


async def take_and_finish(daemon, repo, number):
    await daemon.call("queue.add", **item(repo, number), priority=10 * (repo != REPO))
    entry = (await daemon.call("queue.next", owner="me"))["entry"]
    assert entry | item(repo, number) == entry
    await daemon.call("queue.renew", **item(repo, number), owner="me")
    await daemon.call("queue.done", **item(repo, number), owner="me")


async def claim_and_release(daemon, number):
    await daemon.call("claim", **issue(DONE, number), owner="me")
    await daemon.call("claim.release", **issue(DONE, number), owner="me")


def reading(daemon, method, **params):
    return lambda _: daemon.call(method, **params)


async def costs_behind_a_pile(folder, meter, size, repos):
    async with embedded(folder) as daemon:
        await pile_up(daemon, size, repos)
    costs = {}
    async with embedded(folder, per_repo_wip=2, max_claims_per_repo=2) as daemon:
        actions = {
            "add, next, renew and done": partial(take_and_finish, daemon, REPO),
            "next with nothing to take": reading(daemon, "queue.next", owner="me"),
            "next in one repository": reading(daemon, "queue.next", repoFullName=CLAIMED),
            "claim and release": partial(claim_and_release, daemon),
            "a page of items": reading(daemon, "queue.list", limit=5),
            "a page of claims": reading(daemon, "claim.list", limit=5, status="active"),
        }
        async with waiting(daemon, waiters(repos)):
            for name, action in actions.items():
                costs[name] = await meter.least(daemon, action)

        async def feed_a_waiter(number):
            await daemon.call("queue.add", **item(REPO, 100 + number))
            await daemon.call("queue.done", **item(REPO, 100 + number), force=True)

        for kind in ("idle", "patient"):
            # The second kind hold a claim each, on an item that is paused.
            idle = [("queue.next", {"owner": f"{kind}{n}"}) for n in range(repos)]
            first = [daemon.call("queue.next", owner="me", waitSeconds=600) for _ in range(3)]
            served = asyncio.gather(*first)
            async with waiting(daemon, idle):
                costs[f"add and done before {kind} workers"] = await meter.least(
                    daemon, lambda number, kind=kind: feed_a_waiter(number + 10 * len(kind))
                )
            assert all(result["entry"] for result in await served)
    async with embedded(folder) as daemon:
        action = partial(take_and_finish, daemon, CLAIMED)
        costs["next among claims, with no caps"] = await meter.least(daemon, action)
    return costs


def assert_level(small, large):
    grown = {name: (small[name], cost) for name, cost in large.items() if cost > small[name] * 1.1}
    assert not grown


async def test_items_that_may_not_be_served_cost_nothing(root, meter):
    assert_level(*[await costs_behind_a_pile(root / str(n), meter, n, 5) for n in (SMALL, LARGE)])


@pytest.mark.slow
async def test_ten_times_the_repositories_and_waiters_cost_at_most_ten_times_as_much(root, meter):
    few, many = [await costs_behind_a_pile(root / str(n), meter, 30, n) for n in (3, 30)]
    assert_level({name: 10 * cost for name, cost in few.items()}, many)


async def test_no_waiter_is_tried_after_a_change_that_cannot_help_them(root):
    async with embedded(root) as daemon:
        await pile_up(daemon, 3, 3)
        await daemon.call("queue.pause", repoFullName="full/r0")
    async with embedded(root, per_repo_wip=2) as daemon:
        repos = ("busy/r0", "busy/r1", "full/r0", PAUSED, CLAIMED, REPO)
        calls = [("queue.next", {"owner": "idle", "repoFullName": repo}) for repo in repos]
        calls += [("claim", {"owner": "idle", **issue(CLAIMED, n)}) for n in (1, 2, 3)]
        async with waiting(daemon, calls):
            await catch_up(daemon)
            tries = daemon.tries
            for method, params in (
                ("claim", issue(DONE, 7)),
                ("claim.release", issue(DONE, 7)),
                ("claim.renew", issue(CLAIMED, 1) | {"owner": "owner0"}),
                ("queue.renew", item("busy/r0", 1)),
                ("queue.add", item("busy/r0", 7)),
                ("queue.add", {"repoFullName": REPO, "identifier": "pr:1"}),
                ("queue.park", item("full/r0", 1)),
                ("queue.remove", item(REPO, 2000)),
                ("queue.pause", {"repoFullName": "busy/r1"}),
                ("queue.next", {"owner": "me"}),
            ):
                await daemon.call(method, **params)
                await catch_up(daemon)
                assert daemon.tries == tries, (method, params)


async def test_a_waiter_is_skipped_when_one_like_it_has_just_been_refused(root):
    async with embedded(root, max_claims_per_repo=1) as daemon:
        await daemon.call("claim", **issue(REPO, 9))
        await add(daemon, [item(REPO, 1)])
        async with waiting(daemon, [("queue.next", {"owner": f"a{n}"}) for n in range(50)]):
            await catch_up(daemon)
            tries = daemon.tries
            await add(daemon, [item(REPO, 2)])
            assert daemon.tries == tries + 1


async def test_a_list_ten_times_as_long_costs_ten_times_as_much_to_add(root, meter):
    costs = []
    for repos in (10, 100):
        async with embedded(root / str(repos)) as daemon:
            items = [item(f"acme/r{repo}", n) for n in range(1, 11) for repo in range(repos)]
            costs.append(await meter.steps(daemon, add(daemon, items)))
    assert costs[1] <= costs[0] * 11


async def test_the_leases_of_dead_processes_end_together(root, meter):
    statements = []
    for size in (SMALL, LARGE):
        async with embedded(root / str(size)) as daemon:
            with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as worker:
                terms = {"owner": "a", "pid": worker.pid}
                await add(daemon, [item(REPO, n + 1) for n in range(size)])
                await daemon.call("queue.claimBatch", globalWip=size, perRepoWip=size, **terms)
                await each(daemon, "claim", [issue(CLAIMED, n + 1) for n in range(size)], **terms)
                await catch_up(daemon)
            meter.statements = 0
            await daemon.app.leasing.recover()
            statements.append(meter.statements)
            status = await daemon.call("status")
            assert (status["claimCount"], status["queue"]["queuedCount"]) == (0, size)
    assert statements[1] <= statements[0] + 5


async def costs_of_looking(folder, meter, size):
    """With `size` queued items, `size` events of each kind, and as many claims that are over."""
    numbers = f"WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s LIMIT {size})"
    history = f"""{numbers} INSERT INTO miner_claims
        (api_base_url, repo_full_name, issue_number, claimed_at, status)
        SELECT '{URL}', '{REPO}', 100 + n, '', 'released' FROM s"""
    updates = f"""{numbers} INSERT INTO miner_event_ledger
        (seq, event_type, repo_full_name, payload_json, created_at)
        SELECT n, 'manage_pr_update', '{REPO}', json_object('prNumber', n % 9 + 1), '' FROM s"""
    async with embedded(folder) as daemon:
        stores = {store.schema.name: store for store in daemon.app.stores}
        await stores[EVENTS].write(lambda tx: tx.execute(updates).rowcount)
        await daemon.app.stores.claims.write(lambda tx: tx.execute(history).rowcount)
        await add(daemon, [item(REPO, n + 1) for n in range(size)])
        await daemon.call("queue.next", owner="me")
        await daemon.call("events.append", type="rare", repoFullName="acme/rare")
        read = partial(reading, daemon, "events.read", limit=5)
        actions = {
            "status": reading(daemon, "status"),
            "status of a repository": reading(daemon, "status", repoFullName=REPO),
            "show": reading(daemon, "show", **item(REPO, 1)),
            "a page of claims": reading(daemon, "claim.list", repoFullName=REPO, after=50, limit=5),
            "append": reading(daemon, "events.append", type="x", repoFullName=REPO.upper()),
            "a page of events": read(after=50),
            "events from now": read(fromNow=True),
            "events of a repository": read(repoFullName="ACME/rare"),
            "events of a type": read(type="rare"),
            "events of two types": read(type=["rare", "queue_added"]),
        }
        return {name: await meter.least(daemon, action) for name, action in actions.items()}


async def test_looking_costs_the_same_with_a_long_queue_and_a_long_history(root, meter):
    assert_level(*[await costs_of_looking(root / str(n), meter, n) for n in (100, 1500)])
