"""Tables for people: fitted to a terminal, whole in a pipe, and safe to print either way."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from unicodedata import combining, east_asian_width

from minerctl.errors import printable
from minerctl.wire import Json

_BOLD, _DIM, _RED, _GREEN, _YELLOW = "1", "2", "31", "32", "33"
_COLOURS = {
    **dict.fromkeys(("success", "ready", "active", "ok", "ready to merge"), _GREEN),
    **dict.fromkeys(("failure", "needs-work", "parked", "FAIL", "failed", "timed_out"), _RED),
    **dict.fromkeys(("follow-up failed", "CI broken", "GitHub"), _RED),
    **dict.fromkeys(("agent unavailable", "fleet resting", "repo unavailable"), _RED),
    **dict.fromkeys(("pending", "in_progress", "delayed", "held", "warn", "running"), _YELLOW),
    **dict.fromkeys(("stalled", "no PR", "PR stuck", "PR closed", "issue changed"), _YELLOW),
    **dict.fromkeys(("merged", "closed", "done", "released", "expired", "pr"), _DIM),
}
_NARROWEST = 6
_GAP = 2


class Escaped(str):
    """A line that is printed as it is, and so may hold colours. Any other line is escaped first."""


class Hint(str):
    """A line for a person: it goes to stderr, and only if that is a terminal."""


class Caveat(Hint):
    """A hint that goes to stderr wherever that leads, since the result would mislead without it."""


class Minor(str):
    """The heading of a column that a narrow terminal drops before it cuts any other column."""


def escaped(line: str) -> str:
    return line if isinstance(line, Escaped) else printable(line)


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        if not isinstance(line, Hint):
            sys.stdout.write(f"{escaped(line)}\n")
        elif isinstance(line, Caveat) or sys.stderr.isatty():
            sys.stdout.flush()
            print(f"({printable(line)})", file=sys.stderr)
    sys.stdout.flush()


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
    return sum(
        0 if combining(char) else 2 if east_asian_width(char) in "WF" else 1 for char in text
    )


def wrapped(line: str, indent: str) -> list[str]:
    """Wrap prose to the terminal. It is never clipped, because its remedy comes at the end."""
    size, line = terminal_size(), printable(line)
    if size is None or _width(line) <= size.columns:
        return [line]
    from textwrap import wrap

    return wrap(
        line, size.columns, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def height(lines: Iterable[str], columns: int) -> int:
    """How many rows of a terminal these lines fill. A table's lines have been fitted already."""
    widths = (1 if isinstance(line, Escaped) else _width(printable(line)) for line in lines)
    return sum(max(-(-width // columns), 1) for width in widths)


def clip(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    text = text[:width]
    while text and _width(text) >= width:
        text = text[:-1]
    return text + ("…" if "utf" in sys.stdout.encoding.lower() else "~")


class Table:
    """A table that takes its rows a page at a time, and prints its headings with the first."""

    def __init__(self, *headings: str) -> None:
        self._headings = headings
        self._widths: list[int] = []
        self._kept: list[int] = []

    def lines(self, rows: Iterable[Sequence[object]]) -> list[str]:
        cells = [["-" if cell is None else printable(str(cell)) for cell in row] for row in rows]
        if not cells:
            return []
        is_first_page = not self._widths
        if is_first_page:
            cells.insert(0, list(self._headings))
        widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
        self._widths = list(map(max, widths, self._widths or widths))
        size = terminal_size()
        if size is None:
            return [Escaped(_plain(row, self._widths)) for row in cells]
        # The columns are chosen once, so that later pages line up with the headings.
        kept = self._kept = self._kept or self._columns_for(size.columns)
        widths = _fitted([self._widths[column] for column in kept], size.columns)
        return [
            Escaped(_drawn([row[column] for column in kept], widths, is_first_page and index == 0))
            for index, row in enumerate(cells)
        ]

    def _columns_for(self, room: int) -> list[int]:
        kept = dict(enumerate([*self._widths[:-1], min(self._widths[-1], room // 2)]))
        for column, heading in reversed(list(enumerate(self._headings))):
            if isinstance(heading, Minor) and sum(kept.values()) + _GAP * (len(kept) - 1) > room:
                del kept[column]
        return list(kept)


def listing(
    pages: Iterable[list[Json]],
    headings: Sequence[str],
    row_of: Callable[[Json], Sequence[object]],
    noun: str,
) -> Iterator[str]:
    table, empty = Table(*headings), True
    for page in pages:
        yield from table.lines(map(row_of, page))
        empty = empty and not page
    if empty:
        yield f"no {noun}"


def _fitted(natural: list[int], room: int) -> list[int]:
    """Shrink the widths to fit: first the last column, then the widest, then drop columns."""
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


def _drawn(row: list[str], widths: list[int], is_heading: bool) -> str:
    line = ""
    for cell, width in zip(row, widths, strict=False):
        # The first column is clipped from the left, since a name ends in its issue's number.
        text = clip(cell[::-1], width)[::-1] if not line and not is_heading else clip(cell, width)
        line += _paint(text, _BOLD if is_heading else _COLOURS.get(cell)) + _padded(text, width)
    return line.rstrip()
