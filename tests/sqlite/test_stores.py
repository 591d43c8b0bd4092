"""The opener and the write path, in process."""

import socket
import sqlite3
import threading
from contextlib import closing

import aiosqlite
import anyio
import pytest

from minerd import settings
from minerd.host.clock import Clock
from minerd.sqlite import connection
from minerd.sqlite.database import Database
from minerd.stores.claims import claims
from minerd.stores.events import events
from minerd.stores.leases import LeaseRequest
from minerd.stores.opening import SCHEMAS, open_stores
from minerd.stores.queue import transitions
from minerd.stores.queue.queue_items import Key
from minerd.stores.runs import runs
from tests.support.daemon import refused

pytestmark = pytest.mark.anyio
URL = "https://api.github.com"


@pytest.fixture
def paths():
    return settings.load({}).store_paths


@pytest.fixture
def closed(monkeypatch):
    names, close = [], Database.close

    async def counting(self):
        names.append(self.schema.name)
        await close(self)

    monkeypatch.setattr(Database, "close", counting)
    return names


def claim(number):
    return lambda tx: claims.acquire(tx, claims.Issue("a/b", URL, number), LeaseRequest("a"))


def spoil(path):
    path.parent.mkdir(exist_ok=True)
    path.write_text("not a database, " * 100)


@pytest.mark.parametrize("position", range(4))
async def test_when_one_store_fails_those_before_it_are_closed_once(paths, closed, position):
    names = list(paths)
    spoil(paths[names[position]])
    threads = set(threading.enumerate())
    with refused("store_error", str(paths[names[position]])):
        async with open_stores(paths, Clock()):
            pytest.fail("the stores opened")
    assert closed == names[:position][::-1]
    for thread in set(threading.enumerate()) - threads:
        thread.join(10)
        assert not thread.is_alive()


@pytest.mark.parametrize("position", range(4))
async def test_a_borrowed_store_is_never_closed(paths, closed, position):
    schema = SCHEMAS[position]
    async with Database(schema, paths[schema.name], Clock()) as lent:
        async with open_stores(paths, Clock(), {schema.name: lent}) as stores:
            assert stores[position] is lent
        spoil(paths[SCHEMAS[position - 1].name])
        with refused("store_error"):
            async with open_stores(paths, Clock(), {schema.name: lent}):
                pytest.fail("the stores opened")
        assert schema.name not in closed
        assert await lent.write(lambda tx: tx.value("SELECT 1")) == 1
    assert closed.count(schema.name) == 1


async def test_the_stores_use_no_network(paths, monkeypatch):
    used = []
    for name in ("connect", "connect_ex", "sendto"):
        monkeypatch.setattr(socket.socket, name, lambda *args: used.append(args))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **_: used.append(args))
    async with open_stores(paths, Clock()) as stores:
        assert (await stores.claims.write(claim(1)))[1]
        await stores.queue.write(lambda tx: transitions.add(tx, Key("a/b", URL, "x"), 0))
        await stores.runs.write(lambda tx: runs.put(tx, "a/b", URL, "idle"))
        await stores.events.write(lambda tx: events.append(tx, "x", None, {}))
    assert used == []


async def test_a_function_runs_whole_on_aiosqlites_thread():
    async with aiosqlite.connect(":memory:", factory=connection.Tx) as db:
        thread, one = await connection.run(
            db, lambda tx: (threading.get_ident(), tx.value("SELECT 1"))
        )
    assert one == 1
    assert thread != threading.get_ident()


async def test_concurrent_writes_share_a_durable_commit_and_fail_alone(paths):
    def fail(tx):
        claim(99)(tx)
        raise ValueError

    async with open_stores(paths, Clock()) as stores:
        store = stores.claims
        assert await store.write(lambda tx: tx.value("PRAGMA synchronous")) == 2
        first, failing, last = store.write(claim(1)), store.write(fail), store.write(claim(2))
        store.write(claim(3)).cancel()
        await first
        with closing(sqlite3.connect(store.path)) as other:
            assert other.execute("SELECT issue_number FROM miner_claims").fetchall() == [
                (1,),
                (2,),
                (3,),
            ]
        with pytest.raises(ValueError):
            await failing
        await last
        assert store.writer.commits == 1


async def test_a_cancelled_caller_leaves_no_lock_behind(paths):
    async with open_stores(paths, Clock()) as stores:
        with anyio.move_on_after(0):
            await stores.claims.write(claim(1))
        await stores.claims.write(claim(2))
        with closing(sqlite3.connect(stores.claims.path, timeout=0)) as other:
            assert other.execute("DELETE FROM miner_claims").rowcount == 2
