import threading

import pytest

from tests.release import pinned
from tests.support import legacy
from tests.support.daemon import EVENTS, REPO, refused
from tests.support.github import check, review
from tests.support.terminal import Terminal
from tests.support.waiting import until


@pytest.fixture
def daemon(unstarted):
    yield unstarted.start(GH_TOKEN="test-token", MINERD_POLL_INTERVAL="0.1s")
    assert "Traceback" not in unstarted.log


def watched(daemon):
    return [row["prNumber"] for row in daemon.call("status")["rows"] if row["watched"]]


def test_a_watched_pull_request_is_followed_to_its_merge(daemon, github):
    pull = github.add(7, checks=[check("test", "in_progress")])
    daemon.on("queue.add", 3)
    daemon.call("queue.next", owner="a")
    assert daemon.ok("watch", f"{REPO}#7", "--issue", "3")["rows"][0]["watched"]
    first = until(lambda: daemon.row(7)["lastPolledAt"])
    until(lambda: daemon.row(7)["lastPolledAt"] > first)
    daemon.restart()
    pull.checks = [check("test")]
    until(lambda: daemon.row(7)["outcome"] == "ready")
    assert daemon.claims(status="active")
    pull.merge()
    until(lambda: not watched(daemon))
    assert {e["identifier"]: e["status"] for e in daemon.entries()} == {
        "issue:3": "done",
        "pr:7": "done",
    }
    assert daemon.claims()[0]["status"] == "released"
    outcomes = [event["payload"]["outcome"] for event in daemon.events(type="manage_pr_update")]
    assert outcomes == ["open", "ready", "merged"]
    assert daemon.row(7)["issueNumber"] == 3
    daemon.on("queue.add", 3)  # A merge settles its issue once.
    assert daemon.on("poll", 7)["payload"]["issueNumber"] == 3
    assert (
        daemon.call("show", repoFullName=REPO, identifier="issue:3")["entry"]["status"] == "queued"
    )
    asked = github.count("/pulls/7")
    github.add(8)
    daemon.on("watch.add", 8)
    until(lambda: github.count("/pulls/8$") > 5)
    assert github.count("/pulls/7") == asked


def test_closing_stops_the_watch_and_keeps_the_claim(daemon, github):
    pull = github.add(7, fields={"state": "closed"})
    daemon.on("claim", 3, owner="a")
    daemon.on("watch.add", 7, issueNumber=3)
    until(lambda: not watched(daemon))
    assert (daemon.row(7)["queueStatus"], daemon.claims()[0]["status"]) == ("done", "active")
    pull.fields.clear()
    daemon.on("poll", 7)
    assert (daemon.row(7)["queueStatus"], watched(daemon)) == ("queued", [7])
    with refused("invalid_params", "says nothing of an issue on https://other.example"):
        daemon.on("watch.add", 7, issueNumber=5, apiBaseUrl="https://other.example")
    daemon.on("watch.add", 7, apiBaseUrl="https://other.example")
    pull.merge()
    until(lambda: daemon.claims()[0]["status"] == "released")


def test_more_than_ten_are_swept_and_status_says_who_each_waits_on(daemon, github):
    base = github.branch()
    base.ruleset_checks, base.approvals = ["e2e"], 1
    pulls = [github.add(number, checks=[check("e2e")]) for number in range(1, 13)]
    daemon.ok("watch", *(f"{REPO}#{pull.number}" for pull in pulls))
    until(lambda: all(row["waitingOn"] == "reviewer" for row in daemon.call("status")["rows"]))
    pulls[0].reviews.append(review("alice", "APPROVED"))
    github.push(pulls[1], [check("test")])
    until(lambda: daemon.row(1)["canMerge"] and daemon.row(2)["missingChecks"])
    assert github.count("^/graphql ChangeProbes")
    screen = Terminal(daemon, "status").finished()
    for words in ("ready to merge", "awaiting review", "required check e2e has not reported"):
        assert words in screen


def test_an_upgrade_writes_one_event_for_a_pull_request(unstarted, github):
    contents = pinned.copy_files("stores", unstarted.state, github.url)
    (row,) = (row for row in contents["rows"] if row["watched"])
    number = row["prNumber"]
    pull = github.add(number, checks=[check("test")])
    pull.sha, pull.computing = row["headSha"], True  # As any is that has lain idle.
    github.heads[pull.sha] = pull
    daemon = unstarted.start(GH_TOKEN="test-token", MINERD_POLL_INTERVAL="0.02s")
    until(lambda: github.count(f"/pulls/{number}$") > 5)
    events = daemon.events(type="manage_pr_update", after=contents["events"][-1]["id"])
    (payload,) = (event["payload"] for event in events)
    assert (payload["issueNumber"], payload["canMerge"]) == (row["issueNumber"], True)


def test_watch_all_takes_the_unfinished_and_a_dry_run_takes_none(daemon, github):
    updates = [legacy.pr_update(1, outcome="ready"), legacy.pr_update(2, outcome="merged")]
    legacy.insert(daemon, EVENTS, updates)
    daemon.on("queue.add", "pr:3")
    assert len(daemon.ok("watch", "--all", "--dry-run")["rows"]) == 2
    assert watched(daemon) == []
    daemon.ok("watch", "--all")
    assert watched(daemon) == [1, 3]
    daemon.ok("unwatch", f"{REPO}#1", REPO, "3")
    assert watched(daemon) == []


