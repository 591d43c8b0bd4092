"""The tables behind `needs` and `requeue_notes`, and the triggers that end their entries."""

from minerd.stores.names import same_key

_KEY = """repo_full_name TEXT NOT NULL COLLATE NOCASE,
    api_base_url TEXT NOT NULL,
    identifier TEXT NOT NULL"""
FORMAT_2 = (
    f"""CREATE TABLE minerd_needs ({_KEY},
    kind TEXT NOT NULL, head TEXT, detail TEXT NOT NULL, since INTEGER NOT NULL,
        PRIMARY KEY (repo_full_name, identifier, api_base_url)) WITHOUT ROWID""",
    f"""CREATE TABLE minerd_told ({_KEY},
    kind TEXT NOT NULL, head TEXT NOT NULL,
        PRIMARY KEY (repo_full_name, identifier, api_base_url, kind, head)) WITHOUT ROWID""",
)
FORMAT_3 = (
    "ALTER TABLE minerd_needs ADD COLUMN pr_number INTEGER",
    "ALTER TABLE minerd_needs ADD COLUMN action TEXT",
    # Format 2 has the number only in the detail, which minerd itself wrote for these kinds.
    """UPDATE minerd_needs
        SET pr_number = CAST(substr(detail, instr(detail, 'PR #') + length('PR #')) AS INTEGER)
        WHERE kind IN ('follow_up_failed', 'no_pr', 'pr_stuck', 'pr_can_merge', 'pr_closed')
            AND detail GLOB '*PR #[1-9]*'""",
    f"""CREATE TABLE minerd_requeue_notes ({_KEY}, note TEXT NOT NULL,
        PRIMARY KEY (repo_full_name, identifier, api_base_url)) WITHOUT ROWID""",
)

IS_FAILED_ITEM = """kind = 'parked' AND (detail IN ('failed once', 'it failed too often')
    OR detail GLOB 'failed once; last: *' OR detail GLOB 'failed [1-9]* times in a row*')"""
"""SQL that tells an item that was parked for its failures from one parked with a question.

It goes by the notes that `transitions.park_failed` writes, since format 2 stored nothing else.
"""
ORDER = f"""CASE
    WHEN kind IN ('agent_unavailable', 'fleet_resting', 'github', 'ci_broken') THEN 0
    WHEN kind = 'follow_up_failed' OR {IS_FAILED_ITEM} THEN 2
    WHEN kind IN ('parked', 'no_pr') THEN 1
    WHEN kind = 'pr_can_merge' THEN 4
    ELSE 3 END, since"""
"""What stops many issues comes first, then questions, failures, other stops, and mergeable PRs.

Questions go before failures, since one outage can park enough items to crowd them out.
"""

_OF_OLD = same_key("OLD")
_OF_PARKED = "kind IN ('parked', 'follow_up_failed')"
_UNPARK = f"DELETE FROM minerd_needs WHERE {_OF_OLD} AND {_OF_PARKED};"
_DELETE_NOTE = f"DELETE FROM minerd_requeue_notes WHERE {_OF_OLD};"
ATTACHMENTS = (
    f"CREATE INDEX minerd_needs_in_order ON minerd_needs ({ORDER})",
    f"""CREATE TRIGGER minerd_unparked AFTER UPDATE OF parked ON minerd_pending
        WHEN OLD.parked AND NOT NEW.parked BEGIN {_UNPARK} END""",
    f"""CREATE TRIGGER minerd_parked_left AFTER DELETE ON minerd_pending
        WHEN OLD.parked BEGIN {_UNPARK} END""",
    f"""CREATE TRIGGER minerd_needs_requeued AFTER UPDATE OF status ON miner_portfolio_queue
        WHEN OLD.status = 'done' AND NEW.status <> 'done'
        BEGIN DELETE FROM minerd_needs WHERE {_OF_OLD}; END""",
    f"""CREATE TRIGGER minerd_note_answered AFTER UPDATE OF status ON miner_portfolio_queue
        WHEN OLD.status = 'in_progress' AND NEW.status = 'done' BEGIN {_DELETE_NOTE} END""",
    f"""CREATE TRIGGER minerd_needs_removed AFTER DELETE ON miner_portfolio_queue BEGIN
            DELETE FROM minerd_needs WHERE {_OF_OLD};
            DELETE FROM minerd_told WHERE {_OF_OLD};
            {_DELETE_NOTE}
        END""",
)

_NOW = "CAST(strftime('%s', 'now') AS INTEGER) * 1000"
LIST_PARKED = f"""INSERT OR IGNORE INTO minerd_needs
        (repo_full_name, api_base_url, identifier, kind, detail, since)
    SELECT repo_full_name, api_base_url, identifier, 'parked',
        coalesce(note, 'it failed too often'), {_NOW}
    FROM minerd_pending WHERE parked"""
REBUILD = (
    f"""DELETE FROM minerd_needs WHERE {_OF_PARKED} AND NOT EXISTS (SELECT 1 FROM minerd_pending
        WHERE {same_key("minerd_needs")} AND parked)""",
    LIST_PARKED,
)
