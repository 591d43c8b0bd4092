"""The state machine of a followed issue. `advance` is pure, and nothing else changes a record.

    State       The issue's item
    ---------   -------------------------------------------------------------------------------
    UNQUEUED    Does not exist yet. The issue is followed for a claim or a linked pull request.
    QUEUED      Waits for its first attempt, or has it, retries included.
    REQUESTED   The same, for an attempt that a person asked for, by a command or with `/agent`.
    ROUND       The same, for a round that its pull request or a comment called for.
    DELIVERED   Is done. Its pull requests are followed, and may call for a round.
    GAVE_UP     Was parked by us, because rounds did not help. It recovers if the cause goes.
    PARKED      Was parked by an agent, a person or its failures. Only a person brings it back.
    WAIVED      Was forced done. Only a new cause calls for a round.
    REMOVED     Was removed by a person.
    ENDED       Is done, because the issue was closed, deleted or transferred.
    REOPENED    Comes back, as soon as the agent that was last on it has gone.

`_TABLE` gives the state that follows each trigger. A state that it does not list for a trigger
stays as it is. Holds and claims are not states: they keep an item back, whatever its state.

`_Machine.run` makes its passes in this order, because each needs the one before it:

1. The item's changes, which happened under the record as it was stored.
2. Who is on the issue. The times of attempts tell an agent's words from the owner's.
3. What GitHub says of the issue, which may end it, hold it or bring it back.
4. Queueing and stopping, after which the item agrees with the issue.
5. Orders and rounds, which start only once nobody is on the issue.
6. The next move, the need and what to read, which describe the result and change no item.

A person's order or review is cleared only by that person, or by an attempt that was briefed after
it was written and ended `done`. `_finish` is the one place where an attempt clears any.
"""

from enum import Enum, auto

from msgspec.structs import replace

from minerd.stores.queue.followed import (
    Cause,
    CauseKind,
    Followed,
    IssueSnapshot,
    IssueState,
    ItemChange,
    ItemChangeKind,
    NextMove,
    Round,
    Span,
    State,
)
from minerd.stores.queue.needs import Kind
from minerd.tracking import holds, next_move, reading, rounds
from minerd.tracking.situation import Action, Decision, ItemState, Link, Need, Order, Situation


class Trigger(Enum):
    QUEUE = auto()
    """The issue matches its track or has been reopened, or its item is found in the queue."""
    REQUEST = auto()
    """A person has added or requeued the item, or written `/agent`."""
    FINISH = auto()
    """An attempt has ended `done`, or a pull request shows that the work is done."""
    PARK = auto()
    WAIVE = auto()
    """A person has forced the item done."""
    REMOVE = auto()
    CAUSE = auto()
    """A round is due."""
    NO_CAUSE = auto()
    """Nothing calls for a round any longer."""
    GIVE_UP = auto()
    """There is a cause, but the rounds are used up or have not helped."""
    CLOSE = auto()
    REOPEN = auto()
    LAPSE = auto()
    """A reopened issue has no item, and does not match its track."""


_AT_WORK = {State.QUEUED, State.REQUESTED, State.ROUND}
_SET_ASIDE = {State.GAVE_UP, State.PARKED, State.REMOVED}
_DONE = {State.DELIVERED, State.WAIVED}
_OPEN = set(State) - {State.ENDED}

_TABLE = (
    # On this trigger, these states become this one.
    (Trigger.QUEUE, {State.UNQUEUED, State.REOPENED}, State.QUEUED),
    (Trigger.QUEUE, _SET_ASIDE | _DONE, State.REQUESTED),
    (Trigger.REQUEST, _OPEN, State.REQUESTED),
    (Trigger.FINISH, _AT_WORK | _SET_ASIDE | {State.UNQUEUED}, State.DELIVERED),
    (Trigger.PARK, _OPEN - {State.REOPENED}, State.PARKED),
    (Trigger.WAIVE, _OPEN, State.WAIVED),
    (Trigger.REMOVE, _OPEN, State.REMOVED),
    (Trigger.CAUSE, _DONE | {State.ROUND, State.GAVE_UP}, State.ROUND),
    (Trigger.GIVE_UP, _DONE | {State.ROUND}, State.GAVE_UP),
    (Trigger.NO_CAUSE, {State.ROUND, State.GAVE_UP}, State.DELIVERED),
    (Trigger.CLOSE, _OPEN, State.ENDED),
    (Trigger.REOPEN, {State.ENDED}, State.REOPENED),
    (Trigger.LAPSE, {State.REOPENED}, State.UNQUEUED),
)
_NEXT_STATE = {(state, trigger): to for trigger, states, to in _TABLE for state in states}

