import os
import pty
import select
import struct
import termios
from contextlib import redirect_stderr, redirect_stdout, suppress
from fcntl import ioctl
from io import StringIO
from subprocess import CompletedProcess
from unittest import mock

from minerctl.cli import main
from tests.support.waiting import until


class Terminal:
    """Runs minerctl with a pseudo-terminal as its stdout and stderr."""

    def __init__(self, daemon, *argv, columns=80, lines=40, env=None):
        self._ours, theirs = pty.openpty()
        ioctl(theirs, termios.TIOCSWINSZ, struct.pack("HHHH", lines, columns, 0, 0))
        self.process = daemon.spawn("minerctl", *argv, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)
        self._received = b""

    def text(self):
        with suppress(OSError):
            while select.select([self._ours], [], [], 0)[0]:
                self._received += os.read(self._ours, 65536)
        return self._received.decode(errors="replace")

    def finished(self):
        until(lambda: self.text() is not None and self.process.poll() is not None)
        text = self.text()
        os.close(self._ours)
        return text


def on_terminal(daemon, *argv, **options):
    """What a person sees of a command that ends, without its colours."""
    text = Terminal(daemon, *argv, env={"NO_COLOR": "1"}, **options).finished()
    return text.replace("\r\n", "\n")


def in_process(*argv):
    """Run minerctl in the test's own process, as if piped. It finds the test's daemon."""
    stdout, stderr = StringIO(), StringIO()
    with (
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        mock.patch("sys.argv", ["minerctl", *argv]),
    ):
        code = main()
    return CompletedProcess(argv, code, stdout.getvalue(), stderr.getvalue())
