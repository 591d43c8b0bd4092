"""Asks GraphQL which of the watched pull requests have changed. It makes no verdicts."""

import heapq
import math
from collections.abc import Awaitable, Callable
from functools import partial

import anyio

from minerctl import MinerdError
from minerd.github.client import GitHub, minutes
from minerd.github.errors import GitHubError
from minerd.github.graphql import BatchSize, TooHeavy
from minerd.github.line import Priority
from minerd.github.quota import Resource
from minerd.github.sightings import MERGEABILITY, SIGHTINGS, Sighting
from minerd.pulls.schedule import MOST_UNSWEPT, Schedule, Turn
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores.events import watches
from minerd.stores.events.watches import Pr
from minerd.tasks.background import FailureLog
from minerd.tasks.wakeup import wait_at_most

# These are in poll intervals.
_SETTLED, _UNJUDGED = 2, 10
_LONGEST_RETRY = 20
_EXAMINE_EVERY, _EXAMINE_THREADS_EVERY = 60, 10

_MOST_EXAMINED = 50
_UNKNOWN_TRIES = 2
_FORGIVEN = 2
"""Failures in a row before REST takes over, which costs far more than another try."""
_REST = 0.5
"""After a batch, the line is left to others for this share of the time that it took."""


def _retry_intervals(failures: int) -> int:
    intervals: int = min(2 ** min(failures - 1, 10), _LONGEST_RETRY)
    return intervals


def _preview(tx: Tx, seen: list[tuple[Pr, Sighting]]) -> None:
    """Let `status` show something of those that have no verdict yet."""
    for pr, one in seen:
        if (watch := watches.get(tx, pr)) and watch.polled_at is None:
            title = (one.title or "").strip() or None
            columns = {"state": one.state.lower(), "title": title, "branch": one.head_ref_name}
            watches.put(tx, pr, watch.url, **columns)


