"""What a fleet reports: a printed line for each change, and its state for `minerctl status`."""

import os
import sys
import time
from typing import Any

from minerctl.cli.output import write_quietly
from minerctl.cli.views.words import item_name
from minerctl.errors import printable
from minerctl.supervision.lease import TRANSIENT_ERRORS
from minerctl.wire import Connection
from minerd.fleet.attempt import Attempt
from minerd.fleet.breaker import CircuitBreaker
from minerd.fleet.supervisor import Options, Reported

_RETRY_SECONDS = 1


def duration(seconds: float) -> str:
    minutes, remainder = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02d}m"
    return f"{minutes}m{remainder:02d}s" if minutes else f"{round(seconds, 1):g}s"


class Console:
    def __init__(self, as_json: bool) -> None:
        self._stream = sys.stderr if as_json else sys.stdout

    def say(self, word: str, text: str) -> None:
        line = f"{time.strftime('%H:%M:%S')} {word:<9} {printable(text)}\n"
        write_quietly(self._stream, line)

    def started(self, entry: dict[str, Any]) -> None:
        title = f": {entry['title']}" if entry.get("title") else ""
        self.say("started", f"{item_name(entry)}, attempt {entry['attempts']}{title}")

    def ended(self, attempt: Attempt, report: Reported, now: float) -> None:
        assert attempt.started is not None
        ending = attempt.ending
        facts = (
            f"{item_name(attempt.started.entry)} after {duration(now - attempt.started_at)}",
            ending and ending.exit_code and f"exit {ending.exit_code}",
            ending and ending.excused_for and report.result == ending.result and "no fault",
            report.parked and "now parked",
        )
        text = ", ".join(str(fact) for fact in facts if fact)
        self.say(report.result, f"{text}: {report.note}" if report.note else text)


class Presence:
    """Calls `fleet.report` only when the state has changed."""

    def __init__(self, options: Options, name: str) -> None:
        self.daemon = Connection(options.socket, timeout=2)
        self.retry_at: float | None = None
        self._fleet = {**options.scope, "name": name, "pid": os.getpid(), "jobs": options.jobs}
        self._reported: object = None

    def report(self, state: str, breaker: CircuitBreaker, now: float) -> None:
        """Report the state. After a transient error, set `retry_at` and do not raise."""
        current = (state, breaker.since, breaker.next_probe)
        if current == self._reported or now < (self.retry_at or 0):
            return
        params: dict[str, Any] = {**self._fleet, "state": state}
        if state == "resting" and breaker.since is not None:
            params.update(restingSeconds=now - breaker.since, detail=breaker.cause)
            if breaker.next_probe is not None:
                params["nextTrySeconds"] = max(breaker.next_probe - now, 0)
        self._reported, self.retry_at = current, None
        try:
            self.daemon.call("fleet.report", params)
        except TRANSIENT_ERRORS:
            self._reported, self.retry_at = None, now + _RETRY_SECONDS
