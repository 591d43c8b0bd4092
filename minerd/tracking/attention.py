"""What a followed issue needs of a person. Pure functions only."""

from typing import NamedTuple

from minerd.stores.events.facts import Facts
from minerd.stores.events.prs import Outcome, Reason
from minerd.stores.queue.followed import Followed
from minerd.stores.queue.needs import Kind
from minerd.tracking import rounds
from minerd.tracking.situation import Link, Situation

NO_PR_INTERVALS = 10
_STUCK_MS = 6 * 3_600_000


class Need(NamedTuple):
    """A reason to list an issue under `needsYou`, from `due_at` on."""

    kind: Kind
    detail: str
    head: str | None = None
    due_at: int = 0


def for_claim(change: str) -> Need:
    return Need(Kind.ISSUE_CHANGED, f"{change}, and it is still claimed; release the claim")


def for_work(record: Followed, situation: Situation, interval: int) -> Need | None:
    """Return the most specific need of an open issue. It may not be due yet."""
    if record.requeued or record.removed:
        return None
    link = situation.current(record)
    if link is None:
        return _without_pr(record, interval)
    facts = link.facts
    if facts is None or facts.outcome is Outcome.MERGED:
        return None
    if facts.outcome is Outcome.CLOSED:
        detail = f"PR #{link.number} was closed unmerged; requeue the issue, or close it"
        return Need(Kind.PR_CLOSED, detail, facts.head)
    is_idle = not (situation.has_agent or record.round) and link.was_polled_since(
        record.idle_since or 0
    )
    if is_idle and (need := _unanswered(record, link, facts)):
        return need
    if facts.outcome is Outcome.READY and facts.can_merge:
        # An open thread leaves the outcome `ready`, although it is about to start a round.
        sent_back = (
            situation.item and not situation.is_busy and rounds.standing(record, link, facts)
        )
        if is_idle and not sent_back:
            return Need(Kind.PR_CAN_MERGE, f"PR #{link.number} can be merged", facts.head)
        return None
    return _stuck(link, facts)


def _without_pr(record: Followed, interval: int) -> Need | None:
    if record.finished_at is None:
        return None
    closers = record.snapshot.closers if record.snapshot else None
    ours = next((pull for pull in closers or () if pull.is_ours and pull.is_open), None)
    if ours is not None:
        problem = (
            f"{ours.elsewhere or 'PR '}#{ours.number} could not be linked, and is not followed"
        )
    elif closers is None:
        problem = "no PR is linked, and none can be found without GraphQL; see `minerctl track`"
    else:
        problem = "no PR is linked; link one with `minerctl watch --issue`, or requeue the issue"
    due_at = record.finished_at + NO_PR_INTERVALS * interval
    return Need(Kind.NO_PR, f"the agent finished, but {problem}", due_at=due_at)


def _unanswered(record: Followed, link: Link, facts: Facts) -> Need | None:
    """Report feedback that its one round ignored, since nothing else would happen to it."""
    if record.last_round is None or record.last_round.head != facts.head:
        return None
    feedback = rounds.feedback(record, link, facts)
    ignored = [
        cause
        for cause, comment in feedback.items()
        if not comment.answered and record.handled_causes.get(cause.key, True)
    ]
    if not ignored or rounds.standing(record, link, facts):
        return None
    detail = f"a follow-up left PR #{link.number} with no push or reply: {rounds.describe(ignored)}"
    return Need(Kind.FOLLOW_UP_FAILED, detail, facts.head)


def _stuck(link: Link, facts: Facts) -> Need | None:
    due_at = 0
    if facts.reason is Reason.MISSING_CHECKS:
        why = "lacks a required check, which has not reported"
    elif facts.reason is Reason.AWAITING_APPROVAL:
        why = "waits for a maintainer to approve its workflows"
    elif facts.pending_since is not None:
        why, due_at = "has been pending for six hours", facts.pending_since + _STUCK_MS
    else:
        return None
    return Need(Kind.PR_STUCK, f"PR #{link.number} {why}", facts.head, due_at)
