"""Running an agent's program, in its last session if that can be resumed."""

import glob
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from minerctl.supervision.signals import signal_name
from minerctl.wire import Json
from minerd.endings import EndCause
from minerd.fleet.adapter import Adapter, Launch, Usage
from minerd.fleet.context import Context, log
from minerd.fleet.messages import Obstacle, Progress
from minerd.fleet.program import Program, shell_code
from minerd.fleet.transcript import LINE_BYTES, Transcript

LINGER_SECONDS = 60.0
"""A program that has reported its final result, and is then silent for this long, is stopped."""
_LIMITS = {
    "issue": (EndCause.ISSUE_COST, "--max-issue-cost"),
    "budget": (EndCause.BUDGET, "--max-cost"),
    None: (EndCause.FAILED, "the budget in its own flags"),
}


class AgentRun:
    def __init__(self, context: Context, adapter: type[Adapter], prompt: str) -> None:
        self._context = context
        self._options = context.options
        self._adapter = adapter
        self._prompt = prompt

    def run(self, session: Json | None) -> int:
        context = self._context
        if session:
            context.say(f"resuming the session {session['id']}")
            code, reader = self._run_once(session)
            if context.has_succeeded(code) or reader.has_worked or reader.obstacle:
                return code
            context.say("the session could not be resumed, so the agent starts afresh")
        code, reader = self._run_once(None)
        if session and code != 0 and not reader.has_worked:
            # The model is probably down, so the old session is still the one to resume.
            context.tell(self._resumable(replace(context.progress, session_id=session["id"])))
        return code

    def _run_once(self, session: Json | None) -> tuple[int, Adapter]:
        context, options, reader = self._context, self._options, self._adapter()
        transcript = Transcript(reader, session and session["usage"])
        allowance, is_sandboxed = context.taken["allowanceUsd"], options.sandbox is not None
        launch = Launch(options.argv, session["id"] if session else None, is_sandboxed, allowance)
        command = context.command(reader.command(launch), reader.model_variables)
        command = command._replace(variables={**reader.default_variables, **command.variables})
        with Program(command, self._prompt, is_agent=True) as program:
            code = self._follow(program, transcript)
            if reader.session_usage == Usage() and (
                files := reader.session_files(command.variables)
            ):
                transcript.read_saved(_last_lines(files))
            context.tell(self._explained(transcript.added_to(context.progress), reader, code))
        return shell_code(code), reader

    def _follow(self, program: Program, transcript: Transcript) -> int | None:
        """Write the transcript, and return the exit code, or None if a stop has got no answer."""
        context, reader = self._context, transcript.adapter
        # The result must stand before `--max-silence` takes the same silence for a hang.
        patience = min(LINGER_SECONDS, (self._options.max_silence or math.inf) / 2)

        def read(output: bytes) -> None:
            log(transcript.feed(output, time.time()).encode(errors="replace"))
            context.tell(self._resumable(transcript.added_to(context.progress)))
            program.gives_up_at = time.monotonic() + patience if reader.has_finished else math.inf

        code = program.wait(read)
        if code is None and not program.was_stopped:
            context.say("the agent has given its result but has not exited, so it is stopped")
            code = int(reader.error is not None)
        log(transcript.finish(shell_code(code), time.time()).encode(errors="replace"))
        return code

    def _resumable(self, progress: Progress) -> Progress:
        return replace(progress, resume_command=self._context.resume_command(progress.session_id))

    def _explained(self, progress: Progress, reader: Adapter, code: int | None) -> Progress:
        """Add what the program cannot know to its own account of a failure."""
        options, progress = self._options, self._resumable(progress)
        cause = progress.obstacle and progress.obstacle.cause
        if code is not None and code < 0:
            progress.error = f"killed by {signal_name(-code)}"
        elif cause is EndCause.ISSUE_COST:
            cause, limit = _LIMITS[self._context.taken["allowanceSetBy"]]
            progress.error = f"the agent was stopped for reaching {limit}: {progress.error}"
            progress.obstacle = Obstacle(cause)
        elif cause is EndCause.LOGIN and options.sandbox:
            login = options.sandbox.login_line(reader.login_command)
            progress.obstacle = Obstacle(cause, remedy=f"{login}, then minerctl resume")
        elif code and options.sandbox and not (progress.error or reader.session_id):
            progress.error = self._context.with_hint(f"{reader.program} did not start")
        return progress


def _last_lines(pattern: str) -> Iterator[bytes]:
    """Read the ends of these files. An agent may have put a link or a pipe in the place of one."""
    for path in glob.glob(pattern):
        with suppress(OSError):
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                start = max(os.fstat(descriptor).st_size - LINE_BYTES, 0)
                yield from os.pread(descriptor, LINE_BYTES, start).splitlines()
            finally:
                os.close(descriptor)
