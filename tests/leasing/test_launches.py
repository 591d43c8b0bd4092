"""What a fleet reports of its launches, and what the next take makes of it."""

import re

import pytest

from tests.support.daemon import REPO, refused
from tests.support.fleet import fill, needs, story
from tests.support.launches import COMMIT, Launch, report_fleet
from tests.support.waiting import until

BOTH = ["cost", "tokens"]
FAILED = {"result": "failed", "delaySeconds": 0}


def named(*numbers):
    return {"items": [{"repoFullName": REPO.upper(), "identifier": f"issue:{n}"} for n in numbers]}


def made_ready(daemon, **bounds):
    """Leave the next item with a commit that awaits publishing, and return its marker."""
    launch = Launch(daemon, restSeconds=0.001, **bounds).report(launched=True)
    launch.report(ready=COMMIT, summary="Mended.", usage={"costUsd": 5})
    launch.later("publish_outage")
    daemon.call("queue.resume")
    return launch.reported["marker"]


def test_a_ready_commit_is_inherited_with_its_marker_through_a_kill_of_anything(daemon):
    fill(daemon, 2)
    marker = made_ready(daemon)
    assert re.fullmatch("[0-9a-f]{16}", marker)
    ready = {"commit": COMMIT, "summary": "Mended.", "marker": marker}
    second = Launch(daemon).report(prepared=True, summary="Other words.")
    assert second.reply["ready"] == ready
    daemon.kill()
    second.kill()
    daemon.start()
    third = Launch(daemon, named(1) | {"waitSeconds": 20})
    assert third.reply["ready"] == ready
    assert third.report(ready=COMMIT).reported["marker"] == marker
    third.end()
    assert made_ready(daemon) != marker


@pytest.mark.parametrize("way", ["launched", "diverged", "uncommitted", "note", "done", "removed"])
def test_a_ready_commit_is_dropped_by(daemon, way):
    fill(daemon, 1)
    made_ready(daemon)
    if way == "launched":
        Launch(daemon).report(prepared=True, launched=True).later("usage_limit")
    elif way in ("diverged", "uncommitted"):
        Launch(daemon).report(prepared=True, cause=way).end("queue.release", **FAILED)
    elif way == "note":
        daemon.on("queue.requeue", 1, note="Start again.")
    else:
        daemon.on("queue.done", 1, force=True) if way == "done" else daemon.on("queue.remove", 1)
        daemon.on("queue.add", 1)
    launch = Launch(daemon)
    assert (launch.entry["identifier"], launch.reply["ready"]) == ("issue:1", None)


@pytest.mark.parametrize("bound", [{"maxLaunches": 1}, {"maxIssueCostUsd": 5}, {"maxCostUsd": 5}])
def test_no_bound_keeps_a_paid_commit_from_being_published(daemon, bound):
    fill(daemon, 2)
    made_ready(daemon, **bound)
    launch = Launch(daemon, **bound)
    assert launch.reply["ready"]["commit"] == COMMIT
    assert launch.reply["allowanceUsd"] == (None if "maxLaunches" in bound else 0)
    launch.end()
    assert Launch(daemon, **bound).reason == ("bound" if "maxCostUsd" in bound else None)


def test_a_launch_that_only_publishes_is_not_counted(daemon):
    fill(daemon, 1)
    made_ready(daemon)
    Launch(daemon).end()
    for expected in ("done", "queued"):
        daemon.on("queue.add", 1)
        if (launch := Launch(daemon, maxLaunches=2)).entry:
            launch.end()
        assert story(daemon, 1)["entry"]["status"] == expected


@pytest.mark.parametrize(("cause", "failed"), [(None, True), ("failed", True), ("verify", False)])
def test_the_cause_says_whether_a_failed_session_is_kept(daemon, cause, failed):
    fill(daemon, 1)
    Launch(daemon, agent="a").report(sessionId="s", cause=cause).end("queue.release", **FAILED)
    Launch(daemon, agent="a").later("no_brief")
    session = Launch(daemon, agent="a").reply["session"]
    assert (session["id"], session["failed"]) == ("s", failed)


@pytest.mark.parametrize("bound", [{"maxCostUsd": 5}, {"maxTokens": 1000}])
def test_an_ended_launch_with_no_figure_counts_as_a_tenth_of_the_budget(daemon, bound):
    fill(daemon, 13)
    other = "tokens" if "maxCostUsd" in bound else "cost"
    Launch(daemon, **bound).report(measures=[other]).end()
    for _ in range(9):
        Launch(daemon, **bound).report(measures=BOTH).end()
    running = Launch(daemon, **bound).report(measures=BOTH)
    assert Launch(daemon, {"dryRun": True}, **bound).entry
    running.kill()
    until(lambda: story(daemon, 11)["attempts"][0]["result"] == "expired")
    assert "no figure (10)" in Launch(daemon, **bound).reply["bound"]["detail"]
    totals = daemon.call("report")["totals"]
    assert (totals["usage"], totals["attemptsWithoutUsage"]) == (None, 11)
    assert "11 attempts with no figure" in daemon.ctl("report").stdout
    running.report(usage={"costUsd": 0.01, "outputTokens": 1})
    assert Launch(daemon, **bound).entry


