"""What callers do with the queue: add, take, end and list items, and pause the taking."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from minerctl import MinerdError
from minerd.endings import Trouble
from minerd.host.clock import Clock, optional_timestamp
from minerd.leasing import attempt_logs, links
from minerd.leasing.bounds import Allowance, Bound, Bounds
from minerd.leasing.coordinator import Coordinator
from minerd.leasing.expiry import Expiry
from minerd.leasing.lease_watch import LeaseWatch
from minerd.leasing.picking import Picker, Reason, TakeFilter
from minerd.leasing.wait_list import Refused, Waiter
from minerd.settings import Settings
from minerd.sqlite.connection import StoreError, Tx
from minerd.sqlite.database import Changed, Database
from minerd.stores import names, outbox
from minerd.stores.events.watches import OpenLink
from minerd.stores.leases import Credentials, LeaseRequest
from minerd.stores.names import Filter
from minerd.stores.queue import (
    bulk_add,
    fleets,
    launches,
    needs,
    outages,
    pauses,
    pending,
    queue_items,
    timers,
    transitions,
)
from minerd.stores.queue.fleets import Fleet
from minerd.stores.queue.launches import Details, Ready, Session, Steps
from minerd.stores.queue.pauses import Pause
from minerd.stores.queue.queue_items import Cursor, Dashboard, Entry, Item, Key, Status
from minerd.stores.queue.transitions import Effect, Ending
from minerd.stores.records import Record
from minerd.tasks.caller import Caller
from minerd.tasks.wakeup import Wakeup

_REQUEUED_AT_ONCE = 1000
_FIRST_LOOK_SECONDS = 5
"""A take with no wait of its own waits this long for `Reason.FIRST_LOOK` to pass.

Otherwise a cron job whose call has just started the daemon would conclude that there is no work.
"""
_REFUSED_FOR_CLAIMS = (Refused(Reason.CLAIMED), Refused(Reason.CLAIM_CAP))


class Taken(NamedTuple):
    items: list[Item]
    log: str | None = None
    """Where the attempt's output belongs, if the caller asked."""
    link: OpenLink = OpenLink()
    session: Session | None = None
    bound: Bound | None = None
    """The bound that the caller's fleet has reached. There is an item only if it is a try."""
    allowance: Allowance = Allowance()
    ready: Ready | None = None


class Resumed(Record):
    """What `resume` has ended, and what still holds work back."""

    resumed: list[Pause]
    pauses: list[Pause]
    """The pauses that remain."""
    fleets: list[Fleet]
    repositories: list[str]
    """These two are tried at once: the fleets that rest, and the repositories with an outage."""
    spent_fleets: list[Fleet]
    """The fleets whose budget is spent, which only time can wake."""
    delayed_count: int
    delayed_until: str | None
    """When the first of the delayed items is due."""


