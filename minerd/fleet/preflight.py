"""The checks at the start of `minerd work`, so that a wrong setup costs no item an attempt."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress

from minerctl import refs
from minerctl.errors import MinerdError
from minerd.fleet.adapter import Adapter
from minerd.fleet.messages import one_line
from minerd.fleet.options import Options

_CHECK_SECONDS = 60


def _usage_error(detail: str) -> MinerdError:
    return MinerdError("usage", detail)


def check_programs(options: Options) -> None:
    if options.adapter and not shutil.which(options.adapter.program):
        program = options.adapter.program
        raise _usage_error(f"{refs.quoted(program)} is not on the PATH; install it, and log it in")
    if options.workspaces and not shutil.which("git"):
        raise _usage_error("'git' is not on the PATH, and workspaces need it; install it")


def prepare(options: Options) -> None:
    """Do what a dry run must not: run the agent's program, and make the workspaces' folder."""
    if options.adapter and options.argv:
        check_flags(options.adapter, options.argv)
    if options.workspaces:
        _make_folder(options.workspaces.root)
    _add_minerctl_to_path()


def check_flags(adapter: type[Adapter], flags: list[str]) -> None:
    """Have the program parse the user's flags, followed by some that it is sure to refuse.

    So it never gets as far as its model. If its complaint changes, the user's flags are at fault.
    """
    with suppress(subprocess.TimeoutExpired), tempfile.TemporaryDirectory() as folder:
        usual, complaint = _complaint(adapter, [], folder), _complaint(adapter, flags, folder)
        news = " ".join(line for line in complaint if line not in usual)
        # A file that this empty folder lacks may well be in a workspace.
        if complaint[-1:] != usual[-1:] and os.path.basename(folder) not in news:
            detail = f"{adapter.program} cannot run with the flags after --: {one_line(news)}"
            raise _usage_error(detail)


def _complaint(adapter: type[Adapter], flags: list[str], folder: str) -> list[str]:
    command = [*adapter.command(flags, None), *adapter.refused_flags]
    done = subprocess.run(
        command, cwd=folder, input=b"", capture_output=True, timeout=_CHECK_SECONDS
    )
    return done.stderr.decode(errors="replace").partition("Usage:")[0].strip().splitlines()


def _make_folder(root: str) -> None:
    try:
        os.makedirs(root, 0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        detail = f"cannot keep workspaces in {root} ({error.strerror}); see --workspaces"
        raise _usage_error(detail) from None


def _add_minerctl_to_path() -> None:
    """Under cron or systemd, `minerd` is often started by a path that is not on the PATH."""
    if shutil.which("minerctl"):
        return
    for program in (os.path.abspath(sys.argv[0]), os.path.realpath(sys.argv[0]), sys.executable):
        if shutil.which("minerctl", path=(folder := os.path.dirname(program))):
            os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), folder])
            return
