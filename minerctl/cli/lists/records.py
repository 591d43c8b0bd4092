"""JSON: what `gh --json` and `gh api` print, and what `jq` makes of that."""

import json
import re
from collections.abc import Iterator
from typing import Any

from minerctl.cli.lists import cells, columns, table
from minerctl.cli.lists.cells import Form, Issue
from minerctl.cli.lists.columns import Row
from minerctl.cli.lists.parsed import LeftOut, ParsedList, Unreadable

Values = list[tuple[int, Any]]
"""JSON values, each paired with the number of the line on which it begins."""

_SURELY_JSON = re.compile(
    r'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[\[\]{"]|$|[0-9]+\s*(?:,|$|\]\s*(?:\[|$))))'
)
_SPACE = re.compile(r"\s*")
_WRAPPERS = ("items", "issues", "nodes", "edges", "node", "data", "search", "repository")
_URLS = ("htmlurl", "url", "issueurl", "link", "ref")
_NUMBERS = ("number", "issuenumber", "issue")
_REPOS = ("repository", "repo", "repofullname", "namewithowner", "repositoryurl")


class _Scanner:
    """Decodes JSON a member at a time, to learn the line number of each."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._decoder = json.JSONDecoder()
        self._position = 0
        self.line = 1

    def _move(self, position: int) -> str:
        """Move to the first character from `position` on that is not a space, and return it."""
        space = _SPACE.match(self._text, position)
        end = space.end() if space else position
        self.line += self._text.count("\n", self._position, end)
        self._position = end
        return self._text[end : end + 1]

    def _value(self) -> tuple[int, Any]:
        line = self.line
        value, end = self._decoder.raw_decode(self._text, self._position)
        self._move(end)
        return line, value

    def _members(self) -> Iterator[tuple[int, Any]]:
        following = self._move(self._position + 1)
        while following != "]":
            yield self._value()
            following = self._move(self._position)
            if following == ",":
                following = self._move(self._position + 1)
            elif following != "]":
                raise json.JSONDecodeError("Expecting , or ]", self._text, self._position)
        self._move(self._position + 1)

    def documents(self) -> Iterator[Values]:
        while first := self._move(self._position):
            yield list(self._members()) if first == "[" else [self._value()]


def decode(lines: list[str]) -> list[Values] | None:
    """Return the members of each JSON document, or None if the text is not JSON."""
    text = "\n".join(lines)
    if not _SURELY_JSON.match(text):
        return None
    scanner = _Scanner(text)
    try:
        return list(scanner.documents())
    except json.JSONDecodeError as error:
        raise Unreadable(error.lineno, f"the JSON is broken or cut short ({error.msg})") from None
    except (ValueError, RecursionError):
        raise Unreadable(scanner.line, "the JSON is too deep, or a number too long") from None


def unquoted(lines: list[str]) -> list[str]:
    """If every line is a JSON string, decode them, as `jq -r` would have done."""
    if not all(text.startswith('"') for text in lines if text):
        return lines
    try:
        return [re.sub(r"[\r\n]", " ", json.loads(text)) if text else "" for text in lines]
    except ValueError:
        return lines


def read(documents: list[Values], parsed: ParsedList) -> None:
    values = [value for document in documents for value in document]
    if values and all(_is_row(value) for _, value in values):
        table.read([_row(*value) for value in values], parsed)
    elif documents[1:] and all(_is_row([value for _, value in document]) for document in documents):
        table.read(
            [_row(document[0][0], [value for _, value in document]) for document in documents],
            parsed,
        )
    else:
        for index, (line, value) in enumerate(values, 1):
            try:
                _read_value(line, value, parsed)
            except ValueError as error:
                raise Unreadable(line, f"item {index}: {error}") from None
            except RecursionError:
                raise Unreadable(line, "the JSON is too deep") from None


def _is_row(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and not isinstance(value[0], dict | list)


def _row(line: int, values: list[Any]) -> Row:
    return Row(line, [_cell(value) for value in values])


def _cell(value: Any) -> str:
    return "" if value is None or isinstance(value, dict | list) else str(value).strip()


def _read_value(line: int, value: Any, parsed: ParsedList) -> None:
    if isinstance(value, list):
        for member in value:
            _read_value(line, member, parsed)
    elif not isinstance(value, dict):
        parsed.add(line, cells.parse_issue("null" if value is None else str(value)))
    else:
        content = value.get("content")  # A project's item has its issue here.
        fields = {**value, **content} if isinstance(content, dict) else value
        _read_object(line, {columns.key(name): field for name, field in fields.items()}, parsed)


def _read_object(line: int, fields: dict[str, Any], parsed: ParsedList) -> None:
    issue = _issue_of(fields)
    kind = columns.key(_cell(fields.get("type")))
    if issue is not None:
        is_pull = fields.get("ispullrequest") or fields.get("pullrequest") or kind == "pullrequest"
        priority = table.priority_of(line, _cell(fields.get("priority")), parsed)
        table.add(
            line,
            issue._replace(is_pull=issue.is_pull or bool(is_pull)),
            priority,
            _cell(fields.get("state") or fields.get("status")),
            parsed,
        )
    elif kind == "draftissue":
        parsed.warn(line, LeftOut.NO_ISSUE)
    elif inner := [fields[name] for name in _WRAPPERS if isinstance(fields.get(name), dict | list)]:
        _read_value(line, inner, parsed)
    else:
        raise ValueError("it has no issue's `url` or `number`; ask gh for `--json url`")


def _issue_of(fields: dict[str, Any]) -> Issue | None:
    urls = [text for name in _URLS if (text := _cell(fields.get(name)))]
    numbers = [text for name in _NUMBERS if (text := _cell(fields.get(name)))]
    linked = next((cells.parse_issue(url) for url in urls if cells.form_of(url) > Form.BARE), None)
    if not numbers:
        return linked
    issue = cells.parse_issue(numbers[0])
    if linked is not None and linked.number != issue.number:
        raise ValueError(
            f"it is ambiguous: its number is {issue.number}, its URL's {linked.number}"
        )
    if urls and linked is None:
        # This raises: the URL is of something else that has a number, such as a milestone.
        return cells.parse_issue(urls[0])
    return linked or issue._replace(repo=issue.repo or _repo_of(fields))


def _repo_of(fields: dict[str, Any]) -> str | None:
    repo = next((fields[name] for name in _REPOS if fields.get(name)), None)
    if isinstance(repo, dict):
        repo = repo.get("nameWithOwner") or repo.get("full_name") or repo.get("name")
    return None if repo is None else cells.parse_repo(_cell(repo))
