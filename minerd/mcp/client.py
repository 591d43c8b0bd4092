"""Concurrent calls to the daemon, which hang up when they are cancelled."""

import _socket
import math
from contextlib import closing, suppress

import anyio

from minerctl.wire import Connection, Json


class _OneCall(Connection):
    """A connection that another thread can shut down, so that the daemon ends its wait."""

    _is_cut = False

    def cut(self) -> None:
        self._is_cut = True
        if sock := self._socket:
            with suppress(OSError):
                sock.shutdown(_socket.SHUT_RDWR)

    def _connect(self) -> _socket.socket:
        sock = super()._connect()
        if self._is_cut:
            raise ConnectionAbortedError
        return sock


class DaemonClient:
    """Each call connects anew, so the daemon may start or restart at any time."""

    def __init__(self, path: str) -> None:
        self._path = path
        # The SDK reads stdin in the default thread pool, so waiting calls get a limiter of their
        # own.
        self._threads = anyio.CapacityLimiter(math.inf)

    async def call(self, method: str, params: Json | None = None, /, **more: object) -> Json:
        """Call a method. A parameter that is None is left out."""
        given = {**(params or {}), **more}
        connection = _OneCall(self._path)

        def call() -> Json:
            with closing(connection):
                return connection.call(
                    method, {name: value for name, value in given.items() if value is not None}
                )

        try:
            return await anyio.to_thread.run_sync(
                call, abandon_on_cancel=True, limiter=self._threads
            )
        finally:
            connection.cut()
