"""Telling whether a process is still the one that took a lease.

A process is known by its boot, pid and start time, so a reused pid is somebody else.
"""

from functools import cache

from minerctl import MinerdError, paths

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
    state, threads, started = fields[0], int(fields[17]), int(fields[19])
    if state in (b"Z", b"X") and threads <= 1:
        return None
    return f"{_boot_id()}/{pid}/{started}"


def any_alive(identities: str) -> bool:
    """Whether one of these space-separated processes still runs."""
    try:
        return any(identify(int(one.split("/")[1])) == one for one in identities.split())
    except OSError:
        return True  # Being out of descriptors, say, is no proof that it died.


def _namespace_depth(pid: int | str) -> int | None:
    try:
        with open(f"/proc/{pid}/status", "rb") as file:
            return next((len(line.split()) for line in file if line.startswith(b"NSpid:")), 0)
    except (FileNotFoundError, ProcessLookupError):
        return None


def bind(pids: list[int], peer_pid: int, namespace: str | None) -> str:
    """The identities of the pids that a caller named, if they mean the same to us."""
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
