"""The PR portfolio: one row a pull request, derived from its latest `manage_pr_update` event.

A cursor marks how far the ledger has been read. Triggers mark a repository as stale when an
event that counts is deleted or edited, and its rows are then derived again.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from minerctl.refs import MAX_NUMBER
from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import get_meta, set_meta
from minerd.stores import names
from minerd.stores.records import Record

EVENT_TYPE = "manage_pr_update"
FINISHED = ("merged", "closed")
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


class Verdict(Record):
    """The payload of a `manage_pr_update` event."""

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


_TEXT_KEYS = Verdict.__struct_encode_fields__[1:-2]
_decode_verdict = msgspec.json.Decoder(Verdict).decode
Latest = dict[tuple[str, int], tuple[str, int, dict[str, Any]]]


def _verdict(number: int, payload: dict[str, Any]) -> Verdict:
    """Anybody may append an event, so a field of the wrong type reads as null."""
    values = (payload.get(key) for key in _TEXT_KEYS)
    texts: list[Any] = [(v.strip() or None) if isinstance(v, str) else None for v in values]
    verdict = Verdict(number, *texts)
    if isinstance(failed := payload.get("failedChecks"), list):
        verdict.failed_checks = failed
    if isinstance(partial := payload.get("partial"), bool):
        verdict.partial = partial
    return verdict


def _latest(rows: Iterable[tuple[int, Any, Any]]) -> Latest:
    latest: Latest = {}
    for event_id, repo, text in rows:
        try:
            payload = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError, TypeError, UnicodeError):
            continue
        number = payload.get("prNumber") if isinstance(payload, dict) else None
        if isinstance(number, float) and number.is_integer():
            number = int(number)
        if type(number) is int and 0 < number <= MAX_NUMBER and isinstance(repo, str) and repo:
            latest[repo.lower(), number] = (repo, event_id, payload)
    return latest


def _updates(tx: Tx, after: int, through: int, repo: str | None = None) -> Iterator[Any]:
    where = names.Filter(repo)
    return tx.execute(
        f"""SELECT id, repo_full_name, payload_json FROM miner_event_ledger
        INDEXED BY minerd_events_by_{"repo" if repo else "type"}
        WHERE event_type = '{EVENT_TYPE}' AND {where.sql} AND id > ? AND id <= ? ORDER BY id""",
        (*where.values, after, through),
    )


def _rows(latest: Latest) -> Iterator[tuple[str, int, int, str]]:
    for (_, number), (repo, event_id, payload) in latest.items():
        yield repo, number, event_id, msgspec.json.encode(_verdict(number, payload)).decode()


def _project(tx: Tx, updates: Iterable[Any]) -> None:
    tx.executemany("INSERT OR REPLACE INTO minerd_prs VALUES (?, ?, ?, ?)", _rows(_latest(updates)))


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
    """Project one batch of events. Gives the id reached, or None if there was nothing to read."""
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


def listed(tx: Tx, repo: str | None) -> list[tuple[str, Verdict]]:
    where = names.Filter(repo)
    sql = f"SELECT repo_full_name, verdict FROM minerd_prs WHERE {where.sql}"
    return [(name, _decode_verdict(text)) for name, text in tx.execute(sql, where.values)]


def get(tx: Tx, repo: str, number: int) -> Verdict | None:
    sql = "SELECT verdict FROM minerd_prs WHERE repo_full_name = ? AND pr_number = ?"
    text = tx.value(sql, repo, number)
    return None if text is None else _decode_verdict(text)


def mismatches(tx: Tx) -> list[str]:
    """The pull requests whose row differs from what the ledger gives."""
    expected = set(_rows(_latest(_updates(tx, 0, cursor(tx)))))
    stale = {repo.lower() for repo in _stale_repos(tx) if repo}
    differing = expected ^ set(tx.execute("SELECT * FROM minerd_prs"))
    return sorted({f"{repo}#{n}" for repo, n, *_ in differing if repo.lower() not in stale})


def forget(tx: Tx) -> None:
    for statement in FORGET:
        tx.execute(statement)
