"""The daemon's side of systemd's protocols: readiness, the watchdog and socket activation.

It needs only the standard library, so that it can report even a broken installation.
"""

import json
import os
import socket
import time
from contextlib import suppress

from minerctl.errors import printable

_FIRST_PASSED_DESCRIPTOR = 3
_MIN_LINGER_SECONDS = 0.25
"""A failed start lasts at least this long, since the units do not limit how often it repeats."""
_MAX_LINGER_SECONDS = 2


class Systemd:
    """Removes systemd's variables from the environment, so that no child process acts on them."""

    def __init__(self) -> None:
        own_pid = str(os.getpid())
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        watchdog = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", own_pid) == own_pid and watchdog.isdecimal()
        self.watchdog_seconds = int(watchdog) / 1e6 if watched else 0
        passed = os.environ.pop("LISTEN_FDS", "0") != "0"
        is_for_us = os.environ.pop("LISTEN_PID", "") == own_pid
        self.listener = _FIRST_PASSED_DESCRIPTOR if passed and is_for_us else None
        self.was_ready = False
        if self.listener is not None:
            with suppress(OSError):
                os.set_inheritable(self.listener, False)
        # The socket is made now, so that the watchdog is fed even when descriptors run out.
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) if self._address else None

    def notify(self, message: str) -> None:
        if self._socket is not None:
            address = "\0" + self._address[1:] if self._address[0] == "@" else self._address
            with suppress(OSError):
                self._socket.sendto(message.encode(), socket.MSG_DONTWAIT, address)

    def report_ready(self) -> None:
        self.was_ready = True
        self.notify("READY=1\nSTATUS=Serving")

    def report_failed_start(self, cause: Exception) -> None:
        """Tell the callers that wait in systemd's socket. A later call starts the daemon again."""
        self.notify(f"STATUS=Cannot start: {printable(str(cause))}")
        if self.listener is None:
            return
        started = time.monotonic()
        with suppress(OSError), socket.socket(fileno=self.listener) as listener:
            while (elapsed := time.monotonic() - started) < _MAX_LINGER_SECONDS:
                listener.settimeout(max(_MIN_LINGER_SECONDS - elapsed, 0))
                caller, _ = listener.accept()
                with suppress(OSError), caller:
                    caller.settimeout(max(_MIN_LINGER_SECONDS - elapsed, 0))
                    refuse(caller, f"the daemon cannot start: {cause}")


def refuse(caller: socket.socket, detail: str) -> None:
    """Answer a caller's first request with the reason why the daemon is not serving."""
    call_id = None
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        call_id = json.loads(caller.recv(1 << 16).partition(b"\n")[0])["id"]
    # This is the kind that tells `run` and `work` to keep their results and call again.
    data = {"kind": "daemon_unreachable", "detail": detail}
    error = {"code": 1000, "message": f"daemon_unreachable: {detail}", "data": data}
    caller.sendall(json.dumps({"jsonrpc": "2.0", "error": error, "id": call_id}).encode() + b"\n")
