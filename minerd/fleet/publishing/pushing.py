"""Pushing one commit of an untrusted checkout. Every command here runs in the mirror instead."""

import hashlib
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from minerd.endings import EndCause
from minerd.fleet.messages import Blocked, one_line
from minerd.fleet.workspaces.git import GitError, disarmed, git, git_remote, records
from minerd.fleet.workspaces.mirror import Mirror
from minerd.fleet.workspaces.moving import Source
from minerd.fleet.workspaces.workspace import Workspace

_OUTAGE_REMEDY = "see whether GitHub is up and git may still push; then minerctl resume"
_LFS_POINTER = re.compile(r"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)
_LARGEST_POINTER = 1024


@contextmanager
def _awaiting_server() -> Iterator[None]:
    try:
        yield
    except GitError as error:
        why = f"the work awaits publishing: {error}"
        raise Blocked(EndCause.PUBLISH_OUTAGE, why, _OUTAGE_REMEDY) from None


class Push:
    """The push of one commit to one branch. It is safe to repeat."""

    def __init__(
        self, workspace: Workspace, mirror: Mirror, commit: str, base: str, repo: str, branch: str
    ) -> None:
        self._workspace = workspace
        self._mirror = mirror
        self._commit = commit
        self._base = f"refs/heads/{base}"
        self._url = mirror.url_of(repo)
        self._branch = branch
        self._ref = f"refs/heads/{branch}"
        self._own_refs = f"refs/publish/{workspace.path.name}"

    def _git(self, *arguments: str, stdin: str = "", may_refuse: bool = False) -> str:
        return git(self._mirror.path, *arguments, stdin=stdin, may_refuse=may_refuse)

    def _fetch(self, source: str, refspec: str) -> None:
        with self._mirror.locked() as locks:
            flags = ("--no-tags", "--no-recurse-submodules", "--no-auto-gc")
            fetch = ("-c", "fetch.fsckObjects=true", "fetch", *flags, "--", source, refspec)
            git_remote(self._mirror.path, *fetch, locks=locks)

    @contextmanager
    def fetched(self) -> Iterator[None]:
        """Have the commit in the mirror meanwhile, beside the base as it is now."""
        with _awaiting_server():
            self._fetch(self._mirror.url, f"+{self._base}:{self._base}")
        with disarmed(self._workspace.path):
            self._fetch(
                str(self._workspace.path / ".git"), f"+{self._commit}:{self._own_refs}/ours"
            )
        try:
            yield
        finally:
            deletions = "".join(f"delete {self._own_refs}/{name}\n" for name in ("ours", "theirs"))
            with self._mirror.locked():
                self._git("update-ref", "--stdin", stdin=deletions)

    def first_subject(self) -> str | None:
        """The subject of the first commit that the base lacks, or None if it lacks none."""
        commits = self._git("rev-list", "--reverse", "--topo-order", self._commit, f"^{self._base}")
        if not commits:
            return None
        return self._git("log", "--no-show-signature", "-1", "--format=%s", commits.split()[0])

    def run(self, guards_workflows: bool) -> None:
        """If the push is rejected, somebody may just have pushed, so we look once more."""
        for _ in range(2):
            if (rejection := self._try(guards_workflows)) is None:
                return
        raise Blocked(EndCause.REFUSED, f"GitHub refused the push: {rejection}")

    def _try(self, guards_workflows: bool) -> str | None:
        """Return the server's words if it has rejected the push."""
        theirs = self._remote_head()
        if theirs == self._commit:
            return None
        if theirs and not self._may_replace(theirs):
            if self._is_ancestor(self._commit, theirs):
                return None  # We have pushed already, and somebody has built on that.
            why = f"somebody else has pushed {theirs} to the branch {self._branch}"
            raise Blocked(EndCause.DIVERGED, why)
        if guards_workflows:
            self._guard_workflows(theirs)
        self._push_lfs_objects(theirs)
        lease, refspec = f"{self._ref}:{theirs or ''}", f"{self._commit}:{self._ref}"
        flags = ("--porcelain", "--no-verify", "--no-follow-tags", "--recurse-submodules=no")
        with _awaiting_server():
            try:
                push = ("push", *flags, f"--force-with-lease={lease}", "--", self._url, refspec)
                git_remote(self._mirror.path, *push)
            except GitError as error:
                if rejected := re.search(r"^!\t.*\t(\[(remote )?rejected\].*)", error.output, re.M):
                    return f"{rejected[1]} {error}"
                raise
        self._workspace.note_pushed(self._commit)
        return None

    def _remote_head(self) -> str | None:
        with _awaiting_server():
            listing = git_remote(self._mirror.path, "ls-remote", "--", self._url, self._ref)
            heads = {ref: commit for commit, ref in map(str.split, listing.splitlines())}
            head = heads.get(self._ref)
            if head and not self._git("rev-parse", "-q", "--verify", f"{head}^0", may_refuse=True):
                self._fetch(self._url, f"+{head}:{self._own_refs}/theirs")
        return head

    def _is_ancestor(self, older: str, newer: str) -> bool:
        return not self._git("rev-list", "--max-count=1", older, f"^{newer}")

    def _may_replace(self, theirs: str) -> bool:
        return self._is_ancestor(theirs, self._commit) or self._workspace.has_contained(theirs)

    def _guard_workflows(self, theirs: str | None) -> None:
        """A workflow runs with the repository's secrets, so a person must read a new one first."""

        def differing_from(commit: str) -> set[str]:
            compare = ("diff-tree", "-r", "-z", "--name-only", commit, self._commit)
            return set(records(self._git(*compare, "--", ".github/workflows")))

        # The base may have moved on since the agent began, which is no change of the agent's.
        start = self._git("merge-base", self._base, self._commit, may_refuse=True)
        versions = filter(None, (self._base, start, theirs))
        if changed := set.intersection(*map(differing_from, versions)):
            files = one_line(shlex.join(sorted(changed)), 200)
            flags = [f"--force-with-lease={self._ref}:{theirs}"] if theirs else []
            # The checkout's hooks may be planted, so the person is sent to the mirror as well.
            in_mirror = shlex.join(["git", "-C", str(self._mirror.path)])
            push = shlex.join(["push", *flags, self._url, f"{self._commit}:{self._ref}"])
            raise Blocked(
                EndCause.REFUSED,
                f"{files} could read the repository's secrets, "
                f"so nothing was pushed. Look with `{in_mirror} diff {start or self._base} "
                f"{self._commit} -- .github`, push with `{in_mirror} {push}`, and then requeue it",
            )

    def _push_lfs_objects(self, theirs: str | None) -> None:
        store = self._workspace.path / ".git" / "lfs" / "objects"
        if not (store.is_dir() and shutil.which("git-lfs")):
            return
        with tempfile.TemporaryDirectory(dir=self._mirror.path.parent, prefix=".lfs-") as storage:
            copies = Path(storage, "objects")
            if oids := [oid for oid in self._new_lfs_oids(theirs) if _copy(oid, store, copies)]:
                # Only the base may name another server for them.
                server = Source(self._url, self._mirror.path, self._base).lfs_flags()
                push = ("-c", f"lfs.storage={storage}", "lfs", "push", "--object-id", "origin")
                with _awaiting_server():
                    git_remote(self._mirror.path, *server, *push, *oids)

    def _new_lfs_oids(self, theirs: str | None) -> set[str]:
        """The LFS objects that the new commits point to."""
        known = (f"^{commit}" for commit in (self._base, theirs) if commit)
        small = (f"--filter=blob:limit={_LARGEST_POINTER}", "--no-object-names")
        objects = self._git("rev-list", "--objects", *small, self._commit, *known)
        return set(_LFS_POINTER.findall(self._git("cat-file", "--batch", stdin=objects)))


def _copy(oid: str, store: Path, copies: Path) -> bool:
    """Copy an object only if it is what it claims to be. `disarmed` has refused any links."""
    source, copy = (folder / oid[:2] / oid[2:4] / oid for folder in (store, copies))
    if not source.is_file():
        return False
    copy.parent.mkdir(parents=True, exist_ok=True)
    with shutil.copyfile(source, copy).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == oid
