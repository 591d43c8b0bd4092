"""The supervisor: one process for each attempt, which takes an item, runs the agent and reports.

It has a session of its own and needs nothing from the fleet, so it can outlive the fleet.
"""

import os
import pickle
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

from minerctl.errors import LeaseLost, MinerdError
from minerctl.supervision.child import Child
from minerctl.supervision.lease import TRANSIENT_ERRORS, Ending, Lease, Result
from minerctl.supervision.monitor import Monitor
from minerctl.supervision.signals import STOPPING, libc
from minerctl.wire import Connection
from minerd.fleet.logs import Log

DISMISS = signal.SIGUSR1
"""This signal makes a supervisor exit, unless it has started its agent."""
DO_NOT_WAIT = signal.SIGUSR2
"""This is like `DISMISS`, but an item that the supervisor's first call finds is still run."""
INTERRUPTING = STOPPING | {DISMISS, DO_NOT_WAIT}

_PR_SET_PDEATHSIG = 1
_LONG_WAIT_SECONDS = 3600
_RETRY_SECONDS = 0.5
_SHORT_TIMEOUT = 5


class Options(NamedTuple):
    """What `minerd work` was asked to do."""

    argv: list[str]
    socket: str
    jobs: int
    repo: str | None
    max_time: float
    rest: float
    until_empty: bool

    @property
    def scope(self) -> dict[str, Any]:
        return {"repoFullName": self.repo} if self.repo else {}


class Started(NamedTuple):
    entry: dict[str, Any]
    log: str


class Ended(NamedTuple):
    """The agent has ended. The fleet answers with the `Ending` to report to the daemon."""

    ending: Ending
    log_size: int


class Reported(NamedTuple):
    """The result that the daemon recorded. The agent or a person may have decided it."""

    result: str
    note: str | None
    parked: bool = False


class NothingToTake(NamedTuple):
    detail: str


Message = Started | Ended | Reported | NothingToTake | MinerdError


class Channel:
    """One end of the socket pair between the fleet and a supervisor."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    def send(self, message: Message | Ending) -> None:
        with suppress(OSError):
            self.socket.send(pickle.dumps(message), socket.MSG_NOSIGNAL)

    def receive(self) -> Message | Ending | None:
        """Return the next message, or None if the other end has gone or the wait times out."""
        try:
            data = self.socket.recv(1 << 16)
        # The peer exited with unread input. Its messages are still there.
        except ConnectionResetError:
            return self.receive()
        except OSError:
            return None
        return pickle.loads(data) if data else None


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
        output, agent_output = os.pipe()
        child = Child(self._options.argv, partial(_become_agent, agent_output))
        os.close(agent_output)
        taken = self._take(child)
        if taken is None:
            child.abandon()
        else:
            self._attempt(child, taken, output)

    def _take(self, child: Child) -> dict[str, Any] | None:
        libc.prctl(_PR_SET_PDEATHSIG, int(DISMISS), 0, 0, 0)
        for number in INTERRUPTING:
            signal.signal(number, self._on_dismissal)
        params = {
            **self._options.scope,
            "owner": self._owner,
            "pid": child.pid,
            "supervisorPid": os.getpid(),
            "log": True,
            "leastTried": self._is_probe,
        }
        with suppress(_Dismissed), self._open_to_dismissal():
            while not self._is_orphan() and child.exit_code() is None:
                try:
                    taken = self._daemon.call("queue.next", params)
                except TRANSIENT_ERRORS as error:
                    self._fleet.send(error)
                    time.sleep(_RETRY_SECONDS)
                    while not self._give_back_unstarted():
                        time.sleep(_RETRY_SECONDS)
                except MinerdError as error:
                    # Otherwise the error only says that the child has died.
                    if child.exit_code() is None:
                        self._fleet.send(error)
                    return None
                else:
                    if taken["entry"] is not None and child.exit_code() is None:
                        return taken
                    if taken["entry"] is None and self._options.until_empty:
                        self._fleet.send(NothingToTake(taken["detail"]))
                        return None
                    params["waitSeconds"] = _LONG_WAIT_SECONDS
                signal.pthread_sigmask(signal.SIG_UNBLOCK, {DO_NOT_WAIT})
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
        unstarted = Ending(Result.LATER, note="given back before the agent was started")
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

    def _attempt(self, child: Child, taken: dict[str, Any], output: int) -> None:
        lease, log = Lease(taken), Log(taken["log"])
        monitor = Monitor(child, lease, self._options.socket, attended=False)
        os.set_blocking(output, False)
        monitor.read_from(output, partial(log.copy_from, output))
        variables = lease.variables(self._options.socket)
        self._fleet.send(Started(taken["entry"], taken["log"]))
        child.start({**variables, "MINERD_ATTEMPT": str(taken["attempt"])})
        ending = monitor.until_ended(self._options.max_time, flush=log.flush)
        log.close(output)
        if ending.result is Result.FAILED and ending.exit_code == os.EX_TEMPFAIL:
            ending = ending._replace(result=Result.LATER)
        if log.problem:
            notes = (ending.note, f"the log is incomplete: {log.problem}")
            ending = ending._replace(note="; ".join(filter(None, notes)))
        ending = self._ask_fleet_to_judge(ending, log.size)
        self._fleet.send(
            Reported(ending.result, ending.note) if monitor.loss else self._report(lease, ending)
        )

    def _ask_fleet_to_judge(self, ending: Ending, log_size: int) -> Ending:
        self._fleet.send(Ended(ending, log_size))
        if isinstance(answer := self._fleet.receive(), Ending):
            return answer
        if ending.result is Result.LATER or (self._is_probe and ending.result.is_failure):
            return ending._replace(excused_for=self._options.rest)
        return ending

    def _report(self, lease: Lease, ending: Ending) -> Reported:
        try:
            if reply := lease.finish(self._daemon, ending, self._should_retry):
                return Reported(ending.result, ending.note, reply["entry"]["parked"])
        except MinerdError as error:
            if not isinstance(error, LeaseLost):
                return Reported("expired", f"{ending.result}, but it was not recorded: {error}")
        with suppress(MinerdError):
            item = {key: lease.record[key] for key in ("repoFullName", "apiBaseUrl", "identifier")}
            for attempt in self._daemon.call("show", item)["attempts"]:
                if attempt["owner"] == self._owner and attempt["result"]:
                    return Reported(attempt["result"], attempt["note"])
        return Reported(ending.result, "its lease had ended already")

    def _should_retry(self, error: MinerdError) -> bool:
        """Keep waiting for the daemon, unless both the fleet and the socket's folder have gone."""
        self._fleet.send(error)
        return not self._is_orphan() or os.path.isdir(os.path.dirname(self._options.socket))


def _become_agent(output: int) -> None:
    os.setpgid(0, 0)  # A script's `kill 0` must not reach its supervisor.
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
