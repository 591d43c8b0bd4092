"""The portfolio queue's tables, indexes and triggers."""

from minerd.sqlite.schema import Schema, add_api_url_to_key, add_columns
from minerd.stores import leases, outbox

# A query must repeat these conditions word for word to use the partial indexes below.
IS_PR = "(identifier GLOB 'pr:[0-9]*' AND identifier NOT GLOB 'pr:*[^0-9]*')"
IS_READY = f"status = 'queued' AND NOT {IS_PR}"
IS_RUNNING = f"status = 'in_progress' AND NOT {IS_PR}"

_COLUMNS = """repo_full_name TEXT NOT NULL,
    identifier TEXT NOT NULL,
    priority REAL NOT NULL DEFAULT 0,
    status TEXT NOT NULL DEFAULT 'queued' CHECK (status IN ('queued', 'in_progress', 'done')),
    enqueued_at TEXT NOT NULL"""
_COUNTERS = ("attempts_count", "consecutive_failures", "reenqueue_count")

# A queued item that is not to be served: until `not_before`, or if that is NULL, parked.
_HOLDS = """CREATE TABLE minerd_holds (
    api_base_url TEXT NOT NULL,
    repo_full_name TEXT NOT NULL,
    identifier TEXT NOT NULL,
    not_before INTEGER,
    parked INTEGER NOT NULL,
    PRIMARY KEY (repo_full_name, identifier, api_base_url)
) WITHOUT ROWID"""


def _of(table: str, row: str) -> str:
    return f"{table} WHERE {leases.of_row(row, 'identifier')}"


def _note(event_type: str, row: str) -> str:
    owner = f"(SELECT owner FROM {_of('minerd_leases', row)})"
    return outbox.note_sql(event_type, row, f"{row}.identifier", owner)


def _drop_strays(table: str, status: str) -> str:
    return f"""DELETE FROM {table} WHERE NOT EXISTS
        (SELECT 1 FROM {_of("miner_portfolio_queue", table)} AND status = '{status}')"""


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
    side_tables=((outbox.TABLE, *leases.tables("identifier", "TEXT", 2), _HOLDS),),
    attachments=(
        *leases.INDEXES,
        "CREATE INDEX minerd_holds_by_time ON minerd_holds (not_before)",
        _index("by_item", f"{_REPO}, identifier"),
        _index("in_order", _ORDER),
        _index("ready", _ORDER, IS_READY),
        _index("ready_by_repo", f"{_REPO}, {_ORDER}", IS_READY),
        _index("running", "leased_at", IS_RUNNING),
        _index("prs", _REPO, IS_PR),
        f"""CREATE TRIGGER minerd_item_added AFTER INSERT ON miner_portfolio_queue
            BEGIN {_note("'queue_added'", "NEW")} END""",
        f"""CREATE TRIGGER minerd_item_changed AFTER UPDATE OF status, priority
            ON miner_portfolio_queue
            WHEN NEW.status IS NOT OLD.status OR NEW.priority IS NOT OLD.priority BEGIN
                {_note(_CHANGE, "NEW")}
                DELETE FROM {_of("minerd_leases", "NEW")} AND NEW.status <> 'in_progress';
                DELETE FROM {_of("minerd_holds", "NEW")} AND NEW.status <> 'queued';
            END""",
        f"""CREATE TRIGGER minerd_item_deleted AFTER DELETE ON miner_portfolio_queue BEGIN
                {_note("'queue_removed'", "OLD")}
                DELETE FROM {_of("minerd_leases", "OLD")};
                DELETE FROM {_of("minerd_holds", "OLD")};
            END""",
    ),
    after_reattaching=(
        _drop_strays("minerd_leases", "in_progress"),
        _drop_strays("minerd_holds", "queued"),
    ),
)
