"""Which of a head's check runs, statuses and workflow runs count. Pure functions only."""

from collections.abc import Callable, Hashable, Iterable
from fnmatch import fnmatchcase
from itertools import filterfalse
from typing import Any, NamedTuple, TypeVar

from minerd.github.models import CheckRun, Required, Snapshot, Status, WorkflowRun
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
AWAITING = "waiting"
_UNCOUNTED_EVENTS = {"workflow_dispatch", "workflow_run", "schedule", "repository_dispatch"}
"""Runs for these events are attached to the head commit, but GitHub's merge box ignores them."""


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
        # An unknown conclusion must not be taken for a success.
        return "neutral" if self.conclusion == "neutral" else "pending"


class CountedCheck(NamedTuple):
    check: Check
    required: bool | None
    run_id: int | None = None
    """The check run's id, which is also its job's id."""
    is_workflow: bool = False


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
    status = run.status or ("completed" if run.conclusion else "queued")
    return Check(run.name, status, run.conclusion, url, run.started_at, run.completed_at)


def _from_status(status: Status) -> Check:
    if status.state == "pending":
        return Check(status.context, "pending", None, status.target_url, status.created_at, None)
    times = (status.created_at, status.updated_at)
    return Check(status.context, "completed", status.state, status.target_url, *times)


def _from_workflow(run: WorkflowRun) -> Check:
    name, started = run.name or f"workflow {run.workflow_id}", run.run_started_at or run.created_at
    if "action_required" in (run.status, run.conclusion):
        return Check(name, AWAITING, None, run.html_url, started, None)
    ended = run.updated_at if run.status == "completed" else None
    return Check(name, run.status or "queued", run.conclusion, run.html_url, started, ended)


def _current(snapshot: Snapshot) -> tuple[list[CheckRun], list[WorkflowRun], list[Status]]:
    """Return what is left without superseded runs and runs of events that do not count."""
    all_workflows = snapshot.workflow_runs or []
    workflows = _newest(
        (run for run in all_workflows if run.event not in _UNCOUNTED_EVENTS),
        lambda run: (run.workflow_id or run.name, run.event),
        lambda run: (run.created_at or "", run.id),
    )
    suites = {run.check_suite_id for run in workflows} - {None}
    superseded = {run.check_suite_id for run in all_workflows} - suites - {None}

    def identity(run: CheckRun) -> Hashable:
        app = run.app and (run.app.id, run.app.slug)
        # Without the workflow list, same-named jobs of two workflows look like a rerun.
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
    statuses = _newest(
        snapshot.statuses or [],
        lambda status: status.context,
        lambda status: (status.updated_at or "", status.id),
    )
    return runs, workflows, statuses


def counted_checks(
    snapshot: Snapshot, ignored: Iterable[str]
) -> tuple[list[CountedCheck], list[str] | None]:
    """Return the checks that count, and the required ones that have not reported (or None)."""
    runs, workflows, statuses = _current(snapshot)
    rules = snapshot.rules
    reported: set[Required] = set()
    all_are_named = rules.complete and not rules.has_unnamed

    def is_required(name: str, app_id: int | None) -> bool | None:
        # A status does not say which app sent it, so it is matched by name alone.
        met = {
            rule
            for rule in rules.checks
            if rule.name == name and (None in (rule.app_id, app_id) or rule.app_id == app_id)
        }
        reported.update(met)
        return True if met else False if all_are_named else None

    counted = [
        CountedCheck(
            _from_check_run(run), is_required(run.name, run.app.id if run.app else None), run.id
        )
        for run in runs
    ]
    posted = [
        CountedCheck(_from_status(status), is_required(status.context, None)) for status in statuses
    ]
    missing = sorted({rule.name for rule in rules.checks if rule not in reported})
    for workflow in workflows:
        # A workflow is listed only if it says something that its jobs do not.
        workflow_check = _from_workflow(workflow)
        jobs = {
            _from_check_run(run).state for run in runs if _suite(run) == workflow.check_suite_id
        }
        if not jobs or (
            workflow_check.state in ("pending", "failure") and workflow_check.state not in jobs
        ):
            # Rules name jobs, and a missing job may belong to this workflow.
            required = False if all_are_named and not missing else None
            counted.append(CountedCheck(workflow_check, required, is_workflow=True))
    kept = [
        entry
        for entry in counted + posted
        if entry.required or not any(fnmatchcase(entry.check.name, glob) for glob in ignored)
    ]
    unread = snapshot.check_runs is None or snapshot.statuses is None or snapshot.short
    known = not unread if missing else rules.complete
    return kept, missing if known else None
