"""The tables behind `pending`, and the triggers that keep them true whoever writes.

`minerd_pending` has a row for each unfinished item, with its state. Its index orders the items of
each repository and state, so the first one that is ready is found in one step. `minerd_counts` has
the size of each such group, so that `status` and `next` cost the same however long the queue is.
"""

from minerd.sqlite.connection import Tx
from minerd.stores.names import folded_repo_sql, same_key

# A query must repeat this word for word to use the partial indexes that name it.
IS_PR = "(identifier GLOB 'pr:[0-9]*' AND identifier NOT GLOB 'pr:*[^0-9]*')"
ORDER = "rank, queued_at, position"
_QUEUE = "miner_portfolio_queue"
_KEY = "api_base_url, repo_full_name, identifier"

TABLES = (
    """CREATE TABLE minerd_pending (
        pending_id INTEGER PRIMARY KEY,
        api_base_url TEXT NOT NULL,
        repo_full_name TEXT NOT NULL,
        identifier TEXT NOT NULL,
        -- These are copies, from the queue and from minerd_issue_states.
        repo TEXT,
        host TEXT,
        queue_priority REAL,
        queued_at TEXT,
        position INTEGER,
        running INTEGER,
        held TEXT,
        -- These say that the claim ledger was seen to have a claim on the issue, and whose.
        claimed INTEGER NOT NULL DEFAULT 0,
        claimant TEXT,
        -- These are stored nowhere else.
        not_before INTEGER,
        parked INTEGER NOT NULL DEFAULT 0,
        note TEXT,
        stops INTEGER NOT NULL DEFAULT 0,
        ahead INTEGER NOT NULL DEFAULT 0,
        rank REAL AS (CASE WHEN ahead THEN -9e999 ELSE -queue_priority END),
        state TEXT AS (CASE
            WHEN running THEN 'running'
            WHEN parked THEN 'parked'
            WHEN not_before IS NOT NULL THEN 'delayed'
            WHEN held IS NOT NULL THEN 'held'
            WHEN claimed THEN 'claimed'
            WHEN identifier GLOB 'issue:[1-9]*' AND identifier NOT GLOB 'issue:*[^0-9]*'
                THEN 'ready_issue'
            ELSE 'ready_other' END),
        UNIQUE (repo_full_name, identifier, api_base_url)
    )""",
    """CREATE TABLE minerd_counts (
        repo TEXT NOT NULL,
        state TEXT NOT NULL,
        host TEXT NOT NULL,
        size INTEGER NOT NULL,
        PRIMARY KEY (repo, state, host)
    ) WITHOUT ROWID""",
)

_COPIES = "repo, host, queue_priority, queued_at, position, running, held"


def _copies_of(row: str) -> str:
    """SQL for the values of `_COPIES`. The triggers, the rebuild and the check all use it."""
    return f"""{folded_repo_sql(f"{row}.repo_full_name")}, lower(rtrim({row}.api_base_url, '/')),
        {row}.priority, {row}.enqueued_at, {row}.rowid, {row}.status = 'in_progress',
        (SELECT held_because FROM minerd_issue_states WHERE {same_key(row)})"""


def _is_pending(row: str) -> str:
    is_pr = IS_PR.replace("identifier", f"{row}.identifier")
    return f"{row}.status IN ('queued', 'in_progress') AND NOT {is_pr}"


def _delete(row: str) -> str:
    return f"DELETE FROM minerd_pending WHERE {same_key(row)};"


_INSERT = f"INSERT INTO minerd_pending ({_KEY}, {_COPIES})"
# Another program's REPLACE deletes a row without firing a trigger, so an old entry may be there.
_REPLACE_NEW = f"""{_delete("NEW")} {_INSERT}
    VALUES (NEW.api_base_url, NEW.repo_full_name, NEW.identifier, {_copies_of("NEW")});"""
_OLD_GROUP = "repo = OLD.repo AND state = OLD.state AND host = OLD.host"
_COUNT_OUT = f"""DELETE FROM minerd_counts WHERE {_OLD_GROUP} AND size = 1;
    UPDATE minerd_counts SET size = size - 1 WHERE {_OLD_GROUP};"""
_COUNT_IN = """INSERT INTO minerd_counts VALUES (NEW.repo, NEW.state, NEW.host, 1)
    ON CONFLICT (repo, state, host) DO UPDATE SET size = size + 1;"""
_AFTER_UPDATE = f"AFTER UPDATE OF status, priority, enqueued_at, {_KEY} ON {_QUEUE}"
_KEY_CHANGED = f"NOT ({' AND '.join(f'NEW.{name} IS OLD.{name}' for name in _KEY.split(', '))})"

