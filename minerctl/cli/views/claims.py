"""Claims, as text."""

from collections.abc import Iterator

from minerctl.cli.views.table import Hint, Minor, listing
from minerctl.cli.views.words import issue_name, lease, lease_end, relative
from minerctl.wire import Json


def _describe(verb: str, claim: Json) -> str:
    return f"{verb} {issue_name(claim)}{lease(claim)}"


def claimed(result: Json, params: Json) -> Iterator[str]:
    yield _describe("claimed" if result["acquired"] else "already claimed", result["claim"])
    if not result["acquired"] and result["claim"]["owner"] is None:
        yield Hint("anybody may claim it again; only a claim with --owner keeps others out")


def renewed(result: Json, params: Json) -> Iterator[str]:
    yield _describe("renewed", result["claim"])


def released(result: Json, params: Json) -> Iterator[str]:
    claim = result["claim"]
    yield _describe("released", claim)
    if result.get("itemInProgress"):
        command = f"minerctl queue release {issue_name(claim)}"
        yield Hint(f"its queue item is still in progress; `{command}` gives that back")


def reclaimed(result: Json, params: Json) -> list[str]:
    lines = [f"expired {issue_name(claim)}" for claim in result["reclaimed"]]
    if (more := result.get("count", 0) - len(lines)) > 0:
        lines.append(f"expired {more} more")
    return lines or ["none"]


def _row(claim: Json) -> tuple[object, ...]:
    times = (relative(claim["claimedAt"]), lease_end(claim))
    return issue_name(claim), claim["status"], claim["owner"], *times, claim["note"]


def listed(result: Json, params: Json) -> Iterator[str]:
    return listing(
        result["pages"],
        ("ISSUE", "STATUS", "OWNER", Minor("CLAIMED"), "ENDS", "NOTE"),
        _row,
        "claims",
    )
