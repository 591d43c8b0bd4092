"""Choosing which queued items to hand out, within the caps."""

from collections import Counter
from enum import StrEnum
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from minerctl import refs
from minerd.leasing.claimants import BATCH, Claimants, name_of
from minerd.sqlite.connection import Tx
from minerd.stores import names
from minerd.stores.leases import LeaseRequest
from minerd.stores.queue import lanes, pauses, queue_items, transitions
from minerd.stores.queue.lanes import NOBODY, UNOWNED, Kind, Lane
from minerd.stores.queue.queue_items import Item

MAX_BATCH = 1000


class Reason(StrEnum):
    """Why there is nothing to take."""

    EMPTY = "empty"
    PAUSED = "paused"
    GLOBAL_CAP = "global_cap"
    REPO_CAP = "repo_cap"
    CLAIM_CAP = "claim_cap"
    CLAIMED = "claimed"
    DELAYED = "delayed"
    HELD = "held"
    PARKED = "parked"


DETAILS = {
    Reason.EMPTY: "no work is queued",
    Reason.PAUSED: "the queue is paused; see `minerctl resume`",
    Reason.GLOBAL_CAP: "the cap on items in progress is reached",
    Reason.REPO_CAP: "every repository with work is at its cap",
    Reason.CLAIM_CAP: "every repository with work is at its cap on claims",
    Reason.CLAIMED: "every queued issue is claimed by somebody else",
    Reason.DELAYED: "every queued item is waiting out a delay",
    Reason.HELD: "every queued issue is held by its state on GitHub; see `minerctl queue list`",
    Reason.PARKED: "every queued item is parked; see `minerctl queue requeue`",
}


class Wish(NamedTuple):
    """What a caller asks for. Callers with one wish are served alike, their own claims aside."""

    repo: str | None = None
    url: str | None = None
    global_cap: int | None = None
    repo_cap: int | None = None
    spread: bool = False
    least_tried: bool = False


@lru_cache(maxsize=4096)
def _is_nameable(repo: object, url: object) -> bool:
    if not (isinstance(repo, str) and isinstance(url, str)):
        return False
    try:
        same_repo = refs.parse_repo(repo).lower() == names.folded(repo)
        return same_repo and refs.parse_api_url(url).lower() == url.rstrip("/").lower()
    except ValueError:
        return False


def can_be_named(tx: Tx, item: Item) -> bool:
    """Another program may store what we would refuse, and nobody could then finish it."""
    name = item.identifier
    if not (_is_nameable(item.repo, item.url) and isinstance(name, str)):
        return False
    if name != name.strip() or not 0 < len(name) <= names.LONGEST or "\0" in name:
        return False
    plain = item.key._replace(repo=names.folded(item.repo), url=item.url.rstrip("/"))
    return "\ufffd" not in name or queue_items.find(tx, plain) is not None


