"""minerd and its peers, each started afresh on files of its own, and each fully durable."""

import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.bench.load import Line, drive
from tests.support import legacy
from tests.support.daemon import CLAIMS, REPO, Daemon
from tests.support.waiting import until

CLAIM = b'{"repoFullName":"acme/widgets","issueNumber":%d,"owner":"agent-%d"}'


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory(prefix="minerd-bench-") as folder:
        yield Path(folder)


@contextmanager
def unstarted(source=None):
    """A daemon whose GitHub is a loopback port that we hold and never answer."""
    with scratch() as folder, socket.create_server(("127.0.0.1", 0)) as held:
        daemon = Daemon(folder, f"http://127.0.0.1:{held.getsockname()[1]}")
        daemon.env.update({"PYTHONPATH": source} if source else {})
        try:
            yield daemon
        finally:
            daemon.clean_up()


def relayed(daemon):
    """How many events there are, once the relay's backlog is gone."""
    return daemon.call("events.read", since=2**62)["cursor"]


def minerd_claims(clients, operations, source=None):
    def connect(index):
        line = Line(daemon.socket)
        return lambda number: line.call(b"claim", CLAIM % (number, index))

    with unstarted(source) as daemon:
        daemon.start()
        load = drive(connect, clients, operations, lambda: relayed(daemon))
        assert relayed(daemon) == operations
        return load


def take_and_finish(line, index):
    entry = line.result(b"queue.next", b'{"owner":"agent-%d"}' % index)["entry"]
    key = (entry["repoFullName"].encode(), entry["identifier"].encode(), entry["token"])
    line.call(b"queue.done", b'{"repoFullName":"%b","identifier":"%b","token":%d}' % key)


def minerd_queue(clients, operations, source=None):
    def connect(index):
        line = Line(daemon.socket)
        return lambda _: take_and_finish(line, index)

    with unstarted(source) as daemon:
        items = [{"repoFullName": REPO, "identifier": f"issue:{n + 1}"} for n in range(operations)]
        daemon.start().call("queue.add", items=items)
        relayed(daemon)
        load = drive(connect, clients, operations, lambda: relayed(daemon))
        assert relayed(daemon) == operations * 5
        return load


def direct_claims(journal, clients, operations):
    """One statement a claim on an open connection, with no owner, lease or event."""
    upsert = """INSERT INTO miner_claims (api_base_url, repo_full_name, issue_number, claimed_at)
        VALUES (?, ?, ?, strftime('%Y-%m-%dT%H:%M:%fZ', 'now')) ON CONFLICT DO UPDATE
        SET status = 'active', claimed_at = excluded.claimed_at WHERE status <> 'active'"""

    def connect(_):
        db = sqlite3.connect(folder / "claims", isolation_level=None, timeout=120)
        db.execute("PRAGMA synchronous = FULL")
        return lambda number: db.execute(upsert, (legacy.PUBLIC, REPO, number))

    with scratch() as folder:
        with closing(sqlite3.connect(folder / "claims")) as db:
            db.execute(f"PRAGMA journal_mode = {journal}")
            db.execute(f"CREATE TABLE miner_claims ({legacy.definition(CLAIMS, 3)})")
        return drive(connect, clients, operations)


@contextmanager
def _server(*argv):
    with scratch() as folder:
        command = [word.format(folder) for word in argv]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            try:
                until((folder / "socket").exists)
                yield folder / "socket"
            finally:
                process.kill()


def _beanstalkd():
    return _server("beanstalkd", "-l", "unix:{}/socket", "-b", "{}", "-f0")


def _put(line, number, index=0):
    body = CLAIM % (number, index)
    assert line.ask(b"put 0 0 1800 %d\r\n%b\r\n" % (len(body), body)).startswith(b"INSERTED")


def beanstalkd_puts(clients, operations):
    def connect(index):
        line = Line(path)
        return lambda number: _put(line, number, index)

    with _beanstalkd() as path:
        return drive(connect, clients, operations)


def beanstalkd_queue(clients, operations):
    def connect(_):
        line = Line(path)

        def reserve_and_delete(_):
            job = line.ask(b"reserve\r\n").split()[1]
            line.read()
            assert line.ask(b"delete %b\r\n" % job) == b"DELETED\r\n"

        return reserve_and_delete

    with _beanstalkd() as path:
        filler = Line(path)
        for number in range(operations):
            _put(filler, number)
        return drive(connect, clients, operations)


def redis_claims(clients, operations):
    def connect(index):
        line = Line(path)

        def claim(number):
            assert (
                line.ask(b"SET acme/widgets#%d agent-%d NX EX 1800\r\n" % (number, index))
                == b"+OK\r\n"
            )

        return claim

    durable = ("--appendonly", "yes", "--appendfsync", "always", "--save", "")
    with _server("redis-server", "--port", "0", "--unixsocket", "{}/socket", *durable) as path:
        return drive(connect, clients, operations)
