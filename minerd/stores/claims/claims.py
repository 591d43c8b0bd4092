"""The claim ledger: one row an issue, and at most one holder."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import msgspec

from minerctl import MinerdError
from minerd.host.clock import DAY_MS, milliseconds_sql, timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import leases, names
from minerd.stores.leases import Credentials, Lease, LeaseRequest
from minerd.stores.names import field
from minerd.stores.paging import take_page
from minerd.stores.records import Record

DEFAULT_TTL = 14 * DAY_MS
_RECLAIMED = 50_000
_NO_TERMS = LeaseRequest()
Status = Literal["active", "released", "expired"]


class Issue(NamedTuple):
    repo: str
    url: str
    number: int

    def __str__(self) -> str:
        return f"{self.repo}#{self.number}"


class Held(MinerdError):
    """Somebody else holds the issue."""


class CapReached(MinerdError):
    """The repository has all the claims that it may."""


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
        return Claim(
            *self[:7], *leases.shown(self.lease), self.lease.follows if self.lease else None
        )


def _select_from(table: str) -> str:
    return f"""SELECT id, api_base_url, repo_full_name, issue_number, claimed_at, status, note,
        {leases.COLUMNS}
        FROM {table} LEFT JOIN minerd_leases USING (repo_full_name, issue_number, api_base_url)"""


_SELECT = _select_from("miner_claims")
_ACTIVE = "miner_claims INDEXED BY minerd_claims_active"
_ACTIVE_BY_REPO = "miner_claims INDEXED BY minerd_claims_active_by_repo"
_FIND = f"{_SELECT} WHERE {names.SAME_PLACE} AND issue_number = ?3"


def has_row_sql(repo: str, number: str) -> str:
    """Most claims are of a new issue, and this says so in a fraction of the time of `_FIND`."""
    row = f"""SELECT 1 FROM miner_claims
        WHERE issue_number = {number} AND repo_full_name COLLATE NOCASE"""
    return f"(EXISTS ({row} = {repo}) OR EXISTS ({row} = {repo} || '.git'))"


_GLANCE = f"SELECT {names.stored_spelling_sql('miner_claims')}, {has_row_sql('?1', '?2')}"


def _stored(row: tuple[Any, ...]) -> Stored:
    return Stored._make((*row[:7], leases.from_columns(row[7:])))


def _spellings(tx: Tx, issue: Issue) -> list[Stored]:
    """An issue's rows: one at most, unless loopover-miner stored twins. The holder comes first."""
    found = [_stored(row) for row in tx.execute(_FIND, issue)]
    if len(found) > 1:
        found.sort(key=lambda row: (row.status != "active", row.lease is None, row.id))
    return found


def find(tx: Tx, issue: Issue) -> Stored | None:
    return next(iter(_spellings(tx, issue)), None)


def find_active(tx: Tx, issue: Issue) -> Stored | None:
    found = find(tx, issue)
    return found if found and found.status == "active" else None


def look_up(tx: Tx, issue: Issue) -> tuple[Stored | None, str]:
    """The issue's row, if it has one, and the repository as a new row would spell it."""
    spelling, may_exist = tx.execute(_GLANCE, (issue.repo, issue.number)).fetchone()
    return find(tx, issue) if may_exist else None, spelling


def active_in(tx: Tx, repo: str, url: str) -> dict[int, int | None]:
    """The claimed issues of a repository, each with the item's token if it is a mirror."""
    sql = f"""SELECT issue_number, follows FROM {_ACTIVE_BY_REPO}
        LEFT JOIN minerd_leases USING (repo_full_name, issue_number, api_base_url)
        WHERE status = 'active' AND {names.SAME_PLACE}"""
    return dict(tx.execute(sql, (repo, url)))


def has_at_least(tx: Tx, repo: str, url: str, count: int) -> bool:
    sql = f"""SELECT count(*) FROM
        (SELECT 1 FROM {_ACTIVE_BY_REPO} WHERE status = 'active' AND {names.SAME_PLACE} LIMIT ?3)"""
    return bool(tx.value(sql, repo, url, max(count, 0)) >= count)


