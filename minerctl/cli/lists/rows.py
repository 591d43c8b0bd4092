"""Whether lines are a table, what separates its cells, and the cells of each row."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

from minerctl.cli.lists import cells, columns, plain
from minerctl.cli.lists.cells import Form
from minerctl.cli.lists.columns import Row
from minerctl.cli.lists.parsed import Unreadable

_ALIGNED = "  "
_SEPARATORS = "\t;,|~^\x1f"
_ONLY_UNDER_A_HEADER = (_ALIGNED, ":", " ")
"""These are common in titles, so they count as separators only under a header."""
_DECLARED = re.compile(r'"?sep=([^"])"?[,;\t]*')
_ALIGNED_CELL = re.compile(r"\S+(?: \S+)*")
_MARKDOWN_RULE = re.compile(r"\| ?:?--")
_SAMPLE = 200


def separator(lines: list[str]) -> str | None:
    """Return the table's separator, or None if the lines are not a table.

    Excel's `sep=` line decides first, then a header, then the separator that finds most issues.
    """
    if declared := _DECLARED.fullmatch(lines[0]):
        return declared[1]
    first = next((index for index, text in enumerate(lines) if text.strip()), 0)
    if columns.gh_layout(Row(first + 1, lines[first].split("\t"))):
        return "\t"
    sample = [""] * first + lines[first : first + _SAMPLE]
    tables = {mark: _sampled(sample, mark) for mark in (*_SEPARATORS, *_ONLY_UNDER_A_HEADER)}
    names = {mark: _names_found(rows, mark) for mark, rows in tables.items()}
    scores = {mark: sum(map(_score, rows)) for mark, rows in tables.items()}
    best = max(tables, key=lambda mark: (names[mark], mark != " ", scores[mark]))
    if names[best]:
        return best
    best = max(_SEPARATORS, key=scores.__getitem__)
    as_lines = {
        number: line
        for number, text in enumerate(sample, 1)
        if (line := plain.try_split(text.strip()))
    }
    line_score = sum(line.issue.form for line in as_lines.values())
    if not scores[best] or scores[best] < line_score:
        return None
    if scores[best] > line_score or best == "\t":
        return best
    if all(line.is_untitled for line in as_lines.values()):
        return None  # The commas are decimal commas in priorities.
    raise Unreadable(
        min(as_lines),
        f"it is ambiguous whether the issue comes first, or after the {best!r}; add a header row",
    )


def begins_with_header(lines: list[str]) -> bool:
    first = next((text for text in lines if text.strip()), "")
    return columns.known_names(Row(1, re.split(f"[{_SEPARATORS}]", first))) > 1


def _sampled(sample: list[str], separator: str) -> list[Row]:
    try:
        return [row for row, _ in _rows(sample, separator) if any(row.cells)]
    except Unreadable:
        return []


def _names_found(rows: list[Row], separator: str) -> int:
    header = columns.find_header(rows)
    names = [] if header is None else [name for name in rows[header].cells if name]
    known = sum(columns.role_of(name) is not None for name in names)
    if separator in _ONLY_UNDER_A_HEADER and (known < 2 or known * 2 < len(names)):
        return 0
    return known


def _score(row: Row) -> float:
    """Score a row as a table's row, on the scale of `Form`, to compare it with a plain line."""
    if len(row.cells) < 2 or plain.is_comment(row.cells[0]):
        return 0
    forms = [cells.form_of(cell) for cell in row.cells]
    if Form.WHOLE in forms:
        return Form.WHOLE + (0.5 if forms[0] else 0)
    if any(form and cells.repo_in(cell) for cell, form in zip(row.cells, forms[1:], strict=False)):
        return Form.WHOLE
    return forms[0] + 0.5 if forms[0] else any(forms)


def split(lines: list[str], separator: str) -> list[Row]:
    if _DECLARED.fullmatch(lines[0]):
        lines = ["", *lines[1:]]
    rows = []
    for row, end in _rows(lines, separator):
        if end > row.line:
            _check_quotes(row.line, lines[row.line - 1 : end], separator)
        # Empty rows and the rule under a header are skipped.
        if any(cell.strip("-:= ") for cell in row.cells):
            rows.append(row)
    return rows


def _check_quotes(line: int, spanned: list[str], separator: str) -> None:
    """Refuse a quoted cell that spans several issues' rows, since its quote must be a stray."""
    issue_columns: set[int] = set()
    for parts in (text.split(separator) for text in spanned):
        here = {index for index, part in enumerate(parts) if parts[1:] and cells.issue_in(part)}
        if here & issue_columns:
            raise Unreadable(line, "a quote opens here and takes in the rows below; close it")
        issue_columns |= here


def _rows(lines: list[str], separator: str) -> Iterator[tuple[Row, int]]:
    """Yield each row with the number of the line on which it ends."""
    if separator == _ALIGNED:
        yield from ((row, row.line) for row in _aligned(lines))
    elif separator == "\t" and _is_unquoted(lines):
        for number, text in enumerate(lines, 1):
            yield Row(number, [cells.unwrapped(cell) for cell in text.split("\t")]), number
    else:
        is_markdown = any(map(_MARKDOWN_RULE.match, lines))
        reader = csv.reader(
            (text + "\n" for text in lines),
            delimiter=separator,
            skipinitialspace=True,
            escapechar="\\" if separator == "|" and is_markdown else None,
        )
        end = 0
        try:
            for record in reader:
                yield Row(end + 1, [cell.strip() for cell in record]), reader.line_num
                end = reader.line_num
        except csv.Error:
            raise Unreadable(end + 1, "a cell is too long; is a quote left open?") from None


def _is_unquoted(lines: list[str]) -> bool:
    """Whether this is TSV from `gh` or `jq`, in which a quote is an ordinary character."""
    filled = [text for text in lines if text.strip() and not plain.is_comment(text)]
    return len({text.count("\t") for text in filled}) == 1 or all(
        columns.gh_layout(Row(0, text.split("\t"))) for text in islice(filled, _SAMPLE)
    )


def _aligned(lines: list[str]) -> Iterator[Row]:
    starts: list[int] = []
    for number, text in enumerate(lines, 1):
        found = list(_ALIGNED_CELL.finditer(text))
        row = Row(number, [cell[0] for cell in found])
        if len(found) < len(starts):  # Some cells are empty, so the others are placed by position.
            row = Row(number, [""] * len(starts))
            for cell in found:
                column = min(
                    range(len(starts)), key=lambda index: abs(starts[index] - cell.start())
                )
                row.cells[column] = f"{row.cells[column]} {cell[0]}".strip()
        elif not starts and columns.known_names(row) > 1:
            starts = [cell.start() for cell in found][: columns.MAX_COLUMNS]
        yield row
