"""The GraphQL sweep and the schedule. Time is virtual."""

import asyncio
from unittest import mock

import pytest

from minerd.github.quota import Resource
from minerd.stores.events import watches
from minerd.stores.events.watches import Pr
from tests.support import simulation
from tests.support.daemon import REPO
from tests.support.github import check, comment, review, thread, workflow
from tests.support.simulation import simulated

REST = "^/repos/"


def green(sim, last, first=1):
    return [sim.github.add(n, checks=[check("test")]) for n in range(first, last + 1)]


async def settle(sim, count):
    await sim.watch(range(1, count + 1))
    for number in range(1, count + 1):
        await sim.seconds_until(number, partial=False)
    await asyncio.sleep(5)


@simulated
async def test_ten_pull_requests_need_no_graphql_and_eleven_need_little_rest(sim):
    green(sim, 11)
    async with sim.watcher():
        await settle(sim, 10)
        await asyncio.sleep(100)
        assert sim.github.count("^/graphql") == 0
        await settle(sim, 11)
        await asyncio.sleep(115)
        asked = sim.github.count(REST)
    async with sim.watcher():  # What the sweep has vouched for outlives a restart.
        await asyncio.sleep(150)
        assert sim.github.count(REST) == asked
        await asyncio.sleep(480)
        assert sim.github.count(REST) >= asked + 11 * 5, "a slow round stays, as a net"


@simulated
async def test_every_kind_of_change_brings_a_poll_forward(sim):
    pulls = green(sim, 12)
    pulls[6].threads = [thread(comment("alice"))]
    async with sim.watcher():
        await settle(sim, 12)
        sim.github.push(pulls[0], [check("test", "queued")])
        pulls[1].reviews.append(review("a", "CHANGES_REQUESTED"))
        pulls[2].merge()
        pulls[3].checks[0]["conclusion"] = "failure"
        pulls[4].fields["draft"] = True
        pulls[5].in_queue = True
        await asyncio.sleep(40)
        rows = [await sim.row(number) for number in range(1, 8)]
        assert [(row.outcome, row.waiting_on) for row in rows] == [
            *(("open", "ci"), ("needs-work", "author"), ("merged", None), ("needs-work", "author")),
            *(("open", "author"), ("ready", None), ("ready", "author")),
        ]
        pulls[7].fields["mergeable"] = False
        sim.github.push_to_base()
        assert await sim.seconds_until(8, reason="conflict") < 125
        pulls[6].threads[0]["resolved"] = True
        assert await sim.seconds_until(7, waiting_on="maintainer") < 335


@simulated
async def test_a_job_that_passes_costs_no_poll_until_it_could_change_the_verdict(sim):
    pull = green(sim, 11)[0]
    jobs = [check(f"job {n}", "in_progress") for n in range(4)]
    pull.checks = [*jobs, check("for ever", "in_progress")]
    pull.workflows = [workflow("ci", "in_progress")]
    async with sim.watcher(ignore_checks="for ever"):
        await settle(sim, 11)
        for job in jobs:
            assert sim.github.count("/pulls/1$") == 1
            job.update(status="completed", conclusion="success")
            await asyncio.sleep(60)
        pull.workflows[0].update(
            status="completed", conclusion="success"
        )  # The sweep cannot see it.
        assert await sim.seconds_until(1, outcome="ready") < 35


@simulated
async def test_rest_is_asked_again_if_it_lags_behind_graphql(sim):
    pull = green(sim, 11)[0]
    async with sim.watcher():
        await settle(sim, 11)
        sim.github.rules["/pulls/1$"] = 200, {}, pull.body()
        pull.merge()
        asked = sim.github.count("/pulls/1$")
        while sim.github.count("/pulls/1$") == asked:
            await asyncio.sleep(1)
        sim.github.rules.clear()
        assert await sim.seconds_until(1, outcome="merged") < 35


@simulated
async def test_a_cold_start_names_them_all_and_judges_those_in_trouble_first(sim):
    pulls = green(sim, 250)
    pulls[249].checks = [check("test", "failure")]
    pulls[180].fields["state"] = "closed"
    async with sim.watcher():
        await sim.watch(range(1, 251))
        assert await sim.seconds_until(250, state="open", title="Change 250") < 12
        await asyncio.sleep(12)
        polled = [
            seen.path for seen in sim.github.seen if seen.path.endswith("reviews?per_page=100")
        ]
        assert {path.split("/")[5] for path in polled[:2]} == {"181", "250"}
        waiting = await sim.row(200)
        assert (waiting.state, waiting.title, waiting.outcome) == ("open", "Change 200", None)


@pytest.mark.slow
@pytest.mark.parametrize("graphql", ["works", "is missing"])
def test_150_new_pull_requests_leave_the_first_ten_fresh(graphql):
    async def main(sim):
        pulls = green(sim, 160)
        if graphql == "is missing":
            sim.github.rules["^/graphql"] = 404, {}, {}
        async with sim.watcher():
            await settle(sim, 10)
            await asyncio.sleep(240)
            await sim.watch(range(11, 161))
            await asyncio.sleep(20)
            for pull in pulls[:10]:
                pull.merge()
            await asyncio.sleep(125)
            assert {(await sim.row(n)).outcome for n in range(1, 11)} == {"merged"}
            assert None in {(await sim.row(n)).outcome for n in range(11, 161)}

    simulation.run(main)


