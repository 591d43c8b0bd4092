"""Keeping the bytes of all connections within bounds.

Large requests are read a few at a time, and the rest wait their turn in the kernel. A reply's size
is not known beforehand, so replies are bounded by dropping the clients that do not read them.
"""

import logging
from collections.abc import Sized
from typing import Protocol

import anyio

from minerd.rpc import limits
from minerd.tasks.wakeup import Wakeup

log = logging.getLogger(__name__)
_LOOK_SECONDS = 0.25
_LOOKS_TO_STALL = 4
"""Counted in looks, not in time, so that a pause of the daemon's is not held against a client."""
_FAIR_SHARE = limits.BUFFERED_BYTES // limits.CONNECTIONS


class Holder(Protocol):
    """What is needed of a connection."""

    peer_pid: int
    buffered: int
    dropped: bool

    @property
    def waits(self) -> Sized: ...
    def awaited(self) -> object: ...
    def has_hung_up(self) -> bool: ...
    def drop(self) -> None: ...


class Buffers:
    def __init__(self) -> None:
        self._total = 0
        self._holders: dict[Holder, None] = {}
        """Those with bytes in our memory, the one that has been still the longest first."""
        self._turns = anyio.Semaphore(limits.LARGE_REQUESTS)
        self._in_turn: set[Holder] = set()
        self._in_line: set[Holder] = set()
        self._line_grew = Wakeup()

    async def take_turn(self, holder: Holder) -> None:
        if holder not in self._in_turn:
            self._in_line.add(holder)
            self._line_grew.fire()
            try:
                await self._turns.acquire()
            finally:
                self._in_line.remove(holder)
            self._in_turn.add(holder)

    def end_turn(self, holder: Holder) -> None:
        if holder in self._in_turn:
            self._in_turn.remove(holder)
            self._turns.release()

    def note(self, holder: Holder, change: int) -> None:
        self._total += change
        self._holders.pop(holder, None)
        if holder.buffered:
            self._holders[holder] = None
        if change > 0 and self._total > limits.BUFFERED_BYTES:
            self._shed(holder)

    def _shed(self, active: Holder) -> None:
        """Drop those that have been still the longest, sparing those with a few bytes."""
        # Those in line hold a few chunks each, and those dropped are about to hold nothing.
        spared = self._in_line.union(one for one in self._holders if one.dropped)
        excess = self._total - limits.BUFFERED_BYTES - sum(one.buffered for one in spared)
        if not active.waits:  # One large reply is let through. Many requests that wait are not.
            spared.add(active)
        for holder in list(self._holders):
            if excess > 0 and holder.buffered > _FAIR_SHARE and holder not in spared:
                excess -= holder.buffered
                _drop(holder)

    async def drop_stalled(self) -> None:
        """While some wait in line, drop those who have the turn and neither send nor read."""
        marks: dict[Holder, tuple[object, int]] = {}
        while True:
            if not self._in_line:
                marks = {}
                await self._line_grew.next().wait()
            await anyio.sleep(_LOOK_SECONDS)
            before, marks = marks, {}
            for holder in list(self._in_turn):
                mark = holder.awaited()
                last, looks = before.get(holder, (None, 0))
                marks[holder] = (mark, looks + 1 if mark and mark == last else 0)
                if marks[holder][1] == _LOOKS_TO_STALL:
                    _drop(holder)


def _drop(holder: Holder) -> None:
    if not holder.has_hung_up():
        log.warning("dropped process %d: it holds room that others need", holder.peer_pid)
    holder.drop()
