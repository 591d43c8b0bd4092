"""When a fleet rests, and whose fault a failure is. It is handed the time, and does nothing.

Failures in a row usually have one cause that is no item's fault, such as a model's usage limit.
So the fleet stops taking work, and tries one item after each wait until one goes well.
"""

from collections.abc import Hashable

from minerctl.supervision.held import Ending, Result

FAILURES_BEFORE_A_REST = 3
LONGEST_WAIT = 30 * 60
CONVINCING_TRY = 10 * 60
LONGEST_EXCUSE = 24 * 3600
_ITEMS_REMEMBERED = 10_000


class Rest:
    def __init__(self, first_wait: float) -> None:
        self.since: float | None = None
        """When the rest began; None while the fleet works."""
        self.cause = ""
        self._first_wait = self._wait = first_wait
        self._wait_ends = 0.0
        self._try: Hashable | None = None
        self._try_began = 0.0
        self._failures_in_a_row = 0
        self._successes = 0
        self._successes_at_failure: dict[Hashable, int] = {}

    @property
    def next_try(self) -> float | None:
        """None while the fleet works, and while a try runs."""
        return self._wait_ends if self.since is not None and self._try is None else None

    @property
    def next_change(self) -> float | None:
        """When the passing of time alone will change what `may_take` says."""
        return self.next_try if self._try is None else self._try_began + CONVINCING_TRY

    def advance(self, now: float) -> None:
        if self._try is not None and now >= self._try_began + CONVINCING_TRY:
            self._end()

    def may_take(self, now: float) -> bool:
        """During a rest, what is taken is the try, and nothing more may be until it has ended."""
        return self.since is None or (self._try is None and now >= self._wait_ends)

    def try_began(self, attempt: Hashable, now: float) -> None:
        self._try, self._try_began = attempt, now

    def judge(self, attempt: Hashable, item: Hashable, ending: Ending, now: float) -> Ending:
        """Take note of an attempt's end. Gives it back, excused if the item is not to blame."""
        self.advance(now)
        was_try = attempt == self._try
        if was_try:
            self._try = None
        if ending.result is Result.DONE:
            self._successes += 1
            self._failures_in_a_row = 0
            self._successes_at_failure.pop(item, None)
            if was_try:
                self._end()
        if ending.result in (Result.DONE, Result.STOPPED):
            return ending
        if was_try:
            self._wait = max(min(self._wait * 2, LONGEST_WAIT), self._first_wait)
            self._wait_ends = now + self._wait
        if ending.result is Result.LATER:
            self._begin("an agent asked to be run later", now)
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
                self._begin(f"{FAILURES_BEFORE_A_REST} attempts in a row failed", now)
            return ending
        if others_succeed or now - self.since >= LONGEST_EXCUSE:
            return ending
        return ending._replace(excused_for=self._wait)

    def _begin(self, cause: str, now: float) -> None:
        if self.since is None:
            self.since, self.cause = now, cause
            self._wait = self._first_wait
            self._wait_ends = now + self._wait

    def _end(self) -> None:
        self.since = self._try = None
        self._failures_in_a_row = 0
