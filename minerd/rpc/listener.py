"""The listening socket: one that we create, or one that systemd passes to us."""

import errno
import os
import socket
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from minerctl import MinerdError
from minerctl.paths import SocketAddress
from minerd.host.folders import make_folder

_BACKLOG = 2048


def _is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, SocketAddress(str(path)) as address:
        probe.setblocking(False)
        return probe.connect_ex(address) not in (errno.ECONNREFUSED, errno.ENOENT)


def _remove_stale_socket(path: Path) -> None:
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        return
    if not stat.S_ISSOCK(mode):
        raise MinerdError(
            "socket_error", f"{path} exists and is not a socket; move it, or set MINERD_SOCKET"
        )
    if _is_listening(path):
        raise MinerdError(
            "already_running",
            f"something is already listening at {path}; stop it, or set MINERD_SOCKET",
        )
    path.unlink()


@contextmanager
def listen(path: Path) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            make_folder(path.parent)
            _remove_stale_socket(path)
            # On Linux the file takes this mode when it is bound, so it is never any wider.
            os.fchmod(listener.fileno(), 0o600)
            with SocketAddress(str(path)) as address:
                listener.bind(address)
            listener.listen(_BACKLOG)
            inode = path.stat().st_ino
        except OSError as error:
            raise MinerdError(
                "socket_error",
                f"cannot listen at {path} ({error.strerror}); put that right, or set MINERD_SOCKET",
            ) from None
        try:
            yield listener
        finally:
            with suppress(OSError):
                if path.stat().st_ino == inode:
                    path.unlink()


@contextmanager
def adopt(descriptor: int) -> Iterator[socket.socket]:
    """Use the socket that systemd passed. Its file belongs to systemd, and stays when we stop."""
    with socket.socket(fileno=os.dup(descriptor)) as listener:
        listening = listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        if (
            listener.family != socket.AF_UNIX
            or listener.type != socket.SOCK_STREAM
            or not listening
        ):
            raise MinerdError(
                "socket_error",
                "the socket from systemd is not a listening Unix stream socket; "
                "use ListenStream= with a path, and Accept=no",
            )
        with suppress(OSError, ValueError):
            os.chmod(listener.getsockname(), 0o600)
        yield listener
