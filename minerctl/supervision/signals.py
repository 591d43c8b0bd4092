"""Reading signals from a descriptor, so that one `poll` can wait for them and for pipes."""

import ctypes
import os
import signal
import struct
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

STOPPING = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT})
FORWARDED = STOPPING | {signal.SIGUSR1, signal.SIGUSR2}

libc = ctypes.CDLL(None, use_errno=True)

_SIGNALFD_SIGINFO = struct.Struct("Iii116x")
_SI_KERNEL = 0x80


class Received(NamedTuple):
    number: int
    from_kernel: bool
    """Whether the kernel sent it, as it does for a terminal, and not a process with `kill`."""


class Signals:
    """Blocks the given signals, and hands them out through a signalfd.

    `signal.sigtimedwait` is avoided: in Python 3.11 it can return an uninitialised result after the
    process was suspended.
    """

    def __init__(self, numbers: Collection[int]) -> None:
        self._mask_before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
        mask = (ctypes.c_uint64 * 16)()
        for number in numbers:
            libc.sigaddset(mask, int(number))
        self.descriptor: int = libc.signalfd(-1, mask, os.O_NONBLOCK | os.O_CLOEXEC)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def read(self) -> list[Received]:
        with suppress(BlockingIOError):
            records = os.read(self.descriptor, 64 * _SIGNALFD_SIGINFO.size)
            return [
                Received(number, code == _SI_KERNEL)
                for number, _, code in _SIGNALFD_SIGINFO.iter_unpack(records)
            ]
        return []

    def unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask_before)


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number < 32 else f"signal {number}"
