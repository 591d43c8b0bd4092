"""Creating private folders durably, and checking their permissions and free space."""

import os
import shutil
import stat
from pathlib import Path


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)


def nearest_existing(path: Path) -> Path:
    return next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())


def free_bytes(folder: Path) -> int:
    return shutil.disk_usage(nearest_existing(folder)).free


def make_private(path: Path) -> None:
    """Remove the rights of the group and others, except on a shared folder such as /tmp."""
    status = path.stat()
    if status.st_mode & 0o077 and not status.st_mode & stat.S_ISVTX:
        path.chmod(status.st_mode & (0o700 if stat.S_ISDIR(status.st_mode) else 0o600))


def is_writable(path: Path) -> bool:
    # The mode is read too, so that root respects a file that was made read-only.
    return os.access(path, os.W_OK) and bool(path.stat().st_mode & 0o222)


def sync(path: Path) -> None:
    """Never use this on a live store: closing the file would drop SQLite's locks."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
