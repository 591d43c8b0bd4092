"""Running one of an attempt's programs as the runner's child: the setup, the agent or the tests."""

import math
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple, Self

from minerctl.supervision import processes
from minerctl.supervision.child import GRACE_SECONDS
from minerctl.supervision.signals import Signals

_LAST_WORDS_SECONDS = GRACE_SECONDS - 1
"""A stopped program has this long to report. The runner needs the last second to pass that on."""
_DRAIN_SECONDS = 3
_PIPE_BYTES = 1 << 16


class Stopped(Exception):
    """The supervisor has stopped the attempt, so no further step may begin."""


class Command(NamedTuple):
    argv: list[str]
    variables: Mapping[str, str]
    is_sandboxed: bool = False


def as_file(text: str) -> int:
    """Unlike a pipe, a file lets a command read its prompt late, or never."""
    descriptor = os.memfd_create("prompt")
    os.pwrite(descriptor, text.encode(errors="replace"), 0)
    return descriptor


def shell_code(code: int | None) -> int:
    """The exit code as a shell gives it. A program that we have given up on counts as stopped."""
    return 128 + signal.SIGTERM if code is None else 128 - code if code < 0 else code


class Program:
    """Leaving its `with` block raises `Stopped` after a stop, and ends what it has left running."""

    def __init__(self, command: Command, stdin: str = "", *, is_agent: bool = False) -> None:
        """An agent's stderr goes straight to the log, since its stdout has only events."""
        self.was_stopped = False
        self.gives_up_at = math.inf
        """When `wait` stops waiting. Its caller may move this while it reads the output."""
        self._command = command
        self._is_agent = is_agent
        self._unrelated = processes.children(os.getpid())
        processes.adopt_orphans()
        self._signals = Signals({signal.SIGCHLD, signal.SIGTERM})
        self._process = subprocess.Popen(
            command.argv,
            env=command.variables,
            stdin=as_file(stdin),
            stdout=subprocess.PIPE,
            stderr=None if is_agent else subprocess.STDOUT,
            preexec_fn=self._signals.unblock,
        )

    def wait(self, read: Callable[[bytes], None]) -> int | None:
        """Pass on the output until the program exits, although what it left may keep the pipe open.

        Return its exit code, which is negative for a signal, or None if we have given up on it.
        """
        process, deadline = self._process, math.inf
        assert process.stdout is not None
        pipe = process.stdout.fileno()
        sources = [pipe, self._signals.descriptor]
        while (left := min(deadline, self.gives_up_at) - time.monotonic()) > 0:
            has_exited = process.poll() is not None
            if has_exited:
                deadline = min(deadline, time.monotonic() + _DRAIN_SECONDS)
            timeout = 0 if has_exited else None if left == math.inf else left
            readable, _, _ = select.select(sources, [], [], timeout)
            if any(received.number == signal.SIGTERM for received in self._signals.read()):
                self.was_stopped, deadline = True, time.monotonic() + _LAST_WORDS_SECONDS
                self._interrupt()
            if pipe in readable and (output := os.read(pipe, _PIPE_BYTES)):
                read(output)
            elif has_exited:
                break
            elif pipe in readable:
                sources.remove(pipe)
        return process.returncode

    def _interrupt(self) -> None:
        """A stop reaches an agent as a Ctrl-C, after which Claude Code still reports its cost."""
        pids = [] if self._process.returncode is not None else [self._process.pid]
        if pids and self._command.is_sandboxed:
            # bwrap passes no signal on. Its child is the sandbox's init, whose first child is ours.
            inits = processes.children(pids[0])
            pids = [pid for init in inits for pid in processes.children(init)[:1]] or pids
        if self._is_agent:
            processes.send(pids, signal.SIGINT)
        else:
            processes.send(processes.with_descendants(pids), signal.SIGTERM)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._command.is_sandboxed:
            kill_orphans(self._unrelated)  # Nothing may change the checkout while we look at it.
        if self.was_stopped:
            raise Stopped  # The supervisor ends whatever is left.
        self._signals.unblock()
        deadline = time.monotonic() + GRACE_SECONDS
        leftovers = processes.with_descendants(_reaped_children(self._unrelated))
        processes.send(leftovers, signal.SIGTERM)
        while _reaped_children(self._unrelated) and time.monotonic() < deadline:
            time.sleep(0.02)
        kill_orphans(self._unrelated)


def _reaped_children(unrelated: Collection[int]) -> list[int]:
    """Reap those of our children that have exited, and return the others."""
    for pid in processes.children(os.getpid(), unrelated):
        with suppress(ChildProcessError):
            os.waitpid(pid, os.WNOHANG)
    return processes.children(os.getpid(), unrelated)


def kill_orphans(unrelated: Collection[int]) -> None:
    """Kill the processes that we have adopted, with no grace period.

    All are stopped first, so that none exits early, and parents are killed after their children.
    """
    deadline = time.monotonic() + 1
    while (roots := _reaped_children(unrelated)) and time.monotonic() < deadline:
        processes.send(processes.with_descendants(roots), signal.SIGSTOP)
        processes.send(reversed(processes.with_descendants(roots)), signal.SIGKILL)
        time.sleep(0.005)
