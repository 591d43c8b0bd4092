"""The part of a step that starts, updates, withdraws or gives up a round."""

from minerd.sqlite.connection import Tx
from minerd.stores import outbox
from minerd.stores.leases import Credentials
from minerd.stores.queue import needs, queue_items, tracks, transitions
from minerd.stores.queue.followed import CauseKind, Followed, Round
from minerd.stores.queue.queue_items import Item
from minerd.stores.queue.tracks import Track
from minerd.tracking import rounds
from minerd.tracking.rounds import Begin, GiveUp, NoCause
from minerd.tracking.situation import Link

_CATCH_UP_INTERVALS = 120
"""How long a pull request that has caught up keeps the slot while it waits to be merged."""


def _is_catch_up(follow_up: Round | None) -> bool:
    causes = follow_up.causes if follow_up else []
    return [cause.kind for cause in causes] == [CauseKind.BEHIND]


class FollowUps:
    def __init__(self, tx: Tx, track: Track, number: int, record: Followed, interval: int) -> None:
        self._tx = tx
        self._track = track
        self._number = number
        self._record = record
        self._interval = interval
        self.wants_catch_up_slot = False
        """Whether the issue holds, or waits for, the repository's slot for catching up."""

    def consider(self, item: Item, link: Link | None) -> None:
        """Start, update or withdraw a round for an item that nobody is working on."""
        record = self._record
        by_hand = record.round is not None and record.round.by_hand
        is_ours = (
            record.gave_up if item.parked else item.status == "done" or record.round is not None
        )
        if not is_ours:
            return
        if link is None or not link.is_open:
            return None if by_hand else self._withdraw(item, "its pull request is no longer open")
        if by_hand:
            return self._update_by_hand(link)
        match rounds.decide(record, link, self._track.follow_ups):
            case Begin(wanted):
                self._begin(item, wanted)
            case GiveUp(why) if not record.gave_up:
                self._give_up(item, why, link)
            case NoCause():
                self._withdraw(item, f"nothing stands against PR #{link.number} any longer")

    def _update_by_hand(self, link: Link) -> None:
        if link.facts is not None:
            causes = rounds.standing(self._record, link, link.facts)
            self._record.round = Round(link.number, link.facts.head, causes, by_hand=True)

    def _begin(self, item: Item, wanted: Round) -> None:
        tx, record = self._tx, self._record
        if _is_catch_up(wanted):
            self.wants_catch_up_slot = True
            if record.held or tracks.updating(tx, self._track.repo) not in (None, self._number):
                return self._withdraw(item, f"PR #{wanted.pr_number} waits its turn to catch up")
            tracks.set_updating(tx, self._track.repo, self._number)
        if record.round is None:
            transitions.make_queued(tx, item, item.priority)
            transitions.put_ahead(tx, item.key)
            note = f"follow-up on PR #{wanted.pr_number}: {rounds.describe(wanted.causes)}"
            outbox.amend(tx, note=note, round=record.rounds_used + 1 if wanted.counts else None)
        record.round, record.gave_up = wanted, False

    def _give_up(self, item: Item, why: str, link: Link) -> None:
        head = link.facts.head if link.facts else None
        transitions.make_queued(self._tx, item, item.priority)
        queued = queue_items.find(self._tx, item.key) or item  # Queueing changed its row.
        transitions.park_queued(self._tx, queued, why, kind=needs.Kind.FOLLOW_UP_FAILED, head=head)
        self._record.round, self._record.gave_up = None, True

    def _withdraw(self, item: Item, why: str) -> None:
        """Undo our own requeue or parking, because its cause has gone."""
        if item.status != "done":
            transitions.finish(
                self._tx, item.key, Credentials(force=True), transitions.Ending("done", why)
            )
        self._record.round, self._record.gave_up = None, False

    def release_catch_up_slot(self, item: Item | None, link: Link | None) -> None:
        """Give up the slot unless this pull request is catching up or may still be merged.

        Pull requests catch up one at a time, because each merge puts all the others behind again.
        """
        record, facts = self._record, link.facts if link and link.is_open else None
        if tracks.updating(self._tx, self._track.repo) != self._number:
            return
        if item is None or item.parked or facts is None:
            keeps = False
        elif record.round is not None:
            keeps = _is_catch_up(record.round) and (item.status == "in_progress" or not record.held)
        else:
            not_polled_yet = record.idle_since is None or facts.began_at < record.idle_since
            may_merge = not_polled_yet or facts.running or facts.can_merge is not False
            since = record.finished_at or 0
            keeps = may_merge and self._tx.now < since + _CATCH_UP_INTERVALS * self._interval
        self.wants_catch_up_slot |= keeps
        if not keeps:
            tracks.set_updating(self._tx, self._track.repo, None)
