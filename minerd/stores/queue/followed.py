"""What is known of each followed issue, and what has been done about it.

The structs are stored as JSON, so a renamed field must keep its encoded name. Times are
milliseconds.
"""

from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from minerd.host.clock import milliseconds_sql
from minerd.sqlite.connection import Tx
from minerd.stores.queue.queue_items import HeldBecause
from minerd.stores.queue.tracks import Track


class State(StrEnum):
    OPEN = "open"
    CLOSED = "closed"
    DELETED = "deleted"
    TRANSFERRED = "transferred"


class NextMove(StrEnum):
    """Who or what a followed issue waits for."""

    NONE = "none"
    AGENT = "agent"
    CLAIMANT = "claimant"
    HOLD = "hold"
    CI = "ci"
    MERGE_QUEUE = "merge_queue"
    REVIEWER = "reviewer"
    YOU = "you"


class ClosingPull(Struct, omit_defaults=True):
    """A pull request that would close the issue, or has closed it."""

    number: int
    is_ours: bool
    is_open: bool
    is_merged: bool = False
    elsewhere: str | None = None
    """Its repository, if that is not the issue's."""


def folded_login(name: str) -> str:
    """REST calls an app `name[bot]`, and GraphQL calls it `name`."""
    return name.lower().removesuffix("[bot]")


class IssueSnapshot(Struct, omit_defaults=True):
    """An issue as GitHub last gave it. Labels are in lower case, and logins are folded."""

    state: State
    reason: str | None = None
    title: str | None = None
    updated_at: int = 0
    labels: list[str] = []
    assignees: list[str] = []
    me: str | None = None
    """The token's login."""
    blockers: int = 0
    closers: list[ClosingPull] | None = None
    """None until GraphQL has answered, since REST cannot list them."""


class CauseKind(StrEnum):
    FAILURE = "failure"
    CONFLICT = "conflict"
    REVIEW = "review"
    THREAD = "thread"
    BEHIND = "behind"


class Cause(Struct, frozen=True):
    """One reason for a round."""

    kind: CauseKind
    id: str
    """The head commit, or the id of the review or comment."""
    subject: str = ""
    """The check's name, or the author's login."""

    @property
    def key(self) -> str:
        return f"{self.kind} {self.id} {self.subject}"


class Round(Struct, omit_defaults=True):
    """A follow-up. It lasts from requeueing an item for its PR until an attempt ends `done`."""

    pr_number: int
    head: str
    causes: list[Cause]
    by_hand: bool = False
    started_at: int = 0
    """When its latest attempt started."""

    @property
    def counts(self) -> bool:
        """Whether it uses up one of the track's follow-ups."""
        return not self.by_hand and any(c.kind is not CauseKind.BEHIND for c in self.causes)


class Followed(Struct, omit_defaults=True):
    """The stored record of one followed issue."""

    since: int
    snapshot: IssueSnapshot | None = field(default=None, name="seen")
    held: HeldBecause | None = None
    changed_at: int = field(default=0, name="learnt_at")
    """When we last saw the issue's state or its hold change."""
    matched_labels: list[str] = []
    matched_assignee: str | None = None
    """What the track required when the issue last matched. Only losing these causes a hold."""
    was_queued: bool = False
    removed: bool = False
    """Whether a person has removed its item from the queue."""
    reopened: bool = False
    """Whether the issue was reopened and its item has not been queued again yet."""
    requeued: bool = False
    """Whether a person has queued it again, and no attempt has finished since."""
    finished_at: int | None = None
    """When an agent last finished the item."""
    idle_since: int | None = 0
    """None while somebody works on it. Only a poll begun after this shows the work's result."""
    past_prs: list[int] = []
    """The pull requests that were already merged or closed when the work last restarted."""
    round: Round | None = None
    last_round: Round | None = None
    """The last round that an agent finished."""
    rounds_used: int = field(default=0, name="used")
    """The counted rounds since the issue was queued or a person requeued it."""
    catch_ups: int = field(default=0, name="updates")
    """How many rounds in a row had no cause other than being behind the base."""
    handled_causes: dict[str, bool] = field(default_factory=dict, name="taken")
    """By cause key: True if the cause has had its round, and False if a person waived it."""
    gave_up: bool = False
    """Whether tracking parked the item because follow-ups failed."""