class Picker:
    """One request's view of the queue, inside its transaction."""

    def __init__(self, tx: Tx, claimants: Claimants, wish: Wish, terms: LeaseRequest) -> None:
        self._tx = tx
        self._claimants = claimants
        self._wish = wish
        self._terms = terms
        self._me = terms.owner or UNOWNED

    def take(self) -> list[Item] | Reason:
        cap = self._wish.global_cap
        room = MAX_BATCH if cap is None else min(cap - lanes.running_total(self._tx), MAX_BATCH)
        taken = []
        if room > 0 and self._wish.spread:
            taken = self._take_spread(room)
        elif room > 0 and (item := self._best(self._wish.repo)):
            taken = [transitions.take(self._tx, item, self._terms)]
        return taken or self._why_not(room)

    def _take_spread(self, room: int) -> list[Item]:
        """Fill every free slot, sharing them out among the repositories."""
        with_work = lanes.with_work(self._tx, self._wish.repo, self._wish.url)
        running = Counter({lane.repo: lane.running for lane in with_work if self._is_open(lane)})
        choices = {repo: item for repo in running if (item := self._best(repo))}
        top_rank = {repo: item.rank for repo, item in choices.items()}
        for item in queue_items.running(self._tx) if choices else ():
            repo = names.folded(str(item.repo))
            top_rank[repo] = min(item.rank, top_rank.get(repo, item.rank))
        taken: list[Item] = []
        last = None
        while choices and len(taken) < room:
            last = min(choices, key=lambda name: (name == last, running[name], top_rank[name]))
            taken.append(transitions.take(self._tx, choices.pop(last), self._terms))
            running[last] += 1
            if following := self._best(last):
                choices[last] = following
        return taken

    def _is_capped(self, lane: Lane) -> bool:
        return self._wish.repo_cap is not None and lane.running >= self._wish.repo_cap

    def _is_open(self, lane: Lane) -> bool:
        return not (lane.paused or self._is_capped(lane))

    def _is_free(self, lane: Lane) -> bool:
        has_room = not (lane.full and self._terms.owner is not None)
        return lane.kind in (Kind.ISSUE, Kind.OTHER) and has_room and self._is_open(lane)

    def _best(self, repo: str | None) -> Item | None:
        while True:
            if self._wish.least_tried:
                leading = lanes.with_work(self._tx, repo, self._wish.url)
                lane, item = self._least_tried(list(filter(self._is_free, leading)))
            else:
                leading = lanes.leading(self._tx, repo, self._wish.url)
                lane = next(filter(self._is_free, leading), None)
                item = lane and lanes.first_of(self._tx, lane)
            if lane is None or self._confirm(lane, item):
                break
        any_claimed = any(each.kind == Kind.CLAIMED for each in leading)
        own = self._own(repo) if any_claimed else None
        order = attrgetter("attempts", "rank") if self._wish.least_tried else attrgetter("rank")
        return min(item, own, key=order) if item and own else item or own

    def _least_tried(self, free: list[Lane]) -> tuple[Lane | None, Item | None]:
        found = [(lane, item) for lane in free if (item := lanes.least_tried_of(self._tx, lane))]
        return min(found, key=lambda pair: (pair[1].attempts, pair[1].rank), default=(None, None))

    def _confirm(self, lane: Lane, item: Item | None) -> bool:
        """Whether the index is right about this item. If not, it is corrected."""
        if item is None:
            lanes.drop_stray(self._tx, lane)
            return False
        needs_claim = lane.kind == Kind.ISSUE and self._terms.owner is not None
        if needs_claim and self._claimants.close_if_full(self._tx, lane):
            return False
        if self._is_kept_from_all(item):
            return False
        if (issue := item.issue) and self._claimants.of([issue]):
            # Where one claim went unnoted there may be many, as after another program's import.
            self._claimants.check(self._tx, [item, *lanes.items_of(self._tx, lane, BATCH)])
            return False
        return True

    def _is_kept_from_all(self, item: Item) -> bool:
        if not can_be_named(self._tx, item):
            note = "no call can name it as it is stored; `minerctl doctor` says what to correct"
            transitions.set_aside(self._tx, item, note)
        elif queue_items.is_worked_on(self._tx, item.key):
            self._claimants.note(self._tx, [(item.line_id, NOBODY)])
        else:
            return False
        return True

    def _own(self, repo: str | None) -> Item | None:
        """The best item whose issue the caller has claimed already."""
        passed = 0
        while item := lanes.kept_for(
            self._tx,
            self._me,
            repo,
            self._wish.url,
            self._wish.repo_cap,
            passed,
            self._wish.least_tried,
        ):
            claimant = self._claimants.of([item.issue]).get(item.issue) if item.issue else None
            if claimant is not None and name_of(claimant) != self._me:
                self._claimants.check(self._tx, [item])
            elif self._terms.supervised and claimant is not None and claimant.bound:
                passed += 1  # A supervised command shares with no other worker.
            elif not self._is_kept_from_all(item):
                return item
        return None

    def _why_not(self, room: int) -> Reason:
        leading = lanes.leading(self._tx, self._wish.repo, self._wish.url)
        work = [lane for lane in leading if lane.kind in (Kind.ISSUE, Kind.OTHER, Kind.CLAIMED)]
        unpaused = [lane for lane in work if not lane.paused]
        if not unpaused:
            if work or pauses.holds_up(self._tx, self._wish.repo):
                return Reason.PAUSED
            kinds = {lane.kind for lane in leading}
            waiting = (Kind.DELAYED, Kind.HELD, Kind.PARKED)
            return next((Reason(kind) for kind in waiting if kind in kinds), Reason.EMPTY)
        if room <= 0:
            return Reason.GLOBAL_CAP
        if any(map(self._is_capped, unpaused)):
            return Reason.REPO_CAP
        at_cap = self._terms.owner is not None and any(lane.full for lane in unpaused)
        return Reason.CLAIM_CAP if at_cap else Reason.CLAIMED
