"""Finding and signalling all that a process has started, however it was detached."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress

from minerctl.supervision.signals import libc

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """A descendant whose parent dies becomes our child, so that we can still find it."""
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def children(pid: int, strangers: Collection[int] = ()) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as listed:
                found += map(int, listed.read().split())
    return [child for child in found if child not in strangers]


def with_descendants(pids: Iterable[int]) -> list[int]:
    """Parents come before their children."""
    family = list(pids)
    for pid in family:
        family += children(pid)
    return family


def send(pids: Iterable[int], number: int) -> bool:
    """Whether any of them could be signalled."""
    sent = False
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
            sent = True
    return sent
