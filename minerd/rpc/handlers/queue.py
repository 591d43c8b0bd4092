"""`queue.*`."""

from typing import Annotated

import msgspec

from minerctl import MinerdError, refs
from minerd.app import App
from minerd.rpc.params import (
    DEFAULT_LIMIT,
    AnyRepo,
    Count,
    InRepo,
    Limit,
    Name,
    Number,
    Params,
    Seconds,
    Ttl,
    milliseconds,
    owner_name,
    plain_name,
    terms,
)
from minerd.rpc.registry import method
from minerd.sqlite.connection import Tx
from minerd.stores import queue, queue_items
from minerd.stores.leases import Lease, Proof
from minerd.stores.picking import NothingToTake, Wish
from minerd.stores.queue_items import Dashboard, Entry, Item, Key, Position
from minerd.stores.records import Record
from minerd.tasks.caller import Caller

Priority = Annotated[float, msgspec.Meta(ge=0, le=1e300)]


def _new_identifier(text: str) -> str:
    """Free text, except that `issue:` and `pr:` must not be followed by a bad number."""
    identifier = plain_name("identifier", text)
    for prefix in ("issue:", "pr:"):
        rest = identifier.removeprefix(prefix)
        if (
            rest != identifier
            and refs.looks_like_number(rest)
            and not refs.number_in(identifier, prefix)
        ):
            raise ValueError(
                f"identifier: after {prefix} must come a number from 1 to {refs.MAX_NUMBER} "
                "in decimal digits, with no leading zero"
            )
    return identifier


class NewItem(InRepo, kw_only=True):
    identifier: Name
    priority: Priority | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.identifier = _new_identifier(self.identifier)


class AddParams(AnyRepo, kw_only=True):
    identifier: Name | None = None
    priority: Priority = 0
    items: list[NewItem] | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        single = (self.repo_full_name, self.identifier)
        if None in single if self.items is None else single != (None, None):
            raise ValueError("repoFullName, identifier: give both, or else items")
        if self.identifier is not None:
            self.identifier = _new_identifier(self.identifier)


class TakeParams(AnyRepo, kw_only=True):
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


class OnItem(InRepo, kw_only=True):
    identifier: Name
    dry_run: bool = False

    def key(self, core: App) -> Key:
        url = core.api_url(self.api_base_url)
        return Key(self.repo_full_name, url, self.identifier.strip())


class AsHolder(OnItem, kw_only=True):
    owner: Name | None = None
    token: Count | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.owner = owner_name(self.owner)


class RenewItemParams(AsHolder, kw_only=True):
    ttl_seconds: Ttl | None = None


class DoneParams(AsHolder, kw_only=True):
    force: bool = False


class ReleaseItemParams(DoneParams, kw_only=True):
    delay_seconds: Seconds | None = None
    backoff: bool = False


class ListItemsParams(AnyRepo, kw_only=True):
    status: queue_items.Status | None = None
    limit: Limit = DEFAULT_LIMIT
    after: Name | None = None


class OneEntry(Record):
    entry: Entry


class Entries(Record):
    entries: list[Entry]


class EntryPage(Entries):
    cursor: str | None
    more: bool


class Next(Record):
    entry: Entry | None
    reason: str | None = None
    detail: str | None = None


class Batch(Record):
    claimed: list[Entry]
    reason: str | None = None
    detail: str | None = None


class Added(Record, omit_defaults=True):
    entry: Entry | None = None
    entries: list[Entry] | None = None


@method("queue.add")
async def add(core: App, caller: Caller, params: AddParams) -> Added:
    """Queue one item, or all of `items` together."""
    url = core.api_url(params.api_base_url)
    if params.repo_full_name is not None and params.identifier is not None:
        key = Key(params.repo_full_name, url, params.identifier)
        item = await core.stores.queue.write(
            lambda tx: queue.add(tx, key, params.priority), params.dry_run
        )
        return Added(entry=item.record())

    def add_all(tx: Tx) -> list[Entry]:
        return [
            queue.add(
                tx,
                Key(new.repo_full_name, new.api_base_url or url, new.identifier),
                params.priority if new.priority is None else new.priority,
            ).record()
            for new in params.items or []
        ]

    return Added(entries=await core.stores.queue.write(add_all, params.dry_run))


