"""The queue follows GitHub's issues. Time in these tests is virtual."""

import json
import os
from unittest import mock

import msgspec
import pytest

from minerd.github.decoding import decode
from minerd.tracking import issues as issue_reading
from tests.support.daemon import REPO
from tests.support.github import LOGIN, check, stand_in
from tests.support.tracked import labelled, scenario

DOWN = 503, {}, b"<html>Unavailable</html>"


def without_token():
    del os.environ["GH_TOKEN"]
    os.environ["PATH"] = os.environ["HOME"]  # Virtual time would run on while `gh` was asked.


@scenario(labels=["Agent", "ready"], priority=5)
async def test_a_matching_issue_is_queued_once_with_its_title(world):
    await world.wait(0.1)
    for number in range(1, 6):
        world.issues.add(number, labels=["agent", "READY"], title=f"Fix {number}")
    world.issues.add(6, labels=["agent"])
    world.github.add(7)
    world.issues.pulls_labelled[REPO, 7] = ["agent", "ready"]
    await world.wait()
    entries = (await world.call("queue.list"))["entries"]
    assert [(e["title"], e["priority"]) for e in entries] == [(f"Fix {n}", 5) for n in range(1, 6)]

    await world.on("queue.done", 1)
    await world.on("queue.park", 2)
    await world.on("queue.remove", 3)
    await world.on("queue.add", 4, priority=9)
    for issue in world.issues.by_repo[REPO].values():
        issue.title += "!"
    await world.wait()
    await world.restart()
    await world.track(labels=["agent", "ready"], priority=1)
    await world.wait()
    assert [await world.state(n) for n in range(1, 5)] == ["done", "parked", None, "queued"]
    assert [(await world.entry(4))[key] for key in ("priority", "title")] == [9, "Fix 4!"]
    assert (await world.view())["followedCount"] == 4


def unlabel(world, issue):
    issue.labels = []
    return lambda: issue.labels.append("agent")


def assign(world, issue):
    issue.assignees = ["user-3"]
    return lambda: issue.assignees.append(LOGIN)


def block(world, issue):
    issue.blocked_by = [world.issues.add(2)]
    return issue.blocked_by[0].close


def compete(world, issue):
    pull = world.issues.open_pull(issue, 9, author="user-3")
    return lambda: pull.fields.update(state="closed")


HOLDS = [("unlabelled", unlabel), ("assigned", assign), ("blocked", block), ("has_pr", compete)]


@pytest.mark.parametrize("case", HOLDS, ids=lambda case: case[0])
@labelled
async def test_an_issue_is_held_for_as_long_as_the_reason_lasts(world, case):
    reason, cause = case
    issue = world.issues.add(1, labels=["agent"])
    await world.wait()
    undo = cause(world, issue)
    await world.wait()
    assert await world.state() == reason
    assert (await world.call("queue.next"))["reason"] == "held"
    undo()
    await world.wait()
    assert await world.take() == 1

    cause(world, issue)
    await world.wait()
    entry = await world.entry()
    stops = reason in ("unlabelled", "assigned")
    assert entry["status"] == ("queued" if stops else "in_progress")
    assert [e["result"] for e in await world.events("queue_released")] == ["stopped"] * stops


@labelled
async def test_a_waiting_agent_is_not_given_a_new_issue_that_is_held(world):
    compete(world, world.issues.add(1, labels=["agent"]))
    assert (await world.call("queue.next", waitSeconds=100))["entry"] is None


@labelled
async def test_stopping_an_agent_is_never_a_fault(world):
    issue = world.issues.add(1)
    for _ in range(7):
        issue.labels = ["agent"]
        await world.wait()
        assert await world.take() == 1
        issue.labels = []
        await world.wait()
    assert (await world.state(), await world.needs()) == ("unlabelled", [])


@labelled
async def test_an_issue_queued_by_hand_has_no_label_to_lose(world):
    world.issues.add(1)
    world.issues.add(2).close()
    for number in (1, 2):
        await world.on("queue.add", number)
    await world.wait(0.5)
    assert [await world.state(1), await world.state(2)] == ["queued", "done"]


@scenario(assignee="User-3")
async def test_a_track_by_assignee_holds_what_is_no_longer_assigned(world):
    issue, _ = world.issues.add(1, assignees=["user-3"]), world.issues.add(2, assignees=["user-4"])
    await world.wait()
    assert [await world.state(1), await world.state(2)] == ["queued", None]
    issue.assignees = []
    await world.wait()
    assert await world.state() == "assigned"