def _held(issue: Issue, lease: Lease | None, remedy: str) -> Held:
    owner, _, expires_at, _ = leases.shown(lease)
    return Held(
        "claim_held",
        f"{issue} is held by {leases.describe_holder(lease)}; {remedy}",
        {"owner": owner, "expiresAt": expires_at},
    )


def _can_share(lease: Lease | None, terms: LeaseRequest) -> bool:
    """Whether a caller counts as the holder. A supervised command shares with no other worker."""
    if lease is None:
        return terms.owner is None
    busy = lease.pid is not None or lease.follows is not None
    return lease.owner == terms.owner and not (terms.supervised and busy)


def acquire(
    tx: Tx,
    issue: Issue,
    terms: LeaseRequest,
    note: str | None = None,
    cap: int | None = None,
    item_lease: Callable[[Issue], Lease | None] = lambda _: None,
) -> tuple[Stored, bool]:
    """The claim, and whether this call took it.

    `item_lease` says who holds the issue's queue item, which still counts after its holder has
    released the claim that mirrored it.
    """
    old, spelling = look_up(tx, issue)
    if old is not None and old.lease is not None and old.lease.has_ended(tx.now):
        end(tx, old, "expired")
        old = find(tx, issue)
    if old is not None and old.status == "active":
        if not _can_share(old.lease, terms):
            raise _held(issue, old.lease, "take another issue, or use --wait")
        if old.lease is not None and terms.supervised:
            bound = leases.offer(tx.now, terms, None)._replace(token=old.lease.token)
            old = old._replace(lease=leases.rewrite(tx, bound))
        return old, False
    if old is not None and (holder := item_lease(issue)) is not None:
        owned = holder.owner is not None and not holder.has_ended(tx.now)
        if owned and not _can_share(holder, terms):
            raise _held(issue, holder, "its queue item is in progress; use --wait")
    if cap is not None and has_at_least(tx, issue.repo, issue.url, cap):
        raise CapReached(
            "claim_cap_reached",
            f"{issue.repo} is at its cap of {cap} active claims; release one, use --wait, "
            "or raise MINERD_MAX_CLAIMS_PER_REPO",
        )
    offered = None if terms == _NO_TERMS else leases.offer(tx.now, terms, DEFAULT_TTL)
    return activate(tx, Issue(spelling, issue.url, issue.number), old, offered, note), True


def activate(
    tx: Tx, issue: Issue, old: Stored | None, offered: Lease | None, note: str | None
) -> Stored:
    """Make the issue's row, or its old one, an active claim."""
    url, repo = (old.url, old.repo) if old else (issue.url, issue.repo)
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
    return Stored(claim_id, url, repo, issue.number, now, "active", note, lease)


class New(NamedTuple):
    issue: Issue
    offered: Lease
    ending: Status | None = None
    """For a mirror of a lease that is over already."""


_SURVEY = f"""SELECT json_group_array(iif({has_row_sql(field(0), field(2))}, NULL,
    {names.stored_spelling_sql("miner_claims", field(0))})) FROM json_each(?)"""
_ADD_CLAIMS = f"""INSERT INTO miner_claims (api_base_url, repo_full_name, issue_number, status,
    claimed_at) SELECT {", ".join(map(field, range(4)))}, ? FROM json_each(?)"""


def add_new(tx: Tx, wanted: list[New]) -> list[Stored | None]:
    """Claim those of these issues that have never had a row, all in a few statements.

    The others give None.
    """
    if not wanted:
        return []
    found = tx.value(_SURVEY, names.as_json([each.issue for each in wanted]))
    now, seen, spellings = timestamp(tx.now), set(), dict[str, str]()
    rows: dict[int, tuple[str, str, int, Lease]] = {}
    for place, spelling in enumerate(msgspec.json.decode(found)):
        (repo, url, number), offered, _ = wanted[place]
        if spelling is not None and (name := (repo.lower(), number)) not in seen:
            seen.add(name)
            rows[place] = url, spellings.setdefault(name[0], spelling), number, offered
    made: list[Stored | None] = [None] * len(wanted)
    if rows:
        granted = leases.grant_all(tx, "issue_number", list(rows.values()))
        added = [(*row[:3], wanted[place].ending or "active") for place, row in rows.items()]
        last = tx.execute(_ADD_CLAIMS, (now, names.as_json(added))).lastrowid or 0
        for n, (place, (url, repo, number, status)) in enumerate(zip(rows, added, strict=True)):
            claim_id = last - len(rows) + 1 + n
            made[place] = Stored(claim_id, url, repo, number, now, status, None, granted[n])
    return made


