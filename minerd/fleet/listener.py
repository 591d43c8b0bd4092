"""What a supervisor hears from its runner: the output for the log, and the attempt's progress."""

import os
import time

from minerctl.supervision.lease import Ending, Result
from minerctl.supervision.monitor import Monitor
from minerd.fleet import breaker
from minerd.fleet.logs import Log
from minerd.fleet.messages import Channel, ObstacleKind, Progress, StillPrinting, shortened
from minerd.fleet.transcript import SUMMARY_CHARACTERS


class Listener:
    def __init__(
        self,
        log_path: str,
        output: int,
        runner: Channel,
        monitor: Monitor,
        is_agent: bool,
        resting_fleet: Channel | None,
    ) -> None:
        """Only a probe has a `resting_fleet`, which it tells when it has worked for long enough."""
        self.log = Log(log_path)
        self._progress = Progress()
        self._output = output
        self._runner = runner
        self._monitor = monitor
        self._is_agent = is_agent
        self._resting_fleet = resting_fleet
        self._convinces_at = time.monotonic() + breaker.CONVINCING_PROBE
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
        was_launched, self._progress = self._progress.is_launched, progress
        self.log.touch()
        self._heard(is_working=was_launched and not progress.is_retrying)
        return True

    def _heard(self, is_working: bool) -> None:
        if not self._progress.is_launched:
            return
        self._monitor.heard_output()
        if is_working and self._resting_fleet and time.monotonic() >= self._convinces_at:
            self._resting_fleet.send(StillPrinting())
            self._resting_fleet = None

    def finish(self, ending: Ending) -> tuple[Ending, Progress]:
        """Read what is left, and correct the ending by what the runner has found out."""
        self._resting_fleet = None
        while self._read_progress():
            pass
        self.log.close(self._output)
        progress, note = self._progress, ending.note
        if ending.result in (Result.DONE, Result.FAILED):
            ending = ending._replace(result=_result_of(ending, progress))
            note = note or progress.error
        else:
            progress.obstacle = None
        if progress.summary is None and not (self._is_agent and ending.result is Result.DONE):
            line = self.log.last_line
            if line and not line.startswith("[minerd: "):
                progress.summary = shortened(line, SUMMARY_CHARACTERS)
        problem = self.log.problem and f"the log is incomplete: {self.log.problem}"
        note = "; ".join(filter(None, (note, progress.denials, problem))) or None
        return ending._replace(note=note), progress


def _result_of(ending: Ending, progress: Progress) -> Result:
    if progress.obstacle and progress.obstacle.kind is not ObstacleKind.ISOLATED:
        return Result.LATER
    if ending.exit_code == os.EX_TEMPFAIL:
        return Result.LATER
    return Result.FAILED if progress.error else ending.result
