"""The circuit breaker that decides when a fleet rests, and whether a failure is the item's fault.

Several failures in a row usually have one outside cause, such as a model's usage limit. The breaker
then opens, which users see as a rest: the fleet takes no work, except for one probe after each
wait, until a probe goes well. The breaker does no I/O, and is passed the time.
"""

from collections.abc import Hashable

from minerctl.supervision.lease import Ending, Result
from minerd.tasks.backoff import backoff

FAILURES_BEFORE_A_REST = 3
LONGEST_WAIT = 30 * 60
CONVINCING_PROBE = 10 * 60
LONGEST_EXCUSE = 24 * 3600
_ITEMS_REMEMBERED = 10_000


class CircuitBreaker:
    def __init__(self, first_wait: float) -> None:
        self.since: float | None = None
        """When the rest began, or None while the fleet works."""
        self.cause = ""
        self._first_wait = first_wait
        self._waits = 0
        """How many waits this rest has had, the present one included."""
        self._wait_ends = 0.0
        self._probe: Hashable | None = None
        self._probe_began = 0.0
        self._failures_in_a_row = 0
        self._successes = 0
        self._successes_at_failure: dict[Hashable, int] = {}

    @property
    def next_probe(self) -> float | None:
        """When the next probe is due. It is None while the fleet works and while a probe runs."""
        return self._wait_ends if self.since is not None and self._probe is None else None

    @property
    def next_change(self) -> float | None:
        """When the passing of time alone will change what `may_take` says."""
        return self.next_probe if self._probe is None else self._probe_began + CONVINCING_PROBE

    @property
    def _wait(self) -> float:
        longest = max(LONGEST_WAIT, self._first_wait)
        return backoff(self._waits, first=self._first_wait, longest=longest)

    def advance(self, now: float) -> None:
        if self._probe is not None and now >= self._probe_began + CONVINCING_PROBE:
            self._close()

    def may_take(self, now: float) -> bool:
        """Whether an item may be taken. During a rest, only one probe runs at a time."""
        return self.since is None or (self._probe is None and now >= self._wait_ends)

    def probe_began(self, attempt: Hashable, now: float) -> None:
        self._probe, self._probe_began = attempt, now

    def judge(self, attempt: Hashable, item: Hashable, ending: Ending, now: float) -> Ending:
        """Record an attempt's ending, and return it, excused if the item is not to blame."""
        self.advance(now)
        was_probe = attempt == self._probe
        if was_probe:
            self._probe = None
        if ending.result is Result.DONE:
            self._successes += 1
            self._failures_in_a_row = 0
            self._successes_at_failure.pop(item, None)
            if was_probe:
                self._close()
        if ending.result in (Result.DONE, Result.STOPPED):
            return ending
        if was_probe:
            self._waits += 1
            self._wait_ends = now + self._wait
        if ending.result is Result.LATER:
            self._open("an agent asked to be run later", now)
            return ending._replace(excused_for=self._first_wait)
        return self._judge_failure(item, ending, now)

    def _judge_failure(self, item: Hashable, ending: Ending, now: float) -> Ending:
        remembered = self._successes_at_failure
        others_succeed = remembered.pop(item, self._successes) < self._successes
        remembered[item] = self._successes
        if len(remembered) > _ITEMS_REMEMBERED:
            del remembered[next(iter(remembered))]
        if self.since is None:
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= FAILURES_BEFORE_A_REST:
                self._open(f"{FAILURES_BEFORE_A_REST} attempts in a row failed", now)
            return ending
        if others_succeed or now - self.since >= LONGEST_EXCUSE:
            return ending
        return ending._replace(excused_for=self._wait)

    def _open(self, cause: str, now: float) -> None:
        if self.since is None:
            self.since, self.cause = now, cause
            self._waits = 1
            self._wait_ends = now + self._wait

    def _close(self) -> None:
        self.since = self._probe = None
        self._failures_in_a_row = 0
