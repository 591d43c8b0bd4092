"""`events.read` and `events.append`."""

from typing import Any

import msgspec

from minerd.app import App
from minerd.rpc.params import DEFAULT_LIMIT, AnyRepo, Count, Limit, Name, Seconds, plain_name
from minerd.rpc.registry import method
from minerd.stores import events
from minerd.stores.events import Event
from minerd.stores.names import Filter
from minerd.stores.records import Record
from minerd.tasks.caller import Caller


class ReadEventsParams(AnyRepo, kw_only=True):
    type: Name | None = None
    since: Count | None = None
    after: Count | None = None
    limit: Limit = DEFAULT_LIMIT
    wait_seconds: Seconds = 0


class AppendParams(AnyRepo, kw_only=True):
    type: Name
    payload: dict[str, Any] | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.type = plain_name("type", self.type)


class EventPage(Record):
    events: list[Event]
    cursor: int
    more: bool


class OneEvent(Record):
    event: Event


@method("events.read")
async def read(core: App, caller: Caller, params: ReadEventsParams) -> EventPage:
    """A page of events after a cursor, waiting for the first if asked to."""
    ledger = core.stores.events
    where = Filter(params.repo_full_name).add("event_type = ?", params.type)

    async def page_after(after: int) -> EventPage:
        return EventPage(
            *await ledger.read(lambda tx: events.page(tx, where, params.since, after, params.limit))
        )

    await core.relay.try_drain()
    changed = ledger.changed.next()
    page = await page_after(params.after or 0)
    if params.wait_seconds and not page.events:
        with caller.waiting(params.wait_seconds):
            while not page.events:
                await changed.wait()
                changed = ledger.changed.next()
                page = await page_after(page.cursor)
        if not page.events:
            caller.check_present()
    return page


@method("events.append")
async def append(core: App, caller: Caller, params: AppendParams) -> OneEvent:
    """Append an event of the caller's own."""
    # Back to text at once: parsed, it may be twenty times the size that was counted for it.
    payload, params.payload = msgspec.Raw(msgspec.json.encode(params.payload or {})), None
    event = await core.stores.events.write(
        lambda tx: events.append(tx, params.type, params.repo_full_name, payload),
        params.dry_run,
    )
    return OneEvent(event)
