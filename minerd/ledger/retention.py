"""Deletes old events in small batches, sparing each pull request's latest."""

from functools import partial

import anyio

from minerd.host.clock import DAY_MS, Clock, timestamp
from minerd.settings import Settings
from minerd.sqlite.database import Changed, Database
from minerd.stores.events import events
from minerd.tasks.wakeup import Debouncer

_BATCH = 500
_DEBOUNCE_SECONDS = 1
_LONGEST_IDLE_SECONDS = 3600
_SLEEP_PER_SECOND_WORKED = 50
"""This keeps pruning to about 2% of the time, unless a pass takes longer than a second."""
_LONGEST_SLEEP_SECONDS = 60


class Retention:
    def __init__(self, store: Database, settings: Settings, clock: Clock) -> None:
        self._store = store
        self._days = settings.retention_days
        self._max_rows = settings.retention_max_rows
        self._clock = clock
        self._offset_at_start = clock.offset()
        self._changed = Debouncer(_DEBOUNCE_SECONDS)
        store.subscribe(Changed, lambda _: self._changed.trigger())

    async def step(self) -> None:
        started = anyio.current_time()
        await self._prune()
        worked = anyio.current_time() - started
        await anyio.sleep(min(worked * _SLEEP_PER_SECOND_WORKED, _LONGEST_SLEEP_SECONDS))
        await self._changed.wait(_LONGEST_IDLE_SECONDS)

    async def _prune(self) -> None:
        surplus, older_than = 0, ""
        if self._max_rows is not None:
            surplus = await self._store.read(partial(events.last_surplus_id, keep=self._max_rows))
        if self._days is not None:
            # A clock that was set forward must not make recent events look old.
            now = min(self._clock.now(), self._clock.uptime() + self._offset_at_start)
            older_than = timestamp(max(0, now - int(self._days * DAY_MS)))
        after: int | None = 0
        while after is not None:
            after = await self._store.write(
                partial(
                    events.prune, after=after, surplus=surplus, older_than=older_than, batch=_BATCH
                )
            )