class Sweep:
    def __init__(self, ledger: Database, github: GitHub, schedule: Schedule) -> None:
        self._ledger = ledger
        self._github = github
        self._schedule = schedule
        self._interval = schedule.interval
        self._sighting_size, self._examining_size = BatchSize(), BatchSize(_MOST_EXAMINED)
        self._sight_at = self._examine_at = -math.inf
        self._failures = self._examining_failures = 0
        self._examining_error: GitHubError | None = None
        self._complaints = FailureLog("the GraphQL sweep")
        self._trouble: str | None = None
        """Why REST is serving alone, if a token and a long list call for the sweep."""

    def notice(self) -> str | None:
        if self._trouble:
            return f"changes show later, since the GraphQL sweep has stopped: {self._trouble}"
        if self._examining_error and self._examining_failures > _FORGIVEN:
            return f"new conflicts show later, since a query fails: {self._examining_error.detail}"
        return None

    async def step(self) -> None:
        schedule = self._schedule
        grown = schedule.grown.next()
        if len(schedule.turns) <= MOST_UNSWEPT:
            self._stop(None, works=True)
            return await grown.wait()
        try:
            wait = await self._sweep()
        except Exception as error:
            self._failures += 1
            self._sight_at = -math.inf
            if isinstance(error, GitHubError) and error.may_pass and self._failures <= _FORGIVEN:
                return await anyio.sleep(self._interval / 10)
            self._complaints.failed(error)
            self._stop(error.detail if isinstance(error, MinerdError) else "see the daemon's log")
            return await anyio.sleep(self._interval * _retry_intervals(self._failures))
        if wait > 0:
            await wait_at_most(grown, wait)

    def _stop(self, trouble: str | None, works: bool = False) -> None:
        self._trouble, self._examining_failures = trouble, 0
        for turn in self._schedule.turns.values():
            turn.sighting = None
        self._schedule.note_sweep(works)

    async def _sweep(self) -> float:
        """Send the batch that is due, if one is. Gives the seconds until the next."""
        github, schedule = self._github, self._schedule
        if (await github.token(Priority.URGENT)).value is None:
            self._stop(None)
            return self._interval
        if held := github.account.of[Resource.GRAPHQL].why_held():
            self._stop(f"it is paused for {minutes(held[0])}: {held[1]}")
            return min(held[0], self._interval)
        now = anyio.current_time()
        if unseen := [turn for turn in schedule.turns.values() if turn.is_unseen]:
            schedule.note_survey(under_way=self._trouble is None)
            await self._sight(unseen[: self._sighting_size.now])
            self._sight_at = max(self._sight_at, now + self._interval / 10)
        elif self._examine_at <= min(now, self._sight_at) and (due := self._to_examine(now)):
            self._examine_at = now + self._interval
            await self._then_rest(partial(self._examine, due))
        elif self._sight_at <= now:
            schedule.note_survey(under_way=False)
            await self._then_rest(partial(self._sight, self._to_sight(now)))
        else:
            schedule.note_survey(under_way=False)
            return self._sight_at - now
        return 0

    async def _then_rest(self, batch: Callable[[], Awaitable[None]]) -> None:
        began = anyio.current_time()
        await batch()
        self._schedule.note_survey(under_way=False)
        await anyio.sleep((anyio.current_time() - began) * _REST)

    def _to_sight(self, now: float) -> list[Turn]:
        """The next batch. Batches are always full, and spaced so that each PR gets its period."""
        interval, size = self._interval, self._sighting_size.now
        per_second, candidates = 0.0, []
        for place, turn in enumerate(self._schedule.turns.values()):
            seldom = turn.misses or turn.closed_until is not None
            if turn.closed_until is not None:
                period = self._schedule.closed_interval
            elif turn.misses:
                period = interval * _retry_intervals(turn.misses)
            elif turn.is_new:
                period = interval * _UNJUDGED
            else:
                pressing = turn.is_running or self._schedule.is_followed(turn)
                period = interval if pressing else interval * _SETTLED
            per_second += 1 / period
            if not seldom or turn.sighted + period <= now:
                candidates.append((turn.sighted + period, period, place, turn))
        gap = min(size / per_second, interval)
        self._sight_at = max(self._sight_at + gap, now + gap / 2)
        return [entry[-1] for entry in heapq.nsmallest(size, candidates)]

    async def _sight(self, turns: list[Turn]) -> None:
        if not turns:
            return
        session = self._github.session(Priority.URGENT)
        ids = [turn.sighting.id for turn in turns if turn.sighting]
        try:
            if len(ids) == len(turns):
                found = await SIGHTINGS.by_id(session, ids)
            else:
                found = await SIGHTINGS.by_number(session, [(t.name, t.pr.number) for t in turns])
        except TooHeavy:
            self._sighting_size.shrink(len(turns))
            raise
        self._complaints.succeeded()
        self._sighting_size.note_success()
        self._failures, self._trouble = 0, None
        fresh = [(t.pr, one) for t, one in zip(turns, found, strict=True) if one and t.is_unseen]
        if fresh:
            await self._ledger.write(partial(_preview, seen=fresh))
        now = anyio.current_time()
        for turn, sighting in zip(turns, found, strict=True):
            self._note(turn, sighting, now)
        self._schedule.note_sweep(works=True)

    def _note(self, turn: Turn, sighting: Sighting | None, now: float) -> None:
        last, turn.sighting, turn.sighted = turn.sighting, sighting, now
        turn.misses = 0 if sighting else turn.misses + 1
        if sighting is not None and sighting == last:
            return
        if sighting and last and sighting.base != last.base:
            turn.examine_at = min(turn.examine_at, now)
        turn.is_stirring |= bool(sighting and last and sighting.updated_at != last.updated_at)
        self._schedule.place(turn)

    def _to_examine(self, now: float) -> list[Turn]:
        due = (
            turn
            for turn in self._schedule.turns.values()
            if turn.examine_at <= now and turn.sighting and turn.sighting.state == "OPEN"
        )
        chosen = heapq.nsmallest(self._examining_size.now, due, key=lambda turn: turn.examine_at)
        if not chosen:
            self._examine_at = now + self._interval / 2
        return chosen

    async def _examine(self, turns: list[Turn]) -> None:
        """A push to the base, or a resolved thread, leaves no mark on the pull request."""
        ids = [turn.sighting.id for turn in turns if turn.sighting]
        try:
            found = await MERGEABILITY.by_id(self._github.session(Priority.URGENT), ids)
        except GitHubError as error:  # The cheap query may work all the same.
            if isinstance(error, TooHeavy):
                self._examining_size.shrink(len(turns))
            self._examining_failures += 1
            self._examining_error = error
            return
        self._examining_failures = 0
        self._examining_size.note_success()
        now = anyio.current_time()
        for turn, one in zip(turns, found, strict=True):
            summary = one.summary() if one else None
            if one and summary is None and turn.unknowns < _UNKNOWN_TRIES:
                turn.unknowns += 1  # Being asked has set GitHub to work it out.
                continue
            every = _EXAMINE_THREADS_EVERY if summary and summary[1] else _EXAMINE_EVERY
            turn.unknowns, turn.examine_at = 0, now + every * self._interval
            if summary is not None:
                self._compare(turn, summary, now)

    def _compare(self, turn: Turn, summary: tuple[str, int], now: float) -> None:
        last, turn.mergeability = turn.mergeability, summary
        facts = None if turn.is_new else turn.facts
        differs = facts is not None and summary != (facts.merge_state, facts.unresolved)
        # The two APIs may disagree for good, so one poll has to do until either says otherwise.
        if differs and (summary != last or turn.changed > turn.examined):
            if summary[0] == "dirty" or turn.is_linked:
                turn.urgent_at = min(turn.urgent_at, now)
            else:
                turn.routine_at = now
        turn.examined = now
        self._schedule.place(turn)
