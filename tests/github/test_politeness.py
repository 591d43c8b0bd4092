"""Quota, the token, and replies that are broken or too large. Time is virtual."""

import asyncio
import json
import os
from itertools import pairwise
from unittest import mock

import pytest

from minerd.github import fetch, health, token
from minerd.github.slots import Priority
from minerd.github.token import TokenFinder
from tests.support.daemon import refused
from tests.support.github import check, review
from tests.support.simulation import URL, simulated

ANONYMOUS_LIMITS = {"x-ratelimit-limit": "60", "x-ratelimit-remaining": "0"}
BAD_TOKEN = 401, ANONYMOUS_LIMITS, {"message": "Bad credentials"}


async def watch_mine(sim):
    return await sim.app.pulls.watch_list.add(sim.caller, [], None, None, True, False, False)


@simulated
async def test_a_stray_401_is_tried_again_after_two_seconds(sim):
    sim.github.add(1, checks=[check("test")])
    replies = [BAD_TOKEN]
    sim.github.rules[""] = lambda: replies and replies.pop()
    async with sim.watcher() as app:
        await sim.watch([1])
        await asyncio.sleep(1)
        assert "refused the token from GH_TOKEN" in app.pulls.notices()[0]
        await sim.seconds_until(1, outcome="ready")
        assert sim.times()[1] - sim.times()[0] == pytest.approx(2.2, abs=0.1)
        assert (app.pulls.notices(), app.github.outage) == ([], None)


@simulated
async def test_a_bad_token_is_tried_ever_more_slowly_but_a_person_always_tries(sim):
    for number in range(1, 9):
        sim.github.add(number, checks=[check("test")])
    sim.github.rules[""] = BAD_TOKEN
    async with sim.watcher() as app:
        await sim.watch(range(1, 9))
        await asyncio.sleep(3000)
        gaps = [round(later - earlier) for earlier, later in pairwise(sim.times())]
        assert gaps == [2, 4, 8, 16, 32, 64, 128, 256, 512, 900, 900]
        assert sim.clock.now() - app.github.outage.since > 2990_000
        with refused("github_401", "GH_TOKEN"):
            await sim.poll(1)
        assert not (await health.examine(app.github))[0].ok
        assert len(sim.times()) == len(gaps) + 3
        sim.github.rules.clear()
        os.environ["GH_TOKEN"] = "another"
        assert await sim.seconds_until(8, outcome="ready") < 15


@simulated
async def test_quota_belongs_to_an_identity_even_across_a_restart(sim):
    sim.github.add(1, checks=[check("test")])
    sim.github.anonymous.limit = 3
    with mock.patch.dict(os.environ, GH_TOKEN="", PATH=""):
        for _ in range(2):
            async with sim.watcher():
                with refused("rate_limited"):
                    await sim.poll(1)
    assert len(sim.github.seen) == 3
    async with sim.watcher():
        assert (await sim.poll(1)).outcome == "ready"


@simulated
async def test_only_search_waits_for_its_own_limit_and_a_cut_off_search_says_so(sim):
    for number in range(1, 1003):
        sim.github.add(number, checks=[check("test")], mine=True)
    sim.github.rules["^/graphql"] = 404, {}, {}
    async with sim.watcher(poll_interval="3s") as app:
        sim.github.quotas["search"].limit = 10
        assert (await watch_mine(sim)).count == 1000
        assert "more open pull requests than the 1,000" in app.pulls.notices()[-1]
        with refused("rate_limited", "searching is paused"):
            await watch_mine(sim)
        assert (await sim.poll(1002)).outcome == "ready"
        await asyncio.sleep(35)
        assert "searching is paused" in app.pulls.notices()[-1]
        assert (await sim.row(5)).outcome == "ready"


@simulated
async def test_the_background_keeps_to_one_request_at_a_time_and_a_minutes_worth_of_time(sim):
    async def ask(session):
        for _ in range(40):
            await session.get(f"{URL}/rate_limit")

    for _ in range(2):  # A restart forgets none of it.
        async with sim.watcher() as app:
            await asyncio.gather(*(ask(app.github.session(Priority.URGENT)) for _ in range(5)))
    times = sim.times()
    assert sim.most_at_once == 1
    assert 250 < max(sum(at <= other < at + 60 for other in times) for at in times) <= 55 / 0.2


@pytest.mark.anyio
async def test_when_gh_fails_or_hangs_its_last_token_stays(root, monkeypatch):
    for name in ("_GH_TRUSTED_SECONDS", "_GH_FAILED_SECONDS"):
        monkeypatch.setattr(token, name, 0)
    finder, found = TokenFinder(URL), []
    for script in ("exit 1", "echo first", "exit 4", "exec sleep 30", "echo second"):
        monkeypatch.setattr(token, "_GH_TIMEOUT_SECONDS", 0.05 if "sleep" in script else 30)
        (root / "bin/gh").write_text(f"#!/bin/sh\n{script}\n")
        found.append(((await finder.find()).value, (finder.warning or "").partition(";")[0]))
    assert found == [
        (None, ""),
        ("first", ""),
        ("first", "`gh auth token` failed with exit code 4, so its last token stays in use"),
        ("first", "`gh auth token` did not answer within 0.05s, so its last token stays in use"),
        ("second", ""),
    ]


