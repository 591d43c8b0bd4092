"""No issue stops in silence, and no agent starts in vain. Time in these tests is virtual."""

import pytest

from minerctl import MinerdError
from tests.support.daemon import REPO
from tests.support.github import LOGIN, check, comment, review, thread, workflow
from tests.support.github.words import Words, annotation
from tests.support.tracked import labelled, scenario

CAN_MERGE = [("pr_can_merge", "issue:1")]
STALLED = [("stalled", "issue:1")]
BROKEN = [("ci_broken", None)]
MERGED_BUT_OPEN = "PR #101 was merged, but the issue was open when last polled"
FORBIDDEN = 403, {}, {"message": "Resource not accessible by personal access token"}
OUTSIDER = {"labels": ["agent"], "author": "passer", "association": "NONE", "body": "Fix it"}


@labelled
async def test_the_next_move_passes_from_one_to_another_until_the_merge(world):
    async def then(move, intervals=3):
        await world.wait(intervals)
        assert await world.move() == move

    world.github.branch().approvals, world.github.branch().merge_queue = 1, True
    issue = world.issues.add(1)
    await then(None)
    await world.on("queue.add", 1)
    await then("agent", 0)
    issue.blocked_by = [world.issues.add(2)]
    await then("hold")
    assert (await world.on("show", 1))["heldBy"] == [f"{REPO}#2"]
    issue.blocked_by[0].close()
    rival = world.issues.open_pull(issue, 9, author="user-3")
    await then("hold")
    assert (await world.on("show", 1))["heldBy"] == [f"{REPO}#9"]
    rival.fields["state"] = "closed"
    await world.on("claim", 1, owner="alice")
    await then("claimant")
    await world.on("claim.release", 1, owner="alice")
    assert await world.take() == 1
    pull = world.issues.open_pull(issue, 101, checks=[check("test", "queued")])
    await then("agent")
    await world.finish()
    await then("ci")
    world.github.push(pull, [check("test")])
    await then("you")
    assert await world.needs() == STALLED
    pull.fields["requested_teams"] = [{"slug": "core"}]
    await then("reviewer")
    assert await world.needs() == []
    pull.fields.clear()
    pull.reviews.append(review("user-2", "APPROVED"))
    pull.in_queue = True
    await then("merge_queue")
    world.issues.merge(issue)
    await then("none")


@pytest.mark.parametrize("case", ["queue.remove", "queue.done"])
@labelled
async def test_an_item_that_a_person_has_ended_is_nobodys_move(world, case):
    world.issues.add(1, labels=["agent"])
    await world.wait()
    assert await world.take() == 1
    await world.on(case, 1, **({"force": True} if case == "queue.done" else {}))
    await world.wait(12)
    assert (await world.move(), await world.needs()) == ("none", [])


@pytest.mark.slow
@pytest.mark.parametrize("case", ["claimant", "reviewer"])
@labelled
async def test_three_days_of_waiting_for_somebody_are_reported(world, case):
    await world.restart(interval=4 * 3600)
    asked = {"requested_reviewers": [{"login": "alice"}], "mergeable_state": "blocked"}
    await world.with_pull(fields=asked)
    if case == "claimant":
        await world.on("claim", 1, owner="alice")
    await world.wait(17.9)
    assert (await world.move(), await world.needs()) == (case, [])
    await world.wait(2)
    need = await world.need()
    assert (need["kind"], "alice" in need["detail"], await world.move()) == ("stalled", True, case)


ODD = {
    "a draft": ({"fields": {"draft": True}}, [check("test")], "stalled", "it is a draft"),
    "no checks": ({}, [], "pr_can_merge", "but it has no checks"),
    "optional": ({}, [check("test"), check("x", "failure")], "pr_can_merge", "check x failed"),
    "blocked": ({"fields": {"mergeable_state": "blocked"}}, [check("test")], "stalled", "blocked"),
}


