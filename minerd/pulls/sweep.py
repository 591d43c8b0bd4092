"""The sweep asks GraphQL which watched pull requests have changed. It makes no verdicts.

It sends one batch at a time: change probes for new pull requests first, and then mergeability
queries and change probes as each falls due. The answers update the schedule's entries.
"""

import heapq
import math
from collections.abc import Awaitable
from functools import partial
from typing import NamedTuple

import anyio

from minerctl import MinerdError
from minerd.github.client import GitHub
from minerd.github.errors import GitHubError
from minerd.github.graphql import BatchSize
from minerd.github.probes import CHANGE_PROBES, MERGEABILITY, ChangeProbe, MergeSummary
from minerd.github.quota import Resource
from minerd.github.slots import Priority
from minerd.pulls.schedule import MAX_UNSWEPT, Schedule, ScheduleEntry
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores.events import watches
from minerd.stores.events.watches import Pr
from minerd.tasks.background import FailureLog
from minerd.tasks.backoff import backoff
from minerd.tasks.wakeup import wait_at_most

_SETTLED_INTERVALS, _NEW_INTERVALS = 2, 10
_LONGEST_RETRY_INTERVALS = 20
_MERGEABILITY_INTERVALS, _UNRESOLVED_THREAD_INTERVALS = 60, 10
_MERGEABILITY_BATCH = 50
_UNKNOWN_RETRIES = 2
_TOLERATED_FAILURES = 2
"""REST takes over after more failures in a row than this, as it costs far more than a retry."""
_YIELD_SHARE = 0.5
"""After a batch, the sweep leaves the request slot free for this share of the batch's time."""


class _Candidate(NamedTuple):
    due_at: float
    period: float
    entry: ScheduleEntry


def _store_previews(tx: Tx, probes: dict[Pr, ChangeProbe]) -> None:
    """Let `status` show the state and title of pull requests that have no verdict yet."""
    for pr, probe in probes.items():
        if (watch := watches.get(tx, pr)) and watch.polled_at is None:
            state, title = probe.state.lower(), (probe.title or "").strip() or None
            watches.put(tx, pr, watch.url, state=state, title=title, branch=probe.head_ref_name)


