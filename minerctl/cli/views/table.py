"""Tables for people: fitted to a terminal, whole in a pipe, and safe to print either way."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from unicodedata import combining, east_asian_width

from minerctl.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minerctl.wire import Json

_COLOURS = {
    **dict.fromkeys(("success", "ready", "active", "ok", "ready to merge"), "32"),
    **dict.fromkeys(("failure", "needs-work", "parked", "FAIL", "failed", "timed_out"), "31"),
    **dict.fromkeys(("pending", "in_progress", "delayed", "held", "warn", "running"), "33"),
    **dict.fromkeys(("merged", "closed", "done", "released", "expired", "pr"), "2"),
}
_NARROWEST = 6
_GAP = 2


class Drawn(str):
    """A line that is safe already, and may hold colours. Any other is escaped as it is printed."""


class Piece(Drawn):
    """Part of a stream: it is printed at once, and no line break is added."""


class Hint(str):
    """A line for a person: it goes to stderr, and only if that is a terminal."""


def terminal_size() -> os.terminal_size | None:
    if not sys.stdout.isatty():
        return None
    columns, lines = os.get_terminal_size()
    wanted = os.environ.get("COLUMNS", "")
    return os.terminal_size((int(wanted) if wanted.isdecimal() else columns or 80, lines or 24))


def _paint(text: str, code: str | None) -> str:
    wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{code}m{text}\x1b[0m" if code and wanted and sys.stdout.isatty() else text


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text)


def wrapped(line: str, indent: str) -> list[str]:
    """For prose, which ends in its point or its remedy and so must not be clipped."""
    size, line = terminal_size(), printable(line)
    if size is None or _width(line) <= size.columns:
        return [line]
    from textwrap import wrap

    return wrap(
        line, size.columns, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def clip(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    text = text[:width]
    while text and _width(text) >= width:
        text = text[:-1]
    return text + ("…" if "utf" in sys.stdout.encoding.lower() else "~")


class Table:
    """Takes its rows a page at a time. The heading comes with the first.

    A heading that ends in `?` marks a column that is left out before any other is cut.
    """

    def __init__(self, *headings: str) -> None:
        self._headings = headings
        self._widths: list[int] = []
        self._kept: list[int] = []

    def lines(self, rows: Iterable[Sequence[object]]) -> list[str]:
        cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
        if not cells:
            return []
        first = not self._widths
        if first:
            cells.insert(0, [heading.rstrip("?") for heading in self._headings])
        widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
        self._widths = list(map(max, widths, self._widths or widths))
        size = terminal_size()
        if size is None:
            return [Drawn(_plain(row, self._widths)) for row in cells]
        # Chosen once, so that later pages stay under the heading.
        kept = self._kept = self._kept or self._columns_for(size.columns)
        widths = _fitted([self._widths[column] for column in kept], size.columns)
        return [
            Drawn(_drawn([row[column] for column in kept], widths, first and n == 0))
            for n, row in enumerate(cells)
        ]

    def _columns_for(self, room: int) -> list[int]:
        kept = dict(enumerate([*self._widths[:-1], min(self._widths[-1], room // 2)]))
        for column, heading in reversed(list(enumerate(self._headings))):
            if heading.endswith("?") and sum(kept.values()) + _GAP * (len(kept) - 1) > room:
                del kept[column]
        return list(kept)


def listing(
    pages: Iterable[list[Json]],
    headings: str,
    row_of: Callable[[Json], Sequence[object]],
    noun: str,
) -> Iterator[str]:
    table, empty = Table(*headings.split()), True
    for page in pages:
        yield from table.lines(map(row_of, page))
        empty = empty and not page
    if empty:
        yield f"no {noun}"


def _fitted(natural: list[int], room: int) -> list[int]:
    """The last column, which is free text, gives way first. Those that cannot fit are dropped."""
    widths = list(natural)
    while (excess := sum(widths) + _GAP * (len(widths) - 1) - room) > 0:
        spare = widths[-1] - max(_NARROWEST, room // 4)
        widest = widths.index(max(widths))
        if spare > 0:
            widths[-1] -= min(excess, spare)
        elif widths[widest] > _NARROWEST:
            widths[widest] -= 1
        elif len(widths) > 1:
            widths.pop()
        else:
            break
    return widths


def _padded(text: str, width: int) -> str:
    return " " * (width - _width(text) + _GAP)


def _plain(row: list[str], widths: list[int]) -> str:
    leading = zip(row[:-1], widths, strict=False)
    return ("".join(cell + _padded(cell, width) for cell, width in leading) + row[-1]).rstrip()


def _drawn(row: list[str], widths: list[int], heading: bool) -> str:
    line = ""
    for cell, width in zip(row, widths, strict=False):
        # A name ends in its number, which is the part to keep.
        text = clip(cell[::-1], width)[::-1] if not line and not heading else clip(cell, width)
        line += _paint(text, "1" if heading else _COLOURS.get(cell)) + _padded(text, width)
    return line.rstrip()
