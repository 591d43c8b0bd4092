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

GRACE_SECONDS = 10
_CANNOT_EXECUTE = 126


class Child:
    """A process that is forked at once but runs the command only on `start`.

    This lets a lease name the command's pid before the command can do anything.
    """

    def __init__(self, argv: list[str], prepare: Callable[[], object]) -> None:
        """`prepare` runs in the new process, just before it becomes the command."""
        self._exit_code: int | None = None
        self._unrelated = processes.children(os.getpid())
        processes.adopt_orphans()
        gate, self._gate = os.pipe()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.pid = os.fork()
        if self.pid == 0:
            os.close(self._gate)
            _wait_then_execute(gate, argv, prepare)
        os.close(gate)

    def start(self, variables: dict[str, str]) -> None:
        with suppress(BrokenPipeError), open(self._gate, "wb") as gate:
            gate.write(json.dumps(variables).encode())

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


def _wait_then_execute(gate: int, argv: list[str], prepare: Callable[[], object]) -> NoReturn:
    try:
        # Python ignores these at start-up, and the command would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        with open(gate, "rb") as file:
            os.environ.update(json.load(file))  # Fails if the supervisor gave up or died.
        prepare()
        os.execvp(argv[0], argv)
    except OSError as error:
        print(f"minerctl: cannot run {argv[0]!r}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(_CANNOT_EXECUTE)
