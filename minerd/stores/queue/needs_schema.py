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

# Earlier formats show only by its wording that an item was parked for its failures or a bound.
_TELLS_OF_FAILURES = """({0} IN ('failed once', 'it failed too often')
    OR {0} GLOB 'failed once; last: *' OR {0} GLOB 'failed [1-9]* times in a row*')"""
FORMAT_4 = (
    "ALTER TABLE minerd_needs ADD COLUMN is_failed_item INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE minerd_pending ADD COLUMN is_failed_item INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE minerd_pending ADD COLUMN is_question INTEGER NOT NULL DEFAULT 0",
    f"""UPDATE minerd_needs SET is_failed_item = 1
        WHERE kind = 'parked' AND {_TELLS_OF_FAILURES.format("detail")}""",
    f"""UPDATE minerd_pending SET is_failed_item = coalesce(
        (SELECT is_failed_item FROM minerd_needs
            WHERE {same_key("minerd_pending")} AND kind = 'parked'),
        {_TELLS_OF_FAILURES.format("note")}, 1) WHERE parked""",
    f"""UPDATE minerd_pending SET is_question = 1 WHERE parked AND NOT is_failed_item
        AND note NOT GLOB 'it has had * (--max-launches)' AND EXISTS (SELECT 1 FROM minerd_needs
            WHERE {same_key("minerd_pending")} AND kind = 'parked')""",
)

NO_NOTE = "set aside, with no note"
ORDER = """CASE
    WHEN kind IN ('agent_unavailable', 'fleet_resting', 'github', 'ci_broken', 'repo_unavailable')
        THEN 0
    WHEN kind = 'follow_up_failed' OR is_failed_item THEN 2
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
        (repo_full_name, api_base_url, identifier, kind, detail, since, is_failed_item)
    SELECT repo_full_name, api_base_url, identifier, 'parked',
        coalesce(note, iif(is_failed_item, 'it failed too often', '{NO_NOTE}')),
        {_NOW}, is_failed_item
    FROM minerd_pending WHERE parked"""
REBUILD = (
    f"""DELETE FROM minerd_needs WHERE {_OF_PARKED} AND NOT EXISTS (SELECT 1 FROM minerd_pending
        WHERE {same_key("minerd_needs")} AND parked)""",
    LIST_PARKED,
)
