"""Moving a checkout and its submodules, only with commands that refuse to lose anything.

These commands use the user's logins. So every address comes from the base branch as GitHub has it,
and none from the checkout.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from minerd.fleet.workspaces.checkout import commit_of
from minerd.fleet.workspaces.git import (
    GitError,
    delete,
    disarmed,
    git,
    git_remote,
    records,
    settings,
    sidecar,
    was_sandboxed,
)
from minerd.fleet.workspaces.mirror import FetchFailed, Mirror

_LFS_SETTINGS = r"^(lfs\.(url|fetchinclude|fetchexclude)|remote\.origin\.lfsurl)$"
_AS_A_SUBMODULE = {"GIT_PROTOCOL_FROM_USER": "0"}
"""This makes git allow only the protocols that it allows for a submodule."""


class Source(NamedTuple):
    """A repository's address, and a commit of it whose files may name further addresses."""

    url: str
    folder: Path
    commit: str | None

    @classmethod
    def of(cls, mirror: Mirror) -> "Source":
        return cls(mirror.url, mirror.path, f"refs/heads/{mirror.base_branch}")

    def read(self, file: str, pattern: str) -> dict[str, str]:
        blob = f"--blob={self.commit}:{file}"
        return settings(self.folder, pattern, "--no-includes", blob) if self.commit else {}

    def lfs_flags(self) -> list[str]:
        named = {"remote.origin.url": self.url, **self.read(".lfsconfig", _LFS_SETTINGS)}
        return [word for key, value in named.items() for word in ("-c", f"{key}={value}")]

    def submodules(self) -> dict[str, str]:
        """Return each submodule's address, by its path."""
        named = self.read(".gitmodules", r"^submodule\..*\.(path|url)$")
        return {
            path: self._absolute(url)
            for key, path in named.items()
            if key.endswith(".path") and (url := named.get(key.removesuffix("path") + "url"))
        }

    def _absolute(self, url: str) -> str:
        base = self.url.rstrip("/") + "/" if url.startswith(("./", "../")) else ""
        while url.startswith(("./", "../")):
            step, _, url = url.partition("/")
            base = re.sub("[^/:]+/$", "", base) if step == ".." else base
        return base + url


def fetch_lfs(mirror: Mirror, checkout: Path, commit: str) -> None:
    """Download a commit's LFS files beforehand, so that an outage cannot stop a move half way."""
    search = ("grep", "-l", "filter=lfs", commit, "--", ":(glob)**/.gitattributes")
    if git(mirror.path, *search, may_refuse=True) and settings(mirror.path, r"^filter\.lfs\."):
        flags = (*Source.of(mirror).lfs_flags(), "-c", f"lfs.storage={checkout}/.git/lfs")
        try:
            git_remote(mirror.path, *flags, "lfs", "fetch", "origin", commit)
        except GitError as error:
            raise FetchFailed(error) from None


def _gitlinks(tree: Path, commit: str) -> dict[str, str]:
    entries = (line.partition("\t") for line in records(git(tree, "ls-tree", "-rz", commit)))
    return {path: about.split()[2] for about, _, path in entries if about.startswith("160000")}


def switch(tree: Path, source: Source, commit: str, branch: str | None = None) -> None:
    """Check out the commit, on the branch if one is given. git's refusal is a `GitError`."""
    if commit_of(tree, "HEAD") not in (None, commit):
        # git would delete a submodule, with all that it holds, to put a file in its place.
        listing = ("diff-tree", "-r", "-z", "--name-only", "--diff-filter=T")
        retyped = git(tree, *listing, "HEAD", commit)
        for name in _gitlinks(tree, "HEAD").keys() & records(retyped):
            if (tree / name).is_dir() and any((tree / name).iterdir()):
                raise GitError(f"the submodule {name} would be replaced by a file")
    place = ("--no-track", "--force-create", branch) if branch else ("--detach",)
    flags = ("--quiet", "--no-overwrite-ignore", *place)
    git_remote(tree, *source.lfs_flags(), "switch", *flags, commit)


class Submodules:
    """It brings a checkout's submodules to the commits that its head names."""

    def __init__(self, checkout: Path, work_trees: list[Path], published: list[str]) -> None:
        """Each commit that is checked out is added to `published`."""
        self._checkout = checkout
        self._trees = work_trees
        self._published = published

    def follow(self, tree: Path, source: Source) -> Iterator[str]:
        """Yield a note for each submodule that stays as it is."""
        for name, commit in _gitlinks(tree, "HEAD").items():
            try:
                yield from self._follow_one(tree, name, commit, source)
            except (GitError, OSError) as error:
                path = (tree / name).relative_to(self._checkout)
                yield f"The submodule {path} could not be checked out at {commit}: {error}"

    def _follow_one(self, outer: Path, name: str, commit: str, source: Source) -> Iterator[str]:
        tree = outer / name
        is_new = tree not in self._trees
        head = None if is_new else commit_of(tree, "HEAD")
        if not is_new and head != commit and head not in self._published:
            return  # Somebody has moved it, and that is their work.
        url = source.submodules().get(name)
        if url is None and head == commit:
            return
        if url is None or tree.resolve() != tree:
            raise GitError("the base branch's .gitmodules gives no address for it")
        # A sandbox may have forged the objects of a submodule that it could write to.
        is_trusted = source.commit and (is_new or not was_sandboxed(self._checkout))
        named = commit_of(source.folder, f"{source.commit}:{name}") if is_trusted else None
        inner = Source(url, tree, named)
        if is_new:
            self._clone(tree, inner, commit)
        elif head != commit:
            self._move(tree, inner, commit)
        yield from self.follow(tree, inner)

    def _clone(self, tree: Path, source: Source, commit: str) -> None:
        """A clone is made beside the checkout, so that a kill leaves none that is half made."""
        staging = sidecar(self._checkout, "tmp")
        delete(staging)
        flags = ("--quiet", "--no-checkout", "--no-local", "--origin=origin")
        clone = ("clone", *flags, "--", source.url, str(staging))
        git_remote(staging.parent, *clone, environment=_AS_A_SUBMODULE)
        with disarmed(staging):
            self._move(staging, source._replace(folder=staging), commit)
        staging.rename(tree)  # This fails unless the submodule's folder is empty.
        self._trees.append(tree)

    def _move(self, tree: Path, source: Source, commit: str) -> None:
        for refspec in ("+refs/heads/*:refs/remotes/origin/*", commit):
            if not commit_of(tree, f"{commit}^{{commit}}"):
                fetch = ("fetch", "--quiet", "--no-recurse-submodules", "--", source.url, refspec)
                git_remote(tree, *fetch, environment=_AS_A_SUBMODULE)
        switch(tree, source, commit)
        self._published.append(commit)
