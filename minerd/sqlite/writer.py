"""What runs on a store's write thread: group commit, checkpoints, and following other writers."""

import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from minerd.host.clock import Clock
from minerd.sqlite.connection import BUSY_TIMEOUT_MS, Tx, result_code
from minerd.sqlite.guard import FileMoved, Guard
from minerd.sqlite.schema import Schema, SchemaError, attach, migrate, verify

T = TypeVar("T")
WAL_LIMIT_BYTES = 16 * 1024 * 1024
_COMMITS_PER_CHECKPOINT = 200
_CHANGES_PER_CHECKPOINT = 50_000
_CLOCK_JUMP_MS = 1000
_WORTH_JOINING = 3

Write = tuple[Callable[[Tx], Any], bool]
"""A function, and whether it is a dry run."""


@dataclass(slots=True)
class Joint(Generic[T]):
    """A write that is cheaper when several are made at once, ahead of the rest of their commit."""

    alone: Callable[[Tx], T]
    together: Callable[[Tx, list[Any]], list[Any]]
    """Given their requests as `wanted`, it gives each one's result, or None to run it alone."""
    request: object

    def __call__(self, tx: Tx) -> T:
        return self.alone(tx)


def _joinable(writes: Sequence[Write]) -> dict[Any, dict[int, object]]:
    """The requests, by their place, of each kind of which there are enough."""
    kinds: dict[Any, dict[int, object]] = {}
    for place, (function, _) in enumerate(writes):
        if isinstance(function, Joint):
            kinds.setdefault(function.together, {})[place] = function.request
    return {kind: joints for kind, joints in kinds.items() if len(joints) >= _WORTH_JOINING}


class Rules:
    """What a service adds to each transaction of a store. All but `settled` run on its thread."""

    turn: AbstractContextManager[object] = nullcontext()
    """Held from when the file's own lock has been won until after the commit."""

    def begin(self, tx: Tx, writes: int) -> None:
        pass

    def after_write(self, tx: Tx) -> None:
        pass

    def end(self, tx: Tx) -> None:
        pass

    def aborted(self) -> None:
        """Nothing since `begin` has happened after all."""

    def settled(self, error: Exception | None) -> None:
        """On the event loop, after each transaction and before its callers are answered."""


