"""Starts daemons by forking a process that has imported minerd, since imports are most of a start.

Each one is still a process of its own, with its own session, environment and socket.
"""

import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from importlib import import_module

_PRELOADED = (
    "minerd.cli",
    "minerd.commands",
    "minerd.daemon",
    "uvloop",
    "anyio._backends._asyncio",
)


class ForkedProcess:
    """The part of `subprocess.Popen` that tests use."""

    stderr = None

    def __init__(self, args, stdout, reports):
        self.args = args
        self.stdout = stdout
        self.returncode = None
        self._reports = reports
        self.pid = int(reports.readline())

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._reports, select.POLLIN)
            if not poller.poll(None if timeout is None else timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._reports:
                self.returncode = int(self._reports.readline())
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class ForkServer:
    def __init__(self, source):
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__],
                stdin=theirs,
                env={"PYTHONPATH": str(source), "LANG": "C.UTF-8"},
                start_new_session=True,
            )

    def run(self, argv, cwd, env, stderr):
        """Start the Python script `argv[0]`, with a pipe as its standard output."""
        stdout, child_stdout = os.pipe()
        reports, child_reports = os.pipe()
        request = json.dumps({"argv": list(map(str, argv)), "cwd": str(cwd), "env": env})
        descriptors = [child_stdout, stderr.fileno(), child_reports]
        socket.send_fds(self._socket, [request.encode()], descriptors)
        os.close(child_stdout)
        os.close(child_reports)
        return ForkedProcess(argv, os.fdopen(stdout), os.fdopen(reports, "rb", buffering=0))

    def close(self):
        self._socket.close()
        self._process.wait()


def _fork_for_each_request():
    """Returns only in a child, with its request and its descriptors."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the children.
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            request, descriptors, _, _ = socket.recv_fds(requests, 1 << 20, 3)
            if not request:
                sys.exit()
            if os.fork() == 0:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                return json.loads(request), descriptors
            for descriptor in descriptors:
                os.close(descriptor)


def _run(request, stdout, stderr, reports):
    """Fork the script. This process stays as its parent, and reports its exit code to the test."""
    if pid := os.fork():
        os.close(stdout)
        with suppress(BrokenPipeError):
            os.write(reports, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.setsid()
    os.write(reports, b"%d\n" % os.getpid())
    os.close(reports)
    for target, descriptor in enumerate((os.open(os.devnull, os.O_RDONLY), stdout, stderr)):
        os.dup2(descriptor, target)
        os.close(descriptor)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = request["argv"]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    for module in _PRELOADED:
        import_module(module)
    request, descriptors = _fork_for_each_request()
    _run(request, *descriptors)
