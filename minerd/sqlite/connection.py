"""Running a whole function on an aiosqlite connection's thread, and naming SQLite's failures."""

import logging
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import aiosqlite

from minerctl import MinerdError

T = TypeVar("T")
BUSY_TIMEOUT_MS = 5000
log = logging.getLogger(__name__)


class StoreError(MinerdError):
    """A store failed, or is locked."""


class _Job(Generic[T]):
    result: T

    def __init__(self, function: Callable[["Tx"], T]) -> None:
        self.function = function


class Tx(sqlite3.Connection):
    """The connection that a store's functions are handed.

    aiosqlite has no public way to run a function on its thread. It does pass the argument of
    `executescript` through untouched, so `run` sends the function that way. A whole transaction
    then costs one hop to the thread, and not one for each statement.
    """

    now = 0
    """When this write transaction began, in milliseconds."""
    clock_jump = 0
    """How far the wall clock was set since the last write transaction, in milliseconds."""
    follows_external_write = False
    """Whether another process may have written since the last write transaction."""
    undone_changes = 0
    """How many of this transaction's changes to rows have been rolled back to a savepoint."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.commit_events: list[object] = []
        # One badly encoded cell, left by another program, must not fail a whole listing.
        self.text_factory = partial(str, encoding="utf-8", errors="replace")

    def executescript(self, script: "str | _Job[Any]", /) -> sqlite3.Cursor:
        if isinstance(script, str):
            return super().executescript(script)
        script.result = script.function(self)
        return self.cursor()

    def publish(self, event: object) -> None:
        """Send a commit event to the store's subscribers, if and when this write commits."""
        self.commit_events.append(event)

    def value(self, sql: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        row = self.execute(sql, parameters).fetchone()
        return None if row is None else row[0]


@contextmanager
def pragma(tx: Tx, name: str, value: int | str) -> Iterator[None]:
    """Change one of the connection's settings for the length of a block."""
    usual = tx.value(f"PRAGMA {name}")
    tx.execute(f"PRAGMA {name} = {value}")
    try:
        yield
    finally:
        tx.execute(f"PRAGMA {name} = {usual}")


_OPTIONS: dict[str, Any] = {
    "factory": Tx,
    "isolation_level": None,
    "timeout": BUSY_TIMEOUT_MS / 1000,
    "uri": True,
    "cached_statements": 256,
}


async def connect(path: Path) -> aiosqlite.Connection:
    return await aiosqlite.connect(f"{path.as_uri()}?mode=rw", **_OPTIONS)


def connect_directly(path: Path, query: str = "mode=ro") -> Tx:
    """A connection without a thread, for work that is already off the event loop."""
    return cast(
        Tx, sqlite3.connect(f"{path.as_uri()}?{query}", check_same_thread=False, **_OPTIONS)
    )


async def run(connection: aiosqlite.Connection, function: Callable[[Tx], T]) -> T:
    """Run `function` whole. Cancelling the caller does not stop it halfway."""
    job = _Job(function)
    await connection.executescript(cast(str, job))
    return job.result


_DAMAGED = "is damaged, or is no SQLite file; stop minerd, then `minerd check` and `minerd restore`"
_CAUSES = {
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full; free some space and try again",
    sqlite3.SQLITE_IOERR: "met an I/O error; check the disk, its free space and any size limit",
    sqlite3.SQLITE_READONLY: "is read-only; make it and its folder writable",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened; check its permissions and the limit on open files",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
}


def result_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def explain(error: Exception, path: Path) -> Exception:
    """Turn a failure of SQLite or the disk into our own words; leave others as they are."""
    if isinstance(error, OSError):
        return StoreError("store_error", f"{path}: {error.strerror}; put that right and try again")
    if not isinstance(error, sqlite3.Error):
        return error
    code = result_code(error)
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return StoreError(
            "store_busy", f"{path} is locked by another process; try again when it lets go"
        )
    if code not in _CAUSES:
        log.error("%s: %s", path, error)
    cause = _CAUSES.get(code, "refused a statement; see the daemon's log, and `minerctl doctor`")
    return StoreError("store_error", f"{path} {cause}")
