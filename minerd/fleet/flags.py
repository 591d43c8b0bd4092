"""Reading the command line of `minerd work`."""

import argparse
import math
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from minerctl import paths, refs
from minerctl.wire import Json
from minerd.fleet import adapter, preflight, prompt, sandbox_cli
from minerd.fleet.options import Options, Publishing, WorkspaceOptions
from minerd.fleet.sandbox import Sandbox, data_folder
from minerd.usage import Parser

MAX_JOBS = 256

_T = TypeVar("_T")
_USAGE = """\
minerd work --agent NAME [FLAGS] [-- MORE FLAGS FOR THE AGENT]
       minerd work [--brief] [--workspace] [FLAGS] -- COMMAND..."""
_EPILOG = """\
--agent implies --brief and --workspace. --sandbox, --verify, --fork, --draft and
--base each imply --publish, which implies --workspace. --max-issue-cost is the
same as --max-cost unless it is given.

A command of your own gets MINERD_REPO, MINERD_ISSUE and more, and a log that
`minerctl logs` shows. Exit 0 is done, 75 is "later", and any other is a failure.
After a 75, or three failures in a row, the fleet rests.
One Ctrl-C lets the running agents finish; a second, or SIGTERM, stops them.

Examples: minerd work --agent claude --issue acme/widgets#12
          minerd work --agent claude --sandbox --verify 'make test' --max-cost 20"""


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


