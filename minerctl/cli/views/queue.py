"""The queue and its items, as text."""

from __future__ import annotations

import sys

from minerctl import refs
from minerctl.cli.views.table import Hint, Table, listing
from minerctl.cli.views.words import counted, item_name, lease, lease_end, relative, span

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from minerctl.wire import Json


_NOT_READY = {"delayed": "DELAYED", "held": "HELD", "parked": "PARKED", "prRows": "PRS"}
"""What the dashboard counts as queued, though it would not be served now."""
_HELD = {
    "unlabelled": "its label is missing",
    "assigned": "it is assigned to somebody else",
    "blocked": "an open issue blocks it",
    "has_pr": "somebody else has a pull request open for it",
}


def why_held(entry: Json) -> str:
    return f"not served while {_HELD.get(entry['heldBecause'], entry['heldBecause'])}"


def _pull_number(entry: Json) -> int | None:
    return refs.number_in(entry["identifier"], "pr:")


def state(entry: Json) -> str:
    """Scripts know `held` and `pr` by the name `queued`, so a pipe is given that."""
    if entry["parked"] or entry["notBefore"]:
        return "parked" if entry["parked"] else "delayed"
    if entry["status"] == "queued" and sys.stdout.isatty():
        return "held" if entry.get("heldBecause") else "pr" if _pull_number(entry) else "queued"
    return str(entry["status"])


def _said(verb: str, entry: Json) -> str:
    name = f"{entry['repoFullName']} {entry['identifier']}"
    again = f", due {relative(entry['notBefore'])}" if entry["notBefore"] else ""
    return f"{verb} {item_name(entry) if sys.stdout.isatty() else name}{lease(entry)}{again}"


def changed(result: Json, params: Json) -> Iterator[str]:
    entry = result["entry"]
    yield _said(state(entry), entry)
    if state(entry) == "held":
        yield Hint(why_held(entry))
    if entry["parked"]:
        yield Hint(f"`minerctl queue requeue {item_name(entry)}` queues it again")


def requeued(result: Json, params: Json) -> Iterable[str]:
    if "parked" not in params:
        return changed(result, params)
    return [f"queued {counted(result['requeued'], 'parked item')} again"]


def renewed(result: Json, params: Json) -> Iterator[str]:
    yield _said("renewed", result["entry"])


def removed(result: Json, params: Json) -> Iterator[str]:
    yield _said("removed", result["entry"])


def added(result: Json, params: Json) -> Iterator[str]:
    if "entries" in result:
        yield _added_list(result, params)
        return
    entry, number = result["entry"], _pull_number(result["entry"])
    if "ifNew" in params and result.get("unchanged"):
        yield _said(f"already {state(entry)}:", entry)
    else:
        yield _said("listed" if state(entry) == "pr" else state(entry), entry)
    if "pullUrl" in params:
        yield Hint(
            "that URL is a pull request's, but a worker will be given it as an issue; "
            f"to follow the pull request instead, `minerctl watch {params['pullUrl']}`"
        )
    if number:
        command = f"minerctl watch {entry['repoFullName']}#{number}"
        yield Hint(f"a pr: item shows in `status`, but no worker is given it; `{command}` polls it")


def _added_list(result: Json, params: Json) -> str:
    if "ifNew" in params:
        known = f"; {result['unchanged']} there already" if result["unchanged"] else ""
        return f"queued {counted(result['added'], 'item')}{known}"
    queued = sum(entry["status"] == "queued" for entry in result["entries"])
    running = len(result["entries"]) - queued
    return f"queued {counted(queued, 'item')}" + f"; {running} in progress already" * bool(running)


def _nothing(result: Json) -> Iterator[str]:
    yield "none"
    if result.get("detail"):
        yield Hint(result["detail"])


def taken(result: Json, params: Json) -> Iterable[str]:
    if not (entry := result["entry"]):
        return _nothing(result)
    return [item_name(entry) if sys.stdout.isatty() else entry["identifier"]]


def batch(result: Json, params: Json) -> Iterator[str]:
    return listed({"pages": [result["claimed"]]}, params) if result["claimed"] else _nothing(result)


def _row(entry: Json) -> tuple[object, ...]:
    ends = lease_end(entry) or relative(entry["notBefore"])
    place = (entry["repoFullName"], entry["identifier"], state(entry), entry["priority"])
    return *place, entry["attempts"], relative(entry["enqueuedAt"]), entry["owner"], ends


def _spoken_row(entry: Json) -> tuple[object, ...]:
    held = entry.get("heldBecause") and why_held(entry)
    return item_name(entry), *_row(entry)[2:], entry.get("note") or held or entry.get("title") or ""


def listed(result: Json, params: Json) -> Iterator[str]:
    if sys.stdout.isatty():
        headings = "ITEM STATUS PRIORITY? TRIES? QUEUED? OWNER ENDS? DETAIL"
        return listing(result["pages"], headings, _spoken_row, "entries")
    headings = "REPOSITORY ITEM STATUS PRIORITY TRIES QUEUED OWNER ENDS"
    return listing(result["pages"], headings, _row, "entries")


def dashboard(result: Json, params: Json) -> Iterator[str]:
    apart = [key for key in _NOT_READY if result.get(key) and sys.stdout.isatty()]

    def row(name: str, totals: Json) -> tuple[object, ...]:
        counts = totals["byStatus"] | {key: totals[key] for key in apart}
        counts["queued"] -= sum(totals[key] for key in apart)
        return name, *counts.values(), totals["total"]

    headings = [*map(str.upper, result["byStatus"]), *(_NOT_READY[key] for key in apart)]
    rows = [*(row(repo["repoFullName"], repo) for repo in result["repos"]), row("all", result)]
    yield from Table("REPOSITORY", *headings, "TOTAL").lines(rows)
    if (age := result["oldestQueuedAgeMs"]) is not None:
        what = "item not yet taken, ready or not," if apart else "queued item"
        yield f"The oldest {what} has waited {span(age / 1000)}."
