"""Attempts and their story, parking, pausing, and what needs a person."""

import os
from pathlib import Path

from tests.release import pinned
from tests.support.daemon import QUEUE, REPO, refused
from tests.support.model import timestamp
from tests.support.waiting import until

STOPPED = {"noFault": True, "result": "stopped"}


def show(daemon, identifier="issue:1", repo=REPO):
    return daemon.call("show", repoFullName=repo, identifier=identifier)


def needs(daemon, **filters):
    found = daemon.call("status", **filters)["needsYou"]
    return [(need["kind"], need["identifier"], need["detail"]) for need in found]


def told(daemon):
    return [event["payload"]["identifier"] for event in daemon.events(type="needs_you")]


def test_show_tells_how_each_attempt_ended(forked):
    daemon = forked.start(MINERD_MAX_FAILURES=9)
    daemon.on("queue.add", 1)
    daemon.on("queue.add", 1, "acme/other", priority=0)
    endings = [
        ("queue.release", {"exitCode": 3, "note": 'it "broke"\n'}, "failed"),
        ("queue.release", {"result": "timed_out", "exitCode": -15}, "timed_out"),
        ("queue.release", {"noFault": True, "exitCode": 75}, "later"),
        ("queue.release", STOPPED, "stopped"),
        ("queue.park", {"note": "which API?"}, "parked"),
        (None, {}, "expired"),
        ("queue.done", {"exitCode": 0, "note": "merged"}, "done"),
    ]
    expected = []
    for number, (method, how, result) in enumerate(endings, 1):
        taken = daemon.call("queue.next", owner=f"w{number}", log=True, repoFullName=REPO)
        assert taken["attempt"] == number
        running = show(daemon)["attempts"][-1]
        assert (running["result"], running["endedAt"], running["log"]) == (None, None, taken["log"])
        daemon.on(method, 1, owner=f"w{number}", **how) if method else daemon.let_pass(1800)
        daemon.on("queue.add", 1, ifNew=result != "parked")
        expected.append([number, f"w{number}", result, how.get("exitCode"), how.get("note")])
    story = show(daemon.restart(), repo=REPO.upper())
    keys = ("number", "owner", "result", "exitCode", "note")
    assert [[attempt[key] for key in keys] for attempt in story["attempts"]] == expected
    assert all(attempt["startedAt"] <= attempt["endedAt"] for attempt in story["attempts"])
    assert len({attempt["log"] for attempt in story["attempts"]}) == len(endings)
    assert (story["entry"]["status"], story["claim"]["status"]) == ("done", "released")
    assert (story["events"], story["more"]) == (daemon.events(repo=REPO), False)
    ended = [event["payload"] for event in story["events"] if "result" in event["payload"]]
    assert [[p["result"], p.get("exitCode"), p.get("note")] for p in ended] == [
        attempt[2:] for attempt in expected
    ]
    nothing = {"entry": None, "claim": None, "prs": [], "attempts": [], "events": [], "more": False}
    nothing |= {"identifier": "issue:2", "need": None, "nextMove": None, "heldBy": []}
    assert show(daemon, "issue:2") == nothing | {"workspace": None, "resumeCommand": None}


def test_no_identifier_or_event_steers_a_logs_name(daemon):
    name = "../../x\n/etc/passwd"
    daemon.on("queue.add", name)
    log = Path(daemon.call("queue.next", log=True)["log"])
    assert log.resolve().parent.parent == daemon.state / "logs"
    daemon.on("queue.remove", name)
    assert show(daemon, name)["attempts"][0]["result"] == "stopped"
    forged = {"identifier": name, "log": "../../../etc/passwd", "attempt": 1, "owner": []}
    for _ in range(200):
        daemon.call("events.append", type="queue_taken", repoFullName=REPO, payload=forged)
    story = show(daemon, name)
    assert [attempt["log"] for attempt in story["attempts"]] == [str(log)] + [None] * 200
    assert [attempt["number"] for attempt in story["attempts"]] == list(range(1, 202))
    assert (len(story["events"]), story["more"]) == (200, True)


def test_a_stop_is_a_fault_from_the_third_in_a_row(forked):
    daemon = forked.start(MINERD_MAX_FAILURES=3)
    daemon.on("queue.add", 1)

    def failures_after(*endings):
        for how in endings:
            assert daemon.take() == "issue:1"
            daemon.on("queue.release", 1, **how) if how else daemon.let_pass(1800)
        return daemon.sql(QUEUE, "SELECT consecutive_failures FROM miner_portfolio_queue")[0][0]

    assert failures_after(STOPPED, STOPPED, {"noFault": True}, STOPPED, STOPPED) == 0
    assert failures_after(None, STOPPED, STOPPED | {"force": True}, STOPPED) == 1
    daemon.restart()
    assert failures_after(STOPPED) == 2
    assert failures_after(STOPPED) == 3
    assert needs(daemon) == [("parked", "issue:1", "failed 3 times in a row; last: it was stopped")]


