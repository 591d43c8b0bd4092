"""Finding and reading the log of an attempt. The daemon names the file, and we open it."""

from __future__ import annotations

import os
import stat
import time
from contextlib import suppress

from minerctl.errors import MinerdError, Unavailable
from minerctl.supervision.log import LogReader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from minerctl.wire import Connection, Json

_LOOK_SECONDS = 0.1
_ASK_SECONDS = 0.5


class Log:
    """The log of the attempt with this number, or else of the latest."""

    def __init__(self, daemon: Connection, item: Json, number: int | None = None) -> None:
        self._daemon, self._item = daemon, item
        self._name = f"{item['repoFullName']} {item['identifier']}"
        self._asked = time.monotonic()
        attempts = self._attempts()
        found = [each for each in attempts if number in (None, each["number"])]
        if not (found and found[-1]["log"]):
            raise self._none_among(attempts, found[-1]["number"] if found else number)
        self.attempt: Json = found[-1]

    def _attempts(self) -> list[Json]:
        return list(self._daemon.call("show", self._item)["attempts"])

    def _none_among(self, attempts: list[Json], number: int | None) -> MinerdError:
        kept = ", ".join([str(each["number"]) for each in attempts if each["log"]][-10:])
        if not any(each["number"] == number for each in attempts):
            problem = f"{self._name} has had no attempt{f' {number}' if number else ''}"
        else:
            problem = f"attempt {number} at {self._name} kept no log"
        remedy = f"--attempt takes {kept}" if kept else "logs are kept by `minerd work`"
        return MinerdError("log_not_found", f"{problem}; {remedy}")

    def _is_running(self) -> bool:
        """An absent daemon ends no attempt."""
        if self.attempt["result"] is None and time.monotonic() - self._asked > _ASK_SECONDS:
            with suppress(Unavailable):
                same = [each for each in self._attempts() if each["log"] == self.attempt["log"]]
                self.attempt = same[-1] if same else {**self.attempt, "result": "expired"}
            self._asked = time.monotonic()
        return self.attempt["result"] is None

    def _open(self, follow: bool) -> int:
        path = self.attempt["log"]
        # The file is made a moment after the item is taken.
        while follow and not os.path.exists(path) and self._is_running():
            time.sleep(_LOOK_SECONDS)
        try:
            if stat.S_ISREG(os.lstat(path).st_mode):
                return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
        except FileNotFoundError:
            pass
        raise MinerdError(
            "log_not_found",
            f"there is no file at {path}: old logs make room for new ones, and a log can be read "
            "only on the daemon's machine; `minerctl show` has how the attempt ended",
        )

    def pieces(self, follow: bool = False) -> Iterator[bytes]:
        """What is there now, and if `follow`, what comes until the attempt has ended."""
        descriptor = self._open(follow)
        try:
            reader = LogReader(descriptor)
            while True:
                running = follow and self._is_running()
                yield from iter(reader.read, b"")
                if not running:
                    return
                time.sleep(_LOOK_SECONDS)
        finally:
            os.close(descriptor)
