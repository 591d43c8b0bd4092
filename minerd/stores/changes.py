"""What the claim ledger and the queue tell each other: a numbered list of changes in each file.

Triggers write it, so it is never behind its file, whoever wrote. A reader that finds a number
missing has missed something (a purge, a rebuilt table, another file), and looks at everything.
"""

from typing import Any

import msgspec

from minerd.sqlite.connection import Tx

LATEST = "(SELECT seq FROM sqlite_sequence WHERE name = 'minerd_changes')"
LEAVE_A_GAP = "UPDATE sqlite_sequence SET seq = seq + 1 WHERE name = 'minerd_changes'"
_MOST_AT_ONCE = 20_000


def table(columns: str) -> tuple[str, str]:
    return (
        f"""CREATE TABLE minerd_changes (
            id INTEGER PRIMARY KEY AUTOINCREMENT, api_base_url, repo_full_name, {columns}
        )""",
        "INSERT INTO sqlite_sequence VALUES ('minerd_changes', 0)",
    )


def latest(tx: Tx) -> int:
    return int(tx.value(f"SELECT {LATEST}") or 0)


def after(tx: Tx, cursor: int | None, columns: str) -> tuple[list[Any], int, bool]:
    """The changes after a cursor, the cursor to go on from, and whether none is missing."""
    text, end = tx.execute(
        f"""SELECT json_group_array(json_array({columns})), {LATEST} FROM
        (SELECT * FROM minerd_changes WHERE id > ? ORDER BY id LIMIT {_MOST_AT_ONCE})""",
        (cursor or 0,),
    ).fetchone()
    rows = msgspec.json.decode(text)
    return rows, end or 0, cursor is not None and len(rows) == (end or 0) - cursor


def forget_through(tx: Tx, cursor: int) -> None:
    tx.execute("DELETE FROM minerd_changes WHERE id <= ?", (cursor,))