def test_a_parked_item_needs_a_person_once_and_until_it_is_dealt_with(forked):
    daemon = forked.start()
    for number in range(1, 5):
        daemon.on("queue.add", number)
    daemon.take(owner="a")
    with refused("lease_lost"):
        daemon.on("queue.park", 1, owner="b")
    for number in range(1, 5):
        daemon.on("queue.park", number, force=True, note="why?")
    assert daemon.claims(status="active") == []
    daemon.on("queue.park", 1, note="which API?")
    daemon.on("queue.park", 1)
    daemon.on("queue.add", 1, ifNew=True, priority=5)
    assert [e["note"] for e in daemon.entries(status="parked")] == ["which API?", *["why?"] * 3]
    assert needs(daemon.restart())[0] == ("parked", "issue:1", "which API?")
    assert needs(daemon, repoFullName="acme/other") == []
    daemon.on("queue.requeue", 2)
    daemon.on("queue.remove", 3)
    daemon.on("queue.done", 4)
    assert len(needs(daemon)) == 1
    assert told(daemon) == [f"issue:{number}" for number in range(1, 5)]
    daemon.on("queue.park", 2)
    assert told(daemon)[4:] == ["issue:2"]


def test_what_was_parked_before_an_upgrade_is_listed_but_not_told(forked, github):
    entries = pinned.copy_files("stores", forked.state, github.url)["entries"]
    forked.set_clock(round(pinned.load("contents")["writtenAt"] * 1000))
    daemon = forked.start(MINERD_MAX_FAILURES=99)
    (parked,) = [entry["identifier"] for entry in entries if entry["parked"]]
    assert [need[:2] for need in needs(daemon.restart())] == [("parked", parked)]
    assert told(daemon) == []


def test_more_parked_items_than_a_page_are_counted_and_requeued(forked):
    daemon = forked.start(MINERD_MAX_FAILURES=1)
    items = [{"repoFullName": REPO, "identifier": f"i{n}"} for n in range(1001)]
    daemon.call("queue.add", items=[*items, {"repoFullName": "x/y", "identifier": "other"}])
    for _ in range(2):
        daemon.call("queue.claimBatch", globalWip=2000, perRepoWip=2000)
    daemon.let_pass(1800)
    status, board = daemon.call("status"), daemon.call("queue.dashboard")
    assert (len(status["needsYou"]), status["needsYouCount"]) == (50, 1002)
    assert [totals["parked"] for totals in (board, *board["repos"])] == [1002, 1001, 1]
    for dry_run in (True, False):
        result = daemon.call("queue.requeue", parked=True, repoFullName=REPO, dryRun=dry_run)
        assert (result["requeued"], len(result["entries"])) == (1001, 1000)
    assert needs(daemon) == [("parked", "other", "failed once; last: its lease ran out")]


def test_a_lists_result_counts_what_was_added_changed_and_left(daemon):
    for name in "abc":
        daemon.on("queue.add", name)
    daemon.on("queue.done", "a")
    items = [{"repoFullName": REPO, "identifier": name} for name in "abcdd"]
    items[1]["priority"] = 4
    for if_new, counts in ((False, [1, 2, 2]), (True, [1, 0, 4])):
        result = daemon.call("queue.add", items=items, ifNew=if_new, dryRun=not if_new)
        assert [result[key] for key in ("added", "changed", "unchanged")] == counts
    assert [(e["status"], e["priority"]) for e in daemon.entries()][:2] == [
        ("done", 0),
        ("queued", 0),
    ]


def test_pauses_survive_a_kill_and_end_each_by_itself(forked):
    daemon = forked.start()
    daemon.on("queue.add", 1)
    daemon.on("queue.add", 2, "acme/other")
    everything = daemon.call("queue.pause", note="upgrading")["pause"]
    timed = daemon.call("queue.pause", repoFullName=REPO.upper(), forSeconds=600)["pause"]
    assert timed["until"] == timestamp(daemon.now + 600_000)
    daemon.kill()
    assert daemon.start().call("status")["pauses"] == [everything, timed]
    daemon.on("queue.add", 3, "acme/new")
    assert daemon.take() == daemon.take(repoFullName="acme/new") == "paused"
    assert daemon.on("claim", 9)["acquired"]
    waiters = daemon.start_waiters(QUEUE, "queue.next", "abc")
    resumed = daemon.call("queue.resume")
    assert (resumed["resumed"], resumed["pauses"], resumed["fleets"]) == ([everything], [timed], [])
    served = [waiters[owner].read()["result"]["entry"]["identifier"] for owner in "ab"]
    assert served == ["issue:2", "issue:3"]
    daemon.let_pass(599)
    assert daemon.take() == "paused"
    daemon.let_pass(1)
    assert waiters["c"].read()["result"]["entry"]["identifier"] == "issue:1"
    assert daemon.call("status")["pauses"] == []


