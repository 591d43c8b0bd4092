"""The `minerd work` command. It imports little, since every attempt forks from it."""

import argparse
import math
import os
import shlex
import shutil
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import TypeVar

from minerctl import paths, refs
from minerctl.cli import output
from minerctl.cli.views.words import item_name
from minerctl.errors import MinerdError, printable
from minerctl.wire import Connection, Json
from minerd.fleet import adapter, preflight, prompt
from minerd.fleet.fleet import Fleet
from minerd.fleet.messages import item_of
from minerd.fleet.options import Options, WorkspaceOptions
from minerd.fleet.reporting import Console
from minerd.fleet.workspaces.sweeper import sweeping
from minerd.usage import Parser

MAX_JOBS = 256

_T = TypeVar("_T")
_USAGE = """\
minerd work --agent NAME [FLAGS] [-- MORE FLAGS FOR THE AGENT]
       minerd work [--brief] [--workspace] [FLAGS] -- COMMAND..."""
_EPILOG = """\
--agent implies --brief and --workspace. A command of your own gets MINERD_REPO,
MINERD_ISSUE and more, and a log that `minerctl logs` shows. Exit 0 is done, 75
is "later", and any other is a failure. After a 75, or three failures in a row,
the fleet rests.
One Ctrl-C lets the running agents finish; a second, or SIGTERM, stops them.

Example: minerd work --agent claude --jobs 4 --max-cost 20"""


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


def _agent(text: str) -> type[adapter.Adapter]:
    if text not in adapter.programs():
        raise ValueError(f"{refs.quoted(text)} is not one of {', '.join(adapter.programs())}")
    return adapter.load(text)


def _dollars(text: str) -> float:
    with suppress(ValueError):
        if 0 < (amount := float(text.removeprefix("$"))) < math.inf:
            return amount
    raise ValueError(f"{refs.quoted(text)} is not an amount above 0, such as 20 or 2.50")


def _tokens(text: str) -> int:
    if count := refs.parse_count(text):
        return count
    raise ValueError("it must be more than 0")


def _instructions(path: str) -> str:
    from minerctl.cli.lists.text import decode

    try:
        with open(path, "rb") as file:
            text = decode(file.read())
    except OSError as error:
        raise ValueError(f"cannot read {refs.quoted(path)}: {error.strerror}") from None
    if text is None or "\0" in text:
        raise ValueError(f"{refs.quoted(path)} is not text; save it as plain text, in UTF-8")
    if not text.strip():
        raise ValueError(f"{refs.quoted(path)} is empty")
    return text


def _clone_url(template: str) -> str:
    if "{repo}" not in template:
        raise ValueError("it needs {repo}, as in git@github.com:{repo}.git")
    return template if ":" in template else paths.absolute(template)


def parser() -> argparse.ArgumentParser:
    top = Parser(
        prog="minerd work",
        usage=_USAGE,
        description="Run an agent or a command for each queue item, unattended.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    for flag, metavar, parse, default, summary in (
        ("--agent", "NAME", _agent, None, f"the agent to run: {', '.join(adapter.programs())}"),
        ("--jobs", "N", _jobs, "1", "how many agents run at once"),
        ("--repo", "REPO", refs.parse_repo, None, "take only this repository's items"),
        ("--max-cost", "USD", _dollars, None, "start nothing while 24 hours have cost this much"),
        ("--max-tokens", "N", _tokens, None, "the same, in tokens that were not cached"),
        ("--max-launches", "N", refs.parse_count, "20", "park an issue after this many in 24h"),
        ("--max-time", "D", _time, "2h", "stop an agent after this long, as a failure"),
        ("--max-silence", "D", _time, None, "stop an agent that prints nothing for this long"),
        ("--rest", "D", _time, "1m", "the first wait of a rest, which doubles to 30m"),
        ("--for", "D", _time, None, "drain and exit after this long"),
        ("--prompt", "FILE", _instructions, None, "the instructions that come before the brief"),
        ("--workspaces", "DIR", paths.absolute, None, "where the workspaces are kept"),
        ("--clone-url", "TEMPLATE", _clone_url, None, "where to clone {repo} from"),
        ("--setup", "COMMAND", str, None, "a shell command to run once in each new workspace"),
        ("--socket", "PATH", str, None, "the socket [MINERD_SOCKET]"),
        ("--state-dir", "DIR", str, None, "the state folder [MINERD_STATE_DIR]"),
    ):
        shown = f"{summary} (default {default})" if default else summary
        top.add_argument(
            flag, metavar=metavar, type=_argument_type(parse), default=default, help=shown
        )
    for flag, summary in (
        ("--brief", "give the command the instructions and the brief on its stdin"),
        ("--workspace", "run the command in a git checkout of its own"),
        ("--until-empty", "exit when nothing can be taken and nothing is running"),
        ("--dry-run", "say what would be taken first and how it would be run"),
        ("--json", "print the lines to stderr, and one JSON object at the end"),
    ):
        top.add_argument(flag, action="store_true", help=summary)
    return top


