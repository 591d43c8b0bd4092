"""What the steps of one attempt share: the daemon, the log, the progress and the sandbox."""

import os
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from minerctl.errors import LeaseLost, MinerdError
from minerctl.supervision.lease import TRANSIENT_ERRORS
from minerctl.wire import Connection, Json, credentials
from minerd.fleet.adapter import notice
from minerd.fleet.messages import SUMMARY_CHARACTERS, Channel, Progress, Step, item_of, shortened
from minerd.fleet.options import Options
from minerd.fleet.program import Command, Program, shell_code
from minerd.fleet.sandbox import SHARE_HINT, Place

_RETRY_SECONDS = 1
_TAIL_BYTES = 8000
_CANNOT_START = (126, 127)


class Finished(NamedTuple):
    exit_code: int
    tail: str
    """The end of what it printed."""


def log(output: bytes) -> None:
    with open(1, "wb", closefd=False) as file:
        file.write(output)


class Context:
    def __init__(self, options: Options, taken: Json, supervisor: Channel) -> None:
        self.options = options
        self.taken = taken
        self.item = item_of(taken["entry"])
        self.progress = Progress()
        self.place: Place | None = None
        """The workspace, if the attempt's programs run in the sandbox."""
        self._supervisor = supervisor

    def say(self, text: str) -> None:
        log(notice(f"minerd: {text}").encode())

    def begin(self, step: Step) -> None:
        self.tell(replace(self.progress, step=step))

    def tell(self, progress: Progress) -> None:
        before, self.progress = self.progress, progress
        self._supervisor.send(progress)
        if (details := progress.lasting_details()) != before.lasting_details():
            # The supervisor reports these at the end, but it may be killed before that.
            with suppress(MinerdError), closing(Connection(self.options.socket, 1)) as daemon:
                daemon.call("attempt.report", credentials(self.taken["entry"]) | details)

    def has_succeeded(self, exit_code: int) -> bool:
        return not (exit_code or self.progress.error or self.progress.obstacle)

    def ask(self, method: str, params: Json) -> Json:
        """Call the daemon, waiting for it if it is away."""
        while True:
            with suppress(*TRANSIENT_ERRORS), closing(Connection(self.options.socket)) as daemon:
                return daemon.call(method, params)
            time.sleep(_RETRY_SECONDS)

    def call(self, method: str, **params: object) -> Json:
        """Call the daemon about our item."""
        return self.ask(method, self.item | params)

    def report(self, **details: object) -> Json:
        return self.ask("attempt.report", credentials(self.taken["entry"]) | details)

    def holds_lease(self) -> bool:
        try:
            self.ask("queue.renew", credentials(self.taken["entry"]))
        except LeaseLost:
            return False
        return True

    def is_on_daemons_github(self) -> bool:
        """Anybody may queue an item of another host, and that host must not be sent a token."""
        name = {key: self.item[key] for key in ("repoFullName", "identifier")}
        entry = self.ask("show", name)["entry"]
        return bool(entry and entry["apiBaseUrl"] == self.item["apiBaseUrl"])

    def command(self, argv: list[str], prefixes: tuple[str, ...] = ()) -> Command:
        if (sandbox := self.options.sandbox) is None:
            return Command(argv, dict(os.environ))
        # Only the log's path says where a daemon that was named by its socket keeps its stores.
        private = [*sandbox.private, str(Path(self.taken["log"]).parents[2])]
        return sandbox._replace(private=private).command(argv, self.place, prefixes)

    def resume_command(self, session_id: str | None) -> list[str] | None:
        """What a person runs to take over. A sandboxed workspace must be entered in the sandbox."""
        adapter, sandbox = self.options.adapter, self.options.sandbox
        words = [*adapter.resume_command.split(), session_id] if adapter and session_id else None
        return [*sandbox.by_hand(), *(words or ["sh"])] if sandbox else words

    def with_hint(self, why: str) -> str:
        return f"{why}; {SHARE_HINT}" if self.options.sandbox else why

    def run(self, argv: list[str], stdin: str = "") -> Finished:
        """Run a program whose output goes to the log as it is."""
        command, tail = self.command(argv), bytearray()

        def copy(output: bytes) -> None:
            log(output)
            tail.extend(output)
            del tail[:-_TAIL_BYTES]

        with Program(command, stdin) as program:
            code = shell_code(program.wait(copy))
        return Finished(code, tail.decode(errors="replace"))

    def run_plain(self, prompt: str) -> int:
        """Run the user's own command. Its last line stands for an agent's last message."""
        code, tail = self.run(self.options.argv, prompt)
        last_line = "".join(tail.strip().splitlines()[-1:]).strip()
        error = self.with_hint("it could not start a program") if code in _CANNOT_START else None
        summary = shortened(last_line, SUMMARY_CHARACTERS) or None
        self.tell(replace(self.progress, summary=summary, error=error))
        return code
