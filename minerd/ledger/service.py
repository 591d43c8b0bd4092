"""Reading the event ledger, following it, and appending to it."""

from functools import partial

from minerd.host.clock import Clock, timestamp
from minerd.ledger.relay import Relay
from minerd.sqlite.database import Changed, Database
from minerd.stores.events import events
from minerd.stores.events.events import Event, Page, Selection
from minerd.tasks.caller import Caller
from minerd.tasks.wakeup import Wakeup


class Ledger:
    def __init__(self, store: Database, relay: Relay, clock: Clock) -> None:
        self._store = store
        self._relay = relay
        self._clock = clock
        self._changed = Wakeup()
        store.subscribe(Changed, lambda _: self._changed.fire())

    async def start(self, from_now: bool, seconds_ago: float | None) -> int:
        """The cursor from which to read."""
        if not from_now and seconds_ago is None:
            return 0
        await self._relay.try_drain()
        if from_now or seconds_ago is None:
            return await self._store.read(events.end)
        time = timestamp(max(self._clock.now() - round(seconds_ago * 1000), 0))
        return await self._store.read(partial(events.cursor_at, time=time))

    async def read(
        self, selection: Selection, after: int, limit: int, caller: Caller, timeout: float
    ) -> Page:
        async def page_after(cursor: int) -> Page:
            return await self._store.read(lambda tx: events.page(tx, selection, cursor, limit))

        await self._relay.try_drain()
        changed = self._changed.next()
        page = await page_after(after)
        if timeout and not page.events:
            with caller.waiting(timeout):
                while not page.events:
                    await changed.wait()
                    changed = self._changed.next()
                    page = await page_after(page.cursor)
            if not page.events:
                caller.check_present()
        return page

    async def append(self, kind: str, repo: str | None, payload: object, dry_run: bool) -> Event:
        return await self._store.write(lambda tx: events.append(tx, kind, repo, payload), dry_run)
