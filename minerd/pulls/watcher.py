"""Keeps the schedule in step with the stored watch list, and runs the polls that fall due."""

import logging
import math
import random
from functools import partial

import anyio
import msgspec

from minerctl import MinerdError
from minerd.github.client import GitHub
from minerd.github.errors import BadToken, GitHubError, RateLimited
from minerd.github.fetch import Depth, ProbeHint
from minerd.github.probes import Fingerprint
from minerd.github.slots import Priority
from minerd.host.clock import DAY_MS
from minerd.pulls.poller import Poller
from minerd.pulls.recorder import PollRecorded, Recorder
from minerd.pulls.schedule import POLLS, Schedule, ScheduleEntry
from minerd.pulls.scheduler import Job, Scheduler, priority_of
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores.events import watches
from minerd.stores.events.facts import Facts
from minerd.stores.events.watches import ListChanged, Pr, Watch
from minerd.tasks.wakeup import Debouncer

log = logging.getLogger(__name__)

_CLOSED_FOR_MS = 7 * DAY_MS


def _without_lists(facts: Facts | None) -> Facts | None:
    """Drop the lists, which the schedule never reads, to save memory."""
    return facts and msgspec.structs.replace(
        facts, failures=[], change_requests=[], threads=[], words=[]
    )


def _read(tx: Tx, only: set[Pr] | None) -> list[tuple[Watch, Facts | None]]:
    found = watches.wanted(tx) if only is None else [watches.get(tx, pr) for pr in sorted(only)]
    return [
        (watch, _without_lists(watches.facts(tx, watch.pr)))
        for watch in found
        if watch and watch.wanted
    ]


