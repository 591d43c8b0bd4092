"""The ways in which work was lost, and the things in real repositories that stopped an agent."""

import os
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest

from minerd.fleet.workspaces import git as our_git
from minerd.fleet.workspaces.git import GitError, git_remote
from minerd.fleet.workspaces.mirror import FetchFailed, PullBranch
from minerd.fleet.workspaces.sweeper import sweeping
from minerd.fleet.workspaces.workspace import Workspace
from tests.support.daemon import REPO
from tests.support.origin import Origin, git, serve
from tests.support.waiting import until
from tests.support.workspaces import Attempts

FIX = PullBranch("fix", REPO)
COMMIT = "echo mine > a.txt; git commit -qam mine"
pytestmark = pytest.mark.slow


@pytest.fixture
def library(root, origin):
    library = Origin(root, "acme/library")
    library.commit("main", {"version": "1"})
    origin.point_submodule("lib", library)
    return library


def test_a_later_setup_does_not_take_an_agents_files_for_its_own(origin, attempts):
    attempts.prepare()
    attempts.shell("echo mine > a.txt; echo mine > new.txt")
    assert attempts.set_up("echo setup > b.txt; touch made") == ""
    assert attempts.ask("state")[3:5] == (["a.txt"], ["new.txt"])
    origin.commit("fix", {"a.txt": "theirs"}, on="main")
    assert "would be overwritten" in attempts.prepare(FIX)
    assert attempts.remove() == "2 uncommitted files"
    assert attempts.shell("cat a.txt new.txt") == "mine\nmine"


def test_work_that_a_setup_overwrites_is_on_a_branch(attempts):
    attempts.prepare()
    attempts.shell("git update-index --assume-unchanged a.txt; echo mine | tee a.txt > new.txt")
    notes = attempts.set_up("printf a > a.txt; echo setup > new.txt")
    saved = attempts.shell("git branch --list 'minerd-*'")
    assert saved in notes
    assert attempts.shell(f"git show {saved}:a.txt {saved}:new.txt") == "mine\nmine"
    assert attempts.remove() == "1 uncommitted file, 1 unpushed commit"


def test_a_tools_changes_are_nobodys_work_while_they_stay_so(attempts):
    attempts.prepare()
    with pytest.raises(AssertionError):
        attempts.set_up("touch half; false")
    with attempts.locked() as workspace:
        assert not workspace.is_set_up
        with workspace.tool_changes():
            attempts.shell("echo formatted > a.txt; rm b.txt; touch report")
    assert attempts.ask("state") == (*attempts.place, None, [], [], [])
    attempts.shell("echo mine >> a.txt")
    assert attempts.ask("state").modified == ["a.txt"]


def test_a_pull_requests_branch_may_clash_with_a_local_one(origin, attempts):
    attempts.prepare()
    attempts.shell(f"{COMMIT}; git push -q origin HEAD:issue-1/fix")
    for _ in range(2):
        head = origin.commit("issue-1/fix", {})
        assert attempts.prepare(PullBranch("issue-1/fix", REPO)) == ""
        assert attempts.place[1] == head
    attempts.shell("git commit -q --allow-empty -m mend; git push")
    assert origin.head("issue-1/fix") == attempts.place[1]


def test_an_interrupted_move_is_not_replayed_over_a_persons_commit(root, origin, attempts):
    origin.commit("fix", {}, on="main")
    attempts.prepare(FIX)
    head = origin.commit("fix", {"b.txt": "theirs"})
    (root / "bin/git").write_text(f"""#!/bin/sh
        case "$*" in *" switch "*) echo half > b.txt; kill -KILL $PPID; exit;; esac
        exec {shutil.which("git")} "$@" """)
    (root / "bin/git").chmod(0o755)
    if (pid := os.fork()) == 0:
        try:
            attempts.prepare(FIX)
        finally:
            os._exit(0)
    assert os.waitpid(pid, 0)[1] != 0
    (root / "bin/git").unlink()
    attempts.shell("echo mine > a.txt; git commit -qm mine a.txt")
    mine = attempts.place
    notes = attempts.prepare(FIX)
    assert attempts.place == mine and "cut short" in notes and head in notes


