"""The callers that wait for a claim or for an item, in one list in order of arrival.

Waiters are served inside the transaction that helps them, and share its commit.
"""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import anyio

from minerd.leasing.picking import TakeFilter
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.sqlite.writer import run_in_savepoint
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Issue
from minerd.stores.leases import LeaseRequest
from minerd.stores.queue import pending
from minerd.stores.queue.pending import State
from minerd.tasks.caller import Caller

Wanted = TypeVar("Wanted", Issue, TakeFilter)


class Refused(NamedTuple):
    """The outcome of a try that waiting may turn into a success."""

    answer: Any
    """What the caller hears if its time runs out."""


@dataclass(eq=False)
class Waiter(Generic[Wanted]):
    wanted: Wanted
    request: LeaseRequest
    caller: Caller
    function: Callable[[Tx], Any]
    """The write that tries to get what the waiter wants."""
    finished: bool = False
    outcome: Any = None
    answered: anyio.Event = field(default_factory=anyio.Event)


Candidates = Iterable[tuple[Waiter[Any], Hashable]]
"""The waiters that are worth a try, each with a key. Waiters with equal keys get equal answers."""


class WaitList:
    """`wait` and `answer_served` run on the event loop, and the rest inside transactions."""

    def __init__(
        self, store: Database, candidates: Callable[[Tx, list[Waiter[Any]]], Candidates]
    ) -> None:
        self._store = store
        self._candidates = candidates
        self._waiters: dict[Waiter[Any], None] = {}
        self._served: list[Waiter[Any]] = []
        self._changes_when_tried = -1

    def __len__(self) -> int:
        return len(self._waiters)

    async def wait(self, waiter: Waiter[Any], timeout: float) -> Any:
        """The waiter's outcome, which is `Refused` if the time ran out."""
        try:
            with waiter.caller.waiting(timeout):
                await self._queue_try(waiter, is_last=False)
            # A transaction may be serving the waiter right now, so it leaves through a last try.
            if not waiter.answered.is_set():
                await self._queue_try(waiter, is_last=True)
        finally:
            waiter.finished = True
            self._waiters.pop(waiter, None)
        if isinstance(waiter.outcome, Exception):
            raise self._store.explain(waiter.outcome)
        return waiter.outcome

    async def _queue_try(self, waiter: Waiter[Any], is_last: bool) -> None:
        def answer_if_failed(write: asyncio.Future[None]) -> None:
            if (error := write.exception()) is not None and not waiter.answered.is_set():
                waiter.finished, waiter.outcome = True, error
                waiter.answered.set()

        write = self._store.write(partial(self._try, waiter=waiter, is_last=is_last))
        write.add_done_callback(answer_if_failed)
        await waiter.answered.wait()

    def _try(self, tx: Tx, waiter: Waiter[Any], is_last: bool = False) -> None:
        def run(tx: Tx) -> Any:
            waiter.caller.check_present()
            return waiter.function(tx)

        if waiter.finished:
            self._waiters.pop(waiter, None)
            return
        outcome = run_in_savepoint(tx, run)
        if isinstance(outcome, Refused) and not is_last:
            self._waiters[waiter] = None
        else:
            self._waiters.pop(waiter, None)
            waiter.finished, waiter.outcome = True, outcome
            self._served.append(waiter)

    def serve(self, tx: Tx, always: bool = False) -> None:
        """Try the waiters in order, if the store has changed since they were last tried."""
        while self._waiters and (always or tx.total_changes != self._changes_when_tried):
            always, self._changes_when_tried = False, tx.total_changes
            refused: set[Hashable] = set()
            for waiter, key in self._candidates(tx, list(self._waiters)):
                if key in refused:
                    continue
                self._try(tx, waiter)
                if tx.total_changes != self._changes_when_tried:
                    break  # The candidates are out of date, so the pass begins again.
                if not waiter.finished:
                    refused.add(key)

    def answer_served(self, error: Exception | None = None) -> None:
        """Call this after each transaction. If it failed, those served in it hold nothing."""
        for waiter in self._served:
            waiter.outcome = error or waiter.outcome
            waiter.answered.set()
        self._served.clear()


def claim_candidates(
    tx: Tx, waiters: list[Waiter[Issue]]
) -> Iterator[tuple[Waiter[Issue], Hashable]]:
    """The waiters whose issue is not claimed by somebody else."""
    owners = claims.owners(tx, list({waiter.wanted for waiter in waiters}))
    for waiter in waiters:
        if owners.get(waiter.wanted, waiter.request.owner) == waiter.request.owner:
            yield waiter, (waiter.wanted, waiter.request.owner, waiter.request.supervised)


def item_candidates(
    repo_cap: int | None, tx: Tx, waiters: list[Waiter[TakeFilter]]
) -> Iterator[tuple[Waiter[TakeFilter], Hashable]]:
    """The waiters with a free slot, for whom an item is ready or who have claimed one."""
    groups = pending.open_groups(tx, None, None, repo_cap)
    ready_repos = {group.repo for group in groups if group.state is not State.CLAIMED}
    claimants: set[str | None] = set()
    if claimed := [group for group in groups if group.state is State.CLAIMED]:
        claimants = pending.claimants_among(tx, {w.request.owner for w in waiters}, claimed)
    if not ready_repos and not claimants:
        return
    running = pending.running_total(tx)
    for waiter in waiters:
        wanted, request = waiter.wanted, waiter.request
        if wanted.global_cap is not None and running >= wanted.global_cap:
            continue
        if request.owner in claimants:
            yield waiter, waiter
        elif wanted.repo in ready_repos or (wanted.repo is None and ready_repos):
            yield waiter, (wanted, request.owner is None)
