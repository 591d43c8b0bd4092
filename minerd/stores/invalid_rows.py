"""Finding the rows that another program has stored and that we would have refused."""

from collections.abc import Iterable, Iterator
from itertools import islice

from minerctl import refs
from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import Schema, columns_of
from minerd.stores import names

_NOT_TEXT = "typeof({0}) <> 'text'"
_NOT_TIME = f"{_NOT_TEXT} OR julianday({{0}}) IS NULL"


def _not_whole(least: int, most: int) -> str:
    return f"typeof({{0}}) <> 'integer' OR {{0}} NOT BETWEEN {least} AND {most}"


_EXACT_IN_JSON = 2**53
# A column's name means the same in every table that has it.
_IS_INVALID = {
    **dict.fromkeys(("updated_at", "claimed_at", "enqueued_at", "created_at"), _NOT_TIME),
    **dict.fromkeys(
        ("attempts_count", "consecutive_failures", "reenqueue_count"), _not_whole(0, _EXACT_IN_JSON)
    ),
    **dict.fromkeys(("id", "seq"), _not_whole(1, _EXACT_IN_JSON)),
    "issue_number": _not_whole(1, refs.MAX_NUMBER),
    "leased_at": f"{{0}} NOT NULL AND ({_NOT_TIME})",
    "note": "typeof({0}) = 'blob'",
    "priority": "typeof({0}) <> 'real' OR abs({0}) = 1e999",
    "status": "{0} NOT IN ('active', 'released', 'expired', 'queued', 'in_progress', 'done')",
    "state": "{0} NOT IN ('idle', 'discovering', 'planning', 'preparing')",
    "event_type": _NOT_TEXT,
    "payload_json": f"{_NOT_TEXT} OR NOT json_valid({{0}})",
}


_KEY_COLUMNS = ("repo_full_name", "api_base_url", "identifier")


def _with_invalid_key(tx: Tx, table: str, column: str) -> Iterator[int]:
    """One rowid for each value in this column that no call could name."""
    for rowid, kind, value in tx.execute(
        f"SELECT min(rowid), typeof({column}), CAST({column} AS BLOB) FROM {table} "
        f"WHERE {column} NOT NULL GROUP BY {column}"
    ):
        try:
            is_valid = kind == "text" and names.is_valid_key(column, value.decode())
        except UnicodeDecodeError:
            is_valid = False
        if not is_valid:
            yield rowid


def find(tx: Tx, schema: Schema, most: int) -> dict[int, list[str]]:
    """Up to `most` rowids for each column, with the columns that are at fault in each."""
    found: dict[int, list[str]] = {}
    for column in columns_of(tx, schema.table):
        rowids: Iterable[int] = ()
        if column in _KEY_COLUMNS:
            rowids = _with_invalid_key(tx, schema.table, column)
        elif condition := _IS_INVALID.get(column):
            sql = f"SELECT rowid FROM {schema.table} WHERE {condition.format(column)}"
            rowids = (rowid for (rowid,) in tx.execute(sql))
        for rowid in islice(rowids, most):
            found.setdefault(rowid, []).append(column)
    return dict(sorted(found.items()))


def deletion_sql(schema: Schema, rowids: Iterable[int]) -> str:
    return f"DELETE FROM {schema.table} WHERE rowid IN ({', '.join(map(str, rowids))})"


def twin_spellings(tx: Tx, schema: Schema, most: int) -> list[str]:
    sql = f"""SELECT substr(group_concat(name, ' and '), 1, 500)
        FROM (SELECT DISTINCT repo_full_name AS name FROM {schema.table})
        GROUP BY {names.folded_repo_sql("name")}
        HAVING count(*) > 1 LIMIT {most}"""
    return [twins for (twins,) in tx.execute(sql)]
