"""The wording of names, times and leases that all views share."""

import time
from datetime import datetime

from minerctl import refs
from minerctl.wire import Json

_NEEDS = {
    "follow_up_failed": "follow-up failed",
    "no_pr": "no PR",
    "pr_stuck": "PR stuck",
    "pr_can_merge": "ready to merge",
    "pr_closed": "PR closed",
    "ci_broken": "CI broken",
    "github": "GitHub",
}


def span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length * (1 if unit == "m" else 2) - 1:
            return f"{round(seconds / length)}{unit}"
    return f"{round(seconds)}s"


def seconds_since(timestamp: object) -> float | None:
    try:
        return time.time() - datetime.fromisoformat(str(timestamp)).timestamp()
    except (ValueError, OverflowError):
        return None


def relative(timestamp: object) -> str | None:
    if (past := seconds_since(timestamp)) is None:
        return None if timestamp is None else str(timestamp)
    return f"in {span(-past)}" if past <= -0.5 else f"{span(abs(past))} ago"


def age(timestamp: object) -> str | None:
    past = seconds_since(timestamp)
    return None if past is None else span(max(past, 0))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def issue_name(claim: Json) -> str:
    return f"{claim['repoFullName']}#{claim['issueNumber']}"


def pull_name(row: Json) -> str:
    return f"{row['repoFullName']}#{row['prNumber']}"


def item_name(entry: Json) -> str:
    """Return the shortest spelling that a command accepts as an ITEM."""
    number = refs.number_in(entry["identifier"], "issue:")
    return f"{entry['repoFullName']}" + (f"#{number}" if number else f" {entry['identifier']}")


def subject_name(repo: str | None, identifier: object) -> str | None:
    """Name what an event or a need is about: an item, a repository, a fleet, or nothing."""
    if repo is None or identifier is None:
        return repo or (None if identifier is None else str(identifier))
    return item_name({"repoFullName": repo, "identifier": str(identifier)})


def need(kind: object) -> str:
    return _NEEDS.get(str(kind), str(kind).replace("_", " "))


def lease_end(record: Json) -> str | None:
    by_process = f"with pid {record['pid']}" if record.get("pid") else None
    return " or ".join(filter(None, (relative(record["expiresAt"]), by_process))) or None


def lease(record: Json) -> str:
    if record["token"] is None:
        return ""
    owner = f" for {record['owner']}" if record["owner"] is not None else ""
    return f"{owner} (token {record['token']}, ends {lease_end(record)})"
