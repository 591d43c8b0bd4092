"""The daemon inside the test's own process, with no socket, background tasks or real GitHub."""

import json
import os
from contextlib import asynccontextmanager

import anyio
import httpx2

from minerd import settings
from minerd.app import open_app
from minerd.github.client import GitHub
from minerd.host.clock import Clock
from minerd.rpc.dispatch import Dispatcher
from tests.support.daemon import request

URL = "http://127.0.0.1"


class Embedded:
    """It is also the `Caller` of every call that it makes."""

    pid = os.getpid()

    def __init__(self, app):
        self.app = app
        self.tries = 0
        """How often a waiting call has been tried."""
        self._dispatcher = Dispatcher(app)

    def waiting(self, seconds=None):
        return anyio.move_on_after(seconds)

    def check_present(self):
        self.tries += 1

    def holds(self, size):
        return True

    async def answer(self, line):
        return await self._dispatcher.answer(line, self)

    async def call(self, method, **params):
        reply = json.loads(await self.answer(request(method, **params)))
        assert "result" in reply, reply
        return reply["result"]


@asynccontextmanager
async def embedded(folder, **flags):
    given = {"state_dir": folder, "github_api_url": URL, **flags}
    chosen, clock = settings.load({name: str(value) for name, value in given.items()}), Clock()
    github = GitHub(URL, clock, httpx2.MockTransport(lambda _: httpx2.Response(404)))
    async with open_app(chosen, github, clock) as app:
        yield Embedded(app)
    await github.aclose()
