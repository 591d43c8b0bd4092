"""Removing every trace of one repository from a store."""

from typing import NamedTuple

from minerctl import MinerdError
from minerd.sqlite import connection
from minerd.sqlite.connection import Tx, pragma
from minerd.sqlite.integrity import own_tables
from minerd.sqlite.schema import columns_of
from minerd.stores import names
from minerd.stores.events import watches
from minerd.stores.queue import tracks

BATCH = 2000
"""A write keeps each page that it changes in memory, so a large purge takes many writes."""
_FILLED_BY_TRIGGERS = ("minerd_ended", "minerd_changes", "minerd_outbox")
"""Deleting from one of these tables writes only to those after it, so they are emptied in order."""


class Target(NamedTuple):
    repo: str
    url: str | None
    """None means every host."""
    includes_own_host: bool
    """What is stored without a host, as events are, counts as the daemon's own host's."""


def _rows_of(tx: Tx, table: str, target: Target) -> tuple[str, tuple[str, ...]]:
    columns = columns_of(tx, table)
    if "repo_full_name" in columns:
        if target.url is not None and "api_base_url" in columns:
            return f"FROM {table} WHERE {names.SAME_REPO_AND_URL}", (target.repo, target.url)
        if target.includes_own_host:
            return f"FROM {table} WHERE {names.SAME_REPO}", (target.repo,)
    return f"FROM {table} WHERE 0", ()


def count_rows(tx: Tx, table: str, target: Target) -> int:
    rows, values = _rows_of(tx, table, target)
    return int(tx.value(f"SELECT count(*) {rows}", *values))


def untrack(tx: Tx, target: Target) -> None:
    track = tracks.get(tx, target.repo)
    if track is not None and (target.url or track.url).lower() == track.url.lower():
        tracks.remove(tx, track)
        tx.publish(tracks.TracksChanged())


def delete_some(tx: Tx, table: str, target: Target) -> int:
    """Delete one batch, and with the last of them whatever our own tables hold."""
    rows, values = _rows_of(tx, table, target)
    batch = f"SELECT rowid {rows} LIMIT {BATCH}"
    deleted = tx.execute(f"DELETE FROM {table} WHERE rowid IN ({batch})", values).rowcount
    sides = [side for side in own_tables(tx) if deleted < BATCH and side not in _FILLED_BY_TRIGGERS]
    for side in (*sides, *_FILLED_BY_TRIGGERS):
        if columns_of(tx, side):
            rows, values = _rows_of(tx, side, target)
            tx.execute(f"DELETE {rows}", values)
    tx.publish(watches.ListChanged())
    return deleted


def scrub(tx: Tx) -> None:
    """Rewrite the file, so that deleted rows leave no bytes in free space or in the WAL."""
    with pragma(tx, "temp_store", "FILE"), pragma(tx, "busy_timeout", connection.BUSY_TIMEOUT_MS):
        tx.execute("VACUUM")
        is_being_read = tx.value("PRAGMA wal_checkpoint(TRUNCATE)")
    if is_being_read:
        path = tx.value("SELECT file FROM pragma_database_list WHERE name = 'main'")
        raise MinerdError(
            "store_busy",
            f"the rows are gone from {path}, but another process is reading it, so their bytes "
            "remain; run the purge again when it has finished",
        )
