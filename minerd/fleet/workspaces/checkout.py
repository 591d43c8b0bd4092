"""Reading a checkout: its branches, and what it holds that GitHub does not."""

import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from minerctl.cli.views.words import counted
from minerd.fleet.workspaces.git import Damaged, GitError, git, records, sidecar

Stamps = dict[str, str]
"""Files by their paths, each with a text that changes whenever the file does."""

_UNDER_WAY = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}
_UNWATCHED = re.compile(r"(?:^|\0)[a-zS] 100\d+ (\w+) \d\t([^\0]+)")
_LEADS_OUTSIDE = re.compile(r"(^|\0)/|(^|[\0/])\.\./")


class State(NamedTuple):
    branch: str | None
    head: str
    under_way: str | None
    """A "rebase", "merge", "cherry-pick" or "revert" that has been begun and not finished."""
    modified: list[str]
    untracked: list[str]
    unpushed_submodules: list[str]


def commit_of(tree: Path, ref: str) -> str | None:
    return git(tree, "rev-parse", "--verify", "--quiet", ref, may_refuse=True) or None


class Checkout:
    """It may be used only inside `git.disarmed`, which gives the work trees."""

    def __init__(self, work_trees: list[Path], published: list[str], tool_files: Stamps) -> None:
        self.path = work_trees[0]
        self._published = published
        self._tool_files = tool_files
        self.trees: list[Path] = []
        """The checkout itself, and the repositories inside it that are not ignored."""
        try:
            git(self.path, "rev-list", "--max-count=0", "HEAD")
            for tree in work_trees:
                outer = next((folder for folder in tree.parents if folder in work_trees), None)
                if outer is None or (outer in self.trees and not _is_ignored(outer, tree)):
                    if _LEADS_OUTSIDE.search(git(tree, "ls-files", "-z")):
                        raise GitError("its index names a file outside it")
                    self.trees.append(tree)
        except GitError as error:
            raise Damaged(f"git cannot read it ({error})") from None

    def head(self) -> str:
        return git(self.path, "rev-parse", "HEAD")

    def branch(self) -> str | None:
        ref = git(self.path, "symbolic-ref", "--quiet", "HEAD", may_refuse=True)
        return ref.removeprefix("refs/heads/") or None

    def branches(self, prefix: str) -> list[str]:
        listing = git(self.path, "for-each-ref", "--format=%(refname)", prefix)
        return [ref.removeprefix(prefix) for ref in listing.split("\n") if ref]

    def under_way(self) -> str | None:
        begun = (kind for name, kind in _UNDER_WAY.items() if (self.path / ".git" / name).exists())
        return next(begun, None)

    def contains(self, tips: Iterable[str], commit: str) -> bool:
        """Whether the history of one of the tips holds the commit, which must exist."""
        known = "".join(f"^{tip}\n" for tip in tips)
        search = ("--max-count=1", "--ignore-missing", "--stdin", commit)
        return not git(self.path, "rev-list", *search, "--", stdin=known)

    def unpushed(self, *tips: str, tree: Path | None = None) -> int:
        known = "".join(f"^{commit}\n" for commit in self._published)
        search = ("--count", "--ignore-missing", "--stdin", *tips, "--not", "--remotes")
        return int(git(tree or self.path, "rev-list", *search, "--", stdin=known))

    def changes(self) -> Stamps:
        """Return the files that differ from the last commit, or are new and not ignored."""
        return dict(change for tree in self.trees for change in self._changes_in(tree))

    def _changes_in(self, tree: Path) -> Iterator[tuple[str, str]]:
        flags = ("-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
        for line in records(git(tree, "status", "--porcelain=v2", *flags)):
            *fields, name = line.split(" ", {"1": 8, "u": 10}.get(line[0], 1))
            path, code = tree / name, "??" if line[0] == "?" else fields[1].replace(".", " ")
            stamp = "deleted" if code[1] == "D" else _stamp(path)
            if path in self.trees:
                stamp = commit_of(path, "HEAD") or "empty"
                if code[0] in " ?" and stamp in self._published:
                    continue  # We put this submodule here ourselves.
            elif code == " M" and fields[4] == fields[5] and _has_bytes_of(path, fields[7]):
                continue  # Its attributes ask for other line endings than were committed.
            yield str(path.relative_to(self.path)), f"{code} {stamp}"
        # git status does not look at a file that is marked assume-unchanged or skip-worktree.
        for blob, name in _UNWATCHED.findall(git(tree, "ls-files", "-vsz")):
            if _is_file(tree / name) and not _has_bytes_of(tree / name, blob):
                yield str((tree / name).relative_to(self.path)), f" M {_stamp(tree / name)}"

    def work(self) -> Stamps:
        """Return the changes, without those that are still as a tool left them."""
        changes = self.changes().items()
        return {name: stamp for name, stamp in changes if self._tool_files.get(name) != stamp}

    def state(self) -> State:
        work = self.work()
        untracked = [name for name, stamp in work.items() if stamp.startswith("??")]
        modified = [name for name, stamp in work.items() if not stamp.startswith("??")]
        inner = {str(tree.relative_to(self.path)): tree for tree in self.trees[1:]}
        ahead = [
            n for n, tree in inner.items() if n not in work and self.unpushed("HEAD", tree=tree)
        ]
        return State(self.branch(), self.head(), self.under_way(), modified, untracked, ahead)

    def put_back(self, names: Iterable[str]) -> None:
        """Undo changes to these tracked files. A ref keeps them, in case one is a person's."""
        tracked = set(records(git(self.path, "ls-files", "-z", "--modified"))).intersection(names)
        if files := [name for name in tracked if self.path / name not in self.trees]:
            self.snapshot(files, f"refs/minerd/undone/{time.time_ns()}", "Changes that were undone")
            git(self.path, "checkout-index", "--force", "-uz", "--stdin", stdin="\0".join(files))

    def left_behind(self) -> str | None:
        files = len(self.work())
        commits = sum(self.unpushed("HEAD", "--branches", tree=tree) for tree in self.trees)
        stashes = sum(_count_stashes(tree) for tree in self.trees)
        parts = (
            files and counted(files, "uncommitted file"),
            commits and counted(commits, "unpushed commit"),
            stashes and f"{stashes} {'stash' if stashes == 1 else 'stashes'}",
        )
        return ", ".join(part for part in parts if part) or None

    def all_files(self) -> Iterator[str]:
        """Yield each file that is tracked or not ignored, whatever an index claims of it."""
        no_index = {"GIT_INDEX_FILE": str(sidecar(self.path, "no-index"))}
        for tree in self.trees:
            names = git(tree, "ls-files", "-z", "--cached")
            names += git(tree, "ls-files", "-zo", "--exclude-standard", environment=no_index)
            yield from (str((tree / name).relative_to(self.path)) for name in records(names))

    def snapshot(self, names: Iterable[str], ref: str, message: str) -> None:
        """Commit these files as they are now, through a fresh index, and point the ref there."""
        index = sidecar(self.path, "index")
        for leftover in (index, sidecar(self.path, "index.lock")):
            leftover.unlink(missing_ok=True)
        ours = {"GIT_INDEX_FILE": str(index)}
        for role in ("AUTHOR", "COMMITTER"):
            ours |= {f"GIT_{role}_NAME": "minerd", f"GIT_{role}_EMAIL": "minerd@localhost"}
        files = "".join(f"{name}\0" for name in set(names) if _is_file(self.path / name))
        add = ("-c", "core.safecrlf=false", "update-index", "--add", "-z", "--stdin")
        git(self.path, *add, stdin=files, environment=ours)
        tree = git(self.path, "write-tree", environment=ours)
        commit = git(self.path, "commit-tree", "-m", message, tree, environment=ours)
        git(self.path, "update-ref", "--no-deref", ref, commit)
        index.unlink(missing_ok=True)


def _is_ignored(tree: Path, folder: Path) -> bool:
    return bool(git(tree, "check-ignore", f"./{folder.relative_to(tree)}", may_refuse=True))


def _count_stashes(tree: Path) -> int:
    if not commit_of(tree, "refs/stash"):
        return 0
    return max(1, int(git(tree, "rev-list", "--count", "--walk-reflogs", "refs/stash", "--")))


def _stamp(path: Path) -> str:
    try:
        status = path.lstat()
    except OSError:
        return "deleted"
    return f"{status.st_size} {status.st_mtime_ns}"


def _is_file(path: Path) -> bool:
    """Whether git can store it: a file or a link, and not behind a link."""
    is_direct = os.path.realpath(path.parent) == str(path.parent)
    return is_direct and (path.is_symlink() or path.is_file())


def _has_bytes_of(path: Path, blob: str) -> bool:
    if path.is_symlink() or not _is_file(path):
        return False
    header = f"blob {path.stat().st_size}\0".encode()
    with open(path, "rb") as file:
        start = hashlib.new("sha1" if len(blob) == 40 else "sha256", header)
        return hashlib.file_digest(file, lambda: start).hexdigest() == blob