LIMITED = {"errors": [{"type": "RATE_LIMITED", "message": "API rate limit exceeded"}]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((404, {}, {}), "has no GraphQL"),
        ((503, {}, b"<html>"), "answered 503"),
        ((200, {}, LIMITED), "slow down"),
        ((200, {}, {"errors": [{"message": "Field 'x' doesn't exist"}]}), "Field 'x'"),
        ((200, {}, {"data": {"nodes": []}}), None),
        ((200, {}, b"<html>sign in"), "not what GitHub's API sends"),
    ],
)
def test_when_graphql_fails_rest_serves_alone_until_it_is_back(reply, words):
    async def main(sim):
        pulls = green(sim, 12)
        async with sim.watcher() as app:
            await settle(sim, 12)
            sim.github.rules["^/graphql"] = reply
            pulls[0].merge()
            assert await sim.seconds_until(1, outcome="merged") < 150
            await asyncio.sleep(60)
            assert not words or words in app.pulls.notices()[0]
            assert sim.github.count("^/graphql") < 15
            sim.github.rules.clear()
            await asyncio.sleep(400)
            assert app.pulls.notices() == []
            pulls[1].merge()
            assert await sim.seconds_until(2, outcome="merged") < 35

    simulation.run(main)


@simulated
async def test_a_null_node_is_left_to_rest_and_spoils_no_other(sim):
    pulls = green(sim, 13)
    async with sim.watcher() as app:
        await sim.watch([99])
        await settle(sim, 13)
        sim.github.hidden.add(pulls[0].node_id)
        for pull in pulls[:2]:
            pull.merge()
        assert await sim.seconds_until(2, outcome="merged") < 35
        assert await sim.seconds_until(1, outcome="merged") < 35
        unknown = await sim.row(99)
        assert (unknown.watched, unknown.state, unknown.last_error[:10]) == (
            True,
            None,
            "github_404",
        )
        assert app.pulls.notices() == []


@simulated
async def test_a_node_that_came_in_part_is_not_believed(sim):
    pulls = green(sim, 11)
    whole = sim.github.execute

    def without_rollups(text, variables):
        answer = whole(text, variables)
        nodes = answer["data"].get("nodes", []) if "ChangeProbes" in text else []
        for place, node in enumerate(nodes):
            node["statusCheckRollup"] = None
            problem = {"message": "failed", "path": ["nodes", place, "statusCheckRollup"]}
            answer.setdefault("errors", []).append(problem)
        return answer

    async with sim.watcher():
        await settle(sim, 11)
        sim.github.execute = without_rollups
        await asyncio.sleep(100)
        pulls[0].checks = [check("test", "failure")]
        assert await sim.seconds_until(1, outcome="needs-work") < 115


@simulated
async def test_a_batch_that_times_out_is_halved(sim):
    pulls = green(sim, 100)
    sim.github.slowness = 7
    async with sim.watcher() as app:
        await sim.watch(range(1, 101))
        assert await sim.seconds_until(100, state="open") < 90
        assert [s.status for s in sim.github.seen if "ChangeProbes" in s.path][:3] == [
            502,
            502,
            200,
        ]
        await sim.seconds_until(1, outcome="ready")
        pulls[0].merge()
        assert await sim.seconds_until(1, outcome="merged") < 150
        assert sim.most_at_once == 1
        assert not any("sweep" in notice for notice in app.pulls.notices())


@simulated
async def test_the_sweep_leaves_a_fifth_of_the_points(sim):
    pulls = green(sim, 11)
    sim.github.quotas["graphql"].used = 3975
    async with sim.watcher() as app:
        await settle(sim, 11)
        await asyncio.sleep(400)
        assert sim.github.quotas["graphql"].used == 3980
        assert "left for your other tools" in app.pulls.notices()[0]
        pulls[0].merge()
        assert await sim.seconds_until(1, outcome="merged") < 120


@simulated
async def test_a_failure_to_read_the_watch_list_is_tried_again(sim):
    green(sim, 1)
    async with sim.watcher():
        await asyncio.sleep(1)
        with mock.patch.object(watches, "facts", side_effect=ValueError("a fault")) as broken:
            await sim.watch([1])
            await asyncio.sleep(3)
        assert broken.call_count > 1
        assert await sim.seconds_until(1, outcome="ready") < 5


@simulated
async def test_the_commit_wakes_the_watcher_though_its_caller_has_gone(sim):
    sim.github.add(1, checks=[check("test")], mine=True)
    async with sim.watcher() as app:
        await asyncio.sleep(1)
        ledger, write = app.stores.events, app.stores.events.write

        def hang_up(function, dry_run=False):
            written = write(function, dry_run)
            call.cancel()
            return written

        with mock.patch.object(ledger, "write", hang_up):
            call = asyncio.create_task(
                app.pulls.watch_list.add(sim.caller, [], None, None, True, False, False)
            )
            await asyncio.wait([call])
        assert call.cancelled()
        assert await sim.seconds_until(1, outcome="ready") < 5


@simulated
async def test_a_poll_that_is_asked_for_goes_ahead_even_if_a_routine_one_was_overdue(sim):
    green(sim, 1)
    async with sim.watcher() as app:
        await settle(sim, 1)
        share = app.github.account.budgets[Resource.CORE].share
        for _ in range(20):  # Something else keeps the burst too low for routine polls.
            share.level = 10
            await asyncio.sleep(10)
        assert sim.github.count("/reviews") == 1
        app.pulls.watcher.poll_soon(Pr(REPO, 1))
        await asyncio.sleep(2)
        assert sim.github.count("/reviews") == 2


@simulated
async def test_a_tracked_issues_pull_request_does_not_slow_down(sim):
    green(sim, 2)
    async with sim.watcher() as app:
        app.pulls.schedule.set_tracked_repos({REPO})
        await app.pulls.watch_list.link(Pr(REPO, 1), 5)
        await settle(sim, 2)
        await asyncio.sleep(450)
    followed, other = (sim.times(f"/pulls/{n}/reviews") for n in (1, 2))
    assert followed[-1] - followed[-2] < 50 < other[-1] - other[-2]
