"""Tracked repositories and the brief, as text."""

import sys
from collections.abc import Iterator

from minerctl.cli.views.table import Escaped, Minor, Table
from minerctl.cli.views.words import counted, relative
from minerctl.wire import Json


def _criteria(track: Json) -> str | None:
    labels = track["labels"] and f"labelled {' and '.join(track['labels'])}"
    assignee = track["assignee"] and f"assigned to {track['assignee']}"
    return ", ".join(filter(None, (labels, assignee))) or None


def _caveats(track: Json) -> list[str]:
    sentences = filter(None, (track["lastError"], *track["unknown"]))
    return [f"{track['repoFullName']}: {sentence}" for sentence in sentences]


def _row(track: Json) -> tuple[object, ...]:
    figures = (track["followedCount"], track["priority"], track["followUps"])
    return track["repoFullName"], *figures, relative(track["lastLookedAt"]), _criteria(track)


def tracked(result: Json, params: Json) -> Iterator[str]:
    if "tracks" in result:
        table = Table(
            "REPOSITORY", "ISSUES", Minor("PRIORITY"), Minor("FOLLOW-UPS"), "LOOKED", "QUEUES"
        )
        yield from table.lines(map(_row, result["tracks"])) or ["no tracked repositories"]
        yield from (line for track in result["tracks"] for line in _caveats(track))
        return
    track, criteria = result["track"], _criteria(result["track"])
    what = (
        f"queues open issues {criteria}"
        if criteria
        else "follows the issues that you queue or claim"
    )
    yield f"tracking {track['repoFullName']}: {what}; {counted(track['followUps'], 'follow-up')}"
    yield from _caveats(track)


def untracked(result: Json, params: Json) -> Iterator[str]:
    track = result["track"]
    yield (
        f"stopped tracking {track['repoFullName']}"
        if track
        else f"{params['repoFullName']} was not tracked"
    )


def brief(result: Json, params: Json) -> Iterator[str]:
    """A pipe gets the brief as it is. On a terminal, control characters are escaped."""
    for line in result["text"].removesuffix("\n").split("\n"):
        yield line.expandtabs(4) if sys.stdout.isatty() else Escaped(line)
