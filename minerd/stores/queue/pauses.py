"""Pauses of the whole queue, or of one repository."""

from minerd.host.clock import optional_timestamp, timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import outbox
from minerd.stores.records import Record

_SHOWN = 1000

# The key cannot be null, so a pause of the whole queue has '' as its repository.
TABLE = """CREATE TABLE minerd_pauses (
        repo_full_name TEXT PRIMARY KEY COLLATE NOCASE,
        since INTEGER NOT NULL,
        until INTEGER,
        note TEXT
    ) WITHOUT ROWID"""


class Pause(Record):
    repo_full_name: str | None
    since: str
    until: str | None
    note: str | None


def _select(tx: Tx, condition: str, *values: object) -> list[Pause]:
    sql = f"SELECT * FROM minerd_pauses WHERE {condition} LIMIT {_SHOWN}"
    return [
        Pause(repo or None, timestamp(since), optional_timestamp(until), note)
        for repo, since, until, note in tx.execute(sql, values)
    ]


def listed(tx: Tx, repo: str | None = None) -> list[Pause]:
    """Every pause, or those that apply to this repository."""
    return _select(tx, "repo_full_name IN ('', ?)", repo) if repo else _select(tx, "1")


def is_paused(tx: Tx, repo: str | None) -> bool:
    """Whether the whole queue is paused, or this repository is."""
    return bool(listed(tx, repo) if repo else _select(tx, "repo_full_name = ''"))


def begin(tx: Tx, repo: str | None, length: int | None, note: str | None) -> Pause:
    """Pausing again sets a new end, and keeps the note unless another is given."""
    before = _select(tx, "repo_full_name = ?", repo or "")
    tx.execute(
        "INSERT INTO minerd_pauses VALUES (?1, ?2, ?3, ?4) "
        "ON CONFLICT (repo_full_name) DO UPDATE SET until = ?3, note = coalesce(?4, note)",
        (repo or "", tx.now, length and tx.now + length, note),
    )
    (pause,) = _select(tx, "repo_full_name = ?", repo or "")
    if [pause] != before:
        outbox.insert(tx, "queue_paused", repo, until=pause.until, note=pause.note)
    return pause


def _end(tx: Tx, ending: list[Pause]) -> list[Pause]:
    for pause in ending:
        repo = pause.repo_full_name
        tx.execute("DELETE FROM minerd_pauses WHERE repo_full_name = ?", (repo or "",))
        outbox.insert(tx, "queue_resumed", repo)
    return ending


def end(tx: Tx, repo: str | None) -> list[Pause]:
    """End the pause that `begin` made for the same argument, and no other."""
    return _end(tx, _select(tx, "repo_full_name = ?", repo or ""))


def end_overdue(tx: Tx) -> None:
    _end(tx, _select(tx, "until <= ?", tx.now))
