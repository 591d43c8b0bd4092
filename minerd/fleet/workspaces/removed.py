"""What is kept of a removed workspace: its repositories, and a snapshot of its files."""

import os
import time
from contextlib import suppress
from pathlib import Path

from minerd.fleet.workspaces.checkout import Checkout
from minerd.fleet.workspaces.git import MIRROR, SET_ASIDE, delete, was_sandboxed
from minerd.fleet.workspaces.mirror import locked

SNAPSHOT = "refs/minerd/snapshot"
_FOLDER = ".removed"
_KEPT_SECONDS = 30 * 24 * 3600
_RECORD = ".git/minerd.json"


def keep(checkout: Checkout, record: Path) -> None:
    """Move the checkout away. It stays disarmed there, so that restoring it runs none of its hooks.

    Nothing is deleted until the snapshot exists and the folder has its new name.
    """
    path = checkout.path
    checkout.snapshot(checkout.all_files(), SNAPSHOT, "The files when the workspace was removed")
    delete(path / _RECORD)
    (path / _RECORD).write_bytes(record.read_bytes())
    kept = path.with_name(_FOLDER) / f"{path.name}.{time.time_ns() // 1_000_000}"
    kept.parent.mkdir(exist_ok=True)
    os.utime(path)  # The days are counted from this time.
    path.rename(kept)
    _stop_borrowing(kept / ".git/objects", path.with_name(MIRROR))
    _empty(kept, {kept / tree.relative_to(path) / ".git" for tree in checkout.trees})
    for config in list(kept.rglob(SET_ASIDE)) if was_sandboxed(path) else ():
        config.unlink()  # It would come back into force if a person put the folder back.


def _stop_borrowing(objects: Path, mirror: Path) -> None:
    if (objects / "info/alternates").exists():
        with locked(mirror):
            for file in (mirror / ".git/objects").glob("[!i]*/*"):
                (objects / file.parent.name).mkdir(exist_ok=True)
                with suppress(FileExistsError):
                    os.link(file, objects / file.parent.name / file.name)
        (objects / "info/alternates").unlink()


def _empty(folder: Path, spared: set[Path]) -> None:
    for path in set(folder.iterdir()) - spared:
        if any(path in git_dir.parents for git_dir in spared):
            _empty(path, spared)
        elif path.is_dir() and not path.is_symlink():
            delete(path)
        else:
            path.unlink()


def latest_record(checkout: Path) -> Path | None:
    """Find the record that the workspace had when it was last removed."""
    return max(checkout.with_name(_FOLDER).glob(f"{checkout.name}.*/{_RECORD}"), default=None)


def prune(root: str) -> None:
    for kept in Path(root).glob(f"*/*/*/{_FOLDER}/*"):
        with suppress(OSError):  # Another fleet may be pruning too.
            if time.time() - kept.stat().st_mtime > _KEPT_SECONDS:
                delete(kept)
