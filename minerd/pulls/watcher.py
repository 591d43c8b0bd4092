"""Keeps the schedule in step with the watch list, and makes the polls that fall due."""

import logging
import math
import random
from contextlib import suppress
from functools import partial

import anyio
import msgspec
from anyio.abc import TaskGroup

from minerctl import MinerdError
from minerd.github.client import GitHub
from minerd.github.errors import BadToken, GitHubError, RateLimited
from minerd.github.fetch import Depth, Hint
from minerd.github.line import Priority
from minerd.github.sightings import Fingerprint
from minerd.host.clock import DAY_MS
from minerd.pulls.poller import Poller
from minerd.pulls.recorder import Recorded, Recorder
from minerd.pulls.schedule import Schedule, Turn
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores.events import watches
from minerd.stores.events.facts import Facts
from minerd.stores.events.watches import ListChanged, Pr, Watch
from minerd.tasks.background import repeat
from minerd.tasks.wakeup import Wakeup, wait_at_most

log = logging.getLogger(__name__)

_HANDS = (Priority.URGENT, Priority.URGENT, Priority.ROUTINE, Priority.ROUTINE, Priority.RETRY)
"""Their requests still go one at a time. With two of a kind, a poll that hangs stops no other."""
_CLOSED_FOR_MS = 7 * DAY_MS


def _slim(facts: Facts | None) -> Facts | None:
    return facts and msgspec.structs.replace(facts, failures=[], requests=[], threads=[])


def _read(tx: Tx, only: set[Pr] | None) -> list[tuple[Watch, Facts | None]]:
    found = watches.wanted(tx) if only is None else [watches.get(tx, pr) for pr in sorted(only)]
    return [(one, _slim(watches.facts(tx, one.pr))) for one in found if one and one.wanted]


