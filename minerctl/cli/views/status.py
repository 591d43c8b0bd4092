"""`status` as text. `Overview` holds the facts, and a terminal and a pipe each lay them out.

The terminal's wording may change. The pipe's tables are read by scripts, and keep their form.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from minerctl import refs
from minerctl.cli.views import control, needs, pulls, screen
from minerctl.cli.views.screen import Section
from minerctl.cli.views.table import Minor, escaped, print_lines, terminal_size, wrapped
from minerctl.cli.views.words import (
    age,
    counted,
    issue_name,
    item_name,
    lease_end,
    pull_name,
    relative,
)
from minerctl.wire import Json

_NOTHING = "no pull requests, claims or queued work"
_PULL_HEADINGS = (
    "PULL REQUEST",
    "OUTCOME",
    Minor("CI"),
    Minor("POLLED"),
    Minor("WATCHED"),
    "DETAIL",
)
_DONE_NAMED = 3
_PULLS_GUARANTEED = 3
_CURSOR_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


class QueueCounts(NamedTuple):
    """The daemon's `queuedCount` is the sum of these."""

    ready: int
    delayed: int
    held: int
    parked: int


class Overview:
    """What a reply to `status` says, sorted and counted."""

    def __init__(self, status: Json, shows_all: bool) -> None:
        self.status = status
        self.needs: list[Json] = status.get("needsYou", [])
        self.need_count: int = status.get("needsYouCount", 0)
        self.holdups = control.holdups(status)
        rows = status["rows"]
        listed = [row for row in rows if shows_all or row["outcome"] not in pulls.FINISHED]
        self.pulls: list[Json] = sorted(listed, key=pulls.urgency)
        self.unlisted_pull_count = len(rows) - len(listed)
        self.outcomes: Counter[str | None] = Counter(row["outcome"] for row in rows)
        self.queue: Json = status["queue"]
        waiting = {
            name: self.queue.get(f"{name}Count", 0) for name in ("delayed", "held", "parked")
        }
        self.counts = QueueCounts(self.queue["queuedCount"] - sum(waiting.values()), **waiting)
        run_states = [
            (repo["repoFullName"], repo["runState"], relative(repo["runStateUpdatedAt"]))
            for repo in status["runPortfolio"]
            if repo["runState"]
        ]
        self.run_states = Section(
            run_states, ("REPOSITORY", "RUN STATE", "SINCE"), noun="run state{s}"
        )


def _pull_row(row: Json, polled: str | None, detail: str) -> tuple[object, ...]:
    watched = "yes" if row["watched"] else "no"
    return pull_name(row), row["outcome"], row["ciState"], polled, watched, detail


def _counted_line(count: int, text: str) -> list[str]:
    return [f"{count} {text}"] if count else []


def piped(status: Json, params: Json) -> list[str]:
    overview = Overview(status, "all" in params)
    more_needs = _counted_line(overview.need_count - len(overview.needs), "more")
    blocks = (
        status["notices"],
        needs.piped(overview.needs) + more_needs,
        overview.holdups,
        _piped_pulls(overview).whole(),
        _piped_claims(status).whole(),
        _piped_queue(overview).whole(),
        overview.run_states.whole(),
    )
    lines = [line for block in blocks if block for line in (*block, "")]
    return lines[:-1] or [_NOTHING]


def _piped_pulls(overview: Overview) -> Section:
    rows = [
        _pull_row(row, relative(row["lastPolledAt"]), pulls.detail(row) or pulls.subject(row))
        for row in overview.pulls
    ]
    summary = _counted_line(overview.unlisted_pull_count, "merged or closed; --all shows them")
    return Section(rows, _PULL_HEADINGS, summary=summary)


def _piped_claims(status: Json) -> Section:
    def row(claim: Json) -> tuple[object, ...]:
        since = relative(claim["claimedAt"])
        return issue_name(claim), claim["owner"], since, lease_end(claim), claim["note"] or ""

    rows = [row(claim) for claim in status["claims"]]
    more = status["claimCount"] - len(rows)
    summary = _counted_line(more, "more; see `minerctl claim list --status active`")
    return Section(rows, ("CLAIM", "OWNER", "SINCE", "ENDS", "NOTE"), summary=summary)


def _piped_queue(overview: Overview) -> Section:
    def row(entry: Json) -> tuple[object, ...]:
        name = f"{entry['repoFullName']} {entry['identifier']}"
        return name, entry["status"], entry["priority"], entry["owner"], lease_end(entry)

    queue, counts = overview.queue, overview.counts
    totals = [
        *_counted_line(queue["inProgressCount"], "in progress"),
        *_counted_line(queue["queuedCount"], "queued"),
        *_counted_line(counts.delayed, "of them delayed"),
        *_counted_line(counts.parked, "of them parked"),
    ]
    summary = [", ".join(totals)] if totals else []
    summary += _counted_line(counts.held, "held; see `minerctl queue list --status held`")
    summary += control.silences(overview.status)
    rows = [row(entry) for entry in queue["inProgress"] + queue["next"]]
    return Section(rows, ("QUEUE", "STATUS", "PRIORITY", "OWNER", "ENDS"), summary=summary)


