"""Removing every trace of one repository from a store."""

from minerctl import MinerdError
from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import columns_of
from minerd.stores import names

BATCH = 2000
"""A write keeps each page that it changes in memory, so a large purge takes many."""


def _rows_of(tx: Tx, table: str, repo: str, url: str | None) -> tuple[str, tuple[str, ...]]:
    if url is not None and "api_base_url" in columns_of(tx, table):
        return f"FROM {table} WHERE {names.SAME_PLACE}", (repo, url)
    return f"FROM {table} WHERE {names.SAME_REPO}", (repo,)


def count_rows(tx: Tx, table: str, repo: str, url: str | None) -> int:
    rows, values = _rows_of(tx, table, repo, url)
    return int(tx.value(f"SELECT count(*) {rows}", *values))


def delete_some(tx: Tx, table: str, repo: str, url: str | None) -> int:
    """Delete one batch, and with the last of them whatever our own tables hold."""
    rows, values = _rows_of(tx, table, repo, url)
    batch = f"SELECT rowid {rows} LIMIT {BATCH}"
    deleted = tx.execute(f"DELETE FROM {table} WHERE rowid IN ({batch})", values).rowcount
    # Our side tables come last, since the triggers write to them.
    sides = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'minerd_*'"
    for (side,) in tx.execute(sides).fetchall():
        is_due = deleted < BATCH or side == "minerd_outbox"
        if is_due and "repo_full_name" in columns_of(tx, side):
            rows, values = _rows_of(tx, side, repo, url)
            tx.execute(f"DELETE {rows}", values)
    return deleted


def scrub(tx: Tx) -> None:
    """Rewrite the file, so that deleted rows leave no bytes in free space or in the WAL."""
    tx.execute("PRAGMA temp_store = FILE")
    try:
        tx.execute("VACUUM")
    finally:
        tx.execute("PRAGMA temp_store = MEMORY")
    if tx.value("PRAGMA wal_checkpoint(TRUNCATE)"):
        path = tx.value("SELECT file FROM pragma_database_list WHERE name = 'main'")
        raise MinerdError(
            "store_busy",
            f"the rows are gone from {path}, but another process is reading it, so their bytes "
            "remain; run the purge again when it has finished",
        )
