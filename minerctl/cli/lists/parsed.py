"""The result of reading a list: its items and its warnings."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Any

from minerctl.cli.lists.cells import Issue

_LINES_NAMED = 10


class Unreadable(Exception):
    def __init__(self, line: int, why: object) -> None:
        super().__init__(f"line {line}: {why}")


@contextmanager
def at_line(line: int) -> Iterator[None]:
    """Turn a `ValueError` into an `Unreadable` that names this line."""
    try:
        yield
    except ValueError as error:
        raise Unreadable(line, error) from None


class LeftOut(Enum):
    """Why a line gave no item. A list in which every line is left out is refused."""

    NEEDS_REPO = "a line that begins #N is a comment; give --repo OWNER/REPO to read it as an issue"
    PULL = "left out, as a pull request is not an issue"
    NO_ISSUE = "left out, as no issue is named there"
    OUTSIDE = "left out, though it may name an issue: it is not one of the list's rows or tasks"


class ParsedList:
    def __init__(self, repo: str | None) -> None:
        self.repo = repo
        self.items: list[dict[str, Any]] = []
        self._warnings: dict[LeftOut | str, dict[int, None]] = {}

    def add(self, line: int, issue: Issue, priority: float | None = None) -> None:
        if issue.is_pull:
            return self.warn(line, LeftOut.PULL)
        repo = issue.repo or self.repo
        if repo is None:
            raise Unreadable(line, f"#{issue.number} has no repository; give --repo OWNER/REPO")
        item: dict[str, Any] = {"repoFullName": repo, "identifier": f"issue:{issue.number}"}
        self.items.append(item if priority is None else {**item, "priority": priority})

    def warn(self, line: int, what: LeftOut | str) -> None:
        self._warnings.setdefault(what, {})[line] = None

    def check_not_empty(self) -> None:
        for why in LeftOut:
            if why in self._warnings and not self.items:
                raise Unreadable(
                    min(self._warnings[why]), f"{why.value}. The list has nothing else"
                )

    @property
    def warnings(self) -> list[str]:
        """Return one message for each kind of warning, naming all of its lines."""
        return [
            f"{_line_names(list(lines))}: {what.value if isinstance(what, LeftOut) else what}"
            for what, lines in self._warnings.items()
        ]


def _line_names(lines: list[int]) -> str:
    named = ", ".join(f"line {line}" for line in lines[:_LINES_NAMED])
    return named + (f" and {len(lines) - _LINES_NAMED} more" if lines[_LINES_NAMED:] else "")
