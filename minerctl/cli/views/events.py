"""Events and run states, as text."""

import json
import sys
from collections.abc import Iterator

from minerctl.cli.views.table import Minor, listing
from minerctl.cli.views.words import need, relative, subject_name
from minerctl.wire import Json

_VERBS = {
    "claim_acquired": "claimed",
    "claim_released": "claim released",
    "claim_expired": "claim expired",
    "queue_added": "queued",
    "queue_taken": "taken",
    "queue_done": "done",
    "queue_released": "given back",
    "queue_expired": "lease expired",
    "queue_parked": "parked",
    "queue_removed": "removed",
}
_RESULTS = {"failed": "failed", "timed_out": "timed out", "later": "no fault", "stopped": "stopped"}
"""These results of an attempt are spelled out, since the event's verb does not imply them."""
_KEYS_IN_THE_SUBJECT = ("identifier", "issueNumber", "prNumber", "apiBaseUrl")


def _name(event: Json, payload: Json) -> str | None:
    if number := payload.get("prNumber") or payload.get("issueNumber"):
        return f"{event['repoFullName'] or ''}#{number}"
    return subject_name(event["repoFullName"], payload.get("identifier"))


def _lease_event(verb: str, payload: Json) -> str:
    owner = payload.get("owner")
    facts = [
        _RESULTS.get(str(payload.get("result"))),
        payload.get("exitCode") and f"exit {payload['exitCode']}",
        payload.get("attempt") and f"attempt {payload['attempt']}",
    ]
    if owner and "expired" in verb:
        facts.insert(0, f"held by {owner}")
    elif owner:
        verb += f" by {owner}"
    # A `queue_parked` event with the same note follows, so this one leaves the note out.
    is_repeated = payload.get("result") == "parked" and not verb.startswith("parked")
    note = f": {payload['note']}" if payload.get("note") and not is_repeated else ""
    return ", ".join(str(part) for part in (verb, *facts) if part) + note


def _what(kind: str, payload: Json) -> str:
    if kind in _VERBS:
        return _lease_event(_VERBS[kind], payload)
    if kind == "manage_pr_update":
        reason = f": {payload['reason']}" if payload.get("reason") else ""
        return f"{payload.get('outcome')}{reason} (CI {payload.get('ciState')})"
    if kind == "needs_you":
        return f"needs you, {need(payload.get('kind'))}: {payload.get('detail')}"
    if kind in ("queue_paused", "queue_resumed"):
        note = f": {payload['note']}" if payload.get("note") else ""
        return kind.replace("_", " ") + note
    if kind == "run_state_changed":
        return f"run state {payload.get('state')}"
    # Events from other programs, or from a newer daemon, are shown as key=value pairs.
    pairs = [
        f"{key}={value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
        for key, value in payload.items()
        if key not in _KEYS_IN_THE_SUBJECT and value is not None
    ]
    return " ".join([kind, *pairs])


def phrase(event: Json) -> tuple[str | None, str]:
    """Return what the event is about, and what happened to it."""
    payload = (
        event["payload"] if isinstance(event["payload"], dict) else {"value": event["payload"]}
    )
    return _name(event, payload), _what(str(event["type"]), payload)


def _piped_row(event: Json) -> tuple[object, ...]:
    payload = json.dumps(event["payload"], ensure_ascii=False)
    return event["id"], relative(event["createdAt"]), event["type"], event["repoFullName"], payload


def _terminal_row(event: Json) -> tuple[object, ...]:
    return event["id"], relative(event["createdAt"]), event["type"], *phrase(event)


def listed(result: Json, params: Json) -> Iterator[str]:
    if params.get("fromNow"):
        # Each line may be a notification, so there is no heading, and nothing is cut or padded.
        events = (event for page in result["pages"] for event in page)
        return (": ".join(filter(None, phrase(event))) for event in events)
    if sys.stdout.isatty():
        return listing(
            result["pages"], ("ID", "WHEN", Minor("TYPE"), "ABOUT", "WHAT"), _terminal_row, "events"
        )
    return listing(
        result["pages"], ("ID", "WHEN", "TYPE", "REPOSITORY", "PAYLOAD"), _piped_row, "events"
    )


def appended(result: Json, params: Json) -> Iterator[str]:
    yield f"appended {result['event']['type']} as event {result['event']['id']}"


def run_state(result: Json, params: Json) -> Iterator[str]:
    yield result["state"] or "none"
