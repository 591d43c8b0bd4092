"""The issue poller's in-memory state for one tracked repository, with its REST requests."""

from typing import NamedTuple

import anyio

from minerctl import MinerdError
from minerd.github.client import GitHub, Session
from minerd.github.errors import GitHubError
from minerd.stores.queue.followed import IssueSnapshot, Pace
from minerd.stores.queue.tracks import Track
from minerd.tasks.backoff import backoff
from minerd.tracking.issues import RepoIssues

_LONGEST_RETRY_INTERVALS, _LONGEST_MISS_INTERVALS = 8, 120


class _Miss(NamedTuple):
    in_a_row: int = 0
    retry_at: float = 0


def retry_at(failures: int, interval: float, longest: int = _LONGEST_RETRY_INTERVALS) -> float:
    """Return when to retry. It is half an interval early, so that the poll then due includes it."""
    wait = backoff(failures, first=interval, longest=longest * interval)
    return anyio.current_time() + wait - interval / 2


class PollState:
    def __init__(self, track: Track, github: GitHub, interval: float) -> None:
        self.track = track
        self.issues = RepoIssues(github.api_url, track.repo)
        self._github = github
        self._interval = interval
        self.listed: dict[int, IssueSnapshot] = {}
        self.polled_at: int | None = None
        self.error: MinerdError | None = None
        self.failing_since = self._failures = 0
        self._retry_at = 0.0
        self.misses: dict[int, _Miss] = {}
        """The issues that GitHub did not return when last asked."""
        self.paces: dict[int, Pace] = {}
        self.asked_at: dict[int, float] = {}
        self.unconfirmed: set[int] = set()
        """The issues that the first look after a start has yet to hear about."""

    def note_failure(self, error: MinerdError) -> None:
        if self.error is None:
            self.failing_since = self._github.clock.now()
        self.error, self._failures = error, self._failures + 1
        # The client backs off by itself in an outage, but would repeat a refused request.
        if not (isinstance(error, GitHubError) and error.transient):
            self._retry_at = retry_at(self._failures, self._interval)

    def is_backing_off(self, number: int) -> bool:
        """Whether a REST request for this issue would probably be refused again."""
        return (
            self.error is not None
            or anyio.current_time() < self.misses.get(number, _Miss()).retry_at
        )

    async def read_list(self, session: Session, me: str | None) -> bool:
        """Read the track's list, and return whether `listed` has to be compared again.

        A track with no list only checks that the repository is readable, when that is in doubt.
        """
        if anyio.current_time() < self._retry_at:
            return False
        track, listed = self.track, None
        try:
            if track.queues:
                listed = await self.issues.matching(session, track.labels, track.assignee, me)
            elif not self.polled_at or self.error or self.misses or self._github.outage:
                await self.issues.check_readable(session)
        except GitHubError as error:
            self.note_failure(error)
            return False
        had_failed = self.error is not None  # A poll that was requested meanwhile was dropped.
        self.polled_at, self.error, self._failures = self._github.clock.now(), None, 0
        self.listed = self.listed if listed is None else listed
        return listed is not None or (had_failed and track.queues)

    async def read_issue(
        self, session: Session, number: int, me: str | None
    ) -> IssueSnapshot | None:
        if self.is_backing_off(number):
            return None
        try:
            snapshot = await self.issues.get(session, number, me)
        except GitHubError as error:
            if error.transient:
                self.note_failure(error)
                return None
            snapshot = None
        if snapshot is None:
            misses = self.misses.get(number, _Miss()).in_a_row + 1
            self.misses[number] = _Miss(
                misses, retry_at(misses, self._interval, _LONGEST_MISS_INTERVALS)
            )
        return snapshot
