"""The outbox: a change and the note of it commit together, in the file that changed.

Triggers write the notes, so loopover-miner's changes are caught as well as ours.
"""

from typing import NamedTuple

import msgspec

from minerd.sqlite.connection import Tx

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
INSERT = "INSERT INTO minerd_outbox (event_type, api_base_url, repo_full_name, subject, owner)"


def note_sql(event_type: str, row: str, subject: str, owner: str = "NULL") -> str:
    """A trigger's statement that notes a change to `row` (NEW or OLD)."""
    values = f"{event_type}, {row}.api_base_url, {row}.repo_full_name, {subject}, {owner}"
    return f"{INSERT} VALUES ({values});"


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
    subject = "iif(typeof(subject) = 'blob', CAST(subject AS TEXT), subject)"
    payload = f"'{subject_key}', {subject}, 'apiBaseUrl', CAST(api_base_url AS TEXT)"
    batch = tx.value(
        f"""SELECT json_group_array(json_array(
                id, uid, created_at, event_type, CAST(repo_full_name AS TEXT),
                '' || iif(owner IS NULL,
                          json_object({payload}), json_object({payload}, 'owner', owner))))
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
