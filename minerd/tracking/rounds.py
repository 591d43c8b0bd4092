"""Whether an issue needs a round, from its pull requests and its rounds so far. Pure functions."""

from typing import NamedTuple

from minerd.stores.events.facts import Author, Facts, Failure, Words
from minerd.stores.queue.followed import Cause, CauseKind, Followed, Round, State
from minerd.tracking.feedback import Conversation, is_from_an_attempt
from minerd.tracking.situation import ItemState, Link, Situation

MAX_CATCH_UPS = 10
"""Catching up uses no follow-up, so this limit stops an agent that never succeeds at it."""
CATCH_UP_INTERVALS = 120
"""How long a pull request that has caught up keeps the slot while it waits to be merged."""
_CAUSES_KEPT = 500
_NAMED = 3
_NAME_CHARACTERS = 80
_PHRASES = {
    CauseKind.COMMAND: "{} wrote /agent",
    CauseKind.CONFLICT: "it has a conflict",
    CauseKind.FAILURE: "{} failed",
    CauseKind.MENDED: "{} failed while CI was broken",
    CauseKind.REVIEW: "{} requested changes",
    CauseKind.THREAD: "{} commented in a review thread",
    CauseKind.COMMENT: "{} commented",
    CauseKind.BEHIND: "it is behind its base",
}


class Begin(NamedTuple):
    round: Round


class GiveUp(NamedTuple):
    round: Round
    why: str


class NoCause(NamedTuple):
    why: str


Ruling = Begin | GiveUp | NoCause | None
"""None means that it is too soon to say."""


def blocking(facts: Facts) -> list[Failure]:
    return [failure for failure in facts.failures if not failure.optional]


def is_green(facts: Facts) -> bool:
    return not (facts.running or facts.pending_since or facts.conflict or blocking(facts))


def excused(record: Followed, situation: Situation) -> list[Cause]:
    """Return the failures of the present heads that have been seen while CI was broken."""
    heads = {facts.head for facts in situation.polled}
    earlier = [cause for cause in record.excused if cause.id in heads]
    current = [
        Cause(CauseKind.MENDED, facts.head, failure.name)
        for facts in situation.polled
        for failure in blocking(facts)
        if failure.breakage
    ]
    return list(dict.fromkeys(earlier + current))


def _failure_cause(record: Followed, head: str, name: str) -> Cause:
    mended = Cause(CauseKind.MENDED, head, name)
    return mended if mended in record.excused else Cause(CauseKind.FAILURE, head, name)


def causes_on(record: Followed, situation: Situation, link: Link | None) -> list[Cause]:
    """Return the current causes on a pull request and on the issue itself.

    A cause about the head stands for as long as it is true, and words stand for one round.
    """
    causes = []
    facts = link.facts if link else None
    if facts and facts.conflict:
        causes.append(Cause(CauseKind.CONFLICT, facts.head))
    if facts and not facts.running:
        names = dict.fromkeys(failure.name for failure in blocking(facts) if not failure.breakage)
        causes += [_failure_cause(record, facts.head, name) for name in names]
    if link:
        causes += Conversation(record, situation, link).causes()
    causes += Conversation(record, situation).causes()
    if facts and facts.only_behind and not causes:
        causes.append(Cause(CauseKind.BEHIND, facts.head))
    return [cause for cause in causes if record.handled_causes.get(cause.key, True)]


def all_causes(record: Followed, situation: Situation) -> list[Cause]:
    """Return every current cause, `/agent` included, on the issue and its open pull requests."""
    causes = []
    for link in (None, *situation.open_links):
        causes += causes_on(record, situation, link)
        causes += Conversation(record, situation, link).commands()
    return causes


