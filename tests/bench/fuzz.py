"""Coverage-guided fuzzing of the request path and the parsers, with atheris.

python -m tests.bench.fuzz -max_total_time=600
"""

import asyncio
import os
import sys
from contextlib import AsyncExitStack, nullcontext

import anyio
import atheris

with atheris.instrument_imports(include=["minerd", "minerctl"], enable_loader_override=False):
    from minerd import settings
    from minerd.app import App
    from minerd.github.client import GitHub
    from minerd.host.clock import Clock
    from minerd.rpc.dispatch import Dispatcher
    from minerd.rpc.handlers import METHODS
    from minerd.stores.opening import open_stores

import httpx2

from tests.bench.systems import scratch
from tests.support.daemon import isolated_environment, request
from tests.support.fuzzing import PLAUSIBLE, check_parsers, check_reply

URL = "http://127.0.0.1"


class ImpatientCaller:
    pid = os.getpid()

    def waiting(self, seconds=None):
        return anyio.move_on_after(0) if seconds is not None else nullcontext()

    def check_present(self):
        pass

    def holds(self, size):
        return True


def write_seeds(folder):
    folder.mkdir()
    extras = {"owner": "a", "ttlSeconds": 1, "token": 1, "priority": 1, "limit": 5, "after": 0}
    for name, method in METHODS.items():
        fields = method.params.__struct_encode_fields__
        params = {key: value for key, value in (PLAUSIBLE | extras).items() if key in fields}
        (folder / name).write_bytes(request(name, **params))
    for number, text in enumerate(
        ["https://github.com/a/b/pull/1?x#y", "git@h:a/b.git 1", "1h30m"]
    ):
        (folder / str(number)).write_text(text)


async def start(stack):
    chosen, clock = settings.load({}), Clock()
    github = GitHub(URL, clock)
    github.transport = httpx2.MockTransport(lambda _: httpx2.Response(404))
    del METHODS["backup"]  # It would write wherever the fuzzer pointed it.
    stores = await stack.enter_async_context(open_stores(chosen.store_paths, clock))
    return Dispatcher(App(chosen, stores, github, clock))


def main(folder, runner):
    environment = isolated_environment(folder, URL)
    os.environ.clear()
    os.environ.update(environment)
    open_until_exit = AsyncExitStack()
    dispatcher = runner.run(start(open_until_exit))
    write_seeds(folder / "corpus")

    def try_one(data):
        check_parsers(data.decode(errors="replace"))
        # This caller's waits end at once, so a long one would spin.
        if b"waitSeconds" not in data and (
            reply := runner.run(dispatcher.answer(data, ImpatientCaller()))
        ):
            check_reply(reply)

    atheris.Setup([*sys.argv, str(folder / "corpus")], try_one)
    atheris.Fuzz()


if __name__ == "__main__":
    with scratch() as scratch_folder, asyncio.Runner() as event_loop:
        main(scratch_folder, event_loop)
