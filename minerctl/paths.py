"""Where the state folder and the socket are, and which pids mean the same on both ends."""

import os
import sys

from minerctl.errors import MinerdError

SOCKET_NAME = "minerd.sock"
MAX_SOCKET_PATH_BYTES = 107


def require_linux() -> None:
    """Both programs call this first: elsewhere they would fail on an import or a missing /proc."""
    system = sys.platform
    if system != "linux":
        raise MinerdError(
            "unsupported_system",
            f"minerd and minerctl run only on Linux, and this is {system}; "
            "use a Linux machine, a container or WSL 2",
        )


def variable(*names: str) -> tuple[str, str] | None:
    """The name and value of the first of these variables that is set and not blank."""
    for name in names:
        if value := os.environ.get(name, "").strip():
            return name, value
    return None


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def config_home() -> str:
    found = variable("XDG_CONFIG_HOME")
    return absolute(found[1] if found else "~/.config")


def state_dir(flag: str | None = None) -> str:
    if flag and flag.strip():
        return absolute(flag)
    found = variable("MINERD_STATE_DIR", "LOOPOVER_MINER_CONFIG_DIR", "GITTENSORY_MINER_CONFIG_DIR")
    return absolute(found[1]) if found else os.path.join(config_home(), "loopover-miner")


def socket_path(flag: str | None = None, state_dir_flag: str | None = None) -> str:
    if flag and flag.strip():
        return absolute(flag)
    found = variable("MINERD_SOCKET")
    return absolute(found[1]) if found else os.path.join(state_dir(state_dir_flag), SOCKET_NAME)


class SocketAddress:
    """Gives an address for `bind` or `connect`, however deep the socket's folder lies."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._folder: int | None = None

    def __enter__(self) -> str:
        if len(os.fsencode(self._path)) <= MAX_SOCKET_PATH_BYTES:
            return self._path
        folder, name = os.path.split(self._path)
        if len(os.fsencode(name)) > MAX_SOCKET_PATH_BYTES - len("/proc/self/fd/9999999/"):
            raise OSError(
                0,
                f"a socket's path is limited to {MAX_SOCKET_PATH_BYTES} bytes; "
                "set MINERD_SOCKET to a shorter one",
            )
        self._folder = os.open(folder, os.O_PATH | os.O_DIRECTORY)
        return f"/proc/self/fd/{self._folder}/{name}"

    def __exit__(self, *exception: object) -> None:
        if self._folder is not None:
            os.close(self._folder)


def boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def pid_namespace() -> str:
    """Equal in two processes only if a pid means the same process to both."""
    try:
        return f"{boot_id()}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return "unknown"
