"""The part of a step that sends an agent back: beginning, changing and ending a round."""

from minerd.sqlite.connection import Tx
from minerd.stores import outbox
from minerd.stores.leases import Credentials
from minerd.stores.queue import needs, queue_items, tracks, transitions
from minerd.stores.queue.followed import CauseKind, Followed, Round
from minerd.stores.queue.queue_items import Item
from minerd.stores.queue.tracks import Track
from minerd.tracking import rounds
from minerd.tracking.rounds import Begin, GiveUp, Rest
from minerd.tracking.situation import Link

_TURN_INTERVALS = 120
"""For how long a pull request that has caught up keeps the others waiting for its merge."""


def _is_update(one: Round | None) -> bool:
    return one is not None and [cause.kind for cause in one.causes] == [CauseKind.BEHIND]


class FollowUps:
    def __init__(self, tx: Tx, track: Track, number: int, one: Followed, interval: int) -> None:
        self._tx = tx
        self._track = track
        self._number = number
        self._one = one
        self._interval = interval
        self.in_turn = False
        """Whether it has, or waits for, the repository's turn to catch up with the base."""

    def consider(self, item: Item, link: Link | None) -> None:
        """For an item that nobody is working on."""
        one = self._one
        by_hand = one.round is not None and one.round.by_hand
        is_ours = one.gave_up if item.parked else item.status == "done" or one.round is not None
        if not is_ours:
            return
        if link is None or not link.is_open:
            return None if by_hand else self._withdraw(item, "its pull request is no longer open")
        if by_hand:
            return self._update_by_hand(link)
        match rounds.decide(one, link, self._track.follow_ups):
            case Begin(wanted):
                self._begin(item, wanted)
            case GiveUp(why) if not one.gave_up:
                self._give_up(item, why, link)
            case Rest():
                self._withdraw(item, f"nothing stands against PR #{link.number} any longer")

    def _update_by_hand(self, link: Link) -> None:
        if link.facts is not None:
            causes = rounds.standing(self._one, link, link.facts)
            self._one.round = Round(link.number, link.facts.head, causes, by_hand=True)

    def _begin(self, item: Item, wanted: Round) -> None:
        tx, one = self._tx, self._one
        if _is_update(wanted):
            self.in_turn = True
            if one.held or tracks.updating(tx, self._track.repo) not in (None, self._number):
                return self._withdraw(item, f"PR #{wanted.pr_number} waits its turn to catch up")
            tracks.set_updating(tx, self._track.repo, self._number)
        if one.round is None:
            transitions.make_queued(tx, item, item.priority)
            transitions.put_ahead(tx, item.key)
            note = f"follow-up on PR #{wanted.pr_number}: {rounds.describe(wanted.causes)}"
            outbox.amend(tx, note=note, round=one.used + 1 if wanted.counts else None)
        one.round, one.gave_up = wanted, False

    def _give_up(self, item: Item, why: str, link: Link) -> None:
        head = link.facts.head if link.facts else None
        transitions.make_queued(self._tx, item, item.priority)
        queued = queue_items.find(self._tx, item.key) or item  # It has a place in the line now.
        transitions.set_aside(self._tx, queued, why, kind=needs.Kind.FOLLOW_UP_FAILED, head=head)
        self._one.round, self._one.gave_up = None, True

    def _withdraw(self, item: Item, why: str) -> None:
        """Undo a requeue or a parking of ours whose cause has gone."""
        if item.status != "done":
            transitions.finish(
                self._tx, item.key, Credentials(force=True), transitions.Ending("done", why)
            )
        self._one.round, self._one.gave_up = None, False

    def pass_turn_on(self, item: Item | None, link: Link | None) -> None:
        """Were all brought up to date at once, the first merge would put the rest behind again."""
        one, facts = self._one, link.facts if link and link.is_open else None
        if tracks.updating(self._tx, self._track.repo) != self._number:
            return
        if item is None or item.parked or facts is None:
            keeps = False
        elif one.round is not None:
            keeps = _is_update(one.round) and (item.status == "in_progress" or not one.held)
        else:
            unseen = one.idle_since is None or facts.began_at < one.idle_since
            hopeful = unseen or facts.running or facts.can_merge is not False
            since = one.finished_at or 0
            keeps = hopeful and self._tx.now < since + _TURN_INTERVALS * self._interval
        self.in_turn |= keeps
        if not keeps:
            tracks.set_updating(self._tx, self._track.repo, None)