class Pace(StrEnum):
    """How often the issue poller asks about an issue. One that is no longer followed has
    no pace.
    """

    FIRST = "first"
    URGENT = "pressing"
    ROUTINE = "routine"
    CLOSED = "closed"


class ItemChangeKind(StrEnum):
    ADDED = "added"
    TAKEN = "taken"
    FINISHED = "finished"
    WAIVED = "waived"
    """The item was marked done while nobody held it."""
    REQUEUED = "requeued"
    REMOVED = "removed"
    OTHER = "other"


class ItemChange(NamedTuple):
    """A change to a tracked issue's queue item. A trigger records it in `minerd_moves`."""

    kind: ItemChangeKind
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


def put(tx: Tx, track: Track, number: int, record: Followed, pace: Pace | None) -> None:
    """Store the record, unless it is unchanged."""
    tx.execute(
        """INSERT INTO minerd_followed VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (repo_full_name, issue_number) DO UPDATE SET (pace, learnt_at, record) =
            (?4, ?5, ?6) WHERE (pace, record) IS NOT (?4, ?6)""",
        (
            track.repo,
            number,
            track.url,
            pace,
            record.changed_at,
            msgspec.json.encode(record).decode(),
        ),
    )


def with_pace(tx: Tx, repo: str, pace: Pace, changed_since: int = 0) -> list[int]:
    sql = """SELECT json_group_array(issue_number) FROM minerd_followed
        WHERE repo_full_name = ? AND pace = ? AND learnt_at >= ?"""
    return msgspec.json.decode(tx.value(sql, repo, pace, changed_since), type=list[int])


def unclosed(tx: Tx, repo: str) -> list[int]:
    paces = (Pace.FIRST, Pace.URGENT, Pace.ROUTINE)
    return [number for pace in paces for number in with_pace(tx, repo, pace)]


def count(tx: Tx, repo: str) -> int:
    """Count the unclosed issues, including those that are about to be followed."""
    sql = """SELECT count(*) FROM (SELECT issue_number FROM minerd_followed
            WHERE repo_full_name = ?1 AND pace <> 'closed'
        UNION SELECT issue_number FROM minerd_moves WHERE repo_full_name = ?1)"""
    return int(tx.value(sql, repo))


def snapshots(tx: Tx, repo: str) -> dict[int, IssueSnapshot]:
    """Return the snapshots of the issues that have ever been queued."""
    sql = "SELECT issue_number, record FROM minerd_followed WHERE repo_full_name = ?"
    found = ((number, _read(text)) for number, text in tx.execute(sql, (repo,)))
    return {
        number: record.snapshot
        for number, record in found
        if record and record.snapshot and record.was_queued
    }


def with_item_changes(tx: Tx, url: str, limit: int) -> list[tuple[str, int]]:
    """Return the issues whose items have changed since their last step, earliest first."""
    sql = """SELECT repo_full_name, issue_number FROM minerd_moves
        WHERE api_base_url = ? COLLATE NOCASE ORDER BY id LIMIT ?"""
    return tx.execute(sql, (url, limit)).fetchall()


def item_changes(tx: Tx, repo: str, number: int) -> list[ItemChange]:
    sql = (
        f"SELECT kind, {milliseconds_sql('leased_at')} FROM minerd_moves WHERE {_THIS} ORDER BY id"
    )
    return [ItemChange(ItemChangeKind(kind), at) for kind, at in tx.execute(sql, (repo, number))]


def forget_item_changes(tx: Tx, repo: str, number: int) -> None:
    tx.execute(f"DELETE FROM minerd_moves WHERE {_THIS}", (repo, number))
