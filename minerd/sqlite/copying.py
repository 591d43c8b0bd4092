"""Copying a store that is in use."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from minerd.host import folders
from minerd.sqlite import files
from minerd.sqlite.connection import Tx, connect_directly

_PAGES_PER_SYNC = 256
"""A commit's fsync waits behind the copy's, so the copy is synced in small pieces."""


@contextmanager
def snapshot(path: Path) -> Iterator[Tx]:
    """A connection that goes on seeing the store as it is now."""
    with closing(connect_directly(path)) as tx:
        tx.execute("BEGIN")
        tx.value("SELECT count(*) FROM sqlite_master")
        yield tx


def copy_database(source: Tx, target: Path) -> None:
    """Write what `source` sees to one durable, private file that needs no WAL."""
    files.create_empty(target)
    try:
        with open(target, "r+b") as file, closing(connect_directly(target, "mode=rw")) as copy:
            copy.execute("PRAGMA journal_mode = OFF")
            source.backup(copy, pages=_PAGES_PER_SYNC, progress=lambda *_: os.fdatasync(file))
            copy.execute("PRAGMA journal_mode = DELETE")
        folders.sync(target)
        folders.sync(target.parent)
    except BaseException:
        target.unlink(missing_ok=True)
        raise
