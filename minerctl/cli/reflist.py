"""`queue add --from`: a list of issues, as people and other programs save it."""

from __future__ import annotations

import codecs

from minerctl import refs
from minerctl.errors import MinerdError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minerctl.wire import Connection, Json

_STDIN = 0
_ITEMS_PER_CALL = 4000
"""With the longest names, this many still fit a request line."""
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    # Only comments may hold more than ASCII, so their encoding does not matter.
    return data.decode(encoding, "replace").translate(_INVISIBLE)


def _parse_line(words: list[str]) -> Json:
    repo, number = refs.take_ref(words)
    item: Json = {"repoFullName": repo, "identifier": f"issue:{number}"}
    if words and not words[0].startswith("#"):
        item["priority"] = refs.parse_priority(words.pop(0))
    if words and not words[0].startswith("#"):
        raise ValueError(f"unexpected {refs.quoted(words[0])}; a line is a REF and a priority")
    return item


def parse(data: bytes, source: str) -> list[Json]:
    items = []
    lines = _decode(data).replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for number, line in enumerate(lines, 1):
        words = line.split()
        if words and not words[0].startswith("#"):
            try:
                items.append(_parse_line(words))
            except ValueError as error:
                detail = f"{source}, line {number}: {error}. Nothing was added"
                raise MinerdError("usage", detail) from None
    return items


def add_from(daemon: Connection, params: Json) -> Json:
    source = params.pop("from")
    try:
        with open(_STDIN if source == "-" else source, "rb") as file:
            items = parse(file.read(), "standard input" if source == "-" else source)
    except OSError as error:
        raise MinerdError(
            "usage", f"cannot read {source} ({error.strerror}); check the path"
        ) from None
    entries: list[Json] = []
    for start in range(0, len(items) or 1, _ITEMS_PER_CALL):
        try:
            result = daemon.call(
                "queue.add", {**params, "items": items[start : start + _ITEMS_PER_CALL]}
            )
        except MinerdError as error:
            if not start or "dryRun" in params:
                raise
            detail = f"{error.detail}. The first {start} items were added; it is safe to repeat"
            raise MinerdError(error.kind, detail) from None
        entries += result["entries"]
    return {**result, "entries": entries}
