"""The `minerd work` command. It imports little, since every attempt forks from it."""

import os
import shlex
import time
from contextlib import closing, nullcontext, suppress

from minerctl.cli import output
from minerctl.cli.views.words import item_name
from minerctl.errors import MinerdError, printable
from minerctl.wire import Connection, Json
from minerd.fleet import flags, named_issues, preflight
from minerd.fleet.adapter import Launch
from minerd.fleet.fleet import Fleet
from minerd.fleet.messages import item_of
from minerd.fleet.options import Options
from minerd.fleet.reporting import Console
from minerd.fleet.workspaces.sweeper import sweeping

_FIRST_LOOK_SECONDS = 3
_IN_SANDBOX = (
    "may run any command in the sandbox, which can use the network and write to its workspace, "
    "but has none of your files or GitHub logins"
)


def _permissions(options: Options) -> str:
    if options.sandbox:
        who = options.adapter.program if options.adapter else "the command"
        has_more = options.sandbox.shares or options.sandbox.passed
        return f"{who} {_IN_SANDBOX}" + (", except what you have shared" if has_more else "")
    if options.adapter is None:
        return "the command may do all that you can"
    if options.argv:
        return f"{options.adapter.permissions}, unless your flags change that"
    return options.adapter.permissions


def _prompt_for(daemon: Connection, options: Options, entry: Json | None) -> str | None:
    instructions = options.instructions
    if entry is None or instructions is None:
        return instructions
    try:
        brief = daemon.call("brief", item_of(entry) | {"strict": True})["text"]
    except MinerdError as error:
        return f"{instructions}\n(Nothing would be launched, for lack of a brief: {error.detail})"
    return options.prompt_for([], brief)


def _dry_run(options: Options, as_json: bool) -> None:
    daemon = Connection(options.socket)
    preview = daemon.call("queue.next", {**options.take_params(is_probe=False), "dryRun": True})
    if options.issues:
        preview.update(entry=named_issues.first_entry(daemon, options.issues))
        preview.update(reason=None, detail=None)
    entry, agent = preview["entry"], options.adapter
    allowance = preview["allowanceUsd"] or options.max_issue_cost
    launch = Launch(options.argv, None, options.sandbox is not None, allowance)
    command = agent.command(launch) if agent else options.argv
    text = _prompt_for(daemon, options, entry)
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


def _say_why_idle(daemon: Connection, console: Console) -> None:
    """A fleet with nothing to do is silent, so a mistyped label must be pointed out now."""
    deadline = time.monotonic() + _FIRST_LOOK_SECONDS
    while True:
        tracks = daemon.call("track.list", {})["tracks"]
        is_known = all(track["lastLookedAt"] or track["lastError"] for track in tracks)
        if is_known or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    status = daemon.call("status", {"rows": False})
    for notice in status["notices"]:
        console.say("notice", notice)
    if not (tracks or status["queue"]["queuedCount"] or status["queue"]["inProgressCount"]):
        remedy = "see `minerctl track REPO --label L`, or give --issue"
        console.say("notice", f"nothing is tracked and the queue is empty; {remedy}")


def _work(options: Options, as_json: bool) -> None:
    # Fill any closed standard stream, so that none of our sockets takes its number.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    preflight.prepare(options)
    console, workspaces = Console(as_json), options.workspaces
    if options.adapter or options.sandbox:
        console.say("agent", _permissions(options))
    if (key := options.adapter and options.adapter.key_variable) and os.environ.get(key):
        console.paid_by_key(key)
    daemon = Connection(options.socket, timeout=5)
    with closing(daemon):
        if options.issues:
            named_issues.queue(daemon, options.issues)
        else:
            with suppress(MinerdError):  # The fleet itself waits for a daemon that is away.
                _say_why_idle(daemon, console)
    with sweeping(workspaces.root, options.socket, console.say) if workspaces else nullcontext():
        fleet = Fleet(options, console)
        fleet.run()
    counts = ", ".join(f"{number} {result}" for result, number in fleet.results.most_common())
    console.say("ended", counts or "no attempts")
    for issue in options.issues:
        console.say(*named_issues.outcome(daemon, issue))
    if as_json:
        print(output.json_line({"name": fleet.name, "results": fleet.results}), flush=True)


def main(argv: list[str]) -> int:
    """`argv` is the command line without the words `minerd` and `work`."""
    dashes = argv.index("--") if "--" in argv else len(argv)
    own, command = argv[:dashes], argv[dashes + 1 :]
    as_json = "--json" in own
    try:
        output.prepare()
        options, dry_run = flags.read(own, command)
        (_dry_run if dry_run else _work)(options, as_json)
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        output.print_failure(error, as_json)
        return 2
    return 0
