"""When each watched pull request is next polled. Times are the event loop's, in seconds.

A poll is due when the sweep has seen a change, or when a timer runs out. The timer is short for a
pull request that the sweep cannot vouch for, and for the rest it is only a net.
"""

import heapq
import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

import anyio

from minerd.github.line import Priority
from minerd.github.sightings import Fingerprint, Sighting
from minerd.stores.events.facts import Facts
from minerd.stores.events.watches import Pr
from minerd.tasks.wakeup import Wakeup

MOST_UNSWEPT = 10
_SETTLED_SECONDS = 110
_SECONDS_PER_PR = 0.53
_LONGEST_SECONDS = 25 * 60
_STUCK_SECONDS = 2 * 3600
_CLOSED_SECONDS = _NEWCOMER_SECONDS = 50 * 60
# These are in poll intervals.
_CLOSED = 100
_FOLLOWED = 1.5
_RUNNING_NET = 40
_SHORTEST_NET, _NET_PER_PR = 20, 1.44
"""With 1,000 pull requests, each is read at least every twelve hours."""
_COMPUTING = 4
_ROUTINE_PER_FIRST = 5
"""A first look costs five counted requests, and a routine poll at most one."""


class PollLane(Enum):
    URGENT = auto()
    ROUTINE = auto()
    FIRST = auto()
    RETRY = auto()


@dataclass(eq=False, slots=True)
class Turn:
    pr: Pr
    name: str
    """What GitHub now calls its repository."""
    is_new: bool = True
    is_linked: bool = False
    closed_until: float | None = None
    """Set while it is closed, and looked at only in case it is reopened."""
    facts: Facts | None = None
    polled: float = -math.inf
    changed: float = -math.inf
    urgent_at: float = math.inf
    routine_at: float = math.inf
    """When a poll has been asked for, whatever the timer says."""
    failures: int = 0
    retry_at: float = 0
    busy: bool = False
    ticket: int = 0
    luck: float = field(default_factory=random.random)
    # The rest is the sweep's.
    sighting: Sighting | None = None
    sighted: float = -math.inf
    is_stirring: bool = False
    misses: int = 0
    """How often in a row GraphQL has not given it."""
    covered: Fingerprint | None = None
    """What the sweep had seen when the last poll began."""
    examine_at: float = 0
    examined: float = -math.inf
    unknowns: int = 0
    mergeability: tuple[str, int] | None = None

    @property
    def is_running(self) -> bool:
        return bool(
            self.facts and self.facts.running and self.polled - self.changed < _STUCK_SECONDS
        )

    @property
    def is_unseen(self) -> bool:
        return self.is_new and self.sighting is None and not self.misses

    @property
    def is_stale(self) -> bool:
        """Whether the sweep has seen something that the last poll did not."""
        if self.sighting is None or self.covered is None:
            return False
        unfinished = self.facts.unfinished if self.facts else 0
        return self.sighting.fingerprint().differs_from(self.covered, unfinished)

    @property
    def rank(self) -> int:
        """Among first looks: trouble, then running CI or a recent change, then the rest."""
        conflict = self.mergeability is not None and self.mergeability[0] == "dirty"
        if self.is_linked or conflict or (self.sighting and self.sighting.is_troubled()):
            return 0
        return 1 if self.is_stirring or (self.sighting and self.sighting.counts()[1]) else 2


