"""What needs a person, as text."""

from collections.abc import Sequence
from itertools import accumulate
from textwrap import wrap
from typing import NamedTuple

from minerctl.cli.views.screen import Section
from minerctl.cli.views.table import Minor, Table, clip, wrapped
from minerctl.cli.views.words import age, need, subject_name
from minerctl.errors import printable
from minerctl.wire import Json

_INDENT = "  "
_DETAIL_LINES = 2
_GUARANTEED_LINES = 5


def _name(record: Json) -> str | None:
    return subject_name(record["repoFullName"], record["identifier"])


def _detail(record: Json) -> str:
    return " ".join((record["detail"] or "").split())


def _row(record: Json, text: str) -> tuple[object, ...]:
    return _name(record), need(record["kind"]), age(record["since"]), text


def piped(records: Sequence[Json]) -> list[str]:
    rows = [_row(record, _detail(record)) for record in records]
    return Table("NEEDS YOU", "WHY", "FOR", "DETAIL").lines(rows)


def told(record: Json) -> list[str]:
    """Return the whole of one need, for `show`."""
    lines = wrapped(f"needs you, {need(record['kind'])}: {_detail(record)}", _INDENT)
    lines += wrapped(f"{_INDENT}to do: {record['action']}", _INDENT * 2)
    return [*lines, _INDENT + record["url"]] if record["url"] else lines


def _lines_below(record: Json, columns: int) -> list[str]:
    """Return a need's detail, link and action. Two share a line only if both fit whole."""
    width = max(columns - len(_INDENT), 20)
    lines = wrap(printable(_detail(record)), width, max_lines=_DETAIL_LINES, placeholder=" ...")
    to_do = record.get("action") and f"to do: {record['action']}"
    for text in map(printable, filter(None, (record.get("url"), to_do))):
        if lines and len(joined := f"{lines[-1]}  {text}") <= width:
            lines[-1] = joined
        else:
            lines += wrap(text, width, break_on_hyphens=False)
    return [clip(_INDENT + line, columns) for line in lines]


class _Layout(NamedTuple):
    """How many needs are shown in each form. The forms follow each other in this order."""

    whole: int = 0
    single_lines: int = 0
    folded: int = 0


class NeedsSection(Section):
    """The needs on a terminal, where `grow` counts lines and not rows.

    A need is shown whole if there is room. If there is not, the later ones get a single line each,
    and the mergeable pull requests, which the daemon lists last, share one.
    """

    def __init__(self, records: Sequence[Json], total: int, columns: int) -> None:
        super().__init__(
            [_row(record, record.get("title") or "") for record in records],
            ("NEEDS YOU", "WHY", Minor("FOR"), "ABOUT"),
            noun="needing you",
            guaranteed=_GUARANTEED_LINES,
            total=total,
            is_greedy=True,
        )
        self._records = records
        self._below = [_lines_below(record, columns) for record in records]
        self._heights = [0, *accumulate(1 + len(lines) for lines in self._below)]
        """The height of the first N needs, when they are whole."""
        self._unfoldable = sum(record["kind"] != "pr_can_merge" for record in records)
        self._layout = _Layout()

    def _with_whole(self, whole: int) -> _Layout:
        single_lines = max(self._unfoldable - whole, 0)
        return _Layout(whole, single_lines, len(self._records) - whole - single_lines)

    def _height_of(self, layout: _Layout) -> int:
        return self._heights[layout.whole] + layout.single_lines + bool(layout.folded)

    def _fitted(self, room: int) -> _Layout:
        """Whole needs get half of the room, and more if that hides no other need."""
        layout = self._with_whole(0)
        for candidate in map(self._with_whole, range(1, len(self._heights))):
            if self._heights[candidate.whole] <= room / 2 or self._height_of(candidate) <= room:
                layout = candidate
        if room == 1 and layout.single_lines:
            return _Layout(single_lines=1)
        excess = max(self._height_of(layout) - room, 0)
        return layout._replace(single_lines=layout.single_lines - excess)

    def height(self) -> int:
        return self._height_of(self._layout) + 1 if self.shown else 0

    def grow(self, to: int, room: int) -> int:
        room += self.height()
        if (lines := min(to, room - 1)) > 0:
            self._layout = self._fitted(lines)
            self.shown = sum(self._layout)
        return room - self.height()

    def lines(self, columns: int) -> list[str]:
        if not self.shown:
            return []
        whole, single_lines, folded = self._layout
        rows = list(self.rows[:whole])
        for record in self._records[whole : whole + single_lines]:
            rows.append(
                _row(record, ": ".join(filter(None, (record.get("title"), _detail(record)))))
            )
        heading, *drawn = self.table(rows) or [self.headings[0]]
        lines = [heading]
        for index, line in enumerate(drawn):
            lines += [line, *self._below[index]] if index < whole else [line]
        if folded:
            lines.append(clip(printable(_folded(self._records[-folded:])), columns))
        return lines


def _folded(records: Sequence[Json]) -> str:
    """Name the pull requests, each repository's together."""
    numbers: dict[str, list[str]] = {}
    for record in records:
        number = record.get("prNumber") or record["identifier"].removeprefix("issue:")
        numbers.setdefault(record["repoFullName"], []).append(f"#{number}")
    names = ", ".join(repo + " ".join(listed) for repo, listed in numbers.items())
    return f"{len(records)} ready to merge: {names}"
