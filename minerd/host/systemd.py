"""The daemon's side of systemd's protocols: readiness, the watchdog and socket activation."""

import os
import socket
from contextlib import suppress

import anyio

from minerctl import MinerdError
from minerd.stores.opening import Stores

_FIRST_PASSED_DESCRIPTOR = 3
_EXTEND_EVERY_SECONDS = 5


class Systemd:
    """Takes its variables out of the environment, so that no child of ours acts on them."""

    def __init__(self) -> None:
        me = str(os.getpid())
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        watchdog = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", me) == me and watchdog.isdecimal()
        self._watchdog_seconds = int(watchdog) / 1e6 if watched else 0
        passed = os.environ.pop("LISTEN_FDS", "0") != "0"
        mine = os.environ.pop("LISTEN_PID", "") == me
        self.listener = _FIRST_PASSED_DESCRIPTOR if passed and mine else None
        # Made now, so that the watchdog is fed even when descriptors run out.
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) if self._address else None

    def notify(self, message: str) -> None:
        if self._socket is not None:
            address = "\0" + self._address[1:] if self._address[0] == "@" else self._address
            with suppress(OSError):
                self._socket.sendto(message.encode(), socket.MSG_DONTWAIT, address)

    async def extend_start(self) -> None:
        """A first start on a large ledger may take longer than systemd would wait."""
        while True:
            self.notify("EXTEND_TIMEOUT_USEC=60000000\nSTATUS=Opening the stores")
            await anyio.sleep(_EXTEND_EVERY_SECONDS)

    async def feed_watchdog(self, stores: Stores) -> None:
        """Fed only while each store's threads answer, even if with an error."""
        while self._watchdog_seconds:
            for store in stores:
                with suppress(MinerdError):
                    await store.outside_transaction(lambda tx: None)
                    await store.read(lambda tx: None)
            self.notify("WATCHDOG=1")
            await anyio.sleep(self._watchdog_seconds / 4)