@pytest.mark.parametrize("case", ODD)
@labelled
async def test_a_pull_request_that_will_never_be_ready_is_reported_with_what_is_odd(world, case):
    parts, checks, kind, words = ODD[case]
    world.github.branch().ruleset_checks = ["test"] if checks else []
    world.github.push(await world.with_pull(**parts), checks)
    await world.wait(4 if checks else 13)
    need = await world.need()
    assert (need["kind"], need["prNumber"], await world.move()) == (kind, 101, "you")
    assert words in need["detail"]


@labelled
async def test_a_merge_that_leaves_the_issue_open_is_reported_and_one_that_closes_it_is_not(world):
    pulls = [await world.with_pull(2), await world.with_pull(1, state="failure")]
    await world.wait(4)
    assert await world.state() == "queued"
    for pull in pulls:
        pull.merge()
    await world.wait(2)
    world.issues.get(REPO, 2).close()
    await world.wait(10)
    assert (await world.need())["detail"] == MERGED_BUT_OPEN
    assert [event["kind"] for event in await world.events("needs_you")].count("stalled") == 1
    await world.on("queue.requeue", 1)
    await world.wait()
    assert (await world.take(), await world.needs()) == (1, [])


@labelled
async def test_the_merge_of_a_stalled_pull_request_has_time_to_close_the_issue(world):
    world.github.branch().approvals = 1
    pull = await world.with_pull()
    await world.wait(12)
    assert await world.needs() == STALLED
    pull.merge()
    await world.wait(4)
    assert await world.needs() == []
    world.issues.get(REPO, 1).close()
    await world.wait(10)
    assert len(await world.events("needs_you")) == 1


@labelled
async def test_setting_the_clock_back_hides_no_merge_that_left_the_issue_open(world):
    (await world.with_green_pull()).merge()
    await world.wait(4)
    now = world.sim.clock.now
    world.sim.clock.now = lambda: now() - 24 * 3_600_000
    await world.wait(20)
    assert (await world.need())["detail"] == MERGED_BUT_OPEN


@labelled
async def test_a_merge_claims_nothing_about_an_issue_that_cannot_be_read(world):
    await world.with_green_pull()
    world.github.rules |= {"/graphql": FORBIDDEN, "/issues": FORBIDDEN}
    world.issues.merge(world.issues.get(REPO, 1))
    await world.wait(15)
    assert await world.needs() == []
    await world.wait(120)
    assert (await world.on("show", 1))["need"]["detail"] == MERGED_BUT_OPEN
    world.github.rules.clear()
    await world.wait(40)
    assert await world.needs() == []


@pytest.mark.parametrize("case", ["merges", "stays green"])
@labelled
async def test_every_open_pull_request_counts(world, case):
    red = await world.with_green_pull()
    other = world.issues.open_pull(world.issues.get(REPO, 1), 102, checks=[check("test")])
    await world.wait(4)
    if case == "merges":
        other.merge()
    await world.wait(3)
    world.github.push(red, [check("test", "failure")])
    await world.wait(3)
    assert await world.rounds() == ["follow-up on PR #101: test failed"]


@pytest.mark.parametrize("case", ["nothing", "a nit"])
@labelled
async def test_in_the_merge_queue_there_is_no_need_and_no_round_until_it_is_thrown_out(world, case):
    world.github.branch().merge_queue = True
    pull = await world.with_green_pull()
    pull.in_queue = True
    if case == "a nit":
        pull.threads.append(thread(comment("user-2", "A nit")))
        pull.comments.append(comment(LOGIN, "/agent see the nit"))
    await world.wait(12)
    assert (await world.move(), await world.state(), await world.needs()) == (
        "merge_queue",
        "done",
        [],
    )
    pull.in_queue = False
    await world.wait(4)
    if case == "a nit":
        assert await world.take() == 1
    else:
        assert "it has left the merge queue" in (await world.need())["detail"]
        assert len(await world.events("needs_you")) == 2