def next_commands(record: Followed, situation: Situation) -> tuple[dict[Cause, Words], list[Link]]:
    """Return the `/agent` comments for the next attempt, and the pull requests that it may be for.

    A brief shows one pull request, so comments on any other wait for a later attempt.
    """
    on_issue = Conversation(record, situation).commands()
    asked = record.round if record.state is State.REQUESTED else None
    for link in situation.links:
        is_past = not link.is_open and link.number in record.past_prs
        if is_past or (asked and asked.pr_number != link.number):
            continue
        if on_pull := Conversation(record, situation, link).commands():
            return on_pull | on_issue, [link] if link.is_open else situation.open_links
    return on_issue, situation.open_links


def wanted(record: Followed, situation: Situation, link: Link | None) -> Round:
    head = link.facts.head if link and link.facts else None
    return Round(link.number if link else None, head, causes_on(record, situation, link))


def _has_words_from_before_upgrade(record: Followed, facts: Facts) -> bool:
    """Whether release 0.2.0 may have given up for words that still stand. They start no round."""
    standing_words = {CauseKind.REVIEW: facts.change_requests, CauseKind.THREAD: facts.threads}
    return not record.attempts and any(
        record.since <= (words.at or 0) < record.heard_from
        and Cause(kind, words.id, words.author).key not in record.handled_causes
        for kind, found in standing_words.items()
        for words in found or ()
    )


def _ruling_on(record: Followed, situation: Situation, link: Link | None) -> Ruling:
    facts = link.facts_since(record.idle_since) if link else None
    if link and link.in_queue:
        return NoCause(f"PR #{link.number} is in the merge queue")
    if link and not (facts and facts.steady):
        return None
    follow_up, allowed = wanted(record, situation, link), situation.track.follow_ups
    causes, place = follow_up.causes, place_of(follow_up)
    if not causes:
        if facts is None:
            return NoCause("its pull request is no longer open")
        kinds = {cause.kind for cause in record.round.causes} if record.round else set()
        unsure = facts.computing or (facts.stale_threads and CauseKind.THREAD in kinds)
        stays_parked = facts.running or _has_words_from_before_upgrade(record, facts)
        if unsure or (stays_parked and record.state is State.GAVE_UP):
            return None
        return NoCause(f"nothing stands against {place} any longer")
    if tried := [cause for cause in causes if cause.key in record.handled_causes]:
        return GiveUp(follow_up, f"a follow-up changed nothing on {place}: {describe(tried)}")
    if (record.rounds_used >= allowed and follow_up.counts) or not allowed:
        spent = f"the follow-ups are used up ({record.rounds_used} of {allowed})"
        return GiveUp(follow_up, f"{spent} on {place}: {describe(causes)}")
    if follow_up.is_catch_up and record.catch_ups >= MAX_CATCH_UPS:
        return GiveUp(follow_up, f"{place} is behind again after {MAX_CATCH_UPS} updates in a row")
    if follow_up.is_catch_up and (record.held or waits_for_slot(situation)):
        return NoCause(f"{place} waits for another to catch up first")
    return Begin(follow_up)


def decide(record: Followed, situation: Situation) -> Ruling:
    """Rule on an issue that nobody works on, by the most pressing of its open pull requests."""
    links: list[Link | None] = [*situation.open_links] or [None]
    rulings = {link and link.number: _ruling_on(record, situation, link) for link in links}
    # A round that is waiting stays with its pull request for as long as that has a cause.
    if record.round and record.round.pr_number in rulings:
        own = rulings[record.round.pr_number]
        if not isinstance(own, NoCause):
            return own
    precedence = (Begin, GiveUp, type(None), NoCause)
    return min(rulings.values(), key=lambda ruling: precedence.index(type(ruling)))


def has_delivered(record: Followed, situation: Situation) -> bool:
    """Whether an attempt that did not end `done` has done its work, so a retry cannot help.

    A green push shows that for a first attempt or a fault of the head, but never for what a person
    has asked, nor for an agent that was interrupted.
    """
    asked = record.round or Round(None, None, [])
    is_owed = situation.is_owed_an_attempt or any(cause.kind.is_words for cause in asked.causes)
    if is_owed or situation.was_cut_short or not (record.tries and record.attempts):
        return False
    for link in situation.open_links:
        facts = link.facts_since(record.attempts[-1].start)
        if facts is None or facts.draft or not is_green(facts):
            continue
        has_pushed = link.number == asked.pr_number and facts.head != asked.head
        if has_pushed or asked.pr_number is None:
            return True
    return False


