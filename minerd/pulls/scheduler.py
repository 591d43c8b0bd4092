"""The one scheduler for what the background asks GitHub about pull requests and issues.

It holds the time at which each subject is due for each job, and starts one job at a time, when the
quota allows. What is due when is decided by `schedule` for pull requests, and by the issue poller
for issues. Times are the event loop's, in seconds.

When more is due than there is time for, the next job to run is the one whose `max_wait` ends first,
so the backlog of one job cannot starve another. When the hourly quota runs short, routine polls
wait for everything else.
"""

import heapq
import math
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import Any, NamedTuple

import anyio
from anyio.abc import TaskGroup

from minerctl import MinerdError
from minerd.github.client import HANG_SECONDS, RECHECK_SECONDS, GitHub
from minerd.github.connection import REQUEST_SECONDS
from minerd.github.quota import Resource
from minerd.github.slots import Priority
from minerd.tasks.background import FailureLog, repeat
from minerd.tasks.wakeup import Wakeup, wait_at_most

AT_ONCE, NEVER = -math.inf, math.inf
"""These due times put a subject ahead of the others, and take it off the schedule."""


class Job(Enum):
    """A kind of background work. The value names it in the log."""

    URGENT_POLL = "polling a pull request that has changed"
    ROUTINE_POLL = "polling a pull request"
    FIRST_POLL = "polling a new pull request"
    RETRY_POLL = "polling a pull request again"
    FIRST_PROBE = "probing pull requests for the first time"
    URGENT_PROBE = "probing busy pull requests"
    ROUTINE_PROBE = "probing settled pull requests"
    MERGEABILITY = "checking for conflicts"
    PULL_LIST = "listing recent pull requests"
    ISSUE_LIST = "listing a track's issues"
    REQUESTED_ISSUES = "polling issues that have changed"
    URGENT_ISSUES = "polling busy issues"
    ROUTINE_ISSUES = "polling issues"
    ISSUE_DETAILS = "reading an issue's details"


class _Rule(NamedTuple):
    """A job's share of the budget. Both times are in poll intervals."""

    max_wait: float
    """How long it lets more urgent jobs go first."""
    gap: float = 0
    """The least time between two of its starts, which bounds its cost however much is due."""
    priority: Priority = Priority.URGENT
    """Only an urgent job may use the last of a burst of requests."""
    spares_points: bool = False
    """Whether it leaves the last of a burst of GraphQL points to the polls."""
    at_once: int = 1
    """How many of it may be under way. With two, one that hangs does not hold up the rest."""


_RULES = {
    Job.URGENT_POLL: _Rule(max_wait=0, at_once=2),
    Job.ROUTINE_POLL: _Rule(max_wait=0.1, priority=Priority.ROUTINE, at_once=2),
    Job.FIRST_POLL: _Rule(max_wait=0.3, priority=Priority.ROUTINE, at_once=2),
    Job.RETRY_POLL: _Rule(max_wait=1, priority=Priority.RETRY),
    Job.FIRST_PROBE: _Rule(max_wait=0),
    Job.URGENT_PROBE: _Rule(max_wait=0.3, gap=0.4, spares_points=True),
    Job.ROUTINE_PROBE: _Rule(max_wait=0.6, gap=0.3, spares_points=True),
    Job.MERGEABILITY: _Rule(max_wait=2, gap=1, spares_points=True),
    Job.PULL_LIST: _Rule(max_wait=0, gap=0.25),
    Job.ISSUE_LIST: _Rule(max_wait=1),
    Job.REQUESTED_ISSUES: _Rule(max_wait=0.6, gap=0.1),
    Job.URGENT_ISSUES: _Rule(max_wait=1.2, gap=0.5, spares_points=True),
    Job.ROUTINE_ISSUES: _Rule(max_wait=3, gap=0.5, spares_points=True),
    Job.ISSUE_DETAILS: _Rule(max_wait=0.1),
}
_EARLY_INTERVALS = 0.5
"""A batch that has room also takes the subjects that are due within this time."""

Handler = Callable[[Job, list[Any]], Awaitable[None]]
"""Does a job for its subjects, and sets the next due time of each."""


def priority_of(job: Job) -> Priority:
    return _RULES[job].priority


