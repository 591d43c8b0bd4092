"""The supervised command, and all that it starts."""

import json
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from minerctl.supervision import family

GRACE_SECONDS = 10
_CANNOT_EXECUTE = 126


class Child:
    """Forked at once and held back, so that a lease can name its pid before it does anything."""

    def __init__(self, argv: list[str], prepare: Callable[[], object]) -> None:
        """`prepare` runs in the new process, just before it becomes the command."""
        self._exit_code: int | None = None
        self._strangers = family.children(os.getpid())
        family.adopt_orphans()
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
        """Negative for a signal; None while it runs. Also reaps the orphans that came to us."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self._exit_code = os.waitstatus_to_exitcode(ended[1])
        return self._exit_code

    def _elders(self) -> list[int]:
        """Our own children. Every living descendant is one of them, or is below one."""
        command = [self.pid] if self.exit_code() is None else []
        return [*{*command, *family.children(os.getpid(), self._strangers)}]

    def stop_family(self, pause: Callable[[float], object]) -> None:
        """End the command and all that it started: a shell script passes no signal on."""
        deadline = time.monotonic() + GRACE_SECONDS
        asked: set[int] = set()
        while elders := self._elders():
            # What a dying process starts is its own business, until it is left an orphan.
            unasked = family.with_descendants(pid for pid in elders if pid not in asked)
            family.send((pid for pid in unasked if pid not in asked), signal.SIGTERM)
            family.send(unasked, signal.SIGCONT)
            asked.update(unasked)
            overdue = time.monotonic() > deadline
            if overdue and not family.send(family.with_descendants(elders), signal.SIGKILL):
                return  # What is left is another user's.
            pause(0.05)


def _wait_then_execute(gate: int, argv: list[str], prepare: Callable[[], object]) -> NoReturn:
    try:
        # Python changed these at start-up, and an ignored signal would stay ignored.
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
