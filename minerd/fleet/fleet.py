"""The fleet's main loop: start supervisors, handle their messages, rest, drain and stop.

At most one supervisor, the taker, is asking for an item at any time. So an idle fleet costs the
daemon a single waiting call.
"""

import os
import select
import signal
import time
from collections import Counter
from contextlib import suppress
from enum import IntEnum
from itertools import count

from minerctl.cli.views.words import seconds_since
from minerctl.errors import MinerdError, Overloaded
from minerctl.supervision import processes
from minerctl.supervision.lease import TRANSIENT_ERRORS
from minerctl.supervision.signals import Signals
from minerctl.wire import Json
from minerd.endings import EndCause
from minerd.fleet.attempt import Attempt
from minerd.fleet.breaker import CircuitBreaker, Rest
from minerd.fleet.logs import Pruner
from minerd.fleet.messages import (
    Bound,
    Ended,
    NothingToTake,
    Outcome,
    PaidByKey,
    Reported,
    Started,
    StillPrinting,
    one_line,
)
from minerd.fleet.options import Options
from minerd.fleet.program import kill_orphans
from minerd.fleet.reporting import Console, Presence, duration
from minerd.fleet.supervisor import DISMISS, DO_NOT_WAIT

_RETRY_SECONDS = 1
_LAST_REPORTS_SECONDS = 2
_REPEAT_WARNING_SECONDS = 600
_LONGEST_SLEEP_SECONDS = 3600


class Phase(IntEnum):
    WORKING = 0
    DRAINING = 1
    STOPPING = 2


def _rest_under(bound: Json, now: float) -> Rest:
    """Put a bound's times on our own clock."""
    since, until = seconds_since(bound["since"]), seconds_since(bound["until"])
    next_try = None if until is None else now - until
    return Rest(bound["kind"], one_line(bound["detail"], 400), now - (since or 0), next_try)


