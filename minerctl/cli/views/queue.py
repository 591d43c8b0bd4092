"""The queue and its items, as text."""

import sys
from collections.abc import Iterable, Iterator
from itertools import islice

from minerctl import refs
from minerctl.cli.views.control import pause_line
from minerctl.cli.views.table import Caveat, Hint, Minor, Table, listing
from minerctl.cli.views.words import counted, item_name, lease, lease_end, relative, span
from minerctl.holds import why_held
from minerctl.wire import Json

_HOLDS_NAMED = 5
_NOT_READY = {"delayed": "DELAYED", "held": "HELD", "parked": "PARKED", "prRows": "PRS"}
"""The dashboard counts these as queued, though none of them would be served now."""


def _pull_number(entry: Json) -> int | None:
    return refs.number_in(entry["identifier"], "pr:")


def state(entry: Json) -> str:
    """Return an item's state. In a pipe, `held` and `pr` are `queued`, as scripts expect."""
    if entry["parked"] or entry["notBefore"]:
        return "parked" if entry["parked"] else "delayed"
    if entry["status"] == "queued" and sys.stdout.isatty():
        return "held" if entry.get("heldBecause") else "pr" if _pull_number(entry) else "queued"
    return str(entry["status"])


def _describe(verb: str, entry: Json) -> str:
    name = f"{entry['repoFullName']} {entry['identifier']}"
    again = f", due {relative(entry['notBefore'])}" if entry["notBefore"] else ""
    return f"{verb} {item_name(entry) if sys.stdout.isatty() else name}{lease(entry)}{again}"


def _hold(entry: Json) -> Iterator[str]:
    if entry["status"] == "queued" and entry.get("heldBecause") and not entry["parked"]:
        remedy = f"`minerctl queue requeue {item_name(entry)} --force` overrides that"
        yield Caveat(f"{why_held(entry['heldBecause'])}; {remedy}")


def changed(result: Json, params: Json) -> Iterator[str]:
    entry = result["entry"]
    yield _describe(state(entry), entry)
    yield from _hold(entry)
    if entry["parked"]:
        yield Hint(f"`minerctl queue requeue {item_name(entry)}` queues it again")


def stopped(result: Json, params: Json) -> Iterator[str]:
    yield from changed(result, params)
    if result["stillRunning"]:
        yield Caveat("its agent has not exited yet, and may still write in its workspace")


def requeued(result: Json, params: Json) -> Iterator[str]:
    if "parked" in params or "needs" in params:
        noun = "parked item" if "parked" in params else "item"
        yield f"queued {counted(result['requeued'], noun)} again"
        return
    for entry in result.get("entries") or [result["entry"]]:
        yield from changed({"entry": entry}, params)


def renewed(result: Json, params: Json) -> Iterator[str]:
    yield _describe("renewed", result["entry"])


def removed(result: Json, params: Json) -> Iterator[str]:
    yield _describe("removed", result["entry"])


def added(result: Json, params: Json) -> Iterator[str]:
    if "entries" in result:
        entries = result["entries"]
        yield _added_list(result, params)
    else:
        entries = [result["entry"]]
        yield from _added_item(result, params)
    if "ifNew" not in params or result["added"]:
        yield from islice((line for entry in entries for line in _hold(entry)), _HOLDS_NAMED)
    repos = {entry["repoFullName"].lower() for entry in entries}
    for pause in result.get("pauses", []):
        if pause["repoFullName"] is None or pause["repoFullName"].lower() in repos:
            yield Hint(pause_line(pause))


def _added_item(result: Json, params: Json) -> Iterator[str]:
    entry, number = result["entry"], _pull_number(result["entry"])
    if "ifNew" in params and result.get("unchanged"):
        yield _describe(f"already {state(entry)}:", entry)
    else:
        yield _describe("listed" if state(entry) == "pr" else state(entry), entry)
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
    busy = f"; {running} in progress already" if running else ""
    return f"queued {counted(queued, 'item')}{busy}"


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


def _common_cells(entry: Json) -> tuple[object, ...]:
    queued = relative(entry["enqueuedAt"])
    ends = lease_end(entry) or relative(entry["notBefore"])
    return state(entry), entry["priority"], entry["attempts"], queued, entry["owner"], ends


def _piped_row(entry: Json) -> tuple[object, ...]:
    return entry["repoFullName"], entry["identifier"], *_common_cells(entry)


def _terminal_row(entry: Json) -> tuple[object, ...]:
    held = entry.get("heldBecause") and why_held(entry["heldBecause"])
    detail = entry.get("note") or held or entry.get("title") or ""
    return item_name(entry), *_common_cells(entry), detail


def listed(result: Json, params: Json) -> Iterator[str]:
    headings: tuple[str, ...]
    if sys.stdout.isatty():
        headings = (
            "ITEM",
            "STATUS",
            Minor("PRIORITY"),
            Minor("TRIES"),
            Minor("QUEUED"),
            "OWNER",
            Minor("ENDS"),
            "DETAIL",
        )
        return listing(result["pages"], headings, _terminal_row, "entries")
    headings = ("REPOSITORY", "ITEM", "STATUS", "PRIORITY", "TRIES", "QUEUED", "OWNER", "ENDS")
    return listing(result["pages"], headings, _piped_row, "entries")


def dashboard(result: Json, params: Json) -> Iterator[str]:
    not_ready = [key for key in _NOT_READY if result.get(key) and sys.stdout.isatty()]

    def row(name: str, totals: Json) -> tuple[object, ...]:
        counts = totals["byStatus"] | {key: totals[key] for key in not_ready}
        counts["queued"] -= sum(totals[key] for key in not_ready)
        return name, *counts.values(), totals["total"]

    headings = [*map(str.upper, result["byStatus"]), *(_NOT_READY[key] for key in not_ready)]
    rows = [*(row(repo["repoFullName"], repo) for repo in result["repos"]), row("all", result)]
    yield from Table("REPOSITORY", *headings, "TOTAL").lines(rows)
    if (age := result["oldestQueuedAgeMs"]) is not None:
        what = "item not yet taken, ready or not," if not_ready else "queued item"
        yield f"The oldest {what} has waited {span(age / 1000)}."
