"""The runner: the process that prepares an attempt, and then runs its command.

It is the supervisor's child, so the time limit and a stop apply to the preparations too. It becomes
a plain command, but stays as the parent of an agent's program, to write that one's transcript.
"""

import os
import select
import signal
import subprocess
import time
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from minerctl.errors import MinerdError
from minerctl.supervision.child import execute
from minerctl.supervision.lease import TRANSIENT_ERRORS
from minerctl.supervision.signals import Signals, signal_name
from minerctl.wire import Connection, Json, credentials
from minerd.fleet import prompt
from minerd.fleet.adapter import Adapter, notice
from minerd.fleet.breaker import LONGEST_WAIT
from minerd.fleet.messages import Channel, Obstacle, ObstacleKind, Progress, item_of, one_line
from minerd.fleet.options import Options, WorkspaceOptions
from minerd.fleet.transcript import Transcript
from minerd.fleet.workspaces.git import GitError
from minerd.fleet.workspaces.mirror import FetchFailed, Mirror, PullBranch
from minerd.fleet.workspaces.workspace import Workspace
from minerd.tasks.backoff import backoff

_RETRY_SECONDS = 1
_LAST_WORDS_SECONDS = 3
_PIPE_BYTES = 1 << 16


class _NotLaunched(Exception):
    def __init__(self, error: str, exit_code: int = 1, obstacle: Obstacle | None = None) -> None:
        self.error, self.exit_code, self.obstacle = one_line(error, 1000), exit_code, obstacle


def _log(text: str) -> None:
    with open(1, "w", encoding="utf-8", errors="replace", closefd=False) as log:
        log.write(text)


def _as_file(text: str) -> int:
    """Unlike a pipe, a file lets a command read its prompt late, or never."""
    descriptor = os.memfd_create("prompt")
    os.pwrite(descriptor, text.encode(errors="replace"), 0)
    return descriptor


