"""One step for one issue: take in what has happened, and bring its item in line."""

from dataclasses import dataclass, field
from typing import NamedTuple

from minerd.sqlite.connection import Tx
from minerd.stores.claims.claims import Issue
from minerd.stores.events.prs import Outcome
from minerd.stores.events.watches import Pr
from minerd.stores.leases import Credentials
from minerd.stores.opening import Stores
from minerd.stores.queue import followed, needs, queue_items, transitions
from minerd.stores.queue.followed import Followed, Move, MoveKind, Pace, Round, Seen, State
from minerd.stores.queue.tracks import Track
from minerd.tracking import attention, holds, rounds, situation
from minerd.tracking.attention import Call
from minerd.tracking.follow_ups import FollowUps

_FORCE = Credentials(force=True)
_PATIENCE_INTERVALS = 10
"""For how long a step waits to hear whether it was our own merge that closed the issue."""


class Context(NamedTuple):
    stores: Stores
    interval: int
    """The poll interval, in milliseconds."""
    max_failures: int


@dataclass
class Sequel:
    """What a step leaves to be done outside its file. The next step asks again if it was not."""

    issue: Issue
    again_at: int | None = None
    to_link: list[Pr] = field(default_factory=list)
    to_poll: Pr | None = None
    look: bool = False
    stop_claims_before: int | None = None
    """A command that has held the issue's claim since before this time is to be stopped."""

    def again(self, at: int) -> None:
        self.again_at = min(at, self.again_at or at)


