"""The daemon's life: lock, open the stores, listen, serve, and stop in the reverse order."""

import gc
import logging
import resource
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress

import anyio

from minerd import __version__
from minerd.app import App
from minerd.github.client import GitHub
from minerd.host.clock import Clock
from minerd.host.lock import lock_state_folder
from minerd.host.systemd import Systemd
from minerd.rpc import listener
from minerd.rpc.server import Server
from minerd.settings import Settings
from minerd.stores.opening import open_stores

log = logging.getLogger(__name__)
_LAST_RELAY_SECONDS = 2


async def serve(settings: Settings, on_ready: Callable[[], None]) -> None:
    _allow_many_descriptors()
    systemd, clock = Systemd(), Clock()
    github = GitHub(settings.github_api_url, clock)
    github.tokens.configured()  # Refuses a bad token setting now, not at the first poll.
    stop_signals = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    # A signal that our parent chose to ignore, as nohup does, stays ignored.
    wanted = [
        one
        for one in stop_signals
        if one != signal.SIGHUP or signal.getsignal(one) != signal.SIG_IGN
    ]
    async with AsyncExitStack() as stack:
        signals = stack.enter_context(anyio.open_signal_receiver(*wanted))
        stack.enter_context(lock_state_folder(settings.state_dir))
        stack.push_async_callback(github.aclose)
        core = None
        async with anyio.create_task_group() as starting:
            starting.start_soon(systemd.extend_start)
            starting.start_soon(_on_signal, signals, starting.cancel_scope.cancel)
            stores = await stack.enter_async_context(open_stores(settings.store_paths, clock))
            recovering = App(settings, stores, github, clock)
            await recovering.recover()
            core = recovering
            starting.cancel_scope.cancel()
        if core is None:
            return
        passed = systemd.listener
        listening = listener.listen(settings.socket) if passed is None else listener.adopt(passed)
        server = Server(core, stack.enter_context(listening))

        def stop() -> None:
            systemd.notify("STOPPING=1")
            server.stop()

        async with anyio.create_task_group() as tasks:
            core.start_chores(tasks)
            tasks.start_soon(systemd.feed_watchdog, stores)
            tasks.start_soon(_on_signal, signals, stop)
            gc.freeze()  # What start-up made lives for good, and need not be scanned again.
            log.info("minerd %s is listening at %s", __version__, settings.socket)
            systemd.notify("READY=1\nSTATUS=Serving")
            on_ready()
            await server.serve()
            tasks.cancel_scope.cancel()
        with anyio.move_on_after(_LAST_RELAY_SECONDS):
            await core.relay.try_drain()
    log.info("stopped")


async def _on_signal(signals: AsyncIterator[signal.Signals], action: Callable[[], None]) -> None:
    await anext(signals)
    action()


def _allow_many_descriptors() -> None:
    # The usual soft limit of 1,024 leaves no room for 1,024 connections and the stores.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
