"""Workspaces, with real git. `test_agents.py` has them under a running fleet."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from minerd.fleet.workspaces.git import GitError
from minerd.fleet.workspaces.mirror import PullBranch
from minerd.fleet.workspaces.workspace import Workspace
from tests.support.daemon import REPO
from tests.support.origin import Origin, git
from tests.support.workspaces import Attempts, killed_at

FIX = PullBranch("fix", REPO)


def test_a_workspace_follows_its_issue_from_the_first_attempt_to_the_end(origin, attempts):
    assert attempts.prepare() == ""
    assert attempts.place == ("issue-1", origin.head("main"))
    moved = origin.commit("main", {"c.txt": "c"})
    attempts.prepare()
    assert attempts.place == ("issue-1", moved)
    attempts.shell("mkdir build; touch build/kept; echo 1 > a.txt; git commit -qam one; git push")
    pull = PullBranch("issue-1", REPO)
    theirs = origin.commit("issue-1", {"b.txt": None, "d/*.txt": "d"})
    assert attempts.prepare(pull) == "" and attempts.place == ("issue-1", theirs)
    assert not (attempts.path / "b.txt").exists() and (attempts.path / "build/kept").exists()
    rewritten = origin.commit("issue-1", {"e.txt": "e"}, on="main")
    assert attempts.prepare(pull) == "" and attempts.place == ("issue-1", rewritten)
    newest = origin.commit("main", {"f.txt": "f"})
    assert attempts.prepare(None, finished_prs=1) == ""
    assert attempts.place == ("issue-1-2", newest) and git(attempts.path, "status", "-s") == ""
    git(origin.path, "branch", "-D", "issue-1")
    attempts.prepare(None, finished_prs=1)
    attempts.shell("chmod -R a-w build")
    assert attempts.remove() is None
    assert sorted(os.listdir(attempts.path.parent)) == [".mirror", ".removed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "work", "reaches_the_head"),
    [
        ("echo mine > new.txt", "1 uncommitted file", True),
        ("echo mine > a.txt", "1 uncommitted file", True),
        ("echo mine > b.txt", "1 uncommitted file", False),
        ("echo mine > theirs", "1 uncommitted file", False),
        ("echo mine > a.txt; git commit -qam mine", "1 unpushed commit", False),
        ("git switch -qc side; echo mine > a.txt; git commit -qam mine", "1 unpushed commit", True),
        ("git switch -qd; echo mine > a.txt; git commit -qam mine", "1 unpushed commit", False),
        ("echo mine > a.txt; git stash -q", "1 stash", True),
    ],
)
def test_work_that_exists_nowhere_else_is_kept(origin, attempts, script, work, reaches_the_head):
    origin.commit("fix", {}, on="main")
    attempts.prepare(FIX)
    attempts.shell(script)
    head = origin.commit("fix", {"b.txt": "theirs", "theirs/file": ""})
    notes = attempts.prepare(FIX)
    assert work in notes
    assert (attempts.place == ("fix", head)) == reaches_the_head == (head not in notes)
    assert git(attempts.path, "rev-parse", "origin/fix") == head
    assert work in attempts.remove() and attempts.remove() is None
    attempts.shell("git grep -q --untracked mine || git log --all -p -m | grep -q '^+mine'")


def test_neither_a_setups_files_nor_a_commit_that_the_pull_request_has_are_work(origin, attempts):
    attempts.prepare()
    attempts.set_up("echo setup > b.txt; touch made")
    attempts.shell(
        f"git commit -q --allow-empty -m one; git push -q {origin.path} HEAD:refs/pull/1"
    )
    assert attempts.remove() == "1 unpushed commit"
    attempts.remove(attempts.place[1])
    assert not attempts.path.exists()
    attempts.prepare()
    attempts.set_up("touch made")
    attempts.shell("echo more >> made")
    assert attempts.remove() == "1 uncommitted file"


@pytest.mark.slow
@pytest.mark.parametrize("push", ["git push", "git push origin HEAD"])
def test_pushes_go_to_the_fork_that_holds_the_branch(root, origin, attempts, push):
    fork, upstream = Origin(root, "other/widgets"), origin.head("main")
    attempts.prepare(PullBranch("main", "other/widgets"))
    assert attempts.place == ("main", fork.head("main"))
    attempts.shell(f"git commit -q --allow-empty -m mend; {push}")
    assert (fork.head("main"), origin.head("main")) == (attempts.place[1], upstream)
    attempts.prepare(None, finished_prs=1)
    attempts.shell(push)
    assert origin.head("issue-1") == upstream


def test_no_name_steers_a_path_or_a_git_option(root, origin, attempts):
    for name in ("--upload-pack=touch${IFS}x", "refs/x", "a'b\"c;d"):
        head = origin.commit(name, {"a.txt": name}, on="main")
        attempts.prepare(PullBranch(name, REPO))
        assert attempts.place[1] == head
        attempts.shell("git commit -q --allow-empty -m mend; git push")
        assert origin.head(name) == attempts.place[1]
    origin.commit("HEAD", {}, on="main")
    names = ("a:refs/heads/b", "*", "../x", "a\0", "HEAD", "gone")
    wrong = [PullBranch(name, REPO) for name in names]
    for pull in (*wrong, PullBranch("main", None), PullBranch("main", "../../etc")):
        with pytest.raises(GitError):
            attempts.prepare(pull)
    identifiers = ["issue:1", "../../..", "..", "-x", "issue-1", "ISSUE:1", "é" * 1000, ".mirror"]
    paths = {Attempts(root, origin, identifier).path for identifier in identifiers}
    assert len(paths) == len(identifiers)
    assert {path.parent for path in paths} == {root / "workspaces/github.com/acme/widgets"}
    odd = Attempts(root, origin, "../x y", url="http://../../x")
    assert odd.path.resolve().parents[3] == root / "workspaces" and odd.prepare() == ""


@pytest.mark.slow
def test_submodules_are_checked_out_and_follow_the_branch_unless_they_hold_work(
    root, origin, attempts
):
    library = Origin(root, "acme/library")
    library.commit("main", {"version": "1"})
    origin.point_submodule("lib", library)
    attempts.prepare()
    assert (attempts.path / "lib/version").read_text() == "1"
    library.commit("main", {"version": "2"})
    origin.point_submodule("lib", library)
    assert attempts.prepare() == "" and (attempts.path / "lib/version").read_text() == "2"
    assert not git(attempts.path, "submodule", "status").startswith("-")
    attempts.shell("git -C lib checkout -q HEAD~")  # As if we were killed before its update.
    assert attempts.prepare() == "" and (attempts.path / "lib/version").read_text() == "2"
    attempts.shell("echo mine > lib/version")
    assert "uncommitted" in attempts.prepare()
    assert attempts.remove() and (attempts.path / "lib/version").read_text() == "mine\n"


ARM = """
printf '#!/bin/sh\\necho "$0 $*" >> %s\\ncat\\n' "$RAN" > "$RAN.sh"; chmod +x "$RAN.sh"
dir=$(git rev-parse --absolute-git-dir); mkdir -p "$dir/hooks" "$dir/info"
for hook in post-checkout reference-transaction post-index-change; do
    cp "$RAN.sh" "$dir/hooks/$hook"
