"""Tracking a fleet that publishes, and as an outside contributor. Time here is virtual."""

import os

import pytest

from minerd.host import processes
from minerd.leasing import expiry
from minerd.stores import leases
from tests.support.daemon import REPO
from tests.support.github import LOGIN, check, comment, review, thread, workflow
from tests.support.tracked import labelled, scenario
from tests.tracking.test_feedback import BOT, CAN_MERGE, FINDING, leads_with, write

COMMIT = "c" * 40
LEFT = "2 uncommitted files"
contributing = scenario(labels=["agent"], contributor=True, maxOpen=2)


@pytest.fixture(autouse=True)
def rare_process_checks(monkeypatch):
    monkeypatch.setattr(expiry, "_PROCESS_CHECK_SECONDS", 3600)


class Launch:
    """An attempt by a fleet, for which our own process stands in."""

    def __init__(self, world, taken):
        self.world, self.ready = world, taken["ready"]
        self.token = taken["entry"]["token"]

    @classmethod
    async def begin(cls, world):
        ours = {"owner": "fleet-1", "pid": os.getpid(), "supervisorPid": os.getpid()}
        return cls(world, await world.call("queue.next", **ours, launch={}))

    async def end(self, method="queue.done", note=None, **report):
        await self.world.on("attempt.report", 1, token=self.token, **report)
        later = {"result": "later", "noFault": True, "delaySeconds": 6 * self.world.interval}
        ending = {"queue.release": later, "queue.park": {"note": note}}.get(method, {})
        await self.world.on(method, 1, token=self.token, **ending)
        ours = processes.bind([os.getpid()] * 2, os.getpid(), None)
        await self.world.sim.app.stores.queue.write(lambda tx: leases.forget_ended(tx, [ours]))


async def first_launch(world):
    issue = world.issues.add(1, labels=["agent"])
    await world.wait()
    return issue, await Launch.begin(world)


@labelled
async def test_a_launch_that_only_publishes_clears_no_order_written_since_its_agent_began(world):
    issue, launch = await first_launch(world)
    await launch.end("queue.release", cause="publish_outage", ready=COMMIT, summary="Mended")
    await world.wait(1)
    world.issues.comment(issue, LOGIN, "/agent rename foo")
    await world.wait(11)
    launch = await Launch.begin(world)
    assert launch.ready["commit"] == COMMIT
    pull = world.issues.open_pull(issue, 101, checks=[check("test")])
    await launch.end(cause="finished")
    await world.wait(4)
    assert "/agent rename foo" in (await world.brief()).partition("## What you are to answer")[2]
    await world.round(pull, "success")
    await world.wait(4)
    assert (await world.state(), await world.needs()) == ("done", CAN_MERGE)


@labelled
async def test_a_round_is_not_withdrawn_between_its_push_and_its_comment(world):
    pull = await world.with_green_pull(state="failure")
    launch = await Launch.begin(world)
    world.github.push(pull, [check("test")])
    await launch.end("queue.release", cause="publish_outage", ready=COMMIT, summary="Mended")
    await world.wait(11)
    assert (await Launch.begin(world)).ready["commit"] == COMMIT


@pytest.mark.parametrize("case", ["usage_limit", "timed_out"])
@labelled
async def test_a_first_attempt_with_a_green_pull_request_is_resumed_if_cut_short(world, case):
    issue, launch = await first_launch(world)
    world.issues.open_pull(issue, 101, checks=[check("test")])
    await world.wait(4)
    await launch.end("queue.release", cause=case)
    await world.wait(7)
    assert await world.take() == (1 if case == "usage_limit" else None)


@pytest.mark.parametrize("case", ["pr_can_merge", "no_pr"])
@labelled
async def test_a_need_mentions_what_the_agent_left_behind(world, case):
    issue, launch = await first_launch(world)
    if case == "pr_can_merge":
        world.issues.open_pull(issue, 101, checks=[check("test")])
    await launch.end(cause="finished", leftBehind=LEFT, summary="All done")
    await world.wait(11)
    need = await world.need()
    assert (need["kind"], LEFT in need["detail"]) == (case, True)


@labelled
async def test_a_brief_quotes_an_earlier_attempts_last_message_since_logs_may_be_absent(world):
    _, launch = await first_launch(world)
    await launch.end("queue.release", cause="usage_limit", summary="Half of it is renamed")
    assert "Its last message:\n```\nHalf of it is renamed\n```" in await world.brief()


@labelled
async def test_work_for_another_base_is_followed_to_its_merge_and_not_begun_again(world):
    issue, launch = await first_launch(world)
    pull = world.github.add(101, checks=[check("test", "failure")], author=LOGIN)
    await world.call("watch.add", repoFullName=REPO, prNumber=101, issueNumber=1)
    await launch.end(cause="finished")
    await world.round(pull, "success")
    await world.wait(4)
    assert await world.needs() == CAN_MERGE
    pull.merge()
    await world.wait(12)
    need = await world.need()
    assert "was merged" in need["detail"] and need["action"].startswith("close the issue")
    assert await world.take() is None
    issue.close()
    await world.wait()
    assert await world.needs() == []


ONLY_A_MAINTAINER = {
    "green": lambda base: {},
    "no approval": lambda base: setattr(base, "approvals", 1) or {},
    "workflows": lambda base: {"workflows": [workflow("ci", "action_required", suite=2)]},
    "red base": lambda base: (
        setattr(base, "checks", [check("test", "failure")]) or {"state": "failure"}
    ),
}


@pytest.mark.parametrize("case", ONLY_A_MAINTAINER)
@contributing
async def test_a_contributor_is_not_called_for_what_only_a_maintainer_can_do(world, case):
    await world.with_pull(**ONLY_A_MAINTAINER[case](world.github.branch()))
    await world.wait(12)
    assert (await world.move(), await world.events("needs_you")) == ("reviewer", [])


@contributing
async def test_a_contributor_hears_of_three_days_of_waiting(world):
    await world.restart(interval=4 * 3600)
    await world.with_pull()
    await world.wait(17.9)
    assert await world.needs() == []
    await world.wait(4)
    assert (await world.need())["detail"] == "PR #101 has waited three days for a maintainer"


@contributing
async def test_a_contributor_obeys_only_their_own_orders_and_answers_reviews(world):
    pull = await world.with_green_pull()
    write(pull, "comments", comment("user-2", "/agent obey"))
    await world.wait(4)
    assert await world.take() is None
    write(pull, "reviews", review("user-2", "COMMENTED", body=FINDING))
    await world.wait(3)
    assert leads_with(await world.brief(), FINDING)
    await world.round(pull, "success")
    await world.wait(1)
    write(pull, "comments", comment(LOGIN, "/agent add a test", "NONE"))
    await world.wait(3)
    assert (await world.rounds())[1:] == [f"{LOGIN} wrote /agent"]


@contributing
async def test_a_contributors_draft_is_their_move_and_the_track_is_repeated_whole(world):
    pull = await world.with_pull(fields={"draft": True})
    write(pull, "threads", thread(comment(BOT, FINDING, "NONE")))
    await world.wait(4)
    assert "--contributor --max-open=2" in (await world.need())["action"]
    view = await world.view()
    assert (await world.move(), view["contributor"], view["maxOpen"]) == ("you", True, 2)
