"""The index of what may be served, which triggers keep true whoever writes.

`minerd_line` has a row for each unfinished item. What stands in the item's way puts it in a
*lane*, and `minerd_lanes` has a row for each lane of each repository: its size and its first item.
Lanes that any caller would treat alike share a *tier*. So finding the best item costs a step a
tier, however many items or repositories have to be passed over.
"""

from minerd.stores import leases
from minerd.stores.names import folded_repo_sql

# A query must repeat this word for word to use the partial indexes that name it.
IS_PR = "(identifier GLOB 'pr:[0-9]*' AND identifier NOT GLOB 'pr:*[^0-9]*')"
ORDER = "rank, queued_at, position"
AHEAD = "-9e999"
"""The rank of an item that goes before all others."""
WORK = "('issue', 'other', 'claimed')"
"""The lanes from which somebody may be served."""

TABLES = (
    """CREATE TABLE minerd_line (
        line_id INTEGER PRIMARY KEY,
        api_base_url TEXT NOT NULL,
        repo_full_name TEXT NOT NULL,
        identifier TEXT NOT NULL,
        repo TEXT,
        host TEXT,
        rank REAL,
        queued_at TEXT,
        position INTEGER,
        taken INTEGER,
        held TEXT,
        claimant TEXT,
        not_before INTEGER,
        parked INTEGER NOT NULL DEFAULT 0,
        note TEXT,
        stops INTEGER NOT NULL DEFAULT 0,
        ahead INTEGER NOT NULL DEFAULT 0,
        lane TEXT AS (CASE
            WHEN taken THEN 'running'
            WHEN parked THEN 'parked'
            WHEN not_before IS NOT NULL THEN 'delayed'
            WHEN held IS NOT NULL THEN 'held'
            WHEN claimant IS NOT NULL THEN 'claimed'
            WHEN identifier GLOB 'issue:[1-9]*' AND identifier NOT GLOB 'issue:*[^0-9]*'
                THEN 'issue'
            ELSE 'other' END),
        UNIQUE (repo_full_name, identifier, api_base_url)
    )""",
    """CREATE TABLE minerd_lanes (
        repo TEXT NOT NULL,
        lane TEXT NOT NULL,
        host TEXT NOT NULL,
        size INTEGER NOT NULL,
        first INTEGER, -- not kept up for running items
        rank REAL,
        queued_at TEXT,
        position INTEGER,
        running INTEGER NOT NULL DEFAULT 0, -- in the whole repository
        paused INTEGER NOT NULL,
        full INTEGER NOT NULL DEFAULT 0, -- found to be at its cap on claims
        fresh INTEGER NOT NULL, -- may help a waiter
        tier INTEGER AS (CASE lane
            WHEN 'parked' THEN -3 WHEN 'delayed' THEN -2 WHEN 'held' THEN -1
            WHEN 'issue' THEN running * 8 + paused * 4 + full
            WHEN 'other' THEN running * 8 + paused * 4 + 2
            WHEN 'claimed' THEN running * 8 + paused * 4 + 3 END),
        PRIMARY KEY (repo, lane, host)
    ) WITHOUT ROWID""",
    "CREATE TABLE minerd_running (total INTEGER NOT NULL)",
    "INSERT INTO minerd_running VALUES (0)",
    """CREATE TABLE minerd_issue_states (
        api_base_url TEXT NOT NULL,
        repo_full_name TEXT NOT NULL,
        identifier TEXT NOT NULL,
        title TEXT,
        held_because TEXT,
        PRIMARY KEY (repo_full_name, identifier, api_base_url)
    ) WITHOUT ROWID""",
    # A pause of everything has '' as its repository.
    """CREATE TABLE minerd_pauses (
        repo_full_name TEXT PRIMARY KEY COLLATE NOCASE,
        since INTEGER NOT NULL,
        until INTEGER,
        note TEXT
    ) WITHOUT ROWID""",
)


def _line_of(row: str) -> str:
    return f"minerd_line WHERE {leases.of_row(row, 'identifier')}"


_COPIED = f"repo, host, {ORDER}, taken, held"


def _copied_from(row: str) -> str:
    return f"""{folded_repo_sql(f"{row}.repo_full_name")}, lower(rtrim({row}.api_base_url, '/')),
        -{row}.priority, {row}.enqueued_at, {row}.rowid, {row}.status = 'in_progress',
        (SELECT held_because FROM minerd_issue_states WHERE {leases.of_row(row, "identifier")})"""


def _belongs(row: str) -> str:
    is_pr = IS_PR.replace("identifier", f"{row}.identifier")
    return f"{row}.status IN ('queued', 'in_progress') AND NOT {is_pr}"


