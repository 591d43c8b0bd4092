"""Other people's text in Markdown, in forms that it cannot break out of."""

import re

from minerctl.errors import printable

_NAME_BYTES = 300
_BACKTICKS = re.compile("`+")
_ENDLESS_BACKTICKS = re.compile("`{17,}")
"""A fence has to be longer than any run inside it, and must not use up the room."""


def size(text: str) -> int:
    return len(text.encode())


def start_of(text: str, room: int) -> str:
    return text.encode()[:room].decode(errors="ignore")


def end_of(text: str, room: int) -> str:
    return text.encode()[-room:].decode(errors="ignore") if room > 0 else ""


def clipped(text: str, room: int) -> str:
    return text if size(text) <= room else start_of(text, room - size("…")) + "…"


def visible(line: str) -> str:
    """With all that could end the line, steer a terminal or hide from a reader spelled out."""
    line = "\t".join(map(printable, line.split("\t")))
    return _ENDLESS_BACKTICKS.sub(lambda run: f"[{len(run[0])} backticks]", line)


def visible_lines(text: str) -> str:
    return "\n".join(map(visible, text.replace("\r\n", "\n").strip("\n").rstrip().split("\n")))


def _longest_run(text: str) -> int:
    return max(map(len, _BACKTICKS.findall(text)), default=0)


def fence_for(text: str) -> str:
    return "`" * max(_longest_run(text) + 1, 3)


def inline(text: str, room: int = _NAME_BYTES) -> str:
    """A name, title or path as a code span. It must not begin a line, where it may be a fence."""
    text = clipped(visible(text[: room + 1]).strip() or "?", room)
    if run := _longest_run(text):
        return f"{'`' * (run + 1)} {text} {'`' * (run + 1)}"
    return f"`{text}`"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
