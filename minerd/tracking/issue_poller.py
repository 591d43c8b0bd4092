"""Polls the issues of the tracked repositories, as jobs of the scheduler.

A repository's list shows which issues are new or changed. A list can lag, and absence from it
proves nothing, so it only selects issues to ask about. The other followed issues are asked about in
rotation, and most often those that an agent works on or will start soon.
"""

import math
from collections.abc import Iterable

import anyio

from minerctl import MinerdError
from minerd.github.client import GitHub, Session
from minerd.github.errors import GitHubError
from minerd.github.graphql import BatchSize
from minerd.github.quota import Resource
from minerd.github.slots import Priority
from minerd.host.clock import DAY_MS
from minerd.leasing.queue import Queue
from minerd.pulls.scheduler import AT_ONCE, NEVER, Job, Scheduler
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores.names import Filter
from minerd.stores.queue import followed, pending
from minerd.stores.queue.followed import IssueSnapshot, Pace
from minerd.stores.queue.tracks import Track
from minerd.tracking import holds, issues
from minerd.tracking.poll_state import PollState, retry_at
from minerd.tracking.reconciler import Reconciler
from minerd.tracking.step import Ref, StepInput

_ROTATION = (Job.URGENT_ISSUES, Job.ROUTINE_ISSUES)
_LISTS_AT_ONCE = _REST_BATCH = 5
_UPCOMING = 40
"""This many items at the front of the queue, over all tracks, are polled as urgent."""
_SHORT_WAIT_SECONDS = 3
_CLOSED_FOR_MS = 30 * DAY_MS
_CLOSED_EVERY_INTERVALS = 10


def _read_paces(tx: Tx, track: Track, upcoming: int, closed_since: int) -> dict[int, Pace]:
    paces: dict[int, Pace] = {
        number: Pace.URGENT if pace is Pace.FIRST else pace
        for pace in Pace
        for number in followed.with_pace(
            tx, track.repo, pace, closed_since if pace is Pace.CLOSED else 0
        )
    }
    for item in pending.upcoming(tx, Filter(track.repo, track.url), upcoming):
        if (issue := item.issue) and issue.number in paces:
            paces[issue.number] = Pace.URGENT
    return paces