class Queue:
    def __init__(
        self,
        coordinator: Coordinator,
        events: Database,
        claim_expiry: Expiry,
        settings: Settings,
        clock: Clock,
    ) -> None:
        self._coordinator = coordinator
        self._store = coordinator.queue
        self._events = events
        self._claim_expiry = claim_expiry
        self._settings = settings
        self._clock = clock
        self.lease_watch = LeaseWatch(self._store)
        self.awaiting_first_look: set[str] = set()
        """The folded names of the tracks whose issues wait for the first poll since the start."""
        self._changed = Wakeup()
        self._store.subscribe(Changed, lambda _: self._changed.fire())

    async def add(
        self, wanted: list[tuple[Key, float]], if_new: bool, dry_run: bool
    ) -> list[tuple[Item, Effect]]:
        return await self._store.write(lambda tx: bulk_add.add_all(tx, wanted, if_new), dry_run)

    async def take(
        self,
        wanted: TakeFilter,
        request: LeaseRequest,
        caller: Caller,
        *,
        with_log: bool = False,
        timeout: float,
        dry_run: bool,
    ) -> Taken | Reason:
        wanted, settings = self._within_caps(wanted), self._settings

        def take_items(tx: Tx) -> Taken | Refused:
            timers.take_back_abandoned(tx, settings.max_failures)
            claim_ledger, claim_cap = self._coordinator.claims, settings.max_claims_per_repo
            launch = wanted.launch
            bounds = launch and Bounds(tx, self._events, launch, wanted.repo)
            allowed, unpolled = wanted, self.awaiting_first_look
            if bounds and bounds.spent_budget:
                # Publishing a commit costs nothing, so only that goes on.
                ready = frozenset(launches.awaiting_publishing(tx, wanted.repo))
                allowed = wanted._replace(items=ready & (wanted.items or ready))
            picker = Picker(
                tx, claim_ledger, self._events, claim_cap, allowed, request, unpolled, bounds
            )
            if isinstance(items := picker.take(), Reason):
                # A bound ends a wait, so that the fleet can report why it rests.
                return Taken([], bound=bounds.met) if bounds and bounds.met else Refused(items)
            if not (with_log or launch):
                return Taken(items)
            name = attempt_logs.new_name(items[0])
            outbox.amend(tx, log=name)
            taken = Taken(items, os.fspath(attempt_logs.root(settings.state_dir) / name))
            if not (launch and bounds and (lease := items[0].lease)):
                return taken
            bounds.launch(items[0], lease.token, name)
            return taken._replace(
                session=launches.last_session(tx, items[0].key, launch.agent),
                bound=bounds.met,
                allowance=bounds.allowance(items[0]),
                ready=launches.ready_of(tx, lease.token),
            )

        outcome: Taken | Refused
        if timeout > 0 and not dry_run:
            waiter = Waiter(wanted, request, caller, take_items)
            outcome = await self._coordinator.item_waiters.wait(waiter, timeout)
        else:
            outcome = await self._store.write(take_items, dry_run)
            # The claim that is in the way may belong to a process that has only just died.
            if outcome in _REFUSED_FOR_CLAIMS and await self._claim_expiry.try_now():
                outcome = await self._store.write(take_items, dry_run)
            if outcome == Refused(Reason.FIRST_LOOK) and not dry_run:
                waiter = Waiter(wanted, request, caller, take_items)
                outcome = await self._coordinator.item_waiters.wait(waiter, _FIRST_LOOK_SECONDS)
        if isinstance(outcome, Refused):
            return Reason(outcome.answer)
        if not outcome.items:
            return outcome
        if any(item.claimed for item in outcome.items):
            # Until the caller's own claim has become a mirror, it would outlive the item's lease.
            await self._coordinator.flush_mirrors()
        link = await links.for_command(self._store, self._events, outcome.items[0].issue, request)
        return outcome._replace(link=link)

    def begin_first_look(self, repos: Iterable[str]) -> None:
        """Serve no issue of these repositories until `end_first_look`."""
        self.awaiting_first_look.update(repos)

    async def end_first_look(self, repos: Iterable[str]) -> None:
        if ended := self.awaiting_first_look.intersection(repos):
            self.awaiting_first_look -= ended
            with suppress(StoreError):  # The waiters are tried again at the next commit.
                await self._store.write(partial(self._coordinator.item_waiters.serve, always=True))

    def _within_caps(self, wanted: TakeFilter) -> TakeFilter:
        """A caller can tighten the daemon's caps, but not loosen them."""

        def tightest(*caps: int | None) -> int | None:
            default = 1 if wanted.fill_slots else None
            return min((cap for cap in caps if cap is not None), default=default)

        return wanted._replace(
            repo=wanted.repo and names.folded(wanted.repo),
            global_cap=tightest(wanted.global_cap, self._settings.global_wip),
            repo_cap=tightest(wanted.repo_cap, self._settings.per_repo_wip),
        )

    async def renew(self, key: Key, holder: Credentials, ttl: int | None, dry_run: bool) -> Item:
        return await self._store.write(lambda tx: transitions.renew(tx, key, holder, ttl), dry_run)

    async def finish(self, key: Key, holder: Credentials, ending: Ending, dry_run: bool) -> Item:
        def finish(tx: Tx) -> Item:
            item = transitions.finish(tx, key, holder, ending)
            if holder.token is not None:
                links.raise_no_pr(tx, self._events, key, holder.token)
            return item

        return await self._store.write(finish, dry_run)

    async def release(self, key: Key, holder: Credentials, ending: Ending, dry_run: bool) -> Item:
        max_failures = self._settings.max_failures
        return await self._store.write(
            lambda tx: transitions.release(tx, key, holder, ending, max_failures), dry_run
        )

    async def report_launch(
        self, key: Key, token: int, details: Details, steps: Steps, fault: bool, dry_run: bool
    ) -> tuple[str | None, Ready | None]:
        """Store a report. Return the launch's result if it has ended, and its ready commit."""

        def store(tx: Tx) -> tuple[str | None, Ready | None]:
            if (launch := launches.get(tx, key, token)) is None:
                return None, None
            launches.add_report(tx, launch, details, steps)
            if steps.cause and steps.cause.trouble is Trouble.REPOSITORY:
                outages.record_failure(tx, launch, steps.cause, steps.detail, steps.remedy)
            elif steps.prepared:
                outages.record_prepared(tx, launch)
            if launch.result == "done":
                links.raise_no_pr(tx, self._events, key, token)
            if fault:
                transitions.settle_fault(tx, launch, self._settings.max_failures)
            return launch.result, launches.ready_of(tx, token)

        return await self._store.write(store, dry_run)

    async def park(self, key: Key, holder: Credentials, note: str | None, dry_run: bool) -> Item:
        return await self._store.write(lambda tx: transitions.park(tx, key, holder, note), dry_run)

    async def stop(
        self, key: Key, note: str | None, caller: Caller, *, timeout: float, dry_run: bool
    ) -> tuple[Item, bool]:
        """The parked item, and whether its agent still runs. A timeout waits for it to exit."""
        item = await self._store.write(lambda tx: transitions.stop(tx, key, note), dry_run)
        is_running = partial(queue_items.has_command, key=item.key.folded())
        with caller.waiting(0 if dry_run else timeout):
            changed = self._changed.next()
            while await self._store.read(is_running):
                await changed.wait()
                changed = self._changed.next()
        return item, await self._store.read(is_running)

    async def remove(self, key: Key, dry_run: bool) -> Item:
        return await self._store.write(lambda tx: transitions.remove(tx, key), dry_run)

    async def requeue(
        self, keys: list[Key], note: str | None, force: bool, dry_run: bool
    ) -> list[Item]:
        """Requeue all of the items, or none. One that is named twice counts once."""

        def requeue_each(tx: Tx) -> list[Item]:
            stored = (item.key if (item := queue_items.find(tx, key)) else key for key in keys)
            return [transitions.requeue(tx, key, note, force) for key in dict.fromkeys(stored)]

        return await self._store.write(requeue_each, dry_run)

    async def requeue_all(
        self, where: Filter, need: needs.Kind | None, note: str | None, force: bool, dry_run: bool
    ) -> tuple[list[Item], int]:
        """Requeue the items that have this need, or else the parked ones, a batch at a time.

        Return the first of them, and how many there were.
        """
        first: list[Item] = []
        total = after = 0
        where = where.add(needs.HAS_KIND, need) if need else where.add("parked = ?", True)

        def batch(tx: Tx) -> list[Item]:
            items = queue_items.idle(tx, where, after, _REQUEUED_AT_ONCE)
            return [transitions.requeue_item(tx, item, note, force) for item in items]

        while items := await self._store.write(batch, dry_run):
            first, total, after = first or items, total + len(items), items[-1].rowid
        return first, total

    async def page(
        self, where: Filter, status: Status | None, after: Cursor | None, limit: int
    ) -> tuple[list[Entry], Cursor | None]:
        return await self._store.read(lambda tx: queue_items.page(tx, where, status, after, limit))

    async def dashboard(self) -> Dashboard:
        return await self._store.read(lambda tx: queue_items.dashboard(tx, self._clock.now()))

    async def pause(
        self,
        repo: str | None,
        length: int | None,
        note: str | None,
        caller: Caller,
        *,
        timeout: float,
        dry_run: bool,
    ) -> tuple[Pause, int]:
        """The pause, and how many items are still in progress. A timeout waits for those."""

        def count_running(tx: Tx) -> int:
            return pending.sizes(tx, Filter(repo))[pending.State.RUNNING]

        changed = self._changed.next()
        pause, running = await self._store.write(
            lambda tx: (pauses.begin(tx, repo, length, note), count_running(tx)), dry_run
        )
        if dry_run or not (running and timeout):
            return pause, running
        with caller.waiting(timeout):
            while running:
                await changed.wait()
                changed = self._changed.next()
                running = await self._store.read(count_running)
        if running:
            caller.check_present()
            raise MinerdError(
                "wait_timeout",
                f"after {timeout:g}s, {running} still in progress; the pause stands, so wait "
                "again, or see who is working with `minerctl status`",
            )
        return pause, 0

    async def resume(self, repo: str | None, dry_run: bool) -> Resumed:
        def end_waits(tx: Tx) -> Resumed:
            if woken := fleets.resume(tx, repo):
                launches.resume(tx, repo)
            retried, ended = outages.resume(tx, repo), pauses.end(tx, repo)
            spent = [f for f in fleets.listed(tx) if f.cause == "budget" and f.serves(repo)]
            delayed_count, due = pending.delays(tx, repo)
            return Resumed(
                resumed=ended,
                pauses=pauses.listed(tx, repo),
                fleets=[fleet.record() for fleet in woken],
                repositories=retried,
                spent_fleets=[fleet.record() for fleet in spent],
                delayed_count=delayed_count,
                delayed_until=optional_timestamp(due),
            )

        return await self._store.write(end_waits, dry_run)
