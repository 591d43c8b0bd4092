"""Quoting other people's text in Markdown, in forms that it cannot break out of."""

import re

from minerctl.errors import printable

_NAME_BYTES = 300
_BACKTICKS = re.compile("`+")
_ENDLESS_BACKTICKS = re.compile("`{17,}")
"""Longer runs are replaced, since a fence must be longer than any run inside it."""


def size(text: str) -> int:
    return len(text.encode())


def start_of(text: str, room: int) -> str:
    return text.encode()[:room].decode(errors="ignore")


def end_of(text: str, room: int) -> str:
    return text.encode()[-room:].decode(errors="ignore") if room > 0 else ""


def clipped(text: str, room: int) -> str:
    return text if size(text) <= room else start_of(text, room - size("…")) + "…"


def visible(line: str) -> str:
    """Spell out every character that could end the line, control a terminal or hide text."""
    line = "\t".join(map(printable, line.split("\t")))
    return _ENDLESS_BACKTICKS.sub(lambda run: f"[{len(run[0])} backticks]", line)


def visible_lines(text: str) -> str:
    return "\n".join(map(visible, text.replace("\r\n", "\n").strip("\n").rstrip().split("\n")))


def _longest_run(text: str) -> int:
    return max(map(len, _BACKTICKS.findall(text)), default=0)


def fence_for(text: str) -> str:
    return "`" * max(_longest_run(text) + 1, 3)


def inline(text: str, room: int = _NAME_BYTES) -> str:
    """Make a code span. It must not start a line, where it could be read as a fence."""
    text = clipped(visible(text[: room + 1]).strip() or "?", room)
    if run := _longest_run(text):
        return f"{'`' * (run + 1)} {text} {'`' * (run + 1)}"
    return f"`{text}`"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
