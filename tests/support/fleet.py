"""`minerd work` in a test's folder, with a shell script as its agent."""

import os
import shutil
import signal
import sys
from pathlib import Path

from tests.support.daemon import REPO
from tests.support.waiting import TIMEOUT, text_of, until

UNTIL_TOLD = (
    'echo $$ > "pid$MINERD_ISSUE"; '
    # It also ends when the test's folder goes, so that a failed test leaves nothing running.
    'while [ -e "pid$MINERD_ISSUE" ] && [ ! -e finish ]; do sleep 0.02; done'
)


def fill(daemon, count, first=1):
    numbers = range(first, first + count)
    daemon.call(
        "queue.add", items=[{"repoFullName": REPO, "identifier": f"issue:{n}"} for n in numbers]
    )


def story(daemon, issue):
    return daemon.call("show", repoFullName=REPO, identifier=f"issue:{issue}")


def results(daemon, issue):
    return [attempt["result"] for attempt in story(daemon, issue)["attempts"]]


def log_of(daemon, issue):
    return Path(story(daemon, issue)["attempts"][-1]["log"])


def agent_pid(daemon, issue):
    """Waits for an `UNTIL_TOLD` agent to start."""
    return int(text_of(daemon.root / f"pid{issue}"))


def fleets(daemon):
    return daemon.call("status")["fleets"]


def needs(daemon):
    return {need["kind"]: need for need in daemon.call("status")["needsYou"]}


def install(daemon, name, script):
    """Put a shell script first on the PATH of all that the test starts."""
    (daemon.root / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (daemon.root / "bin" / name).chmod(0o755)


def install_agent(daemon, program, plan, folder="."):
    """Install a fake of an agent's program, and a `gh` that is logged in.

    The plan finds its folder in `$FAKE_AGENT`. A sandbox can read the folder `lib`.
    """
    folder = (daemon.root / folder).resolve()
    folder.mkdir(exist_ok=True)
    fake = shutil.copy(Path(__file__).with_name("fake_agent.py"), folder)
    (folder / "plan.sh").write_text(plan)
    install(daemon, program, f'FAKE_AGENT={folder} exec {sys.executable} -IS {fake} {program} "$@"')
    install(daemon, "gh", "echo test-token")


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


class Work:
    def __init__(self, daemon, script, *flags, **options):
        """With `--agent` among the flags there is no script."""
        command = ("--", "sh", "-c", script) if script else ()
        self._output = daemon.root / f"work-{os.urandom(4).hex()}.out"
        with open(self._output, "w") as output:
            self.process = daemon.spawn(
                *("minerd", "work", *flags, *command),
                **{"stdout": output, "stderr": output, **options},
            )

    @property
    def output(self):
        return self._output.read_text()

    def await_line(self, text, count=1):
        until(lambda: self.output.count(text) >= count)

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def finished(self):
        assert self.process.wait(TIMEOUT * 3) == 0, self.output
        return self.output

    def stop(self):
        self.process.terminate()
        return self.finished()
