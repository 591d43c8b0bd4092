"""The tracked repositories, and the options of each."""

from typing import Any, NamedTuple

import msgspec

from minerd.sqlite.connection import Tx
from minerd.stores import names
from minerd.stores.names import as_json
from minerd.stores.queue import needs
from minerd.stores.queue.tracking_schema import note_move_sql


class Track(NamedTuple):
    repo: str
    url: str
    labels: list[str]
    assignee: str | None
    priority: float
    follow_ups: int
    trust: tuple[str, ...] = ()
    """The bots whose words count, and whose pull requests are ours."""
    comments: bool = False
    """Whether a plain comment starts a round."""
    contributor: bool = False
    """Whether the repository is somebody else's."""
    max_open: int | None = None
    """The most pull requests that we may have open there, counting those on their way."""
    edition: int = 0
    """It changes whenever the track is replaced, so that a poll begun earlier is discarded."""

    @property
    def queues(self) -> bool:
        """Whether it queues issues, as well as following those that are queued."""
        return bool(self.labels or self.assignee)


class TracksChanged(NamedTuple):
    """The commit event for adding or replacing a track."""


_COLUMNS = """repo_full_name, api_base_url, labels, assignee, priority, follow_ups, trust, comments,
    contributor, max_open, edition"""
_SELECT = f"SELECT {_COLUMNS} FROM minerd_tracks"


def _track(row: tuple[Any, ...]) -> Track:
    stored = dict(zip(Track._fields, row, strict=True))
    stored["labels"] = msgspec.json.decode(stored["labels"])
    stored["trust"] = tuple(msgspec.json.decode(stored["trust"]))
    stored["comments"] = bool(stored["comments"])
    stored["contributor"] = bool(stored["contributor"])
    return Track(**stored)


def get(tx: Tx, repo: str) -> Track | None:
    row = tx.execute(f"{_SELECT} WHERE repo_full_name = ?", (repo,)).fetchone()
    return _track(row) if row else None


def on_host(tx: Tx, repo: str, url: str) -> Track | None:
    """The repository's track, unless that follows a repository of its name on another GitHub."""
    track = get(tx, repo)
    return track if track and track.url.lower() == url.lower() else None


def listed(tx: Tx) -> list[Track]:
    return [_track(row) for row in tx.execute(f"{_SELECT} ORDER BY repo_full_name")]


def put(tx: Tx, track: Track) -> Track:
    """Add or replace a track. What is known of its issues is kept."""
    old = get(tx, track.repo)
    if old is not None and old.url.lower() != track.url.lower():
        remove(tx, old)
    spelling = old.repo if old else names.stored_spelling(tx, "miner_portfolio_queue", track.repo)
    track = track._replace(repo=spelling, edition=max(tx.now, old.edition + 1 if old else 0))
    tx.execute(
        f"""INSERT OR REPLACE INTO minerd_tracks ({_COLUMNS}, updating)
        VALUES (:repo, :url, :labels, :assignee, :priority, :follow_ups, :trust, :comments,
            :contributor, :max_open, :edition,
            (SELECT updating FROM minerd_tracks WHERE repo_full_name = :repo))""",
        track._asdict() | {"labels": as_json(track.labels), "trust": as_json(track.trust)},
    )
    unfinished = note_move_sql("l", "'other'", source="minerd_pending l CROSS JOIN")
    tx.execute(f"{unfinished} AND l.repo = ?", (names.folded(track.repo),))
    tx.publish(TracksChanged())
    return track


def remove(tx: Tx, track: Track) -> None:
    """Remove a track. Its items stay in the queue, and their holds end."""
    place = (track.repo, track.url)
    for table in ("minerd_tracks", "minerd_followed", "minerd_moves"):
        tx.execute(f"DELETE FROM {table} WHERE repo_full_name = ?", (track.repo,))
    tx.execute(
        f"UPDATE minerd_issue_states SET held_because = NULL WHERE {names.SAME_REPO_AND_URL}", place
    )
    tx.execute(
        f"UPDATE minerd_pending SET held = NULL WHERE held NOTNULL AND {names.SAME_REPO_AND_URL}",
        place,
    )
    needs.drop_all_of(tx, track.repo, *needs.OF_ISSUES, needs.Kind.GITHUB, needs.Kind.CI_BROKEN)


def updating(tx: Tx, repo: str) -> int | None:
    """Return the issue that holds the repository's slot for catching up with the base."""
    number: int | None = tx.value(
        "SELECT updating FROM minerd_tracks WHERE repo_full_name = ?", repo
    )
    return number


def set_updating(tx: Tx, repo: str, number: int | None) -> None:
    tx.execute("UPDATE minerd_tracks SET updating = ? WHERE repo_full_name = ?", (number, repo))
