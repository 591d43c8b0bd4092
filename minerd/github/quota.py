"""How fast we may ask: GitHub's limits, and the share of them that background polling takes.

Times are the clock's uptime in seconds, so setting the wall clock changes no pause.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

import msgspec

from minerctl import MinerdError
from minerd.host.clock import Clock, timestamp

_RESERVE = 0.2
"""The share of the hourly quota that is left for the user's other tools."""
_BURST, _STEADY = 0.1, 0.68
"""The shares that may go at once, and evenly over an hour. With the reserve, under the whole."""
_URGENT_ONLY = 0.2
"""The last part of a burst is kept for pull requests whose CI is running."""
_IN_FLIGHT = 20
_FIRST_PAUSE, _LONGEST_PAUSE = 60, 3600
_FAILURES_BEFORE_BACKOFF = 5
_FIRST_TRY_SECONDS = 3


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

    def take(self, now: float) -> None:
        self.level = self.refill(now) - 1

    def delay(self, now: float, urgent: bool) -> float:
        floor = 0 if urgent else self.size * _URGENT_ONLY
        return max(floor - self.refill(now), 0) / self.per_second


def _number(headers: Mapping[str, str], name: str) -> float | None:
    try:
        value = float(headers[name])
    except (KeyError, ValueError):
        return None
    return value if math.isfinite(value) and value >= 0 else None


def _date(headers: Mapping[str, str], name: str) -> float | None:
    try:
        return parsedate_to_datetime(headers[name]).timestamp()
    except (KeyError, ValueError):
        return None


class Quota:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.limit: int | None = None
        self.remaining: int | None = None
        self._reset_at = self._paused_until = self._failed_at = self._backoff = 0.0
        self._refusals = self._failures = 0
        # 200 at once and 11 a second stay under GitHub's 900 a minute.
        self._all = Bucket(200, 11, 200, self._now())
        self._counted = Bucket(5000 * _BURST, 5000 * _STEADY / 3600, 5000 * _BURST, self._now())

    def _now(self) -> float:
        return self._clock.uptime() / 1000

    def check_not_paused(self) -> None:
        left = self._paused_until - self._now()
        if left > 0:
            until = timestamp(self._clock.now() + int(left * 1000))
            raise MinerdError(
                "rate_limited",
                f"GitHub has asked us to slow down, so all polling is paused until {until}; "
                "try again then",
                {"retryAfterSeconds": math.ceil(left)},
            )

    def _reserve_delay(self) -> float:
        if not self.limit or self.remaining is None:
            return 0
        floor = self.limit * _RESERVE + min(_IN_FLIGHT, self.limit / 15)
        return self._reset_at - self._now() if self.remaining <= floor else 0

    def why_held(self) -> str | None:
        """What keeps the background from polling, if that will last."""
        for left, why in (
            (self._paused_until - self._now(), "GitHub has asked us to slow down"),
            (self._reserve_delay(), "the rest of the hour's quota is left for your other tools"),
        ):
            if left > 0:
                return f"watching is paused for {math.ceil(left / 60)} min: {why}"
        return None

    def background_delay(self, urgent: bool, failing: bool = False) -> float:
        """Seconds until a background poll may start. A person's poll obeys the pause alone."""
        now = self._now()
        # One that has not failed itself soon gets its try, since the trouble may be the others'.
        backoff = self._backoff if failing else min(self._backoff, _FIRST_TRY_SECONDS)
        until = max(self._paused_until, self._failed_at + backoff)
        delays = [until - now, self._all.delay(now, urgent), self._reserve_delay()]
        if self.limit:
            delays.append(self._counted.delay(now, urgent))
        return max(delays)

    def note_request(self) -> None:
        self._all.take(self._now())

    def note_failure(self) -> None:
        """A 5xx or a network error. Many in a row mean that GitHub is down, not one PR bad."""
        self._failures += 1
        if (excess := self._failures - _FAILURES_BEFORE_BACKOFF) >= 0:
            self._failed_at, self._backoff = self._now(), min(2 ** min(excess, 10), 300)

    def note_reply(self, status: int, headers: Mapping[str, str], counted: bool) -> None:
        if status >= 500:
            self.note_failure()
        else:
            self._failures, self._backoff = 0, 0
        if status < 400:
            self._refusals = 0
        limit, remaining = (_number(headers, f"x-ratelimit-{n}") for n in ("limit", "remaining"))
        if headers.get("x-ratelimit-resource", "core") != "core" or remaining is None:
            return
        self.limit, self.remaining = int(limit or self.limit or 5000), int(remaining)
        self._reset_at = self._now() + (self._until_reset(headers) or 0)
        self._counted.size = self.limit * _BURST
        self._counted.per_second = self.limit * _STEADY / 3600
        if counted:
            self._counted.take(self._now())
        if not remaining and status < 400:
            self._paused_until = max(self._paused_until, self._reset_at)

    def note_refusal(self, headers: Mapping[str, str]) -> None:
        """A primary or secondary limit was hit."""
        seconds = _number(headers, "retry-after")
        if seconds is None and (date := _date(headers, "retry-after")):
            seconds = date - self._their_time(headers)
        if seconds is None and _number(headers, "x-ratelimit-remaining") == 0:
            seconds = self._until_reset(headers)
        if seconds is None:
            seconds = min(_FIRST_PAUSE * 2 ** min(self._refusals, 10), _LONGEST_PAUSE)
        # Requests that were in flight together are one refusal, not several.
        self._refusals += self._paused_until <= self._now()
        self._paused_until = max(self._paused_until, self._now() + min(max(seconds, 1), 86400))

    def _their_time(self, headers: Mapping[str, str]) -> float:
        return _date(headers, "date") or self._clock.now() / 1000

    def _until_reset(self, headers: Mapping[str, str]) -> float | None:
        reset = _number(headers, "x-ratelimit-reset")
        left = None if reset is None else reset - self._their_time(headers)
        return min(left + 1, 3601) if left is not None and left >= 0 else None

    def save(self) -> str:
        """What a restart must not forget, or it would start with a second burst."""
        now = self._now()
        levels = (self._all.refill(now), self._counted.refill(now))
        return msgspec.json.encode((self._clock.now(), self._paused_until - now, *levels)).decode()

    def load(self, saved: str) -> None:
        saved_at, pause, self._all.level, self._counted.level = msgspec.json.decode(saved)
        then = self._now() - max(self._clock.now() - saved_at, 0) / 1000
        self._all.at = self._counted.at = then
        self._paused_until = then + pause