class Fleet:
    def __init__(self, options: Options, console: Console) -> None:
        self.name = f"work-{os.getpid()}-{os.urandom(2).hex()}"
        self.results: Counter[str] = Counter()
        self._options = options
        self._console = console
        self._breaker = CircuitBreaker(options.rest)
        self._presence = Presence(options, self.name)
        self._pruner = Pruner()
        self._signals = Signals({signal.SIGINT, signal.SIGTERM})
        self._unrelated = processes.children(os.getpid())
        self._numbers = count(1)
        self._attempts: list[Attempt] = []
        self._phase = Phase.WORKING
        self._failure: MinerdError | None = None
        self._quiet_until: dict[str, float] = {}
        self._hold_off_until = 0.0
        self._last_end = 0.0
        self._taker_is_alone = False
        self._bound: Json | None = None
        self._bound_rest: Rest | None = None
        self._rest_shown: Rest | None = None
        self._drain_at = options.drain_after and time.monotonic() + options.drain_after

    def run(self) -> None:
        """Run until the fleet has ended. If an error ended it, raise that error."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        processes.adopt_orphans()
        while True:
            now = time.monotonic()
            self._breaker.advance(now)
            if self._drain_at and now >= self._drain_at:
                self._wind_down(Phase.DRAINING, "the time of --for is up")
            self._show_state(now)
            self._adjust_supervisors(now)
            if self._is_over(now):
                break
            self._wait_for_events(now)
        self._presence.retry_at = None
        with suppress(MinerdError):
            self._presence.report("stopped", None, time.monotonic())
        if self._failure is not None:
            raise self._failure

    @property
    def _taker(self) -> Attempt | None:
        return next((attempt for attempt in self._attempts if attempt.started is None), None)

    @property
    def _has_unwanted_taker(self) -> bool:
        """Whether the taker was already asking for an item when the rest began."""
        return (
            self._breaker.since is not None and self._taker is not None and not self._taker.is_probe
        )

    def _wind_down(self, phase: Phase, reason: str) -> None:
        if phase > self._phase:
            self._phase = phase
            self._console.say(phase.name.lower(), reason)

    def _show_state(self, now: float) -> None:
        # A bound is what holds the fleet only if the breaker would let it take an item.
        rest = (self._breaker.may_take(now) and self._bound_rest) or self._breaker.rest
        state = "resting" if rest else "working"
        if self._phase is not Phase.WORKING:
            state, rest = "draining", None
        elif rest != self._rest_shown:
            self._rest_shown = rest
            if rest is None:
                self._console.say("working", "the rest is over")
            elif rest.next_try is not None and rest.next_try > now:
                wait = duration(rest.next_try - now)
                self._console.say("resting", f"{rest.detail}; the next try is in {wait}")
        try:
            self._presence.report(state, rest, now)
        except MinerdError as error:
            self._on_error(error)

    def _adjust_supervisors(self, now: float) -> None:
        """Start or dismiss supervisors, as the phase and the circuit breaker require.

        Signals are repeated on every pass, since one that arrives just before a blocking call can
        be missed.
        """
        taker, resting = self._taker, self._breaker.since is not None
        may_take = self._phase is Phase.WORKING and self._breaker.may_take(now)
        if self._phase is Phase.STOPPING:
            processes.send((attempt.pid for attempt in self._attempts), signal.SIGTERM)
        elif taker is not None:
            if self._phase is Phase.DRAINING:
                processes.send([taker.pid], DISMISS)
            elif self._has_unwanted_taker:
                processes.send([taker.pid], DO_NOT_WAIT)
        elif now < self._hold_off_until:
            pass
        elif may_take and len(self._attempts) < self._options.jobs:
            self._launch(resting, now)
        elif self._phase is Phase.WORKING and self._options.until_empty and not self._attempts:
            self._end_if_nothing_to_rest_for(now)

    def _launch(self, is_probe: bool, now: float) -> None:
        self._taker_is_alone = not self._attempts
        owner = f"{self.name}-{next(self._numbers)}"
        try:
            self._attempts.append(Attempt(self._options, owner, is_probe, self._close_descriptors))
        except OSError as error:
            self._on_error(Overloaded("limit_exceeded", f"cannot fork: {error.strerror}"))
            self._hold_off_until = now + _RETRY_SECONDS

    def _close_descriptors(self) -> None:
        self._presence.close()
        os.close(self._signals.descriptor)
        for attempt in self._attempts:
            attempt.channel.socket.close()

    def _end_if_nothing_to_rest_for(self, now: float) -> None:
        try:
            params = {**self._options.take_params(is_probe=True), "dryRun": True}
            preview = self._presence.daemon.call("queue.next", params)
        except MinerdError as error:
            self._on_error(error)
            self._hold_off_until = now + _RETRY_SECONDS
        else:
            if preview["entry"] is None:
                self._wind_down(Phase.DRAINING, preview["detail"])

    def _is_over(self, now: float) -> bool:
        if not self._attempts:
            return self._phase is not Phase.WORKING
        stuck = all(attempt.cannot_report for attempt in self._attempts)
        if self._phase is Phase.STOPPING and stuck and now > self._last_end + _LAST_REPORTS_SECONDS:
            self._console.say("leaving", "the supervisors will report when the daemon is back")
            return True
        return False

    def _wait_for_events(self, now: float) -> None:
        times = [
            self._breaker.next_probe,
            self._hold_off_until,
            self._presence.retry_at,
            self._drain_at,
        ]
        if self._phase is not Phase.WORKING or self._has_unwanted_taker:
            times.append(now + _RETRY_SECONDS)
        wake = min((moment for moment in times if moment and moment > now), default=float("inf"))
        attempts = {attempt.channel.socket.fileno(): attempt for attempt in self._attempts}
        descriptors = (self._signals.descriptor, self._presence.descriptor, *attempts)
        poll = select.poll()
        for descriptor in filter(None, descriptors):
            poll.register(descriptor, select.POLLIN)
        seconds = min(max(wake - time.monotonic(), 0), _LONGEST_SLEEP_SECONDS)
        for descriptor, _ in poll.poll(seconds * 1000):
            if descriptor in attempts:
                self._on_message(attempts[descriptor], time.monotonic())
            elif descriptor == self._signals.descriptor:
                self._on_signals()
            elif self._presence.was_resumed(time.monotonic()):
                self._on_resume(time.monotonic())

    def _on_resume(self, now: float) -> None:
        self._breaker.try_now(now)
        if self._bound and self._taker:
            # Under a bound the taker sleeps between calls, whereas a new one asks at once.
            processes.send([self._taker.pid], DISMISS)

    def _on_signals(self) -> None:
        for number, _ in self._signals.read():
            if number == signal.SIGINT and self._phase is Phase.WORKING:
                self._wind_down(Phase.DRAINING, "nothing new starts; Ctrl-C again stops the agents")
            else:
                self._wind_down(Phase.STOPPING, "the agents are being stopped")

    def _on_message(self, attempt: Attempt, now: float) -> None:
        match message := attempt.channel.receive():
            case Started():
                attempt.started, attempt.started_at = message, now
                if attempt.is_probe:
                    self._breaker.probe_began(attempt)
                self._console.started(message.entry)
            case Bound(bound) if bound != self._bound:
                self._bound, self._bound_rest = bound, _rest_under(bound, now) if bound else None
            case StillPrinting():
                self._breaker.probe_convinced(attempt)
            case PaidByKey(source):
                self._console.paid_by_key(source)
            case Ended(outcome, log_size=log_size):
                assert attempt.started is not None
                excused_for = self._breaker.record(attempt, attempt.item, outcome, now)
                attempt.ended, attempt.ending = message, outcome.ending(excused_for)
                if self._has_unwanted_taker:
                    # Dismiss the taker now, before this item's release frees a slot for it.
                    self._adjust_supervisors(now)
                attempt.channel.send(attempt.ending)
                self._pruner.count(attempt.started.log, log_size)
            case Reported():
                self._record_result(attempt, message, now)
            case NothingToTake(detail):
                self._hold_off_until = now + _RETRY_SECONDS
                if self._taker_is_alone:
                    self._wind_down(Phase.DRAINING, detail)
            case MinerdError():
                if attempt.started and not attempt.cannot_report:
                    attempt.cannot_report, self._last_end = True, now
                self._on_error(message)
            case None:
                self._on_exit(attempt, now)

    def _record_result(self, attempt: Attempt, report: Reported, now: float) -> None:
        attempt.is_reported = True
        self.results[report.result] += 1
        self._console.ended(attempt, report, now)

    def _on_error(self, error: MinerdError) -> None:
        if not isinstance(error, TRANSIENT_ERRORS):
            self._failure = self._failure or error
            self._wind_down(Phase.DRAINING, f"after an error ({error.kind})")
        elif (now := time.monotonic()) >= self._quiet_until.get(error.detail, 0):
            self._quiet_until[error.detail] = now + _REPEAT_WARNING_SECONDS
            self._console.say("waiting", error.detail)

    def _on_exit(self, attempt: Attempt, now: float) -> None:
        self._attempts.remove(attempt)
        if not attempt.reap():
            kill_orphans([*self._unrelated, *(other.pid for other in self._attempts)])
            self._hold_off_until = now + _RETRY_SECONDS
        elif attempt.started is not None or not self._attempts:
            self._hold_off_until = 0
        if attempt.started is not None and not attempt.is_reported:
            if attempt.ending is None:
                self._breaker.record(attempt, attempt.item, Outcome(EndCause.FAILED), now)
            self._record_result(attempt, Reported("expired", "its supervisor was killed"), now)
