"""Judging, as a pure function. The situations are synthetic."""

import msgspec
import pytest

from minerd.github.judge import judge
from minerd.github.models import Snapshot
from tests.support.github import Pull, check, review, status, workflow


def verdict(checks=(), statuses=(), workflows=(), reviews=(), age=0, **fields):
    parts = {"check_runs": checks, "statuses": statuses, "workflow_runs": workflows}
    pull = Pull("a/b", 1, "abc", fields=fields).body()
    snapshot = msgspec.convert({"pull": pull, "reviews": reviews, **parts}, Snapshot)
    judged = judge(snapshot, age, grace=300)
    return " ".join(
        filter(None, (judged.ci_state, judged.gate_verdict, judged.outcome, judged.reason))
    )


GREEN = [check("test")]
READY, FAILED, PENDING = "success pass ready", "failure block needs-work", "pending advisory open"


def lint_twice(first="ci", second="ci", event="pull_request"):
    return {
        "checks": [check("lint", "failure", 1), check("lint", "success", 2)],
        "workflows": [workflow(first, "failure", 1), workflow(second, "success", 2, event)],
    }


def reviewed(*states):
    return {"checks": GREEN, "reviews": [review(*pair) for pair in states]}


CASES = {
    "green": ({"checks": GREEN}, READY),
    "merged": ({"checks": GREEN, "merged": True, "state": "closed"}, "success pass merged"),
    "closed": ({"checks": GREEN, "state": "closed", "mergeable": False}, "success pass closed"),
    "a failing status": ({"checks": GREEN, "statuses": [status("ci", "error")]}, FAILED),
    "a green status alone": ({"statuses": [status("ci")]}, READY),
    "a status that was replaced": ({"statuses": [status("ci", "failure"), status("ci")]}, READY),
    "draft": ({"checks": GREEN, "draft": True}, "success pass open draft"),
    "conflict": ({"checks": GREEN, "mergeable": False}, "success pass needs-work conflict"),
    "mergeability not known yet": ({"checks": GREEN, "mergeable": None}, READY),
    "rerun in a later suite": (lint_twice(), READY),
    "same name in another workflow": (lint_twice(second="other"), FAILED),
    "same name for another event": (lint_twice(event="push"), FAILED),
    "same name in another app": ({"checks": [check("x", "failure"), check("x", app="b")]}, FAILED),
    "an app's rerun": (
        {"checks": [check("x", "failure", 1, "b"), check("x", "success", 2, "b")]},
        READY,
    ),
    "rerun queued with no jobs yet": (
        {
            "checks": [check("lint", "cancelled", 1)],
            "workflows": [workflow("ci", "cancelled", 1), workflow("ci", "queued", 2)],
        },
        PENDING,
    ),
    "a second attempt with no jobs yet": (
        {
            "checks": [check("lint", "failure") | {"completed_at": "2026-07-01T10:00:00Z"}],
            "workflows": [
                workflow("ci", "queued")
                | {"run_attempt": 2, "run_started_at": "2026-07-01T11:00:00Z"}
            ],
        },
        PENDING,
    ),
    "main workflow queued": (
        {"checks": GREEN, "workflows": [workflow("ci", "queued", 2)]},
        PENDING,
    ),
    "more jobs to come": ({"checks": GREEN, "workflows": [workflow("ci", "in_progress")]}, PENDING),
    "a workflow that never started": ({"workflows": [workflow("ci", "startup_failure")]}, FAILED),
    "awaiting approval": (
        {"statuses": [status("bot")], "workflows": [workflow("ci", "action_required")]},
        f"{PENDING} awaiting_approval",
    ),
    "no checks yet": ({"age": 299}, PENDING),
    "no CI at all": ({"age": 300}, "neutral advisory open no_checks"),
    "only neutral": ({"checks": [check("a", "neutral")]}, "neutral advisory open"),
    "neutral and skipped": ({"checks": [check("a", "neutral"), check("b", "skipped")]}, READY),
    "failure outranks pending": ({"checks": [check("a", "queued"), check("b", "failure")]}, FAILED),
    "an unknown conclusion": ({"checks": [*GREEN, check("b", "novel")]}, PENDING),
    "changes requested": (
        reviewed(("a", "CHANGES_REQUESTED"), ("a", "COMMENTED"), ("b", "APPROVED")),
        "success pass needs-work changes_requested",
    ),
    "then approved": (
        reviewed(("a", "CHANGES_REQUESTED"), ("a", "APPROVED"), (None, "APPROVED")),
        READY,
    ),
    "dismissed": (reviewed(("a", "DISMISSED")), READY),
    "checks unreadable": (
        {"checks": None, "statuses": [status("ci")]},
        "success pass open partial",
    ),
    "reviews unreadable": ({"checks": GREEN, "reviews": None}, "success pass open partial"),
    "workflows unreadable": (lint_twice() | {"workflows": None}, FAILED),
    **{
        state: ({"checks": [*GREEN, check("other", state)]}, FAILED)
        for state in ("cancelled", "timed_out", "action_required", "stale", "startup_failure")
    },
}


@pytest.mark.parametrize("name", CASES)
def test_verdict(name):
    situation, expected = CASES[name]
    assert verdict(**situation) == expected
