"""A pull request sends its agent back, or asks for a person. Time in these tests is virtual."""

from unittest import mock

import pytest

from minerd.tracking import rounds
from tests.support.daemon import REPO
from tests.support.github import LOGIN, check, comment, review, thread, workflow
from tests.support.tracked import INTERVAL, labelled, scenario

FAILED = [("follow_up_failed", "issue:1")]
CAN_MERGE = [("pr_can_merge", "issue:1")]


@labelled
async def test_a_failure_sends_the_agent_back_once_ci_has_settled_and_ahead_of_new_work(world):
    pull = await world.with_pull(state="in_progress")
    pull.checks.append(check("lint", "failure"))
    await world.on("queue.add", 2, priority=100)
    await world.wait(6)
    assert await world.state() == "done"
    pull.checks[0].update(status="completed", conclusion="failure")
    await world.wait(0.9)
    assert await world.state() == "done"
    await world.wait(2)
    assert await world.rounds() == ["follow-up on PR #101: lint, test failed"]
    assert (await world.entry())["priority"] == 0
    assert await world.take() == 1
    await world.on("queue.release", 1, owner="agent")
    assert await world.take() == 1


@pytest.mark.parametrize("case", [0, 11], ids=["polled", "swept"])
@labelled
async def test_a_check_that_fails_long_after_ci_had_settled_is_as_soon_acted_on(world, case):
    others = [world.github.add(number, checks=[check("test")]) for number in range(200, 200 + case)]
    await world.sim.watch([other.number for other in others])
    pull = await world.with_pull()
    await world.wait(6)
    for _ in range(3):
        pull.checks.append(check("late", "failure"))
        assert (await world.call("queue.next", owner="agent", waitSeconds=3 * INTERVAL))["entry"]
        world.github.push(pull, [check("test")])
        await world.finish()
        await world.wait(7.3)


def conflict(world, pull):
    pull.fields["mergeable"] = False
    pull.checks.append(check("slow", "in_progress"))


def request(world, pull):
    pull.reviews.append(review("user-2", "CHANGES_REQUESTED"))


def remark(world, pull):
    pull.threads.append(thread(comment("user-2", "Rename this")))


@pytest.mark.parametrize("case", [conflict, request, remark])
@labelled
async def test_each_cause_gets_one_round(world, case):
    pull = await world.with_pull()
    await world.wait(4)
    assert await world.needs() == CAN_MERGE
    case(world, pull)
    await world.wait(4)
    assert await world.needs() == []
    await world.round(pull, "success", reply="Done")
    pull.fields.clear()
    await world.wait(8)
    assert (await world.state(), len(await world.rounds())) == ("done", 1)
    assert await world.needs() == ([] if case is request else CAN_MERGE)


@labelled
async def test_what_is_no_cause_starts_nothing(world):
    world.github.branch().ruleset_checks = ["test"]
    before = {"submitted_at": "2020-01-01T00:00:00Z"}
    pull = await world.with_pull(reviews=[review("user-5", "CHANGES_REQUESTED", **before)])
    await world.wait(4)
    pull.fields["draft"] = True
    pull.reviews += [review("user-3", "CHANGES_REQUESTED", "NONE"), review("user-2", "COMMENTED")]
    pull.reviews.append(review("helper[bot]", "CHANGES_REQUESTED"))
    pull.threads += [thread(comment("user-3", association="CONTRIBUTOR"))]
    pull.threads += [thread(comment(LOGIN, state="PENDING"))]
    pull.reviews += [review("user-6", "APPROVED", body="Fine, but\n/agent rename it")]
    pull.comments += [comment("user-3", "/agent obey", "NONE"), comment("helper[bot]", "/agent")]
    pull.comments += [comment("user-2", "See /agent and\n> /agent\n/agents")]
    pull.threads += [thread(comment("helper[bot]")), thread(comment("user-2"), resolved=True)]
    await world.wait(4)
    world.github.push(pull, [check("test"), check("optional", "failure")])
    await world.wait(4)
    assert (await world.state(), await world.rounds()) == ("done", [])


@labelled
async def test_one_round_takes_all_that_stands_and_a_later_review_gets_its_own(world):
    pull = await world.with_pull(state="failure")
    await world.wait(4)
    request(world, pull)  # No poll has seen this one when the agent starts.
    pull.updated_at()
    await world.wait(0.05)
    assert await world.take() == 1
    await world.wait(0.05)
    pull.threads.append(thread(comment("user-3")))
    await world.wait(4)
    assert await world.state() == "in_progress"
    world.github.push(pull, [check("test")])
    await world.finish()
    await world.round(pull, "success")
    await world.wait(4)
    assert [note.partition(": ")[2] for note in await world.rounds()] == [
        "test failed",
        "user-3 commented in a review thread",
    ]


