"""Waiting for a lease to end, so that a supervisor needs no periodic check."""

from functools import partial

import anyio

from minerd.sqlite.database import Changed, Database
from minerd.stores import leases
from minerd.tasks.caller import Caller
from minerd.tasks.wakeup import Debouncer

_DEBOUNCE_SECONDS = 0.2


class LeaseWatch:
    """Watches one store. After a change, one read serves all the callers that are waiting."""

    def __init__(self, store: Database) -> None:
        self._store = store
        self._tokens: dict[anyio.Event, int] = {}
        self._check_due = Debouncer(_DEBOUNCE_SECONDS)
        store.subscribe(Changed, self._on_change)

    async def until_ended(self, token: int, caller: Caller, timeout: float) -> None:
        """Return when the lease has ended, in whatever way, or the time is up."""
        ended = anyio.Event()
        with caller.waiting(timeout):
            self._tokens[ended] = token
            self._check_due.trigger()
            try:
                await ended.wait()
            finally:
                del self._tokens[ended]
        caller.check_present()

    def _on_change(self, _: Changed) -> None:
        if self._tokens:
            self._check_due.trigger()

    async def step(self) -> None:
        await self._check_due.wait()
        waiting = dict(self._tokens)
        live = set()
        try:
            live = await self._store.read(partial(leases.live, tokens=list(waiting.values())))
        finally:  # After an error, each caller finds out for itself.
            for ended, token in waiting.items():
                if token not in live:
                    ended.set()
