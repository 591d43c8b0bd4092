"""What runs on a store's write thread: transactions, checkpoints and checks for other writers."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from minerd.host.clock import Clock
from minerd.sqlite import connection
from minerd.sqlite.connection import Tx, result_code
from minerd.sqlite.guard import FileMoved, Guard
from minerd.sqlite.schema import Schema, SchemaError, attach, migrate, verify

T = TypeVar("T")
WAL_LIMIT_BYTES = 16 * 1024 * 1024
_COMMITS_PER_CHECKPOINT = 200
_CHANGES_PER_CHECKPOINT = 50_000
_CLOCK_JUMP_MS = 1000


class FileLocked(Exception):
    """Another process has the write lock, so the transaction has not begun."""

    def __init__(self, error: sqlite3.Error) -> None:
        self.error = error


class Committed(NamedTuple, Generic[T]):
    result: T
    changed: bool
    commit_events: list[object]


class ExternalChanges(NamedTuple):
    written: bool
    """Whether another process has committed since the last check."""
    need_transaction: bool
    """Whether the schema was rebuilt or the clock was set. A transaction repairs both."""


class Writer:
    def __init__(self, schema: Schema, path: Path, clock: Clock) -> None:
        self.schema = schema
        self.path = path
        self.guard = Guard(path)
        self.commits = 0
        self._clock = clock
        self._clock_offset = clock.offset()
        self._schema_version = 0
        self._data_version_at_commit: int | None = None
        self._data_version_at_check = 0
        self._commits_at_checkpoint = self._changes_at_checkpoint = 0

    def start(self, tx: Tx) -> None:
        verify(tx, self.schema)
        _switch_to_wal(tx)
        tx.execute("PRAGMA synchronous = FULL")
        tx.execute("PRAGMA wal_autocheckpoint = 0")
        tx.execute(f"PRAGMA journal_size_limit = {WAL_LIMIT_BYTES}")
        migrate(tx, self.schema)
        # This keeps savepoints off the disk. A migration may need the disk for a large index.
        tx.execute("PRAGMA temp_store = MEMORY")
        # The thread never waits for a lock. The write queue retries, so other files can go on.
        tx.execute("PRAGMA busy_timeout = 0")
        self._data_version_at_commit = None
        self._data_version_at_check = tx.value("PRAGMA data_version")
        self._schema_version = tx.value("PRAGMA schema_version")
        self.guard.adopt()
        self.checkpoint(tx, "TRUNCATE")

    def transact(self, tx: Tx, body: Callable[[Tx], T]) -> Committed[T]:
        """Run `body` in one write transaction, and commit it."""
        self.guard.check(writing=True)
        try:
            tx.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            raise (
                FileLocked(error) if result_code(error) == sqlite3.SQLITE_BUSY else error
            ) from None
        try:
            tx.now, tx.clock_jump = self._clock.now(), self.clock_jump()
            tx.commit_events, tx.undone_changes = [], 0
            data_version = tx.value("PRAGMA data_version")
            tx.follows_external_write = data_version != self._data_version_at_commit
            schema_version = self._schema_version
            if tx.follows_external_write:
                schema_version = self._reattach_if_rebuilt(tx)
            changes_before = tx.total_changes
            result = body(tx)
            changed = tx.total_changes - changes_before > tx.undone_changes
            tx.execute("COMMIT")
        finally:
            if tx.in_transaction:
                tx.execute("ROLLBACK")
        self._clock_offset += tx.clock_jump
        self._data_version_at_commit, self._schema_version = data_version, schema_version
        self.commits += changed
        if (
            self.commits - self._commits_at_checkpoint >= _COMMITS_PER_CHECKPOINT
            or tx.total_changes - self._changes_at_checkpoint >= _CHANGES_PER_CHECKPOINT
        ):
            self.checkpoint(tx, "RESTART")
        return Committed(result, changed, tx.commit_events)

    def clock_jump(self) -> int:
        """How far the wall clock has been set since the last transaction, in milliseconds."""
        jump = self._clock.offset() - self._clock_offset
        return jump if abs(jump) > _CLOCK_JUMP_MS else 0

    def _reattach_if_rebuilt(self, tx: Tx) -> int:
        """loopover-miner drops our indexes and triggers when it rebuilds its table."""
        if tx.value("PRAGMA schema_version") != self._schema_version:
            attach(tx, self.schema)
        return int(tx.value("PRAGMA schema_version"))

    def check_external_changes(self, tx: Tx) -> ExternalChanges:
        wal_size = self.guard.wal_size()
        data_version = tx.value("PRAGMA data_version")
        written = data_version != self._data_version_at_check
        self._data_version_at_check = data_version
        rebuilt = tx.value("PRAGMA schema_version") != self._schema_version
        if wal_size > WAL_LIMIT_BYTES:
            self.checkpoint(tx, "TRUNCATE")
        return ExternalChanges(written, need_transaction=rebuilt or bool(self.clock_jump()))

    def checkpoint(self, tx: Tx, mode: str) -> None:
        """RESTART and TRUNCATE take the write lock, so that no other process commits meanwhile.

        The checkpoint is skipped while another process holds that lock, since the guard cannot
        write its stamp. If the lock is taken just after the stamp, SQLite carries on as PASSIVE.
        It never waits for a reader, and a failure loses nothing: the next checkpoint tries again.
        """
        self._commits_at_checkpoint, self._changes_at_checkpoint = self.commits, tx.total_changes
        with suppress(sqlite3.Error, OSError, FileMoved, SchemaError):
            self.guard.checkpoint(tx, mode)


def run_in_savepoint(tx: Tx, function: Callable[[Tx], Any], dry_run: bool = False) -> Any:
    """Return the function's result or its exception. A failure undoes only its own changes."""
    published, changes, undone = len(tx.commit_events), tx.total_changes, tx.undone_changes
    tx.execute("SAVEPOINT write")
    try:
        outcome = function(tx)
    except Exception as error:
        if not tx.in_transaction:  # SQLite has rolled everything back, as it does on a full disk.
            raise
        outcome = error
    if dry_run or isinstance(outcome, Exception):
        tx.execute("ROLLBACK TO write")
        tx.undone_changes = undone + tx.total_changes - changes
        del tx.commit_events[published:]
    tx.execute("RELEASE write")
    return outcome


def _switch_to_wal(tx: Tx) -> None:
    # This pragma ignores the busy timeout, so it needs a retry loop of its own.
    deadline = time.monotonic() + connection.BUSY_TIMEOUT_MS / 1000
    while True:
        try:
            mode = tx.value("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            if result_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    if mode != "wal":
        raise SchemaError("cannot use write-ahead logging; move it to a local file system")
