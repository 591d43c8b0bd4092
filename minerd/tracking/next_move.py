"""Who moves next on an issue, and what a person is told. Pure functions only.

Both answers end in a branch that takes whatever is left, so no issue can stop in silence: the move
is then `you`, and the need is `stalled`, with the facts that are known.
"""

import shlex
from collections.abc import Iterator

from minerd.host.clock import DAY_MS
from minerd.stores.events.facts import Author, Breakage, Facts, WordsKind
from minerd.stores.events.prs import Outcome, Reason
from minerd.stores.queue.followed import CauseKind, Followed, NextMove, Round, State
from minerd.stores.queue.needs import Kind
from minerd.stores.queue.queue_items import HeldBecause, plain_number
from minerd.stores.queue.tracks import Track
from minerd.tracking import holds, rounds
from minerd.tracking.feedback import Conversation, cause_of
from minerd.tracking.rounds import named
from minerd.tracking.situation import ItemState, Link, Need, Question, Situation

NO_PR_INTERVALS = 10
_UNSURE_INTERVALS = 8
"""`stalled` waits this long if the next poll may well show that nobody is needed."""
_STALE_INTERVALS = 120
"""`stalled` waits this long while the facts are stale, since fresh ones often start a round."""
_STUCK_MS = 6 * 3_600_000
_LONGEST_WAIT_MS = 3 * DAY_MS
_FOR_MAINTAINERS = (Reason.MISSING_CHECKS, Reason.AWAITING_APPROVAL)
_EDITED = "its author, who is not known to be able to push, has changed its title or text"


def _reviewers(record: Followed, situation: Situation, link: Link) -> list[str]:
    """Return those who owe a review: they were asked, or their request has been answered."""
    asked = link.facts.requested if link.facts else []
    heard = Conversation(record, situation, link).heard()
    answered = [w.author.login for w in heard if w.kind is WordsKind.REQUEST and w.answered]
    return [name for name in asked + answered if not situation.voices.is_us(Author(name))]


def _awaits_maintainer(record: Followed, situation: Situation, link: Link) -> bool:
    """Whether a contributor has nothing left to do for a pull request."""
    facts = link.facts_since(record.idle_since)
    if not situation.track.contributor or situation.item is ItemState.PARKED:
        return False
    if facts is None or facts.draft or _ignored(record, situation, link, facts):
        return False
    # Being behind waits for a maintainer too, who must first merge the one that has caught up.
    causes = {cause.kind for cause in rounds.causes_on(record, situation, link)}
    requesters = _unanswered_requests(Conversation(record, situation, link))
    return causes <= {CauseKind.BEHIND} and not requesters


def whose_move(record: Followed, situation: Situation) -> NextMove:
    item, claimant, links = situation.item, situation.claimant, situation.open_links
    if record.state in (State.ENDED, State.REMOVED, State.WAIVED):
        return NextMove.NONE
    if item is ItemState.RUNNING or situation.has_command or (claimant and claimant.supervised):
        return NextMove.AGENT
    if claimant:
        return NextMove.CLAIMANT
    if item.is_waiting and not record.held:
        return NextMove.AGENT
    if record.held and item not in (ItemState.ABSENT, ItemState.DONE):
        return NextMove.HOLD
    if any(facts.running for facts in situation.polled):
        return NextMove.CI
    if any(link.in_queue for link in links):
        return NextMove.MERGE_QUEUE
    if any(_reviewers(record, situation, link) for link in links):
        return NextMove.REVIEWER
    if any(_awaits_maintainer(record, situation, link) for link in links):
        return NextMove.REVIEWER
    return NextMove.YOU


def broken_ci(record: Followed, situation: Situation) -> str | None:
    """Say how the repository's CI is broken, if that stops one of the issue's pull requests."""
    failures = [failure for facts in situation.polled for failure in rounds.blocking(facts)]
    broken = [failure for failure in failures if failure.breakage]
    if not broken or record.move is NextMove.NONE or situation.track.contributor:
        return None
    if any(failure.breakage is Breakage.NOT_STARTED for failure in broken):
        return "GitHub refuses to start its jobs; see to the billing, and then rerun one of them"
    return f"{named([failure.name for failure in broken])} fails on the base branch too"


