"""The methods that fill, list and tidy the queue."""

from collections import Counter
from typing import Annotated

import msgspec

from minerctl import refs
from minerd.leasing.queue import Queue
from minerd.overview.story import Stories
from minerd.rpc.params import (
    DEFAULT_LIMIT,
    AnyRepo,
    InRepo,
    Limit,
    Name,
    OnItem,
    Params,
    check_note,
    plain_name,
)
from minerd.rpc.registry import method
from minerd.settings import Settings
from minerd.stores.queue.needs import Kind
from minerd.stores.queue.queue_items import Cursor, Dashboard, Entry, Key, Status
from minerd.stores.records import Record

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


def keys_of(items: list[OnItem], url: str) -> list[Key]:
    return [
        Key(item.repo_full_name, item.api_base_url or url, item.identifier.strip())
        for item in items
    ]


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
    if_new: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        single = (self.repo_full_name, self.identifier)
        if None in single if self.items is None else single != (None, None):
            raise ValueError("repoFullName, identifier: give both, or else items")
        if self.identifier is not None:
            self.identifier = _new_identifier(self.identifier)

    def wanted(self, settings: Settings) -> list[tuple[Key, float]]:
        url = self.url(settings)
        if self.repo_full_name is not None and self.identifier is not None:
            return [(Key(self.repo_full_name, url, self.identifier), self.priority)]
        return [
            (
                Key(new.repo_full_name, new.api_base_url or url, new.identifier),
                self.priority if new.priority is None else new.priority,
            )
            for new in self.items or []
        ]


class RequeueParams(AnyRepo, kw_only=True):
    identifier: Name | None = None
    items: Annotated[list[OnItem], msgspec.Meta(min_length=1, max_length=1000)] | None = None
    parked: bool = False
    needs: Kind | None = None
    note: str | None = None
    force: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_note(self.note)
        self.note = (self.note or "").strip() or None
        has_identifier = self.identifier is not None
        if sum(map(bool, (has_identifier, self.items, self.parked, self.needs))) != 1:
            raise ValueError("identifier: give exactly one of identifier, items, parked and needs")
        if has_identifier and self.repo_full_name is None:
            raise ValueError("repoFullName: give it with identifier")

    def keys(self, settings: Settings) -> list[Key]:
        url = self.url(settings)
        if self.repo_full_name is not None and self.identifier is not None:
            return [Key(self.repo_full_name, url, self.identifier.strip())]
        return keys_of(self.items or [], url)


class RemoveParams(OnItem, kw_only=True):
    dry_run: bool = False


class ListItemsParams(AnyRepo, kw_only=True):
    status: Status | None = None
    limit: Limit = DEFAULT_LIMIT
    after: Name | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.cursor()

    def cursor(self) -> Cursor | None:
        try:
            return msgspec.json.decode(self.after, type=Cursor) if self.after else None
        except msgspec.DecodeError:
            raise ValueError("after: pass the cursor of the page before") from None


class OneEntry(Record):
    entry: Entry


class EntryPage(Record):
    entries: list[Entry]
    cursor: str | None
    more: bool


class Added(Record, omit_defaults=True):
    added: int
    changed: int
    unchanged: int
    entry: Entry | None = None
    entries: list[Entry] | None = None


class Requeued(Record):
    requeued: int
    entry: Entry | msgspec.UnsetType = msgspec.UNSET
    entries: list[Entry] | msgspec.UnsetType = msgspec.UNSET


@method("queue.add")
async def add(queue: Queue, settings: Settings, params: AddParams) -> Added:
    """Queue one item, or all of `items` together."""
    results = await queue.add(params.wanted(settings), params.if_new, params.dry_run)
    effects = Counter(effect for _, effect in results)
    counts = effects["added"], effects["changed"], effects["unchanged"]
    entries = [item.record() for item, _ in results]
    return (
        Added(*counts, entry=entries[0])
        if params.items is None
        else Added(*counts, entries=entries)
    )


@method("queue.requeue")
async def requeue(
    queue: Queue, stories: Stories, settings: Settings, params: RequeueParams
) -> Requeued:
    """Queue items again: those named, those that are parked, or those with one kind of need."""
    note, force, dry_run = params.note, params.force, params.dry_run
    if params.parked or params.needs:
        first, total = await queue.requeue_all(params.filter(), params.needs, note, force, dry_run)
        return Requeued(total, entries=[item.record() for item in first])
    keys = [await stories.resolve(key) for key in params.keys(settings)]
    entries = [item.record() for item in await queue.requeue(keys, note, force, dry_run)]
    return Requeued(len(entries), entries=entries) if params.items else Requeued(1, entries[0])


@method("queue.remove")
async def remove(queue: Queue, settings: Settings, params: RemoveParams) -> OneEntry:
    """Delete an item, whoever holds it."""
    return OneEntry((await queue.remove(params.key(settings), params.dry_run)).record())


@method("queue.list")
async def listed(queue: Queue, params: ListItemsParams) -> EntryPage:
    """A page of items, in queue order."""
    entries, last = await queue.page(params.filter(), params.status, params.cursor(), params.limit)
    return EntryPage(entries, msgspec.json.encode(last).decode() if last else None, bool(last))


@method("queue.dashboard")
async def dashboard(queue: Queue, params: Params) -> Dashboard:
    """Totals by status and by repository."""
    return await queue.dashboard()
