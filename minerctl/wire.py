"""The connection to the daemon: JSON-RPC calls over its socket, each with a deadline."""

import _socket  # Importing `socket` would add a tenth to the start-up time.
import json
import time
from collections.abc import Iterator, Mapping

from minerctl import __version__, paths
from minerctl.errors import InvalidParams, MinerdError, error_of

TYPE_CHECKING = False  # Importing `typing` would slow every command down.
if TYPE_CHECKING:
    from typing import Any

Json = dict[str, "Any"]

STOP_WAIT = 20.0
"""How long `stop` waits for an agent to exit, so that a person who takes over works alone."""
DEFAULT_TIMEOUT = 30.0
MAX_LINE_BYTES = 1024 * 1024
_METHOD_NOT_FOUND = -32601
_UNKNOWN_OUTCOME = "if the call was a write, its outcome is unknown: look before you repeat it"


class Connection:
    """Connects on first use, and again after the daemon restarts. It is not thread-safe."""

    def __init__(self, path: str, timeout: float = DEFAULT_TIMEOUT) -> None:
        self.path = path
        self.timeout = timeout
        self._socket: _socket.socket | None = None
        self._allowed_seconds = 0.0
        self._deadline = 0.0

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def call(self, method: str, params: Json) -> Json:
        self.send(method, params)
        return self.receive(method)

    def send(self, method: str, params: Json) -> int:
        """Send a request, and return a descriptor that becomes readable with its reply."""
        if params.get("pid") is not None:
            params = {"pidNamespace": paths.pid_namespace(), **params}
        wait = params.get("waitSeconds")
        wait = min(max(wait, 0), 1e9) if isinstance(wait, int | float) else 0
        self._allowed_seconds = self.timeout + wait
        self._deadline = time.monotonic() + self._allowed_seconds
        request = _encode(method, params)
        try:
            return self._write(request).fileno()
        except BaseException as error:
            raise self._abandon(error) from None

    def receive(self, method: str) -> Json:
        """Return the result of the request that `send` sent, or raise its error."""
        try:
            reply = self._read()
        except BaseException as error:
            raise self._abandon(error) from None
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

    def _abandon(self, error: BaseException) -> BaseException:
        """Hang up, so that no later call reads this one's reply. Return the error to raise."""
        self.close()
        if isinstance(error, TimeoutError):
            detail = f"no reply from {self.path} within {self._allowed_seconds:g}s"
            return error_of("timeout", f"{detail}; {_UNKNOWN_OUTCOME}")
        if isinstance(error, OSError):
            detail = f"the daemon at {self.path} went away before it replied"
            return error_of("daemon_unreachable", f"{detail}; {_UNKNOWN_OUTCOME}")
        return error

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
            except PermissionError as error:
                raise error_of(
                    "daemon_unreachable",
                    f"something forbids connecting to {self.path} ({error.strerror}); allow that "
                    "socket in your sandbox, or run as the user who owns it",
                ) from None
            except OSError as error:
                raise error_of(
                    "daemon_unreachable",
                    f"no daemon answers at {self.path} ({error.strerror or error}); "
                    "start it with `minerd` or `systemctl --user start minerd`",
                ) from None

    def _write(self, request: bytes) -> _socket.socket:
        # A request that could not be written whole was not run, so it is safe to send again.
        for last_try in (False, True):
            sock = self._socket or self._connect()
            sock.settimeout(self._remaining())
            try:
                sock.sendall(request, _socket.MSG_NOSIGNAL)
                break
            except ConnectionError:
                if not last_try:  # After the last try, the daemon may have left an error to read.
                    self.close()
        return sock

    def _read(self) -> Json:
        sock = self._socket
        assert sock is not None
        chunks = [b""]
        while not chunks[-1].endswith(b"\n"):
            sock.settimeout(self._remaining())
            chunks.append(sock.recv(1 << 18))
            if not chunks[-1]:
                raise ConnectionResetError
        try:
            reply = json.loads(b"".join(chunks))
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


def credentials(record: Mapping[str, object]) -> Json:
    """Return the parameters that name a claim or an entry, and prove that we hold its lease."""
    keys = ("repoFullName", "apiBaseUrl", "issueNumber", "identifier", "token")
    return {key: record[key] for key in keys if record.get(key) is not None}


def join_status(pages: Iterator[Json]) -> Json:
    """Join the pages of `status` into what one unlimited reply would hold."""
    status: Json = {}
    rows: list[Json] = []
    repos: dict[str, Json] = {}
    for page in pages:
        # A repository's `prs` repeats its rows. Sharing them halves the memory.
        for repo in page.pop("runPortfolio"):
            repos.setdefault(repo["repoFullName"].lower(), {**repo, "prs": []})
        for row in page["rows"]:
            repos[row["repoFullName"].lower()]["prs"].append(row)
        rows += page["rows"]
        status = status or page
    portfolio = [{**repo, "prCount": len(repo["prs"])} for _, repo in sorted(repos.items())]
    return {**status, "rows": rows, "runPortfolio": portfolio, "cursor": None, "more": False}


def version_note(daemon: str) -> str | None:
    """Return advice for the user if the daemon's version is not ours."""
    if daemon == __version__:
        return None
    return (
        f"the daemon is version {daemon} and minerctl is {__version__}; install the same version "
        "of both, and restart the daemon (`systemctl --user restart minerd`)"
    )


def _encode(method: str, params: Json) -> bytes:
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    try:
        line = json.dumps(request, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeEncodeError:
        raise error_of("invalid_params", "a value is not valid UTF-8; re-encode it") from None
    except ValueError:
        raise error_of("invalid_params", "JSON has no NaN or Infinity; use a number") from None
    if len(line) > MAX_LINE_BYTES:
        raise error_of("limit_exceeded", "a request line is limited to 1 MiB; send less at once")
    return line + b"\n"
