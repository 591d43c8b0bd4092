"""Rate limits: one budget for each token and resource, and the background's share of it.

Times are the clock's uptime in seconds, so that setting the wall clock changes no pause.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import StrEnum
from typing import NamedTuple

import msgspec

from minerd.github.decoding import decode_stored
from minerd.github.errors import RateLimited
from minerd.github.slots import Priority, RequestSlots
from minerd.host.clock import Clock, timestamp
from minerd.tasks.backoff import backoff
from minerd.tasks.wakeup import Wakeup

RESERVE = 0.2
"""The share of the hourly quota that is left for the user's other tools."""
_BURST, _STEADY = 0.1, 0.68
"""The shares that the background may use in a burst, and evenly over an hour."""
_IN_FLIGHT_MARGIN = 20
"""The number of requests that polls already under way may still need."""
_USUAL_LIMIT = 5000
_FIRST_PAUSE, _LONGEST_PAUSE = 60, 3600
_FAILURES_BEFORE_BACKOFF = 5
_SHORT_BACKOFF = 3
_FIRST_401_BACKOFF, _LONGEST_401_BACKOFF = 2, 900
_IDENTITIES_KEPT = 4
_URGENT_ONLY = 0.2
"""The share of a token bucket that only urgent requests may use."""


@dataclass
class TokenBucket:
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


class Throttle(NamedTuple):
    """How long background requests are stopped, and why."""

    seconds: float
    reason: str

    def __str__(self) -> str:
        return f"paused for {math.ceil(self.seconds / 60)} min: {self.reason}"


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


class Budget:
    """What one token, or the anonymous user, has left of one resource."""

    def __init__(self, resource: Resource, clock: Clock) -> None:
        self.resource = resource
        self._clock = clock
        self.limit: int | None = None
        self.remaining: int | None = None
        self._reset_at = self.paused_until = self._failed_at = self._backoff = 0.0
        self._refusals = self._failures = 0
        burst = _USUAL_LIMIT * _BURST
        self.share = TokenBucket(burst, _USUAL_LIMIT * _STEADY / 3600, burst, self._now())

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

    def reserve_left(self, margin: float = _IN_FLIGHT_MARGIN) -> float:
        """Return the seconds until the quota resets if only the reserve remains, and
        otherwise 0.
        """
        if not self.limit or self.remaining is None:
            return 0
        floor = self.limit * RESERVE + min(margin, self.limit / 15)
        return self._reset_at - self._now() if self.remaining <= floor else 0

    def throttle(self) -> Throttle | None:
        if (left := self.pause_left()) > 0:
            return Throttle(left, "GitHub has asked us to slow down")
        if (left := self.reserve_left()) > 0:
            return Throttle(left, "the rest of the hour's quota is left for your other tools")
        return None

    def delay(self, priority: Priority) -> float:
        """Return the seconds until background work of this priority may start."""
        now = self._now()
        # Work that has not failed itself waits only briefly, since the failures may have been
        # specific to other repositories.
        full_backoff = priority is Priority.RETRY or self.resource is not Resource.CORE
        wait = self._backoff if full_backoff else min(self._backoff, _SHORT_BACKOFF)
        delay = max(self.pause_left(), self._failed_at + wait - now, self.reserve_left())
        return max(delay, self.share_delay(priority))

    def share_delay(self, priority: Priority) -> float:
        """Return the part of the delay that spreads the background's share over the hour."""
        hourly = self.limit and self.resource is not Resource.SEARCH
        return self.share.delay(self._now(), priority) if hourly else 0

    def note_failure(self) -> None:
        """Count a 5xx or a network error. Many in a row mean that GitHub is down."""
        self._failures += 1
        if (excess := self._failures - _FAILURES_BEFORE_BACKOFF) >= 0:
            self._failed_at, self._backoff = self._now(), backoff(excess + 1, first=1, longest=300)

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
        """Pause after hitting a primary or secondary limit, for as long as GitHub asks."""
        seconds = _number(headers, "retry-after")
        if seconds is None and (date := _date(headers, "retry-after")):
            seconds = date - self._server_time(headers)
        if seconds is None and _number(headers, "x-ratelimit-remaining") == 0:
            seconds = self._until_reset(headers)
        if seconds is None:
            seconds = backoff(self._refusals + 1, first=_FIRST_PAUSE, longest=_LONGEST_PAUSE)
        # Requests that were in flight together are one refusal, not several.
        self._refusals += self.pause_left() <= 0
        self.paused_until = max(self.paused_until, self._now() + min(max(seconds, 1), 86400))

    def _server_time(self, headers: Mapping[str, str]) -> float:
        return _date(headers, "date") or self._clock.now() / 1000

    def _until_reset(self, headers: Mapping[str, str]) -> float | None:
        reset = _number(headers, "x-ratelimit-reset")
        left = None if reset is None else reset - self._server_time(headers)
        return min(left + 1, 3601) if left is not None and left >= 0 else None


