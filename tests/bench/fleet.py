"""The cost of `minerd work`: its rate, its wake-ups while its agents sleep, and a workspace."""

import json
import os
import shutil
import subprocess
import time
from datetime import datetime
from functools import partial
from itertools import count
from statistics import median
from unittest import mock

from minerctl.supervision.processes import children
from minerd.fleet.workspaces.git import delete
from minerd.fleet.workspaces.mirror import Mirror
from minerd.fleet.workspaces.workspace import Workspace
from tests.bench import release
from tests.bench.report import interleaved, medians, row, skipped
from tests.bench.systems import scratch, unstarted
from tests.support.daemon import REPO, Daemon
from tests.support.fleet import Work, fill, story
from tests.support.github import Server
from tests.support.origin import Origin, git, serve
from tests.support.processes import context_switches
from tests.support.publishing import COMMIT, Project
from tests.support.waiting import until

JOBS = 8


def minerd_work(commands, source=None):
    """Commands a second, from the start of `minerd work` to its exit."""
    with unstarted() as daemon:
        daemon.env["PYTHONPATH"] = source or daemon.env["PYTHONPATH"]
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
            pids = [daemon.process.pid, work.process.pid, *children(work.process.pid)]
            before = sum(map(context_switches, pids))
            time.sleep(seconds)
            return (sum(map(context_switches, pids)) - before) / seconds
        finally:
            work.stop()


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
        skipped("pueue is not installed")
    title = f"`minerd work`, {commands} commands that do nothing, {JOBS} at a time, against pueue"
    row(title, "/s", *medians(rounds, **measures))
    if source := release.source("0.3.0"):
        released = partial(minerd_work, commands, source)
        rates = medians(rounds, minerd=measures["minerd"], released=released)
        row("The same, against release 0.3.0", "/s", *rates)
    row(f"Wake-ups while {JOBS} agents sleep (once)", "/s", idle_wakeups())


def _megabytes_in(folder):
    """`du` counts a file with several hard links once."""
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) * 1024 / 1e6


def _fill_origin(origin, files, file_bytes):
    for number in range(files):
        (origin.clone / f"{number}.bin").write_bytes(os.urandom(file_bytes))
    git(origin.clone, "add", ".")
    origin.commit("main", {})


def measure_publishing(rounds, files=2000, file_bytes=100_000):
    """A first attempt that commits one line, from its take to its end, in a new workspace."""
    with scratch() as root, Server() as github:
        daemon, numbers = Daemon(root, github.url), count(1)

        def attempt(*flags):
            os.sync()
            fill(daemon, 1, first=(number := next(numbers)))
            project.start(COMMIT, "--until-empty", *flags).finished()
            (attempt,) = story(daemon, number)["attempts"]
            assert attempt["result"] == "done"
            began, ended = (datetime.fromisoformat(attempt[f"{k}At"]) for k in ("started", "ended"))
            return (ended - began).total_seconds()

        try:
            with mock.patch.dict(os.environ, daemon.env, clear=True):
                project = Project(daemon, github)
                _fill_origin(project.origin, files, file_bytes)
            attempt("--workspace")  # The first one makes the mirror.
            ours, bare = partial(attempt, "--sandbox"), partial(attempt, "--workspace")
            seconds = medians(rounds, ours=ours, bare=bare)
            assert len(project.writes.opened) == rounds
        finally:
            daemon.clean_up()
    size = files * file_bytes // 10**6
    row(f"An attempt on {size} MB with `--sandbox`, against `--workspace` alone", " s", *seconds)


def measure_workspace(rounds, files=2000, file_bytes=100_000):
    """All the data is in the latest commit, which is the case that favours a plain clone most."""
    with unstarted() as daemon, mock.patch.dict(os.environ, daemon.env, clear=True):
        root = daemon.root / "workspaces"
        _fill_origin(Origin(daemon.root), files, file_bytes)
        template = serve(daemon).template
        item = {"repoFullName": REPO, "apiBaseUrl": "http://127.0.0.1", "identifier": "issue:1"}
        workspace = Workspace.of(root, item)
        workspace.lock()
        mirror = Mirror(workspace.path.parent, item, template)
        mirror.update(None)

        def cost_of(make):
            os.sync()
            before, began = _megabytes_in(root), time.perf_counter()
            make()
            seconds, added = time.perf_counter() - began, _megabytes_in(root) - before
            assert len(list(workspace.path.glob("*.bin"))) == files
            delete(workspace.path)
            return seconds, added

        runs = interleaved(
            rounds,
            ours=partial(cost_of, lambda: workspace.prepare(mirror, None, 0)),
            clone=partial(cost_of, lambda: git(root, "clone", mirror.url, workspace.path)),
        )
    ours, clone = (map(median, zip(*costs, strict=True)) for costs in runs.values())
    seconds, megabytes = zip(ours, clone, strict=True)
    size = files * file_bytes // 10**6
    row(f"A new workspace of a mirrored {size} MB repository, against `git clone`", " s", *seconds)
    row("The disk that it adds", " MB", *megabytes)
