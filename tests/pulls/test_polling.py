import re
import threading

import pytest

from minerctl import MinerdError
from minerd.github.token import token_variables
from tests.support.daemon import EVENTS, QUEUE, REPO, refused
from tests.support.github import Server, check, review, status, workflow
from tests.support.terminal import Terminal
from tests.support.waiting import until

TOKEN = "test-token-0123456789"


@pytest.fixture
def daemon(unstarted):
    return unstarted.start(GH_TOKEN=TOKEN, MINERD_POLL_INTERVAL="0.05s")


def test_a_poll_is_recorded_and_shows_in_status(daemon, github):
    github.add(7, checks=[check("test"), check("lint", "failure")])
    dry = daemon.ok("poll", REPO, "7", "--dry-run")
    assert (dry["outcome"], dry["event"], daemon.call("status")["rows"]) == ("dry_run", None, [])
    text = daemon.ctl(
        "manage", "poll", f"https://github.com/{REPO}/pull/7/files", "--branch=b"
    ).stdout
    assert text == "failure (block/needs-work)\n  failed: lint https://ci.example/lint\n"
    row = daemon.row(7)
    assert (row["branch"], row["queueStatus"], row["watched"]) == ("b", "queued", False)
    assert row["failedChecks"][0]["detailsUrl"] == "https://ci.example/lint"
    result = daemon.on("poll", 7)
    assert result["payload"]["branch"] == "fix/7"
    assert daemon.events(type="manage_pr_update")[1:] == [result["event"]]
    assert {seen.authorization for seen in github.seen} == {f"Bearer {TOKEN}"}


def test_every_page_counts_and_a_new_page_after_a_full_one_is_seen(daemon, github):
    pull = github.add(1, checks=[check(f"c{n}") for n in range(250)])
    pull.statuses = [status(f"s{n}") for n in range(120)]
    pull.reviews = [review("a", "COMMENTED") for _ in range(100)]
    assert len(daemon.on("poll", 1)["pollResult"]["checks"]) == 370
    pull.reviews.append(review("a", "CHANGES_REQUESTED"))
    pull.checks[-1] = check("c249", "failure")
    payload = daemon.on("poll", 1)["payload"]
    assert (payload["ciState"], payload["reason"]) == ("failure", "changes_requested")


def test_an_unchanged_pull_request_costs_no_quota_even_after_a_restart(daemon, github):
    github.add(1, checks=[check("test")])
    daemon.on("poll", 1)
    used = github.used
    assert daemon.restart().on("poll", 1)["payload"]["outcome"] == "ready"
    assert github.used == used == 7


def test_an_empty_suite_that_stays_queued_does_not_count(daemon, github):
    github.add(1, checks=[check("test")])
    github.rules["check-suites"] = (200, {}, {"check_suites": [{"id": 9, "status": "queued"}]})
    assert daemon.on("poll", 1)["payload"]["ciState"] == "success"


def test_the_old_heads_verdict_is_not_reported_if_the_head_moves(daemon, github):
    pull = github.add(1, checks=[check("test")])

    def push_once():
        github.rules.clear()
        github.push(pull, [check("test", "queued")])

    github.rules["/reviews"] = push_once
    result = daemon.on("poll", 1)["pollResult"]
    assert (result["conclusion"], result["headSha"]) == ("pending", pull.sha)
    github.rules["/reviews"] = lambda: github.push(pull, [check("test")])
    assert daemon.on("poll", 1)["payload"]["ciState"] == "pending"


def test_a_token_that_may_not_read_checks_gives_a_partial_verdict(daemon, github):
    github.add(1, workflows=[workflow("ci")])
    github.rules["check-runs"] = (403, {}, {"message": "Resource not accessible"})
    payload = daemon.on("poll", 1)["payload"]
    assert (payload["ciState"], payload["outcome"], payload["partial"]) == ("success", "open", True)


def test_a_route_that_the_server_lacks_is_named_and_the_token_is_not_blamed(daemon, github):
    github.add(1, checks=[check("test")])
    github.rules["/status"] = (404, {}, {"message": "Not Found"})
    shown = daemon.ctl("poll", f"{REPO}#1").stdout
    assert "the server lacks commits/{ref}/status" in shown and "token" not in shown


