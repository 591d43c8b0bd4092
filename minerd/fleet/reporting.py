"""What a fleet prints: a line for each thing that happens."""

import os
import sys
import time
from typing import Any

from minerctl.cli.views.words import item_name
from minerctl.errors import printable
from minerd.fleet.attempt import Attempt
from minerd.fleet.supervisor import Reported


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60}h{minutes % 60:02d}m"
    return f"{minutes}m{rest:02d}s" if minutes else f"{round(seconds, 1):g}s"


class Lines:
    def __init__(self, as_json: bool) -> None:
        self._stream = sys.stderr if as_json else sys.stdout

    def say(self, word: str, text: str) -> None:
        if self._stream is None:
            return
        try:
            line = f"{time.strftime('%H:%M:%S')} {word:<9} {printable(text)}"
            print(line, file=self._stream, flush=True)
        except OSError:
            # The work goes on when nobody reads, or when our output's disk is full.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())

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
