"""One attempt's own process: it takes an item, runs the agent, keeps the log and reports.

It has a session of its own and needs nothing from the fleet, so it can outlive it.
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
from minerctl.supervision.held import PASSING_ERRORS, Ending, Held, Result
from minerctl.supervision.signals import STOPPING, libc
from minerctl.supervision.watch import Watch
from minerctl.wire import Connection
from minerd.fleet.logs import Log

DISMISS = signal.SIGUSR1
"""Sends away a supervisor that has started nothing yet. Any other takes no notice."""
DO_NOT_WAIT = signal.SIGUSR2
"""The same, but what its first look finds is still run: a rest need not undo a take."""
INTERRUPTING = STOPPING | {DISMISS, DO_NOT_WAIT}

_PR_SET_PDEATHSIG = 1
_LONG_WAIT_SECONDS = 3600
_RETRY_SECONDS = 0.5
_SHORT_PATIENCE_SECONDS = 5


class Plan(NamedTuple):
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
    """The fleet answers with the `Ending` to report."""

    ending: Ending
    log_size: int


class Reported(NamedTuple):
    """What the daemon has recorded, which the agent or a person may have decided."""

    result: str
    note: str | None
    parked: bool = False


class NothingToTake(NamedTuple):
    detail: str


Message = Started | Ended | Reported | NothingToTake | MinerdError


class Channel:
    """One end of a private line between the fleet and a supervisor."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    def send(self, message: Message | Ending) -> None:
        with suppress(OSError):
            self.socket.send(pickle.dumps(message), socket.MSG_NOSIGNAL)

    def receive(self) -> Message | Ending | None:
        """None if the other end has gone, or is silent for too long."""
        try:
            data = self.socket.recv(1 << 16)
        except ConnectionResetError:  # It left our last answer unread, but may have said more.
            return self.receive()
        except OSError:
            return None
        return pickle.loads(data) if data else None


class _Dismissed(BaseException):
    pass


class Supervisor:
    def __init__(
        self, plan: Plan, owner: str, is_try: bool, fleet: Channel, fleet_pid: int
    ) -> None:
        self._plan = plan
        self._owner = owner
        self._is_try = is_try
        self._fleet = fleet
        self._fleet_pid = fleet_pid
        self._daemon = Connection(plan.socket)
        self._may_be_dismissed = False

    def run(self) -> None:
        """Called just after the fork, with `INTERRUPTING` blocked."""
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(nothing, standard)
        self._fleet.socket.settimeout(_SHORT_PATIENCE_SECONDS)
        output, agents_end = os.pipe()
        child = Child(self._plan.argv, partial(_become_agent, agents_end))
        os.close(agents_end)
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
            **self._plan.scope,
            "owner": self._owner,
            "pid": child.pid,
            "supervisorPid": os.getpid(),
            "log": True,
            "leastTried": self._is_try,
        }
        with suppress(_Dismissed), self._open_to_dismissal():
            while not self._is_orphan() and child.exit_code() is None:
                try:
                    taken = self._daemon.call("queue.next", params)
                except PASSING_ERRORS as error:
                    self._fleet.send(error)
                    time.sleep(_RETRY_SECONDS)
                    while not self._give_back_unstarted():
                        time.sleep(_RETRY_SECONDS)
                except MinerdError as error:
                    if child.exit_code() is None:  # Else it is only that the pid has gone.
                        self._fleet.send(error)
                    return None
                else:
                    if taken["entry"] is not None and child.exit_code() is None:
                        return taken
                    if taken["entry"] is None and self._plan.until_empty:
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
        """A take that was cut off may have gone through. Whether we could make sure."""
        daemon = Connection(self._plan.socket, _SHORT_PATIENCE_SECONDS)
        unstarted = Ending(Result.LATER, note="given back before the agent was started")
        try:
            # Writes are decided in order, so once this is answered, ours has been.
            daemon.call("queue.next", {**self._plan.scope, "dryRun": True})
            for page in daemon.pages("queue.list", {**self._plan.scope, "status": "in_progress"}):
                for entry in page["entries"]:
                    if entry["owner"] == self._owner:
                        Held({"entry": entry}).finish(daemon, unstarted, lambda _: False)
        except MinerdError as error:
            return not isinstance(error, PASSING_ERRORS)
        finally:
            daemon.close()
        return True

    def _attempt(self, child: Child, taken: dict[str, Any], output: int) -> None:
        held, log = Held(taken), Log(taken["log"])
        watch = Watch(child, held, self._plan.socket, attended=False)
        os.set_blocking(output, False)
        watch.read_from(output, partial(log.copy_from, output))
        variables = held.variables(self._plan.socket)
        self._fleet.send(Started(taken["entry"], taken["log"]))
        child.start({**variables, "MINERD_ATTEMPT": str(taken["attempt"])})
        ending = watch.until_ended(self._plan.max_time, meanwhile=log.catch_up)
        log.close(output)
        if ending.result is Result.FAILED and ending.exit_code == os.EX_TEMPFAIL:
            ending = ending._replace(result=Result.LATER)
        if log.problem:
            notes = (ending.note, f"the log is incomplete: {log.problem}")
            ending = ending._replace(note="; ".join(filter(None, notes)))
        ending = self._judged(ending, log.size)
        self._fleet.send(
            Reported(ending.result, ending.note) if watch.loss else self._report(held, ending)
        )

    def _judged(self, ending: Ending, log_size: int) -> Ending:
        self._fleet.send(Ended(ending, log_size))
        if isinstance(answer := self._fleet.receive(), Ending):
            return answer
        if ending.result is Result.LATER or (self._is_try and ending.result.is_failure):
            return ending._replace(excused_for=self._plan.rest)
        return ending

    def _report(self, held: Held, ending: Ending) -> Reported:
        try:
            if reply := held.finish(self._daemon, ending, self._is_patient):
                return Reported(ending.result, ending.note, reply["entry"]["parked"])
        except MinerdError as error:
            if not isinstance(error, LeaseLost):
                return Reported("expired", f"{ending.result}, but it was not recorded: {error}")
        with suppress(MinerdError):
            item = {key: held.record[key] for key in ("repoFullName", "apiBaseUrl", "identifier")}
            for attempt in self._daemon.call("show", item)["attempts"]:
                if attempt["owner"] == self._owner and attempt["result"]:
                    return Reported(attempt["result"], attempt["note"])
        return Reported(ending.result, "its lease had ended already")

    def _is_patient(self, error: MinerdError) -> bool:
        """We wait for the daemon, unless both the fleet and the socket's folder have gone."""
        self._fleet.send(error)
        return not self._is_orphan() or os.path.isdir(os.path.dirname(self._plan.socket))


def _become_agent(output: int) -> None:
    os.setpgid(0, 0)  # A script's `kill 0` must not reach its supervisor.
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