def test_a_pause_ends_on_time_with_nobody_asking(daemon):
    daemon.on("queue.add", 1)
    daemon.call("queue.pause", forSeconds=0.2)
    assert daemon.take(waitSeconds=20) == "issue:1"


def test_setting_the_clock_ends_no_pause_and_no_delay(unstarted):
    daemon = unstarted.start(fault="movable_clock")
    daemon.on("queue.add", 1)
    daemon.take()
    daemon.on("queue.release", 1, delaySeconds=600)
    daemon.call("queue.pause", forSeconds=600)
    (daemon.root / "clock").symlink_to("86400")
    assert daemon.take() == "paused"
    daemon.call("queue.resume")
    assert daemon.take() == "delayed"


def test_pause_can_wait_until_nothing_there_is_in_progress(forked):
    daemon = forked.start()
    for number, repo in ((1, REPO), (2, REPO), (3, "acme/other")):
        daemon.on("queue.add", number, repo)
        daemon.take()
    with refused("wait_timeout", "2 still in progress"):
        daemon.call("queue.pause", repoFullName=REPO, waitSeconds=0.01)
    cut_off = daemon.raw().send("queue.pause", note="all", waitSeconds=600)
    until(lambda: len(daemon.call("status")["pauses"]) == 2)
    daemon.restart()
    assert cut_off.read()["error"]["data"]["kind"] == "daemon_unreachable"
    draining = daemon.raw().send("queue.pause", "drained", repoFullName=REPO, waitSeconds=600)
    daemon.on("queue.renew", 1)
    daemon.on("queue.done", 1)
    assert draining.send("ping", "ping").read()["id"] == "ping"
    daemon.on("queue.release", 2)
    assert draining.read()["result"]["inProgressCount"] == 0
    assert daemon.call("status")["queue"]["inProgressCount"] == 1


def test_a_fleet_is_shown_while_it_lives_and_a_long_rest_is_told_once(forked):
    daemon = forked.start()
    process = daemon.spawn("sleep", 600)

    def report(state, **more):
        fleet = {"name": "night", "pid": process.pid, "jobs": 8, "repoFullName": REPO}
        return daemon.call("fleet.report", **fleet, state=state, **more)["fleet"]

    since = report("working")["since"]
    daemon.let_pass(60)
    fleet = report("resting", restingSeconds=30, nextTrySeconds=90, detail="exit code 1")
    times = [timestamp(daemon.now + seconds * 1000) for seconds in (-30, 90)]
    assert [fleet[key] for key in ("since", "restingSince", "nextTryAt")] == [since, *times]
    daemon.let_pass(3569)
    assert daemon.restart().call("status")["fleets"] == [fleet]
    assert daemon.call("status", repoFullName="acme/other")["fleets"] == needs(daemon) == []
    daemon.let_pass(1)
    (need,) = until(lambda: needs(daemon.restart()))
    assert need[:2] == ("fleet_resting", "night")
    assert "exit code 1" in need[2]
    report("resting", restingSeconds=4000, detail="exit code 2")
    assert told(daemon.restart()) == ["night"]
    report("working")
    assert needs(daemon) == []
    report("resting", restingSeconds=3600)
    assert told(daemon) == ["night"] * 2
    process.kill()
    process.wait()
    assert daemon.call("status")["fleets"] == []
    until(lambda: not needs(daemon.restart()))
    daemon.call("fleet.report", name="other", pid=os.getpid(), state="stopped")
    assert daemon.call("status")["fleets"] == []


def test_a_new_note_replaces_a_parked_items_old_one_everywhere(daemon):
    daemon.on("queue.add", 1)
    for note in ("first", "second", "second", None):
        entry = daemon.on("queue.park", 1, note=note)["entry"]
    assert entry["note"] == "second"
    assert [need["detail"] for need in daemon.call("status")["needsYou"]] == ["second"]
    parked = daemon.events(type="queue_parked")
    assert [event["payload"]["note"] for event in parked] == ["first", "second"]