@pytest.mark.parametrize(
    ("hide", "find"),
    [
        (f"{COMMIT}; git tag t; git reset -q --hard HEAD~", "git show t:a.txt"),
        (
            "echo mine > a.txt; GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi --autostash HEAD",
            "git rebase --abort >&2; cat a.txt",
        ),
        (
            f"git worktree add -qd ~/elsewhere; cd ~/elsewhere; {COMMIT}",
            "git show worktrees/elsewhere/HEAD:a.txt",
        ),
        (
            "(cd lib; echo mine > version; git commit -qam mine); git submodule deinit -f lib",
            "git --git-dir=.git/modules/lib show HEAD:version",
        ),
        ("git submodule deinit lib; echo mine > lib/notes", "cat lib/notes"),
        (
            "cd lib; echo mine > version; git commit -qam mine; git tag t; git reset --hard HEAD~",
            "test -f lib/version; git -C lib show t:version",
        ),
    ],
    ids=["tag", "autostash", "worktree", "deinit", "in an empty submodule", "in a submodule"],
)
def test_work_that_git_status_does_not_show_can_be_brought_back(root, origin, hide, find):
    if "lib" in hide:
        library = Origin(root, "acme/library")
        library.commit("main", {"version": "1"})
        origin.point_submodule("lib", library)
    attempts = Attempts(root, origin, sandboxed=True)
    attempts.prepare()
    attempts.shell(f"mkdir build; touch build/big; {hide}")
    assert attempts.remove() is None and not attempts.path.exists()
    shutil.rmtree(attempts.mirror.path)
    attempts.path = attempts.restore()
    assert attempts.shell(find) == "mine" and attempts.shell("cat b.txt") == "b"
    assert not (attempts.path / "build").exists()


@pytest.mark.parametrize("push", ["git push", "git push origin HEAD:another-name"])
def test_an_issue_that_returns_after_its_removal_has_its_commits(origin, attempts, push):
    attempts.prepare()
    attempts.shell(f"{COMMIT}; {push}")
    place = attempts.place
    assert attempts.remove() is None and not attempts.path.exists()
    assert not attempts.ask("starts_over", None, 0) and attempts.ask("starts_over", None, 1)
    assert attempts.prepare() == "" and attempts.place == place


def test_a_fleet_leaves_another_daemons_workspaces_and_claimed_ones_and_prunes(daemon, origin):
    root, ours = daemon.root / "workspaces", daemon.socket
    paths = []
    for number, owner in enumerate((ours, ours, daemon.root / "other.sock", ""), 1):
        attempts = Attempts(daemon.root, origin, f"issue:{number}", daemon=owner)
        attempts.prepare()
        paths.append(attempts.path)

    def sweep():
        with sweeping(str(root), str(ours), print):
            pass
        return [path.exists() for path in paths]

    claim = daemon.on("claim", 2, apiBaseUrl="https://api.github.com")["claim"]
    assert sweep() == [False, True, True, True]
    (old,) = root.glob("*/*/*/.removed/*")
    os.utime(old, (0, time.time() - 29 * 86400))
    daemon.on("claim.release", 2, apiBaseUrl="https://api.github.com", token=claim["token"])
    assert sweep() == [False, False, True, True] and old.exists()
    os.utime(old, (0, time.time() - 31 * 86400))
    sweep()
    assert [kept.stem for kept in old.parent.iterdir()] == ["issue-2"]


def test_what_is_left_behind_is_counted(origin, attempts):
    assert attempts.ask("left_behind") is None
    attempts.prepare()
    attempts.shell(f"{COMMIT}; git push; touch new")
    assert attempts.ask("left_behind") == "1 uncommitted file"
    attempts.shell("for n in 1 2; do echo $n > b.txt; git stash; done; rm b.txt")
    attempts.shell("git commit --allow-empty -m two")
    assert attempts.ask("left_behind") == "2 uncommitted files, 1 unpushed commit, 2 stashes"
    assert attempts.ask("left_behind", [attempts.place[1]]) == "2 uncommitted files, 2 stashes"


def test_a_submodule_that_cannot_be_checked_out_does_not_stop_the_agent(origin, attempts, library):
    git(origin.clone, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},stray")
    origin.commit("main", {})
    library.path.rename(library.path.with_name("away"))
    notes = attempts.prepare()
    assert "submodule lib could not" in notes and "submodule stray could not" in notes
    assert attempts.place == ("issue-1", origin.head("main")) and "earlier" not in notes
    library.path.with_name("away").rename(library.path)
    assert "submodule lib" not in attempts.prepare() and attempts.shell("cat lib/version") == "1"


