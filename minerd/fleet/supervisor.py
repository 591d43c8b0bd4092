"""The supervisor: one process for each attempt, which takes an item, runs the agent and reports.

It has a session of its own and needs nothing from the fleet, so it can outlive the fleet.
"""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from minerctl.errors import LeaseLost, MinerdError
from minerctl.supervision import processes
from minerctl.supervision.child import Child
from minerctl.supervision.lease import TRANSIENT_ERRORS, Ending, Lease, Result
from minerctl.supervision.monitor import Monitor
from minerctl.supervision.signals import STOPPING
from minerctl.wire import Connection, Json, credentials
from minerd.fleet.ending import Evidence, decide
from minerd.fleet.listener import Listener
from minerd.fleet.messages import (
    Bound,
    Channel,
    Ended,
    NothingToTake,
    Reported,
    Started,
    item_of,
)
from minerd.fleet.options import Options
from minerd.fleet.runner import Runner
from minerd.fleet.workspaces.git import GitError
from minerd.fleet.workspaces.workspace import Workspace

DISMISS = signal.SIGUSR1
"""This signal makes a supervisor exit, unless it has started its agent."""
DO_NOT_WAIT = signal.SIGUSR2
"""This is like `DISMISS`, but an item that the supervisor's first call finds is still run."""
INTERRUPTING = STOPPING | {DISMISS, DO_NOT_WAIT}

_LONG_WAIT_SECONDS = 3600
_BOUND_CHECK_SECONDS = 5
_RETRY_SECONDS = 0.5
_SHORT_TIMEOUT = 5


class _Dismissed(BaseException):
    pass