@simulated
async def test_a_broken_field_spoils_only_itself(sim):
    checks = [check("lint", "failure") | {"name": None}, check("b") | {"app": 7, "status": None}]
    pull = sim.github.add(1, checks=checks, reviews=[review("a", "APPROVED") | {"user": []}])
    body = json.dumps(pull.body() | {"title": "caf@ \ud83d", "draft": "no", "html_url": 5})
    sim.github.rules["/pulls/1$"] = 200, {}, body.encode().replace(b"@", b"\xe9")
    async with sim.watcher():
        verdict = await sim.poll(1)
    assert (verdict.title, verdict.url, verdict.branch) == ("caf\ufffd ?", None, "fix/1")
    assert [failed["name"] for failed in verdict.failed_checks] == ["unnamed check"]
    assert not verdict.partial


@simulated
async def test_it_is_never_green_on_part_of_a_list(sim):
    checks = [check(f"c{n}") for n in range(120)]
    pull = sim.github.add(1, checks=[*checks, check("last", "failure")])
    sim.github.links = False
    async with sim.watcher():
        assert (await sim.poll(1)).failed_checks[0]["name"] == "last"
        pull.checks = checks
        pull.reviews = [review("a", "COMMENTED")] * 100 + [review("a", "CHANGES_REQUESTED")]
        assert (await sim.poll(1)).reason == "changes_requested"
        pull.reviews = []
        sim.github.rules["check-runs"] = 200, {}, {"total_count": 121, "check_runs": checks[:100]}
        verdict = await sim.poll(1)
        assert (verdict.ci_state, verdict.outcome, verdict.reason) == ("pending", "open", "partial")


@simulated
async def test_a_poll_stops_at_32_mib(sim):
    sim.github.add(1)
    pages = iter(range(2, 1000))
    page = json.dumps({"check_runs": [check("c") | {"output": "x" * 4_000_000}]}).encode()

    def another():
        return 200, {"link": f'<{URL}/check-runs?page={next(pages)}>; rel="next"'}, page

    sim.github.rules["check-runs"] = another
    async with sim.watcher():
        with refused("github_unreachable", "over 32 MiB"):
            await sim.poll(1)
    assert sim.github.count("check-runs") == 9


@simulated
async def test_a_list_that_the_token_may_not_read_is_left_alone_for_a_while(sim):
    for number in (1, 2):
        sim.github.add(number, checks=[check("test")])
    async with sim.watcher():
        await sim.watch([1])
        await sim.seconds_until(1, outcome="ready")
        sim.github.rules[""] = 403, {}, {}  # An outage of the whole is no list's refusal.
        await sim.seconds_until(1, last_error="github_403: GitHub answered 403; " + REMEDY)
        sim.github.rules = {"check-runs": (403, {}, {})}
        asked = sim.github.count("check-runs")
        for number in (1, 2, 1):
            assert (await sim.poll(number)).partial
        assert sim.github.count("check-runs") == asked + 1
        sim.github.rules.clear()
        assert 700 < await sim.seconds_until(1, partial=False) < 1100


REMEDY = "check the token's permissions, and any single sign-on"


@simulated
async def test_a_retired_version_and_an_apps_token_are_named(sim):
    async with sim.watcher() as app:
        sim.github.rules = {
            "/user": (403, {}, {"message": "Resource not accessible by integration"})
        }
        with refused("github_403", "this is an app's"):
            await watch_mine(sim)
        sim.github.rules = {"": (410, {}, {"message": "Gone"})}
        with refused("github_410", "version 2022-11-28 of its API.*upgrade minerd"):
            await sim.poll(1)
        assert "upgrade minerd" in app.pulls.notices()[0]
        assert "upgrade minerd" in (await health.examine(app.github))[1].detail


@simulated
async def test_pages_kept_with_fewer_fields_are_read_again(sim):
    sim.github.add(1, checks=[check("test")])
    async with sim.watcher():
        with mock.patch.object(fetch, "_PAGES_VERSION", 1):
            await sim.poll(1)
        used = sim.github.used
        await sim.poll(1)
        assert sim.github.used == used + 5


@simulated
async def test_a_raised_limit_gives_a_larger_burst_and_no_wait(sim):
    sim.github.quotas["core"].limit = 100_000
    async with sim.watcher() as app:
        await app.github.session(Priority.ROUTINE).get(f"{URL}/user")
        assert app.github.delay(Priority.ROUTINE) <= 0