class IssuePoller:
    def __init__(
        self,
        store: Database,
        queue: Queue,
        github: GitHub,
        reconciler: Reconciler,
        scheduler: Scheduler,
    ) -> None:
        self._store = store
        self._queue = queue
        self._github = github
        self._reconciler = reconciler
        self._scheduler = scheduler
        self._interval = scheduler.interval
        self.poll_states: dict[str, PollState] = {}
        self._me: str | None = None
        self.graphql_error: MinerdError | None = None
        """Why GraphQL is not being used, if it has failed."""
        self._identity: str | None = None
        self._size = BatchSize(issues.BATCH_SIZE)
        self._graphql_failures = 0
        self._graphql_retry_at = -math.inf
        scheduler.serve(Job.ISSUE_LIST, self._look_at_each, lambda: _LISTS_AT_ONCE)
        scheduler.serve(Job.REQUESTED_ISSUES, self._ask, lambda: self._size.current)
        for job in _ROTATION:
            scheduler.serve(job, self._ask, self._rotation_size)

    async def sync_tracks(self) -> None:
        """Schedule a look at each new track, and take the removed ones off the schedule."""
        adopted = self._reconciler.tracks_adopted.next()
        before, self.poll_states = self.poll_states, {}
        for repo, track in self._reconciler.tracks.items():
            state = before.pop(repo, None)
            if state is None or state.track != track:
                state = PollState(track, self._github, self._interval)
                self._scheduler.set_due(Job.ISSUE_LIST, repo, AT_ONCE)
            self.poll_states[repo] = state
        for repo, state in before.items():
            self._scheduler.set_due(Job.ISSUE_LIST, repo, NEVER)
            numbers, state.paces = state.paces, {}
            self._plan(repo, state, numbers)
        await self._queue.end_first_look(before)
        await adopted.wait()

    def _request(self, refs: Iterable[Ref], due_at: float) -> None:
        for ref in sorted(refs):
            self._scheduler.set_due(Job.REQUESTED_ISSUES, ref, due_at)

    def _session(self) -> Session:
        # Without a token even a 304 counts, and pull requests get the small quota first.
        has_token = self._github.last_token.value is not None
        return self._github.session(Priority.URGENT if has_token else Priority.ROUTINE)

    def _may_query(self) -> bool:
        github = self._github
        return (
            github.last_token.value is not None
            and anyio.current_time() >= self._graphql_retry_at
            and github.account.budgets[Resource.GRAPHQL].delay(Priority.URGENT)
            <= _SHORT_WAIT_SECONDS
        )

    def _rotation_size(self) -> int:
        return self._size.current if self._may_query() else _REST_BATCH

    async def _identify(self) -> bool:
        """Learn whose token this is. Return whether that has worked."""
        try:
            token = await self._github.token(Priority.URGENT)
            if token.identity != self._identity or (token.value and self._me is None):
                self._me = await issues.own_login(self._session(), self._may_query())
                self._identity = token.identity
                for state in self.poll_states.values():
                    state.issues.forget_list()
        except MinerdError as error:
            for state in self.poll_states.values():
                state.note_failure(error)
            self._scheduler.pause(self._interval, Job.ISSUE_LIST, Job.REQUESTED_ISSUES, *_ROTATION)
            return False
        return True

    async def _look_at_each(self, job: Job, repos: list[str]) -> None:
        for repo in repos:
            self._scheduler.set_due(job, repo, anyio.current_time() + self._interval)
        for repo in repos if await self._identify() else ():
            if state := self.poll_states.get(repo):
                await self._look(repo, state)

    async def _look(self, repo: str, state: PollState) -> None:
        """Read a track's list, request a poll of what has changed, and plan the rotation."""
        changed: set[int] = set()
        if await state.read_list(self._session(), self._me):
            changed = await self._compare_list(repo, state)
        upcoming = max(_UPCOMING // max(len(self.poll_states), 1), 1)
        closed_since = self._github.clock.now() - _CLOSED_FOR_MS
        paces = await self._store.read(
            lambda tx: _read_paces(tx, state.track, upcoming, closed_since)
        )
        if self.poll_states.get(repo) is not state:
            return
        before, state.paces = state.paces, paces
        self._plan(repo, state, before | paces)
        if repo in self._queue.awaiting_first_look and state.polled_at and not state.unconfirmed:
            # Only the list vouches for an issue, and it cannot show somebody else's pull request.
            state.unconfirmed = changed | {
                number
                for number, pace in paces.items()
                if pace is Pace.URGENT or (pace is Pace.ROUTINE and number not in state.listed)
            }
            self._request((Ref(repo, number) for number in state.unconfirmed), AT_ONCE)
            await self._queue.end_first_look([] if state.unconfirmed else [repo])

    async def _compare_list(self, repo: str, state: PollState) -> set[int]:
        """Request a poll of each issue whose listing has changed, and return the known ones."""
        track, listed = state.track, state.listed
        try:
            known = await self._store.read(lambda tx: followed.snapshots(tx, repo))
        except BaseException:
            state.issues.forget_list()
            raise
        changed = {
            number
            for number, snapshot in known.items()
            if number in listed and holds.merged(snapshot, listed[number]) != snapshot
        }
        new = listed.keys() - known.keys()
        for number in changed | new:
            state.misses.pop(number, None)
        changed |= {
            number
            for number, snapshot in known.items()
            if number not in listed and holds.matches(snapshot, track)
        }
        self._request((Ref(repo, number) for number in changed), AT_ONCE)
        # A new issue is queued only once it has been asked about, since it may have a pull request.
        self._request((Ref(repo, number) for number in new), anyio.current_time())
        return changed

    def _plan(self, repo: str, state: PollState, numbers: Iterable[int]) -> None:
        """Set when these issues are next asked about in rotation."""
        total = sum(len(other.paces) for other in self.poll_states.values())
        fit_one_batch, by_rest = total <= self._rotation_size(), not self._may_query()
        for number in numbers:
            ref, pace, due = Ref(repo, number), state.paces.get(number), {}
            if pace and by_rest and number in state.listed:  # The list has all that REST can give.
                self._reconciler.polled_at[ref] = state.polled_at or 0
            elif pace:
                pace = Pace.URGENT if fit_one_batch else pace
                intervals = _CLOSED_EVERY_INTERVALS if pace is Pace.CLOSED else 1
                job = Job.URGENT_ISSUES if pace is Pace.URGENT else Job.ROUTINE_ISSUES
                due[job] = state.asked_at.get(number, AT_ONCE) + intervals * self._interval
            for job in _ROTATION:
                self._scheduler.set_due(job, ref, due.get(job, NEVER))

    async def _ask(self, job: Job, refs: list[Ref]) -> None:
        """Ask about a batch of issues: by GraphQL if it works, and otherwise by REST."""
        began = anyio.current_time()
        states = {ref: self.poll_states[ref.repo] for ref in refs if ref.repo in self.poll_states}
        snapshots = await self._read_batch(states) if states and await self._identify() else None
        if snapshots is None:
            for ref in states:
                self._scheduler.set_due(job, ref, AT_ONCE)
            return
        await self._report(snapshots, states)
        for ref, state in states.items():
            if ref not in snapshots and (
                snapshot := await state.read_issue(self._session(), ref.number, self._me)
            ):
                await self._report({ref: snapshot}, states)
            state.asked_at[ref.number] = began
            if state.error is None:
                self._reconciler.polled_at[ref] = self._github.clock.now()
        for repo, state in {ref.repo: state for ref, state in states.items()}.items():
            numbers = [ref.number for ref in states if ref.repo == repo]
            if self.poll_states.get(repo) is state:
                self._plan(repo, state, numbers)
            if state.unconfirmed and state.error is None:
                state.unconfirmed.difference_update(numbers)
                await self._queue.end_first_look([] if state.unconfirmed else [repo])

    async def _read_batch(self, states: dict[Ref, PollState]) -> dict[Ref, IssueSnapshot] | None:
        """Return what GraphQL gives, or without it the lists. None means that a query failed."""
        if not self._may_query():
            return {
                ref: state.listed[ref.number]
                for ref, state in states.items()
                if ref.number in state.listed and not state.is_backing_off(ref.number)
            }
        named = [(state.track.repo, ref.number) for ref, state in states.items()]
        size = self._size.current
        try:
            with self._size.adapting(len(named)):
                snapshots = await issues.read_batch(self._session(), named, self._me)
        except GitHubError as error:
            # If the batch size has shrunk, the smaller batch is tried at once.
            if self._size.current >= min(size, len(named)):
                self.graphql_error, self._graphql_failures = error, self._graphql_failures + 1
                self._graphql_retry_at = retry_at(self._graphql_failures, self._interval)
            return None
        self.graphql_error, self._graphql_failures = None, 0
        return {ref: snapshot for ref, snapshot in zip(states, snapshots, strict=True) if snapshot}

    async def _report(
        self, snapshots: dict[Ref, IssueSnapshot], states: dict[Ref, PollState]
    ) -> None:
        inputs = [StepInput(states[ref].track, ref, snapshots[ref]) for ref in snapshots]
        await self._reconciler.apply_snapshots(inputs)
        for ref in snapshots:
            self._reconciler.polled_at[ref] = self._github.clock.now()
            states[ref].misses.pop(ref.number, None)
