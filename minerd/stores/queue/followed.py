"""What is known of each followed issue, and what has been done about it.

The structs are stored as JSON, so a renamed field must keep its encoded name. Times are
milliseconds.
"""

import hashlib
from enum import StrEnum
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from minerd.host.clock import milliseconds_sql
from minerd.sqlite.connection import Tx
from minerd.stores import names
from minerd.stores.events.facts import Words
from minerd.stores.queue.queue_items import HeldBecause, Key
from minerd.stores.queue.tracks import Track


class State(StrEnum):
    """Where the work on a followed issue stands. `minerd.tracking.machine` explains each."""

    UNQUEUED = "unqueued"
    QUEUED = "queued"
    REQUESTED = "requested"
    ROUND = "round"
    DELIVERED = "delivered"
    GAVE_UP = "gave_up"
    PARKED = "parked"
    WAIVED = "waived"
    REMOVED = "removed"
    ENDED = "ended"
    REOPENED = "reopened"


class IssueState(StrEnum):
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
    author: str = ""


def folded_login(name: str) -> str:
    """REST calls an app `name[bot]`, and GraphQL calls it `name`."""
    return name.lower().removesuffix("[bot]")


def title_of(title: str | None) -> str | None:
    return (title or "").strip()[: names.LONGEST] or None


def digest_of(body: str | None) -> str:
    """Stand for an issue's text. REST and GraphQL may differ in its line endings."""
    return hashlib.sha256(" ".join((body or "").split()).encode()).hexdigest()[:32]


class IssueText(Struct, frozen=True):
    title: str | None
    body_digest: str


class IssueSnapshot(Struct, omit_defaults=True):
    """An issue as GitHub last gave it. Labels are in lower case, and logins are folded."""

    state: IssueState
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
    open_sub_issues: int = 0
    comment_count: int = 0
    body_digest: str | None = None
    """None in a snapshot that release 0.2.0 stored."""

    @property
    def text(self) -> IssueText | None:
        return IssueText(self.title, self.body_digest) if self.body_digest else None

    @property
    def version(self) -> str:
        """A value that changes whenever the issue's details may have."""
        counts = (self.updated_at, self.comment_count, self.blockers, self.open_sub_issues)
        return f"{counts} {self.body_digest}"


class IssueDetails(Struct, omit_defaults=True):
    """What is too costly to ask of every issue, and is read for one version of it when needed."""

    version: str = ""
    comments: list[Words] = []
    blocked_by: list[str] = []
    """Its open blockers and sub-issues, as `owner/name#N`."""
    vouched_text: IssueText | None = None
    """The text, if somebody who can push wrote it or has labelled the issue since."""


class CauseKind(StrEnum):
    FAILURE = "failure"
    CONFLICT = "conflict"
    REVIEW = "review"
    THREAD = "thread"
    BEHIND = "behind"
    COMMENT = "comment"
    """A commenting review, or a plain comment."""
    COMMAND = "command"
    """Words with a line that begins with `/agent`."""
    MENDED = "mended"
    """A check that failed while CI was broken, which it no longer is."""

    @property
    def is_words(self) -> bool:
        return self in (CauseKind.REVIEW, CauseKind.THREAD, CauseKind.COMMENT, CauseKind.COMMAND)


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


class Round(Struct, frozen=True, omit_defaults=True):
    """A follow-up. It lasts from requeueing an item until an attempt ends `done`."""

    pr_number: int | None
    head: str | None
    """Both are None for a round that answers comments on an issue with no open pull request."""
    causes: list[Cause]
    by_hand: bool = False
    refunded: bool = False
    """Whether it has ended, and turned out not to count."""

    @property
    def is_catch_up(self) -> bool:
        return [cause.kind for cause in self.causes] == [CauseKind.BEHIND]

    @property
    def counts(self) -> bool:
        """Whether it uses up one of the track's follow-ups."""
        kinds = {cause.kind for cause in self.causes} - {CauseKind.BEHIND, CauseKind.MENDED}
        return bool(kinds) and not (self.by_hand or self.refunded)


class Span(NamedTuple):
    """The time during which an agent was on the issue. It has no end while that lasts."""

    start: int
    end: int | None = None