@pytest.mark.parametrize("case", ["token", "no token"])
@labelled
async def test_an_issue_that_has_gone_is_finished_and_a_reopened_one_comes_back(world, case):
    if case == "no token":
        without_token()
    ends = ["closed", "deleted", "transferred"]
    found = [world.issues.add(number, labels=["agent"]) for number in (1, 2, 3)]
    await world.wait()
    assert await world.take() == 1
    await world.on("queue.park", 2)
    for issue, end in zip(found, ends, strict=True):
        issue.state = end
    await world.wait()
    done = await world.events("queue_done")
    assert [event["note"] for event in done] == [f"the issue was {end}" for end in ends]
    assert (done[0]["result"], await world.needs()) == ("stopped", [])
    found[0].reopen()
    await world.wait()
    assert await world.take() == 1


@scenario(followUps=3)
async def test_with_no_label_it_follows_what_is_queued_and_queues_nothing(world):
    issue, _ = world.issues.add(1), world.issues.add(2)
    await world.on("queue.add", 1)
    await world.call("queue.add", repoFullName="acme/other", identifier="issue:1")
    issue.close("not_planned")
    await world.wait()
    assert (await world.events("queue_done"))[0]["note"] == "the issue was closed as not planned"
    issue.reopen()
    await world.wait()
    assert [await world.state(1), await world.state(2)] == ["queued", None]
    assert world.github.count("other") == 0


@labelled
async def test_a_404_an_outage_or_a_410_for_the_whole_repository_changes_nothing(world):
    issue = world.issues.add(1, labels=["agent"])
    await world.wait()
    assert await world.take() == 1
    issue.hidden = True
    await world.wait(3)
    assert "no issue for #1" in (await world.view())["unknown"][0]
    for reply in [
        DOWN,
        (404, {}, {"message": "Not Found"}),
        (410, {}, {"message": "Issues are disabled for this repo"}),
        (410, {}, {"message": "This API version is retired"}),
        (200, {}, b"<html>Sign in to the network</html>"),
    ]:
        world.github.rules[""] = reply
        await world.wait(12)
        assert await world.state() == "in_progress"
        assert (await world.view())["lastError"]
    world.github.rules.clear()
    issue.hidden = False
    await world.wait(12)
    view = await world.view()
    assert (view["lastError"], view["unknown"], await world.state()) == (None, [], "in_progress")


@scenario(followUps=3)
async def test_a_410_for_an_issue_is_believed_only_while_the_list_can_be_read(world):
    world.issues.add(1).hidden = True
    await world.wait(0.5)
    world.github.rules["/issues"] = 410, {}, {"message": "Issues are disabled for this repo"}
    await world.on("queue.add", 1)
    await world.wait()
    assert await world.state() == "queued"


@scenario()
async def test_a_renamed_repository_is_no_transfer(world):
    without_token()
    await world.track()
    await world.wait(0.5)
    world.github.renamed[REPO] = "acme/gadgets"
    world.issues.add(1, "acme/gadgets", title="Still here")
    await world.on("queue.add", 1)
    await world.wait()
    assert [(await world.entry())[key] for key in ("status", "title")] == ["queued", "Still here"]


@labelled
async def test_an_issue_with_an_impossible_number_spoils_no_other(world):
    for number in (0, 1, 2**63):
        world.issues.add(number, labels=["agent"])
    await world.wait()
    assert [e["identifier"] for e in (await world.call("queue.list"))["entries"]] == ["issue:1"]


@labelled
async def test_a_list_that_lags_does_not_reopen_an_issue(world):
    issue = world.issues.add(1, labels=["agent"])
    await world.wait()
    world.github.rules[r"/issues\?"] = 200, {}, [world.issues.body(issue) | {"title": "Old"}]
    issue.close()
    await world.wait(4)
    assert (await world.state(), len(await world.events("queue_added"))) == ("done", 1)


@labelled
async def test_a_claim_by_hand_is_left_alone_and_shown(world):
    closed, assigned = world.issues.add(1), world.issues.add(2)
    for number in (1, 2):
        await world.on("claim", number, owner="alice")
    await world.wait()
    closed.close()
    assigned.assignees = ["user-3"]
    await world.wait()
    assert sorted(await world.needs()) == [("issue_changed", f"issue:{n}") for n in (1, 2)]
    assert len((await world.call("claim.list", status="active"))["claims"]) == 2
    assigned.assignees = []
    await world.on("claim.release", 1, owner="alice")
    await world.wait()
    assert (await world.needs(), len(await world.events("needs_you"))) == ([], 2)


