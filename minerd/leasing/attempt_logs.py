"""The paths of attempts' logs. No part of a path is text that somebody else chose."""

import os
import re
from hashlib import blake2b
from pathlib import Path

from minerd.stores import names
from minerd.stores.queue.queue_items import Item

_NAME = re.compile(r"[0-9a-f]{16}/\d+-[0-9a-f]{8}\.log")


def root(state_dir: Path) -> Path:
    return state_dir / "logs"


def _folder_name(repo: str) -> str:
    return blake2b(names.folded(repo).encode(), digest_size=8).hexdigest()


def folder(state_dir: Path, repo: str) -> Path:
    return root(state_dir) / _folder_name(repo)


def new_name(item: Item) -> str:
    assert item.lease is not None
    # The random part is needed because a new queue file counts its tokens from the start again.
    return f"{_folder_name(item.repo)}/{item.lease.token}-{os.urandom(4).hex()}.log"


def path(state_dir: Path, name: object) -> str | None:
    """Anybody may append an event, so a name from one is checked."""
    return str(root(state_dir) / name) if isinstance(name, str) and _NAME.fullmatch(name) else None
