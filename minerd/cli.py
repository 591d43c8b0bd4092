"""The `minerd` command: arguments in, exit code 0 or 2 out."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NoReturn

import anyio
import msgspec

from minerctl import MinerdError, __version__, paths
from minerctl.cli.output import print_failure
from minerctl.cli.views import show_findings
from minerctl.errors import printable
from minerd import daemon, settings
from minerd.admin import backup, doctor, service
from minerd.github.client import GitHub
from minerd.host import logs
from minerd.host.clock import Clock
from minerd.host.lock import lock_state_folder

Flags = Mapping[str, Any]

_COMMANDS = {
    "check": ("Check the stores, the disk and the token, changing nothing.", "minerd check"),
    "restore": ("Put a backup in place of the stores.", "minerd restore ~/backups/monday"),
    "install-service": ("Write the systemd user units.", "minerd install-service --global-wip 8"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise MinerdError("usage", f"{message}; see `{self.prog} --help`")


def parser() -> argparse.ArgumentParser:
    shared = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    shared.add_argument("--json", action="store_true", help="print one JSON object")
    shared.add_argument("--state-dir", metavar="DIR", help="the state folder [MINERD_STATE_DIR]")
    shared.add_argument("--socket", metavar="PATH", help="the socket [MINERD_SOCKET]")
    for option in settings.OPTIONS:
        shared.add_argument(
            option.flag, metavar=option.metavar, help=f"{option.help} [{option.variable}]"
        )
    top = _Parser(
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
        if name != "check":
            command.add_argument("--dry-run", action="store_true", help="change nothing")
    return top


def _print_json(result: Mapping[str, object]) -> None:
    print(json.dumps(msgspec.to_builtins(result)), flush=True)


def _serve(chosen: settings.Settings, flags: Flags) -> None:
    def announce() -> None:
        if flags.get("json"):
            _print_json({"ok": True, "socket": str(chosen.socket), "pid": os.getpid()})

    anyio.run(daemon.serve, chosen, announce, backend_options={"use_uvloop": True})


async def _check(chosen: settings.Settings, flags: Flags) -> None:
    github = GitHub(chosen.github_api_url, Clock())
    try:
        findings = await doctor.examine(chosen, github, live=False)
    finally:
        await github.aclose()
    if not flags.get("json"):
        show_findings({"checks": msgspec.to_builtins(findings)})
    doctor.raise_on_failure(findings)
    if flags.get("json"):
        _print_json({"ok": True, "checks": findings})


def _change(chosen: settings.Settings, flags: Flags) -> None:
    dry_run = flags["dry_run"]
    if flags["command"] == "restore":
        untouched = dry_run and not chosen.state_dir.exists()
        with nullcontext() if untouched else lock_state_folder(chosen.state_dir):
            result = backup.restore(chosen, Path(paths.absolute(flags["dir"])), Clock(), dry_run)
    else:
        result = service.install(chosen, flags, dry_run)
    if flags.get("json"):
        _print_json({"ok": True, **result, **({"outcome": "dry_run"} if dry_run else {})})
        return
    headings = {
        "files": "Would write:" if dry_run else "Wrote:",
        "movedAside": "The old files would go to:" if dry_run else "The old files are kept as:",
        "commands": "Then run:",
    }
    for key, heading in headings.items():
        if result.get(key):
            print(heading, *(f"  {printable(line)}" for line in result[key]), sep="\n")


def _cause(error: BaseException) -> Exception:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, MinerdError):
        return error
    if isinstance(error, OSError) and error.filename:
        return MinerdError("store_error", f"{error.filename}: {error.strerror}; put that right")
    if isinstance(error, OSError):
        return error
    logging.getLogger(__name__).error("unexpected failure", exc_info=error)
    return MinerdError("internal_error", "minerd met a fault of its own; its log has the details")


def main() -> int:
    os.umask(0o077)
    try:
        logs.configure()
        flags = vars(parser().parse_args())
        chosen = settings.load(flags)
        if flags["command"] is None:
            _serve(chosen, flags)
        elif flags["command"] == "check":
            anyio.run(_check, chosen, flags)
        else:
            _change(chosen, flags)
        print(end="", flush=True)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        print_failure(_cause(error), as_json="--json" in sys.argv)
        return 2
    return 0
