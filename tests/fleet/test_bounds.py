"""Spending is bounded, whatever an agent does."""

import asyncio
import os
import sys

import pytest

from minerctl.cli.views.words import seconds_since
from minerd.host import processes
from minerd.host.clock import parse_timestamp
from minerd.leasing import expiry
from minerd.stores import leases
from tests.support.daemon import REPO
from tests.support.fleet import Work, fill, fleets, install, results, story
from tests.support.github import LOGIN
from tests.support.issues import Issues
from tests.support.tracked import labelled, scenario
from tests.support.waiting import until

RELEASE = 'minerctl queue release "$MINERD_REPO" "$MINERD_IDENTIFIER" --token "$MINERD_LEASE_TOKEN"'
HOUR = 3600
SUPERVISOR = {"owner": "fleet-1", "pid": os.getpid(), "supervisorPid": os.getpid()}


@pytest.fixture(autouse=True)
def rare_process_checks(monkeypatch):
    """Our own process holds every lease, and a virtual day of checks on it would take long."""
    monkeypatch.setattr(expiry, "_PROCESS_CHECK_SECONDS", HOUR)


async def attempt(world, seconds=1, method="queue.done", usage=None, ending=(), **bounds):
    """Run one attempt and return its entry, or else the bound or the reason that prevents it."""
    taken = await world.call("queue.next", **SUPERVISOR, launch=bounds)
    if taken["entry"] is None:
        return taken["bound"] or taken["reason"]
    await asyncio.sleep(seconds)
    lease = {key: taken["entry"][key] for key in ("repoFullName", "identifier", "token")}
    await world.call("attempt.report", **lease, usage=usage, summary="No credit.")
    return (await world.call(method, **lease, **dict(ending)))["entry"]


async def agent_exits(world):
    """Our own process stands in for every agent, so the daemon has to be told that it has gone."""
    ours = processes.bind([os.getpid()] * 2, os.getpid(), None)
    await world.sim.app.stores.queue.write(lambda tx: leases.forget_ended(tx, [ours]))


def later(world, seconds, **bounds):
    ending = {"noFault": True, "delaySeconds": 0, "exitCode": 75}
    return attempt(world, seconds, "queue.release", ending=ending, **bounds)


@scenario()
async def test_an_issue_that_always_asks_for_later_is_parked_until_it_is_requeued(world):
    await world.on("queue.add", 1)
    for _ in range(5):
        assert not (await later(world, 4 * 60, probe=True, maxLaunches=3))["parked"]
    for _ in range(2):
        tries = [await later(world, 11 * 60, probe=True, maxLaunches=3) for _ in range(3)]
        assert [entry["parked"] for entry in tries] == [False, False, True]
        (need,) = (await world.call("status"))["needsYou"]
        assert "3 attempts in 24 hours" in need["detail"] and "No credit." in need["detail"]
        await agent_exits(world)
        await world.on("queue.requeue", 1)


@scenario()
async def test_launches_count_however_they_end_but_only_for_a_day_and_for_issues(world):
    for hours, expected in ((0, "done"), (25, "done"), (0, "done"), (0, "parked")):
        await asyncio.sleep(hours * HOUR)
        await world.on("queue.add", 1)
        await attempt(world, maxLaunches=2)
        assert await world.state(1) == expected
    await world.call("queue.add", repoFullName=REPO, identifier="nightly")
    assert [(await later(world, 1, maxLaunches=2))["parked"] for _ in range(4)] == [False] * 4


@pytest.mark.parametrize("case", ["/agent", "queue.requeue", "queue.add"])
@labelled
async def test_an_agent_that_parks_its_item_and_sends_itself_back_clears_no_count(world, case):
    (issue,) = await fill_tracked(world, 1)

    async def launches_until_parked():
        for count in range(10):
            taken = await world.call("queue.next", **SUPERVISOR, launch={"maxLaunches": 3})
            if taken["entry"] is None:
                return count
            if case == "/agent":
                world.issues.comment(issue, LOGIN, "Which one? Answer with\n/agent old, or new")
            await world.on("queue.park", 1, token=taken["entry"]["token"])
            if case != "/agent":
                await world.on(case, 1)
            await world.wait(1)
            await agent_exits(world)
            await world.wait(3)

    assert await launches_until_parked() == 3
    world.issues.comment(issue, LOGIN, "/agent the old one")
    await world.wait(3)
    assert await launches_until_parked() == 3


