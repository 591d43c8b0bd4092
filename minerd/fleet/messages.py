"""What a fleet's processes tell each other: a runner its supervisor, and a supervisor the fleet."""

import pickle
import socket
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from minerctl.errors import MinerdError
from minerctl.supervision.lease import Ending, Result
from minerctl.wire import Json
from minerd.endings import EndCause, Trouble

SUMMARY_CHARACTERS = 4000
_MESSAGE_BYTES = 1 << 17


class Step(IntEnum):
    """The steps of an attempt, in their order."""

    WORKSPACE = auto()
    BRIEF = auto()
    SETUP = auto()
    CHECKS = auto()
    AGENT = auto()
    VERIFY = auto()
    PUBLISH = auto()


class Obstacle(NamedTuple):
    """What a step has found to stand in the attempt's way."""

    cause: EndCause
    seconds: float | None = None
    """How long it is expected to last, if that is known."""
    remedy: str | None = None


class Blocked(Exception):
    """A step raises this to end the attempt."""

    def __init__(
        self, cause: EndCause, why: str, remedy: str | None = None, exit_code: int = 1
    ) -> None:
        self.obstacle = Obstacle(cause, remedy=remedy)
        self.why, self.exit_code = one_line(why, 1000), exit_code


@dataclass
class Progress:
    """What is known of an attempt so far. A runner sends it again with each piece of output."""

    step: Step = Step.WORKSPACE
    is_retrying: bool = False
    """Whether the agent's latest event only said that it is trying its model again."""
    is_ready: bool = False
    """Whether a verified commit awaits publishing."""
    workspace: str | None = None
    session_id: str | None = None
    resume_command: list[str] | None = None
    measures: tuple[str, ...] | None = None
    """The figures that the program normally reports, once its model has answered."""
    api_key: str | None = None
    """Where the program has found an API key, if it says that one is paying."""
    summary: str | None = None
    usage: Json | None = None
    error: str | None = None
    """Why the attempt did not succeed, whatever its exit code."""
    denials: str | None = None
    obstacle: Obstacle | None = None

    def lasting_details(self) -> Json:
        """The parameters of `attempt.report` that must not wait for the attempt's end."""
        return {
            "workspace": self.workspace,
            "sessionId": self.session_id,
            "resumeCommand": self.resume_command,
            "measures": self.measures,
        }


class Outcome(NamedTuple):
    """What `minerd.fleet.ending` has decided."""

    cause: EndCause
    exit_code: int | None = None
    note: str | None = None
    summary: str | None = None
    seconds: float | None = None
    """How long the cause is expected to last, if that is known."""
    remedy: str | None = None

    @property
    def result(self) -> Result:
        return Result(self.cause.result)

    def details(self) -> Json:
        """The parameters of `attempt.report`."""
        details: Json = {"cause": self.cause, "summary": self.summary}
        if self.cause.trouble is Trouble.REPOSITORY:
            details.update(detail=self.note, remedy=self.remedy)
        return details

    def ending(self, excused_for: float | None) -> Ending:
        return Ending(self.result, self.exit_code, self.note, excused_for)


class Started(NamedTuple):
    entry: Json
    log: str


class Bound(NamedTuple):
    """The daemon has named the bound that holds the fleet, or has named none."""

    bound: Json | None


class StillPrinting(NamedTuple):
    """A probe has run for long enough to end the rest, and has just printed something."""


class Ended(NamedTuple):
    """The attempt has ended. The fleet answers with the `Ending` to report to the daemon."""

    outcome: Outcome
    usage: Json | None
    left_behind: str | None
    log_size: int


class PaidByKey(NamedTuple):
    source: str


class Reported(NamedTuple):
    """The result that the daemon recorded. The agent or a person may have decided it."""

    result: str
    note: str | None
    parked: bool = False


class NothingToTake(NamedTuple):
    detail: str


Message = (
    Progress
    | Started
    | Bound
    | StillPrinting
    | PaidByKey
    | Ended
    | Ending
    | Reported
    | NothingToTake
    | MinerdError
)


class Channel:
    """One end of a socket pair."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end

    @classmethod
    def pair(cls) -> tuple["Channel", "Channel"]:
        first, second = socket.socketpair(type=socket.SOCK_SEQPACKET)
        return cls(first), cls(second)

    def send(self, message: Message) -> None:
        with suppress(OSError):
            self.socket.send(pickle.dumps(message), socket.MSG_NOSIGNAL)

    def receive(self) -> Message | None:
        """Return the next message, or None if the other end has gone or the wait times out."""
        try:
            data = self.socket.recv(_MESSAGE_BYTES)
        # The peer exited with unread input. Its messages are still there.
        except ConnectionResetError:
            return self.receive()
        except OSError:
            return None
        return pickle.loads(data) if data else None


def item_of(entry: Json) -> Json:
    """The parameters that name an entry's item."""
    return {key: entry[key] for key in ("apiBaseUrl", "repoFullName", "identifier")}


def shortened(text: str, length: int) -> str:
    """Keep the start and the end, where a question would be, as text that JSON can carry."""
    if len(text) > length:
        text = f"{text[: length // 2 - 2]} … {text[-(length // 2 - 1) :]}"
    return text.encode(errors="replace").decode()


def one_line(text: str, length: int = 300) -> str:
    return shortened(" ".join(text.split()), length)