class Watcher:
    def __init__(
        self,
        ledger: Database,
        github: GitHub,
        poller: Poller,
        recorder: Recorder,
        schedule: Schedule,
    ) -> None:
        self._ledger = ledger
        self._github = github
        self._poller = poller
        self._recorder = recorder
        self._schedule = schedule
        self._unread: set[Pr | None] = {None}
        """Whose rows have changed since they were read. None stands for all."""
        self._list_changed = Wakeup()
        self._soon: dict[Pr, float] = {}
        ledger.subscribe(ListChanged, self._hear_of_list)
        ledger.subscribe(Recorded, self._hear_of_poll)

    def __len__(self) -> int:
        return sum(turn.closed_until is None for turn in self._schedule.turns.values())

    def start(self, tasks: TaskGroup) -> None:
        tasks.start_soon(repeat, "reading the watch list", self._follow_list)
        for priority in _HANDS:
            tasks.start_soon(repeat, "watching", partial(self._poll_next, priority))

    def poll_soon(self, pr: Pr, seconds: float = 0) -> None:
        """Have a poll of a watched pull request begin after this long, or as soon as it may."""
        if turn := self._schedule.turns.get(pr.key):
            turn.urgent_at = min(turn.urgent_at, anyio.current_time() + seconds)
            self._schedule.place(turn)
        else:  # The list may not have been read yet.
            self._soon[pr.key] = seconds

    def _hear_of_list(self, news: ListChanged) -> None:
        self._unread.add(news.pr and news.pr.key)
        self._list_changed.fire()

    def _hear_of_poll(self, news: Recorded) -> None:
        if turn := self._schedule.turns.get(news.pr.key):
            if turn.facts and news.facts.began_at < turn.facts.began_at:
                turn.urgent_at = anyio.current_time()  # A slow poll has replaced a later one.
            if turn.facts and not (news.facts.steady or news.facts.running):
                # Whether it can merge is worked out a little after the last check or review.
                turn.examine_at = min(
                    turn.examine_at, anyio.current_time() + self._schedule.interval
                )
            turn.is_new, turn.failures = False, 0
            self._note_facts(turn, _slim(news.facts), self._github.clock.now())
            self._schedule.place(turn)

    def _loop_time(self, ms: int) -> float:
        return anyio.current_time() - max(self._github.clock.now() - ms, 0) / 1000

    def _note_facts(self, turn: Turn, facts: Facts | None, polled_at: int | None) -> None:
        if facts is not None and polled_at is not None:
            turn.facts, turn.luck = facts, random.random()
            turn.polled, turn.changed = map(self._loop_time, (polled_at, facts.changed_at))

    async def _follow_list(self) -> None:
        woken = self._list_changed.next()
        if not self._unread:
            return await woken.wait()
        unread, self._unread = self._unread, set()
        try:
            await self._load(None if None in unread else {pr for pr in unread if pr})
        except BaseException:
            self._unread |= unread
            raise

    async def _load(self, only: set[Pr] | None) -> None:
        found = await self._ledger.read(partial(_read, only=only))
        schedule = self._schedule
        for key in (only or set(schedule.turns)) - {watch.pr.key for watch, _ in found}:
            if gone := schedule.turns.pop(key, None):
                schedule.place(gone)
        turns = [self._turn_of(watch, facts) for watch, facts in found]
        schedule.note_sweep()
        for turn in turns:
            schedule.place(turn)
        schedule.grown.fire()
        soon, self._soon = self._soon, {}
        for pr, seconds in soon.items():
            if pr in schedule.turns:
                self.poll_soon(pr, seconds)

    def _turn_of(self, watch: Watch, facts: Facts | None) -> Turn:
        if (turn := self._schedule.turns.get(watch.pr.key)) is None:
            turn = self._schedule.turns[watch.pr.key] = Turn(watch.pr, watch.repo)
            turn.covered = Fingerprint.parse(watch.fingerprint)
            self._note_facts(turn, facts, watch.polled_at)
        turn.name = watch.current_name or watch.repo
        turn.is_new = facts is None or watch.next_poll_at is not None
        turn.is_linked = watch.issue_number is not None
        closed_at = watch.closed_at
        turn.closed_until = closed_at and self._loop_time(closed_at) + _CLOSED_FOR_MS / 1000
        return turn

    async def _poll_next(self, priority: Priority) -> None:
        schedule = self._schedule
        woken = schedule.changed[priority].next()
        if (wait := schedule.wait(priority)) > 0:
            return await wait_at_most(woken, None if wait == math.inf else max(wait, 0.001))
        with suppress(MinerdError):  # The poll meets it again, and records it.
            await self._github.ready(priority)
        if turn := schedule.take(priority):
            try:
                await self._try_poll(turn, priority)
            finally:
                turn.busy = False
                schedule.place(turn)

    async def _try_poll(self, turn: Turn, priority: Priority) -> None:
        now, asked = anyio.current_time(), (turn.urgent_at, turn.routine_at)
        turn.urgent_at = turn.urgent_at if turn.urgent_at > now else math.inf
        turn.routine_at = math.inf
        try:
            await self._poll(turn, priority, was_asked=min(asked) <= now)
        except Exception as error:
            passing = isinstance(error, GitHubError) and error.may_pass
            if isinstance(error, RateLimited):  # The shared pause holds it back.
                turn.urgent_at, turn.routine_at = min(turn.urgent_at, asked[0]), asked[1]
            elif isinstance(error, BadToken):
                self._schedule.note_failure(turn, at_once=passing and not turn.failures)
            else:
                self._schedule.note_failure(turn, at_once=False)
                self._schedule.note_outage(turn, met=passing)
            if isinstance(error, MinerdError):
                await self._recorder.record_failure(turn.pr, error)
            else:
                log.exception("polling %s failed", turn.pr)
        else:
            turn.polled, turn.failures = anyio.current_time(), 0
            self._schedule.note_outage(turn, met=False)

    async def _poll(self, turn: Turn, priority: Priority, was_asked: bool) -> None:
        schedule, sighting, stale = self._schedule, turn.sighting, turn.is_stale
        covering = sighting.fingerprint() if sighting else turn.covered
        if turn.closed_until is not None:
            if turn.closed_until <= anyio.current_time():
                await self._ledger.write(lambda tx: watches.give_up_closed(tx, turn.pr))
                schedule.turns.pop(turn.pr.key, None)
                return
            if not turn.failures and await self._poller.is_still_closed(turn.pr, priority):
                turn.covered = covering
                return
        # A workflow that outlasts its jobs is the only thing left to wait for.
        only_workflows = turn.facts and turn.facts.running and not turn.facts.unfinished
        thorough = was_asked or stale or turn.is_new or turn.is_linked or only_workflows
        skim = schedule.is_crowded and not (thorough or schedule.is_swept(turn))
        hint = Hint(sighting.head_ref_oid, sighting.is_in_merge_queue) if sighting else None
        polled = await self._poller.look(
            turn.pr, priority, Depth.SKIM if skim else Depth.SAME_HEAD, hint
        )
        if not await self._recorder.record_in_background(
            turn.pr, polled, covering and str(covering)
        ):
            self._hear_of_list(ListChanged(turn.pr))  # Another program may have removed it.
        turn.covered, turn.is_new = covering, turn.is_new and turn.facts is None
        if stale and hint and (not polled.fetched.changed or polled.pull.head.sha != hint.head):
            self.poll_soon(turn.pr, schedule.interval)  # REST may lag behind GraphQL.
