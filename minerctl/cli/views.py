"""Each command's result, as text."""

from __future__ import annotations

import json
import sys

from minerctl.cli.table import Table, relative, span, terminal_size
from minerctl.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from minerctl.wire import Json

_VERBS = {
    "claim": "claimed",
    "claim renew": "renewed",
    "claim release": "released",
    "queue renew": "renewed",
    "queue remove": "removed",
}


def issue_name(claim: Json) -> str:
    return f"{claim['repoFullName']}#{claim['issueNumber']}"


def pull_name(row: Json) -> str:
    return f"{row['repoFullName']}#{row['prNumber']}"


def lease_end(record: Json) -> str | None:
    by_process = f"with pid {record['pid']}" if record.get("pid") else None
    return " or ".join(filter(None, (relative(record["expiresAt"]), by_process))) or None


def entry_state(entry: Json) -> str:
    held = "parked" if entry["parked"] else "delayed" if entry["notBefore"] else None
    return str(held or entry["status"])


def _lease(record: Json) -> str:
    if record["token"] is None:
        return ""
    owner = f" for {record['owner']}" if record["owner"] is not None else ""
    return f"{owner} (token {record['token']}, ends {lease_end(record)})"


def _claim_row(claim: Json) -> tuple[object, ...]:
    times = (relative(claim["claimedAt"]), lease_end(claim))
    return issue_name(claim), claim["status"], claim["owner"], *times, claim["note"]


def _entry_row(entry: Json) -> tuple[object, ...]:
    ends = lease_end(entry) or relative(entry["notBefore"])
    place = (entry["repoFullName"], entry["identifier"], entry_state(entry), entry["priority"])
    return *place, entry["attempts"], relative(entry["enqueuedAt"]), entry["owner"], ends


def _event_row(event: Json) -> tuple[object, ...]:
    payload = json.dumps(event["payload"], ensure_ascii=False)
    return event["id"], relative(event["createdAt"]), event["type"], event["repoFullName"], payload


_LISTINGS = {
    "claims": ("ISSUE STATUS OWNER CLAIMED? ENDS NOTE", _claim_row),
    "entries": ("REPOSITORY ITEM STATUS PRIORITY? TRIES? QUEUED? OWNER ENDS", _entry_row),
    "events": ("ID WHEN TYPE REPOSITORY PAYLOAD", _event_row),
}


def print_lines(lines: Iterable[str]) -> None:
    print("".join(f"{line}\n" for line in lines), end="", flush=True)


def show_listing(key: str, pages: Iterable[list[Json]]) -> None:
    headings, row_of = _LISTINGS[key]
    table, empty = Table(*headings.split()), True
    for page in pages:
        print_lines(table.lines(map(row_of, page)))
        empty = empty and not page
    if empty:
        print(f"no {key}")


def show_findings(result: dict[str, Any]) -> None:
    """Wrapped rather than clipped, since a remedy comes at the end of its line."""
    from textwrap import fill

    size = terminal_size()
    width = max(len(check["name"]) for check in result["checks"])
    for check in result["checks"]:
        mark = "FAIL" if not check["ok"] else "warn" if check["warning"] else "ok"
        line = printable(f"{mark:<4}  {check['name']:<{width}}  {check['detail']}")
        if size is not None:
            indent = " " * min(width + 8, size.columns // 2)
            line = fill(
                line,
                size.columns,
                subsequent_indent=indent,
                break_long_words=False,
                break_on_hyphens=False,
            )
        print(line)


def show(command: str, result: Json, params: Json) -> None:
    if command == "status":
        from minerctl.cli.status_view import status_lines

        print_lines(status_lines(result, "all" in params))
    elif command == "call":
        print(json.dumps(result, indent=2))
    elif command.endswith("metrics"):
        print(result["text"], end="")
    elif command == "doctor":
        show_findings(result)
    elif command == "queue dashboard":
        print_lines(_dashboard(result))
    elif result.get("claimed"):
        show_listing("entries", [result["claimed"]])
    else:
        print_lines(map(printable, _sentences(command, result)))
        if result.get("detail") and sys.stderr.isatty():
            print(f"({result['detail']})", file=sys.stderr)
    if "dryRun" in params and command != "call":
        print("(dry run: nothing was changed)")


def _dashboard(result: Json) -> list[str]:
    rows = [(r["repoFullName"], *r["byStatus"].values(), r["total"]) for r in result["repos"]]
    rows.append(("all", *result["byStatus"].values(), result["total"]))
    lines = Table("REPOSITORY", *map(str.upper, result["byStatus"]), "TOTAL").lines(rows)
    if (age := result["oldestQueuedAgeMs"]) is not None:
        lines.append(f"The oldest queued item has waited {span(age / 1000)}.")
    return lines


def _poll(payload: Json) -> list[str]:
    reason = f": {payload['reason']}" if payload["reason"] else ""
    lines = [f"{payload['ciState']} ({payload['gateVerdict']}/{payload['outcome']}){reason}"]
    lines += [
        f"  failed: {c['name']} {c['detailsUrl'] or ''}".rstrip() for c in payload["failedChecks"]
    ]
    if payload["partial"]:
        lines.append("  partial: the token may not read all checks or reviews")
    return lines


def _sentences(command: str, result: Json) -> list[str]:
    match command, result:
        case "queue next" | "queue claim-batch", _:
            return [result["entry"]["identifier"] if result.get("entry") else "none"]
        case _, {"claim": claim}:
            verb = _VERBS[command] if result.get("acquired", True) else "already claimed"
            return [f"{verb} {issue_name(claim)}{_lease(claim)}"]
        case _, {"reclaimed": claims}:
            return [f"expired {issue_name(claim)}" for claim in claims] or ["none"]
        case _, {"entry": entry}:
            verb = _VERBS.get(command) or entry_state(entry)
            again = f", due {relative(entry['notBefore'])}" if entry["notBefore"] else ""
            return [f"{verb} {entry['repoFullName']} {entry['identifier']}{_lease(entry)}{again}"]
        case _, {"entries": entries}:
            queued = sum(entry["status"] == "queued" for entry in entries)
            others = (
                f"; {len(entries) - queued} in progress already" if queued < len(entries) else ""
            )
            return [f"queued {queued} item{'s' * (queued != 1)}{others}"]
        case "poll", _:
            return _poll(result["payload"])
        case "watch" | "unwatch", _:
            verb = "watching" if command == "watch" else "stopped watching"
            return [f"{verb} {pull_name(row)}" for row in result["rows"]] or ["none"]
        case _, {"state": state}:
            return [state or "none"]
        case _, {"event": event}:
            return [f"appended {event['type']} as event {event['id']}"]
        case "backup", _:
            return list(result["files"])
        case "purge", _:
            counts = ", ".join(f"{each['store']} {each['purged']}" for each in result["stores"])
            return [f"purged {result['totalPurged']} rows of {result['repoFullName']} ({counts})"]
        case "rebuild", _:
            return [f"the portfolio has {result['prCount']} pull requests"]
    return [f"minerd {result['version']} (protocol {result['protocol']}, pid {result['pid']})"]
