"""Polls the watched pull requests: running CI often, settled ones seldom."""

import logging
import random
from dataclasses import dataclass

import anyio
from anyio.abc import TaskGroup

from minerctl import MinerdError
from minerd.github.client import may_pass
from minerd.github.quota import Quota
from minerd.host.clock import Clock
from minerd.pulls.poller import Poller
from minerd.sqlite.database import Database
from minerd.stores import watches
from minerd.stores.watches import Pr
from minerd.tasks.wakeup import wait_at_most

log = logging.getLogger(__name__)

AT_ONCE = 3
_SETTLED_SECONDS = 110
_SECONDS_PER_PR = 0.53
"""With 1,000 PRs a round takes under nine minutes: no ten-minute CI run passes unseen."""
_LONGEST_SECONDS = 25 * 60
_STUCK_SECONDS = 2 * 3600
_JITTER = 0.1


def settled_interval(watched: int, poll_interval: float) -> float:
    return max(
        poll_interval, min(max(_SETTLED_SECONDS, watched * _SECONDS_PER_PR), _LONGEST_SECONDS)
    )


@dataclass(eq=False)
class _Turn:
    pr: Pr
    due: float
    interval: float
    changed_at: float
    running: bool = False
    """Whether its CI is running, which puts it ahead of the settled ones."""
    failing: bool = False


class Watcher:
    def __init__(
        self, ledger: Database, poller: Poller, quota: Quota, clock: Clock, poll_interval: float
    ) -> None:
        self._ledger = ledger
        self._poller = poller
        self._quota = quota
        self._clock = clock
        self._poll_interval = poll_interval
        self._turns: dict[Pr, _Turn] = {}
        self._busy: set[_Turn] = set()
        self._wakeup = poller.list_changed
        self._troubled_repos: set[str] = set()
        self._loaded: int | None = None

    def __len__(self) -> int:
        return len(self._turns)

    async def run(self) -> None:
        async with anyio.create_task_group() as polls:
            while True:
                woken = self._wakeup.next()
                try:
                    await self._load()
                except MinerdError:  # The lookout reports a failing store.
                    await anyio.sleep(1)
                    continue
                await wait_at_most(woken, self._start_due(polls))

    async def _load(self) -> None:
        version = self._poller.list_version
        if version == self._loaded:
            return
        listed = [watch for watch in await self._ledger.read(watches.listed) if watch.watched]
        self._loaded = version
        now, wall = anyio.current_time(), self._clock.now()
        longest = settled_interval(len(listed), self._poll_interval)
        turns = {}
        for watch in listed:
            left = min(max(((watch.next_poll_at or wall) - wall) / 1000, 0), longest)
            interval = ((watch.next_poll_at or 0) - (watch.polled_at or 0)) / 1000
            fresh = _Turn(
                watch.pr, now + left, min(max(interval, self._poll_interval), longest), now
            )
            fresh.running = watch.polled_at is not None and interval <= self._poll_interval
            turn = turns[watch.pr.key] = self._turns.get(watch.pr.key, fresh)
            # A person's poll may have found a change. A failure writes no time, so leaves it old.
            if watch.error is None:
                turn.due = min(turn.due, fresh.due)
        self._turns = turns

    def _start_due(self, polls: TaskGroup) -> float | None:
        """Start what may start. Gives the seconds until it is worth looking again."""
        while len(self._busy) < AT_ONCE:
            now = anyio.current_time()
            # Failing PRs share one slot, so that their time-outs delay no others.
            slot_taken = any(turn.failing for turn in self._busy)
            idle = [
                t
                for t in self._turns.values()
                if not (t in self._busy or (t.failing and slot_taken))
            ]
            if not idle:
                return None
            due = [turn for turn in idle if turn.due <= now]
            turn = min(due, key=self._precedence) if due else min(idle, key=lambda t: t.due)
            wait = max(turn.due - now, self._quota.background_delay(turn.running, turn.failing))
            if wait > 0:
                return min(max(wait, 0.01), self._poll_interval / 4 + 1)
            self._busy.add(turn)
            polls.start_soon(self._poll, turn)
        return None

    def _precedence(self, turn: _Turn) -> tuple[bool, bool, bool, float]:
        """Repositories whose last poll met an outage go last, and running CI goes first."""
        troubled = bool(self._troubled_repos) and turn.pr.key.repo in self._troubled_repos
        # But not for ever: on a list that uses the whole quota, something else is always due.
        troubled = troubled and anyio.current_time() - turn.due < _SETTLED_SECONDS
        return troubled, troubled and turn.failing, not turn.running, turn.due

    async def _poll(self, turn: _Turn) -> None:
        crowded = len(self._turns) * _SECONDS_PER_PR > _SETTLED_SECONDS
        try:
            await self._poller.poll_in_background(
                turn.pr,
                crowded and not turn.running,
                lambda running, changed: self._plan(turn, running, changed),
            )
            turn.failing = False
            self._troubled_repos.discard(turn.pr.key.repo)
        except Exception as error:
            if not isinstance(error, MinerdError):
                log.exception("polling %s failed", turn.pr)
            if not turn.failing:
                turn.interval = self._poll_interval / 2
            turn.failing = True
            if isinstance(error, MinerdError) and may_pass(error):
                self._troubled_repos.add(turn.pr.key.repo)
            self._plan(turn, running=False, changed=False)
            if isinstance(error, MinerdError) and error.kind == "rate_limited":
                turn.due = anyio.current_time()  # The shared pause holds it back.
        finally:
            self._busy.remove(turn)
            self._wakeup.fire()

    def _plan(self, turn: _Turn, running: bool, changed: bool) -> float:
        """Set a PR's next turn, and give the seconds until then."""
        now = anyio.current_time()
        if changed:
            turn.changed_at = now
        turn.running = running and now - turn.changed_at < _STUCK_SECONDS
        longest = settled_interval(len(self._turns), self._poll_interval)
        before = self._poll_interval if changed else turn.interval
        turn.interval = self._poll_interval if turn.running else min(before * 2, longest)
        seconds = turn.interval * (1 - _JITTER * random.random())
        turn.due = now + seconds
        return seconds
