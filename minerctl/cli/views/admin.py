"""The results of the commands that look after the daemon, as text."""

import json
from collections.abc import Iterator

from minerctl.cli.views.table import Escaped, terminal_size, wrapped
from minerctl.wire import Json


def findings(result: Json, params: Json) -> Iterator[str]:
    size = terminal_size()
    width = max(len(check["name"]) for check in result["checks"])
    indent = " " * min(width + 8, size.columns // 2) if size else ""
    for check in result["checks"]:
        mark = "FAIL" if not check["ok"] else "warn" if check["warning"] else "ok"
        yield from wrapped(f"{mark:<4}  {check['name']:<{width}}  {check['detail']}", indent)


def verbatim(result: Json, params: Json) -> Iterator[str]:
    """Print text unescaped, because another program will parse it."""
    return map(Escaped, result["text"].removesuffix("\n").split("\n"))


def as_json(result: Json, params: Json) -> list[str]:
    return json.dumps(result, indent=2).split("\n")


def backed_up(result: Json, params: Json) -> list[str]:
    return list(result["files"])


def purged(result: Json, params: Json) -> Iterator[str]:
    counts = ", ".join(f"{store['store']} {store['purged']}" for store in result["stores"])
    yield f"purged {result['totalPurged']} rows of {result['repoFullName']} ({counts})"


def rebuilt(result: Json, params: Json) -> Iterator[str]:
    yield f"the portfolio has {result['prCount']} pull requests"


def pong(result: Json, params: Json) -> Iterator[str]:
    yield f"minerd {result['version']} (protocol {result['protocol']}, pid {result['pid']})"
