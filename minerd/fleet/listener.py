"""What a supervisor hears from its runner: the output for the log, and the attempt's progress."""

import math
import os
import time

from minerctl.supervision.monitor import Monitor
from minerd.fleet import breaker
from minerd.fleet.logs import Log
from minerd.fleet.messages import Channel, PaidByKey, Progress, Step, StillPrinting


class Listener:
    def __init__(
        self,
        log_path: str,
        output: int,
        runner: Channel,
        monitor: Monitor,
        is_agent: bool,
        fleet: Channel,
        is_probe: bool,
    ) -> None:
        self.log = Log(log_path)
        self._progress = Progress()
        self._output = output
        self._runner = runner
        self._monitor = monitor
        self._is_agent = is_agent
        self._fleet = fleet
        self._convinces_at = time.monotonic() + breaker.CONVINCING_PROBE if is_probe else math.inf
        os.set_blocking(output, False)
        runner.socket.setblocking(False)
        monitor.read_from(output, self._read_output)
        monitor.read_from(runner.socket.fileno(), self._read_progress)

    def _read_output(self) -> bool:
        if is_open := self.log.copy_from(self._output):
            self._heard(is_working=not self._is_agent)
        return is_open

    def _read_progress(self) -> bool:
        if not isinstance(progress := self._runner.receive(), Progress):
            return False
        before, self._progress = self._progress, progress
        if progress.api_key and not before.api_key:
            self._fleet.send(PaidByKey(progress.api_key))
        self.log.touch()
        self._heard(is_working=before.step >= Step.AGENT and not progress.is_retrying)
        return True

    def _heard(self, is_working: bool) -> None:
        if self._progress.step >= Step.AGENT:
            self._monitor.heard_output(is_expected=self._progress.step is Step.AGENT)
            if is_working and time.monotonic() >= self._convinces_at:
                self._fleet.send(StillPrinting())
                self._convinces_at = math.inf

    def finish(self) -> Progress:
        """Read what is left."""
        self._convinces_at = math.inf
        while self._read_progress():
            pass
        self.log.close(self._output)
        return self._progress
