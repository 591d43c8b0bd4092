"""The sweep asks GraphQL which watched pull requests have changed. It makes no verdicts.

The scheduler hands it batches of entries, for change probes or for a mergeability query, and the
answers update those entries.
"""

from functools import partial

import anyio

from minerctl import MinerdError
from minerd.github.client import GitHub
from minerd.github.errors import GitHubError
from minerd.github.graphql import Batch, BatchSize
from minerd.github.probes import (
    CHANGE_PROBES,
    MERGEABILITY,
    THOROUGH_PROBES,
    ChangeProbe,
    MergeSummary,
)
from minerd.github.quota import Resource
from minerd.github.slots import Priority
from minerd.pulls.schedule import PROBES, Schedule, ScheduleEntry
from minerd.pulls.scheduler import Job, Scheduler
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores.events import watches
from minerd.stores.events.watches import Pr
from minerd.tasks.background import FailureLog

_MERGEABILITY_INTERVALS, _UNRESOLVED_THREAD_INTERVALS = 60, 10
_MERGEABILITY_BATCH = 50
_UNKNOWN_RETRIES = 2
_TOLERATED_FAILURES = 2
"""REST takes over after more failures in a row than this, as it costs far more than a retry."""


def _store_previews(tx: Tx, probes: dict[Pr, ChangeProbe]) -> None:
    """Let `status` show the state and title of pull requests that have no verdict yet."""
    for pr, probe in probes.items():
        if (watch := watches.get(tx, pr)) and watch.polled_at is None:
            state, title = probe.state.lower(), (probe.title or "").strip() or None
            watches.put(tx, pr, watch.url, state=state, title=title, branch=probe.head_ref_name)


class Sweep:
    def __init__(
        self, events: Database, github: GitHub, schedule: Schedule, scheduler: Scheduler
    ) -> None:
        self._events = events
        self._github = github
        self._schedule = schedule
        self._scheduler = scheduler
        self._interval = scheduler.interval
        self._probe_size, self._mergeability_size = BatchSize(), BatchSize(_MERGEABILITY_BATCH)
        self._failures = self._mergeability_failures = 0
        self._mergeability_error: GitHubError | None = None
        self._failure_log = FailureLog("the GraphQL sweep")
        self._why_stopped: str | None = None
        """Set while the sweep should be running but cannot."""
        for job in PROBES:
            scheduler.serve(job, self._run, lambda: self._probe_size.current)
        scheduler.serve(Job.MERGEABILITY, self._run, lambda: self._mergeability_size.current)

    def notice(self) -> str | None:
        if not self._schedule.wants_sweep:
            return None
        if self._why_stopped:
            return f"changes show later, since the GraphQL sweep has stopped: {self._why_stopped}"
        if self._mergeability_error and self._mergeability_failures > _TOLERATED_FAILURES:
            return (
                f"new conflicts show later, since a query fails: {self._mergeability_error.detail}"
            )
        return None

    async def _run(self, job: Job, entries: list[ScheduleEntry]) -> None:
        try:
            wait = await self._send(job, entries)
        except Exception as error:
            wait = self._note_failure(error)
        if wait > 0:
            self._scheduler.pause(wait, *PROBES, Job.MERGEABILITY)
        for entry in entries:
            self._schedule.reschedule(entry)

    async def _send(self, job: Job, entries: list[ScheduleEntry]) -> float:
        """Send the batch if GraphQL can be used. Return for how long the sweep has to pause."""
        github = self._github
        if (await github.token(Priority.URGENT)).value is None:
            self._stop(why=None)
            return self._interval
        if throttle := github.account.budgets[Resource.GRAPHQL].throttle():
            self._stop(f"it is {throttle}")
            return min(throttle.seconds, self._interval)
        if (delay := github.delay(Priority.URGENT, Resource.GRAPHQL)) > 0:
            return min(delay, self._interval)
        if job is Job.MERGEABILITY:
            await self._check_mergeability(entries)
        else:
            await self._probe(
                THOROUGH_PROBES if job is Job.URGENT_PROBE else CHANGE_PROBES, entries
            )
        return 0

    def _note_failure(self, error: Exception) -> float:
        self._failures += 1
        transient = isinstance(error, GitHubError) and error.transient
        if transient and self._failures <= _TOLERATED_FAILURES:
            return self._interval / 10
        self._failure_log.failed(error)
        self._stop(error.detail if isinstance(error, MinerdError) else "see the daemon's log")
        return self._schedule.probe_backoff(self._failures)

    def _stop(self, why: str | None) -> None:
        self._why_stopped, self._mergeability_failures = why, 0
        self._schedule.note_sweep(works=False)

    async def _probe(self, query: Batch[ChangeProbe], entries: list[ScheduleEntry]) -> None:
        session = self._github.session(Priority.URGENT)
        ids = [entry.probe.id for entry in entries if entry.probe]
        with self._probe_size.adapting(len(entries)):
            if len(ids) == len(entries):
                probes = await query.by_id(session, ids)
            else:
                named = [(entry.current_repo, entry.pr.number) for entry in entries]
                probes = await query.by_number(session, named)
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
        if probe is None:
            return
        if previous and probe.base != previous.base:
            entry.mergeability_due_at = min(entry.mergeability_due_at, now)
        entry.was_updated |= previous is not None and probe.updated_at != previous.updated_at
        if (polled := entry.polled_fingerprint) and polled.written is None:
            # Without this, an upgrade would poll every pull request at once.
            current = probe.fingerprint()
            entry.polled_fingerprint = current._replace(digest=polled.digest, passed=polled.passed)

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
