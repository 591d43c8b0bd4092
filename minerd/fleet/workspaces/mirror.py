"""The one local copy of a repository that talks to GitHub. Workspaces are cloned from it."""

import fcntl
import re
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from minerctl import refs
from minerctl.wire import Json
from minerd.fleet.workspaces.git import GitError, git

_LEFT_BY_A_KILL = ("**/*.lock", "objects/pack/tmp_*", "objects/pack/*.keep")


class PullBranch(NamedTuple):
    """The branch of an open pull request. Both names come from GitHub."""

    name: str
    repo: str | None


class FetchFailed(GitError):
    """GitHub did not give us the repository."""


def digest(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=4).hexdigest()


class Mirror:
    def __init__(self, folder: Path, item: Json, url_template: str | None) -> None:
        self._path = folder / ".mirror"
        self._template = url_template or refs.web_url(item["apiBaseUrl"]) + "/{repo}.git"
        self._repo = refs.parse_repo(item["repoFullName"])
        self.url = self._url_of(self._repo)
        self.default_branch = ""
        """The default branch is known after `update`."""

    def _url_of(self, repo: str) -> str:
        try:
            return self._template.replace("{repo}", refs.parse_repo(repo))
        except ValueError as error:
            raise GitError(error) from None

    def fork_url(self, pull: PullBranch | None) -> str | None:
        is_fork = pull and pull.repo and pull.repo.lower() != self._repo.lower()
        return self._url_of(pull.repo) if pull and pull.repo and is_fork else None

    @property
    def was_ever_fetched(self) -> bool:
        return (self._path / "fetched").exists()

    @contextmanager
    def _locked(self) -> Iterator[list[int]]:
        """Keep every other attempt, of any fleet, out of the mirror."""
        self._path.mkdir(exist_ok=True)
        with open(self._path / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield [lock.fileno()]
            finally:  # A credential helper's daemon may have inherited it.
                fcntl.flock(lock, fcntl.LOCK_UN)

    def update(self, pull: PullBranch | None) -> None:
        """Fetch every branch, and a pull request's branch if it is in a fork."""
        with self._locked() as locks:
            for pattern in _LEFT_BY_A_KILL:
                for leftover in (self._path / ".git").glob(pattern):
                    leftover.unlink()
            if not self.was_ever_fetched:
                # With a HEAD that names no branch, a clone starts with no local one to go stale.
                git(self._path, "init", "--bare", "--initial-branch=minerd-unborn", locks=locks)
            try:
                self._fetch(locks)
            except GitError as error:
                raise FetchFailed(error) from None
            (self._path / "fetched").touch()
            if pull:
                self._fetch_pull(pull, locks)

    def _fetch(self, locks: list[int]) -> None:
        heads = git(self._path, "ls-remote", "--symref", "--", self.url, "HEAD")
        if not (head := re.match(r"ref: refs/heads/(\S+)\tHEAD\n", heads)):
            raise GitError("it has no default branch, or no commit on it")
        self.default_branch = head[1]
        # A branch named HEAD would be taken for the default branch in every clone.
        refspecs = ("+refs/heads/*:refs/heads/*", "^refs/heads/HEAD", "+refs/tags/*:refs/tags/*")
        git(self._path, "fetch", "--quiet", "--prune", "--", self.url, *refspecs, locks=locks)

    def _fetch_pull(self, pull: PullBranch, locks: list[int]) -> None:
        ref = f"refs/heads/{pull.name}"
        if (
            "\0" in ref
            or pull.name == "HEAD"
            or git(self._path, "check-ref-format", "--normalize", ref, may_refuse=True) != ref
        ):
            raise GitError(f"{refs.quoted(pull.name)} is not the name of a branch")
        if fork := self.fork_url(pull):
            refspec = f"+{ref}:{_fork_ref(pull)}"
            git(self._path, "fetch", "--quiet", "--no-tags", "--", fork, refspec, locks=locks)
        elif pull.repo is None and pull.name == self.default_branch:
            raise GitError("the pull request's branch is in a fork that is not known")

    def clone_to(self, path: Path) -> None:
        """The clone's objects are hard links, so it takes little room and needs no mirror later."""
        with self._locked():
            flags = ("--quiet", "--no-checkout", "--origin=origin")
            git(self._path, "clone", *flags, "--", str(self._path / ".git"), str(path))
        git(path, "config", "--", "remote.origin.url", self.url)

    def fetch_into(self, path: Path, pull: PullBranch | None) -> None:
        refspecs = ["+refs/heads/*:refs/remotes/origin/*"]
        if pull and self.fork_url(pull):
            refspecs.append(f"+{_fork_ref(pull)}:refs/remotes/fork/{pull.name}")
        with self._locked():
            flags = ("--quiet", "--prune", "--no-recurse-submodules")
            git(path, "fetch", *flags, "--", str(self._path / ".git"), *refspecs)
        default = f"refs/remotes/origin/{self.default_branch}"
        git(path, "symbolic-ref", "refs/remotes/origin/HEAD", default)


def _fork_ref(pull: PullBranch) -> str:
    return f"refs/forks/{digest(f'{pull.repo} {pull.name}')}"