class Step:
    def __init__(
        self, tx: Tx, context: Context, track: Track, number: int, seen: Seen | None = None
    ) -> None:
        self._tx = tx
        self._context = context
        self._track = track
        self._issue = Issue(track.repo, track.url, number)
        self._key = queue_items.key_of(self._issue)
        self._sequel = Sequel(self._issue)
        stored = followed.get(tx, track.repo, number)
        self._is_new = stored is None
        self._one = one = stored or Followed(since=tx.now)
        self._seen = seen = holds.merged(one.seen, seen) if seen else one.seen
        self._now = situation.read(tx, context.stores, self._issue, (seen and seen.closers) or [])

    def run(self, looked_at: int) -> Sequel:
        """`looked_at` is when GitHub last answered about this issue."""
        tx, one, (repo, _, number) = self._tx, self._one, self._issue
        if self._is_new and (self._now.item is None or self._now.item.status == "queued"):
            self._leave_prs_behind()
        for move in followed.moves(tx, repo, number):
            self._take_in_move(move)
        if self._seen is not None:
            self._take_in_sighting(self._seen)
        self._queue()
        self._note_who_is_on_it()
        call = self._follow_issue()
        self._follow_pull_request()
        if call is None and self._is_open:
            call = attention.of_work(one, self._now, self._context.interval)
        self._call(call, looked_at)
        followed.forget_moves(tx, repo, number)  # With them go those that this step has made.
        pace = self._pace()
        self._sequel.look |= pace is Pace.FIRST
        followed.put(tx, self._track, number, one, pace)
        return self._sequel

    @property
    def _is_open(self) -> bool:
        return self._seen is None or self._seen.state is State.OPEN

    def _reread_item(self) -> None:
        self._now = self._now._replace(item=queue_items.find(self._tx, self._key))

    def _leave_prs_behind(self) -> None:
        ended = {link.number for link in self._now.links if not link.is_open}
        ended |= {closer.number for closer in self._now.linkable if not closer.is_open}
        self._one.past_prs = sorted({*self._one.past_prs, *ended})

    def _begin_afresh(self) -> None:
        one = self._one
        self._leave_prs_behind()
        one.used = one.updates = 0
        one.round = one.finished_at = None
        one.gave_up = one.removed = False

    def _take_in_move(self, move: Move) -> None:
        one, link = self._one, self._now.current(self._one)
        causes = rounds.standing(one, link, link.facts) if link and link.facts else []
        one.was_queued = True
        match move.kind:
            case MoveKind.ADDED if not one.removed:
                if not self._is_new:
                    self._leave_prs_behind()
            case MoveKind.ADDED | MoveKind.REQUEUED:
                self._begin_afresh()
                one.requeued = self._sequel.look = True
                if link and link.is_open and link.facts:
                    one.round = Round(link.number, link.facts.head, causes, by_hand=True)
                    if causes and self._now.item:
                        transitions.put_ahead(self._tx, self._now.item.key)
            case MoveKind.TAKEN:
                one.idle_since = None
                if one.round is not None:
                    one.round.started_at = move.leased_at or 0
            case MoveKind.FINISHED:
                one.finished_at, one.idle_since, one.requeued = self._tx.now, None, False
                if one.round is not None:
                    rounds.end(one, one.round)
            case MoveKind.WAIVED:
                if one.round is not None or one.gave_up:
                    rounds.take(one, causes, tried=False)
                one.round = one.idle_since = None
                one.requeued = one.gave_up = False
            case MoveKind.REMOVED:
                one.round, one.removed, one.gave_up = None, True, False

    def _take_in_sighting(self, seen: Seen) -> None:
        one, track = self._one, self._track
        before, one.seen = one.seen, seen
        if seen.state is State.OPEN and (before is None or before.closers is None):
            ended = [closer.number for closer in self._now.linkable if not closer.is_open]
            one.past_prs = sorted({*one.past_prs, *ended})
        reopened = before is not None and holds.was_reopened(before, seen)
        one.reopened = seen.state is State.OPEN and (one.reopened or reopened)
        if holds.matches(seen, track):
            one.matched_labels, one.matched_assignee = track.labels, track.assignee
        held = holds.held_because(one, track, self._now.linked)
        if reopened or before is None or (before.state, one.held) != (seen.state, held):
            one.held, one.learnt_at = held, self._tx.now

    def _awaits_poll(self) -> bool:
        """Whether a merge that we have not heard of may explain what the issue has done."""
        link = self._now.current(self._one)
        deadline = self._one.learnt_at + _PATIENCE_INTERVALS * self._context.interval
        if link is None or not link.is_open or link.was_polled_since(self._one.learnt_at):
            return False
        if self._tx.now >= deadline:
            return False
        self._sequel.to_poll = link.watch.pr
        self._sequel.again(deadline)
        return True

    def _queue(self) -> None:
        """A matching issue is queued once, and once more each time that it is reopened."""
        tx, one, item = self._tx, self._one, self._now.item
        comes_back = one.reopened and not self._awaits_poll()
        matches = self._seen is not None and holds.matches(self._seen, self._track)
        if item is None and matches and (comes_back or not one.was_queued):
            self._begin_afresh()
            transitions.add(tx, self._key, self._track.priority)
            self._reread_item()
        elif item is not None and item.status == "done" and comes_back:
            self._begin_afresh()
            transitions.make_queued(tx, item, item.priority)
            self._reread_item()
        one.reopened &= not comes_back
        one.was_queued |= self._now.item is not None

    def _note_who_is_on_it(self) -> None:
        one, item = self._one, self._now.item
        if self._now.claimant and self._now.claimant.supervised:
            # Nothing announces that a command which lost its claim has gone.
            self._sequel.again(self._tx.now + self._context.interval)
        if self._now.is_busy:
            one.idle_since = None
        elif one.idle_since is None or one.idle_since > self._tx.now:
            one.idle_since = self._tx.now
        if item is not None and item.parked:
            one.requeued = False
            one.gave_up &= needs.standing(self._tx, item.key) is needs.Kind.FOLLOW_UP_FAILED

    def _is_closed_by_us(self, seen: Seen) -> bool:
        link = self._now.current(self._one)
        return (link is not None and link.watch.state == Outcome.MERGED) or any(
            closer.is_merged and holds.is_ours(closer, self._now.linked)
            for closer in seen.closers or ()
            if closer.number not in self._one.past_prs
        )

    def _follow_issue(self) -> Call | None:
        """Hold, stop or finish. Gives the call on whoever has claimed the issue by hand."""
        tx, one, seen, now = self._tx, self._one, self._seen, self._now
        if seen is None:
            return None
        if now.item is not None:
            transitions.describe(tx, now.item, seen.title, one.held)
        change = holds.TAKEN_AWAY.get(one.held) if self._is_open else holds.why_ended(seen)
        if change is None:
            return None
        by_us = seen.state is State.CLOSED and self._is_closed_by_us(seen)
        if seen.state is State.CLOSED and not by_us and now.is_busy and self._awaits_poll():
            return None
        stopped = transitions.Ending("stopped", change, fault=False)
        if self._is_open and now.is_running:
            transitions.release(tx, self._key, _FORCE, stopped, self._context.max_failures)
        elif not self._is_open and now.item is not None and now.item.status != "done":
            ending = transitions.Ending("done", "its pull request was merged") if by_us else stopped
            transitions.finish(tx, self._key, _FORCE, ending, stop_command=not by_us)
        if not self._is_open:
            one.round, one.gave_up, one.requeued = None, False, False
        self._reread_item()
        if now.claimant is None or by_us:
            return None
        if now.claimant.supervised:
            self._sequel.stop_claims_before = one.learnt_at
            return None
        return attention.of_claim(change)

    def _follow_pull_request(self) -> None:
        tx, one, now, sequel = self._tx, self._one, self._now, self._sequel
        link = now.current(one) if self._is_open else None
        if self._is_followed():
            wanted = (c for c in now.linkable if c.is_open or c.number not in one.past_prs)
            sequel.to_link = [Pr(self._issue.repo, closer.number) for closer in wanted]
        if link and link.is_open and one.idle_since and not link.was_polled_since(one.idle_since):
            sequel.to_poll = link.watch.pr
        follow_ups = FollowUps(tx, self._track, self._issue.number, one, self._context.interval)
        if now.item is not None and self._is_open and not (now.is_busy or one.reopened):
            follow_ups.consider(now.item, link)
            self._reread_item()
        follow_ups.pass_turn_on(self._now.item, link)
        if follow_ups.in_turn:
            sequel.again(tx.now + self._context.interval)

    def _call(self, call: Call | None, looked_at: int) -> None:
        tx, interval, item = self._tx, self._context.interval, self._now.item
        subject = item.key if item else self._key
        if self._one.gave_up:
            return
        if call is not None and needs.standing(tx, subject) is not call.kind:
            # Only a look after the agent had finished can have missed its pull request.
            unlooked = call.kind is needs.Kind.NO_PR and looked_at < call.due_at - 5 * interval
            if tx.now < call.due_at or unlooked or self._sequel.to_link:
                self._sequel.again(max(call.due_at, tx.now + interval))
                call = None
        if call is None or tx.now < call.due_at:
            needs.drop(tx, subject, *needs.OF_ISSUES)
        else:
            needs.put(tx, subject, call.kind, call.detail, call.head)

    def _is_followed(self) -> bool:
        now = self._now
        if now.item is not None or now.claimant is not None:
            return True
        return not self._one.removed and (bool(now.links) or self._is_watched_for())

    def _is_watched_for(self) -> bool:
        """A pull request often appears just after its issue's claim has ended."""
        since = self._one.idle_since or 0
        return self._tx.now < since + attention.NO_PR_INTERVALS * self._context.interval

    def _pace(self) -> Pace | None:
        now, seen, sequel = self._now, self._seen, self._sequel
        if not self._is_followed():
            return None
        if seen is None:
            return Pace.FIRST
        if now.is_busy or sequel.to_link:
            return Pace.PRESSING
        if not self._is_open:
            return Pace.CLOSED if seen.state is State.CLOSED else None
        if now.current(self._one) is None and self._is_watched_for():
            lapse = attention.NO_PR_INTERVALS * self._context.interval
            sequel.again((self._one.idle_since or 0) + lapse)
            return Pace.PRESSING
        return Pace.ROUTINE