def needs(record: Followed, situation: Situation) -> Iterator[Need]:
    """Yield the issue's needs, most pressing first. The first that is due is the one shown."""
    move, claimant = record.move, situation.claimant
    change = None if holds.is_closed_by_us(record, situation) else holds.why_taken_away(record)
    if change and claimant and not claimant.supervised:
        yield Need(Kind.ISSUE_CHANGED, f"{change}, and it is still claimed; release the claim")
    if situation.item is ItemState.PARKED and situation.question:
        yield _question(record, situation, situation.question)
    if situation.item is ItemState.PARKED or record.state in (State.ENDED, State.REMOVED):
        return
    if move is NextMove.HOLD and record.held == "edited":
        yield _edited(record, situation)
    elif move is NextMove.HOLD and record.held and record.round and record.round.causes:
        yield _held_round(situation, record.round, record.held)
    if move in (NextMove.CLAIMANT, NextMove.REVIEWER):
        yield _long_wait(record, situation)
    if move not in (NextMove.AGENT, NextMove.HOLD):
        polled = [(link, link.facts) for link in situation.open_links if link.facts]
        for find in (_ignored, _stuck, _can_merge):
            yield from filter(None, (find(record, situation, *pull) for pull in polled))
    if move is NextMove.YOU and not record.broken_ci:
        yield from (_with_pr if situation.open_links else _without_pr)(record, situation)


def shown_from(need: Need, situation: Situation) -> int:
    """Return when a need is due. If it comes by waiting, a new daemon first has time to poll,
    since the wait may have ended while none ran.
    """
    was_clock_set_back = situation.now < situation.started_at
    if not need.due_at or need.kind is situation.need or was_clock_set_back:
        return need.due_at
    return max(need.due_at, situation.after(situation.started_at, _UNSURE_INTERVALS))


def _ref(situation: Situation) -> str:
    return f"{situation.track.repo}#{situation.number}"


def _unless_stale(record: Followed, situation: Situation, due_at: int, is_fresh: bool) -> int:
    """Put off a `stalled` that rests on stale facts. One that is shown already stays."""
    if is_fresh or situation.need is Kind.STALLED:
        return due_at
    return situation.after(max(due_at, record.move_since), _STALE_INTERVALS)


def _question(record: Followed, situation: Situation, question: Question) -> Need:
    """Somebody may have answered with a plain comment, which does not bring the agent back."""
    names = [
        name
        for link in (None, *situation.open_links)
        for name in Conversation(record, situation, link).commenters_since(question.asked_at)
    ]
    if not names:
        return Need(Kind.PARKED, question.text)
    action = f"read it, then comment /agent, or minerctl queue requeue {_ref(situation)}"
    return Need(Kind.PARKED, f"(new comment by {named(names)}) {question.text}", action=action)


def _held_round(situation: Situation, wanted: Round, held: HeldBecause) -> Need:
    detail = (
        f"{rounds.place_of(wanted)} needs a follow-up ({rounds.describe(wanted.causes)}), "
        f"but no agent is sent, because {holds.PHRASES[held]}"
    )
    action = f"end the hold, or minerctl queue requeue {_ref(situation)} --force"
    return Need(Kind.STALLED, detail, wanted.pr_number, wanted.head, action)


def _edited(record: Followed, situation: Situation) -> Need:
    is_fresh = record.snapshot is not None and record.details.version == record.snapshot.version
    return Need(
        Kind.STALLED,
        f"it is held, because {_EDITED}",
        action=f"read it, then minerctl queue requeue {_ref(situation)} to approve the new text",
        due_at=_unless_stale(record, situation, 0, is_fresh),
    )


def _long_wait(record: Followed, situation: Situation) -> Need:
    due_at = record.move_since + _LONGEST_WAIT_MS
    if claimant := situation.claimant:
        detail = f"{claimant.owner or 'somebody'} has had it claimed for three days"
        action = f"ask them, or minerctl claim release {_ref(situation)} --force"
        return Need(Kind.STALLED, detail, action=action, due_at=due_at)
    owed = {link.number: _reviewers(record, situation, link) for link in situation.open_links}
    number = max(owed, key=lambda number: len(owed[number]))
    awaited = f"a review by {named(owed[number])}" if owed[number] else "a maintainer"
    detail = f"PR #{number} has waited three days for {awaited}"
    action = "remind them" if situation.track.contributor else "remind them, or ask somebody else"
    return Need(Kind.STALLED, detail, number, action=action, due_at=due_at)


def _ignored(record: Followed, situation: Situation, link: Link, facts: Facts) -> Need | None:
    """Report words that their one round ignored, since nothing else would happen to them."""
    last, conversation = record.last_round, Conversation(record, situation, link)
    if last is None or last.head != facts.head or not link.facts_since(record.idle_since or 0):
        return None
    ignored = [
        cause_of(words)
        for words in conversation.heard()
        if cause_of(words) in last.causes and not conversation.is_answered(words)
    ]
    if not ignored or facts.in_queue or rounds.causes_on(record, situation, link):
        return None
    detail = f"a follow-up left PR #{link.number} with no push or reply: {rounds.describe(ignored)}"
    return Need(Kind.FOLLOW_UP_FAILED, detail, link.number, facts.head)


