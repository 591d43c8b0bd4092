"""Deletes old events in small batches, sparing each pull request's latest."""

from functools import partial

import anyio

from minerd.host.clock import DAY_MS, Clock, timestamp
from minerd.settings import Settings
from minerd.sqlite.database import Database
from minerd.stores.events import events
from minerd.tasks.wakeup import wait_at_most

_BATCH = 500
_SHORTEST_REST_SECONDS = 1
_LONGEST_REST_SECONDS = 3600
_REST_PER_SECOND_WORKED = 50


class Retention:
    def __init__(self, ledger: Database, settings: Settings, clock: Clock) -> None:
        self._ledger = ledger
        self._days = settings.retention_days
        self._max_rows = settings.retention_max_rows
        self._clock = clock
        self._offset_at_start = clock.offset()

    async def step(self) -> None:
        changed = self._ledger.changed.next()
        started = anyio.current_time()
        await self._prune()
        worked = anyio.current_time() - started
        await anyio.sleep(min(max(_SHORTEST_REST_SECONDS, worked * _REST_PER_SECOND_WORKED), 60))
        await wait_at_most(changed, _LONGEST_REST_SECONDS)

    async def _prune(self) -> None:
        surplus, older_than = 0, ""
        if self._max_rows is not None:
            surplus = await self._ledger.read(partial(events.last_surplus_id, keep=self._max_rows))
        if self._days is not None:
            # A clock that was set forward must not make recent events look old.
            now = min(self._clock.now(), self._clock.uptime() + self._offset_at_start)
            older_than = timestamp(max(0, now - int(self._days * DAY_MS)))
        after: int | None = 0
        while after is not None:
            after = await self._ledger.write(
                partial(
                    events.prune, after=after, surplus=surplus, older_than=older_than, batch=_BATCH
                )
            )