def test_an_issue_that_has_spent_its_allowance_is_parked_until_a_requeue_renews_it(daemon):
    fill(daemon, 1)
    bounds, allowances = {"agent": "a", "maxCostUsd": 10, "maxIssueCostUsd": 3}, []
    for usage in ({"costUsd": 0.5}, None, {"costUsd": 1.5}):
        launch = Launch(daemon, **bounds).report(sessionId="s", measures=BOTH, usage=usage)
        allowances.append(launch.reply["allowanceUsd"])
        launch.later("model_outage")
    assert (allowances, Launch(daemon, **bounds).reason) == ([3, 2.5, 1.5], "parked")
    assert "--max-issue-cost 3" in needs(daemon)["parked"]["detail"]
    until(lambda: not daemon.sql("portfolio-queue", "SELECT 1 FROM minerd_ended"))
    daemon.on("queue.requeue", 1)
    reply = Launch(daemon, **bounds).reply
    assert (reply["allowanceUsd"], reply["session"]["failed"]) == (3, False)


def test_a_take_of_named_items_serves_and_explains_only_those(daemon):
    fill(daemon, 5)
    daemon.on("queue.add", 4, priority=1)
    daemon.on("claim", 1, owner="me")
    assert [daemon.take(**named(3, 4), owner="me") for _ in range(3)] == [
        *("issue:4", "issue:3", "empty")
    ]
    assert daemon.take(**named(1), owner="other") == "claimed"
    daemon.on("queue.park", 5)
    assert (daemon.take(**named(5)), daemon.take(**named(9))) == ("parked", "empty")
    waiter = daemon.start_waiters("portfolio-queue", "queue.next", ["w"], **named(5))["w"]
    daemon.on("queue.requeue", 5)
    assert waiter.read()["result"]["entry"]["identifier"] == "issue:5"


@pytest.mark.parametrize("answer", ["requeue", "link"])
@pytest.mark.parametrize("is_late", [False, True])
def test_an_untracked_issue_that_is_done_with_no_pull_request_needs_a_person(
    daemon, github, answer, is_late
):
    fill(daemon, 2)
    Launch(daemon).report(cause="finished").end()
    launch, words = Launch(daemon), {"summary": "Which one?", "leftBehind": "1 unpushed commit"}
    launch.report(**{} if is_late else {"cause": "no_pr", **words}).end()
    launch.report(**{"cause": "no_pr", **words} if is_late else {})
    (need,) = daemon.call("status")["needsYou"]
    assert (need["kind"], need["identifier"]) == ("no_pr", "issue:2")
    assert all(text in need["detail"] for text in words.values())
    if answer == "link":
        github.add(7)
        daemon.on("watch.add", 7, issueNumber=2)
    else:
        daemon.on("queue.requeue", 2)
    until(lambda: not needs(daemon))
    launch.report(summary="Later words.")
    assert (needs(daemon), len(daemon.events(type="needs_you"))) == ({}, 1)


def test_a_spent_budget_is_a_need_at_once_but_only_while_work_waits(daemon):
    spent = {"state": "resting", "cause": "budget", "detail": "$5.00 was spent"}
    report_fleet(daemon, **spent)
    assert needs(daemon) == {}
    fill(daemon, 1)
    report_fleet(daemon, **spent)
    assert "$5.00 was spent" in needs(daemon)["fleet_resting"]["detail"]
    report_fleet(daemon, state="resting", cause="login", action="minerd sandbox -- claude")
    assert needs(daemon)["agent_unavailable"]["action"] == "minerd sandbox -- claude"


def test_a_question_that_is_worded_like_a_failure_is_still_a_question(daemon):
    fill(daemon, 1)
    Launch(daemon).end("queue.park", note="failed 3 times in a row to guess: which database?")
    assert "--note" in needs(daemon)["parked"]["action"]


@pytest.mark.parametrize(
    "bad", [{"cause": "bored"}, {"ready": "--upload-pack=x"}, {"resumeCommand": ["a\0"]}]
)
def test_a_report_that_makes_no_sense_is_refused(daemon, bad):
    fill(daemon, 1)
    with refused("invalid_params", next(iter(bad))):
        Launch(daemon).report(**bad)
