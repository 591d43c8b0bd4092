"""One item's workspace: making it, bringing it up to date, and removing it.

Each step can be killed. A new workspace is built under another name and then renamed, and one that
is removed is renamed first. A move that was cut short is never replayed, since a person may have
worked there meanwhile: the next attempt decides afresh, and git refuses whatever would lose work.
"""

import fcntl
import os
import re
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from minerctl import refs
from minerctl.wire import Json
from minerd.fleet.workspaces import removed
from minerd.fleet.workspaces.branching import Branching
from minerd.fleet.workspaces.checkout import Checkout, State, commit_of
from minerd.fleet.workspaces.git import (
    Damaged,
    GitError,
    borrowable_objects,
    delete,
    disarmed,
    git,
    is_sound,
    sidecar,
    was_sandboxed,
)
from minerd.fleet.workspaces.mirror import Mirror, PullBranch, digest
from minerd.fleet.workspaces.moving import Source, Submodules, fetch_lfs, switch
from minerd.fleet.workspaces.record import Record

_NAMED_FILES = 10


class NeedsSandbox(GitError):
    """The workspace has been in the sandbox, and this fleet has none."""


def _file_name(text: str) -> str:
    """A name that is safe in a path and as a branch, and differs for different texts."""
    if re.fullmatch(r"[a-z0-9][a-z0-9._-]{0,99}", text):
        return text
    return f"{re.sub('[^a-z0-9]+', '-', text.lower())[:40].strip('-') or 'x'}-{digest(text)}"


