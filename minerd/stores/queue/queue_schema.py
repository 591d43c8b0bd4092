"""The portfolio queue's tables, indexes and triggers."""

from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import Schema, add_api_url_to_key, add_columns
from minerd.stores import change_log, leases, outbox
from minerd.stores.names import same_key
from minerd.stores.queue import (
    fleets,
    launches_schema,
    needs_schema,
    pauses,
    pending_schema,
    tracking_schema,
)
from minerd.stores.queue.pending_schema import IS_PR

# A query must repeat this word for word to use the partial index below.
IS_RUNNING = f"status = 'in_progress' AND NOT {IS_PR}"
_LEASE_COLUMNS = "identifier, token, owner, since, expires_at, ttl, pid, processes, supervised"
MIRRORED_COLUMNS = f"api_base_url, repo_full_name, {_LEASE_COLUMNS}"

_COLUMNS = """repo_full_name TEXT NOT NULL,
    identifier TEXT NOT NULL,
    priority REAL NOT NULL DEFAULT 0,
    status TEXT NOT NULL DEFAULT 'queued' CHECK (status IN ('queued', 'in_progress', 'done')),
    enqueued_at TEXT NOT NULL"""
_COUNTERS = ("attempts_count", "consecutive_failures", "reenqueue_count")

_FORMAT_1 = (
    outbox.TABLE,
    *leases.format_1("identifier", "TEXT", first_token=2),
    "CREATE TABLE minerd_holds (api_base_url, repo_full_name, identifier, not_before, parked)",
)
_FORMAT_2 = (
    outbox.FORMAT_2,
    *leases.format_2("identifier", "TEXT"),
    *change_log.table(f"{_LEASE_COLUMNS}, ending"),
    """CREATE TABLE minerd_issue_states (
        api_base_url TEXT NOT NULL,
        repo_full_name TEXT NOT NULL,
        identifier TEXT NOT NULL,
        title TEXT,
        held_because TEXT,
        PRIMARY KEY (repo_full_name, identifier, api_base_url)
    ) WITHOUT ROWID""",
    pauses.TABLE,
    *needs_schema.FORMAT_2,
    fleets.TABLE,
    *tracking_schema.TABLES,
    # Format 3 replaces `minerd_line`, so this makes only the columns that it copies from there.
    "CREATE TABLE minerd_line AS SELECT *, NULL AS note, 0 AS stops, 0 AS ahead FROM minerd_holds",
    "DROP TABLE minerd_holds",
    "DROP INDEX IF EXISTS minerd_queue_ready",
    "DROP INDEX IF EXISTS minerd_queue_ready_by_repo",
)
_KEPT = "api_base_url, repo_full_name, identifier, not_before, parked, note, stops, ahead"
_FORMAT_3 = (
    *leases.FORMAT_3,
    *pending_schema.TABLES,
    f"INSERT INTO minerd_pending ({_KEPT}) SELECT {_KEPT} FROM minerd_line",
    "DROP TABLE minerd_line",
    "DROP TABLE IF EXISTS minerd_lanes",
    "DROP TABLE IF EXISTS minerd_running",
    *needs_schema.FORMAT_3,
    *tracking_schema.FORMAT_3,
    *fleets.FORMAT_3,
    *launches_schema.FORMAT_3,
)
_FORMAT_4 = (
    *needs_schema.FORMAT_4,
    *tracking_schema.FORMAT_4,
    *launches_schema.FORMAT_4,
    fleets.FORMAT_4,
)


def _lease_of(row: str) -> str:
    return f"minerd_leases WHERE {same_key(row)}"


def _event(event_type: str, row: str, detail: str = "NULL") -> str:
    owner = f"(SELECT owner FROM {_lease_of(row)})"
    return outbox.insert_sql(event_type, row, f"{row}.identifier", owner, detail)


def _log_lease(name: str, operation: str, row: str, ending: str = "NULL") -> str:
    """A trigger that writes an owned issue's lease to the change log, for its mirror."""
    values = ", ".join(f"{row}.{column}" for column in MIRRORED_COLUMNS.split(", "))
    return f"""CREATE TRIGGER minerd_lease_{name} AFTER {operation} ON minerd_leases
        WHEN {row}.owner IS NOT NULL AND {row}.identifier GLOB 'issue:*' BEGIN
            INSERT INTO minerd_changes ({MIRRORED_COLUMNS}, ending) VALUES ({values}, {ending});
        END"""


def _index(name: str, columns: str, condition: str = "") -> str:
    where = f" WHERE {condition}" if condition else ""
    return f"CREATE INDEX minerd_queue_{name} ON miner_portfolio_queue ({columns}){where}"


