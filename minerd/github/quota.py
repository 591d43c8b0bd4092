"""How much we may ask: an allowance for each identity and resource, and the background's share.

Times are the clock's uptime in seconds, so setting the wall clock changes no pause.
"""

import math
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from enum import StrEnum

import msgspec

from minerd.github.errors import RateLimited
from minerd.github.line import BackgroundLine, Bucket, Priority
from minerd.host.clock import Clock, timestamp
from minerd.tasks.wakeup import Wakeup

RESERVE = 0.2
"""The share of the hourly quota that is left for the user's other tools."""
_BURST, _STEADY = 0.1, 0.68
"""The shares that may go at once, and evenly over an hour. With the reserve, under the whole."""
_TO_FINISH = 20
"""What polls that have begun may still need."""
_USUAL_LIMIT = 5000
_FIRST_PAUSE, _LONGEST_PAUSE = 60, 3600
_FAILURES_BEFORE_BACKOFF = 5
_FIRST_TRY_SECONDS = 3
_FIRST_DOUBT, _LONGEST_DOUBT = 2, 900
_IDENTITIES_KEPT = 4


class Resource(StrEnum):
    CORE = "core"
    SEARCH = "search"
    GRAPHQL = "graphql"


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


class Allowance:
    """What one identity has left of one resource."""

    def __init__(self, resource: Resource, clock: Clock) -> None:
        self.resource = resource
        self._clock = clock
        self.limit: int | None = None
        self.remaining: int | None = None
        self._reset_at = self.paused_until = self._failed_at = self._backoff = 0.0
        self._refusals = self._failures = 0
        burst = _USUAL_LIMIT * _BURST
        self.share = Bucket(burst, _USUAL_LIMIT * _STEADY / 3600, burst, self._now())

    def _now(self) -> float:
        return self._clock.uptime() / 1000

    def pause_left(self) -> float:
        return self.paused_until - self._now()

    def check_not_paused(self) -> None:
        if (left := self.pause_left()) > 0:
            until = timestamp(self._clock.now() + int(left * 1000))
            what = {Resource.CORE: "all polling", Resource.SEARCH: "searching"}
            raise RateLimited(
                f"GitHub has asked us to slow down, so {what.get(self.resource, 'GraphQL')} is "
                f"paused until {until}; try again then",
                math.ceil(left),
            )

    def reserve_left(self, margin: float = _TO_FINISH) -> float:
        """Seconds for which what remains is left to others."""
        if not self.limit or self.remaining is None:
            return 0
        floor = self.limit * RESERVE + min(margin, self.limit / 15)
        return self._reset_at - self._now() if self.remaining <= floor else 0

    def why_held(self) -> tuple[float, str] | None:
        """For how long the background is kept from it, and why, if that will last."""
        for left, why in (
            (self.pause_left(), "GitHub has asked us to slow down"),
            (self.reserve_left(), "the rest of the hour's quota is left for your other tools"),
        ):
            if left > 0:
                return left, why
        return None

    def delay(self, priority: Priority) -> float:
        """Seconds until the background may begin something."""
        now = self._now()
        # What has not failed itself soon gets its try, since the trouble may be the others'.
        patient = priority is Priority.RETRY or self.resource is not Resource.CORE
        backoff = self._backoff if patient else min(self._backoff, _FIRST_TRY_SECONDS)
        delay = max(self.pause_left(), self._failed_at + backoff - now, self.reserve_left())
        hourly = self.limit and self.resource is not Resource.SEARCH
        return max(delay, self.share.delay(now, priority)) if hourly else delay

    def note_failure(self) -> None:
        """A 5xx or a network error. Many in a row mean that GitHub is down, not one PR bad."""
        self._failures += 1
        if (excess := self._failures - _FAILURES_BEFORE_BACKOFF) >= 0:
            self._failed_at, self._backoff = self._now(), min(2 ** min(excess, 10), 300)

    def note_success(self) -> None:
        self._refusals = 0

    def note_reply(self, status: int, headers: Mapping[str, str], cost: int) -> None:
        if status >= 500:
            self.note_failure()
        else:
            self._failures, self._backoff = 0, 0
        self.share.take(self._now(), cost if self.limit else 0)
        limit, remaining = (_number(headers, f"x-ratelimit-{n}") for n in ("limit", "remaining"))
        if headers.get("x-ratelimit-resource", self.resource) != self.resource or remaining is None:
            return
        self.limit, self.remaining = int(limit or 0) or self.limit or _USUAL_LIMIT, int(remaining)
        self._reset_at = self._now() + (self._until_reset(headers) or 0)
        self.share.level *= self.limit * _BURST / self.share.size
        self.share.size = self.limit * _BURST
        self.share.per_second = self.limit * _STEADY / 3600
        if not remaining and status < 400:
            self.paused_until = max(self.paused_until, self._reset_at)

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
        self._refusals += self.pause_left() <= 0
        self.paused_until = max(self.paused_until, self._now() + min(max(seconds, 1), 86400))

    def _their_time(self, headers: Mapping[str, str]) -> float:
        return _date(headers, "date") or self._clock.now() / 1000

    def _until_reset(self, headers: Mapping[str, str]) -> float | None:
        reset = _number(headers, "x-ratelimit-reset")
        left = None if reset is None else reset - self._their_time(headers)
        return min(left + 1, 3601) if left is not None and left >= 0 else None


