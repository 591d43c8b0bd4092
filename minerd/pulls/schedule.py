"""When each watched pull request is polled next. Times are the event loop's, in seconds.

A poll is due when the sweep has seen a change, or when the entry's timer runs out. The timer is
short for a pull request that the sweep does not cover, and only a safety net for the others.
"""

import math
import random
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto

import anyio

from minerd.github.probes import ChangeProbe, Fingerprint, MergeSummary
from minerd.github.slots import Priority
from minerd.stores.events.facts import Facts
from minerd.stores.events.watches import Pr
from minerd.tasks.backoff import backoff
from minerd.tasks.wakeup import Wakeup

MAX_UNSWEPT = 10
"""With no more watched pull requests than this, REST alone is cheap enough."""
_SETTLED_SECONDS, _SECONDS_PER_PR, _LONGEST_SECONDS = 110, 0.53, 25 * 60
"""Without the sweep, the longest wait between polls grows with the list, within these bounds."""
_STUCK_SECONDS = 2 * 3600
_CLOSED_SECONDS = _NEWCOMER_SECONDS = 50 * 60
_CLOSED_INTERVALS = 100
_FOLLOWED_INTERVALS = 1.5
_COMPUTING_INTERVALS = 4
_RUNNING_NET_INTERVALS = 40
_MIN_NET_INTERVALS, _NET_INTERVALS_PER_PR = 20, 1.44
"""The safety net. With 1,000 pull requests, each is polled at least every twelve hours."""
_ROUTINE_PER_FIRST = 5
"""A first poll costs five counted requests, and a routine poll at most one."""


class PollKind(Enum):
    URGENT = auto()
    ROUTINE = auto()
    FIRST = auto()
    RETRY = auto()


_PRIORITY_OF = {
    PollKind.URGENT: Priority.URGENT,
    PollKind.ROUTINE: Priority.ROUTINE,
    PollKind.FIRST: Priority.ROUTINE,
    PollKind.RETRY: Priority.RETRY,
}


