"""Finding the state folder and the socket, and identifying the pid namespace."""

import os
import sys

from minerctl.errors import MinerdError

SOCKET_NAME = "minerd.sock"
MAX_SOCKET_PATH_BYTES = 107


def require_linux() -> None:
    """Fail clearly on another system, before a missing module or /proc fails obscurely."""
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


def setting(*names: str) -> str | None:
    """Like `variable`, but return only the value."""
    _, value = variable(*names) or (None, None)
    return value


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def config_home() -> str:
    return absolute(setting("XDG_CONFIG_HOME") or "~/.config")


def state_dir(flag: str | None = None) -> str:
    if flag and flag.strip():
        return absolute(flag)
    found = setting("MINERD_STATE_DIR", "LOOPOVER_MINER_CONFIG_DIR", "GITTENSORY_MINER_CONFIG_DIR")
    return absolute(found) if found else os.path.join(config_home(), "loopover-miner")


def socket_path(flag: str | None = None, state_dir_flag: str | None = None) -> str:
    if flag and flag.strip():
        return absolute(flag)
    found = setting("MINERD_SOCKET")
    return absolute(found) if found else os.path.join(state_dir(state_dir_flag), SOCKET_NAME)


class SocketAddress:
    """An address for `bind` or `connect` that works even if the socket's path is too long."""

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
    """Return a name that two processes share only if a pid means the same process to both."""
    try:
        return f"{boot_id()}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        return "unknown"
