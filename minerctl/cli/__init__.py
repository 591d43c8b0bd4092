"""The `minerctl` command: exit 0, or exit 2 with the reason. It imports only what a call needs."""

from __future__ import annotations

import os
import sys

from minerctl import __version__, paths
from minerctl.cli import output
from minerctl.cli.args import Arguments
from minerctl.errors import MinerdError
from minerctl.wire import DEFAULT_TIMEOUT, Connection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minerctl.cli.commands import Command
    from minerctl.wire import Json


def main() -> int:
    arguments = Arguments(sys.argv[1:])
    try:
        try:
            output.prepare()
            code = _run(arguments)
            sys.stdout.flush()
            return code
        except BrokenPipeError:
            raise
        except Exception as error:
            output.print_failure(error, "json" in arguments.flags)
            return 2
    except KeyboardInterrupt:
        return _die_of("SIGINT")
    except BrokenPipeError:
        return _die_of("SIGPIPE")


def _die_of(name: str) -> int:
    import signal

    number = signal.Signals[name]
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    return 128 + number


def _run(arguments: Arguments) -> int:
    flags, as_json = arguments.flags, "json" in arguments.flags
    if "help" in flags:
        from minerctl.cli.helptext import help_text

        print(help_text(arguments))
        return 0
    if "version" in flags:
        print(output.json_line({"version": __version__}) if as_json else f"minerctl {__version__}")
        return 0
    command = arguments.checked_command()
    params = arguments.params(command)
    timeout = arguments.value("timeout") if "timeout" in flags else DEFAULT_TIMEOUT
    if not isinstance(timeout, float) or timeout <= 0:
        raise arguments.usage_error("--timeout must be longer than 0s")
    daemon = Connection(paths.socket_path(flags.get("socket"), flags.get("state-dir")), timeout)
    if command.name == "run":
        from minerctl.cli.run import run

        return run(daemon, arguments, params)
    if command.name == "completion":
        from minerctl.cli.completion import script

        text = script(params["shell"])
        print(output.json_line({"text": text}) if as_json else text)
    elif params.pop("follow", False):
        from minerctl.cli.live import follow

        follow(daemon, params, as_json)
    elif params.pop("watch", False):
        from minerctl.cli.live import watch_status

        watch_status(daemon, params, as_json)
    elif command.listing:
        output.print_listing(daemon.pages(command.method, params), command.listing, as_json)
    else:
        _call_and_print(daemon, command, params, as_json)
    return 0


def _call_and_print(daemon: Connection, command: Command, params: Json, as_json: bool) -> None:
    sent = {key: value for key, value in params.items() if (command.name, key) != ("status", "all")}
    if command.name == "call":
        dry_run = {"dryRun": True} if "dryRun" in params else {}
        result = daemon.call(params["method"], {**params["params"], **dry_run})
    elif "from" in params:
        from minerctl.cli.reflist import add_from

        result = add_from(daemon, sent)
    elif command.name == "poll" and params.get("waitSeconds") and sys.stderr.isatty():
        from minerctl.cli.live import poll_with_progress

        result = poll_with_progress(daemon, sent)
    else:
        try:
            result = daemon.call(command.method, sent)
        except MinerdError as error:
            if "checks" in error.data and not as_json:
                from minerctl.cli.views import show_findings

                show_findings(error.data)
            raise
    if as_json:
        print(output.json_line(result))
    else:
        from minerctl.cli.views import show

        show(command.name, result, params)
