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
_LEAST_LINGER_SECONDS = 0.25
"""Paces the starts that callers set off, since the units have no limit on them."""
_MOST_LINGER_SECONDS = 2


class Systemd:
    """Takes its variables out of the environment, so that no child of ours acts on them."""

    def __init__(self) -> None:
        me = str(os.getpid())
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        watchdog = os.environ.pop("WATCHDOG_USEC", "")
        watched = os.environ.pop("WATCHDOG_PID", me) == me and watchdog.isdecimal()
        self.watchdog_seconds = int(watchdog) / 1e6 if watched else 0
        passed = os.environ.pop("LISTEN_FDS", "0") != "0"
        mine = os.environ.pop("LISTEN_PID", "") == me
        self.listener = _FIRST_PASSED_DESCRIPTOR if passed and mine else None
        self.was_ready = False
        if self.listener is not None:
            with suppress(OSError):
                os.set_inheritable(self.listener, False)
        # Made now, so that the watchdog is fed even when descriptors run out.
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
        """Tell the callers who wait in systemd's socket. A later one starts a new attempt."""
        self.notify(f"STATUS=Cannot start: {printable(str(cause))}")
        if self.listener is None:
            return
        started = time.monotonic()
        with suppress(OSError), socket.socket(fileno=self.listener) as listener:
            while (elapsed := time.monotonic() - started) < _MOST_LINGER_SECONDS:
                listener.settimeout(max(_LEAST_LINGER_SECONDS - elapsed, 0))
                caller, _ = listener.accept()
                with suppress(OSError), caller:
                    caller.settimeout(max(_LEAST_LINGER_SECONDS - elapsed, 0))
                    _refuse(caller, f"the daemon cannot start: {cause}")


def _refuse(caller: socket.socket, detail: str) -> None:
    call_id = None
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        call_id = json.loads(caller.recv(1 << 16).partition(b"\n")[0])["id"]
    # This is the kind that tells `run` and `work` to keep their results and call again.
    data = {"kind": "daemon_unreachable", "detail": detail}
    error = {"code": 1000, "message": f"daemon_unreachable: {detail}", "data": data}
    caller.sendall(json.dumps({"jsonrpc": "2.0", "error": error, "id": call_id}).encode() + b"\n")
