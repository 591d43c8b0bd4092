"""A table's rows as issues: CSV, TSV, and what `gh` prints."""

import re

from minerctl import refs
from minerctl.cli.lists import cells, columns, plain
from minerctl.cli.lists.cells import Form, Issue
from minerctl.cli.lists.columns import Layout, Row
from minerctl.cli.lists.parsed import LeftOut, ParsedList, at_line

_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:[,.'\s][0-9]{3})+")
_SHEET_ERROR = re.compile(r"#N/A|#[A-Z/0]+[!?]")
_FOOTER = re.compile(r"(?:grand |sub)?total\b|sum\b", re.IGNORECASE)


def read(rows: list[Row], parsed: ParsedList) -> None:
    index = columns.find_header(rows)
    header = None if index is None else rows[index]
    if index is None:
        index = _first_row(rows)
    for row in rows[:index]:
        text = " ".join(row.cells).strip()
        if not plain.is_comment(text) and (cells.mentions_issue(text) or cells.issue_in(text)):
            parsed.warn(row.line, LeftOut.OUTSIDE)
    rows = [row for row in rows[index:] if header is None or row.cells != header.cells]
    uncommented = [row for row in rows if not _is_comment(row)] or rows
    if not rows:
        return
    if header is not None:
        layout = columns.named_layout(header, uncommented, parsed)
    else:
        layout = columns.gh_layout(uncommented[0]) or columns.guessed_layout(uncommented, parsed)
    for row in rows:
        with at_line(row.line):
            _read_row(row, layout, parsed)


def _is_comment(row: Row) -> bool:
    return plain.is_comment(row.cell(0)) and not _SHEET_ERROR.fullmatch(row.cell(0))


def _first_row(rows: list[Row]) -> int:
    """Return the index of the first data row of a table that has captions but no header."""
    for index, row in enumerate(rows):
        text = " ".join(row.cells).strip()
        if any(row.cells[1:]) or cells.mentions_issue(text) or plain.try_split(text) or "/" in text:
            return index
    return 0


def _read_row(row: Row, layout: Layout, parsed: ParsedList) -> None:
    text = next(filter(None, map(row.cell, layout.issues)), "")
    is_first = text == row.cell(0)
    # A title may begin with #, so the row is a comment only if its issue is not elsewhere.
    if _is_comment(row) and (is_first or not cells.issue_in(text)):
        return
    if not text or (_FOOTER.match(row.cell(0)) and (is_first or not cells.issue_in(text))):
        if any(cells.form_of(cell) > Form.BARE for cell in row.cells):
            raise ValueError(f"its issue is not in column {layout.issues[0] + 1}; move it there")
        return parsed.warn(row.line, LeftOut.NO_ISSUE)
    if layout.width is not None and any(row.cells[layout.width :]):
        raise ValueError("it has more cells than the header; quote any that holds the separator")
    issue = cells.parse_issue(_ungrouped(text))
    if issue.repo is None and row.cell(layout.repo):
        issue = issue._replace(repo=cells.parse_repo(row.cell(layout.repo)))
    if is_first and issue.form == Form.MARKED and not (issue.repo or parsed.repo):
        return parsed.warn(row.line, LeftOut.NEEDS_REPO)
    _check_alternatives(row, layout, issue)
    if columns.key(row.cell(layout.kind)) in ("pr", "pullrequest"):
        issue = issue._replace(is_pull=True)
    priority = priority_of(row.line, row.cell(layout.priority), parsed)
    add(row.line, issue, priority, row.cell(layout.state), parsed)


def _ungrouped(text: str) -> str:
    """Remove thousands separators, as in `1,234`. `1.000` may mean 1, so it is left to fail."""
    is_grouped = _GROUPED.fullmatch(text) and not text.endswith((".000", ",000"))
    return re.sub(r"\D", "", text) if is_grouped else text


def _check_alternatives(row: Row, layout: Layout, issue: Issue) -> None:
    for text in map(row.cell, layout.alternatives):
        other = cells.issue_in(text)
        if other is None or other.form < min(issue.form, Form.MARKED):
            continue
        if other.number != issue.number or other.repo not in (None, issue.repo):
            raise ValueError(
                f"it is ambiguous whether #{issue.number} or {refs.quoted(text)} is meant; put "
                "each issue on its own line, under a header row with one column named `issue`"
            )


def priority_of(line: int, cell: str, parsed: ParsedList) -> float | None:
    text, mark, comment = cell.partition(" #")
    if cells.only_issues(mark + comment, Form.MARKED):
        raise ValueError(f"{refs.quoted(cell)} is ambiguous; put each issue on its own line")
    if _GROUPED.fullmatch(text):
        parsed.warn(line, "the point in the priority is read as a decimal point")
    if cells.is_numeric(text) or _GROUPED.match(text) or refs.looks_like_number(text):
        return cells.parse_priority(text)
    if text:  # A project's priorities are often names, such as P1 or High.
        parsed.warn(line, "the priority is not a number, so the default is used")
    return None


def add(line: int, issue: Issue, priority: float | None, state: str, parsed: ParsedList) -> None:
    if state.lower() in ("closed", "done") and not issue.is_pull:
        parsed.warn(line, "queued, though the list calls it closed or done")
    parsed.add(line, issue, priority)
