"""Telling whether a process is still the one that took a lease.

A process's identity is `BOOT_ID/PID/START_TIME`, so a process that reuses a pid has another one.
"""

from functools import cache

from minerctl import MinerdError, paths

# These are places in /proc/PID/stat, counted from the field after the command's name.
_STATE, _THREADS, _START_TIME = 0, 17, 19
_boot_id = cache(paths.boot_id)
_own_namespace = cache(paths.pid_namespace)


def identify(pid: int) -> str | None:
    """The identity of a running process; None if there is none, or only a zombie."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            # The name in brackets may itself hold spaces and brackets.
            fields = file.read().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    if fields[_STATE] in (b"Z", b"X") and int(fields[_THREADS]) <= 1:
        return None
    return f"{_boot_id()}/{pid}/{int(fields[_START_TIME])}"


def _pid_in(identity: str) -> int:
    return int(identity.split("/")[1])


def any_alive(identities: str) -> bool:
    """Whether one of these space-separated processes still runs."""
    try:
        return any(identify(_pid_in(identity)) == identity for identity in identities.split())
    except OSError:
        return True  # An error such as running out of descriptors does not prove a death.


def _namespace_depth(pid: int | str) -> int | None:
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            return next((len(line.split()) for line in file if line.startswith(b"NSpid:")), 0)
    except (FileNotFoundError, ProcessLookupError):
        return None


def bind(pids: list[int], peer_pid: int, namespace: str | None) -> str:
    """The space-separated identities of the pids that a caller in our pid namespace has named."""
    if namespace is not None:
        shared = namespace == _own_namespace()
    else:
        shared = _namespace_depth(peer_pid) == _namespace_depth("self")
    if not shared:
        raise MinerdError(
            "invalid_params",
            "pid: the caller is in another pid namespace or on another machine, where the daemon "
            "cannot see its processes; use --ttl and renew, or share the daemon's pid namespace",
        )
    identities = []
    for pid in pids:
        identity = identify(pid)
        if identity is None:
            raise MinerdError(
                "invalid_params",
                f"pid: the daemon sees no running process {pid}; name a live process in the "
                "daemon's pid namespace, or use --ttl and renew",
            )
        identities.append(identity)
    return " ".join(identities)
