"""Signals as something to read, so that one `poll` can wait for them and for pipes."""

import ctypes
import os
import signal
import struct
from collections.abc import Collection
from contextlib import suppress

STOPPING = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT})
FORWARDED = STOPPING | {signal.SIGUSR1, signal.SIGUSR2}

libc = ctypes.CDLL(None, use_errno=True)

_SIGNALFD_SIGINFO = struct.Struct("Iii116x")
_SI_KERNEL = 0x80


class Signals:
    """Blocks these signals, and hands them out through a signalfd.

    Python 3.11's `sigtimedwait` would do, but that it returns rubbish after a Ctrl-Z.
    """

    def __init__(self, numbers: Collection[int]) -> None:
        self._mask_before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        mask = (ctypes.c_uint64 * 16)()
        for number in numbers:
            libc.sigaddset(mask, int(number))
        self.descriptor: int = libc.signalfd(-1, mask, os.O_NONBLOCK | os.O_CLOEXEC)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def read(self) -> list[tuple[int, bool]]:
        """Each pending signal, and whether a terminal sent it, to the whole process group."""
        with suppress(BlockingIOError):
            records = os.read(self.descriptor, 64 * _SIGNALFD_SIGINFO.size)
            return [
                (number, code == _SI_KERNEL)
                for number, _, code in _SIGNALFD_SIGINFO.iter_unpack(records)
            ]
        return []

    def unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask_before)
