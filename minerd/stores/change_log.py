"""The change log, through which the claim ledger and the queue follow each other.

Each of the two files has one. Triggers write it, so it is never behind its file, whoever wrote.
A reader that finds an id missing has missed something, such as a purge, a rebuilt table or a
replaced file. It then compares everything instead.
"""

from typing import Any, NamedTuple

import msgspec

from minerd.sqlite.connection import Tx

_END = "(SELECT seq FROM sqlite_sequence WHERE name = 'minerd_changes')"
LEAVE_A_GAP = "UPDATE sqlite_sequence SET seq = seq + 1 WHERE name = 'minerd_changes'"
_MOST_AT_ONCE = 20_000


class Changes(NamedTuple):
    rows: list[Any]
    end: int
    """The cursor from which to read next."""
    complete: bool
    """Whether `rows` holds every change between the two cursors."""


def table(columns: str) -> tuple[str, str]:
    return (
        f"""CREATE TABLE minerd_changes (
            id INTEGER PRIMARY KEY AUTOINCREMENT, api_base_url, repo_full_name, {columns}
        )""",
        "INSERT INTO sqlite_sequence VALUES ('minerd_changes', 0)",
    )


def end(tx: Tx) -> int:
    return int(tx.value(f"SELECT {_END}") or 0)


def after(tx: Tx, cursor: int | None, columns: str) -> Changes:
    """The changes after a cursor. A reader that has just started passes None."""
    if (last := end(tx)) == cursor:
        return Changes([], last, complete=True)
    text, last = tx.execute(
        f"""SELECT json_group_array(json_array({columns})), coalesce({_END}, 0) FROM
        (SELECT * FROM minerd_changes WHERE id > ? ORDER BY id LIMIT {_MOST_AT_ONCE})""",
        (cursor or 0,),
    ).fetchone()
    rows = msgspec.json.decode(text)
    return Changes(rows, last, complete=cursor is not None and len(rows) == last - cursor)


def delete_through(tx: Tx, cursor: int) -> None:
    tx.execute("DELETE FROM minerd_changes WHERE id <= ?", (cursor,))
