"""One item's workspace, driven as a runner and a sweeper drive it."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

from minerd.fleet.workspaces.mirror import Mirror
from minerd.fleet.workspaces.workspace import Workspace
from tests.support.daemon import REPO
from tests.support.origin import git

RESTORE = "git restore --overlay --source=refs/minerd/snapshot ."
"""The command that the docs give, to be run in a folder under `.removed`."""


class Attempts:
    """Each call takes the lock on a new `Workspace`, as another process would."""

    def __init__(self, root, origin, identifier="issue:1", url="https://api.github.com", **flags):
        """`origin` may be a server too. The flags are `daemon`, `sandboxed`, `base` and `fork`."""
        self._item = {"repoFullName": REPO, "apiBaseUrl": url, "identifier": identifier}
        self._root, self._template = str(root / "workspaces"), origin.template
        self.path = Workspace.of(self._root, self._item).path
        self._daemon = str(flags.pop("daemon", ""))
        self._sandboxed = flags.pop("sandboxed", False)
        self._flags = flags

    @contextmanager
    def locked(self):
        workspace = Workspace.of(self._root, self._item, self._daemon)
        workspace.lock()
        try:
            yield workspace
        finally:
            workspace.unlock()

    def ask(self, method, *arguments):
        with self.locked() as workspace:
            return getattr(workspace, method)(*arguments)

    def prepare(self, pull=None, finished_prs=0):
        self.mirror = Mirror(self.path.parent, self._item, self._template, **self._flags)
        with self.locked() as workspace:
            return " ".join(workspace.prepare(self.mirror, pull, finished_prs, self._sandboxed))

    def set_up(self, script):
        with self.locked() as workspace, workspace.setting_up(script) as notes:
            self.shell(script)
        return " ".join(notes)

    def remove(self, *published):
        return self.ask("remove", published)

    def restore(self):
        """Bring back the workspace that was removed last, and return its folder."""
        kept = max(self.path.parent.glob(f".removed/{self.path.name}.*"))
        subprocess.run(RESTORE, shell=True, cwd=kept, check=True)
        return kept

    def shell(self, script):
        done = subprocess.run(["sh", "-ec", script], cwd=self.path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    @property
    def place(self):
        return git(self.path, "branch", "--show-current"), git(self.path, "rev-parse", "HEAD")


def killed_at(step, root, action):
    """Run `action` in a process that is killed in its Nth git command. Return whether it was.

    The command is run first, and the kill also leaves what one in the middle of it would have.
    """
    real, counter = shutil.which("git", path=os.defpath), root / "steps"
    counter.write_text("")
    (root / "bin/git").write_text(f"""#!/bin/sh
        echo >> {counter}; {real} "$@"; code=$?
        [ "$(wc -l < {counter})" -lt {step} ] && exit $code
        [ -d .git ] && touch .git/index.lock .git/HEAD.lock .git/config.lock .git/packed-refs.lock
        kill -KILL 0""")
    (root / "bin/git").chmod(0o755)
    if (pid := os.fork()) == 0:
        try:
            os.setsid()
            action()
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    (root / "bin/git").unlink()
    assert code in (0, -signal.SIGKILL)
    return code != 0
