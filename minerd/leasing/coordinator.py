"""The one place where the transactions of the claim ledger and of the queue run."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from anyio.abc import TaskGroup

from minerd.host.clock import Clock
from minerd.leasing import claim_marks
from minerd.leasing.wait_list import WaitList, claim_candidates, item_candidates
from minerd.settings import Settings
from minerd.sqlite.connection import StoreError, Tx
from minerd.sqlite.database import Changed, Database
from minerd.sqlite.write_queue import Write
from minerd.stores import change_log, leases
from minerd.stores.claims import claims, claims_schema, mirrors
from minerd.stores.queue import queue_schema, timers
from minerd.tasks.background import repeat
from minerd.tasks.wakeup import Debouncer

_CATCH_UP_SECONDS = 0.05
"""Changes that come this close together reach the other file in one transaction."""
_LOG_ROWS_PER_TRIM = 1000


@dataclass
class _File:
    """What the coordinator knows of one of its two files."""

    store: Database
    waiters: WaitList
    begin: Callable[[Tx, int | None], int | None]
    """Does what is due, follows the other file's change log, and returns the new cursor."""
    cursor: int | None = None
    """How far this file has followed the other's change log. It is None until the first time."""
    log_end: int = 0
    log_trimmed_to: int = 0
    catch_up_due: Debouncer = field(default_factory=lambda: Debouncer(_CATCH_UP_SECONDS))

    def is_behind(self, other: "_File") -> bool:
        return self.cursor != other.log_end


class Coordinator:
    """Creates the claim ledger and the queue, so that all their writes pass through `_commit`."""

    def __init__(self, settings: Settings, clock: Clock) -> None:
        self._max_failures = settings.max_failures
        self._last_claim_id = 0
        self.lock = asyncio.Lock()
        """Neither file commits while somebody else holds this lock."""
        self.claims = Database(
            claims_schema.SCHEMA,
            settings.store_paths[claims_schema.SCHEMA.name],
            clock,
            commit=lambda writes: self._commit(self._claims, self._queue, writes),
            before_read=self.flush_mirrors,
        )
        self.queue = Database(
            queue_schema.SCHEMA,
            settings.store_paths[queue_schema.SCHEMA.name],
            clock,
            commit=lambda writes: self._commit(self._queue, self._claims, writes),
        )
        self.claim_waiters = WaitList(self.claims, claim_candidates)
        self.item_waiters = WaitList(self.queue, partial(item_candidates, settings.per_repo_wip))
        self._claims: _File = _File(self.claims, self.claim_waiters, self._begin_claims)
        self._queue: _File = _File(self.queue, self.item_waiters, self._begin_queue)
        for store in (self.claims, self.queue):
            store.subscribe(Changed, self._on_change)

    async def _commit(self, file: _File, other: _File, writes: list[Write]) -> None:
        """Commit one file's batch of writes, and see that the other file follows.

        If another process has the file locked, this fails at once and the write queue retries. A
        locked file therefore never holds `lock`, and never stalls the other one.
        """

        def transaction(tx: Tx) -> tuple[int | None, int]:
            cursor = file.begin(tx, file.cursor)
            # Waiters go before each write, so that no newcomer takes what they have waited for.
            file.waiters.serve(tx, always=cursor != file.cursor or tx.follows_external_write)
            for write in writes:
                write.run(tx)
                file.waiters.serve(tx)
            if other.cursor and abs(other.cursor - file.log_trimmed_to) > _LOG_ROWS_PER_TRIM:
                change_log.delete_through(tx, other.cursor)
                file.log_trimmed_to = other.cursor
            return cursor, change_log.end(tx)

        async with self.lock:
            try:
                file.cursor, file.log_end = await file.store.transact(transaction)
            except Exception as error:
                file.waiters.answer_served(error)
                raise
        file.waiters.answer_served()
        if other.is_behind(file):
            other.catch_up_due.trigger()
            if other.waiters:
                # Waiters are not left to the delay. If this fails, the background task retries.
                other.store.catch_up(optional=True).add_done_callback(asyncio.Future.exception)

    def _begin_claims(self, tx: Tx, cursor: int | None) -> int | None:
        if tx.clock_jump:
            leases.follow_clock_jump(tx)
        if self._claims.is_behind(self._queue):
            with suppress(StoreError):  # A failing queue stops no claim.
                changes = self.queue.peek(partial(mirrors.read_changes, cursor=cursor))
                mirrors.catch_up(tx, changes)
                cursor = changes.cursor
        claims.expire(tx, leases.overdue(tx))
        return cursor

    def _begin_queue(self, tx: Tx, cursor: int | None) -> int | None:
        timers.run_due(tx, self._max_failures)
        with suppress(StoreError):  # A failing claim ledger stops only the taking of issues.
            cursor = claim_marks.clear_ended(tx, self.claims, cursor)
            self._last_claim_id = claim_marks.mark_new(tx, self.claims, self._last_claim_id)
        return cursor

    async def flush_mirrors(self) -> None:
        """Write the mirrors that are due now, unless the claim ledger is locked or failing."""
        if self._claims.is_behind(self._queue):
            with suppress(StoreError):
                await self.claims.catch_up(optional=True)

    def _on_change(self, change: Changed) -> None:
        if change.external:
            self._claims.catch_up_due.trigger()
            self._queue.catch_up_due.trigger()

    def start(self, tasks: TaskGroup) -> None:
        for file in (self._claims, self._queue):
            subject = f"updating {file.store.schema.name}"
            tasks.start_soon(repeat, subject, partial(_catch_up_when_due, file))


async def _catch_up_when_due(file: _File) -> None:
    await file.catch_up_due.wait()
    try:
        await file.store.catch_up()
    except Exception:
        file.catch_up_due.trigger()
        raise
