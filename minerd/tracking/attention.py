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


class Call(NamedTuple):
    kind: Kind
    detail: str
    head: str | None = None
    due_at: int = 0


def of_claim(change: str) -> Call:
    return Call(Kind.ISSUE_CHANGED, f"{change}, and it is still claimed; release the claim")


def of_work(one: Followed, situation: Situation, interval: int) -> Call | None:
    """The most specific call on an open issue. It may not be due yet."""
    if one.requeued or one.removed:
        return None
    link = situation.current(one)
    if link is None:
        return _without_pr(one, interval)
    facts = link.facts
    if facts is None or facts.outcome is Outcome.MERGED:
        return None
    if facts.outcome is Outcome.CLOSED:
        detail = f"PR #{link.number} was closed unmerged; requeue the issue, or close it"
        return Call(Kind.PR_CLOSED, detail, facts.head)
    at_rest = not (situation.has_agent or one.round) and link.was_polled_since(one.idle_since or 0)
    if at_rest and (call := _unanswered(one, link, facts)):
        return call
    if facts.outcome is Outcome.READY and facts.can_merge:
        # A thread leaves a pull request ready, and is about to send the agent back.
        sent_back = situation.item and not situation.is_busy and rounds.standing(one, link, facts)
        if at_rest and not sent_back:
            return Call(Kind.PR_CAN_MERGE, f"PR #{link.number} can be merged", facts.head)
        return None
    return _stuck(link, facts)


def _without_pr(one: Followed, interval: int) -> Call | None:
    if one.finished_at is None:
        return None
    closers = one.seen.closers if one.seen else None
    ours = next((c for c in closers or () if c.is_ours and c.is_open), None)
    if ours is not None:
        found = f"{ours.elsewhere or 'PR '}#{ours.number} could not be linked, and is not followed"
    elif closers is None:
        found = "no PR is linked, and none can be found without GraphQL; see `minerctl track`"
    else:
        found = "no PR is linked; link one with `minerctl watch --issue`, or requeue the issue"
    due_at = one.finished_at + NO_PR_INTERVALS * interval
    return Call(Kind.NO_PR, f"the agent finished, but {found}", due_at=due_at)


def _unanswered(one: Followed, link: Link, facts: Facts) -> Call | None:
    """A remark gets one round, so nothing more would happen after one that ignored it."""
    if one.last_round is None or one.last_round.head != facts.head:
        return None
    remarks = rounds.remarks(one, link, facts)
    ignored = [c for c, said in remarks.items() if not said.answered and one.taken.get(c.key, True)]
    if not ignored or rounds.standing(one, link, facts):
        return None
    detail = f"a follow-up left PR #{link.number} with no push or reply: {rounds.describe(ignored)}"
    return Call(Kind.FOLLOW_UP_FAILED, detail, facts.head)


def _stuck(link: Link, facts: Facts) -> Call | None:
    due_at = 0
    if facts.reason is Reason.MISSING_CHECKS:
        why = "lacks a required check, which has not reported"
    elif facts.reason is Reason.AWAITING_APPROVAL:
        why = "waits for a maintainer to approve its workflows"
    elif facts.pending_since is not None:
        why, due_at = "has been pending for six hours", facts.pending_since + _STUCK_MS
    else:
        return None
    return Call(Kind.PR_STUCK, f"PR #{link.number} {why}", facts.head, due_at)