def test_the_grace_period_runs_from_when_the_head_was_first_seen(daemon, github):
    pull = github.add(1)
    assert daemon.on("poll", 1)["payload"]["ciState"] == "pending"
    daemon.sql(EVENTS, "UPDATE minerd_watches SET memory = json_set(memory, '$.head_seen_at', 1)")
    assert daemon.restart().on("poll", 1)["payload"]["reason"] == "no_checks"
    github.push(pull, [])
    assert daemon.on("poll", 1)["payload"]["ciState"] == "pending"


def test_a_wait_rides_through_empty_polls_and_errors_until_ci_settles(daemon, github):
    github.add(1)
    stages = [[], [], None, [check("test", "queued")], [check("test")]]

    def next_stage():
        runs = stages.pop(0)
        return (502, {}, b"") if runs is None else (200, {}, {"check_runs": runs})

    github.rules["check-runs"] = next_stage
    assert daemon.ok("poll", f"{REPO}#1", "--wait=30m")["payload"]["outcome"] == "ready"
    updates = daemon.events(type="manage_pr_update")
    assert [event["payload"]["ciState"] for event in updates] == ["pending", "success"]


def test_a_conflict_stands_while_github_works_it_out_again(daemon, github):
    pull = github.add(1, checks=[check("test")], fields={"mergeable": False})
    daemon.on("poll", 1)
    pull.fields["mergeable"] = None
    assert daemon.on("poll", 1)["payload"]["reason"] == "conflict"
    github.push(pull, [check("test")])
    answers = [None, False]
    github.rules["/reviews"] = lambda: pull.fields.update(mergeable=answers.pop(0))
    assert daemon.on("poll", 1, waitSeconds=600)["payload"]["reason"] == "conflict"


def test_a_dry_wait_sees_the_grace_period_end(unstarted, github):
    github.add(1)
    daemon = unstarted.start(MINERD_POLL_INTERVAL="0.05s", MINERD_NO_CHECKS_GRACE="0.3s")
    assert daemon.on("poll", 1, waitSeconds=20, dryRun=True)["payload"]["reason"] == "no_checks"


def test_a_wait_ends_when_a_person_is_needed_or_time_is_up(daemon, github):
    github.add(1, workflows=[workflow("ci", "action_required")])
    assert daemon.on("poll", 1, waitSeconds=600)["payload"]["reason"] == "awaiting_approval"
    github.branch("acme/strict").ruleset_checks = ["e2e"]
    github.add(3, "acme/strict", checks=[check("test")])
    daemon.on("poll", 3, "acme/strict")
    daemon.sql(EVENTS, "UPDATE minerd_watches SET memory = json_set(memory, '$.head_seen_at', 1)")
    stuck = daemon.ctl("poll", "acme/strict#3", "--wait=10m").stdout
    assert (
        stuck == "pending (advisory/open): missing_checks\n  required check e2e has not reported\n"
    )
    pull = github.add(2, checks=[check("test", "queued")])
    assert daemon.fails("poll", f"{REPO}#2", "--wait=0.1s").startswith("wait_timeout")
    terminal = Terminal(daemon, "poll", f"{REPO}#2", "--wait=10m")
    until(lambda: "CI is pending" in terminal.text())
    pull.checks = [check("test")]
    assert "(CI success)" in terminal.finished()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        ((504, {}, b"<html>" + b"x" * 9000), "github_504"),
        ((404, {}, {"message": f"no such thing for {TOKEN}"}), "github_404"),
        ((401, {}, {"message": "Bad credentials"}), "github_401"),
        ((200, {}, b"<html>sign in</html>"), "github_unreachable"),
        ((301, {"location": "http://[bad/x"}, {}), "github_unreachable"),
    ],
)
def test_a_failure_is_short_and_the_last_verdict_stays(daemon, github, reply, kind):
    github.add(1, checks=[check("test")])
    daemon.on("poll", 1)
    github.rules[""] = reply
    error = daemon.fails("poll", f"{REPO}#1")
    assert error.startswith(kind)
    assert len(error) < 200
    row = daemon.row(1)
    assert (row["outcome"], row["lastError"]) == ("ready", error)
    assert re.search(rf"{kind} \d+s ago", daemon.ctl("status").stdout)
    daemon.fails("poll", f"{REPO}#2")
    assert len(daemon.call("status")["rows"]) == 1
    for file in filter(lambda path: path.is_file(), daemon.root.rglob("*")):
        assert TOKEN.encode() not in file.read_bytes()


