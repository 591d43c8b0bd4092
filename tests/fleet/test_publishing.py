"""`minerd work --publish`, with real git, an origin that needs a login, and GitHub's stand-in."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minerd.fleet.publishing import wording
from minerd.github.models import is_command
from tests.support.daemon import REPO
from tests.support.fleet import fill, fleets, install, install_agent, needs, parent_of, story
from tests.support.github import check, review
from tests.support.origin import Origin, git, show_pull
from tests.support.publishing import COMMIT
from tests.support.waiting import text_of, until

KEEP_PROMPT = 'cat > "$FAKE_AGENT/prompt$MINERD_ATTEMPT"'
MARKER = "0123456789abcdef"


def prompt(project, attempt):
    return (project.daemon.root / f"prompt{attempt}").read_text()


def test_a_commit_becomes_a_linked_pull_request_and_a_later_attempt_one_comment(project):
    project.writes.token = "may-write"  # The daemon's own token may only read.
    may_write = {"env": {"GH_TOKEN": "may-write"}}
    second = "git commit -q --allow-empty -m Later"
    attempt = project.attempt(f"{COMMIT}; {second}; echo Added the tax.", "--draft", **may_write)
    assert (attempt["result"], attempt["leftBehind"]) == ("done", None)
    (opened,) = project.writes.opened
    body = opened.pop("body")
    assert opened == {"title": "Work 1", "head": "issue-1", "base": "main", "draft": True}
    assert body.startswith("Added the tax.\n") and "an agent" in body and body.endswith("Closes #1")
    assert [pr["prNumber"] for pr in story(project.daemon, 1)["prs"]] == [101]
    project.attempt(f"{COMMIT}; echo Rounded it.", "--publish", **may_write)
    (comment,) = project.pull.comments
    assert comment["body"].startswith("Rounded it.\n") and "<!-- minerd:" in comment["body"]
    assert project.file("work") == "1\n2" and len(project.writes.opened) == 1
    assert project.daemon.ok("report")["totals"]["prsOpened"] == 1


def test_with_no_commit_there_is_no_pull_request_and_a_need(project):
    assert project.attempt("echo It works already.", "--publish")["result"] == "done"
    assert "It works already." in needs(project.daemon)["no_pr"]["detail"]
    assert project.branches == ["main"]


@pytest.mark.slow
def test_a_question_publishes_nothing_and_its_answer_resumes_the_session(project):
    ask = '[ $MINERD_ATTEMPT = 2 ] || touch "$MINERD_ASK_FILE"; echo Up, or down?'
    install_agent(project.daemon, "claude", f"{KEEP_PROMPT}; {COMMIT}; {ask}")
    first = project.attempt(None, "--agent=claude", "--publish")
    assert (first["result"], first["note"]) == ("parked", "Up, or down?")
    assert needs(project.daemon)["parked"]["detail"] == "Up, or down?"
    assert "MINERD_ASK_FILE" in prompt(project, 1) and "git push" not in prompt(project, 1)
    assert project.branches == ["main"]
    second = project.attempt(None, "--agent=claude", "--publish", note="Down.")
    assert (second["result"], second["sessionId"]) == ("done", first["sessionId"])
    assert project.file("work") == "1\n2"


@pytest.mark.slow
@pytest.mark.parametrize(
    "script",
    ['minerctl queue park "$MINERD_REPO#1" --note Why', 'minerctl queue done "$MINERD_REPO#1"'],
)
def test_nothing_is_published_without_the_lease(project, script):
    project.attempt(f"{COMMIT}; {script}", "--publish")
    assert project.branches == ["main"] and project.writes.opened == []


@pytest.mark.slow
def test_nothing_is_published_to_a_pull_request_that_has_closed_meanwhile(project):
    project.attempt(COMMIT, "--publish")
    until(lambda: story(project.daemon, 1)["prs"][0]["branch"])
    project.daemon.on("queue.requeue", 1)
    root = project.daemon.root
    wait = f"echo > {root}/began; until [ -e {root}/closed ]; do sleep 0.02; done"
    work = project.start(f"{COMMIT}; {wait}", "--publish", "--until-empty")
    text_of(root / "began")
    project.pull.fields["state"] = "closed"
    (root / "closed").touch()
    work.finished()
    assert project.file("work") == "1" and project.pull.comments == []
    assert project.attempts[-1]["leftBehind"] == "1 unpushed commit"


CONFLICT = "git switch -qc other HEAD~; echo x > work; git add .; git commit -qm x; git switch -q -"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mistake", "told", "mend"),
    [
        ("git switch -qc side", "not on the issue's branch", "git switch -q issue-1"),
        (f"{CONFLICT}; git merge other", "merge is still under way", "git merge --abort"),
        ("echo more >> work", "uncommitted: work", "git commit -qam More"),
        ("touch stray", "uncommitted: stray", "true"),
        (
            "echo 2 != 3 > broken; git add .; git commit -qm x",
            "    2 != 3",
            "git revert -n @; git commit -qm y",
        ),
    ],
)
def test_unfinished_work_fails_and_the_same_session_is_shown_why(project, mistake, told, mend):
    plan = f"case $MINERD_ATTEMPT in 1) {COMMIT}; {mistake};; *) {mend};; esac; true"
    install_agent(project.daemon, "claude", f"{KEEP_PROMPT}; {plan}")
    verify = "--verify=touch coverage; echo verified >> README; ! cat broken"
    flags = ("--agent=claude", "--setup=touch installed", verify)
    first = project.attempt(None, *flags)
    assert first["result"] == "failed" and project.branches == ["main"]
    second = project.attempt(None, *flags)
    assert told in prompt(project, 2)
    assert (second["result"], second["sessionId"]) == ("done", first["sessionId"])
    assert project.file("README") == "About widgets" and len(project.writes.opened) == 1


@pytest.mark.slow
def test_the_commit_that_was_verified_is_the_one_that_is_pushed(project):
    project.attempt(COMMIT, "--verify=git commit -q --allow-empty -m Unverified")
    assert git(project.origin.path, "log", "-1", "--format=%s", "issue-1") == "Work 1"


@pytest.mark.slow
def test_a_rebase_is_pushed_and_somebody_elses_push_is_never_overwritten(project):
    project.attempt(COMMIT, "--publish")
    moved = project.origin.commit("main", {"moved": ""})
    project.attempt("git rebase -q origin/main", "--publish")
    assert git(project.origin.path, "rev-parse", "issue-1~") == moved

    clone = project.origin.clone
    theirs = (
        f"(cd {clone}; git fetch -q {project.origin.path} issue-1; git checkout -q FETCH_HEAD; "
        f"touch theirs; git add .; git commit -qm Theirs; "
        f"git push -q {project.origin.path} @:issue-1)"
    )
    failed = project.attempt(f"{COMMIT}; {theirs}", "--publish")
    assert failed["result"] == "failed" and "somebody else has pushed" in failed["note"]
    assert project.file("theirs") == "" and project.file("work") == "1"
    merge = "grep -q 'and keep both' && git merge -q --no-edit origin/issue-1"
    assert project.attempt(merge, "--publish", "--brief")["result"] == "done"
    assert project.file("theirs") == "" and project.file("work") == "1\n3"
    assert len(project.pull.comments) == 2


@pytest.mark.slow
def test_a_contributor_works_from_a_fork_against_another_base(project):
    project.origin.commit("develop", {"next": "yes"}, on="main")
    fork = project.fork("me/widgets")
    project.server.read_only.add(REPO)
    refusal = {"message": "Validation Failed", "errors": [{"message": "fork_collab Fork collab"}]}
    refusals = [(422, {}, refusal)]
    project.writes.before = lambda _: refusals and refusals.pop()
    for _ in range(2):
        assert project.attempt(COMMIT, "--fork=me", "--base=develop")["result"] == "done"
    (opened,) = project.writes.opened
    assert (opened["head"], opened["base"]) == ("me:issue-1", "develop")
    assert git(fork, "show", "issue-1:work", "issue-1:next") == "1\n2\nyes"
    assert project.branches == ["develop", "main"] and len(project.pull.comments) == 1
    assert [pr["prNumber"] for pr in story(project.daemon, 1)["prs"]] == [101]


def test_the_base_branch_is_never_pushed_to(project):
    before = project.origin.head("main")
    pull = project.issues.open_pull(project.issue, 7, fields={"base": {"ref": "develop"}})
    show_pull(project.github, pull, "main", check("unit"))
    project.daemon.on("watch.add", 7, issueNumber=1)
    attempt = project.attempt(COMMIT, "--publish")
    assert attempt["result"] == "parked" and "base branch" in attempt["note"]
    assert project.origin.head("main") == before


def test_a_token_is_sent_to_no_other_host_than_the_daemons(project):
    project.daemon.on("queue.add", 1, apiBaseUrl=f"{project.server.url}/api/v3")
    project.start(COMMIT, "--publish", "--until-empty", env={"GH_ENTERPRISE_TOKEN": "x"}).finished()
    assert "not the daemon's GitHub" in needs(project.daemon)["parked"]["detail"]
    assert [path for _, path, _ in project.server.requests if "api" in path] == []


@pytest.mark.slow
def test_a_lasting_refusal_parks_the_item_and_a_requeue_launches_nothing(project):
    hook = project.origin.path / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho 'GH006: Protected branch update failed' >&2; exit 1\n")
    hook.chmod(0o755)
    assert project.attempt(f"{COMMIT}; echo Mended.", "--publish")["result"] == "parked"
    assert "GH006: Protected branch" in needs(project.daemon)["parked"]["detail"]
    hook.unlink()
    project.writes.token = "another"
    assert "Resource not accessible" in project.attempt("false", "--publish")["note"]
    project.writes.token = None
    assert project.attempt("false", "--publish")["result"] == "done"
    assert project.file("work") == "1" and project.writes.opened[0]["body"].startswith("Mended.")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_an_lfs_file_is_uploaded_and_a_forged_one_is_not(project):
    script = """git lfs track '*.bin'; echo large > a.bin; echo other > b.bin
        git add .; git commit -qm Large
        file=$(grep -rl other .git/lfs/objects); rm $file; echo forge > $file"""
    git(project.daemon.root, "lfs", "install", "--skip-repo")
    assert project.attempt(script, "--publish")["result"] == "done", project.output
    stored = [file for file in (project.origin.path / "lfs").rglob("*") if file.is_file()]
    assert [file.read_text() for file in stored] == ["large\n"]
    assert stored[0].name in project.file("a.bin")
    assert not list(project.daemon.root.glob("home/.local/**/.mirror/.git/lfs/objects/*"))


@pytest.mark.slow
def test_a_tracked_issue_goes_round_and_the_fleets_comment_is_never_an_order(project):
    daemon = project.daemon
    project.issue.labels.append("agent")
    daemon.ok("track", REPO, "--label", "agent", "--comments")
    work = project.start(f"{COMMIT}; echo /agent again, @user-2", "--publish")
    work.await_line(" done ")
    show_pull(project.github, project.pull, "issue-1", check("unit"))
    project.pull.reviews.append(review("user-2", "COMMENTED", body="Round it."))
    work.await_line(" done ", 2)
    show_pull(project.github, project.pull, "issue-1", check("unit"))
    until(lambda: "pr_can_merge" in needs(daemon))
    project.issues.merge(project.issue)
    until(lambda: not Path(project.attempts[-1]["workspace"]).exists())
    work.stop()
    assert len(project.attempts) == 2 and len(project.pull.comments) == 1


@pytest.mark.slow
def test_a_fork_of_another_repository_gets_nothing(project):
    other = Origin(project.daemon.root, "me/gadgets")
    assert "is no fork of" in project.attempt(COMMIT, "--fork=me/gadgets")["note"]
    assert git(other.path, "branch") == "* main"


@pytest.mark.slow
def test_a_verification_that_mends_a_file_does_not_pass_the_commit_next_time(project):
    mender = "--verify=grep -q good work || { echo good > work; exit 1; }"
    for script in (COMMIT, "true"):
        failed = project.attempt(script, mender)
        assert failed["result"] == "failed"
    assert git(failed["workspace"], "log", "--all", "--oneline", "-Sgood")


@pytest.mark.slow
def test_a_rest_for_failed_verifications_names_them_and_not_the_agents_words(project):
    fill(project.daemon, 3)
    work = project.start(f"{COMMIT}; echo Fixed it.", "--verify=false", "--rest=1h")
    work.await_line("in a row failed: ")
    assert "in a row failed: the verification failed" in work.stop()


@pytest.mark.slow
def test_a_verification_that_never_ends_keeps_the_session_and_is_told(project):
    install_agent(project.daemon, "claude", f"{KEEP_PROMPT}; {COMMIT}")
    hangs = "--verify=[ $MINERD_ATTEMPT = 2 ] || sleep 100"
    first = project.attempt(None, "--agent=claude", hangs, "--max-time=6")
    assert project.attempt(None, "--agent=claude", hangs)["sessionId"] == first["sessionId"]
    assert "did not finish" in prompt(project, 2)


@pytest.mark.slow
def test_an_untracked_file_is_excused_only_once_it_has_been_named(project):
    project.attempt(f"{COMMIT}; touch new.py; git switch -qc side", "--publish")
    assert "new.py" in project.attempt("git switch -q issue-1", "--publish")["note"]


@pytest.mark.slow
def test_a_commit_inside_a_submodule_is_not_published_as_a_pointer_to_nothing(project):
    project.origin.point_submodule("lib", Origin(project.daemon.root, "acme/lib"))
    script = "git -C lib commit -q --allow-empty -m Inside; git commit -qam Bump"
    assert "submodule lib" in project.attempt(script, "--publish")["note"]
    assert project.branches == ["main"]


@pytest.mark.slow
def test_the_base_is_the_one_that_github_has_when_the_work_is_published(project):
    project.origin.commit("develop", {"next": ""}, on="main")
    project.origin.commit("main", {"hotfix": ""})
    project.attempt('touch "$MINERD_ASK_FILE"', "--publish")
    project.origin.commit("later", {"theirs": ""}, on="develop")
    merge_theirs = f"git -C {project.origin.path} branch -f develop later"
    project.attempt(
        f"{merge_theirs}; git pull -q --rebase origin develop; {COMMIT}", "--base=develop"
    )
    assert project.writes.opened[0]["title"] == "Work 2"
    assert git(project.origin.path, "rev-list", "--count", "develop..issue-1") == "1"


@pytest.mark.slow
@pytest.mark.parametrize("mishap", ["deleted", "closed and requeued", "closed"])
def test_ready_work_that_has_lost_its_place_is_not_announced(project, mishap):
    project.attempt(COMMIT, "--publish")
    status = 502 if mishap == "closed" else 403
    project.writes.before = lambda _: (status, {}, {})
    held_up = project.attempt(f"{COMMIT}; echo Stale words.", "--publish")
    project.writes.before = lambda _: None
    if mishap == "deleted":
        git(project.origin.path, "branch", "-f", "issue-1", "issue-1~")
        shutil.rmtree(held_up["workspace"])
    else:
        project.pull.fields["state"] = "closed"
        project.daemon.on("poll", 101)
    assert project.attempt(f"{COMMIT}; echo Fresh words.", "--publish")["result"] == "done"
    texts = [
        text["body"]
        for text in (*project.writes.opened[1:], *project.github.pulls[REPO, 101].comments)
    ]
    assert [text.split()[0] for text in texts] == ([] if mishap == "closed" else ["Fresh"])


class Saboteur:
    """Strikes once, just before or just after one step of publishing has reached the server."""

    def __init__(self, project, step, victim):
        self.project, self.step, self.victim = project, step, victim
        self._file = project.daemon.root / "step"
        project.writes.before = lambda target: self._at(f"before {target.rpartition('/')[2]}")
        project.writes.after = lambda target: self._at(f"after {target.rpartition('/')[2]}")
        if hook := {"before push": "pre-receive", "after push": "post-receive"}.get(step):
            wait = f"touch {self._file}; while [ -e {self._file} ]; do sleep 0.01; done"
            # To lose git's reply, the hook kills the server's side of the push.
            lose = "kill -KILL $PPID" if victim == "reply" else ""
            (project.origin.path / "hooks" / hook).write_text(f"#!/bin/sh\nrm $0; {wait}; {lose}")
            (project.origin.path / "hooks" / hook).chmod(0o755)

    def _at(self, step):
        """The server waits here, as git does in its hook, until the test has struck."""
        if step != self.step:
            return None
        self._file.touch()
        until(lambda: not self._file.exists())
        return (502, {}, b"<html>Bad Gateway</html>") if self.victim == "reply" else None

    def strike(self):
        daemon = self.project.daemon
        until(self._file.exists)
        (entry,) = daemon.entries(status="in_progress")
        runner = entry["pid"]
        pids = {"fleet": parent_of(parent_of(runner)), "supervisor": parent_of(runner)}
        for victim, pid in {**pids, "runner": runner}.items():
            if self.victim in (victim, "all"):
                os.kill(pid, signal.SIGKILL)
        if self.victim == "daemon":
            daemon.kill()
        self.step = None
        self._file.unlink()


STEPS = ["before push", "after push", "before pulls", "after pulls"]
STEPS += ["before comments", "after comments"]
VICTIMS = ["fleet", "supervisor", "runner", "all", "daemon", "reply"]


@pytest.mark.slow
@pytest.mark.parametrize("victim", VICTIMS)
@pytest.mark.parametrize("step", STEPS)
def test_publishing_survives_a_kill_or_a_lost_reply_at_any_step(project, step, victim, request):
    """With `--kills 100` it tries every pair, and otherwise a third of them."""
    if (STEPS.index(step) + VICTIMS.index(victim)) % 3 and request.config.getoption("kills") < 100:
        pytest.skip("only with --kills 100")
    daemon, is_follow_up = project.daemon, step.endswith("comments")
    script = f"echo >> {daemon.root}/launches; {COMMIT}; echo Done."
    fill(daemon, 1)
    if is_follow_up:
        project.attempt(script, "--publish")
        until(lambda: story(daemon, 1)["prs"][0]["branch"])
        daemon.on("queue.requeue", 1)
    saboteur = Saboteur(project, step, victim)
    work = project.start(script, "--publish", "--rest=0.1")
    saboteur.strike()
    if victim == "daemon":
        daemon.start()
    if victim in ("fleet", "all"):
        work = project.start(script, "--publish", "--rest=0.1")
        until(lambda: work.process.pid in [fleet["pid"] for fleet in fleets(daemon)])
    until(lambda: daemon.entries(status="done"))
    work.stop()
    assert len((daemon.root / "launches").read_text()) == 1 + is_follow_up
    assert len(project.writes.opened) == 1 and len(project.pull.comments) == is_follow_up
    assert len(project.file("work").split()) == 1 + is_follow_up
    assert project.writes.opened[0]["body"].startswith("Done.")
    assert [pr["prNumber"] for pr in story(daemon, 1)["prs"]] == [101]


PIECES = ["@", "user", "Fixes ", "#", "2", "GH-", "https://github.com/a/b/issues/", "/agent", "\n"]
PIECES += ["\r", " ", "```", "<!--", " minerd:", MARKER, " -->", "&#64;", "&num;", "<b>", "x" * 150]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_an_agents_words_close_nothing_notify_nobody_and_order_nothing(words):
    description, title = wording.description(words, MARKER, 1), wording.title(words)
    theirs, _, ours = description.partition("_Written by an agent._")
    for text in (theirs, title):
        assert not re.search(r"@\w|(#|GH-|/issues/)\d|&(#|\w+;)|<[!a-z]", text)
        assert not is_command(text.replace("\r", "\n"))
    assert ours == f"\n\n<!-- minerd:{MARKER} -->\n\nCloses #1" and 0 < len(title) <= 256
    assert not any(line.lstrip().startswith("```") for line in theirs.splitlines())
    if words and "```" not in words:
        assert theirs.replace("\u200b", "") == f"{words}\n\n"


def test_a_wrong_flag_names_its_remedy(project):
    install(project.daemon, "agent", "")
    for flags, complaint in (
        (["--fork=a/b/c d"], "not the owner of a fork"),
        (["--base=-x"], "not the name of a branch"),
        (["--verify= "], "it is empty"),
        (["--sandbox", "--clone-url=https://token@example.com/{repo}"], "credential helper"),
        (["--share=."], "go with --sandbox"),
        (["--sandbox", "--share=nowhere"], "does not exist"),
        (["--sandbox", "--pass-env=A=b"], "only the variable's name"),
    ):
        assert complaint in project.daemon.fails("work", *flags, "--", "agent", program="minerd")
