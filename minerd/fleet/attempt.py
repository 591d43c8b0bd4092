"""The fleet's handle on an attempt: its supervisor's process, and what that has reported."""

import os
import signal
from collections.abc import Callable

from minerctl.errors import error_of
from minerctl.supervision.lease import Ending
from minerd.fleet.messages import Channel, Ended, Started, item_of
from minerd.fleet.options import Options
from minerd.fleet.supervisor import INTERRUPTING, Supervisor


class Attempt:
    def __init__(
        self, options: Options, owner: str, is_probe: bool, close_inherited: Callable[[], None]
    ) -> None:
        """Fork a supervisor. `close_inherited` runs in it, to close the fleet's descriptors."""
        self.is_probe = is_probe
        self.started: Started | None = None
        self.started_at = 0.0
        self.ending: Ending | None = None
        self.ended: Ended | None = None
        self.cannot_report = False
        self.is_reported = False
        self.channel, theirs = Channel.pair()
        fleet_pid = os.getpid()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTING)
        try:
            self.pid = os.fork()
            if self.pid == 0:
                try:
                    self.channel.socket.close()
                    close_inherited()
                    Supervisor(options, owner, is_probe, theirs, fleet_pid).run()
                    os._exit(0)
                except Exception as error:
                    kind = "limit_exceeded" if isinstance(error, OSError) else "internal_error"
                    theirs.send(error_of(kind, f"a supervisor failed: {error!r}"))
                finally:
                    os._exit(1)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.socket.close()

    @property
    def item(self) -> tuple[str, ...]:
        assert self.started is not None
        return tuple(item_of(self.started.entry).values())

    def reap(self) -> bool:
        """Whether the supervisor ended in good order."""
        self.channel.socket.close()
        return os.waitpid(self.pid, 0)[1] == 0
