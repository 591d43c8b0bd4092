"""An attempt as the fleet sees it: a supervisor's process, and what that has said so far."""

import os
import signal
import socket
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from minerctl.errors import error_of
from minerctl.supervision import family
from minerctl.supervision.held import Ending
from minerd.fleet.supervisor import INTERRUPTING, Channel, Plan, Started, Supervisor


class Attempt:
    def __init__(self, plan: Plan, owner: str, is_try: bool, leave: Callable[[], None]) -> None:
        """Forks. `leave` runs in the new process, to close what is the fleet's."""
        self.is_try = is_try
        self.started: Started | None = None
        self.started_at = 0.0
        self.ending: Ending | None = None
        self.cannot_report = False
        self.is_reported = False
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.channel = Channel(ours)
        fleet_pid = os.getpid()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTING)
        try:
            self.pid = os.fork()
            if self.pid == 0:
                try:
                    ours.close()
                    leave()
                    Supervisor(plan, owner, is_try, Channel(theirs), fleet_pid).run()
                    os._exit(0)
                except Exception as error:
                    kind = "limit_exceeded" if isinstance(error, OSError) else "internal_error"
                    Channel(theirs).send(error_of(kind, f"a supervisor failed: {error!r}"))
                finally:
                    os._exit(1)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()

    @property
    def item(self) -> tuple[str, ...]:
        assert self.started is not None
        entry = self.started.entry
        return entry["apiBaseUrl"], entry["repoFullName"], entry["identifier"]

    def reap(self) -> bool:
        """Whether the supervisor ended in good order."""
        self.channel.socket.close()
        return os.waitpid(self.pid, 0)[1] == 0


def kill_orphans(strangers: Collection[int]) -> None:
    """End what a killed supervisor left to us. Its lease now ends with the agent's first process.

    So there is no grace: all are frozen, lest one end early, and the eldest is killed last.
    """
    deadline = time.monotonic() + 1
    while (elders := family.children(os.getpid(), strangers)) and time.monotonic() < deadline:
        family.send(family.with_descendants(elders), signal.SIGSTOP)
        family.send(reversed(family.with_descendants(elders)), signal.SIGKILL)
        time.sleep(0.005)
        for pid in elders:
            with suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)
