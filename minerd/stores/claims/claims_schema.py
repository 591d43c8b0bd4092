"""The claim ledger's tables, indexes and triggers."""

from minerd.sqlite.schema import Schema, add_api_url_to_key, add_columns
from minerd.stores import change_log, leases, outbox
from minerd.stores.names import same_key

_COLUMNS = """repo_full_name TEXT NOT NULL,
    issue_number INTEGER NOT NULL,
    claimed_at TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'active' CHECK (status IN ('active', 'released', 'expired')),
    note TEXT"""


def _lease_of(row: str) -> str:
    return f"minerd_leases WHERE {same_key(row, 'issue_number')}"


def _event(event_type: str, row: str) -> str:
    owner = f"(SELECT owner FROM {_lease_of(row)})"
    return outbox.insert_sql(event_type, row, f"{row}.issue_number", owner)


_EVENT_TYPE = "CASE NEW.status WHEN 'active' THEN 'claim_acquired' ELSE 'claim_' || NEW.status END"
# The queue needs to hear only of claims that end. It finds new ones when it looks for an item.
_LOG_END = """INSERT INTO minerd_changes (api_base_url, repo_full_name, issue_number)
    VALUES (OLD.api_base_url, OLD.repo_full_name, OLD.issue_number);"""
_END_CLAIM = f"{_LOG_END} DELETE FROM {_lease_of('OLD')};"

SCHEMA = Schema(
    name="claim-ledger",
    table="miner_claims",
    first_definition=f"""id INTEGER PRIMARY KEY AUTOINCREMENT, {_COLUMNS},
        UNIQUE (repo_full_name, issue_number)""",
    steps={
        2: add_api_url_to_key(
            f"""id INTEGER PRIMARY KEY AUTOINCREMENT, api_base_url TEXT NOT NULL, {_COLUMNS},
            UNIQUE (api_base_url, repo_full_name, issue_number)"""
        ),
        3: add_columns("tenant_id TEXT"),
    },
    columns=(
        *("id", "api_base_url", "repo_full_name", "issue_number"),
        *("claimed_at", "status", "note"),
    ),
    side_tables=(
        (outbox.TABLE, *leases.format_1("issue_number", "INTEGER", first_token=1)),
        (outbox.FORMAT_2, *leases.format_2("issue_number", "INTEGER")),
        (
            *leases.FORMAT_3,
            "DROP TABLE IF EXISTS minerd_changes",
            *change_log.table("issue_number"),
        ),
        (),
    ),
    attachments=(
        *leases.attachments("issue_number"),
        "CREATE INDEX minerd_leases_following ON minerd_leases (follows) WHERE follows IS NOT NULL",
        "CREATE INDEX minerd_claims_by_issue ON miner_claims "
        "(repo_full_name COLLATE NOCASE, issue_number)",
        "CREATE INDEX minerd_claims_active ON miner_claims (id) WHERE status = 'active'",
        "CREATE INDEX minerd_claims_active_by_repo ON miner_claims "
        "(repo_full_name COLLATE NOCASE) WHERE status = 'active'",
        f"""CREATE TRIGGER minerd_claim_added AFTER INSERT ON miner_claims
            BEGIN {_event(_EVENT_TYPE, "NEW")} END""",
        # Another program's REPLACE can end a claim without firing the triggers for that.
        f"""CREATE TRIGGER minerd_claim_added_ended AFTER INSERT ON miner_claims
            WHEN NEW.status <> 'active' BEGIN {_LOG_END.replace("OLD.", "NEW.")} END""",
        f"""CREATE TRIGGER minerd_claim_reactivated AFTER UPDATE OF status ON miner_claims
            WHEN NEW.status = 'active' AND OLD.status <> 'active'
            BEGIN {_event(_EVENT_TYPE, "NEW")} END""",
        f"""CREATE TRIGGER minerd_claim_ended AFTER UPDATE OF status ON miner_claims
            WHEN NEW.status <> 'active' AND NEW.status IS NOT OLD.status
            BEGIN {_event(_EVENT_TYPE, "NEW")} {_END_CLAIM} END""",
        f"""CREATE TRIGGER minerd_claim_deleted AFTER DELETE ON miner_claims
            WHEN OLD.status = 'active'
            BEGIN {_event("'claim_released'", "OLD")} {_END_CLAIM} END""",
        f"""CREATE TRIGGER minerd_command_gone AFTER DELETE ON minerd_ended
            WHEN OLD.blocks_item BEGIN {_LOG_END} END""",
    ),
    after_reattaching=(
        f"""DELETE FROM minerd_leases WHERE NOT EXISTS (SELECT 1 FROM miner_claims
            WHERE {same_key("minerd_leases", "issue_number")} AND status = 'active')""",
        change_log.LEAVE_A_GAP,
    ),
)