_INTO_LINE = f"INSERT INTO minerd_line (api_base_url, repo_full_name, identifier, {_COPIED})"
_JOIN_LINE = f"""{_INTO_LINE}
    VALUES (NEW.api_base_url, NEW.repo_full_name, NEW.identifier, {_copied_from("NEW")});"""


def _paused(repo: str) -> str:
    pause = "EXISTS (SELECT 1 FROM minerd_pauses WHERE repo_full_name = {})".format
    return f"({pause(repr(''))} OR {pause(repo)})"


def _running(repo: str) -> str:
    return f"""(SELECT coalesce(sum(size), 0) FROM minerd_lanes r
        WHERE r.repo = {repo} AND r.lane = 'running')"""


def _lane_of(row: str) -> str:
    return f"repo = {row}.repo AND lane = {row}.lane AND host = {row}.host"


def _first(row: str) -> str:
    return f"""(first, {ORDER}) =
        (SELECT line_id, {ORDER} FROM minerd_line WHERE {_lane_of(row)} ORDER BY {ORDER} LIMIT 1)"""


# These run at every take, so they keep to forms for which SQLite needs no temporary table.
_LEAVE = f"""DELETE FROM minerd_lanes WHERE {_lane_of("OLD")} AND size = 1;
    UPDATE minerd_lanes SET size = size - 1 WHERE {_lane_of("OLD")};
    UPDATE minerd_lanes SET {_first("OLD")}
        WHERE NOT OLD.taken AND {_lane_of("OLD")} AND first = OLD.line_id;"""
_CAN_SERVE = "(NEW.lane = 'issue' OR NEW.lane = 'other' OR NEW.lane = 'claimed')"
# One more item in a lane helps no waiter whom the lane did not, unless that waiter has claimed it.
_ENTER = f"""INSERT INTO minerd_lanes
        (repo, lane, host, size, first, {ORDER}, running, paused, fresh)
        VALUES (NEW.repo, NEW.lane, NEW.host, 1, NEW.line_id, NEW.rank, NEW.queued_at, NEW.position,
            CASE WHEN {_CAN_SERVE} THEN {_running("NEW.repo")} ELSE 0 END,
            {_CAN_SERVE} AND {_paused("NEW.repo")}, {_CAN_SERVE})
        ON CONFLICT (repo, lane, host) DO UPDATE SET size = size + 1;
    UPDATE minerd_lanes SET {_first("NEW")}, fresh = fresh OR full OR lane = 'claimed', full = 0
        WHERE NOT NEW.taken AND {_lane_of("NEW")}
        AND (full OR lane = 'claimed' OR ({ORDER}) > (NEW.rank, NEW.queued_at, NEW.position));"""


def _recount(name: str, event: str, row: str, change: str) -> str:
    """A repository's count of running items follows the size of its lanes of them."""
    return f"""CREATE TRIGGER minerd_running_{name} AFTER {event} ON minerd_lanes
        WHEN {row}.lane = 'running' BEGIN
            UPDATE minerd_running SET total = total + {change} WHERE rowid = 1;
            UPDATE minerd_lanes SET running = running + {change},
                fresh = fresh OR {change} < 0, full = full AND {change} > 0
            WHERE repo = {row}.repo AND tier >= 0;
        END"""


def _repause(row: str) -> str:
    paused = _paused("minerd_lanes.repo")
    return f"""UPDATE minerd_lanes SET paused = {paused}, fresh = fresh OR paused
        WHERE tier >= 0 AND paused <> {paused} AND lower({row}.repo_full_name) IN ('', repo);"""


def _look_again(name: str, table: str) -> str:
    """An item that was kept from everybody may be free once a row of this table has gone."""
    kept = "claimant = ' ' AND identifier = OLD.identifier"
    return f"""CREATE TRIGGER {name} AFTER DELETE ON {table}
        WHEN EXISTS (SELECT 1 FROM minerd_line WHERE {kept})
        BEGIN UPDATE minerd_line SET claimant = NULL WHERE {kept}; END"""


_TABLE = "miner_portfolio_queue"
_UPDATED = f"""AFTER UPDATE OF status, priority, enqueued_at, repo_full_name, identifier,
    api_base_url ON {_TABLE}"""
_KEY_CHANGED = " OR ".join(
    f"NEW.{column} IS NOT OLD.{column}"
    for column in ("repo_full_name", "identifier", "api_base_url")
)

