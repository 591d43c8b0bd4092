"""What needs a person: at most one entry for an item, and an event when it is new."""

from enum import StrEnum

from minerd.host.clock import timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import outbox
from minerd.stores.names import same_key
from minerd.stores.records import Record

Subject = tuple[str, str, str]
"""A repository, a URL and an identifier. Each is '' where it does not apply."""


class Kind(StrEnum):
    PARKED = "parked"
    FLEET_RESTING = "fleet_resting"
    FOLLOW_UP_FAILED = "follow_up_failed"
    NO_PR = "no_pr"
    PR_STUCK = "pr_stuck"
    PR_CAN_MERGE = "pr_can_merge"
    PR_CLOSED = "pr_closed"
    ISSUE_CHANGED = "issue_changed"
    GITHUB = "github"


OF_ISSUES = (
    Kind.FOLLOW_UP_FAILED,
    Kind.NO_PR,
    Kind.PR_STUCK,
    Kind.PR_CAN_MERGE,
    Kind.PR_CLOSED,
    Kind.ISSUE_CHANGED,
)
"""The kinds that tracking raises for a followed issue."""


class Need(Record):
    kind: Kind
    repo_full_name: str | None
    identifier: str | None
    detail: str
    since: str


_KEY = """repo_full_name TEXT NOT NULL COLLATE NOCASE,
    api_base_url TEXT NOT NULL,
    identifier TEXT NOT NULL,
    kind TEXT NOT NULL"""
TABLES = (
    f"""CREATE TABLE minerd_needs ({_KEY}, head TEXT, detail TEXT NOT NULL, since INTEGER NOT NULL,
        PRIMARY KEY (repo_full_name, identifier, api_base_url)) WITHOUT ROWID""",
    f"""CREATE TABLE minerd_told ({_KEY}, head TEXT NOT NULL,
        PRIMARY KEY (repo_full_name, identifier, api_base_url, kind, head)) WITHOUT ROWID""",
)
_OF_OLD = same_key("OLD")
_OF_PARKED = "kind IN ('parked', 'follow_up_failed')"
_UNPARK = f"DELETE FROM minerd_needs WHERE {_OF_OLD} AND {_OF_PARKED};"
_ORDER = "kind = 'parked', since"
"""Parked items come last, since there can be enough of them to crowd out the rest."""
ATTACHMENTS = (
    f"CREATE INDEX minerd_needs_in_order ON minerd_needs ({_ORDER})",
    f"""CREATE TRIGGER minerd_unparked AFTER UPDATE OF parked ON minerd_pending
        WHEN OLD.parked AND NOT NEW.parked BEGIN {_UNPARK} END""",
    f"""CREATE TRIGGER minerd_parked_left AFTER DELETE ON minerd_pending
        WHEN OLD.parked BEGIN {_UNPARK} END""",
    f"""CREATE TRIGGER minerd_needs_requeued AFTER UPDATE OF status ON miner_portfolio_queue
        WHEN OLD.status = 'done' AND NEW.status <> 'done'
        BEGIN DELETE FROM minerd_needs WHERE {_OF_OLD}; END""",
    f"""CREATE TRIGGER minerd_needs_removed AFTER DELETE ON miner_portfolio_queue BEGIN
            DELETE FROM minerd_needs WHERE {_OF_OLD};
            DELETE FROM minerd_told WHERE {_OF_OLD};
        END""",
)
_NOW = "CAST(strftime('%s', 'now') AS INTEGER) * 1000"
_LIST_PARKED = f"""INSERT OR IGNORE INTO minerd_needs
    SELECT repo_full_name, api_base_url, identifier, 'parked', NULL,
        coalesce(note, 'it failed too often'), {_NOW}
    FROM minerd_pending WHERE parked"""
REBUILD = (
    f"""DELETE FROM minerd_needs WHERE {_OF_PARKED} AND NOT EXISTS (SELECT 1 FROM minerd_pending
        WHERE {same_key("minerd_needs")} AND parked)""",
    _LIST_PARKED,
)
_THIS = "repo_full_name = ?1 AND api_base_url = ?2 AND identifier = ?3"
_DETAIL_CHARACTERS = 2000


def current_kind(tx: Tx, subject: Subject) -> Kind | None:
    kind = tx.value(f"SELECT kind FROM minerd_needs WHERE {_THIS}", *subject)
    return None if kind is None else Kind(kind)


def put(tx: Tx, subject: Subject, kind: Kind, detail: str, head: str | None = None) -> None:
    """Replace the subject's entry. With a `head`, its event is written only once, ever."""
    need, detail = (*subject, kind, head), detail[:_DETAIL_CHARACTERS]
    same = f"{_THIS} AND kind = ?4 AND head IS ?5"
    if (shown := tx.value(f"SELECT detail FROM minerd_needs WHERE {same}", *need)) is not None:
        if shown != detail:
            tx.execute(f"UPDATE minerd_needs SET detail = ?4 WHERE {_THIS}", (*subject, detail))
        return
    row = (*need, detail, tx.now)
    tx.execute("INSERT OR REPLACE INTO minerd_needs VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    remember_event = "INSERT OR IGNORE INTO minerd_told VALUES (?, ?, ?, ?, ?)"
    if head is None or tx.execute(remember_event, need).rowcount:
        repo, url, identifier = (part or None for part in subject)
        outbox.insert(tx, "needs_you", repo, url, identifier, kind=kind, detail=detail, head=head)


def drop(tx: Tx, subject: Subject, *kinds: Kind) -> None:
    """End the subject's entry if it is of one of these kinds. A parked item shows as such again."""
    if current_kind(tx, subject) in kinds:
        tx.execute(f"DELETE FROM minerd_needs WHERE {_THIS}", subject)
        tx.execute(f"{_LIST_PARKED} AND {_THIS}", subject)


def drop_all_of(tx: Tx, repo: str, *kinds: Kind) -> None:
    sql = """SELECT repo_full_name, api_base_url, identifier FROM minerd_needs
        WHERE repo_full_name = ?"""
    for subject in tx.execute(sql, (repo,)).fetchall():
        drop(tx, subject, *kinds)


def listed(tx: Tx, repo: str | None, limit: int) -> tuple[list[Need], int]:
    """The first entries, and how many there are. An entry with no repository is always listed."""
    where, values = ("WHERE repo_full_name IN ('', ?)", (repo,)) if repo else ("", ())
    rows = tx.execute(
        f"""SELECT kind, CAST(repo_full_name AS TEXT), CAST(identifier AS TEXT), detail, since
        FROM minerd_needs {where} ORDER BY {_ORDER} LIMIT {limit}""",
        values,
    )
    first = [
        Need(Kind(kind), name or None, identifier or None, detail, timestamp(since))
        for kind, name, identifier, detail, since in rows
    ]
    return first, tx.value(f"SELECT count(*) FROM minerd_needs {where}", *values)