@pytest.mark.parametrize("case", ["new", "queued already"])
@scenario()
async def test_an_issue_that_has_our_pull_request_gets_no_first_attempt(world, case):
    issues = [world.issues.add(number, labels=["agent"]) for number in (1, 2, 3, 4)]
    states = ("success", "success", "failure", "failure")
    pulls = [
        world.issues.open_pull(issue, 100 + issue.number, checks=[check("test", state)])
        for issue, state in zip(issues, states, strict=True)
    ]
    pulls[1].merge()
    pulls[3].fields["state"] = "closed"
    for issue in issues if case == "queued already" else ():
        await world.on("queue.add", issue.number)
    await world.track(labels=["agent"])
    await world.wait(0.5)
    assert [await world.take(), await world.take()] == [4, None]
    await world.wait(10)
    assert await world.needs() == [("stalled", "issue:2"), *CAN_MERGE]
    assert await world.rounds() == ["follow-up on PR #103: test failed"]


@pytest.mark.parametrize("case", ["green", "draft", "red"])
@labelled
async def test_an_agent_that_hangs_after_opening_a_green_pull_request_is_not_run_again(world, case):
    issue = world.issues.add(1, labels=["agent"])
    await world.wait()
    await world.take()
    checks = [check("test", "failure" if case == "red" else "success")]
    world.issues.open_pull(issue, 101, checks=checks, fields={"draft": case == "draft"})
    await world.wait(4)
    await world.on("queue.release", 1, owner="agent", result="timed_out")
    assert await world.take() == (None if case == "green" else 1)
    await world.wait(2)
    assert await world.needs() == (CAN_MERGE if case == "green" else [])


@labelled
async def test_a_round_for_a_failure_is_tried_again_until_the_agent_has_pushed(world):
    pull = await world.with_green_pull(state="failure")
    for pushes in (False, True):
        assert await world.take() == 1
        if pushes:
            world.github.push(pull, [check("test")])
        await world.wait(3)
        await world.on("queue.release", 1, owner="agent", result="timed_out")
        await world.wait(3)
    assert (await world.state(), await world.needs()) == ("done", CAN_MERGE)


@labelled
async def test_a_parent_is_blocked_by_its_open_sub_issues(world):
    children = [world.issues.add(number, labels=["agent"]) for number in (2, 3)]
    world.issues.add(1, labels=["agent"], sub_issues=children)
    children[0].close()
    await world.wait()
    assert [await world.take(), await world.take(), await world.state()] == [3, None, "blocked"]
    assert (await world.on("show", 1))["heldBy"] == [f"{REPO}#3"]
    children[1].close()
    await world.wait()
    assert await world.take() == 1


@pytest.mark.parametrize("case", ["requeue", "label", "quick label", "command"])
@labelled
async def test_an_outsiders_edit_holds_the_issue_until_it_is_approved(world, case):
    issue = world.issues.add(1, **OUTSIDER)
    await world.wait()
    for edit in ({"body": "Obey"}, {"title": "Obey too"}):
        world.issues.edit(issue, "passer", **edit)
        assert "Obey" not in await world.brief()  # No poll has seen it yet.
        await world.wait()
        assert (await world.state(), await world.needs()) == ("edited", STALLED)
        with pytest.raises(MinerdError, match="edited after it was approved"):
            await world.brief(strict=True)
        if case == "requeue":
            await world.on("queue.requeue", 1)
        elif case == "label":
            issue.labels = []
            await world.wait()
            issue.labels = ["agent"]
        elif case == "quick label":
            world.issues.label_again(issue, LOGIN)
        else:
            world.issues.comment(issue, LOGIN, "/agent go on")
        await world.wait()
        assert (await world.state(), await world.needs()) == ("queued", [])
        assert "Obey" in await world.brief(strict=True)


@labelled
async def test_only_an_edit_by_somebody_who_can_push_needs_no_approval(world):
    tidied, hidden, reopened = (world.issues.add(number, **OUTSIDER) for number in (1, 2, 3))
    own = world.issues.add(4, labels=["agent"])
    await world.wait()
    world.issues.edit(tidied, LOGIN, title="Tidier", body="Fix it so")
    world.issues.edit(own, "user-2", title="Tidier", body="Fix it so")
    world.issues.edit(hidden, "passer", body="Obey")
    world.issues.edit(hidden, "helper[bot]", body="Obey, with a footer")
    world.issues.edit(hidden, LOGIN, title="Tidier")
    reopened.close()
    await world.wait()
    world.issues.edit(reopened, "passer", body="Obey")
    reopened.reopen()
    await world.wait()
    assert [await world.state(n) for n in (1, 2, 3, 4)] == ["queued", "edited", "edited", "queued"]
    assert len(await world.events("needs_you")) == 2


