"""A person's word stands until an agent has dealt with it. Time in these tests is virtual."""

import pytest

from tests.support.daemon import REPO
from tests.support.github import LOGIN, check, comment, review, thread
from tests.support.tracked import labelled, scenario
from tests.tracking.test_feedback import CAN_MERGE, DOWN, FINDING, WAYS, leads_with, write

MARKER = "<!-- minerd:0123456789abcdef -->"


async def meet_a_limit(world):
    limit = {"result": "later", "noFault": True, "delaySeconds": 8 * world.interval}
    await world.on("queue.release", 1, owner="agent", **limit)


@labelled
async def test_an_order_outlasts_a_limit_although_an_earlier_push_turns_green(world):
    pull = await world.with_green_pull(state="failure")
    assert await world.take() == 1
    await world.wait(1)
    write(pull, "comments", comment(LOGIN, "/agent rename foo"))
    await world.wait(3)
    world.github.push(pull, [check("test", "in_progress")])
    await world.finish()
    await world.wait(0.1)
    assert await world.take() == 1
    await meet_a_limit(world)
    world.github.push(pull, [check("test")])
    await world.wait(9)
    assert (await world.needs(), await world.take()) == ([], 1)
    assert leads_with(await world.brief(), "/agent rename foo")


@labelled
async def test_a_round_for_threads_that_pushes_and_meets_a_limit_is_resumed(world):
    pull = await world.with_green_pull()
    for n in range(3):
        write(pull, "threads", thread(comment("user-2", f"Nit {n}")))
    await world.wait(3)
    assert await world.take() == 1
    world.github.push(pull, [check("test")])
    await meet_a_limit(world)
    await world.wait(9)
    assert (await world.needs(), await world.take()) == ([], 1)
    assert (await world.brief()).split("## The issue")[0].count("Nit") == 3
    await world.finish()
    await world.wait(4)
    assert (await world.state(), await world.needs()) == ("done", CAN_MERGE)


@labelled
async def test_a_green_push_does_not_answer_a_requeue_note(world):
    pull = await world.with_green_pull()
    await world.on("queue.requeue", 1, note="Keep the old name")
    assert await world.take() == 1
    await world.wait(1)
    world.github.push(pull, [check("test")])
    await meet_a_limit(world)
    await world.wait(9)
    assert (await world.take(), "Keep the old name" in await world.brief()) == (1, True)


@pytest.mark.parametrize("case", ["/agent", "review"])
@labelled
async def test_words_outlast_a_question_and_do_not_answer_it(world, case):
    pull = await world.with_green_pull()
    text = f"{case} {FINDING}"
    write(pull, "reviews", review(LOGIN, "COMMENTED", body=text))
    await world.wait(3)
    assert await world.take() == 1
    await world.on("queue.park", 1, owner="agent", note="Which data?")
    await world.wait(4)
    assert await world.needs() == [("parked", "issue:1")]
    await world.on("queue.requeue", 1)
    await world.wait(1)
    assert text in (await world.brief()).partition("## What you are to answer")[2]


@pytest.mark.parametrize("case", WAYS)
@labelled
async def test_the_owners_review_during_an_attempt_gets_a_round(world, case):
    pull = await world.with_green_pull(state="failure")
    assert await world.take() == 1
    await world.wait(1)
    write(pull, *WAYS[case](LOGIN))
    await world.wait(1)
    world.github.push(pull, [check("test")])
    write(pull, "comments", comment(LOGIN, "Mended CI"))
    await world.finish()
    await world.wait(4)
    assert (await world.state(), await world.needs()) == ("queued", [])
    assert leads_with(await world.brief(), FINDING)


@scenario(labels=["agent"], followUps=2)
async def test_an_agent_that_reviews_itself_uses_up_its_rounds(world):
    pull = await world.with_green_pull()
    await world.on("queue.requeue", 1)
    for _ in range(3):
        assert await world.take() == 1
        await world.wait(1)
        write(pull, "reviews", review(LOGIN, "COMMENTED", body="Reviewed my own work"))
        await world.finish()
        await world.wait(4)
    assert "used up (2 of 2)" in (await world.need())["detail"]


@pytest.mark.parametrize("case", [True, False], ids=["maintainer", "stranger"])
@labelled
async def test_the_permission_of_an_author_who_reads_as_none_is_looked_up(world, case):
    pull = await world.with_green_pull()
    world.github.pushers["private"] = case
    write(pull, "comments", comment("private", "/agent rename foo", "NONE"))
    pull.comments += [comment(f"passer-{n}", "Me too", "NONE") for n in range(25)]
    await world.wait(6)
    assert (await world.take() == 1, "rename foo" in await world.brief()) == (case, case)


@labelled
async def test_a_red_pull_request_of_an_issue_that_was_assigned_away_is_reported(world):
    pull = await world.with_green_pull()
    world.issues.get(REPO, 1).assignees = ["user-3"]
    world.github.push(pull, [check("test", "failure")])
    await world.wait(4)
    need = await world.need()
    assert (need["kind"], need["prNumber"], await world.take()) == ("stalled", 101, None)
    assert "test failed" in need["detail"] and "assigned to somebody else" in need["detail"]
    world.issues.get(REPO, 1).assignees = []
    await world.wait()
    assert (await world.needs(), await world.take()) == ([], 1)


