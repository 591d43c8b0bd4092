"""Removing every trace of one repository from a store."""

from minerctl import MinerdError
from minerd.stores import names
from minerd.stores.connection import Tx
from minerd.stores.schema import columns_of


def count_rows(tx: Tx, table: str, repo: str) -> int:
    return int(tx.value(f"SELECT count(*) FROM {table} WHERE {names.SAME_REPO}", repo))


def delete_rows(tx: Tx, table: str, repo: str) -> int:
    purged = tx.execute(f"DELETE FROM {table} WHERE {names.SAME_REPO}", (repo,)).rowcount
    # Our side tables come second, since the triggers have just written to them.
    sides = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'minerd_*'"
    for (side,) in tx.execute(sides).fetchall():
        if "repo_full_name" in columns_of(tx, side):
            tx.execute(f"DELETE FROM {side} WHERE {names.SAME_REPO}", (repo,))
    return purged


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
