"""`claim` and `claim.*`."""

from minerd.app import App
from minerd.host.clock import DAY_MS
from minerd.rpc import limits
from minerd.rpc.params import (
    DEFAULT_LIMIT,
    AnyRepo,
    Count,
    InRepo,
    Limit,
    Name,
    Number,
    Seconds,
    Ttl,
    milliseconds,
    owner_name,
    terms,
)
from minerd.rpc.registry import method
from minerd.stores import claims
from minerd.stores.claims import Claim, Issue
from minerd.stores.leases import Proof
from minerd.stores.records import Record
from minerd.tasks.caller import Caller


class OnIssue(InRepo, kw_only=True):
    issue_number: Number
    owner: Name | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.owner = owner_name(self.owner)

    def issue(self, core: App) -> Issue:
        url = core.api_url(self.api_base_url)
        return Issue(self.repo_full_name, url, self.issue_number)


class ClaimParams(OnIssue, kw_only=True):
    note: str | None = None
    ttl_seconds: Ttl | None = None
    pid: Number | None = None
    supervisor_pid: Number | None = None
    pid_namespace: Name | None = None
    wait_seconds: Seconds = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.note is not None and len(self.note.encode()) > limits.NOTE_BYTES:
            raise ValueError("note: it is limited to 64 KiB; shorten it")


class RenewClaimParams(OnIssue, kw_only=True):
    token: Count | None = None
    ttl_seconds: Ttl | None = None


class ReleaseClaimParams(OnIssue, kw_only=True):
    token: Count | None = None
    force: bool = False


class ListClaimsParams(AnyRepo, kw_only=True):
    status: claims.Status | None = None
    owner: Name | None = None
    limit: Limit = DEFAULT_LIMIT
    after: Count | None = None


class ReclaimParams(AnyRepo, kw_only=True):
    max_age_ms: Count = 14 * DAY_MS
    dry_run: bool = False


class OneClaim(Record):
    claim: Claim


class Claimed(OneClaim):
    acquired: bool


class ClaimPage(Record):
    claims: list[Claim]
    cursor: int | None
    more: bool


class Reclaimed(Record):
    reclaimed: list[Claim]


@method("claim")
async def claim(core: App, caller: Caller, params: ClaimParams) -> Claimed:
    """Claim an issue, unless somebody else holds it."""
    wanted = terms(
        caller,
        params.owner,
        params.ttl_seconds,
        params.pid,
        params.supervisor_pid,
        params.pid_namespace,
    )
    stored, acquired = await core.work.claim(
        params.issue(core), wanted, params.note, caller, params.wait_seconds, params.dry_run
    )
    return Claimed(stored.record(), acquired)


@method("claim.renew")
async def renew(core: App, caller: Caller, params: RenewClaimParams) -> OneClaim:
    """Extend a claim that the caller still holds."""
    proof, ttl = Proof(params.owner, params.token), milliseconds(params.ttl_seconds)
    return OneClaim(await core.work.renew_claim(params.issue(core), proof, ttl, params.dry_run))


@method("claim.release")
async def release(core: App, caller: Caller, params: ReleaseClaimParams) -> OneClaim:
    """Give up a claim."""
    proof = Proof(params.owner, params.token, params.force)
    return OneClaim(await core.work.release_claim(params.issue(core), proof, params.dry_run))


@method("claim.list")
async def listed(core: App, caller: Caller, params: ListClaimsParams) -> ClaimPage:
    """A page of claims, by id."""
    owner = owner_name(params.owner)
    where = params.filter().add("owner = ?", owner)
    page, more = await core.stores.claims.read(
        lambda tx: claims.page(tx, where, params.status, params.after or 0, params.limit)
    )
    return ClaimPage(page, page[-1].id if more else None, more)


@method("claim.reclaim")
async def reclaim(core: App, caller: Caller, params: ReclaimParams) -> Reclaimed:
    """Expire old claims that have no lease."""
    return Reclaimed(
        await core.stores.claims.write(
            lambda tx: claims.reclaim(tx, params.max_age_ms, params.filter()), params.dry_run
        )
    )
