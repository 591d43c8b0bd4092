"""What a fleet's processes tell each other: a runner its supervisor, and a supervisor the fleet."""

import pickle
import socket
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from minerctl.errors import MinerdError
from minerctl.supervision.lease import Ending
from minerctl.wire import Json

_MESSAGE_BYTES = 1 << 17


class ObstacleKind(StrEnum):
    USAGE_LIMIT = "usage_limit"
    LOGIN = "login"
    """The agent's login or its credit is gone."""
    NO_BRIEF = "no_brief"
    """GitHub cannot be asked for the issue's text."""
    ISOLATED = "isolated"
    """This issue or its repository cannot be fetched, which says nothing about the others."""


class Obstacle(NamedTuple):
    """Something that kept an agent from its work."""

    kind: ObstacleKind
    seconds: float | None = None
    """How long it is expected to last, if that is known."""


@dataclass
class Progress:
    """What is known of an attempt so far. A runner sends it again with each piece of output."""

    is_launched: bool = False
    """Whether the preparations are over, and the command itself has been started."""
    is_retrying: bool = False
    """Whether the agent's latest event only said that it is trying its model again."""
    workspace: str | None = None
    session_id: str | None = None
    summary: str | None = None
    usage: Json | None = None
    error: str | None = None
    """Why the attempt failed, whatever its exit code."""
    denials: str | None = None
    obstacle: Obstacle | None = None

    def details(self) -> Json:
        """The parameters of `attempt.report`."""
        return {
            "workspace": self.workspace,
            "sessionId": self.session_id,
            "summary": self.summary,
            "usage": self.usage,
        }


class Started(NamedTuple):
    entry: Json
    log: str


class Bound(NamedTuple):
    """The daemon has named the bound that holds the fleet, or has named none."""

    bound: Json | None


class StillPrinting(NamedTuple):
    """A probe has run for long enough to end the rest, and has just printed something."""


class Ended(NamedTuple):
    """The agent has ended. The fleet answers with the `Ending` to report to the daemon."""

    ending: Ending
    progress: Progress
    log_size: int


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
