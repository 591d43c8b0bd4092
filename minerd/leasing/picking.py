"""Choosing which queued items to hand out, within the caps."""

from collections import Counter
from collections.abc import Container
from enum import StrEnum
from operator import attrgetter
from typing import NamedTuple

from minerd.leasing import claim_marks, open_limit
from minerd.leasing.bounds import Bounds
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores import names
from minerd.stores.claims import claims, mirrors
from minerd.stores.claims.claims import Issue
from minerd.stores.leases import LeaseRequest
from minerd.stores.queue import pauses, pending, queue_items, tracks, transitions
from minerd.stores.queue.launches import LaunchRequest
from minerd.stores.queue.pending import Group, State
from minerd.stores.queue.queue_items import Item, Key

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
    FIRST_LOOK = "first_look"
    """Since the daemon started, the track's issues have not yet been read from GitHub."""
    PARKED = "parked"
    MAX_OPEN = "max_open"
    REPO_UNAVAILABLE = "repo_unavailable"
    BOUND = "bound"
    """A bound of the caller's fleet is reached. The bound has a detail of its own."""


DETAILS = {
    Reason.EMPTY: "no work is queued",
    Reason.PAUSED: "the queue is paused; see `minerctl resume`",
    Reason.GLOBAL_CAP: "the cap on items in progress is reached",
    Reason.REPO_CAP: "every repository with work is at its cap",
    Reason.CLAIM_CAP: "every repository with work is at its cap on claims",
    Reason.CLAIMED: "every queued issue is claimed by somebody else",
    Reason.DELAYED: "every queued item is waiting out a delay",
    Reason.HELD: "every queued issue is held by its state on GitHub; see `minerctl queue list`",
    Reason.FIRST_LOOK: "the daemon has just started, and is asking GitHub about the queued issues",
    Reason.PARKED: "every queued item is parked; see `minerctl queue requeue`",
    Reason.MAX_OPEN: "a repository is at its --max-open, so its new issues wait",
    Reason.REPO_UNAVAILABLE: "a repository could not be used, and its work waits for the next try; "
    "see `minerctl status`, or try now with `minerctl resume`",
}


class TakeFilter(NamedTuple):
    """Which items a caller will take, and in which order."""

    repo: str | None = None
    url: str | None = None
    global_cap: int | None = None
    repo_cap: int | None = None
    fill_slots: bool = False
    """Whether to take an item for every free slot, as `claim-batch` does, and not just one."""
    least_tried: bool = False
    launch: LaunchRequest | None = None
    """It is set when a fleet takes the item, to launch a command."""
    items: frozenset[Key] | None = None
    """The only items that will do. Their repositories and URLs are folded."""


