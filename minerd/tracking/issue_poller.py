"""Polls the issues of the tracked repositories once every poll interval.

A repository's list shows which issues are new or changed. A list can lag, and absence from it
proves nothing, so it only selects issues to ask about. The other followed issues are asked about in
rotation: first those that an agent works on or will start soon, then the longest waiting.
"""

import math
from itertools import filterfalse, islice

import anyio

from minerctl import MinerdError
from minerd.github.client import GitHub, Session
from minerd.github.errors import GitHubError
from minerd.github.graphql import BatchSize
from minerd.github.quota import Resource
from minerd.github.slots import Priority
from minerd.host.clock import DAY_MS
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores.names import Filter
from minerd.stores.queue import followed, pending
from minerd.stores.queue.followed import IssueSnapshot, Pace
from minerd.tasks.wakeup import wait_at_most
from minerd.tracking import holds, issues
from minerd.tracking.poll_state import PollState, retry_at
from minerd.tracking.reconciler import Reconciler, Ref, StepInput

_ROTATION_BATCHES = 3
"""The batches in one interval. At a point each, that is 360 points an hour by default."""
_REQUESTED_BATCHES = 6
_MAX_REST_REQUESTS = 20
_UPCOMING = 40
"""This many items at the front of the queue, over all tracks, are polled as urgent."""
_SHORT_WAIT_SECONDS = 3
_CLOSED_FOR_MS = 30 * DAY_MS
_CLOSED_EVERY_INTERVALS = 10


