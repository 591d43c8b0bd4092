"""What a release stored opens whole, and the work that it had begun goes on."""

import pytest

from tests.release import pinned, scene
from tests.release.scene import TRACKED
from tests.support.daemon import EVENTS, QUEUE, REPO, refused
from tests.support.github import check
from tests.support.launches import Launch
from tests.support.waiting import until

LATE_EVENTS = ["claim_acquired", "queue_added", "run_state_changed"]
each_release = pytest.mark.parametrize("release", pinned.RELEASES)
each_release_with_tracking = pytest.mark.parametrize("release", pinned.WITH_TRACKING)


def start_without_github(daemon, github, release):
    """GitHub is down, so the stored verdicts stay."""
    github.rules[""] = (503, {}, {})
    return daemon.start(**pinned.at_time_of_writing(release, github))


def put_in_place(daemon, github, release, kind):
    """Give the daemon a release's stores, or restore its backup. Returns what they hold."""
    folder = daemon.state if kind == "stores" else daemon.root / "backup"
    contents = pinned.copy_files(kind, folder, github.url, release)
    pinned.revive_holders(folder)
    if kind == "backup":
        daemon.ok("restore", "backup", program="minerd")
    return contents


@each_release
def test_released_stores_open_whole_and_their_leases_go_on(unstarted, github, release):
    contents = put_in_place(unstarted, github, release, "stores")
    daemon = start_without_github(unstarted, github, release)
    pinned.assert_whole(daemon, contents)
    later = daemon.events(after=contents["events"][-1]["id"])
    assert sorted(event["type"] for event in later) == LATE_EVENTS

    tokens = {entry["identifier"]: entry["token"] for entry in contents["entries"]}
    with refused("claim_held"):
        daemon.on("claim", 10, owner="another")
    daemon.on("queue.renew", 11, token=tokens["issue:11"])
    daemon.on("queue.done", 12, token=tokens["issue:12"])
    taken = daemon.call("queue.claimBatch", globalWip=99, perRepoWip=99, owner="new")["claimed"]
    untracked = {entry["identifier"] for entry in taken if entry["repoFullName"] != TRACKED}
    assert untracked == {"chore", "issue:31"}
    assert min(entry["token"] for entry in taken) > max(filter(None, tokens.values()))

    github.rules.clear()
    github.add(7, checks=[check("tests")]).merge()
    daemon.on("poll", 7)
    until(lambda: "issue:10" in [entry["identifier"] for entry in daemon.entries(status="done")])


@each_release
def test_released_leases_of_processes_that_have_gone_end(unstarted, github, release):
    contents = pinned.copy_files("stores", unstarted.state, github.url, release)
    daemon = start_without_github(unstarted, github, release)
    in_progress = daemon.entries(status="in_progress", repoFullName=REPO)
    assert [entry["owner"] for entry in in_progress] == ["claimless", "owned"]
    active = {claim["id"]: claim for claim in contents["claims"] if claim["status"] == "active"}
    unbound = {id for id, claim in active.items() if claim["owner"] != "bound"}
    assert len(unbound) == len(active) - 2
    until(lambda: {claim["id"] for claim in daemon.claims(status="active")} == unbound)


@each_release
def test_a_released_backup_is_restored_whole(unstarted, github, release):
    contents = put_in_place(unstarted, github, release, "backup")
    for record in contents["claims"] + contents["entries"]:
        del record["token"]  # A restore gives out new ones.
        record.pop("itemToken", None)
    pinned.assert_whole(start_without_github(unstarted, github, release), contents)
    assert len(unstarted.events()) == len(contents["events"])


@pytest.mark.slow
@pytest.mark.parametrize("release", pinned.RELEASES)
@pytest.mark.parametrize("kind", ["stores", "backup"])
def test_doctor_finds_no_fault_in_what_a_release_stored(unstarted, github, release, kind):
    put_in_place(unstarted, github, release, kind)
    daemon = start_without_github(unstarted, github, release)
    assert all(finding["ok"] for finding in daemon.call("doctor")["checks"])


@each_release_with_tracking
def test_each_item_that_could_not_be_served_is_served_once_it_can_be(unstarted, github, release):
    put_in_place(unstarted, github, release, "stores")
    scene.as_recorded(github)
    daemon = unstarted.start(**pinned.at_time_of_writing(release, github), **scene.SETTINGS)
    follow_up = f"issue:{scene.ROUND_QUEUED}"
    # Until the first look at GitHub, only the item that is not an issue is served.
    until(lambda: daemon.take(repoFullName=TRACKED, dryRun=True) != "urgent")
    assert [daemon.take(repoFullName=TRACKED) for _ in range(2)] == [follow_up, "urgent"]
    assert {daemon.take(), daemon.take()} == {"chore", "issue:31"}
    assert daemon.call("queue.next")["entry"] is None

    daemon.on("claim.release", 17, owner="plain")
    assert daemon.take(waitSeconds=20) == "issue:17"
    daemon.call("queue.resume", repoFullName="acme/paused")
    assert daemon.take() == "issue:1"
    for delayed_or_parked in 13, 14, 16:
        daemon.on("queue.requeue", delayed_or_parked)
        assert daemon.take() == f"issue:{delayed_or_parked}"
    github.part(scene.Issues).get(TRACKED, scene.BLOCKER).close()
    assert daemon.take(waitSeconds=20) == f"issue:{scene.HELD}"


