"""`status` as text for a pipe: whole, and in the tables that scripts know. See also `screen`."""

from __future__ import annotations

from minerctl.cli.views import control, pulls
from minerctl.cli.views.table import Table
from minerctl.cli.views.words import (
    age,
    issue_name,
    lease_end,
    need,
    pull_name,
    relative,
    subject_name,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from minerctl.wire import Json

NOTHING = "no pull requests, claims or queued work"
NEED_HEADINGS = ("NEEDS YOU", "WHY", "FOR", "DETAIL")


def need_row(each: Json) -> tuple[object, ...]:
    name = subject_name(each["repoFullName"], each["identifier"])
    return name, need(each["kind"]), age(each["since"]), " ".join((each["detail"] or "").split())


def _needs(status: Json) -> list[str]:
    needs = status.get("needsYou", [])
    lines = Table(*NEED_HEADINGS).lines(map(need_row, needs))
    if more := status.get("needsYouCount", 0) - len(needs):
        lines.append(f"{more} more")
    return lines


def _pulls(rows: Iterable[Json], everything: bool) -> list[str]:
    shown, folded = [], 0
    for row in rows:
        if row["outcome"] in pulls.FINISHED and not everything:
            folded += 1
            continue
        verdict = (row["outcome"], row["ciState"], relative(row["lastPolledAt"]))
        rest = ("yes" if row["watched"] else "no", pulls.detail(row) or pulls.subject(row))
        shown.append((pulls.urgency(row), pull_name(row), *verdict, *rest))
    table = Table("PULL REQUEST", "OUTCOME", "CI", "POLLED", "WATCHED", "DETAIL")
    lines = table.lines(cells[1:] for cells in sorted(shown, key=lambda cells: cells[0]))
    return lines + [f"{folded} merged or closed; --all shows them"] * bool(folded)


def _claims(status: Json) -> list[str]:
    lines = Table("CLAIM", "OWNER", "SINCE", "ENDS", "NOTE").lines(
        (issue_name(c), c["owner"], relative(c["claimedAt"]), lease_end(c), c["note"] or "")
        for c in status["claims"]
    )
    if more := status["claimCount"] - len(status["claims"]):
        lines.append(f"{more} more; see `minerctl claim list --status active`")
    return lines


def _queue(queue: Json) -> list[str]:
    lines = Table("QUEUE", "STATUS", "PRIORITY", "OWNER", "ENDS").lines(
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


def run_states(status: Json) -> list[tuple[object, ...]]:
    return [
        (repo["repoFullName"], repo["runState"], relative(repo["runStateUpdatedAt"]))
        for repo in status["runPortfolio"]
        if repo["runState"]
    ]


def whole(status: Json, params: Json) -> list[str]:
    sections = (
        status["notices"],
        _needs(status),
        control.holdups(status),
        _pulls(status["rows"], "all" in params),
        _claims(status),
        _queue(status["queue"]),
        Table("REPOSITORY", "RUN STATE", "SINCE").lines(run_states(status)),
    )
    lines = [line for section in sections if section for line in (*section, "")]
    return lines[:-1] or [NOTHING]
