"""Whose words send an agent back, and what it is then shown. Time in these tests is virtual."""

import re

import pytest

from tests.support.daemon import REPO
from tests.support.github import LOGIN, check, comment, review, thread
from tests.support.tracked import INTERVAL, labelled, scenario

CAN_MERGE = [("pr_can_merge", "issue:1")]
FINDING = "This deletes user data"
BOT = "coderabbitai[bot]"
DOWN = 503, {}, b"<html>Unavailable</html>"


def write(pull, part, written):
    getattr(pull, part).append(written)
    pull.updated_at()


def leads_with(brief, words):
    """Whether these are the first words that the brief quotes, and it quotes them only once."""
    return re.search(r"```\n(.*?)\n```", brief, re.DOTALL)[1] == words and brief.count(words) == 1


WAYS = {
    "thread": lambda who: ("threads", thread(comment(who, FINDING))),
    "commenting review": lambda who: ("reviews", review(who, "COMMENTED", body=FINDING)),
}


@pytest.mark.parametrize("case", [(way, who) for way in WAYS for who in (LOGIN, "user-2")], ids=str)
@labelled
async def test_the_owners_review_gets_one_round_whose_brief_leads_with_it(world, case):
    way, who = case
    pull = await world.with_green_pull()
    world.issues.get(REPO, 1).body = "The issue's text"
    write(pull, *WAYS[way](who))
    await world.wait(2.5)
    assert (await world.move(), await world.needs()) == ("agent", [])
    assert leads_with(await world.brief(), FINDING)
    await world.round(pull, "success", reply="Fixed")
    await world.wait(6)
    assert (len(await world.rounds()), await world.needs()) == (1, CAN_MERGE)


@pytest.mark.slow
@pytest.mark.parametrize("case", [0, 600, -600, 7200], ids=lambda skew: f"skew {skew}")
@scenario(labels=["agent"], comments=True)
async def test_the_agents_own_words_start_nothing_however_late_they_are_seen(world, case):
    world.github.skew = case
    pull = await world.with_green_pull()
    write(pull, "threads", thread(comment(LOGIN, FINDING)))
    await world.wait(3)
    assert await world.take() == 1
    world.github.rules[""] = DOWN

    def chatter():
        pull.threads[0]["comments"].append(comment(LOGIN, "On it"))
        write(pull, "comments", comment(LOGIN, "Pushed"))
        world.issues.comment(world.issues.get(REPO, 1), LOGIN, "See the PR")

    chatter()
    await world.wait(3)
    await world.restart()
    world.github.push(pull, [check("test")])
    chatter()
    await world.finish()
    await world.wait(2)
    write(pull, "threads", thread(comment(LOGIN, "One more thing")))
    await world.stop()
    await world.wait(30)
    world.github.rules.clear()
    await world.start()
    await world.wait(4)
    assert leads_with(await world.brief(), "One more thing")
    assert (await world.brief()).split("## Open reviews")[0].count("```") == 2
    await world.round(pull, "success", reply="Done")
    await world.wait(8)
    assert (len(await world.rounds()), await world.needs()) == (2, CAN_MERGE)


@pytest.mark.parametrize("case", [0.1, 0.5, 0.9], ids=lambda skew: f"skew {skew}")
@scenario(labels=["agent"], comments=True)
async def test_whole_second_timestamps_at_an_attempts_edges_are_the_agents(world, case):
    def say(text):
        write(pull, "comments", comment(LOGIN, text, created_at=world.issues.now()[:19] + "Z"))

    world.github.skew = case
    pull = await world.with_green_pull(state="failure")
    assert await world.take() == 1
    say("At the start")
    await world.wait(1)
    world.github.push(pull, [check("test")])
    say("At the end")
    await world.finish()
    await world.wait(3 / INTERVAL)
    say(FINDING)
    await world.wait(4)
    assert leads_with(await world.brief(), FINDING)
    assert (await world.brief()).split("## The issue")[0].count("```") == 2


@labelled
async def test_a_command_during_the_first_attempt_gets_a_second_one(world):
    issue = world.issues.add(1, labels=["agent"])
    await world.wait()
    world.issues.comment(issue, LOGIN, "/agent this is in the first brief")
    await world.wait()
    assert await world.take() == 1
    await world.wait(1)
    world.issues.comment(issue, LOGIN, "/agent add a test too")
    pull = world.issues.open_pull(issue, 101, checks=[check("test")])
    await world.finish()
    await world.wait(4)
    assert leads_with(await world.brief(), "/agent add a test too")
    await world.round(pull, "success")
    await world.wait(6)
    assert (await world.state(), await world.needs()) == ("done", CAN_MERGE)


