import os
import pty
import select
import struct
import termios
from contextlib import suppress
from fcntl import ioctl

from tests.support.waiting import until


class Terminal:
    """Runs minerctl with a pseudo-terminal as its stdout and stderr."""

    def __init__(self, daemon, *argv, columns=80, lines=40, env=None):
        self._ours, theirs = pty.openpty()
        ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))
        self.process = daemon.spawn("minerctl", *argv, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)
        self._seen = b""

    def text(self):
        with suppress(OSError):
            while select.select([self._ours], [], [], 0)[0]:
                self._seen += os.read(self._ours, 65536)
        return self._seen.decode(errors="replace")

    def finished(self):
        until(lambda: self.text() is not None and self.process.poll() is not None)
        text = self.text()
        os.close(self._ours)
        return text


def seen(daemon, *argv, **options):
    """What a person sees of a command that ends, without its colours."""
    text = Terminal(daemon, *argv, env={"NO_COLOR": "1"}, **options).finished()
    return text.replace("\r\n", "\n")