class Account:
    """The budgets and authentication state of one token, or of the anonymous user."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.budgets = {resource: Budget(resource, clock) for resource in Resource}
        self.login: str | None = None
        self.graphql_refused_at: int | None = None
        """When GraphQL last turned out to be missing or forbidden, as uptime in milliseconds."""
        self.consecutive_401s = 0
        """A valid token occasionally gets a 401, but many in a row lock its user out."""
        self._retry_at = 0.0

    def auth_backoff_left(self) -> float:
        return self._retry_at - self._clock.uptime() / 1000 if self.consecutive_401s else 0

    def note_401(self) -> None:
        self.consecutive_401s += 1
        wait = backoff(
            self.consecutive_401s, first=_FIRST_401_BACKOFF, longest=_LONGEST_401_BACKOFF
        )
        self._retry_at = self._clock.uptime() / 1000 + wait


class _Saved(msgspec.Struct):
    at: int
    requests: float
    busy: list[tuple[int, float]]
    accounts: dict[str, dict[Resource, tuple[float, float]]]
    """For each budget, the seconds of pause and the share of its burst that are left."""


class Quota:
    """The accounts of the tokens used lately, and the request rate that they all share."""

    def __init__(self, clock: Clock, slots: RequestSlots) -> None:
        self._slots = slots
        self._clock = clock
        self._accounts: dict[str, Account] = {}
        # 200 at once and 11 a second stay under GitHub's 900 a minute.
        self._requests = TokenBucket(200, 11, 200, self._now())
        self.paused = Wakeup()
        """Fires when there is a new pause to save."""

    def _now(self) -> float:
        return self._clock.uptime() / 1000

    def account(self, identity: str) -> Account:
        account = self._accounts.pop(identity, None) or Account(self._clock)
        self._accounts[identity] = account  # Reinserting keeps the accounts in order of last use.
        if len(self._accounts) > _IDENTITIES_KEPT:
            del self._accounts[next(iter(self._accounts))]
        return account

    def note_request(self) -> None:
        self._requests.take(self._now())

    def request_delay(self) -> float:
        return self._requests.delay(self._now(), Priority.URGENT)

    def note_refusal(
        self, account: Account, resource: Resource, headers: Mapping[str, str]
    ) -> None:
        refused = account.budgets[resource]
        refused.note_refusal(headers)
        secondary = _number(headers, "x-ratelimit-remaining") != 0
        if secondary and resource is Resource.CORE:
            for budget in account.budgets.values():
                budget.paused_until = max(budget.paused_until, refused.paused_until)
        self.paused.fire()

    def save(self) -> str:
        """Return the state as JSON. Without it, a restart would begin with a second burst."""
        now = self._now()
        accounts = {
            identity: {
                resource: (budget.pause_left(), budget.share.refill(now) / budget.share.size)
                for resource, budget in account.budgets.items()
            }
            for identity, account in self._accounts.items()
        }
        saved = _Saved(
            self._clock.now(), self._requests.refill(now), self._slots.history(), accounts
        )
        return msgspec.json.encode(saved).decode()

    def load(self, text: str) -> None:
        if (saved := decode_stored(text, _Saved)) is None:
            return  # Release 0.1.0 did not record whose quota it saved.
        then = self._now() - max(self._clock.now() - saved.at, 0) / 1000
        self._slots.restore(saved.busy, self._now() - then)
        self._requests.level, self._requests.at = saved.requests, then
        for identity, budgets in saved.accounts.items():
            for resource, (pause, left) in budgets.items():
                budget = self.account(identity).budgets[resource]
                budget.paused_until = then + pause
                budget.share.level, budget.share.at = left * budget.share.size, then
