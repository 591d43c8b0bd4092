"""Ending leases with nobody asking, when their time is up or their process has gone."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from minerd.host import processes
from minerd.host.clock import Clock
from minerd.sqlite.connection import StoreError, Tx
from minerd.sqlite.database import Changed, Database
from minerd.stores import leases
from minerd.tasks.wakeup import Debouncer

_BATCH = 500
_PROCESS_CHECK_SECONDS = 0.5
_DEBOUNCE_SECONDS = 0.2
_LONGEST_SLEEP_SECONDS = 60


class _Upcoming(NamedTuple):
    deadline: int | None
    processes: list[str]
    """The processes that leases are bound to."""


class Expiry:
    """Starts a transaction on one store when a deadline passes, or a lease's processes die."""

    def __init__(
        self,
        store: Database,
        clock: Clock,
        expire: Callable[[Tx, list[int]], None],
        next_deadline: Callable[[Tx], int | None],
    ) -> None:
        self._store = store
        self._clock = clock
        self._expire = expire
        self._next_deadline = next_deadline
        self._changed = Debouncer(_DEBOUNCE_SECONDS)
        store.subscribe(Changed, lambda _: self._changed.trigger())

    async def run_due(self, optional: bool = False) -> _Upcoming:
        upcoming = await self._store.read(
            lambda tx: _Upcoming(self._next_deadline(tx), leases.bound_processes(tx))
        )
        dead = [bound for bound in upcoming.processes if not processes.any_alive(bound)]
        more = bool(dead) or self._seconds_left(upcoming) <= 0
        while more:
            more = await self._store.write(partial(self._free_batch, dead), optional=optional)
        return upcoming

    async def try_now(self) -> bool:
        """Run ahead of time, for a caller about to be refused. True if the store has changed."""
        commits = self._store.writer.commits
        with suppress(StoreError):
            await self.run_due(optional=True)
        return self._store.writer.commits != commits

    def _free_batch(self, dead: list[str], tx: Tx) -> bool:
        tokens = leases.tokens_of(tx, dead, _BATCH)
        self._expire(tx, tokens)
        leases.forget_ended(tx, dead)
        return len(tokens) == _BATCH

    def _seconds_left(self, upcoming: _Upcoming) -> float:
        if upcoming.deadline is None:
            return float("inf")
        return (upcoming.deadline - self._clock.now()) / 1000

    async def step(self) -> None:
        upcoming = await self.run_due()
        tick = _PROCESS_CHECK_SECONDS if upcoming.processes else _LONGEST_SLEEP_SECONDS
        while not await self._changed.wait(min(self._seconds_left(upcoming), tick)):
            all_alive = all(map(processes.any_alive, upcoming.processes))
            if self._seconds_left(upcoming) <= 0 or not all_alive:
                return
