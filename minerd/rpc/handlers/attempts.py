"""The methods that take an item, keep it and end its attempt, and those that pause the taking."""

from functools import partial
from typing import Annotated, Literal

from msgspec import Meta

from minerd.endings import EndCause
from minerd.leasing.bounds import Bound
from minerd.leasing.picking import DETAILS, Reason, TakeFilter
from minerd.leasing.queue import Queue, Resumed, Taken
from minerd.overview.story import Stories
from minerd.rpc.handlers.queue import OneEntry, keys_of
from minerd.rpc.params import (
    AnyRepo,
    Count,
    Name,
    Number,
    OnItem,
    Params,
    Seconds,
    Ttl,
    check_note,
    lease_request,
    milliseconds,
    owner_name,
)
from minerd.rpc.registry import method
from minerd.settings import Settings
from minerd.stores.leases import Credentials
from minerd.stores.queue.fleets import name_in
from minerd.stores.queue.launches import (
    Details,
    LaunchRequest,
    Measure,
    Ready,
    Session,
    Steps,
    Usage,
)
from minerd.stores.queue.pauses import Pause
from minerd.stores.queue.queue_items import Entry, Key
from minerd.stores.queue.transitions import Ending
from minerd.stores.records import Record
from minerd.tasks.caller import Caller

ExitCode = Annotated[int, Meta(ge=-255, le=255)]
Text = Annotated[str, Meta(max_length=4096)]
Word = Annotated[str, Meta(max_length=4096, pattern=r"^[^\x00]*$")]
Commit = Annotated[str, Meta(pattern=r"^[0-9a-f]+$", min_length=40, max_length=64)]


class BatchParams(AnyRepo, kw_only=True):
    global_wip: Count | None = None
    per_repo_wip: Count | None = None
    owner: Name | None = None
    ttl_seconds: Ttl | None = None
    pid: Number | None = None
    supervisor_pid: Number | None = None
    pid_namespace: Name | None = None
    wait_seconds: Seconds = 0
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.owner = owner_name(self.owner)

    def take_filter(self) -> TakeFilter:
        return TakeFilter(
            self.repo_full_name, self.api_base_url, self.global_wip, self.per_repo_wip
        )


class LaunchParams(Params, kw_only=True):
    agent: Name | None = None
    probe: bool = False
    rest_seconds: Ttl = 60
    max_launches: Count = 0
    max_cost_usd: Annotated[float, Meta(gt=0)] | None = None
    max_tokens: Annotated[int, Meta(gt=0, le=2**63 - 1)] | None = None
    max_without_pr: Number | None = None
    max_issue_cost_usd: Annotated[float, Meta(gt=0)] | None = None

    def request(self, owner: str | None) -> LaunchRequest:
        return LaunchRequest(
            fleet=name_in(owner or ""),
            agent=self.agent,
            is_probe=self.probe,
            rest=round(self.rest_seconds * 1000),
            max_launches=self.max_launches,
            max_cost_usd=self.max_cost_usd,
            max_tokens=self.max_tokens,
            max_without_pr=self.max_without_pr,
            max_issue_cost_usd=self.max_issue_cost_usd,
        )


class NextParams(BatchParams, kw_only=True):
    log: bool = False
    least_tried: bool = False
    launch: LaunchParams | None = None
    items: Annotated[list[OnItem], Meta(min_length=1, max_length=1000)] | None = None

    def keys(self, settings: Settings) -> frozenset[Key] | None:
        if self.items is None:
            return None
        return frozenset(key.folded() for key in keys_of(self.items, self.url(settings)))


class AttemptParams(OnItem, kw_only=True):
    token: Count
    summary: Text | None = None
    workspace: Text | None = None
    session_id: Name | None = None
    usage: Usage | None = None
    left_behind: Text | None = None
    prepared: bool | None = None
    launched: bool | None = None
    measures: list[Measure] | None = None
    resume_command: Annotated[list[Word], Meta(min_length=1, max_length=1000)] | None = None
    ready: Commit | None = None
    cause: EndCause | None = None
    detail: Text | None = None
    remedy: Text | None = None
    fault: bool = False
    dry_run: bool = False

    def details(self) -> Details:
        return Details._make(getattr(self, name) for name in Details._fields)

    def steps(self) -> Steps:
        return Steps._make(getattr(self, name) for name in Steps._fields)


class AsHolder(OnItem, kw_only=True):
    owner: Name | None = None
    token: Count | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.owner = owner_name(self.owner)


class RenewItemParams(AsHolder, kw_only=True):
    ttl_seconds: Ttl | None = None
    wait_seconds: Seconds = 0


class ParkParams(AsHolder, kw_only=True):
    force: bool = False
    note: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_note(self.note)

    def credentials(self) -> Credentials:
        return Credentials(self.owner, self.token, self.force)


class StopParams(OnItem, kw_only=True):
    note: str | None = None
    wait_seconds: Seconds = 0
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_note(self.note)


class DoneParams(ParkParams, kw_only=True):
    exit_code: ExitCode | None = None


class ReleaseItemParams(DoneParams, kw_only=True):
    delay_seconds: Seconds | None = None
    backoff: bool = False
    no_fault: bool = False
    result: Literal["failed", "timed_out", "later", "stopped"] | None = None

    def ending(self) -> Ending:
        return Ending(
            self.result or ("stopped" if self.force else "later" if self.no_fault else "failed"),
            self.note,
            self.exit_code,
            fault=not self.no_fault,
            delay=None if self.delay_seconds is None else round(self.delay_seconds * 1000),
            back_off=self.backoff and self.delay_seconds is None,
        )


class ResumeParams(AnyRepo, kw_only=True):
    dry_run: bool = False


