"""Tracked repositories and the brief, as text."""

from __future__ import annotations

import sys

from minerctl.cli.views.table import Drawn, Table
from minerctl.cli.views.words import counted, relative

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from minerctl.wire import Json


def _wanted(track: Json) -> str | None:
    labels = track["labels"] and f"labelled {' and '.join(track['labels'])}"
    assignee = track["assignee"] and f"assigned to {track['assignee']}"
    return ", ".join(filter(None, (labels, assignee))) or None


def _caveats(track: Json) -> list[str]:
    said = filter(None, (track["lastError"], *track["unknown"]))
    return [f"{track['repoFullName']}: {sentence}" for sentence in said]


def _row(track: Json) -> tuple[object, ...]:
    figures = (track["followedCount"], track["priority"], track["followUps"])
    return track["repoFullName"], *figures, relative(track["lastLookedAt"]), _wanted(track)


def tracked(result: Json, params: Json) -> Iterator[str]:
    if "tracks" in result:
        table = Table("REPOSITORY", "ISSUES", "PRIORITY?", "FOLLOW-UPS?", "LOOKED", "QUEUES")
        yield from table.lines(map(_row, result["tracks"])) or ["no tracked repositories"]
        yield from (line for track in result["tracks"] for line in _caveats(track))
        return
    track, wanted = result["track"], _wanted(result["track"])
    what = (
        f"queues open issues {wanted}" if wanted else "follows the issues that you queue or claim"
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
    """An agent is given the text as it is, and a terminal nothing that could steer it."""
    for line in result["text"].removesuffix("\n").split("\n"):
        yield line.expandtabs(4) if sys.stdout.isatty() else Drawn(line)
