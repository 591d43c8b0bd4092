"""The night's account: `report`, and how long the running agents have been silent."""

import os
import time

from tests.support.daemon import REPO
from tests.support.fleet import UNTIL_TOLD, Work, agent_pid, fill, log_of
from tests.support.github import check
from tests.support.issues import Issues
from tests.support.terminal import on_terminal
from tests.support.waiting import until


def attempt(daemon, usage):
    entry = daemon.call("queue.next", owner="agent", launch={}, waitSeconds=20)["entry"]
    lease = {key: entry[key] for key in ("repoFullName", "identifier", "token")}
    daemon.call("attempt.report", **lease, usage=usage)
    daemon.call("queue.done", **lease)


def test_a_report_has_a_row_for_each_issue_of_its_time_with_the_costliest_first(unstarted, github):
    daemon = unstarted.start(GH_TOKEN="test-token", MINERD_POLL_INTERVAL="0.1s")
    issues = github.part(Issues)
    _, second, third = (issues.add(number, labels=["agent"]) for number in (1, 2, 3))
    daemon.ok("track", REPO, "--label", "agent")
    for usage in ({"costUsd": 0.25}, None, {"inputTokens": 7, "costUsd": 1.5}):
        attempt(daemon, usage)
    issues.open_pull(second, 102, checks=[check("unit", "in_progress")])
    issues.open_pull(third, 103)
    until(lambda: daemon.call("report")["totals"]["prsOpened"] == 2)
    issues.merge(third)

    def rows():
        keys = ("title", "prNumber", "nextMove", "attempts")
        return [[row[key] for key in keys] for row in daemon.call("report")["issues"]]

    expected = [["Issue 3", 103, "none", 1], ["Issue 1", None, "you", 1], ["Issue 2", 102, "ci", 1]]
    until(lambda: rows() == expected and daemon.call("report")["totals"]["prsMerged"] == 1)
    report = daemon.ok("report", "--ago", "1h", "--repo", REPO)
    usage = {"inputTokens": 7, "cachedTokens": None, "outputTokens": None, "costUsd": 1.75}
    assert (report["totals"]["usage"], report["issues"][2]["usage"]) == (usage, None)
    assert daemon.call("report", repoFullName="acme/other")["issues"] == []
    until(lambda: daemon.call("report", agoSeconds=0.1)["issues"] == [])


def test_a_report_fits_the_screen_and_counts_what_it_leaves_out(daemon):
    assert daemon.ctl("report").stdout.startswith("no attempts or pull requests in the last ")
    fill(daemon, 30)
    for _ in range(30):
        entry = daemon.call("queue.next", owner="agent")["entry"]
        daemon.on("queue.done", entry["identifier"], owner="agent")
    lines = on_terminal(daemon, "report", columns=80, lines=24).splitlines()
    shown = sum(line.startswith(REPO) for line in lines)
    assert len(lines) <= 22 and max(map(len, lines)) <= 80
    assert (
        f"{30 - shown} more" in lines[shown + 1] and "30 attempts on 30 issues" in lines[shown + 3]
    )
    assert daemon.ctl("report").stdout.count(f"{REPO}#") == 30


def test_an_agent_that_reports_no_cost_is_ranked_and_shown_by_its_tokens(daemon):
    for number, count in enumerate((20, 900, 50), 1):
        daemon.on("queue.add", number, repo="acme/a-repository-with-a-long-name")
        attempt(daemon, {"outputTokens": count})
    headings, *rows = on_terminal(daemon, "report", columns=60).splitlines()[:4]
    assert "COST" not in headings and "TOKENS" in headings
    assert [row.split()[-1] for row in rows] == ["900", "50", "20"]


def test_status_shows_how_long_an_agent_has_been_silent(daemon):
    fill(daemon, 1)
    work = Work(daemon, UNTIL_TOLD)
    agent_pid(daemon, 1)

    def is_shown():
        os.utime(log_of(daemon, 1), (time.time() - 1200,) * 2)
        return f"{REPO}#1 has been silent for 20m" in daemon.ctl("status").stdout

    until(is_shown)
    screen = on_terminal(daemon, "status", columns=100)
    assert {"SILENT", "20m"} <= set(screen.split())
    work.stop()
