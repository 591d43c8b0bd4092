"""The event ledger: an append-only list, read by id."""

import heapq
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from minerctl import MinerdError
from minerd.host.clock import timestamp
from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import Schema, add_columns, get_meta, highest_id, set_meta
from minerd.stores import names
from minerd.stores.events import prs, watches
from minerd.stores.outbox import Message
from minerd.stores.paging import PAGE_CHARACTERS, take_page
from minerd.stores.queue.queue_items import Key
from minerd.stores.records import Record

# A query must repeat this word for word to use the index on it.
_SUBJECT = """CASE WHEN typeof(payload_json) = 'text' AND json_valid(payload_json) THEN coalesce(
    json_extract(payload_json, '$.identifier'),
    'issue:' || json_extract(payload_json, '$.issueNumber'),
    'pr:' || json_extract(payload_json, '$.prNumber')) END"""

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
    side_tables=((*prs.TABLES, watches.TABLE), watches.FORMAT_2, (), ()),
    attachments=(
        "CREATE INDEX minerd_events_by_type ON miner_event_ledger (event_type)",
        "CREATE INDEX minerd_events_by_repo ON miner_event_ledger (repo_full_name COLLATE NOCASE)",
        "CREATE INDEX minerd_events_by_subject ON miner_event_ledger "
        f"(repo_full_name COLLATE NOCASE, {_SUBJECT})",
        *prs.ATTACHMENTS,
    ),
    after_reattaching=prs.FORGET,
)

_INSERT = (
    "INSERT INTO miner_event_ledger (seq, event_type, repo_full_name, payload_json, created_at)"
)


_MESSAGE_FIELDS = ", ".join(
    names.json_field(Message._fields.index(name))
    for name in ("event_type", "repo", "payload", "created_at")
)


class Event(Record):
    id: int
    seq: int
    type: str
    repo_full_name: str | None
    payload: Any
    created_at: str


class Page(Record):
    events: list[Event]
    cursor: int
    more: bool


class Selection(NamedTuple):
    """Events of any of these repositories and any of these types. An empty list allows all."""

    repos: Sequence[str] = ()
    types: Sequence[str] = ()
    since_seq: int | None = None


def _highest_seq(tx: Tx) -> int:
    # Another program may have stored text there, which sorts above every number.
    return int(tx.value(f"SELECT max(seq) FROM miner_event_ledger WHERE seq < {2**62}") or 0)


def append(tx: Tx, event_type: str, repo: str | None, payload: object) -> Event:
    if repo is not None:
        repo = names.stored_spelling(tx, SCHEMA.table, repo)
    seq, now = _highest_seq(tx) + 1, timestamp(tx.now)
    text = names.as_json(payload)
    cursor = tx.execute(f"{_INSERT} VALUES (?, ?, ?, ?, ?)", (seq, event_type, repo, text, now))
    return Event(cursor.lastrowid or 0, seq, event_type, repo, payload, now)


def append_messages(tx: Tx, batches: Mapping[str, list[Message]]) -> None:
    """Append each store's messages, but none twice.

    The random ids of each store's last batch are kept. If its outbox was not cleared, because of
    a crash or a lock, the same messages come again and are recognised.
    """
    fresh = []
    for store, messages in batches.items():
        key = f"relayed from {store}"
        known = set(msgspec.json.decode(str(get_meta(tx, key) or "[]")))
        if new := [message for message in messages if message.uid not in known]:
            fresh.append(new)
            set_meta(tx, key, names.as_json([message.uid for message in messages]))
    merged = list(heapq.merge(*fresh, key=attrgetter("created_at")))
    tx.execute(
        f"{_INSERT} SELECT ? + key, {_MESSAGE_FIELDS} FROM json_each(?)",
        (_highest_seq(tx) + 1, names.as_json(merged)),
    )


def end(tx: Tx) -> int:
    return highest_id(tx, SCHEMA.table)


def cursor_at(tx: Tx, time: str) -> int:
    """The cursor before the first event of this time or later. Times rise with ids."""

    def is_late(event_id: int) -> bool:
        sql = "SELECT created_at >= ? FROM miner_event_ledger WHERE id > ? ORDER BY id LIMIT 1"
        return bool(tx.value(sql, time, event_id) != 0)

    return bisect_left(range(end(tx)), True, key=is_late)


_SELECT = """SELECT id, seq, event_type, repo_full_name,
    iif(json_valid(payload_json), json(CAST(payload_json AS TEXT)), 'null'), created_at
    FROM miner_event_ledger"""


def _events(
    rows: Iterable[Any], limit: int, budget: int = PAGE_CHARACTERS
) -> tuple[list[Event], bool]:
    events, more = take_page(starmap(Event, rows), limit, attrgetter("payload"), budget)
    for event in events:
        event.payload = msgspec.Raw(event.payload)  # It is JSON already, and is sent as it is.
    return events, more


def page(tx: Tx, selection: Selection, after: int, limit: int) -> Page:
    last = end(tx)
    if after > last:
        raise MinerdError(
            "cursor_invalid",
            f"this ledger has never reached id {after} (its last is {last}), so the cursor is from "
            "another one; read again from 0",
        )
    if selection.since_seq is not None:
        # Among the rows that remain, seq rises with id. `seq < ''` leaves out any that is text.
        sql = (
            "SELECT id - 1 FROM miner_event_ledger WHERE seq > ? AND seq < '' ORDER BY seq LIMIT 1"
        )
        start = tx.value(sql, selection.since_seq)
        after = max(after, last if start is None else start)
    where = names.Filter().among("repo_full_name COLLATE NOCASE", selection.repos)
    where.among("event_type", selection.types)
    sql = f"{_SELECT} WHERE {where.sql} AND id > ? ORDER BY id LIMIT ?"
    events, more = _events(tx.execute(sql, (*where.values, after, limit + 1)), limit)
    return Page(events, events[-1].id if more else last, more)


def about(
    tx: Tx, key: Key, subjects: list[str], types: list[str] | None, limit: int
) -> tuple[list[Event], bool]:
    """The latest events about these items of a repository, oldest first, and if there are more."""
    where = names.Filter().among("repo_full_name COLLATE NOCASE", [key.repo, f"{key.repo}.git"])
    where.among(_SUBJECT, subjects).among("event_type", types or ())
    host = "coalesce(rtrim(json_extract(payload_json, '$.apiBaseUrl'), '/'), ?)"
    ids = f"""SELECT id FROM miner_event_ledger INDEXED BY minerd_events_by_subject
        WHERE {where.sql} AND {host} = ? COLLATE NOCASE ORDER BY id DESC LIMIT ?"""
    rows = tx.execute(
        f"{_SELECT} WHERE id IN ({ids}) ORDER BY id DESC",
        (*where.values, key.url, key.url, limit + 1),
    )
    events, more = _events(rows, limit, 4 * PAGE_CHARACTERS)
    return events[::-1], more


def last_surplus_id(tx: Tx, keep: int) -> int:
    sql = "SELECT id FROM miner_event_ledger ORDER BY id DESC LIMIT 1 OFFSET ?"
    return int(tx.value(sql, keep) or 0)


def prune(tx: Tx, after: int, surplus: int, older_than: str, batch: int) -> int | None:
    """Delete what retention allows among the next rows. Return the id to go on from, if any."""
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