class Account:
    """One identity: a token, or none."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.of = {resource: Allowance(resource, clock) for resource in Resource}
        self.login: str | None = None
        self.graphql_refused_at: int | None = None
        """When GraphQL last turned out to be missing or forbidden, as uptime in milliseconds."""
        self.doubts = 0
        """The 401s in a row. A good token gets a stray one, and many lock its user out."""
        self._retry_at = 0.0

    def doubt_left(self) -> float:
        return self._retry_at - self._clock.uptime() / 1000 if self.doubts else 0

    def note_401(self) -> None:
        seconds = min(_FIRST_DOUBT * 2 ** min(self.doubts, 10), _LONGEST_DOUBT)
        self.doubts += 1
        self._retry_at = self._clock.uptime() / 1000 + seconds


class _Saved(msgspec.Struct):
    at: int
    requests: float
    busy: list[tuple[int, float]]
    accounts: dict[str, dict[Resource, tuple[float, float]]]
    """Each allowance's pause, and the share of its burst that is left."""


class Quota:
    def __init__(self, clock: Clock, line: BackgroundLine) -> None:
        self._line = line
        self._clock = clock
        self._accounts: dict[str, Account] = {}
        # 200 at once and 11 a second stay under GitHub's 900 a minute.
        self._requests = Bucket(200, 11, 200, self._now())
        self.paused = Wakeup()
        """Fires when there is a new pause to save."""

    def _now(self) -> float:
        return self._clock.uptime() / 1000

    def account(self, identity: str) -> Account:
        account = self._accounts.pop(identity, None) or Account(self._clock)
        self._accounts[identity] = account  # The last is the one most lately used.
        if len(self._accounts) > _IDENTITIES_KEPT:
            del self._accounts[next(iter(self._accounts))]
        return account

    def note_request(self) -> None:
        self._requests.take(self._now())

    def request_delay(self, priority: Priority) -> float:
        return self._requests.delay(self._now(), priority)

    def note_refusal(
        self, account: Account, resource: Resource, headers: Mapping[str, str]
    ) -> None:
        refused = account.of[resource]
        refused.note_refusal(headers)
        secondary = _number(headers, "x-ratelimit-remaining") != 0
        if secondary and resource is Resource.CORE:
            for allowance in account.of.values():
                allowance.paused_until = max(allowance.paused_until, refused.paused_until)
        self.paused.fire()

    def save(self) -> str:
        """What a restart must not forget, or it would start with a second burst."""
        now = self._now()
        accounts = {
            identity: {
                r: (a.pause_left(), a.share.refill(now) / a.share.size)
                for r, a in account.of.items()
            }
            for identity, account in self._accounts.items()
        }
        saved = _Saved(
            self._clock.now(), self._requests.refill(now), self._line.history(), accounts
        )
        return msgspec.json.encode(saved).decode()

    def load(self, text: str) -> None:
        try:
            saved = msgspec.json.decode(text, type=_Saved)
        except msgspec.DecodeError:
            return  # Format 1 did not say whose quota it was.
        then = self._now() - max(self._clock.now() - saved.at, 0) / 1000
        self._line.recall(saved.busy, self._now() - then)
        self._requests.level, self._requests.at = saved.requests, then
        for identity, allowances in saved.accounts.items():
            for resource, (pause, left) in allowances.items():
                allowance = self.account(identity).of[resource]
                allowance.paused_until = then + pause
                allowance.share.level, allowance.share.at = left * allowance.share.size, then
