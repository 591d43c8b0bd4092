"""`track --max-open` keeps new issues waiting, and nothing else."""

import asyncio

from tests.support.daemon import REPO
from tests.support.github import check
from tests.support.issues import Issues
from tests.support.launches import COMMIT, Launch
from tests.support.tracked import scenario
from tests.support.waiting import until


@scenario(labels=["agent"], maxOpen=2)
async def test_open_and_running_work_fill_the_limit_and_a_follow_up_goes_on(world):
    pull = await world.with_green_pull(1)
    for number in (2, 3):
        world.issues.add(number, labels=["agent"])
    await world.wait()
    assert (await world.call("status"))["notices"] == []
    assert [await world.take(), await world.take()] == [2, None]
    assert (await world.call("queue.next"))["reason"] == "max_open"
    (notice,) = (await world.call("status"))["notices"]
    assert "--max-open 2 (1 open, 1 on the way)" in notice
    await world.on("queue.requeue", 1)
    assert await world.take() == 1
    await world.finish(1)
    world.github.push(pull, [check("test", "failure")])
    await world.round(pull, "success")
    await world.call("queue.add", repoFullName=REPO, identifier="chore")
    assert (await world.call("queue.next"))["entry"]["identifier"] == "chore"


@scenario(labels=["agent"], maxOpen=1)
async def test_a_waiter_wakes_when_a_pull_request_is_closed_merged_or_unwatched(world):
    issues = [world.issues.add(number, labels=["agent"]) for number in (1, 2, 3, 4)]
    await world.wait()
    assert await world.take() == 1
    for issue in issues[:3]:
        pull = world.issues.open_pull(issue, 100 + issue.number)
        await world.wait(4)
        await world.finish(issue.number)
        waiter = asyncio.create_task(world.call("queue.next", owner="agent", waitSeconds=10**5))
        await world.wait(4)
        assert not waiter.done()
        if issue.number == 1:
            pull.fields["state"] = "closed"
        elif issue.number == 2:
            world.issues.merge(issue)
        else:
            await world.call("watch.remove", repoFullName=REPO, prNumber=pull.number)
        taken = await asyncio.wait_for(waiter, 20 * world.interval)
        assert taken["entry"]["identifier"] == f"issue:{issue.number + 1}"


def test_a_commit_that_awaits_publishing_keeps_its_place_and_is_served(unstarted, github):
    daemon = unstarted.start(GH_TOKEN="test-token")
    for number in (1, 2):
        github.part(Issues).add(number, labels=["agent"])
    track = daemon.ok("track", REPO, "--label", "agent", "--max-open", "1", "--contributor")[
        "track"
    ]
    assert (track["maxOpen"], track["contributor"]) == (1, True)
    until(lambda: len(daemon.entries()) == 2)
    first = Launch(daemon, {"waitSeconds": 20}).report(ready=COMMIT)
    first.later("stopped", delay=60)
    assert Launch(daemon).reason == "max_open"
    other = ({"issue:1", "issue:2"} - {first.entry["identifier"]}).pop()
    daemon.on("queue.add", other, priority=9)
    daemon.on("queue.requeue", first.entry["identifier"])
    assert Launch(daemon).reply["ready"]["commit"] == COMMIT


@scenario(labels=["agent"], maxOpen=1)
async def test_a_waiter_wakes_for_a_pull_request_whose_issue_is_no_longer_followed(world):
    await world.with_green_pull(1)
    world.issues.get(REPO, 1).close("not_planned")
    world.issues.add(2, labels=["agent"])
    await world.wait(20)
    waiter = asyncio.create_task(world.call("queue.next", owner="agent", waitSeconds=10**5))
    await world.wait()
    assert not waiter.done()
    await world.call("watch.remove", repoFullName=REPO, prNumber=101)
    assert (await asyncio.wait_for(waiter, 1))["entry"]["identifier"] == "issue:2"
