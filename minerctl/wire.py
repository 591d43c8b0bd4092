"""One connection to the daemon: a request out, its reply back, within a deadline."""

from __future__ import annotations

import _socket  # `socket` adds nothing we need, and a tenth to the start-up time.
import time

from minerctl import __version__, paths, quickjson
from minerctl.errors import InvalidParams, MinerdError, error_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    Json = dict[str, Any]

DEFAULT_TIMEOUT = 30.0
MAX_LINE_BYTES = 1024 * 1024
_METHOD_NOT_FOUND = -32601
_UNKNOWN_OUTCOME = "if the call was a write, its outcome is unknown: look before you repeat it"


class Connection:
    """Connects on first use, and again after the daemon restarts. Not for several threads."""

    def __init__(self, path: str, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.path = path
        self.timeout = timeout
        self._socket: _socket.socket | None = None
        self._deadline = 0.0

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def call(self, method: str, params: Json) -> Json:
        if params.get("pid") is not None:
            params = {"pidNamespace": paths.pid_namespace(), **params}
        wait = params.get("waitSeconds")
        allowed = self.timeout + (min(max(wait, 0), 1e9) if isinstance(wait, int | float) else 0)
        self._deadline = time.monotonic() + allowed
        request = _encode(method, params)
        try:
            reply = self._receive(self._send(request))
        except BaseException as error:
            # A late reply must not be taken for the answer to the next call.
            self.close()
            if isinstance(error, TimeoutError):
                detail = f"no reply from {self.path} within {allowed:g}s; {_UNKNOWN_OUTCOME}"
                raise error_of("timeout", detail) from None
            if isinstance(error, OSError):
                detail = f"the daemon at {self.path} went away before it replied"
                raise error_of("daemon_unreachable", f"{detail}; {_UNKNOWN_OUTCOME}") from None
            raise
        if "error" in reply:
            raise self._error(method, reply["error"])
        result: Json = reply["result"]
        return result

    def pages(self, method: str, params: Json) -> Iterator[Json]:
        """Every page of a list method, from `params["after"]` to the end."""
        while True:
            page = self.call(method, params)
            yield page
            if not page.get("more"):
                return
            params = {**params, "after": page["cursor"]}

    def version(self) -> str:
        return str(self.call("ping", {}).get("version"))

    def _remaining(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return left

    def _connect(self) -> _socket.socket:
        self._socket = sock = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        while True:
            sock.settimeout(self._remaining())
            try:
                with paths.SocketAddress(self.path) as address:
                    sock.connect(address)
                return sock
            except BlockingIOError:  # The daemon's backlog is full.
                time.sleep(0.01)
            except OSError as error:
                raise error_of(
                    "daemon_unreachable",
                    f"no daemon answers at {self.path} ({error.strerror or error}); "
                    "start it with `minerd` or `systemctl --user start minerd`",
                ) from None

    def _send(self, request: bytes) -> _socket.socket:
        # A request that could not be written whole was not run, so it is safe to send again.
        for last_try in (False, True):
            sock = self._socket or self._connect()
            sock.settimeout(self._remaining())
            try:
                sock.sendall(request, _socket.MSG_NOSIGNAL)
                break
            except ConnectionError:
                if not last_try:  # On the last, the daemon may have left its reason to be read.
                    self.close()
        return sock

    def _receive(self, sock: _socket.socket) -> Json:
        chunks = [b""]
        while not chunks[-1].endswith(b"\n"):
            sock.settimeout(self._remaining())
            chunks.append(sock.recv(1 << 18))
            if not chunks[-1]:
                raise ConnectionResetError
        try:
            reply = quickjson.loads(b"".join(chunks))
        except ValueError:
            reply = None
        if isinstance(reply, dict) and isinstance(reply.get("error", reply.get("result")), dict):
            return reply
        raise error_of(
            "daemon_unreachable", f"what answers at {self.path} is not minerd; check the path"
        )

    def _error(self, method: str, reply: Json) -> MinerdError:
        data = reply["data"] if isinstance(reply.get("data"), dict) else {}
        kind = data.get("kind", "rpc_error")
        detail = data.get("detail") or str(reply.get("message")).removeprefix(f"{kind}: ")
        error = error_of(kind, detail, data)
        if method == "ping":
            return error
        if reply.get("code") == _METHOD_NOT_FOUND:
            return MinerdError(
                "method_not_found",
                f"the daemon (version {self.version()}) has no method {method!r}, asked for by "
                f"minerctl {__version__}; check the name, and if you have upgraded, restart the "
                "daemon",
            )
        if isinstance(error, InvalidParams) and (note := version_note(self.version())):
            return error_of(kind, f"{detail}. Also, {note}", data)
        return error


def version_note(daemon: str) -> str | None:
    """What to tell a person, if the daemon's version is not ours."""
    if daemon == __version__:
        return None
    return (
        f"the daemon is version {daemon} and minerctl is {__version__}; install the same version "
        "of both, and restart the daemon (`systemctl --user restart minerd`)"
    )


def _encode(method: str, params: Json) -> bytes:
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    try:
        line = quickjson.dumps(request, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeEncodeError:
        raise error_of("invalid_params", "a value is not valid UTF-8; re-encode it") from None
    except ValueError:
        raise error_of("invalid_params", "JSON has no NaN or Infinity; use a number") from None
    if len(line) > MAX_LINE_BYTES:
        raise error_of("limit_exceeded", "a request line is limited to 1 MiB; send less at once")
    return line + b"\n"
