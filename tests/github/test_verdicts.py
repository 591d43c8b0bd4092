"""Judging, as a pure function. The situations are synthetic."""

import msgspec
import pytest

from minerd.github.judge import judge
from minerd.github.models import Snapshot
from tests.support.github import Pull, check, review, status, workflow


def judged(
    checks=(), statuses=(), workflows=(), reviews=(), age=0, ignored=(), requires=(), **others
):
    """`requires` is None if the rules cannot be read."""
    parts = {"check_runs": checks, "statuses": statuses, "workflow_runs": workflows}
    required = [{"name": one} if isinstance(one, str) else one for one in requires or ()]
    parts["rules"] = {"checks": required, "whole": requires is not None, **others.pop("rules", {})}
    parts |= {name: others.pop(name) for name in ("discussion", "short") if name in others}
    pull = Pull("a/b", 1, "abc", fields=others).body()
    snapshot = msgspec.convert({"pull": pull, "reviews": reviews, **parts}, Snapshot)
    return judge(snapshot, age, 300, ignored)


def verdict(**situation):
    found = judged(**situation)
    return " ".join(filter(None, (found.ci_state, found.gate_verdict, found.outcome, found.reason)))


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


def dispatched(state, event="workflow_dispatch"):
    return {
        "checks": [check("deploy", state, 2)],
        "workflows": [workflow("deploy", state, 2, event)],
    }


def changes(*by, **more):
    return {"checks": GREEN, "reviews": [review("a", "CHANGES_REQUESTED", *by, **more)]}


def threads(answered):
    remark = {"id": "1", "author": "a", "at": 0, "answered": answered}
    return {"checks": GREEN, "discussion": {"threads": [remark]}}


BLOCKED = {"mergeable_state": "blocked"}
E2E = {"checks": GREEN, "requires": ["test", "e2e"], **BLOCKED}
LINT_FAILS = {"checks": [*GREEN, check("lint", "failure")], "mergeable_state": "unstable"}
AWAITING = {"workflows": [workflow("ci", "action_required")]}

# The outcome, the reason, whose turn it is, and whether it can merge.
TURNS = {
    "green": ({"checks": GREEN}, "ready - maintainer True"),
    "still working it out": ({"checks": GREEN, "mergeable": None}, "ready - maintainer None"),
    "a state we never heard of": (
        {"checks": GREEN, "mergeable_state": "novel"},
        "ready - maintainer None",
    ),
    "merged": ({"checks": GREEN, "merged": True, "state": "closed"}, "merged - - False"),
    "in the merge queue": ({"checks": GREEN, "discussion": {"in_queue": True}}, "ready - - True"),
    "behind": ({"checks": GREEN, "mergeable_state": "behind"}, "needs-work behind author False"),
    "conflict": ({"checks": GREEN, "mergeable": False}, "needs-work conflict author False"),
    "draft": ({"checks": [check("test", "queued")], "draft": True}, "open - author False"),
    "a required check may yet report": (E2E, "open - ci False"),
    "it never did": (E2E | {"age": 300}, "open missing_checks ci False"),
    "it waits for a job that still runs": (
        E2E | {"age": 900, "checks": [check("test", "in_progress")]},
        "open - ci False",
    ),
    "it came from the wrong app": (
        E2E | {"age": 300, "requires": [{"name": "test", "app_id": 1}]},
        "open missing_checks ci False",
    ),
    "it came as a status": (
        E2E | {"statuses": [status("e2e")], "mergeable_state": "clean"},
        "ready - maintainer True",
    ),
    "it waits for approval": (
        E2E | AWAITING | {"age": 300},
        "open awaiting_approval maintainer False",
    ),
    "an optional check fails": (LINT_FAILS | {"requires": ["test"]}, "needs-work - author True"),
    "it is ignored": (LINT_FAILS | {"ignored": ["li*"]}, "ready - maintainer True"),
    "and so is its workflow": (
        LINT_FAILS | {"ignored": ["lint"], "workflows": [workflow("ci", "failure")]},
        "ready - maintainer True",
    ),
    "a required one cannot be ignored": (
        LINT_FAILS | BLOCKED | {"ignored": ["*"], "requires": ["lint"]},
        "needs-work - author False",
    ),
    "a review is required": ({"checks": GREEN, **BLOCKED}, "ready - reviewer False"),
    "one approval of two": (
        reviewed(("a", "APPROVED")) | BLOCKED | {"rules": {"approvals": 2}},
        "ready - reviewer False",
    ),
    "approved, and blocked all the same": (
        reviewed(("a", "APPROVED")) | BLOCKED,
        "ready - maintainer False",
    ),
    "changes requested": (changes(commit_id="abc"), "needs-work changes_requested author True"),
    "and pushed since": (changes(commit_id="old"), "needs-work changes_requested reviewer True"),
    "and asked again": (
        changes() | {"requested_reviewers": [{"login": "a"}]},
        "open awaiting_review reviewer True",
    ),
    "by a stranger": (changes("NONE"), "ready - maintainer True"),
    "by somebody who may be a private member": (
        changes("CONTRIBUTOR"),
        "needs-work changes_requested author True",
    ),
    "by a member who can only read": (
        changes("MEMBER") | {"discussion": {"can_push": {"a": False}}},
        "ready - maintainer True",
    ),
    "an unanswered thread": (threads(answered=False), "ready - author True"),
    "an answered one": (threads(answered=True) | BLOCKED, "ready - reviewer False"),
    "a manual run alone passes": (
        dispatched("success") | {"age": 300},
        "open no_checks maintainer True",
    ),
    "part of a list": ({"checks": GREEN, "short": True}, "open partial ci True"),
    **{
        f"a {event} run fails": (
            dispatched("failure", event) | {"statuses": [status("ci")]},
            "ready - maintainer True",
        )
        for event in ("workflow_dispatch", "workflow_run", "schedule", "repository_dispatch")
    },
}


@pytest.mark.parametrize("name", TURNS)
def test_who_it_waits_on(name):
    situation, expected = TURNS[name]
    found = judged(**situation)
    turn = f"{found.outcome} {found.reason or '-'} {found.waiting_on or '-'} {found.can_merge}"
    assert turn == expected


def test_what_cannot_be_read_is_null():
    def known(**situation):
        found = judged(**LINT_FAILS | situation)
        return [one.required for one in found.checks], found.missing_checks

    assert known(requires=["test", "e2e"]) == ([True, False], ["e2e"])
    assert known(requires=None) == ([None, None], None)
    assert known(requires=["test"], rules={"whole": False}) == ([True, None], None)
    assert known(requires=["e2e"], statuses=None) == ([False, False], None)


def test_only_behind_means_that_nothing_else_blocks():
    behind = {"checks": GREEN, "mergeable_state": "behind", "requires": ["test"]}
    assert judged(**behind).only_behind
    assert judged(**LINT_FAILS | behind | {"checks": LINT_FAILS["checks"]}).only_behind
    for more in (changes(), {"draft": True}, {"requires": ["e2e"]}, {"rules": {"approvals": 1}}):
        assert not judged(**behind | more).only_behind
