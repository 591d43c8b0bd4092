"""A socket's bytes, with back-pressure both ways.

anyio's own stream turns reading off and on and yields to the loop around every message, which
slows every call.
"""

import asyncio
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import anyio

from minerd.rpc import limits

_CHUNK = memoryview(bytearray(limits.LARGE_REQUEST_BYTES))
"""All streams read into this buffer. It is small, so that a paused connection holds little."""
_ONLY_HANG_UPS = 0
"""The kernel reports a hang-up whichever events it is asked for."""


class Stream(asyncio.BufferedProtocol):
    def __init__(
        self,
        sock: socket.socket,
        on_input: Callable[[memoryview], None],
        on_lost: Callable[[], None],
    ) -> None:
        self.received = 0
        self._socket = sock
        self._descriptor = sock.fileno()
        self._on_input = on_input
        self._on_lost = on_lost
        self._lost = False
        self._input_ended = False
        self._receiver: asyncio.Future[None] | None = None
        self._writable = asyncio.Event()
        self._writable.set()

    @property
    def is_receiving(self) -> bool:
        return self._receiver is not None and not self._receiver.done()

    @property
    def unsent(self) -> int:
        return 0 if self._writable.is_set() else self._transport.get_write_buffer_size()

    async def attach(self) -> None:
        await asyncio.get_running_loop().connect_accepted_socket(lambda: self, self._socket)

    async def receive(self) -> bool:
        """Wait for more input. Returns False once the peer has finished sending."""
        if self._input_ended:
            return False
        self._receiver = asyncio.get_running_loop().create_future()
        self._transport.resume_reading()
        await self._receiver
        return True

    async def send(self, data: bytes) -> None:
        """Returns once the kernel has all of the data, or the peer has gone."""
        if not self._transport.is_closing():
            self._transport.write(data)
            await self._writable.wait()

    def has_hung_up(self) -> bool:
        """False for a peer that has only finished sending, as `socat` does, and still listens."""
        poller = select.poll()
        poller.register(self._descriptor, _ONLY_HANG_UPS)
        return self._lost or bool(poller.poll(0))

    async def wait_for_hang_up(self) -> None:
        """The event loop stops watching a socket when its input ends, so this uses an epoll."""
        while not self.has_hung_up():
            try:
                with select.epoll() as poller:
                    poller.register(self._descriptor, _ONLY_HANG_UPS)
                    await anyio.wait_readable(poller)
            except OSError:  # There is no descriptor left for the epoll.
                await anyio.sleep(1)

    def shutdown(self, how: int) -> None:
        with suppress(OSError):
            self._socket.shutdown(how)

    def close(self) -> None:
        self._transport.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(0)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _CHUNK

    def buffer_updated(self, nbytes: int) -> None:
        self.received += nbytes
        self._on_input(_CHUNK[:nbytes])
        if not self.is_receiving:
            self._transport.pause_reading()
        self._wake_receiver()

    def eof_received(self) -> bool:
        self._input_ended = True
        self._wake_receiver()
        return True  # This keeps the socket open, since the peer may still be listening.

    def connection_lost(self, error: Exception | None) -> None:
        self._lost = True
        self.eof_received()
        self._writable.set()
        self._on_lost()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def _wake_receiver(self) -> None:
        if self._receiver is not None and not self._receiver.done():
            self._receiver.set_result(None)
