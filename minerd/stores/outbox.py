"""The transactional outbox: a change and its message commit together, in the file that changed.

The relay turns each message into an event. Triggers write most messages, so loopover-miner's
changes are caught as well as ours.
"""

from typing import NamedTuple

import msgspec

from minerd.sqlite.connection import Tx
from minerd.stores.names import as_json

BATCH = 2000

TABLE = """CREATE TABLE minerd_outbox (
    id INTEGER PRIMARY KEY,
    uid INTEGER NOT NULL DEFAULT (random()),
    created_at TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now')),
    event_type TEXT,
    api_base_url TEXT,
    repo_full_name TEXT,
    subject,
    owner TEXT
)"""
FORMAT_2 = "ALTER TABLE minerd_outbox ADD COLUMN detail TEXT"
_INSERT = (
    "INSERT INTO minerd_outbox (event_type, api_base_url, repo_full_name, subject, owner, detail)"
)


def insert_sql(
    event_type: str, row: str, subject: str, owner: str = "NULL", detail: str = "NULL"
) -> str:
    """A trigger's statement that writes a message about `row` (NEW or OLD)."""
    key = f"{row}.api_base_url, {row}.repo_full_name"
    return f"{_INSERT} VALUES ({event_type}, {key}, {subject}, {owner}, {detail});"


def insert(
    tx: Tx,
    event_type: str,
    repo: str | None,
    url: str | None = None,
    subject: str | None = None,
    owner: str | None = None,
    **detail: object,
) -> None:
    """Write a message about a change that only a side table shows, and so no trigger sees."""
    row = (event_type, url, repo, subject, owner, as_json(detail))
    tx.execute(f"{_INSERT} VALUES (?, ?, ?, ?, ?, ?)", row)


def amend(tx: Tx, **detail: object) -> None:
    """Add to the message that a trigger has just written."""
    tx.execute(
        "UPDATE minerd_outbox SET detail = json_patch(coalesce(detail, '{}'), ?) "
        "WHERE id = (SELECT max(id) FROM minerd_outbox)",
        (as_json(detail),),
    )


class Message(NamedTuple):
    id: int
    uid: int
    created_at: str
    event_type: str
    repo: str | None
    payload: str


_decode = msgspec.json.Decoder(list[Message]).decode


def oldest(tx: Tx, subject_key: str) -> list[Message]:
    # The batch comes as one JSON value, since each fetched row would release and retake the GIL.
    subject = "iif(typeof(subject) = 'integer', subject, CAST(subject AS TEXT))"
    payload = f"'{subject_key}', {subject}, 'apiBaseUrl', CAST(api_base_url AS TEXT)"
    plain = f"iif(owner IS NULL, json_object({payload}), json_object({payload}, 'owner', owner))"
    # Appending to '' makes the payload a string, where SQLite would nest it as an object.
    batch = tx.value(
        f"""SELECT json_group_array(json_array(
                id, uid, created_at, coalesce(event_type, 'unknown'), CAST(repo_full_name AS TEXT),
                '' || iif(detail IS NULL, {plain}, json_patch({plain}, detail))))
            FROM (SELECT * FROM minerd_outbox ORDER BY id LIMIT {BATCH})"""
    )
    return _decode(batch)


def delete_through(tx: Tx, message: Message) -> None:
    # The uid guards against an id that was reused since the message was read.
    tx.execute(
        "DELETE FROM minerd_outbox WHERE id <= (SELECT id FROM minerd_outbox "
        "WHERE id = ? AND uid = ?)",
        (message.id, message.uid),
    )


def count(tx: Tx) -> int:
    return int(tx.value("SELECT count(*) FROM minerd_outbox"))