class Watcher:
    def __init__(
        self,
        events: Database,
        github: GitHub,
        poller: Poller,
        recorder: Recorder,
        schedule: Schedule,
        scheduler: Scheduler,
    ) -> None:
        self._events = events
        self._github = github
        self._poller = poller
        self._recorder = recorder
        self._schedule = schedule
        self._reload_all = True
        self._to_reload: set[Pr] = set()
        self._list_changed = Debouncer(0)
        self._early_requests: dict[Pr, float] = {}
        """Calls to `poll_soon` for pull requests that the schedule does not hold yet."""
        events.subscribe(ListChanged, self._on_list_changed)
        events.subscribe(PollRecorded, self._on_poll_recorded)
        for job in POLLS:
            scheduler.serve(job, self._poll_due)

    def __len__(self) -> int:
        return sum(entry.closed_until is None for entry in self._schedule.entries.values())

    def poll_soon(self, pr: Pr, seconds: float = 0) -> None:
        """Request a poll of a watched pull request, to start no sooner than `seconds` from now."""
        if entry := self._schedule.entries.get(pr.key):
            self._schedule.poll_soon(entry, seconds)
        else:
            self._early_requests[pr.key] = seconds

    def _on_list_changed(self, event: ListChanged) -> None:
        if event.pr is None:
            self._reload_all = True
        else:
            self._to_reload.add(event.pr.key)
        self._list_changed.trigger()

    def _on_poll_recorded(self, event: PollRecorded) -> None:
        if entry := self._schedule.entries.get(event.pr.key):
            if entry.facts and event.facts.began_at < entry.facts.began_at:
                entry.urgent_at = anyio.current_time()  # A slow poll has replaced a later one.
            if entry.facts and not (event.facts.steady or event.facts.running):
                # GitHub computes mergeability a little after the last check or review.
                entry.mergeability_due_at = min(
                    entry.mergeability_due_at, anyio.current_time() + self._schedule.interval
                )
            entry.is_new, entry.failures = False, 0
            self._note_facts(entry, _without_lists(event.facts), self._github.clock.now())
            self._schedule.reschedule(entry)

    def _loop_time(self, ms: int) -> float:
        """Convert a past wall-clock time to the event loop's time."""
        return anyio.current_time() - max(self._github.clock.now() - ms, 0) / 1000

    def _note_facts(self, entry: ScheduleEntry, facts: Facts | None, polled_at: int | None) -> None:
        if facts is not None and polled_at is not None:
            entry.facts, entry.jitter = facts, random.random()
            entry.polled_at, entry.changed_at = map(self._loop_time, (polled_at, facts.changed_at))

    async def sync_list(self) -> None:
        if self._reload_all or self._to_reload:
            only = None if self._reload_all else self._to_reload
            self._reload_all, self._to_reload = False, set()
            try:
                await self._load(only)
            except Exception:
                self._reload_all = True
                raise
        await self._list_changed.wait()

    async def _load(self, only: set[Pr] | None) -> None:
        found = await self._events.read(partial(_read, only=only))
        schedule = self._schedule
        for key in (only or set(schedule.entries)) - {watch.pr.key for watch, _ in found}:
            if gone := schedule.entries.pop(key, None):
                schedule.reschedule(gone)
        entries = [self._entry_for(watch, facts) for watch, facts in found]
        schedule.note_sweep()
        for entry in entries:
            schedule.reschedule(entry)
        early, self._early_requests = self._early_requests, {}
        for pr, seconds in early.items():
            if pr in schedule.entries:
                self.poll_soon(pr, seconds)

    def _entry_for(self, watch: Watch, facts: Facts | None) -> ScheduleEntry:
        if (entry := self._schedule.entries.get(watch.pr.key)) is None:
            entry = self._schedule.entries[watch.pr.key] = ScheduleEntry(watch.pr, watch.repo)
            entry.polled_fingerprint = Fingerprint.parse(watch.fingerprint)
            self._note_facts(entry, facts, watch.polled_at)
        entry.current_repo = watch.current_name or watch.repo
        entry.is_new = facts is None or watch.next_poll_at is not None
        entry.is_linked = watch.issue_number is not None
        closed_at = watch.closed_at
        entry.closed_until = closed_at and self._loop_time(closed_at) + _CLOSED_FOR_MS / 1000
        return entry

    async def _poll_due(self, job: Job, entries: list[ScheduleEntry]) -> None:
        (entry,) = entries
        if self._schedule.begin_poll(entry, job):
            try:
                await self._try_poll(entry, priority_of(job))
            finally:
                entry.is_polling = False
                self._schedule.reschedule(entry)

    async def _try_poll(self, entry: ScheduleEntry, priority: Priority) -> None:
        now, urgent_at, routine_at = anyio.current_time(), entry.urgent_at, entry.routine_at
        entry.urgent_at = entry.urgent_at if entry.urgent_at > now else math.inf
        entry.routine_at = math.inf
        try:
            await self._poll(entry, priority, was_requested=min(urgent_at, routine_at) <= now)
        except Exception as error:
            transient = isinstance(error, GitHubError) and error.transient
            if isinstance(error, RateLimited):  # The budget's pause delays the retry.
                entry.urgent_at, entry.routine_at = min(entry.urgent_at, urgent_at), routine_at
            elif isinstance(error, BadToken):
                self._schedule.note_failure(entry, retry_at_once=transient and not entry.failures)
            else:
                self._schedule.note_failure(entry, retry_at_once=False)
                self._schedule.set_repo_failing(entry, failing=transient)
            if isinstance(error, MinerdError):
                await self._recorder.record_failure(entry.pr, error)
            else:
                log.exception("polling %s failed", entry.pr)
        else:
            entry.polled_at, entry.failures = anyio.current_time(), 0
            self._schedule.set_repo_failing(entry, failing=False)

    async def _poll(self, entry: ScheduleEntry, priority: Priority, was_requested: bool) -> None:
        schedule, probe, stale = self._schedule, entry.probe, entry.is_stale
        fingerprint = probe.fingerprint() if probe else entry.polled_fingerprint
        if entry.closed_until is not None:
            if entry.closed_until <= anyio.current_time():
                await self._events.write(lambda tx: watches.give_up_closed(tx, entry.pr))
                schedule.entries.pop(entry.pr.key, None)
                return
            if not entry.failures and await self._poller.is_still_closed(entry.pr, priority):
                entry.polled_fingerprint = fingerprint
                return
        # A skim does not read workflows, so it cannot see the last one finish.
        only_workflows = entry.facts and entry.facts.running and not entry.facts.unfinished
        thorough = was_requested or stale or entry.is_new or entry.is_linked or only_workflows
        skim = schedule.is_crowded and not (thorough or schedule.is_swept(entry))
        hint = ProbeHint(probe.head_ref_oid, probe.is_in_merge_queue) if probe else None
        report = await self._poller.poll(
            entry.pr, priority, Depth.SKIM if skim else Depth.SAME_HEAD, hint
        )
        if not await self._recorder.record_in_background(
            entry.pr, report, fingerprint and str(fingerprint)
        ):
            self._on_list_changed(ListChanged(entry.pr))  # Another program may have removed it.
        entry.polled_fingerprint, entry.is_new = fingerprint, entry.is_new and entry.facts is None
        if stale and hint and (not report.fetched.changed or report.pull.head.sha != hint.head):
            self.poll_soon(entry.pr, schedule.interval)  # REST may lag behind GraphQL.