@labelled
async def test_a_plain_comment_is_mentioned_and_starts_a_round_only_if_the_track_says_so(world):
    pull = await world.with_green_pull()
    write(pull, "comments", comment("user-2", "Could this be simpler?"))
    write(pull, "comments", comment("passer", "Me too", "NONE"))
    await world.wait(4)
    need = await world.need()
    assert need["detail"].endswith("but there are comments since the last attempt, by user-2")
    await world.track(labels=["agent"], comments=True)
    await world.wait(2)
    assert await world.rounds() == ["follow-up on PR #101: user-2 commented"]
    assert leads_with(await world.brief(), "Could this be simpler?")


@scenario(labels=["agent"], comments=True)
async def test_a_comment_on_an_issue_with_no_pull_request_can_start_a_round(world):
    issue = world.issues.add(1, labels=["agent"])
    await world.wait()
    await world.finish(await world.take())
    await world.wait(1)
    world.issues.comment(issue, LOGIN, "Use the second option")
    await world.wait()
    assert await world.rounds() == ["follow-up on the issue: user-1 commented"]
    assert leads_with(await world.brief(), "Use the second option")
    await world.finish(await world.take())
    await world.wait(11)
    assert await world.needs() == [("no_pr", "issue:1")]


@labelled
async def test_a_command_on_the_issue_answers_a_parked_question_once(world):
    issue = world.issues.add(1, labels=["agent"])
    world.issues.comment(issue, LOGIN, "/agent from before it was followed")
    await world.wait(0.2)
    for _ in range(2):
        await world.wait()
        assert await world.take() == 1
        await world.on("queue.park", 1, owner="agent", note="Which option?")
        world.issues.comment(issue, "user-2", "Good question")
        world.issues.comment(issue, "passer", "/agent the first", "NONE")
        await world.wait(4)
        assert (await world.move(), await world.needs()) == ("you", [("parked", "issue:1")])
        world.issues.comment(issue, LOGIN, answer := f"Thanks.\n/agent take {len(issue.comments)}")
        await world.wait()
        assert (await world.state(), await world.needs()) == ("queued", [])
        assert answer in (await world.brief()).split("## The issue")[0]


@pytest.mark.parametrize("case", ["comments", "threads"])
@scenario(labels=["agent"], followUps=1)
async def test_a_command_counts_during_an_attempt_and_after_the_rounds_are_used_up(world, case):
    def command(text):
        written = comment(LOGIN, text)
        write(pull, case, thread(written) if case == "threads" else written)

    pull = await world.with_pull(state="failure")
    await world.round(pull, "failure")
    await world.wait(4)
    assert await world.state() == "parked"
    command("/agent try the other library")
    await world.wait(2)
    assert await world.take() == 1
    await world.wait(1)
    command("/agent and add a test")
    await world.wait(4)
    world.github.push(pull, [check("test")])
    await world.finish()
    await world.wait(2)
    assert leads_with(await world.brief(), "/agent and add a test")
    await world.round(pull, "success")
    await world.wait(6)
    assert (await world.state(), await world.needs()) == ("done", CAN_MERGE)


@scenario(labels=["agent"], followUps=0)
async def test_with_no_follow_ups_not_even_a_command_starts_an_agent(world):
    pull = await world.with_green_pull()
    write(pull, "comments", comment(LOGIN, "/agent go"))
    await world.wait(4)
    assert await world.take() is None
    assert "comments since the last attempt" in (await world.need())["detail"]


@labelled
async def test_a_requeue_note_leads_the_brief_until_an_attempt_ends_done(world):
    await world.with_green_pull()
    await world.on("queue.requeue", 1, note="Keep the old name\n```\n# Orders")
    for end in ("queue.release", "queue.done"):
        await world.wait(1)
        assert await world.take() == 1
        first_section = (await world.brief()).split("\n## ")[1]
        assert first_section.startswith("Your instruction")
        assert "> Keep the old name\n> ```\n> # Orders\n" in first_section
        await world.on(end, 1, owner="agent")
    assert "Keep the old name" not in await world.brief()


@labelled
async def test_a_note_is_not_answered_by_a_pull_request_that_was_found_only_after_it(world):
    await world.with_pull()
    await world.on("queue.requeue", 1, note="Keep the old name")
    for _ in range(2):
        assert await world.take() == 1
        await world.wait(4)
        await world.on("queue.release", 1, owner="agent")
        await world.wait(2)
    assert "Keep the old name" in await world.brief()