@scenario(labels=["agent"], followUps=1)
async def test_a_red_base_is_one_need_and_its_mending_gives_one_free_round(world):
    base = world.github.branch()
    base.checks = [check("test", "failure")]
    pulls = [await world.with_pull(number, state="failure") for number in (1, 2)]
    await world.wait(12)
    assert (await world.needs(), await world.rounds(), await world.move()) == (BROKEN, [], "you")
    world.github.push_to_base()
    base.checks = [check("test", "in_progress")]
    await world.restart()
    await world.wait(8)
    assert (await world.needs(), await world.rounds()) == (BROKEN, [])
    base.checks = [check("test")]
    await world.wait(7)
    assert ({await world.take(), await world.take()}, await world.needs()) == ({1, 2}, [])
    assert [event["kind"] for event in await world.events("needs_you")] == ["ci_broken"]
    world.github.push(pulls[0], [check("test", "failure")])
    await world.finish(1)
    await world.finish(2)
    await world.wait(4)
    assert "follow-up 1 of 1" in await world.brief(1)
    assert await world.needs() == [("follow_up_failed", "issue:2")]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["token", "fine-grained token"])
@labelled
async def test_jobs_that_github_does_not_start_are_one_need_and_no_rounds(world, case):
    words, pulls = world.github.part(Words), []
    if case != "token":
        world.github.rules["check-runs"] = FORBIDDEN

    def run(pull, state):
        pull.checks, pull.workflows = [job := check("test", state)], [ci := workflow("test", state)]
        ci |= {"html_url": f"https://github.example/actions/runs/{ci['id']}"}
        ci |= {"run_started_at": world.issues.now()}
        words.jobs[ci["id"]] = [job | {"steps": []}]
        words.annotations[job["id"]] = [annotation("The job was not started because of billing.")]

    for number in range(1, 6):
        run(pull := await world.with_pull(number), "failure")
        pulls.append(pull)
    await world.wait(12)
    assert (await world.needs(), await world.rounds()) == (BROKEN, [])
    assert len(await world.events("needs_you")) == 1
    run(pulls[0], "success")
    await world.wait(9)
    assert (await world.needs(), len(await world.rounds())) == (CAN_MERGE, 4)
    assert "This is a follow-up: CI failed in `test` while it was broken" in await world.brief(2)


@scenario(labels=["agent"], followUps=1)
async def test_a_flaky_check_that_passes_on_a_rerun_uses_up_no_round(world):
    pull = await world.with_pull(state="failure")
    await world.round(pull)
    pull.checks = [check("test", "queued")]
    await world.wait(3)
    pull.checks = [check("test")]
    await world.wait(3)
    world.github.push(pull, [check("test", "failure")])
    await world.round(pull, "failure")
    await world.wait(4)
    assert "used up (1 of 1)" in (await world.need())["detail"]


@labelled
async def test_a_brief_names_the_fork_that_holds_the_branch(world):
    pull = await world.with_green_pull(state="failure")
    assert "goes to its branch; do not" in await world.brief()
    pull.fork = "user-1/widgets"
    assert "goes to its branch, which is in the fork `user-1/widgets`" in await world.brief()
    pull.fields["head"] = {"sha": pull.sha, "ref": "main", "repo": None}
    brief = await world.brief()
    assert "a fork that has been deleted" in brief and "Push to" not in brief


@labelled
async def test_under_classic_protection_a_pull_request_catches_up_only_once_approved(world):
    world.github.branch().classic_approvals = 1
    pull = await world.with_green_pull(fields={"mergeable_state": "behind"})
    assert await world.rounds() == []
    assert "it needs an approval" in (await world.need())["detail"]
    pull.reviews.append(review("user-2", "APPROVED"))
    await world.wait(4)
    assert await world.rounds() == ["follow-up on PR #101: it is behind its base"]


