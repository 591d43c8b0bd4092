"""`status` on a terminal: what needs a person first, fitted to the screen.

Each section is sure of a few rows, in order of importance, before any has all that it wants. So
neither fifty parked items nor a thousand pull requests push the agents off the screen.
"""

from __future__ import annotations

from collections import Counter
from heapq import nsmallest

from minerctl import refs
from minerctl.cli.views import control, pulls
from minerctl.cli.views.status import NEED_HEADINGS, NOTHING, need_row, run_states
from minerctl.cli.views.table import Table, clip, wrapped
from minerctl.cli.views.words import age, counted, issue_name, item_name, pull_name, relative
from minerctl.errors import printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from minerctl.wire import Json

_EVERY = 10**9
_DONE_NAMED = 3


class _Section:
    """Rows, under headings or as plain lines, and then lines that sum them up."""

    def __init__(
        self,
        noun: str,
        rows: Sequence[Sequence[object]],
        headings: Sequence[str] = (),
        *,
        share: int,
        total: int = 0,
        summary: Sequence[str] = (),
    ) -> None:
        self.noun = noun
        """What rows that are left out are called. `{s}` is where a plural ends."""
        self.rows, self.headings, self.summary = rows, headings, summary
        self.share = share
        self.total = max(total, len(rows))
        self.shown = 0

    def height(self) -> int:
        return self.shown + bool(self.shown and self.headings) + len(self.summary)

    def grow(self, to: int, room: int) -> int:
        """Show up to `to` rows, if `room` more lines allow. Gives the room that is left."""
        before, heading = self.height(), bool(self.headings and not self.shown)
        self.shown = max(self.shown, min(to, len(self.rows), self.shown + room - heading))
        return room - (self.height() - before)

    def lines(self, columns: int) -> list[str]:
        rows = self.rows[: self.shown]
        plain = [] if self.headings else [str(text) for (text,) in rows]
        used = [
            n for n, _ in enumerate(self.headings) if any(row[n] not in ("", None) for row in rows)
        ]
        table = Table(*(self.headings[n] for n in used))
        drawn = table.lines([row[n] for n in used] for row in rows) if used else []
        return drawn + [clip(printable(line), columns) for line in (*plain, *self.summary)]


def _working(status: Json) -> _Section:
    queue, claims, running = status["queue"], status["claims"], status["queue"]["inProgress"]

    def place(record: Json, number: object) -> tuple[object, ...]:
        return record["apiBaseUrl"], record["repoFullName"].lower(), number

    taken = {place(e, refs.number_in(e["identifier"], "issue:")) for e in running}
    alone = [
        claim
        for claim in claims
        if not claim.get("itemToken") and place(claim, claim["issueNumber"]) not in taken
    ]

    def row(name: str, held: Json, since: object, tries: int, what: str | None) -> Sequence[object]:
        ends = relative(held["expiresAt"]) or ""
        return name, held["owner"], age(since), ends, tries if tries > 1 else "", what or ""

    rows = [
        *(row(item_name(e), e, e.get("since"), e["attempts"], e.get("title")) for e in running),
        *(row(issue_name(c), c, c["claimedAt"], 0, c["note"]) for c in alone),
    ]
    # Beyond the first of each, the daemon gives counts, and an item in progress has a claim.
    total = max(queue["inProgressCount"] + len(alone), status["claimCount"])
    headings = ("WORKING", "OWNER", "FOR", "ENDS?", "TRY?", "ON")
    return _Section("at work", rows, headings, share=12, total=total)


def _queue(queue: Json, done: Sequence[str]) -> _Section:
    apart = {name: queue.get(f"{name}Count", 0) for name in ("delayed", "held", "parked")}
    counts = {"ready": queue["queuedCount"] - sum(apart.values()), **apart}
    totals = ", ".join(f"{count} {name}" for name, count in counts.items() if count > 0)
    summary = [f"queue: {totals}"] if totals else []
    if done:
        latest = ", ".join(done[: -_DONE_NAMED - 1 : -1]) + ", ..." * (len(done) > _DONE_NAMED)
        summary.append(f"done in the last 24h: {len(done)} ({latest})")
    rows = [
        (item_name(e), e["priority"], age(e["enqueuedAt"]), e.get("title") or "")
        for e in queue["next"]
    ]
    return _Section(
        "up next", rows, ("NEXT", "PRIORITY", "WAITED", "TITLE"), share=0, summary=summary
    )


