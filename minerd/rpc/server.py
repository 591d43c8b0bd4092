"""Accepting connections, deciding who gets in, and closing them all when the daemon stops."""

import errno
import logging
import os
import socket
import struct
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from minerctl import MinerdError
from minerd.admin.call_metrics import CallMetrics
from minerd.rpc import limits
from minerd.rpc.budget import Budget
from minerd.rpc.connection import Connection
from minerd.rpc.dispatch import Dispatcher, refusal

log = logging.getLogger(__name__)
_STOP_SECONDS = 8
_PEER_CREDENTIALS = struct.Struct("iII")


class Server:
    def __init__(
        self, dispatcher: Dispatcher, metrics: CallMetrics, listener: socket.socket
    ) -> None:
        self._dispatcher = dispatcher
        self._metrics = metrics
        self._budget = Budget()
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
            tasks.start_soon(self._budget.drop_stalled)
            with self._accepting:
                while True:
                    self._keep_spare()
                    await anyio.wait_readable(self._listener)
                    try:
                        self._accept(tasks)
                    except OSError:  # The client has gone, or the kernel is short of something.
                        await anyio.sleep(0.05)
            for connection in self._connections:
                connection.stop_reading()
            with anyio.move_on_after(_STOP_SECONDS):
                while self._connections:
                    await anyio.sleep(0.005)
            for connection in self._connections:
                connection.drop()
            tasks.cancel_scope.cancel()
        self._free_spare()

    def _keep_spare(self) -> None:
        """One descriptor is held back, so that a client can be told when there are no more."""
        if self._spare is None:
            with suppress(OSError):
                self._spare = os.open(os.devnull, os.O_RDONLY)

    def _free_spare(self) -> None:
        if self._spare is not None:
            os.close(self._spare)
            self._spare = None

    def _accept(self, tasks: TaskGroup) -> None:
        try:
            sock, _ = self._listener.accept()
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
            self._free_spare()
            detail = (
                "the daemon has no file descriptors left; close connections, or raise its limit"
            )
            sock, _ = self._listener.accept()
            _refuse(sock, limits.exceeded(detail))
            return
        credentials = sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
        pid, uid, _ = _PEER_CREDENTIALS.unpack(credentials)
        if uid not in (os.geteuid(), 0):
            detail = f"this daemon serves uid {os.geteuid()} only; run your own minerd"
            _refuse(sock, MinerdError("permission_denied", detail))
        elif len(self._connections) >= limits.CONNECTIONS:
            _refuse(sock, limits.exceeded("connections are limited to 1,024; close some"))
        else:
            connection = Connection(sock, pid, self._dispatcher, self._budget)
            self._connections.add(connection)
            self._metrics.connections += 1
            tasks.start_soon(self._serve_connection, connection)

    async def _serve_connection(self, connection: Connection) -> None:
        try:
            # Only `drop` ends a connection. A cancellation would cut a backup or a purge short.
            with anyio.CancelScope(shield=True):
                await connection.serve()
        except Exception:
            log.exception("a connection failed")
        finally:
            self._connections.remove(connection)
            self._metrics.connections -= 1


def _refuse(sock: socket.socket, error: MinerdError) -> None:
    with sock, suppress(OSError):
        sock.send(refusal(error) + b"\n", socket.MSG_DONTWAIT)
