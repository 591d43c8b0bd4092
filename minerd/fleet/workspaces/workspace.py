"""One item's workspace: making it, bringing it up to date, and removing it.

Each step can be killed. A new workspace is built under another name and then renamed, and one that
is removed is renamed first. A change in place is noted beforehand in the workspace's record, which
lies beside it, and the next attempt finishes that change.
"""

import fcntl
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path

from minerctl import refs
from minerctl.wire import Json
from minerd.fleet.workspaces.checkout import Checkout, Stamps
from minerd.fleet.workspaces.git import (
    SET_ASIDE,
    Damaged,
    GitError,
    configure,
    delete,
    disarmed,
    git,
)
from minerd.fleet.workspaces.mirror import Mirror, PullBranch, digest

_DEFAULT_HEAD = "refs/remotes/origin/HEAD"
_PLAIN_BRANCH = re.compile(r"(?!refs/)\w[\w./+-]*", re.ASCII)


@dataclass
class _Record:
    item: Json = field(default_factory=dict)
    finished_prs: int | None = None
    """How many of the issue's PRs had ended when its branch was chosen. None means no branch."""
    setup_files: Stamps | None = None
    """The files that the setup command left changed. They are nobody's work while they stay so."""
    published: list[str] = field(default_factory=list)
    """Commits that GitHub has had, although their branches may be gone or rewritten by now."""
    switching_to: tuple[str, str] | None = None
    """The branch and the commit of a checkout that may not have finished."""
    is_updating_submodules: bool = False
    was_announced: bool = False
    """Whether a fleet has said that the workspace is kept, since its last attempt."""


def _file_name(text: str) -> str:
    """A name that is safe in a path and as a branch, and differs for different texts."""
    if re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,99}", text):
        return text
    return f"{re.sub('[^a-z0-9]+', '-', text.lower())[:40].strip('-') or 'x'}-{digest(text)}"


