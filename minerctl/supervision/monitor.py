"""Monitoring a command until it ends: its signals, its time limit, its lease and its output.

The monitor sleeps in one `poll`. It learns that a lease may have ended from a long poll of the
event ledger, so an agent that is only thinking costs almost no wake-ups.
"""

import math
import os
import select
import signal
import time
from collections.abc import Callable

from minerctl.errors import LeaseLost, MinerdError
from minerctl.supervision import processes
from minerctl.supervision.child import Child
from minerctl.supervision.lease import Ending, Lease, Result
from minerctl.supervision.signals import FORWARDED, STOPPING, Received, Signals
from minerctl.wire import Connection, Json

_MIN_CHECK_INTERVAL = 0.5
_MAX_CHECK_INTERVAL = 15
"""The lease is checked this often regardless: a purge writes no event, and a file may be locked."""
_LONG_POLL_SECONDS = 3600
_LEASE_ENDINGS = [
    "claim_released",
    "claim_expired",
    "queue_done",
    "queue_released",
    "queue_expired",
    "queue_parked",
    "queue_removed",
]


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
        self._events = Connection(socket, timeout=1)
        self._awaits_event = False
        self._cursor: int | None = None
        self._checked_at = time.monotonic()
        self._next_check = self._checked_at + _MIN_CHECK_INTERVAL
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
    ) -> Ending:
        """Return when the command, and all that must not outlive its lease, has ended.

        `flush` is called at each wake-up. While it returns False, it is called twice a second.
        """
        cut_short = self._wait(max_time, flush)
        if cut_short is not None:
            warn(f"{cut_short.note}; stopping the command")
            self._child.stop_all(self._sleep)
        code = self._child.exit_code()
        ending = cut_short or self._ending_of(code or 0)
        if ending.result is not Result.DONE or not self._attended:
            self._child.stop_all(self._sleep)
        self._daemon.close()
        self._events.close()
        return ending._replace(exit_code=128 - code if code and code < 0 else code)

    def let_signals_through(self) -> None:
        """Record the pending signals, and let later ones have their usual effect."""
        self._read_signals()
        self._signals.unblock()

    def _wait(self, max_time: float | None, flush: Callable[[], bool]) -> Ending | None:
        """Return why the command must be stopped, or None once it has ended by itself."""
        deadline = time.monotonic() + (max_time or math.inf)
        while self._child.exit_code() is None:
            now = time.monotonic()
            if not self._attended and (stop := self._stop_request()):
                return stop
            if now >= deadline:
                return Ending(Result.TIMED_OUT, note=f"the time limit of {max_time:g}s has passed")
            if now < self._next_check:
                next_flush = math.inf if flush() else now + _MIN_CHECK_INTERVAL
                self._sleep(min(self._next_check, next_flush, deadline) - now)
                continue
            self._check_lease()
            if self.loss:
                return Ending(Result.STOPPED, note="the lease was taken away")
        self._read_signals()  # A Ctrl-C that ended the command is pending for us by now.
        return None

    def _check_lease(self) -> None:
        self._checked_at = time.monotonic()
        try:
            self._lease.check(self._daemon)
            self._await_event()
        except LeaseLost as error:
            self.loss = error
        except MinerdError:  # An absent or busy daemon takes no lease away, so we ask again soon.
            self._next_check = time.monotonic() + _MIN_CHECK_INTERVAL
        else:
            self._next_check = self._checked_at + _MAX_CHECK_INTERVAL

    def _await_event(self) -> None:
        """Ask for the next event that ends any lease, unless that request is already waiting.

        The first request only fetches a cursor. Its reply brings on one more check, so a lease
        that ended just before the cursor is not missed.
        """
        if not self._awaits_event:
            # A short page arrives in one piece, so reading it cannot block the loop.
            params: Json = {"type": _LEASE_ENDINGS, "limit": 10}
            if self._cursor is None:
                params.update(fromNow=True)
            else:
                params.update(after=self._cursor, waitSeconds=_LONG_POLL_SECONDS)
            self.read_from(self._events.send("events.read", params), self._read_events)
            self._awaits_event = True

    def _read_events(self) -> bool:
        try:
            page = self._events.receive("events.read")
            self._cursor = None if page.get("more") else page["cursor"]
        except MinerdError:
            self._cursor = None
        self._awaits_event = False
        self._next_check = self._checked_at + _MIN_CHECK_INTERVAL
        return False

    def _stop_request(self) -> Ending | None:
        if numbers := self.received & self._stopping:
            return Ending(Result.STOPPED, note=f"stopped by {_signal_name(min(numbers))}")
        return None

    def _ending_of(self, code: int) -> Ending:
        if stop := self._stop_request():
            return stop
        if code == 0:
            return Ending(Result.DONE)
        return Ending(Result.FAILED, note=f"killed by {_signal_name(-code)}" if code < 0 else None)

    def _sleep(self, seconds: float) -> None:
        for descriptor, _ in self._poll.poll(seconds * 1000):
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


def _signal_name(number: int) -> str:
    return signal.Signals(number).name if number < 32 else f"signal {number}"
