"""From what GitHub says of a pull request to a verdict. Pure functions only."""

from collections.abc import Iterable
from typing import NamedTuple

from minerd.github.checks import AWAITING, CountedCheck, counted_checks
from minerd.github.models import INSIDERS, STRANGERS, Pull, Review, Snapshot
from minerd.host.clock import parse_timestamp
from minerd.stores.events.facts import Feedback
from minerd.stores.events.prs import Outcome, Reason, WaitingOn

_GATE = {"failure": "block", "success": "pass", "pending": "advisory", "neutral": "advisory"}
_MERGES = dict.fromkeys(("clean", "unstable", "has_hooks"), True) | dict.fromkeys(
    ("dirty", "blocked", "behind", "draft"), False
)
_CAN_PUSH = dict.fromkeys(INSIDERS, True) | dict.fromkeys(STRANGERS, False)


class Judgement(NamedTuple):
    ci_state: str
    gate_verdict: str
    outcome: Outcome
    reason: Reason | None
    partial: bool
    checks: list[CountedCheck]
    running: bool
    """Whether CI is expected to make progress without a person's help."""
    can_merge: bool | None
    waiting_on: WaitingOn | None
    missing_checks: list[str] | None
    conflict: bool
    behind: bool
    only_behind: bool
    lacks_approval: bool
    change_requests: list[Feedback]
    """The standing requests for changes by people who are known to be able to push."""


def latest_reviews(reviews: list[Review] | None, state: str) -> list[Review]:
    """Return the reviews in this state that are their author's latest, ignoring plain comments."""
    last = {
        (review.user.id, review.user.login) if review.user else review.id: review
        for review in reviews or []
        if review.state in ("APPROVED", "CHANGES_REQUESTED", "DISMISSED")
    }
    return [review for review in last.values() if review.state == state]


def is_answered(request: Review, pull: Pull) -> bool:
    """A push answers a request for changes, and so does asking its author to review again."""
    asked_again = any(user.login == request.login for user in pull.requested_reviewers)
    return asked_again or request.commit_id not in (None, pull.head.sha)


class _Reviews:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        pull = snapshot.pull
        self._requested = {user.login for user in pull.requested_reviewers}
        self.standing = self._by_pushers("CHANGES_REQUESTED")
        self.blocking = [review for review in self.standing if review.login not in self._requested]
        self._approvals = len(self._by_pushers("APPROVED"))
        threads = snapshot.discussion.threads or []
        self.unanswered = not (
            all(is_answered(review, pull) for review in self.standing)
            and all(thread.answered for thread in threads)
        )
        self.too_few = (
            self._approvals < snapshot.rules.approvals or snapshot.discussion.review_required
        )
        asked = bool(self._requested or pull.requested_teams)
        self.awaited = bool(self.standing) or (asked and not self._approvals)
        self.may_block = self.too_few or asked or not self._approvals or bool(threads)
        """Whether a review could be what GitHub is waiting for."""

    def _can_push(self, review: Review) -> bool | None:
        by_association = _CAN_PUSH.get(review.author_association or "")
        return self._snapshot.discussion.can_push.get(review.login, by_association)

    def _by_pushers(self, state: str) -> list[Review]:
        found = latest_reviews(self._snapshot.reviews, state)
        return [review for review in found if self._can_push(review) is not False]

    def requests(self) -> list[Feedback]:
        return [
            Feedback(
                str(review.id),
                review.login,
                parse_timestamp(review.submitted_at),
                is_answered(review, self._snapshot.pull),
            )
            for review in self.standing
            if self._can_push(review) and review.user and review.user.type != "Bot"
        ]


def _can_merge(pull: Pull) -> bool | None:
    if pull.draft or pull.mergeable is False:
        return False
    merges = _MERGES.get(pull.mergeable_state or "")
    return None if merges and pull.mergeable is None else merges


