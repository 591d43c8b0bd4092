"""Removing the workspaces of issues that have ended.

git can be slow, so this runs in a process of its own, beside the fleet's main loop.
"""

import os
import re
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from minerctl.cli.views.pulls import FINISHED
from minerctl.cli.views.words import item_name
from minerctl.errors import MinerdError
from minerctl.supervision import processes
from minerctl.wire import Connection, Json
from minerd.fleet.workspaces import removed
from minerd.fleet.workspaces.workspace import Workspace

_WAKING_EVENTS = ["queue_done", "queue_removed", "manage_pr_update", "claim_released"]
_LONGEST_WAIT_SECONDS = 60
"""We also sweep this often, since closing an issue whose item is done writes no event."""
_SHORTEST_WAIT_SECONDS = 1
_IDLE_FACTOR = 10
"""After a sweep we sleep this many times as long as it took, to leave the daemon to others."""


def _has_ended(story: Json) -> bool:
    if story["entry"] and story["entry"]["status"] != "done":
        return False
    if (claim := story["claim"]) and claim["status"] == "active" and claim["itemToken"] is None:
        return False  # A person has taken over.
    if story["nextMove"] is None:  # Nothing tracks it, but a person may yet take it over.
        return not story["need"] and all(pr["state"] in FINISHED for pr in story["prs"])
    return bool(story["nextMove"] == "none")


class _Sweeper:
    def __init__(self, root: str, socket: str, say: Callable[[str, str], None]) -> None:
        self._root = root
        self._socket = os.path.realpath(socket)
        self._daemon = Connection(socket, timeout=5)
        self._say = say
        self._kept: set[tuple[Path, int]] = set()
        """The workspaces that could not be removed, each with its number of attempts then."""

    def sweep_and_wait(self) -> None:
        began = time.monotonic()
        with suppress(MinerdError):
            start = self._daemon.call("events.read", {"fromNow": True, "limit": 1})["cursor"]
            self.sweep()
            time.sleep((time.monotonic() - began) * _IDLE_FACTOR)
            wait = {"after": start, "limit": 1, "waitSeconds": _LONGEST_WAIT_SECONDS}
            self._daemon.call("events.read", {"type": _WAKING_EVENTS, **wait})
        time.sleep(_SHORTEST_WAIT_SECONDS)

    def sweep(self) -> None:
        removed.prune(self._root)
        for workspace in Workspace.all_in(self._root):
            try:
                self._remove_if_ended(workspace)
            except OSError as error:
                self._say("kept", f"cannot remove {workspace.path}: {error}")
            finally:
                workspace.unlock()

    def _story_if_ended(self, workspace: Workspace) -> Json | None:
        if workspace.daemon not in ("", self._socket):
            return None
        story = self._daemon.call("show", workspace.item)
        used = [attempt["workspace"] for attempt in story["attempts"]]
        if not workspace.daemon and str(workspace.path) not in used:
            return None  # Release 0.3.0 did not record whose it is, and our daemon does not know.
        is_kept = (workspace.path, len(story["attempts"])) in self._kept
        return story if _has_ended(story) and not is_kept else None

    def _remove_if_ended(self, workspace: Workspace) -> None:
        # A workspace in use is not locked even briefly, since that would turn its users away. We
        # ask again under the lock, so that no attempt can come and go after the daemon's answer.
        if not (self._story_if_ended(workspace) and workspace.lock(wait=False)):
            return
        if (story := self._story_if_ended(workspace)) is None:
            return
        self._kept.add(state := (workspace.path, len(story["attempts"])))
        heads = [str(pr["headSha"]) for pr in story["prs"]]
        work = workspace.remove(head for head in heads if re.fullmatch("[0-9a-f]{40,64}", head))
        if not workspace.path.exists():
            self._kept.remove(state)
        elif work:
            self._say(
                "kept", f"{item_name(workspace.item)} has ended, but {workspace.path} has {work}"
            )


@contextmanager
def sweeping(root: str, socket: str, say: Callable[[str, str], None]) -> Iterator[None]:
    """Sweep in the background meanwhile, and once more at the end."""
    parent, pid = os.getpid(), os.fork()
    sweeper = _Sweeper(root, socket, say)
    if pid == 0:
        try:
            os.setsid()
            processes.signal_when_orphaned(signal.SIGKILL)
            while os.getppid() == parent:
                sweeper.sweep_and_wait()
        finally:
            os._exit(1)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    with suppress(MinerdError):
        sweeper.sweep()
