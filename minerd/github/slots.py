"""Request slots: background requests go one at a time, within GitHub's secondary limits.

Those limits are 900 requests and 90 seconds of GitHub's CPU a minute, of which GraphQL may use 60.
GitHub estimates CPU time from response time, so response time is what this module counts.
"""

from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from enum import Enum, auto

import anyio

from minerd.tasks.wakeup import Wakeup, wait_at_most

_MINUTE = 60
_BUSY_SECONDS = 54
"""No background request starts once the last minute's replies have taken this long."""


class Priority(Enum):
    PERSON = auto()
    """A caller is waiting. The request goes at once, or fails if GitHub has asked for a pause."""
    URGENT = auto()
    """The subject of the request has changed, or is about to."""
    ROUTINE = auto()
    RETRY = auto()
    """The last try failed, so this one waits for the full back-off of an outage."""


@dataclass(eq=False)
class _Request:
    began: float
    hang_seconds: float
    background: bool


class RequestSlots:
    def __init__(self) -> None:
        self._wait_list = anyio.Lock(fast_acquire=True)
        self._answered = Wakeup()
        self._in_flight: set[_Request] = set()
        self._recent: deque[tuple[float, float]] = deque()
        """When each of the last minute's requests ended, and how long it took."""
        self._recent_seconds = 0.0

    def busy_seconds(self) -> float:
        """Return the response time of the last minute, including requests in flight."""
        now = anyio.current_time()
        while self._recent and self._recent[0][0] <= now - _MINUTE:
            self._recent_seconds -= self._recent.popleft()[1]
        return self._recent_seconds + sum(now - request.began for request in self._in_flight)

    def history(self) -> list[tuple[int, float]]:
        """Return the last minute's response time as pairs of (seconds ago, seconds used)."""
        now, used = anyio.current_time(), defaultdict[int, float](float)
        for ended, seconds in (
            *self._recent,
            *((now, now - request.began) for request in self._in_flight),
        ):
            used[int(now - ended)] += seconds
        return [(ago, round(seconds, 3)) for ago, seconds in used.items() if ago < _MINUTE]

    def restore(self, history: list[tuple[int, float]], age: float) -> None:
        """Start from the `history` that the previous daemon saved `age` seconds ago."""
        then = anyio.current_time() - age
        self._recent = deque((then - ago, seconds) for ago, seconds in history)
        self._recent_seconds = sum(seconds for _, seconds in history)

    def delay(self) -> float:
        """Return the seconds until the last minute's response time is under the limit again."""
        if (excess := self.busy_seconds() - _BUSY_SECONDS) <= 0:
            return 0
        for ended, seconds in self._recent:
            if (excess := excess - seconds) <= 0:
                return max(ended + _MINUTE - anyio.current_time(), 0.01)
        return 1

    @asynccontextmanager
    async def slot(self, priority: Priority, hang_seconds: float) -> AsyncIterator[None]:
        """Hold a slot for one request. A person's request never waits for one.

        A background request waits for the one before it, unless that has been in flight for its
        `hang_seconds`. At most two are in flight.
        """
        background = priority is not Priority.PERSON
        if background:
            async with self._wait_list:
                while (wait := self._seconds_until_free()) > 0:
                    await wait_at_most(self._answered.next(), max(wait, 0.01))
                request = self._start(hang_seconds, background)
        else:
            request = self._start(hang_seconds, background)
        try:
            yield
        finally:
            now = anyio.current_time()
            self._in_flight.remove(request)
            self._recent.append((now, now - request.began))
            self._recent_seconds += now - request.began
            self._answered.fire()

    def _start(self, hang_seconds: float, background: bool) -> _Request:
        self.busy_seconds()  # This prunes the history, which would otherwise grow without limit.
        request = _Request(anyio.current_time(), hang_seconds, background)
        self._in_flight.add(request)
        return request

    def _seconds_until_free(self) -> float:
        ahead = [request for request in self._in_flight if request.background]
        if len(ahead) > 1:
            return _MINUTE
        left = ahead[0].began + ahead[0].hang_seconds - anyio.current_time() if ahead else 0
        return max(left, self.delay())
