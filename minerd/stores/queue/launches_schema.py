"""The table of launches. It has a module of its own, since the queue's schema imports it."""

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
HAS_USAGE = "coalesce(input_tokens, output_tokens, cost_usd) IS NOT NULL"
ATTACHMENTS = (
    "CREATE INDEX minerd_launches_by_item ON minerd_launches (repo_full_name, identifier)",
    "CREATE INDEX minerd_launches_by_start ON minerd_launches (started_at)",
    f"CREATE INDEX minerd_launches_used ON minerd_launches (reported_at) WHERE {HAS_USAGE}",
    "CREATE INDEX minerd_launches_first ON minerd_launches (token) WHERE is_first",
)
