"""The event ledger: an append-only list, read by id."""

import heapq
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import msgspec

from minerctl import MinerdError
from minerd.host.clock import timestamp
from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import Schema, add_columns, get_meta, highest_id, set_meta
from minerd.stores import names, prs, watches
from minerd.stores.outbox import Note
from minerd.stores.paging import take_page
from minerd.stores.records import Record

SCHEMA = Schema(
    name="event-ledger",
    table="miner_event_ledger",
    first_definition="""id INTEGER PRIMARY KEY AUTOINCREMENT,
        seq INTEGER NOT NULL UNIQUE,
        event_type TEXT NOT NULL,
        repo_full_name TEXT,
        payload_json TEXT NOT NULL,
        created_at TEXT NOT NULL""",
    steps={2: add_columns("tenant_id TEXT")},
    columns=("id", "seq", "event_type", "repo_full_name", "payload_json", "created_at"),
    side_tables=((*prs.TABLES, watches.TABLE), watches.FORMAT_2),
    attachments=(
        "CREATE INDEX minerd_events_by_type ON miner_event_ledger (event_type)",
        "CREATE INDEX minerd_events_by_repo ON miner_event_ledger (repo_full_name COLLATE NOCASE)",
        *prs.ATTACHMENTS,
    ),
    after_reattaching=prs.FORGET,
)

_INSERT = (
    "INSERT INTO miner_event_ledger (seq, event_type, repo_full_name, payload_json, created_at)"
)


class Event(Record):
    id: int
    seq: int
    type: str
    repo_full_name: str | None
    payload: Any
    created_at: str


def _highest_seq(tx: Tx) -> int:
    return int(tx.value("SELECT max(seq) FROM miner_event_ledger") or 0)


def append(tx: Tx, event_type: str, repo: str | None, payload: object) -> Event:
    if repo is not None:
        repo = names.stored_spelling(tx, SCHEMA.table, repo)
    seq, now = _highest_seq(tx) + 1, timestamp(tx.now)
    text = msgspec.json.encode(payload).decode()
    cursor = tx.execute(f"{_INSERT} VALUES (?, ?, ?, ?, ?)", (seq, event_type, repo, text, now))
    return Event(cursor.lastrowid or 0, seq, event_type, repo, payload, now)


def append_notes(tx: Tx, batches: Mapping[str, list[Note]]) -> None:
    """Append each store's notes, but none twice.

    A batch's random ids are kept with it. If we die before its outbox is cleared, the same notes
    come again, and are known.
    """
    fresh = []
    for store, notes in batches.items():
        key = f"relayed from {store}"
        known = set(msgspec.json.decode(str(get_meta(tx, key) or "[]")))
        fresh.append([note for note in notes if note.uid not in known])
        set_meta(tx, key, msgspec.json.encode([note.uid for note in notes]).decode())
    merged = list(heapq.merge(*fresh, key=attrgetter("created_at")))
    field = "json_extract(value, '$[{}]')".format
    tx.execute(
        f"{_INSERT} SELECT ? + key, {field(3)}, {field(4)}, {field(5)}, {field(2)} "
        "FROM json_each(?)",
        (_highest_seq(tx) + 1, msgspec.json.encode(merged).decode()),
    )


def page(
    tx: Tx, where: names.Filter, since: int | None, after: int, limit: int
) -> tuple[list[Event], int, bool]:
    """Events after an id, the cursor to go on from, and whether more are there already."""
    end = highest_id(tx, SCHEMA.table)
    if after > end:
        raise MinerdError(
            "cursor_invalid",
            f"this ledger has never reached id {after} (its last is {end}), so the cursor is from "
            "another one; read again from 0",
        )
    if since is not None:
        # Among the rows that remain, seq rises with id.
        sql = "SELECT id - 1 FROM miner_event_ledger WHERE seq > ? ORDER BY seq LIMIT 1"
        start = tx.value(sql, since)
        after = max(after, end if start is None else start)
    found = tx.execute(
        f"""SELECT id, seq, event_type, repo_full_name,
            iif(json_valid(payload_json), json(CAST(payload_json AS TEXT)), 'null'), created_at
        FROM miner_event_ledger WHERE {where.sql} AND id > ? ORDER BY id LIMIT ?""",
        (*where.values, after, limit + 1),
    )
    rows, more = take_page(found, limit, 4)
    events = [Event(*row[:4], msgspec.Raw(row[4]), row[5]) for row in rows]  # type: ignore[call-arg]
    return events, events[-1].id if more else end, more


def count_by_type(tx: Tx) -> dict[str, int]:
    return dict(tx.execute("SELECT event_type, count(*) FROM miner_event_ledger GROUP BY 1"))


def last_surplus_id(tx: Tx, keep: int) -> int:
    sql = "SELECT id FROM miner_event_ledger ORDER BY id DESC LIMIT 1 OFFSET ?"
    return int(tx.value(sql, keep) or 0)


def prune(tx: Tx, after: int, surplus: int, older_than: str, batch: int) -> int | None:
    """Delete what retention allows among the next rows. Gives the id to go on from, if any."""
    while prs.catch_up(tx):
        pass
    window = "SELECT id, created_at FROM miner_event_ledger WHERE id > ?1 ORDER BY id LIMIT ?4"
    due = f"SELECT id FROM ({window}) WHERE id <= ?2 OR created_at < ?3"
    values = (after, surplus, older_than, batch)
    last: int | None = tx.value(f"SELECT max(id) FROM ({due})", *values)
    tx.execute(
        f"""DELETE FROM miner_event_ledger WHERE id IN ({due})
        AND NOT EXISTS (SELECT 1 FROM minerd_prs WHERE event_id = miner_event_ledger.id)""",
        values,
    )
    return last
