"""A store's files on disk: creating them, keeping them private, and noticing when they go."""

import glob
import logging
import os
from contextlib import closing, suppress
from pathlib import Path

from minerd.host.folders import is_writable, make_folder, make_private, sync
from minerd.sqlite.connection import StoreError, connect_directly
from minerd.sqlite.schema import Schema, migrate

log = logging.getLogger(__name__)


def companions(path: Path) -> list[Path]:
    """The files that SQLite keeps beside a database."""
    return [Path(f"{path}{suffix}") for suffix in ("-wal", "-shm", "-journal")]


def create_empty(path: Path) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600))


def fault(path: Path) -> str | None:
    """Why this path cannot hold a store, as the rest of a sentence that begins with the path."""
    if path.parent.exists() and not is_writable(path.parent):
        return f"is in a folder that is not writable; run `chmod u+w {path.parent}`"
    if not path.exists():
        return None
    if not path.is_file():
        return "is not a file; move it away, or point the setting elsewhere"
    if not is_writable(path):
        return f"is read-only; run `chmod 600 {path}`"
    if path.stat().st_size == 0:
        return (
            "is empty, as if it had been truncated; run `minerd restore` with a backup, "
            "or delete the file to start a new store"
        )
    return None


def prepare(path: Path, schema: Schema) -> None:
    make_folder(path.parent)
    if problem := fault(path):
        raise StoreError("store_error", f"{path} {problem}")
    if not path.exists() and (saved := rescued_copies(path)):
        log.warning("%s is missing, so %s takes its place", path, saved[-1].name)
        set_companions_aside(path)
        saved[-1].rename(path)
        sync(path.parent)
    if not path.exists():
        _create(path, schema)
    for file in (path, *companions(path)):
        with suppress(FileNotFoundError):
            make_private(file)


def _create(path: Path, schema: Schema) -> None:
    # The file is built under another name, so that nobody ever opens it half made.
    draft = Path(f"{path}.new")
    create_empty(draft)
    try:
        with closing(connect_directly(draft, "mode=rw")) as tx:
            tx.execute("PRAGMA journal_mode = MEMORY")
            tx.execute("PRAGMA synchronous = OFF")
            migrate(tx, schema)
        sync(draft)
        if not path.exists():
            set_companions_aside(path)
            with suppress(FileExistsError):
                os.link(draft, path)
    finally:
        draft.unlink()
    sync(path.parent)


def set_companions_aside(path: Path) -> None:
    """Rename the WAL of a file that has gone, or SQLite would replay it into the next file."""
    for orphan in filter(Path.exists, companions(path)):
        orphan.rename(f"{orphan}.orphaned")


def rescued_copies(path: Path) -> list[Path]:
    return sorted(path.parent.glob(f"{glob.escape(path.name)}.rescued-*Z"))


def size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0
