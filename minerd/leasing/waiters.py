"""Callers waiting for a claim or for work, served in order of arrival.

Whenever the store changes, every waiter tries again, first come first, in one transaction.
A newcomer joins the end even if it will not wait, so it cannot slip in between a release and
the waiter whose turn it is.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import anyio

from minerctl import MinerdError
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.tasks.caller import Caller

T = TypeVar("T")
_WORTH_WAITING = {"claim_held", "claim_cap_reached", "nothing_to_take"}


@dataclass(eq=False)
class _Waiter:
    attempt: Callable[[Tx], Any]
    patient: bool
    served: anyio.Event = field(default_factory=anyio.Event)
    outcome: asyncio.Future[Any] = field(init=False)


class Line:
    def __init__(self, store: Database) -> None:
        self._store = store
        self._waiters: list[_Waiter] = []
        self._trying: list[_Waiter] = []
        self._again = False
        store.on_change.append(self.wake)

    def __len__(self) -> int:
        return len(self._waiters)

    async def enter(self, attempt: Callable[[Tx], T], caller: Caller, patience: float) -> T:
        if patience <= 0 and not self._waiters:
            return await self._store.write(attempt)

        def attempt_if_present(tx: Tx) -> T:
            caller.check_present()
            return attempt(tx)

        waiter = _Waiter(attempt_if_present if patience > 0 else attempt, patience > 0)
        if waiter.patient:
            with caller.waiting(patience):
                self._join(waiter)
                await waiter.served.wait()
        else:
            self._join(waiter)
        if not waiter.served.is_set():
            # Leave through a last attempt, since one that is under way may yet succeed.
            waiter.patient = False
            self.wake()
            await waiter.served.wait()
        result: T = waiter.outcome.result()
        return result

    def _join(self, waiter: _Waiter) -> None:
        self._waiters.append(waiter)
        self.wake()

    def wake(self) -> None:
        self._again = bool(self._trying)
        if self._waiters and not self._trying:
            self._trying = list(self._waiters)
            for waiter in self._trying:
                waiter.outcome = self._store.write(waiter.attempt)
            self._trying[-1].outcome.add_done_callback(self._settle)

    def _settle(self, _: object) -> None:
        for waiter in self._trying:
            error = waiter.outcome.exception()
            refused = isinstance(error, MinerdError) and error.kind in _WORTH_WAITING
            if not (refused and waiter.patient):
                waiter.served.set()
        self._waiters = [waiter for waiter in self._waiters if not waiter.served.is_set()]
        self._trying = []
        if self._again:
            self.wake()
