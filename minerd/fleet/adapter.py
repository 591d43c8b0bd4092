"""What `minerd work --agent` needs to know of an agent's program.

Each module in `minerd.fleet.agents` is named for a program, and has one subclass of `Adapter`. It
does no I/O: it gives a command line, and reads the JSON events that the program prints. It judges a
run by those events alone, and never by what the model or a tool has written inside them.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib import import_module
from pkgutil import iter_modules
from textwrap import indent
from typing import ClassVar, NamedTuple

from minerctl.wire import Json
from minerd.fleet import agents
from minerd.fleet.messages import Obstacle, one_line, shortened

_OUTPUT_CHARACTERS = 2000
_LARGEST_FIGURE = 10**11


class Usage(NamedTuple):
    """`input_tokens` are those that were not cached. A figure that is not known is None."""

    input_tokens: float | None = None
    cached_tokens: float | None = None
    output_tokens: float | None = None
    cost_usd: float | None = None

    @classmethod
    def including_cached(cls, all_input: object, cached: object, output: object) -> "Usage":
        """Read the figures of a program whose count of input includes the cached tokens."""
        total, from_cache = figure(all_input), figure(cached)
        return cls(total and max(total - (from_cache or 0), 0), from_cache, figure(output))


def figure(*values: object) -> float | None:
    """Add up those of the values that are plausible numbers. If there are none, return None."""
    numbers = [
        value
        for value in values
        if isinstance(value, int | float) and 0 <= value <= _LARGEST_FIGURE
    ]
    return sum(numbers) if numbers else None


class Launch(NamedTuple):
    """What decides a program's command line."""

    flags: list[str]
    """The user's further flags."""
    session_id: str | None = None
    is_sandboxed: bool = False
    allowance: float | None = None
    """The dollars that the issue may still cost."""


class Adapter(ABC):
    """An instance reads one run of the program, and holds what it has learnt."""

    program: ClassVar[str]
    permissions: ClassVar[str]
    """A sentence that says what `command` lets the agent do."""
    measures: ClassVar[tuple[str, ...]] = ("tokens",)
    """The figures that it normally reports."""
    login_command: ClassVar[str]
    resume_command: ClassVar[str]
    """The command with which a person resumes a session, without the session's id."""
    model_variables: ClassVar[tuple[str, ...]]
    """The beginnings of the names of the variables by which it reaches its model."""
    key_variable: ClassVar[str | None] = None
    """A variable whose API key pays even if the program is logged in to a subscription."""
    default_variables: ClassVar[Mapping[str, str]] = {}
    """Variables that it is started with, unless the user has set them."""
    expands_at_words: ClassVar[bool] = False
    """Whether it reads the file that an `@word` in its prompt names, unless that is escaped."""
    blanked_git_settings: ClassVar[tuple[str, ...]] = ()
    """The settings of the user's that git lacks in the program's shell."""
    refused_flags: ClassVar[tuple[str, ...]] = ("--minerd", "--a-value-is-missing")
    """These make the program exit once it has parsed the flags before them. The second is for when
    the user's last flag takes the first as its value."""

    def __init__(self) -> None:
        self.session_id: str | None = None
        self.last_message: str | None = None
        self.has_worked = False
        """Whether the model has answered at all."""
        self.is_retrying = False
        self.has_finished = False
        """Whether the latest event was the program's final result."""
        self.api_key: str | None = None
        self.error: str | None = None
        self.obstacle: Obstacle | None = None
        self.denied: list[str] = []
        self.usage = Usage()
        """The figures that cover this run alone."""
        self.session_usage = Usage()
        """The figures that also cover the session's earlier runs."""

    @staticmethod
    @abstractmethod
    def command(launch: Launch) -> list[str]:
        """The command line that reads a prompt from stdin."""

    def session_files(self, variables: Mapping[str, str]) -> str | None:
        """A glob pattern for the files whose events say what a run that was cut short has used."""
        return None

    def read_saved(self, event: Json) -> None:  # noqa: B027
        """Take in one event from such a file."""

    @abstractmethod
    def read(self, event: Json, now: float) -> str | None:
        """Take in one event, and return its text for the transcript, or None if it is unknown."""

    def exited(self, code: int) -> None:  # noqa: B027
        """Take in the exit code, if it says more than the events have."""

    def message(self, text: str) -> str:
        self.last_message, self.has_worked = text, True
        return f"\n{text.strip()}\n"

    def tool_call(self, name: str, arguments: object) -> str:
        self.has_worked = True
        return describe_call(name, arguments) + "\n"

    def retry(self, text: str) -> str:
        self.is_retrying = True
        return notice(text)

    def fail(self, error: str) -> str:
        self.error = error
        return notice(error)


def describe_call(name: str, arguments: object) -> str:
    match arguments:
        case {"command": str(command)}:
            return f"$ {shortened(command, _OUTPUT_CHARACTERS)}"
        case {"file_path": str(subject)} | {"pattern": str(subject)} | str(subject):
            return f"> {name} {one_line(subject)}"
        case dict():
            pairs = " ".join(f"{key}={value}" for key, value in arguments.items())
            return f"> {name} {one_line(pairs)}"
    return f"> {name}"


def tool_output(text: object) -> str:
    if not (isinstance(text, str) and text.strip()):
        return ""
    return indent(shortened(text.rstrip(), _OUTPUT_CHARACTERS), "    ") + "\n"


def notice(text: str) -> str:
    return f"[{one_line(text, _OUTPUT_CHARACTERS)}]\n"


def default_flag(flags: list[str], ours: list[str], *also_set_by: str) -> list[str]:
    """Return our flag and its value, unless the user's flags decide the same thing."""
    given = {flag.partition("=")[0] for flag in flags}
    return [] if given & {ours[0], *also_set_by} else ours


def programs() -> list[str]:
    return [module.name for module in iter_modules(agents.__path__)]


def load(program: str) -> type[Adapter]:
    import_module(f"{agents.__name__}.{program}")
    (adapter,) = (kind for kind in Adapter.__subclasses__() if kind.program == program)
    return adapter