class Workspace:
    def __init__(self, path: Path, item: Json | None = None, daemon: str = "") -> None:
        self.path = path
        self._record_file, self._lock_file = self.sidecar("json"), self.sidecar("lock")
        self._record = Record.read(self._record_file)
        self.item = item or self._record.item
        self._own_daemon = daemon and os.path.realpath(daemon)
        self._lock: int | None = None

    @classmethod
    def of(cls, root: str, item: Json, daemon: str = "") -> "Workspace":
        host = refs.web_url(item["apiBaseUrl"]).partition("://")[2]
        names = (host, *refs.parse_repo(item["repoFullName"]).split("/"))
        number = refs.number_in(item["identifier"], "issue:")
        name = f"issue-{number}" if number else _file_name(f"item {item['identifier']}")
        return cls(Path(root, *(_file_name(name.lower()) for name in names), name), item, daemon)

    @classmethod
    def all_in(cls, root: str) -> Iterator["Workspace"]:
        for file in Path(root).glob("*/*/*/.*.json"):
            if (workspace := cls(file.with_name(file.stem.removeprefix(".")))).item:
                yield workspace

    @classmethod
    def find(cls, folder: str | Path) -> "Workspace | None":
        """Return the outermost workspace that holds the folder, since an agent could forge one."""
        path = Path(os.path.realpath(folder))
        candidates = (cls(outer) for outer in (*reversed(path.parents), path) if outer.name)
        return next((workspace for workspace in candidates if workspace.item), None)

    def sidecar(self, name: str) -> Path:
        """Name a file beside the checkout, which goes when the workspace is removed."""
        return sidecar(self.path, name)

    @property
    def daemon(self) -> str:
        return self._record.daemon

    @property
    def branch(self) -> str:
        return self._record.branch

    @property
    def remote_branch(self) -> str:
        return self._record.remote_branch

    @property
    def is_set_up(self) -> bool:
        return self._record.setup_files is not None

    def _save(self) -> None:
        self._record.item = self.item
        self._record.save(self.path)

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
        self._record = Record.read(self._record_file)
        return True

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    @contextmanager
    def _opened(self, pushed: Iterable[str] = (), spares_locks: bool = False) -> Iterator[Checkout]:
        record = self._record
        record.published[:] = {*record.published, *pushed}
        with disarmed(self.path, spares_locks) as trees:
            yield Checkout(trees, record.published, (record.setup_files or {}) | record.tool_files)

    def starts_over(self, pull: PullBranch | None, finished_prs: int) -> bool:
        """Whether the pull request of the present branch has ended, and there is no other."""
        last = self._record if self.path.exists() else Record.read(removed.latest_record(self.path))
        return pull is None and last.finished_prs not in (None, finished_prs)

    def prepare(
        self, mirror: Mirror, pull: PullBranch | None, finished_prs: int, sandboxed: bool = False
    ) -> list[str]:
        """Make the workspace ready for an attempt, and return what its agent must be told."""
        if not self.path.exists():
            self.sidecar("sandboxed").unlink(missing_ok=True)
        elif was_sandboxed(self.path) and not sandboxed:
            raise NeedsSandbox(
                f"{self.path} has been in the sandbox, so it may hold hooks that an agent planted; "
                "use --sandbox, or save what you want from that folder and delete it"
            )
        self._record.daemon, self._record.was_announced = self._own_daemon, False
        self._save()
        mirror.update(pull)
        update = partial(self._update, mirror, pull, finished_prs, sandboxed)
        notes = []
        if self.path.exists():
            try:
                return mirror.with_repair(update)
            except Damaged as error:
                aside = self.path.rename(f"{self.path}.damaged-{time.time_ns() // 1_000_000}")
                notes.append(f"The earlier workspace is now in {aside}, because {error}.")
        mirror.with_repair(partial(self._create, mirror, finished_prs, sandboxed))
        return notes + mirror.with_repair(update)

    def _create(self, mirror: Mirror, finished_prs: int, sandboxed: bool) -> None:
        staging, base = self.sidecar("tmp"), f"refs/heads/{mirror.base_branch}"
        delete(staging)
        mirror.clone_to(staging, shared=sandboxed)
        with disarmed(staging):
            fetch_lfs(mirror, staging, base)
            switch(staging, Source.of(mirror), f"refs/remotes/origin/{mirror.base_branch}")
        # The issue goes on with the branch that it had, unless that one's pull request has ended.
        file = removed.latest_record(self.path)
        last = self._record if self._record.branch else Record.read(file)
        self._record = record = Record(daemon=self._own_daemon)
        if last.branch and last.finished_prs == finished_prs:
            record.finished_prs, record.published = finished_prs, last.published
            record.branch, record.remote_branch = last.branch, last.remote_branch
            if file and Record.read(file) == last:
                with suppress(GitError):  # A person may have done anything to the kept repository.
                    git(staging, "fetch", "--", str(file.parent), f"HEAD:refs/heads/{last.branch}")
        self._save()
        staging.rename(self.path)

    def _update(
        self, mirror: Mirror, pull: PullBranch | None, finished_prs: int, sandboxed: bool
    ) -> list[str]:
        record = self._record
        if sandboxed:
            self.enter_sandbox()
        with self._opened() as checkout:
            was_interrupted = record.switching_to or record.is_updating_submodules
            try:
                record.published += git(self.path, "rev-parse", "--remotes").split()
                self._save()
                mirror.fetch_into(self.path)
                if sandboxed:  # The agent has no login with which to fetch them for a merge.
                    fetch_lfs(mirror, self.path, f"refs/heads/{mirror.base_branch}")
                notes = Branching(checkout, record, mirror, pull, finished_prs).run()
                submodules = Submodules(self.path, checkout.trees, record.published)
                notes += submodules.follow(self.path, Source.of(mirror))
                work = checkout.left_behind()
            except GitError as error:
                raise (
                    error if is_sound(self.path) else Damaged(f"it is corrupt ({error})")
                ) from None
            record.switching_to, record.is_updating_submodules = None, False
            self._save()
            if kind := checkout.under_way():
                notes.insert(0, f"A {kind} is under way here. Finish it or abort it.")
            if work and was_interrupted:
                notes.insert(0, "A checkout was cut short here, so some changes may be its own.")
            if work:
                notes.insert(0, f"An earlier attempt left {work} here. Look at that first.")
            for tree in checkout.trees if sandboxed else ():
                self._copy_linked_files(tree / ".git")  # git-lfs links what it finds on this disk.
        return notes + self._notes_on_setup()

    def _notes_on_setup(self) -> list[str]:
        record = self._record
        if record.setup_files is None or not record.has_moved_since_setup:
            return []
        names = sorted(record.setup_files)
        changed = ", ".join(names[:_NAMED_FILES]) + (" and more" if names[_NAMED_FILES:] else "")
        command = f", `{record.setup_command}`," if record.setup_command else ""
        return [
            f"The setup{command} ran here once, and changed {changed or 'only ignored files'}. "
            "The checkout has moved since, so run it again if the dependencies have changed."
        ]

    def enter_sandbox(self) -> Path:
        """Mark the checkout for good, and return the folder of objects that it may borrow."""
        if not was_sandboxed(self.path):
            self._copy_linked_files(self.path)
            # What the setup has installed under the user's home is absent in the sandbox.
            self._record.tool_files |= self._record.setup_files or {}
            self._record.setup_files = None
            self._save()
            self.sidecar("sandboxed").touch()
        return borrowable_objects(self.path)

    def _copy_linked_files(self, top: Path) -> None:
        """A write to a hard link in the sandbox would reach the file's other owners."""
        for folder, _, files in os.walk(top):
            for file in (os.path.join(folder, name) for name in files):
                status = os.lstat(file)
                if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                    self.sidecar("copy").unlink(missing_ok=True)
                    os.replace(shutil.copy2(file, self.sidecar("copy")), file)

    @contextmanager
    def tool_changes(self, are_undone: bool = False) -> Iterator[list[str]]:
        """Take the block's changes for a tool's. Afterwards, the list holds notes for the agent.

        The tool may overwrite uncommitted work, so that work is first saved on a branch. The
        branch stays only if it is needed. With `are_undone`, tracked files are put back.
        """
        notes: list[str] = []
        saved = f"minerd-saved-{time.time_ns() // 1_000_000}"
        with self._opened() as checkout:
            before = checkout.changes()
            if work := checkout.work():
                checkout.snapshot(work, f"refs/heads/{saved}", "Uncommitted work")
        try:
            yield notes
        finally:
            with self._opened() as checkout:
                changes = checkout.changes()
                if are_undone and changes.keys() - before:
                    checkout.put_back(changes.keys() - before)
                    changes = checkout.changes()
                self._record.tool_files = {n: s for n, s in changes.items() if n not in work}
                self._save()
                if not work.items() <= changes.items():
                    notes.append(f"A tool overwrote uncommitted work. The branch {saved} has it.")
                elif work:
                    git(self.path, "update-ref", "--no-deref", "-d", f"refs/heads/{saved}")

    @contextmanager
    def setting_up(self, command: str) -> Iterator[list[str]]:
        with self.tool_changes() as notes:
            yield notes
        record = self._record
        record.setup_command, record.setup_files = command, dict(record.tool_files)
        record.has_moved_since_setup = False
        self._save()

    def state(self) -> State:
        with self._opened() as checkout:
            return checkout.state()

    def contains(self, commit: str) -> bool:
        with self._opened() as checkout:
            is_known = commit_of(self.path, f"{commit}^{{commit}}") is not None
            return is_known and checkout.contains(["HEAD"], commit)

    def has_contained(self, commit: str) -> bool:
        """Whether the issue's branch has contained the commit at some time, by its reflog."""
        ref = f"refs/heads/{self.branch}"
        with self._opened() as checkout:
            if not commit_of(self.path, f"{commit}^{{commit}}") or not commit_of(self.path, ref):
                return False
            tips = git(self.path, "rev-list", "--walk-reflogs", ref, "--").split()
            return checkout.contains([ref, *tips], commit)

    def note_pushed(self, commit: str) -> None:
        with self._opened([commit]):
            self._save()
            ref = f"refs/remotes/{self._record.remote}/{self.remote_branch}"
            git(self.path, "update-ref", "--no-deref", ref, commit)

    def left_behind(self, pushed: Iterable[str] = ()) -> str | None:
        """Say what only this workspace holds. GitHub is known to have the commits in `pushed`."""
        if not self.path.exists():
            return None
        with self._opened(pushed) as checkout:
            return checkout.left_behind()

    def remove(self, pushed: Iterable[str]) -> str | None:
        """Remove the workspace unless it holds work. Return that work, the first time only."""
        work = None
        try:
            if self.path.exists():
                # A person's git may be running here, since a sweep claims nothing.
                with self._opened(pushed, spares_locks=True) as checkout:
                    if not self.branch:  # Release 0.3.0 did not record it.
                        self._record.branch = self._record.remote_branch = checkout.branch() or ""
                    self._save()
                    if not (work := checkout.left_behind()):
                        removed.keep(checkout, self._record_file)
        except GitError as error:
            work = f"files that git cannot check ({error})"
        if work:
            was_announced, self._record.was_announced = self._record.was_announced, True
            self._save()
            return None if was_announced else work
        delete(self.sidecar("tmp"))
        for file in set(self.path.parent.glob(self.sidecar("*").name)) - {self._lock_file}:
            file.unlink()
        self._lock_file.unlink()
        return None
