"""Reading the portfolio queue: one item, a page, or the totals."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, field

from minerctl import refs
from minerd.host.clock import milliseconds_sql, optional_timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import leases, names
from minerd.stores.claims.claims import Issue
from minerd.stores.leases import Lease
from minerd.stores.paging import MOST_REPOSITORIES, take_page
from minerd.stores.queue.lanes_schema import IS_PR
from minerd.stores.queue.queue_schema import IS_RUNNING
from minerd.stores.records import Record

Status = Literal["queued", "in_progress", "done", "parked", "delayed", "held"]
"""The last three are queued too."""
HeldBecause = Literal["unlabelled", "assigned", "blocked", "has_pr"]
STATUSES = ("queued", "in_progress", "done")
Position = tuple[float, str, Annotated[int, Meta(ge=0, le=2**63 - 1)]]
"""An item's priority, enqueued_at and rowid."""


class Key(NamedTuple):
    repo: str
    url: str
    identifier: str

    def __str__(self) -> str:
        return f"{self.repo} {self.identifier}"


class Entry(Record):
    api_base_url: str
    repo_full_name: str
    identifier: str
    priority: float
    status: str
    enqueued_at: str
    owner: str | None
    token: int | None
    expires_at: str | None
    pid: int | None
    attempts: int
    not_before: str | None
    parked: bool
    note: str | None
    since: str | None
    title: str | None
    held_because: HeldBecause | None


def plain_number(value: Any) -> Any:
    """3 rather than 3.0, as loopover-miner prints a priority."""
    return (
        int(value) if isinstance(value, float) and value.is_integer() and value < 2**53 else value
    )


def issue_of(repo: object, url: object, identifier: object) -> Issue | None:
    if not (isinstance(repo, str) and isinstance(url, str) and isinstance(identifier, str)):
        return None
    number = refs.number_in(identifier, "issue:")
    return None if number is None else Issue(repo.removesuffix(".git"), url.rstrip("/"), number)


def key_of(issue: Issue) -> Key:
    return Key(issue.repo, issue.url, f"issue:{issue.number}")


class Item(NamedTuple):
    """A row, with its place in the line (unless it is done, or a `pr:N` row) and its lease."""

    rowid: int
    url: str
    repo: str
    identifier: str
    priority: float
    status: str
    enqueued_at: str
    attempts: int
    failures: int
    line_id: int | None = None
    not_before: int | None = None
    parked: int | None = None
    note: str | None = None
    stops: int | None = None
    claimant: str | None = None
    title: str | None = None
    held_because: HeldBecause | None = None
    ahead: int | None = None
    lease: Lease | None = None

    @property
    def key(self) -> Key:
        return Key(self.repo, self.url, self.identifier)

    def record(self) -> Entry:
        return Entry(
            self.url,
            self.repo,
            self.identifier,
            plain_number(self.priority),
            self.status,
            self.enqueued_at,
            *leases.shown(self.lease),
            self.attempts,
            optional_timestamp(self.not_before),
            bool(self.parked),
            self.note if self.parked else None,
            optional_timestamp(self.lease.since if self.lease else None),
            self.title,
            None if self.status == "done" else self.held_because,
        )

    @property
    def rank(self) -> tuple[float, str, int]:
        priority = self.priority if isinstance(self.priority, int | float) else 0
        return -math.inf if self.ahead else -priority, str(self.enqueued_at), self.rowid

    @property
    def issue(self) -> Issue | None:
        return issue_of(self.repo, self.url, self.identifier)


ORDER = "ORDER BY priority DESC, enqueued_at, q.rowid"
KEY = "(repo_full_name, identifier, api_base_url)"
_COLUMNS = f"""q.rowid, api_base_url, repo_full_name, identifier, priority, status, enqueued_at,
    CAST(attempts_count AS INTEGER), CAST(consecutive_failures AS INTEGER), line_id, not_before,
    parked, note, stops, claimant, title, held_because, ahead, {leases.COLUMNS}"""
_SIDES = f"LEFT JOIN minerd_issue_states USING {KEY} LEFT JOIN minerd_leases USING {KEY}"


def _rows(tx: Tx, condition: str, values: tuple[object, ...], index: str = "") -> Iterator[Any]:
    # The index is named because SQLite, without statistics, would often pick another.
    sql = f"""SELECT {_COLUMNS}
        FROM miner_portfolio_queue q {f"INDEXED BY minerd_queue_{index}" if index else ""}
        LEFT JOIN minerd_line USING {KEY} {_SIDES} WHERE {condition}"""
    return tx.execute(sql, values)


def _item(row: tuple[Any, ...]) -> Item:
    return Item._make((*row[:18], leases.from_columns(row[18:])))


def select(tx: Tx, condition: str, *values: object, index: str = "") -> Iterator[Item]:
    return map(_item, _rows(tx, condition, values, index))


def in_line(tx: Tx, condition: str, *values: object) -> Iterator[Item]:
    """Unfinished items, found through the line, which is `l`."""
    sql = f"""SELECT {_COLUMNS} FROM minerd_line l
        CROSS JOIN miner_portfolio_queue q USING {KEY} {_SIDES} WHERE {condition}"""
    return map(_item, tx.execute(sql, values))


def in_either_spelling(query: str) -> str:
    """For a query that ends in WHERE. It is quicker than an IN, which needs a temporary table."""
    same = f"{query} repo_full_name COLLATE NOCASE = {{}} AND {names.SAME_URL} AND identifier = ?3"
    return f"""{same.format("?1")} UNION ALL {same.format("?1 || '.git'")}"""


BY_ITEM = "miner_portfolio_queue q INDEXED BY minerd_queue_by_item"
_FIND = in_either_spelling(
    f"SELECT {_COLUMNS} FROM {BY_ITEM} LEFT JOIN minerd_line USING {KEY} {_SIDES} WHERE"
)