class Runner:
    def __init__(self, options: Options, taken: Json, supervisor: Channel) -> None:
        """`taken` is the daemon's reply to the take."""
        self._options = options
        self._taken = taken
        self._supervisor = supervisor
        self._item = item_of(taken["entry"])
        self._progress = Progress()
        self._session: Json | None = taken["session"]
        self._is_stopping = False
        if self._session and self._session["failed"] and not taken["prNumber"]:
            self._session = None  # A plain retry should not repeat the reasoning that failed.

    def run(self) -> int:
        """Return the exit code, unless this process becomes the command."""
        options = self._options
        try:
            brief = "" if options.instructions is None else self._fetch_brief()
            notes = self._enter_workspace(options.workspaces) if options.workspaces else []
        except _NotLaunched as failure:
            _log(notice(f"minerd: {failure.error}"))
            error, obstacle = failure.error, failure.obstacle
            self._tell(replace(self._progress, error=error, summary=error, obstacle=obstacle))
            return failure.exit_code
        self._tell(replace(self._progress, is_launched=True))
        if options.instructions is not None:
            text = prompt.compose(options.instructions, notes, brief)
            if options.adapter:
                return self._run_agent(options.adapter, text)
            os.dup2(_as_file(text), 0)
        return execute(options.argv)

    def _tell(self, progress: Progress) -> None:
        before, self._progress = self._progress, progress
        self._supervisor.send(progress)
        if (before.workspace, before.session_id) != (progress.workspace, progress.session_id):
            # The supervisor reports these at the end, but `show` should have them from now on.
            with suppress(MinerdError), closing(Connection(self._options.socket, 1)) as daemon:
                known = {"workspace": progress.workspace, "sessionId": progress.session_id}
                daemon.call("attempt.report", credentials(self._taken["entry"]) | known)

    def _call(self, method: str, **params: object) -> Json:
        """Call the daemon about our item, waiting for it if it is away."""
        while True:
            with suppress(*TRANSIENT_ERRORS), closing(Connection(self._options.socket)) as daemon:
                return daemon.call(method, self._item | params)
            time.sleep(_RETRY_SECONDS)

    def _delay(self) -> float:
        """How long the item waits after an obstacle that does not rest the fleet."""
        return backoff(self._taken["attempt"], first=self._options.rest, longest=LONGEST_WAIT)

    def _fetch_brief(self) -> str:
        try:
            return str(self._call("brief", strict=True)["text"])
        except MinerdError as error:
            obstacle = Obstacle(ObstacleKind.NO_BRIEF)
            if error.data.get("lasting"):
                obstacle = Obstacle(ObstacleKind.ISOLATED, self._delay())
            raise _NotLaunched(f"no brief: {error.detail}", os.EX_TEMPFAIL, obstacle) from None

    def _enter_workspace(self, options: WorkspaceOptions) -> list[str]:
        """Make the workspace ready, move into it, and return what the agent must know of it."""
        taken, repo = self._taken, self._item["repoFullName"]
        workspace = Workspace.of(options.root, self._item)
        mirror = Mirror(workspace.path.parent, self._item, options.clone_url)
        pull = PullBranch(taken["branch"], taken["headRepo"]) if taken["branch"] else None
        finished = sum(pr["state"] in ("merged", "closed") for pr in self._call("show")["prs"])
        try:
            workspace.lock()
            if workspace.starts_over(pull, finished):
                self._session = None
            notes = workspace.prepare(mirror, pull, finished)
        except GitError as error:
            # A repository that has been fetched before will probably answer again.
            is_transient = isinstance(error, FetchFailed) and mirror.was_ever_fetched
            obstacle = Obstacle(ObstacleKind.ISOLATED, self._delay() if is_transient else None)
            raise _NotLaunched(f"cannot check out {repo}: {error}", obstacle=obstacle) from None
        except OSError as error:
            raise _NotLaunched(f"cannot make a workspace: {error}") from None
        os.chdir(workspace.path)
        os.environ["PWD"] = str(workspace.path)
        self._tell(replace(self._progress, workspace=str(workspace.path)))
        if options.setup and not workspace.is_set_up:
            if code := subprocess.call(options.setup, shell=True):
                raise _NotLaunched("the setup command failed", code if code > 0 else 128 - code)
            workspace.mark_set_up()
            _log(notice("minerd: the setup is done"))
        _log("".join(notice(f"minerd: {note}") for note in notes))
        return notes

    def _run_agent(self, adapter: type[Adapter], text: str) -> int:
        signals = Signals({signal.SIGCHLD, signal.SIGTERM})
        run = partial(self._run_once, adapter, text, signals)
        if self._session:
            _log(notice(f"minerd: resuming the session {self._session['id']}"))
            code, reader = run(self._session)
            has_failed = code != 0 or reader.error is not None
            if not has_failed or reader.has_worked or reader.obstacle or self._is_stopping:
                return code
            _log(notice("minerd: the session could not be resumed, so the agent starts afresh"))
        code, reader = run(None)
        if self._session and code != 0 and not reader.has_worked:
            # The model is probably down, so the old session is still the one to resume.
            self._tell(replace(self._progress, session_id=self._session["id"]))
        return code

    def _run_once(
        self, adapter: type[Adapter], text: str, signals: Signals, session: Json | None
    ) -> tuple[int, Adapter]:
        transcript = Transcript(adapter(), session and session["usage"])
        agent = subprocess.Popen(
            adapter.command(self._options.argv, session["id"] if session else None),
            stdin=_as_file(text),
            stdout=subprocess.PIPE,
            preexec_fn=signals.unblock,
        )
        self._copy_output(agent, transcript, signals)
        code = -signal.SIGTERM if agent.returncode is None else agent.returncode
        _log(transcript.finish(code, time.time()))
        progress = transcript.progress(self._progress.workspace)
        if code < 0:
            progress.error = f"killed by {signal_name(-code)}"
        self._tell(progress)
        return 128 - code if code < 0 else code, transcript.adapter

    def _copy_output(
        self, agent: "subprocess.Popen[bytes]", transcript: Transcript, signals: Signals
    ) -> None:
        """Read until the agent has exited, although a process that it left may keep the pipe open.

        A stop reaches the agent as a Ctrl-C, after which Claude Code still reports its cost.
        """
        assert agent.stdout is not None
        pipe, deadline = agent.stdout.fileno(), None
        sources = [pipe, signals.descriptor]
        while deadline is None or time.monotonic() < deadline:
            has_exited = agent.poll() is not None
            if has_exited and deadline is None:
                deadline = time.monotonic() + _LAST_WORDS_SECONDS
            timeout = 0 if has_exited else deadline and max(deadline - time.monotonic(), 0)
            readable, _, _ = select.select(sources, [], [], timeout)
            if any(received.number == signal.SIGTERM for received in signals.read()):
                self._is_stopping, deadline = True, time.monotonic() + _LAST_WORDS_SECONDS
                agent.send_signal(signal.SIGINT)
            if pipe in readable and (output := os.read(pipe, _PIPE_BYTES)):
                _log(transcript.feed(output, time.time()))
                self._tell(transcript.progress(self._progress.workspace))
            elif has_exited:
                return
            elif pipe in readable:
                sources.remove(pipe)