ATTACHMENTS = (
    f"CREATE INDEX minerd_pending_in_order ON minerd_pending (repo, state, host, {ORDER})",
    # These three are partial, and most items are in none of them.
    f"CREATE INDEX minerd_pending_claimed ON minerd_pending (claimant, {ORDER}) WHERE claimed",
    "CREATE INDEX minerd_pending_ahead ON minerd_pending (queued_at, position) WHERE ahead",
    "CREATE INDEX minerd_pending_delayed ON minerd_pending (not_before) WHERE not_before NOT NULL",
    f"""CREATE TRIGGER minerd_pending_added AFTER INSERT ON {_QUEUE} WHEN {_is_pending("NEW")}
        BEGIN {_REPLACE_NEW} END""",
    f"""CREATE TRIGGER minerd_pending_replaced AFTER INSERT ON {_QUEUE}
        WHEN NOT ({_is_pending("NEW")}) BEGIN {_delete("NEW")} END""",
    f"""CREATE TRIGGER minerd_pending_left {_AFTER_UPDATE}
        WHEN NOT ({_is_pending("NEW")}) OR {_KEY_CHANGED} BEGIN {_delete("OLD")} END""",
    f"""CREATE TRIGGER minerd_pending_returned {_AFTER_UPDATE}
        WHEN {_is_pending("NEW")} AND (NOT ({_is_pending("OLD")}) OR {_KEY_CHANGED})
        BEGIN {_REPLACE_NEW} END""",
    f"""CREATE TRIGGER minerd_pending_changed {_AFTER_UPDATE} WHEN NEW.status <> 'done' BEGIN
            UPDATE minerd_pending SET queue_priority = NEW.priority, queued_at = NEW.enqueued_at,
                running = NEW.status = 'in_progress',
                claimed = claimed AND NEW.status = 'queued',
                parked = parked AND NEW.status = 'queued',
                not_before = CASE NEW.status WHEN 'queued' THEN not_before END
            WHERE {same_key("NEW")};
        END""",
    f"""CREATE TRIGGER minerd_pending_deleted AFTER DELETE ON {_QUEUE} BEGIN
            {_delete("OLD")}
            DELETE FROM minerd_issue_states WHERE {same_key("OLD")};
        END""",
    f"CREATE TRIGGER minerd_count_added AFTER INSERT ON minerd_pending BEGIN {_COUNT_IN} END",
    f"CREATE TRIGGER minerd_count_deleted AFTER DELETE ON minerd_pending BEGIN {_COUNT_OUT} END",
    f"""CREATE TRIGGER minerd_count_changed AFTER UPDATE ON minerd_pending
        WHEN NEW.state IS NOT OLD.state BEGIN {_COUNT_OUT} {_COUNT_IN} END""",
)

_ITS_ROW = f"FROM {_QUEUE} q WHERE {same_key('minerd_pending')}"
_DERIVED_ROWS = f"SELECT {_KEY}, {_copies_of('q')} FROM {_QUEUE} q WHERE {_is_pending('q')}"
_DERIVED_COUNTS = "SELECT repo, state, host, count(*) FROM minerd_pending GROUP BY 1, 2, 3"
REBUILD = (
    f"DELETE FROM minerd_pending WHERE NOT EXISTS (SELECT 1 {_ITS_ROW} AND {_is_pending('q')})",
    f"UPDATE minerd_pending SET ({_COPIES}) = (SELECT {_copies_of('q')} {_ITS_ROW})",
    "UPDATE minerd_pending SET parked = 0, claimed = 0, not_before = NULL WHERE running",
    f"""{_INSERT} {_DERIVED_ROWS}
        AND NOT EXISTS (SELECT 1 FROM minerd_pending WHERE {same_key("q")})""",
    "DELETE FROM minerd_counts",
    f"INSERT INTO minerd_counts {_DERIVED_COUNTS}",
)


def matches_queue(tx: Tx) -> bool:
    """Whether both tables hold what `REBUILD` would derive."""
    pairs = (
        (_DERIVED_ROWS, f"SELECT {_KEY}, {_COPIES} FROM minerd_pending"),
        (_DERIVED_COUNTS, "SELECT * FROM minerd_counts"),
    )
    return not any(
        tx.execute(f"{left} EXCEPT {right} LIMIT 1").fetchone()
        for derived, stored in pairs
        for left, right in ((derived, stored), (stored, derived))
    )
