"""The rows of `status`: the PR projection, the queue's `pr:N` rows and the watch list, joined."""

import logging
from collections.abc import Callable
from typing import TypeVar

import anyio
import msgspec

from minerd.host.clock import optional_timestamp
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores import prs, queue_items, watches
from minerd.stores.opening import Stores
from minerd.stores.watches import Pr

T = TypeVar("T")
log = logging.getLogger(__name__)
_PROGRESS_SECONDS = 1


class Row(prs.Verdict, kw_only=True):
    repo_full_name: str
    queue_status: str | None = None
    priority: float | None = None
    watched: bool = False
    issue_number: int | None = None
    last_error: str | None = None
    last_error_at: str | None = None


async def catch_up(ledger: Database) -> None:
    """Bring the projection up to date, a batch at a time so that other writes get their turn."""
    reported = anyio.current_time()
    batches = 0
    while reached := await ledger.write(prs.catch_up):
        batches += 1
        if batches == 2 or anyio.current_time() - reported > _PROGRESS_SECONDS:
            log.info("building the PR portfolio: read up to event %d", reached)
            reported = anyio.current_time()


async def read_current(ledger: Database, function: Callable[[Tx], T]) -> T:
    """Read from a projection that includes every event appended before this call."""
    if current := await ledger.read(lambda tx: [] if prs.is_behind(tx) else [function(tx)]):
        return current[0]
    await catch_up(ledger)
    return await ledger.read(function)


async def rows(stores: Stores, repo: str | None = None) -> list[Row]:
    verdicts, watch_list = await read_current(
        stores.events, lambda tx: (prs.listed(tx, repo), watches.listed(tx, repo))
    )
    queued = await stores.queue.read(lambda tx: queue_items.pr_rows(tx, repo))
    joined = {
        (name.lower(), verdict.pr_number): Row(
            *msgspec.structs.astuple(verdict), repo_full_name=name
        )
        for name, verdict in verdicts
    }

    def row_of(pr: Pr) -> Row:
        return joined.get(pr.key) or joined.setdefault(
            pr.key, Row(pr.number, repo_full_name=pr.repo)
        )

    for name, number, status, priority in queued:
        row = row_of(Pr(name, number))
        row.queue_status, row.priority = status, priority
    for watch in watch_list:
        if watch.watched or watch.pr.key in joined:
            _add_watch(row_of(watch.pr), watch)
    return [joined[key] for key in sorted(joined)]


def _add_watch(row: Row, watch: watches.Watch) -> None:
    row.watched = watch.watched
    row.issue_number = watch.issue_number
    row.last_error = watch.error
    row.last_error_at = optional_timestamp(watch.error_at)
    # A poll that finds nothing new writes no event.
    polled_at = optional_timestamp(watch.polled_at)
    if polled_at is not None and polled_at > (row.last_polled_at or ""):
        row.last_polled_at = polled_at