class PauseParams(ResumeParams, kw_only=True):
    for_seconds: Ttl | None = None
    note: Name | None = None
    wait_seconds: Seconds = 0


class Next(Record):
    entry: Entry | None
    reason: Reason | None = None
    detail: str | None = None
    attempt: int | None = None
    log: str | None = None
    pr_number: int | None = None
    branch: str | None = None
    head_repo: str | None = None
    session: Session | None = None
    bound: Bound | None = None
    allowance_usd: float | None = None
    allowance_set_by: Literal["issue", "budget"] | None = None
    ready: Ready | None = None


class AttemptResult(Record):
    result: str | None
    marker: str | None
    """That of the launch's ready commit, if it has one."""


class Batch(Record):
    claimed: list[Entry]
    reason: Reason | None = None
    detail: str | None = None


class Stopped(Record):
    entry: Entry
    still_running: bool


class Paused(Record):
    pause: Pause
    in_progress_count: int


@method("queue.next")
async def take_next(queue: Queue, settings: Settings, caller: Caller, params: NextParams) -> Next:
    """Take the best eligible item, or say why there is none."""
    launch = params.launch.request(params.owner) if params.launch else None
    wanted = params.take_filter()._replace(
        least_tried=params.least_tried, launch=launch, items=params.keys(settings)
    )
    request = lease_request(caller, params)
    taken = await queue.take(
        wanted,
        request,
        caller,
        with_log=params.log,
        timeout=params.wait_seconds,
        dry_run=params.dry_run,
    )
    if not isinstance(taken, Taken):
        return Next(None, taken, DETAILS[taken])
    if taken.bound and not taken.items:
        return Next(None, Reason.BOUND, taken.bound.detail, bound=taken.bound)
    (item,) = taken.items
    return Next(
        item.record(),
        attempt=item.attempts,
        log=taken.log,
        session=taken.session,
        bound=taken.bound,
        allowance_usd=taken.allowance.usd,
        allowance_set_by=taken.allowance.set_by,
        ready=taken.ready,
        **taken.link._asdict(),
    )


@method("queue.claimBatch")
async def take_batch(queue: Queue, caller: Caller, params: BatchParams) -> Batch:
    """Fill every free slot, spreading across repositories."""
    wanted, request = params.take_filter()._replace(fill_slots=True), lease_request(caller, params)
    taken = await queue.take(
        wanted, request, caller, timeout=params.wait_seconds, dry_run=params.dry_run
    )
    if not isinstance(taken, Taken):
        return Batch([], taken, DETAILS[taken])
    return Batch([item.record() for item in taken.items])


@method("queue.renew")
async def renew(
    queue: Queue, settings: Settings, caller: Caller, params: RenewItemParams
) -> OneEntry:
    """Extend the lease on an item. A wait ends as soon as the lease does."""
    credentials, ttl = Credentials(params.owner, params.token), milliseconds(params.ttl_seconds)
    extend = partial(queue.renew, params.key(settings), credentials, ttl, params.dry_run)
    item = await extend()
    if params.wait_seconds and item.lease and not params.dry_run:
        await queue.lease_watch.until_ended(item.lease.token, caller, params.wait_seconds)
        item = await extend()
    return OneEntry(item.record())


@method("attempt.report")
async def report(queue: Queue, settings: Settings, params: AttemptParams) -> AttemptResult:
    """Add to the record of an attempt that was taken with `launch`, even after it has ended."""
    key, details, steps = params.key(settings), params.details(), params.steps()
    result, ready = await queue.report_launch(
        key, params.token, details, steps, params.fault, params.dry_run
    )
    return AttemptResult(result, ready.marker if ready else None)


@method("queue.done")
async def done(queue: Queue, settings: Settings, params: DoneParams) -> OneEntry:
    """Mark an item done."""
    ending = Ending("done", params.note, params.exit_code)
    item = await queue.finish(params.key(settings), params.credentials(), ending, params.dry_run)
    return OneEntry(item.record())


@method("queue.release")
async def release(queue: Queue, settings: Settings, params: ReleaseItemParams) -> OneEntry:
    """Give an item back, as a failure unless `noFault` is given."""
    item = await queue.release(
        params.key(settings), params.credentials(), params.ending(), params.dry_run
    )
    return OneEntry(item.record())


@method("queue.park")
async def park(queue: Queue, settings: Settings, params: ParkParams) -> OneEntry:
    """Set a queued or running item aside for a person."""
    item = await queue.park(params.key(settings), params.credentials(), params.note, params.dry_run)
    return OneEntry(item.record())


@method("queue.stop")
async def stop(
    queue: Queue, stories: Stories, settings: Settings, caller: Caller, params: StopParams
) -> Stopped:
    """Stop an item's agent, whoever holds it, and park the item. A wait ends when it exits."""
    key = await stories.resolve(params.key(settings))
    item, still_running = await queue.stop(
        key, params.note, caller, timeout=params.wait_seconds, dry_run=params.dry_run
    )
    return Stopped(item.record(), still_running)


@method("queue.pause")
async def pause(queue: Queue, caller: Caller, params: PauseParams) -> Paused:
    """Serve nothing, or nothing of one repository. Running work goes on."""
    repo, length = params.repo_full_name, milliseconds(params.for_seconds)
    return Paused(
        *await queue.pause(
            repo, length, params.note, caller, timeout=params.wait_seconds, dry_run=params.dry_run
        )
    )


@method("queue.resume")
async def resume(queue: Queue, params: ResumeParams) -> Resumed:
    """End a pause, and make resting fleets and unavailable repositories try at once."""
    return await queue.resume(params.repo_full_name, params.dry_run)
