"""ManualPolls GitHub about tracked repositories, once a poll interval.

A repository's list shows which issues are new, and which have changed. But a list can lag, and
absence from it proves nothing, so it only says what to ask about. The rest take turns: first those
that an agent is on or about to start, then those that have waited longest.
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
from minerd.stores.queue import followed, lanes
from minerd.stores.queue.followed import Pace, Seen
from minerd.tasks.wakeup import wait_at_most
from minerd.tracking import holds, issues
from minerd.tracking.follower import Follower, Ref
from minerd.tracking.lookout import Lookout, retry_at

_BATCHES = 3
"""In an interval, at a point each: 360 an hour."""
_ASKED_BATCHES = 6
_BY_REST = 20
_UPCOMING = 40
_SHORT_WAIT_SECONDS = 3
_CLOSED_FOR_MS = 30 * DAY_MS
_CLOSED_EVERY_INTERVALS = 10


class Looker:
    def __init__(
        self, queue: Database, github: GitHub, follower: Follower, interval: float
    ) -> None:
        self._queue = queue
        self._github = github
        self._follower = follower
        self._interval = interval
        self.lookouts: dict[str, Lookout] = {}
        self._me: str | None = None
        self.graph_error: MinerdError | None = None
        """Why REST is serving alone."""
        self._identity: str | None = None
        self._size = BatchSize(issues.AT_ONCE)
        self._graph_failures = 0
        self._graph_at = self._due_at = -math.inf

    async def step(self) -> None:
        follower = self._follower
        woken = follower.wants_look.next()
        if not self._keep_up_with_tracks():
            follower.to_look_at.clear()
            return await woken.wait()
        if (began := anyio.current_time()) >= self._due_at:
            self._due_at = began + self._interval
            await self._look(routine=True)
            self._leave_room_for_polls(began)
        elif follower.to_look_at:
            await self._look(routine=False)
            await anyio.sleep(self._interval / 10)
        else:
            await wait_at_most(woken, self._due_at - began)

    def _leave_room_for_polls(self, began: float) -> None:
        """With a short interval or many tracks, looks could leave routine polls none at all."""
        github, routine = self._github, Priority.ROUTINE
        share = github.account.budgets[Resource.GRAPHQL].share
        for_points = share.delay(github.clock.uptime() / 1000, routine)
        if for_points or github.quota.request_delay(routine) or github.slots.delay(routine):
            now = anyio.current_time()
            pause = max(now - began, min(for_points, _SHORT_WAIT_SECONDS) + 1)
            self._due_at = max(self._due_at, now + pause)

    def _keep_up_with_tracks(self) -> bool:
        before, self.lookouts = self.lookouts, {}
        for repo, track in self._follower.tracks.items():
            lookout = before.get(repo)
            if lookout is None or lookout.track != track:
                lookout = Lookout(track, self._github, self._interval)
                self._due_at = -math.inf
            self.lookouts[repo] = lookout
        return bool(self.lookouts)

    def _session(self) -> Session:
        # Without a token even a 304 counts, and the little that there is goes to polls first.
        has_token = self._github.last_token.value is not None
        return self._github.session(Priority.URGENT if has_token else Priority.ROUTINE)

    def _may_query(self, priority: Priority = Priority.URGENT) -> bool:
        github = self._github
        return (
            github.last_token.value is not None
            and anyio.current_time() >= self._graph_at
            and github.delay(priority, Resource.GRAPHQL) <= _SHORT_WAIT_SECONDS
        )

    async def _look(self, routine: bool) -> None:
        follower = self._follower
        try:
            await self._identify()
        except MinerdError as error:
            for lookout in self.lookouts.values():
                lookout.note_failure(error)
            return await anyio.sleep(self._interval)
        began = self._github.clock.now()
        new: dict[Ref, Seen] = {}
        if routine:
            for repo, lookout in self.lookouts.items():
                if await lookout.read_list(self._session(), self._me):
                    new |= await self._compare_list(repo, lookout)
        # A new issue is asked about before it is queued, since it may have somebody else's PR.
        asked = sorted(follower.to_look_at, key=lambda ref: (ref in new, ref.number, ref.repo))
        await self._ask([ref for ref in asked if ref.repo in self.lookouts], _ASKED_BATCHES)
        await self._learn(new)
        follower.to_look_at -= {ref for ref in asked if self._is_refused(ref)}
        if routine:
            await self._take_turns(began)

    async def _identify(self) -> None:
        token = await self._github.token(Priority.URGENT)
        if token.identity != self._identity or (token.value and self._me is None):
            self._me = await issues.own_login(self._session(), self._may_query())
            self._identity = token.identity
            for lookout in self.lookouts.values():
                lookout.issues.forget_list()

    async def _compare_list(self, repo: str, lookout: Lookout) -> dict[Ref, Seen]:
        """Note what is to be asked about. Gives the issues that have never been queued."""
        track, listed = lookout.track, lookout.listed
        try:
            known = await self._queue.read(lambda tx: followed.sightings(tx, repo))
        except BaseException:
            lookout.issues.forget_list()
            raise
        left = [n for n, seen in known.items() if n not in listed and holds.matches(seen, track)]
        changed = [
            n for n, seen in listed.items() if holds.merged(known.get(n), seen) != known.get(n)
        ]
        for number in changed:
            lookout.misses.pop(number, None)
        self._follower.to_look_at |= {Ref(repo, number) for number in (*left, *changed)}
        return {Ref(repo, number): seen for number, seen in listed.items() if number not in known}

    def _is_refused(self, ref: Ref) -> bool:
        return ref.repo not in self.lookouts or self.lookouts[ref.repo].is_refused(ref.number)

    async def _take_turns(self, began: int) -> None:
        closed_since = began - _CLOSED_FOR_MS
        upcoming = max(_UPCOMING // len(self.lookouts), 1)
        places = {repo: Filter(repo, one.track.url) for repo, one in self.lookouts.items()}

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
                for item in lanes.upcoming(tx, where, upcoming):
                    if (issue := item.issue) and Ref(repo, issue.number) in paces:
                        paces[Ref(repo, issue.number)] = Pace.PRESSING
            return paces

        paces, looked_at = await self._queue.read(read), self._follower.looked_at
        now, by_rest = self._github.clock.now(), not self._may_query()
        # The clock was set back.
        looked_at |= {ref: 0 for ref, at in looked_at.items() if at > now}
        if by_rest:  # Its list has just said all that REST can.
            paces = {ref: pace for ref, pace in paces.items() if not self._is_refused(ref)}
            looked_at |= {r: began for r in paces if r.number in self.lookouts[r.repo].listed}
        waiting = [ref for ref in paces if looked_at.get(ref, 0) < began]
        size = _BY_REST // _BATCHES if by_rest else self._size.current
        rest = _CLOSED_EVERY_INTERVALS * self._interval * 1000

        def due_at(ref: Ref) -> float:
            return looked_at.get(ref, 0) + (rest if paces[ref] is Pace.CLOSED else 0)

        waiting.sort(key=due_at)
        urgent = (Pace.FIRST, Pace.PRESSING)
        first = [ref for ref in waiting if paces[ref] in urgent][: size * (_BATCHES - 1)]
        # A closed issue that is not due still goes where a batch has room.
        due = sum(due_at(ref) < began for ref in waiting)
        batches = min(max(math.ceil(due / size), 1), _BATCHES)
        if not by_rest and not self._may_query(Priority.ROUTINE):
            batches = 1
        await self._ask(list(dict.fromkeys(first + waiting))[: batches * size], batches)

    async def _ask(self, refs: list[Ref], batches: int) -> None:
        """Ask about as many of these as the batches hold, and by REST if GraphQL does not say."""
        unanswered: list[Ref] = []
        while refs and batches and self._may_query():
            batch, batches = refs[: self._size.current], batches - 1
            if (found := await self._sight(batch)) is not None:
                refs = refs[len(batch) :]
                unanswered += [ref for ref in batch if ref not in found]
                self._follower.looked_at |= dict.fromkeys(
                    filter(self._is_refused, batch), self._github.clock.now()
                )
                await self._learn(found, asked=True)
        if not self._may_query():
            readable = filterfalse(self._is_refused, refs)
            listed = {r: self.lookouts[r.repo].listed.get(r.number) for r in readable}
            await self._learn({ref: seen for ref, seen in listed.items() if seen}, asked=True)
            unanswered += [ref for ref, seen in listed.items() if seen is None]
        for ref in islice(filterfalse(self._is_refused, unanswered), _BY_REST):
            lookout = self.lookouts[ref.repo]
            if seen := await lookout.read_one(self._session(), ref.number, self._me):
                await self._learn({ref: seen}, asked=True)
            elif lookout.error is None:
                self._follower.looked_at[ref] = self._github.clock.now()

    async def _sight(self, batch: list[Ref]) -> dict[Ref, Seen] | None:
        named = [(self.lookouts[ref.repo].track.repo, ref.number) for ref in batch]
        size = self._size.current
        try:
            with self._size.adapting(len(batch)):
                found = await issues.sight(self._session(), named, self._me)
        except GitHubError as error:
            # If the batch size has shrunk, the smaller batch is tried at once.
            if self._size.current >= min(size, len(batch)):
                self.graph_error, self._graph_failures = error, self._graph_failures + 1
                self._graph_at = retry_at(self._graph_failures, self._interval)
            return None
        self.graph_error, self._graph_failures = None, 0
        return {ref: seen for ref, seen in zip(batch, found, strict=True) if seen}

    async def _learn(self, found: dict[Ref, Seen], asked: bool = False) -> None:
        """What was not `asked` for is from the list, and only stands in until it has been."""
        follower, now = self._follower, self._github.clock.now()
        if asked:
            follower.to_look_at -= found.keys()
        else:
            found = {ref: seen for ref, seen in found.items() if ref in follower.to_look_at}
        try:
            await follower.learn([(self.lookouts[r.repo].track, r, s) for r, s in found.items()])
        except BaseException:
            follower.to_look_at |= found.keys()
            raise
        for ref in found if asked else ():
            follower.looked_at[ref] = now
            self.lookouts[ref.repo].misses.pop(ref.number, None)