@pytest.mark.parametrize("case", ["found", "linked by hand, with no token"])
@labelled
async def test_an_agent_whose_own_merge_closed_the_issue_is_not_stopped(world, case):
    issue = world.issues.add(1, labels=["agent"])
    await world.wait()
    assert await world.take() == 1
    world.issues.open_pull(issue, 9, checks=[check("test")])
    if case != "found":
        without_token()
        await world.call("watch.add", repoFullName=REPO, prNumber=9, issueNumber=1)
        await world.wait(20)
    world.issues.merge(issue)
    await world.wait(4)
    story = await world.on("show", 1)
    assert [attempt["result"] for attempt in story["attempts"]] == ["done"]
    assert [(pr["outcome"], pr["issueNumber"]) for pr in story["prs"]] == [("merged", 1)]


@labelled
async def test_only_our_own_pull_request_is_linked_and_an_unwatched_one_stays_so(world):
    await world.with_pull()
    await world.wait()
    issue = world.issues.get(REPO, 1)
    world.issues.open_pull(issue, 8, author="user-3")
    issue.closed_by.append(world.github.add(7, "acme/other"))
    await world.wait()
    rows = (await world.call("status"))["rows"]
    assert [(row["prNumber"], row["issueNumber"], row["watched"]) for row in rows] == [
        (101, 1, True)
    ]
    await world.call("watch.remove", repoFullName=REPO, prNumber=101)
    await world.wait(12)
    assert (await world.on("show", 1))["prs"] == []
    assert await world.needs() == [("no_pr", "issue:1")]


@labelled
async def test_somebody_elses_pull_request_is_ours_once_it_is_linked(world):
    compete(world, world.issues.add(1, labels=["agent"]))
    await world.wait()
    await world.call("watch.add", repoFullName=REPO, prNumber=9, issueNumber=1)
    await world.wait(0.1)
    assert await world.take() == 1


@pytest.mark.parametrize("case", ["seen closed", "closed and reopened while no daemon ran"])
@labelled
async def test_an_issue_that_is_reopened_after_its_merge_begins_afresh(world, case):
    await world.with_pull()
    await world.wait(4)
    issue = world.issues.get(REPO, 1)
    world.issues.merge(issue)
    await (world.wait(6) if case == "seen closed" else world.stop())
    issue.reopen()
    await (world.wait() if case == "seen closed" else world.start())
    await world.wait(6)
    assert await world.take() == 1
    await world.finish()
    await world.wait(12)
    assert await world.needs() == [("no_pr", "issue:1")]


@labelled
async def test_without_graphql_rest_serves_and_the_track_says_what_it_lacks(world):
    held = world.issues.add(1, labels=["agent"])
    compete(world, held)
    await world.wait()
    world.github.rules["/graphql"] = DOWN
    assign(world, world.issues.add(2, labels=["agent"]))
    world.issues.add(3, labels=["agent"]).blocked_by = [held]
    world.issues.add(4, labels=["agent"])
    await world.wait(4)
    assert [await world.state(n) for n in range(1, 5)] == [
        "has_pr",
        "assigned",
        "blocked",
        "queued",
    ]
    assert "while GraphQL fails" in (await world.view())["unknown"][0]
    assert await world.needs() == []
    world.github.rules.clear()
    await world.wait(10)
    assert (await world.view())["unknown"] == []
    without_token()
    assert len((await world.view())["unknown"]) == 2


@labelled
async def test_without_a_token_holds_stand_and_no_pull_request_is_still_reported(world):
    world.issues.add(1, labels=["agent"])
    assign(world, world.issues.add(2, labels=["agent"]))
    await world.wait()
    without_token()
    await world.finish(await world.take())
    await world.wait(12)
    assert (await world.state(2), await world.needs()) == ("assigned", [("no_pr", "issue:1")])


@scenario()
async def test_an_apps_token_knows_its_own_pull_requests(world):
    world.github.rules["^/user"] = 403, {}, {"message": "Resource not accessible by integration"}
    await world.track(labels=["agent"])
    await world.with_pull(author=f"{LOGIN}[bot]")
    await world.wait(4)
    assert await world.needs() == [("pr_can_merge", "issue:1")]


@labelled
async def test_github_is_reported_after_15_minutes_of_failure_and_no_longer_than_it_lasts(world):
    await world.with_pull()
    world.github.rules[""] = DOWN
    await world.wait(28)
    assert await world.needs() == []
    await world.wait(5)
    assert await world.needs() == [("github", None)]
    await world.wait(98)
    stalled = ("stalled", "issue:1")  # It is not known that there is no pull request.
    assert await world.needs() == [("github", None), stalled]
    await world.restart()
    await world.wait(4)
    assert await world.needs() == [("github", None), stalled]
    world.github.rules.clear()
    await world.wait(15)
    assert await world.needs() == [("pr_can_merge", "issue:1")]
    assert [event["kind"] for event in await world.events("needs_you")] == [
        "github",
        "stalled",
        "pr_can_merge",
    ]


