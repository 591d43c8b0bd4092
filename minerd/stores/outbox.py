"""The outbox: a change and the note of it commit together, in the file that changed.

Triggers write the notes, so loopover-miner's changes are caught as well as ours.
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


def note_sql(
    event_type: str, row: str, subject: str, owner: str = "NULL", detail: str = "NULL"
) -> str:
    """A trigger's statement that notes a change to `row` (NEW or OLD)."""
    place = f"{row}.api_base_url, {row}.repo_full_name"
    return f"{_INSERT} VALUES ({event_type}, {place}, {subject}, {owner}, {detail});"


def note(
    tx: Tx,
    event_type: str,
    key: tuple[str | None, str | None, str | None],
    owner: str | None = None,
    **detail: object,
) -> None:
    """Note a change that only a side table shows. `key` is a repository, a URL and a subject."""
    tx.execute(
        f"{_INSERT} VALUES (?1, ?3, ?2, ?4, ?5, ?6)", (event_type, *key, owner, as_json(detail))
    )


def amend(tx: Tx, **detail: object) -> None:
    """Add to the note that a trigger has just written."""
    tx.execute(
        "UPDATE minerd_outbox SET detail = json_patch(coalesce(detail, '{}'), ?) "
        "WHERE id = (SELECT max(id) FROM minerd_outbox)",
        (as_json(detail),),
    )


class Note(NamedTuple):
    id: int
    uid: int
    created_at: str
    event_type: str
    repo: str | None
    payload: str


_decode = msgspec.json.Decoder(list[Note]).decode


def oldest(tx: Tx, subject_key: str) -> list[Note]:
    # One row for the whole batch: fetching each would hand the interpreter lock back and forth.
    subject = "iif(typeof(subject) = 'integer', subject, CAST(subject AS TEXT))"
    payload = f"'{subject_key}', {subject}, 'apiBaseUrl', CAST(api_base_url AS TEXT)"
    plain = f"iif(owner IS NULL, json_object({payload}), json_object({payload}, 'owner', owner))"
    batch = tx.value(
        f"""SELECT json_group_array(json_array(
                id, uid, created_at, coalesce(event_type, 'unknown'), CAST(repo_full_name AS TEXT),
                '' || iif(detail IS NULL, {plain}, json_patch({plain}, detail))))
            FROM (SELECT * FROM minerd_outbox ORDER BY id LIMIT {BATCH})"""
    )
    return _decode(batch)


def delete_through(tx: Tx, note: Note) -> None:
    # The uid guards against an id that was reused since the note was read.
    tx.execute(
        "DELETE FROM minerd_outbox WHERE id <= (SELECT id FROM minerd_outbox "
        "WHERE id = ? AND uid = ?)",
        (note.id, note.uid),
    )


def count(tx: Tx) -> int:
    return int(tx.value("SELECT count(*) FROM minerd_outbox"))
