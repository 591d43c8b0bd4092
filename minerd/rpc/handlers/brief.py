"""`brief`."""

from typing import Annotated

from msgspec import Meta

from minerd.brief.render import MIN_BYTES
from minerd.brief.service import Briefs
from minerd.rpc.params import OnItem
from minerd.rpc.registry import method
from minerd.settings import Settings
from minerd.stores.records import Record
from minerd.tasks.caller import Caller, run_slow

_MOST_BYTES = 1024 * 1024


class BriefParams(OnItem, kw_only=True):
    max_bytes: Annotated[int, Meta(ge=MIN_BYTES)] = 16 * 1024
    strict: bool = False


class Brief(Record):
    text: str


@method("brief")
async def brief(briefs: Briefs, settings: Settings, caller: Caller, params: BriefParams) -> Brief:
    """What an agent needs to know of an item, as Markdown."""
    key, max_bytes = params.key(settings), min(params.max_bytes, _MOST_BYTES)
    return Brief(await run_slow(caller, lambda: briefs.write(key, max_bytes, params.strict)))