def _stuck(record: Followed, situation: Situation, link: Link, facts: Facts) -> Need | None:
    due_at = 0
    if situation.track.contributor and facts.reason in _FOR_MAINTAINERS:
        return None
    if facts.reason is Reason.MISSING_CHECKS:
        why = "lacks a required check, which has not reported"
    elif facts.reason is Reason.AWAITING_APPROVAL:
        why = "waits for a maintainer to approve its workflows"
    elif facts.pending_since is not None:
        why, due_at = "has been pending for six hours", facts.pending_since + _STUCK_MS
    else:
        return None
    return Need(Kind.PR_STUCK, f"PR #{link.number} {why}", link.number, facts.head, due_at=due_at)


def _unanswered_requests(conversation: Conversation) -> list[str]:
    heard = conversation.heard()
    return [w.author.login for w in heard if w.kind is WordsKind.REQUEST and not w.answered]


def _can_merge(record: Followed, situation: Situation, link: Link, facts: Facts) -> Need | None:
    is_shown = situation.need is Kind.PR_CAN_MERGE and facts.words is None
    if situation.has_agent or not (is_shown or link.facts_since(record.idle_since or 0)):
        return None
    if situation.track.contributor:
        return None
    if not (facts.can_merge and rounds.is_green(facts)) or facts.in_queue:
        return None
    if facts.outcome is not Outcome.READY and record.move is not NextMove.YOU:
        return None
    conversation = Conversation(record, situation, link)
    if rounds.causes_on(record, situation, link) or _unanswered_requests(conversation):
        return None
    detail = f"PR #{link.number} can be merged"
    if oddities := "; ".join(_oddities(conversation, facts)):
        detail += f", but {oddities}"
    return Need(Kind.PR_CAN_MERGE, detail, link.number, facts.head)


def _oddities(conversation: Conversation, facts: Facts) -> Iterator[str]:
    """Yield what a person should know of a pull request, although it may not block the merge."""
    record = conversation.record
    if left_behind := conversation.situation.left_behind:
        yield f"the agent left {left_behind} in its workspace"
    if facts.left_queue:
        yield "it has left the merge queue unmerged"
    if optional := [failure.name for failure in facts.failures if failure.optional]:
        yield f"the optional check {named(optional)} failed"
    if facts.reason is Reason.NO_CHECKS:
        yield "it has no checks"
    last_start = record.attempts[-1].start if record.attempts else 0
    if commenters := [
        words.author.login
        for words in conversation.new_with_issue()
        if words.kind is WordsKind.COMMENT and words.latest >= last_start
    ]:
        yield f"there are comments since the last attempt, by {named(commenters)}"
    if facts.unresolved:
        yield f"it has unresolved review threads ({facts.unresolved})"
    if bots := conversation.untrusted_bots():
        yield f"the review by {named(bots)} starts no round without --trust"
    if holds.is_edited(record):
        yield f"the issue was edited: {_EDITED}"
    if facts.stale_threads:
        yield "its review threads could not be read"
    yield from facts.unread


def _obstacles(conversation: Conversation, link: Link, facts: Facts) -> Iterator[tuple[str, str]]:
    """Yield what keeps a pull request from its merge, each with what a person can do about it."""
    record, situation, _ = conversation
    can_merge = not situation.track.contributor
    instruct = f"minerctl queue requeue {_ref(situation)} --note '...'"
    if situation.item is ItemState.ABSENT:
        instruct = f"minerctl queue add {_ref(situation)}"
    if facts.draft:
        yield "it is a draft", f"mark it ready for review, or {instruct}"
    if causes := rounds.causes_on(record, situation, link):
        yield rounds.describe(causes), instruct
        if facts.only_behind and rounds.waits_for_slot(situation) and can_merge:
            other = f"the pull request of #{situation.catching_up}"
            yield f"{other} catches up first", f"merge {other}"
    elif failed := [failure.name for failure in rounds.blocking(facts)]:
        yield f"{named(failed)} failed", instruct
    if requesters := _unanswered_requests(conversation):
        yield f"the request for changes by {named(requesters)} is unanswered", instruct
    if facts.lacks_approval:
        yield "it needs an approval, and nobody has been asked", "ask for a review"
    if bots := conversation.untrusted_bots():
        track = situation.track._replace(trust=(*situation.track.trust, *bots))
        yield "", f"settle that review yourself, or {_track_command(track)}"


def _track_command(track: Track) -> str:
    """Tracking again replaces every option, so the command must repeat them all."""
    words = ["minerctl", "track", track.repo]
    words += [f"--label={label}" for label in track.labels]
    words += [f"--assignee={track.assignee}"] if track.assignee else []
    words += [f"--priority={plain_number(track.priority)}"] if track.priority else []
    words += [f"--follow-ups={track.follow_ups}"]
    words += ["--comments"] if track.comments else []
    words += ["--contributor"] if track.contributor else []
    words += [f"--max-open={track.max_open}"] if track.max_open else []
    words += [word for login in track.trust for word in ("--trust", login)]
    return shlex.join(words)


