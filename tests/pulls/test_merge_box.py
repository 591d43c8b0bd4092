"""Rules, reviews and links, from GitHub's replies to the stored verdict. Time is virtual."""

import asyncio

from minerd.pulls.recorder import PollRecorded
from minerd.stores.events import watches
from minerd.stores.events.watches import Pr
from tests.support.daemon import REPO
from tests.support.github import LOGIN, check, comment, review, thread
from tests.support.simulation import simulated

FORBIDDEN = 403, {}, {"message": "Resource not accessible by personal access token"}


def required(verdict):
    return {failed["name"]: failed["required"] for failed in verdict.failed_checks}


@simulated
async def test_both_kinds_of_rule_are_read_once_for_a_branch_even_across_a_restart(sim):
    base = sim.github.branch()
    base.ruleset_checks, base.classic_checks = ["test"], ["e2e"]
    for number in range(1, 9):
        sim.github.add(number, checks=[check("test")])
    sim.github.add(9, checks=[check("test"), check("e2e"), check("lint", "failure")])
    async with sim.watcher():
        await sim.watch(range(1, 9))
        await sim.seconds_until(8, ci_state="pending", missing_checks=["e2e"], reason=None)
    async with sim.watcher():
        optional = await sim.poll(9)
        assert (required(optional), optional.can_merge) == ({"lint": False}, True)
        assert (await sim.facts(9)).failures[0].optional
        assert 250 < await sim.seconds_until(8, reason="missing_checks", waiting_on="ci") < 340
        assert sim.github.count("/branches/main") == 2
        base.classic_checks = []  # GitHub changes its mind, and so the rules are read again.
        assert await sim.seconds_until(8, outcome="ready", missing_checks=[]) < 120


@simulated
async def test_rules_that_cannot_be_read_are_null_and_no_rules_make_nothing_optional(sim):
    sim.github.add(1, checks=[check("lint", "failure")])
    sim.github.rules["/rules/"] = FORBIDDEN
    async with sim.watcher():
        verdict = await sim.poll(1)
        assert (required(verdict), verdict.missing_checks) == ({"lint": None}, None)
        assert not verdict.partial
        sim.github.rules.clear()
        await asyncio.sleep(600)
        assert required(await sim.poll(1)) == {"lint": False}
        assert not (await sim.facts(1)).failures[0].optional


@simulated
async def test_being_behind_or_blocked_stands_while_github_works_it_out_again(sim):
    sim.github.add(1, checks=[check("test")], fields={"mergeable_state": "behind"})
    green = sim.github.add(2, checks=[check("test")])
    sim.github.add(3, checks=[check("test")], fields={"mergeable_state": "blocked"})
    async with sim.watcher():
        for number in (1, 2, 3):
            await sim.poll(number)
            sim.github.pulls[REPO, number].fields = {"mergeable": None}
        assert (await sim.poll(1)).reason == "behind"
        assert (await sim.poll(3)).waiting_on == "reviewer"
        assert ((await sim.poll(2)).can_merge, (await sim.facts(2)).can_merge) == (None, True)
        sim.github.push(green, [check("test")])
        await sim.poll(2)
        assert (await sim.facts(2)).can_merge is None


@simulated
async def test_graphql_says_who_can_push_and_without_it_the_association_has_to_do(sim):
    asks = [review(login, "CHANGES_REQUESTED", "CONTRIBUTOR") for login in ("member", "passer")]
    pull = sim.github.add(1, checks=[check("test")], reviews=asks[1:])
    sim.github.pushers["member"] = True
    sim.github.rules["^/graphql"] = 404, {}, {}
    async with sim.watcher():
        for _ in range(2):
            assert (await sim.poll(1)).reason == "changes_requested"
        assert ((await sim.facts(1)).change_requests, sim.github.count("^/graphql")) == ([], 1)
        sim.github.rules.clear()
        await asyncio.sleep(900)
        assert (await sim.poll(1)).outcome == "ready"
        pull.reviews = asks
        assert (await sim.poll(1)).waiting_on == "author"
        sim.github.push(pull, [check("test")])
        sim.github.rules["^/graphql"] = 503, {}, {}
        verdict = await sim.poll(1)
        assert (verdict.reason, verdict.waiting_on) == ("changes_requested", "reviewer")
        (request,) = (await sim.facts(1)).change_requests
        assert (request.id, request.author, request.answered) == (
            str(asks[0]["id"]),
            "member",
            True,
        )


