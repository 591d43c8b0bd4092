"""Finding and reading the log of an attempt. The daemon names the file, and the client opens it.

A log holds the bytes that the command printed. When it would pass its size limit, it is cut in
place: its first `KEPT_BYTES` stay, a line counts the bytes left out, and the newest output follows.
"""

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress

from minerctl.errors import MinerdError, Unavailable
from minerctl.wire import Connection, Json

_READ_INTERVAL = 0.1
_STATUS_INTERVAL = 0.5
KEPT_BYTES = 2 << 20
"""A log that is cut keeps at least this much of its start, and this much of its end."""

_GAP = re.compile(rb"\n\[minerd: (\d{1,20}) bytes left out\]\n")
_CHUNK_BYTES = 1 << 16


class AttemptLog:
    """The log of the attempt with this number, or else of the latest."""

    def __init__(self, daemon: Connection, item: Json, number: int | None = None) -> None:
        self._daemon, self._item = daemon, item
        self._name = f"{item['repoFullName']} {item['identifier']}"
        self._checked_at = time.monotonic()
        attempts = self._attempts()
        found = [attempt for attempt in attempts if number in (None, attempt["number"])]
        if not (found and found[-1]["log"]):
            raise self._not_found(attempts, found[-1]["number"] if found else number)
        self.attempt: Json = found[-1]

    def _attempts(self) -> list[Json]:
        return list(self._daemon.call("show", self._item)["attempts"])

    def _not_found(self, attempts: list[Json], number: int | None) -> MinerdError:
        kept = ", ".join([str(attempt["number"]) for attempt in attempts if attempt["log"]][-10:])
        if not any(attempt["number"] == number for attempt in attempts):
            problem = f"{self._name} has had no attempt{f' {number}' if number else ''}"
        else:
            problem = f"attempt {number} at {self._name} kept no log"
        remedy = f"--attempt takes {kept}" if kept else "logs are kept by `minerd work`"
        return MinerdError("log_not_found", f"{problem}; {remedy}")

    def _is_running(self) -> bool:
        """Whether the attempt is still running. While the daemon is away, it is assumed to be."""
        if (
            self.attempt["result"] is None
            and time.monotonic() - self._checked_at > _STATUS_INTERVAL
        ):
            with suppress(Unavailable):
                same = [
                    attempt for attempt in self._attempts() if attempt["log"] == self.attempt["log"]
                ]
                self.attempt = same[-1] if same else {**self.attempt, "result": "expired"}
            self._checked_at = time.monotonic()
        return self.attempt["result"] is None

    def _open(self, follow: bool) -> int:
        path = self.attempt["log"]
        # The file is made a moment after the item is taken.
        while follow and not os.path.exists(path) and self._is_running():
            time.sleep(_READ_INTERVAL)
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
        """Yield the log so far. With `follow`, also yield what is added until the attempt ends."""
        descriptor = self._open(follow)
        try:
            reader = LogReader(descriptor)
            while True:
                running = follow and self._is_running()
                yield from iter(reader.read, b"")
                if not running:
                    return
                time.sleep(_READ_INTERVAL)
        finally:
            os.close(descriptor)


def gap_line(left_out: int) -> bytes:
    return b"\n[minerd: %d bytes left out]\n" % left_out


class LogReader:
    """Reads each byte of an open log once, however often the log is cut meanwhile."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._position = 0
        """The offset in the command's whole output, which differs from the file's after a cut."""

    def read(self) -> bytes:
        """Return the next piece, which is empty if there is no more for now."""
        if self._position < KEPT_BYTES:
            size = min(_CHUNK_BYTES, KEPT_BYTES - self._position)
            data = os.pread(self._descriptor, size, self._position)
        else:
            left_out = self._left_out()
            if (missed := KEPT_BYTES + left_out - self._position) > 0:
                self._position += missed
                return gap_line(missed)
            shift = len(gap_line(left_out)) - left_out if left_out else 0
            data = os.pread(self._descriptor, _CHUNK_BYTES, self._position + shift)
            if self._left_out() != left_out:
                return self.read()
        self._position += len(data)
        return data

    def _left_out(self) -> int:
        gap = _GAP.match(os.pread(self._descriptor, 64, KEPT_BYTES))
        return int(gap[1]) if gap else 0
