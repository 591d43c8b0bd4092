"""An upgrade keeps the rounds that a release stored, and starts none for words from before it."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.release import pinned, scene
from tests.release.scene import CAN_MERGE, ROUND_QUEUED, TRACKED
from tests.support.github import LOGIN, check, comment, review, thread
from tests.support.issues import Issues
from tests.support.waiting import until

each_release = pytest.mark.parametrize("release", pinned.WITH_TRACKING)
from_format_2 = pytest.mark.parametrize("release", ["0.2.0"])
"""That format has no states, and does not record when attempts ran."""


def item(number):
    return {"repoFullName": TRACKED, "identifier": f"issue:{number}"}


def to_answer(brief):
    return brief.partition("## What you are to answer")[2].split("\n## ")[0]


def upgrade_a_minute_later(daemon, github, options):
    github.now = lambda earlier=github.now: earlier() + 60
    return daemon.start(**options | scene.SETTINGS | {"CLOCK_OFFSET": options["CLOCK_OFFSET"] + 60})


def write_in_every_way(github, pull, text):
    pull.threads += [thread(comment(who, text)) for who in (LOGIN, "user-2")]
    pull.reviews += [review(who, "COMMENTED", body=text) for who in (LOGIN, "user-2")]
    pull.comments.append(comment(LOGIN, f"/agent {text}"))
    pull.updated_at()
    issues = github.part(Issues)
    issues.comment(issues.get(TRACKED, CAN_MERGE), LOGIN, f"/agent {text}")


@from_format_2
def test_only_words_from_after_the_upgrade_start_an_agent(unstarted, github, release):
    pinned.copy_files("stores", unstarted.state, github.url, release)
    options = pinned.at_time_of_writing(release, github)
    pull = scene.as_recorded(github)[CAN_MERGE]
    pull.now = lambda: github.now()
    write_in_every_way(github, pull, "Before")
    daemon = upgrade_a_minute_later(unstarted, github, options)

    def details():
        return [need["detail"] for need in daemon.call("status")["needsYou"]]

    until(lambda: "PR #103 can be merged, but it has unresolved review threads (2)" in details())
    until(lambda: github.count(f"issues/{CAN_MERGE}/comments"))
    assert daemon.call("show", **item(CAN_MERGE))["entry"]["status"] == "done"

    pull.threads.append(thread(comment(LOGIN, "After")))
    until(lambda: daemon.call("show", **item(CAN_MERGE))["entry"]["status"] == "queued")
    brief = daemon.call("brief", **item(CAN_MERGE))["text"]
    assert "After" in to_answer(brief) and "Before" not in to_answer(brief), brief


@each_release
def test_a_stored_round_for_a_review_keeps_its_cause_and_its_number(unstarted, github, release):
    pinned.copy_files("stores", unstarted.state, github.url, release)
    options = pinned.at_time_of_writing(release, github)
    pull = scene.as_recorded(github)[ROUND_QUEUED]
    pull.checks = [check("unit")]
    pull.reviews.append(request := review("user-2", "CHANGES_REQUESTED", body="Round it down"))
    pull.updated_at()
    causes = [{"kind": "review", "id": str(request["id"]), "subject": "user-2"}]
    with closing(sqlite3.connect(unstarted.state / "portfolio-queue.sqlite3")) as queue, queue:
        queue.execute(
            """UPDATE minerd_followed SET record = json_set(record,
                '$.used', 2, '$.round.causes', json(?)) WHERE issue_number = ?""",
            (json.dumps(causes), ROUND_QUEUED),
        )
    daemon = upgrade_a_minute_later(unstarted, github, options)
    until(lambda: github.count(f"pulls/{pull.number}/reviews") > 3)
    assert daemon.take(repoFullName=TRACKED, waitSeconds=20) == f"issue:{ROUND_QUEUED}"
    brief = daemon.call("brief", **item(ROUND_QUEUED))["text"]
    assert "follow-up 3 of 3: changes were requested by `user-2`" in brief
    assert "Round it down" in to_answer(brief)


@pytest.mark.slow
@from_format_2
@pytest.mark.parametrize("way", ["request", "thread"])
def test_an_item_parked_for_a_review_stays_so_until_that_ends(unstarted, github, release, way):
    pinned.copy_files("stores", unstarted.state, github.url, release)
    options = pinned.at_time_of_writing(release, github)
    pull = scene.as_recorded(github)[ROUND_QUEUED]
    pull.now, pull.checks = lambda: github.now(), [check("unit")]
    if way == "request":
        pull.reviews.append(review("user-2", "CHANGES_REQUESTED", body="Round it down"))
    else:
        pull.threads.append(thread(comment("user-2", "Round it down"), comment(LOGIN, "Why?")))
    pull.updated_at()
    why = "the follow-ups are used up (3 of 3) on PR #102: user-2 objected"
    this = f"repo_full_name = '{TRACKED}' AND identifier = 'issue:{ROUND_QUEUED}'"
    with closing(sqlite3.connect(unstarted.state / "portfolio-queue.sqlite3")) as queue, queue:
        queue.executescript(
            f"""UPDATE minerd_line SET parked = 1 WHERE {this};
            INSERT OR REPLACE INTO minerd_needs SELECT repo_full_name, api_base_url, identifier,
                'follow_up_failed', '{pull.sha}', '{why}', 0 FROM minerd_line WHERE {this};
            UPDATE minerd_followed SET record = json_set(json_remove(record, '$.round'),
                '$.used', 3, '$.gave_up', json('true')) WHERE issue_number = {ROUND_QUEUED}"""
        )
    daemon = upgrade_a_minute_later(unstarted, github, options)
    until(lambda: github.count(f"pulls/{pull.number}/reviews") > 4)
    story = daemon.call("show", **item(ROUND_QUEUED))
    assert story["entry"]["parked"]
    assert (story["need"]["kind"], story["need"]["detail"]) == ("follow_up_failed", why)

    pull.threads, pull.reviews = [], [*pull.reviews, review("user-2", "APPROVED")]
    until(lambda: daemon.call("show", **item(ROUND_QUEUED))["entry"]["status"] == "done")
