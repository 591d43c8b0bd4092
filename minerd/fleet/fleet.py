"""The fleet's loop: fill the free slots, hear from the supervisors, rest, drain and stop.

Items are taken by one supervisor at a time, so an idle fleet is a single waiting call.
"""

import os
import select
import signal
import time
from collections import Counter
from contextlib import suppress
from enum import IntEnum
from itertools import count

from minerctl.errors import MinerdError, Overloaded
from minerctl.supervision import family
from minerctl.supervision.held import PASSING_ERRORS, Ending, Result
from minerctl.supervision.signals import Signals
from minerd.fleet.attempt import Attempt, kill_orphans
from minerd.fleet.lines import Lines, duration
from minerd.fleet.logs import Pruner
from minerd.fleet.presence import Presence
from minerd.fleet.rest import Rest
from minerd.fleet.supervisor import (
    DISMISS,
    DO_NOT_WAIT,
    Ended,
    NothingToTake,
    Plan,
    Reported,
    Started,
)

_LOOK_AGAIN_SECONDS = 1
_LAST_REPORTS_SECONDS = 2
_REPEAT_SECONDS = 600
_LONGEST_SLEEP_SECONDS = 3600


class Phase(IntEnum):
    WORKING = 0
    DRAINING = 1
    STOPPING = 2


