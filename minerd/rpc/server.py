"""Accepting connections, deciding who gets in, and keeping them all within bounds."""

import errno
import logging
import os
import socket
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from minerctl import MinerdError
from minerd.admin.call_metrics import CallMetrics
from minerd.host.peers import credentials
from minerd.rpc import limits
from minerd.rpc.buffers import Buffers
from minerd.rpc.connection import Connection
from minerd.rpc.dispatch import Dispatcher, refusal

log = logging.getLogger(__name__)
_STOP_SECONDS = 8


class Server:
    def __init__(self, dispatcher: Dispatcher, tally: CallMetrics, listener: socket.socket) -> None:
        self.dispatcher = dispatcher
        self.buffers = Buffers()
        self.stopping = False
        self.waits = 0
        self._tally = tally
        self._listener = listener
        self._connections: set[Connection] = set()
        self._accepting = anyio.CancelScope()
        self._spare: int | None = None

    def stop(self) -> None:
        self._accepting.cancel()

    async def serve(self) -> None:
        """Serve until `stop`, then finish the calls that have arrived."""
        self._listener.setblocking(False)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self.buffers.drop_stalled)
            with self._accepting:
                while True:
                    self._keep_spare()
                    await anyio.wait_readable(self._listener)
                    if not self._accept(tasks):
                        await anyio.sleep(0.05)
            self.stopping = True
            for connection in self._connections:
                connection.stop_reading()
            with anyio.move_on_after(_STOP_SECONDS):
                while self._connections:
                    await anyio.sleep(0.005)
            for connection in self._connections:
                connection.drop()
            tasks.cancel_scope.cancel()
        self._use_spare()

    def _keep_spare(self) -> None:
        """One descriptor is held back, so that a client can be told when there are no more."""
        if self._spare is None:
            with suppress(OSError):
                self._spare = os.open(os.devnull, os.O_RDONLY)

    def _use_spare(self) -> None:
        if self._spare is not None:
            os.close(self._spare)
            self._spare = None

    def _accept(self, tasks: TaskGroup) -> bool:
        try:
            sock, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return True
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                return False
            self._use_spare()
            try:
                sock, _ = self._listener.accept()
            except OSError:
                return False
            detail = (
                "the daemon has no file descriptors left; close connections, or raise its limit"
            )
            _turn_away(sock, limits.exceeded(detail))
            return True
        pid, uid = credentials(sock)
        if uid not in (os.geteuid(), 0):
            detail = f"this daemon serves uid {os.geteuid()} only; run your own minerd"
            _turn_away(sock, MinerdError("permission_denied", detail))
        elif len(self._connections) >= limits.CONNECTIONS:
            _turn_away(sock, limits.exceeded("connections are limited to 1,024; close some"))
        else:
            connection = Connection(self, sock, pid)
            self._connections.add(connection)
            self._tally.connections += 1
            tasks.start_soon(self._serve_one, connection)
        return True

    async def _serve_one(self, connection: Connection) -> None:
        try:
            # Only `drop` ends it: a cancellation would cut a backup or a purge short.
            with anyio.CancelScope(shield=True):
                await connection.serve()
        except Exception:
            log.exception("a connection failed")
        finally:
            self._connections.remove(connection)
            self._tally.connections -= 1


def _turn_away(sock: socket.socket, error: MinerdError) -> None:
    with sock, suppress(OSError):
        sock.send(refusal(error) + b"\n", socket.MSG_DONTWAIT)
