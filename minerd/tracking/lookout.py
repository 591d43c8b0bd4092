"""What this run of the daemon knows of one tracked repository, and its requests to REST."""

import anyio

from minerctl import MinerdError
from minerd.github.client import GitHub, Session
from minerd.github.errors import GitHubError
from minerd.stores.queue.followed import Seen
from minerd.stores.queue.tracks import Track
from minerd.tracking.issues import RepoIssues

# These are in poll intervals.
_LONGEST_RETRY, _LONGEST_MISS = 8, 120


def retry_at(failures: int, interval: float, most: int = _LONGEST_RETRY) -> float:
    """The next look after one failure, and twice as long after each further one."""
    intervals: int = min(2 ** min(failures - 1, 10), most)
    return anyio.current_time() + (intervals - 0.5) * interval


class Lookout:
    def __init__(self, track: Track, github: GitHub, interval: float) -> None:
        self.track = track
        self.issues = RepoIssues(github.api_url, track.repo)
        self._github = github
        self._interval = interval
        self.listed: dict[int, Seen] = {}
        self.looked_at: int | None = None
        self.error: MinerdError | None = None
        self.failing_since = self._failures = 0
        self._retry_at = 0.0
        self.misses: dict[int, tuple[int, float]] = {}
        """The issues that GitHub does not give: how often in a row, and when to ask again."""

    def note_failure(self, error: MinerdError) -> None:
        if self.error is None:
            self.failing_since = self._github.clock.now()
        self.error, self._failures = error, self._failures + 1
        # The client holds everything back in an outage. A refusal it would let us pay for again.
        if not (isinstance(error, GitHubError) and error.transient):
            self._retry_at = retry_at(self._failures, self._interval)

    def is_refused(self, number: int) -> bool:
        """Whether asking REST for it now would only cost another refusal."""
        return self.error is not None or anyio.current_time() < self.misses.get(number, (0, 0))[1]

    async def read_list(self, session: Session, me: str | None) -> bool:
        """Gives whether `listed` has changed. With no list to read, it settles any doubt."""
        if anyio.current_time() < self._retry_at:
            return False
        track, listed = self.track, None
        try:
            if track.queues:
                listed = await self.issues.matching(session, track.labels, track.assignee, me)
            elif not self.looked_at or self.error or self.misses or self._github.outage:
                await self.issues.probe(session)
        except GitHubError as error:
            self.note_failure(error)
            return False
        self.looked_at, self.error, self._failures = self._github.clock.now(), None, 0
        self.listed = self.listed if listed is None else listed
        return listed is not None

    async def read_one(self, session: Session, number: int, me: str | None) -> Seen | None:
        try:
            seen = await self.issues.one(session, number, me)
        except GitHubError as error:
            if error.transient:
                self.note_failure(error)
                return None
            seen = None
        if seen is None:
            misses = self.misses.get(number, (0, 0))[0] + 1
            self.misses[number] = misses, retry_at(misses, self._interval, _LONGEST_MISS)
        return seen