class Fleet:
    def __init__(self, plan: Plan, lines: Lines) -> None:
        self.name = f"work-{os.getpid()}-{os.urandom(2).hex()}"
        self.results: Counter[str] = Counter()
        self._plan = plan
        self._lines = lines
        self._rest = Rest(plan.rest)
        self._presence = Presence(plan, self.name)
        self._pruner = Pruner()
        self._signals = Signals({signal.SIGINT, signal.SIGTERM})
        self._strangers = family.children(os.getpid())
        self._numbers = count(1)
        self._attempts: list[Attempt] = []
        self._phase = Phase.WORKING
        self._failure: MinerdError | None = None
        self._quiet_until: dict[str, float] = {}
        self._hold_off_until = 0.0
        self._last_end = 0.0
        self._taker_is_alone = False
        self._rest_shown: tuple[float | None, float | None] = (None, None)

    def run(self) -> None:
        """Returns when the fleet has ended, or raises what ended it."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        family.adopt_orphans()
        while True:
            now = time.monotonic()
            self._rest.advance(now)
            self._show_state(now)
            self._steer(now)
            if self._is_over(now):
                break
            self._listen(now)
        self._presence.retry_at = None
        with suppress(MinerdError):
            self._presence.tell("stopped", self._rest, time.monotonic())
        if self._failure is not None:
            raise self._failure

    @property
    def _taker(self) -> Attempt | None:
        return next((attempt for attempt in self._attempts if attempt.started is None), None)

    @property
    def _has_unwanted_taker(self) -> bool:
        """It was looking for work when the rest began."""
        return self._rest.since is not None and self._taker is not None and not self._taker.is_try

    def _wind_down(self, phase: Phase, reason: str) -> None:
        if phase > self._phase:
            self._phase = phase
            self._lines.say(phase.name.lower(), reason)

    def _show_state(self, now: float) -> None:
        rest = self._rest
        state = "working" if rest.since is None else "resting"
        if self._phase is not Phase.WORKING:
            state = "draining"
        elif (rest.since, rest.next_try) != self._rest_shown:
            self._rest_shown = (rest.since, rest.next_try)
            if rest.since is None:
                self._lines.say("working", "the rest is over")
            elif rest.next_try is not None and rest.next_try > now:
                wait = duration(rest.next_try - now)
                self._lines.say("resting", f"{rest.cause}; the next try is in {wait}")
        try:
            self._presence.tell(state, rest, now)
        except MinerdError as error:
            self._hear_of_error(error)

    def _steer(self, now: float) -> None:
        """Signals are sent at every turn, since one that comes just before a wait can be missed."""
        taker, resting = self._taker, self._rest.since is not None
        may_take = self._phase is Phase.WORKING and self._rest.may_take(now)
        if self._phase is Phase.STOPPING:
            family.send((attempt.pid for attempt in self._attempts), signal.SIGTERM)
        elif taker is not None:
            if self._phase is Phase.DRAINING:
                family.send([taker.pid], DISMISS)
            elif self._has_unwanted_taker:
                family.send([taker.pid], DO_NOT_WAIT)
        elif now < self._hold_off_until:
            pass
        elif may_take and len(self._attempts) < self._plan.jobs:
            self._launch(resting, now)
        elif self._phase is Phase.WORKING and self._plan.until_empty and not self._attempts:
            self._end_if_nothing_to_rest_for(now)

    def _launch(self, is_try: bool, now: float) -> None:
        self._taker_is_alone = not self._attempts
        owner = f"{self.name}-{next(self._numbers)}"
        try:
            self._attempts.append(Attempt(self._plan, owner, is_try, self._close_descriptors))
        except OSError as error:
            self._hear_of_error(Overloaded("limit_exceeded", f"cannot fork: {error.strerror}"))
            self._hold_off_until = now + _LOOK_AGAIN_SECONDS

    def _close_descriptors(self) -> None:
        self._presence.daemon.close()
        os.close(self._signals.descriptor)
        for attempt in self._attempts:
            attempt.channel.socket.close()

    def _end_if_nothing_to_rest_for(self, now: float) -> None:
        try:
            look = self._presence.daemon.call("queue.next", {**self._plan.scope, "dryRun": True})
        except MinerdError as error:
            self._hear_of_error(error)
            self._hold_off_until = now + _LOOK_AGAIN_SECONDS
        else:
            if look["entry"] is None:
                self._wind_down(Phase.DRAINING, look["detail"])

    def _is_over(self, now: float) -> bool:
        if not self._attempts:
            return self._phase is not Phase.WORKING
        stuck = all(attempt.cannot_report for attempt in self._attempts)
        if self._phase is Phase.STOPPING and stuck and now > self._last_end + _LAST_REPORTS_SECONDS:
            self._lines.say("leaving", "the supervisors will report when the daemon is back")
            return True
        return False

    def _listen(self, now: float) -> None:
        times = [self._rest.next_change, self._hold_off_until, self._presence.retry_at]
        if self._phase is not Phase.WORKING or self._has_unwanted_taker:
            times.append(now + _LOOK_AGAIN_SECONDS)
        wake = min((t for t in times if t and t > now), default=float("inf"))
        attempts = {attempt.channel.socket.fileno(): attempt for attempt in self._attempts}
        poll = select.poll()
        for descriptor in (self._signals.descriptor, *attempts):
            poll.register(descriptor, select.POLLIN)
        seconds = min(max(wake - time.monotonic(), 0), _LONGEST_SLEEP_SECONDS)
        for descriptor, _ in poll.poll(seconds * 1000):
            if descriptor in attempts:
                self._hear_from(attempts[descriptor], time.monotonic())
            else:
                self._hear_signals()

    def _hear_signals(self) -> None:
        for number, _ in self._signals.read():
            if number == signal.SIGINT and self._phase is Phase.WORKING:
                self._wind_down(Phase.DRAINING, "nothing new starts; Ctrl-C again stops the agents")
            else:
                self._wind_down(Phase.STOPPING, "the agents are being stopped")

    def _hear_from(self, attempt: Attempt, now: float) -> None:
        match message := attempt.channel.receive():
            case Started():
                attempt.started, attempt.started_at = message, now
                if attempt.is_try:
                    self._rest.try_began(attempt, now)
                self._lines.started(message.entry)
            case Ended(ending, log_size):
                assert attempt.started is not None
                attempt.ending = self._rest.judge(attempt, attempt.item, ending, now)
                self._last_end = now
                if self._has_unwanted_taker:
                    self._steer(now)  # Before the item's release lets the taker have another.
                attempt.channel.send(attempt.ending)
                self._pruner.count(attempt.started.log, log_size)
            case Reported():
                self._count(attempt, message, now)
            case NothingToTake(detail):
                self._hold_off_until = now + _LOOK_AGAIN_SECONDS
                if self._taker_is_alone:
                    self._wind_down(Phase.DRAINING, detail)
            case MinerdError():
                attempt.cannot_report = attempt.ending is not None
                self._hear_of_error(message)
            case None:
                self._bury(attempt, now)

    def _count(self, attempt: Attempt, report: Reported, now: float) -> None:
        attempt.is_reported = True
        self.results[report.result] += 1
        self._lines.ended(attempt, report, now)

    def _hear_of_error(self, error: MinerdError) -> None:
        if not isinstance(error, PASSING_ERRORS):
            self._failure = self._failure or error
            self._wind_down(Phase.DRAINING, f"after an error ({error.kind})")
        elif (now := time.monotonic()) >= self._quiet_until.get(error.detail, 0):
            self._quiet_until[error.detail] = now + _REPEAT_SECONDS
            self._lines.say("waiting", error.detail)

    def _bury(self, attempt: Attempt, now: float) -> None:
        self._attempts.remove(attempt)
        if not attempt.reap():
            kill_orphans([*self._strangers, *(other.pid for other in self._attempts)])
            self._hold_off_until = now + _LOOK_AGAIN_SECONDS
        elif attempt.started is not None or not self._attempts:
            self._hold_off_until = 0
        if attempt.started is not None and not attempt.is_reported:
            if attempt.ending is None:
                self._rest.judge(attempt, attempt.item, Ending(Result.FAILED), now)
            self._count(attempt, Reported("expired", "its supervisor was killed"), now)
