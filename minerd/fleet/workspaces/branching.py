"""Choosing the issue's branch, and bringing the checkout to where that branch should be."""

import re
from itertools import count

from minerctl import refs
from minerd.fleet.workspaces.checkout import Checkout, commit_of
from minerd.fleet.workspaces.git import SET_ASIDE, GitError, configure, git, is_sound
from minerd.fleet.workspaces.mirror import Mirror, PullBranch, digest
from minerd.fleet.workspaces.moving import Source, fetch_lfs, switch
from minerd.fleet.workspaces.record import Record

_PLAIN_BRANCH = re.compile(r"(?!refs/)\w[\w./+-]*", re.ASCII)


class Branching:
    """The work of one attempt's preparation, on a checkout that is disarmed and fetched."""

    def __init__(
        self,
        checkout: Checkout,
        record: Record,
        mirror: Mirror,
        pull: PullBranch | None,
        finished_prs: int,
    ) -> None:
        self._checkout = checkout
        self._path = checkout.path
        self._record = record
        self._mirror = mirror
        self._pull = pull
        self._finished_prs = finished_prs
        self._is_new = not pull and record.finished_prs != finished_prs
        """Whether the issue needs a new branch: it has none, or its pull request has ended."""
        self._base = git(self._path, "rev-parse", f"refs/remotes/origin/{mirror.base_branch}")
        self._branch, self._remote_branch = self._choose_names()

    def run(self) -> list[str]:
        """Return what the agent must be told."""
        record, branch = self._record, self._branch
        head = self._head_on_github()
        self._configure_pushing()
        own = commit_of(self._path, f"refs/heads/{branch}")
        target = own if own and self._has_work(own, head) else head or self._base
        notes = self._reasons_to_stay(target) or self._switch(target, is_on_github=target != own)
        record.finished_prs, record.remote = self._finished_prs, self._mirror.push_remote
        record.branch, record.remote_branch = branch, self._remote_branch
        record.save(self._path)
        if head and not self._checkout.contains(["HEAD"], head):
            notes.append(
                f"The checkout does not have its branch's head on GitHub, {head}. "
                f"Bring the two together on the branch {branch} before you go on."
            )
        elif self._is_new and notes:
            start = f"Start the branch {branch} from {self._base}."
            notes.append(f"The old pull request has ended. {start}")
        return notes

    def _choose_names(self) -> tuple[str, str]:
        """Return the name of the issue's branch here, and its name on GitHub."""
        checkout, record, mirror, pull = self._checkout, self._record, self._mirror, self._pull
        local = checkout.branches("refs/heads/")
        if pull:
            if (record.remote, record.remote_branch) == (mirror.push_remote, pull.name):
                return record.branch, pull.name
            others = [name for name in local if name != pull.name]
            is_usable = _PLAIN_BRANCH.fullmatch(pull.name) and _is_free(pull.name, others)
            return pull.name if is_usable else f"pr-{digest(pull.name)}", pull.name
        if not self._is_new and record.branch:
            return record.branch, record.remote_branch
        if not self._is_new:  # Release 0.3.0 did not record the branch.
            last = record.switching_to[0] if record.switching_to else checkout.branch()
            name = last if last and last != mirror.base_branch else self._path.name
            return name, name
        taken = checkout.branches(f"refs/remotes/{mirror.push_remote}/")
        # A branch that was made just before a kill has not been used, and may be chosen again.
        unused = record.switching_to[0] if record.switching_to else None
        taken += (name for name in local if name != unused or name == record.branch)
        names = (self._path.name + (f"-{number}" if number > 1 else "") for number in count(1))
        name = next(name for name in names if _is_free(name, taken))
        return name, name

    def _head_on_github(self) -> str | None:
        """Without a pull request, a pushed branch counts only if it has commits of its own."""
        head = commit_of(
            self._path, f"refs/remotes/{self._mirror.push_remote}/{self._remote_branch}"
        )
        if self._pull is None:
            return None if head and self._checkout.contains([self._base], head) else head
        if head is None:
            raise GitError(f"the pull request's branch {refs.quoted(self._pull.name)} is gone")
        return head

    def _has_work(self, own: str, head: str | None) -> bool:
        """Whether the local branch has commits that following GitHub would take off it."""
        # The branch may have begun on the default branch, before the fleet was given --base.
        default = f"refs/remotes/origin/{self._mirror.default_branch}"
        if self._checkout.contains([head or self._base, default], own):
            return False
        return head is None or self._checkout.unpushed(own) > 0

    def _reasons_to_stay(self, target: str) -> list[str]:
        checkout, current = self._checkout, self._checkout.branch()
        # Commits on another branch are what a resumed session was working on.
        is_elsewhere = current != self._branch and not (self._pull or self._is_new)
        if is_elsewhere and not checkout.contains([self._base, target], "HEAD"):
            return [f"The checkout is not on the issue's branch, {self._branch}."]
        if current is None and checkout.unpushed("HEAD"):
            return [f"The checkout is on no branch. The issue's branch is {self._branch}."]
        return []

    def _configure_pushing(self) -> None:
        """Make `git push` reach the branch. Agents often type `git push origin`, so that too."""
        mirror, branch, file = self._mirror, self._branch, self._path / ".git" / SET_ASIDE
        remote = mirror.push_remote
        configure(file, "--replace-all", "--", "remote.origin.url", mirror.url)
        is_plain_retry = not (self._pull or self._is_new) and remote == self._record.remote
        if is_plain_retry and configure(file, "--get", f"branch.{branch}.merge"):
            return  # Whatever the setup has said about pushing stays.
        wanted = {
            "remote.pushDefault": remote,
            "submodule.active": ".",
            f"branch.{branch}.remote": remote,
            f"branch.{branch}.merge": f"refs/heads/{self._remote_branch}",
            "push.default": "simple" if branch == self._remote_branch else "upstream",
        }
        for name, fork in mirror.forks.items():
            wanted[f"remote.{name}.url"] = mirror.url_of(fork)
            wanted[f"remote.{name}.fetch"] = f"+refs/heads/*:refs/remotes/{name}/*"
        if remote == "origin":
            configure(file, "--unset-all", "remote.origin.pushurl")
        else:
            wanted["remote.origin.pushurl"] = wanted[f"remote.{remote}.url"]
        for key, value in wanted.items():
            configure(file, "--replace-all", "--", key, value)

    def _switch(self, commit: str, is_on_github: bool) -> list[str]:
        record, branch, before = self._record, self._branch, self._checkout.head()
        if (self._checkout.branch(), before) == (branch, commit):
            return []
        if is_on_github and before != commit:
            fetch_lfs(self._mirror, self._path, commit)
        record.switching_to = (branch, commit)
        record.save(self._path)
        try:
            switch(self._path, Source.of(self._mirror), commit, branch)
        except GitError as error:
            if not is_sound(self._path):
                raise
            return [f"The checkout stays as it was, and is not on {branch} at {commit}: {error}"]
        record.has_moved_since_setup |= before != commit
        return []


def _is_free(name: str, branches: list[str]) -> bool:
    """git cannot have both `a` and `a/b`."""
    return not any(
        f"{name}/".startswith(f"{other}/") or other.startswith(f"{name}/") for other in branches
    )
