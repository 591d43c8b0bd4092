"""Whether a pull request needs a round, from its last poll and the rounds so far. No I/O."""

from typing import NamedTuple

from minerd.stores.events.facts import Facts, Feedback
from minerd.stores.queue.followed import Cause, CauseKind, Followed, Round
from minerd.tracking.situation import Link

MOST_UPDATES = 10
"""Being behind uses up no round, so this is all that ends it if an agent never catches up."""
_CAUSES_KEPT = 500
_NAMED = 3
_NAME_CHARACTERS = 80


class Begin(NamedTuple):
    round: Round


class GiveUp(NamedTuple):
    why: str


class Rest(NamedTuple):
    """Nothing stands against the pull request."""


def _latest(remark: Feedback) -> float:
    """The latest that it can have been made: GitHub gives times in whole seconds."""
    if remark.at is None:
        return float("inf")
    return remark.at if remark.at % 1000 else remark.at + 999


def remarks(one: Followed, link: Link, facts: Facts) -> dict[Cause, Feedback]:
    """Those made since the link. One that we found ourselves dates from before we found it."""
    since = link.watch.linked_at or 0
    closers = (one.seen.closers if one.seen else None) or ()
    if any(c.is_ours and (c.number, c.elsewhere) == (link.number, None) for c in closers):
        since = min(since, one.since)
    return {
        Cause(kind, remark.id, remark.author): remark
        for kind, found in (
            (CauseKind.REVIEW, facts.change_requests),
            (CauseKind.THREAD, facts.threads),
        )
        for remark in found or ()
        if _latest(remark) >= since
    }


def standing(one: Followed, link: Link, facts: Facts) -> list[Cause]:
    """A head's cause stands for as long as it is true; a remark, until a round has had it."""
    causes = [Cause(CauseKind.CONFLICT, facts.head)] if facts.conflict else []
    if not facts.running:
        failed = dict.fromkeys(failure.name for failure in facts.failures if not failure.optional)
        causes += [Cause(CauseKind.FAILURE, facts.head, name) for name in failed]
    briefed_at = one.last_round.started_at if one.last_round else 0
    causes += [
        cause
        for cause, remark in remarks(one, link, facts).items()
        if cause.key not in one.taken and _latest(remark) >= briefed_at
    ]
    if facts.only_behind and not causes:
        causes.append(Cause(CauseKind.BEHIND, facts.head))
    return [cause for cause in causes if one.taken.get(cause.key, True)]


def decide(one: Followed, link: Link, allowed: int) -> Begin | GiveUp | Rest | None:
    """For an open pull request that nobody is working on. None if it is too soon to say."""
    facts = link.facts
    if facts is None or one.idle_since is None or facts.began_at < one.idle_since:
        return None
    if not facts.steady:
        return None
    causes = standing(one, link, facts)
    if not causes:
        had_threads = one.round and any(c.kind is CauseKind.THREAD for c in one.round.causes)
        unsure = facts.computing or (facts.threads is None and had_threads)
        return None if unsure or (facts.running and one.gave_up) else Rest()
    wanted = Round(link.number, facts.head, causes)
    if tried := [cause for cause in causes if cause.key in one.taken]:
        return GiveUp(f"a follow-up changed nothing on PR #{link.number}: {describe(tried)}")
    if (one.used >= allowed and wanted.counts) or not allowed:
        spent = f"the follow-ups are used up ({one.used} of {allowed})"
        return GiveUp(f"{spent} on PR #{link.number}: {describe(causes)}")
    if one.updates >= MOST_UPDATES and not wanted.counts:
        return GiveUp(f"PR #{link.number} is behind again after {MOST_UPDATES} updates in a row")
    return Begin(wanted)


def take(one: Followed, causes: list[Cause], tried: bool) -> None:
    taken = one.taken | {cause.key: tried for cause in causes}
    one.taken = dict(list(taken.items())[-max(_CAUSES_KEPT, len(causes)) :])


def end(one: Followed, ended: Round) -> None:
    """An attempt has ended `done`."""
    take(one, ended.causes, tried=True)
    one.round, one.last_round = None, ended
    one.used += ended.counts
    one.updates = 0 if ended.counts or ended.by_hand else one.updates + 1


def describe(causes: list[Cause]) -> str:
    phrases = {
        CauseKind.CONFLICT: "it has a conflict",
        CauseKind.FAILURE: "{} failed",
        CauseKind.REVIEW: "{} requested changes",
        CauseKind.THREAD: "{} commented in a review thread",
        CauseKind.BEHIND: "it is behind its base",
    }
    said = []
    for kind, phrase in phrases.items():
        if named := list(dict.fromkeys(c.subject for c in causes if c.kind is kind)):
            first = ", ".join(name[:_NAME_CHARACTERS] for name in named[:_NAMED])
            more = f" and {len(named) - _NAMED} more" if len(named) > _NAMED else ""
            said.append(phrase.format(first + more))
    return "; ".join(said)