@pytest.mark.parametrize(
    ("code", "headers", "message", "seconds"),
    [
        (403, {}, "You have exceeded a secondary rate limit", 60),
        (429, {"retry-after": "600"}, "", 600),
        (403, {"x-ratelimit-remaining": "0"}, "API rate limit exceeded", 3600),
    ],
)
def test_a_rate_limit_pauses_all_polling_across_a_restart(
    daemon, github, code, headers, message, seconds
):
    github.rules[""] = (code, headers, {"message": message})
    with pytest.raises(MinerdError, match=r"^rate_limited") as refusal:
        daemon.on("poll", 1)
    assert refusal.value.data["retryAfterSeconds"] == pytest.approx(seconds, rel=0.02)
    daemon.restart().on("watch.add", 3)
    with refused("rate_limited"):
        daemon.on("poll", 2)
    assert len(github.seen) == 1


def test_where_the_token_comes_from(unstarted, github):
    daemon, root = unstarted, unstarted.root
    github.add(1)
    (root / "github-token").write_text("credential")
    (root / "bin/gh").write_text("#!/bin/sh\necho from-gh\n")
    for settings, expected in (
        ({}, "from-gh"),
        ({"CREDENTIALS_DIRECTORY": root}, "credential"),
        ({"GITHUB_TOKEN": "second"}, "second"),
        ({"GH_TOKEN": "first"}, "first"),
    ):
        daemon.start(**settings).on("poll", 1)
        assert github.seen[-1].authorization == f"Bearer {expected}"
        daemon.stop()
    assert token_variables("https://ghe.example/api/v3")[0] == "GH_ENTERPRISE_TOKEN"
    assert token_variables("https://api.acme.ghe.com")[0] == "GH_TOKEN"


def test_no_other_origin_is_ever_contacted(daemon, github):
    github.add(1)
    with Server() as other:
        link = {"link": f'<{other.url}/next>; rel="next"'}
        for reply in ((302, {"location": other.url}, {}), (200, link, {"check_runs": []})):
            github.rules["check-runs"] = reply
            with refused("github_unreachable", "not followed"):
                daemon.on("poll", 1)
        github.rules.clear()
        daemon.on("poll", 1, apiBaseUrl=other.url)
        assert other.seen == []


def test_a_rename_is_followed_and_remembered(daemon, github):
    github.add(1, "acme/new", checks=[check("test")])
    github.renamed[REPO] = "acme/new"
    for _ in range(2):
        assert daemon.on("poll", 1)["payload"]["outcome"] == "ready"
    assert [seen.status for seen in github.seen].count(301) == 1


def test_overlapping_polls_share_a_fetch_and_a_slow_github_delays_no_claim(daemon, github):
    github.add(1)
    answer = threading.Event()
    github.rules["check-runs"] = lambda: not answer.wait(30)
    pollers = [daemon.raw().send("poll", repoFullName=REPO, prNumber=1) for _ in range(5)]
    for poller in pollers:
        assert poller.send("claim", 2, repoFullName=REPO, issueNumber=1).read()["id"] == 2
    answer.set()
    assert all("result" in poller.read() for poller in pollers)
    assert github.count("check-runs") == 1


@pytest.mark.parametrize("store", [QUEUE, EVENTS])
def test_a_store_that_fails_during_poll_or_status_is_exit_2_and_the_daemon_goes_on(
    daemon, github, store
):
    github.add(1)
    path, away = daemon.path(store), daemon.root / "away"
    path.rename(away)
    for argv in (["poll", f"{REPO}#1"], ["status"]):
        assert daemon.fails(*argv).startswith(f"store_error: {path}")
    assert daemon.on("claim", 1)["acquired"]
    away.rename(path)
    assert daemon.on("poll", 1)["event"]
