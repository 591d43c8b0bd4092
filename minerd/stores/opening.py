"""The four stores together."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from minerd.host.clock import Clock
from minerd.sqlite.database import Database
from minerd.stores.claims import claims_schema
from minerd.stores.events import events
from minerd.stores.queue import queue_schema
from minerd.stores.runs import runs

SCHEMAS = (runs.SCHEMA, claims_schema.SCHEMA, queue_schema.SCHEMA, events.SCHEMA)


class Stores(NamedTuple):
    runs: Database
    claims: Database
    queue: Database
    events: Database


@asynccontextmanager
async def open_stores(
    paths: Mapping[str, Path], clock: Clock, borrowed: Mapping[str, Database] | None = None
) -> AsyncIterator[Stores]:
    """Open all four or none. A borrowed store is used as it is, and is not closed here."""
    async with AsyncExitStack() as stack:
        opened = [
            (borrowed or {}).get(schema.name)
            or await stack.enter_async_context(Database(schema, paths[schema.name], clock))
            for schema in SCHEMAS
        ]
        yield Stores(*opened)
