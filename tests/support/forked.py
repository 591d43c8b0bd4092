"""A daemon for tests that start it many times, or that must let time pass."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.support.daemon import CLAIMS, QUEUE, Daemon

EPOCH_MS = 1_800_000_000_000
EMPTY_WRITES = {
    CLAIMS: ("claim.reclaim", {"repoFullName": "no/such", "dryRun": True}),
    QUEUE: ("queue.add", {"items": [], "dryRun": True}),
}
"""Calls that change nothing themselves, but make a file catch up on what is due."""


class ForkedDaemon(Daemon):
    """Each start is a fork of one parent, and so skips the imports that are most of its cost."""

    def __init__(self, root, api_url, *faults):
        super().__init__(root, api_url)
        self.set_clock(EPOCH_MS)
        program = Path(__file__).with_name("faults.py"), ",".join([*faults, "forking"])
        with open(root / "log", "a") as log:
            self._parent = self.spawn(
                sys.executable, *program, "--json", stdin=subprocess.PIPE, stderr=log
            )

    def start(self, **env):
        """A setting given as None is unset."""
        self.env = {k: str(v) for k, v in (self.env | env).items() if v is not None}
        print(json.dumps(self.env), file=self._parent.stdin, flush=True)
        self.pid = int(self._parent.stdout.readline() or 0)
        line = self._parent.stdout.readline()
        assert line.startswith('{"ok": true'), line + self.log
        return self

    def stop(self, how=signal.SIGTERM):
        os.kill(self.pid, how)
        self._client = self._client and self._client.close()
        return int(self._parent.stdout.readline())

    def set_clock(self, ms):
        """What the fault `stepped_clock` reads."""
        self.now = ms
        os.symlink(str(ms), self.root / "clock.new")
        os.replace(self.root / "clock.new", self.root / "clock")

    def catch_up(self, store):
        method, params = EMPTY_WRITES[store]
        self.call(method, **params)

    def let_pass(self, seconds):
        self.set_clock(self.now + round(seconds * 1000))
        self.catch_up(QUEUE)
        self.catch_up(CLAIMS)

    def clean_up(self):
        self._parent.stdin.close()
        super().clean_up()
