"""Ends leases on time with nobody asking: when their time is up, or their process has gone.

Every write transaction begins by expiring what is overdue, so for those an empty write is enough.
"""

from collections.abc import Callable, Sized
from contextlib import suppress
from functools import partial

import anyio

from minerd.host import processes
from minerd.host.clock import Clock
from minerd.sqlite.connection import StoreError, Tx
from minerd.sqlite.database import Database
from minerd.stores import leases
from minerd.stores.claims import claims
from minerd.stores.queue import queue_timers
from minerd.tasks.wakeup import wait_at_most

_AT_ONCE = 500
"""Other callers get their turn between batches."""
_PROCESS_CHECK_SECONDS = 0.25
_SETTLE_SECONDS = 0.05
_BUSY_SECONDS, _SOON_MS = 0.15, 1000
"""A longer rest while changes keep coming, unless something is due soon."""
_LONGEST_SLEEP_SECONDS = 60
_REFRESH_MS = 5 * 60_000


class Expiry:
    def __init__(
        self,
        store: Database,
        clock: Clock,
        expire: Callable[[Tx, list[int]], None],
        deadline: Callable[[Tx], int | None],
    ) -> None:
        self._store = store
        self._clock = clock
        self._expire = expire
        self._deadline = deadline

    @classmethod
    def of_claims(cls, store: Database, clock: Clock) -> "Expiry":
        return cls(store, clock, claims.expire, leases.next_expiry)

    @classmethod
    def of_queue(cls, store: Database, clock: Clock, max_failures: int) -> "Expiry":
        return cls(
            store,
            clock,
            partial(queue_timers.expire, max_failures=max_failures),
            queue_timers.next_deadline,
        )

    async def sweep(self) -> tuple[int | None, list[str]]:
        """End what is due. Gives the next deadline and the processes that hold leases."""
        deadline, bound = await self._store.read(
            lambda tx: (self._deadline(tx), leases.bound_processes(tx))
        )
        gone = [identities for identities in bound if not processes.any_alive(identities)]
        more = bool(gone) or (deadline is not None and deadline <= self._clock.now())
        while more:
            more = await self._store.write(partial(self._free, gone))
        return deadline, bound

    async def sweep_now(self) -> bool:
        """Whether it may have ended something. For a caller who would otherwise be turned away."""
        commits = self._store.writer.commits
        with suppress(StoreError), anyio.move_on_after(_PROCESS_CHECK_SECONDS):
            await self.sweep()
        return self._store.writer.commits != commits

    def _free(self, gone: list[str], tx: Tx) -> bool:
        tokens = leases.tokens_of(tx, gone, _AT_ONCE)
        self._expire(tx, tokens)
        leases.forget_ended(tx, gone)
        return len(tokens) == _AT_ONCE

    async def step(self) -> None:
        changed = self._store.changed.next()
        deadline, bound = await self.sweep()
        await anyio.sleep(_SETTLE_SECONDS)
        if changed.is_set() and (deadline is None or deadline > self._clock.now() + _SOON_MS):
            await anyio.sleep(_BUSY_SECONDS)
        while not changed.is_set() and all(map(processes.any_alive, bound)):
            left = float("inf") if deadline is None else (deadline - self._clock.now()) / 1000
            if left <= 0:
                return
            await wait_at_most(
                changed, min(left, _PROCESS_CHECK_SECONDS if bound else _LONGEST_SLEEP_SECONDS)
            )


async def refresh_leased_at(store: Database) -> None:
    if await store.read(leases.count):
        await store.write(partial(queue_timers.refresh_leased_at, older_than=_REFRESH_MS))
    await anyio.sleep(_REFRESH_MS / 1000)


async def take_back_abandoned(
    store: Database, waiters: Sized, clock: Clock, max_failures: int
) -> None:
    """Each `next` does this, and one that waits must not miss it."""
    await anyio.sleep(1)
    if len(waiters) and await store.read(lambda tx: len(queue_timers.abandoned(tx, clock.now()))):
        await store.write(partial(queue_timers.take_back_abandoned, max_failures=max_failures))
