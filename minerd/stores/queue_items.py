"""Reading the portfolio queue: one item, a page, or the totals."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from minerctl import refs
from minerd.host.clock import milliseconds_sql, optional_timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import leases, names
from minerd.stores.claims import Issue
from minerd.stores.leases import Lease
from minerd.stores.paging import take_page
from minerd.stores.queue_schema import IS_PR, IS_READY, IS_RUNNING
from minerd.stores.records import Record

Status = Literal["queued", "in_progress", "done"]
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


def plain_number(value: Any) -> Any:
    """3 rather than 3.0, as loopover-miner prints a priority."""
    return (
        int(value) if isinstance(value, float) and value.is_integer() and value < 2**53 else value
    )


class Item(NamedTuple):
    """A row, with its hold and its lease."""

    rowid: int
    url: str
    repo: str
    identifier: str
    priority: float
    status: str
    enqueued_at: str
    attempts: int
    failures: int
    not_before: int | None
    parked: int | None
    lease: Lease | None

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
        )

    @property
    def rank(self) -> tuple[float, str, int]:
        priority = self.priority if isinstance(self.priority, int | float) else float("inf")
        return -priority, str(self.enqueued_at), self.rowid

    @property
    def issue(self) -> Issue | None:
        number = refs.number_in(self.identifier, "issue:")
        if number is None:
            return None
        return Issue(self.repo.removesuffix(".git"), self.url.rstrip("/"), number)


ORDER = "ORDER BY priority DESC, enqueued_at, q.rowid"
_KEY = "(repo_full_name, identifier, api_base_url)"


def _rows(tx: Tx, condition: str, values: tuple[object, ...], index: str = "") -> Iterator[Any]:
    # The index is named because SQLite, without statistics, would often pick another.
    sql = f"""SELECT q.rowid, api_base_url, repo_full_name, identifier, priority, status,
            enqueued_at, attempts_count, consecutive_failures, not_before, parked, {leases.COLUMNS}
        FROM miner_portfolio_queue q {f"INDEXED BY minerd_queue_{index}" if index else ""}
        LEFT JOIN minerd_holds USING {_KEY} LEFT JOIN minerd_leases USING {_KEY}
        WHERE {condition}"""
    return tx.execute(sql, values)


def _item(row: tuple[Any, ...]) -> Item:
    return Item._make((*row[:11], None if row[11] is None else Lease._make(row[11:])))


def select(tx: Tx, condition: str, *values: object, index: str = "") -> Iterator[Item]:
    return map(_item, _rows(tx, condition, values, index))


def find(tx: Tx, key: Key) -> Item | None:
    """Of twin spellings, the one that is most alive."""
    found = select(tx, f"{names.SAME_PLACE} AND identifier = ?3", *key)
    order = {"in_progress": 0, "queued": 1}
    return min(found, key=lambda item: (order.get(item.status, 2), item.rowid), default=None)


def by_token(tx: Tx, token: int) -> Item | None:
    return next(select(tx, "token = ? AND status = 'in_progress'", token), None)


def running(tx: Tx, where: names.Filter | None = None) -> Iterator[Item]:
    where = where or names.Filter()
    return select(tx, f"{IS_RUNNING} AND {where.sql}", *where.values, index="running")


def ready(tx: Tx, repo: str | None, url: str | None) -> Iterator[Item]:
    """Queued work that is neither delayed nor parked, best first."""
    where = names.Filter(repo, url)
    condition = f"{IS_READY} AND {where.sql} AND parked IS NULL {ORDER}"
    return select(tx, condition, *where.values, index="ready_by_repo" if repo else "ready")


def page(
    tx: Tx, where: names.Filter, after: Position | None, limit: int
) -> tuple[list[Entry], Position | None]:
    """Entries in queue order, and where to go on if there are more."""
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
    rows, more = take_page(found, limit, 3)
    items = [_item(row) for row in rows]
    last = items[-1] if more else None
    return [item.record() for item in items], last and (last.priority, last.enqueued_at, last.rowid)


def pr_rows(tx: Tx, repo: str | None) -> list[tuple[str, int, str, float]]:
    """The repository, number, status and priority of each `pr:N` row."""
    where = names.Filter(repo)
    sql = f"""SELECT repo_full_name, identifier, status, priority
        FROM miner_portfolio_queue INDEXED BY minerd_queue_prs WHERE {IS_PR} AND {where.sql}"""
    return [
        (name, number, status, plain_number(priority))
        for name, identifier, status, priority in tx.execute(sql, where.values)
        if (number := refs.number_in(identifier, "pr:"))
    ]


def count(tx: Tx, condition: str, index: str, where: names.Filter) -> int:
    table = f"miner_portfolio_queue INDEXED BY minerd_queue_{index}"
    return int(
        tx.value(f"SELECT count(*) FROM {table} WHERE {condition} AND {where.sql}", *where.values)
    )


def count_holds(tx: Tx, where: names.Filter) -> tuple[int, int]:
    """How many items are delayed, and how many parked."""
    sql = f"SELECT count(not_before), coalesce(sum(parked), 0) FROM minerd_holds WHERE {where.sql}"
    delayed, parked = tx.execute(sql, where.values).fetchone()
    return delayed, parked


def next_release(tx: Tx) -> int | None:
    """When the first delay runs out."""
    soonest: int | None = tx.value("SELECT min(not_before) FROM minerd_holds")
    return soonest


def oldest_lease_start(tx: Tx) -> int | None:
    oldest: int | None = tx.value(
        f"""SELECT min(coalesce(since, {milliseconds_sql("leased_at")}))
        FROM miner_portfolio_queue LEFT JOIN minerd_leases USING {_KEY}
        WHERE status = 'in_progress'"""
    )
    return oldest


class RepoTotals(Record):
    api_base_url: str
    repo_full_name: str
    by_status: dict[str, int]
    total: int


class Dashboard(Record):
    total: int
    by_status: dict[str, int]
    repos: list[RepoTotals]
    oldest_queued_age_ms: int | None


def dashboard(tx: Tx, now: int) -> Dashboard:
    counts = ", ".join(f"sum(status = '{status}')" for status in STATUSES)
    oldest = milliseconds_sql("min(enqueued_at) FILTER (WHERE status = 'queued')")
    sql = f"""SELECT api_base_url, repo_full_name, {oldest}, {counts}
        FROM miner_portfolio_queue GROUP BY 1, 2"""
    repos: dict[tuple[str, str], RepoTotals] = {}
    result = Dashboard(0, dict.fromkeys(STATUSES, 0), [], None)
    for url, name, since, *amounts in tx.execute(sql):
        blank = RepoTotals(url, name, dict.fromkeys(STATUSES, 0), 0)
        repo = repos.setdefault((name.lower(), url.lower().rstrip("/")), blank)
        for status, amount in zip(STATUSES, amounts, strict=True):
            repo.by_status[status] += amount
            result.by_status[status] += amount
        repo.total += sum(amounts)
        result.total += sum(amounts)
        if since is not None:
            result.oldest_queued_age_ms = max(result.oldest_queued_age_ms or 0, now - since)
    result.repos = [repos[key] for key in sorted(repos)]
    return result
