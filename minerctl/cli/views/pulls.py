"""Pull requests and their verdicts, as text."""

from __future__ import annotations

from minerctl.cli.views.words import pull_name

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from minerctl.wire import Json


def polled(result: Json, params: Json) -> Iterator[str]:
    verdict = result["payload"]
    reason = f": {verdict['reason']}" if verdict["reason"] else ""
    yield f"{verdict['ciState']} ({verdict['gateVerdict']}/{verdict['outcome']}){reason}"
    for check in verdict["failedChecks"]:
        yield f"  failed: {check['name']} {check['detailsUrl'] or ''}".rstrip()
    if verdict["partial"]:
        yield "  partial: the token may not read all checks or reviews"


def watched(result: Json, params: Json) -> list[str]:
    return [f"watching {pull_name(row)}" for row in result["rows"]] or ["none"]


def unwatched(result: Json, params: Json) -> list[str]:
    return [f"stopped watching {pull_name(row)}" for row in result["rows"]] or ["none"]
