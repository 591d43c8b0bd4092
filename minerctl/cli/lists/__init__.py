"""`queue add --from`: a list of issues, as people and other programs save it.

Each form has a module. All of them hand what they find to one `Reading`, so a line is taken,
warned of or refused, and is passed over in silence only if it cannot mean an issue.
"""

from __future__ import annotations

from minerctl.cli import output
from minerctl.cli.lists import plain, records, rows, table, tasks, text
from minerctl.cli.lists.reading import Reading, Unreadable
from minerctl.errors import MinerdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minerctl.wire import Connection, Json

_STDIN = 0
_ITEMS_PER_CALL = 4000
"""With the longest names, this many still fit a request line."""


def parse(data: bytes, source: str, repo: str | None = None) -> Reading:
    """The items of a list, and the warnings. `repo` is the repository of bare numbers."""
    reading = Reading(repo)
    try:
        _read(text.lines(data), reading)
        reading.check_not_empty()
    except Unreadable as error:
        raise MinerdError("usage", f"{source}, {error}. Nothing was added") from None
    return reading


def _read(lines: list[str], reading: Reading) -> None:
    if plain.is_plain(lines, reading.repo):
        return plain.read(lines, reading)
    lines = text.unfenced(lines)
    if values := records.decode(lines):
        return records.read(values, reading)
    lines = records.unquoted(lines)
    if tasks.is_markdown(lines) and not rows.begins_with_header(lines):
        return tasks.read(lines, reading)
    lines = plain.without_banner(lines, reading)
    if separator := rows.separator(lines):
        return table.read(rows.split(lines, separator), reading)
    return plain.read(plain.without_titles_first(lines), reading)


def add_from(daemon: Connection, params: Json) -> Json:
    path = params["from"]
    source = "standard input" if path == "-" else path
    try:
        with open(_STDIN if path == "-" else path, "rb") as file:
            reading = parse(file.read(), source, params.get("repoFullName"))
    except OSError as error:
        raise MinerdError(
            "usage", f"cannot read {path} ({error.strerror}); check the path"
        ) from None
    for warning in reading.warnings:
        output.warn(f"warning: {source}, {warning}")
    shared = {key: value for key, value in params.items() if key not in ("from", "repoFullName")}
    return _add(daemon, reading.items, shared)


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
