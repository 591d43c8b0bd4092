"""The claim ledger: one row an issue, and at most one holder."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from minerctl import MinerdError
from minerd.host.clock import DAY_MS, milliseconds_sql, timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import leases, names
from minerd.stores.leases import Lease, Proof, Terms
from minerd.stores.paging import take_page
from minerd.stores.records import Record

DEFAULT_TTL = 14 * DAY_MS
Status = Literal["active", "released", "expired"]


class Issue(NamedTuple):
    repo: str
    url: str
    number: int

    def __str__(self) -> str:
        return f"{self.repo}#{self.number}"


class Claim(Record):
    id: int
    api_base_url: str
    repo_full_name: str
    issue_number: int
    claimed_at: str
    status: str
    note: str | None
    owner: str | None
    token: int | None
    expires_at: str | None
    pid: int | None


class Stored(NamedTuple):
    """A row and its lease."""

    id: int
    url: str
    repo: str
    number: int
    claimed_at: str
    status: str
    note: str | None
    lease: Lease | None

    def record(self) -> Claim:
        return Claim(*self[:7], *leases.shown(self.lease))


def _select_from(table: str) -> str:
    return f"""SELECT id, api_base_url, repo_full_name, issue_number, claimed_at, status, note,
        {leases.COLUMNS}
        FROM {table} LEFT JOIN minerd_leases USING (repo_full_name, issue_number, api_base_url)"""


_SELECT = _select_from("miner_claims")
_ACTIVE = "miner_claims INDEXED BY minerd_claims_active"
_FIND = f"{_SELECT} WHERE {names.SAME_PLACE} AND issue_number = ?3"
_ANY_ROW = "SELECT 1 FROM miner_claims WHERE issue_number = ?2 AND repo_full_name COLLATE NOCASE"
# Most claims are of a new issue, and this says so in a fraction of the time that _FIND takes.
_GLANCE = f"""SELECT {names.stored_spelling_sql("miner_claims")},
    EXISTS ({_ANY_ROW} = ?1) OR EXISTS ({_ANY_ROW} = ?1 || '.git')"""


def _stored(row: tuple[Any, ...]) -> Stored:
    return Stored._make((*row[:7], None if row[7] is None else Lease._make(row[7:])))


def _select(tx: Tx, condition: str, *values: object) -> list[Stored]:
    return [_stored(row) for row in tx.execute(f"{_SELECT} WHERE {condition}", values)]


def _spellings(tx: Tx, issue: Issue) -> list[Stored]:
    """An issue's rows: one at most, unless loopover-miner stored twins. The holder comes first."""
    found = [_stored(row) for row in tx.execute(_FIND, issue)]
    if len(found) > 1:
        found.sort(key=lambda row: (row.status != "active", row.lease is None, row.id))
    return found


def find_active(tx: Tx, issue: Issue) -> Stored | None:
    found = _spellings(tx, issue)
    return found[0] if found and found[0].status == "active" else None


def is_full(tx: Tx, repo: str, url: str, cap: int | None) -> bool:
    if cap is None:
        return False
    sql = f"SELECT count(*) FROM {_ACTIVE} WHERE status = 'active' AND {names.SAME_PLACE}"
    return bool(tx.value(sql, repo, url) >= cap)


def _held(issue: Issue, lease: Lease | None, remedy: str) -> MinerdError:
    owner, _, expires_at, _ = leases.shown(lease)
    return MinerdError(
        "claim_held",
        f"{issue} is held by {leases.describe_holder(lease)}; {remedy}",
        {"owner": owner, "expiresAt": expires_at},
    )


def can_share(lease: Lease | None, terms: Terms, with_item: bool = False) -> bool:
    """Whether a caller counts as the holder. A supervised command shares with no other worker."""
    if lease is None:
        return terms.owner is None
    if with_item and lease.terms.supervised:
        return False
    busy = lease.pid is not None or lease.follows is not None
    return lease.owner == terms.owner and not (terms.supervised and busy)


def acquire(
    tx: Tx,
    issue: Issue,
    terms: Terms,
    note: str | None = None,
    cap: int | None = None,
    follows: int | None = None,
    item_lease: Callable[[], Lease | None] | None = None,
) -> tuple[Stored, bool]:
    """The claim, and whether this call took it.

    `item_lease` says who holds the issue's queue item, which still counts after its holder has
    released the claim that came with it.
    """
    spelling, may_exist = tx.execute(_GLANCE, (issue.repo, issue.number)).fetchone()
    old = next(iter(_spellings(tx, issue)), None) if may_exist else None
    if old is not None and old.lease is not None and old.lease.has_ended(tx.now):
        _end(tx, old, "expired")
        old = _spellings(tx, issue)[0]
    if old is not None and old.status == "active":
        if not can_share(old.lease, terms, with_item=follows is not None):
            raise _held(issue, old.lease, "take another issue, or use --wait")
        if old.lease is not None and terms.supervised:
            old = old._replace(lease=tie(tx, old.lease, terms, None, follows))
        return old, False
    if old is not None and item_lease is not None:
        holder = item_lease()
        owned = holder is not None and holder.owner is not None and not holder.has_ended(tx.now)
        if owned and not can_share(holder, terms):
            raise _held(issue, holder, "its queue item is in progress; use --wait")
    if is_full(tx, issue.repo, issue.url, cap):
        raise MinerdError(
            "claim_cap_reached",
            f"{issue.repo} is at its cap of {cap} active claims; release one, use --wait, "
            "or raise MINERD_MAX_CLAIMS_PER_REPO",
        )
    url = old.url if old else issue.url
    repo = old.repo if old else spelling
    lease = None
    if terms != Terms():
        lease = leases.grant(tx, url, repo, issue.number, terms, DEFAULT_TTL, follows)
    now = timestamp(tx.now)
    if old is None:
        cursor = tx.execute(
            "INSERT INTO miner_claims (api_base_url, repo_full_name, issue_number, claimed_at, "
            "status, note) VALUES (?, ?, ?, ?, 'active', ?)",
            (url, repo, issue.number, now, note),
        )
        claim_id = cursor.lastrowid or 0
    else:
        claim_id = old.id
        tx.execute(
            "UPDATE miner_claims SET status = 'active', claimed_at = ?, note = ? WHERE id = ?",
            (now, note, claim_id),
        )
    return Stored(claim_id, url, repo, issue.number, now, "active", note, lease), True


