"""The one line in which all background requests wait, and GitHub's secondary limits.

Those are 900 requests and 90 seconds of its CPU a minute, of which GraphQL may have 60. GitHub
estimates CPU time from response time, so that is what is counted here.
"""

from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from enum import Enum, auto

import anyio

from minerd.tasks.wakeup import Wakeup, wait_at_most

_MINUTE = 60
_BUSY_SECONDS, _ROUTINE_BUSY_SECONDS = 54, 48
"""No background request starts once the last minute's replies have taken this long."""
_URGENT_ONLY = 0.2
"""The last part of a burst is kept for what is urgent."""


class Priority(Enum):
    PERSON = auto()
    """Somebody is waiting. It goes at once, or fails if GitHub has asked for a pause."""
    URGENT = auto()
    """Something has changed, or is about to."""
    ROUTINE = auto()
    RETRY = auto()
    """It failed last time, so it waits out the whole back-off of an outage."""


@dataclass
class Bucket:
    size: float
    per_second: float
    level: float
    at: float

    def refill(self, now: float) -> float:
        self.level = min(self.size, self.level + max(now - self.at, 0) * self.per_second)
        self.at = now
        return self.level

    def take(self, now: float, amount: float = 1) -> None:
        self.level = self.refill(now) - amount

    def delay(self, now: float, priority: Priority) -> float:
        floor = 0 if priority is Priority.URGENT else self.size * _URGENT_ONLY
        return max(floor - self.refill(now), 0) / self.per_second


@dataclass(eq=False)
class _Request:
    began: float
    patience: float
    background: bool


class BackgroundLine:
    def __init__(self) -> None:
        self._front = anyio.Lock(fast_acquire=True)
        self._answered = Wakeup()
        self._out: set[_Request] = set()
        self._recent: deque[tuple[float, float]] = deque()
        """When each of the last minute's requests ended, and how long it took."""
        self._recent_seconds = 0.0

    def busy_seconds(self) -> float:
        now = anyio.current_time()
        while self._recent and self._recent[0][0] <= now - _MINUTE:
            self._recent_seconds -= self._recent.popleft()[1]
        return self._recent_seconds + sum(now - request.began for request in self._out)

    def history(self) -> list[tuple[int, float]]:
        """The last minute's response time, by how many seconds ago it was used."""
        now, used = anyio.current_time(), defaultdict[int, float](float)
        for ended, seconds in (*self._recent, *((now, now - one.began) for one in self._out)):
            used[int(now - ended)] += seconds
        return [(ago, round(seconds, 3)) for ago, seconds in used.items() if ago < _MINUTE]

    def recall(self, history: list[tuple[int, float]], age: float) -> None:
        """Begin with the `history` of the daemon before this one."""
        then = anyio.current_time() - age
        self._recent = deque((then - ago, seconds) for ago, seconds in history)
        self._recent_seconds = sum(seconds for _, seconds in history)

    def delay(self, priority: Priority) -> float:
        """Seconds until the minute has room for more response time."""
        most = _BUSY_SECONDS if priority is Priority.URGENT else _ROUTINE_BUSY_SECONDS
        if (excess := self.busy_seconds() - most) <= 0:
            return 0
        for ended, seconds in self._recent:
            if (excess := excess - seconds) <= 0:
                return max(ended + _MINUTE - anyio.current_time(), 0.01)
        return 1

    @asynccontextmanager
    async def turn(self, priority: Priority, patience: float) -> AsyncIterator[None]:
        """One at a time; but one that hangs for longer than `patience` is passed by the rest."""
        background = priority is not Priority.PERSON
        if background:
            async with self._front:
                while (wait := self._wait()) > 0:
                    await wait_at_most(self._answered.next(), max(wait, 0.01))
                request = self._start(patience, background)
        else:
            request = self._start(patience, background)
        try:
            yield
        finally:
            now = anyio.current_time()
            self._out.remove(request)
            self._recent.append((now, now - request.began))
            self._recent_seconds += now - request.began
            self._answered.fire()

    def _start(self, patience: float, background: bool) -> _Request:
        self.busy_seconds()  # Drops what is over a minute old, even if only people ever ask.
        request = _Request(anyio.current_time(), patience, background)
        self._out.add(request)
        return request

    def _wait(self) -> float:
        ahead = [request for request in self._out if request.background]
        if len(ahead) > 1:
            return _MINUTE
        left = ahead[0].began + ahead[0].patience - anyio.current_time() if ahead else 0
        return max(left, self.delay(Priority.URGENT))
