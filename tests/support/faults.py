"""Runs the real daemon with faults put in: `python faults.py NAME[,NAME...] [minerd's flags]`.

A fault is switched by files in the current folder, which the test makes.
"""

import errno
import importlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import anyio

from minerd import cli
from minerd.admin import backup
from minerd.host.clock import Clock
from minerd.leasing import expiry
from minerd.ledger import relay
from minerd.sqlite import connection, database, write_queue
from minerd.stores import outbox, purging
from minerd.stores.claims import claims, mirrors
from minerd.stores.events import events
from minerd.stores.queue import transitions


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def _around(module, name, before=None, after=None):
    original = getattr(module, name)

    def patched(*args, **kwargs):
        if before:
            before()
        result = original(*args, **kwargs)
        if after:
            after()
        return result

    setattr(module, name, patched)


def _die_if_armed():
    if Path("armed").exists():
        _die()


def die_before_append():
    _around(events, "append_messages", before=_die_if_armed)


def die_before_append_commits():
    _around(events, "append_messages", after=_die_if_armed)


def die_before_clearing_outbox():
    _around(outbox, "delete_through", before=_die_if_armed)


def die_before_clearing_commits():
    _around(outbox, "delete_through", after=_die_if_armed)


def die_before_claiming():
    _around(mirrors, "_begin", before=_die_if_armed)


def die_before_freeing_claim():
    def end_leased(tx, column, tokens, status, original=claims.end_leased):
        if tokens:
            _die_if_armed()
        original(tx, column, tokens, status)

    claims.end_leased = end_leased


def die_before_scrubbing():
    _around(purging, "scrub", before=_die_if_armed)


def _hang_while_armed():
    Path("hanging").touch()
    while Path("armed").exists():
        time.sleep(0.01)


def hang_in_claim():
    _around(claims, "acquire", before=_hang_while_armed)


def hang_in_backup():
    _around(backup, "copy_database", before=_hang_while_armed)


def fail_in_claim():
    def fail():
        raise RuntimeError("a secret of the daemon's")

    _around(claims, "acquire", before=fail)


def failing_listener():
    """Every store has a subscriber that raises at each change."""

    def subscribed(store, *args, original=database.Database.__init__, **options):
        original(store, *args, **options)
        store.subscribe(database.Changed, lambda _: 1 / 0)

    database.Database.__init__ = subscribed


def stall_write_queue():
    """Once armed, writes are queued and never committed, though every thread still answers."""

    async def commit_all(queue, original=write_queue.WriteQueue._commit_all):
        while Path("armed").exists():
            Path("hanging").touch()
            await anyio.sleep(0.01)
        await original(queue)

    write_queue.WriteQueue._commit_all = commit_all


def no_process_checks():
    """Nothing notices by itself that a lease's process has died."""
    expiry.Expiry.step = lambda _: anyio.sleep_forever()


def fail_commit_of_take():
    """A transaction fails as a whole, just before its commit, once it has handed out an item."""
    taken = []

    def execute(tx, sql, *values, original=connection.Tx.execute):
        if sql == "COMMIT" and tx in taken:
            taken.clear()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original(tx, sql, *values)

    def take(tx, *args, original=transitions.take):
        taken.append(tx)
        return original(tx, *args)

    connection.Tx.execute, transitions.take = execute, take


def movable_clock():
    real = time.time
    time.time = lambda: real() + float(os.readlink("clock") if os.path.islink("clock") else 0)


def stepped_clock():
    """Time passes only when the test says so, and the daemon takes that for no jump."""
    Clock.now = Clock.uptime = lambda _: int(os.readlink("clock"))
    Clock.offset = lambda _: 0


def short_busy_timeout():
    connection.BUSY_TIMEOUT_MS = 10
    connection._OPTIONS["timeout"] = 0.01


def endless_busy_timeout():
    connection.BUSY_TIMEOUT_MS = 10**9
    connection._OPTIONS["timeout"] = 10**6


def no_background_relay():
    relay.Relay.step = lambda _: anyio.sleep_forever()


def http_imported():
    """Before `forking`, for a daemon that asks GitHub at every start."""
    importlib.import_module("httpx2").AsyncClient()


def forking():
    """Import once, then fork a daemon for each environment on stdin: see `ForkedDaemon`."""
    importlib.import_module("minerd.daemon")
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            os.environ.clear()
            os.environ.update(json.loads(line))
            print(os.getpid(), flush=True)
            return
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
    raise SystemExit


if __name__ == "__main__":
    for fault in sys.argv.pop(1).split(","):
        globals()[fault]()
    raise SystemExit(cli.main())
