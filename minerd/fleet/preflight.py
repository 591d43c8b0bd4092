"""The checks at the start of `minerd work`, so that a wrong setup costs no item an attempt."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import import_module

from minerctl import refs
from minerctl.errors import MinerdError
from minerd.fleet.adapter import Adapter, Launch
from minerd.fleet.messages import one_line
from minerd.fleet.options import Options
from minerd.fleet.sandbox import Place, Sandbox

_CHECK_SECONDS = 60
_NOT_FOUND = 127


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
    if options.sandbox:
        check_sandbox(
            options.sandbox, options.adapter.program if options.adapter else options.argv[0]
        )
    if options.publishing:
        import_module("minerd.fleet.publishing.delivery")  # Each attempt then has it from its fork.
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
    command = [*adapter.command(Launch(flags)), *adapter.refused_flags]
    done = subprocess.run(
        command, cwd=folder, input=b"", capture_output=True, timeout=_CHECK_SECONDS
    )
    return done.stderr.decode(errors="replace").partition("Usage:")[0].strip().splitlines()


def check_sandbox(sandbox: Sandbox, program: str, place: Place | None = None) -> None:
    """Start the sandbox once, give its home the LFS filters, and look for the program there."""
    if not shutil.which("bwrap"):
        raise _usage_error("the sandbox needs 'bwrap' on the PATH; try: apt install bubblewrap")
    script = f'(cd /; git lfs install --skip-repo) 2>&1; command -v "$1" || exit {_NOT_FOUND}'
    command = sandbox.command(["sh", "-c", script, "sh", program], place)
    done = subprocess.run(
        command.argv, env=command.variables, input=b"", capture_output=True, timeout=_CHECK_SECONDS
    )
    if done.returncode == _NOT_FOUND:
        detail = f"{refs.quoted(program)} is not in the sandbox; name its folder with --share"
        raise _usage_error(detail)
    if done.returncode:
        raise _usage_error(
            f"the sandbox cannot start ({one_line(done.stderr.decode(errors='replace'))}); "
            "it needs user namespaces, which Ubuntu allows once bwrap has an AppArmor profile"
        )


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
