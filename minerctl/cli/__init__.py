"""The `minerctl` command. It exits 0, or exits 2 and prints the reason."""

import os
import sys

from minerctl import __version__, paths
from minerctl.cli import actions, output
from minerctl.cli.args import Arguments
from minerctl.cli.call import Call
from minerctl.wire import DEFAULT_TIMEOUT, Connection


def main() -> int:
    arguments = Arguments(sys.argv[1:])
    try:
        try:
            paths.require_linux()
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
    return actions.perform(Call(command, arguments, params, daemon))