@scenario(labels=["agnet"], assignee="user-2")
async def test_a_track_that_matches_nothing_says_so_until_something_does(world):
    issue = world.issues.add(1, labels=["agent"], assignees=["user-2"])
    await world.wait()
    (notice,) = (await world.call("status"))["notices"]
    assert f"no open issue in {REPO} has the label 'agnet' and is assigned to user-2" in notice
    issue.labels = ["agnet"]
    await world.wait()
    assert (await world.call("status"))["notices"] == []


@scenario(followUps=3)
async def test_a_repository_that_can_no_longer_be_read_is_reported(world):
    world.issues.add(1)
    await world.on("queue.add", 1)
    await world.wait()
    del world.issues.by_repo[REPO]
    await world.wait(34)
    assert (await world.state(), await world.needs()) == ("queued", [("github", None)])


@scenario()
async def test_a_misspelt_repository_is_reported(world):
    await world.call("track.add", repoFullName="acme/wigdets")
    await world.wait(32)
    assert "404" in (await world.view())["lastError"]
    assert await world.needs() == [("github", None)]
    await world.call("track.remove", repoFullName="ACME/wigdets")
    await world.wait()
    assert await world.needs() == []


@pytest.mark.parametrize("case", ["track.remove", "purge"])
@labelled
async def test_untracking_ends_the_holds_the_calls_and_the_requests(world, case):
    world.issues.add(1, labels=["agent"])
    assign(world, world.issues.add(2, labels=["agent"]))
    await world.wait()
    await world.finish(await world.take())
    await world.wait(12)
    assert await world.needs() == [("no_pr", "issue:1")]
    await world.call(case, repoFullName=REPO, dryRun=True)
    assert await world.state(2) == "assigned"
    await world.call(case, repoFullName=REPO)
    await world.wait()
    asked = len(world.github.seen)
    world.issues.add(3, labels=["agent"])
    await world.wait(20)
    assert (await world.call("track.list"), await world.needs()) == ({"tracks": []}, [])
    assert (await world.state(2), await world.state(3)) == (
        None if case == "purge" else "queued",
        None,
    )
    assert len(world.github.seen) == asked


@labelled
async def test_a_list_of_exactly_full_pages_costs_nothing_and_still_shows_a_new_issue(world):
    for number in range(1, 201):
        world.issues.add(number, labels=["agent"])
    await world.wait(2)
    assert (await world.view())["followedCount"] == 200
    used = world.github.used
    await world.wait(2)
    assert world.github.used == used
    world.issues.add(201, labels=["agent"])
    world.issues.get(REPO, 150).close()
    await world.wait(2)
    assert [await world.state(201), await world.state(150)] == ["queued", "done"]


@scenario()
async def test_issue_polls_at_a_very_short_interval_leave_room_for_pr_polls(world):
    await world.restart(interval=0.05)
    world.github.slowness = 0.001
    with mock.patch.object(stand_in, "REST_SECONDS", 0.001):
        await world.track(labels=["agent"])
        await world.wait(10)
        pull = await world.with_pull()
        await world.wait(160)
        world.github.push(pull, [check("test", "failure")])
        await world.sim.seconds_until(pull.number, at_most=30, ci_state="failure")


@pytest.mark.parametrize(
    "case",
    [
        ({"labels": ["a,b"]}, "labels: .* once for each"),
        ({"labels": [" "]}, "labels: .* blank"),
        ({"assignee": "@me"}, "assignee: give one GitHub login"),
        ({"assignee": "a&state=all"}, "assignee: give one GitHub login"),
        ({"trust": ["a[bot],b[bot]"]}, "trust: give a bot's login"),
        ({"followUps": -1}, "followUps"),
    ],
)
@scenario()
async def test_a_track_that_cannot_work_is_refused(world, case):
    with pytest.raises(msgspec.ValidationError, match=case[1]):
        await world.track(**case[0])


@scenario(labels=["a&state=all #1 ✓"])
async def test_a_label_stays_text_in_the_query(world):
    world.issues.add(1, labels=["a&state=all #1 ✓"])
    await world.wait()
    assert await world.state() == "queued"


def test_recorded_issues_are_read(test_data):
    recorded = json.loads((test_data / "recorded-github" / "issues.json").read_text())
    bodies = (json.dumps(reply["body"]).encode() for reply in recorded)
    opened, closed, pull = (
        issue_reading._snapshot(decode(body, issue_reading._Issue), None) for body in bodies
    )
    assert (opened.state, opened.labels, opened.assignees) == (
        "open",
        ["bug", "question"],
        ["user-4"],
    )
    assert (closed.state, closed.reason, pull) == ("closed", "not_planned", None)
