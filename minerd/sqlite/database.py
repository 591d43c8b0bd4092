"""The one opener of a store, and its queue of writes.

A write is a plain function of a connection. Whatever is waiting commits together, and each
caller hears of its result only after that commit.
"""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import aiosqlite
import anyio

from minerctl import MinerdError
from minerd.host.clock import Clock, file_stamp
from minerd.sqlite import connection, files
from minerd.sqlite.connection import StoreError, Tx
from minerd.sqlite.guard import FileMoved
from minerd.sqlite.rescue import Rescue
from minerd.sqlite.schema import Schema, SchemaError, transaction
from minerd.sqlite.writer import Write, Writer
from minerd.tasks.wakeup import Wakeup

T = TypeVar("T")
log = logging.getLogger(__name__)
_ENOUGH_FOR_A_COMMIT = 64
_TURNS_TO_ARRIVE = 8
"""Turns of the event loop for a reply to go out, and the next request to come in and be queued."""


class Changed(NamedTuple):
    """The commit event that every change to a store publishes."""

    external: bool
    """Whether another process made the change, or the file was put back."""


class Database:
    _writing: aiosqlite.Connection
    _reading: aiosqlite.Connection

    def __init__(self, schema: Schema, path: Path, clock: Clock) -> None:
        self.schema = schema
        self.path = path
        self.changed = Wakeup()
        self.on_change: list[Callable[[], None]] = [self.changed.fire]
        # SQLite puts the WAL beside the real file, not beside a link to it.
        self.writer = Writer(schema, path.resolve(), clock)
        self.on_foreign_write: list[Callable[[], None]] = []
        """Called when another process is seen to have written, or the file has been put back."""
        self.before_reads: Callable[[], Awaitable[None]] | None = None
        """Finishes the writes that have been put off."""
        self._clock = clock
        self._subscribers: dict[type, list[Callable[[Any], None]]] = {}
        self._connections = AsyncExitStack()
        self._waiting: list[tuple[Write, asyncio.Future[Any]]] = []
        self._committing: asyncio.Task[None] | None = None
        self._peeking: Tx | None = None
        self._peek_lock = threading.Lock()
        self._rescue: Rescue | None = None
        self._rescue_lock = anyio.Lock()

    async def __aenter__(self) -> Self:
        await self._open()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _open(self) -> None:
        path = self.writer.path
        try:
            # Shielded, since a connection that nobody closes keeps the process from exiting.
            with anyio.CancelScope(shield=True):
                async with AsyncExitStack() as stack:
                    files.prepare(path, self.schema)
                    self._writing = await connection.connect(path)
                    stack.push_async_callback(self._writing.close)
                    await connection.run(self._writing, self.writer.start)
                    self._reading = await connection.connect(path)
                    stack.push_async_callback(self._reading.close)
                    await connection.run(self._reading, _forbid_writes)
                    self._peeking = connection.connect_directly(path)
                    stack.callback(self._stop_peeking)
                    _forbid_writes(self._peeking)
                    self._connections = stack.pop_all()
        except Exception as error:
            raise self.explain(error) from None

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            if self._committing is not None:
                await self._committing
            if self._rescue is None and self._peeking is not None:
                with suppress(MinerdError):  # A last look, to save a file that has just gone.
                    await self.outside_transaction(lambda _: self.writer.guard.check(writing=True))
            if self.writer.guard.overwritten:
                # The last connection to close writes the WAL into the file, unless it only reads.
                await self._writing.close()
                await self._reading.close()
                self._stop_peeking()
                files.set_companions_aside(self.writer.path)
            await self._connections.aclose()

    def _stop_peeking(self) -> None:
        with self._peek_lock:
            if self._peeking is not None:
                self._peeking.close()
                self._peeking = None

    def explain(self, error: Exception) -> Exception:
        if isinstance(error, SchemaError):
            return StoreError("store_error", f"{self.path} {error}")
        return connection.explain(error, self.path)

    def write(self, function: Callable[[Tx], T], dry_run: bool = False) -> asyncio.Future[T]:
        """Queue a write. Writes run in the order of these calls, even if nobody awaits them."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        self._waiting.append(((function, dry_run), future))
        if self._committing is None:
            # Not in a task group: no caller's cancellation may abandon the others' writes.
            self._committing = loop.create_task(self._commit_waiting())
        return future

    async def _commit_waiting(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting, []
            await self._commit(batch)
            if len(batch) + len(self._waiting) > 1:
                await self._gather()
        self._committing = None

    async def _gather(self) -> None:
        """Under load, let the callers just answered join the next commit: it halves the fsyncs."""
        seen = -1
        while seen < len(self._waiting) < _ENOUGH_FOR_A_COMMIT:
            seen = len(self._waiting)
            for _ in range(_TURNS_TO_ARRIVE):
                await asyncio.sleep(0)

    async def _commit(self, batch: list[tuple[Write, asyncio.Future[Any]]]) -> None:
        writes = [write for write, _ in batch]
        try:
            outcomes, changed, news = await self.outside_transaction(
                lambda tx: self.writer.commit(tx, writes)
            )
        except Exception as error:
            outcomes, changed, news = [error] * len(batch), False, []
            self.writer.rules.settled(error)
        else:
            self.writer.rules.settled(None)
        for (_, future), outcome in zip(batch, outcomes, strict=True):
            if future.cancelled():
                continue
            if isinstance(outcome, Exception):
                future.set_exception(self.explain(outcome))
            else:
                future.set_result(outcome)
        if changed:
            self._announce_change()
        for item in news:
            for listener in self._subscribers.get(type(item), ()):
                listener(item)

    def subscribe(self, kind: type[T], listener: Callable[[T], None]) -> None:
        """Hear, on the event loop, of each `Tx.announce` of this type that has committed."""
        self._subscribers.setdefault(kind, []).append(listener)

    def _announce_change(self, external: bool = False) -> None:
        for subscriber in self._subscribers.get(Changed, ()):
            subscriber(Changed(external))
        for listener in self.on_change:
            listener()

    async def read(self, function: Callable[[Tx], T]) -> T:
        """Run `function` on one snapshot, which includes every acknowledged write."""

        def in_snapshot(tx: Tx) -> T:
            self.writer.guard.check(writing=False)
            with transaction(tx, "DEFERRED"):
                return function(tx)

        if self.before_reads is not None:
            await self.before_reads()
        try:
            return await self._run(in_snapshot, writing=False)
        except MinerdError:
            # Another program may just have rebuilt its table, and dropped our indexes with it.
            if not await self.look_around():
                raise
        return await self._run(in_snapshot, writing=False)

    def peek(self, function: Callable[[Tx], T]) -> T:
        """A short read, for another store's transaction to call from its own thread."""
        with self._peek_lock:
            if self._peeking is None:
                raise StoreError("store_error", f"{self.path} is closed; see `minerctl doctor`")
            try:
                return function(self._peeking)
            except Exception as error:
                raise self.explain(error) from None

    async def outside_transaction(self, function: Callable[[Tx], T]) -> T:
        """Run `function` on the write connection, between two commits."""
        return await self._run(function, writing=True)

    async def look_around(self) -> bool:
        """Notice other processes' writes, a moved file, a swollen WAL or a clock jump."""
        written, commit_due = await self.outside_transaction(self.writer.look_around)
        if commit_due:
            await self.touch()
        if written:
            self._announce_foreign_write()
        return written or commit_due

    def _announce_foreign_write(self) -> None:
        for listener in self.on_foreign_write:
            listener()
        self._announce_change(external=True)

    def touch(self) -> asyncio.Future[None]:
        """An empty write, for the sake of what every transaction begins with."""
        return self.write(lambda _: None)

    async def _run(self, function: Callable[[Tx], T], writing: bool) -> T:
        try:
            if self._rescue is not None:
                await self._reopen()
            try:
                return await connection.run(self._writing if writing else self._reading, function)
            except FileMoved:
                raise await self._let_go() from None
        except Exception as error:
            explained = self.explain(error)
            if explained is error:
                raise
            raise explained from None

    async def _let_go(self) -> Exception:
        """Save what the open file holds, and close it. Gives the error for the caller."""
        with anyio.CancelScope(shield=True):
            async with self._rescue_lock:
                if self._rescue is None:
                    copy = Path(f"{self.writer.path}.rescued-{file_stamp(self._clock.now())}")
                    self._rescue = Rescue(self.writer.path, self.schema.table, copy)
                    try:
                        await connection.run(self._writing, self._rescue.save)
                    except Exception:
                        copy.unlink(missing_ok=True)
                        self._rescue = None  # Stay open: we may hold the only copy.
                        raise
                    await self._connections.aclose()
                    log.error("%s", self._rescue.error())
                error = self._rescue.error()
        return error

    async def _reopen(self) -> None:
        async with self._rescue_lock:
            if self._rescue is None:
                return
            if not await anyio.to_thread.run_sync(self._rescue.is_made_good):
                raise self._rescue.error()
            await self._open()
            self._rescue = None
            log.info("%s is back in use", self.path)
            self._announce_foreign_write()


def _forbid_writes(tx: Tx) -> None:
    tx.execute("PRAGMA query_only = ON")
    # Opens the WAL now, so that reads go on working when descriptors run out.
    tx.value("SELECT count(*) FROM sqlite_master")
