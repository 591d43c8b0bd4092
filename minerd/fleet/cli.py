"""The `minerd work` command. It imports little, since every attempt forks from it."""

import argparse
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from minerctl import paths, refs
from minerctl.cli import output
from minerctl.cli.views.words import item_name
from minerctl.errors import printable
from minerctl.wire import Connection
from minerd.fleet.fleet import Fleet
from minerd.fleet.reporting import Console
from minerd.fleet.supervisor import Options
from minerd.usage import Parser

MAX_JOBS = 256

_T = TypeVar("_T")
_EPILOG = """\
The command gets MINERD_REPO, MINERD_ISSUE and more, an empty stdin, and a log
that `minerctl logs` shows. Exit 0 is done, 75 is "later", and any other is a
failure. After a 75, or three failures in a row, the fleet rests.
One Ctrl-C lets the running agents finish; a second, or SIGTERM, stops them.

Example: minerd work --jobs 8 -- ./agent.sh"""


def _argument_type(parse: Callable[[str], _T]) -> Callable[[str], _T]:
    """Wrap a parser so that argparse shows its message, which it hides for a `ValueError`."""

    def convert(text: str) -> _T:
        try:
            return parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(error) from None

    return convert


def _jobs(text: str) -> int:
    with suppress(ValueError):
        if 1 <= (jobs := refs.parse_count(text)) <= MAX_JOBS:
            return jobs
    raise ValueError(f"{refs.quoted(text)} is not a number from 1 to {MAX_JOBS}")


def _time(text: str) -> float:
    if seconds := refs.parse_duration(text):
        return seconds
    raise ValueError("it must be longer than 0s")


def parser() -> argparse.ArgumentParser:
    top = Parser(
        prog="minerd work",
        usage="minerd work [FLAGS] -- COMMAND...",
        description="Run a command for each queue item, unattended.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    for flag, metavar, parse, default, summary in (
        ("--jobs", "N", _jobs, "1", "how many agents run at once"),
        ("--repo", "REPO", refs.parse_repo, None, "take only this repository's items"),
        ("--max-time", "D", _time, "2h", "stop an agent after this long, as a failure"),
        ("--rest", "D", _time, "1m", "the first wait of a rest, which doubles to 30m"),
        ("--socket", "PATH", str, None, "the socket [MINERD_SOCKET]"),
        ("--state-dir", "DIR", str, None, "the state folder [MINERD_STATE_DIR]"),
    ):
        shown = f"{summary} (default {default})" if default else summary
        top.add_argument(
            flag, metavar=metavar, type=_argument_type(parse), default=default, help=shown
        )
    for flag, summary in (
        ("--until-empty", "exit when nothing can be taken and nothing is running"),
        ("--dry-run", "say what would be taken first, and run nothing"),
        ("--json", "print the lines to stderr, and one JSON object at the end"),
    ):
        top.add_argument(flag, action="store_true", help=summary)
    return top


def _read(own: list[str], command: list[str]) -> tuple[Options, bool]:
    """Return the options, and whether this is a dry run."""
    top = parser()
    flags, unknown = top.parse_known_args(own)
    if unknown and unknown[0].startswith("-"):
        top.error(f"unknown flag {refs.quoted(unknown[0])}")
    if not command:
        top.error("the command to run is missing; put it after --")
    if unknown:
        top.error(f"unexpected argument {refs.quoted(unknown[0])}")
    if shutil.which(command[0]) is None:
        top.error(f"{refs.quoted(command[0])} is not an executable (no shell is used)")
    socket = paths.socket_path(flags.socket, flags.state_dir)
    options = Options(
        argv=command,
        socket=socket,
        jobs=flags.jobs,
        repo=flags.repo,
        max_time=flags.max_time,
        rest=flags.rest,
        until_empty=flags.until_empty,
    )
    return options, flags.dry_run


def _dry_run(options: Options, as_json: bool) -> None:
    preview = Connection(options.socket).call("queue.next", {**options.scope, "dryRun": True})
    text = (
        f"would start with {item_name(preview['entry'])}" if preview["entry"] else preview["detail"]
    )
    print(output.json_line(preview) if as_json else printable(text), flush=True)


def _work(options: Options, as_json: bool) -> None:
    # Fill any closed standard stream, so that none of our sockets takes its number.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    console = Console(as_json)
    fleet = Fleet(options, console)
    fleet.run()
    counts = ", ".join(f"{number} {result}" for result, number in fleet.results.most_common())
    console.say("ended", counts or "no attempts")
    if as_json:
        print(output.json_line({"name": fleet.name, "results": fleet.results}), flush=True)


def main(argv: list[str]) -> int:
    """`argv` is the command line without the words `minerd` and `work`."""
    dashes = argv.index("--") if "--" in argv else len(argv)
    own, command = argv[:dashes], argv[dashes + 1 :]
    as_json = "--json" in own
    try:
        output.prepare()
        options, dry_run = _read(own, command)
        (_dry_run if dry_run else _work)(options, as_json)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        output.print_failure(error, as_json)
        return 2
    return 0
