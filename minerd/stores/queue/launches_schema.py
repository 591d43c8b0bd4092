"""The tables behind `launches` and `outages`. The queue's schema imports them from here."""

FORMAT_3 = (
    """CREATE TABLE minerd_launches (
        token INTEGER PRIMARY KEY,
        repo_full_name TEXT NOT NULL COLLATE NOCASE,
        api_base_url TEXT NOT NULL COLLATE NOCASE,
        identifier TEXT NOT NULL,
        log TEXT NOT NULL,
        started_at INTEGER NOT NULL,
        -- What the fleet asked for:
        agent TEXT,
        is_probe INTEGER NOT NULL,
        rest INTEGER NOT NULL,
        max_launches INTEGER NOT NULL,
        -- How the lease ended. An expiry leaves these null.
        ended_at INTEGER,
        result TEXT,
        -- What the supervisor reported:
        reported_at INTEGER,
        summary TEXT,
        workspace TEXT,
        session_id TEXT,
        input_tokens INTEGER,
        cached_tokens INTEGER,
        output_tokens INTEGER,
        cost_usd REAL,
        is_first INTEGER NOT NULL, -- It began a tracked issue that should get a pull request.
        is_cleared INTEGER NOT NULL DEFAULT 0, -- Its parked item has been requeued since.
        is_resumed INTEGER NOT NULL DEFAULT 0, -- A person has typed `minerctl resume` since.
        is_excused INTEGER NOT NULL DEFAULT 0, -- Its item is delayed only for the fleet's rest.
        owes_fault INTEGER NOT NULL DEFAULT 0 -- The fleet has yet to judge its failure.
    )""",
)
_ADDED_IN_FORMAT_4 = (
    "fleet TEXT NOT NULL DEFAULT ''",
    "cause TEXT",
    "left_behind TEXT",
    "resume_command TEXT",
    "is_launched INTEGER",
    # These two say which figures the agent's program normally reports.
    "measures_cost INTEGER",
    "measures_tokens INTEGER",
    # These are the commit that awaits publishing, and the token of the launch that made it.
    "ready TEXT",
    "ready_from INTEGER",
    # This is set once the item has been finished, removed or given a note.
    "is_superseded INTEGER NOT NULL DEFAULT 0",
)
FORMAT_4 = (
    *(f"ALTER TABLE minerd_launches ADD COLUMN {column}" for column in _ADDED_IN_FORMAT_4),
    """CREATE TABLE minerd_outages (
        repo_full_name TEXT NOT NULL,
        api_base_url TEXT NOT NULL,
        fleet TEXT NOT NULL,
        cause TEXT NOT NULL,
        failures INTEGER NOT NULL,
        counted_through INTEGER NOT NULL,
        latest_try INTEGER,
        wake_at INTEGER,
        PRIMARY KEY (repo_full_name, api_base_url, fleet)
    ) WITHOUT ROWID""",
)
HAS_SPENT = """(coalesce(input_tokens, output_tokens, cost_usd) IS NOT NULL
    OR measures_cost OR measures_tokens)"""
MAY_BE_READY = "ready NOT NULL AND NOT is_superseded"
_ITS_OUTAGE = "minerd_outages WHERE repo_full_name = OLD.repo AND api_base_url = OLD.host"
ATTACHMENTS = (
    "CREATE INDEX minerd_launches_by_item ON minerd_launches (repo_full_name, identifier)",
    "CREATE INDEX minerd_launches_by_start ON minerd_launches (started_at)",
    f"CREATE INDEX minerd_launches_used ON minerd_launches (reported_at) WHERE {HAS_SPENT}",
    f"CREATE INDEX minerd_launches_ready ON minerd_launches (repo_full_name) WHERE {MAY_BE_READY}",
    "CREATE INDEX minerd_launches_first ON minerd_launches (token) WHERE is_first",
    f"""CREATE TRIGGER minerd_outage_left AFTER DELETE ON minerd_pending
        WHEN EXISTS (SELECT 1 FROM {_ITS_OUTAGE})
            AND NOT EXISTS (SELECT 1 FROM minerd_pending WHERE repo = OLD.repo AND host = OLD.host)
        BEGIN
            DELETE FROM {_ITS_OUTAGE};
            DELETE FROM minerd_needs WHERE repo_full_name = OLD.repo AND kind = 'repo_unavailable'
                AND lower(rtrim(api_base_url, '/')) = OLD.host;
        END""",
)