@pytest.mark.parametrize("case", [{"maxCostUsd": 5}, {"maxTokens": 250}])
@scenario()
async def test_a_budget_covers_24_hours_and_outlasts_a_restart(world, case):
    usage = {"inputTokens": 90, "cachedTokens": 5000, "outputTokens": 10, "costUsd": 2}
    for number in range(1, 6):
        await world.on("queue.add", number)
    for _ in range(3):
        assert (await attempt(world, HOUR, usage=usage, **case))["status"] == "done"
    await world.restart()
    bound = await attempt(world, **case)
    assert bound["kind"] == "budget"
    wait = (parse_timestamp(bound["until"]) - parse_timestamp(bound["since"])) / 1000
    assert wait == pytest.approx(22 * HOUR, abs=5)
    await asyncio.sleep(wait - 60)
    assert (await attempt(world, **case))["kind"] == "budget"
    await asyncio.sleep(65)
    assert (await attempt(world, **case))["status"] == "done"


async def fill_tracked(world, count):
    issues = [world.issues.add(number, labels=["agent"]) for number in range(1, count + 1)]
    await world.wait()
    return issues


@labelled
async def test_finishes_with_no_pull_request_slow_the_fleet_until_one_turns_up(world):
    issues = await fill_tracked(world, 9)
    for _ in range(4):
        await attempt(world, maxWithoutPr=4)
    for wait in (60, 120):
        assert "No credit." in (await attempt(world, maxWithoutPr=4))["detail"]
        await asyncio.sleep(wait - 5)
        assert (await attempt(world, maxWithoutPr=4))["kind"] == "no_pr"
        await asyncio.sleep(6)
        assert (await attempt(world, maxWithoutPr=4))["status"] == "done"
    world.issues.open_pull(issues[5], 106)
    await world.wait(3)
    assert [(await attempt(world, maxWithoutPr=4))["status"] for _ in range(3)] == ["done"] * 3


@scenario(labels=["agent"], followUps=0)
async def test_a_track_without_follow_ups_expects_no_pull_requests(world):
    await fill_tracked(world, 4)
    assert [(await attempt(world, maxWithoutPr=2))["status"] for _ in range(4)] == ["done"] * 4


def test_an_agent_that_prints_an_error_and_exits_0_finishes_only_a_handful(unstarted, github):
    daemon = unstarted.start(GH_TOKEN="test-token")
    for number in range(1, 21):
        github.part(Issues).add(number, labels=["agent"])
    daemon.ok("track", REPO, "--label", "agent")
    until(lambda: len(daemon.entries()) == 20)
    work = Work(daemon, "echo Credit balance is too low", "--jobs=2")
    until(lambda: [fleet["cause"] for fleet in fleets(daemon)] == ["no_pr"])
    assert "no pull request; the agent said: Credit balance" in daemon.ctl("status").stdout
    work.stop()
    assert 5 <= len(daemon.entries(status="done")) <= 6


def test_an_agent_that_gives_its_item_back_without_fault_is_as_if_it_had_exited_75(daemon):
    fill(daemon, 3)
    work = Work(daemon, f"{RELEASE} --no-fault")
    work.await_line(" later ")
    assert until(lambda: fleets(daemon)[0]["cause"]) == "later"
    assert work.stop().count("started") == 1
    assert -seconds_since(story(daemon, 1)["entry"]["notBefore"]) > 30


def test_an_agent_that_gives_its_item_back_as_a_failure_is_as_if_it_had_exited_1(daemon):
    fill(daemon, 20)
    work = Work(daemon, f"{RELEASE} > /dev/null; echo No luck.")
    work.await_line(" failed    ", 3)
    assert until(lambda: fleets(daemon)[0]["detail"]) == "3 attempts in a row failed: No luck."
    assert work.stop().count("started") == 3
    assert (len(daemon.entries(status="delayed")), daemon.entries(status="parked")) == (3, [])


def test_a_long_try_ends_a_rest_only_if_it_is_still_printing(daemon):
    hasty = "import minerd.fleet.breaker as b, minerd.cli as c; b.CONVINCING_PROBE = 0.2; c.main()"
    install(daemon, "minerd", f'exec {sys.executable} -c "{hasty}" "$@"')
    fill(daemon, 1)
    script = """case $MINERD_ATTEMPT in
        1) exit 75;;
        2) echo starting; sleep 100;;
        3) while [ -e bin ]; do echo working; sleep 0.05; done;;
    esac"""
    work = Work(daemon, script, "--rest=0.05", "--max-silence=0.8")
    work.await_line("the rest is over")
    assert results(daemon, 1) == ["later", "timed_out", None]
    assert "no fault: it printed nothing for 0.8s" in work.output
    (agent,) = fleets(daemon)[0]["agents"]
    until(lambda: fleets(daemon)[0]["agents"][0]["lastOutputAt"] > agent["lastOutputAt"])
    work.stop()


def test_a_fleet_drains_when_its_time_is_up(daemon):
    fill(daemon, 2)
    work = Work(
        daemon, "while [ -e bin ] && ! grep -q draining *.out; do sleep 0.02; done", "--for=1"
    )
    assert "the time of --for is up" in work.finished()
    assert (results(daemon, 1), results(daemon, 2)) == (["done"], [])
