"""The circuit breaker that decides when a fleet rests, and whether a failure counts meanwhile.

Several failures in a row usually have one outside cause, such as a model's usage limit. The breaker
then opens, which users see as a rest: the fleet takes no work, except for one probe after each
wait, until a probe goes well. If the agent has said when its limit resets, the rest simply lasts
until then. The breaker does no I/O, and is passed the time.
"""

from collections.abc import Hashable
from typing import NamedTuple

from minerctl.supervision.lease import Result
from minerd.endings import EndCause, Trouble
from minerd.fleet.messages import Outcome, one_line
from minerd.tasks.backoff import backoff

FAILURES_BEFORE_A_REST = 3
LONGEST_WAIT = 30 * 60
CONVINCING_PROBE = 10 * 60
"""A probe that prints something after running for this long ends the rest."""
LONGEST_EXCUSE = 24 * 3600
"""Once a rest has lasted this long, failures count against their items again."""
RESET_MARGIN = 60
_FARTHEST_RESET = 32 * 86400
_ITEMS_REMEMBERED = 10_000
_RESTS = {
    EndCause.USAGE_LIMIT: ("usage_limit", "the agent has reached a usage limit"),
    EndCause.LOGIN: ("login", "the agent's login or credit is gone"),
    EndCause.MODEL_OUTAGE: ("later", "the agent's model is not answering"),
    EndCause.NO_BRIEF: ("later", "an agent could not be started"),
    EndCause.ASKED_FOR_LATER: ("later", "an agent asked to be run later"),
}
_FAILURES = ("failures", f"{FAILURES_BEFORE_A_REST} attempts in a row failed")


class Rest(NamedTuple):
    """A rest, as a fleet reports it."""

    cause: str
    detail: str
    since: float
    next_try: float | None
    """It is None while a try is running."""
    remedy: str | None = None


class CircuitBreaker:
    def __init__(self, first_wait: float) -> None:
        self.since: float | None = None
        """When the rest began, or None while the fleet works."""
        self._cause = self._detail = ""
        self._remedy: str | None = None
        self._first_wait = first_wait
        self._waits = 0
        """How many waits this rest has had, the present one included."""
        self._wait_ends = 0.0
        self._ends_with_wait = False
        self._probe: Hashable | None = None
        self._failures_in_a_row = 0
        self._successes = 0
        self._successes_at_failure: dict[Hashable, int] = {}

    @property
    def next_probe(self) -> float | None:
        """When the next probe is due. It is None while the fleet works and while a probe runs."""
        return self._wait_ends if self.since is not None and self._probe is None else None

    @property
    def rest(self) -> Rest | None:
        if self.since is None:
            return None
        return Rest(self._cause, self._detail, self.since, self.next_probe, self._remedy)

    @property
    def _wait(self) -> float:
        longest = max(LONGEST_WAIT, self._first_wait)
        return backoff(self._waits, first=self._first_wait, longest=longest)

    def advance(self, now: float) -> None:
        if self._ends_with_wait and now >= self._wait_ends:
            self._close()

    def may_take(self, now: float) -> bool:
        """Whether an item may be taken. During a rest, only one probe runs at a time."""
        return self.since is None or (self._probe is None and now >= self._wait_ends)

    def try_now(self, now: float) -> None:
        """A person says that the cause is mended, so the waits start from the beginning too."""
        self._wait_ends, self._waits, self._ends_with_wait = now, 0, False

    def probe_began(self, attempt: Hashable) -> None:
        if self.since is not None:
            self._probe = attempt

    def probe_convinced(self, attempt: Hashable) -> None:
        if attempt == self._probe:
            self._close()

    def record(
        self, attempt: Hashable, item: Hashable, outcome: Outcome, now: float
    ) -> float | None:
        """Take in an ending. If it is not to count against the item, return the item's delay."""
        self.advance(now)
        was_probe, was_resting = attempt == self._probe, self.since is not None
        if was_probe:
            self._probe = None
        is_outage = outcome.cause.trouble is Trouble.PROVIDER
        if outcome.result in (Result.DONE, Result.PARKED):
            self._successes += 1
            self._failures_in_a_row = 0
            self._successes_at_failure.pop(item, None)
            if was_probe:
                self._close()
        if not (is_outage or outcome.result.is_failure):
            return (outcome.seconds or self._first_wait) if outcome.result is Result.LATER else None
        if was_probe:
            self._waits += 1
            self._wait_ends = max(self._wait_ends, now + self._wait)
        names_a_cause = is_outage and outcome.cause is not EndCause.ASKED_FOR_LATER
        if names_a_cause or was_probe or not was_resting:
            self._cause, self._detail = _RESTS.get(outcome.cause, _FAILURES)
            self._remedy = outcome.remedy
            if words := outcome.note or outcome.summary:
                self._detail += f": {one_line(words)}"
        return self._record_outage(outcome, now) if is_outage else self._record_failure(item, now)

    def _record_outage(self, outcome: Outcome, now: float) -> float:
        self._open(now)
        if not (outcome.seconds and 0 < outcome.seconds <= _FARTHEST_RESET):
            return self._first_wait
        wait = outcome.seconds + RESET_MARGIN
        self._wait_ends = max(now + wait, self._wait_ends if self._ends_with_wait else 0)
        self._ends_with_wait = True
        return min(wait, self._first_wait)

    def _record_failure(self, item: Hashable, now: float) -> float | None:
        remembered = self._successes_at_failure
        others_succeed = remembered.pop(item, self._successes) < self._successes
        remembered[item] = self._successes
        if len(remembered) > _ITEMS_REMEMBERED:
            del remembered[next(iter(remembered))]
        if self.since is None:
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= FAILURES_BEFORE_A_REST:
                self._open(now)
            return None
        return None if others_succeed or now - self.since >= LONGEST_EXCUSE else self._wait

    def _open(self, now: float) -> None:
        if self.since is None:
            self.since, self._waits = now, 1
            self._wait_ends = now + self._wait

    def _close(self) -> None:
        self.since = self._probe = None
        self._failures_in_a_row = 0
        self._ends_with_wait = False
