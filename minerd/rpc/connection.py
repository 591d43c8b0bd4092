"""One client's connection: lines in, replies out.

A task reads a line, answers it, and reads the next, so a client that sends faster than it reads
is simply not read from. A call that has to wait first starts a new task to read in its place.
"""

import select
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Protocol

import anyio

from minerctl import MinerdError
from minerd.rpc import limits
from minerd.rpc.buffers import Buffers
from minerd.rpc.dispatch import Dispatcher, refusal
from minerd.rpc.stream import Stream
from minerd.tasks.wakeup import Wakeup, wait_at_most

_HANG_UP_CHECK_SECONDS = 0.25
_TRIFLE_BYTES = 1024
"""A call that holds no more is not counted: the limits on calls bound those already."""


class Host(Protocol):
    """What a connection needs of the server."""

    dispatcher: Dispatcher
    buffers: Buffers
    stopping: bool
    waits: int


class Connection:
    def __init__(self, host: Host, sock: socket.socket, peer_pid: int) -> None:
        self.host = host
        self.peer_pid = peer_pid
        self.buffered = 0
        self.waits: set[anyio.CancelScope] = set()
        self.reader: Call | None = None
        self._socket = sock
        self._descriptor = sock.fileno()
        self._stream = Stream(self._note_input)
        self._input = bytearray()
        self._calls = 0
        self._call_ended = Wakeup()
        self.dropped = False

    async def serve(self) -> None:
        try:
            with closing(self._stream):
                await self._stream.attach(self._socket)
                async with anyio.create_task_group() as self._tasks:
                    await self._read_and_answer()
        finally:
            self.dropped = True
            self.host.buffers.end_turn(self)
            self.count(-self.buffered)

    def count(self, change: int) -> None:
        self.buffered += change
        self.host.buffers.note(self, change)

    def awaited(self) -> tuple[int, int] | None:
        """How far the client has got with what we wait for it to send or read, if anything."""
        unsent = self._stream.unsent
        if unsent or (self._input and self._stream.is_receiving):
            return self._stream.received, unsent
        return None

    def has_hung_up(self) -> bool:
        """False for a client that has only finished sending, as `socat` does, and still listens."""
        poller = select.poll()
        poller.register(self._descriptor, 0)
        return self.dropped or self._stream.lost or bool(poller.poll(0))

    def stop_reading(self) -> None:
        """What has arrived is still answered. A later send fails, so the client may repeat it."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RD)
        self._end_waits()

    def drop(self) -> None:
        self.dropped = True
        self.count(-len(self._input))
        self._input.clear()
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._end_waits()

    def _end_waits(self) -> None:
        for scope in self.waits:
            scope.cancel()

    def hand_over(self) -> None:
        self.reader = None
        self._tasks.start_soon(self._read_and_answer)

    async def _read_and_answer(self) -> None:
        call = self.reader = Call(self)
        while self.reader is call:
            line = await self._next_line()
            if line is None:
                self.host.buffers.end_turn(self)
                await self._outlast_calls()
                return
            self._calls += 1
            try:
                call.holds(len(line))
                if reply := await self.host.dispatcher.answer(line, call):
                    reply += b"\n"
                    call.holds(len(reply))
                    await self._stream.send(reply)
            finally:
                line = reply = None  # Else they stay for as long as the client is idle.
                call.holds(0)
                self._calls -= 1
                self._call_ended.fire()

    async def _outlast_calls(self) -> None:
        while self._calls:
            if self.has_hung_up():
                self._end_waits()
            await wait_at_most(self._call_ended.next(), _HANG_UP_CHECK_SECONDS)

    async def _next_line(self) -> bytes | None:
        """The next line that is not blank. One that is too long is refused and skipped."""
        searched, skipping = 0, False
        self.host.buffers.end_turn(self)
        while not self.dropped:
            end = self._input.find(b"\n", searched)
            length = len(self._input) if end < 0 else end
            if length > limits.LINE_BYTES and not skipping:
                skipping = True
                error = limits.exceeded("a line is limited to 1 MiB; send less at once")
                await self._stream.send(refusal(error) + b"\n")
                continue  # More may have come meanwhile.
            if end >= 0 or skipping:
                line = self._take(length + 1)
                if not skipping and not line.isspace():
                    return line
                skipping = skipping and end < 0
            searched = 0 if end >= 0 else len(self._input)
            if end >= 0:
                continue
            if searched > limits.SMALL_BYTES:
                await self.host.buffers.take_turn(self)
                if len(self._input) != searched:
                    continue  # More came meanwhile.
            else:
                self.host.buffers.end_turn(self)
            if not await self._stream.more():
                return self._unended_line()
        return None

    def _unended_line(self) -> bytes | None:
        """A last line needs no newline from a client that is there to read the reply."""
        line = self._take(len(self._input))
        cut_off = self.host.stopping or self.has_hung_up()
        return line if line.strip() and not cut_off else None

    def _take(self, length: int) -> bytes:
        line = bytes(self._input[:length])
        del self._input[:length]
        self.count(-len(line))
        return line

    def _note_input(self, chunk: memoryview) -> None:
        if not self.dropped:
            self._input += chunk
            self.count(len(chunk))


class Call:
    """The `Caller` that handlers see: a connection, for as long as one task answers on it."""

    def __init__(self, connection: Connection) -> None:
        self.pid = connection.peer_pid
        self._connection = connection
        self._held = 0

    def holds(self, size: int) -> bool:
        size = size if size > _TRIFLE_BYTES else 0
        if size != self._held:
            self._connection.count(size - self._held)
            self._held = size
        return not self._connection.dropped

    def check_present(self) -> None:
        if self._connection.host.stopping:
            raise MinerdError(
                "daemon_unreachable",
                "the daemon is stopping, and gave up this wait; repeat the call when it is back",
            )
        if self._connection.has_hung_up():
            raise MinerdError("hung_up", "the caller has gone")

    @contextmanager
    def waiting(self, seconds: float | None = None) -> Iterator[anyio.CancelScope]:
        connection, host = self._connection, self._connection.host
        self.check_present()
        if len(connection.waits) >= limits.WAITS_PER_CONNECTION or host.waits >= limits.WAITS:
            raise limits.exceeded(
                "waiting calls are limited to 1,024 a connection and 4,096 in all; let some finish"
            )
        if connection.reader is self:
            connection.hand_over()
        with anyio.move_on_after(seconds) as scope:
            connection.waits.add(scope)
            host.waits += 1
            try:
                yield scope
            finally:
                connection.waits.remove(scope)
                host.waits -= 1
