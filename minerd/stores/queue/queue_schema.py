"""The portfolio queue's tables, indexes and triggers."""

from minerd.sqlite.schema import Schema, add_api_url_to_key, add_columns
from minerd.stores import changes, leases, outbox
from minerd.stores.queue import fleets, lanes_schema, needs, tracking_schema
from minerd.stores.queue.lanes_schema import IS_PR

# A query must repeat this word for word to use the partial index below.
IS_RUNNING = f"status = 'in_progress' AND NOT {IS_PR}"
MIRRORED_COLUMNS = (
    "api_base_url, repo_full_name, identifier, "
    "token, owner, since, expires_at, ttl, pid, processes, supervised"
)

_COLUMNS = """repo_full_name TEXT NOT NULL,
    identifier TEXT NOT NULL,
    priority REAL NOT NULL DEFAULT 0,
    status TEXT NOT NULL DEFAULT 'queued' CHECK (status IN ('queued', 'in_progress', 'done')),
    enqueued_at TEXT NOT NULL"""
_COUNTERS = ("attempts_count", "consecutive_failures", "reenqueue_count")

_HOLDS = """CREATE TABLE minerd_holds (
    api_base_url TEXT NOT NULL,
    repo_full_name TEXT NOT NULL,
    identifier TEXT NOT NULL,
    not_before INTEGER,
    parked INTEGER NOT NULL,
    PRIMARY KEY (repo_full_name, identifier, api_base_url)
) WITHOUT ROWID"""
_FORMAT_2 = (
    outbox.FORMAT_2,
    *leases.format_2("identifier", "TEXT"),
    *changes.table(MIRRORED_COLUMNS.split(", ", 2)[2] + ", ending"),
    *lanes_schema.TABLES,
    *needs.TABLES,
    fleets.TABLE,
    *tracking_schema.TABLES,
    """INSERT INTO minerd_line (api_base_url, repo_full_name, identifier, not_before, parked)
        SELECT * FROM minerd_holds""",
    "DROP TABLE minerd_holds",
    "DROP INDEX IF EXISTS minerd_queue_ready",
    "DROP INDEX IF EXISTS minerd_queue_ready_by_repo",
)


def _of(table: str, row: str) -> str:
    return f"{table} WHERE {leases.of_row(row, 'identifier')}"


def _note(event_type: str, row: str, detail: str = "NULL") -> str:
    owner = f"(SELECT owner FROM {_of('minerd_leases', row)})"
    return outbox.note_sql(event_type, row, f"{row}.identifier", owner, detail)


def _to_mirror(name: str, event: str, row: str, ending: str = "NULL") -> str:
    values = ", ".join(f"{row}.{column}" for column in MIRRORED_COLUMNS.split(", "))
    return f"""CREATE TRIGGER minerd_lease_{name} AFTER {event} ON minerd_leases
        WHEN {row}.owner IS NOT NULL AND {row}.identifier GLOB 'issue:*' BEGIN
            INSERT INTO minerd_changes ({MIRRORED_COLUMNS}, ending) VALUES ({values}, {ending});
        END"""


def _index(name: str, columns: str, condition: str = "") -> str:
    where = f" WHERE {condition}" if condition else ""
    return f"CREATE INDEX minerd_queue_{name} ON miner_portfolio_queue ({columns}){where}"


_CHANGE = f"""CASE
    WHEN NEW.status = OLD.status THEN 'queue_added'
    WHEN NEW.status = 'in_progress' THEN 'queue_taken'
    WHEN NEW.status = 'done' THEN 'queue_done'
    WHEN OLD.status = 'done' THEN 'queue_added'
    WHEN (SELECT overdue FROM {_of("minerd_leases", "NEW")}) THEN 'queue_expired'
    ELSE 'queue_released' END"""
_ATTEMPT = f"""CASE
    WHEN NEW.status = OLD.status THEN NULL
    WHEN NEW.status = 'in_progress'
        THEN '{{"attempt":' || CAST(NEW.attempts_count AS INTEGER) || '}}'
    WHEN OLD.status <> 'in_progress' THEN NULL
    WHEN NEW.status = 'done' THEN '{{"result":"done"}}'
    WHEN (SELECT overdue FROM {_of("minerd_leases", "NEW")}) THEN '{{"result":"expired"}}'
    ELSE '{{"result":"failed"}}' END"""
_REMOVAL = """CASE OLD.status WHEN 'in_progress' THEN '{"result":"stopped"}' END"""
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
    side_tables=((outbox.TABLE, *leases.format_1("identifier", "TEXT", 2), _HOLDS), _FORMAT_2),
    attachments=(
        *leases.attachments("identifier"),
        *lanes_schema.ATTACHMENTS,
        *needs.ATTACHMENTS,
        *tracking_schema.ATTACHMENTS,
        _index("by_item", f"{_REPO}, identifier"),
        _index("in_order", _ORDER),
        _index("running", "leased_at", IS_RUNNING),
        _index("prs", _REPO, IS_PR),
        _to_mirror("granted", "INSERT", "NEW"),
        _to_mirror("renewed", "UPDATE OF expires_at", "NEW"),
        _to_mirror(
            "ended", "DELETE", "OLD", "CASE WHEN OLD.overdue THEN 'expired' ELSE 'released' END"
        ),
        f"""CREATE TRIGGER minerd_item_added AFTER INSERT ON miner_portfolio_queue BEGIN
                DELETE FROM {_of("minerd_leases", "NEW")};
                {_note("'queue_added'", "NEW")}
            END""",
        f"""CREATE TRIGGER minerd_item_changed AFTER UPDATE OF status, priority
            ON miner_portfolio_queue
            WHEN NEW.status IS NOT OLD.status OR NEW.priority IS NOT OLD.priority BEGIN
                {_note(_CHANGE, "NEW", _ATTEMPT)}
                DELETE FROM {_of("minerd_leases", "NEW")} AND NEW.status <> 'in_progress';
            END""",
        f"""CREATE TRIGGER minerd_item_deleted AFTER DELETE ON miner_portfolio_queue BEGIN
                {_note("'queue_removed'", "OLD", _REMOVAL)}
                DELETE FROM {_of("minerd_leases", "OLD")};
            END""",
    ),
    after_reattaching=(
        f"""DELETE FROM minerd_leases WHERE NOT EXISTS (SELECT 1 FROM
            {_of("miner_portfolio_queue", "minerd_leases")} AND status = 'in_progress')""",
        *lanes_schema.REBUILD,
        *needs.REBUILD,
        changes.LEAVE_A_GAP,
    ),
)