@labelled
async def test_the_brief_after_a_closed_pull_request_has_its_failure_and_the_last_words(world):
    pull = await world.with_pull(state="failure")
    write(pull, "reviews", review("user-2", "CHANGES_REQUESTED", body=FINDING))
    write(pull, "comments", comment("user-2", "Closing: use the other library"))
    await world.wait(4)
    pull.fields["state"] = "closed"
    await world.wait(4)
    await world.on("queue.requeue", 1)
    brief = await world.brief()
    for part in ("closed without a merge", "Check 1, `test`", FINDING, "use the other library"):
        assert part in brief
    assert "Push to" not in brief


@pytest.mark.parametrize("case", [0, 1], ids=["before any poll", "before the confirming poll"])
@labelled
async def test_polls_that_lag_behind_a_fault_raise_no_false_alert(world, case):
    pull = await world.with_pull(state="failure")
    while case and not await world.events("manage_pr_update"):
        await world.wait(0.1)
    world.github.rules[f"/pulls/{pull.number}"] = DOWN
    await world.wait(14)
    world.github.rules.clear()
    await world.wait(20)
    assert (await world.state(), await world.events("needs_you")) == ("queued", [])


@labelled
async def test_a_pull_request_that_can_never_be_polled_is_reported_in_the_end(world):
    world.github.rules["/pulls/101"] = 404, {}, {"message": "Not Found"}
    await world.with_pull()
    await world.wait(131)
    assert "PR #101 could not be polled" in (await world.need())["detail"]


MARKED = {
    "the fleet's": (LOGIN, f"Done.\n/agent again\n\n{MARKER}", False),
    "quoted in a reply": (LOGIN, f"> Done.\n> {MARKER}\n\n/agent again", True),
    "copied by a maintainer": ("user-2", f"/agent again\n{MARKER}", True),
}


@pytest.mark.parametrize("case", MARKED)
@scenario(labels=["agent"], comments=True)
async def test_a_marked_comment_of_ours_is_the_agents_whenever_it_is_posted(world, case):
    author, text, is_order = MARKED[case]
    pull = await world.with_green_pull()
    write(pull, "comments", comment(author, text))
    await world.wait(4)
    await world.restart()
    await world.wait(4)
    assert await world.rounds() == [f"{author} wrote /agent"] * is_order


@pytest.mark.parametrize("case", [(LOGIN, "OWNER"), ("passer", "NONE")], ids=str)
@labelled
async def test_a_plain_answer_to_a_parked_question_is_pointed_out(world, case):
    author, association = case
    issue = world.issues.add(1, labels=["agent"])
    await world.wait()
    await world.take()
    world.issues.comment(issue, "user-2", "Good luck")
    await world.wait(1)
    await world.on("queue.park", 1, owner="agent", note="Which option?")
    await world.wait(3)
    assert (await world.need())["detail"] == "Which option?"
    world.issues.comment(issue, author, "The second", association)
    await world.wait(3)
    need = await world.need()
    assert (need["kind"], need["detail"]) == ("parked", f"(new comment by {author}) Which option?")
    await world.on("queue.requeue", 1)
    assert (await world.needs(), await world.take()) == ([], 1)


@pytest.mark.parametrize("case", ["a question", "a stop", "a failure"])
@labelled
async def test_an_answer_is_added_to_a_standing_note_and_another_note_replaces_it(world, case):
    await world.with_green_pull()
    await world.on("queue.requeue", 1, note="Keep the old name")
    assert await world.take() == 1
    if case == "a failure":
        await world.on("queue.release", 1, owner="agent", backoff=True)
    else:
        by = {"owner": "agent"} if case == "a question" else {"force": True}
        await world.on("queue.park", 1, note="In the docs too?", **by)
    await world.on("queue.requeue", 1, note="Yes")
    brief = await world.brief()
    assert ("> Yes" in brief, "> Keep the old name" in brief) == (True, case == "a question")


def assign(world, issue, n):
    issue.assignees = [f"other-{n}"]


def block(world, issue, n):
    issue.blocked_by = [*issue.blocked_by, world.issues.add(10 + n)]


def compete(world, issue, n):
    world.issues.open_pull(issue, 10 + n, author="user-3")


@pytest.mark.parametrize("case", [assign, block, compete])
@labelled
async def test_a_forced_requeue_overrides_a_hold_until_its_reason_changes(world, case):
    issue = world.issues.add(1, labels=["agent"])
    case(world, issue, 1)
    await world.wait()
    held = await world.state()
    assert await world.take() is None
    await world.on("queue.requeue", 1, force=True)
    await world.restart()
    await world.wait(3)
    assert await world.take() == 1
    await world.wait(3)
    await world.on("queue.release", 1, owner="agent")
    assert await world.state() == "queued"
    case(world, issue, 2)
    await world.wait(3)
    assert (await world.state(), await world.take()) == (held, None)


@labelled
async def test_a_forced_requeue_overrides_a_lost_label_only_until_it_is_lost_again(world):
    issue = world.issues.add(1, labels=["agent"])
    await world.wait()
    issue.labels = []
    await world.wait()
    await world.on("queue.requeue", 1, force=True)
    for labels, state in (([], "queued"), (["agent"], "queued"), ([], "unlabelled")):
        issue.labels = labels
        await world.wait()
        assert await world.state() == state


@labelled
async def test_a_stop_outlasts_an_order_that_was_written_before_it(world):
    pull = await world.with_green_pull(state="failure")
    assert await world.take() == 1
    await world.wait(1)
    write(pull, "comments", comment(LOGIN, "/agent rename foo"))
    await world.wait(3)
    await world.on("queue.stop", 1)
    await world.wait(4)
    assert (await world.state(), await world.take()) == ("parked", None)
    await world.on("queue.requeue", 1)
    await world.wait(1)
    assert "rename foo" in (await world.brief()).split("## The issue")[0]