class Supervisor:
    def __init__(
        self, options: Options, owner: str, is_probe: bool, fleet: Channel, fleet_pid: int
    ) -> None:
        self._options = options
        self._owner = owner
        self._is_probe = is_probe
        self._fleet = fleet
        self._fleet_pid = fleet_pid
        self._daemon = Connection(options.socket)
        self._may_be_dismissed = False

    def run(self) -> None:
        """Run the attempt. The caller has just forked, with `INTERRUPTING` blocked."""
        os.setsid()
        devnull = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(devnull, standard)
        self._fleet.socket.settimeout(_SHORT_TIMEOUT)
        output, runner_output = os.pipe()
        runner, runner_end = Channel.pair()
        child = Child(
            partial(self._become_runner, runner_output, runner_end),
            stops_its_own=self._options.keeps_runner,
        )
        os.close(runner_output)
        runner_end.socket.close()
        taken = self._take(child)
        if taken is None:
            child.abandon()
        else:
            self._attempt(child, taken, output, runner)

    def _become_runner(self, output: int, supervisor: Channel, taken: Json) -> int:
        self._fleet.socket.close()  # The fleet learns of a supervisor's death when this closes.
        os.setpgid(0, 0)  # A script's `kill 0` must not reach its supervisor.
        os.dup2(output, 1)
        os.dup2(output, 2)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        variables = Lease(taken).variables(self._options.socket)
        os.environ.update(variables, MINERD_ATTEMPT=str(taken["attempt"]))
        return Runner(self._options, taken, supervisor).run()

    def _take(self, child: Child) -> Json | None:
        processes.signal_when_orphaned(DISMISS)
        for number in INTERRUPTING:
            signal.signal(number, self._on_dismissal)
        params = {
            **self._options.take_params(self._is_probe),
            "owner": self._owner,
            "pid": child.pid,
            "supervisorPid": os.getpid(),
        }
        with suppress(_Dismissed), self._open_to_dismissal():
            while not self._is_orphan() and child.exit_code() is None:
                delay = 0.0
                try:
                    taken = self._daemon.call("queue.next", params)
                except TRANSIENT_ERRORS as error:
                    self._fleet.send(error)
                    time.sleep(_RETRY_SECONDS)
                    while not self._give_back_unstarted():
                        time.sleep(_RETRY_SECONDS)
                except MinerdError as error:
                    # The daemon refuses the pid of a dead child, which must not end the fleet.
                    if child.exit_code() is None:
                        self._fleet.send(error)
                    return None
                else:
                    self._fleet.send(Bound(taken["bound"]))
                    if taken["entry"] is not None and child.exit_code() is None:
                        return taken
                    if taken["entry"] is None and self._options.until_empty:
                        self._fleet.send(NothingToTake(taken["detail"]))
                        return None
                    # A bound ends every wait at once, so under one we ask from time to time.
                    params["waitSeconds"] = 0 if taken["bound"] else _LONG_WAIT_SECONDS
                    delay = min(self._options.rest, _BOUND_CHECK_SECONDS) if taken["bound"] else 0
                signal.pthread_sigmask(signal.SIG_UNBLOCK, {DO_NOT_WAIT})
                time.sleep(delay)
        self._give_back_unstarted()
        return None

    @contextmanager
    def _open_to_dismissal(self) -> Iterator[None]:
        self._may_be_dismissed = True
        try:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPTING - {DO_NOT_WAIT})
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTING)

    def _on_dismissal(self, *_: object) -> None:
        if self._may_be_dismissed:
            self._may_be_dismissed = False
            raise _Dismissed

    def _is_orphan(self) -> bool:
        return os.getppid() != self._fleet_pid

    def _give_back_unstarted(self) -> bool:
        """Release any item that an interrupted `queue.next` gave us. Return False to be retried."""
        daemon = Connection(self._options.socket, _SHORT_TIMEOUT)
        unstarted = Ending(
            Result.LATER, note="given back before the agent was started", excused_for=0
        )
        try:
            # The daemon runs writes in order, so after this reply the interrupted one is settled.
            daemon.call("queue.next", {**self._options.scope, "dryRun": True})
            for page in daemon.pages(
                "queue.list", {**self._options.scope, "status": "in_progress"}
            ):
                for entry in page["entries"]:
                    if entry["owner"] == self._owner:
                        Lease({"entry": entry}).finish(daemon, unstarted, lambda _: False)
        except MinerdError as error:
            return not isinstance(error, TRANSIENT_ERRORS)
        finally:
            daemon.close()
        return True

    def _attempt(self, child: Child, taken: Json, output: int, runner: Channel) -> None:
        options, lease = self._options, Lease(taken)
        self._daemon.close()  # The monitor has a connection of its own.
        monitor = Monitor(child, lease, options.socket, attended=False)
        is_agent = options.adapter is not None
        listener = Listener(
            taken["log"], output, runner, monitor, is_agent, self._fleet, self._is_probe
        )
        self._fleet.send(Started(taken["entry"], taken["log"]))
        child.start(taken)
        exit = monitor.until_ended(
            options.max_time, flush=listener.log.flush, max_silence=options.max_silence
        )
        progress, log = listener.finish(), listener.log
        evidence = Evidence(exit, progress, is_agent, log.last_line, log.problem)
        outcome = decide(evidence)
        left_behind = self._left_behind(lease) if progress.workspace else None
        details = {**progress.lasting_details(), "usage": progress.usage, "leftBehind": left_behind}
        own_result = self._report_details(lease, details | outcome.details())
        if own_result and not monitor.loss:
            # The agent has ended its lease itself, and that counts for more than its exit code.
            outcome = decide(evidence._replace(given_back_as=own_result))
        ending = self._tell_fleet(Ended(outcome, progress.usage, left_behind, log.size))
        if own_result:
            is_at_fault = self._is_probe and ending.excused_for is None
            self._report_details(lease, {**outcome.details(), "fault": is_at_fault})
        if monitor.loss:
            recorded = self._as_recorded(lease)
            self._fleet.send(Reported(ending.result, (recorded and recorded.note) or ending.note))
        else:
            self._fleet.send(self._report(lease, ending))

    def _left_behind(self, lease: Lease) -> str | None:
        """The supervisor looks, since a runner that is stopped or becomes the command cannot."""
        assert self._options.workspaces is not None
        root, socket = self._options.workspaces.root, self._options.socket
        workspace = Workspace.of(root, item_of(lease.record), socket)
        try:
            return workspace.left_behind() if workspace.lock(wait=False) else None
        except (GitError, OSError):
            return "files that git cannot check"
        finally:
            workspace.unlock()

    def _report_details(self, lease: Lease, details: Json) -> str | None:
        """Add to the attempt's record. Return its result, if its lease has ended already."""
        while True:
            try:
                reply = self._daemon.call("attempt.report", credentials(lease.record) | details)
            except MinerdError as error:
                if not (isinstance(error, TRANSIENT_ERRORS) and self._should_retry(error)):
                    return None
                time.sleep(_RETRY_SECONDS)
            else:
                return reply["result"] and str(reply["result"])

    def _tell_fleet(self, ended: Ended) -> Ending:
        """Only the fleet knows whether it rests, which excuses a failure. It may have gone."""
        self._fleet.send(ended)
        if isinstance(answer := self._fleet.receive(), Ending):
            return answer
        result = ended.outcome.result
        is_excused = result is Result.LATER or (self._is_probe and result.is_failure)
        return ended.outcome.ending(self._options.rest if is_excused else None)

    def _report(self, lease: Lease, ending: Ending) -> Reported:
        try:
            if reply := lease.finish(self._daemon, ending, self._should_retry):
                was_parked_too = reply["entry"]["parked"] and ending.result is not Result.PARKED
                return Reported(ending.result, ending.note, was_parked_too)
        except MinerdError as error:
            if not isinstance(error, LeaseLost):
                return Reported("expired", f"{ending.result}, but it was not recorded: {error}")
        return self._as_recorded(lease) or Reported(ending.result, "its lease had ended already")

    def _as_recorded(self, lease: Lease) -> Reported | None:
        """How the daemon has recorded an attempt whose lease somebody else has ended."""
        with suppress(MinerdError):
            for attempt in self._daemon.call("show", item_of(lease.record))["attempts"]:
                if attempt["owner"] == self._owner and attempt["result"]:
                    return Reported(attempt["result"], attempt["note"])
        return None

    def _should_retry(self, error: MinerdError) -> bool:
        """Keep waiting for the daemon, unless both the fleet and the socket's folder have gone."""
        self._fleet.send(error)
        return not self._is_orphan() or os.path.isdir(os.path.dirname(self._options.socket))
