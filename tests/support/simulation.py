"""The real daemon's parts against the stand-in for GitHub, in one process and in virtual time."""

import asyncio
import json
import os
import random
import re
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import anyio
import httpx2

from minerd import settings
from minerd.app import open_app
from minerd.github.client import GitHub
from minerd.pulls import portfolio
from minerd.pulls.manual_poll import ManualPolls
from minerd.stores.events import watches
from minerd.stores.events.watches import Pr, Source
from tests.support import virtual_time
from tests.support.daemon import REPO, isolated_environment
from tests.support.github import StandIn
from tests.support.virtual_time import EPOCH

URL = "http://127.0.0.1"


class Exchange(NamedTuple):
    """One request to the stand-in, and its virtual time."""

    at: float
    seen: object


class _ConnectedCaller:
    """A caller who never hangs up."""

    def waiting(self, seconds=None):
        return anyio.move_on_after(seconds)


class Simulation:
    def __init__(self, clock, stand_in=StandIn):
        self.clock = clock
        self.github = stand_in(URL, lambda: EPOCH + clock.seconds())
        self.exchanges = []
        self.most_at_once = self._at_once = 0
        self.app = None
        self.caller = _ConnectedCaller()

    async def _answer(self, request):
        target = request.url.raw_path.decode()
        code, headers, body, seconds = self.github.answer(target, request.headers, request.content)
        self.exchanges.append(Exchange(self.clock.seconds(), self.github.seen[-1]))
        self._at_once += 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        try:
            await asyncio.sleep(seconds)
        finally:
            self._at_once -= 1
        return httpx2.Response(code, headers=headers, content=body)

    @asynccontextmanager
    async def daemon(self, all_tasks=True, **flags):
        """Run the daemon's background tasks for the length of the block. Entering again restarts.

        Days pass much faster with `all_tasks=False`, which runs only the tasks for pull requests.
        """
        chosen = settings.load(flags)
        github = GitHub(URL, self.clock, httpx2.MockTransport(self._answer))
        async with (
            open_app(chosen, github, self.clock) as self.app,
            anyio.create_task_group() as tasks,
        ):
            (self.app.start_background_tasks if all_tasks else self.app.pulls.start)(tasks)
            yield self.app
            tasks.cancel_scope.cancel()
        await github.aclose()

    def watcher(self, **flags):
        return self.daemon(all_tasks=False, **flags)

    async def watch(self, numbers, repo=REPO):
        def add(tx):
            for number in numbers:
                watches.watch(tx, Pr(repo, number), URL, Source.USER)

        await self.app.stores.events.write(add)

    async def poll(self, number, repo=REPO):
        """Poll as a person would, and return the verdict."""
        manual_polls = self.app.service(ManualPolls)
        return (
            await manual_polls.poll(self.caller, Pr(repo, number), None, None, 0, False)
        ).payload

    async def facts(self, number):
        return await self.app.stores.events.read(lambda tx: watches.facts(tx, Pr(REPO, number)))

    def times(self, pattern=""):
        return [at for at, seen in self.exchanges if re.search(pattern, seen.path)]

    async def row(self, number, repo=REPO):
        (row,) = await portfolio.rows_of(self.app.stores, [Pr(repo, number)])
        return row

    async def seconds_until(self, number, at_most=4000, **expected):
        """Wait until a pull request's row has these values, and return the virtual
        seconds taken.
        """
        began = self.clock.seconds()
        while True:
            row = await self.row(number)
            waited = self.clock.seconds() - began
            if all(getattr(row, name) == value for name, value in expected.items()):
                return waited
            assert waited < at_most, json.dumps(expected) + f" never held of {row}"
            await asyncio.sleep(max(waited / 50, 1))


def simulated(test):
    """Make `async def test(sim)` a test."""

    def wrapper():
        run(test)

    wrapper.__name__ = test.__name__
    return wrapper


def run(main, stand_in=StandIn):
    """Run `main(simulation)` with a token and a state folder of its own."""
    random.seed(1)
    # On a disk, waiting for each commit would take most of the time.
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=memory) as folder:
        environment = isolated_environment(Path(folder), URL) | {"GH_TOKEN": "test-token"}
        with mock.patch.dict(os.environ, environment, clear=True):
            return virtual_time.run(lambda clock: main(Simulation(clock, stand_in)))
