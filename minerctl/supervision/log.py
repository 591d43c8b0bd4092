"""How an attempt's log is laid out, and reading one while it grows.

A log is the bytes that the command printed. When it would pass its limit, it is cut in place:
its first `KEPT_BYTES` stay, a line says how much is left out, and the latest output follows.
"""

import os
import re

KEPT_BYTES = 2 << 20
"""At least this much of the start, and of the end, is kept."""

_GAP = re.compile(rb"\n\[minerd: (\d{1,20}) bytes left out\]\n")
_CHUNK_BYTES = 1 << 16


def gap_line(left_out: int) -> bytes:
    return b"\n[minerd: %d bytes left out]\n" % left_out


class LogReader:
    """Gives each byte of an open log once, however often the log is cut meanwhile."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._position = 0
        """Counted in what the command printed, not in the file."""

    def read(self) -> bytes:
        """The next piece; empty if there is no more for now."""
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
