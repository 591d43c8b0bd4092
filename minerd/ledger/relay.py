"""Moves each store's outbox into the event ledger, exactly once and in order."""

from contextlib import suppress
from functools import partial

import anyio

from minerctl import MinerdError
from minerd.sqlite.database import Database
from minerd.stores import outbox
from minerd.stores.events import events
from minerd.stores.opening import Stores
from minerd.stores.outbox import Note
from minerd.tasks.wakeup import Wakeup

_GATHER_SECONDS = 0.05
"""Changes that come this close together share one commit to the ledger."""
_BUSY_SECONDS = 0.15
"""More, while they keep coming. A reader never waits for it: it drains the outboxes itself."""


class Relay:
    def __init__(self, stores: Stores) -> None:
        self._ledger = stores.events
        self._subject_keys = {
            stores.runs: "state",
            stores.claims: "issueNumber",
            stores.queue: "identifier",
        }
        self._changed = Wakeup()
        self.lock = anyio.Lock()
        """While this is held, no note moves."""
        for store in self._subject_keys:
            store.on_change.append(self._changed.fire)

    async def step(self) -> None:
        changed = self._changed.next()
        await self.drain()
        await changed.wait()
        changed = self._changed.next()
        await anyio.sleep(_GATHER_SECONDS)
        if changed.is_set():
            await anyio.sleep(_BUSY_SECONDS)

    async def drain(self) -> None:
        """Relay every change made before this call. One failing store holds up no other."""
        failures: list[MinerdError] = []
        async with self.lock:
            sources = list(self._subject_keys)
            while sources:
                sources = await self._move_batch(sources, failures)
        if failures:
            raise failures[0]

    async def try_drain(self) -> None:
        # The notes are safe where they are, and the chore reports the failure and tries again.
        with suppress(MinerdError):
            await self.drain()

    async def _move_batch(
        self, sources: list[Database], failures: list[MinerdError]
    ) -> list[Database]:
        """Gives the stores that may have more."""
        batches: dict[Database, list[Note]] = {}
        for store in sources:
            try:
                if notes := await store.read(
                    partial(outbox.oldest, subject_key=self._subject_keys[store])
                ):
                    batches[store] = notes
            except MinerdError as error:
                failures.append(error)
        if batches:
            named = {store.schema.name: notes for store, notes in batches.items()}
            await self._ledger.write(partial(events.append_notes, batches=named))
        unfinished = []
        for store, notes in batches.items():
            try:
                await store.write(partial(outbox.delete_through, note=notes[-1]))
            except MinerdError as error:
                failures.append(error)
            else:
                if len(notes) == outbox.BATCH:
                    unfinished.append(store)
        return unfinished
