"""One step for one issue: apply what has happened to its record, and update its queue item."""

from dataclasses import dataclass, field
from typing import NamedTuple

from minerd.sqlite.connection import Tx
from minerd.stores.claims.claims import Issue
from minerd.stores.events.prs import Outcome
from minerd.stores.events.watches import Pr
from minerd.stores.leases import Credentials, EndedBy
from minerd.stores.opening import Stores
from minerd.stores.queue import followed, needs, queue_items, transitions
from minerd.stores.queue.followed import (
    Followed,
    IssueSnapshot,
    ItemChange,
    ItemChangeKind,
    Pace,
    Round,
    State,
)
from minerd.stores.queue.tracks import Track
from minerd.tracking import attention, holds, rounds
from minerd.tracking.attention import Need
from minerd.tracking.follow_ups import FollowUps
from minerd.tracking.situation import read_situation

_FORCE = Credentials(force=True)
_MERGE_WAIT_INTERVALS = 10
"""How long a step waits for a poll to show whether our own merge closed the issue."""


class Context(NamedTuple):
    stores: Stores
    interval: int
    """The poll interval, in milliseconds."""
    max_failures: int


@dataclass
class Effects:
    """What must happen outside the step's transaction. If it is lost, the next step repeats it."""

    issue: Issue
    repeat_at: int | None = None
    to_link: list[Pr] = field(default_factory=list)
    to_poll: Pr | None = None
    poll_issue: bool = False
    stop_claims_before: int | None = None
    """Stop a command that has held the issue's claim since before this time."""

    def repeat_by(self, at: int) -> None:
        self.repeat_at = min(at, self.repeat_at or at)


