"""Reading the portfolio queue: one item, a page, or the totals."""

from collections.abc import Iterator
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, field

from minerctl import refs
from minerd.host.clock import milliseconds_sql, optional_timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import leases, names
from minerd.stores.claims.claims import Issue
from minerd.stores.leases import Lease
from minerd.stores.paging import MOST_REPOSITORIES, take_page
from minerd.stores.queue.pending_schema import IS_PR
from minerd.stores.queue.queue_schema import IS_RUNNING
from minerd.stores.records import Record

Status = Literal["queued", "in_progress", "done", "parked", "delayed", "held"]
"""What a listing can filter by. Parked, delayed and held items are stored as queued."""
HeldBecause = Literal["unlabelled", "assigned", "edited", "blocked", "has_pr"]
STATUSES = ("queued", "in_progress", "done")


class Cursor(NamedTuple):
    """The place of a page's last item in the order of the queue."""

    priority: float | None
    """It is None for a follow-up, which goes ahead of every priority."""
    enqueued_at: str
    rowid: Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Key(NamedTuple):
    repo: str
    url: str
    identifier: str

    def __str__(self) -> str:
        return f"{self.repo} {self.identifier}"

    def folded(self) -> "Key":
        """The one spelling that all of an item's twins share."""
        return Key(names.folded(self.repo), self.url.rstrip("/").lower(), self.identifier)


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
    """Give 3 rather than 3.0, which is how loopover-miner prints a priority."""
    return (
        int(value) if isinstance(value, float) and value.is_integer() and value < 2**53 else value
    )


def issue_of(repo: object, url: object, identifier: object) -> Issue | None:
    """The issue that a stored key names, if any. Another program may have stored any type."""
    if not (isinstance(repo, str) and isinstance(url, str) and isinstance(identifier, str)):
        return None
    number = refs.number_in(identifier, "issue:")
    return None if number is None else Issue(repo.removesuffix(".git"), url.rstrip("/"), number)


def key_of(issue: Issue) -> Key:
    return Key(issue.repo, issue.url, f"issue:{issue.number}")


class Item(NamedTuple):
    """A stored item, with its lease.

    The fields from `pending_id` to `rank` come from `minerd_pending`. They are None for a done item
    and for a `pr:N` row.
    """

    rowid: int
    url: str
    repo: str
    identifier: str
    priority: float
    status: str
    enqueued_at: str
    attempts: int
    failures: int
    pending_id: int | None = None
    not_before: int | None = None
    parked: int | None = None
    note: str | None = None
    stops: int | None = None
    claimed: int | None = None
    claimant: str | None = None
    ahead: int | None = None
    rank: float | None = None
    title: str | None = None
    held_because: HeldBecause | None = None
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
            *leases.holder(self.lease),
            self.attempts,
            optional_timestamp(self.not_before),
            bool(self.parked),
            self.note if self.parked else None,
            optional_timestamp(self.lease.since if self.lease else None),
            self.title,
            None if self.status == "done" else self.held_because,
        )

    @property
    def order(self) -> tuple[float, str, int]:
        """The key by which pending items are served, lowest first."""
        return self.rank or 0, str(self.enqueued_at), self.rowid

    @property
    def issue(self) -> Issue | None:
        return issue_of(self.repo, self.url, self.identifier)


KEY = "(repo_full_name, identifier, api_base_url)"
_COLUMNS = f"""q.rowid, api_base_url, repo_full_name, identifier, priority, status, enqueued_at,
    CAST(attempts_count AS INTEGER), CAST(consecutive_failures AS INTEGER), pending_id, not_before,
    parked, note, stops, claimed, claimant, ahead, rank, title, held_because, {leases.COLUMNS}"""
_OWN_COLUMNS = len(Item._fields) - 1
_SIDE_TABLES = f"LEFT JOIN minerd_issue_states USING {KEY} LEFT JOIN minerd_leases USING {KEY}"


def _select_sql(index: str | None) -> str:
    # The index is named because SQLite, which has no statistics here, would often pick another.
    indexed_by = f"INDEXED BY minerd_queue_{index}" if index else ""
    return f"""SELECT {_COLUMNS} FROM miner_portfolio_queue q {indexed_by}
        LEFT JOIN minerd_pending USING {KEY} {_SIDE_TABLES} WHERE"""


def _item(columns: tuple[Any, ...]) -> Item:
    return Item._make((*columns[:_OWN_COLUMNS], leases.from_columns(columns[_OWN_COLUMNS:])))


def select(tx: Tx, condition: str, *values: object, index: str | None = None) -> Iterator[Item]:
    return map(_item, tx.execute(f"{_select_sql(index)} {condition}", values))


def select_pending(tx: Tx, condition: str, *values: object) -> list[Item]:
    """Like `select`, but SQLite starts from `minerd_pending` and its indexes."""
    sql = f"""SELECT {_COLUMNS} FROM minerd_pending
        CROSS JOIN miner_portfolio_queue q USING {KEY} {_SIDE_TABLES} WHERE {condition}"""
    return list(map(_item, tx.execute(sql, values)))


_FIND = names.in_any_spelling(_select_sql("by_item"))
_STATUS_ORDER = {"in_progress": 0, "queued": 1}


