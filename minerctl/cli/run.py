"""`minerctl run`: hold a claim or a queue item for exactly as long as a command runs.

The lease is bound to the command and to this wrapper, and lives while either does. So killing
the wrapper frees nothing early, and the command's end frees nothing before its result is in.
"""

from __future__ import annotations

import os
import shutil
import signal
import sys
import time

from minerctl import refs
from minerctl.cli import output, views
from minerctl.errors import MinerdError
from minerctl.supervision.child import FORWARDED, Child
from minerctl.wire import Connection

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minerctl.cli.args import Arguments
    from minerctl.wire import Json

_CHECK_SECONDS = 0.5
_PASSING = ("daemon_unreachable", "timeout", "store_busy", "store_error", "limit_exceeded")
_ONLY_WITH_NEXT = ("repo", "global-wip", "per-repo-wip")
_FROM_THE_TERMINAL = 0x80
"""SI_KERNEL: the whole process group got the signal, so the command has it already."""


class _Held:
    """A claim or an item that we hold."""

    def __init__(self, record: Json) -> None:
        self.record = record
        self.noun = "queue" if "identifier" in record else "claim"
        subject = "identifier" if self.noun == "queue" else "issueNumber"
        self.key = {key: record[key] for key in ("repoFullName", "apiBaseUrl", subject, "token")}

    def variables(self) -> dict[str, str]:
        identifier = self.record.get("identifier") or f"issue:{self.record['issueNumber']}"
        return {
            "MINERD_REPO": self.record["repoFullName"],
            "MINERD_ISSUE": str(refs.number_in(identifier, "issue:") or ""),
            "MINERD_IDENTIFIER": identifier,
            "MINERD_OWNER": self.record["owner"],
            "MINERD_LEASE_TOKEN": str(self.record["token"]),
        }

    def loss(self, daemon: Connection) -> MinerdError | None:
        """Set only if the lease was taken away. An absent daemon takes nothing."""
        try:
            daemon.call(f"{self.noun}.renew", self.key)
        except MinerdError as error:
            if error.kind == "lease_lost" and not error.data.get("givenUp"):
                return error
        return None

    def finish(self, daemon: Connection, succeeded: bool) -> Json:
        method, params = f"{self.noun}.release", self.key
        if self.noun == "queue":
            method, params = (
                ("queue.done", params) if succeeded else (method, {**params, "backoff": True})
            )
        deadline = time.monotonic() + daemon.timeout
        while True:
            try:
                return daemon.call(method, params)
            except MinerdError as error:
                # The command, or a try whose reply was lost, has ended the lease already.
                if error.data.get("givenUp") or error.kind == "queue_entry_not_found":
                    return {}
                if error.kind not in _PASSING or time.monotonic() > deadline:
                    raise
            time.sleep(0.1)


def _check_usage(arguments: Arguments, from_queue: bool) -> list[str]:
    argv = arguments.after_dashes
    if not argv:
        raise arguments.usage_error("the command to run is missing; put it after --")
    for name in ("note",) if from_queue else _ONLY_WITH_NEXT:
        if name in arguments.flags:
            raise arguments.usage_error(f"--{name} goes with {'a REF' if from_queue else '--next'}")
    if shutil.which(argv[0]) is None:
        raise arguments.usage_error(
            f"{refs.quoted(argv[0])} is not an executable (no shell is used); nothing was taken"
        )
    return argv


def run(daemon: Connection, arguments: Arguments, params: Json) -> int:
    from_queue, as_json = params.pop("next", False), "json" in arguments.flags
    child = Child(_check_usage(arguments, from_queue), stdout_to_stderr=as_json)
    if not params.get("owner", "").strip():
        params["owner"] = f"run-{os.getpid()}-{os.urandom(3).hex()}"
    params.update(pid=child.pid, supervisorPid=os.getpid())
    try:
        result = daemon.call("queue.next" if from_queue else "claim", params)
    except BaseException:
        child.abandon()
        raise
    record = result["entry" if from_queue else "claim"]
    if record is None or "dryRun" in params:
        child.abandon()
        if as_json:
            print(output.json_line(result))
        elif record is not None or sys.stdout.isatty():
            views.show("queue next" if from_queue else "claim", result, params)
        return 0
    held = _Held(record)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*FORWARDED, signal.SIGCHLD})
    child.start({**held.variables(), "MINERD_SOCKET": daemon.path})
    code, received, failure = _supervise(child, held, Connection(daemon.path, timeout=1))
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        if failure is None:
            result.update(held.finish(daemon, succeeded=code == 0))
    except MinerdError as error:
        failure = error
    exit_code = code if code >= 0 else 128 - code
    if failure is not None:
        output.print_failure(failure, as_json)
    elif as_json:
        print(output.json_line({**result, "exitCode": exit_code}), flush=True)
    if -code in received or signal.SIGINT in received:
        # A shell leaves its loop only if what it ran died of the signal.
        _die_like_the_command(code)
    return exit_code or (0 if failure is None else 2)


def _die_like_the_command(code: int) -> None:
    number = -code if code < 0 else code - 128
    if number in FORWARDED and number != signal.SIGQUIT:
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)


def _supervise(
    child: Child, held: _Held, daemon: Connection
) -> tuple[int, set[int], MinerdError | None]:
    """The command's exit code, the signals that we got, and the loss of the lease, if any."""
    received: set[int] = set()
    loss = None
    next_check = time.monotonic() + _CHECK_SECONDS
    while (code := child.exit_code()) is None:
        info = signal.sigtimedwait(
            {*FORWARDED, signal.SIGCHLD}, max(next_check - time.monotonic(), 0)
        )
        if info is not None:
            if info.si_signo != signal.SIGCHLD:
                received.add(info.si_signo)
                if info.si_code != _FROM_THE_TERMINAL:
                    os.kill(child.pid, info.si_signo)
            continue
        if loss := held.loss(daemon):
            output.warn("minerctl: the lease was taken away; stopping the command")
            child.stop_family()
        next_check = time.monotonic() + _CHECK_SECONDS
    if code < 0 or (code and received - {signal.SIGUSR1, signal.SIGUSR2}):
        # It was killed, and its children must not work on once the lease is given back.
        child.stop_family()
    # One that came with the command's end must not kill us before we have reported.
    while info := signal.sigtimedwait(FORWARDED, 0):
        received.add(info.si_signo)
    return code, received, loss
