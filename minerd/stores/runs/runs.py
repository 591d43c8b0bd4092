"""The run state store: what each repository's miner is doing."""

from typing import Literal

from minerd.host.clock import timestamp
from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import Schema, add_api_url_to_key, add_columns
from minerd.stores import names, outbox
from minerd.stores.paging import MOST_REPOSITORIES
from minerd.stores.records import Record

State = Literal["idle", "discovering", "planning", "preparing"]

_STATE = """state TEXT NOT NULL CHECK (state IN ('idle', 'discovering', 'planning', 'preparing')),
    updated_at TEXT NOT NULL"""
_EVENT = outbox.insert_sql("'run_state_changed'", "NEW", "NEW.state")

SCHEMA = Schema(
    name="run-state",
    table="miner_run_state",
    first_definition=f"repo_full_name TEXT PRIMARY KEY, {_STATE}",
    steps={
        2: add_api_url_to_key(
            f"""api_base_url TEXT NOT NULL, repo_full_name TEXT NOT NULL, {_STATE},
            PRIMARY KEY (api_base_url, repo_full_name)"""
        ),
        3: add_columns("tenant_id TEXT"),
    },
    columns=("api_base_url", "repo_full_name", "state", "updated_at"),
    side_tables=((outbox.TABLE,), (outbox.FORMAT_2,), (), ()),
    attachments=(
        "CREATE INDEX minerd_runs_by_repo ON miner_run_state (repo_full_name COLLATE NOCASE)",
        f"CREATE TRIGGER minerd_run_added AFTER INSERT ON miner_run_state BEGIN {_EVENT} END",
        f"""CREATE TRIGGER minerd_run_changed AFTER UPDATE OF state ON miner_run_state
            WHEN NEW.state IS NOT OLD.state BEGIN {_EVENT} END""",
        f"""CREATE TRIGGER minerd_run_deleted AFTER DELETE ON miner_run_state
            BEGIN {outbox.insert_sql("'run_state_changed'", "OLD", "NULL")} END""",
    ),
)


class RunState(Record):
    api_base_url: str
    repo_full_name: str
    state: str | None
    updated_at: str | None


_SELECT = "SELECT api_base_url, repo_full_name, state, updated_at FROM miner_run_state"


def get(tx: Tx, repo: str, url: str) -> RunState:
    sql = f"{_SELECT} WHERE {names.SAME_REPO_AND_URL} ORDER BY updated_at DESC"
    row = tx.execute(sql, (repo, url)).fetchone()
    return RunState(*row) if row else RunState(url, repo, None, None)


def put(tx: Tx, repo: str, url: str, state: State) -> RunState:
    stored = get(tx, repo, url)
    if stored.state is None:
        stored.repo_full_name = names.stored_spelling(tx, SCHEMA.table, repo)
    row = (stored.api_base_url, stored.repo_full_name, state, timestamp(tx.now))
    tx.execute(
        "INSERT INTO miner_run_state (api_base_url, repo_full_name, state, updated_at) "
        "VALUES (?1, ?2, ?3, ?4) ON CONFLICT (api_base_url, repo_full_name) "
        "DO UPDATE SET state = ?3, updated_at = ?4",
        row,
    )
    return RunState(*row)


def listed(tx: Tx, where: names.Filter) -> list[RunState]:
    """The most recent states, oldest first, so that the newest of two twins overrides the other."""
    sql = f"{_SELECT} WHERE {where.sql} ORDER BY updated_at DESC LIMIT {MOST_REPOSITORIES}"
    return [RunState(*row) for row in tx.execute(sql, where.values)][::-1]
