"""`queue add --from`: reading a list of issues, as people and other programs save it.

`_read` detects the format, and each format has a module. They all record into one `ParsedList`.
A line that could mean an issue always becomes an item, a warning or an error.
"""

from minerctl.cli import output
from minerctl.cli.lists import plain, records, rows, table, tasks, text
from minerctl.cli.lists.parsed import ParsedList, Unreadable
from minerctl.errors import MinerdError
from minerctl.wire import Connection, Json

_STDIN = 0
_ITEMS_PER_CALL = 4000
"""This many items fit in one request even if they have the longest possible names."""


def parse(data: bytes, source: str, repo: str | None = None) -> ParsedList:
    """Return a list's items and warnings. `repo` is the repository of bare numbers."""
    parsed = ParsedList(repo)
    try:
        _read(text.lines(data), parsed)
        parsed.check_not_empty()
    except Unreadable as error:
        raise MinerdError("usage", f"{source}, {error}. Nothing was added") from None
    return parsed


def _read(lines: list[str], parsed: ParsedList) -> None:
    if plain.is_plain(lines, parsed.repo):
        return plain.read(lines, parsed)
    lines = text.unfenced(lines)
    if values := records.decode(lines):
        return records.read(values, parsed)
    lines = records.unquoted(lines)
    if tasks.is_markdown(lines) and not rows.begins_with_header(lines):
        return tasks.read(lines, parsed)
    lines = plain.without_banner(lines, parsed)
    if separator := rows.separator(lines):
        return table.read(rows.split(lines, separator), parsed)
    return plain.read(plain.without_titles_first(lines), parsed)


def add_from(daemon: Connection, params: Json) -> Json:
    path = params["from"]
    source = "standard input" if path == "-" else path
    try:
        with open(_STDIN if path == "-" else path, "rb") as file:
            parsed = parse(file.read(), source, params.get("repoFullName"))
    except OSError as error:
        raise MinerdError(
            "usage", f"cannot read {path} ({error.strerror}); check the path"
        ) from None
    for warning in parsed.warnings:
        output.warn(f"warning: {source}, {warning}")
    shared = {key: value for key, value in params.items() if key not in ("from", "repoFullName")}
    return _add(daemon, parsed.items, shared)


def _add(daemon: Connection, items: list[Json], params: Json) -> Json:
    total: Json = {}
    for start in range(0, len(items) or 1, _ITEMS_PER_CALL):
        try:
            result = daemon.call(
                "queue.add", {**params, "items": items[start : start + _ITEMS_PER_CALL]}
            )
        except MinerdError as error:
            if not start or params.get("dryRun"):
                raise
            detail = f"{error.detail}. The first {start} items were added; it is safe to repeat"
            raise MinerdError(error.kind, detail) from None
        for key, value in result.items():
            if key in total and key in ("entries", "added", "changed", "unchanged"):
                total[key] += value
            else:
                total[key] = value
    return total