class Picker:
    """One take, inside the queue's transaction."""

    def __init__(
        self,
        tx: Tx,
        claim_ledger: Database,
        events: Database,
        claim_cap: int | None,
        wanted: TakeFilter,
        request: LeaseRequest,
        awaiting_first_look: Container[str],
        bounds: Bounds | None = None,
    ) -> None:
        self._tx = tx
        self._claim_ledger = claim_ledger
        self._events = events
        self._claim_cap = claim_cap
        self._wanted = wanted
        self._request = request
        self._bounds = bounds
        self._awaiting_first_look = awaiting_first_look
        self._obstacle: Reason | None = None
        """What has kept a ready item back in this take, other than a claim."""

    def take(self) -> list[Item] | Reason:
        cap = self._wanted.global_cap
        slots = MAX_BATCH if cap is None else min(cap - pending.running_total(self._tx), MAX_BATCH)
        taken = []
        if slots > 0 and self._wanted.fill_slots:
            taken = self._fill(slots)
        elif slots > 0 and (item := self._best(self._wanted.repo)):
            taken = [transitions.take(self._tx, item, self._request)]
        return taken or self._reason(slots)

    def _open_groups(self, repo: str | None) -> list[Group]:
        groups = pending.open_groups(self._tx, repo, self._wanted.url, self._wanted.repo_cap)
        return [group for group in self._wanted_of(groups) if not self._awaits_first_look(group)]

    def _named_in(self, group: Group) -> set[str] | None:
        """The identifiers to which the caller limits the group, if it does."""
        if (items := self._wanted.items) is None:
            return None
        return {key.identifier for key in items if (key.repo, key.url) == (group.repo, group.host)}

    def _wanted_of(self, groups: list[Group]) -> list[Group]:
        if self._wanted.items is None:
            return groups
        return [g for g in groups if pending.items_of(self._tx, g, 1, among=self._named_in(g))]

    def _awaits_first_look(self, group: Group) -> bool:
        return group.repo in self._awaiting_first_look and group.state is not State.READY_OTHER

    def _best(self, repo: str | None) -> Item | None:
        """Compare the first ready item of each repository, and the caller's own claimed ones."""
        groups, least_tried = self._open_groups(repo), self._wanted.least_tried
        changes = self._tx.total_changes
        candidates = []
        for group in groups:
            if group.state is not State.CLAIMED and (item := self._first_ready(group)):
                candidates.append(item)
                # The groups are sorted by their first items, so no later one can beat this.
                if item.pending_id == group.first_id and not least_tried:
                    break
        # The search may have parked items, or marked them as claimed.
        if self._tx.total_changes != changes:
            groups = self._open_groups(repo)
        if own := self._first_own([group for group in groups if group.state is State.CLAIMED]):
            candidates.append(own)
        order = attrgetter("attempts", "order") if least_tried else attrgetter("order")
        return min(candidates, key=order, default=None)

    def _first_ready(self, group: Group) -> Item | None:
        tx, least_tried = self._tx, self._wanted.least_tried
        if group.state is State.READY_ISSUE and self._is_at_claim_cap(group):
            self._obstacle = Reason.CLAIM_CAP
            return None
        skipped, among = 0, self._named_in(group)
        if group.state is State.READY_ISSUE and (limit := self._open_limit(group)):
            among = limit.exempt if among is None else among & limit.exempt
            self._obstacle = Reason.MAX_OPEN
        while items := pending.items_of(tx, group, 1, skipped, least_tried, among):
            (item,) = items
            if not self._can_be_named(item):
                note = "no call can name it as it is stored; `minerctl doctor` says what to correct"
                transitions.park_queued(tx, item, note)
            elif claim_marks.claimant_of(self._claim_ledger, item):
                # Claims often come in bulk, so the items behind this one are checked with it.
                items = pending.items_of(tx, group, claim_marks.BATCH, skipped, least_tried, among)
                claim_marks.refresh(tx, self._claim_ledger, items)
            elif queue_items.is_worked_on(tx, item.key):
                skipped += 1
            elif self._bounds and self._bounds.park_if_exhausted(item):
                continue
            elif self._bounds and self._bounds.waits_for_repository(item):
                self._obstacle = Reason.REPO_UNAVAILABLE
                return None
            elif self._bounds and self._bounds.holds_back(item):
                return None  # Follow-ups come first, so what lies behind is new work too.
            else:
                return item
        pending.delete_if_orphaned(tx, group.first_id)
        return None

    def _open_limit(self, group: Group) -> open_limit.Reached | None:
        track = tracks.on_host(self._tx, group.repo, group.host)
        return open_limit.reached(self._tx, self._events, track) if track else None

    def _first_own(self, claimed: list[Group]) -> Item | None:
        """The best item whose issue the caller has claimed already."""
        tx, request, skipped = self._tx, self._request, 0
        while claimed and (
            item := pending.claimed_by(
                tx, request.owner, claimed, skipped, self._wanted.least_tried
            )
        ):
            claimant = claim_marks.claimant_of(self._claim_ledger, item)
            # A supervised command shares its issue with no other worker, even of its own owner.
            if (
                claimant is not None
                and claimant.owner == request.owner
                and not (claimant.supervised or (request.supervised and claimant.bound))
                and (self._wanted.items is None or item.key.folded() in self._wanted.items)
                and self._can_be_named(item)
                and not queue_items.is_worked_on(tx, item.key)
            ):
                return item
            skipped += 1
        return None

    def _can_be_named(self, item: Item) -> bool:
        """Another program may store a key that we would refuse. Nobody could finish that item."""
        key = {"repo_full_name": item.repo, "api_base_url": item.url, "identifier": item.identifier}
        if not all(names.is_valid_key(column, value) for column, value in key.items()):
            return False
        # Text that is not UTF-8 reads back with U+FFFD in it, and cannot be found by that name.
        as_typed = Key(names.folded(item.repo), item.url.rstrip("/"), item.identifier)
        return "\ufffd" not in item.identifier or queue_items.find(self._tx, as_typed) is not None

    def _is_at_claim_cap(self, group: Group) -> bool:
        """Whether one more claim would pass the cap. Mirrors that are still due count too."""
        cap, peek = self._claim_cap, self._claim_ledger.peek
        if cap is None or self._request.owner is None:
            return False
        if not peek(
            lambda tx: claims.has_at_least(tx, group.repo, group.host, cap - group.running)
        ):
            return False
        active = peek(lambda tx: claims.active_in(tx, group.repo, group.host))
        mirrored = peek(mirrors.highest_mirrored) or 0
        running = pending.owned_running(self._tx, group)
        held = {number for number, token in active.items() if token is None or token in running}
        for token, identifier in running.items():
            issue = queue_items.issue_of(group.repo, group.host, identifier)
            if issue is not None and token > mirrored:
                held.add(issue.number)
        if len(held) < cap:
            return False
        # The claimants themselves may still take their items, which they find by the marks.
        numbers = [n for n, token in active.items() if token is None and isinstance(n, int)]
        issues = [Issue(group.repo, group.host, number) for number in numbers]
        claim_marks.refresh_issues(self._tx, self._claim_ledger, issues)
        return True

    def _fill(self, slots: int) -> list[Item]:
        """Take an item for every free slot, spreading them over the repositories."""
        groups = self._open_groups(self._wanted.repo)
        running = Counter({group.repo: group.running for group in groups})
        choices = {repo: item for repo in running if (item := self._best(repo))}
        best_order = {repo: item.order for repo, item in choices.items()}
        for item in queue_items.running(self._tx) if choices else ():
            repo = names.folded(str(item.repo))
            best_order[repo] = min(item.order, best_order.get(repo, item.order))
        taken: list[Item] = []
        last = None
        while choices and len(taken) < slots:
            last = min(choices, key=lambda repo: (repo == last, running[repo], best_order[repo]))
            taken.append(transitions.take(self._tx, choices.pop(last), self._request))
            running[last] += 1
            if following := self._best(last):
                choices[last] = following
        return taken

    def _reason(self, slots: int) -> Reason:
        repo, url, repo_cap = self._wanted.repo, self._wanted.url, self._wanted.repo_cap
        groups = self._wanted_of(pending.groups_with_work(self._tx, repo, url))
        unpaused = [group for group in groups if not group.paused]
        if not unpaused:
            if groups or pauses.is_paused(self._tx, repo):
                return Reason.PAUSED
            if self._wanted.items is None:
                sizes = pending.sizes(self._tx, names.Filter(repo, url))
            else:
                sizes = pending.sizes_among(self._tx, self._wanted.items)
            waiting = (State.DELAYED, State.HELD, State.PARKED)
            return next((Reason(state) for state in waiting if sizes[state]), Reason.EMPTY)
        if slots <= 0:
            return Reason.GLOBAL_CAP
        if any(map(self._awaits_first_look, unpaused)):
            return Reason.FIRST_LOOK
        if repo_cap is not None and any(group.running >= repo_cap for group in unpaused):
            return Reason.REPO_CAP
        return self._obstacle or Reason.CLAIMED
