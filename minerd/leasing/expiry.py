"""Ends leases on time with nobody asking: when their time is up, or their process has gone.

Every write transaction begins by expiring what is overdue, so for those an empty write is enough.
"""

from collections.abc import Callable
from functools import partial

import anyio

from minerd.host import processes
from minerd.host.clock import Clock
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores import claims, leases, queue, queue_items
from minerd.tasks.wakeup import wait_at_most

_PROCESS_CHECK_SECONDS = 0.25
_SETTLE_SECONDS = 0.05
_LONGEST_SLEEP_SECONDS = 60
_REFRESH_MS = 5 * 60_000


class Expiry:
    def __init__(
        self,
        store: Database,
        clock: Clock,
        expire: Callable[[Tx, list[int]], None],
        deadlines: Callable[[Tx], list[int | None]],
    ) -> None:
        self._store = store
        self._clock = clock
        self._expire = expire
        self._deadlines = deadlines

    @classmethod
    def of_claims(cls, store: Database, clock: Clock) -> "Expiry":
        return cls(store, clock, claims.expire, lambda tx: [leases.next_expiry(tx)])

    @classmethod
    def of_queue(cls, store: Database, clock: Clock, max_failures: int) -> "Expiry":
        return cls(
            store,
            clock,
            partial(queue.expire, max_failures=max_failures),
            lambda tx: [leases.next_expiry(tx), queue_items.next_release(tx)],
        )

    async def sweep(self) -> tuple[int | None, list[str]]:
        """End what is due. Gives the next deadline and the processes that hold leases."""
        deadlines, bound = await self._store.read(
            lambda tx: (self._deadlines(tx), leases.bound_processes(tx))
        )
        deadline = min((time for time in deadlines if time is not None), default=None)
        ended = [identities for identities in bound if not processes.any_alive(identities)]
        if ended or (deadline is not None and deadline <= self._clock.now()):
            await self._store.write(lambda tx: self._expire(tx, leases.tokens_of(tx, ended)))
        return deadline, bound

    async def step(self) -> None:
        changed = self._store.changed.next()
        deadline, bound = await self.sweep()
        await anyio.sleep(_SETTLE_SECONDS)
        while not changed.is_set() and all(map(processes.any_alive, bound)):
            left = float("inf") if deadline is None else (deadline - self._clock.now()) / 1000
            if left <= 0:
                return
            await wait_at_most(
                changed, min(left, _PROCESS_CHECK_SECONDS if bound else _LONGEST_SLEEP_SECONDS)
            )


async def refresh_leased_at(store: Database) -> None:
    if await store.read(leases.count):
        await store.write(partial(queue.refresh_leased_at, older_than=_REFRESH_MS))
    await anyio.sleep(_REFRESH_MS / 1000)