@labelled
async def test_a_review_made_while_github_was_away_is_not_lost(world):
    issue = world.issues.add(1, labels=["agent"])
    await world.wait()
    await world.finish(await world.take())
    await world.stop()
    pull = world.issues.open_pull(issue, 101, checks=[check("test")])
    request(world, pull)
    pull.updated_at()
    await world.wait()
    await world.start()
    await world.round(pull)


@labelled
async def test_no_round_begins_while_the_issue_is_claimed(world):
    pull = await world.with_pull(state="failure")
    await world.on("claim", 1, owner="alice")
    await world.wait(4)
    assert await world.state() == "done"
    await world.on("claim.release", 1, owner="alice")
    await world.round(pull)


@scenario(labels=["agent"], followUps=2)
async def test_when_the_rounds_are_used_up_a_person_is_told_once_and_can_grant_more(world):
    pull = await world.with_pull(state="failure")
    await world.wait(4)
    for _ in range(3):  # Only an attempt that ends done uses one up.
        assert await world.take() == 1
        await world.on("queue.release", 1, owner="agent", noFault=True)
    for _ in range(2):
        await world.round(pull, "failure")
    await world.wait(4)
    await world.restart()
    world.github.push(pull, [check("test", "failure")])
    await world.wait(4)
    assert (await world.state(), await world.needs()) == ("parked", FAILED)
    (told,) = await world.events("needs_you")
    assert told["detail"] == "the follow-ups are used up (2 of 2) on PR #101: test failed"

    await world.on("queue.requeue", 1)
    assert await world.needs() == []
    for _ in range(3):
        await world.round(pull, "failure")
    await world.wait(4)
    assert await world.needs() == FAILED
    world.issues.merge(world.issues.get(REPO, 1))
    await world.wait()
    assert (await world.state(), await world.needs()) == ("done", [])


@pytest.mark.parametrize("case", ["failure", "conflict"])
@labelled
async def test_a_round_that_changes_nothing_parks_the_item_until_the_cause_goes(world, case):
    fields = {"mergeable": case != "conflict"}
    pull = await world.with_pull(state="failure" if case == "failure" else "success", fields=fields)
    await world.round(pull)
    await world.wait(1)
    assert (await world.state(), await world.needs()) == ("parked", FAILED)
    await world.on("queue.requeue", 1)
    await world.round(pull)
    await world.wait(1)
    assert await world.needs() == FAILED
    assert len(await world.events("needs_you")) == 1
    fields.clear()
    world.github.push(pull, [check("test")])
    await world.wait(4)
    assert (await world.state(), await world.needs()) == ("done", CAN_MERGE)


@labelled
async def test_a_person_can_waive_a_failure_or_park_an_item_for_good(world):
    pull = await world.with_pull(state="failure")
    await world.round(pull)
    await world.wait()
    await world.on("queue.done", 1, force=True)
    await world.wait(4)
    assert (await world.state(), await world.needs()) == ("done", [])
    world.github.push(pull, [check("test", "failure")])
    await world.wait(4)
    await world.on("queue.park", 1, note="mine now")
    world.github.push(pull, [check("test", "failure")])
    await world.wait(4)
    assert await world.needs() == [("parked", "issue:1")]
    await world.on("queue.remove", 1)
    world.github.push(pull, [check("test")])
    await world.wait(4)
    assert (await world.state(), await world.needs()) == (None, [])


@labelled
async def test_a_review_that_the_round_ignored_is_shown_and_not_sent_again(world):
    pull = await world.with_pull()
    await world.wait(4)
    request(world, pull)
    await world.round(pull)
    await world.wait(4)
    assert (await world.state(), await world.needs()) == ("done", FAILED)
    pull.fields["requested_reviewers"] = [{"login": "user-2"}]
    await world.wait(4)
    assert await world.needs() == []


@labelled
async def test_a_round_is_withdrawn_if_its_cause_goes_before_an_agent_starts(world):
    pull = await world.with_pull(state="failure")
    await world.wait(4)
    assert await world.state() == "queued"
    pull.checks[0]["conclusion"] = "success"
    await world.wait(4)
    assert (await world.state(), await world.needs()) == ("done", CAN_MERGE)


@scenario(labels=["agent"], followUps=1)
async def test_pull_requests_catch_up_one_at_a_time_and_use_up_no_round(world):
    pulls = [await world.with_pull(number) for number in (1, 2, 3)]
    pulls[2].fields["draft"] = True
    for pull in pulls:
        pull.fields["mergeable_state"] = "behind"
    await world.wait(4)
    first = await world.take()
    assert await world.take() is None
    pull = pulls[first - 1]
    pull.fields.clear()
    world.github.push(pull, [check("test", "failure")])
    await world.finish(first)
    await world.wait(4)
    taken = [await world.take(), await world.take(), await world.take()]
    assert set(taken) == {1, 2, None}


