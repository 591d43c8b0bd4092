"""Callers waiting for a claim or for work, served in order of arrival.

Waiters with the same *wish* form a group, and only its first looks. A group that is refused stands
behind the *obstacle* that it met, with all others that met it. A change lifts the obstacles of one
*topic*, and the groups behind them look in turn until the obstacle is met again.

They look on the write thread, straight after the write that helped them, so no newcomer can slip
in between, and they share its commit.
"""

import heapq
from bisect import insort
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple

import anyio

from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.sqlite.writer import run_alone
from minerd.tasks.caller import Caller


class Obstacle(NamedTuple):
    """If one caller meets it, so would every other that has met it before."""

    topic: Hashable
    detail: Hashable = None


class Blocked(NamedTuple):
    """What an attempt gives if waiting may help."""

    obstacle: Obstacle
    answer: Any


@dataclass(eq=False)
class Waiter:
    attempt: Callable[[Tx], Any]
    wish: Hashable
    person: Hashable
    """Who asks. It matters only for those who have a claim already: see `single_out`."""
    caller: Caller
    arrival: int = 0
    group: "_Group | None" = None
    leaving: bool = False
    outcome: Any = None
    told: anyio.Event = field(default_factory=anyio.Event)


@dataclass(eq=False)
class _Group:
    wish: Hashable
    obstacle: Obstacle
    waiters: deque[Waiter] = field(default_factory=deque)

    @property
    def arrival(self) -> int:
        return self.waiters[0].arrival


_arrival = attrgetter("arrival")


