"""The supervised command's process, and all of its descendants."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from minerctl.supervision import processes
from minerctl.wire import Json

GRACE_SECONDS = 10
_CANNOT_EXECUTE = 126


class Child:
    """A process that is forked at once but runs the command only on `start`.

    This lets a lease name the command's pid before the command can do anything.
    """

    def __init__(self, run: Callable[[Json], int], *, stops_its_own: bool = False) -> None:
        """`run` is called in the new process with what `start` sends, and gives its exit code.

        With `stops_its_own`, the process's children are signalled only after it has exited.
        """
        self._stops_its_own = stops_its_own
        self._exit_code: int | None = None
        self._unrelated = processes.children(os.getpid())
        processes.adopt_orphans()
        gate, self._gate = os.pipe()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._gate)
            _wait_then_run(gate, run)
        os.close(gate)

    def start(self, message: Json) -> None:
        with suppress(BrokenPipeError), open(self._gate, "wb") as gate:
            gate.write(json.dumps(message).encode())

    def abandon(self) -> None:
        os.close(self._gate)
        if self._exit_code is None:
            os.waitpid(self.pid, 0)

    def exit_code(self) -> int | None:
        """Return the exit code, negative for a signal, or None while the command runs.

        This also reaps any orphans that we have adopted.
        """
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    break
                if pid == self.pid:
                    self._exit_code = os.waitstatus_to_exitcode(status)
        return self._exit_code

    def _roots(self) -> list[int]:
        """Return our own children. Every living descendant is one of them, or is below one."""
        command = [self.pid] if self.exit_code() is None else []
        return [*{*command, *processes.children(os.getpid(), self._unrelated)}]

    def stop_all(self, sleep: Callable[[float], object]) -> None:
        """End the command and all its descendants, since a shell script forwards no signals."""
        deadline = time.monotonic() + GRACE_SECONDS
        signalled: set[int] = set()
        if self._stops_its_own and self.exit_code() is None:
            processes.send([self.pid], signal.SIGTERM)
            processes.send(processes.with_descendants([self.pid]), signal.SIGCONT)
            signalled.add(self.pid)
        while roots := self._roots():
            # A process may start helpers to clean up after SIGTERM. They are signalled only once
            # they are orphans.
            tree = processes.with_descendants(pid for pid in roots if pid not in signalled)
            processes.send((pid for pid in tree if pid not in signalled), signal.SIGTERM)
            processes.send(tree, signal.SIGCONT)
            signalled.update(tree)
            overdue = time.monotonic() > deadline
            if overdue and not processes.send(processes.with_descendants(roots), signal.SIGKILL):
                return  # The remaining processes belong to another user.
            sleep(0.05)


def _wait_then_run(gate: int, run: Callable[[Json], int]) -> NoReturn:
    code = _CANNOT_EXECUTE
    try:
        with open(gate, "rb") as file:
            message = file.read()  # It is empty if the supervisor gave up or died.
        if message:
            code = run(json.loads(message))
    except Exception as error:
        print(f"minerctl: cannot run the command: {error!r}", file=sys.stderr, flush=True)
    finally:
        os._exit(code)


def execute(argv: list[str]) -> int:
    """Become the command. If that fails, say why and return a shell's exit code for it."""
    # Python ignores these at start-up, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"minerctl: cannot run {argv[0]!r}: {error.strerror}", file=sys.stderr, flush=True)
    return _CANNOT_EXECUTE
