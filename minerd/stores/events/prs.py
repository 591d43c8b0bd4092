"""The PR portfolio: one row for each pull request, from its latest `manage_pr_update` event.

A cursor marks how far the event ledger has been read. Triggers mark a repository as stale when one
of those events is deleted or edited, and its rows are then derived again.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import StrEnum
from typing import Any

import msgspec

from minerctl.refs import MAX_NUMBER
from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import get_meta, set_meta
from minerd.stores import names
from minerd.stores.records import Record

EVENT_TYPE = "manage_pr_update"
_BATCH = 5000
_CURSOR = "projected through"

TABLES = (
    """CREATE TABLE minerd_prs (
        repo_full_name TEXT NOT NULL COLLATE NOCASE,
        pr_number INTEGER NOT NULL,
        event_id INTEGER NOT NULL UNIQUE,
        verdict TEXT NOT NULL,
        PRIMARY KEY (repo_full_name, pr_number)
    ) WITHOUT ROWID""",
    "CREATE TABLE minerd_stale_repos (repo_full_name TEXT)",
)
ATTACHMENTS = (
    """CREATE TRIGGER minerd_event_deleted AFTER DELETE ON miner_event_ledger
        WHEN EXISTS (SELECT 1 FROM minerd_prs WHERE event_id = OLD.id) BEGIN
            DELETE FROM minerd_prs WHERE event_id = OLD.id;
            INSERT INTO minerd_stale_repos VALUES (OLD.repo_full_name);
        END""",
    """CREATE TRIGGER minerd_event_edited AFTER UPDATE ON miner_event_ledger BEGIN
            INSERT INTO minerd_stale_repos VALUES (OLD.repo_full_name), (NEW.repo_full_name);
        END""",
)
FORGET = ("DELETE FROM minerd_prs", f"DELETE FROM minerd_meta WHERE key = '{_CURSOR}'")


class Outcome(StrEnum):
    MERGED = "merged"
    CLOSED = "closed"
    NEEDS_WORK = "needs-work"
    READY = "ready"
    OPEN = "open"


class Reason(StrEnum):
    CONFLICT = "conflict"
    CHANGES_REQUESTED = "changes_requested"
    BEHIND = "behind"
    AWAITING_APPROVAL = "awaiting_approval"
    MISSING_CHECKS = "missing_checks"
    PARTIAL = "partial"
    AWAITING_REVIEW = "awaiting_review"
    NO_CHECKS = "no_checks"
    DRAFT = "draft"


class WaitingOn(StrEnum):
    AUTHOR = "author"
    CI = "ci"
    REVIEWER = "reviewer"
    MAINTAINER = "maintainer"


FINISHED = (Outcome.MERGED, Outcome.CLOSED)


def state_of(outcome: str) -> str:
    """Reduce an outcome to `open`, `closed` or `merged`."""
    return outcome if outcome in FINISHED else "open"


class Verdict(Record):
    """The payload of a `manage_pr_update` event. Anybody may append one, so it uses no enums."""

    pr_number: int
    branch: str | None = None
    ci_state: str | None = None
    gate_verdict: str | None = None
    outcome: str | None = None
    last_polled_at: str | None = None
    reason: str | None = None
    head_sha: str | None = None
    title: str | None = None
    url: str | None = None
    failed_checks: list[Any] | None = None
    partial: bool | None = None
    can_merge: bool | None = None
    waiting_on: str | None = None
    missing_checks: list[str] | None = None
    issue_number: int | None = None
    missing_routes: list[str] | None = None
    """The lists that the server does not have, if that is why the verdict is partial."""


class _RawVerdict(Verdict):
    failed_checks: msgspec.Raw = msgspec.Raw(b"null")  # type: ignore[assignment]


_decode_verdict = msgspec.json.Decoder(Verdict).decode
_decode_raw = msgspec.json.Decoder(_RawVerdict).decode
_FIELDS = [field for field in msgspec.structs.fields(Verdict) if field.name != "pr_number"]


def _verdict(number: int, payload: dict[str, Any]) -> Verdict:
    """Build a verdict from a payload. A field of the wrong type reads as null."""
    verdict = Verdict(number)
    for field in _FIELDS:
        value = payload.get(field.encode_name)
        if (value := value.strip() or None if isinstance(value, str) else value) is not None:
            with suppress(msgspec.ValidationError):
                setattr(verdict, field.name, msgspec.convert(value, field.type))
    return verdict


def _valid_updates(updates: Iterable[tuple[int, Any, Any]]) -> Iterator[tuple[str, int, int, Any]]:
    """Yield the events that name a pull request, one at a time since they can be very large."""
    for event_id, repo, text in updates:
        try:
            payload = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError, TypeError, UnicodeError):
            continue
        number = payload.get("prNumber") if isinstance(payload, dict) else None
        if isinstance(number, float) and number.is_integer():
            number = int(number)
        if type(number) is int and 0 < number <= MAX_NUMBER and isinstance(repo, str) and repo:
            yield repo, number, event_id, payload


def _rows(tx: Tx, updates: Iterable[tuple[int, Any, Any]]) -> Iterator[tuple[str, int, int, str]]:
    """Yield a row for each pull request's latest event."""
    latest = {(repo.lower(), number): event for repo, number, event, _ in _valid_updates(updates)}
    sql = "SELECT id, repo_full_name, payload_json FROM miner_event_ledger WHERE id = ?"
    again = (tx.execute(sql, (event,)).fetchone() for event in latest.values())
    for repo, number, event, payload in _valid_updates(again):
        yield repo, number, event, names.as_json(_verdict(number, payload))