done
echo '* filter=x diff=x' > "$dir/info/attributes"
git config --file "$dir/more" filter.x.clean "$RAN.sh"
git config include.path more
for key in filter.x.smudge core.fsmonitor core.sshCommand remote.origin.uploadpack; do
    git config $key "$RAN.sh"
done
touch *
"""


@pytest.mark.slow
def test_our_commands_run_nothing_that_an_agent_wrote(root, origin, attempts, monkeypatch):
    ran = root / "ran"
    monkeypatch.setenv("RAN", str(ran))
    library = Origin(root, "acme/library")
    library.commit("main", {"version": "1"})
    origin.point_submodule("lib", library)
    attempts.prepare()
    attempts.shell(f"git clone -q {library.path} build/nested")
    attempts.shell(f"(cd lib; {ARM}); (cd build/nested; {ARM}); {ARM}")
    config = (attempts.path / ".git/config").read_text()
    library.commit("main", {"version": "2"})
    origin.point_submodule("lib", library)
    head = origin.commit("fix", {"a.txt": "theirs"}, on="main")
    assert attempts.prepare(FIX) == "" and (attempts.path / "lib/version").read_text() == "2"
    assert not ran.exists()
    assert set(config.splitlines()) <= set((attempts.path / ".git/config").read_text().splitlines())
    attempts.shell("touch *; git status")
    assert attempts.place == ("fix", head) and ran.exists()  # They still run for the agent.
    ran.unlink()
    attempts.shell("touch * lib/* build/nested/*")
    attempts.remove()
    assert not ran.exists() and not attempts.path.exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        "rm -rf .git",
        "echo rubbish > .git/HEAD",
        "echo '[' >> .git/config",
        "mv .git ../moved; echo 'gitdir: ../moved' > .git",
        "echo ../../elsewhere > .git/commondir",
        "ln -sf ../../../outside .git/logs/HEAD",
    ],
)
def test_a_damaged_workspace_is_set_aside_and_never_deleted(origin, attempts, damage):
    attempts.prepare()
    attempts.shell(f"echo mine > new.txt; {damage}")
    assert "git cannot check" in attempts.remove()
    notes = attempts.prepare()
    (aside,) = attempts.path.parent.glob("issue-1.damaged-*")
    assert str(aside) in notes and (aside / "new.txt").exists()
    assert attempts.place == ("issue-1", origin.head("main"))


def test_many_attempts_share_one_mirror_and_one_workspace_has_one_holder(root, origin):
    many = [Attempts(root, origin, f"issue:{number % 4 + 1}") for number in range(8)]
    with ThreadPoolExecutor(len(many)) as pool:
        assert set(pool.map(Attempts.prepare, many)) == {""}
    assert [attempts.place[0] for attempts in many] == [f"issue-{n}" for n in (1, 2, 3, 4)] * 2
    holder, other = (Workspace(many[0].path) for _ in range(2))
    assert holder.lock() and not other.lock(wait=False)
    holder.unlock()


@pytest.mark.slow
@pytest.mark.parametrize("phase", ["making", "updating"])
def test_a_kill_at_any_step_leaves_nothing_that_the_next_attempt_trips_over(
    root, origin, attempts, phase, request
):
    """With `--kills 100` it tries every step, and otherwise every eleventh."""
    library = Origin(root, "acme/library")
    library.commit("main", {"version": "1"})
    origin.point_submodule("lib", library)
    (root / "workspaces").mkdir()
    if phase == "updating":
        attempts.prepare()
        attempts.shell("echo mine > a.txt; git config own.setting kept")
    library.commit("main", {"version": "2"})
    origin.point_submodule("lib", library)
    head = origin.commit("fix", {"b.txt": None, "c.txt": "c"}, on="main")
    shutil.copytree(root / "workspaces", root / "before")
    for step in count(1, 1 if request.config.getoption("kills") >= 100 else 11):
        shutil.rmtree(root / "workspaces")
        shutil.copytree(root / "before", root / "workspaces")
        if not killed_at(step, root, lambda: attempts.prepare(FIX)):
            break
        attempts.prepare(FIX)
        assert attempts.place == ("fix", head), step
        changes = "M a.txt" if phase == "updating" else ""
        assert git(attempts.path, "status", "-s") == changes, step
        assert (attempts.path / "lib/version").read_text() == "2", step
        if phase == "updating":
            assert git(attempts.path, "config", "own.setting") == "kept", step
    assert step > 20