class Line:
    """`enter` and `settled` run on the event loop, and the rest inside transactions."""

    def __init__(self, store: Database, is_special: Callable[[Tx, Any], bool]) -> None:
        self._store = store
        self._is_special = is_special
        self._count = 0
        self._arrivals = count()
        self._groups: dict[Hashable, _Group] = {}
        self._people: dict[Hashable, set[Waiter]] = {}
        self._special: set[Hashable] = set()
        self._behind: dict[Hashable, dict[Obstacle, list[_Group]]] = {}
        self._lifted: set[Obstacle] = set()
        self._left: deque[Waiter] = deque()
        self._joined: list[Waiter] = []
        self._served: list[Waiter] = []

    def __len__(self) -> int:
        return self._count

    @property
    def is_empty(self) -> bool:
        while self._left:
            self._remove(self._left.popleft())
        return not self._groups

    async def enter(self, waiter: Waiter, patience: float) -> Any:
        """The attempt's result, which is `Blocked` if the time ran out."""
        self._count += 1
        try:
            with waiter.caller.waiting(patience):
                joining = self._store.write(partial(self._join, waiter))
                joining.add_done_callback(partial(self._check_joined, waiter))
                await waiter.told.wait()
            if not waiter.told.is_set():
                # Leave through a last attempt, since one that is under way may yet succeed.
                waiter.leaving = True
                try:
                    return await self._store.write(partial(self._last_attempt, waiter))
                except Exception:
                    if not waiter.told.is_set():
                        raise
        finally:
            waiter.leaving = True
            self._left.append(waiter)
            self._count -= 1
        if isinstance(waiter.outcome, Exception):
            raise self._store.explain(waiter.outcome)
        return waiter.outcome

    @staticmethod
    def _check_joined(waiter: Waiter, joining: Any) -> None:
        if (error := joining.exception()) is not None:
            waiter.outcome = error
            waiter.told.set()

    def _last_attempt(self, waiter: Waiter, tx: Tx) -> Any:
        if waiter.outcome is None:
            self._remove(waiter)
            return self._try(waiter, tx)
        if isinstance(waiter.outcome, Exception):
            raise waiter.outcome
        return waiter.outcome

    @staticmethod
    def _try(waiter: Waiter, tx: Tx) -> Any:
        waiter.caller.check_present()
        return waiter.attempt(tx)

    def _join(self, waiter: Waiter, tx: Tx) -> None:
        outcome = self._try(waiter, tx)
        if not isinstance(outcome, Blocked):
            waiter.outcome = outcome
            self._served.append(waiter)
            return
        if special := self._is_special(tx, waiter.person):
            self._special.add(waiter.person)
        waiter.arrival = next(self._arrivals)
        self._joined.append(waiter)
        self._add(waiter, (waiter.wish, special and (waiter.person,)), outcome.obstacle)

    def _add(self, waiter: Waiter, wish: Hashable, obstacle: Obstacle) -> None:
        if group := self._groups.get(wish):
            self._unfile(group)
        else:
            group = self._groups[wish] = _Group(wish, obstacle)
        insort(group.waiters, waiter, key=_arrival)
        waiter.group = group
        self._people.setdefault(waiter.person, set()).add(waiter)
        self._file(group)

    def _remove(self, waiter: Waiter) -> None:
        if (group := waiter.group) is None:
            return
        self._unfile(group)
        group.waiters.remove(waiter)
        waiter.group = None
        self._people[waiter.person].remove(waiter)
        if not self._people[waiter.person]:
            del self._people[waiter.person]
            self._special.discard(waiter.person)
        if group.waiters:
            self._file(group)
        else:
            del self._groups[group.wish]

    def _file(self, group: _Group) -> None:
        obstacles = self._behind.setdefault(group.obstacle.topic, {})
        insort(obstacles.setdefault(group.obstacle, []), group, key=_arrival)

    def _unfile(self, group: _Group) -> None:
        obstacle = group.obstacle
        obstacles = self._behind[obstacle.topic]
        obstacles[obstacle].remove(group)
        if not obstacles[obstacle]:
            del obstacles[obstacle]
        if not obstacles:
            del self._behind[obstacle.topic]

    def lift(self, topics: Iterable[Hashable] | None = None) -> None:
        """Have the groups behind these topics' obstacles, or behind any, look again."""
        for topic in self._behind if topics is None else topics:
            self._lifted.update(self._behind.get(topic, ()))

    def awaits(self, wish: Hashable) -> bool:
        return (wish, False) in self._groups or wish in self._behind

    def single_out(self, person: Hashable) -> None:
        """This person now has a claim, so may be served where others with that wish are not."""
        waiters = list(self._people.get(person, ()))
        for waiter in waiters:
            self._remove(waiter)
        for waiter in waiters:
            own_wish = (waiter.wish, (person,))
            self._add(waiter, own_wish, Obstacle(None, own_wish))
            self._lifted.add(Obstacle(None, own_wish))
            self._special.add(person)

    @property
    def special(self) -> Collection[Any]:
        """The people who wait, and have a claim."""
        return self._special

    def serve(self, tx: Tx) -> bool:
        """Let those behind the lifted obstacles look, earliest first. True if any did."""
        lifted, self._lifted = self._lifted, set()
        turns: list[tuple[int, int, Obstacle]] = []

        def queue_up(obstacle: Obstacle) -> None:
            if groups := self._behind.get(obstacle.topic, {}).get(obstacle):
                heapq.heappush(turns, (groups[0].arrival, next(self._arrivals), obstacle))

        for obstacle in lifted:
            queue_up(obstacle)
        looked = bool(turns)
        while turns:
            obstacle = heapq.heappop(turns)[2]
            groups = self._behind.get(obstacle.topic, {}).get(obstacle)
            if groups and obstacle in lifted:
                lifted.discard(self._look(tx, groups[0].waiters[0]))
                queue_up(obstacle)
        return looked

    def _look(self, tx: Tx, waiter: Waiter) -> Obstacle | None:
        if waiter.leaving:
            self._remove(waiter)
            return None
        outcome = run_alone(tx, partial(self._try, waiter))
        if not isinstance(outcome, Blocked):
            self._remove(waiter)
            waiter.outcome = outcome
            self._served.append(waiter)
            return None
        assert waiter.group is not None
        self._unfile(waiter.group)
        waiter.group.obstacle = outcome.obstacle
        self._file(waiter.group)
        return waiter.group.obstacle

    def settled(self, error: Exception | None) -> None:
        """Tell those who were served. If the commit failed, they hold nothing, and hear so."""
        if error is not None:
            self._served += self._joined
        for waiter in self._served:
            waiter.leaving = True
            waiter.outcome = error or waiter.outcome
            waiter.told.set()
        self._served.clear()
        self._joined.clear()
