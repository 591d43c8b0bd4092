"""The tables of tracked repositories. They live in the queue's file, to commit with its items.

Triggers list what happens to a tracked repository's items in `minerd_moves`, whoever does it, so
that nothing is missed while no daemon runs. With nothing tracked they cost one look at a table.
"""

from minerd.host.clock import milliseconds_sql
from minerd.stores.names import folded_repo_sql

TABLES = (
    """CREATE TABLE minerd_tracks (
        repo_full_name TEXT PRIMARY KEY COLLATE NOCASE,
        api_base_url TEXT NOT NULL,
        labels TEXT NOT NULL,
        assignee TEXT,
        priority REAL NOT NULL,
        follow_ups INTEGER NOT NULL,
        edition INTEGER NOT NULL,
        updating INTEGER -- the issue whose pull request has the turn to catch up with its base
    ) WITHOUT ROWID""",
    """CREATE TABLE minerd_followed (
        repo_full_name TEXT NOT NULL COLLATE NOCASE,
        issue_number INTEGER NOT NULL,
        api_base_url TEXT NOT NULL,
        pace TEXT,
        learnt_at INTEGER NOT NULL,
        record TEXT NOT NULL,
        PRIMARY KEY (repo_full_name, issue_number)
    )""",
    """CREATE TABLE minerd_moves (
        id INTEGER PRIMARY KEY,
        repo_full_name TEXT NOT NULL COLLATE NOCASE,
        issue_number INTEGER NOT NULL,
        api_base_url TEXT NOT NULL,
        kind TEXT NOT NULL,
        leased_at TEXT
    )""",
)
_NOW = milliseconds_sql("'now'")
UPGRADE_RECORDS = f"""UPDATE minerd_followed SET record = json_set(record,
    '$.heard_from', {_NOW},
    '$.state', CASE
        WHEN json_extract(record, '$.seen.state') <> 'open' THEN 'ended'
        WHEN json_extract(record, '$.reopened') THEN 'reopened'
        WHEN json_extract(record, '$.removed') THEN 'removed'
        WHEN json_extract(record, '$.gave_up') THEN 'gave_up'
        WHEN json_extract(record, '$.requeued') OR json_extract(record, '$.round.by_hand')
            THEN 'requested'
        WHEN json_extract(record, '$.round') NOT NULL THEN 'round'
        WHEN json_extract(record, '$.finished_at') NOT NULL THEN 'delivered'
        WHEN json_extract(record, '$.was_queued') THEN 'queued'
        ELSE 'unqueued' END)
    WHERE json_valid(record)"""
"""Format 2 had flags in place of a state, and did not record when attempts ran."""
FORMAT_3 = (
    "ALTER TABLE minerd_tracks ADD COLUMN trust TEXT NOT NULL DEFAULT '[]'",
    "ALTER TABLE minerd_tracks ADD COLUMN comments INTEGER NOT NULL DEFAULT 0",
    # While this is set, the item is not served, since an attempt could not help.
    "ALTER TABLE minerd_followed ADD COLUMN is_withheld INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE minerd_followed ADD COLUMN broken_ci TEXT",
    "ALTER TABLE minerd_moves ADD COLUMN at TEXT",
    UPGRADE_RECORDS,
)
FORMAT_4 = (
    "ALTER TABLE minerd_tracks ADD COLUMN contributor INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE minerd_tracks ADD COLUMN max_open INTEGER",
)


def note_move_sql(row: str, kind: str, leased_at: str = "NULL", source: str = "") -> str:
    """A statement that lists a change to `row`, if that is an issue of a tracked repository."""
    identifier = f"{row}.identifier"
    return f"""INSERT INTO minerd_moves
            (repo_full_name, issue_number, api_base_url, kind, leased_at, at)
        SELECT t.repo_full_name, CAST(substr({identifier}, 7) AS INTEGER), t.api_base_url,
            {kind}, {leased_at}, strftime('%Y-%m-%dT%H:%M:%fZ', 'now')
        FROM {source} minerd_tracks t
        WHERE t.repo_full_name = {folded_repo_sql(f"{row}.repo_full_name")}
            AND t.api_base_url = rtrim({row}.api_base_url, '/') COLLATE NOCASE
            AND {identifier} GLOB 'issue:[1-9]*' AND {identifier} NOT GLOB 'issue:*[^0-9]*'
            AND CAST(substr({identifier}, 7) AS INTEGER) < {2**31}"""


def _trigger(name: str, event: str, statement: str, condition: str = "1") -> str:
    return f"""CREATE TRIGGER minerd_move_{name} AFTER {event}
        WHEN {condition} AND EXISTS (SELECT 1 FROM minerd_tracks) BEGIN {statement}; END"""


_ITEMS = "miner_portfolio_queue"
_KIND = """CASE
    WHEN NEW.status = 'in_progress' THEN 'taken'
    WHEN NEW.status = 'done' THEN iif(OLD.status = 'in_progress', 'finished', 'waived')
    WHEN OLD.status = 'done' THEN 'requeued'
    ELSE 'other' END"""
ATTACHMENTS = (
    "CREATE INDEX minerd_moves_by_issue ON minerd_moves (repo_full_name, issue_number)",
    "CREATE INDEX minerd_followed_by_pace ON minerd_followed "
    "(repo_full_name, pace, learnt_at, issue_number) WHERE pace IS NOT NULL",
    "CREATE INDEX minerd_followed_broken ON minerd_followed (repo_full_name, broken_ci) "
    "WHERE broken_ci NOT NULL",
    _trigger("added", f"INSERT ON {_ITEMS}", note_move_sql("NEW", "'added'")),
    _trigger("removed", f"DELETE ON {_ITEMS}", note_move_sql("OLD", "'removed'")),
    _trigger(
        "changed",
        f"UPDATE OF status ON {_ITEMS}",
        note_move_sql("NEW", _KIND, "NEW.leased_at"),
        "NEW.status IS NOT OLD.status",
    ),
    _trigger(
        "parked",
        "UPDATE OF parked ON minerd_pending",
        note_move_sql("NEW", "iif(NEW.parked OR NEW.running, 'other', 'requeued')"),
        "NEW.parked <> OLD.parked",
    ),
    _trigger("command_gone", "DELETE ON minerd_ended", note_move_sql("OLD", "'other'")),
)