_EVENT_TYPE = f"""CASE
    WHEN NEW.status = OLD.status THEN 'queue_added'
    WHEN NEW.status = 'in_progress' THEN 'queue_taken'
    WHEN NEW.status = 'done' THEN 'queue_done'
    WHEN OLD.status = 'done' THEN 'queue_added'
    WHEN (SELECT overdue FROM {_lease_of("NEW")}) THEN 'queue_expired'
    ELSE 'queue_released' END"""
_EVENT_DETAIL = f"""CASE
    WHEN NEW.status = OLD.status THEN NULL
    WHEN NEW.status = 'in_progress'
        THEN '{{"attempt":' || CAST(NEW.attempts_count AS INTEGER) || '}}'
    WHEN OLD.status <> 'in_progress' THEN NULL
    WHEN NEW.status = 'done' THEN '{{"result":"done"}}'
    WHEN (SELECT overdue FROM {_lease_of("NEW")}) THEN '{{"result":"expired"}}'
    ELSE '{{"result":"failed"}}' END"""
_REMOVAL_DETAIL = """CASE OLD.status WHEN 'in_progress' THEN '{"result":"stopped"}' END"""
_REPO = "repo_full_name COLLATE NOCASE"
_ORDER = "priority DESC, enqueued_at"

SCHEMA = Schema(
    name="portfolio-queue",
    table="miner_portfolio_queue",
    first_definition=f"{_COLUMNS}, PRIMARY KEY (repo_full_name, identifier)",
    steps={
        2: add_columns("leased_at TEXT"),
        3: add_api_url_to_key(
            f"""api_base_url TEXT NOT NULL, {_COLUMNS}, leased_at TEXT,
            PRIMARY KEY (api_base_url, repo_full_name, identifier)"""
        ),
        4: add_columns(*(f"{name} INTEGER NOT NULL DEFAULT 0" for name in _COUNTERS)),
        5: add_columns("tenant_id TEXT"),
    },
    columns=(
        *("api_base_url", "repo_full_name", "identifier", "priority", "status"),
        *("enqueued_at", "leased_at", *_COUNTERS),
    ),
    side_tables=(_FORMAT_1, _FORMAT_2, _FORMAT_3, _FORMAT_4),
    attachments=(
        *leases.attachments("identifier"),
        *pending_schema.ATTACHMENTS,
        *needs_schema.ATTACHMENTS,
        *tracking_schema.ATTACHMENTS,
        *launches_schema.ATTACHMENTS,
        _index("by_item", f"{_REPO}, identifier"),
        _index("in_order", _ORDER),
        _index("running", "leased_at", IS_RUNNING),
        _index("prs", _REPO, IS_PR),
        _log_lease("granted", "INSERT", "NEW"),
        _log_lease("renewed", "UPDATE OF expires_at", "NEW"),
        _log_lease(
            "ended", "DELETE", "OLD", "CASE WHEN OLD.overdue THEN 'expired' ELSE 'released' END"
        ),
        f"""CREATE TRIGGER minerd_item_added AFTER INSERT ON miner_portfolio_queue BEGIN
                DELETE FROM {_lease_of("NEW")};
                {_event("'queue_added'", "NEW")}
            END""",
        f"""CREATE TRIGGER minerd_item_changed AFTER UPDATE OF status, priority
            ON miner_portfolio_queue
            WHEN NEW.status IS NOT OLD.status OR NEW.priority IS NOT OLD.priority BEGIN
                {_event(_EVENT_TYPE, "NEW", _EVENT_DETAIL)}
                DELETE FROM {_lease_of("NEW")} AND NEW.status <> 'in_progress';
            END""",
        f"""CREATE TRIGGER minerd_item_deleted AFTER DELETE ON miner_portfolio_queue BEGIN
                {_event("'queue_removed'", "OLD", _REMOVAL_DETAIL)}
                DELETE FROM {_lease_of("OLD")};
            END""",
    ),
    after_reattaching=(
        f"""DELETE FROM minerd_leases WHERE NOT EXISTS (SELECT 1 FROM
            miner_portfolio_queue WHERE {same_key("minerd_leases")} AND status = 'in_progress')""",
        *pending_schema.REBUILD,
        *needs_schema.REBUILD,
        change_log.LEAVE_A_GAP,
    ),
)


def rebuild_index(tx: Tx) -> None:
    """Derive the pending items again, if they differ from the queue."""
    if not pending_schema.matches_queue(tx):
        for statement in (*pending_schema.REBUILD, *needs_schema.REBUILD):
            tx.execute(statement)
