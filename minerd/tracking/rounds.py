"""Whether a pull request needs a round, from its last poll and the rounds so far. No I/O."""

from typing import NamedTuple

from minerd.stores.events.facts import Facts, Feedback
from minerd.stores.queue.followed import Cause, CauseKind, Followed, Round
from minerd.tracking.situation import Link

MAX_CATCH_UPS = 10
"""Catching up uses no follow-up, so this limit stops an agent that never succeeds at it."""
_CAUSES_KEPT = 500
_NAMED = 3
_NAME_CHARACTERS = 80


class Begin(NamedTuple):
    round: Round


class GiveUp(NamedTuple):
    why: str


class NoCause(NamedTuple):
    """The pull request has no cause for a round."""


def _latest(comment: Feedback) -> float:
    """Return the latest time at which it can have been written, as GitHub gives whole seconds."""
    if comment.at is None:
        return float("inf")
    return comment.at if comment.at % 1000 else comment.at + 999


def feedback(record: Followed, link: Link, facts: Facts) -> dict[Cause, Feedback]:
    """Return the feedback written since the pull request was linked.

    A link that tracking made itself counts from when the issue was first followed, so that a review
    written before we found the pull request is not lost.
    """
    since = link.watch.linked_at or 0
    closers = (record.snapshot.closers if record.snapshot else None) or ()
    if any(
        pull.is_ours and (pull.number, pull.elsewhere) == (link.number, None) for pull in closers
    ):
        since = min(since, record.since)
    return {
        Cause(kind, comment.id, comment.author): comment
        for kind, comments in (
            (CauseKind.REVIEW, facts.change_requests),
            (CauseKind.THREAD, facts.threads),
        )
        for comment in comments or ()
        if _latest(comment) >= since
    }


def standing(record: Followed, link: Link, facts: Facts) -> list[Cause]:
    """Return the current causes. One about the head lasts while true, and feedback for
    one round.
    """
    causes = [Cause(CauseKind.CONFLICT, facts.head)] if facts.conflict else []
    if not facts.running:
        failed = dict.fromkeys(failure.name for failure in facts.failures if not failure.optional)
        causes += [Cause(CauseKind.FAILURE, facts.head, name) for name in failed]
    briefed_at = record.last_round.started_at if record.last_round else 0
    causes += [
        cause
        for cause, comment in feedback(record, link, facts).items()
        if cause.key not in record.handled_causes and _latest(comment) >= briefed_at
    ]
    if facts.only_behind and not causes:
        causes.append(Cause(CauseKind.BEHIND, facts.head))
    return [cause for cause in causes if record.handled_causes.get(cause.key, True)]


def decide(record: Followed, link: Link, allowed: int) -> Begin | GiveUp | NoCause | None:
    """Decide for an open pull request that nobody works on. None means it is too soon to say."""
    facts = link.facts
    if facts is None or record.idle_since is None or facts.began_at < record.idle_since:
        return None
    if not facts.steady:
        return None
    causes = standing(record, link, facts)
    if not causes:
        had_threads = record.round and any(
            cause.kind is CauseKind.THREAD for cause in record.round.causes
        )
        unsure = facts.computing or (facts.threads is None and had_threads)
        return None if unsure or (facts.running and record.gave_up) else NoCause()
    wanted = Round(link.number, facts.head, causes)
    if tried := [cause for cause in causes if cause.key in record.handled_causes]:
        return GiveUp(f"a follow-up changed nothing on PR #{link.number}: {describe(tried)}")
    if (record.rounds_used >= allowed and wanted.counts) or not allowed:
        spent = f"the follow-ups are used up ({record.rounds_used} of {allowed})"
        return GiveUp(f"{spent} on PR #{link.number}: {describe(causes)}")
    if record.catch_ups >= MAX_CATCH_UPS and not wanted.counts:
        return GiveUp(f"PR #{link.number} is behind again after {MAX_CATCH_UPS} updates in a row")
    return Begin(wanted)


def mark_handled(record: Followed, causes: list[Cause], tried: bool) -> None:
    handled = record.handled_causes | {cause.key: tried for cause in causes}
    record.handled_causes = dict(list(handled.items())[-max(_CAUSES_KEPT, len(causes)) :])


def end(record: Followed, ended: Round) -> None:
    """Record that an attempt at the round has ended `done`."""
    mark_handled(record, ended.causes, tried=True)
    record.round, record.last_round = None, ended
    record.rounds_used += ended.counts
    record.catch_ups = 0 if ended.counts or ended.by_hand else record.catch_ups + 1


def describe(causes: list[Cause]) -> str:
    phrases = {
        CauseKind.CONFLICT: "it has a conflict",
        CauseKind.FAILURE: "{} failed",
        CauseKind.REVIEW: "{} requested changes",
        CauseKind.THREAD: "{} commented in a review thread",
        CauseKind.BEHIND: "it is behind its base",
    }
    sentences = []
    for kind, phrase in phrases.items():
        if named := list(dict.fromkeys(cause.subject for cause in causes if cause.kind is kind)):
            first = ", ".join(name[:_NAME_CHARACTERS] for name in named[:_NAMED])
            more = f" and {len(named) - _NAMED} more" if len(named) > _NAMED else ""
            sentences.append(phrase.format(first + more))
    return "; ".join(sentences)
