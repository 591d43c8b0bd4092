"""The claim ledger's tables, indexes and triggers."""

from minerd.sqlite.schema import Schema, add_api_url_to_key, add_columns
from minerd.stores import changes, leases, outbox

_COLUMNS = """repo_full_name TEXT NOT NULL,
    issue_number INTEGER NOT NULL,
    claimed_at TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'active' CHECK (status IN ('active', 'released', 'expired')),
    note TEXT"""


def _lease_of(row: str) -> str:
    return f"minerd_leases WHERE {leases.of_row(row, 'issue_number')}"


def _note(event_type: str, row: str) -> str:
    owner = f"(SELECT owner FROM {_lease_of(row)})"
    return outbox.note_sql(event_type, row, f"{row}.issue_number", owner)


def _change(row: str, claimant: str = "NULL") -> str:
    return f"""INSERT INTO minerd_changes (api_base_url, repo_full_name, issue_number, claimant)
        VALUES ({row}.api_base_url, {row}.repo_full_name, {row}.issue_number, {claimant});"""


# Whom a queued item is now kept for: NULL for nobody, since a mirror keeps nothing itself.
_CLAIMANT = f"""CASE WHEN NEW.status = 'active' THEN nullif(coalesce(
    (SELECT CASE WHEN follows IS NULL THEN owner ELSE 0 END FROM {_lease_of("NEW")}), ''), 0) END"""
# A mirror whose lease was over before it could be written.
_FLEETING = f"(NEW.status <> 'active' AND EXISTS (SELECT 1 FROM {_lease_of('NEW')}))"
_EVENT_TYPE = "CASE NEW.status WHEN 'active' THEN 'claim_acquired' ELSE 'claim_' || NEW.status END"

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
        (outbox.TABLE, *leases.format_1("issue_number", "INTEGER", 1)),
        (
            outbox.FORMAT_2,
            *leases.format_2("issue_number", "INTEGER"),
            *changes.table("issue_number, claimant"),
        ),
    ),
    attachments=(
        *leases.attachments("issue_number"),
        "CREATE INDEX minerd_leases_following ON minerd_leases (follows) WHERE follows IS NOT NULL",
        "CREATE INDEX minerd_claims_by_issue ON miner_claims "
        "(repo_full_name COLLATE NOCASE, issue_number)",
        "CREATE INDEX minerd_claims_active ON miner_claims (id) WHERE status = 'active'",
        "CREATE INDEX minerd_claims_active_by_repo ON miner_claims "
        "(repo_full_name COLLATE NOCASE) WHERE status = 'active'",
        f"""CREATE TRIGGER minerd_claim_added AFTER INSERT ON miner_claims WHEN NOT {_FLEETING}
            BEGIN {_note(_EVENT_TYPE, "NEW")} {_change("NEW", _CLAIMANT)} END""",
        f"""CREATE TRIGGER minerd_claim_passed AFTER INSERT ON miner_claims WHEN {_FLEETING} BEGIN
                {_note("'claim_acquired'", "NEW")}
                {_note(_EVENT_TYPE, "NEW")}
                {_change("NEW")}
            END""",
        f"""CREATE TRIGGER minerd_claim_changed AFTER UPDATE OF status ON miner_claims
            WHEN NEW.status IS NOT OLD.status BEGIN
                {_note(_EVENT_TYPE, "NEW")}
                {_change("NEW", _CLAIMANT)}
                DELETE FROM {_lease_of("NEW")} AND NEW.status <> 'active';
            END""",
        f"""CREATE TRIGGER minerd_claim_deleted AFTER DELETE ON miner_claims
            WHEN OLD.status = 'active' BEGIN
                {_note("'claim_released'", "OLD")}
                {_change("OLD")}
                DELETE FROM {_lease_of("OLD")};
            END""",
        f"""CREATE TRIGGER minerd_command_gone AFTER DELETE ON minerd_ended
            WHEN NOT OLD.given_up BEGIN {_change("OLD")} END""",
    ),
    after_reattaching=(
        f"""DELETE FROM minerd_leases WHERE NOT EXISTS (SELECT 1 FROM miner_claims
            WHERE {leases.of_row("minerd_leases", "issue_number")} AND status = 'active')""",
        changes.LEAVE_A_GAP,
    ),
)
