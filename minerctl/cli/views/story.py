"""`show`: one issue's whole story."""

import os
import sys
from collections.abc import Iterator

from minerctl.cli.views import needs, pulls, queue, takeover
from minerctl.cli.views.events import phrase
from minerctl.cli.views.report import usage_phrases
from minerctl.cli.views.table import Minor, Table, height, terminal_size, wrapped
from minerctl.cli.views.words import age, item_name, lease, pull_name, relative, seconds_since, span
from minerctl.holds import why_held
from minerctl.wire import Json

_EVENTS_ON_A_TERMINAL = 12
_OTHER_LINES = 3
"""The command, a line on what was left out, and the prompt."""


def _note_lines(note: str | None) -> Iterator[str]:
    """Wrap a note without clipping it, since it may be a question for the reader."""
    for line in (note or "").splitlines():
        yield from wrapped(f"  {line}", "  ")


def _item(entry: Json) -> Iterator[str]:
    facts = [
        queue.state(entry) + (f" {age(entry['since'])}" if entry["since"] else "") + lease(entry),
        entry["notBefore"] and f"due {relative(entry['notBefore'])}",
        entry["heldBecause"] and why_held(entry["heldBecause"]),
        f"priority {entry['priority']}",
        f"queued {relative(entry['enqueuedAt'])}",
    ]
    yield from wrapped(", ".join(filter(None, facts)), "  ")


def _is_in_need(text: str | None, story: Json) -> bool:
    """Whether a terminal shows this text anyway, as a part of the need."""
    return sys.stdout.isatty() and bool(
        text and story.get("need") and text in story["need"]["detail"]
    )


def _summary(story: Json, params: Json) -> Iterator[str]:
    entry, claim = story["entry"], story["claim"]
    title = entry and entry["title"]
    yield from wrapped(item_name(entry or params) + (f": {title}" if title else ""), "  ")
    yield from takeover.lines(story, params)
    yield from _item(entry) if entry else ["not in the queue"]
    if entry and not _is_in_need(entry["note"], story):
        yield from _note_lines(entry["note"])
    if claim and claim["status"] == "active" and not claim.get("itemToken"):
        yield f"claimed {relative(claim['claimedAt'])}{lease(claim)}"
        yield from _note_lines(claim["note"])
    if move := story.get("nextMove"):
        held_by = ", ".join(story["heldBy"])
        yield from wrapped(f"next move: {move}" + (f", for {held_by}" if held_by else ""), "  ")
    if story.get("need") and sys.stdout.isatty():
        yield from needs.told(story["need"])
    reached = [a for a in story["attempts"] if a.get("workspace") or a.get("leftBehind")]
    last = reached[-1] if reached else {}
    if workspace := story.get("workspace") or last.get("workspace"):
        # The path is not wrapped, so that it can be copied.
        yield f"workspace{'' if os.path.isdir(workspace) else ' (removed)'}: {workspace}"
    if last.get("leftBehind"):
        yield f"attempt {last['number']} left behind {last['leftBehind']}"


def _attempt_row(attempt: Json) -> tuple[object, ...]:
    began, ended = seconds_since(attempt["startedAt"]), seconds_since(attempt["endedAt"])
    took = None if began is None else span(max(began - (ended or 0), 0))
    outcome = (attempt["result"] or "running", attempt["exitCode"], attempt["note"] or "")
    return attempt["number"], attempt["owner"], relative(attempt["startedAt"]), took, *outcome


def _last_words(attempt: Json, story: Json) -> Iterator[str]:
    usage = ", ".join(usage_phrases(attempt.get("usage")))
    facts = [f"used {usage}"] if usage else []
    summary = None if _is_in_need(attempt.get("summary"), story) else attempt.get("summary")
    if summary:
        facts.append("said:")
    if facts:
        yield f"attempt {attempt['number']} {' and '.join(facts)}"
        yield from _note_lines(summary)


def _attempts(story: Json, params: Json, room: int | None) -> list[str]:
    """If the room is limited, earlier attempts' words give way first, and then their rows."""
    table = Table("ATTEMPT", "OWNER", Minor("STARTED"), "TOOK", "RESULT", "EXIT", "NOTE")
    attempts = story["attempts"][-max(room // 3, 1) :] if room is not None else story["attempts"]
    lines = table.lines(map(_attempt_row, attempts))
    if any(attempt["log"] for attempt in attempts):
        lines.append(f"`minerctl logs {item_name(params)} [--attempt N]` has what they printed")
    words = [line for attempt in attempts for line in _last_words(attempt, story)]
    if room is not None and attempts and len(lines) + len(words) > room:
        words = list(_last_words(attempts[-1], story))[: max(room - len(lines), 0)]
    return lines + words


def _pulls(rows: list[Json]) -> list[str]:
    return Table("PULL REQUEST", "OUTCOME", Minor("CI"), Minor("POLLED"), "DETAIL").lines(
        (
            *(pull_name(row), row["outcome"], row["ciState"], relative(row["lastPolledAt"])),
            pulls.detail(row) or pulls.subject(row),
        )
        for row in rows
    )


def _event_row(event: Json, own_name: str) -> tuple[object, ...]:
    """A linked pull request's event is prefixed with its name, to tell it from the issue's."""
    name, what = phrase(event)
    if name and name.lower() != own_name.lower():
        what = f"{name}: {what}"
    return event["id"], relative(event["createdAt"]), what


def _events(story: Json, params: Json, room: int | None) -> list[str]:
    events = story["events"]
    if room is not None:
        events = events[-min(room - 1, _EVENTS_ON_A_TERMINAL) :] if room > 1 else []
    own_name = item_name(story["entry"] or params)
    return Table("EVENT", "WHEN", "WHAT").lines(_event_row(event, own_name) for event in events)


def told(story: Json, params: Json) -> list[str]:
    """A pipe gets the whole story. On a terminal, its history gets the room that is left."""
    params = {**params, "identifier": story.get("identifier", params["identifier"])}
    size, lines, is_cut = terminal_size(), list(_summary(story, params)), False
    if prs := _pulls(story["prs"]):
        lines += ["", *prs]
    for draw in (_attempts, _events):
        room = size.lines - _OTHER_LINES - height([*lines, ""], size.columns) if size else None
        section = draw(story, params, room)
        lines += ["", *section] if section else []
        is_cut = is_cut or len(section) < len(draw(story, params, None))
    if is_cut:
        lines.append(f"more is left out; `minerctl show {item_name(params)} | less` has it")
    elif story["more"]:
        lines.append("earlier events are left out; `minerctl ledger list` has them")
    return lines
