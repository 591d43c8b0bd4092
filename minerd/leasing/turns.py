"""What each transaction of the claim ledger, and of the queue, does besides its callers' writes."""

import threading
from collections.abc import Hashable
from contextlib import suppress
from enum import Enum
from functools import partial

from minerd.leasing.claimants import Claimants
from minerd.leasing.mirror import Mirror
from minerd.leasing.waiters import Line
from minerd.settings import Settings
from minerd.sqlite.connection import StoreError, Tx
from minerd.sqlite.writer import Rules
from minerd.stores import changes, leases, names
from minerd.stores.claims import claims, mirrors
from minerd.stores.claims.claims import Issue
from minerd.stores.leases import Lease
from minerd.stores.opening import Stores
from minerd.stores.queue import lanes, queue_items, queue_timers

_CHANGES_KEPT = 1000
_A_CROWD = 4
"""With this many writes in one commit, their mirrors wait to share a commit with many more."""


class Topic(Enum):
    """What waiters wait for, besides a change to one issue or one repository."""

    ANY_REPO = 1
    A_FREE_SLOT = 2


def topic_of(issue: Issue) -> Issue:
    return Issue(names.folded(issue.repo), issue.url.lower(), issue.number)


class _Turn(Rules):
    line: Line
    _forgotten = 0

    def forget_changes(self, tx: Tx, read_through: int | None) -> None:
        if read_through is not None and abs(read_through - self._forgotten) > _CHANGES_KEPT:
            changes.forget_through(tx, read_through)
            self._forgotten = read_through

    def after_write(self, tx: Tx) -> None:
        while not self.line.is_empty:
            self.lift_obstacles(tx)
            if not self.line.serve(tx):
                return

    def lift_obstacles(self, tx: Tx) -> None:
        raise NotImplementedError

    def settled(self, error: Exception | None) -> None:
        self.line.settled(error)


class ClaimTurn(_Turn):
    other: "QueueTurn"

    def __init__(self, stores: Stores) -> None:
        self.mirror = Mirror(stores)
        self.line = Line(stores.claims, is_special=self._holds_item)
        self._queue = stores.queue
        self._seen: int | None = None

    def item_lease(self, issue: Issue) -> Lease | None:
        with suppress(StoreError):  # A failing queue stops no claim.
            item = self._queue.peek(partial(queue_items.find, key=queue_items.key_of(issue)))
            return item.lease if item else None
        return None

    def _holds_item(self, tx: Tx, person: tuple[Issue, str | None]) -> bool:
        lease = self.item_lease(person[0])
        return lease is not None and lease.owner == person[1]

    def begin(self, tx: Tx, writes: int) -> None:
        if tx.clock_jump:
            leases.follow_clock(tx)
        issues = self.mirror.catch_up(tx)
        claims.expire(tx, leases.overdue(tx))
        if self.line.is_empty:
            self._seen = None
        else:
            self.line.lift(None if issues is None else map(topic_of, issues))
            self.after_write(tx)
        self.forget_changes(tx, self.other.claimants.cursor)

    def lift_obstacles(self, tx: Tx) -> None:
        whole = False
        if self._seen is None:
            self._seen = changes.latest(tx)
        else:
            kept, self._seen, whole = mirrors.changed_claims(tx, self._seen)
        if not whole:
            self.line.lift()
            return
        for issue in kept:
            self.line.lift((issue, issue.repo))
            if self.line.awaits(issue) and (claim := claims.find_active(tx, issue)):
                self.line.single_out((issue, claim.lease.owner if claim.lease else None))

    def aborted(self) -> None:
        self.mirror.cursor = self._seen = None

    def settled(self, error: Exception | None) -> None:
        self.mirror.settled(error)
        super().settled(error)


class QueueTurn(_Turn):
    other: ClaimTurn

    def __init__(self, stores: Stores, settings: Settings) -> None:
        self.line = Line(stores.queue, is_special=lanes.is_claimant)
        self.claimants = Claimants(
            stores.claims, settings.max_claims_per_repo, self.line.single_out
        )
        self._max_failures = settings.max_failures
        self._running = self._writes = 0
        self._none_abandoned = self._at_once = False

    def begin(self, tx: Tx, writes: int) -> None:
        self._writes, self._none_abandoned = writes, False
        if self.claimants.cursor is None:
            self.line.lift()
            for person in list(self.line.special):
                self.line.single_out(person)
        queue_timers.run_out(tx, self._max_failures)
        self.claimants.catch_up(tx)
        self.forget_changes(tx, self.other.mirror.cursor)
        self.after_write(tx)

    def take_back_abandoned(self, tx: Tx) -> None:
        """Each take begins with this. Having found none holds for the whole transaction."""
        if not self._none_abandoned:
            self._none_abandoned = not queue_timers.take_back_abandoned(tx, self._max_failures)

    def lift_obstacles(self, tx: Tx) -> None:
        opened, running = lanes.take_fresh(tx)
        topics: list[Hashable] = [repo for repo, kind in opened if kind != lanes.Kind.CLAIMED]
        if self.line.special and (repos := [r for r, kind in opened if kind == lanes.Kind.CLAIMED]):
            for person in lanes.claimants_in(tx, repos, list(self.line.special)):
                self.line.single_out(person)
        if topics:
            topics.append(Topic.ANY_REPO)
        if running < self._running:
            topics.append(Topic.A_FREE_SLOT)
        self._running = running
        self.line.lift(topics)

    def end(self, tx: Tx) -> None:
        mirror, latest = self.other.mirror, changes.latest(tx)
        self._at_once = latest != mirror.wanted and self._writes < _A_CROWD
        mirror.wanted = latest

    def aborted(self) -> None:
        self.claimants.cursor = None

    def settled(self, error: Exception | None) -> None:
        self.other.mirror.follow(self._at_once)
        super().settled(error)


def take_turns(stores: Stores, settings: Settings) -> tuple[ClaimTurn, QueueTurn]:
    of_claims = stores.claims.writer.rules = ClaimTurn(stores)
    of_queue = stores.queue.writer.rules = QueueTurn(stores, settings)
    of_claims.turn = of_queue.turn = threading.Lock()
    of_claims.other, of_queue.other = of_queue, of_claims
    return of_claims, of_queue
