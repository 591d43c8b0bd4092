"""The command that `minerctl run` supervises."""

import ctypes
import json
import os
import signal
import sys
import time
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
_GRACE_SECONDS = 10
_PR_SET_CHILD_SUBREAPER = 36


class Child:
    """Forked at once and held back, so that a lease can name its pid before it does anything."""

    def __init__(self, argv: list[str], stdout_to_stderr: bool) -> None:
        self._exit_code: int | None = None
        self._strangers = _children(os.getpid())
        # Descendants whose parent dies become our children, so that we can still find them.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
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
        """Negative for a signal; None while it runs. Also reaps the orphans that came to us."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self._exit_code = os.waitstatus_to_exitcode(ended[1])
        return self._exit_code

    def _family(self) -> list[int]:
        family = [pid for pid in _children(os.getpid()) if pid not in self._strangers]
        for pid in family:
            family += _children(pid)
        return family if self._exit_code is not None else [*{self.pid, *family}]

    def stop_family(self) -> None:
        """End the command and all that it started: a shell script passes no signal on."""
        deadline = time.monotonic() + _GRACE_SECONDS
        _send(self._family(), signal.SIGTERM)
        while self.exit_code() is None or self._family():
            if time.monotonic() > deadline and not _send(self._family(), signal.SIGKILL):
                return  # What is left is another user's.
            time.sleep(0.02)


def _send(pids: list[int], number: int) -> bool:
    """Whether any of them could be signalled."""
    sent = False
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
            sent = True
    return sent


def _children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with open(f"/proc/{pid}/task/{thread}/children") as children:
                found += map(int, children.read().split())
    return found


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