def _updates(tx: Tx, after: int, through: int, repo: str | None = None) -> Iterator[Any]:
    where = names.Filter(repo)
    return tx.execute(
        f"""SELECT id, repo_full_name, payload_json FROM miner_event_ledger
        INDEXED BY minerd_events_by_{"repo" if repo else "type"}
        WHERE event_type = '{EVENT_TYPE}' AND {where.sql} AND id > ? AND id <= ? ORDER BY id""",
        (*where.values, after, through),
    )


def _project(tx: Tx, updates: Iterable[Any]) -> None:
    tx.executemany("INSERT OR REPLACE INTO minerd_prs VALUES (?, ?, ?, ?)", _rows(tx, updates))


def cursor(tx: Tx) -> int:
    return int(get_meta(tx, _CURSOR) or 0)


def _batch_end(tx: Tx, after: int) -> int | None:
    end: int | None = tx.value(
        f"""SELECT max(id) FROM (SELECT id FROM miner_event_ledger
        WHERE event_type = '{EVENT_TYPE}' AND id > ? ORDER BY id LIMIT {_BATCH})""",
        after,
    )
    return end


def _stale_repos(tx: Tx) -> list[str | None]:
    return [
        repo for (repo,) in tx.execute("SELECT DISTINCT repo_full_name FROM minerd_stale_repos")
    ]


def is_behind(tx: Tx) -> bool:
    return _batch_end(tx, cursor(tx)) is not None or bool(_stale_repos(tx))


def catch_up(tx: Tx) -> int | None:
    """Project one batch of events. Return the id reached, or None if there was nothing to read."""
    start = cursor(tx)
    if stale := _stale_repos(tx):
        for repo in filter(None, stale):
            tx.execute("DELETE FROM minerd_prs WHERE repo_full_name = ?", (repo,))
        for repo in filter(None, stale):
            _project(tx, _updates(tx, 0, start, repo))
        tx.execute("DELETE FROM minerd_stale_repos")
    end = _batch_end(tx, start)
    if end is not None:
        _project(tx, _updates(tx, start, end))
        set_meta(tx, _CURSOR, end)
    return end


def outcomes(tx: Tx) -> list[tuple[str, int, str | None]]:
    sql = "SELECT repo_full_name, pr_number, json_extract(verdict, '$.outcome') FROM minerd_prs"
    return tx.execute(sql).fetchall()


def get_raw(tx: Tx, repo: str, number: int) -> tuple[str, Verdict, int] | None:
    """Return the repository's stored spelling, the verdict, and the verdict's size as JSON.

    The failed checks stay raw JSON, which takes a fifth of the memory.
    """
    sql = """SELECT repo_full_name, verdict, length(CAST(verdict AS BLOB)) FROM minerd_prs
        WHERE repo_full_name = ? AND pr_number = ?"""
    row = tx.execute(sql, (repo, number)).fetchone()
    return None if row is None else (row[0], _decode_raw(row[1]), row[2])


def get(tx: Tx, repo: str, number: int) -> Verdict | None:
    sql = "SELECT verdict FROM minerd_prs WHERE repo_full_name = ? AND pr_number = ?"
    text = tx.value(sql, repo, number)
    return None if text is None else _decode_verdict(text)


def mismatches(tx: Tx) -> list[str]:
    """Return the pull requests whose row differs from what the event ledger gives."""

    def digests(rows: Iterable[tuple[str, int, int, str]]) -> set[tuple[str, int, int]]:
        by_key = {
            (repo.lower(), number): (repo, number, hash((event, verdict)))
            for repo, number, event, verdict in rows
        }
        return set(by_key.values())

    expected = digests(_rows(tx, _updates(tx, 0, cursor(tx))))
    stale = {repo.lower() for repo in _stale_repos(tx) if repo}
    differing = expected ^ digests(tx.execute("SELECT * FROM minerd_prs"))
    return sorted({f"{repo}#{n}" for repo, n, *_ in differing if repo.lower() not in stale})


def forget(tx: Tx) -> None:
    for statement in FORGET:
        tx.execute(statement)