def _with_pr(record: Followed, situation: Situation) -> Iterator[Need]:
    link = situation.open_links[0]
    facts = link.facts_since(record.idle_since)
    unsure_until = situation.after(record.move_since, _UNSURE_INTERVALS)
    if facts is None:
        error = f" ({link.watch.error})" if link.watch.error else ""
        detail = f"PR #{link.number} could not be polled since the work on it ended{error}"
        due_at = _unless_stale(record, situation, unsure_until, is_fresh=False)
        yield Need(Kind.STALLED, detail, link.number, action="minerctl doctor", due_at=due_at)
        return
    conversation = Conversation(record, situation, link)
    obstacles = list(_obstacles(conversation, link, facts))
    known = [*filter(None, (why for why, _ in obstacles)), *_oddities(conversation, facts)]
    if not obstacles:
        known.append(f"GitHub gives its merge state as {facts.merge_state or 'unknown'}")
    action = obstacles[-1][1] if obstacles else "see what its merge box asks for"
    polled = [other.facts_since(record.idle_since) for other in situation.open_links]
    is_fresh = all(found and found.steady for found in polled)
    has_cause = any(rounds.causes_on(record, situation, other) for other in situation.open_links)
    is_sure = is_fresh and not (facts.computing or has_cause)
    standing = "waits for you" if facts.draft else "is not moving"
    detail = f"PR #{link.number} {standing}: {'; '.join(known)}"
    due_at = _unless_stale(record, situation, 0 if is_sure else unsure_until, is_fresh)
    yield Need(Kind.STALLED, detail, link.number, facts.head, action, due_at)


def _without_pr(record: Followed, situation: Situation) -> Iterator[Need]:
    ended = [link for link in situation.links if link.number not in record.past_prs]
    if merged := next((link for link in ended if link.is_merged), None):
        # The move may have been `you` long before the merge, which needs time to close the issue.
        seen_at = merged.facts.changed_at if merged.facts else 0
        was_clock_set_back = seen_at > situation.now
        since = record.move_since if was_clock_set_back else max(record.move_since, seen_at)
        due_at = situation.after(since, _UNSURE_INTERVALS)
        is_recent = situation.polled_at >= situation.after(since, _UNSURE_INTERVALS / 2)
        close = "have the issue closed" if situation.track.contributor else "close the issue"
        yield Need(
            Kind.STALLED,
            f"PR #{merged.number} was merged, but the issue was open when last polled",
            merged.number,
            action=f"{close}, or minerctl queue requeue {_ref(situation)} --note '...'",
            due_at=_unless_stale(record, situation, due_at, is_recent),
        )
    elif ended:
        number, facts = ended[0].number, ended[0].facts
        detail = f"PR #{number} was closed unmerged; requeue the issue, or close it"
        yield Need(Kind.PR_CLOSED, detail, number, facts.head if facts else None)
    else:
        due_at = situation.after(record.move_since, NO_PR_INTERVALS)
        # A pull request is reported missing only once a recent poll of the issue has found none.
        is_recent = situation.polled_at >= situation.after(due_at, -NO_PR_INTERVALS / 2)
        is_shown = situation.need is Kind.NO_PR
        if record.state is State.DELIVERED and (is_recent or is_shown):
            yield Need(Kind.NO_PR, _why_no_pr(situation), due_at=0 if is_shown else due_at)
        detail = "no agent is on it, and GitHub has not said whether it has a pull request"
        due_at = _unless_stale(record, situation, due_at, is_recent)
        yield Need(Kind.STALLED, detail, action="minerctl doctor", due_at=due_at)


def _why_no_pr(situation: Situation) -> str:
    if pull := next((pull for pull in holds.opened_by_us(situation) if pull.is_open), None):
        why = f"{pull.elsewhere or 'PR '}#{pull.number} could not be linked, and is not followed"
    elif situation.snapshot is None or situation.snapshot.closers is None:
        why = "no PR is linked, and none can be found without GraphQL; see `minerctl track`"
    elif situation.summary:
        left = f", left {situation.left_behind} in its workspace" if situation.left_behind else ""
        return f"the agent finished with no PR{left}, and said: {situation.summary}"
    else:
        why = "no PR is linked; link one with `minerctl watch --issue`, or requeue the issue"
    if situation.left_behind:
        why += f"; it left {situation.left_behind} in its workspace"
    said = f"; it said: {situation.summary}" if situation.summary else ""
    return f"the agent finished, but {why}{said}"
