"""Noting in the queue's index which items a claim keeps back, and for whom.

A note only saves `picking` a look: it asks the claim ledger itself before it takes anything.
"""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from minerd.sqlite.connection import StoreError, Tx
from minerd.sqlite.database import Database
from minerd.stores.claims import claims, mirrors
from minerd.stores.claims.claims import Issue
from minerd.stores.claims.mirrors import Claimant
from minerd.stores.queue import lanes, queue_items
from minerd.stores.queue.lanes import NOBODY, UNOWNED, Kind, Lane
from minerd.stores.queue.queue_items import Item

BATCH = 2000


def name_of(claimant: Claimant | None) -> str | None:
    if claimant is None:
        return None
    return NOBODY if claimant.supervised else claimant.owner or UNOWNED


class Claimants:
    """Every method runs in the queue's transaction."""

    def __init__(self, ledger: Database, cap: int | None, on_note: Callable[[str], None]) -> None:
        self._ledger = ledger
        self._cap = cap
        self._on_note = on_note
        self.cursor: int | None = None
        """How far the claim ledger's changes have been noted. None if that is not known."""

    def of(self, issues: list[Issue]) -> dict[Issue, Claimant]:
        return self._ledger.peek(lambda tx: mirrors.claimants(tx, issues)) if issues else {}

    def note(self, tx: Tx, changes: list[tuple[int | None, str | None]]) -> None:
        """Give each of these places in the line its claimant."""
        places = defaultdict(list)
        for line_id, name in changes:
            places[name].append(line_id or 0)
        lanes.set_claimants(tx, places)
        for name in places.keys() - {None}:
            self._on_note(name or UNOWNED)

    def check(self, tx: Tx, items: list[Item]) -> None:
        """Look these items up in the claim ledger, and correct their notes."""
        issues = [item.issue for item in items]
        found = self.of([issue for issue in issues if issue])
        now = [name_of(found.get(issue)) if issue else None for issue in issues]
        self.note(tx, [(i.line_id, n) for i, n in zip(items, now, strict=True) if i.claimant != n])

    def check_added(self, tx: Tx, items: list[Item]) -> None:
        with suppress(StoreError):  # A failing claim ledger stops no `add`.
            found = self.of([issue for item in items if (issue := item.issue)])
            self._note_issues(tx, {issue: name_of(found[issue]) for issue in found})

    def _note_issues(self, tx: Tx, kept: dict[Issue, str | None]) -> None:
        queued = lanes.queued_for(tx, list(kept)) if kept else []
        self.note(tx, [(place, kept[issue]) for issue, place, old in queued if old != kept[issue]])

    def catch_up(self, tx: Tx) -> None:
        with suppress(StoreError):
            kept, end, whole = self._ledger.peek(lambda tx: mirrors.changed_claims(tx, self.cursor))
            if whole:
                self._note_issues(tx, kept)
            else:
                self._note_everything(tx)
            if not whole or (kept and self._cap is not None):
                lanes.clear_full(tx, list({issue.repo for issue in kept}) if whole else None)
            self.cursor = end

    def _note_everything(self, tx: Tx) -> None:
        after = 0
        while items := lanes.with_claimant(tx, after, BATCH):
            self.check(tx, items)
            after = items[-1].line_id or 0
        after = 0
        while any(lane.kind == Kind.ISSUE for lane in lanes.leading(tx, None, None)):
            kept, after = self._ledger.peek(partial(mirrors.plain_claims, after=after, limit=BATCH))
            queued = lanes.queued_for(tx, list(kept))
            self.note(tx, [(place, kept[issue]) for issue, place, old in queued if old is None])
            if not after:
                return

    def close_if_full(self, tx: Tx, lane: Lane) -> bool:
        """Whether the repository is at its cap, counting each mirror as it is going to be."""
        if self._cap is None:
            return False
        short_of = self._cap - lane.running
        if not self._ledger.peek(
            lambda tx: claims.has_at_least(tx, lane.repo, lane.host, short_of)
        ):
            return False
        active, highest = self._ledger.peek(
            lambda ledger: (
                claims.active_in(ledger, lane.repo, lane.host),
                mirrors.highest_mirrored(ledger) or 0,
            )
        )
        live = dict(lanes.owned_running(tx, lane.repo, lane.host))
        held = {number for number, follows in active.items() if follows is None or follows in live}
        for token, identifier in live.items():
            issue = queue_items.issue_of(lane.repo, lane.host, identifier)
            if issue is not None and token > highest:
                held.add(issue.number)
        if len(held) < self._cap:
            return False
        # Whoever has one of those claims needs no other, and must find its item outside this lane.
        found = self.of([Issue(lane.repo, lane.host, n) for n in active if isinstance(n, int)])
        self._note_issues(tx, {issue: name_of(found[issue]) for issue in found})
        lanes.set_full(tx, lane)
        return True
