"""Pull requests and their verdicts, as text."""

import sys
from collections.abc import Iterator
from enum import IntEnum, auto

from minerctl.cli.views.words import pull_name, relative
from minerctl.wire import Json

FINISHED = ("merged", "closed")
_REASONS = {
    "conflict": "merge conflict",
    "behind": "behind its base branch",
    "changes_requested": "changes requested",
    "awaiting_review": "awaiting review",
    "awaiting_approval": "awaiting approval of workflows",
    "no_checks": "no checks",
    "partial": "partial: the token may not read all checks",
}
_WAITING = {
    "author": "a review thread awaits an answer",
    "ci": "awaiting CI",
    "reviewer": "awaiting review",
    "maintainer": "awaiting a maintainer",
}


class Urgency(IntEnum):
    """Pull requests are listed in this order."""

    NEEDS_WORK = auto()
    POLL_FAILED = auto()
    STUCK = auto()
    READY = auto()
    OPEN = auto()
    FINISHED = auto()


def urgency(row: Json) -> Urgency:
    if row["outcome"] in FINISHED:
        return Urgency.FINISHED
    if row["outcome"] == "needs-work":
        return Urgency.NEEDS_WORK
    if row["lastError"]:
        return Urgency.POLL_FAILED
    if row["reason"] in ("awaiting_approval", "partial", "missing_checks"):
        return Urgency.STUCK
    return Urgency.READY if row["outcome"] == "ready" else Urgency.OPEN


def _missing(verdict: Json) -> str:
    names = [str(name) for name in verdict.get("missingChecks") or []]
    if len(names) == 1:
        return f"required check {names[0]} has not reported"
    return f"required checks {', '.join(names)} have not reported" if names else ""


def _lacking(verdict: Json) -> str:
    routes = ", ".join(map(str, verdict.get("missingRoutes") or []))
    return routes and f"partial: the server lacks {routes}"


def _reason(verdict: Json) -> str:
    if verdict["reason"] == "partial" and _lacking(verdict):
        return _lacking(verdict)
    if verdict["reason"] == "missing_checks" or not verdict["reason"]:
        return _missing(verdict) or verdict["reason"] or ""
    return str(_REASONS.get(verdict["reason"], verdict["reason"]))


def _next_step(verdict: Json) -> str:
    """Say what the pull request is waiting for, unless its reason or its failed checks do."""
    waiting_on = verdict.get("waitingOn")
    if verdict["outcome"] is None:
        return f"{verdict['state']}, not judged yet" if verdict.get("state") else ""
    if verdict["outcome"] in FINISHED:
        return ""
    if verdict["reason"] == "changes_requested" and waiting_on == "reviewer":
        return "pushed since, awaiting review"
    if verdict.get("canMerge") and verdict["outcome"] == "needs-work":
        return "can still merge"
    if _reason(verdict) or verdict["failedChecks"]:
        return ""
    if waiting_on is None:  # A verdict stored by 0.1.0 has neither `waitingOn` nor `canMerge`.
        return "in the merge queue" if verdict.get("canMerge") is not None else ""
    if waiting_on == "author" and verdict["ciState"] == "pending":
        return "awaiting its author"
    if verdict["canMerge"] and verdict["outcome"] == "ready" and waiting_on != "author":
        return "ready to merge"
    return _WAITING.get(waiting_on, "")


def _check_name(check: object) -> str:
    if not isinstance(check, dict):
        return str(check)
    optional = check.get("required") is False and sys.stdout.isatty()
    return f"{check.get('name')}{' (optional)' if optional else ''}"


def detail(row: Json) -> str:
    """Explain a row's outcome. On a terminal, also say what the pull request is waiting for."""
    on_terminal = sys.stdout.isatty()
    failed = ", ".join(map(_check_name, row["failedChecks"] or []))
    kind, _, error = (row["lastError"] or "").partition(": ")
    parts = [
        kind and f"{kind} {relative(row['lastErrorAt'])}",
        _reason(row),
        failed and row["outcome"] not in FINISHED and f"failed: {failed}",
        on_terminal and _next_step(row),
        row["partial"] and row["reason"] != "partial" and "partial",
        error,
    ]
    return "; ".join(str(part) for part in parts if part)


def subject(row: Json) -> str:
    return str(row["title"] or row["branch"] or "")


def _headline(verdict: Json) -> str:
    if not sys.stdout.isatty():
        reason = f": {verdict['reason']}" if verdict["reason"] else ""
        return f"{verdict['ciState']} ({verdict['gateVerdict']}/{verdict['outcome']}){reason}"
    words = "; ".join(filter(None, (_reason(verdict), _next_step(verdict))))
    if words == "ready to merge":
        return f"{words} (CI {verdict['ciState']})"
    return f"{verdict['outcome']}{': ' if words else ''}{words} (CI {verdict['ciState']})"


def polled(result: Json, params: Json) -> Iterator[str]:
    verdict = result["payload"]
    yield _headline(verdict)
    for check in verdict["failedChecks"]:
        yield f"  failed: {_check_name(check)} {check['detailsUrl'] or ''}".rstrip()
    if (missing := _missing(verdict)) and missing not in _headline(verdict):
        yield f"  {missing}"
    if verdict["partial"]:
        yield f"  {_lacking(verdict) or 'partial: the token may not read all checks or reviews'}"


def _row_lines(verb: str, result: Json) -> list[str]:
    lines = [f"{verb} {pull_name(row)}" for row in result["rows"]]
    if result.get("more"):
        lines.append(f"{verb} {result['count'] - len(lines)} more")
    return lines or ["none"]


def watched(result: Json, params: Json) -> list[str]:
    return _row_lines("watching", result)


def unwatched(result: Json, params: Json) -> list[str]:
    return _row_lines("stopped watching", result)
