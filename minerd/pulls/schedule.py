"""When each watched pull request is due for a poll, a change probe and a mergeability query.

A poll is due when the sweep has seen a change, or when the entry's timer runs out. The timer is
short for a pull request that the sweep does not cover, and only a safety net for the others.
"""

import math
import random
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import IntEnum

import anyio

from minerd.github.probes import ChangeProbe, Fingerprint, MergeSummary
from minerd.pulls.scheduler import AT_ONCE, NEVER, Job, Scheduler
from minerd.stores.events.facts import Facts
from minerd.stores.events.watches import Pr
from minerd.tasks.backoff import backoff

POLLS = (Job.URGENT_POLL, Job.ROUTINE_POLL, Job.FIRST_POLL, Job.RETRY_POLL)
PROBES = (Job.FIRST_PROBE, Job.URGENT_PROBE, Job.ROUTINE_PROBE)
_MAX_UNSWEPT = 10
"""With no more watched pull requests than this, REST alone is cheap enough."""
_SETTLED_SECONDS, _SECONDS_PER_PR, _LONGEST_SECONDS = 110, 0.53, 25 * 60
"""Without the sweep, the longest wait between polls grows with the list, within these bounds."""
_RUNNING_PER_INTERVAL = 3
"""Without the sweep, a long list polls this many with running CI in an interval.

More would use up the quota, and the new and the settled pull requests would never be polled.
"""
_STUCK_SECONDS = 2 * 3600
_CLOSED_SECONDS = _NEWCOMER_SECONDS = 50 * 60
_CLOSED_INTERVALS = 100
_FOLLOWED_INTERVALS = 1.5
_COMPUTING_INTERVALS = 4
_RUNNING_NET_INTERVALS = 40
_MIN_NET_INTERVALS, _NET_INTERVALS_PER_PR = 20, 1.44
"""The safety net. With 1,000 pull requests, each is polled at least every twelve hours."""
_ONE_POINT_PROBES = 49
"""Up to this many, all are probed as urgent, since one query for them costs one point."""
_NEW_PROBE_INTERVALS, _LONGEST_RETRY_INTERVALS = 10, 20


class _Rank(IntEnum):
    """The order of first polls. Each value serves as a due time that has long passed."""

    NEEDS_ATTENTION = -3
    ACTIVE = -2
    QUIET = -1


@dataclass(eq=False, slots=True)
class ScheduleEntry:
    pr: Pr
    current_repo: str
    """The repository's name on GitHub, which differs from `pr.repo` after a rename."""
    is_new: bool = True
    """Whether it has not been polled since it was watched or linked."""
    is_linked: bool = False
    closed_until: float | None = None
    """Set while it is closed. Until this time it is checked for having been reopened."""
    facts: Facts | None = None
    polled_at: float = -math.inf
    changed_at: float = -math.inf
    urgent_at: float = math.inf
    routine_at: float = math.inf
    """These two are the times for which a poll was requested, whatever the timer says."""
    newcomer_until: float = 0
    """Until this time its second poll waits for the first polls of the others."""
    failures: int = 0
    retry_at: float = 0
    is_polling: bool = False
    jitter: float = field(default_factory=random.random)
    # The sweep maintains the remaining fields.
    probe: ChangeProbe | None = None
    probed_at: float = -math.inf
    was_updated: bool = False
    """Whether its `updatedAt` has moved between two change probes."""
    misses: int = 0
    """How many change probes in a row gave no answer for it."""
    polled_fingerprint: Fingerprint | None = None
    """What the change probe showed when the last poll began."""
    mergeability: MergeSummary | None = None
    mergeability_due_at: float = 0
    mergeability_read_at: float = -math.inf
    unknown_answers: int = 0
    """How many times in a row GitHub was still computing its mergeability."""

    @property
    def is_running(self) -> bool:
        """Whether its CI is running, and has not been stuck for hours."""
        quiet_for = self.polled_at - self.changed_at
        return bool(self.facts and self.facts.running and quiet_for < _STUCK_SECONDS)

    @property
    def awaits_probe(self) -> bool:
        return self.is_new and self.probe is None and not self.misses

    @property
    def is_stale(self) -> bool:
        """Whether the sweep has seen a change since the last poll began."""
        if self.probe is None or self.polled_fingerprint is None:
            return False
        unfinished = self.facts.unfinished if self.facts else 0
        return self.probe.fingerprint().differs_from(self.polled_fingerprint, unfinished)

    @property
    def rank(self) -> _Rank:
        conflict = self.mergeability is not None and self.mergeability.state == "dirty"
        if self.is_linked or conflict or (self.probe and self.probe.needs_attention()):
            return _Rank.NEEDS_ATTENTION
        active = self.was_updated or (self.probe and self.probe.counts().pending)
        return _Rank.ACTIVE if active else _Rank.QUIET


