"""What is known of each followed issue, and what has been done about it. Times are milliseconds."""

from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec import Struct

from minerd.host.clock import milliseconds_sql
from minerd.sqlite.connection import Tx
from minerd.stores.queue.queue_items import HeldBecause
from minerd.stores.queue.tracks import Track


class State(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    DELETED = "deleted"
    TRANSFERRED = "transferred"


class Closer(Struct, omit_defaults=True):
    """A pull request that would close the issue, or has."""

    number: int
    is_ours: bool
    is_open: bool
    is_merged: bool = False
    elsewhere: str | None = None
    """Its repository, if that is not the issue's."""


def folded_login(name: str) -> str:
    """REST calls an app `name[bot]`, and GraphQL calls it `name`."""
    return name.lower().removesuffix("[bot]")


class Seen(Struct, omit_defaults=True):
    """An issue as GitHub last gave it. Labels are in lower case, and logins folded."""

    state: State
    reason: str | None = None
    title: str | None = None
    updated_at: int = 0
    labels: list[str] = []
    assignees: list[str] = []
    me: str | None = None
    """The token's login."""
    blockers: int = 0
    closers: list[Closer] | None = None
    """None until GraphQL has told."""


class CauseKind(StrEnum):
    FAILURE = "failure"
    CONFLICT = "conflict"
    REVIEW = "review"
    THREAD = "thread"
    BEHIND = "behind"


class Cause(Struct, frozen=True):
    kind: CauseKind
    id: str
    """The head, or the review's or comment's own id."""
    subject: str = ""
    """The check's name, or the author's login."""

    @property
    def key(self) -> str:
        return f"{self.kind} {self.id} {self.subject}"


class Round(Struct, omit_defaults=True):
    """From when an item is queued for a pull request's sake until an attempt at it ends `done`."""

    pr_number: int
    head: str
    causes: list[Cause]
    by_hand: bool = False
    started_at: int = 0
    """When its latest attempt did."""

    @property
    def counts(self) -> bool:
        return not self.by_hand and any(c.kind is not CauseKind.BEHIND for c in self.causes)


class Followed(Struct, omit_defaults=True):
    since: int
    seen: Seen | None = None
    held: HeldBecause | None = None
    learnt_at: int = 0
    """When its state or its hold last changed."""
    matched_labels: list[str] = []
    matched_assignee: str | None = None
    """What the track asked for when the issue last matched. Only that can be lost."""
    was_queued: bool = False
    removed: bool = False
    reopened: bool = False
    """It has been, and its item has yet to come back."""
    requeued: bool = False
    """A person has queued it again, and it has not been done since."""
    finished_at: int | None = None
    """When an agent did."""
    idle_since: int | None = 0
    """None while somebody is on it. Only a poll begun since then shows what they left."""
    past_prs: list[int] = []
    """Those that had ended when the work last began afresh."""
    round: Round | None = None
    last_round: Round | None = None
    """The last that an agent finished."""
    used: int = 0
    """The rounds that count, since a person last granted any."""
    updates: int = 0
    """The rounds in a row that were only for being behind."""
    taken: dict[str, bool] = {}
    """The keys of the causes that have had their round. False if a person waived it instead."""
    gave_up: bool = False
    """Whether it is the follow-ups that parked it."""


class Pace(StrEnum):
    """How pressing it is to look at an issue. One that is no longer followed has none."""

    FIRST = "first"
    PRESSING = "pressing"
    ROUTINE = "routine"
    CLOSED = "closed"


class MoveKind(StrEnum):
    ADDED = "added"
    TAKEN = "taken"
    FINISHED = "finished"
    WAIVED = "waived"
    """Marked done while nobody was on it."""
    REQUEUED = "requeued"
    REMOVED = "removed"
    OTHER = "other"


class Move(NamedTuple):
    kind: MoveKind
    leased_at: int | None


_THIS = "repo_full_name = ?1 AND issue_number = ?2"
_decode = msgspec.json.Decoder(Followed).decode


def _read(text: str | None) -> Followed | None:
    try:
        return _decode(text) if text else None
    except msgspec.DecodeError:
        return None


def get(tx: Tx, repo: str, number: int) -> Followed | None:
    return _read(tx.value(f"SELECT record FROM minerd_followed WHERE {_THIS}", repo, number))


def put(tx: Tx, track: Track, number: int, one: Followed, pace: Pace | None) -> None:
    """Writes nothing if nothing has changed."""
    tx.execute(
        """INSERT INTO minerd_followed VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (repo_full_name, issue_number) DO UPDATE SET (pace, learnt_at, record) =
            (?4, ?5, ?6) WHERE (pace, record) IS NOT (?4, ?6)""",
        (track.repo, number, track.url, pace, one.learnt_at, msgspec.json.encode(one).decode()),
    )


def with_pace(tx: Tx, repo: str, pace: Pace, learnt_since: int = 0) -> list[int]:
    sql = """SELECT json_group_array(issue_number) FROM minerd_followed
        WHERE repo_full_name = ? AND pace = ? AND learnt_at >= ?"""
    return msgspec.json.decode(tx.value(sql, repo, pace, learnt_since), type=list[int])


def unclosed(tx: Tx, repo: str) -> list[int]:
    paces = (Pace.FIRST, Pace.PRESSING, Pace.ROUTINE)
    return [number for pace in paces for number in with_pace(tx, repo, pace)]


def count(tx: Tx, repo: str) -> int:
    """The unclosed ones, with those that are about to be followed."""
    sql = """SELECT count(*) FROM (SELECT issue_number FROM minerd_followed
            WHERE repo_full_name = ?1 AND pace <> 'closed'
        UNION SELECT issue_number FROM minerd_moves WHERE repo_full_name = ?1)"""
    return int(tx.value(sql, repo))


def sightings(tx: Tx, repo: str) -> dict[int, Seen]:
    """Of the issues that have been queued at some time."""
    sql = "SELECT issue_number, record FROM minerd_followed WHERE repo_full_name = ?"
    found = ((number, _read(text)) for number, text in tx.execute(sql, (repo,)))
    return {number: one.seen for number, one in found if one and one.seen and one.was_queued}


def moved(tx: Tx, url: str, limit: int) -> list[tuple[str, int]]:
    """The issues whose items have moved, the earliest first."""
    sql = """SELECT repo_full_name, issue_number FROM minerd_moves
        WHERE api_base_url = ? COLLATE NOCASE ORDER BY id LIMIT ?"""
    return tx.execute(sql, (url, limit)).fetchall()


def moves(tx: Tx, repo: str, number: int) -> list[Move]:
    sql = (
        f"SELECT kind, {milliseconds_sql('leased_at')} FROM minerd_moves WHERE {_THIS} ORDER BY id"
    )
    return [Move(MoveKind(kind), at) for kind, at in tx.execute(sql, (repo, number))]


def forget_moves(tx: Tx, repo: str, number: int) -> None:
    tx.execute(f"DELETE FROM minerd_moves WHERE {_THIS}", (repo, number))