class Workspace:
    def __init__(self, path: Path, item: Json | None = None) -> None:
        self.path = path
        self._record_file, self._lock_file, self._staging = (
            path.with_name(f".{path.name}.{suffix}") for suffix in ("json", "lock", "tmp")
        )
        self._record = self._read_record()
        self.item = item or self._record.item
        self._lock: int | None = None

    @classmethod
    def of(cls, root: str, item: Json) -> "Workspace":
        host = refs.web_url(item["apiBaseUrl"]).partition("://")[2]
        names = (host, *refs.parse_repo(item["repoFullName"]).split("/"))
        number = refs.number_in(item["identifier"], "issue:")
        name = f"issue-{number}" if number else _file_name(f"item {item['identifier']}")
        return cls(Path(root, *(_file_name(name.lower()) for name in names), name), item)

    @classmethod
    def all_in(cls, root: str) -> Iterator["Workspace"]:
        for file in Path(root).glob("*/*/*/.*.json"):
            if (workspace := cls(file.with_name(file.stem.removeprefix(".")))).item:
                yield workspace

    def _read_record(self) -> _Record:
        with suppress(OSError, ValueError, TypeError):
            return _Record(**json.loads(self._record_file.read_bytes()))
        return _Record()

    def _save(self) -> None:
        self._record.item = self.item
        draft = self._record_file.with_suffix(".new")
        draft.write_text(json.dumps(asdict(self._record)))
        draft.replace(self._record_file)

    def lock(self, wait: bool = True) -> bool:
        """Take the lock until `unlock`, or until this process and the command have gone."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        while self._lock is None or os.fstat(self._lock).st_nlink == 0:
            self.unlock()  # Its last holder has removed the workspace, and the lock file with it.
            self._lock = os.open(self._lock_file, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                self.unlock()
                return False
        os.set_inheritable(self._lock, True)
        self._record = self._read_record()
        return True

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _checkout(self, work_trees: list[Path]) -> Checkout:
        """Return the checkout, after finishing whatever a kill has interrupted."""
        record = self._record
        checkout = Checkout(work_trees, record.published, record.setup_files or {})
        if record.switching_to:
            checkout.finish_switch(*record.switching_to)
            record.switching_to = None
            self._save()
        if record.is_updating_submodules:
            checkout.discard_submodules()
            record.is_updating_submodules = False
            self._save()
        return checkout

    def starts_over(self, pull: PullBranch | None, finished_prs: int) -> bool:
        """Whether the pull request of the present branch has ended, and there is no other."""
        return pull is None and self._record.finished_prs not in (None, finished_prs)

    def prepare(self, mirror: Mirror, pull: PullBranch | None, finished_prs: int) -> list[str]:
        """Make the workspace ready for an attempt, and return what its agent must be told."""
        self._save()
        mirror.update(pull)
        notes = []
        if self.path.exists():
            try:
                return self._update(mirror, pull, finished_prs)
            except Damaged as error:
                aside = self.path.rename(f"{self.path}.damaged-{time.time_ns() // 1_000_000}")
                notes.append(f"The earlier workspace is now in {aside}, because {error}.")
        delete(self._staging)
        mirror.clone_to(self._staging)
        default_branch = f"refs/remotes/origin/{mirror.default_branch}"
        git(self._staging, "checkout", "--quiet", "--detach", default_branch)
        self._record = _Record()
        self._save()
        self._staging.rename(self.path)
        return notes + self._update(mirror, pull, finished_prs)

    def _update(self, mirror: Mirror, pull: PullBranch | None, finished_prs: int) -> list[str]:
        record = self._record
        with disarmed(self.path) as work_trees:
            checkout = self._checkout(work_trees)
            self._remember(checkout.remote_commits())
            mirror.fetch_into(self.path, pull)
            may_update_submodules = not checkout.has_work_in_submodules()
            self._configure("remote.origin.url", mirror.url)
            self._configure("submodule.active", ".")
            if pull:
                notes = self._switch_to_pull(checkout, pull, mirror, finished_prs)
            else:
                notes = self._switch_to_own_branch(checkout, mirror, finished_prs)
            if may_update_submodules and (self.path / ".gitmodules").exists():
                record.is_updating_submodules = True
                self._save()
                submodule_heads = checkout.update_submodules()
                record.is_updating_submodules = False
                self._remember(submodule_heads)
            if work := checkout.work():
                notes.insert(0, f"An earlier attempt left {work} here. Look at that first.")
        return notes

    def _remember(self, published: Iterable[str]) -> None:
        self._record.published[:] = {*self._record.published, *published}
        self._record.was_announced = False
        self._save()

    def _configure(self, key: str, value: str) -> None:
        configure(self.path / ".git" / SET_ASIDE, "--replace-all", "--", key, value)

    def _switch_to_pull(
        self, checkout: Checkout, pull: PullBranch, mirror: Mirror, finished_prs: int
    ) -> list[str]:
        fork_url = mirror.fork_url(pull)
        remote = "fork" if fork_url else "origin"
        head = checkout.commit_of(f"refs/remotes/{remote}/{pull.name}")
        if head is None:
            raise GitError(f"the pull request's branch {refs.quoted(pull.name)} is gone")
        branch = pull.name if _PLAIN_BRANCH.fullmatch(pull.name) else f"pr-{digest(pull.name)}"
        if fork_url:
            self._configure("remote.fork.url", fork_url)
            self._configure("remote.fork.fetch", "+refs/heads/*:refs/remotes/fork/*")
        self._push_to(branch, remote, fork_url or mirror.url, pull.name)
        own = checkout.commit_of(f"refs/heads/{branch}")
        target = own if own and checkout.has_unpushed(own) else head
        if self._switch(checkout, branch, target, finished_prs) and checkout.contains(head):
            return []
        return [
            f"Because of that work, the checkout is not at the pull request's head, {head}. "
            f"Bring the two together on the branch {branch} before you go on."
        ]

    def _switch_to_own_branch(
        self, checkout: Checkout, mirror: Mirror, finished_prs: int
    ) -> list[str]:
        base = checkout.commit_of(_DEFAULT_HEAD)
        assert base is not None
        if self._record.finished_prs == finished_prs:
            # A branch with no commits of its own yet can simply move up to the default branch.
            if (branch := checkout.branch()) and checkout.is_contained_in(base):
                self._switch(checkout, branch, base, finished_prs)
            return []
        names = (self.path.name + (f"-{number}" if number > 1 else "") for number in count(1))
        branch = next(name for name in names if not checkout.has_branch(name))
        self._push_to(branch, "origin", mirror.url, branch)
        if self._switch(checkout, branch, base, finished_prs):
            return []
        return [f"The old pull request has ended. Start the branch {branch} from {base}."]

    def _push_to(self, branch: str, remote: str, url: str, remote_branch: str) -> None:
        """Make `git push` reach that branch. Agents often type `git push origin`, so that too."""
        self._configure(f"branch.{branch}.remote", remote)
        self._configure(f"branch.{branch}.merge", f"refs/heads/{remote_branch}")
        self._configure("push.default", "simple" if branch == remote_branch else "upstream")
        if remote == "origin":
            configure(self.path / ".git" / SET_ASIDE, "--unset-all", "remote.origin.pushurl")
        else:
            self._configure("remote.origin.pushurl", url)

    def _switch(self, checkout: Checkout, branch: str, commit: str, finished_prs: int) -> bool:
        """Put the branch at the commit and check it out, unless that would harm any work."""
        if not checkout.can_switch_to(commit):
            return False
        self._record.switching_to, self._record.finished_prs = (branch, commit), finished_prs
        self._save()
        checkout.finish_switch(branch, commit)
        self._record.switching_to = None
        self._save()
        return True

    @property
    def is_set_up(self) -> bool:
        return self._record.setup_files is not None

    def mark_set_up(self) -> None:
        with disarmed(self.path) as work_trees:
            self._record.setup_files = self._checkout(work_trees).changed_files(self.path)
        self._save()

    def remove(self, published: Iterable[str]) -> str | None:
        """Remove the workspace unless it holds work. Return that work, the first time only."""
        work = ""
        self._record.published += published
        if self.path.exists():
            try:
                with disarmed(self.path) as work_trees:
                    work = self._checkout(work_trees).work()
            except GitError as error:
                work = f"files that git cannot check ({error})"
        if work:
            was_announced, self._record.was_announced = self._record.was_announced, True
            self._save()
            return None if was_announced else work
        delete(self._staging)
        with suppress(FileNotFoundError):
            delete(self.path.rename(self._staging))
        self._record_file.unlink(missing_ok=True)
        self._lock_file.unlink()
        return None
