"""Which column of a table holds what: by its name, by the order `gh` prints, or by its content."""

import re
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from minerctl.cli.lists import cells
from minerctl.cli.lists.cells import Form
from minerctl.cli.lists.parsed import ParsedList, Unreadable

MAX_COLUMNS = 200
"""Columns beyond this many are not looked at."""


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class Role(Enum):
    """What a column holds, going by its name. An ID may number the issue or only the row."""

    ISSUE = auto()
    ID = auto()
    REPO = auto()
    PRIORITY = auto()
    STATE = auto()
    KIND = auto()
    TEXT = auto()


class Evidence(IntEnum):
    """How strongly a column's name and cells suggest that it holds the issues."""

    NAME_ALONE = auto()
    ID_COLUMN = auto()
    CELLS_ALONE = auto()
    NAME_AND_CELLS = auto()


class Rank(NamedTuple):
    evidence: Evidence
    form: Form


_NAMES = {
    Role.ISSUE: r"(?:github|gh|html|web)?(?:issues?|ticket)?(?:urls?|links?|refs?|numbers?)?"
    r"|issue(?:#|id|no|nr|num)|nummer|n[uú]m[eé]ro",
    Role.ID: r"#|id|no|nr|num",
    Role.REPO: r"repo(?:sitory)?(?:name|fullname|namewithowner|url)?|namewithowner",
    Role.PRIORITY: r"prio|priorit\w*|prioridade?",
    Role.STATE: r"state|status",
    Role.KIND: r"kind|type",
    Role.TEXT: r"title|summary|body|description|notes?|labels|assignees|updated|parentissue"
    r"|linkedpullrequests|blockedby|dependson|related",
}
_STATES = ("open", "closed", "merged")
_KINDS = ("issue", "pr", "pullrequest", "draftissue")


@dataclass
class Layout:
    issues: list[int]
    """The issue's column, followed by the columns to try in a row where that one is empty."""
    repo: int | None = None
    priority: int | None = None
    state: int | None = None
    kind: int | None = None
    alternatives: list[int] = field(default_factory=list)
    """These columns could equally hold the issue, so a different issue in one is an error."""
    width: int | None = None
    """If set, a row with more cells is an error: a separator in a cell has shifted its columns."""


def key(name: str) -> str:
    return re.sub(r"[^\w#]|_", "", name.lower())


def role_of(name: str) -> Role | None:
    name = key(name) if len(name) < 50 else ""
    return next(
        (role for role, names in _NAMES.items() if name and re.fullmatch(names, name)), None
    )


def known_names(row: Row) -> int:
    first = row.cell(0)
    is_comment = first.startswith("#") and (first != "#" or not any(row.cells[1:]))
    if is_comment or first[:1].isdigit() or any(map(cells.mentions_issue, row.cells)):
        return 0
    if any(map(cells.issue_in, re.split(r"[\t;,|]", ",".join(row.cells)))):
        return 0  # This is a data row that was split at the wrong separator.
    return sum(role_of(name) is not None for name in row.cells)


def find_header(rows: list[Row]) -> int | None:
    """Return the index of the row above the first issue that has the most known column names."""
    best, most = None, 0
    for index, row in enumerate(rows):
        filled = sum(map(bool, row.cells))
        if max(map(cells.form_of, row.cells)) >= (Form.BARE if filled > 1 else Form.MARKED):
            if best is not None or not _is_caption(row):
                break
        elif (known := known_names(row)) > most and (filled > 1 or _names_issues(row)):
            best, most = index, known
        elif best is None and filled > 1 and not re.search(r"[0-9]|^#", "".join(row.cells)):
            # A row of unknown names is a header if the next row has several cells too.
            best = index if index + 1 < len(rows) and rows[index + 1].cells[1:] else None
    return best


def _is_caption(row: Row) -> bool:
    """Whether this is a caption above the header, such as `Year:,2026`."""
    return row.cell(0).endswith(":")


def _names_issues(row: Row) -> bool:
    return any(role_of(name) in (Role.ISSUE, Role.ID) for name in row.cells)


def gh_layout(row: Row) -> Layout | None:
    """Recognise the piped output of `gh issue list`, `search issues` or `project item-list`."""
    has_kind = key(row.cell(0)) in _KINDS
    if has_kind and row.cell(4).startswith("PVTI_"):
        return Layout([2], repo=3, kind=0)
    for number in (2,) if has_kind else (0, 1):
        if (
            row.cell(number + 1).lower() in _STATES
            and cells.form_of(row.cell(number)) == Form.BARE
            and (number == 0 or cells.repo_in(row.cell(number - 1)))
        ):
            repo, kind = number - 1 if number else None, 0 if has_kind else None
            return Layout([number], repo=repo, state=number + 1, kind=kind)
    return None


def _forms(rows: list[Row], width: int) -> list[list[Form]]:
    """For each column, the forms of those of its cells that could be issues."""
    found: list[list[Form]] = [[] for _ in range(min(width, MAX_COLUMNS))]
    for row in rows:
        for forms, cell in zip(found, row.cells, strict=False):
            if form := cells.form_of(cell):
                forms.append(form)
    return found