class Schedule:
    def __init__(self, poll_interval: float) -> None:
        self.interval = poll_interval
        self.closed_interval = min(poll_interval * _CLOSED, _CLOSED_SECONDS)
        self.turns: dict[Pr, Turn] = {}
        self.is_tracked: Callable[[str], bool] = lambda repo: False
        self.grown = Wakeup()
        self.changed = {priority: Wakeup() for priority in Priority}
        self._heaps: dict[PollLane, list[tuple[float, int, Turn]]] = {lane: [] for lane in PollLane}
        self._tickets = itertools.count(1)
        self._sweep_works = True
        self._sweeping = self._surveying = False
        self._troubled_repos: set[str] = set()
        self._routine_in_a_row = 0
        self._newcomers: set[Turn] = set()
        """Those that have had their first look, while others still wait for theirs."""

    @property
    def is_crowded(self) -> bool:
        return len(self.turns) * _SECONDS_PER_PR > _SETTLED_SECONDS

    def is_swept(self, turn: Turn) -> bool:
        return self._sweeping and turn.covered is not None and not turn.misses

    def is_followed(self, turn: Turn) -> bool:
        """Whether a change to it can send an agent back, and so must show soon."""
        return turn.is_linked and (self.is_tracked(turn.pr.repo) or self.is_tracked(turn.name))

    def note_sweep(self, works: bool | None = None) -> None:
        """Call it when the sweep has begun or ceased to work, and when the list has changed."""
        self._sweep_works = self._sweep_works if works is None else works
        sweeping = self._sweep_works and len(self.turns) > MOST_UNSWEPT
        if sweeping != self._sweeping:
            self._sweeping, self._surveying = sweeping, False
            self._place_all()

    def note_survey(self, under_way: bool) -> None:
        """While new pull requests are being looked up, only those in trouble get a first look."""
        if under_way != self._surveying:
            self._surveying = under_way
            self.changed[Priority.ROUTINE].fire()

    def note_outage(self, turn: Turn, met: bool) -> None:
        """A repository whose last poll met an outage waits in the lane for retries."""
        repo = turn.pr.key.repo
        if met:
            self._troubled_repos.add(repo)
        elif repo in self._troubled_repos:
            self._troubled_repos.remove(repo)
            self._place_all()

    def note_failure(self, turn: Turn, at_once: bool) -> None:
        turn.failures += 1
        wait = min(self.interval * 2 ** min(turn.failures - 1, 20), self._longest())
        turn.retry_at = anyio.current_time() + (0 if at_once else wait)

    def _longest(self) -> float:
        settled = max(_SETTLED_SECONDS, len(self.turns) * _SECONDS_PER_PR)
        return max(self.interval, min(settled, _LONGEST_SECONDS))

    def _plan(self, turn: Turn) -> tuple[PollLane, float]:
        if turn.failures:
            return PollLane.RETRY, turn.retry_at
        if turn.is_new or turn.facts is None:
            if turn.urgent_at < math.inf:
                return PollLane.URGENT, turn.urgent_at
            return PollLane.FIRST, math.inf if self._sweeping and turn.is_unseen else turn.rank
        if turn.is_stale and self._sweeping:
            return PollLane.URGENT, turn.sighted
        urgent = min(turn.urgent_at, turn.polled + self._urgent_wait(turn, turn.facts))
        routine = min(turn.routine_at, turn.polled + self._routine_wait(turn))
        if turn.closed_until is not None:
            routine = min(routine, turn.closed_until)
        return PollLane.URGENT if urgent < math.inf else PollLane.ROUTINE, min(urgent, routine)

    def _urgent_wait(self, turn: Turn, facts: Facts) -> float:
        if turn.closed_until is not None:
            return math.inf
        # The sweep sees neither a grace period nor a workflow between two of its jobs.
        in_sight = self.is_swept(turn) and facts.unfinished and turn.sighting
        pressing = (
            (turn.is_running and not (in_sight and in_sight.counts()[1]))
            or (facts.computing and turn.polled - turn.changed < _COMPUTING * self.interval)
            # What is done about a linked pull request waits for a second look.
            or (turn.is_linked and not facts.steady)
        )
        return self.interval * (1 - turn.luck / 10) if pressing else math.inf

    def _routine_wait(self, turn: Turn) -> float:
        if self.is_swept(turn):
            net = max(_SHORTEST_NET, len(self.turns) * _NET_PER_PR)
            net = _RUNNING_NET if turn.is_running else net
            net = max(net, _CLOSED * 24) if turn.closed_until is not None else net
            return net * self.interval * (1 - turn.luck / 2)
        if turn.closed_until is not None:
            return self.closed_interval
        if len(self.turns) <= MOST_UNSWEPT and self.is_followed(turn):
            return _FOLLOWED * self.interval
        if turn in self._newcomers:
            return max(_NEWCOMER_SECONDS, self.interval)
        # As long again as it has been quiet, so that the waits double.
        wait = min(max(turn.polled - turn.changed, self.interval), self._longest())
        return wait * (1 - turn.luck / 10)

    def place(self, turn: Turn) -> None:
        """Call it whenever something about a turn has changed."""
        if self.turns.get(turn.pr.key) is not turn or turn.busy:
            turn.ticket = 0
        else:
            self._push(turn, *self._plan(turn))

    def _place_all(self) -> None:
        for turn in self.turns.values():
            self.place(turn)

    def _push(self, turn: Turn, lane: PollLane, due: float) -> None:
        heap, turn.ticket = self._heaps[lane], next(self._tickets)
        if len(heap) > 2 * len(self.turns) + 100:
            heap[:] = sorted(entry for entry in heap if entry[1] == entry[2].ticket)
        if due < math.inf:
            heapq.heappush(heap, (due, turn.ticket, turn))
            if heap[0][1] == turn.ticket:
                self.changed[
                    Priority.ROUTINE if lane is PollLane.FIRST else Priority[lane.name]
                ].fire()

    def _wait(self, lane: PollLane) -> float:
        heap = self._heaps[lane]
        while heap:
            due, ticket, turn = heap[0]
            if ticket == turn.ticket:
                if lane is PollLane.FIRST:
                    return math.inf if self._surveying and due else 0
                return due - anyio.current_time()
            heapq.heappop(heap)
        return math.inf

    def wait(self, priority: Priority) -> float:
        """Seconds until a poll of this priority is due."""
        if priority is not Priority.ROUTINE:
            return self._wait(PollLane[priority.name])
        first = self._wait(PollLane.FIRST)
        if self._newcomers and not self._heaps[PollLane.FIRST]:
            self._admit_newcomers()
        return min(first, self._wait(PollLane.ROUTINE))

    def take(self, priority: Priority) -> Turn | None:
        """The next that is due. It is not given again until it is no longer `busy`."""
        while self.wait(priority) <= 0:
            lane = PollLane[priority.name]
            if lane is PollLane.ROUTINE:
                their_turn = self._routine_in_a_row >= _ROUTINE_PER_FIRST or self._wait(lane) > 0
                lane = PollLane.FIRST if their_turn and self._wait(PollLane.FIRST) <= 0 else lane
                self._routine_in_a_row = 0 if lane is PollLane.FIRST else self._routine_in_a_row + 1
            _, _, turn = heapq.heappop(self._heaps[lane])
            if lane is not PollLane.RETRY and turn.pr.key.repo in self._troubled_repos:
                self._push(turn, PollLane.RETRY, anyio.current_time())
                continue
            turn.busy, turn.ticket = True, 0
            if lane is PollLane.FIRST:
                self._newcomers.add(turn)
            return turn
        return None

    def _admit_newcomers(self) -> None:
        newcomers, self._newcomers = self._newcomers, set()
        for turn in sorted(newcomers, key=lambda turn: turn.pr):
            self.place(turn)
