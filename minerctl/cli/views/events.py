"""Events and run states, as text."""

from __future__ import annotations

import json

from minerctl.cli.views.table import listing
from minerctl.cli.views.words import relative

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from minerctl.wire import Json


def _row(event: Json) -> tuple[object, ...]:
    payload = json.dumps(event["payload"], ensure_ascii=False)
    return event["id"], relative(event["createdAt"]), event["type"], event["repoFullName"], payload


def listed(result: Json, params: Json) -> Iterator[str]:
    return listing(result["pages"], "ID WHEN TYPE REPOSITORY PAYLOAD", _row, "events")


def appended(result: Json, params: Json) -> Iterator[str]:
    yield f"appended {result['event']['type']} as event {result['event']['id']}"


def run_state(result: Json, params: Json) -> Iterator[str]:
    yield result["state"] or "none"
