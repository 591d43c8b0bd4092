"""Checks on one store's file, made without changing it."""

import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from minerd.sqlite import files
from minerd.sqlite.connection import Tx, explain
from minerd.sqlite.integrity import damage, missing_table, open_untouched, shared_version
from minerd.sqlite.schema import Schema, SchemaError, own_version, transaction, verify
from minerd.stores import invalid_rows
from minerd.stores.events import events, prs
from minerd.stores.queue import pending_schema, queue_schema
from minerd.stores.records import Record

_EXAMPLES = 5


class Finding(Record):
    name: str
    ok: bool
    detail: str
    warning: bool = False


def inspect_store(path: Path, schema: Schema, live: bool) -> list[Finding]:
    name = schema.name
    findings = []
    try:
        if problem := files.fault(path):
            return [Finding(f"{name} file", False, f"{path} {problem}")]
        if not path.exists():
            return [Finding(f"{name} file", not live, f"{path} does not exist; minerd creates it")]
        findings.append(_permissions(name, path))
        for copy in files.rescued_copies(path):
            detail = f"{copy} was saved when the file went missing; delete it if it is not needed"
            findings.append(Finding(f"{name} rescue", True, detail, warning=True))
        with closing(open_untouched(path, live)) as tx, transaction(tx, "DEFERRED"):
            findings.extend(_contents(tx, path, schema))
    except SchemaError as error:
        findings.append(Finding(f"{name} version", False, f"{path} {error}"))
    except (sqlite3.Error, OSError) as error:
        detail = getattr(explain(error, path), "detail", "")
        findings.append(Finding(f"{name} integrity", False, detail))
    return findings


def _permissions(name: str, path: Path) -> Finding:
    open_to_others = [
        str(file)
        for file in (path, *files.companions(path))
        if file.exists() and file.stat().st_mode & 0o077
    ]
    if open_to_others:
        detail = f"other users have access; run `chmod 600 {' '.join(open_to_others)}`"
        return Finding(f"{name} permissions", False, detail)
    return Finding(f"{name} permissions", True, f"{path} is private")


def _contents(tx: Tx, path: Path, schema: Schema) -> Iterator[Finding]:
    name = schema.name
    if problem := damage(tx):
        detail = (
            f"{path} is damaged ({problem}); stop minerd and run `minerd restore` with a backup"
        )
        yield Finding(f"{name} integrity", False, detail)
        return
    yield Finding(f"{name} integrity", True, "sound")
    verify(tx, schema)
    if table := missing_table(tx, schema):
        raise SchemaError(f"has lost its table {table}; stop minerd, and restore a backup")
    version = shared_version(tx)
    note = "; minerd migrates it when it starts" if version < schema.version else ""
    yield Finding(f"{name} version", True, f"{version}, minerd format {own_version(tx)}{note}")
    yield _unreadable_rows(tx, path, schema)
    if schema is not events.SCHEMA:
        yield _twins(tx, schema)
    if own_version(tx) == len(schema.side_tables):
        if schema is events.SCHEMA:
            yield _projection(tx)
        elif schema is queue_schema.SCHEMA:
            yield _queue_index(tx)


def _unreadable_rows(tx: Tx, path: Path, schema: Schema) -> Finding:
    if invalid := invalid_rows.find(tx, schema, _EXAMPLES):
        rows = ", ".join(f"{rowid} ({', '.join(columns)})" for rowid, columns in invalid.items())
        command = shlex.join(["sqlite3", str(path), invalid_rows.deletion_sql(schema, invalid)])
        detail = f"unreadable values in row {rows} of {schema.table}; correct them, or run "
        return Finding(f"{schema.name} rows", False, f"{detail}`{command}`")
    return Finding(f"{schema.name} rows", True, "all readable")


def _twins(tx: Tx, schema: Schema) -> Finding:
    if twins := "; ".join(invalid_rows.twin_spellings(tx, schema, _EXAMPLES)):
        detail = (
            f"twin spellings: {twins}. minerd takes them as one, but loopover-miner does not; "
            "use one spelling in its scripts"
        )
        return Finding(f"{schema.name} spellings", True, detail, warning=True)
    return Finding(f"{schema.name} spellings", True, "one spelling a repository")


def _queue_index(tx: Tx) -> Finding:
    if pending_schema.matches_queue(tx):
        return Finding("queue index", True, "what may be served matches the queue")
    detail = "what may be served differs from the queue; run `minerctl rebuild`"
    return Finding("queue index", False, detail)


def _projection(tx: Tx) -> Finding:
    if differing := prs.mismatches(tx):
        return Finding(
            "projection",
            False,
            f"the PR portfolio differs from the ledger for {', '.join(differing[:_EXAMPLES])}; "
            "run `minerctl rebuild`",
        )
    return Finding("projection", True, "the PR portfolio matches the ledger")
