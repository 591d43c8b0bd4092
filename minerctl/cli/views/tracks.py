"""Tracked repositories and the brief, as text."""

import sys
from collections.abc import Iterator

from minerctl.cli.views.table import Escaped, Minor, Table, wrapped
from minerctl.cli.views.words import counted, relative
from minerctl.wire import Json


def _criteria(track: Json) -> str | None:
    labels = track["labels"] and f"labelled {' and '.join(track['labels'])}"
    assignee = track["assignee"] and f"assigned to {track['assignee']}"
    return ", ".join(filter(None, (labels, assignee))) or None


def _also_heard(track: Json) -> str | None:
    bots = track.get("trust") and f"reviews by {', '.join(track['trust'])}"
    heard = ", and for ".join(filter(None, (bots, track.get("comments") and "plain comments")))
    return f"an agent is also sent back for {heard}" if heard else None


def _footnotes(track: Json) -> Iterator[str]:
    terms = (
        _also_heard(track),
        track.get("contributor") and "you are a contributor, so a maintainer merges",
        track.get("maxOpen") and f"at most {counted(track['maxOpen'], 'open pull request')}",
    )
    for sentence in filter(None, (*terms, track["lastError"], *track["unknown"])):
        yield from wrapped(f"{track['repoFullName']}: {sentence}", "  ")


def _row(track: Json) -> tuple[object, ...]:
    figures = (track["followedCount"], track["priority"], track["followUps"])
    return track["repoFullName"], *figures, relative(track["lastLookedAt"]), _criteria(track)


def tracked(result: Json, params: Json) -> Iterator[str]:
    if "tracks" in result:
        table = Table(
            "REPOSITORY", "ISSUES", Minor("PRIORITY"), Minor("FOLLOW-UPS"), "LOOKED", "QUEUES"
        )
        yield from table.lines(map(_row, result["tracks"])) or ["no tracked repositories"]
        for track in result["tracks"]:
            yield from _footnotes(track)
        return
    track, criteria = result["track"], _criteria(result["track"])
    what = (
        f"queues open issues {criteria}"
        if criteria
        else "follows the issues that you queue or claim"
    )
    yield f"tracking {track['repoFullName']}: {what}; {counted(track['followUps'], 'follow-up')}"
    yield from _footnotes(track)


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
