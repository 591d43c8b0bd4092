"""From what GitHub says of a pull request to a verdict. Pure functions only."""

from collections.abc import Callable, Hashable, Iterable
from itertools import filterfalse
from typing import Any, NamedTuple, TypeVar

from minerd.github.models import CheckRun, Review, Snapshot, Status, WorkflowRun
from minerd.stores.records import Record

T = TypeVar("T")

_FAILED = {
    "failure",
    "error",
    "cancelled",
    "timed_out",
    "action_required",
    "stale",
    "startup_failure",
}
_PASSED = {"success", "skipped"}
_GATE = {"failure": "block", "success": "pass", "pending": "advisory", "neutral": "advisory"}
_AWAITING = "waiting"


class Check(Record):
    name: str
    status: str
    conclusion: str | None
    details_url: str | None
    started_at: str | None
    completed_at: str | None

    @property
    def state(self) -> str:
        if self.status != "completed":
            return "pending"
        if self.conclusion in _FAILED:
            return "failure"
        if self.conclusion in _PASSED:
            return "success"
        # A conclusion that we have never heard of must not pass for a good one.
        return "neutral" if self.conclusion == "neutral" else "pending"


class Judgement(NamedTuple):
    ci_state: str
    gate_verdict: str
    outcome: str
    reason: str | None
    partial: bool
    checks: list[Check]
    running: bool
    """Whether more is expected to happen without a person's help."""


def _newest(items: Iterable[T], key: Callable[[T], Hashable], age: Callable[[T], Any]) -> list[T]:
    newest: dict[Hashable, T] = {}
    for item in items:
        if key(item) not in newest or age(item) > age(newest[key(item)]):
            newest[key(item)] = item
    return list(newest.values())


def _suite(run: CheckRun) -> int | None:
    return run.check_suite.id if run.check_suite else None


def _from_check_run(run: CheckRun) -> Check:
    url = run.details_url or run.html_url
    return Check(run.name, run.status, run.conclusion, url, run.started_at, run.completed_at)


def _from_status(status: Status) -> Check:
    if status.state == "pending":
        return Check(status.context, "pending", None, status.target_url, status.created_at, None)
    times = (status.created_at, status.updated_at)
    return Check(status.context, "completed", status.state, status.target_url, *times)


def _from_workflow(run: WorkflowRun) -> Check:
    name, started = run.name or f"workflow {run.workflow_id}", run.run_started_at or run.created_at
    if "action_required" in (run.status, run.conclusion):
        return Check(name, _AWAITING, None, run.html_url, started, None)
    ended = run.updated_at if run.status == "completed" else None
    return Check(name, run.status or "queued", run.conclusion, run.html_url, started, ended)


def current_checks(snapshot: Snapshot) -> list[Check]:
    """Check runs, commit statuses and workflow runs as one list, without the superseded ones."""
    all_workflows = snapshot.workflow_runs or []
    workflows = _newest(
        all_workflows,
        lambda run: (run.workflow_id or run.name, run.event),
        lambda run: (run.created_at or "", run.id),
    )
    suites = {run.check_suite_id for run in workflows} - {None}
    superseded = {run.check_suite_id for run in all_workflows} - suites - {None}

    def identity(run: CheckRun) -> Hashable:
        app = run.app and (run.app.id, run.app.slug)
        # Without the workflows, two of their jobs with one name cannot be told from a rerun.
        unsure = snapshot.workflow_runs is None and run.app and run.app.slug == "github-actions"
        return app, run.name, _suite(run) if unsure or _suite(run) in suites else None

    def age(run: CheckRun) -> tuple[str, int]:
        return run.started_at or ("" if run.status == "completed" else "not yet"), run.id

    # A second attempt lists the first one's failures until its own jobs appear.
    retried_at = {
        run.check_suite_id: run.run_started_at or ""
        for run in workflows
        if run.run_attempt > 1 and run.status != "completed"
    }

    def is_superseded(run: CheckRun) -> bool:
        earlier = run.completed_at and run.completed_at < retried_at.get(_suite(run), "")
        return _suite(run) in superseded or bool(earlier and run.conclusion in _FAILED)

    runs = _newest(filterfalse(is_superseded, snapshot.check_runs or []), identity, age)
    checks = [_from_check_run(run) for run in runs]
    for workflow in workflows:
        # A workflow is listed only if it says something that its jobs do not.
        whole = _from_workflow(workflow)
        jobs = {
            _from_check_run(run).state for run in runs if _suite(run) == workflow.check_suite_id
        }
        if not jobs or (whole.state in ("pending", "failure") and whole.state not in jobs):
            checks.append(whole)
    statuses = _newest(
        snapshot.statuses or [],
        lambda status: status.context,
        lambda status: (status.updated_at or "", status.id),
    )
    return checks + [_from_status(status) for status in statuses]


def changes_requested(reviews: list[Review]) -> bool:
    """Whether anybody's last word, comments aside, is a request for changes."""
    last_word = {
        (review.user.id, review.user.login) if review.user else review.id: review.state
        for review in reviews
        if review.state in ("APPROVED", "CHANGES_REQUESTED", "DISMISSED")
    }
    return "CHANGES_REQUESTED" in last_word.values()


def judge(snapshot: Snapshot, head_age: float, grace: float) -> Judgement:
    """`head_age` is the seconds since this head commit was first seen."""
    pull = snapshot.pull
    checks = current_checks(snapshot)
    states = {check.state for check in checks} or {"pending" if head_age < grace else "neutral"}
    ci_state = next(s for s in ("failure", "pending", "success", "neutral") if s in states)
    unfinished = {check.status for check in checks if check.state == "pending"}
    parts = (snapshot.check_runs, snapshot.statuses, snapshot.workflow_runs, snapshot.reviews)
    partial = any(part is None for part in parts)
    reasons = {
        "conflict": pull.mergeable is False or pull.mergeable_state == "dirty",
        "changes_requested": changes_requested(snapshot.reviews or []),
        "awaiting_approval": ci_state == "pending" and _AWAITING in unfinished,
        "partial": partial and ci_state != "failure",
        "no_checks": ci_state == "neutral" and not checks,
        "draft": ci_state == "success" and bool(pull.draft),
    }
    reason = next((name for name, holds in reasons.items() if holds), None)
    running = "pending" in states and unfinished != {_AWAITING}
    if pull.merged or pull.merged_at:
        outcome, reason, running = "merged", None, False
    elif pull.state == "closed":
        outcome, reason, running = "closed", None, False
    elif ci_state == "failure" or reason in ("conflict", "changes_requested"):
        outcome = "needs-work"
    else:
        outcome = "ready" if ci_state == "success" and reason is None else "open"
    return Judgement(ci_state, _GATE[ci_state], outcome, reason, partial, checks, running)