def print_screen(status: Json, done: Sequence[str], shows_all: bool) -> None:
    size = terminal_size()
    assert size is not None
    # Two lines are kept for the command that was typed and for the next prompt.
    print_lines(draw(status, done, shows_all, size.columns, None if shows_all else size.lines - 2))


def redraw_screen(status: Json, done: Sequence[str], shows_all: bool) -> None:
    size = terminal_size()
    assert size is not None
    lines = draw(status, done, shows_all, size.columns, size.lines - 1)
    frame = "".join(f"{_CLEAR_LINE}{escaped(line)}\n" for line in lines)
    print(_CURSOR_HOME + frame, end=_CLEAR_BELOW, flush=True)


def draw(
    status: Json, done: Sequence[str], shows_all: bool, columns: int, room: int | None
) -> list[str]:
    """Return at most `room` lines. `done` names the items finished recently, oldest first."""
    overview = Overview(status, shows_all)
    notices = [(line,) for notice in status["notices"] for line in wrapped(notice, "  ")]
    sentences = overview.holdups + control.capacity(status)
    holdups = [(line,) for sentence in sentences for line in wrapped(sentence, "  ")]
    sections = [
        Section(notices, noun="line{s} of notices", guaranteed=3),
        needs.NeedsSection(overview.needs, overview.need_count, columns),
        _working(status),
        Section(holdups, noun="line{s} on pauses and fleets", guaranteed=2),
        _terminal_queue(overview, done),
        _terminal_pulls(overview),
        overview.run_states,
    ]
    return screen.draw(sections, columns, room, shows_all) or [_NOTHING]


def _working(status: Json) -> Section:
    queue, claims, running = status["queue"], status["claims"], status["queue"]["inProgress"]
    printed_at = control.last_outputs(status)

    def place(record: Json, number: object) -> tuple[object, ...]:
        return record["apiBaseUrl"], record["repoFullName"].lower(), number

    taken = {place(entry, refs.number_in(entry["identifier"], "issue:")) for entry in running}
    bare_claims = [
        claim
        for claim in claims
        if not claim.get("itemToken") and place(claim, claim["issueNumber"]) not in taken
    ]

    def row(
        name: str, lease: Json, since: object, tries: int, what: str | None
    ) -> Sequence[object]:
        ends = relative(lease["expiresAt"]) or ""
        silent = [age(printed_at.get(lease.get("token"))) or ""] if printed_at else []
        return (
            name,
            lease["owner"],
            age(since),
            *silent,
            ends,
            tries if tries > 1 else "",
            what or "",
        )

    rows = [
        *(
            row(item_name(entry), entry, entry.get("since"), entry["attempts"], entry.get("title"))
            for entry in running
        ),
        *(
            row(issue_name(claim), claim, claim["claimedAt"], 0, claim["note"])
            for claim in bare_claims
        ),
    ]
    # The lists are cut short, so the total comes from the counts. A running item has a claim too.
    total = max(queue["inProgressCount"] + len(bare_claims), status["claimCount"])
    silence = ["SILENT"] if printed_at else []
    headings = ("WORKING", "OWNER", "FOR", *silence, Minor("ENDS"), Minor("TRY"), "ON")
    return Section(rows, headings, noun="at work", guaranteed=12, total=total)


def _terminal_queue(overview: Overview, done: Sequence[str]) -> Section:
    counts = overview.counts._asdict()
    totals = ", ".join(f"{count} {name}" for name, count in counts.items() if count > 0)
    summary = [f"queue: {totals}"] if totals else []
    if done:
        latest = ", ".join(reversed(done[-_DONE_NAMED:]))
        more = ", ..." if len(done) > _DONE_NAMED else ""
        summary.append(f"done in the last 24h: {len(done)} ({latest}{more})")
    rows = [
        (item_name(entry), entry["priority"], age(entry["enqueuedAt"]), entry.get("title") or "")
        for entry in overview.queue["next"]
    ]
    return Section(rows, ("NEXT", "PRIORITY", "WAITED", "TITLE"), noun="up next", summary=summary)


def _terminal_pulls(overview: Overview) -> Section:
    def detail(row: Json) -> str:
        return " | ".join(filter(None, (pulls.detail(row), pulls.subject(row))))

    outcomes = overview.outcomes
    known = ["needs-work", "ready", "open", None, *pulls.FINISHED]
    names = [name for name in dict.fromkeys([*known, *outcomes]) if outcomes[name]]
    words = {"needs-work": f"need{'s' * (outcomes['needs-work'] == 1)} work", None: "not judged"}
    totals = ", ".join(f"{outcomes[name]} {words.get(name, name)}" for name in names)
    summary = [f"{counted(outcomes.total(), 'pull request')}: {totals}"] if totals else []
    rows = [_pull_row(row, age(row["lastPolledAt"]), detail(row)) for row in overview.pulls]
    # A pull request that needs a person is among the needs, so these rows give way to them.
    guaranteed = max(_PULLS_GUARANTEED - overview.need_count, 0)
    return Section(rows, _PULL_HEADINGS, noun="PR{s}", guaranteed=guaranteed, summary=summary)
