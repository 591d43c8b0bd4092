"""The claim ledger: one row for each issue, and at most one holder."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import msgspec

from minerctl import MinerdError
from minerd.host.clock import DAY_MS, milliseconds_sql, timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import change_log, leases, names
from minerd.stores.leases import Credentials, EndedBy, Lease, LeaseRequest
from minerd.stores.names import AMONG, json_field
from minerd.stores.paging import take_page
from minerd.stores.records import Record

DEFAULT_TTL = 14 * DAY_MS
_MOST_RECLAIMED_LISTED = 50_000
_RECLAIMED_CHARACTERS = 8 * 1024 * 1024
Status = Literal["active", "released", "expired"]


class Issue(NamedTuple):
    repo: str
    url: str
    number: int

    def __str__(self) -> str:
        return f"{self.repo}#{self.number}"


class Unavailable(MinerdError):
    """The claim was refused for a reason that waiting may cure."""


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
    item_token: int | None


class ClaimRow(NamedTuple):
    """A stored claim, with its lease."""

    id: int
    url: str
    repo: str
    number: int
    claimed_at: str
    status: str
    note: str | None
    lease: Lease | None

    @property
    def item_token(self) -> int | None:
        """The token of the item's lease, if this claim is a mirror."""
        return self.lease.item_token if self.lease else None

    def record(self) -> Claim:
        return Claim(
            self.id,
            self.url,
            self.repo,
            self.number,
            self.claimed_at,
            self.status,
            self.note,
            *leases.holder(self.lease),
            self.item_token,
        )


class Claimant(NamedTuple):
    """Who keeps an issue's item from others: a plain claim, or a command that has lost one."""

    owner: str | None
    bound: int
    """Whether the claim lasts as long as a process."""
    supervised: int


_WITH_LEASES = "LEFT JOIN minerd_leases USING (repo_full_name, issue_number, api_base_url)"
_ACTIVE = "miner_claims INDEXED BY minerd_claims_active"
_ACTIVE_BY_REPO = "miner_claims INDEXED BY minerd_claims_active_by_repo"
_OWN_COLUMNS = len(ClaimRow._fields) - 1


def _select_from(table: str) -> str:
    return f"""SELECT id, api_base_url, repo_full_name, issue_number, claimed_at, status, note,
        {leases.COLUMNS} FROM {table} {_WITH_LEASES}"""


def _claim_row(columns: tuple[Any, ...]) -> ClaimRow:
    return ClaimRow._make((*columns[:_OWN_COLUMNS], leases.from_columns(columns[_OWN_COLUMNS:])))


_SELECT = _select_from("miner_claims")
_FIND = names.in_any_spelling(f"{_SELECT} WHERE", "issue_number")
_EXISTS = names.in_any_spelling("SELECT 1 FROM miner_claims WHERE", "issue_number")


def _rows_of(tx: Tx, issue: Issue) -> list[ClaimRow]:
    """An issue has one row at most, unless loopover-miner stored twins. The holder comes first."""
    # Most claims are of new issues, and asking whether there is a row costs a third as much.
    if not tx.value(_EXISTS, *issue):
        return []
    rows = map(_claim_row, tx.execute(_FIND, issue))
    return sorted(rows, key=lambda row: (row.status != "active", row.lease is None, row.id))


def find(tx: Tx, issue: Issue) -> ClaimRow | None:
    return next(iter(_rows_of(tx, issue)), None)


def find_active(tx: Tx, issue: Issue) -> ClaimRow | None:
    claim = find(tx, issue)
    return claim if claim and claim.status == "active" else None


_IS_GIVEN_ISSUE = f"""{names.same_repo_and_url(json_field(0), json_field(1), "c.")}
    AND c.issue_number = {json_field(2)}"""
# In `+status`, the plus keeps SQLite from choosing the index of all active claims.
_CLAIMANTS = f"""SELECT json_group_array(json_array(key, json_array(owner, bound, supervised)))
    FROM (SELECT key, owner, pid IS NOT NULL AS bound, coalesce(supervised, 0) AS supervised
        FROM json_each(?1) CROSS JOIN miner_claims c ON {_IS_GIVEN_ISSUE} {_WITH_LEASES}
        WHERE +status = 'active' AND follows IS NULL
    UNION ALL SELECT key, NULL, 1, 1
        FROM json_each(?1) CROSS JOIN minerd_ended c ON {_IS_GIVEN_ISSUE} WHERE blocks_item)"""
_decode_claimants = msgspec.json.Decoder(list[tuple[int, Claimant]]).decode


def claimants(tx: Tx, issues: list[Issue]) -> dict[Issue, Claimant]:
    """The claimant of each of these issues that has one. A mirror makes nobody a claimant."""
    found = _decode_claimants(tx.value(_CLAIMANTS, names.as_json(issues)))
    return {issues[index]: claimant for index, claimant in found}


