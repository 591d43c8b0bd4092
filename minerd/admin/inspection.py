"""Checks on one store's file, made without changing it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from minerctl import MinerdError
from minerd.sqlite import files
from minerd.sqlite.connection import Tx, connect_directly, explain
from minerd.sqlite.schema import Schema, SchemaError, own_version, transaction, verify
from minerd.stores import prs
from minerd.stores.records import Record

_EXAMPLES = 5
_UNREADABLE = {
    "run-state": "typeof(repo_full_name) <> 'text' OR julianday(updated_at) IS NULL",
    "claim-ledger": "typeof(issue_number) <> 'integer' OR issue_number NOT BETWEEN 1 AND 2147483647"
    " OR typeof(repo_full_name) <> 'text' OR julianday(claimed_at) IS NULL",
    "portfolio-queue": "typeof(priority) <> 'real' OR typeof(identifier) <> 'text'"
    " OR typeof(repo_full_name) <> 'text' OR julianday(enqueued_at) IS NULL",
    "event-ledger": "NOT json_valid(payload_json)",
}


class Finding(Record):
    name: str
    ok: bool
    detail: str
    warning: bool = False


def open_untouched(path: Path, live: bool = False) -> Tx:
    """Even a read-only connection leaves a WAL behind, unless it is told that nobody writes."""
    in_use = live or any(file.exists() for file in files.companions(path))
    return connect_directly(path, "mode=ro" if in_use else "immutable=1")


def damage(tx: Tx) -> str | None:
    report = tx.value("PRAGMA integrity_check(1)")
    return None if report == "ok" else " ".join(str(report).split())[:200]


def verify_whole(path: Path, schema: Schema) -> None:
    """Raise unless this is a sound store that we can open."""
    try:
        if not files.size(path):
            raise SchemaError("is missing or empty")
        with closing(open_untouched(path)) as tx:
            verify(tx, schema)
            if problem := damage(tx):
                raise SchemaError(f"is damaged ({problem})")
    except SchemaError as error:
        raise MinerdError("store_error", f"{path} {error}") from None
    except sqlite3.Error:
        raise MinerdError("store_error", f"{path} is damaged, or is no SQLite file") from None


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
    version = tx.value("PRAGMA user_version")
    note = "; minerd migrates it when it starts" if version < schema.version else ""
    yield Finding(f"{name} version", True, f"{version}, minerd format {own_version(tx)}{note}")
    yield _unreadable_rows(tx, path, schema)
    if name != "event-ledger":
        yield _twins(tx, schema)
    elif own_version(tx):
        yield _projection(tx)


def _unreadable_rows(tx: Tx, path: Path, schema: Schema) -> Finding:
    sql = f"SELECT rowid FROM {schema.table} WHERE {_UNREADABLE[schema.name]} LIMIT {_EXAMPLES}"
    if rowids := ", ".join(str(rowid) for (rowid,) in tx.execute(sql)):
        return Finding(
            f"{schema.name} rows",
            False,
            f"unreadable values in row {rowids} of {schema.table}; correct them, or run "
            f'`sqlite3 {path} "DELETE FROM {schema.table} WHERE rowid IN ({rowids})"`',
        )
    return Finding(f"{schema.name} rows", True, "all readable")


def _twins(tx: Tx, schema: Schema) -> Finding:
    sql = f"""SELECT group_concat(name, ' and ')
        FROM (SELECT DISTINCT repo_full_name AS name FROM {schema.table})
        GROUP BY lower(iif(name LIKE '%.git', substr(name, 1, length(name) - 4), name))
        HAVING count(*) > 1 LIMIT {_EXAMPLES}"""
    if twins := "; ".join(names for (names,) in tx.execute(sql)):
        detail = (
            f"twin spellings: {twins}. minerd takes them as one, but loopover-miner does not; "
            "use one spelling in its scripts"
        )
        return Finding(f"{schema.name} spellings", True, detail, warning=True)
    return Finding(f"{schema.name} spellings", True, "one spelling a repository")


def _projection(tx: Tx) -> Finding:
    if differing := prs.mismatches(tx):
        return Finding(
            "projection",
            False,
            f"the PR portfolio differs from the ledger for {', '.join(differing[:_EXAMPLES])}; "
            "run `minerctl rebuild`",
        )
    return Finding("projection", True, "the PR portfolio matches the ledger")
