"""Fills a daemon with a night's worth of mixed work, for tests and pictures of `status`."""

import os
import time
from itertools import count, cycle

from minerctl.refs import number_in
from tests.support.daemon import QUEUE, REPO
from tests.support.github import check, review
from tests.support.issues import Issues
from tests.support.waiting import until

OTHER = "acme/api"
_TITLES = (
    "Crash when saving an empty file",
    "Retry uploads after a 502",
    "Add a --quiet flag",
    "Search ignores accents",
    "Drop the unused sessions table",
    "Dark theme for the settings page",
    "Time zones in the weekly report",
)
_ISSUES = (
    "Export a report as CSV",
    "Login fails behind a proxy",
    "Paginate the audit log",
    "Slow start with many projects",
    "Document the webhook payloads",
    "Keyboard focus is lost in dialogs",
    "Reject an expired invitation",
    "Flaky test of the scheduler",
    "Show progress during an import",
)


def _set_clock(daemon, minutes_ago):
    (daemon.root / "next").symlink_to(str(-60 * minutes_ago))
    (daemon.root / "next").replace(daemon.root / "clock")


def _pulls(daemon, github, how_many):
    for repo in REPO, OTHER:
        github.branch(repo).ruleset_checks = ["test"]
    blocked = {"mergeable_state": "blocked"}
    kinds = cycle(
        (
            lambda: {"checks": [check("test")]},
            lambda: {"checks": [check("test", "in_progress")]},
            lambda: {"checks": [check("test", "failure")]},
            lambda: {"checks": [check("test")], "fields": {"state": "closed", "merged": True}},
            lambda: {"checks": [check("test")], "fields": {**blocked}},
            lambda: {"checks": [check("test")], "fields": {"mergeable": False}},
            lambda: {"checks": [check("test")], "fields": {"state": "closed", "merged": True}},
            lambda: {
                "checks": [check("test")],
                "reviews": [review("user-2", "CHANGES_REQUESTED")],
                "fields": {**blocked},
            },
        )
    )
    for number, kind, title in zip(range(201, 201 + how_many), kinds, cycle(_TITLES)):
        pull = github.add(number, (REPO, OTHER)[number % 2], **kind())
        pull.fields["title"] = title
        daemon.on("poll", number, pull.repo)


def morning(unstarted, github, agents, pulls):
    _set_clock(unstarted, 180)
    daemon = unstarted.start(fault="movable_clock", MINERD_GLOBAL_WIP=agents + 2, GH_TOKEN="t")
    numbers = count(101)

    def take(owner):
        number = next(numbers)
        repo = (REPO, OTHER)[number % 2]
        daemon.on("queue.add", number, repo)
        return number, repo, daemon.call("queue.next", owner=owner, pid=os.getpid())["entry"]

    def end(method, **params):
        number, repo, entry = take("agent-1")
        daemon.on(method, number, repo, token=entry["token"], **params)

    for _ in range(9):
        end("queue.done")
    end("queue.park", note="Should exports keep the old column order?")
    _set_clock(daemon, 55)
    end("queue.park", note="The tests need a database password")
    for agent in range(agents):
        take(f"agent-{agent + 1}")
    _set_clock(daemon, 1)
    daemon.on("claim", 87, owner="me", ttlSeconds=7260, note="Pairing on the migration")
    for _ in range(14):
        daemon.on("queue.add", next(numbers))
    daemon.call("fleet.report", name="agent", pid=os.getpid(), jobs=agents, state="working")
    _set_clock(daemon, 0.3)
    _pulls(daemon, github, pulls)
    _set_clock(daemon, 0)
    daemon.stop()
    # Leases move with the clock when it jumps, so they are given their ages afterwards.
    for agent in range(agents):
        since = int(time.time() - 2300 * (agents - agent) / agents) * 1000
        sql = "UPDATE minerd_leases SET since = ? WHERE owner = ?"
        daemon.sql(QUEUE, sql, since, f"agent-{agent + 1}")
    return daemon.start()


def track(daemon, github):
    """Give the items their issues, and the first of them a pull request that can be merged."""
    issues = github.part(Issues)
    issues.add(87, title="Move to the new schema")
    for entry, title in zip(daemon.entries(), cycle(_ISSUES)):
        if number := number_in(entry["identifier"], "issue:"):
            issue = issues.add(number, entry["repoFullName"], title=title)
            if entry["status"] == "done" and number != 101:
                issue.close()
    pull = github.pulls[OTHER, 201]
    issues.get(OTHER, 101).closed_by.append(pull)
    for repo in REPO, OTHER:
        daemon.call("track.add", repoFullName=repo)
    daemon.on("watch.add", 201, OTHER, issueNumber=101)
    until(lambda: all(entry["title"] for entry in daemon.entries(status="in_progress")))
    until(lambda: "pr_can_merge" in [need["kind"] for need in daemon.call("status")["needsYou"]])