def owners(tx: Tx, issues: list[Issue]) -> dict[Issue, str | None]:
    """The owner of each of these issues that has an active claim, mirror or not."""
    sql = f"""SELECT json_group_array(json_array(key, owner)) FROM json_each(?)
        CROSS JOIN miner_claims c ON {_IS_GIVEN_ISSUE} {_WITH_LEASES} WHERE +status = 'active'"""
    found = msgspec.json.decode(tx.value(sql, names.as_json(issues)))
    return {issues[index]: owner for index, owner in found}


# Another program may have stored a value of any type, and these all read as an `Issue`.
_ISSUE_COLUMNS = f"""{names.folded_repo_sql("repo_full_name")}, rtrim(api_base_url, '/'),
    CAST(issue_number AS INTEGER)"""


def ended_since(tx: Tx, cursor: int | None) -> change_log.Changes:
    """The issues whose claims have ended since this cursor in the change log."""
    changes = change_log.after(tx, cursor, _ISSUE_COLUMNS)
    return changes._replace(rows=list(map(Issue._make, changes.rows)))


def last_id(tx: Tx) -> int:
    return int(tx.value("SELECT max(id) FROM miner_claims") or 0)


def plain_after(tx: Tx, after: int, limit: int) -> dict[int, Issue]:
    """The issues of the next active claims that are not mirrors, by the claim's id."""
    sql = f"""SELECT id, {_ISSUE_COLUMNS} FROM {_ACTIVE} {_WITH_LEASES}
        WHERE status = 'active' AND follows IS NULL AND id > ? ORDER BY id LIMIT ?"""
    return {claim_id: Issue(*issue) for claim_id, *issue in tx.execute(sql, (after, limit))}


def active_in(tx: Tx, repo: str, url: str) -> dict[int, int | None]:
    """A repository's claimed issues by number, each with the item's token if it is a mirror."""
    sql = f"""SELECT issue_number, follows FROM {_ACTIVE_BY_REPO} {_WITH_LEASES}
        WHERE status = 'active' AND {names.SAME_REPO_AND_URL}"""
    return dict(tx.execute(sql, (repo, url)))


def has_at_least(tx: Tx, repo: str, url: str, count: int) -> bool:
    sql = f"""SELECT count(*) FROM (SELECT 1 FROM {_ACTIVE_BY_REPO}
        WHERE status = 'active' AND {names.SAME_REPO_AND_URL} LIMIT ?3)"""
    return bool(tx.value(sql, repo, url, max(count, 0)) >= count)


def _held(issue: Issue, lease: Lease | None, remedy: str) -> Unavailable:
    holder = leases.holder(lease)
    return Unavailable(
        "claim_held",
        f"{issue} is held by {leases.describe_holder(lease)}; {remedy}",
        {"owner": holder.owner, "expiresAt": holder.expires_at},
    )


def _counts_as_holder(lease: Lease | None, request: LeaseRequest) -> bool:
    """One owner is one holder, except that a supervised command shares with no other worker."""
    if lease is None:
        return request.owner is None
    has_worker = lease.pid is not None or lease.item_token is not None
    return lease.owner == request.owner and not (request.supervised and has_worker)


def acquire(
    tx: Tx,
    issue: Issue,
    request: LeaseRequest,
    note: str | None = None,
    cap: int | None = None,
    item_lease: Callable[[Issue], Lease | None] = lambda _: None,
) -> tuple[ClaimRow, bool]:
    """The claim, and whether this call took it.

    `item_lease` gives the lease on the issue's queue item. That lease still holds the issue after
    its owner has released the mirror, and if the owner claims again, the claim is a mirror again.
    """
    old = find(tx, issue)
    if old is not None and old.lease is not None and old.lease.has_ended(tx.now):
        end(tx, old, "expired")
        old = find(tx, issue)
    if old is not None and old.status == "active":
        if not _counts_as_holder(old.lease, request):
            raise _held(issue, old.lease, "take another issue, or use --wait")
        if old.lease is not None and request.supervised:
            bound = leases.offer(tx.now, request, None)._replace(token=old.lease.token)
            old = old._replace(lease=leases.update(tx, bound))
        return old, False
    lease = None if request == LeaseRequest() else leases.offer(tx.now, request, DEFAULT_TTL)
    # An owned item has had a mirror, so only an issue that has a row can be held by its item.
    item = item_lease(issue) if old is not None else None
    if item is not None and item.owner is not None and not item.has_ended(tx.now):
        lease = item.as_mirror()
        if not _counts_as_holder(lease, request):
            raise _held(issue, item, "its queue item is in progress; use --wait")
    if cap is not None and has_at_least(tx, issue.repo, issue.url, cap):
        raise Unavailable(
            "claim_cap_reached",
            f"{issue.repo} is at its cap of {cap} active claims; release one, use --wait, "
            "or raise MINERD_MAX_CLAIMS_PER_REPO",
        )
    return activate(tx, issue, old, lease, note), True