def _check_combination(top: argparse.ArgumentParser, flags: argparse.Namespace) -> None:
    agent = flags.agent
    for name, companion in (
        ("prompt", "brief"),
        ("workspaces", "workspace"),
        ("clone_url", "workspace"),
        ("setup", "workspace"),
    ):
        if getattr(flags, name) is not None and not (agent or getattr(flags, companion)):
            top.error(f"--{name.replace('_', '-')} goes with --agent or --{companion}")
    if (flags.max_cost or flags.max_tokens) and not agent:
        top.error("--max-cost and --max-tokens need --agent, since a command reports no usage")
    if flags.max_cost and not agent.reports_cost:
        top.error(f"{agent.program} reports no cost, so use --max-tokens in place of --max-cost")


def _workspace_options(flags: argparse.Namespace) -> WorkspaceOptions:
    data_home = paths.absolute(paths.setting("XDG_DATA_HOME") or "~/.local/share")
    root = flags.workspaces or os.path.join(data_home, "minerd", "workspaces")
    return WorkspaceOptions(os.path.realpath(root), flags.clone_url, flags.setup)


def _read(own: list[str], command: list[str]) -> tuple[Options, bool]:
    """Return the options, and whether this is a dry run."""
    top = parser()
    flags, unknown = top.parse_known_args(own)
    if unknown and unknown[0].startswith("-"):
        top.error(f"unknown flag {refs.quoted(unknown[0])}")
    if not (command or flags.agent):
        top.error("the command to run is missing; put it after --, or give --agent")
    if unknown:
        top.error(f"unexpected argument {refs.quoted(unknown[0])}")
    _check_combination(top, flags)
    if flags.agent and command and not command[0].startswith("-"):
        top.error(f"with --agent, only its flags go after --, and not {refs.quoted(command[0])}")
    if flags.agent and "--" in command:
        top.error("with --agent, only its flags go after --, and not another --")
    if not flags.agent and shutil.which(command[0]) is None:
        top.error(f"{refs.quoted(command[0])} is not an executable (no shell is used)")
    if flags.workspace and not flags.agent and os.sep in command[0]:
        command = [os.path.abspath(command[0]), *command[1:]]
    instructions = flags.prompt or prompt.INSTRUCTIONS
    options = Options(
        argv=command,
        adapter=flags.agent,
        instructions=instructions if flags.agent or flags.brief else None,
        workspaces=_workspace_options(flags) if flags.agent or flags.workspace else None,
        socket=paths.socket_path(flags.socket, flags.state_dir),
        jobs=flags.jobs,
        repo=flags.repo,
        max_time=flags.max_time,
        max_silence=flags.max_silence,
        max_launches=flags.max_launches,
        max_cost=flags.max_cost,
        max_tokens=flags.max_tokens,
        rest=flags.rest,
        until_empty=flags.until_empty,
        drain_after=getattr(flags, "for"),
    )
    preflight.check_programs(options)
    return options, flags.dry_run


def _permissions(options: Options) -> str:
    if options.adapter is None:
        return "the command may do all that you can"
    if options.argv:
        return f"{options.adapter.permissions}, unless your flags change that"
    return options.adapter.permissions


def _prompt_for(daemon: Connection, instructions: str, entry: Json | None) -> str:
    if entry is None:
        return instructions
    try:
        brief = daemon.call("brief", item_of(entry) | {"strict": True})["text"]
    except MinerdError as error:
        return f"{instructions}\n(Nothing would be launched, for lack of a brief: {error.detail})"
    return prompt.compose(instructions, [], brief)


def _dry_run(options: Options, as_json: bool) -> None:
    daemon = Connection(options.socket)
    preview = daemon.call("queue.next", {**options.take_params(is_probe=False), "dryRun": True})
    entry, agent = preview["entry"], options.adapter
    command = agent.command(options.argv, None) if agent else options.argv
    text = options.instructions and _prompt_for(daemon, options.instructions, entry)
    if as_json:
        plan = {"command": command, "permissions": _permissions(options), "prompt": text}
        print(output.json_line({**preview, "log": None, **plan}), flush=True)
        return
    lines = [f"would start with {item_name(entry)}" if entry else preview["detail"]]
    if text or options.workspaces:
        lines += [f"command: {shlex.join(command)}", f"permits: {_permissions(options)}"]
    if options.workspaces:
        lines.append(f"workspaces: {options.workspaces.root}")
    if text:
        lines += ["prompt:", *text.splitlines()]
    print("\n".join(map(printable, lines)), flush=True)


def _work(options: Options, as_json: bool) -> None:
    # Fill any closed standard stream, so that none of our sockets takes its number.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    preflight.prepare(options)
    console, workspaces = Console(as_json), options.workspaces
    if options.adapter:
        console.say("agent", _permissions(options))
    with sweeping(workspaces.root, options.socket, console.say) if workspaces else nullcontext():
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
