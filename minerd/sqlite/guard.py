"""Telling whether the file under a store's name is still the one that we write to.

An inode shows a deletion or a rename, but not a `cp` over the file. So before each checkpoint we
write a rising stamp, and when the file changes at any other time, we look for the stamp in it.
"""

import os
import random
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from minerd.sqlite.connection import Tx, connect_directly, result_code
from minerd.sqlite.schema import SchemaError, get_meta, set_meta

_STAMP = "checkpoint stamp"
_STAMP_RANGE = 2**32
"""Each store starts its stamps at a random multiple of this, so another store's do not pass."""


class FileMoved(Exception):
    """The store's name no longer leads to the file that we have open."""


class Guard:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._main, self._wal = str(path), f"{path}-wal"
        self._inode = self._wal_inode = 0
        self._mtime_and_size = (0, 0)
        self._stamp_in_file = 0
        self.overwritten = False

    def adopt(self) -> None:
        """Take the file that is there now as ours."""
        status = os.stat(self._main)
        self._inode, self._wal_inode = status.st_ino, os.stat(self._wal).st_ino
        self._mtime_and_size = (status.st_mtime_ns, status.st_size)
        self._stamp_in_file = 0
        self.overwritten = False

    def checkpoint(self, tx: Tx, mode: str) -> None:
        self.check(writing=True)
        stamp = int(get_meta(tx, _STAMP) or random.randrange(1, 2**30) * _STAMP_RANGE) + 1
        set_meta(tx, _STAMP, stamp)
        if not tx.value(f"PRAGMA wal_checkpoint({mode})"):
            self._stamp_in_file = stamp
        status = os.stat(self._main)
        self._mtime_and_size = (status.st_mtime_ns, status.st_size)

    def check(self, writing: bool) -> None:
        """Raise if the file has gone or been overwritten.

        Only the write thread looks for the stamp, since it alone knows of our checkpoints.
        """
        try:
            status = os.stat(self._main)
        except (FileNotFoundError, NotADirectoryError):
            raise FileMoved from None
        # A stat of the WAL would slow its next write by a tenth, so that is left to `wal_size`.
        if status.st_ino != self._inode or not os.access(self._wal, os.F_OK):
            raise FileMoved
        if writing and (found := (status.st_mtime_ns, status.st_size)) != self._mtime_and_size:
            self.overwritten = not (status.st_size and self._is_our_file())
            self._mtime_and_size = found
        if self.overwritten or not status.st_size:
            raise SchemaError(
                "was truncated or written over while in use, and takes no more writes; "
                "copy the original back, or stop minerd and run `minerd restore` with a backup"
            )

    def wal_size(self) -> int:
        self.check(writing=True)
        status = os.stat(self._wal)
        if status.st_ino != self._wal_inode:
            raise FileMoved
        return status.st_size

    def _is_our_file(self) -> bool:
        if not self._stamp_in_file:
            return True
        with suppress(sqlite3.Error), closing(connect_directly(self._path, "immutable=1")) as tx:
            if (stamp := get_meta(tx, _STAMP)) is not None:
                return self._is_recent(stamp)
        # Another process's unfinished checkpoint can leave the file unreadable without its WAL.
        try:
            with closing(connect_directly(self._path)) as tx:
                return (
                    self._is_recent(get_meta(tx, _STAMP))
                    and tx.value("PRAGMA quick_check(1)") == "ok"
                )
        except sqlite3.Error as error:
            if result_code(error) in (
                sqlite3.SQLITE_CORRUPT,
                sqlite3.SQLITE_NOTADB,
                sqlite3.SQLITE_ERROR,
            ):
                return False
            raise

    def _is_recent(self, stamp: object) -> bool:
        return isinstance(stamp, int) and 0 <= stamp - self._stamp_in_file < _STAMP_RANGE
