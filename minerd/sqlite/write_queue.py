"""Group commit: the writes that are waiting share one transaction, and are answered after it.

This module uses asyncio directly, because no caller's cancellation may abandon a transaction that
holds other callers' writes. The commit loop is therefore a task outside any task group.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from minerd.sqlite import connection
from minerd.sqlite.connection import Tx
from minerd.sqlite.writer import FileLocked, run_in_savepoint

_LOCK_RETRY_SECONDS = 0.01
_OPTIONAL_WRITE_SECONDS = 0.2
_FULL_BATCH = 64
_LOOP_ITERATIONS_PER_CALL = 16
"""How long the event loop takes to send a reply and to queue that client's next write."""


@dataclass(slots=True)
class Write:
    function: Callable[[Tx], Any]
    dry_run: bool
    optional: bool
    """An optional write soon gives up on a file that another process keeps locked."""
    queued_at: float
    future: asyncio.Future[Any]
    outcome: Any = None
    """What the function returned or raised."""

    def run(self, tx: Tx) -> None:
        self.outcome = run_in_savepoint(tx, self.function, self.dry_run)


Commit = Callable[[list[Write]], Awaitable[None]]
"""Runs these writes in one transaction, and returns when it is durable."""


class WriteQueue:
    def __init__(self, commit: Commit, explain: Callable[[Exception], Exception]) -> None:
        self.lock = asyncio.Lock()
        """No batch begins while somebody else holds this lock."""
        self._commit = commit
        self._explain = explain
        self._waiting: list[Write] = []
        self._task: asyncio.Task[None] | None = None
        self._locked_since: float | None = None

    def put(
        self, function: Callable[[Tx], Any], dry_run: bool, optional: bool
    ) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        write = Write(function, dry_run, optional, loop.time(), loop.create_future())
        self._waiting.append(write)
        if self._task is None:
            self._task = loop.create_task(self._commit_all())
        return write.future

    async def join(self) -> None:
        """Wait until every queued write has been answered."""
        if self._task is not None:
            await self._task

    async def _commit_all(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            try:
                async with self.lock:
                    await self._commit(batch)
            except FileLocked as locked:
                self._waiting[:0] = self._fail_timed_out(batch, locked)
                await asyncio.sleep(_LOCK_RETRY_SECONDS)
                continue
            except Exception as error:
                for write in batch:
                    write.outcome = error
            self._locked_since = None
            for write in batch:
                self._answer(write, write.outcome)
            if (callers := len(batch) + len(self._waiting)) > 1:
                await self._let_batch_fill(min(callers, _FULL_BATCH))
        self._task = None

    def _fail_timed_out(self, batch: list[Write], locked: FileLocked) -> list[Write]:
        """Fail the writes that have waited long enough for the lock, and return the others."""
        now = asyncio.get_running_loop().time()
        if self._locked_since is None:
            self._locked_since = now
        remaining = []
        for write in batch:
            deadline = write.queued_at + connection.BUSY_TIMEOUT_MS / 1000
            if write.optional:
                deadline = min(deadline, self._locked_since + _OPTIONAL_WRITE_SECONDS)
            if now < deadline:
                remaining.append(write)
            else:
                self._answer(write, locked.error)
        return remaining

    def _answer(self, write: Write, outcome: object) -> None:
        if write.future.cancelled():
            return
        if isinstance(outcome, Exception):
            write.future.set_exception(self._explain(outcome))
        else:
            write.future.set_result(outcome)

    async def _let_batch_fill(self, expected: int) -> None:
        """Give the clients that were just answered time to join, which halves the fsyncs."""
        idle_iterations = 0
        while len(self._waiting) < expected and idle_iterations < _LOOP_ITERATIONS_PER_CALL:
            size = len(self._waiting)
            await asyncio.sleep(0)
            idle_iterations = 0 if len(self._waiting) > size else idle_iterations + 1
