"""Saving a store whose file was deleted or replaced while we had it open."""

import sqlite3
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from minerctl import MinerdError
from minerd.host import folders
from minerd.sqlite.connection import StoreError, Tx, connect_directly
from minerd.sqlite.copying import copy_database


@dataclass
class Rescue:
    path: Path
    table: str
    copy: Path
    _rejected_version: object = None
    """The last file that lacked rows. It is not compared again until it changes."""

    def save(self, tx: Tx) -> None:
        folders.make_folder(self.copy.parent)
        copy_database(tx, self.copy)
        # The WAL belongs to the old file, and SQLite would replay it into the new one.
        tx.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def error(self) -> MinerdError:
        return StoreError(
            "store_error",
            f"{self.path} was deleted or replaced while in use. Every acknowledged write is saved "
            f"in {self.copy}: move that file into its place to go on, or delete it and restart "
            "minerd to do without those writes",
        )

    def file_is_restored(self) -> bool:
        """Whether the file now in place holds all that the lost one did."""
        try:
            status = self.path.stat()
        except OSError:
            return False
        version = (status.st_ino, status.st_size, status.st_mtime_ns)
        if version == self._rejected_version or not status.st_size:
            return False
        if not self.copy.exists():
            return True
        with suppress(sqlite3.Error), closing(connect_directly(self.path)) as tx:
            tx.execute("ATTACH ? AS saved", (f"{self.copy.as_uri()}?mode=ro",))
            lacking = f"SELECT * FROM saved.{self.table} EXCEPT SELECT * FROM main.{self.table}"
            if tx.execute(lacking).fetchone() is None:
                return True
        self._rejected_version = version
        return False
