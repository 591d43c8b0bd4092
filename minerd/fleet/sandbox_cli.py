"""The `minerd sandbox` command, and the flags that it shares with `minerd work`."""

import argparse
import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

from minerctl import MinerdError, paths, refs
from minerctl.cli import output
from minerd.fleet import adapter, checks, preflight
from minerd.fleet.program import Command, shell_code
from minerd.fleet.sandbox import Place, Sandbox, data_folder
from minerd.fleet.workspaces.git import GitError
from minerd.fleet.workspaces.workspace import Workspace
from minerd.usage import Parser

_EPILOG = """\
The command has the sandbox's own home, which is where agents keep their logins.
If the current folder is a workspace, the command starts there and may write to it.

Example: minerd sandbox -- claude auth login"""


def _shared_path(text: str) -> str:
    if not (text and os.path.exists(path := paths.absolute(text))):
        raise argparse.ArgumentTypeError(f"{refs.quoted(text)} does not exist")
    return path


def _variable_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII):
        raise argparse.ArgumentTypeError("give only the variable's name, and export its value")
    return text


def add_flags(top: argparse.ArgumentParser) -> None:
    for flag, metavar, parse, summary in (
        ("--share", "PATH", _shared_path, "let the sandbox read this path (repeatable)"),
        ("--pass-env", "NAME", _variable_name, "let the sandbox see this variable (repeatable)"),
    ):
        top.add_argument(flag, metavar=metavar, type=parse, action="append", help=summary)


def parser() -> argparse.ArgumentParser:
    top = Parser(
        prog="minerd sandbox",
        usage="minerd sandbox [--share PATH] [--pass-env NAME] -- COMMAND...",
        description="Run a command by hand in the sandbox of `minerd work --sandbox`.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add_flags(top)
    return top


def _enter(workspace: Workspace) -> Place:
    if not workspace.lock(wait=False):
        detail = f"an agent is working in {workspace.path}; end it first with `minerctl stop`"
        raise MinerdError("usage", detail)
    try:
        objects = workspace.enter_sandbox()
    except GitError as error:
        raise MinerdError("usage", f"{workspace.path} cannot be used: {error}") from None
    return Place(workspace.path, objects, checks.identity(objects.parents[1]))


def _on_own_terminal(command: Command) -> Command:
    """`script` makes a terminal, so Ctrl-C and resizing work, and the user's is out of reach."""
    # bwrap would die of a Ctrl-C that is meant for the command.
    line = f"trap '' INT QUIT; unset SHELL; exec {shlex.join(command.argv)}"
    return Command(["script", "-qec", line, os.devnull], {**command.variables, "SHELL": "/bin/sh"})


def _run(own: list[str], argv: list[str]) -> int:
    top = parser()
    flags, unknown = top.parse_known_args(own)
    if unknown and unknown[0].startswith("-"):
        top.error(f"unknown flag {refs.quoted(unknown[0])}")
    if unknown or not argv:
        top.error("the command to run goes after --")
    workspace = Workspace.find(Path.cwd())
    root = workspace.path.parents[3] if workspace else data_folder()
    private = [paths.state_dir(), paths.socket_path(), str(root)]
    sandbox = Sandbox(flags.share or [], flags.pass_env or [], private)
    place = _enter(workspace) if workspace else None
    preflight.check_sandbox(sandbox, argv[0], place)
    prefixes: tuple[str, ...] = ("TERM", "COLORTERM")
    if argv[0] in adapter.programs():
        prefixes += adapter.load(argv[0]).model_variables
    has_terminal = os.isatty(0) and os.isatty(1)
    if has_terminal:
        argv = ["/usr/bin/env", "--default-signal=INT,QUIT", "--", *argv]
    command = sandbox.command(argv, place, prefixes, has_own_terminal=has_terminal)
    command = _on_own_terminal(command) if has_terminal else command
    with subprocess.Popen(command.argv, env=command.variables) as process:
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        return shell_code(process.wait())


def main(argv: list[str]) -> int:
    """Return the command's exit code, or 2 if it was not run."""
    dashes = argv.index("--") if "--" in argv else len(argv)
    try:
        return _run(argv[:dashes], argv[dashes + 1 :])
    except Exception as error:
        output.print_failure(error, as_json="--json" in argv[:dashes])
        return 2
