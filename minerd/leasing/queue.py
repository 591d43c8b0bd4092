"""Adding, taking and ending queue items."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

from minerd.host.clock import Clock
from minerd.leasing import attempt_logs, bursts, links
from minerd.leasing.expiry import Expiry
from minerd.leasing.links import NO_LINK, Link
from minerd.leasing.picking import Picker, Reason, Wish
from minerd.leasing.turns import QueueTurn, Topic
from minerd.leasing.waiters import Blocked, Obstacle, Waiter
from minerd.settings import Settings
from minerd.sqlite.connection import Tx
from minerd.sqlite.writer import Joint
from minerd.stores import names
from minerd.stores.leases import Credentials, LeaseRequest
from minerd.stores.names import Filter
from minerd.stores.opening import Stores
from minerd.stores.queue import queue_import, queue_items, transitions
from minerd.stores.queue.lanes import UNOWNED
from minerd.stores.queue.queue_items import Dashboard, Entry, Item, Key, Position, Status
from minerd.stores.queue.transitions import Effect, Ending
from minerd.tasks.caller import Caller

T = TypeVar("T")
_PLAIN = Wish()[2:]
"""No cap, and the best item."""
_BY_CLAIMS = (Reason.CLAIMED, Reason.CLAIM_CAP)
_REQUEUED_AT_ONCE = 1000


class Taken(NamedTuple):
    items: list[Item]
    log: str | None = None
    """Where the attempt's output belongs, if that was asked for."""
    link: Link = NO_LINK


class Queue:
    def __init__(
        self,
        stores: Stores,
        settings: Settings,
        clock: Clock,
        turn: QueueTurn,
        claim_expiry: Expiry,
    ) -> None:
        self._store = stores.queue
        self._events = stores.events
        self._settings = settings
        self._clock = clock
        self._turn = turn
        self._take_burst = partial(bursts.take, turn)
        self._claim_expiry = claim_expiry
        self._claimants = turn.claimants
        self._mirror = turn.other.mirror
        self.waiters = turn.line

    async def _change(self, function: Callable[[Tx], T], dry_run: bool) -> T:
        """A write that may extend or end a lease."""
        result = await self._store.write(function, dry_run)
        await self._mirror.written()
        return result

    async def add(
        self, wanted: list[tuple[Key, float]], if_new: bool, dry_run: bool
    ) -> list[tuple[Item, Effect]]:
        def add_all(tx: Tx) -> list[tuple[Item, Effect]]:
            results = queue_import.add_all(tx, wanted, if_new)
            self._claimants.check_added(tx, [i for i, effect in results if effect != "unchanged"])
            return results

        return await self._store.write(add_all, dry_run)

    def _within_caps(self, wish: Wish) -> Wish:
        """A caller can tighten the daemon's caps, but not loosen them."""

        def tightest(asked: int | None, ours: int | None) -> int | None:
            if asked is None and ours is None:
                return 1 if wish.spread else None
            return min(cap for cap in (asked, ours) if cap is not None)

        return Wish(
            wish.repo and names.folded(wish.repo),
            wish.url,
            tightest(wish.global_cap, self._settings.global_wip),
            tightest(wish.repo_cap, self._settings.per_repo_wip),
            wish.spread,
            wish.least_tried,
        )

    async def take(
        self,
        wish: Wish,
        terms: LeaseRequest,
        logged: bool,
        caller: Caller,
        patience: float,
        dry_run: bool,
    ) -> Taken | Reason:
        wish = self._within_caps(wish)
        alike = (wish, terms.owner is None, terms.supervised)

        def attempt(tx: Tx) -> Taken | Blocked:
            self._turn.take_back_abandoned(tx)
            found = Picker(tx, self._claimants, wish, terms).take()
            if found is Reason.GLOBAL_CAP:
                return Blocked(Obstacle(Topic.A_FREE_SLOT, wish.global_cap), found)
            if isinstance(found, Reason):
                return Blocked(Obstacle(wish.repo or Topic.ANY_REPO, alike), found)
            if not logged:
                return Taken(found)
            name = attempt_logs.new_name(found[0])
            transitions.note_log(tx, name)
            return Taken(found, os.fspath(attempt_logs.root(self._settings.state_dir) / name))

        outcome: Taken | Blocked
        if dry_run or patience <= 0:
            write: Callable[[Tx], Taken | Blocked] = attempt
            if wish[2:] == _PLAIN and not (
                logged or dry_run or self._settings.max_claims_per_repo is not None
            ):
                write = Joint(attempt, self._take_burst, bursts.Take(wish, terms, Taken))
            outcome = await self._store.write(write, dry_run)
            by_claims = isinstance(outcome, Blocked) and outcome.answer in _BY_CLAIMS
            if by_claims and await self._claim_expiry.sweep_now():
                outcome = await self._store.write(attempt, dry_run)
        else:
            waiter = Waiter(attempt, alike, terms.owner or UNOWNED, caller)
            outcome = await self.waiters.enter(waiter, patience)
        if isinstance(outcome, Blocked):
            return Reason(outcome.answer)
        await self._mirror.written()
        if not terms.supervised:
            return outcome
        link = await links.for_command(self._events, outcome.items[0].issue)
        return outcome._replace(link=link)

    async def renew(self, key: Key, proof: Credentials, ttl: int | None, dry_run: bool) -> Item:
        return await self._change(lambda tx: transitions.renew(tx, key, proof, ttl), dry_run)

    async def finish(self, key: Key, proof: Credentials, ending: Ending, dry_run: bool) -> Item:
        write: Callable[[Tx], Item] = partial(
            transitions.finish, key=key, proof=proof, ending=ending
        )
        if ending == transitions.DONE and not (dry_run or proof.force):
            write = Joint(write, bursts.finish, (key, proof))
        return await self._change(write, dry_run)

    async def release(self, key: Key, proof: Credentials, ending: Ending, dry_run: bool) -> Item:
        limit = self._settings.max_failures
        return await self._change(
            lambda tx: transitions.release(tx, key, proof, ending, limit), dry_run
        )

    async def park(self, key: Key, proof: Credentials, note: str | None, dry_run: bool) -> Item:
        return await self._change(lambda tx: transitions.park(tx, key, proof, note), dry_run)

    async def remove(self, key: Key, dry_run: bool) -> Item:
        return await self._change(lambda tx: transitions.remove(tx, key), dry_run)

    async def requeue(self, key: Key, dry_run: bool) -> Item:
        return await self._store.write(lambda tx: transitions.requeue(tx, key), dry_run)

    async def requeue_parked(self, where: Filter, dry_run: bool) -> tuple[list[Item], int]:
        """The first of the items, and how many there were. Other calls go on between batches."""
        first: list[Item] = []
        total = after = 0

        def batch(tx: Tx) -> list[Item]:
            parked = transitions.parked(tx, where, after, _REQUEUED_AT_ONCE)
            return [transitions.requeue_item(tx, item) for item in parked]

        while items := await self._store.write(batch, dry_run):
            first, total, after = first or items, total + len(items), items[-1].line_id or 0
        return first, total

    async def page(
        self, where: Filter, status: Status | None, after: Position | None, limit: int
    ) -> tuple[list[Entry], Position | None]:
        return await self._store.read(lambda tx: queue_items.page(tx, where, status, after, limit))

    async def dashboard(self) -> Dashboard:
        return await self._store.read(lambda tx: queue_items.dashboard(tx, self._clock.now()))