class Step:
    def __init__(
        self,
        tx: Tx,
        context: Context,
        track: Track,
        number: int,
        snapshot: IssueSnapshot | None = None,
    ) -> None:
        self._tx = tx
        self._context = context
        self._track = track
        self._issue = Issue(track.repo, track.url, number)
        self._key = queue_items.key_of(self._issue)
        self._effects = Effects(self._issue)
        stored = followed.get(tx, track.repo, number)
        self._is_new = stored is None
        self._record = record = stored or Followed(since=tx.now)
        self._snapshot = snapshot = (
            holds.merged(record.snapshot, snapshot) if snapshot else record.snapshot
        )
        self._situation = read_situation(
            tx, context.stores, self._issue, (snapshot and snapshot.closers) or []
        )

    def run(self, polled_at: int) -> Effects:
        """Run the step. `polled_at` is when GitHub last answered about this issue."""
        tx, record, (repo, _, number) = self._tx, self._record, self._issue
        if self._is_new and (
            self._situation.item is None or self._situation.item.status == "queued"
        ):
            self._mark_finished_prs_past()
        for change in followed.item_changes(tx, repo, number):
            self._apply_item_change(change)
        if self._snapshot is not None:
            self._apply_snapshot(self._snapshot)
        self._queue()
        self._update_idle_time()
        need = self._follow_issue()
        self._follow_pull_request()
        if need is None and self._is_open:
            need = attention.for_work(record, self._situation, self._context.interval)
        self._update_need(need, polled_at)
        # This includes the changes that this step made.
        followed.forget_item_changes(tx, repo, number)
        pace = self._pace()
        self._effects.poll_issue |= pace is Pace.FIRST
        followed.put(tx, self._track, number, record, pace)
        return self._effects

    @property
    def _is_open(self) -> bool:
        return self._snapshot is None or self._snapshot.state is State.OPEN

    def _reread_item(self) -> None:
        self._situation = self._situation._replace(item=queue_items.find(self._tx, self._key))

    def _mark_finished_prs_past(self) -> None:
        ended = {link.number for link in self._situation.links if not link.is_open}
        ended |= {closer.number for closer in self._situation.linkable if not closer.is_open}
        self._record.past_prs = sorted({*self._record.past_prs, *ended})

    def _restart_work(self) -> None:
        record = self._record
        self._mark_finished_prs_past()
        record.rounds_used = record.catch_ups = 0
        record.round = record.finished_at = None
        record.gave_up = record.removed = False

    def _apply_item_change(self, change: ItemChange) -> None:
        record, link = self._record, self._situation.current(self._record)
        causes = rounds.standing(record, link, link.facts) if link and link.facts else []
        record.was_queued = True
        match change.kind:
            case ItemChangeKind.ADDED if not record.removed:
                if not self._is_new:
                    self._mark_finished_prs_past()
            case ItemChangeKind.ADDED | ItemChangeKind.REQUEUED:
                self._restart_work()
                record.requeued = self._effects.poll_issue = True
                if link and link.is_open and link.facts:
                    record.round = Round(link.number, link.facts.head, causes, by_hand=True)
                    if causes and self._situation.item:
                        transitions.put_ahead(self._tx, self._situation.item.key)
            case ItemChangeKind.TAKEN:
                record.idle_since = None
                if record.round is not None:
                    record.round.started_at = change.leased_at or 0
            case ItemChangeKind.FINISHED:
                record.finished_at, record.idle_since, record.requeued = self._tx.now, None, False
                if record.round is not None:
                    rounds.end(record, record.round)
            case ItemChangeKind.WAIVED:
                if record.round is not None or record.gave_up:
                    rounds.mark_handled(record, causes, tried=False)
                record.round = record.idle_since = None
                record.requeued = record.gave_up = False
            case ItemChangeKind.REMOVED:
                record.round, record.removed, record.gave_up = None, True, False

    def _apply_snapshot(self, snapshot: IssueSnapshot) -> None:
        record, track = self._record, self._track
        before, record.snapshot = record.snapshot, snapshot
        if snapshot.state is State.OPEN and (before is None or before.closers is None):
            ended = [closer.number for closer in self._situation.linkable if not closer.is_open]
            record.past_prs = sorted({*record.past_prs, *ended})
        reopened = before is not None and holds.was_reopened(before, snapshot)
        record.reopened = snapshot.state is State.OPEN and (record.reopened or reopened)
        if holds.matches(snapshot, track):
            record.matched_labels, record.matched_assignee = track.labels, track.assignee
        held = holds.held_because(record, track, self._situation.linked)
        if reopened or before is None or (before.state, record.held) != (snapshot.state, held):
            record.held, record.changed_at = held, self._tx.now

    def _awaits_poll(self) -> bool:
        """Whether to wait for a poll, since a merge that we have not seen may explain the
        change.
        """
        link = self._situation.current(self._record)
        deadline = self._record.changed_at + _MERGE_WAIT_INTERVALS * self._context.interval
        if link is None or not link.is_open or link.was_polled_since(self._record.changed_at):
            return False
        if self._tx.now >= deadline:
            return False
        self._effects.to_poll = link.watch.pr
        self._effects.repeat_by(deadline)
        return True

    def _queue(self) -> None:
        """Queue a matching issue once, and again each time that it is reopened."""
        tx, record, item = self._tx, self._record, self._situation.item
        comes_back = record.reopened and not self._awaits_poll()
        matches = self._snapshot is not None and holds.matches(self._snapshot, self._track)
        if item is None and matches and (comes_back or not record.was_queued):
            self._restart_work()
            transitions.add(tx, self._key, self._track.priority)
            self._reread_item()
        elif item is not None and item.status == "done" and comes_back:
            self._restart_work()
            transitions.make_queued(tx, item, item.priority)
            self._reread_item()
        record.reopened &= not comes_back
        record.was_queued |= self._situation.item is not None

    def _update_idle_time(self) -> None:
        record, item = self._record, self._situation.item
        if self._situation.claimant and self._situation.claimant.supervised:
            # No event says that a command has exited after losing its claim, so check again.
            self._effects.repeat_by(self._tx.now + self._context.interval)
        if self._situation.is_busy:
            record.idle_since = None
        elif record.idle_since is None or record.idle_since > self._tx.now:
            record.idle_since = self._tx.now
        if item is not None and item.parked:
            record.requeued = False
            record.gave_up &= needs.current_kind(self._tx, item.key) is needs.Kind.FOLLOW_UP_FAILED

    def _is_closed_by_us(self, snapshot: IssueSnapshot) -> bool:
        link = self._situation.current(self._record)
        return (link is not None and link.watch.state == Outcome.MERGED) or any(
            closer.is_merged and holds.is_ours(closer, self._situation.linked)
            for closer in snapshot.closers or ()
            if closer.number not in self._record.past_prs
        )

    def _follow_issue(self) -> Need | None:
        """Hold, stop or finish the item. Return a need if the issue is claimed by hand."""
        tx, record, snapshot, situation = self._tx, self._record, self._snapshot, self._situation
        if snapshot is None:
            return None
        if situation.item is not None:
            transitions.set_issue_state(tx, situation.item, snapshot.title, record.held)
        change = (
            holds.STOPPING_HOLDS.get(record.held) if self._is_open else holds.why_ended(snapshot)
        )
        if change is None:
            return None
        by_us = snapshot.state is State.CLOSED and self._is_closed_by_us(snapshot)
        if (
            snapshot.state is State.CLOSED
            and not by_us
            and situation.is_busy
            and self._awaits_poll()
        ):
            return None
        stopped = transitions.Ending("stopped", change, fault=False)
        if self._is_open and situation.is_running:
            transitions.release(tx, self._key, _FORCE, stopped, self._context.max_failures)
        elif not self._is_open and situation.item is not None and situation.item.status != "done":
            ending = transitions.Ending("done", "its pull request was merged") if by_us else stopped
            transitions.finish(tx, self._key, _FORCE, ending, EndedBy.MERGE if by_us else None)
        if not self._is_open:
            record.round, record.gave_up, record.requeued = None, False, False
        self._reread_item()
        if situation.claimant is None or by_us:
            return None
        if situation.claimant.supervised:
            self._effects.stop_claims_before = record.changed_at
            return None
        return attention.for_claim(change)

    def _follow_pull_request(self) -> None:
        tx, record, situation, effects = self._tx, self._record, self._situation, self._effects
        link = situation.current(record) if self._is_open else None
        if self._is_followed():
            wanted = (
                pull
                for pull in situation.linkable
                if pull.is_open or pull.number not in record.past_prs
            )
            effects.to_link = [Pr(self._issue.repo, closer.number) for closer in wanted]
        if (
            link
            and link.is_open
            and record.idle_since
            and not link.was_polled_since(record.idle_since)
        ):
            effects.to_poll = link.watch.pr
        follow_ups = FollowUps(tx, self._track, self._issue.number, record, self._context.interval)
        if (
            situation.item is not None
            and self._is_open
            and not (situation.is_busy or record.reopened)
        ):
            follow_ups.consider(situation.item, link)
            self._reread_item()
        follow_ups.release_catch_up_slot(self._situation.item, link)
        if follow_ups.wants_catch_up_slot:
            effects.repeat_by(tx.now + self._context.interval)

    def _update_need(self, need: Need | None, polled_at: int) -> None:
        tx, interval, item = self._tx, self._context.interval, self._situation.item
        subject = item.key if item else self._key
        if self._record.gave_up:
            return
        if need is not None and needs.current_kind(tx, subject) is not need.kind:
            # Report a missing pull request only once a recent poll of the issue has found none.
            not_polled_yet = (
                need.kind is needs.Kind.NO_PR and polled_at < need.due_at - 5 * interval
            )
            if tx.now < need.due_at or not_polled_yet or self._effects.to_link:
                self._effects.repeat_by(max(need.due_at, tx.now + interval))
                need = None
        if need is None or tx.now < need.due_at:
            needs.drop(tx, subject, *needs.OF_ISSUES)
        else:
            needs.put(tx, subject, need.kind, need.detail, need.head)

    def _is_followed(self) -> bool:
        situation = self._situation
        if situation.item is not None or situation.claimant is not None:
            return True
        return not self._record.removed and (bool(situation.links) or self._expects_pr())

    def _expects_pr(self) -> bool:
        """Whether the work ended recently. A pull request often appears just after that."""
        since = self._record.idle_since or 0
        return self._tx.now < since + attention.NO_PR_INTERVALS * self._context.interval

    def _pace(self) -> Pace | None:
        situation, snapshot, effects = self._situation, self._snapshot, self._effects
        if not self._is_followed():
            return None
        if snapshot is None:
            return Pace.FIRST
        if situation.is_busy or effects.to_link:
            return Pace.URGENT
        if not self._is_open:
            return Pace.CLOSED if snapshot.state is State.CLOSED else None
        if situation.current(self._record) is None and self._expects_pr():
            lapse = attention.NO_PR_INTERVALS * self._context.interval
            effects.repeat_by((self._record.idle_since or 0) + lapse)
            return Pace.URGENT
        return Pace.ROUTINE
