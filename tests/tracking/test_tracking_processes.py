"""From a label to a merge with real processes, and kills at each step of a round."""

import signal
import sys

import pytest

from tests.support import job_logs, round_kills
from tests.support.daemon import REPO
from tests.support.github import check, comment, review, thread
from tests.support.github.words import Words, annotation
from tests.support.issues import Issues
from tests.support.waiting import TIMEOUT, is_running, text_of, until

SETTINGS = {"GH_TOKEN": "test-token", "MINERD_POLL_INTERVAL": "0.1s"}
FORK = "user-1/widgets"
AGENT = """
cat > "reading$MINERD_ATTEMPT"
echo "$$ $MINERD_PR $MINERD_HEAD_REPO $MINERD_BRANCH" > "began$MINERD_ATTEMPT"
# It also ends when the test's folder goes, since its supervisor outlives a fleet that is killed.
while [ -e "began$MINERD_ATTEMPT" ] && [ ! -e "pushed$MINERD_ATTEMPT" ]; do sleep 0.02; done
"""


@pytest.fixture
def issues(github):
    return github.part(Issues)


def needs(daemon):
    return [need["kind"] for need in daemon.call("status")["needsYou"]]


def story(daemon):
    return daemon.call("show", repoFullName=REPO, identifier="issue:1")


def start_fleet(daemon):
    (daemon.root / "bin" / "my-agent").write_text(f"#!/bin/sh{AGENT}")
    (daemon.root / "bin" / "my-agent").chmod(0o755)
    return daemon.spawn("minerd", "work", "--", "sh", "-c", "minerctl brief | my-agent")


def test_two_commands_take_a_labelled_issue_to_a_merge(unstarted, github, issues):
    daemon, words = unstarted.start(**SETTINGS), github.part(Words)
    issue = issues.add(1, title="The total is wrong", body="It leaves out the tax.")
    assert daemon.ctl("track", REPO, "--label", "agent").stdout.startswith(f"tracking {REPO}")
    fleet = start_fleet(daemon)

    def attempt(number, *expected):
        variables = text_of(daemon.root / f"began{number}").split()[1:]
        assert variables == ([] if number == 1 else ["7", FORK, "fix/7"])
        brief = (daemon.root / f"reading{number}").read_text()
        assert [text for text in expected if text not in brief] == [], brief
        return (daemon.root / f"pushed{number}").touch

    issue.labels = ["agent"]
    finish = attempt(1, "The total is wrong", "It leaves out the tax.")
    pull = issues.open_pull(issue, 7, fork=FORK, checks=[unit := check("unit", "in_progress")])
    finish()
    until(lambda: [pr["ciState"] for pr in story(daemon)["prs"]] == ["pending"])

    words.logs[unit["id"]] = job_logs.job(job_logs.pytest_run(10))
    words.annotations[unit["id"]] = [annotation("the sum is off by one")]
    unit.update(status="completed", conclusion="failure", output={"annotations_count": 1})
    finish = attempt(2, "follow-up 1 of 3", "unit", "the sum is off by one", "test_total")
    github.push(pull, [check("unit")])
    finish()
    until(lambda: needs(daemon) == ["pr_can_merge"])

    pull.threads = [thread(comment("user-2", "Round it down."), path="total.py", line=12)]
    pull.reviews = [review("user-2", "CHANGES_REQUESTED", body="Nearly there.")]
    finish = attempt(3, "follow-up 2 of 3", "Nearly there.", "Round it down.", "total.py")
    github.push(pull, [check("unit")])
    pull.threads[0]["resolved"] = True
    pull.reviews.append(review("user-2", "APPROVED"))
    finish()
    until(lambda: needs(daemon) == ["pr_can_merge"])

    pull.fields["mergeable"] = False
    finish = attempt(4, "follow-up 3 of 3", "conflict")
    pull.fields.clear()
    github.push(pull, [check("unit")])
    finish()
    until(lambda: needs(daemon) == ["pr_can_merge"])

    issues.merge(issue)
    until(lambda: needs(daemon) == [] and story(daemon)["prs"][0]["outcome"] == "merged")
    told = story(daemon)
    assert (told["entry"]["status"], told["prs"][0]["issueNumber"]) == ("done", 1)
    assert [one["result"] for one in told["attempts"]] == ["done"] * 4
    assert fleet.poll() is None and "Traceback" not in daemon.log


def test_agents_are_stopped_when_their_issues_are_taken_away(unstarted, issues):
    daemon = unstarted.start(**SETTINGS)
    queued, claimed = issues.add(1, labels=["agent"]), issues.add(2)
    daemon.ok("track", REPO, "--label", "agent")
    start_fleet(daemon)
    script = "echo $$ > claimed; exec sleep 100"
    wrapper = daemon.spawn("minerctl", "run", f"{REPO}#2", "--", "sh", "-c", script)
    agents = [int(text_of(daemon.root / name).split()[0]) for name in ("began1", "claimed")]
    queued.labels = []
    claimed.close()
    until(lambda: not any(map(is_running, agents)))
    assert wrapper.wait(TIMEOUT) != 0
    told = story(daemon)
    assert [(one["result"], one["note"]) for one in told["attempts"]] == [
        ("stopped", "the issue has lost its label")
    ]
    assert (told["entry"]["heldBecause"], needs(daemon)) == ("unlabelled", [])


@pytest.mark.slow
def test_a_kill_at_any_step_neither_loses_nor_repeats_a_round(unstarted, github, issues):
    daemon = unstarted

    def start():
        daemon.start(wrapper=(sys.executable, round_kills.__file__), **SETTINGS)

    def die_after(step, cause):
        (daemon.root / "die-after").write_text(step)
        cause()
        assert daemon.process.wait(TIMEOUT) == -signal.SIGKILL
        start()

    def take():
        entry = daemon.call("queue.next", owner="agent", waitSeconds=TIMEOUT - 5)["entry"]
        assert entry["identifier"] == "issue:1"

    def finish():
        # The daemon may die before it has sent the answer.
        daemon.ctl("queue", "done", f"{REPO}#1", "--owner", "agent")

    start()
    issue = issues.add(1)
    daemon.ok("track", REPO, "--label", "agent", "--follow-ups", "2")
    die_after("queueing", lambda: issue.labels.append("agent"))
    take()
    finish()
    die_after("linking", lambda: issues.open_pull(issue, 7, checks=[check("unit", "queued")]))
    (pull,) = issue.closed_by
    die_after("requeueing", lambda: github.push(pull, [check("first", "failure")]))
    take()
    daemon.kill()  # While the agent works.
    github.push(pull, [check("second", "failure")])
    start()
    die_after("ending", finish)
    if story(daemon)["entry"]["status"] == "in_progress":  # Its commit was shared, and so lost.
        finish()
    until(lambda: story(daemon)["entry"]["status"] == "queued")
    daemon.kill()  # Between the requeue and its attempt.
    start()
    take()
    github.push(pull, [check("third", "failure")])
    die_after("parking", finish)

    until(lambda: needs(daemon) == ["follow_up_failed"])
    notes = [event["payload"].get("note") for event in daemon.events(type="queue_added")]
    assert [note for note in notes if note] == [
        f"follow-up on PR #7: {name} failed" for name in ("first", "second")
    ]
    assert len(story(daemon)["attempts"]) == 3
    assert len(until(lambda: daemon.events(type="needs_you"))) == 1
    assert "Traceback" not in daemon.log