@simulated
async def test_only_an_unanswered_thread_of_somebody_who_can_push_waits_on_the_author(sim):
    noise = [comment("passer", association="NONE"), comment("lint[bot]"), comment(LOGIN)]
    done = [thread(comment("alice"), resolved=True) for _ in range(120)]
    pull = sim.github.add(1, checks=[check("test")], threads=[*map(thread, noise), *done])
    async with sim.watcher():
        assert (await sim.poll(1)).waiting_on == "maintainer"
        pull.threads.append(talk := thread(comment("alice"), noise[0]))
        assert (await sim.poll(1)).waiting_on == "author"
        (first,) = (await sim.facts(1)).threads
        talk["comments"].append(comment(LOGIN))
        assert (await sim.poll(1)).waiting_on == "maintainer"
        talk["comments"].append(comment("alice"))
        assert (await sim.poll(1)).waiting_on == "author"
        (second,) = (await sim.facts(1)).threads
        assert (second.author, second.id != first.id, second.at > first.at) == ("alice", True, True)


@simulated
async def test_in_the_merge_queue_it_waits_on_nobody(sim):
    sim.github.branch().merge_queue = True
    pull = sim.github.add(1, checks=[check("test")])
    async with sim.watcher():
        assert (await sim.poll(1)).waiting_on == "maintainer"
        pull.in_queue = True
        assert (await sim.poll(1)).waiting_on is None


@simulated
async def test_an_ignored_check_does_not_count(sim):
    sim.github.add(1, checks=[check("test"), check("codecov/patch", "failure")])
    async with sim.watcher(ignore_checks="docs, codecov/*"):
        assert (await sim.poll(1)).outcome == "ready"


@simulated
async def test_a_link_is_announced_confirmed_and_left_as_a_person_set_it(sim):
    sim.github.add(1, checks=[check("test", "failure")])
    news = []
    async with sim.watcher() as app:
        app.stores.events.subscribe(PollRecorded, news.append)
        watch_list = app.pulls.watch_list
        assert await watch_list.link(Pr(REPO, 1), 5)
        await asyncio.sleep(35)
        assert [(one.verdict.issue_number, one.facts.steady) for one in news] == [
            *((5, False), (5, True))
        ]
        app.pulls.watcher.poll_soon(Pr(REPO, 1))
        await asyncio.sleep(2)
        assert news[2].facts.began_at > news[1].facts.began_at > news[2].facts.changed_at
        links = await app.stores.events.read(lambda tx: watches.open_links(tx, REPO.upper(), 5))
        assert links == [(1, "fix/1", REPO)]
        assert not await watch_list.link(Pr(REPO, 1), 6)
        await watch_list.remove([Pr(REPO, 1)], mine=False, everything=False, dry_run=False)
        assert not await watch_list.link(Pr(REPO, 1), 5)


@simulated
async def test_a_closed_pull_request_is_looked_at_for_a_week_in_case_it_is_reopened(sim):
    pulls = [sim.github.add(n, checks=[check("test")], fields={"state": "closed"}) for n in (1, 2)]
    async with sim.watcher():
        await sim.watch([1, 2])
        await sim.seconds_until(2, outcome="closed", watched=False)
        await asyncio.sleep(6 * 86400)
    async with sim.watcher():
        pulls[0].fields.clear()
        assert await sim.seconds_until(1, outcome="ready", watched=True) < 3600
        pulls[0].merge()
        await asyncio.sleep(86400)
        asked = sim.github.count("/pulls/2")
        await asyncio.sleep(86400)
        assert 7 * 24 < sim.github.count("/pulls/2") == asked < 7 * 30


@simulated
async def test_the_background_asks_who_can_push_once_for_each_request(sim):
    pull = sim.github.add(1, checks=[check("test")], reviews=[review("a", "CHANGES_REQUESTED")])
    sim.github.pushers["a"] = False
    async with sim.watcher():
        await sim.watch([1])
        await asyncio.sleep(200)
        assert ((await sim.row(1)).outcome, sim.github.count("^/graphql")) == ("ready", 1)
        sim.github.pushers["a"] = True
        pull.reviews.append(review("a", "CHANGES_REQUESTED"))
        await sim.seconds_until(1, reason="changes_requested", at_most=120)