def _pulls(rows: Iterable[Json], everything: bool, most: int) -> _Section:
    outcomes: Counter[str | None] = Counter()

    def listed() -> Iterator[Json]:
        for row in rows:
            outcomes[row["outcome"]] += 1
            if everything or row["outcome"] not in pulls.FINISHED:
                yield row

    shown = [
        (
            *(pull_name(row), row["outcome"], row["ciState"], age(row["lastPolledAt"])),
            "yes" if row["watched"] else "no",
            " | ".join(filter(None, (pulls.detail(row), pulls.subject(row)))),
        )
        for row in nsmallest(most, listed(), key=pulls.urgency)
    ]
    folded = 0 if everything else sum(outcomes[name] for name in pulls.FINISHED)
    known = ["needs-work", "ready", "open", None, *pulls.FINISHED]
    names = [name for name in dict.fromkeys([*known, *outcomes]) if outcomes[name]]
    words = {"needs-work": f"need{'s' * (outcomes['needs-work'] == 1)} work", None: "not judged"}
    totals = ", ".join(f"{outcomes[name]} {words.get(name, name)}" for name in names)
    summary = [f"{counted(outcomes.total(), 'pull request')}: {totals}"] if totals else []
    headings = ("PULL REQUEST", "OUTCOME", "CI?", "POLLED?", "WATCHED?", "DETAIL")
    return _Section(
        "PR{s}", shown, headings, share=3, total=outcomes.total() - folded, summary=summary
    )


def _fit(sections: list[_Section], room: int) -> bool:
    """Decide how many rows of each to show. Gives whether blank lines may part them."""
    room -= sum(section.height() for section in sections)
    for section in sections:
        room = section.grow(min(1, section.share), room)
    for section in sections:
        room = section.grow(section.share, room)
    spaced = room >= len(sections) - 1
    room -= (len(sections) - 1) * spaced
    for section in sections:
        room = section.grow(_EVERY, room)
    return spaced


def _left_out(sections: list[_Section], cut: bool) -> str:
    counts = [
        f"{count} {section.noun.format(s='s' * (count != 1))}"
        for section in sections
        if (count := section.total - section.shown)
    ]
    remedy = "--all shows more" if cut else "see `queue list` and `claim list`"
    return f"not shown: {', '.join(counts)}; {remedy}" if counts else ""


def draw(
    status: Json, done: Sequence[str], everything: bool, columns: int, room: int | None
) -> list[str]:
    """At most `room` lines. `done` names the items finished lately, oldest first."""
    room = _EVERY if room is None else max(room, 1)
    needs = list(map(need_row, status.get("needsYou", [])))
    notices = [(line,) for notice in status["notices"] for line in wrapped(notice, "  ")]
    holdups = control.holdups(status) + control.capacity(status)
    sections = [
        _Section("line{s} of notices", notices, share=3),
        _Section(
            "needing you", needs, NEED_HEADINGS, share=4, total=status.get("needsYouCount", 0)
        ),
        _working(status),
        _Section("line{s} on pauses and fleets", [(line,) for line in holdups], share=2),
        _queue(status["queue"], done),
        _pulls(status["rows"], everything, room),
        _Section("run state{s}", run_states(status), ("REPOSITORY", "RUN STATE", "SINCE"), share=0),
    ]
    sections = [section for section in sections if section.rows or section.summary]
    spaced = _fit(sections, room)
    if _left_out(sections, True):  # The line that says so needs room too.
        for section in sections:
            section.shown = 0
        spaced = _fit(sections, room - 1)
    drawn = [lines for section in sections if (lines := section.lines(columns))]
    lines = [line for each in drawn for line in [""] * spaced + each][spaced:]
    if note := _left_out(sections, room < _EVERY and not everything):
        return [*lines[: room - 1], clip(note, columns)]
    return lines[:room] or [NOTHING]
