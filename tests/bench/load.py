"""Client processes that start together. Every system gets the same thin, blocking client."""

import json
import multiprocessing
import socket
import time
from typing import NamedTuple


class Line:
    """A connection that speaks a line at a time."""

    def __init__(self, path):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(path))
        self.read = self._socket.makefile("rb").readline

    def ask(self, message):
        self._socket.sendall(message)
        return self.read()

    def call(self, method, params):
        """`params` is JSON already, so that the client's own work stays small."""
        reply = self.ask(b'{"jsonrpc":"2.0","id":1,"method":"%b","params":%b}\n' % (method, params))
        assert reply.startswith(b'{"jsonrpc":"2.0","result"'), reply
        return reply

    def result(self, method, params):
        return json.loads(self.call(method, params))["result"]


class Load(NamedTuple):
    per_second: float
    worst_wait_ms: float


def _client(connect, index, numbers, start, results):
    operation = connect(index)
    start.wait()
    worst, last = 0, time.perf_counter()
    began = last
    for number in numbers:
        operation(number)
        now = time.perf_counter()
        worst, last = max(worst, now - last), now
    results.put((began, worst))


def drive(connect, clients, operations, settle=lambda: None):
    """`connect(index)` gives a client's operation. The clock stops once `settle` has returned."""
    context = multiprocessing.get_context("fork")
    start, results = context.Barrier(clients), context.Queue()
    processes = [
        context.Process(
            target=_client,
            args=(connect, index, range(index + 1, operations + 1, clients), start, results),
            daemon=True,
        )
        for index in range(clients)
    ]
    for process in processes:
        process.start()
    began, worst = zip(*(results.get(timeout=300) for _ in processes), strict=True)
    settle()
    seconds = time.perf_counter() - min(began)
    for process in processes:
        process.join()
    return Load(operations / seconds, max(worst) * 1000)
