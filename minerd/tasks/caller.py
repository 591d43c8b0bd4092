"""The other end of a call, as a service sees it."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

import anyio

T = TypeVar("T")


class Caller(Protocol):
    """Whoever is on the other end of a call."""

    pid: int

    def waiting(self, seconds: float | None = None) -> AbstractContextManager[anyio.CancelScope]:
        """A scope that ends when the time is up, the caller hangs up or the daemon stops.

        Inside it, the caller's later requests go ahead of this one.
        """

    def check_present(self) -> None:
        """Raise if the caller has hung up or the daemon is stopping. Safe on any thread."""

    def holds(self, size: int) -> bool:
        """Count this much memory against the call. False if its client has been dropped."""


async def run_slow(caller: Caller, work: Callable[[], Awaitable[T]]) -> T:
    """Do slow work while the caller's later calls go ahead. It ends if the caller hangs up."""
    while True:
        # If the scope is cancelled, entering it again raises the error that says why.
        with caller.waiting():
            return await work()