@pytest.mark.parametrize("case", ["thread", "request"])
@scenario(labels=["agent"], priority=2)
async def test_a_bot_that_blocks_the_merge_is_named_until_it_is_trusted(world, case):
    pull = await world.with_pull(state="failure", fields={"mergeable_state": "blocked"})
    if case == "thread":
        write(pull, "threads", thread(comment(BOT, FINDING, "NONE")))
    else:
        write(pull, "reviews", review(BOT, "CHANGES_REQUESTED", "NONE", body=FINDING))
    await world.wait(3)
    assert FINDING not in await world.brief()
    await world.round(pull, "success")
    await world.wait(4)
    need = await world.need()
    assert (need["kind"], "--trust" in need["detail"]) == ("stalled", True)
    options = f"--label=agent --priority=2 --follow-ups=3 --trust '{BOT}'"
    assert need["action"].endswith(f"minerctl track {REPO} {options}")
    await world.track(labels=["agent"], trust=[BOT])
    await world.wait(2)
    assert leads_with(await world.brief(), FINDING)
    await world.round(pull, "success")
    write(pull, "reviews", review(BOT, "COMMENTED", "NONE", body="A summary"))
    write(pull, "threads", thread(comment("coderabbitai", "I am no bot", "NONE")))
    await world.wait(6)
    assert len(await world.rounds()) == 2


@scenario(labels=["agent"], trust=["claude[bot]"])
async def test_a_trusted_bots_pull_request_is_ours_and_its_replies_are_the_agents(world):
    pull = await world.with_green_pull(author="claude[bot]")
    write(pull, "threads", thread(comment("claude[bot]", "A note", "NONE")))
    await world.wait(4)
    assert await world.needs() == CAN_MERGE


@labelled
async def test_on_a_public_repository_only_githubs_own_bots_are_quoted(world):
    issue = world.issues.add(1, labels=["agent"])
    for bot in ("stranger[bot]", "github-actions[bot]", "copilot-pull-request-reviewer[bot]"):
        world.issues.comment(issue, bot, f"Words of {bot}", "NONE")
    world.issues.comment(issue, "copilot", "Words of a stranger", "NONE")
    world.issues.comment(issue, LOGIN, "Words of a private member", "CONTRIBUTOR")
    brief = await world.brief()
    assert (brief.count("Words of"), "stranger" in brief) == (3, False)
    assert "Left out: 2 comments" in brief


@pytest.mark.parametrize("case", [("MEMBER", False), ("CONTRIBUTOR", True)], ids=str)
@labelled
async def test_without_graphql_a_round_and_its_brief_agree_on_who_can_push(world, case):
    association, can_push = case
    pull = await world.with_green_pull()
    world.github.rules["/graphql"], world.github.pushers["user-2"] = DOWN, can_push
    write(pull, "reviews", review("user-2", "CHANGES_REQUESTED", association, body=FINDING))
    await world.wait(25)
    world.github.rules["/permission"] = DOWN if can_push else None
    assert (bool(await world.rounds()), FINDING in await world.brief()) == (can_push, can_push)


@labelled
async def test_a_request_with_no_text_is_shown_by_its_threads_even_if_they_are_resolved(world):
    pull = await world.with_green_pull()
    request = review("user-2", "CHANGES_REQUESTED")
    its_own = comment("user-2", FINDING, pull_request_review_id=request["id"])
    pull.threads += [thread(written, resolved=True) for written in (its_own, comment(LOGIN, "Old"))]
    write(pull, "reviews", request)
    await world.wait(3)
    brief = await world.brief()
    assert leads_with(brief, FINDING) and "Old" not in brief and "no text by" not in brief


@labelled
async def test_a_thread_is_not_lost_if_graphql_fails_just_when_it_is_written(world):
    await world.sim.watch([world.github.add(number).number for number in range(200, 211)])
    pull = await world.with_green_pull()
    world.github.rules["/graphql Threads"] = DOWN
    write(pull, "threads", thread(comment(LOGIN, FINDING)))
    await world.wait(4)
    assert "its review threads could not be read" in (await world.need())["detail"]
    world.github.rules.clear()
    assert (await world.call("queue.next", waitSeconds=7 * INTERVAL))["entry"]


@labelled
async def test_tracking_again_repeats_no_round_and_starts_one_for_an_unanswered_review(world):
    async def track_again():
        await world.call("track.remove", repoFullName=REPO)
        await world.wait(1)
        await world.track(labels=["agent"])
        await world.wait(4)

    pull = await world.with_green_pull()
    write(pull, "threads", thread(comment("user-2", "A nit")))
    write(pull, "reviews", review("user-2", "CHANGES_REQUESTED", commit_id=pull.sha))
    await world.round(pull, "success", reply="Fixed")
    await world.wait(1)
    write(pull, "comments", comment(LOGIN, "/agent add a test"))
    await world.round(pull, "success")
    await track_again()
    assert await world.take() is None
    write(pull, "threads", thread(comment("user-2", FINDING)))
    await track_again()
    assert leads_with(await world.brief(), FINDING)
    assert await world.take() == 1
