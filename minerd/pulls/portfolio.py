"""The rows of `status`: the PR projection, the queue's `pr:N` rows and the watch list, joined."""

import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import anyio
import msgspec

from minerctl import MinerdError
from minerd.host.clock import optional_timestamp
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores.claims.claims import Issue
from minerd.stores.events import portfolio_keys, prs, watches
from minerd.stores.events.watches import Pr
from minerd.stores.opening import Stores
from minerd.stores.queue.queue_items import plain_number

T = TypeVar("T")
log = logging.getLogger(__name__)
_PROGRESS_SECONDS = 1
_ROW_BYTES = 500
"""An upper bound on what a row's JSON adds to its verdict, apart from the title and error."""


class Row(prs.Verdict, kw_only=True):
    repo_full_name: str
    queue_status: str | None = None
    priority: float | None = None
    watched: bool = False
    last_error: str | None = None
    last_error_at: str | None = None
    state: str | None = None
    """`open`, `closed` or `merged`. The sweep knows it, and the title, before any verdict."""


class Page(NamedTuple):
    rows: list[Row]
    cursor: str | None
    """Pass this as `after` to get the next page."""
    more: bool


async def catch_up(events: Database) -> None:
    """Bring the projection up to date, one batch at a time so that other writes are not blocked."""
    reported = anyio.current_time()
    batches = 0
    while reached := await events.write(prs.catch_up):
        batches += 1
        if batches == 2 or anyio.current_time() - reported > _PROGRESS_SECONDS:
            log.info("building the PR portfolio: read up to event %d", reached)
            reported = anyio.current_time()


async def read_current(events: Database, function: Callable[[Tx], T]) -> T:
    """Read from a projection that includes every event appended before this call."""
    if current := await events.read(lambda tx: [] if prs.is_behind(tx) else [function(tx)]):
        return current[0]
    await catch_up(events)
    return await events.read(function)


async def keys(
    stores: Stores, repo: str | None = None, after: Pr | None = None, limit: int | None = None
) -> list[Pr]:
    """Return the pull requests in the portfolio, in key order."""
    found = await stores.queue.read(lambda tx: portfolio_keys.in_queue(tx, repo, after, limit))
    found += await read_current(
        stores.events, lambda tx: portfolio_keys.in_events(tx, repo, after, limit)
    )
    return in_order(found)[:limit]


def in_order(named: Iterable[Pr]) -> list[Pr]:
    """Sort by key and drop duplicates, keeping the last spelling of each."""
    by_key = {pr.key: pr for pr in named}
    return [by_key[key] for key in sorted(by_key)]


async def rows_of(stores: Stores, chosen: list[Pr], max_bytes: int | None = None) -> list[Row]:
    """Return rows until their JSON would exceed `max_bytes`, but always at least one.

    The rows are meant for a reply, so `failed_checks` stays raw JSON. Code that needs the failures
    should read `watches.facts`.
    """

    def read(tx: Tx) -> list[Row]:
        rows: list[Row] = []
        size = 0
        for pr in chosen:
            row, row_size = _row(tx, pr)
            size += row_size
            if rows and max_bytes is not None and size > max_bytes:
                break
            rows.append(row)
        return rows

    rows = await read_current(stores.events, read)
    queued = await stores.queue.read(lambda tx: portfolio_keys.queue_rows(tx, chosen[: len(rows)]))
    for pr, row in zip(chosen, rows, strict=False):
        if item := queued.get(pr.key):
            row.queue_status, row.priority = item.status, plain_number(item.priority)
    return rows


async def page(
    stores: Stores, repo: str | None, after: str | None, limit: int | None, max_bytes: int | None
) -> Page:
    chosen = await keys(stores, repo, _parse_cursor(after), limit and limit + 1)
    rows = await rows_of(stores, chosen[:limit], max_bytes)
    return Page(rows, str(chosen[len(rows) - 1]) if rows else after, len(rows) < len(chosen))


async def linked(stores: Stores, issue: Issue) -> list[Row]:
    """Return the issue's pull requests, in the order in which they were linked."""
    repo, url, number = issue
    links = await stores.events.read(lambda tx: watches.linked_to(tx, repo, number))
    here = [link.pr for link in links if link.url.rstrip("/").lower() == url.rstrip("/").lower()]
    return await rows_of(stores, here) if here else []


def _parse_cursor(after: str | None) -> Pr | None:
    if after is None:
        return None
    repo, _, number = after.rpartition("#")
    if not (repo and number.isascii() and number.isdigit() and len(number) <= 10):
        raise MinerdError("cursor_invalid", "after: give the `cursor` of the page before")
    return Pr(repo, int(number))


def _row(tx: Tx, pr: Pr) -> tuple[Row, int]:
    """Return a row and an upper bound on its size as JSON."""
    name, verdict, size = prs.get_raw(tx, *pr) or (pr.repo, prs.Verdict(pr.number), _ROW_BYTES)
    row = Row(*msgspec.structs.astuple(verdict), repo_full_name=name)
    if row.outcome is not None:
        row.state = prs.state_of(row.outcome)
    if watch := watches.get(tx, pr):
        row.watched, row.issue_number = watch.watched, watch.issue_number
        row.last_error, row.last_error_at = watch.error, optional_timestamp(watch.error_at)
        row.state, row.title = row.state or watch.state, row.title or watch.title
        # A poll that finds nothing new writes no event.
        polled_at = optional_timestamp(watch.polled_at)
        if polled_at is not None and polled_at > (row.last_polled_at or ""):
            row.last_polled_at = polled_at
        size += len(msgspec.json.encode((watch.error, watch.title)))
    return row, size + _ROW_BYTES