def activate(
    tx: Tx, issue: Issue, old: ClaimRow | None, offered: Lease | None, note: str | None
) -> ClaimRow:
    """Make the issue's old row, or else a new one, an active claim."""
    url = old.url if old else issue.url
    repo = old.repo if old else names.stored_spelling(tx, "miner_claims", issue.repo)
    lease = offered and leases.grant(tx, url, repo, issue.number, offered)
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
    return ClaimRow(claim_id, url, repo, issue.number, now, "active", note, lease)


def end(tx: Tx, claim: ClaimRow, status: Status) -> Claim:
    tx.execute("UPDATE miner_claims SET status = ? WHERE id = ?", (status, claim.id))
    return claim._replace(status=status, lease=None).record()


def release(tx: Tx, issue: Issue, credentials: Credentials, by: EndedBy | None = None) -> Claim:
    active = [claim for claim in _rows_of(tx, issue) if claim.status == "active"]
    lease = active[0].lease if active else None
    if not credentials.force and not leases.is_holder(lease, credentials):
        if credentials.token is not None:
            raise _lost(tx, issue, credentials)
        if lease is not None and lease.owner is not None:
            raise _held(issue, lease, "release it with that --owner, its --token, or --force")
    if not active:
        raise MinerdError(
            "claim_not_found", f"{issue} has no active claim; see `minerctl claim list`"
        )
    claim, *twins = active
    by = by or EndedBy.caller(credentials)
    leases.record_end(tx, claim.url, claim.repo, issue.number, lease, by)
    for twin in twins:
        end(tx, twin, "released")
    return end(tx, claim, "released")


def _lost(tx: Tx, issue: Issue, credentials: Credentials) -> MinerdError:
    claim = find_active(tx, issue)
    state = f"held by {leases.describe_holder(claim.lease)}" if claim else "not claimed"
    return leases.lost(tx, credentials, str(issue), state)


def held_by(tx: Tx, issue: Issue, credentials: Credentials) -> ClaimRow:
    claim = find_active(tx, issue)
    if claim is None or not leases.is_holder(claim.lease, credentials):
        raise _lost(tx, issue, credentials)
    return claim


def extend(tx: Tx, claim: ClaimRow, ttl: int | None) -> ClaimRow:
    if claim.lease is not None:
        return claim._replace(lease=leases.renew(tx, claim.lease, ttl))
    if ttl is None:
        return claim
    offered = leases.offer(tx.now, LeaseRequest(ttl=ttl), None)
    return claim._replace(lease=leases.grant(tx, claim.url, claim.repo, claim.number, offered))


def end_leased(tx: Tx, column: Literal["token", "follows"], tokens: list[int], status: str) -> None:
    """End the claims whose lease has, or mirrors, one of these tokens."""
    tx.execute(
        f"""UPDATE miner_claims SET status = ? WHERE id IN (SELECT id FROM minerd_leases
            CROSS JOIN miner_claims USING (repo_full_name, issue_number, api_base_url)
            WHERE {column} {AMONG} AND +status = 'active')""",
        (status, names.as_json(tokens)),
    )


def expire(tx: Tx, tokens: list[int]) -> None:
    if tokens:
        end_leased(tx, "token", tokens, "expired")
        leases.delete(tx, tokens)


def reclaim(tx: Tx, max_age: int, where: names.Filter) -> tuple[list[Claim], int]:
    """Expire old claims that have no lease. Return the first of them, and how many there were."""
    is_old = f"""status = 'active' AND token IS NULL AND {where.sql}
        AND {milliseconds_sql("claimed_at")} <= ?"""
    values = (*where.values, tx.now - max_age)
    found = map(_claim_row, tx.execute(f"{_SELECT} WHERE {is_old} ORDER BY id", values))
    first, _ = take_page(found, _MOST_RECLAIMED_LISTED, attrgetter("note"), _RECLAIMED_CHARACTERS)
    sql = f"""UPDATE miner_claims SET status = 'expired'
        WHERE id IN (SELECT id FROM ({_SELECT} WHERE {is_old}))"""
    count = tx.execute(sql, values).rowcount
    return [claim._replace(status="expired").record() for claim in first], count


def _active_table(where: names.Filter) -> str:
    return _ACTIVE_BY_REPO if where.repo else _ACTIVE


def page(
    tx: Tx, where: names.Filter, owner: str | None, status: Status | None, after: int, limit: int
) -> tuple[list[Claim], bool]:
    where.add("owner = ?", owner)
    only = f"AND status = '{status}'" if status else ""
    # Each of these is read in id order. The index by issue would need a sort for every page.
    table = _active_table(where) if status == "active" else "miner_claims NOT INDEXED"
    sql = f"{_select_from(table)} WHERE {where.sql} {only} AND id > ? ORDER BY id LIMIT ?"
    found = map(_claim_row, tx.execute(sql, (*where.values, after, limit + 1)))
    rows, more = take_page(found, limit, attrgetter("note"))
    return [row.record() for row in rows], more


def count_active(tx: Tx, where: names.Filter) -> int:
    sql = f"SELECT count(*) FROM {_active_table(where)} WHERE status = 'active' AND {where.sql}"
    return int(tx.value(sql, *where.values))
