"""`events.read` and `events.append`."""

from typing import Annotated, Any

import msgspec

from minerd.ledger.service import Ledger
from minerd.rpc.params import (
    DEFAULT_LIMIT,
    AnyRepo,
    Count,
    Limit,
    Name,
    OnHost,
    Seconds,
    plain_name,
    repo_name,
)
from minerd.rpc.registry import method
from minerd.stores.events.events import Event, Page, Selection
from minerd.stores.records import Record
from minerd.tasks.caller import Caller

Names = Annotated[list[Name], msgspec.Meta(min_length=1, max_length=100)]


def _listed(given: str | list[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else given or []


class ReadEventsParams(OnHost, kw_only=True):
    repo_full_name: Name | Names | None = None
    type: Name | Names | None = None
    since: Count | None = None
    ago_seconds: Seconds | None = None
    from_now: bool = False
    after: Count | None = None
    limit: Limit = DEFAULT_LIMIT
    wait_seconds: Seconds = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.repo_full_name = list(map(repo_name, _listed(self.repo_full_name)))

    def selection(self) -> Selection:
        return Selection(_listed(self.repo_full_name), _listed(self.type), self.since)


class AppendParams(AnyRepo, kw_only=True):
    type: Name
    payload: dict[str, Any] | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.type = plain_name("type", self.type)


class OneEvent(Record):
    event: Event


@method("events.read")
async def read(ledger: Ledger, caller: Caller, params: ReadEventsParams) -> Page:
    """A page of events after a cursor, waiting for the first if asked to."""
    after = params.after
    if after is None:
        after = await ledger.start(params.from_now, params.ago_seconds)
    return await ledger.read(params.selection(), after, params.limit, caller, params.wait_seconds)


@method("events.append")
async def append(ledger: Ledger, params: AppendParams) -> OneEvent:
    """Append an event of the caller's own."""
    # The payload is encoded at once, since parsed it may take twenty times the memory.
    payload, params.payload = msgspec.Raw(msgspec.json.encode(params.payload or {})), None
    return OneEvent(
        await ledger.append(params.type, params.repo_full_name, payload, params.dry_run)
    )
