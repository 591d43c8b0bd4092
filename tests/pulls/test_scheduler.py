"""The one scheduler for pull requests and issues, and what makes it poll. Time is virtual."""

import asyncio

import anyio
import pytest

from minerd.pulls.scheduler import AT_ONCE, Job, Scheduler
from minerd.stores.events.watches import Pr
from tests.pulls.test_sweep import REST, green, settle
from tests.support import simulation, tracked
from tests.support.daemon import REPO
from tests.support.github import check, comment, review, thread
from tests.support.github.pulls import iso
from tests.support.github.words import Words
from tests.support.simulation import simulated
from tests.support.tracked import INTERVAL, labelled, scenario


@simulated
async def test_a_backlog_starves_no_job_and_a_failure_loses_no_subject(sim):
    done = []

    async def handle(job, subjects):
        await asyncio.sleep(1)
        if subjects == ["issue"] and sim.clock.seconds() < 100:
            raise ValueError("a fault")
        done.extend(subjects)

    async with sim.watcher() as app, anyio.create_task_group() as tasks:
        scheduler = Scheduler(app.github, INTERVAL)
        for job in Job.URGENT_POLL, Job.ROUTINE_ISSUES:
            scheduler.serve(job, handle)
        scheduler.set_due(Job.ROUTINE_ISSUES, "issue", AT_ONCE)
        for number in range(1000):
            scheduler.set_due(Job.URGENT_POLL, number, AT_ONCE)
        tasks.start_soon(scheduler.run)
        await asyncio.sleep(8 * INTERVAL)
        tasks.cancel_scope.cancel()
    assert (done[:3], done.count("issue")) == ([0, 1, 2], 1)


@pytest.mark.slow
@pytest.mark.parametrize("is_followed", [False, True])
def test_words_that_leave_updated_at_alone_still_bring_a_poll(is_followed):
    async def main(sim):
        pull = green(sim, 60)[0]
        pull.fields["updated_at"] = iso(sim.github.now())
        comments = sim.github.part(Words).comments[REPO, 1]

        def now():
            return iso(sim.github.now())

        changes = [
            lambda: pull.reviews.append(review("user-2", "COMMENTED")),
            lambda: pull.threads.append(thread(comment("user-2"))),
            lambda: pull.threads[0]["comments"].append(comment("user-1")),
            lambda: comments.extend([comment("user-2"), comment("user-2")]),
            lambda: setattr(pull, "in_queue", True),
            lambda: setattr(pull, "in_queue", False),
        ]
        async with sim.watcher() as app:
            if is_followed:
                app.pulls.schedule.set_tracked_repos({REPO})
                await app.pulls.watch_list.link(Pr(REPO, 1), 500)
                changes.append(lambda: comments[0].update(edited_at=now()))
            await settle(sim, 60)
            for place, change in enumerate(changes):
                await asyncio.sleep(3 * INTERVAL)
                polls = sim.github.count("/pulls/1/reviews")
                change()
                await asyncio.sleep(1.3 * INTERVAL)
                assert sim.github.count("/pulls/1/reviews") > polls, place

    simulation.run(main, tracked.CachingStandIn)


@simulated
async def test_a_fingerprint_that_a_release_stored_causes_no_poll_but_sees_the_next_review(sim):
    pull = green(sim, 11)[0]
    pull.fields["updated_at"] = iso(sim.github.now())
    pull.reviews.append(review("user-2", "COMMENTED"))
    async with sim.watcher() as app:
        await settle(sim, 11)
        as_released = "UPDATE minerd_watches SET fingerprint = substr(fingerprint, 1, 18)"
        await app.stores.events.write(lambda tx: tx.execute(as_released).rowcount)
    asked = sim.github.count(REST)
    async with sim.watcher():
        await asyncio.sleep(2 * INTERVAL)
        assert sim.github.count(REST) == asked
        pull.reviews.append(review("user-2", "CHANGES_REQUESTED"))
        assert await sim.seconds_until(1, outcome="needs-work") < 35


@simulated
async def test_after_a_restart_the_probes_catch_up_without_their_usual_gaps(sim):
    pulls = green(sim, 101)
    async with sim.watcher():
        await settle(sim, 101)
        await asyncio.sleep(3 * INTERVAL)
    pulls[-1].merge()
    async with sim.watcher():
        assert await sim.seconds_until(101, outcome="merged") < 8


@simulated
async def test_without_graphql_a_change_in_a_long_list_does_not_wait_for_the_rotation(sim):
    pulls = green(sim, 400)
    sim.github.rules["^/graphql"] = 404, {}, {}
    async with sim.watcher():
        await sim.watch(range(1, 401))
        await sim.seconds_until(2, outcome="ready")
        await asyncio.sleep(2 * INTERVAL)
        sim.github.push(pulls[0], [check("test", "failure")])
        pulls[1].merge()
        await asyncio.sleep(1.5 * INTERVAL)
        assert [(await sim.row(n)).outcome for n in (1, 2)] == ["needs-work", "merged"]


async def closed_while_stopped(world, count):
    """Queue some issues and one more, and close all but that one while the daemon is stopped."""
    issues = [world.issues.add(number, labels=["agent"]) for number in range(1, count + 2)]
    await world.call("queue.add", items=[item(issue.number) for issue in issues])
    await world.wait(3)
    await world.stop()
    for issue in issues[:-1]:
        issue.close()


def item(number):
    return {"repoFullName": REPO, "identifier": f"issue:{number}"}


@pytest.mark.slow
@pytest.mark.parametrize("case", [(["agent"], 12), (["agent"], 120), ([], 120)])
@scenario()
async def test_after_a_start_no_agent_gets_an_issue_that_was_closed_meanwhile(world, case):
    labels, count = case
    await world.track(labels=labels)
    await closed_while_stopped(world, count)
    await world.start()
    began = world.sim.clock.seconds()
    taken = await world.call("queue.next", owner="agent", waitSeconds=100)
    assert taken["entry"]["identifier"] == f"issue:{count + 1}"
    assert world.sim.clock.seconds() - began < INTERVAL


@labelled
async def test_a_take_with_no_wait_outlasts_a_quick_first_look(world):
    await closed_while_stopped(world, 2)
    await world.start()
    assert await world.take() == 3


@labelled
async def test_with_github_down_only_a_tracks_issues_wait_and_for_two_intervals(world):
    await closed_while_stopped(world, 0)
    world.github.rules[""] = 503, {}, {}
    await world.start()
    began = world.sim.clock.seconds()
    await world.call("queue.add", repoFullName=REPO, identifier="chore")
    assert (await world.call("queue.next"))["entry"]["identifier"] == "chore"
    assert (await world.call("queue.next"))["reason"] == "first_look"
    assert (await world.call("queue.next", waitSeconds=100))["entry"]["identifier"] == "issue:1"
    assert world.sim.clock.seconds() - began == pytest.approx(2 * INTERVAL, abs=1)
