"""Monitoring a command until it ends: its signals, its time limit, its lease and its output.

The monitor sleeps in one `poll`. It learns that the lease has ended from a renewal that waits for
just that, so an agent that is only thinking costs no wake-ups.
"""

import math
import os
import select
import signal
import time
from collections.abc import Callable
from functools import partial

from minerctl.errors import InvalidParams, LeaseLost, MinerdError
from minerctl.supervision import processes
from minerctl.supervision.child import Child
from minerctl.supervision.lease import Ending, Lease, Result
from minerctl.supervision.signals import FORWARDED, STOPPING, Received, Signals, signal_name
from minerctl.wire import Connection, Json

_RETRY_SECONDS = 0.5
"""The first renewal waits this long too, so that a short command needs none."""
_LEASE_WAIT_SECONDS = 86_400
_LONGEST_SLEEP_SECONDS = 86_400


class Monitor:
    """Runs the event loop of `minerctl run` and of a fleet's supervisor.

    An attended command (under `run`) is passed our signals, and may leave processes running if it
    succeeds. An unattended one is stopped on a signal, and leaves nothing behind.
    """

    def __init__(self, child: Child, lease: Lease, socket: str, *, attended: bool) -> None:
        self.received: set[int] = set()
        self.loss: MinerdError | None = None
        self._signals = Signals({*FORWARDED, signal.SIGCHLD})
        self._child = child
        self._lease = lease
        self._attended = attended
        self._daemon = Connection(socket, timeout=1)
        self._wait_params: Json = {"waitSeconds": _LEASE_WAIT_SECONDS}
        self._next_renewal = time.monotonic() + _RETRY_SECONDS
        self._heard_at = math.inf
        # Under nohup, a hang-up is not a request to stop.
        nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
        self._stopping = STOPPING - {signal.SIGHUP} if nohup else STOPPING
        self._poll = select.poll()
        self._readers: dict[int, Callable[[], bool]] = {}
        self.read_from(self._signals.descriptor, self._read_signals)

    def read_from(self, descriptor: int, reader: Callable[[], bool]) -> None:
        """Call `reader` whenever there is something to read, until it returns False."""
        self._readers[descriptor] = reader
        self._poll.register(descriptor, select.POLLIN)

    def until_ended(
        self,
        max_time: float | None,
        warn: Callable[[str], object] = lambda _: None,
        flush: Callable[[], bool] = lambda: True,
        max_silence: float | None = None,
    ) -> Ending:
        """Return when the command, and all that must not outlive its lease, has ended.

        `flush` is called at each wake-up. While it returns False, it is called twice a second.
        """
        cut_short = self._wait(max_time, max_silence, flush)
        if cut_short is not None:
            warn(f"{cut_short.note}; stopping the command")
            self._child.stop_all(self._sleep)
        code = self._child.exit_code()
        ending = cut_short or self._ending_of(code or 0)
        if ending.result is not Result.DONE or not self._attended:
            self._child.stop_all(self._sleep)
        self._daemon.close()
        return ending._replace(exit_code=128 - code if code and code < 0 else code)

    def let_signals_through(self) -> None:
        """Record the pending signals, and let later ones have their usual effect."""
        self._read_signals()
        self._signals.unblock()

    def heard_output(self, is_expected: bool) -> None:
        """Start the clock of `max_silence` anew, or stop it if no more output is expected.

        It does not run before the first call.
        """
        self._heard_at = time.monotonic() if is_expected else math.inf

    def _wait(
        self, max_time: float | None, max_silence: float | None, flush: Callable[[], bool]
    ) -> Ending | None:
        """Return why the command must be stopped, or None once it has ended by itself."""
        deadline = time.monotonic() + (max_time or math.inf)
        while self._child.exit_code() is None:
            now = time.monotonic()
            silence_ends = self._heard_at + (max_silence or math.inf)
            if not self._attended and (stop := self._stop_request()):
                return stop
            if self.loss:
                return Ending(Result.STOPPED, note="the lease was taken away")
            if now >= deadline:
                return Ending(Result.TIMED_OUT, note=f"the time limit of {max_time:g}s has passed")
            if now >= silence_ends:
                return Ending(Result.TIMED_OUT, note=f"it printed nothing for {max_silence:g}s")
            if now >= self._next_renewal:
                self._send_renewal()
            next_flush = math.inf if flush() else now + _RETRY_SECONDS
            self._sleep(min(self._next_renewal, next_flush, deadline, silence_ends) - now)
        self._read_signals()  # A Ctrl-C that ended the command is pending for us by now.
        return None

    def _send_renewal(self) -> None:
        """Send a renewal that the daemon answers only when the lease ends."""
        method, params = self._lease.renewing_call()
        try:
            descriptor = self._daemon.send(method, {**params, **self._wait_params})
        except MinerdError:
            self._next_renewal = time.monotonic() + _RETRY_SECONDS
        else:
            self._next_renewal = math.inf
            self.read_from(descriptor, partial(self._read_renewal, method))

    def _read_renewal(self, method: str) -> bool:
        """A daemon that is absent, busy or has too many waiting calls takes no lease away."""
        try:
            self._daemon.receive(method)
        except LeaseLost as error:
            self.loss = None if error.given_up else error
            return False
        except InvalidParams:
            self._wait_params = {}  # A daemon of an earlier release cannot wait.
        except MinerdError:
            pass
        self._next_renewal = time.monotonic() + _RETRY_SECONDS
        return False

    def _stop_request(self) -> Ending | None:
        if numbers := self.received & self._stopping:
            return Ending(Result.STOPPED, note=f"stopped by {signal_name(min(numbers))}")
        return None

    def _ending_of(self, code: int) -> Ending:
        if stop := self._stop_request():
            return stop
        if code == 0:
            return Ending(Result.DONE)
        return Ending(Result.FAILED, note=f"killed by {signal_name(-code)}" if code < 0 else None)

    def _sleep(self, seconds: float) -> None:
        for descriptor, _ in self._poll.poll(min(seconds, _LONGEST_SLEEP_SECONDS) * 1000):
            if not self._readers[descriptor]():
                self._poll.unregister(descriptor)

    def _read_signals(self) -> bool:
        for received in self._signals.read():
            if received.number == signal.SIGCHLD:
                continue
            self.received.add(received.number)
            if (
                self._attended
                and self._child.exit_code() is None
                and not self._was_shared(received)
            ):
                processes.send([self._child.pid], received.number)
        return True

    def _was_shared(self, received: Received) -> bool:
        """Whether the command got this signal too, so that forwarding it would deliver it twice.

        A terminal signals a whole process group, except that a hang-up goes to the session's
        leader alone.
        """
        if received.number == signal.SIGHUP and os.getsid(0) == os.getpid():
            return False
        return received.from_kernel and os.getpgid(self._child.pid) == os.getpgrp()