def judge(
    snapshot: Snapshot, head_age: float, grace: float, ignored: Iterable[str] = ()
) -> Judgement:
    """Judge a snapshot. `head_age` is the seconds since its head commit was first seen."""
    pull, reviews = snapshot.pull, _Reviews(snapshot)
    checks, missing = counted_checks(snapshot, ignored)
    expected = head_age < grace and bool(missing or not checks)
    states = {counted.check.state for counted in checks} | {
        "pending" if missing or expected else "neutral"
    }
    ci_state = next(
        state for state in ("failure", "pending", "success", "neutral") if state in states
    )
    if snapshot.short and ci_state != "failure":
        ci_state = "pending"
    unfinished = {counted.check.status for counted in checks if counted.check.state == "pending"}
    awaiting = AWAITING in unfinished
    running = bool(unfinished - {AWAITING}) or ((expected or snapshot.short) and not awaiting)
    parts = (snapshot.check_runs, snapshot.statuses, snapshot.workflow_runs, snapshot.reviews)
    partial = snapshot.short or any(part is None for part in parts)
    conflict = pull.mergeable is False or pull.mergeable_state == "dirty"
    behind = "behind" in (pull.mergeable_state, snapshot.last_merge_state)
    failed = ci_state == "failure"
    reasons = {
        Reason.CONFLICT: conflict,
        Reason.CHANGES_REQUESTED: bool(reviews.blocking),
        Reason.BEHIND: behind,
        Reason.AWAITING_APPROVAL: awaiting and not failed,
        # A required job that needs others does not appear until they have finished.
        Reason.MISSING_CHECKS: bool(missing) and not (running or failed),
        Reason.PARTIAL: partial and not failed,
        Reason.AWAITING_REVIEW: bool(reviews.standing) and not failed,
        Reason.NO_CHECKS: ci_state == "neutral" and not checks,
        Reason.DRAFT: ci_state == "success" and bool(pull.draft),
    }
    reason = next((name for name, holds in reasons.items() if holds), None)
    blocked = "blocked" in (pull.mergeable_state, snapshot.last_merge_state) and not awaiting
    waits_on = {
        WaitingOn.AUTHOR: failed or conflict or behind or bool(pull.draft) or reviews.unanswered,
        WaitingOn.CI: running or (bool(missing) and not awaiting),
        WaitingOn.REVIEWER: reviews.awaited or (blocked and reviews.may_block),
        WaitingOn.MAINTAINER: True,
    }
    waiting_on = (
        None
        if snapshot.discussion.in_queue
        else next(party for party in waits_on if waits_on[party])
    )
    can_merge = False if behind else _can_merge(pull)
    if pull.is_merged or pull.state == "closed":
        outcome = Outcome.MERGED if pull.is_merged else Outcome.CLOSED
        reason, running, can_merge, waiting_on = None, False, False, None
    elif failed or conflict or behind or reviews.blocking:
        outcome = Outcome.NEEDS_WORK
    else:
        outcome = Outcome.READY if ci_state == "success" and reason is None else Outcome.OPEN
    checks_block = bool(missing) or any(
        counted.required is not False and counted.check.state in ("failure", "pending")
        for counted in checks
    )
    reviews_block = bool(reviews.standing) or reviews.unanswered or reviews.too_few
    # A token that may not read checks still hears from GitHub whether the branch is behind.
    unsure = snapshot.short or snapshot.reviews is None
    return Judgement(
        ci_state=ci_state,
        gate_verdict=_GATE[ci_state],
        outcome=outcome,
        reason=reason,
        partial=partial,
        checks=checks,
        running=running,
        can_merge=can_merge,
        waiting_on=waiting_on,
        missing_checks=missing,
        conflict=conflict,
        behind=behind,
        only_behind=behind
        and not (conflict or pull.draft or unsure or checks_block or reviews_block),
        lacks_approval=reviews.too_few,
        change_requests=reviews.requests(),
    )
