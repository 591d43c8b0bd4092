import os
from pathlib import Path


def _status(pid, key):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))


def memory_mib(pid, key="VmRSS"):
    return _status(pid, key) / 1024


def threads(pid):
    return _status(pid, "Threads")


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def cpu_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def context_switches(pid):
    """How often any of the process's threads has gone to sleep or been preempted."""
    tasks = [f"{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]
    keys = ("voluntary_ctxt_switches", "nonvoluntary_ctxt_switches")
    return sum(_status(task, key) for task in tasks for key in keys)