ATTACHMENTS = (
    f"CREATE INDEX minerd_line_by_lane ON minerd_line (repo, lane, host, {ORDER})",
    f"CREATE INDEX minerd_line_by_claimant ON minerd_line (claimant, lane, {ORDER}) "
    "WHERE claimant IS NOT NULL",
    "CREATE INDEX minerd_line_by_time ON minerd_line (not_before) WHERE not_before IS NOT NULL",
    f"CREATE INDEX minerd_lanes_by_tier ON minerd_lanes (tier, {ORDER}) WHERE tier IS NOT NULL",
    "CREATE INDEX minerd_lanes_fresh ON minerd_lanes (repo) WHERE fresh",
    f"""CREATE TRIGGER minerd_line_added AFTER INSERT ON {_TABLE} WHEN {_belongs("NEW")}
        BEGIN DELETE FROM {_line_of("NEW")}; {_JOIN_LINE} END""",
    f"""CREATE TRIGGER minerd_line_replaced AFTER INSERT ON {_TABLE} WHEN NOT ({_belongs("NEW")})
        BEGIN DELETE FROM {_line_of("NEW")}; END""",
    f"""CREATE TRIGGER minerd_line_left {_UPDATED} WHEN NOT ({_belongs("NEW")}) OR {_KEY_CHANGED}
        BEGIN DELETE FROM {_line_of("OLD")}; END""",
    f"""CREATE TRIGGER minerd_line_rejoined {_UPDATED}
        WHEN {_belongs("NEW")} AND (NOT ({_belongs("OLD")}) OR {_KEY_CHANGED})
        BEGIN DELETE FROM {_line_of("NEW")}; {_JOIN_LINE} END""",
    f"""CREATE TRIGGER minerd_line_changed {_UPDATED} WHEN NEW.status <> 'done' BEGIN
            UPDATE minerd_line SET queued_at = NEW.enqueued_at,
                rank = CASE WHEN ahead THEN {AHEAD} ELSE -NEW.priority END,
                taken = NEW.status = 'in_progress',
                claimant = CASE NEW.status WHEN 'queued' THEN claimant END,
                not_before = CASE NEW.status WHEN 'queued' THEN not_before END,
                parked = parked AND NEW.status = 'queued'
            WHERE {leases.of_row("NEW", "identifier")};
        END""",
    f"""CREATE TRIGGER minerd_line_deleted AFTER DELETE ON {_TABLE} BEGIN
            DELETE FROM {_line_of("OLD")};
            DELETE FROM minerd_issue_states WHERE {leases.of_row("OLD", "identifier")};
        END""",
    f"""CREATE TRIGGER minerd_lane_entered AFTER INSERT ON minerd_line
        BEGIN {_ENTER} END""",
    f"""CREATE TRIGGER minerd_lane_changed AFTER UPDATE ON minerd_line
        WHEN (NEW.lane, NEW.rank, NEW.queued_at, NEW.claimant)
            IS NOT (OLD.lane, OLD.rank, OLD.queued_at, OLD.claimant)
        BEGIN {_LEAVE} {_ENTER} END""",
    f"""CREATE TRIGGER minerd_lane_left AFTER DELETE ON minerd_line
        BEGIN {_LEAVE} END""",
    _recount("begun", "INSERT", "NEW", "1"),
    _recount("changed", "UPDATE OF size", "NEW", "(NEW.size - OLD.size)"),
    _recount("ended", "DELETE", "OLD", "(-OLD.size)"),
    f"CREATE TRIGGER minerd_paused AFTER INSERT ON minerd_pauses BEGIN {_repause('NEW')} END",
    f"CREATE TRIGGER minerd_resumed AFTER DELETE ON minerd_pauses BEGIN {_repause('OLD')} END",
    _look_again("minerd_command_gone", "minerd_ended"),
    _look_again("minerd_twin_free", "minerd_leases"),
)

_ITS_ROW = f"FROM {_TABLE} q WHERE {leases.of_row('minerd_line', 'identifier')}"
REBUILD = (
    f"DELETE FROM minerd_line WHERE NOT EXISTS (SELECT 1 {_ITS_ROW} AND {_belongs('q')})",
    f"UPDATE minerd_line SET ({_COPIED}) = (SELECT {_copied_from('q')} {_ITS_ROW})",
    f"UPDATE minerd_line SET rank = {AHEAD} WHERE ahead",
    "UPDATE minerd_line SET parked = 0, not_before = NULL WHERE taken",
    f"""{_INTO_LINE} SELECT api_base_url, repo_full_name, identifier, {_copied_from("q")}
        FROM {_TABLE} q WHERE {_belongs("q")} AND NOT EXISTS (SELECT 1 FROM {_line_of("q")})""",
    "DELETE FROM minerd_lanes",
    """INSERT INTO minerd_lanes (repo, lane, host, size, paused, fresh)
        SELECT repo, lane, host, count(*), 0, 0 FROM minerd_line GROUP BY 1, 2, 3""",
    f"UPDATE minerd_lanes SET {_first('minerd_lanes')}",
    f"""UPDATE minerd_lanes SET running = {_running("minerd_lanes.repo")}, fresh = 1,
        paused = {_paused("minerd_lanes.repo")} WHERE tier >= 0""",
    "UPDATE minerd_running SET total = (SELECT count(*) FROM minerd_line WHERE taken)",
)
