"""`claim` and `claim.*`."""

from functools import partial

from minerd.host.clock import DAY_MS
from minerd.leasing.claims import Claims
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
    check_note,
    lease_request,
    milliseconds,
    owner_name,
)
from minerd.rpc.registry import method
from minerd.settings import Settings
from minerd.stores.claims.claims import Claim, Issue, Status
from minerd.stores.leases import Credentials
from minerd.stores.records import Record
from minerd.tasks.caller import Caller


class OnIssue(InRepo, kw_only=True):
    issue_number: Number
    owner: Name | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.owner = owner_name(self.owner)

    def issue(self, settings: Settings) -> Issue:
        return Issue(self.repo_full_name, self.url(settings), self.issue_number)


class ClaimParams(OnIssue, kw_only=True):
    note: str | None = None
    ttl_seconds: Ttl | None = None
    pid: Number | None = None
    supervisor_pid: Number | None = None
    pid_namespace: Name | None = None
    wait_seconds: Seconds = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_note(self.note)


class RenewClaimParams(OnIssue, kw_only=True):
    token: Count | None = None
    ttl_seconds: Ttl | None = None
    wait_seconds: Seconds = 0


class ReleaseClaimParams(OnIssue, kw_only=True):
    token: Count | None = None
    force: bool = False


class ListClaimsParams(AnyRepo, kw_only=True):
    status: Status | None = None
    owner: Name | None = None
    limit: Limit = DEFAULT_LIMIT
    after: Count | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.owner = owner_name(self.owner)


class ReclaimParams(AnyRepo, kw_only=True):
    max_age_ms: Count = 14 * DAY_MS
    dry_run: bool = False


class OneClaim(Record):
    claim: Claim


class Claimed(OneClaim):
    acquired: bool
    pr_number: int | None = None
    branch: str | None = None
    head_repo: str | None = None


class Released(OneClaim):
    item_in_progress: bool


class ClaimPage(Record):
    claims: list[Claim]
    cursor: int | None
    more: bool


class Reclaimed(Record):
    reclaimed: list[Claim]
    count: int


@method("claim")
async def claim(claims: Claims, settings: Settings, caller: Caller, params: ClaimParams) -> Claimed:
    """Claim an issue, unless somebody else holds it."""
    issue, request = params.issue(settings), lease_request(caller, params)
    claimed, acquired, link = await claims.claim(
        issue, request, params.note, caller, timeout=params.wait_seconds, dry_run=params.dry_run
    )
    return Claimed(claimed, acquired, **link._asdict())


@method("claim.renew")
async def renew(
    claims: Claims, settings: Settings, caller: Caller, params: RenewClaimParams
) -> OneClaim:
    """Extend a claim that the caller still holds. A wait ends as soon as the claim does."""
    credentials, ttl = Credentials(params.owner, params.token), milliseconds(params.ttl_seconds)
    extend = partial(claims.renew, params.issue(settings), credentials, ttl, params.dry_run)
    claim = await extend()
    if params.wait_seconds and claim.token and not params.dry_run:
        await claims.lease_watch.until_ended(claim.token, caller, params.wait_seconds)
        claim = await extend()
    return OneClaim(claim)


@method("claim.release")
async def release(claims: Claims, settings: Settings, params: ReleaseClaimParams) -> Released:
    """Give up a claim."""
    credentials = Credentials(params.owner, params.token, params.force)
    return Released(*await claims.release(params.issue(settings), credentials, params.dry_run))


@method("claim.list")
async def listed(claims: Claims, params: ListClaimsParams) -> ClaimPage:
    """A page of claims, by id."""
    page, more = await claims.page(
        params.filter(), params.owner, params.status, params.after or 0, params.limit
    )
    return ClaimPage(page, page[-1].id if more else None, more)


@method("claim.reclaim")
async def reclaim(claims: Claims, params: ReclaimParams) -> Reclaimed:
    """Expire old claims that have no lease."""
    return Reclaimed(*await claims.reclaim(params.max_age_ms, params.filter(), params.dry_run))