def named_layout(header: Row, rows: list[Row], parsed: ParsedList) -> Layout:
    roles = [role_of(name) for name in header.cells]
    ranks: dict[int, Rank] = {}
    for column, forms in enumerate(_forms(rows, len(roles))):
        role, form = roles[column], max(forms, default=Form.NONE)
        if role == Role.ISSUE or (role == Role.ID and form > Form.BARE):
            ranks[column] = Rank(Evidence.NAME_AND_CELLS if forms else Evidence.NAME_ALONE, form)
        elif role is None and form > Form.BARE and len(forms) * 2 >= len(rows):
            ranks[column] = Rank(Evidence.CELLS_ALONE, form)
        elif role == Role.ID and forms:
            ranks[column] = Rank(Evidence.ID_COLUMN, form)
    if not ranks:
        raise Unreadable(header.line, "no column has the issues; name it `url` or `number`")
    issue, *others = sorted(ranks, key=ranks.__getitem__, reverse=True)
    if roles[issue] == Role.ID and rows[1:] and _counts_rows(rows, issue):
        parsed.warn(header.line, "a column that counts 1, 2… is read as the issues' numbers")
    first = {role: column for column, role in reversed(list(enumerate(roles)))}
    repo, priority = first.get(Role.REPO), first.get(Role.PRIORITY)
    last_read = max(issue, repo or 0, priority or 0)
    may_spill = Role.TEXT in roles[last_read:] and Role.TEXT not in roles[:last_read]
    fallbacks = [column for column in others if ranks[column].evidence is Evidence.NAME_AND_CELLS]
    return Layout(
        issues=[issue, *fallbacks],
        repo=repo,
        priority=priority,
        state=first.get(Role.STATE),
        kind=first.get(Role.KIND),
        alternatives=[column for column in others if ranks[column] == ranks[issue]],
        width=None if may_spill else len(roles),
    )


def _counts_rows(rows: list[Row], column: int) -> bool:
    return all(row.cell(column) == str(count) for count, row in enumerate(rows, 1))


def guessed_layout(rows: list[Row], parsed: ParsedList) -> Layout:
    """Lay out a table with no header. The issues are in the column with the highest form."""
    line = rows[0].line
    forms = _forms(rows, max(len(row.cells) for row in rows))
    filled = [[cell for row in rows if (cell := row.cell(index))] for index in range(len(forms))]
    repos = [
        index for index, texts in enumerate(filled) if texts and all(map(cells.repo_in, texts))
    ]

    def rank(column: int) -> tuple[Form, bool, int]:
        return max(forms[column], default=Form.NONE), column - 1 in repos, len(forms[column])

    issue = max(range(len(forms)), key=rank)
    form, follows_repo, _ = rank(issue)
    layout = Layout([issue], repo=issue - 1 if follows_repo else None)
    others = [column for column in range(len(forms)) if column != issue]
    if form == Form.BARE and not follows_repo:
        for column in others:
            if forms[column] and _may_be_numbers(filled[column]):
                raise _needs_header(line, issue, column, "which has the issue's number", "number")
    if form < Form.WHOLE and not follows_repo:
        for column in repos:
            if {text.lower() for text in filled[column]} != {(parsed.repo or "").lower()}:
                raise _needs_header(line, issue, column, "whether they go together", "repo")
    layout.alternatives = [
        column for column in others if max(forms[column], default=Form.NONE) > Form.BARE
    ]
    numeric = [column for column in others if _is_numeric(filled[column], form)]
    extra = [column for column in numeric if not _repeats(rows, column, issue)]
    if extra == [issue + 1, issue + 2]:
        raise _needs_header(line, issue + 1, issue + 2, "which has the priority", "priority")
    if len(extra) == 1 and extra[0] > issue:
        layout.priority = extra[0]
    if extra and (layout.priority != issue + 1 or any(filled[issue + 2 :])):
        taken = "no column" if layout.priority is None else f"column {layout.priority + 1}"
        parsed.warn(line, f"{taken} is read as the priority; a header row can say otherwise")
    return layout


def _is_numeric(texts: list[str], issues: Form) -> bool:
    """Whether a column is mostly numbers.

    Exactly half is enough only beside whole REFs: a bare number may have a title such as `404`.
    """
    count = sum(cells.is_numeric(text.partition(" #")[0]) for text in texts)
    return count * 2 > len(texts) or (0 < count * 2 == len(texts) and issues == Form.WHOLE)


def _may_be_numbers(texts: list[str]) -> bool:
    """Whether these could be issue numbers, allowing for a typing mistake such as `1x`."""
    return all(re.fullmatch(r"[^\s.,]+", text) for text in texts) and all(
        re.search("[0-9]", text) for text in texts
    )


def _repeats(rows: list[Row], column: int, issue_column: int) -> bool:
    """Whether this column only gives the issue's number again."""
    issues = ((row, cells.issue_in(row.cell(issue_column))) for row in rows)
    return all(row.cell(column) == str(issue.number) for row, issue in issues if issue)


def _needs_header(line: int, column: int, other: int, question: str, name: str) -> Unreadable:
    first, second = sorted((column + 1, other + 1))
    return Unreadable(
        line,
        f"of columns {first} and {second}, it is ambiguous {question}; put each issue on its own "
        f"line, under a header row with a column named `{name}`",
    )