class _Rank(IntEnum):
    """The order of first polls."""

    NEEDS_ATTENTION = 0
    ACTIVE = 1
    QUIET = 2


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
    def __init__(self, poll_interval: float) -> None:
        self.interval = poll_interval
        self.closed_interval = min(poll_interval * _CLOSED_INTERVALS, _CLOSED_SECONDS)
        self.entries: dict[Pr, ScheduleEntry] = {}
        self.list_changed = Wakeup()
        self.due_changed = {priority: Wakeup() for priority in Priority}
        self._due: dict[PollKind, dict[ScheduleEntry, float]] = {kind: {} for kind in PollKind}
        """When each entry is due. A first poll is due at once, so its value is its rank."""
        self._tracked_repos: Collection[str] = ()
        self._sweep_works = True
        self._sweeping = self._first_probing = False
        self._failing_repos: set[str] = set()
        self._routine_in_a_row = 0
        self._newcomers: set[ScheduleEntry] = set()
        """Entries that have had their first poll while others still wait for theirs."""

    @property
    def is_crowded(self) -> bool:
        return len(self.entries) * _SECONDS_PER_PR > _SETTLED_SECONDS

    def is_swept(self, entry: ScheduleEntry) -> bool:
        return self._sweeping and entry.polled_fingerprint is not None and not entry.misses

    def is_followed(self, entry: ScheduleEntry) -> bool:
        """Whether a change to it can start a round, and so must be seen soon."""
        repos = (entry.pr.repo, entry.current_repo)
        return entry.is_linked and any(repo.lower() in self._tracked_repos for repo in repos)

    def set_tracked_repos(self, folded_names: Collection[str]) -> None:
        self._tracked_repos = folded_names
        self._reschedule_all()

    def note_sweep(self, works: bool | None = None) -> None:
        """Call this when the sweep starts or stops working, and when the list changes."""
        self._sweep_works = self._sweep_works if works is None else works
        sweeping = self._sweep_works and len(self.entries) > MAX_UNSWEPT
        if sweeping != self._sweeping:
            self._sweeping, self._first_probing = sweeping, False
            self._reschedule_all()

    def set_first_probing(self, under_way: bool) -> None:
        """While new pull requests are being probed, only those that need attention are polled."""
        if under_way != self._first_probing:
            self._first_probing = under_way
            self.due_changed[Priority.ROUTINE].fire()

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

    def _plan(self, entry: ScheduleEntry) -> tuple[PollKind, float]:
        if entry.failures:
            return PollKind.RETRY, entry.retry_at
        if entry.is_new or entry.facts is None:
            if entry.urgent_at < math.inf:
                return PollKind.URGENT, entry.urgent_at
            return PollKind.FIRST, math.inf if self._sweeping and entry.awaits_probe else entry.rank
        if entry.is_stale and self._sweeping:
            return PollKind.URGENT, entry.probed_at
        urgent = min(entry.urgent_at, entry.polled_at + self._urgent_wait(entry, entry.facts))
        routine = min(entry.routine_at, entry.polled_at + self._routine_wait(entry))
        if entry.closed_until is not None:
            routine = min(routine, entry.closed_until)
        return PollKind.URGENT if urgent < math.inf else PollKind.ROUTINE, min(urgent, routine)

    def _urgent_wait(self, entry: ScheduleEntry, facts: Facts) -> float:
        if entry.closed_until is not None:
            return math.inf
        # The sweep cannot see the end of a grace period, or a workflow between two of its jobs.
        probe = entry.probe if self.is_swept(entry) else None
        sweep_sees_ci = facts.unfinished and probe and probe.counts().pending
        quiet_for = entry.polled_at - entry.changed_at
        is_urgent = (
            (entry.is_running and not sweep_sees_ci)
            or (facts.computing and quiet_for < _COMPUTING_INTERVALS * self.interval)
            # Tracking acts on a linked pull request only after two polls agree.
            or (entry.is_linked and not facts.steady)
        )
        return self.interval * (1 - entry.jitter / 10) if is_urgent else math.inf

    def _routine_wait(self, entry: ScheduleEntry) -> float:
        if self.is_swept(entry):
            net = max(_MIN_NET_INTERVALS, len(self.entries) * _NET_INTERVALS_PER_PR)
            net = _RUNNING_NET_INTERVALS if entry.is_running else net
            net = max(net, _CLOSED_INTERVALS * 24) if entry.closed_until is not None else net
            return net * self.interval * (1 - entry.jitter / 2)
        if entry.closed_until is not None:
            return self.closed_interval
        if len(self.entries) <= MAX_UNSWEPT and self.is_followed(entry):
            return _FOLLOWED_INTERVALS * self.interval
        if entry in self._newcomers:
            return max(_NEWCOMER_SECONDS, self.interval)
        # Waiting for as long as it has been quiet doubles the wait each time.
        wait = min(max(entry.polled_at - entry.changed_at, self.interval), self._longest_wait())
        return wait * (1 - entry.jitter / 10)

    def reschedule(self, entry: ScheduleEntry) -> None:
        """Call this after changing an entry, or removing it from `entries`."""
        for due in self._due.values():
            due.pop(entry, None)
        if self.entries.get(entry.pr.key) is entry and not entry.is_polling:
            self._set_due(entry, *self._plan(entry))

    def _reschedule_all(self) -> None:
        for entry in self.entries.values():
            self.reschedule(entry)

    def _set_due(self, entry: ScheduleEntry, kind: PollKind, due_at: float) -> None:
        if due_at < math.inf:
            self._due[kind][entry] = due_at
            self.due_changed[_PRIORITY_OF[kind]].fire()

    def _seconds_until(self, kind: PollKind) -> float:
        earliest = min(self._due[kind].values(), default=math.inf)
        if kind is not PollKind.FIRST:
            return earliest - anyio.current_time()
        last_rank = _Rank.NEEDS_ATTENTION if self._first_probing else _Rank.QUIET
        return 0 if earliest <= last_rank else math.inf

    def seconds_until_due(self, priority: Priority) -> float:
        if priority is Priority.ROUTINE and self._newcomers and not self._due[PollKind.FIRST]:
            newcomers, self._newcomers = self._newcomers, set()
            for entry in sorted(newcomers, key=lambda entry: entry.pr):
                self.reschedule(entry)
        return min(self._seconds_until(kind) for kind in PollKind if _PRIORITY_OF[kind] is priority)

    def _next_kind(self, priority: Priority) -> PollKind:
        """First polls and routine polls share a priority, and alternate in a fixed ratio."""
        if priority is not Priority.ROUTINE:
            return PollKind.URGENT if priority is Priority.URGENT else PollKind.RETRY
        if self._seconds_until(PollKind.FIRST) <= 0 and (
            self._routine_in_a_row >= _ROUTINE_PER_FIRST
            or self._seconds_until(PollKind.ROUTINE) > 0
        ):
            self._routine_in_a_row = 0
            return PollKind.FIRST
        self._routine_in_a_row += 1
        return PollKind.ROUTINE

    def take(self, priority: Priority) -> ScheduleEntry | None:
        """Return the entry that has been due longest, and mark it as being polled."""
        while self.seconds_until_due(priority) <= 0:
            kind = self._next_kind(priority)
            due = self._due[kind]
            entry = min(due, key=due.__getitem__)
            del due[entry]
            if kind is not PollKind.RETRY and entry.pr.key.repo in self._failing_repos:
                self._set_due(entry, PollKind.RETRY, anyio.current_time())
                continue
            entry.is_polling = True
            if kind is PollKind.FIRST:
                self._newcomers.add(entry)
            return entry
        return None
