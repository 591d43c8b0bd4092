"""A socket's bytes, with back-pressure both ways.

anyio's own stream turns reading off and on and yields to the loop around every message, which
here costs as much as the rest of a call.
"""

import asyncio
import socket
from collections.abc import Callable
from typing import cast

from minerd.rpc import limits

_CHUNK = memoryview(bytearray(limits.SMALL_BYTES))
"""Shared by all, and small, so that a connection that is not being read from holds little."""


class Stream(asyncio.BufferedProtocol):
    _transport: asyncio.Transport

    def __init__(self, on_input: Callable[[memoryview], None]) -> None:
        self.lost = False
        self.received = 0
        self._on_input = on_input
        self._loop = asyncio.get_running_loop()
        self._attached = False
        self._ended = False
        self._receiver: asyncio.Future[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()

    @property
    def is_receiving(self) -> bool:
        return self._receiver is not None and not self._receiver.done()

    @property
    def unsent(self) -> int:
        return 0 if self._writable.is_set() else self._transport.get_write_buffer_size()

    async def attach(self, sock: socket.socket) -> None:
        """From here on the socket is ours to close."""
        await self._loop.connect_accepted_socket(lambda: self, sock)

    async def more(self) -> bool:
        """Wait for more input. False once the peer has finished sending."""
        if self._ended:
            return False
        self._receiver = self._loop.create_future()
        self._transport.resume_reading()
        await self._receiver
        return True

    async def send(self, data: bytes) -> None:
        """Returns once the kernel has it all, or the peer has gone."""
        if not self._transport.is_closing():
            self._transport.write(data)
            await self._writable.wait()

    def close(self) -> None:
        if self._attached:
            self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(0)
        self._attached = True

    def get_buffer(self, sizehint: int) -> memoryview:
        return _CHUNK

    def buffer_updated(self, nbytes: int) -> None:
        self.received += nbytes
        self._on_input(_CHUNK[:nbytes])
        if not self._wake_receiver():
            self._transport.pause_reading()

    def eof_received(self) -> bool:
        self._ended = True
        self._wake_receiver()
        return True  # The peer may still be listening.

    def connection_lost(self, error: Exception | None) -> None:
        self.lost = True
        self.eof_received()
        self._writable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def _wake_receiver(self) -> bool:
        if self._receiver is None or self._receiver.done():
            return False
        self._receiver.set_result(None)
        return True
