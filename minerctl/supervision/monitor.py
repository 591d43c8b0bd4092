"""Watching over a command until it ends: its signals, its time limit, its lease and its output."""

from __future__ import annotations

import select
import signal
import time
from typing import TYPE_CHECKING

from minerctl.supervision import family
from minerctl.supervision.held import Ending, Held, Result
from minerctl.supervision.signals import FORWARDED, STOPPING, Signals
from minerctl.wire import Connection

if TYPE_CHECKING:
    from collections.abc import Callable

    from minerctl.errors import MinerdError
    from minerctl.supervision.child import Child

_CHECK_SECONDS = 0.5


class Watch:
    """An attended command is passed our signals, and may leave things running if it succeeds.

    One that is not attended is stopped on a signal, and leaves nothing behind.
    """

    def __init__(self, child: Child, held: Held, socket: str, *, attended: bool) -> None:
        self.received: set[int] = set()
        self.loss: MinerdError | None = None
        self._signals = Signals({*FORWARDED, signal.SIGCHLD})
        self._child = child
        self._held = held
        self._attended = attended
        self._daemon = Connection(socket, timeout=1)
        # Under nohup, a hang-up is not a request to stop.
        nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        self._stopping = STOPPING - {signal.SIGHUP} if nohup else STOPPING
        self._poll = select.poll()
        self._readers: dict[int, Callable[[], bool]] = {}
        self.read_from(self._signals.descriptor, self._hear_signals)

    def read_from(self, descriptor: int, reader: Callable[[], bool]) -> None:
        """Call `reader` whenever there is something to read, until it gives False."""
        self._readers[descriptor] = reader
        self._poll.register(descriptor, select.POLLIN)

    def until_ended(
        self,
        max_time: float | None,
        warn: Callable[[str], object] = lambda _: None,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Ending:
        """Returns once nothing is left that must not outlive the lease."""
        cut_short = self._wait(max_time, meanwhile)
        if cut_short is not None:
            warn(f"{cut_short.note}; stopping the command")
            self._child.stop_family(self._pause)
        code = self._child.exit_code()
        ending = cut_short or self._judge(code or 0)
        if ending.result is not Result.DONE or not self._attended:
            self._child.stop_family(self._pause)
        self._daemon.close()
        return ending._replace(exit_code=128 - code if code and code < 0 else code)

    def let_signals_through(self) -> None:
        """From now on they act as usual. Those that have come meanwhile are only noted."""
        self._hear_signals()
        self._signals.unblock()

    def _wait(self, max_time: float | None, meanwhile: Callable[[], object]) -> Ending | None:
        """Why the command must be stopped, or None when it has ended by itself."""
        deadline = time.monotonic() + (max_time or float("inf"))
        next_check = time.monotonic() + _CHECK_SECONDS
        while self._child.exit_code() is None:
            now = time.monotonic()
            if not self._attended and (stop := self._stop()):
                return stop
            if now >= deadline:
                return Ending(Result.TIMED_OUT, note=f"the time limit of {max_time:g}s has passed")
            if now < next_check:
                self._pause(min(next_check, deadline) - now)
                continue
            meanwhile()
            self.loss = self._held.loss(self._daemon)
            if self.loss:
                return Ending(Result.STOPPED, note="the lease was taken away")
            next_check = time.monotonic() + _CHECK_SECONDS
        self._hear_signals()  # A Ctrl-C reaches the command no later than us.
        return None

    def _stop(self) -> Ending | None:
        if numbers := self.received & self._stopping:
            return Ending(Result.STOPPED, note=f"stopped by {_name(min(numbers))}")
        return None

    def _judge(self, code: int) -> Ending:
        if stop := self._stop():
            return stop
        if code == 0:
            return Ending(Result.DONE)
        return Ending(Result.FAILED, note=f"killed by {_name(-code)}" if code < 0 else None)

    def _pause(self, seconds: float) -> None:
        for descriptor, _ in self._poll.poll(seconds * 1000):
            if not self._readers[descriptor]():
                self._poll.unregister(descriptor)

    def _hear_signals(self) -> bool:
        for number, from_terminal in self._signals.read():
            if number != signal.SIGCHLD:
                self.received.add(number)
                # From a terminal, the command has had it already.
                if self._attended and not from_terminal and self._child.exit_code() is None:
                    family.send([self._child.pid], number)
        return True


def _name(number: int) -> str:
    return signal.Signals(number).name if number < 32 else f"signal {number}"
