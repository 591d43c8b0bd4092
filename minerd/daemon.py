"""The daemon's life: lock, open the stores, listen, serve, and stop in the reverse order."""

import gc
import logging
import resource
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress
from functools import cache, partial

import anyio

from minerctl import MinerdError, __version__
from minerd.admin.purge import Purge
from minerd.app import open_app
from minerd.github.client import GitHub
from minerd.host.clock import Clock
from minerd.host.lock import lock_state_folder
from minerd.host.systemd import Systemd, refuse
from minerd.rpc import listener
from minerd.rpc.dispatch import Dispatcher
from minerd.rpc.server import Server
from minerd.settings import Settings
from minerd.sqlite import library
from minerd.stores.opening import Stores

log = logging.getLogger(__name__)
_LAST_RELAY_SECONDS = 2
_EXTEND_EVERY_SECONDS = 5
_RETRY_SECONDS = 0.5
_REQUEST_SECONDS = 0.25
"""How long a caller who is to be refused has to send its request."""


async def serve(settings: Settings, systemd: Systemd, on_ready: Callable[[], None]) -> None:
    if problem := library.fault():
        raise MinerdError("store_error", problem)
    _allow_many_descriptors()
    clock = Clock()
    github = GitHub(settings.github_api_url, clock)
    github.tokens.configured()  # Refuses a bad token setting now, not at the first poll.
    stop_signals = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup, a hang-up stays ignored.
        stop_signals.append(signal.SIGHUP)
    async with AsyncExitStack() as stack:
        signals = stack.enter_context(anyio.open_signal_receiver(*stop_signals))
        stack.enter_context(lock_state_folder(settings.state_dir))
        stack.push_async_callback(github.aclose)
        library.keep_scratch_files_in(settings.scratch_folder)
        passed = systemd.listener
        listening = listener.listen(settings.socket) if passed is None else listener.adopt(passed)
        listen = cache(partial(stack.enter_context, listening))
        app, is_refusing = None, False
        async with anyio.create_task_group() as starting:
            starting.start_soon(_extend_start, systemd)
            starting.start_soon(_on_signal, signals, starting.cancel_scope.cancel)
            while app is None:
                try:
                    app = await stack.enter_async_context(open_app(settings, github, clock))
                except MinerdError as error:
                    if error.kind != "store_busy":
                        raise
                    if not is_refusing:
                        starting.start_soon(_refuse_callers, listen(), error)
                    is_refusing = True
                    await anyio.sleep(_RETRY_SECONDS)
            starting.cancel_scope.cancel()
        if app is None:
            return
        server = Server(Dispatcher(app), app.call_metrics, listen())

        def stop() -> None:
            systemd.notify("STOPPING=1")
            server.stop()

        async with anyio.create_task_group() as tasks:
            app.start_background_tasks(tasks)
            tasks.start_soon(_feed_watchdog, systemd, app.stores, app.admin.purge)
            tasks.start_soon(_on_signal, signals, stop)
            gc.freeze()  # Objects made at start-up live for good, so the collector can skip them.
            log.info("minerd %s is listening at %s", __version__, settings.socket)
            systemd.report_ready()
            on_ready()
            await server.serve()
            tasks.cancel_scope.cancel()
        with anyio.move_on_after(_LAST_RELAY_SECONDS):
            await app.relay.try_drain()
    log.info("stopped")


async def _extend_start(systemd: Systemd) -> None:
    """A first start on a large ledger may take longer than systemd would wait."""
    while True:
        systemd.notify("EXTEND_TIMEOUT_USEC=60000000\nSTATUS=Opening the stores")
        await anyio.sleep(_EXTEND_EVERY_SECONDS)


async def _refuse_callers(listening: socket.socket, cause: MinerdError) -> None:
    """Tell each caller which store is locked, while the start is being tried again."""
    detail = f"the daemon cannot start yet, and keeps trying: {cause}"
    log.warning("%s", detail)
    listening.setblocking(False)
    while True:
        await anyio.wait_readable(listening)
        with suppress(OSError), listening.accept()[0] as caller:
            caller.settimeout(_REQUEST_SECONDS)
            await anyio.to_thread.run_sync(refuse, caller, detail)


async def _feed_watchdog(systemd: Systemd, stores: Stores, purge: Purge) -> None:
    """Feed it while each store answers a write and a read, even with an error, or is purging."""
    while period := systemd.watchdog_seconds / 4:
        with anyio.move_on_after(period) as probing:
            for store in stores:
                with suppress(MinerdError):
                    await store.catch_up(optional=True)
                    await store.read(lambda tx: None)
        if not probing.cancelled_caught or purge.is_rewriting():
            systemd.notify("WATCHDOG=1")
        await anyio.sleep(period)


async def _on_signal(signals: AsyncIterator[signal.Signals], action: Callable[[], None]) -> None:
    await anext(signals)
    action()


def _allow_many_descriptors() -> None:
    # The usual soft limit of 1,024 leaves no room for 1,024 connections and the stores.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
