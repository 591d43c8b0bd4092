"""A repository that a fleet cannot use is tried one item at a time, and a person is told."""

import asyncio
from itertools import pairwise

import pytest

from tests.support.daemon import REPO
from tests.support.fleet import fill, needs, story
from tests.support.launches import Launch
from tests.support.tracked import scenario

WORDS = {"detail": "fatal: Authentication failed", "remedy": "log git in"}
PATIENTLY = {"waitSeconds": 20}


def tried(daemon, **bounds):
    """The next try, once its short wait is over."""
    return Launch(daemon, PATIENTLY, restSeconds=0.01, **bounds)


@pytest.mark.parametrize("cause", ["clone", "check"])
def test_a_lasting_trouble_is_one_need_at_once_and_holds_back_only_fleets_there(daemon, cause):
    fill(daemon, 3)
    Launch(daemon, maxLaunches=1).later(cause, delay=60, **WORDS)
    need = needs(daemon)["repo_unavailable"]
    assert (need["repoFullName"], need["identifier"]) == (REPO, None)
    assert (need["detail"], need["action"]) == tuple(WORDS.values())
    assert story(daemon, 2)["need"] == need
    daemon.restart()
    refused = Launch(daemon)
    assert (refused.reason, refused.reply["bound"]) == ("repo_unavailable", None)
    assert daemon.take(dryRun=True) == "issue:2"
    daemon.on("queue.add", 1, repo="acme/other")
    assert Launch(daemon).entry["repoFullName"] == "acme/other"

    assert daemon.ctl("resume").stdout == f"{REPO} will be tried at once\n"
    trial = Launch(daemon, maxLaunches=1)
    assert (trial.entry["identifier"], Launch(daemon).reason) == ("issue:1", "repo_unavailable")
    trial.report(prepared=True)
    assert needs(daemon) == {} and Launch(daemon).entry
    (event,) = daemon.events(type="needs_you")
    assert event["payload"]["apiBaseUrl"] == trial.entry["apiBaseUrl"]


def test_the_third_failed_fetch_is_a_need_and_those_at_one_time_count_once(daemon):
    fill(daemon, 4)
    for launch in [tried(daemon) for _ in range(4)]:
        launch.later("fetch", **WORDS)
    tried(daemon).later("fetch", **WORDS)
    assert needs(daemon) == {}
    tried(daemon).later("fetch", **WORDS)
    assert list(needs(daemon)) == ["repo_unavailable"]
    assert daemon.entries(status="parked") == []


def test_a_good_fetch_restarts_the_count_of_fetches_but_not_that_of_publishing(daemon):
    fill(daemon, 2)
    for cause in ("fetch", "fetch", "no_issue", "fetch", "no_issue"):
        tried(daemon).report(prepared=cause != "fetch").later(cause)
        assert needs(daemon) == {}
    for _ in range(4):
        tried(daemon).report(prepared=True).later("publish_outage", **WORDS)
    assert [event["payload"]["kind"] for event in daemon.events(type="needs_you")] == [
        "repo_unavailable"
    ]
    tried(daemon).report(prepared=True).end()
    assert needs(daemon) == {}


def test_an_attempt_from_before_a_failed_check_does_not_end_its_need(daemon):
    fill(daemon, 2)
    earlier = Launch(daemon)
    Launch(daemon).later("check", **WORDS)
    earlier.end()
    assert list(needs(daemon)) == ["repo_unavailable"]


def test_the_need_goes_with_the_repositorys_last_unfinished_item(daemon):
    for number in (1, 2):
        daemon.on("queue.add", number, repo="Acme/Widgets")
    Launch(daemon).later("clone", **WORDS)
    daemon.on("queue.remove", 1)
    assert list(needs(daemon)) == ["repo_unavailable"]
    daemon.on("queue.done", 2)
    assert needs(daemon) == {}
    daemon.on("queue.add", 3)
    assert Launch(daemon).entry


@scenario()
async def test_a_waiter_is_served_after_waits_that_double_to_half_an_hour(world):
    await world.on("queue.add", 1)
    times, clock = [], asyncio.get_running_loop().time
    for _ in range(5):
        launch = {"restSeconds": 400}
        taken = await world.call("queue.next", owner="a", launch=launch, waitSeconds=10**4)
        times.append(clock())
        token = taken["entry"]["token"]
        await world.on("attempt.report", 1, token=token, cause="fetch")
        await world.on("queue.release", 1, token=token, noFault=True, delaySeconds=1)
    waits = [later - earlier for earlier, later in pairwise(times)]
    assert waits == pytest.approx([400, 800, 1600, 1800], abs=2)
