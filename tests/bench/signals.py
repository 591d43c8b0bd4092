"""Two fleets under random signals and forced releases: python -m tests.bench.signals [COUNT]

Each agent's whole process tree holds a lock on its issue's file, so the kernel is the judge of
overlap. With --uncovered, fleets are killed together with their supervisors, and it finds some.
"""

import argparse
import json
import os
import random
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from signal import SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SIGUSR1

from minerctl import MinerdError
from minerctl.supervision import processes
from tests.bench.systems import unstarted
from tests.support.fleet import Work, fill, story
from tests.support.waiting import until

AGENT = """
exec 9>> "lock$MINERD_ISSUE"
flock -n -E 99 9
case $? in 0) ;; 99) echo "$MINERD_ISSUE" >> overlaps; exit 1;; *) exit 1;; esac
(setsid sleep 3 &)
sh -c 'trap "sleep 0.2; exit" TERM; sleep 3 & wait' &
sleep 0.4 || exit
echo "$MINERD_ISSUE $MINERD_ATTEMPT" >> finished
"""
SIGNALS = {
    "agent": (30, (SIGTERM, SIGKILL, SIGINT, SIGHUP, SIGSTOP)),
    "child": (40, (SIGTERM, SIGKILL, SIGINT, SIGHUP, SIGSTOP)),
    "supervisor": (10, (SIGTERM, SIGINT, SIGHUP, SIGUSR1)),
    "work": (14, (SIGTERM, SIGKILL, SIGINT, SIGHUP, SIGSTOP)),
    "daemon": (6, (SIGTERM, SIGKILL, SIGSTOP)),
}
UNFINISHED = 8
"""No more than there are slots, so that an item that comes back is taken again at once."""


class Storm:
    def __init__(self, daemon, seed):
        self.daemon = daemon.start(MINERD_MAX_FAILURES=1_000_000)
        self.random = random.Random(seed)
        self.fleets = []
        self.items = 0
        self.sent = Counter()
        self.forced = 0

    def keep_going(self, adding):
        """Restart what has ended, cancel the delays, and return the unfinished items."""
        daemon = self.daemon
        if daemon.process.poll() is not None:
            daemon.start()
        self.fleets = [work for work in self.fleets if work.process.poll() is None]
        while len(self.fleets) < 2:
            self.fleets.append(Work(daemon, AGENT, "--jobs=4", "--rest=0.01", "--max-time=1.5"))
        for entry in daemon.entries(status="delayed"):
            with suppress(MinerdError):
                daemon.on("queue.requeue", entry["identifier"])
        unfinished = daemon.entries(status="queued") + daemon.entries(status="in_progress")
        if adding and len(unfinished) < UNFINISHED:
            self.items += 1
            fill(daemon, 1, first=self.items)
            with suppress(MinerdError):  # What a finished agent left would show here.
                daemon.on("queue.requeue", max(self.items - UNFINISHED, 1))
        return unfinished

    def processes(self):
        fleets = [work.process.pid for work in self.fleets]
        found = {kind: [] for kind in SIGNALS} | {"work": fleets}
        found["daemon"].append(self.daemon.process.pid)
        for pid in processes.with_descendants(processes.children(os.getpid())):
            with suppress(OSError):
                name = Path(f"/proc/{pid}/comm").read_text().strip()
                if name in ("sh", "sleep", "flock"):
                    found["agent" if name == "sh" and os.getpgid(pid) == pid else "child"] += [pid]
                elif (
                    pid not in fleets + found["daemon"] and Path(f"/proc/{pid}/cmdline").read_text()
                ):
                    found["supervisor" if os.getsid(pid) == pid else "agent"] += [pid]
        return found

    def send_signal(self, uncovered):
        (kind,) = self.random.choices(list(SIGNALS), [weight for weight, _ in SIGNALS.values()])
        number, found = self.random.choice(SIGNALS[kind][1]), self.processes()
        if not found[kind]:
            return
        pid = self.random.choice(found[kind])
        victims = [pid]
        if uncovered and (kind, number) == ("work", SIGKILL):
            victims += processes.children(pid)
        self.sent[kind] += processes.send(victims, number)
        if number == SIGSTOP and kind in ("work", "daemon"):
            time.sleep(self.random.uniform(0, 0.7))
            processes.send([pid], SIGCONT)
        elif kind == "daemon":
            self.daemon.process.wait()
            time.sleep(self.random.uniform(0, 0.5))

    def force(self):
        if running := self.daemon.entries(status="in_progress"):
            issue = int(self.random.choice(running)["identifier"].removeprefix("issue:"))
            with suppress(MinerdError):
                method = self.random.choice(("queue.release", "claim.release"))
                self.daemon.on(method, issue, force=True)
                self.forced += 1

    def lines(self, name):
        path = self.daemon.root / name
        return path.read_text().splitlines() if path.exists() else []

    def figures(self):
        finished, results, lost = set(self.lines("finished")), Counter(), 0
        for issue in range(1, self.items + 1):
            history = story(self.daemon, issue)
            results.update(attempt["result"] for attempt in history["attempts"])
            did_finish = f"{issue} {history['entry']['attempts']}" in finished
            lost += not (did_finish and history["entry"]["status"] == "done")
        return {
            "signals": self.sent,
            "forcedReleases": self.forced,
            "items": self.items,
            "attempts": results,
            "overlaps": len(self.lines("overlaps")),
            "lost": lost,
        }


def main(count, seed, uncovered):
    processes.adopt_orphans()
    with unstarted() as daemon:
        storm = Storm(daemon, seed)
        try:
            while storm.sent.total() < count:
                storm.keep_going(adding=True)
                time.sleep(storm.random.uniform(0, 0.12))
                if storm.random.random() < 0.15:
                    storm.force()
                storm.send_signal(uncovered)
            with suppress(AssertionError):  # What is unfinished then counts as lost.
                until(lambda: not (storm.keep_going(adding=False) or storm.keep_going(False)), 90)
            print(json.dumps(storm.figures()))
            for output in (daemon.root / "log", *daemon.root.glob("work-*.out")):
                text = output.read_text()
                # A Ctrl-C while Python itself is starting gives a traceback too.
                assert "Traceback" not in text or "KeyboardInterrupt" in text, text
                assert "supervisor failed" not in text, text
        finally:
            processes.send(processes.with_descendants(processes.children(os.getpid())), SIGKILL)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.bench.signals", description=__doc__)
    parser.add_argument("count", type=int, nargs="?", default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--uncovered", action="store_true")
    main(**vars(parser.parse_args()))