@dataclass(eq=False)
class _JobState:
    job: Job
    handler: Handler
    batch_size: Callable[[], int] | None
    failure_log: FailureLog
    due: dict[Hashable, float] = field(default_factory=dict)
    paused_until: float = -math.inf
    waiting_since: float = math.inf
    under_way: int = 0

    def due_at(self) -> float:
        if self.under_way >= _RULES[self.job].at_once:
            return math.inf
        return max(min(self.due.values(), default=math.inf), self.paused_until)


class Scheduler:
    def __init__(self, github: GitHub, interval: float) -> None:
        self._github = github
        self.interval = interval
        self._states: dict[Job, _JobState] = {}
        self._changed = Wakeup()

    def serve(
        self, job: Job, handler: Handler, batch_size: Callable[[], int] | None = None
    ) -> None:
        """Name a job's handler. Without a `batch_size`, it gets one subject at a time."""
        self._states[job] = _JobState(job, handler, batch_size, FailureLog(job.value))

    def set_due(self, job: Job, subject: Hashable, at: float) -> None:
        """Of the subjects that are due together, the one that was set first goes first."""
        if at == NEVER:
            self._states[job].due.pop(subject, None)
        else:
            self._states[job].due[subject] = at
            self._changed.fire()

    def has_due(self, job: Job) -> bool:
        return bool(self._states[job].due)

    def pause(self, seconds: float, *jobs: Job) -> None:
        for state in map(self._states.__getitem__, jobs):
            state.paused_until = max(state.paused_until, anyio.current_time() + seconds)

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            await repeat("scheduling requests to GitHub", partial(self._start_next, tasks))

    async def _start_next(self, tasks: TaskGroup) -> None:
        changed, states = self._changed.next(), self._states.values()
        if min(state.due_at() for state in states) <= anyio.current_time():
            with suppress(MinerdError):  # The job will hit the same error, and report it.
                await self._github.token(Priority.URGENT)  # Each token has a quota of its own.
        waits = {state: self._seconds_until_ready(state) for state in states}
        if not (ready := [state for state, wait in waits.items() if wait <= 0]):
            wait = max(min(waits.values()), 0.001)
            return await wait_at_most(changed, None if wait == math.inf else wait)
        state = min(ready, key=self._deadline)
        finished = anyio.Event()
        state.under_way, state.waiting_since = state.under_way + 1, math.inf
        self.pause(_RULES[state.job].gap * self.interval, state.job)
        tasks.start_soon(self._perform, state, self._take(state), finished)
        # The next job starts beside one that hangs. A batch is expected to be slow.
        await wait_at_most(finished, REQUEST_SECONDS if state.batch_size else HANG_SECONDS)

    def _seconds_until_ready(self, state: _JobState) -> float:
        now = anyio.current_time()
        if (wait := state.due_at() - now) > 0:
            state.waiting_since = math.inf
            return wait
        state.waiting_since = min(state.waiting_since, now)
        rule, points = _RULES[state.job], self._github.account.budgets[Resource.GRAPHQL]
        for_points = points.share_delay(Priority.ROUTINE) if rule.spares_points else 0
        return min(max(self._github.delay(rule.priority), for_points), RECHECK_SECONDS)

    def _deadline(self, state: _JobState) -> float:
        return state.waiting_since + _RULES[state.job].max_wait * self.interval

    def _take(self, state: _JobState) -> list[Hashable]:
        due, latest = state.due, anyio.current_time() + _EARLY_INTERVALS * self.interval
        size = state.batch_size() if state.batch_size else 1
        first = heapq.nsmallest(size, due, key=due.__getitem__)
        subjects = [subject for subject in first if due[subject] <= latest]
        for subject in subjects:
            del due[subject]
        return subjects

    async def _perform(
        self, state: _JobState, subjects: list[Hashable], finished: anyio.Event
    ) -> None:
        try:
            await state.handler(state.job, subjects)
        except Exception as error:
            state.failure_log.failed(error)
            self.pause(self.interval, state.job)
            for subject in subjects:
                state.due.setdefault(subject, anyio.current_time())
        else:
            state.failure_log.succeeded()
        state.under_way -= 1
        finished.set()
        self._changed.fire()