async def _take(core: App, caller: Caller, params: TakeParams, spread: bool) -> Batch:
    def tightest(*caps: int | None) -> int | None:
        return min((cap for cap in caps if cap is not None), default=1 if spread else None)

    wish = Wish(
        terms(
            caller,
            params.owner,
            params.ttl_seconds,
            params.pid,
            params.supervisor_pid,
            params.pid_namespace,
        ),
        params.repo_full_name,
        params.api_base_url,
        tightest(params.global_wip, core.settings.global_wip),
        tightest(params.per_repo_wip, core.settings.per_repo_wip),
    )
    try:
        items = await core.work.take(wish, spread, caller, params.wait_seconds, params.dry_run)
    except NothingToTake as nothing:
        return Batch([], nothing.reason, nothing.detail)
    return Batch([item.record() for item in items])


@method("queue.next")
async def take_next(core: App, caller: Caller, params: TakeParams) -> Next:
    """Take the best eligible item, or say why there is none."""
    taken = await _take(core, caller, params, spread=False)
    return Next(taken.claimed[0] if taken.claimed else None, taken.reason, taken.detail)


@method("queue.claimBatch")
async def take_batch(core: App, caller: Caller, params: TakeParams) -> Batch:
    """Fill every free slot, spreading across repositories."""
    return await _take(core, caller, params, spread=True)


@method("queue.renew")
async def renew(core: App, caller: Caller, params: RenewItemParams) -> OneEntry:
    """Extend the lease on an item."""
    proof, ttl = Proof(params.owner, params.token), milliseconds(params.ttl_seconds)
    item = await core.work.renew_item(params.key(core), proof, ttl, params.dry_run)
    return OneEntry(item.record())


@method("queue.done")
async def done(core: App, caller: Caller, params: DoneParams) -> OneEntry:
    """Mark an item done."""
    key, proof = params.key(core), Proof(params.owner, params.token, params.force)
    item = await core.work.end_item(lambda tx: queue.finish(tx, key, proof), params.dry_run)
    return OneEntry(item.record())


@method("queue.release")
async def release(core: App, caller: Caller, params: ReleaseItemParams) -> OneEntry:
    """Give an item back, as a failure."""
    key, proof = params.key(core), Proof(params.owner, params.token, params.force)
    grows = params.backoff and params.delay_seconds is None
    delay = None if grows else round((params.delay_seconds or 0) * 1000)
    item = await core.work.end_item(
        lambda tx: queue.release(tx, key, proof, delay, core.settings.max_failures), params.dry_run
    )
    return OneEntry(item.record())


@method("queue.requeue")
async def requeue(core: App, caller: Caller, params: OnItem) -> OneEntry:
    """Queue a done or parked item again."""
    key = params.key(core)
    item = await core.stores.queue.write(lambda tx: queue.requeue(tx, key), params.dry_run)
    return OneEntry(item.record())


@method("queue.remove")
async def remove(core: App, caller: Caller, params: OnItem) -> OneEntry:
    """Delete an item, whoever holds it."""

    def delete(tx: Tx) -> tuple[Item, Lease | None]:
        item = queue.remove(tx, params.key(core))
        return item, item.lease

    return OneEntry((await core.work.end_item(delete, params.dry_run)).record())


@method("queue.list")
async def listed(core: App, caller: Caller, params: ListItemsParams) -> EntryPage:
    """A page of items, in queue order."""
    where = params.filter().add("status = ?", params.status)
    try:
        after = msgspec.json.decode(params.after, type=Position) if params.after else None
    except msgspec.DecodeError:
        raise MinerdError("invalid_params", "after: pass the cursor of the page before") from None
    entries, last = await core.stores.queue.read(
        lambda tx: queue_items.page(tx, where, after, params.limit)
    )
    return EntryPage(entries, msgspec.json.encode(last).decode() if last else None, bool(last))


@method("queue.dashboard")
async def dashboard(core: App, caller: Caller, params: Params) -> Dashboard:
    """Totals by status and by repository."""
    return await core.stores.queue.read(lambda tx: queue_items.dashboard(tx, core.clock.now()))
