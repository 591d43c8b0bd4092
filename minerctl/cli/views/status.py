"""`status` as text: what needs attention first, and why."""

from __future__ import annotations

from minerctl.cli.views.table import Table
from minerctl.cli.views.words import issue_name, lease_end, pull_name, relative
from minerctl.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from minerctl.wire import Json

_FINISHED = ("merged", "closed")
_REASONS = {
    "conflict": "merge conflict",
    "changes_requested": "changes requested",
    "awaiting_approval": "awaiting approval of workflows",
    "no_checks": "no checks",
    "partial": "partial: the token may not read all checks",
}


def _urgency(row: Json) -> int:
    if row["outcome"] in _FINISHED:
        return 5
    if row["outcome"] == "needs-work":
        return 0
    if row["lastError"]:
        return 1
    if row["reason"] in ("awaiting_approval", "partial"):
        return 2
    return 3 if row["outcome"] == "ready" else 4


def _why(row: Json) -> str:
    failed = [str(c.get("name") if isinstance(c, dict) else c) for c in row["failedChecks"] or []]
    kind, _, error = (row["lastError"] or "").partition(": ")
    parts = [
        kind and f"{kind} {relative(row['lastErrorAt'])}",
        _REASONS.get(row["reason"], row["reason"]),
        failed and row["outcome"] not in _FINISHED and f"failed: {', '.join(failed)}",
        row["partial"] and row["reason"] != "partial" and "partial",
        error,
    ]
    return "; ".join(str(part) for part in parts if part) or row["title"] or row["branch"] or ""


def _pulls(rows: list[Json], everything: bool) -> list[str]:
    shown = [row for row in rows if everything or row["outcome"] not in _FINISHED]
    lines = Table("PULL REQUEST", "OUTCOME", "CI", "POLLED", "WATCHED?", "DETAIL").lines(
        (
            *(pull_name(row), row["outcome"], row["ciState"], relative(row["lastPolledAt"])),
            *("yes" if row["watched"] else "no", _why(row)),
        )
        for row in sorted(shown, key=_urgency)
    )
    if folded := len(rows) - len(shown):
        lines.append(f"{folded} merged or closed; --all shows them")
    return lines


def _claims(status: Json) -> list[str]:
    lines = Table("CLAIM", "OWNER", "SINCE?", "ENDS", "NOTE").lines(
        (issue_name(c), c["owner"], relative(c["claimedAt"]), lease_end(c), c["note"] or "")
        for c in status["claims"]
    )
    if more := status["claimCount"] - len(status["claims"]):
        lines.append(f"{more} more; see `minerctl claim list --status active`")
    return lines


def _queue(queue: Json) -> list[str]:
    lines = Table("QUEUE", "STATUS", "PRIORITY?", "OWNER", "ENDS").lines(
        (
            f"{e['repoFullName']} {e['identifier']}",
            e["status"],
            e["priority"],
            e["owner"],
            lease_end(e),
        )
        for e in queue["inProgress"] + queue["next"]
    )
    counts = {
        "in progress": queue["inProgressCount"],
        "queued": queue["queuedCount"],
        "of them delayed": queue["delayedCount"],
        "of them parked": queue["parkedCount"],
    }
    if totals := ", ".join(f"{count} {what}" for what, count in counts.items() if count):
        lines.append(totals)
    return lines


def _runs(repos: list[Json]) -> list[str]:
    return Table("REPOSITORY", "RUN STATE", "SINCE").lines(
        (repo["repoFullName"], repo["runState"], relative(repo["runStateUpdatedAt"]))
        for repo in repos
        if repo["runState"]
    )


def whole(status: Json, params: Json) -> list[str]:
    sections = (
        [printable(notice) for notice in status["notices"]],
        _pulls(status["rows"], "all" in params),
        _claims(status),
        _queue(status["queue"]),
        _runs(status["runPortfolio"]),
    )
    lines = [line for section in sections if section for line in (*section, "")]
    return lines[:-1] or ["no pull requests, claims or queued work"]
