"""Looking at a store's file from outside, without changing it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from minerd.sqlite import files
from minerd.sqlite.connection import StoreError, Tx, connect_directly
from minerd.sqlite.schema import Schema, SchemaError, migrate, own_version, verify


def open_untouched(path: Path, live: bool = False) -> Tx:
    """Open a file and leave no trace. A read-only connection makes a WAL unless it is immutable."""
    in_use = live or any(file.exists() for file in files.companions(path))
    return connect_directly(path, "mode=ro" if in_use else "immutable=1")


def damage(tx: Tx) -> str | None:
    report = tx.value("PRAGMA integrity_check(1)")
    return None if report == "ok" else " ".join(str(report).split())[:200]


def verify_file(path: Path, schema: Schema) -> None:
    """Raise unless this is a sound store that we can open."""
    try:
        if not files.size(path):
            raise SchemaError("is missing or empty")
        with closing(open_untouched(path)) as tx:
            verify(tx, schema)
            if problem := damage(tx):
                raise SchemaError(f"is damaged ({problem})")
            if table := missing_table(tx, schema):
                raise SchemaError(f"has lost its table {table}")
    except SchemaError as error:
        raise StoreError("store_error", f"{path} {error}") from None
    except sqlite3.Error:
        raise StoreError("store_error", f"{path} is damaged, or is no SQLite file") from None


def shared_version(tx: Tx) -> int:
    """The version of the table that is shared with loopover-miner."""
    return int(tx.value("PRAGMA user_version"))


def own_tables(tx: Tx) -> list[str]:
    sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'minerd_*'"
    return [name for (name,) in tx.execute(sql)]


def missing_table(tx: Tx, schema: Schema) -> str | None:
    """The name of a side table that a file in the current format should have, and lacks."""
    if own_version(tx) < len(schema.side_tables):
        return None
    with closing(connect_directly(Path("/"), "mode=memory")) as new:
        migrate(new, schema)
        return min(set(own_tables(new)) - set(own_tables(tx)), default=None)