class Sweep:
    def __init__(self, events: Database, github: GitHub, schedule: Schedule) -> None:
        self._events = events
        self._github = github
        self._schedule = schedule
        self._interval = schedule.interval
        self._probe_size, self._mergeability_size = BatchSize(), BatchSize(_MERGEABILITY_BATCH)
        self._probe_at = self._mergeability_at = -math.inf
        self._failures = self._mergeability_failures = 0
        self._mergeability_error: GitHubError | None = None
        self._failure_log = FailureLog("the GraphQL sweep")
        self._why_stopped: str | None = None
        """Set while the sweep should be running but cannot."""

    def notice(self) -> str | None:
        if self._why_stopped:
            return f"changes show later, since the GraphQL sweep has stopped: {self._why_stopped}"
        if (
            error := self._mergeability_error
        ) and self._mergeability_failures > _TOLERATED_FAILURES:
            return f"new conflicts show later, since a query fails: {error.detail}"
        return None

    async def step(self) -> None:
        list_changed = self._schedule.list_changed.next()
        if len(self._schedule.entries) <= MAX_UNSWEPT:
            self._stop(why=None, works=True)
            return await list_changed.wait()
        try:
            wait = await self._send_due_batch()
        except Exception as error:
            self._failures += 1
            self._probe_at = -math.inf
            transient = isinstance(error, GitHubError) and error.transient
            if transient and self._failures <= _TOLERATED_FAILURES:
                return await anyio.sleep(self._interval / 10)
            self._failure_log.failed(error)
            self._stop(error.detail if isinstance(error, MinerdError) else "see the daemon's log")
            return await anyio.sleep(self._backoff(self._failures))
        if wait > 0:
            await wait_at_most(list_changed, wait)

    def _backoff(self, failures: int) -> float:
        longest = self._interval * _LONGEST_RETRY_INTERVALS
        return backoff(failures, first=self._interval, longest=longest)

    def _stop(self, why: str | None, works: bool = False) -> None:
        self._why_stopped, self._mergeability_failures = why, 0
        for entry in self._schedule.entries.values():
            entry.probe = None
        self._schedule.note_sweep(works)

    async def _send_due_batch(self) -> float:
        """Send a batch if one is due, and return the seconds until the next."""
        github, schedule = self._github, self._schedule
        if (await github.token(Priority.URGENT)).value is None:
            self._stop(why=None)
            return self._interval
        if throttle := github.account.budgets[Resource.GRAPHQL].throttle():
            self._stop(f"it is {throttle}")
            return min(throttle.seconds, self._interval)
        now = anyio.current_time()
        if new := [entry for entry in schedule.entries.values() if entry.awaits_probe]:
            schedule.set_first_probing(self._why_stopped is None)
            await self._probe(new[: self._probe_size.current])
            self._probe_at = max(self._probe_at, now + self._interval / 10)
        elif self._mergeability_at <= min(now, self._probe_at) and (due := self._due_to_check(now)):
            self._mergeability_at = now + self._interval
            await self._run_then_yield(self._check_mergeability(due))
        elif self._probe_at <= now:
            schedule.set_first_probing(False)
            await self._run_then_yield(self._probe(self._due_to_probe(now)))
        else:
            schedule.set_first_probing(False)
            return self._probe_at - now
        return 0

    async def _run_then_yield(self, batch: Awaitable[None]) -> None:
        began = anyio.current_time()
        await batch
        self._schedule.set_first_probing(False)
        await anyio.sleep((anyio.current_time() - began) * _YIELD_SHARE)

    def _probe_period(self, entry: ScheduleEntry) -> float:
        if entry.closed_until is not None:
            return self._schedule.closed_interval
        if entry.misses:
            return self._backoff(entry.misses)
        if entry.is_new:
            return self._interval * _NEW_INTERVALS
        is_urgent = entry.is_running or self._schedule.is_followed(entry)
        return self._interval * (1 if is_urgent else _SETTLED_INTERVALS)

    def _due_to_probe(self, now: float) -> list[ScheduleEntry]:
        """Choose a full batch, and time the next one so that every entry keeps its period."""
        size, per_second, candidates = self._probe_size.current, 0.0, []
        for entry in self._schedule.entries.values():
            period = self._probe_period(entry)
            per_second += 1 / period
            may_go_early = not entry.misses and entry.closed_until is None
            if may_go_early or entry.probed_at + period <= now:
                candidates.append(_Candidate(entry.probed_at + period, period, entry))
        gap = min(size / per_second, self._interval)
        self._probe_at = max(self._probe_at + gap, now + gap / 2)
        candidates.sort(key=lambda candidate: (candidate.due_at, candidate.period))
        return [candidate.entry for candidate in candidates[:size]]

    async def _probe(self, entries: list[ScheduleEntry]) -> None:
        if not entries:
            return
        session = self._github.session(Priority.URGENT)
        ids = [entry.probe.id for entry in entries if entry.probe]
        with self._probe_size.adapting(len(entries)):
            if len(ids) == len(entries):
                probes = await CHANGE_PROBES.by_id(session, ids)
            else:
                named = [(entry.current_repo, entry.pr.number) for entry in entries]
                probes = await CHANGE_PROBES.by_number(session, named)
        self._failure_log.succeeded()
        self._failures, self._why_stopped = 0, None
        answers = list(zip(entries, probes, strict=True))
        if first := {entry.pr: probe for entry, probe in answers if probe and entry.awaits_probe}:
            await self._events.write(partial(_store_previews, probes=first))
        now = anyio.current_time()
        for entry, probe in answers:
            self._apply_probe(entry, probe, now)
        self._schedule.note_sweep(works=True)

    def _apply_probe(self, entry: ScheduleEntry, probe: ChangeProbe | None, now: float) -> None:
        previous, entry.probe, entry.probed_at = entry.probe, probe, now
        entry.misses = 0 if probe else entry.misses + 1
        if probe and previous:
            if probe == previous:
                return
            if probe.base != previous.base:
                entry.mergeability_due_at = min(entry.mergeability_due_at, now)
            entry.was_updated |= probe.updated_at != previous.updated_at
        self._schedule.reschedule(entry)

    def _due_to_check(self, now: float) -> list[ScheduleEntry]:
        due = (
            entry
            for entry in self._schedule.entries.values()
            if entry.mergeability_due_at <= now and entry.probe and entry.probe.state == "OPEN"
        )
        size = self._mergeability_size.current
        chosen = heapq.nsmallest(size, due, key=lambda entry: entry.mergeability_due_at)
        if not chosen:
            self._mergeability_at = now + self._interval / 2
        return chosen

    async def _check_mergeability(self, entries: list[ScheduleEntry]) -> None:
        """Look for what a change probe cannot show: a new conflict, or a resolved thread."""
        ids = [entry.probe.id for entry in entries if entry.probe]
        try:
            with self._mergeability_size.adapting(len(entries)):
                answers = await MERGEABILITY.by_id(self._github.session(Priority.URGENT), ids)
        except GitHubError as error:  # Change probes may still work, so the sweep goes on.
            self._mergeability_failures += 1
            self._mergeability_error = error
            return
        self._mergeability_failures = 0
        now = anyio.current_time()
        for entry, answer in zip(entries, answers, strict=True):
            summary = answer.summary() if answer else None
            if answer and summary is None and entry.unknown_answers < _UNKNOWN_RETRIES:
                entry.unknown_answers += 1  # Our query has made GitHub start computing it.
                continue
            has_threads = summary and summary.unresolved_threads
            intervals = _UNRESOLVED_THREAD_INTERVALS if has_threads else _MERGEABILITY_INTERVALS
            entry.unknown_answers, entry.mergeability_due_at = 0, now + intervals * self._interval
            if summary is not None:
                self._apply_mergeability(entry, summary, now)

    def _apply_mergeability(self, entry: ScheduleEntry, summary: MergeSummary, now: float) -> None:
        previous, entry.mergeability = entry.mergeability, summary
        facts = None if entry.is_new else entry.facts
        differs = facts is not None and summary != MergeSummary(facts.merge_state, facts.unresolved)
        # REST and GraphQL can disagree permanently, so poll again only after one of them changes.
        if differs and (summary != previous or entry.changed_at > entry.mergeability_read_at):
            if summary.state == "dirty" or entry.is_linked:
                entry.urgent_at = min(entry.urgent_at, now)
            else:
                entry.routine_at = now
        entry.mergeability_read_at = now
        self._schedule.reschedule(entry)
