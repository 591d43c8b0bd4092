"""A real daemon in a folder of its own, cut off from the user's files, tokens and GitHub."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

import minerd
from minerctl import Client, MinerdError
from minerctl.paths import SocketAddress
from minerd.settings import STORE_NAMES
from tests.support.waiting import TIMEOUT, until

BIN = Path(sys.executable).parent
SOURCE = Path(minerd.__file__).parent.parent
"""Every process runs the code that the tests imported, whatever else is installed."""
CHECKOUT = Path(__file__).parents[2]
REPO = "acme/widgets"
RUNS, CLAIMS, QUEUE, EVENTS = STORE_NAMES


def isolated_environment(root, api_url):
    stubs = root / "bin"
    stubs.mkdir(parents=True, exist_ok=True)
    (stubs / "gh").write_text("#!/bin/sh\nexit 1\n")
    (stubs / "gh").chmod(0o755)
    return {
        "PATH": f"{stubs}:{BIN}:/usr/bin:/bin",
        "PYTHONPATH": str(SOURCE),
        "HOME": str(root / "home"),
        "LANG": "C.UTF-8",
        "MINERD_STATE_DIR": str(root / "state"),
        "MINERD_GITHUB_API_URL": api_url,
    }


class Raw:
    """A bare connection, for saying things that no client would."""

    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        with SocketAddress(str(path)) as address:
            self.socket.connect(address)
        self.socket.settimeout(TIMEOUT)
        self.file = self.socket.makefile("rb")

    def send(self, method, id=1, **params):
        self.socket.sendall(request(method, id, **params) + b"\n")
        return self

    def read(self):
        return json.loads(self.file.readline())

    def say(self, line):
        self.socket.sendall((line if isinstance(line, bytes) else line.encode()) + b"\n")
        return self.read()

    def close(self):
        self.file.close()
        self.socket.close()


def request(method, id=1, **params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode()


class Daemon:
    def __init__(self, root, api_url, fork_server=None):
        """With a `ForkServer`, a start skips the imports. Leave it out to measure a real start."""
        self.root = root
        self._fork_server = fork_server
        self.env = isolated_environment(root, api_url)
        self.process = None
        self._client = None
        self._children = []
        self._connections = []

    @property
    def state(self):
        return Path(self.env["MINERD_STATE_DIR"])

    @property
    def socket(self):
        return Path(self.env.get("MINERD_SOCKET") or self.state / "minerd.sock")

    @property
    def log(self):
        return (self.root / "log").read_text()

    def path(self, store):
        return self.state / f"{store}.sqlite3"

    def launch(self, *flags, fault=None, wrapper=(), script=BIN / "minerd", **env):
        """`fault` names a function in `faults.py` to apply inside the daemon."""
        self.env.update({name: str(value) for name, value in env.items()})
        with open(self.root / "log", "a") as log:
            if fault:
                program = sys.executable, Path(__file__).with_name("faults.py"), fault
                self.process = self.spawn(*wrapper, *program, "--json", *flags, stderr=log)
            elif wrapper or not self._can_fork():
                self.process = self.spawn(*wrapper, script, "--json", *flags, stderr=log)
            else:
                argv = script, "--json", *flags
                self.process = self._fork_server.run(argv, self.root, self.env, log)
                self._children.append(self.process)
        return self

    def _can_fork(self):
        """Python reads its own variables at start, so a fork would ignore a change to them."""
        for_python = {name: self.env[name] for name in self.env if name.startswith("PYTHON")}
        return self._fork_server and for_python == {"PYTHONPATH": str(SOURCE)}

    def start(self, *flags, **options):
        self.launch(*flags, **options)
        line = self.process.stdout.readline()
        assert line.startswith('{"ok": true'), line + self.log
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(TIMEOUT)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self):
        assert self.stop() == 0
        return self.start()

    def spawn(self, *argv, env=None, **options):
        """Start a process that is ended, with all that it starts, when the test is over."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        child = subprocess.Popen(
            list(map(str, argv)),
            **{"cwd": self.root, "text": True, **pipes, **options},
            env={**self.env, **(env or {})},
            start_new_session=True,
        )
        self._children.append(child)
        return child

    def run(self, *argv, input=None, **options):
        child = self.spawn(*argv, stdin=subprocess.PIPE, **options)
        stdout, stderr = child.communicate(input, timeout=TIMEOUT * 3)
        return subprocess.CompletedProcess(argv, child.returncode, stdout, stderr)

    def ctl(self, *argv, **options):
        return self.run("minerctl", *argv, **options)

    def ok(self, *argv, program="minerctl", **options):
        done = self.run(program, "--json", *argv, **options)
        assert done.returncode == 0, done
        result = json.loads(done.stdout)
        assert result["ok"] is True
        return result

    def fails(self, *argv, program="minerctl", **options):
        """The error of a command that must fail in the documented way."""
        done = self.run(program, "--json", *argv, **options)
        assert done.returncode == 2, done
        assert "Traceback" not in done.stderr
        result = json.loads(done.stdout)
        assert result == {"ok": False, "error": result["error"]}
        return result["error"]

    def client(self, **options):
        self._connections.append(Client(self.socket, **options))
        return self._connections[-1]

    def raw(self):
        self._connections.append(Raw(self.socket))
        return self._connections[-1]

    def call(self, method, **params):
        self._client = self._client or self.client()
        return self._client.call(method, params)

    def on(self, method, subject, repo=REPO, **params):
        """Call a method about one issue, pull request or queue item."""
        if method.startswith("queue"):
            params["identifier"] = f"issue:{subject}" if isinstance(subject, int) else subject
        else:
            params["issueNumber" if method.startswith("claim") else "prNumber"] = subject
        return self.call(method, repoFullName=repo, **params)

    def claims(self, **filters):
        return self.call("claim.list", **filters)["claims"]

    def entries(self, **filters):
        return self.call("queue.list", **filters)["entries"]

    def events(self, **filters):
        return list(self.client().events(**filters))

    def event_types(self, prefix=""):
        return [event["type"] for event in self.events() if event["type"].startswith(prefix)]

    def row(self, number):
        return next(row for row in self.call("status")["rows"] if row["prNumber"] == number)

    def metric(self, name):
        lines = self.call("metrics")["text"].splitlines()
        return next((float(x.split()[-1]) for x in lines if x.startswith(f"{name} ")), 0)

    def await_waiters(self, store, count):
        until(lambda: self.metric(f'minerd_waiters{{store="{store}"}}') == count)

    def take(self, **params):
        """The identifier of the item that `queue.next` gives, or else its reason."""
        result = self.call("queue.next", **params)
        return result["entry"]["identifier"] if result["entry"] else result["reason"]

    def start_waiters(self, store, method, owners, **params):
        """A waiting call for each owner, in this order."""
        waiters = {}
        for owner in owners:
            waiters[owner] = self.raw().send(method, owner=owner, waitSeconds=600, **params)
            self.await_waiters(store, len(waiters))
        return waiters

    def connect(self, store):
        """The file as another program opens it."""
        self._connections.append(
            sqlite3.connect(self.path(store), isolation_level=None, timeout=10)
        )
        return self._connections[-1]

    def sql(self, store, statement, *values):
        with closing(self.connect(store)) as connection:
            return connection.execute(statement, values).fetchall()

    def forget_ended(self):
        """Close the connections, and the pipes of the processes that have ended."""
        while self._connections:
            self._connections.pop().close()
        for child in [child for child in self._children if child.returncode is not None]:
            self._children.remove(child)
            for pipe in filter(None, (child.stdout, child.stderr)):
                pipe.close()

    def clean_up(self):
        self._client = self._client and self._client.close()
        for child in self._children:
            if child.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        self.forget_ended()


def refused(kind, match=""):
    return pytest.raises(MinerdError, match=f"(?s)^{kind}: .*{match}")
