"""An event loop whose clock jumps to the next timer, so that a day passes in minutes."""

import asyncio
import selectors
from unittest import mock

from minerd.host.clock import Clock
from minerd.sqlite import connection

EPOCH = 1_800_000_000


class _Selector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task is waiting, and no timer is set"
        self.now += timeout
        return []


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(_Selector())
        self._clock_resolution = 1e-6

    def time(self):
        return self._selector.now


class VirtualClock(Clock):
    def __init__(self, loop):
        self.seconds = loop.time

    def uptime(self):
        return int(self.seconds() * 1000)

    def now(self):
        return EPOCH * 1000 + self.uptime()


class _Inline:
    """Stands in for aiosqlite's thread, during whose work virtual time would run on."""

    def __init__(self, path):
        self.tx = connection.connect_directly(path, "mode=rw")

    async def executescript(self, job):
        await asyncio.sleep(0)
        self.tx.executescript(job)

    async def close(self):
        self.tx.close()


async def _connect(path):
    return _Inline(path)


def run(main):
    """Run `main(clock)` in virtual time."""
    with (
        mock.patch.object(connection, "connect", _connect),
        asyncio.Runner(loop_factory=_Loop) as runner,
    ):
        return runner.run(main(VirtualClock(runner.get_loop())))