def end(tx: Tx, claim: Stored, status: Status) -> Claim:
    tx.execute("UPDATE miner_claims SET status = ? WHERE id = ?", (status, claim.id))
    return claim._replace(status=status, lease=None).record()


def release(tx: Tx, issue: Issue, proof: Credentials, stop_command: bool = True) -> Claim:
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
        leases.note_ended(tx, active[0].url, active[0].repo, issue.number, lease, given_up=True)
    for twin in active[1:]:
        end(tx, twin, "released")
    return end(tx, active[0], "released")


def _lost(tx: Tx, issue: Issue, proof: Credentials) -> MinerdError:
    claim = find_active(tx, issue)
    state = f"held by {leases.describe_holder(claim.lease)}" if claim else "not claimed"
    return leases.lost(tx, proof, str(issue), state)


def held_by(tx: Tx, issue: Issue, proof: Credentials) -> Stored:
    claim = find_active(tx, issue)
    if claim is None or not leases.is_holder(claim.lease, proof):
        raise _lost(tx, issue, proof)
    return claim


def extend(tx: Tx, claim: Stored, ttl: int | None) -> Stored:
    if claim.lease is not None:
        return claim._replace(lease=leases.renew(tx, claim.lease, ttl))
    if ttl is None:
        return claim
    offered = leases.offer(tx.now, LeaseRequest(ttl=ttl), None)
    return claim._replace(lease=leases.grant(tx, claim.url, claim.repo, claim.number, offered))


def end_leased(tx: Tx, column: Literal["token", "follows"], tokens: list[int], status: str) -> None:
    """End the claims whose lease has, or follows, one of these tokens."""
    tx.execute(
        f"""UPDATE miner_claims SET status = ? WHERE id IN (SELECT id FROM minerd_leases
            CROSS JOIN miner_claims USING (repo_full_name, issue_number, api_base_url)
            WHERE {column} {leases.AMONG} AND +status = 'active')""",
        (status, names.as_json(tokens)),
    )


def expire(tx: Tx, tokens: list[int]) -> None:
    if tokens:
        end_leased(tx, "token", tokens, "expired")
        leases.drop(tx, tokens)


def reclaim(tx: Tx, max_age: int, where: names.Filter) -> tuple[list[Claim], int]:
    """Expire old claims that have no lease. Gives a page of them, and how many there were."""
    old = f"""status = 'active' AND token IS NULL AND {where.sql}
        AND {milliseconds_sql("claimed_at")} <= ?"""
    values = (*where.values, tx.now - max_age)
    rows, _ = take_page(
        tx.execute(f"{_SELECT} WHERE {old} ORDER BY id", values),
        _RECLAIMED,
        6,
        budget=8 * 1024 * 1024,
    )
    sql = f"""UPDATE miner_claims SET status = 'expired'
        WHERE id IN (SELECT id FROM ({_SELECT} WHERE {old}))"""
    count = tx.execute(sql, values).rowcount
    return [_stored(row)._replace(status="expired").record() for row in rows], count


def _active(where: names.Filter) -> str:
    return _ACTIVE_BY_REPO if where.repo else _ACTIVE


def page(
    tx: Tx, where: names.Filter, owner: str | None, status: Status | None, after: int, limit: int
) -> tuple[list[Claim], bool]:
    where.add("owner = ?", owner)
    only = f"AND status = '{status}'" if status else ""
    # Each of these runs in id order. The index by issue would mean a sort for every page.
    table = _active(where) if status == "active" else "miner_claims NOT INDEXED"
    sql = f"{_select_from(table)} WHERE {where.sql} {only} AND id > ? ORDER BY id LIMIT ?"
    rows, more = take_page(tx.execute(sql, (*where.values, after, limit + 1)), limit, 6)
    return [_stored(row).record() for row in rows], more


def count_active(tx: Tx, where: names.Filter) -> int:
    sql = f"SELECT count(*) FROM {_active(where)} WHERE status = 'active' AND {where.sql}"
    return int(tx.value(sql, *where.values))
