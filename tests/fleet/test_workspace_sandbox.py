"""A checkout that a sandbox has written to is not trusted. These tests need no sandbox."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest

from minerd.fleet.workspaces.git import Damaged
from minerd.fleet.workspaces.mirror import FetchFailed, PullBranch
from minerd.fleet.workspaces.workspace import NeedsSandbox, Workspace
from tests.support.daemon import REPO
from tests.support.origin import Origin, git, serve
from tests.support.workspaces import Attempts

FIX = PullBranch("fix", REPO)
needs_lfs = pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
pytestmark = pytest.mark.slow


@pytest.fixture
def origin(root):
    origin = Origin(root)
    origin.commit("main", {"a.txt": "a", "folder/b.txt": "b"})
    return origin


@pytest.fixture
def attempts(root, origin):
    return Attempts(root, origin, sandboxed=True)


@pytest.fixture
def private(root):
    """A repository of the user's, which the base branch does not name."""
    private = Origin(root, "me/private")
    private.commit("main", {"b.txt": "secret"})
    return private


def linked_files(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.stat().st_nlink > 1]


def store_in_lfs(server, repo, text):
    """Return the pointer to commit in the file's place."""
    oid = hashlib.sha256(text.encode()).hexdigest()
    server.lfs_object(repo, oid).parent.mkdir(parents=True)
    server.lfs_object(repo, oid).write_text(text)
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(text)}\n"


def test_a_checkout_loses_its_hard_links_and_is_marked_for_good(root, origin, attempts):
    plain = Attempts(root, origin)
    plain.prepare()
    os.link(plain.path / "a.txt", root / "a-package-cache")
    assert len(linked_files(plain.path)) > 1
    assert Workspace.find(plain.path / "folder").enter_sandbox() == plain.mirror.objects
    assert not linked_files(plain.path)
    with pytest.raises(NeedsSandbox, match="--sandbox"):
        plain.prepare()
    assert attempts.prepare() == "" and attempts.remove() is None
    assert attempts.prepare() == "" and not linked_files(attempts.path)
    shutil.rmtree(attempts.path)
    assert plain.prepare() == ""


@pytest.mark.parametrize(
    "plant",
    [
        "echo $PRIVATE/objects >> .git/objects/info/alternates",
        'mkdir inner; echo "gitdir: $PRIVATE" > inner/.git',
        "mkdir inner; ln -s $PRIVATE inner/.git",
        "git init -q inner; echo $PRIVATE/objects > inner/.git/objects/info/alternates",
        "ln -s $PRIVATE/HEAD .git/logs/refs/heads/hooks",
        "ln -s $PRIVATE/config .gitmodules",
        "mkfifo folder/.gitignore",
    ],
)
def test_a_checkout_that_leads_outside_is_not_used(attempts, private, plant):
    attempts.prepare()
    attempts.shell(f"PRIVATE={private.path}; {plant}")
    with pytest.raises(Damaged):
        attempts.ask("state")


def test_nothing_planted_runs_and_no_link_is_followed_up_to_the_restoring(
    root, origin, attempts, private
):
    ran = root / "ran"
    for key in ("clean", "smudge"):
        git(root, "config", "--global", f"filter.Users.{key}", f"touch {ran}; cat")
    attempts.prepare()
    attempts.shell(f"""
        printf '#!/bin/sh\\ntouch {ran}' > .git/run; chmod +x .git/run
        for hook in post-checkout reference-transaction; do ln -s ../run .git/hooks/$hook; done
        git config core.fsmonitor $PWD/.git/run; git config core.worktree {private.clone}
        echo '* filter=Users' > .git/info/attributes; touch a.txt""")
    head = origin.commit("fix", {"a.txt": "theirs"}, on="main")
    assert attempts.prepare(FIX) == "" and attempts.ask("has_contained", head)
    attempts.set_up(f"rm -r folder; ln -s {private.clone} folder")
    attempts.ask("note_pushed", head)
    assert attempts.remove() is None
    kept = attempts.restore()
    assert not ran.exists() and (private.clone / "b.txt").read_text() == "secret"
    assert (kept / "folder").is_symlink() and (kept / "a.txt").read_text() == "theirs"
    secret = git(private.path, "rev-parse", "main:b.txt")
    assert secret not in git(kept, "cat-file", "--batch-all-objects", "--batch-check")
    git(root, "config", "--global", "--remove-section", "filter.Users")
    kept.rename(attempts.path)
    assert Attempts(root, origin).ask("state").head == head
    attempts.shell("git switch --detach")
    assert not ran.exists()


def test_only_the_submodules_that_the_base_names_are_fetched(root, origin, private):
    library = Origin(root, "acme/library")
    library.commit("main", {"version": "1"})
    origin.point_submodule("lib", library)
    server = serve(root)
    server.is_private = True
    attempts = Attempts(root, server, sandboxed=True)
    assert attempts.prepare() == "" and attempts.shell("cat lib/version") == "1"
    url, commit = server.template.format(repo="me/private"), private.head("main")
    attempts.shell(f"""
        git -C lib remote set-url origin {url}; git config submodule.lib.url {url}
        git remote set-url origin {url}; mkdir new
        for name in lib new; do
            git config -f .gitmodules submodule.$name.path $name
            git config -f .gitmodules submodule.$name.url {url}
            git update-index --add --cacheinfo 160000,{commit},$name
        done
        git add .gitmodules; git commit -qm point""")
    notes = attempts.prepare()
    assert "submodule lib could not" in notes and "submodule new could not" in notes
    assert not [path for _, path, _ in server.requests if "private" in path]


@needs_lfs
def test_lfs_files_are_whole_and_come_only_from_the_bases_address(root, origin, private):
    server = serve(root)
    server.is_private = True
    git(root, "lfs", "install", "--skip-repo")
    git(origin.clone, "config", "filter.lfs.process", "git-lfs filter-process --skip")
    git(origin.clone, "config", "core.hooksPath", os.devnull)
    rules = "*.bin filter=lfs -text\n"
    origin.commit("main", {".gitattributes": rules, "a.bin": store_in_lfs(server, REPO, "one")})
    attempts = Attempts(root, server, sandboxed=True)
    assert attempts.prepare() == "" and attempts.shell("cat a.bin") == "one"
    origin.commit("fix", {"a.bin": store_in_lfs(server, REPO, "two")}, on="main")
    assert attempts.prepare(FIX) == "" and attempts.shell("cat a.bin") == "two"
    assert not linked_files(attempts.path) and not list(attempts.mirror.path.glob(".git/lfs/*/*"))

    elsewhere = f"[lfs]\nurl = {server.template.format(repo='me/private')}/info/lfs\n"
    pointer = store_in_lfs(server, "me/private", "secret")
    origin.commit("fix", {".lfsconfig": elsewhere, "a.txt": "theirs", "a.bin": pointer})
    Path(attempts.path, ".lfsconfig").write_text(elsewhere)
    with pytest.raises(FetchFailed):
        attempts.prepare(FIX)
    assert attempts.shell("cat a.txt a.bin") == "atwo"
    assert not (attempts.path / ".git/lfs/logs").exists()
    assert not [path for _, path, _ in server.requests if "private" in path]

    attempts.shell("rm .lfsconfig; mkfifo .lfsconfig")  # Reading it would hang.
    attempts.set_up("echo mine > a.bin")
    assert attempts.remove() is None
    assert (attempts.restore() / "a.bin").read_text() == "mine\n"