def tie(tx: Tx, lease: Lease, terms: Terms, expires_at: int | None, follows: int | None) -> Lease:
    """Make a claim's lease last as long as a process or a queue item does."""
    _, ttl, pid, processes = terms
    if expires_at is None and ttl is not None:
        expires_at = tx.now + ttl
    tied = Lease(lease.token, lease.owner, expires_at, ttl, pid, processes, follows)
    return lease if tied == lease else leases.rewrite(tx, tied)


def _end(tx: Tx, claim: Stored, status: Status) -> Claim:
    tx.execute("UPDATE miner_claims SET status = ? WHERE id = ?", (status, claim.id))
    return claim._replace(status=status, lease=None).record()


def release(tx: Tx, issue: Issue, proof: Proof, stop_command: bool = True) -> Claim:
    active = [claim for claim in _spellings(tx, issue) if claim.status == "active"]
    lease = active[0].lease if active else None
    if not proof.force and not leases.is_holder(lease, proof):
        if proof.token is not None:
            raise _lost(tx, issue, proof)
        if lease is not None and lease.owner is not None:
            raise _held(issue, lease, "release it with that --owner, its --token, or --force")
    if not active:
        raise MinerdError(
            "claim_not_found", f"{issue} has no active claim; see `minerctl claim list`"
        )
    if not (proof.force and stop_command):
        leases.note_given_up(tx, lease)
    for twin in active[1:]:
        _end(tx, twin, "released")
    return _end(tx, active[0], "released")


def _lost(tx: Tx, issue: Issue, proof: Proof) -> MinerdError:
    claim = find_active(tx, issue)
    state = f"held by {leases.describe_holder(claim.lease)}" if claim else "not claimed"
    return leases.lost(tx, proof, str(issue), state)


def renew(tx: Tx, issue: Issue, proof: Proof, ttl: int | None) -> Stored:
    claim = find_active(tx, issue)
    if claim is None or not leases.is_holder(claim.lease, proof):
        raise _lost(tx, issue, proof)
    if claim.lease is not None:
        return claim._replace(lease=leases.renew(tx, claim.lease, ttl))
    if ttl is None:
        return claim
    lease = leases.grant(tx, claim.url, claim.repo, claim.number, Terms(ttl=ttl), None)
    return claim._replace(lease=lease)


def expire(tx: Tx, tokens: list[int]) -> None:
    for token in tokens:
        for claim in _select(tx, "token = ? AND status = 'active'", token):
            _end(tx, claim, "expired")
        leases.drop(tx, token)


def expire_overdue(tx: Tx) -> None:
    expire(tx, leases.overdue(tx))


def reclaim(tx: Tx, max_age: int, where: names.Filter) -> list[Claim]:
    """Expire old claims that have no lease. One that has a lease ends by its own terms."""
    condition = f"""status = 'active' AND token IS NULL AND {where.sql}
        AND {milliseconds_sql("claimed_at")} <= ? ORDER BY id"""
    return [
        _end(tx, old, "expired") for old in _select(tx, condition, *where.values, tx.now - max_age)
    ]


def following(tx: Tx, item_token: int) -> list[Stored]:
    return _select(tx, "follows = ?", item_token)


def followed_tokens(tx: Tx) -> list[int]:
    rows = tx.execute("SELECT follows FROM minerd_leases WHERE follows IS NOT NULL")
    return [token for (token,) in rows]


def end_following(tx: Tx, item_token: int, status: Status) -> None:
    for claim in following(tx, item_token):
        _end(tx, claim, status)


def page(
    tx: Tx, where: names.Filter, status: Status | None, after: int, limit: int
) -> tuple[list[Claim], bool]:
    # Both of these run in id order. The index by repository would mean a sort for every page.
    table = _ACTIVE if status == "active" else "miner_claims NOT INDEXED"
    only = f"AND status = '{status}'" if status else ""
    sql = f"{_select_from(table)} WHERE {where.sql} {only} AND id > ? ORDER BY id LIMIT ?"
    rows, more = take_page(tx.execute(sql, (*where.values, after, limit + 1)), limit, 6)
    return [_stored(row).record() for row in rows], more


def count_active(tx: Tx, where: names.Filter) -> int:
    sql = f"SELECT count(*) FROM {_ACTIVE} WHERE status = 'active' AND {where.sql}"
    return int(tx.value(sql, *where.values))
