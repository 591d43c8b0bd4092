"""`show`: one issue's whole story."""

import sys
from collections.abc import Iterator

from minerctl.cli.views import needs, pulls, queue
from minerctl.cli.views.events import phrase
from minerctl.cli.views.report import usage_phrases
from minerctl.cli.views.table import Minor, Table, wrapped
from minerctl.cli.views.words import age, item_name, lease, pull_name, relative, seconds_since, span
from minerctl.wire import Json

_EVENTS_ON_A_TERMINAL = 12


def _note_lines(note: str | None) -> Iterator[str]:
    """Wrap a note without clipping it, since it may be a question for the reader."""
    for line in (note or "").splitlines():
        yield from wrapped(f"  {line}", "  ")


def _item(entry: Json) -> Iterator[str]:
    facts = [
        queue.state(entry) + (f" {age(entry['since'])}" if entry["since"] else "") + lease(entry),
        entry["notBefore"] and f"due {relative(entry['notBefore'])}",
        entry["heldBecause"] and queue.why_held(entry),
        f"priority {entry['priority']}",
        f"queued {relative(entry['enqueuedAt'])}",
    ]
    yield from wrapped(", ".join(filter(None, facts)), "  ")
    yield from _note_lines(entry["note"])


def _summary(story: Json, params: Json) -> Iterator[str]:
    entry, claim = story["entry"], story["claim"]
    title = entry and entry["title"]
    yield from wrapped(item_name(entry or params) + (f": {title}" if title else ""), "  ")
    yield from _item(entry) if entry else ["not in the queue"]
    if claim and claim["status"] == "active" and not claim.get("itemToken"):
        yield f"claimed {relative(claim['claimedAt'])}{lease(claim)}"
        yield from _note_lines(claim["note"])
    if move := story.get("nextMove"):
        held_by = ", ".join(story["heldBy"])
        yield from wrapped(f"next move: {move}" + (f", for {held_by}" if held_by else ""), "  ")
    if story.get("need") and sys.stdout.isatty():
        yield from needs.told(story["need"])


def _attempt_row(attempt: Json) -> tuple[object, ...]:
    began, ended = seconds_since(attempt["startedAt"]), seconds_since(attempt["endedAt"])
    took = None if began is None else span(max(began - (ended or 0), 0))
    outcome = (attempt["result"] or "running", attempt["exitCode"], attempt["note"] or "")
    return attempt["number"], attempt["owner"], relative(attempt["startedAt"]), took, *outcome


def _last_words(attempt: Json) -> Iterator[str]:
    usage = ", ".join(usage_phrases(attempt.get("usage")))
    facts = [f"used {usage}"] if usage else []
    if attempt.get("summary"):
        facts.append("said:")
    if facts:
        yield f"attempt {attempt['number']} {' and '.join(facts)}"
        yield from _note_lines(attempt["summary"])


def _attempts(story: Json, params: Json) -> list[str]:
    table = Table("ATTEMPT", "OWNER", Minor("STARTED"), "TOOK", "RESULT", "EXIT", "NOTE")
    lines = table.lines(map(_attempt_row, story["attempts"]))
    if any(attempt["log"] for attempt in story["attempts"]):
        lines.append(f"`minerctl logs {item_name(params)} [--attempt N]` has what they printed")
    lines += [line for attempt in story["attempts"] for line in _last_words(attempt)]
    if workspace := story["attempts"] and story["attempts"][-1].get("workspace"):
        lines += wrapped(f"workspace: {workspace}", "  ")
    return lines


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


def _events(story: Json, params: Json) -> list[str]:
    events = story["events"][-_EVENTS_ON_A_TERMINAL:] if sys.stdout.isatty() else story["events"]
    own_name = item_name(story["entry"] or params)
    lines = Table("EVENT", "WHEN", "WHAT").lines(_event_row(event, own_name) for event in events)
    if story["more"] or len(events) < len(story["events"]):
        lines.append("earlier events are left out; `minerctl ledger list` has them")
    return lines


def told(story: Json, params: Json) -> Iterator[str]:
    params = {**params, "identifier": story.get("identifier", params["identifier"])}
    yield from _summary(story, params)
    for section in (_pulls(story["prs"]), _attempts(story, params), _events(story, params)):
        yield from ["", *section] if section else []
