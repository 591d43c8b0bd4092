"""One open store: its connections, its reads and writes, and the events of its commits."""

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
from minerd.sqlite.write_queue import Commit, Write, WriteQueue
from minerd.sqlite.writer import WAL_LIMIT_BYTES, Writer

T = TypeVar("T")
log = logging.getLogger(__name__)


class Changed(NamedTuple):
    """The commit event that every change to a store publishes."""

    external: bool
    """Whether another process made the change, or the file was put back."""


class Database:
    """A store has three connections: one writes, one reads, and one serves `peek`.

    Two stores whose transactions depend on each other are given a common `commit` and
    `before_read`; see `minerd.leasing.coordinator`.
    """

    _writing: aiosqlite.Connection
    _reading: aiosqlite.Connection

    def __init__(
        self,
        schema: Schema,
        path: Path,
        clock: Clock,
        commit: Commit | None = None,
        before_read: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.schema = schema
        self.path = path
        # SQLite puts the WAL beside the real file, not beside a link to it.
        self.writer = Writer(schema, path.resolve(), clock)
        self._clock = clock
        self._writes = WriteQueue(commit or self._commit, self.explain)
        self._before_read = before_read
        self._subscribers: dict[type, list[Callable[[Any], None]]] = {}
        self._connections = AsyncExitStack()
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
            # The shield is needed because a connection that nobody closes hangs the exit.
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
            await self._writes.join()
            if self._rescue is None and self._peeking is not None:
                with suppress(MinerdError):  # This check rescues a file that has just been deleted.
                    await self._run(lambda _: self.writer.guard.check(writing=True), writing=True)
            if self.writer.guard.overwritten:
                # The last connection to close copies the WAL into the file, unless it is read-only.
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

    def write(
        self, function: Callable[[Tx], T], dry_run: bool = False, *, optional: bool = False
    ) -> asyncio.Future[T]:
        """Queue a write. Writes run in the order of these calls, even if nobody awaits them."""
        return self._writes.put(function, dry_run, optional)

    def catch_up(self, *, optional: bool = False) -> asyncio.Future[None]:
        """Wait for a transaction. Each one begins with whatever is due, such as expiries."""
        return self.write(lambda _: None, optional=optional)

    async def _commit(self, writes: list[Write]) -> None:
        def run_all(tx: Tx) -> None:
            for write in writes:
                write.run(tx)

        await self.transact(run_all)

    async def transact(self, body: Callable[[Tx], T]) -> T:
        """Run one transaction and publish its events. Only a `commit` function calls this."""
        committed = await self._run(lambda tx: self.writer.transact(tx, body), writing=True)
        if committed.changed:
            self._publish(Changed(external=False))
        for event in committed.commit_events:
            self._publish(event)
        return committed.result

    async def outside_transaction(self, function: Callable[[Tx], T]) -> T:
        """Run slow upkeep on the write connection. Queued writes wait until it has finished."""
        async with self._writes.lock:
            return await self._run(function, writing=True)

    def subscribe(self, kind: type[T], listener: Callable[[T], None]) -> None:
        """Call `listener` on the event loop for each commit event of this type."""
        self._subscribers.setdefault(kind, []).append(listener)

    def _publish(self, event: object) -> None:
        for listener in self._subscribers.get(type(event), ()):
            try:
                listener(event)
            except Exception:
                log.exception("a listener to %s failed", self.schema.name)

    async def read(self, function: Callable[[Tx], T]) -> T:
        """Run `function` on one snapshot, which includes every acknowledged write."""

        def in_snapshot(tx: Tx) -> T:
            self.writer.guard.check(writing=False)
            with transaction(tx, "DEFERRED"):
                return function(tx)

        if self._before_read is not None:
            await self._before_read()
        try:
            return await self._run(in_snapshot, writing=False)
        except MinerdError:
            # Another program may just have rebuilt its table, and dropped our indexes with it.
            if not await self.check_external_changes():
                raise
        return await self._run(in_snapshot, writing=False)

    def peek(self, function: Callable[[Tx], T]) -> T:
        """A short read on the caller's thread, which is usually in another store's transaction."""
        with self._peek_lock:
            if self._peeking is None:
                raise StoreError("store_error", f"{self.path} is closed; see `minerctl doctor`")
            try:
                return function(self._peeking)
            except Exception as error:
                raise self.explain(error) from None

    async def check_external_changes(self) -> bool:
        """React to another process's writes, a moved file, a large WAL or a clock jump."""
        found = await self._run(self.writer.check_external_changes, writing=True)
        if found.need_transaction:
            await self.catch_up()
        if found.written:
            self._publish(Changed(external=True))
        return found.written or found.need_transaction

    def change_marker(self) -> object | None:
        """A value that stays equal while `check_external_changes` has nothing to do, or None."""
        with suppress(MinerdError, OSError):
            file, wal = self.writer.path.stat(), Path(f"{self.writer.path}-wal").stat()
            if wal.st_size <= WAL_LIMIT_BYTES and not self.writer.clock_jump():
                data_version = self.peek(lambda tx: tx.value("PRAGMA data_version"))
                return data_version, file.st_ino, file.st_mtime_ns, file.st_size, wal.st_ino
        return None

    async def _run(self, function: Callable[[Tx], T], writing: bool) -> T:
        try:
            if self._rescue is not None:
                await self._reopen()
            try:
                return await connection.run(self._writing if writing else self._reading, function)
            except FileMoved:
                raise await self._rescue_and_close() from None
        except Exception as error:
            explained = self.explain(error)
            if explained is error:
                raise
            raise explained from None

    async def _rescue_and_close(self) -> Exception:
        """Save what the open file holds, close it, and return the error for the caller."""
        with anyio.CancelScope(shield=True):
            async with self._rescue_lock:
                if self._rescue is None:
                    copy = Path(f"{self.writer.path}.rescued-{file_stamp(self._clock.now())}")
                    self._rescue = Rescue(self.writer.path, self.schema.table, copy)
                    try:
                        await connection.run(self._writing, self._rescue.save)
                    except Exception:
                        copy.unlink(missing_ok=True)
                        self._rescue = None  # The file stays open, since it may be the only copy.
                        raise
                    await self._connections.aclose()
                    log.error("%s", self._rescue.error())
                error = self._rescue.error()
        return error

    async def _reopen(self) -> None:
        async with self._rescue_lock:
            if self._rescue is None:
                return
            if not await anyio.to_thread.run_sync(self._rescue.file_is_restored):
                raise self._rescue.error()
            await self._open()
            self._rescue = None
            log.info("%s is back in use", self.path)
            self._publish(Changed(external=True))


def _forbid_writes(tx: Tx) -> None:
    tx.execute("PRAGMA query_only = ON")
    # This query opens the WAL now, so that reads go on working when descriptors run out.
    tx.value("SELECT count(*) FROM sqlite_master")
