"""One client's connection: request lines in, reply lines out.

A task reads a line, answers it, and reads the next, so a client that sends faster than it reads
is simply not read from. A call that has to wait first starts a new task to read in its place.
"""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager

import anyio

from minerctl import MinerdError
from minerd.rpc import limits
from minerd.rpc.budget import Budget
from minerd.rpc.dispatch import Dispatcher, refusal
from minerd.rpc.stream import Stream

_UNCOUNTED_BYTES = 1024
"""A call that holds no more than this is not counted, since the limits on calls bound those."""


class Connection:
    def __init__(
        self, sock: socket.socket, peer_pid: int, dispatcher: Dispatcher, budget: Budget
    ) -> None:
        self.peer_pid = peer_pid
        self.budget = budget
        self.stream = Stream(sock, on_input=self._add_input, on_lost=self._end_waits)
        self.waits: set[anyio.CancelScope] = set()
        self.reader: _Caller | None = None
        """The caller whose task reads the next line."""
        self.stopping = False
        self.dropped = False
        self._dispatcher = dispatcher
        self._input = bytearray()

    async def serve(self) -> None:
        try:
            await self.stream.attach()
            with closing(self.stream):
                async with anyio.create_task_group() as self._watcher:
                    async with anyio.create_task_group() as self._readers:
                        await self._read_and_answer()
                    self._watcher.cancel_scope.cancel()
        finally:
            self.dropped = True
            self.budget.forget(self)

    def stop_reading(self) -> None:
        """What has arrived is still answered. A later send fails, so the client may repeat it."""
        self.stopping = True
        self.stream.shutdown(socket.SHUT_RD)
        self._end_waits()

    def drop(self) -> None:
        self.dropped = True
        self._consume(len(self._input))
        self.stream.shutdown(socket.SHUT_RDWR)
        self._end_waits()

    def has_hung_up(self) -> bool:
        return self.dropped or self.stream.has_hung_up()

    def progress(self) -> tuple[int, int] | None:
        """The bytes received and the bytes unsent, or None if we are not waiting for the client."""
        if self.stream.unsent or (self._input and self.stream.is_receiving):
            return self.stream.received, self.stream.unsent
        return None

    def start_new_reader(self) -> None:
        self.reader = None
        self._readers.start_soon(self._read_and_answer)

    async def _read_and_answer(self) -> None:
        caller = self.reader = _Caller(self)
        while self.reader is caller:
            line = await self._next_line()
            if line is None:
                self.budget.release_slot(self)
                self._watcher.start_soon(self._end_waits_on_hang_up)
                return
            if line.strip():
                await self._answer(line, caller)
            del line  # Otherwise it would stay in memory for as long as the client is idle.

    async def _answer(self, line: bytes, caller: "_Caller") -> None:
        try:
            caller.holds(len(line))
            if reply := await self._dispatcher.answer(line, caller):
                reply += b"\n"
                caller.holds(len(reply))
                await self.stream.send(reply)
        finally:
            caller.holds(0)

    async def _end_waits_on_hang_up(self) -> None:
        await self.stream.wait_for_hang_up()
        self._end_waits()

    def _end_waits(self) -> None:
        for scope in self.waits:
            scope.cancel()

    async def _next_line(self) -> bytes | None:
        """None at the end of the input. A line that is too long is refused, and reads as blank."""
        self.budget.release_slot(self)
        searched = 0
        while not self.dropped:
            if (end := self._input.find(b"\n", searched, limits.LINE_BYTES + 1)) >= 0:
                return self._consume(end + 1)
            searched = len(self._input)
            if searched > limits.LINE_BYTES:
                await self._refuse_long_line()
                return b""
            if searched > limits.LARGE_REQUEST_BYTES and not self.budget.has_slot(self):
                await self.budget.acquire_slot(self)
            elif not await self.stream.receive():
                # The last line needs no newline, if the client is still there to read the reply.
                was_cut_off = self.stopping or self.has_hung_up()
                return None if was_cut_off else self._consume(len(self._input)) or None
        return None

    async def _refuse_long_line(self) -> None:
        error = limits.exceeded("a line is limited to 1 MiB; send less at once")
        await self.stream.send(refusal(error) + b"\n")
        self.budget.release_slot(self)
        while (end := self._input.find(b"\n")) < 0:
            self._consume(len(self._input))
            if not await self.stream.receive():
                return
        self._consume(end + 1)

    def _add_input(self, chunk: memoryview) -> None:
        if not self.dropped:
            self._input += chunk
            self.budget.count(self, len(chunk))

    def _consume(self, length: int) -> bytes:
        consumed = bytes(self._input[:length])
        del self._input[:length]
        self.budget.count(self, -len(consumed))
        return consumed


class _Caller:
    """The `Caller` that handlers see. Each task that answers on a connection has its own."""

    def __init__(self, connection: Connection) -> None:
        self.pid = connection.peer_pid
        self._connection = connection
        self._held_bytes = 0

    def holds(self, size: int) -> bool:
        size = size if size > _UNCOUNTED_BYTES else 0
        if size != self._held_bytes:
            self._connection.budget.count(self._connection, size - self._held_bytes)
            self._held_bytes = size
        return not self._connection.dropped

    def check_present(self) -> None:
        if self._connection.stopping:
            raise MinerdError(
                "daemon_unreachable",
                "the daemon is stopping, and gave up this wait; repeat the call when it is back",
            )
        if self._connection.has_hung_up():
            raise MinerdError("hung_up", "the caller has gone")

    @contextmanager
    def waiting(self, seconds: float | None = None) -> Iterator[anyio.CancelScope]:
        connection, budget = self._connection, self._connection.budget
        self.check_present()
        if len(connection.waits) >= limits.WAITS_PER_CONNECTION or budget.waits >= limits.WAITS:
            raise limits.exceeded(
                "waiting calls are limited to 1,024 a connection and 4,096 in all; let some finish"
            )
        if connection.reader is self:
            connection.start_new_reader()
        with anyio.move_on_after(seconds) as scope:
            connection.waits.add(scope)
            budget.waits += 1
            try:
                yield scope
            finally:
                connection.waits.remove(scope)
                budget.waits -= 1
