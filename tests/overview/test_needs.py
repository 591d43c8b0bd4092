"""What `status` says of each need, and in which order."""

import pytest

from minerctl import refs
from minerd.stores.queue import needs
from minerd.stores.queue.needs import Kind, Subject
from minerd.stores.queue.queue_items import Key
from tests.release import pinned
from tests.support.daemon import REPO
from tests.support.embedded import URL, embedded
from tests.support.github import check
from tests.support.tracked import labelled
from tests.support.waiting import until


@pytest.fixture
async def minerd(root):
    async with embedded(root / "state", max_failures=1) as running:
        yield running


async def put(minerd, subject, kind, **parts):
    await minerd.app.stores.queue.write(lambda tx: needs.put(tx, subject, kind, "why", **parts))


async def listed(minerd):
    return (await minerd.call("status"))["needsYou"]


@pytest.mark.anyio
async def test_a_question_is_among_the_first_fifty_however_many_failures_are_older(minerd):
    await put(minerd, Key(REPO, URL, "issue:101"), Kind.PR_CAN_MERGE)
    await put(minerd, Key(REPO, URL, "issue:102"), Kind.STALLED)

    async def fail(number):
        item = {"repoFullName": REPO, "identifier": f"issue:{number}"}
        await minerd.call("queue.add", **item)
        await minerd.call("queue.next", owner="agent")
        await minerd.call("queue.release", **item, owner="agent")

    await fail(1)
    assert [need["kind"] for need in await listed(minerd)] == ["parked", "stalled", "pr_can_merge"]
    for number in range(2, 52):
        await fail(number)
    asking = {"repoFullName": REPO, "identifier": "port it; now"}
    await minerd.call("queue.add", **asking)
    await minerd.call("queue.park", **asking, note="failed to guess: which database?")
    await put(minerd, Subject.fleet("night"), Kind.AGENT_UNAVAILABLE)

    fleet, question, failure, *_ = await listed(minerd)
    assert (fleet["kind"], fleet["url"]) == ("agent_unavailable", None)
    assert question["action"] == f"minerctl queue requeue {REPO} 'port it; now' --note '...'"
    assert f"minerctl logs {REPO}#1," in failure["action"]
    assert failure["url"] == f"{URL}/{REPO}/issues/1"


@pytest.mark.anyio
async def test_broken_ci_stands_beside_a_repositorys_github_entry(minerd):
    await put(minerd, Subject.github(REPO), Kind.GITHUB)
    await put(minerd, Subject.ci(REPO, URL), Kind.CI_BROKEN, pr_number=7, action="pay the bill")
    found = {need["kind"]: (need["url"], need["action"]) for need in await listed(minerd)}
    assert found == {
        "github": (f"{URL}/{REPO}", "minerctl doctor"),
        "ci_broken": (f"{URL}/{REPO}/pull/7", "pay the bill"),
    }


@pytest.mark.anyio
async def test_every_kind_has_an_action_that_names_another_github(minerd):
    for number, kind in enumerate(Kind, 1):
        await put(minerd, Key(REPO, "https://ghe.example/api/v3", f"issue:{number}"), kind)
    actions = {need["kind"]: need["action"] for need in await listed(minerd)}
    assert actions.keys() == set(Kind)
    assert "--api-base-url https://ghe.example/api/v3" in actions["stalled"]


@labelled
async def test_a_mergeable_pull_request_has_its_issues_title(world):
    await world.with_pull(1)
    await world.wait(4)
    (need,) = (await world.call("status"))["needsYou"]
    assert (need["kind"], need["title"]) == ("pr_can_merge", (await world.entry())["title"])
    assert need["title"]


@labelled
async def test_show_gives_the_repositorys_need_to_an_issue_that_broken_ci_has_stopped(world):
    world.github.branch(REPO).checks = [check("test", "failure")]
    await world.with_green_pull(state="failure")
    world.issues.add(2, labels=["agent"])
    await world.wait()
    stopped, queued = await world.on("show", 1), await world.on("show", 2)
    assert (stopped["nextMove"], stopped["need"]["kind"]) == ("you", "ci_broken")
    assert (queued["nextMove"], queued["need"]) == ("agent", None)


def test_a_need_that_a_release_stored_gains_its_pull_request(unstarted, github):
    pinned.copy_files("stores", unstarted.state, github.url, "0.2.0")
    github.rules[""] = (503, {}, {})
    daemon = unstarted.start(**pinned.at_time_of_writing("0.2.0", github))
    question, failure, mergeable = daemon.call("status")["needsYou"]
    assert (question["detail"], question["prNumber"]) == ("which database?", None)
    assert "logs" in failure["action"]
    assert (mergeable["prNumber"], mergeable["url"]) == (103, f"{github.url}/acme/gears/pull/103")
    assert mergeable["title"]
    # Tracking goes over each issue before its first look, and must leave the need as it is.
    until(lambda: all(track["lastError"] for track in daemon.call("track.list")["tracks"]))
    assert daemon.call("status")["needsYou"][-1] == mergeable


@pytest.mark.parametrize(
    ("api", "web"),
    [
        ("https://api.github.com", "https://github.com"),
        ("https://api.acme.ghe.com/", "https://acme.ghe.com"),
        ("https://api.example.org/api/v3", "https://api.example.org"),
    ],
)
def test_each_kind_of_github_has_its_web_site(api, web):
    assert refs.web_url(api) == web