def find(tx: Tx, key: Key) -> Item | None:
    """Of twin spellings, the one that is most alive."""
    found = [_item(row) for row in tx.execute(_FIND, key)]
    if len(found) > 1:
        order = {"in_progress": 0, "queued": 1}
        found.sort(key=lambda item: (order.get(item.status, 2), item.rowid))
    return found[0] if found else None


def by_token(tx: Tx, token: int) -> Item | None:
    row = "SELECT repo_full_name, identifier, api_base_url FROM minerd_leases WHERE token = ?"
    return next(select(tx, f"{KEY} = ({row}) AND status = 'in_progress'", token), None)


_OWNED = in_either_spelling(
    f"SELECT 1 FROM {BY_ITEM} CROSS JOIN minerd_leases USING {KEY} WHERE owner IS NOT NULL AND"
)
_LOST = in_either_spelling("SELECT 1 FROM minerd_ended WHERE NOT given_up AND")
_ENDED = in_either_spelling("SELECT 1 FROM minerd_ended WHERE")
WORKED_ON = f"SELECT EXISTS ({_LOST}) OR ?3 GLOB 'issue:*' AND EXISTS ({_OWNED})"


def is_worked_on(tx: Tx, key: Key) -> bool:
    """Whether an owner holds a twin of it, or a command that lost it has not yet gone."""
    return bool(tx.value(WORKED_ON, names.folded(key.repo), key.url.rstrip("/"), key.identifier))


def has_command(tx: Tx, key: Key) -> bool:
    """Whether a supervised command whose lease has ended, in any way, may still be running."""
    return tx.value(_ENDED, *key) is not None


def running(tx: Tx, where: names.Filter | None = None) -> Iterator[Item]:
    where = where or names.Filter()
    return select(tx, f"{IS_RUNNING} AND {where.sql}", *where.values, index="running")


def page(
    tx: Tx, where: names.Filter, status: Status | None, after: Position | None, limit: int
) -> tuple[list[Entry], Position | None]:
    """Entries in queue order, and where to go on if there are more."""
    where.add("status = ?" if status in STATUSES else "lane = ?", status)
    # The order runs two ways, so "after" takes three ranges of the index, not one.
    ranges: list[tuple[str, tuple[object, ...]]] = [("1", ())]
    if after is not None:
        ranges = [
            ("priority = ? AND enqueued_at = ? AND q.rowid > ?", after),
            ("priority = ? AND enqueued_at > ?", after[:2]),
            ("priority < ?", after[:1]),
        ]
    found = (
        row
        for within, bounds in ranges
        for row in _rows(
            tx, f"{within} AND {where.sql} {ORDER}", (*bounds, *where.values), "in_order"
        )
    )
    rows, more = take_page(found, limit, 3, 12, 15)
    items = [_item(row) for row in rows]
    last = items[-1] if more else None
    return [item.record() for item in items], last and (last.priority, last.enqueued_at, last.rowid)


def oldest_lease_start(tx: Tx) -> int | None:
    oldest: int | None = tx.value(
        f"""SELECT min(coalesce(since, {milliseconds_sql("leased_at")}))
        FROM miner_portfolio_queue LEFT JOIN minerd_leases USING {KEY}
        WHERE status = 'in_progress'"""
    )
    return oldest


class _Totals(Record, kw_only=True):
    total: int = 0
    by_status: dict[str, int] = field(default_factory=lambda: dict.fromkeys(STATUSES, 0))
    parked: int = 0
    delayed: int = 0
    held: int = 0
    pr_rows: int = 0
    """These four are among the queued."""


class RepoTotals(_Totals, kw_only=True):
    api_base_url: str
    repo_full_name: str


class Dashboard(_Totals, kw_only=True):
    repos: list[RepoTotals] = field(default_factory=list)
    oldest_queued_age_ms: int | None = None
    more: bool = False
    """Whether the totals include repositories that are not listed."""


def dashboard(tx: Tx, now: int) -> Dashboard:
    counts = ", ".join(f"sum(status = '{status}')" for status in STATUSES)
    oldest = milliseconds_sql("min(enqueued_at) FILTER (WHERE status = 'queued')")
    place = f"{names.folded_repo_sql('repo_full_name')}, lower(rtrim(api_base_url, '/'))"
    sql = f"""SELECT {place}, CAST(api_base_url AS TEXT), CAST(repo_full_name AS TEXT), {oldest},
            sum(status = 'queued' AND {IS_PR}), {counts}
        FROM miner_portfolio_queue GROUP BY api_base_url, repo_full_name"""
    repos: dict[tuple[str, str], RepoTotals] = {}
    result = Dashboard()
    totals: _Totals
    for folded, host, url, name, since, pr_count, *amounts in tx.execute(sql):
        repo = repos.get((folded, host)) or RepoTotals(api_base_url=url, repo_full_name=name)
        if len(repos) < MOST_REPOSITORIES:
            repos[folded, host] = repo
        result.more = result.more or (folded, host) not in repos
        for totals in (repo, result):
            totals.total += sum(amounts)
            totals.pr_rows += pr_count
            for status, amount in zip(STATUSES, amounts, strict=True):
                totals.by_status[status] += amount
        if since is not None:
            result.oldest_queued_age_ms = max(result.oldest_queued_age_ms or 0, now - since)
    sql = "SELECT repo, host, lane, size FROM minerd_lanes WHERE tier < 0"
    for folded, host, lane, size in tx.execute(sql):
        for totals in (repos.get((folded, host), _Totals()), result):
            setattr(totals, lane, getattr(totals, lane) + size)
    result.repos = [repos[key] for key in sorted(repos)]
    return result
