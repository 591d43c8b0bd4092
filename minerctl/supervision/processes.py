"""Finding and signalling a process's descendants, even those that have detached."""

import os
from collections.abc import Collection, Iterable
from contextlib import suppress

from minerctl.supervision.signals import libc

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Make any descendant whose parent dies our own child, so that we can still find it."""
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_when_orphaned(number: int) -> None:
    """Have the kernel send us this signal when our parent dies."""
    libc.prctl(_PR_SET_PDEATHSIG, int(number), 0, 0, 0)


def children(pid: int, unrelated: Collection[int] = ()) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb") as listed:
                found += map(int, listed.read().split())
    return [child for child in found if child not in unrelated]


def ancestors() -> list[int]:
    """Return our parent, its parent, and so on."""
    found = [os.getppid()]
    with suppress(OSError):
        while found[-1] > 1:
            with open(f"/proc/{found[-1]}/stat", "rb") as status:
                found.append(int(status.read().rpartition(b")")[2].split()[1]))
    return found


def with_descendants(pids: Iterable[int]) -> list[int]:
    """Return the processes and all their descendants, parents before their children."""
    tree = list(pids)
    for pid in tree:
        tree += children(pid)
    return tree


def send(pids: Iterable[int], number: int) -> bool:
    """Send a signal to each process, and return whether it reached any."""
    sent = False
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
            sent = True
    return sent
