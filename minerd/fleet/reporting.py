"""What a fleet reports: a printed line for each change, and its state for `minerctl status`."""

import os
import sys
import time
from contextlib import suppress

from minerctl.cli.output import write_quietly
from minerctl.cli.views.report import usage_phrases
from minerctl.cli.views.words import item_name
from minerctl.errors import MinerdError, printable
from minerctl.supervision.lease import TRANSIENT_ERRORS
from minerctl.wire import Connection, Json
from minerd.fleet.attempt import Attempt
from minerd.fleet.breaker import Rest
from minerd.fleet.messages import Reported
from minerd.fleet.options import Options

_RETRY_SECONDS = 1
_LONG_WAIT_SECONDS = 86_400


def duration(seconds: float) -> str:
    minutes, remainder = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02d}m"
    return f"{minutes}m{remainder:02d}s" if minutes else f"{round(seconds, 1):g}s"


class Console:
    def __init__(self, as_json: bool) -> None:
        self._stream = sys.stderr if as_json else sys.stdout
        self._api_key: str | None = None

    def say(self, word: str, text: str) -> None:
        line = f"{time.strftime('%H:%M:%S')} {word:<9} {printable(text)}\n"
        write_quietly(self._stream, line)

    def paid_by_key(self, source: str) -> None:
        if source != self._api_key:
            self._api_key = source
            self.say("billing", f"the API key from {source} pays, and no subscription does")

    def started(self, entry: Json) -> None:
        title = f": {entry['title']}" if entry.get("title") else ""
        self.say("started", f"{item_name(entry)}, attempt {entry['attempts']}{title}")

    def ended(self, attempt: Attempt, report: Reported, now: float) -> None:
        assert attempt.started is not None
        ending, ended = attempt.ending, attempt.ended
        facts = (
            f"{item_name(attempt.started.entry)} after {duration(now - attempt.started_at)}",
            ending and ending.exit_code and f"exit {ending.exit_code}",
            ending and ending.excused_for and report.result == ending.result and "no fault",
            *usage_phrases(ended.usage if ended else None),
            ended and ended.left_behind and f"left behind {ended.left_behind}",
            report.parked and "now parked",
        )
        text = ", ".join(str(fact) for fact in facts if fact)
        self.say(report.result, f"{text}: {report.note}" if report.note else text)


class Presence:
    """Tells the daemon of each change of state, and during a rest listens for `minerctl resume`."""

    def __init__(self, options: Options, name: str) -> None:
        self.daemon = Connection(options.socket, timeout=2)
        self.retry_at: float | None = None
        self.descriptor: int | None = None
        """When this becomes readable, call `was_resumed`."""
        self._listening = Connection(options.socket, timeout=2)
        self._fleet = {**options.scope, "name": name, "pid": os.getpid(), "jobs": options.jobs}
        self._reported: object = None

    def close(self) -> None:
        self.daemon.close()
        self._stop_listening()

    def _stop_listening(self) -> None:
        self._listening.close()
        self.descriptor = None

    def report(self, state: str, rest: Rest | None, now: float) -> None:
        """Report the state. After a transient error, set `retry_at` and do not raise."""
        if now < (self.retry_at or 0):
            return
        self.retry_at = None
        try:
            if (state, rest) != self._reported:
                self._stop_listening()
                self._reported = (state, rest)
                self.daemon.call("fleet.report", self._params(state, rest, now))
            if rest and self.descriptor is None:
                wait = {"name": self._fleet["name"], "waitSeconds": _LONG_WAIT_SECONDS}
                self.descriptor = self._listening.send("fleet.wait", wait)
        except TRANSIENT_ERRORS:
            self._reported, self.retry_at = None, now + _RETRY_SECONDS

    def _params(self, state: str, rest: Rest | None, now: float) -> Json:
        params: Json = {**self._fleet, "state": state}
        if rest:
            params.update(cause=rest.cause, detail=rest.detail, action=rest.remedy)
            params.update(restingSeconds=max(now - rest.since, 0))
            if rest.next_try is not None:
                params["nextTrySeconds"] = max(rest.next_try - now, 0)
        return params

    def was_resumed(self, now: float) -> bool:
        self.descriptor = None
        with suppress(MinerdError):
            if self._listening.receive("fleet.wait")["resumed"]:
                self._reported = None  # The next report tells the daemon that we have heard.
                return True
        self.retry_at = now + _RETRY_SECONDS
        return False