_ITEM_AFTER = {
    Action.ADD: ItemState.QUEUED,
    Action.REQUEUE: ItemState.QUEUED,
    Action.STOP: ItemState.QUEUED,
    Action.GIVE_UP: ItemState.PARKED,
    Action.FINISH: ItemState.DONE,
    Action.FINISH_MERGED: ItemState.DONE,
    Action.CANCEL: ItemState.DONE,
}
_MERGE_WAIT_INTERVALS = 10
"""How long a step waits for a poll to show whether our own merge closed the issue."""
_ATTEMPTS_KEPT = 50


def advance(stored: Followed | None, situation: Situation) -> Decision:
    """Return the issue's next record, with its state and next move, and what is to be done."""
    return _Machine(replace(stored) if stored else Followed(situation.now), situation).run()


class _Machine:
    """One call of `advance`. It replaces the fields of its copy of the record, and never alters a
    list or a dict that the copy shares with the stored one.
    """

    def __init__(self, record: Followed, situation: Situation) -> None:
        self.record = record
        self.situation = situation
        self.decision = Decision(record)
        self.effects = self.decision.effects

    def run(self) -> Decision:
        for change in self.situation.item_changes:
            self._note_item_change(change)
        self._agree_with_item()
        self._note_activity()
        if self.situation.snapshot is not None:
            self._note_issue(self.situation.snapshot)
        self._queue()
        self._stop_work()
        self._note_activity()  # Stopping an agent ends its attempt.
        self._follow_up()
        self._choose_move()
        reading.plan(self.decision, self.situation)
        return self.decision

    def _accepts(self, trigger: Trigger) -> bool:
        return (self.record.state, trigger) in _NEXT_STATE

    def _fire(self, trigger: Trigger) -> None:
        record = self.record
        state = _NEXT_STATE.get((record.state, trigger), record.state)
        if state is not record.state:
            record.state, record.tries = state, 0
            if state is not State.PARKED:  # A parked item still owes what its round was for.
                record.round = None

    def _order(self, action: Action, note: str | None = None, about: Round | None = None) -> None:
        self.decision.orders.append(Order(action, note, about))
        self.situation = self.situation._replace(item=_ITEM_AFTER.get(action, self.situation.item))

    # What has happened to the item.

    def _note_item_change(self, change: ItemChange) -> None:
        record, situation = self.record, self.situation
        match change.kind:
            case ItemChangeKind.ADDED | ItemChangeKind.REQUEUED | ItemChangeKind.FORCED:
                self.effects.poll_issue = True
                if record.state is not State.ENDED:
                    links = [] if record.state is State.UNQUEUED else situation.open_links
                    self._request([], links, approves_text=True)
                if change.kind is ItemChangeKind.FORCED:
                    record.overridden_holds = dict(holds.reasons(record, situation))
            case ItemChangeKind.TAKEN:
                self._end_attempt(change.leased_at or situation.now)
                self._begin_attempt(min(change.leased_at or situation.now, situation.now))
                record.tries += 1
            case ItemChangeKind.FINISHED:
                self._finish()
            case ItemChangeKind.MERGED:
                self._fire(Trigger.FINISH)
            case ItemChangeKind.WAIVED:
                causes = rounds.all_causes(record, situation)
                record.handled_causes = rounds.handled_with(record, causes, tried=False)
                self._fire(Trigger.WAIVE)
            case ItemChangeKind.REMOVED:
                self._fire(Trigger.REMOVE)

    def _agree_with_item(self) -> None:
        """Follow the item where no change was listed: when first seen, or when it was parked."""
        state, item = self.record.state, self.situation.item
        if state is State.REOPENED:
            return
        if item is ItemState.PARKED:
            if state is not State.GAVE_UP or self.situation.need is not Kind.FOLLOW_UP_FAILED:
                self._fire(Trigger.PARK)
        elif item is ItemState.DONE:
            self._fire(Trigger.FINISH)
        elif item is not ItemState.ABSENT:
            self._fire(Trigger.QUEUE)
        elif state is not State.UNQUEUED:
            self._fire(Trigger.REMOVE)

    def _begin_attempt(self, at: int) -> None:
        attempts = [*self.record.attempts, Span(at)]
        if len(attempts) > _ATTEMPTS_KEPT:
            # The oldest two are joined, since dropping one would make its words the owner's.
            attempts[:2] = [Span(attempts[0].start, attempts[1].end)]
        self.record.attempts, self.record.idle_since = attempts, None

    def _end_attempt(self, at: int) -> None:
        if self.record.attempts and (last := self.record.attempts[-1]).end is None:
            self.record.attempts = [*self.record.attempts[:-1], Span(last.start, at)]

    def _note_activity(self) -> None:
        """Record when agents are on the issue, which tells their words from the owner's."""
        record, situation, now = self.record, self.situation, self.situation.now
        ongoing = record.attempts[-1] if record.attempts and not record.attempts[-1].end else None
        if situation.has_agent and not ongoing:
            self._begin_attempt(now)
        elif ongoing and not situation.has_agent:
            # The attempt ended with the item's last change. The daemon may have been down since.
            changed_at = (situation.item_changes and situation.item_changes[-1].at) or now
            self._end_attempt(changed_at if ongoing.start < changed_at < now else now)
        if situation.is_busy:
            record.idle_since = None
        elif record.idle_since is None or record.idle_since > now:
            record.idle_since = now
        record.heard_from = min(record.heard_from, now)

    def _finish(self) -> None:
        """An attempt has ended `done`, which clears the words that were in its brief."""
        record, situation = self.record, self.situation
        if record.tries and record.attempts:
            briefed_at = rounds.briefed_at(record, situation)
            places = (situation.number, record.round.pr_number if record.round else None)
            unseen = rounds.joined_after(record, situation, briefed_at)
            record.shown_until = record.shown_until | dict.fromkeys(
                filter(None, places), briefed_at
            )
            self._end_round()
            record.handled_causes = rounds.handled_without(record, unseen)
        else:
            self._end_round()

    def _end_round(self) -> None:
        """End the work as done. The causes of its round get no other."""
        record = self.record
        if ended := record.round:
            record.handled_causes = rounds.handled_with(record, ended.causes, tried=True)
            record.rounds_used += ended.counts
            record.catch_ups = record.catch_ups + 1 if ended.is_catch_up else 0
            record.last_round = ended
        self._fire(Trigger.FINISH)

    def _restart(self) -> None:
        """Give the issue all its rounds again, and disregard its merged or closed pull requests."""
        record, situation = self.record, self.situation
        ended = {link.number for link in situation.links if not link.is_open}
        ended |= {pull.number for pull in situation.closers if not pull.is_open}
        record.past_prs = sorted({*record.past_prs, *ended})
        record.rounds_used = record.catch_ups = record.tries = 0
        record.last_round = None

    def _request(self, commands: list[Cause], links: list[Link], approves_text: bool) -> None:
        """Note that a person wants one more attempt, which is not counted, on one of the links."""
        record, situation = self.record, self.situation
        commands = self._commands_of_round() + commands
        options = [rounds.wanted(record, situation, link) for link in links]
        self._fire(Trigger.REQUEST)
        self._restart()
        if approves_text and record.snapshot and record.snapshot.text:
            record.approved_text = record.snapshot.text
        chosen = max(options, key=lambda option: bool(option.causes), default=Round(None, None, []))
        if chosen.pr_number or commands:
            record.round = replace(chosen, causes=commands + chosen.causes, by_hand=True)
        if record.round and record.round.causes:
            self._order(Action.PUT_AHEAD)

    def _commands_of_round(self) -> list[Cause]:
        causes = self.record.round.causes if self.record.round else []
        return [cause for cause in causes if cause.kind is CauseKind.COMMAND]

    # What has happened on GitHub.

    def _note_issue(self, snapshot: IssueSnapshot) -> None:
        record, situation = self.record, self.situation
        before, state_before, record.snapshot = record.snapshot, record.state, snapshot
        record.details = situation.details or record.details
        is_open = snapshot.state is IssueState.OPEN
        if not is_open or (before and holds.closed_unseen(before, snapshot)):
            self._fire(Trigger.CLOSE)
        if is_open:
            self._fire(Trigger.REOPEN)
        if is_open and (before is None or before.closers is None):
            self._note_earlier_pulls()
        self._note_match(before, snapshot)
        record.overridden_holds = holds.still_overridden(record, situation)
        held = holds.held_because(record, situation)
        if before is None or (state_before, record.held) != (record.state, held):
            record.held, record.changed_at = held, situation.now

    def _note_earlier_pulls(self) -> None:
        """Disregard the pull requests that had ended before we first heard of them.

        A merged one still counts if no agent has started, since it makes a first attempt needless.
        """
        record, situation = self.record, self.situation
        has_started = record.attempts or situation.is_busy
        is_unstarted = record.state in (State.UNQUEUED, State.QUEUED) and not has_started
        earlier = {
            pull.number
            for pull in situation.closers
            if not (pull.is_open or pull.number in situation.linked)
            if not (pull.is_merged and is_unstarted)
        }
        record.past_prs = sorted({*record.past_prs, *earlier})

    def _note_match(self, before: IssueSnapshot | None, snapshot: IssueSnapshot) -> None:
        """Remember what the issue matched, and its text as it stood when it was given to agents."""
        record, track = self.record, self.situation.track
        if holds.matches(snapshot, track):
            record.matched_labels, record.matched_assignee = track.labels, track.assignee
        was_marked = before is None or holds.is_marked(before, track)
        is_newly_marked = holds.is_marked(snapshot, track) and not was_marked
        is_new = record.approved_text is None or record.state is State.UNQUEUED
        if is_new or is_newly_marked or snapshot.text == record.details.vouched_text:
            record.approved_text = snapshot.text

    def _awaits_poll(self) -> bool:
        """Whether to wait for a poll, since a merge that we have not seen may explain a closing."""
        changed_at, situation = self.record.changed_at, self.situation
        deadline = situation.after(changed_at, _MERGE_WAIT_INTERVALS)
        unpolled = [link for link in situation.open_links if not link.facts_since(changed_at)]
        if not unpolled or situation.now >= deadline:
            return False
        self.effects.to_poll += [link.watch.pr for link in unpolled]
        self.effects.repeat_by(deadline)
        return True

    def _queue(self) -> None:
        """Queue a matching issue once, and again each time that it is reopened."""
        record, item = self.record, self.situation.item
        if record.state is State.REOPENED:
            if self.situation.has_command or self._awaits_poll():
                return
            self._restart()
        elif record.state is not State.UNQUEUED:
            return
        matches = record.snapshot and holds.matches(record.snapshot, self.situation.track)
        if item is ItemState.ABSENT and not matches:
            return self._fire(Trigger.LAPSE)
        self._fire(Trigger.QUEUE)
        if item in (ItemState.ABSENT, ItemState.DONE):
            self._order(Action.ADD if item is ItemState.ABSENT else Action.REQUEUE)
        self._agree_with_item()

    def _stop_work(self) -> None:
        """Stop whoever is on an issue that has ended, or is no longer ours."""
        record, situation, item = self.record, self.situation, self.situation.item
        if (change := holds.why_taken_away(record)) is None:
            return
        by_us = holds.is_closed_by_us(record, situation)
        is_closed = record.snapshot is not None and record.snapshot.state is IssueState.CLOSED
        if is_closed and not by_us and situation.is_busy and self._awaits_poll():
            return
        if record.state is not State.ENDED:
            if item is ItemState.RUNNING:
                self._order(Action.STOP, change)
        elif item not in (ItemState.ABSENT, ItemState.DONE):
            self._order(Action.FINISH_MERGED if by_us else Action.CANCEL, change)
        if situation.claimant and situation.claimant.supervised and not by_us:
            self.effects.stop_claims_before = record.changed_at

    # What an agent is to do.

    def _follow_up(self) -> None:
        record = self.record
        record.excused = rounds.excused(record, self.situation)
        if record.last_round and rounds.needs_refund(record, self.situation):
            record.rounds_used = max(record.rounds_used - 1, 0)
            record.last_round = replace(record.last_round, refunded=True)
        if not self.situation.is_busy:
            self._skip_needless_attempt()
            self._obey_commands()
            self._update_round()
        self.decision.holds_slot = rounds.holds_slot(record, self.situation)
        self.decision.is_withheld = self._is_withheld()

    def _is_withheld(self) -> bool:
        """A retry cannot help once the work is delivered, nor `/agent` in the merge queue."""
        record, situation = self.record, self.situation
        link = situation.link(record.round.pr_number) if record.round else None
        if link and link.in_queue and self._commands_of_round():
            return True
        return situation.item is ItemState.RUNNING and rounds.has_delivered(record, situation)

    def _skip_needless_attempt(self) -> None:
        """Finish a waiting item if a pull request shows that its work is done."""
        record, situation = self.record, self.situation
        if record.state not in _AT_WORK or situation.is_owed_an_attempt:
            return
        existing = [
            pull
            for pull in holds.opened_by_us(situation)
            if (pull.is_open or pull.is_merged) and pull.number not in record.past_prs
        ]
        if record.state is State.QUEUED and not record.tries and existing:
            name = f"{existing[-1].elsewhere or 'PR '}#{existing[-1].number}"
            self._order(Action.FINISH, f"it has {name} already")
            self._fire(Trigger.FINISH)
        elif rounds.has_delivered(record, situation):
            self._order(Action.FINISH, "its pull request is green, so it is not tried again")
            self._end_round()

    def _obey_commands(self) -> None:
        """Treat `/agent` as a requeue."""
        record, situation = self.record, self.situation
        if record.state in (State.UNQUEUED, State.REMOVED, State.ENDED, State.REOPENED):
            return
        commands, links = rounds.next_commands(record, situation)
        if not (commands and situation.track.follow_ups) or any(link.in_queue for link in links):
            return
        if record.state is State.PARKED and not rounds.unparks(record, situation, commands):
            return
        record.handled_causes = rounds.handled_with(record, list(commands), tried=True)
        written_at = max(words.earliest for words in commands.values())
        # A command from during an attempt may be the agent's own, which must not lift its bound.
        last_end = record.attempts[-1].end if record.attempts else None
        if situation.item is ItemState.PARKED and written_at > (last_end or 0):
            self._order(Action.CLEAR_LAUNCHES)
        if situation.item is not ItemState.QUEUED:
            self._order(Action.REQUEUE, rounds.describe(list(commands)))
        # A command approves an edit only if its writer can have read the new text.
        self._request(list(commands), links, approves_text=written_at >= record.changed_at)
        record.held = holds.held_because(record, self.situation)

    def _update_round(self) -> None:
        """Begin, withdraw or give up a round, or add to the causes of one that has yet to start."""
        record, situation, asked = self.record, self.situation, self.record.round
        if record.state is State.REQUESTED and asked:
            if (link := situation.link(asked.pr_number)) and link.is_open:
                wanted = rounds.wanted(record, situation, link)
                causes = self._commands_of_round() + wanted.causes
                self._set_round(replace(wanted, causes=causes, by_hand=True))
            return
        if not self._accepts(Trigger.CAUSE) or (asked and situation.awaits_publishing):
            return
        match rounds.decide(record, situation):
            case rounds.Begin(wanted):
                if record.state is not State.ROUND:
                    place, why = rounds.place_of(wanted), rounds.describe(wanted.causes)
                    self._order(Action.REQUEUE, f"follow-up on {place}: {why}", wanted)
                    self._order(Action.PUT_AHEAD)
                self._fire(Trigger.CAUSE)
                self._set_round(wanted)
            case rounds.GiveUp(wanted, why) if self._accepts(Trigger.GIVE_UP):
                self._order(Action.GIVE_UP, why, wanted)
                self._fire(Trigger.GIVE_UP)
            case rounds.NoCause(why) if self._accepts(Trigger.NO_CAUSE):
                self._order(Action.FINISH, why)
                self._fire(Trigger.NO_CAUSE)

    def _set_round(self, wanted: Round) -> None:
        """Once an attempt has started, a round keeps its head, to show whether that one pushed."""
        record, asked = self.record, self.record.round
        if asked and asked.pr_number != wanted.pr_number:
            record.tries = 0
        record.round = replace(wanted, head=asked.head) if asked and record.tries else wanted

    # Who moves next.

    def _choose_move(self) -> None:
        record, situation, now = self.record, self.situation, self.situation.now
        move = next_move.whose_move(record, situation)
        if move is not NextMove.NONE and not reading.is_followed(record, situation):
            record.move = record.broken_ci = None
            return
        was_worked_on = any(c.kind is ItemChangeKind.TAKEN for c in situation.item_changes)
        if move is not record.move or was_worked_on or record.move_since > now:
            record.move, record.move_since = move, now
        had_reason = record.broken_ci or situation.need not in (None, Kind.STALLED)
        record.broken_ci = next_move.broken_ci(record, situation)
        need = self._due_need()
        has_reason = record.broken_ci or (need and need.kind is not Kind.STALLED)
        if move is NextMove.YOU and had_reason and not has_reason:
            # When a need ends, a round or a closing often follows, so `stalled` waits again.
            record.move_since = now
            need = self._due_need()
        self.decision.need = need

    def _due_need(self) -> Need | None:
        """Return the first need that is due, and plan a step for those before it."""
        for need in next_move.needs(self.record, self.situation):
            if (due_at := next_move.shown_from(need, self.situation)) <= self.situation.now:
                return need
            self.effects.repeat_by(due_at)
        return None