def find(tx: Tx, key: Key) -> Item | None:
    """If the item has twins, one in progress comes first, and then one that is queued."""
    found = map(_item, tx.execute(_FIND, key))
    return min(
        found, key=lambda item: (_STATUS_ORDER.get(item.status, 2), item.rowid), default=None
    )


def by_token(tx: Tx, token: int) -> Item | None:
    row = "SELECT repo_full_name, identifier, api_base_url FROM minerd_leases WHERE token = ?"
    return next(select(tx, f"{KEY} = ({row}) AND status = 'in_progress'", token), None)


_OWNED_TWIN = names.in_any_spelling(
    f"""SELECT 1 FROM miner_portfolio_queue INDEXED BY minerd_queue_by_item
    CROSS JOIN minerd_leases USING {KEY} WHERE owner IS NOT NULL AND"""
)
_BLOCKING_COMMAND = names.in_any_spelling("SELECT 1 FROM minerd_ended WHERE blocks_item AND")
_ANY_COMMAND = names.in_any_spelling("SELECT 1 FROM minerd_ended WHERE")
_WITHHELD = """SELECT 1 FROM minerd_followed
    WHERE repo_full_name = ?1 AND issue_number = CAST(substr(?3, 7) AS INTEGER)
        AND api_base_url = ?2 COLLATE NOCASE AND is_withheld"""
_WORKED_ON = f"""SELECT EXISTS ({_BLOCKING_COMMAND})
    OR ?3 GLOB 'issue:*' AND (EXISTS ({_OWNED_TWIN}) OR EXISTS ({_WITHHELD}))"""


def is_worked_on(tx: Tx, key: Key) -> bool:
    """Whether an owner holds a twin of this queued item, or a command that lost it still runs.

    An item that tracking withholds counts too.
    """
    return bool(tx.value(_WORKED_ON, names.folded(key.repo), key.url.rstrip("/"), key.identifier))


def has_command(tx: Tx, key: Key) -> bool:
    """Whether a supervised command whose lease has ended, in any way, may still be running."""
    return tx.value(_ANY_COMMAND, *key) is not None


def running(tx: Tx, where: names.Filter | None = None) -> Iterator[Item]:
    where = where or names.Filter()
    return select(tx, f"{IS_RUNNING} AND {where.sql}", *where.values, index="running")


def idle(tx: Tx, where: names.Filter, after: int, limit: int) -> list[Item]:
    """A page of the items that are not in progress, in the order of their rowids."""
    condition = f"status <> 'in_progress' AND {where.sql} AND q.rowid > ? ORDER BY q.rowid LIMIT ?"
    return list(select(tx, condition, *where.values, after, limit))


def _follow_ups(tx: Tx, where: names.Filter, after: Cursor | None, limit: int) -> list[Item]:
    if after is not None and after.priority is not None:
        return []
    start = (after.enqueued_at, after.rowid) if after else ("", -1)
    condition = f"""ahead AND (queued_at, position) > (?, ?) AND {where.sql}
        ORDER BY queued_at, position LIMIT ?"""
    return select_pending(tx, condition, *start, *where.values, limit)


def _by_priority(tx: Tx, where: names.Filter, after: Cursor | None) -> Iterator[Item]:
    # Priority falls while time rises, so "after the cursor" is three ranges of the index.
    ranges: list[tuple[str, tuple[object, ...]]] = [("1", ())]
    if after is not None and after.priority is not None:
        ranges = [
            ("priority = ? AND enqueued_at = ? AND q.rowid > ?", after),
            ("priority = ? AND enqueued_at > ?", (after.priority, after.enqueued_at)),
            ("priority < ?", (after.priority,)),
        ]
    for within, bounds in ranges:
        condition = f"""{within} AND {where.sql} AND ahead IS NOT 1
            ORDER BY priority DESC, enqueued_at, q.rowid"""
        yield from select(tx, condition, *bounds, *where.values, index="in_order")


def page(
    tx: Tx, where: names.Filter, status: Status | None, after: Cursor | None, limit: int
) -> tuple[list[Entry], Cursor | None]:
    """Entries in the order in which they are served, and a cursor if there are more."""
    where.add("status = ?" if status in STATUSES else "state = ?", status)
    found = chain(_follow_ups(tx, where, after, limit + 1), _by_priority(tx, where, after))
    items, more = take_page(found, limit, attrgetter("identifier", "note", "title"))
    entries = [item.record() for item in items]
    if not more:
        return entries, None
    last = items[-1]
    return entries, Cursor(None if last.ahead else last.priority, last.enqueued_at, last.rowid)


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
    """The parked, delayed, held and `pr:N` rows are also counted as queued."""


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
    sql = f"""SELECT {names.folded_repo_sql("repo_full_name")}, lower(rtrim(api_base_url, '/')),
            CAST(api_base_url AS TEXT), CAST(repo_full_name AS TEXT), {oldest},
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
    sql = """SELECT repo, host, state, size FROM minerd_counts
        WHERE state IN ('parked', 'delayed', 'held')"""
    for folded, host, state, size in tx.execute(sql):
        for totals in (repos.get((folded, host), _Totals()), result):
            setattr(totals, state, getattr(totals, state) + size)
    result.repos = [repos[key] for key in sorted(repos)]
    return result