def test_ignored_clones_line_endings_and_former_submodules_are_not_work(origin, attempts, library):
    origin.commit("main", {"dos.txt": "one\r\ntwo\r\n"})
    origin.commit("main", {".gitattributes": "*.txt text\n"})
    attempts.prepare()
    attempts.shell(f"git clone -q {library.path} build/dep; touch build/dep/made dos.txt")
    git(origin.clone, "rm", "--cached", "lib")
    head = origin.commit("main", {".gitmodules": None})
    assert attempts.prepare() == "" and attempts.place[1] == head
    assert attempts.shell("git status -s") == "M dos.txt\n?? lib/"
    assert attempts.remove() is None and not attempts.path.exists()


def test_no_move_overwrites_an_ignored_file_or_a_submodule(origin, attempts, library):
    attempts.prepare()
    attempts.shell("mkdir build; echo mine > build/notes; echo mine > lib/version")
    origin.commit("fix", {".gitignore": "", "build/notes": "theirs"}, on="main")
    assert "build/notes" in attempts.prepare(FIX)
    git(origin.clone, "checkout", "--detach", origin.head("main"))
    git(origin.clone, "rm", "-r", "lib")
    origin.commit("fix", {"lib": "a file"}, on="main")
    assert "replaced by a file" in attempts.prepare(FIX)
    assert attempts.shell("cat build/notes lib/version") == "mine\nmine"


def test_the_next_agent_is_told_of_a_rebase(origin, attempts):
    attempts.prepare()
    origin.commit("main", {"a.txt": "theirs"})
    attempts.shell(f"{COMMIT}; git push; git fetch; ! git rebase origin/main")
    assert "A rebase is under way" in attempts.prepare(PullBranch("issue-1", REPO))
    state = attempts.ask("state")
    assert (state.branch, state.under_way, state.modified) == (None, "rebase", ["a.txt"])


def test_the_agent_is_told_when_the_checkout_has_moved_since_the_setup(origin, attempts):
    attempts.prepare()
    attempts.set_up("cp a.txt installed")
    assert attempts.prepare() == ""
    origin.commit("main", {"a.txt": "a new lock file"})
    notes = attempts.prepare()
    assert "`cp a.txt installed`" in notes and "changed installed" in notes and "moved" in notes


def test_a_push_works_whatever_the_users_default_remote(root, origin, attempts):
    git(root, "config", "--global", "remote.pushDefault", "personal")
    attempts.prepare()
    attempts.shell(f"{COMMIT}; git push")
    assert origin.head("issue-1") == attempts.place[1]


def commands_that_name(text):
    search = ["grep", "-lsFf-", *Path("/proc").glob("[0-9]*/cmdline")]
    return subprocess.run(search, input=text, capture_output=True, text=True).stdout


def test_a_silent_server_ends_git_and_its_helpers(root, origin, monkeypatch):
    monkeypatch.setattr(our_git, "SILENCE_SECONDS", 0.5)
    server = serve(root)
    server.hangs = True
    with pytest.raises(FetchFailed, match="silent"):
        Attempts(root, server).prepare()
    until(lambda: not commands_that_name(server.url))


def test_a_slow_transfer_outlasts_the_limit_on_silence(root, origin, monkeypatch):
    monkeypatch.setattr(our_git, "SILENCE_SECONDS", 1)
    listener = socket.create_server(("127.0.0.1", 0))

    def trickle():
        with listener, listener.accept()[0] as client:
            client.recv(1000)
            for number in range(12):
                line = f"{'1' * 40} refs/heads/b{number}\n"
                client.sendall(f"{len(line) + 4:04x}{line}".encode())
                time.sleep(0.2)
            client.sendall(b"0000")
            client.recv(1000)

    threading.Thread(target=trickle, daemon=True).start()
    url = f"git://127.0.0.1:{listener.getsockname()[1]}/x"
    assert len(git_remote(origin.clone, "ls-remote", url).splitlines()) == 12