class Schedule:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.interval = scheduler.interval
        self._closed_interval = min(self.interval * _CLOSED_INTERVALS, _CLOSED_SECONDS)
        self.entries: dict[Pr, ScheduleEntry] = {}
        self.crowded_repos: set[str] = set()
        """While a long list is not swept, the repositories that hold much of it."""
        self._tracked_repos: Collection[str] = ()
        self._sweep_works = True
        self.wants_sweep = self._sweeping = False
        self._failing_repos: set[str] = set()
        self._running: set[ScheduleEntry] = set()

    @property
    def is_crowded(self) -> bool:
        return len(self.entries) * _SECONDS_PER_PR > _SETTLED_SECONDS

    def is_swept(self, entry: ScheduleEntry) -> bool:
        return self._sweeping and entry.polled_fingerprint is not None and not entry.misses

    def _is_followed(self, entry: ScheduleEntry) -> bool:
        """Whether a change to it can start a round, and so must be seen soon."""
        repos = (entry.pr.repo, entry.current_repo)
        return entry.is_linked and any(repo.lower() in self._tracked_repos for repo in repos)

    def set_tracked_repos(self, folded_names: Collection[str]) -> None:
        self._tracked_repos = folded_names
        self._reschedule_all()

    def note_sweep(self, works: bool | None = None) -> None:
        """Call this when the sweep starts or stops working, and when the list changes."""
        self._sweep_works = self._sweep_works if works is None else works
        wanted = len(self.entries) > _MAX_UNSWEPT
        if (state := (wanted, wanted and self._sweep_works)) != (self.wants_sweep, self._sweeping):
            self.wants_sweep, self._sweeping = state
            for entry in self.entries.values() if not self._sweeping else ():
                entry.probe = None
            self._reschedule_all()
        unswept = self.entries if self.is_crowded and not self._sweeping else ()
        sizes = Counter(pr.repo for pr in unswept)
        crowded_repos = {repo for repo, size in sizes.items() if size > _MAX_UNSWEPT}
        for repo in sorted(crowded_repos - self.crowded_repos):
            self._scheduler.set_due(Job.PULL_LIST, repo, anyio.current_time())
        self.crowded_repos = crowded_repos

    def poll_soon(self, entry: ScheduleEntry, seconds: float = 0) -> None:
        entry.urgent_at = min(entry.urgent_at, anyio.current_time() + seconds)
        self.reschedule(entry)

    def begin_poll(self, entry: ScheduleEntry, job: Job) -> bool:
        """Mark an entry as being polled, unless its poll has to wait for others."""
        now = anyio.current_time()
        if job is not Job.RETRY_POLL and entry.pr.key.repo in self._failing_repos:
            self._scheduler.set_due(Job.RETRY_POLL, entry, now)
            return False
        is_newcomer = now < entry.newcomer_until and not (entry.is_linked or self.is_swept(entry))
        if job is Job.ROUTINE_POLL and is_newcomer and self._scheduler.has_due(Job.FIRST_POLL):
            self._scheduler.set_due(job, entry, now + self._longest_wait())
            return False
        entry.newcomer_until = now + _NEWCOMER_SECONDS if job is Job.FIRST_POLL else 0
        entry.is_polling = True
        self.reschedule(entry)
        return True

    def set_repo_failing(self, entry: ScheduleEntry, failing: bool) -> None:
        """Polls in a repository count as retries while its last poll met an outage."""
        repo = entry.pr.key.repo
        if failing:
            self._failing_repos.add(repo)
        elif repo in self._failing_repos:
            self._failing_repos.remove(repo)
            self._reschedule_all()

    def note_failure(self, entry: ScheduleEntry, retry_at_once: bool) -> None:
        entry.failures += 1
        wait = backoff(entry.failures, first=self.interval, longest=self._longest_wait())
        entry.retry_at = anyio.current_time() + (0 if retry_at_once else wait)

    def _longest_wait(self) -> float:
        settled = max(_SETTLED_SECONDS, len(self.entries) * _SECONDS_PER_PR)
        return max(self.interval, min(settled, _LONGEST_SECONDS))

    def _plan_poll(self, entry: ScheduleEntry) -> tuple[Job, float]:
        if entry.failures:
            return Job.RETRY_POLL, entry.retry_at
        if entry.is_new or entry.facts is None:
            if entry.urgent_at < math.inf:
                return Job.URGENT_POLL, entry.urgent_at
            return Job.FIRST_POLL, math.inf if self._sweeping and entry.awaits_probe else entry.rank
        if entry.is_stale and self._sweeping:
            return Job.URGENT_POLL, entry.probed_at
        urgent = min(entry.urgent_at, entry.polled_at + self._urgent_wait(entry, entry.facts))
        routine = min(entry.routine_at, entry.polled_at + self._routine_wait(entry))
        if entry.closed_until is not None:
            routine = min(routine, entry.closed_until)
        return Job.URGENT_POLL if urgent < math.inf else Job.ROUTINE_POLL, min(urgent, routine)

    def _urgent_wait(self, entry: ScheduleEntry, facts: Facts) -> float:
        if entry.closed_until is not None:
            return math.inf
        # The sweep cannot see the end of a grace period, or a workflow between two of its jobs.
        probe = entry.probe if self.is_swept(entry) else None
        sweep_sees_ci = facts.unfinished and probe and probe.counts().pending
        quiet_for = entry.polled_at - entry.changed_at
        wait = self.interval * (1 - entry.jitter / 10)
        # Tracking acts on a linked pull request only after two polls agree.
        if entry.is_linked and not facts.steady:
            return wait
        if entry.is_running and not sweep_sees_ci:
            is_rationed = self.is_crowded and not self._sweeping
            return wait * max(is_rationed * len(self._running) / _RUNNING_PER_INTERVAL, 1)
        is_computing = facts.computing and quiet_for < _COMPUTING_INTERVALS * self.interval
        return wait if is_computing else math.inf

    def _routine_wait(self, entry: ScheduleEntry) -> float:
        if self.is_swept(entry):
            net = max(_MIN_NET_INTERVALS, len(self.entries) * _NET_INTERVALS_PER_PR)
            net = _RUNNING_NET_INTERVALS if entry.is_running else net
            net = max(net, _CLOSED_INTERVALS * 24) if entry.closed_until is not None else net
            return net * self.interval * (1 - entry.jitter / 2)
        if entry.closed_until is not None:
            return self._closed_interval
        if len(self.entries) <= _MAX_UNSWEPT and self._is_followed(entry):
            return _FOLLOWED_INTERVALS * self.interval
        # Waiting for as long as it has been quiet doubles the wait each time.
        wait = min(max(entry.polled_at - entry.changed_at, self.interval), self._longest_wait())
        return wait * (1 - entry.jitter / 10)

    def probe_backoff(self, failures: int) -> float:
        longest = self.interval * _LONGEST_RETRY_INTERVALS
        return backoff(failures, first=self.interval, longest=longest)

    def _plan_probe(self, entry: ScheduleEntry) -> tuple[Job, float]:
        """In a long list the periods are longer than these, since the scheduler bounds the cost."""
        # After a restart, the entry may have waited for a whole rotation already.
        if entry.awaits_probe or entry.probed_at == -math.inf:
            return Job.FIRST_PROBE, AT_ONCE
        is_busy = entry.is_running or self._is_followed(entry)
        is_urgent = is_busy or len(self.entries) <= _ONE_POINT_PROBES
        period = self.interval
        if entry.closed_until is not None:
            period = self._closed_interval
        elif entry.misses:
            period = self.probe_backoff(entry.misses)
        elif entry.is_new:
            period = self.interval * _NEW_PROBE_INTERVALS
        return Job.URGENT_PROBE if is_urgent else Job.ROUTINE_PROBE, entry.probed_at + period

    def _plans(self, entry: ScheduleEntry) -> Iterator[tuple[Job, float]]:
        if not entry.is_polling:
            yield self._plan_poll(entry)
        if self.wants_sweep:
            yield self._plan_probe(entry)
        if entry.probe and entry.probe.state == "OPEN":
            yield Job.MERGEABILITY, entry.mergeability_due_at

    def reschedule(self, entry: ScheduleEntry) -> None:
        """Call this after changing an entry, or removing it from `entries`."""
        is_watched = self.entries.get(entry.pr.key) is entry
        if is_watched and entry.is_running:
            self._running.add(entry)
        else:
            self._running.discard(entry)
        due = dict(self._plans(entry)) if is_watched else {}
        for job in (*POLLS, *PROBES, Job.MERGEABILITY):
            self._scheduler.set_due(job, entry, due.get(job, NEVER))

    def _reschedule_all(self) -> None:
        for entry in self.entries.values():
            self.reschedule(entry)
