"""The `minerd` command: arguments in, exit code 0 or 2 out.

The daemon's modules are imported late, since `work`, `sandbox` and `mcp` need none of them.
"""

import argparse
import gc
import json
import os
import sys
from importlib import import_module

from minerctl import MinerdError, __version__, paths
from minerctl.cli.output import print_failure
from minerd.usage import Parser

_COMMANDS = {
    "work": ("Run a command for each queue item, unattended.", "minerd work -- ./agent.sh"),
    "sandbox": ("Run a command by hand in the agents' sandbox.", "minerd sandbox -- codex login"),
    "mcp": ("Serve the daemon's tools to an agent, over MCP.", "minerd mcp"),
    "check": ("Check the stores, the disk and the token, changing nothing.", "minerd check"),
    "restore": ("Put a backup in place of the stores.", "minerd restore ~/backups/monday"),
    "install-service": ("Write the systemd user units.", "minerd install-service --global-wip 8"),
}
_CLIENT_MODULES = {
    "work": "minerd.fleet.cli",
    "sandbox": "minerd.fleet.sandbox_cli",
    "mcp": "minerd.mcp.cli",
}
"""The modules of the commands that parse their own arguments."""
_SWITCHES = ("--json", "--help", "--version", "--dry-run")
_EXIT_CRASHED = 1
"""The unit restarts the daemon after any failure but exit 2, which a restart would not mend."""


def parser() -> argparse.ArgumentParser:
    from minerd.settings import OPTIONS

    shared = Parser(add_help=False, argument_default=argparse.SUPPRESS)
    shared.add_argument("--json", action="store_true", help="print one JSON object")
    shared.add_argument("--state-dir", metavar="DIR", help="the state folder [MINERD_STATE_DIR]")
    shared.add_argument("--socket", metavar="PATH", help="the socket [MINERD_SOCKET]")
    for option in OPTIONS:
        shared.add_argument(
            option.flag, metavar=option.metavar, help=f"{option.help} [{option.variable}]"
        )
    top = Parser(
        prog="minerd",
        description="With no command, serve claims, the queue and PR verdicts on a Unix socket.",
        epilog="Example: minerd --global-wip 8",
        parents=[shared],
        allow_abbrev=False,
    )
    as_json = json.dumps({"ok": True, "version": __version__})
    version = as_json if "--json" in sys.argv else f"minerd {__version__}"
    top.add_argument("--version", action="version", version=version)
    commands = top.add_subparsers(dest="command", metavar="COMMAND")
    for name, (summary, example) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=f"Example: {example}",
            parents=[shared],
            allow_abbrev=False,
        )
        if name == "restore":
            command.add_argument("dir", metavar="DIR", help="a folder written by `minerctl backup`")
        if name in ("restore", "install-service"):
            command.add_argument("--dry-run", action="store_true", help="change nothing")
    return top


def _command_index(argv: list[str]) -> int | None:
    """The index of the first word that is neither a flag nor a flag's value."""
    words = enumerate(argv)
    for index, word in words:
        if not word.startswith("-"):
            return index
        if word.startswith("--") and word not in _SWITCHES and "=" not in word:
            next(words, None)
    return None


def _explain(error: BaseException) -> Exception:
    """The error to show to a person. An unexpected one is logged instead."""
    import logging

    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, MinerdError):
        return error
    if isinstance(error, OSError) and error.filename:
        return MinerdError("store_error", f"{error.filename}: {error.strerror}; put that right")
    if isinstance(error, OSError):
        return error
    if isinstance(error, ImportError):
        return MinerdError("internal_error", f"{error}; install minerd again")
    logging.getLogger(__name__).error("unexpected failure", exc_info=error)
    return MinerdError("internal_error", "minerd met a fault of its own; its log has the details")


def _run_daemon_command(argv: list[str]) -> int:
    from minerd.host import logs
    from minerd.host.systemd import Systemd

    os.umask(0o077)
    systemd = Systemd()
    try:
        logs.configure()
        flags = vars(parser().parse_args(argv))
        gc.disable()  # One collection after the imports is cheaper than many during them.
        from minerd import commands

        gc.collect()
        gc.freeze()
        gc.enable()
        commands.run(flags, systemd)
        print(end="", flush=True)  # A failure to write the output is then reported like any other.
    except Exception as error:
        cause = _explain(error)
        print_failure(cause, as_json="--json" in argv)
        if systemd.was_ready and systemd.listener is not None:
            return _EXIT_CRASHED
        systemd.report_failed_start(cause)
        return 2
    return 0


def main() -> int:
    argv = sys.argv[1:]
    try:
        paths.require_linux()
    except MinerdError as error:
        print_failure(error, as_json="--json" in argv)
        return 2
    index = _command_index(argv)
    try:
        if index is not None and argv[index] in _CLIENT_MODULES:
            return int(import_module(_CLIENT_MODULES[argv.pop(index)]).main(argv))
        return _run_daemon_command(argv)
    except KeyboardInterrupt:
        return 130
