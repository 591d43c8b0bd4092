"""`minerd work --issue`, and what `work` says when it has nothing to do."""

import time
from pathlib import Path

import pytest

from tests.support.daemon import REPO
from tests.support.fleet import fill, install_agent, needs, results
from tests.support.github import check
from tests.support.origin import show_pull
from tests.support.publishing import COMMIT
from tests.support.waiting import text_of


def test_it_works_on_the_named_issues_alone_and_ends_with_what_became_of_each(project):
    fill(project.daemon, 1, first=9)
    script = f"""case $MINERD_ISSUE in
        1) {COMMIT};;
        2) touch "$MINERD_ASK_FILE"; echo Up, or down?;;
        3) echo It broke.; exit 1;;
    esac"""
    named = (
        f"--issue={REPO}#1",
        f"--issue=https://github.com/{REPO}/issues/2",
        f"--issue={REPO}#3",
    )
    assert "#1" in project.start(script, "--publish", *named, "--dry-run").finished()
    assert len(project.daemon.entries()) == 1
    pull, question, failure = (
        project.start(script, "--publish", *named).finished().splitlines()[-3:]
    )
    assert pull.endswith(f"{REPO}#1: {project.github.url}/{REPO}/pull/101")
    assert "Up, or down?" in question and f"queue requeue {REPO}#2 --note" in question
    assert "It broke." in failure and f"minerctl logs {REPO}#3" in failure
    assert results(project.daemon, 9) == []
    assert f"minerctl run {REPO}#1 -- " in project.daemon.ctl("show", f"{REPO}#1").stdout
    project.start("true", "--publish", named[2]).finished()
    assert results(project.daemon, 3) == ["failed", "done"]


@pytest.mark.slow
def test_untracked_an_agents_own_pull_request_is_linked_and_its_question_is_a_need(project):
    daemon = project.daemon
    project.issues.add(2)
    fill(daemon, 2)
    wait = 'echo > "$FAKE_AGENT/pushed"; until [ -e "$FAKE_AGENT/opened" ]; do sleep 0.02; done'
    plan = f"[ $MINERD_ISSUE = 1 ] || exec echo Up, or down?; {COMMIT}; git push -q; {wait}"
    install_agent(daemon, "claude", plan)
    work = project.start(None, "--agent=claude", "--until-empty")
    text_of(daemon.root / "pushed")
    show_pull(project.github, project.github.add(7), "issue-1", check("unit"))
    (daemon.root / "opened").touch()
    work.finished()
    assert daemon.ok("report")["totals"]["prsOpened"] == 1
    need = needs(daemon)["no_pr"]
    assert need["identifier"] == "issue:2" and "Up, or down?" in need["detail"]


def test_a_tracked_issue_that_is_held_gets_no_attempt_and_names_force(project):
    project.issue.assignees.append("user-2")
    project.github.rules["/graphql"] = lambda: time.sleep(0.5)  # GitHub is slower than a take.
    project.daemon.ok("track", REPO)
    assert "--force" in project.start("true", "--workspace", f"--issue={REPO}#1").finished()
    assert project.attempts == []


def test_a_sweep_leaves_the_lock_of_a_persons_git(project):
    lock = Path(project.attempt("touch mine", "--workspace")["workspace"], ".git/index.lock")
    lock.touch()
    project.start("true", "--workspace", "--until-empty").finished()
    assert lock.exists()


def test_a_sweep_does_not_lock_the_workspace_of_an_unfinished_issue(project):
    lock = Path(project.attempt("false", "--workspace")["workspace"]).with_name(".issue-1.lock")
    lock.unlink()
    project.start("true", "--workspace", "--until-empty").finished()
    assert not lock.exists()


def test_work_says_when_nothing_is_tracked_or_a_label_matches_nothing(project):
    assert "nothing is tracked" in project.start("true", "--workspace", "--until-empty").finished()
    project.daemon.ok("track", REPO, "--label", "agnet")
    assert "agnet" in project.start("true", "--workspace", "--until-empty").finished()


@pytest.mark.slow
def test_the_last_line_is_about_the_latest_mistake(project):
    project.server.read_only.add(REPO)
    project.start(COMMIT, "--publish", f"--issue={REPO}#1").finished()
    output = project.start(COMMIT, "--fork=mee", f"--issue={REPO}#1").finished()
    assert "mee/widgets" in output.splitlines()[-1]


def test_work_says_that_a_person_has_stopped_an_agent(project):
    work = project.start("exec sleep 100", "--workspace", f"--issue={REPO}#1")
    work.await_line("started")
    project.daemon.ok("stop", f"{REPO}#1")
    (line,) = [line for line in work.finished().splitlines() if " after " in line]
    assert line.endswith(": stopped by a person")
