"""Bringing a file up to date: the table shared with loopover-miner, then our objects beside it.

The shared table is versioned by `user_version`, our side tables by a row in `minerd_meta`.
Indexes and triggers have no version: they are put back whenever they differ from ours.
"""

import sqlite3
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import filterfalse

from minerd.settings import PUBLIC_API_URL
from minerd.sqlite.connection import Tx

Step = Callable[[Tx, str], None]


class SchemaError(Exception):
    """The file cannot serve as this store. The message is to be printed after the file's name."""


@dataclass(frozen=True)
class Schema:
    name: str
    table: str
    first_definition: str
    steps: Mapping[int, Step]
    """How to reach each `user_version` from the one before."""
    columns: tuple[str, ...]
    side_tables: tuple[tuple[str, ...], ...]
    """For each of our formats, the statements that reach it from the one before."""
    attachments: tuple[str, ...]
    """Indexes and triggers, each as `CREATE KIND name ...`."""
    after_reattaching: tuple[str, ...] = ()
    """Repairs for what changed while the triggers were missing."""

    @property
    def version(self) -> int:
        return max(self.steps)


@contextmanager
def transaction(tx: Tx, mode: str = "IMMEDIATE") -> Iterator[None]:
    tx.execute(f"BEGIN {mode}")
    try:
        yield
        tx.execute("COMMIT")
    finally:
        if tx.in_transaction:
            tx.execute("ROLLBACK")


def columns_of(tx: Tx, table: str) -> list[str]:
    return [name for (name,) in tx.execute("SELECT name FROM pragma_table_info(?)", (table,))]


def get_meta(tx: Tx, key: str) -> str | int | None:
    value: str | int | None = tx.value("SELECT value FROM minerd_meta WHERE key = ?", key)
    return value


def set_meta(tx: Tx, key: str, value: str | int | None) -> None:
    tx.execute("INSERT OR REPLACE INTO minerd_meta VALUES (?, ?)", (key, value))


def own_version(tx: Tx) -> int:
    return int(get_meta(tx, "version") or 0) if columns_of(tx, "minerd_meta") else 0


def add_columns(*definitions: str) -> Step:
    def step(tx: Tx, table: str) -> None:
        present = columns_of(tx, table)
        for definition in definitions:
            if definition.split()[0] not in present:
                tx.execute(f"ALTER TABLE {table} ADD COLUMN {definition}")

    return step


def add_api_url_to_key(definition: str) -> Step:
    """SQLite cannot change a key in place, so this copies every row into a new table."""

    def step(tx: Tx, table: str) -> None:
        tx.execute(f"CREATE TABLE minerd_rebuilt ({definition})")
        wanted = columns_of(tx, "minerd_rebuilt")
        values = {"api_base_url": f"'{PUBLIC_API_URL}'"}
        if "id" not in wanted:
            values["rowid"] = "rowid"
        for _, name, kind, _, default, _ in tx.execute(f"PRAGMA table_info({table})").fetchall():
            column = '"{}"'.format(name.replace('"', '""'))
            values.pop(name, None)
            values[column] = column
            if name not in wanted:
                suffix = "" if default is None else f"DEFAULT {default}"
                tx.execute(f"ALTER TABLE minerd_rebuilt ADD COLUMN {column} {kind} {suffix}")
        copy = (
            f"INSERT INTO minerd_rebuilt ({', '.join(values)}) "
            f"SELECT {', '.join(values.values())} FROM {table} WHERE rowid = ?"
        )
        for rowid, *row in tx.execute(f"SELECT rowid, * FROM {table} ORDER BY rowid"):
            try:
                tx.execute(copy, (rowid,))
            except sqlite3.IntegrityError:
                raise SchemaError(
                    f"cannot be migrated: row {rowid} of {table}, {str(tuple(row))[:200]}, "
                    "does not fit the new table; correct that row and start again"
                ) from None
        highest = highest_id(tx, table) if "AUTOINCREMENT" in definition else 0
        tx.execute(f"DROP TABLE {table}")
        tx.execute(f"ALTER TABLE minerd_rebuilt RENAME TO {table}")
        if highest:
            skip_ids(tx, table, highest)

    return step


def highest_id(tx: Tx, table: str) -> int:
    """The highest id that an AUTOINCREMENT table has ever given out."""
    if not columns_of(tx, "sqlite_sequence"):
        return 0
    return int(tx.value("SELECT seq FROM sqlite_sequence WHERE name = ?", table) or 0)


def skip_ids(tx: Tx, table: str, through: int) -> None:
    highest = max(through, highest_id(tx, table))
    tx.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
    tx.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, highest))


def verify(tx: Tx, schema: Schema) -> None:
    """Refuse a file that is not ours to migrate. Writes nothing."""
    present = columns_of(tx, schema.table)
    version = tx.value("PRAGMA user_version")
    if not present and (version or tx.value("SELECT count(*) FROM sqlite_master")):
        raise SchemaError(
            f"has no table {schema.table}; point the setting at the right file, or restore a backup"
        )
    missing = [column for column in schema.columns if column not in present]
    if version >= schema.version and missing:
        raise SchemaError(
            f"is at version {version} and lacks the column {missing[0]}; "
            "upgrade minerd, or restore a backup"
        )
    if own_version(tx) > len(schema.side_tables):
        raise SchemaError(
            f"was written by a newer minerd (format {own_version(tx)}, and this one reads up to "
            f"{len(schema.side_tables)}); upgrade minerd"
        )


def migrate(tx: Tx, schema: Schema) -> None:
    """Each step commits with its stamp. A new file takes the same steps as an old one."""
    while True:
        with transaction(tx):
            version = max(tx.value("PRAGMA user_version"), 1)
            if version >= schema.version:
                attach(tx, schema)
                return
            tx.execute(f"CREATE TABLE IF NOT EXISTS {schema.table} ({schema.first_definition})")
            schema.steps[version + 1](tx, schema.table)
            tx.execute(f"PRAGMA user_version = {version + 1}")


def attach(tx: Tx, schema: Schema) -> None:
    """Install whichever of our tables, indexes and triggers are missing or out of date."""
    verify(tx, schema)
    tx.execute("CREATE TABLE IF NOT EXISTS minerd_meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID")
    installed = dict(tx.execute("SELECT name, sql FROM sqlite_master WHERE name GLOB 'minerd_*'"))
    outdated = [sql for sql in schema.attachments if installed.get(_name_in(sql)) != sql]
    new_formats = range(own_version(tx), len(schema.side_tables))
    if not outdated and not new_formats:
        return
    # Migrations and repairs must write no events, so they run with no trigger in place.
    for name, sql in installed.items():
        if _is_trigger(sql):
            tx.execute(f"DROP TRIGGER {name}")
    for version in new_formats:
        for statement in schema.side_tables[version]:
            tx.execute(statement)
        set_meta(tx, "version", version + 1)
    for sql in filterfalse(_is_trigger, schema.attachments):
        if tx.value("SELECT sql FROM sqlite_master WHERE name = ?", _name_in(sql)) != sql:
            tx.execute(f"DROP INDEX IF EXISTS {_name_in(sql)}")
            tx.execute(sql)
    for statement in (*schema.after_reattaching, *filter(_is_trigger, schema.attachments)):
        tx.execute(statement)


def _name_in(definition: str) -> str:
    return definition.split()[2]


def _is_trigger(definition: str) -> bool:
    return definition.startswith("CREATE TRIGGER")
