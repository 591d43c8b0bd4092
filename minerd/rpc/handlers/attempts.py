"""The methods that take an item, keep it and end its attempt, and those that pause the taking."""

from typing import Annotated, Literal

from msgspec import Meta

from minerd.leasing.picking import DETAILS, Reason, TakeFilter
from minerd.leasing.queue import Queue, Taken
from minerd.rpc.handlers.queue import OneEntry
from minerd.rpc.params import (
    AnyRepo,
    Count,
    Name,
    Number,
    OnItem,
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
from minerd.stores.queue.pauses import Pause
from minerd.stores.queue.queue_items import Entry
from minerd.stores.queue.transitions import Ending
from minerd.stores.records import Record
from minerd.tasks.caller import Caller

ExitCode = Annotated[int, Meta(ge=-255, le=255)]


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


class NextParams(BatchParams, kw_only=True):
    log: bool = False
    least_tried: bool = False


class AsHolder(OnItem, kw_only=True):
    owner: Name | None = None
    token: Count | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.owner = owner_name(self.owner)


class RenewItemParams(AsHolder, kw_only=True):
    ttl_seconds: Ttl | None = None


class ParkParams(AsHolder, kw_only=True):
    force: bool = False
    note: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_note(self.note)

    def credentials(self) -> Credentials:
        return Credentials(self.owner, self.token, self.force)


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
            delay=round((self.delay_seconds or 0) * 1000),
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


class Batch(Record):
    claimed: list[Entry]
    reason: Reason | None = None
    detail: str | None = None


class Paused(Record):
    pause: Pause
    in_progress_count: int


class Resumed(Record):
    resumed: list[Pause]
    pauses: list[Pause]


@method("queue.next")
async def take_next(queue: Queue, caller: Caller, params: NextParams) -> Next:
    """Take the best eligible item, or say why there is none."""
    wanted = params.take_filter()._replace(least_tried=params.least_tried)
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
    (item,) = taken.items
    return Next(item.record(), attempt=item.attempts, log=taken.log, **taken.link._asdict())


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
async def renew(queue: Queue, settings: Settings, params: RenewItemParams) -> OneEntry:
    """Extend the lease on an item."""
    credentials, ttl = Credentials(params.owner, params.token), milliseconds(params.ttl_seconds)
    return OneEntry(
        (await queue.renew(params.key(settings), credentials, ttl, params.dry_run)).record()
    )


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
    """End a pause."""
    return Resumed(*await queue.resume(params.repo_full_name, params.dry_run))