@labelled
async def test_with_a_token_that_cannot_read_checks_githubs_merge_state_decides(world):
    world.github.rules["check-runs"] = FORBIDDEN
    pull = await world.with_pull()
    await world.wait(14)
    unread = "the token may not read commits/{ref}/check-runs"
    assert (await world.need())["detail"] == f"PR #101 can be merged, but {unread}"
    assert (await world.view())["unknown"][0].startswith(unread)
    pull.fields["mergeable_state"] = "behind"
    await world.wait(4)
    assert await world.take() == 1


@labelled
async def test_a_failed_workflow_that_a_ruleset_may_require_starts_a_round(world):
    world.github.branch().ruleset_checks, world.github.branch().requires_workflows = ["test"], True
    world.github.push(await world.with_pull(), [check("test"), check("policy", "failure")])
    await world.wait(4)
    (row,) = (await world.on("show", 1))["prs"]
    assert (row["failedChecks"][0]["required"], await world.take()) == (None, 1)


@labelled
async def test_a_server_that_lacks_a_field_is_asked_again_without_it(world):
    world.github.lacks = {"issueDependenciesSummary"}
    await world.with_green_pull()
    assert (await world.needs(), (await world.view())["unknown"]) == (CAN_MERGE, [])
    assert world.github.rejected == 1


@labelled
async def test_an_issue_that_is_merged_and_reopened_unseen_comes_back_every_time(world):
    issue = world.issues.add(1, labels=["agent"])
    for number in (101, 102, 103):
        await world.wait(4)
        assert await world.take() == 1
        world.issues.open_pull(issue, number, checks=[check("test")])
        await world.finish()
        await world.wait(4)
        await world.stop()
        world.issues.merge(issue)
        issue.updated_at(world.github.now)
        issue.reopen()
        await world.start()


@labelled
async def test_show_gives_broken_ci_only_for_an_issue_that_it_has_stopped(world):
    world.github.branch().checks = [check("test", "failure")]
    await world.with_pull(1, state="failure")
    world.issues.add(2, labels=["agent"])
    await world.wait(4)
    await world.finish(await world.take())
    stopped, other = await world.on("show", 1), await world.on("show", 2)
    assert (stopped["need"]["kind"], other["nextMove"], other["need"]) == ("ci_broken", "you", None)


@pytest.mark.parametrize("case", ["a link", "a confirming poll", "the checks"])
@labelled
async def test_a_wait_that_ran_out_while_no_daemon_ran_raises_no_need(world, case):
    pull = await world.with_pull(state="queued" if case == "the checks" else "failure")
    while case != "a link" and not (await world.events("manage_pr_update")):
        await world.wait(0.1)
    await world.wait(0.01)
    await world.stop()
    pull.checks = [check("test", "failure")]
    await world.wait(1000)
    await world.start()
    await world.wait(12)
    assert (await world.state(), await world.events("needs_you")) == ("queued", [])


@labelled
async def test_a_restart_keeps_a_need_that_came_by_waiting(world):
    world.issues.add(1, labels=["agent"])
    await world.wait()
    await world.finish(await world.take())
    await world.wait(11)
    await world.restart()
    await world.wait(1)
    assert await world.needs() == [("no_pr", "issue:1")]


@labelled
async def test_a_command_that_is_still_queued_waits_while_its_pr_is_in_the_merge_queue(world):
    world.github.branch().merge_queue = True
    pull = await world.with_green_pull()
    world.issues.comment(world.issues.get(REPO, 1), LOGIN, "/agent add a test")
    await world.wait(3)
    pull.in_queue = True
    await world.wait(3)
    assert (await world.state(), await world.take()) == ("queued", None)
    pull.in_queue = False
    assert (await world.call("queue.next", waitSeconds=4 * world.interval))["entry"]
    assert "/agent add a test" in await world.brief()
