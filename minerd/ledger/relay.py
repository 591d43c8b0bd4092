"""The relay, which moves each store's outbox into the event ledger, exactly once and in order.

Readers of the ledger drain the outboxes first, so that callers see their own writes. Every write
here is therefore optional: a file that another process has locked must not make readers wait.
"""

from contextlib import suppress
from functools import partial

import anyio

from minerctl import MinerdError
from minerd.sqlite.database import Changed, Database
from minerd.stores import outbox
from minerd.stores.events import events
from minerd.stores.opening import Stores
from minerd.stores.outbox import Message
from minerd.tasks.wakeup import Debouncer

_DEBOUNCE_SECONDS = 0.1
"""Changes that come this close together share one commit to the event ledger."""


class Relay:
    def __init__(self, stores: Stores) -> None:
        self._events = stores.events
        self._subject_keys = {
            stores.runs: "state",
            stores.claims: "issueNumber",
            stores.queue: "identifier",
        }
        self._changed = Debouncer(_DEBOUNCE_SECONDS)
        self.lock = anyio.Lock()
        """No message moves while somebody else holds this lock."""
        for store in self._subject_keys:
            store.subscribe(Changed, lambda _: self._changed.trigger())

    async def step(self) -> None:
        await self.drain()
        await self._changed.wait()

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
        # The messages are safe where they are. The background task reports a failure and retries.
        with suppress(MinerdError):
            await self.drain()

    async def _move_batch(
        self, sources: list[Database], failures: list[MinerdError]
    ) -> list[Database]:
        """Move one batch from each of these stores, and return those that may have more."""
        batches: dict[Database, list[Message]] = {}
        for store in sources:
            read_batch = partial(outbox.oldest, subject_key=self._subject_keys[store])
            try:
                if messages := await store.read(read_batch):
                    batches[store] = messages
            except MinerdError as error:
                failures.append(error)
        if batches:
            named = {store.schema.name: messages for store, messages in batches.items()}
            await self._events.write(partial(events.append_messages, batches=named), optional=True)
        unfinished = []
        for store, messages in batches.items():
            clear = partial(outbox.delete_through, message=messages[-1])
            try:
                await store.write(clear, optional=True)
            except MinerdError as error:
                failures.append(error)
            else:
                if len(messages) == outbox.BATCH:
                    unfinished.append(store)
        return unfinished