def briefed_at(record: Followed, situation: Situation) -> int:
    """Return when the agent that did the last attempt's work was briefed."""
    # The last launch may be long over, if the attempts since then were not a fleet's.
    if (situation.briefed_at or 0) > record.shown_until.get(situation.number, 0):
        return situation.briefed_at or 0
    return record.attempts[-1].start


def unparks(record: Followed, situation: Situation, commands: dict[Cause, Words]) -> bool:
    """Whether a command is new enough to bring a parked item back. An older one still stands.

    It cannot answer a question whose asker was shown it, nor overrule a stop that came after it.
    """
    since = situation.set_aside_at or (briefed_at(record, situation) if record.attempts else 0)
    return any(words.latest >= since for words in commands.values())


def joined_after(record: Followed, situation: Situation, at: int) -> list[Cause]:
    """Return the round's causes whose words were written after this time."""
    asked = record.round or Round(None, None, [])
    written = Conversation(record, situation, situation.link(asked.pr_number)).behind(asked.causes)
    return [cause for cause, words in written.items() if words.latest > at]


def needs_refund(record: Followed, situation: Situation) -> bool:
    """Whether the last round left the same head, and that head passes.

    A round always counts if it was for a bot's words, or for words written during an attempt, since
    an agent could answer a bot or itself for ever.
    """
    last = record.last_round
    link = situation.link(last.pr_number) if last and last.counts else None
    facts = link.facts_since(record.idle_since) if link else None
    if not (last and facts and facts.head == last.head and is_green(facts)):
        return False
    written = Conversation(record, situation, link).behind(last.causes).values()
    if any(is_from_an_attempt(record, words) for words in written):
        return False
    return not any(situation.voices.is_trusted(Author(cause.subject)) for cause in last.causes)


def handled_with(record: Followed, causes: list[Cause], tried: bool) -> dict[str, bool]:
    handled = record.handled_causes | {cause.key: tried for cause in causes}
    return dict(list(handled.items())[-max(_CAUSES_KEPT, len(causes)) :])


def handled_without(record: Followed, causes: list[Cause]) -> dict[str, bool]:
    keys = {cause.key for cause in causes}
    return {key: tried for key, tried in record.handled_causes.items() if key not in keys}


def waits_for_slot(situation: Situation) -> bool:
    """Pull requests catch up one at a time, because each merge puts all the others behind again."""
    return situation.catching_up not in (None, situation.number)


def holds_slot(record: Followed, situation: Situation) -> bool:
    """Whether the issue is catching up, or has done so and may still be merged."""
    if waits_for_slot(situation) or situation.item in (ItemState.ABSENT, ItemState.PARKED):
        return False
    if record.round is not None:
        is_stopped = record.held and situation.item is not ItemState.RUNNING
        return record.round.is_catch_up and record.state is State.ROUND and not is_stopped
    link = situation.link(record.last_round.pr_number) if record.last_round else None
    if situation.catching_up is None or record.state is not State.DELIVERED:
        return False
    if link is None or not link.is_open:
        return False
    facts = link.facts_since(record.idle_since)
    may_merge = facts is None or facts.running or facts.can_merge is not False
    return may_merge and situation.now < situation.after(record.move_since, CATCH_UP_INTERVALS)


def place_of(follow_up: Round) -> str:
    return f"PR #{follow_up.pr_number}" if follow_up.pr_number else "the issue"


def named(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - _NAMED} more" if len(distinct) > _NAMED else ""
    return ", ".join(name[:_NAME_CHARACTERS] for name in distinct[:_NAMED]) + more


def describe(causes: list[Cause]) -> str:
    return "; ".join(
        phrase.format(named(subjects))
        for kind, phrase in _PHRASES.items()
        if (subjects := [cause.subject for cause in causes if cause.kind is kind])
    )
