"""What a checkout holds that exists nowhere else, and moving it without harm to that work."""

from pathlib import Path

from minerd.fleet.workspaces.git import Damaged, GitError, delete, git, records

Stamps = dict[str, str]
"""Files by their paths, each with a text that changes whenever the file does."""

_UNDER_WAY = ("rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")


def _stamp(path: Path) -> str:
    try:
        status = path.lstat()
    except OSError:
        return "deleted"
    return f"{status.st_size} {status.st_mtime_ns}"


class Checkout:
    """It may be used only inside `git.disarmed`, which gives the work trees."""

    def __init__(self, work_trees: list[Path], published: list[str], setup_files: Stamps) -> None:
        self._path, *self._inner_trees = work_trees
        self._published = published
        self._setup_files = setup_files
        try:
            git(self._path, "ls-files", "--unmerged")
            git(self._path, "rev-list", "--max-count=0", "HEAD")
        except GitError as error:
            raise Damaged(f"git cannot read it ({error})") from None

    def commit_of(self, ref: str) -> str | None:
        return git(self._path, "rev-parse", "--verify", "--quiet", ref, may_refuse=True) or None

    def branch(self) -> str | None:
        ref = git(self._path, "symbolic-ref", "--quiet", "HEAD", may_refuse=True)
        return ref.removeprefix("refs/heads/") or None

    def has_branch(self, name: str) -> bool:
        """Whether the name is in use, here or on GitHub."""
        patterns = (f"refs/heads/{name}", f"refs/remotes/origin/{name}")
        return bool(git(self._path, "for-each-ref", *patterns))

    def contains(self, commit: str) -> bool:
        return not git(self._path, "rev-list", "--max-count=1", f"HEAD..{commit}", "--")

    def is_contained_in(self, commit: str) -> bool:
        return not git(self._path, "rev-list", "--max-count=1", f"{commit}..HEAD", "--")

    def remote_commits(self) -> list[str]:
        return git(self._path, "rev-parse", "--remotes").split()

    def has_unpushed(self, *tips: str, tree: Path | None = None) -> bool:
        known = "".join(f"^{commit}\n" for commit in self._published)
        search = ("--max-count=1", "--ignore-missing", "--stdin", *tips, "--not", "--remotes")
        return bool(git(tree or self._path, "rev-list", *search, "--", stdin=known))

    def changed_files(self, tree: Path) -> Stamps:
        """The files that differ from the last commit, or are new and not ignored."""
        flags = ("-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
        changes = records(git(tree, "status", "--porcelain", *flags))
        return {change[3:]: f"{change[:2]} {_stamp(tree / change[3:])}" for change in changes}

    def _uncommitted(self, tree: Path) -> set[str]:
        by_setup = self._setup_files if tree == self._path else {}
        changed = self.changed_files(tree)
        return {name for name, stamp in changed.items() if by_setup.get(name) != stamp}

    def _work_in(self, tree: Path) -> list[str]:
        found = {
            "uncommitted changes": self._uncommitted(tree),
            "commits that are not pushed": self.has_unpushed("HEAD", "--branches", tree=tree),
            "stashed changes": git(tree, "for-each-ref", "refs/stash"),
        }
        return [kind for kind, is_there in found.items() if is_there]

    def work(self) -> str:
        """Name the kinds of work that exist only here. The text is empty if there are none."""
        trees = (self._path, *self._inner_trees)
        return " and ".join(dict.fromkeys(kind for tree in trees for kind in self._work_in(tree)))

    def _differing(self, *comparison: str) -> set[str]:
        return set(
            records(git(self._path, "diff", "--name-only", "--no-renames", "-z", *comparison, "--"))
        )

    def can_switch_to(self, commit: str) -> bool:
        if any((self._path / ".git" / name).exists() for name in _UNDER_WAY):
            return False
        if self.branch() is None and self.has_unpushed("HEAD"):
            return False
        touched, work = self._differing("HEAD", commit), self._uncommitted(self._path)
        return not (_with_folders(touched) & work or touched & _with_folders(work))

    def finish_switch(self, branch: str, commit: str) -> None:
        """Check out the branch at the commit, once `can_switch_to` has allowed it.

        The files that differ hold no work, so they are overwritten. That makes it safe to repeat.
        """
        if pending := self._differing("HEAD", commit) & self._differing("--cached", commit):
            flags = ("--staged", "--worktree", "--pathspec-from-file=-", "--pathspec-file-nul")
            restore = ("--literal-pathspecs", "restore", f"--source={commit}", *flags)
            git(self._path, *restore, stdin="\0".join(pending))
        git(self._path, "update-ref", "--no-deref", "HEAD", commit)
        git(self._path, "update-ref", f"refs/heads/{branch}", commit)
        git(self._path, "symbolic-ref", "HEAD", f"refs/heads/{branch}")

    def _submodules(self) -> list[Path]:
        entries = records(git(self._path, "ls-files", "--stage", "-z"))
        return [self._path / entry.partition("\t")[2] for entry in entries if entry[:6] == "160000"]

    def has_work_in_submodules(self) -> bool:
        """A submodule that was moved counts too, unless it is where we once put it ourselves."""
        submodules = self._submodules()
        trees = [tree for tree in self._inner_trees if any(map(tree.is_relative_to, submodules))]
        if not trees:
            return False
        moved = {self._path / name for name in self._uncommitted(self._path)}.intersection(trees)
        heads = {git(tree, "rev-parse", "HEAD") for tree in moved}
        return not heads.issubset(self._published) or any(map(self._work_in, trees))

    def update_submodules(self) -> list[str]:
        """Check out the commits that the index names, and return them."""
        flags = ("--init", "--recursive", "--checkout", "--force")
        git(self._path, "submodule", "--quiet", "update", *flags)
        listing = git(self._path, "submodule", "status", "--recursive")
        return [line[1:].split()[0] for line in listing.splitlines()]

    def discard_submodules(self) -> None:
        """Start again after an update that was cut short. They held no work when it began."""
        for submodule in self._submodules():
            if submodule.resolve() == submodule:
                delete(submodule)
                submodule.mkdir(parents=True, exist_ok=True)
        delete(self._path / ".git" / "modules")
        self._inner_trees = [tree for tree in self._inner_trees if (tree / ".git").exists()]


def _with_folders(names: set[str]) -> set[str]:
    """Add the folders that hold these files, since a file may replace a folder."""
    return {*names, *(str(folder) for name in names for folder in Path(name).parents)}
