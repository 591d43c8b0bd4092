"""The text that the fleet writes on GitHub. An agent's words in it are shown, and never act."""

import re
from textwrap import indent

from minerd.fleet.messages import one_line

_TITLE_CHARACTERS = 200
_NO_MESSAGE = "The agent left no message."
_ZERO_WIDTH_SPACE = "\u200b"
_ACTS = re.compile(
    r"""(?<=@)(?=\w)                                      # a mention
    | (?:(?<=\#) | (?<=GH-) | (?<=/issues/) | (?<=/pull/))(?=\d)  # what a closing keyword needs
    | (?<![^\r\n])(?=[ \t]*/)                             # /agent, or another bot's command
    | (?<=&)(?=\#|\w+;)                                   # an entity, which could spell those
    | (?<=<)(?=[!?/a-z])                                  # HTML, which could hide our own lines
    """,
    re.VERBOSE | re.IGNORECASE,
)


def _inert(text: str) -> str:
    return _ACTS.sub(_ZERO_WIDTH_SPACE, text)


def title(subject: str) -> str:
    return one_line(_inert(subject), _TITLE_CHARACTERS) or "An agent's changes"


def hidden(marker: str) -> str:
    """This line shows that a text is the agent's, and which attempt has posted it."""
    return f"<!-- minerd:{marker} -->"


def comment(message: str | None, marker: str) -> str:
    text = _inert(message or _NO_MESSAGE)
    if "```" in text or "~~~" in text:
        # The end of a quotation closes any code fence that the message has left open.
        text = indent(text, "> ", lambda _: True)
    return f"{text}\n\n_Written by an agent._\n\n{hidden(marker)}"


def description(message: str | None, marker: str, issue: int | None) -> str:
    return comment(message, marker) + (f"\n\nCloses #{issue}" if issue else "")
