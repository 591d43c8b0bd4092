"""The one local copy of a repository that talks to GitHub. Workspaces are cloned from it.

Checkouts in a sandbox borrow the mirror's objects, so it never drops one that it can read.
"""

import fcntl
import re
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple, TypeVar

from minerctl import refs
from minerctl.wire import Json
from minerd.fleet.workspaces.git import (
    MIRROR,
    NO_REPOSITORY,
    GitError,
    delete,
    git,
    git_remote,
    is_sound,
)

_LEFT_BY_A_KILL = ("**/*.lock", "objects/pack/tmp_*", "objects/pack/*.keep")
_T = TypeVar("_T")


class PullBranch(NamedTuple):
    """The branch of an open pull request. Both names come from GitHub."""

    name: str
    repo: str | None


class FetchFailed(GitError):
    """GitHub did not give us the repository."""


def digest(text: str) -> str:
    return blake2b(text.encode(errors="replace"), digest_size=4).hexdigest()


@contextmanager
def locked(mirror: Path) -> Iterator[list[int]]:
    """Keep every other attempt, of any fleet, out of the mirror."""
    mirror.mkdir(exist_ok=True)
    with open(mirror / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            yield [lock.fileno()]
        finally:  # A credential helper's daemon may have inherited it.
            fcntl.flock(lock, fcntl.LOCK_UN)


class Mirror:
    def __init__(
        self,
        folder: Path,
        item: Json,
        url_template: str | None,
        base: str | None = None,
        fork: str | None = None,
    ) -> None:
        self.path = folder / MIRROR
        self.objects = self.path / ".git/objects"
        self._template = url_template or refs.web_url(item["apiBaseUrl"]) + "/{repo}.git"
        self._repo = refs.parse_repo(item["repoFullName"])
        self._base, self._fork = base, fork
        self._pull: PullBranch | None = None
        self.url = self.url_of(self._repo)
        self.default_branch = self.base_branch = ""
        """Both branches are known after `update`."""

    def url_of(self, repo: str) -> str:
        try:
            return self._template.replace("{repo}", refs.parse_repo(repo))
        except ValueError as error:
            raise GitError(error) from None

    @property
    def forks(self) -> dict[str, str]:
        """Our fork and the pull request's, by the names of their remotes in a checkout."""
        repos = (self._repo, self._fork, self._pull and self._pull.repo)
        distinct = {repo.lower(): repo for repo in repos if repo}
        return dict(zip(("fork", "pull"), list(distinct.values())[1:], strict=False))

    @property
    def push_remote(self) -> str:
        """The remote that holds the pull request's branch, or that will hold a new one."""
        repo = (self._pull.repo if self._pull else self._fork) or self._repo
        names = {fork.lower(): name for name, fork in self.forks.items()}
        return names.get(repo.lower(), "origin")

    @property
    def was_ever_fetched(self) -> bool:
        return (self.path / "fetched").exists()

    def locked(self) -> AbstractContextManager[list[int]]:
        return locked(self.path)

    def update(self, pull: PullBranch | None) -> None:
        """Fetch every branch of the repository, of our fork and of the pull request's."""
        self._pull = pull
        if pull and not _is_branch_name(pull.name):
            raise GitError(f"{refs.quoted(pull.name)} is not the name of a branch")
        try:
            # This takes no lock, so that attempts do not queue up behind a server that hangs.
            heads = git_remote(NO_REPOSITORY, "ls-remote", "--symref", "--", self.url, "HEAD")
        except GitError as error:
            raise FetchFailed(error) from None
        if not (head := re.match(r"ref: refs/heads/(\S+)\tHEAD\n", heads)):
            raise FetchFailed("it has no default branch, or no commit on it")
        self.default_branch, self.base_branch = head[1], self._base or head[1]
        if pull and pull.repo is None and pull.name == self.default_branch:
            raise GitError("the pull request's branch is in a fork that is not known")
        with self.locked() as locks:
            try:
                self._fetch(locks)
            except GitError:
                if not self._rebuild_if_corrupt(locks):
                    raise

    def _fetch(self, locks: list[int]) -> None:
        for pattern in _LEFT_BY_A_KILL:
            for leftover in (self.path / ".git").glob(pattern):
                leftover.unlink()
        if not self.was_ever_fetched or not (self.path / ".git/HEAD").exists():
            # With a HEAD that names no branch, a clone starts with no local one to go stale.
            git(self.path, "init", "--bare", "--initial-branch=minerd-unborn", locks=locks)
        git(self.path, "config", "gc.pruneExpire", "never")
        # A branch named HEAD would be taken for the default branch in every clone.
        fetch = ("fetch", "--quiet", "--prune", "--no-tags", "--")
        refspecs = ("+refs/heads/*:refs/heads/*", "^refs/heads/HEAD", "+refs/tags/*:refs/tags/*")
        try:
            git_remote(self.path, *fetch, self.url, *refspecs, locks=locks)
        except GitError as error:
            raise FetchFailed(error) from None
        base = f"refs/heads/{self.base_branch}"
        if not git(self.path, "show-ref", "--", base, may_refuse=True):
            raise FetchFailed(f"it has no branch {refs.quoted(self.base_branch)}; see --base")
        self._salvage(locks)
        for fork in self.forks.values():
            refspec = f"+refs/heads/*:{_fork_refs(fork)}"
            try:
                git_remote(self.path, *fetch, self.url_of(fork), refspec, locks=locks)
            except GitError as error:
                if fork.lower() != (self._fork or "").lower():
                    raise
                raise FetchFailed(f"{fork}, which --fork names: {error}") from None
        if self._fork and not self._is_related(self._fork):
            raise FetchFailed(f"{self._fork} is no fork of it; give --fork only with its --repo")
        (self.path / "fetched").touch()

    def _is_related(self, fork: str) -> bool:
        """One fork's name may have been given to a fleet that serves other repositories too."""
        if fork.lower().split("/")[1] == self._repo.lower().split("/")[1]:
            return True
        tips = git(self.path, "rev-parse", f"--glob={_fork_refs(fork)}").split()
        base = f"refs/heads/{self.base_branch}"
        return bool(tips and git(self.path, "merge-base", base, *tips, may_refuse=True))

    def with_repair(self, action: Callable[[], _T]) -> _T:
        """Call `action`, and call it again if it failed while the mirror was corrupt."""
        try:
            return action()
        except GitError:
            with self.locked() as locks:
                if not self._rebuild_if_corrupt(locks):
                    raise
        return action()

    def _rebuild_if_corrupt(self, locks: list[int]) -> bool:
        """The objects' folder itself stays, since running sandboxes have it mounted."""
        if is_sound(self.path):
            return False
        old = self.path / "damaged" / str(time.time_ns())
        old.mkdir(parents=True)
        for part in [*(self.path / ".git").glob("*"), *self.objects.glob("*")]:
            if part != self.objects:
                part.rename(
                    old / (f"git-{part.name}" if part.parent != self.objects else part.name)
                )
        self._fetch(locks)
        return True

    def _salvage(self, locks: list[int]) -> None:
        """Take over the readable objects of a corrupt mirror, since GitHub may lack some."""
        damaged = self.path / "damaged"
        for pack in damaged.glob("*/pack/*.pack"):
            with suppress(GitError):
                git(self.path, "unpack-objects", "-q", "-r", stdin=pack, locks=locks)
        for loose in damaged.glob("*/??/*"):
            with suppress(zlib.error, FileExistsError):
                zlib.decompress(loose.read_bytes())
                (self.objects / loose.parent.name).mkdir(exist_ok=True)
                (self.objects / loose.parent.name / loose.name).hardlink_to(loose)
        delete(damaged)

    def clone_to(self, path: Path, shared: bool) -> None:
        """The clone's objects are hard links to the mirror's or, if `shared`, borrowed from it."""
        flags = ("--quiet", "--no-checkout", "--origin=origin", "--shared" if shared else "--local")
        with self.locked():
            git(self.path, "clone", *flags, "--", str(self.path / ".git"), str(path))
        git(path, "config", "--", "remote.origin.url", self.url)

    def fetch_into(self, path: Path) -> None:
        refspecs = ["+refs/heads/*:refs/remotes/origin/*"]
        refspecs += (f"+{_fork_refs(fork)}:refs/remotes/{n}/*" for n, fork in self.forks.items())
        with self.locked():
            flags = ("--quiet", "--prune", "--no-recurse-submodules")
            git(path, "fetch", *flags, "--", str(self.path / ".git"), *refspecs)
        base = f"refs/remotes/origin/{self.base_branch}"
        git(path, "symbolic-ref", "refs/remotes/origin/HEAD", base)


def _is_branch_name(name: str) -> bool:
    ref = f"refs/heads/{name}"
    if "\0" in name or name == "HEAD":
        return False
    return git(NO_REPOSITORY, "check-ref-format", "--normalize", ref, may_refuse=True) == ref


def _fork_refs(repo: str) -> str:
    return f"refs/forks/{digest(repo.lower())}/*"
