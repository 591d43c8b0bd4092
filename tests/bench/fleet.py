"""The cost of `minerd work`: its rate beside pueue's, and its wake-ups while its agents sleep."""

import json
import shutil
import subprocess
import time
from datetime import datetime
from functools import partial

from minerctl.supervision.processes import children
from tests.bench.report import medians, row
from tests.bench.systems import scratch, unstarted
from tests.support.fleet import Work, fill
from tests.support.processes import context_switches
from tests.support.waiting import until

JOBS = 8


def minerd_work(commands):
    """Commands a second, from the start of `minerd work` to its exit."""
    with unstarted() as daemon:
        fill(daemon.start(), commands)
        began = time.perf_counter()
        done = daemon.ok("work", f"--jobs={JOBS}", "--until-empty", "--", "true", program="minerd")
        seconds = time.perf_counter() - began
        assert done["results"] == {"done": commands}
        return commands / seconds


def idle_wakeups(seconds=30):
    """Wake-ups a second of the daemon, the fleet and its supervisors, while every agent sleeps."""
    with unstarted() as daemon:
        fill(daemon.start(), JOBS)
        work = Work(daemon, "exec sleep 3600", f"--jobs={JOBS}")
        try:
            work.await_line("started", JOBS)
            time.sleep(3)  # The work that follows a start is not idling.
            parts = {
                "daemon": [daemon.process.pid],
                "fleet": [work.process.pid],
                "supervisors": children(work.process.pid),
            }

            def counts():
                return {name: sum(map(context_switches, pids)) for name, pids in parts.items()}

            before = counts()
            time.sleep(seconds)
            rates = {name: (count - before[name]) / seconds for name, count in counts().items()}
        finally:
            work.stop()
    return {**rates, "total": sum(rates.values())}


def pueue(commands):
    """The same, from the first task's start to the last one's end, by pueue's own records."""
    with scratch() as folder:
        places = {
            "pueue_directory": str(folder),
            "runtime_directory": str(folder),
            "unix_socket_path": str(folder / "socket"),
        }
        (folder / "pueue.yml").write_text(json.dumps({"shared": places}))
        # pueue saves each task's environment with its state, so a small one is to its advantage.
        options = {"cwd": folder, "env": {"HOME": str(folder), "PATH": "/usr/bin:/bin"}}
        config = ("--config", folder / "pueue.yml")

        def ask(*argv):
            argv = (shutil.which("pueue"), *config, *argv)
            return subprocess.run(argv, check=True, capture_output=True, **options).stdout

        daemon = subprocess.Popen(
            (shutil.which("pueued"), *config), stdout=subprocess.DEVNULL, **options
        )
        try:
            until((folder / "socket").exists)
            ask("parallel", str(JOBS))
            ask("pause")
            for _ in range(commands):
                ask("add", "true")
            ask("start")
            ask("wait", "--quiet")
            tasks = json.loads(ask("status", "--json"))["tasks"].values()
        finally:
            daemon.terminate()
            daemon.wait()
    runs = [task["status"]["Done"] for task in tasks]
    assert [run["result"] for run in runs] == ["Success"] * commands
    times = [datetime.fromisoformat(run[edge]) for run in runs for edge in ("start", "end")]
    return commands / (max(times) - min(times)).total_seconds()


def measure(rounds, commands=500):
    measures = {"minerd": partial(minerd_work, commands)}
    if shutil.which("pueue") and shutil.which("pueued"):
        measures["pueue"] = partial(pueue, commands)
    else:
        print("| Skipped: pueue is not installed | | | |")
    title = f"`minerd work`, {commands} commands that do nothing, {JOBS} at a time, against pueue"
    row(title, "/s", *medians(rounds, **measures))