def test_a_refusal_has_gits_words_and_no_progress(origin):
    hook = origin.path / "hooks/pre-receive"
    hook.write_text("#!/bin/sh\necho 'Status: 1 check is required'; exit 1")
    hook.chmod(0o755)
    git(origin.clone, "commit", "--allow-empty", "-m", "new")
    with pytest.raises(GitError) as caught:
        git_remote(origin.clone, "push", "--progress", "--porcelain", str(origin.path), "HEAD:main")
    assert [line.split(":")[0] for line in str(caught.value).splitlines()] == ["remote", "error"]
    assert "[remote rejected]" in caught.value.output


@pytest.mark.parametrize(
    "damage",
    [
        "echo rubbish > HEAD",
        "echo '[' >> config",
        "b=$(git rev-parse main:b.txt | sed 's|..|objects/&/|'); rm -f $b; echo rubbish > $b",
    ],
    ids=["head", "config", "object"],
)
def test_a_corrupt_mirror_is_rebuilt_with_all_that_a_checkout_borrows(root, origin, damage):
    origin.commit("fix", {"only-here": "gone from GitHub"}, on="main")
    first, second = (Attempts(root, origin, f"issue:{n}", sandboxed=True) for n in (1, 2))
    first.prepare(FIX)
    first.shell(COMMIT)
    git(origin.path, "branch", "-D", "fix")
    subprocess.run(["sh", "-ec", damage], cwd=first.mirror.path / ".git", check=True)
    assert second.prepare() == "" and second.shell("cat b.txt") == "b"
    assert first.shell("git fsck; git show HEAD:only-here") == "gone from GitHub"


def test_a_mirror_with_a_corrupt_pack_is_rebuilt(root, origin):
    origin.commit("fix", {"only-here": "gone from GitHub"}, on="main")
    first = Attempts(root, origin, sandboxed=True)
    first.prepare(FIX)
    git(first.mirror.path / ".git", "gc")
    git(origin.path, "branch", "-D", "fix")
    (index,) = first.mirror.objects.glob("pack/*.idx")
    index.chmod(0o644)
    index.write_text("rubbish")
    first.prepare()
    assert first.shell("git fsck; git show fix:only-here") == "gone from GitHub"


def test_a_base_and_a_fork_decide_where_a_branch_starts_and_what_it_is_called(root, origin):
    develop = origin.commit("develop", {"c.txt": "c"}, on="main")
    origin.commit("issue-1-2", {}, on="main")
    Origin(root, "me/widgets").commit("issue-1", {}, on="main")
    for flags in ({"base": "gone"}, {"fork": "me/gone"}):
        with pytest.raises(FetchFailed, match=f"--{next(iter(flags))}"):
            Attempts(root, origin, **flags).prepare()
    attempts = Attempts(root, origin, base="develop", fork="me/widgets")
    assert attempts.prepare() == "" and attempts.place == ("issue-1-2", develop)
    assert (attempts.mirror.base_branch, attempts.mirror.default_branch) == ("develop", "main")
    attempts.shell(f"{COMMIT}; git push {attempts.mirror.url_of('me/widgets')} HEAD")
    git(attempts.mirror.path / ".git", "update-ref", "refs/publish/issue-1", develop)
    assert attempts.prepare() == ""
    assert "publish" in git(attempts.mirror.path / ".git", "for-each-ref")
    assert "publish" not in attempts.shell("git for-each-ref")


def test_a_branch_remembers_what_it_has_contained_and_what_was_pushed(origin, attempts):
    attempts.prepare()
    attempts.shell(f"{COMMIT}; git commit --allow-empty -m two")
    first = attempts.shell("git rev-parse HEAD~")
    attempts.shell("git reset --hard HEAD~2; git commit --allow-empty -m rewritten")
    theirs = origin.commit("issue-1", {"b.txt": "theirs"}, on="main")
    assert f"{theirs}. Bring the two together" in attempts.prepare()
    contained = [attempts.ask("has_contained", commit) for commit in (first, theirs, "1" * 40)]
    assert contained == [True, False, False]
    attempts.ask("note_pushed", attempts.place[1])
    assert attempts.shell("git rev-parse origin/issue-1") == attempts.place[1]
    assert attempts.ask("left_behind") is None
    with attempts.locked() as workspace:
        (ready := workspace.sidecar("ready")).touch()
    assert Workspace.find(attempts.path / ".git/refs").path == attempts.path
    assert Workspace.find(attempts.path.parent) is None
    attempts.remove()
    assert not ready.exists()
