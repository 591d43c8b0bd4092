"""How names, times and leases are put, in every view."""

from __future__ import annotations

import time
from datetime import datetime

from minerctl import refs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minerctl.wire import Json


def span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length * (1 if unit == "m" else 2) - 1:
            return f"{round(seconds / length)}{unit}"
    return f"{round(seconds)}s"


def relative(timestamp: object) -> str | None:
    if timestamp is None:
        return None
    try:
        ahead = datetime.fromisoformat(str(timestamp)).timestamp() - time.time()
    except (ValueError, OverflowError):
        return str(timestamp)
    return f"in {span(ahead)}" if ahead >= 0.5 else f"{span(abs(ahead))} ago"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def issue_name(claim: Json) -> str:
    return f"{claim['repoFullName']}#{claim['issueNumber']}"


def pull_name(row: Json) -> str:
    return f"{row['repoFullName']}#{row['prNumber']}"


def item_name(entry: Json) -> str:
    """The shortest spelling that a command takes back as an ITEM."""
    number = refs.number_in(entry["identifier"], "issue:")
    return f"{entry['repoFullName']}" + (f"#{number}" if number else f" {entry['identifier']}")


def lease_end(record: Json) -> str | None:
    by_process = f"with pid {record['pid']}" if record.get("pid") else None
    return " or ".join(filter(None, (relative(record["expiresAt"]), by_process))) or None


def lease(record: Json) -> str:
    if record["token"] is None:
        return ""
    owner = f" for {record['owner']}" if record["owner"] is not None else ""
    return f"{owner} (token {record['token']}, ends {lease_end(record)})"