class Writer:
    def __init__(self, schema: Schema, path: Path, clock: Clock) -> None:
        self.schema = schema
        self.path = path
        self.rules = Rules()
        self.awaits_lock = False
        self.commits = 0
        self._clock = clock
        self._offset = clock.offset()
        self.guard = Guard(path)
        self._data_version = self._seen_data_version = self._schema_version = 0
        self._checkpointed = (0, 0)

    def start(self, tx: Tx) -> None:
        verify(tx, self.schema)
        _switch_to_wal(tx)
        tx.execute("PRAGMA synchronous = FULL")
        tx.execute("PRAGMA wal_autocheckpoint = 0")
        tx.execute(f"PRAGMA journal_size_limit = {WAL_LIMIT_BYTES}")
        migrate(tx, self.schema)
        # Keeps savepoints off the disk. Set only now, since building an index may need room there.
        tx.execute("PRAGMA temp_store = MEMORY")
        self._data_version = self._seen_data_version = tx.value("PRAGMA data_version")
        self._schema_version = tx.value("PRAGMA schema_version")
        self.guard.adopt()
        self.checkpoint(tx, "TRUNCATE")

    def commit(self, tx: Tx, writes: Sequence[Write]) -> tuple[list[Any], bool, list[object]]:
        """Each write's result or exception, whether the store changed, and the news."""
        self.guard.check(writing=True)
        self.awaits_lock = True
        try:
            tx.execute("BEGIN IMMEDIATE")
        finally:
            self.awaits_lock = False
        with self.rules.turn:
            try:
                tx.news = []
                tx.now = self._clock.now()
                tx.clock_jump = self.clock_jump()
                versions = self._follow_other_writers(tx)
                outcomes, changed = self._run_all(tx, writes)
                tx.execute("COMMIT")
            except BaseException:
                self.rules.aborted()
                if tx.in_transaction:
                    tx.execute("ROLLBACK")
                raise
        self._offset += tx.clock_jump
        self._data_version, self._schema_version = versions
        self.commits += changed
        commits, changes = self._checkpointed
        if (
            self.commits - commits >= _COMMITS_PER_CHECKPOINT
            or tx.total_changes - changes >= _CHANGES_PER_CHECKPOINT
        ):
            self.checkpoint(tx, "RESTART")
        return outcomes, changed, tx.news

    def _run_all(self, tx: Tx, writes: Sequence[Write]) -> tuple[list[Any], bool]:
        start, undone = tx.total_changes, 0

        def run(function: Callable[[Tx], Any], dry_run: bool = False) -> Any:
            nonlocal undone
            before = tx.total_changes
            outcome = run_alone(tx, function, dry_run)
            if dry_run or isinstance(outcome, Exception):
                undone += tx.total_changes - before
            else:
                self.rules.after_write(tx)
            return outcome

        self.rules.begin(tx, len(writes))
        made_jointly: dict[int, object] = {}
        for together, joints in _joinable(writes).items():
            joined = run(partial(together, wanted=list(joints.values())))
            if isinstance(joined, list):
                made_jointly.update(zip(joints, joined, strict=True))
        outcomes = [made_jointly.get(place) or run(*write) for place, write in enumerate(writes)]
        self.rules.end(tx)
        return outcomes, tx.total_changes - start > undone

    def clock_jump(self) -> int:
        jump = self._clock.offset() - self._offset
        return jump if abs(jump) > _CLOCK_JUMP_MS else 0

    def _follow_other_writers(self, tx: Tx) -> tuple[int, int]:
        data_version = tx.value("PRAGMA data_version")
        if data_version == self._data_version:
            return data_version, self._schema_version
        if tx.value("PRAGMA schema_version") != self._schema_version:
            attach(tx, self.schema)
        return data_version, tx.value("PRAGMA schema_version")

    def look_around(self, tx: Tx) -> tuple[bool, bool]:
        """Whether another process has written since the last look, and whether a commit is due."""
        wal_size = self.guard.wal_size()
        data_version = tx.value("PRAGMA data_version")
        written: bool = data_version != self._seen_data_version
        self._seen_data_version = data_version
        rebuilt = tx.value("PRAGMA schema_version") != self._schema_version
        if wal_size > WAL_LIMIT_BYTES:
            self.checkpoint(tx, "TRUNCATE")
        return written, rebuilt or bool(self.clock_jump())

    def checkpoint(self, tx: Tx, mode: str) -> None:
        """These modes take the write lock, so that no other process commits meanwhile.

        It is skipped while another process holds that lock, since the guard's stamp cannot be
        written. If the lock is taken just after the stamp, SQLite goes on without it, as PASSIVE.
        It gives way at once to a reader, and a failure loses nothing: the next one tries again.
        """
        self._checkpointed = (self.commits, tx.total_changes)
        tx.execute("PRAGMA busy_timeout = 0")
        with suppress(sqlite3.Error, OSError, FileMoved, SchemaError):
            self.guard.checkpoint(tx, mode)
        tx.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT_MS}")


def run_alone(tx: Tx, function: Callable[[Tx], Any], dry_run: bool = False) -> Any:
    """Run one write so that its failure undoes none of the others in the transaction."""
    announced = len(tx.news)
    tx.execute("SAVEPOINT write")
    try:
        outcome = function(tx)
    except Exception as error:
        if not tx.in_transaction:  # SQLite rolled everything back, as on a full disk.
            raise
        outcome = error
    if dry_run or isinstance(outcome, Exception):
        tx.execute("ROLLBACK TO write")
        del tx.news[announced:]
    tx.execute("RELEASE write")
    return outcome


def _switch_to_wal(tx: Tx) -> None:
    # This pragma ignores the busy timeout.
    deadline = time.monotonic() + BUSY_TIMEOUT_MS / 1000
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