def _shell_command(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty, and would pass whatever the work")
    return text


def _fork(text: str) -> str:
    with suppress(ValueError):
        return refs.parse_repo(text) if "/" in text else refs.parse_repo(f"{text}/x")[:-2]
    raise ValueError(f"{refs.quoted(text)} is not the owner of a fork, or OWNER/NAME")


def _branch(text: str) -> str:
    if not re.fullmatch(r"[^-\s~^:?*\[\\][^\s~^:?*\[\\]*", text) or ".." in text:
        raise ValueError(f"{refs.quoted(text)} is not the name of a branch")
    return text


def _issue(text: str) -> Json:
    if refs.is_pull_url(text):
        raise ValueError("that is a pull request; name the issue that it is for")
    repo, number = refs.parse_ref(text)
    return {"repoFullName": repo, "identifier": f"issue:{number}"}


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
        (
            "--max-issue-cost",
            "USD",
            _dollars,
            None,
            "stop and park an issue that costs this in 24h",
        ),
        ("--max-launches", "N", refs.parse_count, "20", "park an issue after this many in 24h"),
        ("--max-time", "D", _time, "2h", "stop an agent after this long, as a failure"),
        ("--max-silence", "D", _time, None, "stop an agent that prints nothing for this long"),
        ("--rest", "D", _time, "1m", "the first wait of a rest, which doubles to 30m"),
        ("--for", "D", _time, None, "drain and exit after this long"),
        ("--prompt", "FILE", _instructions, None, "the instructions that come before the brief"),
        ("--workspaces", "DIR", paths.absolute, None, "where the workspaces are kept"),
        ("--clone-url", "TEMPLATE", _clone_url, None, "where to clone {repo} from"),
        ("--setup", "COMMAND", str, None, "a shell command to run once in each new workspace"),
        (
            "--verify",
            "COMMAND",
            _shell_command,
            None,
            "a shell command that must pass before a push",
        ),
        ("--fork", "OWNER[/NAME]", _fork, None, "push to this fork, and open the PR from it"),
        ("--base", "BRANCH", _branch, None, "start from this branch, and open PRs against it"),
        ("--socket", "PATH", str, None, "the socket [MINERD_SOCKET]"),
        ("--state-dir", "DIR", str, None, "the state folder [MINERD_STATE_DIR]"),
    ):
        shown = f"{summary} (default {default})" if default else summary
        top.add_argument(
            flag, metavar=metavar, type=_argument_type(parse), default=default, help=shown
        )
    issue_summary = "queue this issue, work on it alone, and exit (repeatable)"
    top.add_argument(
        "--issue", metavar="REF", type=_argument_type(_issue), action="append", help=issue_summary
    )
    sandbox_cli.add_flags(top)
    for flag, summary in (
        ("--sandbox", "run the setup, the agent and --verify in a sandbox"),
        ("--publish", "the agent only commits; the fleet pushes and opens the PR"),
        ("--draft", "open pull requests as drafts"),
        ("--skip-checks", "launch without checking that the work could be delivered"),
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
    if (flags.share or flags.pass_env) and not flags.sandbox:
        top.error("--share and --pass-env go with --sandbox")
    if flags.sandbox and re.match(r"https?://[^/]*@", flags.clone_url or "", re.IGNORECASE):
        top.error("the sandbox could read the login in --clone-url; use a git credential helper")
    if (flags.max_cost or flags.max_issue_cost or flags.max_tokens) and not agent:
        top.error("the bounds on cost and tokens need --agent, since a command reports no usage")
    if (flags.max_cost or flags.max_issue_cost) and "cost" not in agent.measures:
        top.error(f"{agent.program} reports no cost, so use --max-tokens to bound it")
    if flags.issue and flags.repo:
        top.error("give --issue or --repo, and not both")


def _workspace_options(flags: argparse.Namespace) -> WorkspaceOptions:
    root = flags.workspaces or data_folder() / "workspaces"
    return WorkspaceOptions(os.path.realpath(root), flags.clone_url, flags.setup)


def read(own: list[str], command: list[str]) -> tuple[Options, bool]:
    """Return the options, and whether this is a dry run."""
    top = parser()
    flags, unknown = top.parse_known_args(own)
    if unknown and unknown[0].startswith("-"):
        top.error(f"unknown flag {refs.quoted(unknown[0])}")
    if not (command or flags.agent):
        top.error("the command to run is missing; put it after --, or give --agent")
    if unknown:
        top.error(f"unexpected argument {refs.quoted(unknown[0])}")
    flags.publish |= any((flags.sandbox, flags.verify, flags.fork, flags.draft, flags.base))
    flags.workspace |= flags.publish
    _check_combination(top, flags)
    if flags.agent and command and not command[0].startswith("-"):
        top.error(f"with --agent, only its flags go after --, and not {refs.quoted(command[0])}")
    if flags.agent and "--" in command:
        top.error("with --agent, only its flags go after --, and not another --")
    if not flags.agent and shutil.which(command[0]) is None:
        top.error(f"{refs.quoted(command[0])} is not an executable (no shell is used)")
    if flags.workspace and not flags.agent and os.sep in command[0]:
        command = [os.path.abspath(command[0]), *command[1:]]
    built_in = prompt.PUBLISHING_INSTRUCTIONS if flags.publish else prompt.INSTRUCTIONS
    workspaces = _workspace_options(flags) if flags.agent or flags.workspace else None
    socket = paths.socket_path(flags.socket, flags.state_dir)
    private = [paths.state_dir(flags.state_dir), socket, *([workspaces.root] if workspaces else [])]
    agent_pushes = bool(flags.agent and not (flags.prompt or flags.publish))
    options = Options(
        argv=command,
        adapter=flags.agent,
        instructions=(flags.prompt or built_in) if flags.agent or flags.brief else None,
        workspaces=workspaces,
        publishing=Publishing(flags.verify, flags.fork, flags.draft, flags.base)
        if flags.publish
        else None,
        sandbox=Sandbox(flags.share or [], flags.pass_env or [], private)
        if flags.sandbox
        else None,
        has_checks=(agent_pushes or flags.publish) and not flags.skip_checks,
        expects_pull=agent_pushes or bool(flags.issue and workspaces and not flags.publish),
        issues=list({str(issue).lower(): issue for issue in flags.issue or ()}.values()),
        socket=socket,
        jobs=flags.jobs,
        repo=flags.repo,
        max_time=flags.max_time,
        max_silence=flags.max_silence,
        max_launches=flags.max_launches,
        max_cost=flags.max_cost,
        max_issue_cost=flags.max_issue_cost or flags.max_cost,
        max_tokens=flags.max_tokens,
        rest=flags.rest,
        until_empty=flags.until_empty or bool(flags.issue),
        drain_after=getattr(flags, "for"),
    )
    preflight.check_programs(options)
    return options, flags.dry_run
