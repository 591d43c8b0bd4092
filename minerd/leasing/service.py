"""The parts of leasing, wired together, and their background tasks."""

from functools import partial

import anyio
from anyio.abc import TaskGroup

from minerd.host.clock import Clock
from minerd.leasing import links
from minerd.leasing.claims import Claims
from minerd.leasing.coordinator import Coordinator
from minerd.leasing.expiry import Expiry
from minerd.leasing.queue import Queue
from minerd.settings import Settings
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores import leases
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Issue
from minerd.stores.events.watches import ListChanged
from minerd.stores.leases import Credentials, EndedBy
from minerd.stores.queue import needs, queue_items, timers, transitions
from minerd.tasks.background import repeat
from minerd.tasks.wakeup import Debouncer

_MERGED = transitions.Ending("done", "its pull request was merged")
_REFRESH_MS = 5 * 60_000
_ABANDONED_CHECK_SECONDS = 1
_LINKS_DEBOUNCE_SECONDS = 0.05


class Leasing:
    def __init__(
        self, coordinator: Coordinator, events: Database, settings: Settings, clock: Clock
    ) -> None:
        self.coordinator = coordinator
        self._clock = clock
        self._max_failures = settings.max_failures
        self._claim_expiry = Expiry(coordinator.claims, clock, claims.expire, leases.next_expiry)
        self._item_expiry = Expiry(
            coordinator.queue,
            clock,
            expire=partial(timers.expire, max_failures=settings.max_failures),
            next_deadline=timers.next_deadline,
        )
        self.claims = Claims(coordinator, events, settings)
        self.queue = Queue(coordinator, events, self._claim_expiry, settings, clock)
        self._events = events
        self._links_changed = Debouncer(_LINKS_DEBOUNCE_SECONDS)
        self._links_changed.trigger()  # The last daemon may have been killed before it followed.
        events.subscribe(ListChanged, lambda _: self._links_changed.trigger())

    async def recover(self) -> None:
        """Catch up on what happened while no daemon ran."""
        await self._item_expiry.run_due()
        await self.coordinator.claims.catch_up()
        await self._claim_expiry.run_due()
        await self.coordinator.queue.catch_up()

    def start(self, tasks: TaskGroup) -> None:
        self.coordinator.start(tasks)
        tasks.start_soon(repeat, "claim expiry", self._claim_expiry.step)
        tasks.start_soon(repeat, "queue expiry", self._item_expiry.step)
        tasks.start_soon(repeat, "watching claims' leases", self.claims.lease_watch.step)
        tasks.start_soon(repeat, "watching items' leases", self.queue.lease_watch.step)
        tasks.start_soon(repeat, "lease refresh", self._refresh_leased_at)
        tasks.start_soon(repeat, "taking back abandoned items", self._take_back_abandoned)
        tasks.start_soon(repeat, "following links", self._follow_links)

    async def _follow_links(self) -> None:
        """Links are in the event ledger's file, so the queue's own writes do not notice them."""

        def follow(tx: Tx) -> None:
            for subject in answered(tx):
                needs.drop(tx, subject, needs.Kind.NO_PR)
            waiters.serve(tx, always=True)

        await self._links_changed.wait()
        queue, waiters = self.coordinator.queue, self.coordinator.item_waiters
        answered = partial(links.answered_no_pr, events=self._events)
        subjects = await queue.read(answered)
        if subjects or waiters:
            await queue.write(follow)

    async def _take_back_abandoned(self) -> None:
        """Each take does this itself, so only callers that are already waiting need it."""
        await anyio.sleep(_ABANDONED_CHECK_SECONDS)
        queue, now = self.coordinator.queue, self._clock.now()
        if not self.coordinator.item_waiters:
            return
        if await queue.read(partial(timers.abandoned, now=now)):
            await queue.write(partial(timers.take_back_abandoned, max_failures=self._max_failures))

    async def _refresh_leased_at(self) -> None:
        queue = self.coordinator.queue
        if await queue.read(leases.count):
            await queue.write(partial(timers.refresh_leased_at, older_than=_REFRESH_MS))
        await anyio.sleep(_REFRESH_MS / 1000)

    async def finish_merged(self, issue: Issue) -> None:
        """Finish the issue's item and free its claim, whoever holds them."""
        key, force = queue_items.key_of(issue), Credentials(force=True)

        def finish_item(tx: Tx) -> None:
            item = queue_items.find(tx, key)
            if item is not None and item.status != "done":
                transitions.finish(tx, key, force, _MERGED, EndedBy.MERGE)

        def release_claim(tx: Tx) -> None:
            if claims.find_active(tx, issue):
                claims.release(tx, issue, force, EndedBy.MERGE)

        await self.coordinator.queue.write(finish_item)
        await self.coordinator.claims.write(release_claim)
