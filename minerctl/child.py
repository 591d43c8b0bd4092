"""The command that `minerctl run` supervises."""

import json
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

FORWARDED = {
    signal.SIGTERM,
    signal.SIGINT,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_CANNOT_EXECUTE = 126


class Child:
    """Forked at once and held back, so that a lease can name its pid before it does anything."""

    def __init__(self, argv: list[str], stdout_to_stderr: bool) -> None:
        gate, self._gate = os.pipe()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._gate)
            _wait_then_execute(gate, argv, stdout_to_stderr)
        os.close(gate)

    def start(self, variables: dict[str, str]) -> None:
        with suppress(BrokenPipeError), open(self._gate, "w") as gate:
            json.dump(variables, gate)

    def abandon(self) -> None:
        os.close(self._gate)
        os.waitpid(self.pid, 0)

    def exit_code(self) -> int | None:
        """Negative for a signal; None while it runs."""
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if pid else None

    def signal_family(self, number: int) -> None:
        """A shell script passes no signal on, so its descendants are told as well."""
        family = [self.pid]
        for pid in family:
            with suppress(OSError):
                for thread in os.listdir(f"/proc/{pid}/task"):
                    with open(f"/proc/{pid}/task/{thread}/children") as children:
                        family += map(int, children.read().split())
        for pid in family:
            with suppress(OSError):
                os.kill(pid, number)


def _wait_then_execute(gate: int, argv: list[str], stdout_to_stderr: bool) -> NoReturn:
    try:
        # Python changed these at start-up, and an ignored signal would stay ignored.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        with open(gate) as file:
            variables = json.load(file)  # Fails if the wrapper gave up or died.
        if stdout_to_stderr:
            os.dup2(2, 1)
        os.execvpe(argv[0], argv, {**os.environ, **variables})
    except OSError as error:
        print(f"minerctl: cannot run {argv[0]!r}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(_CANNOT_EXECUTE)
