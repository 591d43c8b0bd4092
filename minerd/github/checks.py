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
"""Their runs sit on the head commit, but the merge box leaves them out."""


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


class Counted(NamedTuple):
    check: Check
    required: bool | None
    run_id: int | None = None
    """A check run's id, which is also its job's."""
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
    """Without what has been superseded, or came from an event that does not count."""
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
    statuses = _newest(
        snapshot.statuses or [],
        lambda status: status.context,
        lambda status: (status.updated_at or "", status.id),
    )
    return runs, workflows, statuses


def counted_checks(
    snapshot: Snapshot, ignored: Iterable[str]
) -> tuple[list[Counted], list[str] | None]:
    """All that counts as one list, and the required checks that have not reported, if known."""
    runs, workflows, statuses = _current(snapshot)
    rules = snapshot.rules
    reported: set[Required] = set()

    def is_required(name: str, app_id: int | None) -> bool | None:
        # A status does not say which app sent it, so its name has to do.
        met = {
            rule
            for rule in rules.checks
            if rule.name == name and (None in (rule.app_id, app_id) or rule.app_id == app_id)
        }
        reported.update(met)
        return True if met else False if rules.whole else None

    counted = [
        Counted(
            _from_check_run(run), is_required(run.name, run.app.id if run.app else None), run.id
        )
        for run in runs
    ]
    posted = [Counted(_from_status(one), is_required(one.context, None)) for one in statuses]
    missing = sorted({rule.name for rule in rules.checks if rule not in reported})
    for workflow in workflows:
        # A workflow is listed only if it says something that its jobs do not.
        whole = _from_workflow(workflow)
        jobs = {
            _from_check_run(run).state for run in runs if _suite(run) == workflow.check_suite_id
        }
        if not jobs or (whole.state in ("pending", "failure") and whole.state not in jobs):
            # Rules name jobs, and one that is missing may be this workflow's.
            required = False if rules.whole and not missing else None
            counted.append(Counted(whole, required, is_workflow=True))
    kept = [
        one
        for one in counted + posted
        if one.required or not any(fnmatchcase(one.check.name, glob) for glob in ignored)
    ]
    unread = snapshot.check_runs is None or snapshot.statuses is None or snapshot.short
    known = not unread if missing else rules.whole
    return kept, missing if known else None
