"""What is to be read from GitHub before an issue's next step, and when. Pure functions only."""

from minerd.stores.queue.followed import Followed, IssueState, NextMove, Pace, State
from minerd.stores.queue.needs import Kind
from minerd.tracking import holds, rounds
from minerd.tracking.feedback import Conversation
from minerd.tracking.next_move import NO_PR_INTERVALS
from minerd.tracking.situation import Decision, Effects, ItemState, Link, Situation

_STALE_THREAD_INTERVALS = 20
"""For this long, a pull request whose threads could not be read is polled again for them."""


def _pr_expected_until(record: Followed, situation: Situation) -> int | None:
    """A pull request often appears just after the work has ended."""
    until = situation.after(record.idle_since or 0, NO_PR_INTERVALS)
    return until if situation.now < until and not situation.open_links else None


def is_followed(record: Followed, situation: Situation) -> bool:
    if situation.item is not ItemState.ABSENT or situation.claimant is not None:
        return True
    has_pr = situation.links or _pr_expected_until(record, situation)
    return bool(has_pr) and record.state is not State.REMOVED


def plan(decision: Decision, situation: Situation) -> None:
    """Add the pace, and the effects that read, to a decision that is otherwise complete."""
    record, effects = decision.record, decision.effects
    if not is_followed(record, situation):
        return
    effects.to_link = [
        pull.number
        for pull in holds.opened_by_us(situation)
        if not (pull.elsewhere or pull.number in situation.linked | situation.declined)
        if pull.is_open or pull.number not in record.past_prs
    ]
    decision.pace = _pace(record, situation, effects)
    effects.poll_issue |= decision.pace is Pace.FIRST
    if until := _pr_expected_until(record, situation):
        effects.repeat_by(until)
    if _awaits_unannounced_change(decision, situation):
        effects.repeat_by(situation.after(situation.now, 1))
    if record.state is not State.ENDED:
        effects.read_details = _needs_details(record, situation)
        for link in () if situation.is_busy else situation.open_links:
            _plan_poll(record, situation, link, effects)


def _pace(record: Followed, situation: Situation, effects: Effects) -> Pace | None:
    if record.snapshot is None:
        return Pace.FIRST
    if situation.is_busy or effects.to_link:
        return Pace.URGENT
    if record.snapshot.state is not IssueState.OPEN:
        return Pace.CLOSED if record.snapshot.state is IssueState.CLOSED else None
    return Pace.URGENT if _pr_expected_until(record, situation) else Pace.ROUTINE


def _awaits_unannounced_change(decision: Decision, situation: Situation) -> bool:
    """No commit event says that a command has exited after losing its claim, that the slot for
    catching up is free, or that a poll of the issue has found no change.
    """
    is_supervised = situation.claimant is not None and bool(situation.claimant.supervised)
    is_behind = any(facts.only_behind for facts in situation.polled)
    record, need = decision.record, decision.need
    is_unsettled = need is None or (need.kind is Kind.STALLED and record.state is State.DELIVERED)
    is_yours = record.move is NextMove.YOU and situation.item is not ItemState.PARKED
    lacks_pr = is_yours and is_unsettled and not situation.open_links
    return is_supervised or is_behind or decision.holds_slot or lacks_pr


def _needs_details(record: Followed, situation: Situation) -> bool:
    snapshot = record.snapshot
    if snapshot is None or snapshot.version == record.details.version:
        return False
    # A first attempt is shown every comment anyway.
    is_unstarted = situation.item is ItemState.QUEUED and not record.attempts
    hears_comments = situation.item is not ItemState.ABSENT and not is_unstarted
    has_comments = bool(snapshot.comment_count or record.details.comments)
    return holds.is_edited(record) or record.held == "blocked" or (hears_comments and has_comments)


def _plan_poll(record: Followed, situation: Situation, link: Link, effects: Effects) -> None:
    facts = link.facts_since(record.idle_since)
    # A second poll must confirm new words before they start a round.
    if facts is None or (not facts.steady and Conversation(record, situation, link).causes()):
        effects.to_poll.append(link.watch.pr)
        return
    is_broken = any(failure.breakage for failure in rounds.blocking(facts))
    retries_until = situation.after(facts.words_as_of, _STALE_THREAD_INTERVALS)
    if is_broken or (facts.stale_threads and situation.now < retries_until):
        effects.to_recheck.append(link.watch.pr)