def test_watch_mine_keeps_finding_until_it_is_stopped(daemon, github):
    github.add(1, mine=True)
    github.add(2, mine=True)
    github.add(9)
    assert [row["prNumber"] for row in daemon.ok("watch", "--mine")["rows"]] == [1, 2]
    daemon.on("watch.remove", 2)
    daemon.on("watch.add", 9)
    daemon.restart()
    github.add(3, mine=True)
    until(lambda: watched(daemon) == [1, 3, 9])
    daemon.ok("unwatch", "--mine")
    searches = github.count("/search/")
    polls = github.count("/pulls/9$")
    daemon.restart()
    until(lambda: github.count("/pulls/9$") > polls + 3)
    assert (watched(daemon), github.count("/search/")) == ([9], searches)


def test_watch_mine_needs_a_token(unstarted):
    assert "needs a token" in unstarted.start().fails("watch", "--mine")


def test_a_renamed_repositorys_pull_request_is_not_found_twice(daemon, github):
    github.add(1, "acme/new", mine=True)
    github.renamed[REPO] = "acme/new"
    daemon.on("poll", 1)
    daemon.ok("watch", "--mine")
    daemon.on("poll", 1, "acme/new")
    assert [row["repoFullName"] for row in daemon.call("status")["rows"]] == [REPO]
    daemon.on("watch.remove", 1, "acme/new")
    assert watched(daemon) == []


def test_unwatching_unlinks_the_issue_and_the_background_keeps_a_given_branch(daemon, github):
    pull = github.add(1, checks=[check("test", "queued")])
    daemon.on("poll", 1, branch="mine")
    polled = daemon.on("watch.add", 1, issueNumber=3)["rows"][0]["lastPolledAt"]
    until(lambda: daemon.row(1)["lastPolledAt"] > polled)
    assert (daemon.row(1)["branch"], len(daemon.events(type="manage_pr_update"))) == ("mine", 1)
    daemon.on("watch.remove", 1)
    daemon.on("claim", 3, owner="other")
    pull.merge()
    daemon.on("poll", 1)
    assert daemon.claims()[0]["status"] == "active"


def test_one_repositorys_outage_does_not_hold_up_another(daemon, github):
    github.rules["/acme/broken/"] = (502, {}, b"")
    github.add(99, checks=[check("test")])
    daemon.ok("watch", *(f"acme/broken#{number}" for number in range(1, 31)), f"{REPO}#99")
    until(lambda: daemon.row(99)["outcome"])
    assert github.count("/acme/broken/") < 15


@pytest.mark.slow
def test_a_failing_search_shows_in_status(daemon, github):
    daemon.ok("watch", "--mine")
    github.rules["/search/"] = (200, {}, {"items": [], "incomplete_results": True})
    assert "search timed out" in until(lambda: daemon.call("status")["notices"])[0]
    github.rules.clear()
    until(lambda: not daemon.call("status")["notices"])


@pytest.mark.slow
def test_a_bad_pull_request_delays_no_other_and_recovers(daemon, github):
    answer = threading.Event()
    github.rules["/pulls/1$"] = lambda: not answer.wait(30)
    good = github.add(3, checks=[check("test", "queued")])
    daemon.ok("watch", *(f"{REPO}#{number}" for number in (1, 2, 3)))
    assert until(lambda: daemon.row(2)["lastError"]).startswith("github_404")
    good.checks = [check("test")]
    until(lambda: daemon.row(3)["outcome"] == "ready")
    assert daemon.row(1)["lastError"] is None
    answer.set()
    github.add(2)
    until(lambda: daemon.row(2)["lastError"] is None)
    assert daemon.log.count(f"{REPO}#2") == 1


def test_the_background_leaves_a_fifth_of_the_quota_and_a_person_goes_ahead(daemon, github):
    for number in range(1, 21):
        github.add(number, checks=[check("test")])
    daemon.on("poll", 1)
    github.quotas["core"].used = 3960
    daemon.ok("watch", *(f"{REPO}#{number}" for number in range(1, 21)))
    until(lambda: github.used >= 3980)
    assert daemon.on("poll", 20)["payload"]["outcome"] == "ready"
    assert github.used <= 4000
    assert daemon.row(19)["outcome"] is None
    assert daemon.ctl("status").stdout.startswith("watching is paused for 6")


def test_status_puts_trouble_first_says_why_and_folds_the_finished(daemon, github):
    github.add(1, checks=[check("test")]).merge()
    github.add(2, checks=[check("test")])
    github.add(3, checks=[check("test")], fields={"mergeable": False})
    github.add(4, checks=[check("lint", "failure")])
    for number in range(1, 5):
        daemon.on("poll", number)
    lines = daemon.ctl("status").stdout.splitlines()
    assert [line.split()[0] for line in lines[1:4]] == [f"{REPO}#{n}" for n in (3, 4, 2)]
    assert lines[1].endswith("merge conflict")
    assert lines[2].endswith("failed: lint")
    assert lines[4:] == ["1 merged or closed; --all shows them"]
    assert f"{REPO}#1" in daemon.ctl("status", "--all").stdout
    assert [row["prNumber"] for row in daemon.ok("status")["rows"]] == [1, 2, 3, 4]


def test_status_watch_redraws(daemon):
    terminal = Terminal(daemon, "status", "--watch")
    until(lambda: "no pull requests" in terminal.text())
    daemon.restart().on("claim", 5, owner="agent-1")
    until(lambda: "agent-1" in terminal.text().rpartition("\x1b[H")[2])
    terminal.process.send_signal(2)
    assert "Traceback" not in terminal.finished()
