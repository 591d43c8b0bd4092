"""The checks before a launch, and the need of a repository that cannot be used."""

import pytest

from tests.support.daemon import REPO
from tests.support.fleet import fill, install, install_agent, needs, results
from tests.support.origin import Origin, git
from tests.support.publishing import COMMIT
from tests.support.waiting import until

PAID = 'echo >> "$FAKE_AGENT/launches"'


def launches(project):
    file = project.daemon.root / "launches"
    return len(file.read_text()) if file.exists() else 0


def no_right_to_push(project):
    project.server.read_only.add(REPO)
    return project.server.read_only.clear


def no_identity(project):
    def configure(*arguments):
        git(project.daemon.root, "config", "--global", *arguments)

    configure("user.useConfigOnly", "true")
    configure("--unset", "user.email")
    return lambda: configure("user.email", "test@example.com")


def gh_logged_out(project):
    install(project.daemon, "gh", "echo 'no oauth token found' >&2; exit 1")
    return lambda: install(project.daemon, "gh", "echo token")


def no_login_to_clone(project):
    project.server.is_private = True
    password = project.server.password_file.rename(project.daemon.root / "elsewhere")
    return lambda: password.rename(project.server.password_file)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "words", "remedy"),
    [
        (no_right_to_push, "Permission to acme/widgets.git denied", "--fork"),
        (no_identity, "no identity", "git config --global user.name"),
        (gh_logged_out, "no oauth token found", "gh auth login"),
        (no_login_to_clone, "could not read Username", "gh auth setup-git"),
    ],
)
def test_a_mistake_in_the_setup_costs_no_launch_and_is_one_need(project, mistake, words, remedy):
    daemon = project.daemon
    for number in range(2, 6):
        project.issues.add(number)
    fill(daemon, 5)
    install_agent(daemon, "claude", PAID)
    mend = mistake(project)
    work = project.start(None, "--agent=claude", "--rest=1h", "--max-launches=1")
    need = until(lambda: needs(daemon).get("repo_unavailable"))
    assert words in need["detail"] and remedy in need["action"] and need["repoFullName"] == REPO
    work.await_line(" later ")
    assert launches(project) == 0 and len(daemon.call("status")["needsYou"]) == 1
    assert [len(results(daemon, issue)) for issue in range(1, 6)] == [1, 0, 0, 0, 0]
    mend()
    daemon.ok("resume")
    work.await_line(" done ", 5)
    assert launches(project) == 5 and "repo_unavailable" not in needs(daemon)
    assert "resting" not in work.stop()


def test_a_mistyped_repository_is_a_need_at_once(project):
    install_agent(project.daemon, "claude", PAID)
    output = project.start(None, "--agent=claude", "--issue=acme/widgtes#1").finished()
    assert "not found" in needs(project.daemon)["repo_unavailable"]["detail"]
    assert "check the repository's name" in output.splitlines()[-1]


def test_a_missing_gh_is_named_and_the_checks_can_be_skipped(project):
    install_agent(project.daemon, "claude", PAID)
    (project.daemon.root / "bin/gh").unlink()
    for program in ("git", "sh", "cat"):
        (project.daemon.root / "bin" / program).symlink_to(f"/usr/bin/{program}")
    without_gh = {"env": {"PATH": project.daemon.env["PATH"].removesuffix(":/usr/bin:/bin")}}
    assert "gh is not on the PATH" in project.attempt(None, "--agent=claude", **without_gh)["note"]
    assert launches(project) == 0
    assert project.attempt(None, "--agent=claude", "--skip-checks")["result"] == "done"


@pytest.mark.slow
def test_gemini_cannot_use_gits_login_so_the_check_names_publish(project):
    install_agent(project.daemon, "gemini", PAID)
    assert project.attempt(None, "--agent=gemini")["result"] == "later"
    assert "--publish" in needs(project.daemon)["repo_unavailable"]["action"]
    assert launches(project) == 0
    assert project.attempt(None, "--agent=gemini", "--publish")["result"] == "done"


@pytest.mark.slow
def test_a_publishing_fleet_needs_a_token_that_github_accepts(project):
    project.attempt("true", "--publish", env={"GH_TOKEN": ""})
    assert "GH_TOKEN" in needs(project.daemon)["repo_unavailable"]["action"]
    project.github.rules["/repos/acme/widgets$"] = (401, {}, {"message": "Bad credentials"})
    assert "Bad credentials" in project.attempt("true", "--publish")["note"]
    project.github.rules.clear()
    install(project.daemon, "gh", "echo from-gh")
    project.writes.token = "from-gh"
    assert project.attempt(COMMIT, "--publish", env={"GH_TOKEN": ""})["result"] == "done"


def test_the_state_of_the_issues_own_branch_does_not_matter_and_no_hook_runs(project):
    project.origin.commit("issue-1", {"theirs": ""}, on="main")
    ran = project.daemon.root / "ran"
    install(project.daemon, "pre-push", f"touch {ran}; exit 1")
    git(project.daemon.root, "config", "--global", "core.hooksPath", project.daemon.root / "bin")
    install_agent(project.daemon, "claude", "git commit -q --allow-empty -m mine")
    assert project.attempt(None, "--agent=claude")["result"] == "done" and not ran.exists()
    assert project.branches == ["issue-1", "main"]


@pytest.mark.slow
def test_the_third_failed_fetch_is_a_need_and_other_repositories_go_on(project):
    daemon = project.daemon
    project.attempt("true", "--workspace")
    Origin(daemon.root, "acme/other")
    project.origin.path.rename(away := daemon.root / "away")
    daemon.on("queue.requeue", 1)
    work = project.start("true", "--workspace", "--rest=0.3")
    need = until(lambda: needs(daemon).get("repo_unavailable"))
    assert "not found" in need["detail"] and len(project.attempts) >= 4
    daemon.on("queue.add", 1, repo="acme/other")
    work.await_line("done      acme/other#1")
    away.rename(project.origin.path)
    until(lambda: project.attempts[-1]["result"] == "done")
    assert "repo_unavailable" not in needs(daemon) and "resting" not in work.stop()


@pytest.mark.slow
def test_a_failed_check_holds_back_only_the_fleet_that_met_it(project):
    daemon = project.daemon
    project.issues.add(2)
    fill(daemon, 2)
    install_agent(daemon, "gemini", PAID)
    gemini = project.start(None, "--agent=gemini", "--rest=1h")
    gemini.await_line(" later ")
    project.start("true", "--workspace", "--until-empty").finished()
    assert results(daemon, 2) == ["done"] and "repo_unavailable" in needs(daemon)
    gemini.stop()
    project.start(None, "--agent=gemini", "--publish", f"--issue={REPO}#1").finished()
    assert results(daemon, 1) == ["later", "done"]
    assert daemon.event_types("needs_you") == ["needs_you"] * 2  # The second is its `no_pr`.


@pytest.mark.slow
def test_a_setup_may_say_where_and_how_the_agent_pushes(project):
    fork = project.fork("me/widgets")
    project.server.read_only.add(REPO)
    setup = f"--setup=git remote set-url --push origin {fork}"
    install_agent(project.daemon, "claude", f"{COMMIT}; git push -q; [ $MINERD_ATTEMPT = 2 ]")
    assert project.attempt(None, "--agent=claude", setup)["result"] == "failed"
    project.attempt(None, "--agent=claude", setup)
    assert git(fork, "show", "issue-1:work") == "1\n2"
