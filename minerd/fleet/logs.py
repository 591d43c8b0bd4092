"""Writing attempts' logs, with a size limit for each log and another for all of them.

An agent writes to a pipe, never to the disk, so no trouble with a log can block it or fail it.
"""

import errno
import fcntl
import os
import time
from contextlib import suppress

from minerctl.logs import KEPT_BYTES, gap_line

LOG_BYTES = 8 << 20
ALL_LOGS_BYTES = 1 << 30
SPARED_BYTES = 256 << 20
"""Logs leave this much of the disk free for the stores, or a tenth of a small disk."""

_LEAST_WEIGHT = 16 << 10
"""Every log counts as at least this size, so that the total limit also bounds their number."""
_PIPE_BYTES = 1 << 16
_CATCH_UP_SECONDS = 1


class Log:
    """Appends output to a file, and keeps the output's start and end in memory.

    When the file reaches its limit or a write fails, the file is rewritten from memory, at most
    once a second.
    """

    def __init__(self, path: str) -> None:
        self.problem: str | None = None
        """Why the file is not up to date, if the disk is the reason."""
        self.size = 0
        self._path = path
        self._file: int | None = None
        self._start, self._end = bytearray(), bytearray()
        self._printed = 0
        self._is_behind = True
        self._next_catch_up = 0.0
        self.catch_up()

    @property
    def last_line(self) -> str | None:
        """The last line that is not blank. A carriage return ends a line too."""
        tail = (self._start[-_PIPE_BYTES:] + self._end[-_PIPE_BYTES:])[-_PIPE_BYTES:]
        lines = tail.decode(errors="replace").strip().splitlines()
        return lines[-1].strip() if lines else None

    def touch(self) -> None:
        """Note output that adds no text. `status` goes by the time of the file."""
        if self._file is not None:
            with suppress(OSError):
                os.utime(self._file)

    def copy_from(self, pipe: int) -> bool:
        """Copy one chunk from the pipe. Return False once all its writers have closed it."""
        try:
            data = os.read(pipe, _PIPE_BYTES)
        except BlockingIOError:
            return True
        self.write(data)
        return bool(data)

    def write(self, data: bytes) -> None:
        self._printed += len(data)
        room = KEPT_BYTES - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        del self._end[:-KEPT_BYTES]
        self._is_behind |= self.size + len(data) > LOG_BYTES
        if not self._is_behind:
            self._append(data)
        self.catch_up()

    def flush(self) -> bool:
        """Write what is waiting in memory, if that is due. Return whether the file is whole."""
        self.catch_up()
        return not self._is_behind

    def catch_up(self) -> None:
        if not self._is_behind or time.monotonic() < self._next_catch_up:
            return
        try:
            if self._file is None:
                self._file = _create(self._path)
            else:
                self._next_catch_up = time.monotonic() + _CATCH_UP_SECONDS
            os.ftruncate(self._file, min(self.size, KEPT_BYTES))
        except OSError as error:
            self.problem = error.strerror
            self._next_catch_up = time.monotonic() + _CATCH_UP_SECONDS
            return
        self.size = min(self.size, KEPT_BYTES)
        self._is_behind, self.problem = False, None
        left_out = self._printed - len(self._start) - len(self._end)
        self._append(
            self._start[self.size :] + (gap_line(left_out) if left_out else b"") + self._end
        )

    def close(self, pipe: int) -> None:
        """Copy what the pipe still holds, without waiting for processes that keep it open."""
        for _ in range(fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) // _PIPE_BYTES + 1):
            if not self.copy_from(pipe):
                break
        self._next_catch_up = 0
        self.catch_up()
        if self._file is not None:
            os.close(self._file)

    def _append(self, data: bytes | bytearray) -> None:
        assert self._file is not None
        try:
            while data:
                disk = os.fstatvfs(self._file)
                spared = min(SPARED_BYTES, disk.f_blocks * disk.f_frsize // 10)
                if disk.f_blocks and disk.f_bavail * disk.f_frsize - len(data) < spared:
                    raise OSError(errno.ENOSPC, "the disk is nearly full")
                written = os.pwrite(self._file, data, self.size)
                self.size += written
                data = data[written:]
        except OSError as error:
            self._is_behind, self.problem = True, error.strerror


def _create(path: str) -> int:
    folder = os.path.dirname(path)
    for level in (os.path.dirname(folder), folder):
        with suppress(FileExistsError):
            os.mkdir(level, 0o700)
    with suppress(FileNotFoundError):
        os.unlink(path)  # After a restore, the daemon may reuse a log's name.
    file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_EX)  # Tells `Pruner` that it is in use.
    return file


class Pruner:
    """Deletes the oldest logs. It runs at the first log, and after each 32nd of the limit."""

    def __init__(self, limit: int = ALL_LOGS_BYTES) -> None:
        self._slack = limit // 32
        self._target = limit - self._slack
        self._added = self._slack

    def count(self, path: str, size: int) -> None:
        """Take note of a finished log."""
        self._added += max(size, _LEAST_WEIGHT)
        if self._added >= self._slack:
            self._added = 0
            self._prune(os.path.dirname(os.path.dirname(path)))

    def _prune(self, root: str) -> None:
        logs = []
        for folder, _, names in os.walk(root):
            for path in (os.path.join(folder, name) for name in names if name.endswith(".log")):
                with suppress(OSError):
                    status = os.lstat(path)
                    logs.append((status.st_mtime_ns, max(status.st_size, _LEAST_WEIGHT), path))
        excess = sum(weight for _, weight, _ in logs) - self._target
        for _, weight, path in sorted(logs):
            if excess <= 0:
                return
            with suppress(OSError), open(path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                os.unlink(path)
                excess -= weight
