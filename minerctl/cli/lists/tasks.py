"""Markdown task lists. The unticked items are read, or every bullet if there are no boxes."""

import re
from collections.abc import Iterator

from minerctl import refs
from minerctl.cli.lists import cells
from minerctl.cli.lists.cells import Form, Issue
from minerctl.cli.lists.parsed import LeftOut, ParsedList, at_line

_ITEM = re.compile(
    r"[\s>]*(?:[-*+\u2022]|[0-9]{1,9}[.)])\s+(?:\[(?P<box>[ xX]?)\](?!\())?(?P<text>.*)"
)
_LINK = re.compile(r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]\(([^()\s]*)\)")
_SET_APART = re.compile(r"(?:[(\[]|[:\u2013\u2014-] )(#[0-9]+)[)\]]?\.?$")
_ISSUE_LABEL = re.compile(r"issue\s+(?=#[0-9])", re.IGNORECASE)
_PUNCTUATION = "()[]<>*_`\"',;:.!?"


def is_markdown(lines: list[str]) -> bool:
    """Whether there is a box outside any quoted cell, or a bullet before any other issue."""
    is_first, is_quoted = True, False
    for text in lines:
        item = _ITEM.match(text)
        if (
            item
            and not is_quoted
            and (item["box"] is not None or (is_first and _is_bullet(item["text"])))
        ):
            return True
        if not text.lstrip().startswith("#") and re.search(r"[,;|\t]|#[0-9]|/[0-9]|^[0-9]", text):
            is_first = False
        if is_quoted or re.search(r'(?:^|[,;|\t])"', text):
            is_quoted ^= text.count('"') % 2 == 1
    return False


def _is_bullet(text: str) -> bool:
    """Whether this is a bullet about an issue, and not a table's row that begins with `-`."""
    later_cells = re.split(r"[,;|\t]", text)[1:]
    is_about_issue = cells.mentions_issue(text) or cells.issue_in(text) is not None
    return is_about_issue and not any(map(cells.issue_in, later_cells))


def read(lines: list[str], parsed: ParsedList) -> None:
    items = {number: item for number, text in _visible_lines(lines) if (item := _ITEM.match(text))}
    has_boxes = any(item["box"] is not None for item in items.values())
    for number, text in enumerate(lines, 1):
        item = items.get(number)
        if item is None or (has_boxes and item["box"] is None):
            if cells.mentions_issue(text) or cells.issue_in(item["text"] if item else text):
                parsed.warn(number, LeftOut.OUTSIDE)
        elif item["box"] not in ("x", "X") and item["text"].strip():
            with at_line(number):
                issue = _issue_of(number, item["text"].strip(), parsed)
            if issue is None:
                parsed.warn(number, LeftOut.NO_ISSUE)
            else:
                parsed.add(number, issue)


def _visible_lines(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines that are outside code blocks and HTML comments."""
    closer = None
    for number, text in enumerate(lines, 1):
        start = text.lstrip()
        if closer is not None:
            closer = None if closer in text else closer
        elif start.startswith(("```", "~~~")) and start[:3] not in start[3:]:
            closer = start[:3]
        elif start.startswith("<!--") and "-->" not in text:
            closer = "-->"
        else:
            yield number, text


def _issue_of(line: int, task: str, parsed: ParsedList) -> Issue | None:
    """Return the issue that a task begins with, or else the only one it links to or ends in."""
    text = _LINK.sub(lambda link: link[1] if cells.issue_in(link[1]) else link[0], task)
    words = [bare for word in text.split() if (bare := word.strip(_PUNCTUATION))] or [""]
    for length in (1, 2):
        first, rest = cells.issue_in(" ".join(words[:length])), words[length:]
        # In `3 more tests` and `I/O 5 times slower`, the number is part of the title.
        if first and not (rest and words[length - 1].isdigit()):
            others = [word for word in rest if not _is_same(first, cells.issue_in(word))]
            if cells.only_issues(" ".join(others), Form.MARKED):
                raise _ambiguous(task)
            return first
    whole = {issue for issue in map(cells.issue_in, words) if issue and issue.form == Form.WHOLE}
    if apart := _SET_APART.search(text):
        whole = whole if len(whole) > 1 else {*whole, cells.parse_issue(apart[1])}
    if len(whole) == 1 and not task.startswith("~~"):
        if not apart and cells.issue_in(words[-1]) not in whole:
            parsed.warn(line, "the issue in the middle of the task is taken to be its own")
        return whole.pop()
    if not whole and (label := _ISSUE_LABEL.match(task)):
        return _issue_of(line, task[label.end() :], parsed)
    if whole or cells.mentions_issue(text):
        raise _ambiguous(task)
    return None


def _is_same(issue: Issue, other: Issue | None) -> bool:
    return other is not None and other.number == issue.number and other.repo in (None, issue.repo)


def _ambiguous(task: str) -> ValueError:
    return ValueError(
        f"it is ambiguous which issue {refs.quoted(task)} is for; begin each task with one issue"
    )