class Followed(Struct, omit_defaults=True):
    """The stored record of one followed issue. Only `minerd.tracking.machine` changes it."""

    since: int
    state: State = State.UNQUEUED
    tries: int = 0
    """How many attempts have started in this state."""
    move: NextMove | None = None
    move_since: int = 0
    broken_ci: str | None = None
    """How the repository's CI is broken, if that stops this issue."""

    # What GitHub last said.
    snapshot: IssueSnapshot | None = field(default=None, name="seen")
    details: IssueDetails = field(default_factory=IssueDetails)
    held: HeldBecause | None = None
    changed_at: int = field(default=0, name="learnt_at")
    """When we last saw the issue's state or its hold change."""
    matched_labels: list[str] = []
    matched_assignee: str | None = None
    """What the track required when the issue last matched. Only losing these causes a hold."""
    approved_text: IssueText | None = None
    overridden_holds: dict[HeldBecause, str] = {}
    """The holds that a forced requeue has lifted, each with its reason at that time."""

    # When agents worked on it.
    attempts: list[Span] = []
    idle_since: int | None = 0
    """None while somebody works on it. Only a poll begun after this shows the work's result."""
    shown_until: dict[int, int] = {}
    """For the issue's number and each pull request's: an agent has seen the words before this."""
    heard_from: int = 0
    """When this record was upgraded from release 0.2.0. Earlier words start nothing."""
    past_prs: list[int] = []
    """The pull requests that were already merged or closed when the work last restarted."""

    # Its rounds.
    round: Round | None = None
    last_round: Round | None = None
    """The last round that an agent finished."""
    rounds_used: int = field(default=0, name="used")
    """The counted rounds since the issue was queued or a person requeued it."""
    catch_ups: int = field(default=0, name="updates")
    """How many rounds in a row had no cause other than being behind the base."""
    handled_causes: dict[str, bool] = field(default_factory=dict, name="taken")
    """By cause key: True if the cause has had its round, and False if a person waived it."""
    excused: list[Cause] = []
    """The failures of the present heads that were seen while CI was broken."""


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
    """The item was forced done, or marked done while nobody held it."""
    MERGED = "merged"
    """The item was finished by the merge of a linked pull request."""
    REQUEUED = "requeued"
    FORCED = "forced"
    """The item was requeued with `--force`, which also overrides its present hold."""
    REMOVED = "removed"
    OTHER = "other"


class ItemChange(NamedTuple):
    """A change to a tracked issue's queue item. A trigger records it in `minerd_moves`."""

    kind: ItemChangeKind
    leased_at: int | None = None
    at: int | None = None


_THIS = "repo_full_name = ?1 AND issue_number = ?2"
_decode = msgspec.json.Decoder(Followed).decode


def _read(text: str | None) -> Followed | None:
    try:
        return _decode(text) if text else None
    except msgspec.DecodeError:
        return None


def get(tx: Tx, repo: str, number: int) -> Followed | None:
    return _read(tx.value(f"SELECT record FROM minerd_followed WHERE {_THIS}", repo, number))


def put(
    tx: Tx, track: Track, number: int, record: Followed, pace: Pace | None, is_withheld: bool
) -> None:
    """Store the record, unless it is unchanged. The other columns are for queries to select by."""
    encoded = msgspec.json.encode(record).decode()
    values = (pace, record.changed_at, encoded, is_withheld, record.broken_ci)
    tx.execute(
        """INSERT INTO minerd_followed VALUES (?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (repo_full_name, issue_number)
        DO UPDATE SET (pace, learnt_at, record, is_withheld, broken_ci) = (?4, ?5, ?6, ?7, ?8)
        WHERE (pace, record, is_withheld) IS NOT (?4, ?6, ?7)""",
        (track.repo, number, track.url, *values),
    )


def broken_ci(tx: Tx, repo: str) -> tuple[str | None, int]:
    """Return one account of how the repository's CI is broken, and how many issues it stops."""
    sql = """SELECT min(broken_ci), count(*) FROM minerd_followed
        WHERE repo_full_name = ? AND broken_ci NOT NULL"""
    detail, count = tx.execute(sql, (repo,)).fetchone()
    return detail, count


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
        if record and record.snapshot and record.state is not State.UNQUEUED
    }


def with_item_changes(tx: Tx, url: str, limit: int) -> list[tuple[str, int]]:
    """Return the issues whose items have changed since their last step, earliest first."""
    sql = """SELECT repo_full_name, issue_number FROM minerd_moves
        WHERE api_base_url = ? COLLATE NOCASE ORDER BY id LIMIT ?"""
    return tx.execute(sql, (url, limit)).fetchall()


def item_changes(tx: Tx, repo: str, number: int) -> list[ItemChange]:
    sql = f"""SELECT kind, {milliseconds_sql("leased_at")}, {milliseconds_sql("at")}
        FROM minerd_moves WHERE {_THIS} ORDER BY id"""
    rows = tx.execute(sql, (repo, number))
    return [ItemChange(ItemChangeKind(kind), leased_at, at) for kind, leased_at, at in rows]


def amend_item_change(tx: Tx, key: Key, kind: ItemChangeKind) -> None:
    """Correct the change that a trigger has just listed, since it cannot tell who made it."""
    tx.execute(
        """UPDATE minerd_moves SET kind = ? WHERE id = (SELECT max(id) FROM minerd_moves)
        AND repo_full_name = ? AND 'issue:' || issue_number = ?""",
        (kind, names.folded(key.repo), key.identifier),
    )


def forget_item_changes(tx: Tx, repo: str, number: int) -> None:
    tx.execute(f"DELETE FROM minerd_moves WHERE {_THIS}", (repo, number))
