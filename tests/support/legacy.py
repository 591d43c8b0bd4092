"""Stores as each version of loopover-miner lays them out, written without minerd's own code."""

import json
import sqlite3
from contextlib import closing
from itertools import islice

from tests.support.daemon import CLAIMS, EVENTS, QUEUE, REPO, RUNS

PUBLIC = "https://api.github.com"
THEN = "2026-07-01T10:00:00.000Z"
TABLES = {
    RUNS: "miner_run_state",
    CLAIMS: "miner_claims",
    QUEUE: "miner_portfolio_queue",
    EVENTS: "miner_event_ledger",
}
LATEST = {RUNS: 3, CLAIMS: 3, QUEUE: 5, EVENTS: 2}
_ID = "id INTEGER PRIMARY KEY AUTOINCREMENT"
_URL = "api_base_url TEXT NOT NULL"
_REPO = "repo_full_name TEXT NOT NULL"
_COUNTERS = ("attempts_count", "consecutive_failures", "reenqueue_count")
# Each column, and the version that brought it.
_COLUMNS = {
    RUNS: {_URL: 2, _REPO: 1, "state TEXT NOT NULL": 1, "updated_at TEXT NOT NULL": 1},
    CLAIMS: {
        **{_ID: 1, _URL: 2, _REPO: 1, "issue_number INTEGER NOT NULL": 1},
        **{"claimed_at TEXT NOT NULL": 1, "status TEXT NOT NULL DEFAULT 'active'": 1},
        "note TEXT": 1,
    },
    QUEUE: {
        **{_URL: 3, _REPO: 1, "identifier TEXT NOT NULL": 1},
        **{"priority REAL NOT NULL DEFAULT 0": 1, "status TEXT NOT NULL DEFAULT 'queued'": 1},
        **{"enqueued_at TEXT NOT NULL": 1, "leased_at TEXT": 2},
        **{f"{name} INTEGER NOT NULL DEFAULT 0": 4 for name in _COUNTERS},
    },
    EVENTS: {
        **{_ID: 1, "seq INTEGER NOT NULL UNIQUE": 1, "event_type TEXT NOT NULL": 1},
        **{"repo_full_name TEXT": 1, "payload_json TEXT NOT NULL": 1},
        "created_at TEXT NOT NULL": 1,
    },
}
_KEYS = {
    RUNS: "PRIMARY KEY ({}repo_full_name)",
    CLAIMS: "UNIQUE ({}repo_full_name, issue_number)",
    QUEUE: "PRIMARY KEY ({}repo_full_name, identifier)",
}
_DEFAULTS = {
    "api_base_url": PUBLIC,
    "repo_full_name": REPO,
    **dict.fromkeys(("updated_at", "claimed_at", "enqueued_at", "created_at"), THEN),
}


def definition(store, version):
    columns = [column for column, since in _COLUMNS[store].items() if since <= max(version, 1)]
    columns += ["tenant_id TEXT"] if version >= LATEST[store] else []
    if store in _KEYS:
        columns.append(_KEYS[store].format("api_base_url, " if _URL in columns else ""))
    return ", ".join(columns)


def create(daemon, store, version=None, rows=()):
    version = LATEST[store] if version is None else version
    daemon.state.mkdir(mode=0o700, parents=True, exist_ok=True)
    daemon.sql(store, f"CREATE TABLE {TABLES[store]} ({definition(store, version)})")
    daemon.sql(store, f"PRAGMA user_version = {version}")
    insert(daemon, store, rows)


def insert(daemon, store, rows):
    """Add rows as another process would. Columns that are left out get a default."""
    with closing(sqlite3.connect(daemon.path(store), timeout=10)) as db, db:
        present = {row[1] for row in db.execute(f"PRAGMA table_info({TABLES[store]})")}
        defaults = {column: value for column, value in _DEFAULTS.items() if column in present}
        rows = iter(rows)
        db.execute("BEGIN IMMEDIATE")
        while chunk := [defaults | row for row in islice(rows, 10_000)]:
            for row in chunk:
                values = dict.fromkeys(row, "?")
                if store == EVENTS:
                    values["seq"] = "(SELECT coalesce(max(seq), 0) + 1 FROM miner_event_ledger)"
                sql = f"INSERT INTO {TABLES[store]} ({', '.join(values)})"
                db.execute(f"{sql} VALUES ({', '.join(values.values())})", list(row.values()))


def event(event_type="noted", repo=REPO, **payload):
    return {"event_type": event_type, "repo_full_name": repo, "payload_json": json.dumps(payload)}


def pr_update(number, repo=REPO, **payload):
    return event("manage_pr_update", repo, prNumber=number, **payload)