class IssuePoller:
    def __init__(
        self, queue: Database, github: GitHub, reconciler: Reconciler, interval: float
    ) -> None:
        self._queue = queue
        self._github = github
        self._reconciler = reconciler
        self._interval = interval
        self.poll_states: dict[str, PollState] = {}
        self._me: str | None = None
        self.graphql_error: MinerdError | None = None
        """Why GraphQL is not being used, if it has failed."""
        self._identity: str | None = None
        self._size = BatchSize(issues.BATCH_SIZE)
        self._graphql_failures = 0
        self._graphql_retry_at = self._due_at = -math.inf

    async def step(self) -> None:
        reconciler = self._reconciler
        woken = reconciler.poll_requested.next()
        if not self._sync_tracks():
            reconciler.to_poll_soon.clear()
            return await woken.wait()
        if (began := anyio.current_time()) >= self._due_at:
            self._due_at = began + self._interval
            await self._poll(routine=True)
            self._leave_room_for_pr_polls(began)
        elif reconciler.to_poll_soon:
            await self._poll(routine=False)
            await anyio.sleep(self._interval / 10)
        else:
            await wait_at_most(woken, self._due_at - began)

    def _leave_room_for_pr_polls(self, began: float) -> None:
        """Wait longer when quota is short, or issue polls could starve pull request polls."""
        github, routine = self._github, Priority.ROUTINE
        share = github.account.budgets[Resource.GRAPHQL].share
        for_points = share.delay(github.clock.uptime() / 1000, routine)
        if for_points or github.quota.request_delay(routine) or github.slots.delay(routine):
            now = anyio.current_time()
            pause = max(now - began, min(for_points, _SHORT_WAIT_SECONDS) + 1)
            self._due_at = max(self._due_at, now + pause)

    def _sync_tracks(self) -> bool:
        before, self.poll_states = self.poll_states, {}
        for repo, track in self._reconciler.tracks.items():
            poll_state = before.get(repo)
            if poll_state is None or poll_state.track != track:
                poll_state = PollState(track, self._github, self._interval)
                self._due_at = -math.inf
            self.poll_states[repo] = poll_state
        return bool(self.poll_states)

    def _session(self) -> Session:
        # Without a token even a 304 counts, and pull requests get the small quota first.
        has_token = self._github.last_token.value is not None
        return self._github.session(Priority.URGENT if has_token else Priority.ROUTINE)

    def _may_query(self, priority: Priority = Priority.URGENT) -> bool:
        github = self._github
        return (
            github.last_token.value is not None
            and anyio.current_time() >= self._graphql_retry_at
            and github.delay(priority, Resource.GRAPHQL) <= _SHORT_WAIT_SECONDS
        )

    async def _poll(self, routine: bool) -> None:
        reconciler = self._reconciler
        try:
            await self._identify()
        except MinerdError as error:
            for poll_state in self.poll_states.values():
                poll_state.note_failure(error)
            return await anyio.sleep(self._interval)
        began = self._github.clock.now()
        new: dict[Ref, IssueSnapshot] = {}
        if routine:
            for repo, poll_state in self.poll_states.items():
                if await poll_state.read_list(self._session(), self._me):
                    new |= await self._compare_list(repo, poll_state)
        # A new issue is asked about before it is queued, since it may have somebody else's PR.
        asked = sorted(reconciler.to_poll_soon, key=lambda ref: (ref in new, ref.number, ref.repo))
        await self._ask([ref for ref in asked if ref.repo in self.poll_states], _REQUESTED_BATCHES)
        await self._report(new)
        reconciler.to_poll_soon -= {ref for ref in asked if self._is_backing_off(ref)}
        if routine:
            await self._poll_in_rotation(began)

    async def _identify(self) -> None:
        token = await self._github.token(Priority.URGENT)
        if token.identity != self._identity or (token.value and self._me is None):
            self._me = await issues.own_login(self._session(), self._may_query())
            self._identity = token.identity
            for poll_state in self.poll_states.values():
                poll_state.issues.forget_list()

    async def _compare_list(self, repo: str, poll_state: PollState) -> dict[Ref, IssueSnapshot]:
        """Request a poll of each issue whose listing changed. Return those never queued before."""
        track, listed = poll_state.track, poll_state.listed
        try:
            known = await self._queue.read(lambda tx: followed.snapshots(tx, repo))
        except BaseException:
            poll_state.issues.forget_list()
            raise
        left = [
            n for n, snapshot in known.items() if n not in listed and holds.matches(snapshot, track)
        ]
        changed = [
            n
            for n, snapshot in listed.items()
            if holds.merged(known.get(n), snapshot) != known.get(n)
        ]
        for number in changed:
            poll_state.misses.pop(number, None)
        self._reconciler.to_poll_soon |= {Ref(repo, number) for number in (*left, *changed)}
        return {
            Ref(repo, number): snapshot
            for number, snapshot in listed.items()
            if number not in known
        }

    def _is_backing_off(self, ref: Ref) -> bool:
        poll_state = self.poll_states.get(ref.repo)
        return poll_state is None or poll_state.is_backing_off(ref.number)

    async def _poll_in_rotation(self, began: int) -> None:
        closed_since = began - _CLOSED_FOR_MS
        upcoming = max(_UPCOMING // len(self.poll_states), 1)
        places = {repo: Filter(repo, state.track.url) for repo, state in self.poll_states.items()}

        def read(tx: Tx) -> dict[Ref, Pace]:
            paces = {
                Ref(repo, number): pace
                for repo in places
                for pace in Pace
                for number in followed.with_pace(
                    tx, repo, pace, closed_since if pace is Pace.CLOSED else 0
                )
            }
            for repo, where in places.items():
                for item in pending.upcoming(tx, where, upcoming):
                    if (issue := item.issue) and Ref(repo, issue.number) in paces:
                        paces[Ref(repo, issue.number)] = Pace.URGENT
            return paces

        paces, polled_at = await self._queue.read(read), self._reconciler.polled_at
        now, by_rest = self._github.clock.now(), not self._may_query()
        # A time in the future means that the clock was set back.
        polled_at |= {ref: 0 for ref, at in polled_at.items() if at > now}
        if by_rest:  # A listed issue needs no request, since the list has all that REST can give.
            paces = {ref: pace for ref, pace in paces.items() if not self._is_backing_off(ref)}
            polled_at |= {
                ref: began for ref in paces if ref.number in self.poll_states[ref.repo].listed
            }
        waiting = [ref for ref in paces if polled_at.get(ref, 0) < began]
        size = _MAX_REST_REQUESTS // _ROTATION_BATCHES if by_rest else self._size.current
        closed_wait = _CLOSED_EVERY_INTERVALS * self._interval * 1000

        def due_at(ref: Ref) -> float:
            return polled_at.get(ref, 0) + (closed_wait if paces[ref] is Pace.CLOSED else 0)

        waiting.sort(key=due_at)
        urgent = (Pace.FIRST, Pace.URGENT)
        first = [ref for ref in waiting if paces[ref] in urgent][: size * (_ROTATION_BATCHES - 1)]
        # A closed issue that is not due is still included where a batch has room.
        due = sum(due_at(ref) < began for ref in waiting)
        batches = min(max(math.ceil(due / size), 1), _ROTATION_BATCHES)
        if not by_rest and not self._may_query(Priority.ROUTINE):
            batches = 1
        await self._ask(list(dict.fromkeys(first + waiting))[: batches * size], batches)

    async def _ask(self, refs: list[Ref], batches: int) -> None:
        """Ask about as many issues as the batches hold, falling back to REST."""
        unanswered: list[Ref] = []
        while refs and batches and self._may_query():
            batch, batches = refs[: self._size.current], batches - 1
            if (snapshots := await self._query_batch(batch)) is not None:
                refs = refs[len(batch) :]
                unanswered += [ref for ref in batch if ref not in snapshots]
                self._reconciler.polled_at |= dict.fromkeys(
                    filter(self._is_backing_off, batch), self._github.clock.now()
                )
                await self._report(snapshots, asked=True)
        if not self._may_query():
            readable = filterfalse(self._is_backing_off, refs)
            listed = {ref: self.poll_states[ref.repo].listed.get(ref.number) for ref in readable}
            await self._report(
                {ref: snapshot for ref, snapshot in listed.items() if snapshot}, asked=True
            )
            unanswered += [ref for ref, snapshot in listed.items() if snapshot is None]
        for ref in islice(filterfalse(self._is_backing_off, unanswered), _MAX_REST_REQUESTS):
            poll_state = self.poll_states[ref.repo]
            if snapshot := await poll_state.read_issue(self._session(), ref.number, self._me):
                await self._report({ref: snapshot}, asked=True)
            elif poll_state.error is None:
                self._reconciler.polled_at[ref] = self._github.clock.now()

    async def _query_batch(self, batch: list[Ref]) -> dict[Ref, IssueSnapshot] | None:
        named = [(self.poll_states[ref.repo].track.repo, ref.number) for ref in batch]
        size = self._size.current
        try:
            with self._size.adapting(len(batch)):
                snapshots = await issues.read_batch(self._session(), named, self._me)
        except GitHubError as error:
            # If the batch size has shrunk, the smaller batch is tried at once.
            if self._size.current >= min(size, len(batch)):
                self.graphql_error, self._graphql_failures = error, self._graphql_failures + 1
                self._graphql_retry_at = retry_at(self._graphql_failures, self._interval)
            return None
        self.graphql_error, self._graphql_failures = None, 0
        return {ref: snapshot for ref, snapshot in zip(batch, snapshots, strict=True) if snapshot}

    async def _report(self, snapshots: dict[Ref, IssueSnapshot], asked: bool = False) -> None:
        """Pass snapshots to the reconciler.

        One that was not `asked` for comes from the list, and is used only until the issue is asked
        for.
        """
        reconciler, now = self._reconciler, self._github.clock.now()
        if asked:
            reconciler.to_poll_soon -= snapshots.keys()
        else:
            snapshots = {
                ref: snapshot
                for ref, snapshot in snapshots.items()
                if ref in reconciler.to_poll_soon
            }
        try:
            await reconciler.apply_snapshots(
                [
                    StepInput(self.poll_states[ref.repo].track, ref, snapshots[ref])
                    for ref in snapshots
                ]
            )
        except BaseException:
            reconciler.to_poll_soon |= snapshots.keys()
            raise
        for ref in snapshots if asked else ():
            reconciler.polled_at[ref] = now
            self.poll_states[ref.repo].misses.pop(ref.number, None)
