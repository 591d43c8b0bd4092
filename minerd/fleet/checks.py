"""The checks before each launch: no agent is paid for work that could not be delivered."""

import os
import re
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from minerd.endings import EndCause
from minerd.fleet.context import Context
from minerd.fleet.messages import Blocked
from minerd.fleet.workspaces.git import GitError, git, git_remote, settings
from minerd.fleet.workspaces.mirror import Mirror
from minerd.fleet.workspaces.workspace import Workspace

FETCH_REMEDY = (
    "check the repository's name, --clone-url and git's login (gh auth setup-git), "
    "then minerctl resume"
)
_PUSH_REMEDY = "give git a login that may push (gh auth setup-git), or use --fork"
_IDENTITY_REMEDY = "git config --global user.name NAME, and likewise user.email"
_PUSH_SETTINGS = r"^(credential\.|url\.|http\.|core\.sshcommand$|remote\..*\.pushurl$)"
_GH_SECONDS = 20


def _failed(why: str, remedy: str) -> Blocked:
    return Blocked(EndCause.CHECK, why, f"{remedy}; then minerctl resume")


def check_delivery(context: Context, workspace: Workspace, mirror: Mirror) -> None:
    options = context.options
    try:
        # A setup may have named the author in the checkout. `git var` runs nothing from there.
        for role in ("AUTHOR", "COMMITTER"):
            git(mirror.path if options.sandbox else workspace.path, "var", f"GIT_{role}_IDENT")
    except GitError as error:
        last_line = str(error).splitlines()[-1]
        raise _failed(
            f"git has no identity to commit with: {last_line}", _IDENTITY_REMEDY
        ) from None
    if options.publishing or not _has_own_way_to_push(context, workspace):
        _check_push(context, mirror)
    if options.publishing:
        from minerd.fleet.publishing.github import GitHub

        GitHub.of(context).check_token()
    else:
        _check_gh(urlsplit(context.item["apiBaseUrl"]).hostname or "")


def identity(repository: Path) -> dict[str, str]:
    """The variables that carry the user's git name and address to where their settings are not."""
    variables: dict[str, str] = {}
    for role in ("AUTHOR", "COMMITTER"):
        with suppress(GitError):
            if named := re.match("(.*) <(.*)>", git(repository, "var", f"GIT_{role}_IDENT")):
                variables |= {f"GIT_{role}_NAME": named[1], f"GIT_{role}_EMAIL": named[2]}
    return variables


def _has_own_way_to_push(context: Context, workspace: Workspace) -> bool:
    """Whether the setup may have said how to push. Trying that would run what it names."""
    has_setup = context.options.workspaces and context.options.workspaces.setup
    return bool(has_setup and settings(workspace.path, _PUSH_SETTINGS, "--local"))


def _check_push(context: Context, mirror: Mirror) -> None:
    options, repo = context.options, context.item["repoFullName"]
    usual = (options.publishing and options.publishing.fork_of(repo)) or repo
    target = context.taken["headRepo"] or usual
    refspec = f"refs/heads/{mirror.base_branch}:refs/heads/minerd-check-{os.urandom(4).hex()}"
    push = ("push", "--dry-run", "--no-verify", "--", mirror.url_of(target), refspec)
    try:
        git_remote(mirror.path, *push)
    except GitError as error:
        why = f"git cannot push to {target}: {error}"
        if target.lower() != usual.lower():
            # This pull request's branch is in somebody's fork, which says nothing of the others.
            raise Blocked(EndCause.REFUSED, why) from None
        raise _failed(why, _PUSH_REMEDY) from None
    if options.adapter and options.adapter.blanked_git_settings and not options.publishing:
        blanks = (
            word for key in options.adapter.blanked_git_settings for word in ("-c", f"{key}=")
        )
        try:
            git_remote(mirror.path, *blanks, *push)
        except GitError as error:
            why = f"{options.adapter.program} hides git's login from its shell: {error}"
            raise Blocked(EndCause.CHECK, why, "start the fleet again with --publish") from None


def _check_gh(api_host: str) -> None:
    if shutil.which("gh") is None:
        raise _failed("gh is not on the PATH", "install gh and run gh auth login, or use --publish")
    command = ["gh", "auth", "token", "--hostname", api_host.removeprefix("api.")]
    try:
        done = subprocess.run(command, capture_output=True, timeout=_GH_SECONDS)
    except subprocess.TimeoutExpired:
        raise _failed(f"gh gave no token within {_GH_SECONDS}s", "see gh auth status") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}"
        raise _failed(f"gh has no token: {said}", "gh auth login")
