"""A fleet's calls to the daemon, made one at a time by the test itself."""

import os
import subprocess
from contextlib import closing
from itertools import count

from minerctl import Client

COMMIT = "c0ffee" * 6 + "c0de"
_numbers = count(1)


class Launch:
    """One take with `launch`. Its lease is bound to a process that lives until the launch ends."""

    def __init__(self, daemon, take=None, **bounds):
        self._daemon = daemon
        self._agent = daemon.spawn("cat", stdin=subprocess.PIPE)
        holder = {"pid": self._agent.pid, "supervisorPid": self._agent.pid}
        owner = f"fleet-{next(_numbers)}"
        with closing(Client(daemon.socket)) as client:
            self.reply = client.call("queue.next", take, owner=owner, **holder, launch=bounds)
        self.entry, self.reason = self.reply["entry"], self.reply["reason"]
        if self.entry is None:
            self.kill()

    def kill(self):
        self._agent.kill()
        self._agent.wait()

    def call(self, method, **params):
        lease = {key: self.entry[key] for key in ("repoFullName", "identifier", "token")}
        return self._daemon.call(method, **lease, **params)

    def report(self, **params):
        self.reported = self.call("attempt.report", **params)
        return self

    def end(self, method="queue.done", **params):
        entry = self.call(method, **params)["entry"]
        self.kill()
        return entry

    def later(self, cause, delay=0, **params):
        self.report(cause=cause, **params)
        return self.end("queue.release", result="later", noFault=True, delaySeconds=delay)


def report_fleet(daemon, **params):
    return daemon.call("fleet.report", name="night", pid=os.getpid(), **params)