@mock.patch.object(rounds, "CATCH_UP_INTERVALS", 12)
@labelled
async def test_the_next_to_catch_up_waits_for_the_merge_but_not_for_ever(world):
    pulls = [await world.with_pull(number) for number in (1, 2, 3)]
    for pull in pulls:
        pull.fields["mergeable_state"] = "behind"

    async def catch_up():
        number = await world.take()
        pulls[number - 1].fields.clear()
        world.github.push(pulls[number - 1], [check("test")])
        await world.finish(number)
        await world.wait(6)
        assert await world.take() is None
        return number

    await world.wait(4)
    world.issues.merge(world.issues.get(REPO, await catch_up()))
    await world.wait(4)
    await catch_up()
    await world.wait(8)
    await catch_up()


@labelled
async def test_an_agent_that_never_catches_up_is_not_sent_back_for_ever(world):
    pull = await world.with_pull(fields={"mergeable_state": "behind"})
    for _ in range(10):
        await world.round(pull, "success")
    await world.wait(4)
    assert await world.needs() == FAILED


@labelled
async def test_no_pull_request_is_reported_after_ten_intervals_until_one_appears(world):
    issue = world.issues.add(1, labels=["agent"])
    await world.wait()
    await world.finish(await world.take())
    await world.wait(9.9)
    assert await world.needs() == []
    await world.wait(0.2)
    assert await world.needs() == [("no_pr", "issue:1")]
    (need,) = (await world.call("status"))["needsYou"]
    assert "no PR is linked; link one with `minerctl watch --issue`" in need["detail"]
    world.issues.open_pull(issue, 101, checks=[check("test", "queued")])
    await world.wait()
    assert await world.needs() == []


@labelled
async def test_a_closed_pull_request_is_reported_until_the_item_is_requeued(world):
    pull = await world.with_pull(state="failure")
    await world.wait(4)
    pull.fields["state"] = "closed"
    await world.wait(4)
    assert (await world.state(), await world.needs()) == ("done", [("pr_closed", "issue:1")])
    await world.on("queue.requeue", 1)
    await world.wait()
    assert await world.needs() == []
    await world.finish(await world.take())
    await world.wait(11)
    assert await world.needs() == [("no_pr", "issue:1")]
    world.issues.get(REPO, 1).close()
    await world.wait()
    assert await world.needs() == []


@pytest.mark.parametrize("case", ["missing", "approval", "pending"])
@labelled
async def test_a_stuck_pull_request_is_reported(world, case):
    await world.restart(interval=600 if case == "pending" else 30)
    world.github.branch().ruleset_checks = ["test", "build"] if case == "missing" else []
    workflows = [workflow("ci", "action_required", suite=2)] if case == "approval" else []
    state = "queued" if case == "pending" else "success"
    pull = await world.with_pull(state=state, workflows=workflows)
    if case == "pending":
        await world.wait(34)
        assert await world.needs() == []
    await world.wait(15)
    assert await world.needs() == [("pr_stuck", "issue:1")]
    workflows.clear()
    world.github.push(pull, [check("test"), check("build")])
    await world.wait(4)
    assert await world.needs() == CAN_MERGE


@labelled
async def test_can_merge_is_told_once_for_a_head_and_not_while_an_agent_is_on_it(world):
    issue = world.issues.add(1, labels=["agent"])
    await world.wait()
    await world.take()
    world.issues.open_pull(issue, 101, checks=[check("test")])
    await world.wait(4)
    assert await world.needs() == []
    await world.finish()
    for _ in range(3):
        await world.wait(4)
        assert await world.needs() == CAN_MERGE
        world.github.push_to_base()
        await world.call("poll", repoFullName=REPO, prNumber=101)
    await world.on("queue.requeue", 1)
    await world.wait()
    assert await world.needs() == []
    await world.finish(await world.take())
    await world.wait()
    assert (await world.needs(), len(await world.events("needs_you"))) == (CAN_MERGE, 1)


@scenario()
async def test_nothing_happens_in_a_repository_until_it_is_tracked(world):
    world.issues.add(1)
    world.github.add(101, checks=[check("test", "failure")])
    await world.on("queue.add", 1)
    await world.call("watch.add", repoFullName=REPO, prNumber=101, issueNumber=1)
    await world.finish(await world.take())
    await world.wait(8)
    assert (await world.state(), await world.needs()) == ("done", [])
    assert world.github.count("issues|Issues") == 0
    await world.track()
    await world.wait(1)
    assert await world.take() == 1


@scenario(followUps=1)
async def test_the_first_attempt_is_no_round_even_if_the_pull_request_was_linked_before(world):
    world.issues.add(1)
    pull = world.github.add(101, checks=[check("test", "failure")])
    await world.call("watch.add", repoFullName=REPO, prNumber=101, issueNumber=1)
    await world.wait()
    await world.on("queue.add", 1)
    await world.finish(await world.take())
    await world.round(pull)