@pytest.mark.slow
@each_release_with_tracking
@pytest.mark.parametrize("kind", ["stores", "backup"])
def test_the_round_under_way_finishes_exactly_once(unstarted, github, release, kind):
    put_in_place(unstarted, github, release, kind)
    pull = scene.as_recorded(github)[scene.IN_ROUND]
    options = pinned.at_time_of_writing(release, github) | scene.SETTINGS
    daemon = unstarted.start(**options)
    item = {"repoFullName": TRACKED, "identifier": f"issue:{scene.IN_ROUND}"}

    def attempts():
        return [attempt["result"] for attempt in daemon.call("show", **item)["attempts"]]

    def events(type):
        found = daemon.call("events.read", type=type, repoFullName=TRACKED)["events"]
        payloads = [event["payload"] for event in found]
        return [payload for payload in payloads if payload["identifier"] == item["identifier"]]

    def rounds():
        return sum("note" in payload for payload in events("queue_added"))

    def let_it_poll():
        requests = github.count()
        until(lambda: github.count() > requests + 20)

    let_it_poll()
    assert (attempts(), rounds()) == (["done", None], 1)
    assert "follow-up 1 of 3" in daemon.call("brief", **item)["text"]
    github.push(pull, [check("unit")])
    daemon.call("queue.done", **item, owner="agent")
    until(lambda: events("needs_you"))

    assert daemon.stop() == 0
    daemon.start(**options)
    let_it_poll()
    assert (attempts(), rounds()) == (["done", "done"], 1)
    assert [need["kind"] for need in events("needs_you")] == ["pr_can_merge"]

    github.push(pull, [check("unit", "failure")])
    until(lambda: rounds() == 2)
    assert "follow-up 2 of 3" in daemon.call("brief", **item)["text"]
    assert "Traceback" not in daemon.log


@pytest.mark.parametrize("release", pinned.WITH_LAUNCHES)
@pytest.mark.parametrize("kind", ["stores", "backup"])
def test_released_launches_keep_their_sessions_and_their_spending(unstarted, github, release, kind):
    put_in_place(unstarted, github, release, kind)
    daemon = start_without_github(unstarted, github, release)
    assert "$5.00 was spent" in Launch(daemon, maxCostUsd=5).reply["bound"]["detail"]
    limited = {"repoFullName": REPO, "identifier": f"issue:{scene.AT_LIMIT}"}
    story = daemon.call("show", **limited)
    assert (story["workspace"], story["attempts"][0]["summary"]) == (scene.WORKSPACE, "Half way.")

    daemon.call("queue.requeue", **limited)
    launch = Launch(daemon, {"items": [limited]}, agent="claude", maxIssueCostUsd=4, maxLaunches=2)
    session = launch.reply["session"]
    assert (session["id"], session["failed"]) == ("session-18", False)
    assert (launch.reply["allowanceUsd"], launch.reply["ready"]) == (1, None)
    assert launch.later("usage_limit")["parked"]


@each_release_with_tracking
def test_a_no_pr_need_stands_through_an_upgrade_and_is_not_told_again(unstarted, github, release):
    contents = put_in_place(unstarted, github, release, "stores")
    if release not in pinned.WITH_LAUNCHES:  # Its fixture has none, so a pull request is taken out.
        unstarted.sql(EVENTS, "UPDATE minerd_watches SET issue_number = NULL WHERE pr_number = 103")
        for statement in (
            "UPDATE minerd_needs SET kind = 'no_pr', head = NULL WHERE kind = 'pr_can_merge'",
            f"""UPDATE minerd_followed SET record = json_set(record, '$.seen.closers', json('[]'))
                WHERE issue_number = {scene.CAN_MERGE}""",
        ):
            unstarted.sql(QUEUE, statement)
    daemon = start_without_github(unstarted, github, release)
    # Tracking goes over each issue before its first look.
    until(lambda: all(track["lastError"] for track in daemon.call("track.list")["tracks"]))
    (need,) = (need for need in daemon.call("status")["needsYou"] if need["kind"] == "no_pr")
    assert need["since"] in [stored["since"] for stored in contents["needsYou"]]
    assert daemon.events(type="needs_you", after=contents["events"][-1]["id"]) == []
