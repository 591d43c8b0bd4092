"""`minerctl run`: hold a claim or a queue item for exactly as long as a command runs.

The lease is bound to both the command and this process, and lasts while either lives. So killing
this process does not free the issue early, and the lease outlasts the command until its result is
reported.
"""

import os
import shutil
import signal
import sys
import time
from functools import partial

from minerctl import refs
from minerctl.cli import output
from minerctl.cli.args import Arguments
from minerctl.cli.call import Call
from minerctl.errors import MinerdError
from minerctl.supervision.child import Child, execute
from minerctl.supervision.lease import Lease, Result
from minerctl.supervision.monitor import Monitor
from minerctl.supervision.signals import FORWARDED

_ONLY_WITH_NEXT = ("repo", "global-wip", "per-repo-wip")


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


def _become_command(argv: list[str], as_json: bool, variables: dict[str, str]) -> int:
    os.environ.update(variables)
    if as_json:
        os.dup2(2, 1)
    return execute(argv)


def run(call: Call) -> int:
    daemon, arguments, params = call.daemon, call.arguments, call.params
    from_queue, as_json = params.pop("next", False), call.as_json
    max_time = params.pop("maxTimeSeconds", None)
    if max_time == 0:
        raise arguments.usage_error("--max-time must be longer than 0s")
    child = Child(partial(_become_command, _check_usage(arguments, from_queue), as_json))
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
            from minerctl.cli.views import show

            show("queue next" if from_queue else "claim", result, params)
        return 0
    lease = Lease(result)
    monitor = Monitor(child, lease, daemon.path, attended=True)
    child.start(lease.variables(daemon.path))
    ending = monitor.until_ended(max_time, lambda text: output.warn(f"minerctl: {text}"))
    failure, deadline = monitor.loss, time.monotonic() + daemon.timeout

    def should_retry(_: MinerdError) -> bool:
        # Signals are blocked while the result is reported, but a person may interrupt retries.
        monitor.let_signals_through()
        return time.monotonic() < deadline

    try:
        if failure is None:
            result.update(lease.finish(daemon, ending, should_retry))
    except MinerdError as error:
        failure = error
    if failure is not None:
        output.print_failure(failure, as_json)
    elif as_json:
        result.update(exitCode=ending.exit_code, result=ending.result)
        print(output.json_line(result), flush=True)
    monitor.let_signals_through()
    code = child.exit_code() or 0
    if -code in monitor.received or signal.SIGINT in monitor.received:
        # A shell breaks out of a loop only if its command died of the signal, so we die of it too.
        _die_like_the_command(code)
    return ending.exit_code or (2 if failure or ending.result is Result.TIMED_OUT else 0)


def _die_like_the_command(code: int) -> None:
    number = -code if code < 0 else code - 128
    if number in FORWARDED and number != signal.SIGQUIT:
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
