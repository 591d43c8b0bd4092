"""Fitting sections of rows to the height of a terminal.

Every section gets its few guaranteed rows, in order of importance, before any section gets more.
So neither fifty parked items nor a thousand pull requests push the agents off the screen.
"""

from collections.abc import Sequence

from minerctl.cli.views.table import Table, clip
from minerctl.errors import printable

_UNLIMITED = 10**9


class Section:
    """Rows under headings, followed by summary lines. With no headings, a row is one line."""

    def __init__(
        self,
        rows: Sequence[Sequence[object]],
        headings: Sequence[str] = (),
        *,
        noun: str = "",
        guaranteed: int = 0,
        total: int = 0,
        summary: Sequence[str] = (),
        is_greedy: bool = False,
    ) -> None:
        self.rows = rows
        self.headings = headings
        self.noun = noun
        """What the last line calls the rows that were left out. `{s}` marks a plural's ending."""
        self.guaranteed = guaranteed
        self.total = max(total, len(rows))
        """The daemon sends only the first rows of a long list, and this count of them all."""
        self.summary = summary
        self.is_greedy = is_greedy
        """Whether more of its rows matter more than the blank lines between sections."""
        self.shown = 0

    def whole(self) -> list[str]:
        """Return every row and column, as a pipe gets them."""
        return [*Table(*self.headings).lines(self.rows), *self.summary]

    def height(self) -> int:
        return self.shown + bool(self.shown and self.headings) + len(self.summary)

    def grow(self, to: int, room: int) -> int:
        """Show up to `to` rows, as far as `room` lines allow. Return the room that is left."""
        before, heading = self.height(), bool(self.headings and not self.shown)
        self.shown = max(self.shown, min(to, len(self.rows), self.shown + room - heading))
        return room - (self.height() - before)

    def table(self, rows: Sequence[Sequence[object]]) -> list[str]:
        """Draw these rows, leaving out any column that is empty in all of them."""
        used = [
            index
            for index, _ in enumerate(self.headings)
            if any(row[index] not in ("", None) for row in rows)
        ]
        table = Table(*(self.headings[index] for index in used))
        return table.lines([row[index] for index in used] for row in rows) if used else []

    def lines(self, columns: int) -> list[str]:
        rows = self.rows[: self.shown]
        plain = [] if self.headings else [str(text) for (text,) in rows]
        return self.table(rows) + [
            clip(printable(line), columns) for line in (*plain, *self.summary)
        ]


def _fit(sections: list[Section], room: int) -> bool:
    """Decide how many rows each section shows. Return whether blank lines fit between them."""
    room -= sum(section.height() for section in sections)
    for section in sections:
        room = section.grow(min(1, section.guaranteed), room)
    for section in sections:
        room = section.grow(section.guaranteed, room)
    for section in sections:
        room = section.grow(_UNLIMITED, room) if section.is_greedy else room
    spaced = room >= len(sections) - 1
    room -= (len(sections) - 1) * spaced
    for section in sections:
        room = section.grow(_UNLIMITED, room)
    return spaced


def _left_out(sections: list[Section], all_would_help: bool) -> str:
    counts = [
        f"{count} {section.noun.format(s='s' * (count != 1))}"
        for section in sections
        if (count := section.total - section.shown)
    ]
    remedy = "--all shows more" if all_would_help else "see `queue list` and `claim list`"
    return f"not shown: {', '.join(counts)}; {remedy}" if counts else ""


def draw(sections: list[Section], columns: int, room: int | None, shows_all: bool) -> list[str]:
    """Return at most `room` lines. If rows were left out, the last line counts them."""
    room = _UNLIMITED if room is None else max(room, 1)
    sections = [section for section in sections if section.rows or section.summary]
    spaced = _fit(sections, room)
    if _left_out(sections, all_would_help=True):  # The line that says so needs room too.
        for section in sections:
            section.shown = 0
        spaced = _fit(sections, room - 1)
    drawn = [lines for section in sections if (lines := section.lines(columns))]
    lines = [line for block in drawn for line in [""] * spaced + block][spaced:]
    if note := _left_out(sections, room < _UNLIMITED and not shows_all):
        return [*lines[: room - 1], clip(note, columns)]
    return lines[:room]
