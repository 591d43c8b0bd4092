"""Launches: the attempts that `minerd work` has made, each under the token of its lease.

The event ledger has the history of every attempt, but retention deletes it. What bounds a fleet's
spending, and which session an agent resumes, must outlast that, so it is kept here.
"""

from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, structs

from minerd.host.clock import DAY_MS
from minerd.sqlite.connection import Tx
from minerd.stores import names
from minerd.stores.queue.launches_schema import HAS_USAGE
from minerd.stores.queue.queue_items import Item, Key
from minerd.stores.records import Record

KEPT_MS = 90 * DAY_MS
QUICK_FAILURE_MS = 5 * 60_000
"""A probe that fails this soon has met the outage, so it does not count against its issue."""
_OF_ITEM = "repo_full_name = ?1 AND api_base_url = ?2 AND identifier = ?3"
_USAGE = "input_tokens, cached_tokens, output_tokens, cost_usd"

Tokens = Annotated[int, Meta(ge=0, le=10**12)]


class Usage(Record):
    """A figure is None where the agent did not report it. Cached tokens are not also input."""

    input_tokens: Tokens | None = None
    cached_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cost_usd: Annotated[float, Meta(ge=0, le=10**12)] | None = None

    def cost(self) -> float:
        return self.cost_usd or 0

    def tokens(self) -> int:
        """The tokens that count towards a budget."""
        return (self.input_tokens or 0) + (self.output_tokens or 0)


class LaunchRequest(NamedTuple):
    """What a fleet says of the attempt that it is about to launch, and the bounds that it sets."""

    agent: str | None
    is_probe: bool
    rest: int
    """The first wait of the fleet's rests, in milliseconds."""
    max_launches: int
    max_cost_usd: float | None
    max_tokens: int | None
    max_without_pr: int | None


class Launch(NamedTuple):
    token: int
    started_at: int
    ended_at: int | None
    result: str | None
    is_probe: bool
    rest: int
    max_launches: int
    is_resumed: bool
    owes_fault: bool
    key: Key


class Details(NamedTuple):
    """What the supervisor has reported of an attempt."""

    summary: str | None = None
    workspace: str | None = None
    session_id: str | None = None
    usage: Usage | None = None


class Session(Record):
    """An agent's latest session on an item."""

    id: str
    usage: Usage
    """The sum over all its attempts, which some agents include when they report again."""
    failed: bool
    """Whether its last attempt failed, and no person has requeued the item since."""


def _folded(key: Key) -> Key:
    return Key(names.folded(key.repo), key.url.rstrip("/"), key.identifier)


def _select(tx: Tx, clauses: str, *values: object) -> Iterator[Launch]:
    columns = ", ".join(Launch._fields[:-1])
    sql = f"SELECT repo_full_name, api_base_url, identifier, {columns} FROM minerd_launches"
    for repo, url, identifier, *fields in tx.execute(f"{sql} {clauses}", values):
        yield Launch._make((*fields, Key(repo, url, identifier)))


def get(tx: Tx, key: Key, token: int) -> Launch | None:
    return next(_select(tx, f"WHERE {_OF_ITEM} AND token = ?4", *_folded(key), token), None)


def of_lease(tx: Tx, item: Item) -> Launch | None:
    """The launch that holds this item, if a fleet took it."""
    return get(tx, item.key, item.lease.token) if item.lease and item.lease.supervised else None


def begin(tx: Tx, item: Item, request: LaunchRequest, log: str, is_first: bool) -> None:
    assert item.lease is not None
    tx.execute("DELETE FROM minerd_launches WHERE started_at < ?", (tx.now - KEPT_MS,))
    asked = (request.agent, request.is_probe, request.rest, request.max_launches)
    tx.execute(
        """INSERT OR REPLACE INTO minerd_launches (token, repo_full_name, api_base_url, identifier,
            log, started_at, agent, is_probe, rest, max_launches, is_first)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        (item.lease.token, *_folded(item.key), log, tx.now, *asked, is_first),
    )


def end(
    tx: Tx, launch: Launch, result: str, *, is_excused: bool = False, owes_fault: bool = False
) -> None:
    tx.execute(
        """UPDATE minerd_launches SET ended_at = ?, result = ?, is_excused = ?, owes_fault = ?
        WHERE token = ?""",
        (tx.now, result, is_excused, owes_fault, launch.token),
    )


def settle_fault(tx: Tx, launch: Launch) -> None:
    sql = "UPDATE minerd_launches SET owes_fault = 0, is_excused = 0 WHERE token = ?"
    tx.execute(sql, (launch.token,))


def add_details(tx: Tx, launch: Launch, details: Details) -> None:
    """Store the details that are given, and keep the others as they are."""
    given = {**details._asdict(), **structs.asdict(details.usage or Usage()), "usage": None}
    if given := {column: value for column, value in given.items() if value is not None}:
        assignments = "".join(f"{column} = :{column}, " for column in given)
        tx.execute(
            f"UPDATE minerd_launches SET {assignments} reported_at = :now WHERE token = :token",
            {**given, "now": tx.now, "token": launch.token},
        )


def details_by_log(tx: Tx, key: Key) -> dict[str, Details]:
    """An item's details by the name of each attempt's log, which its event has too."""

    def details(summary: str, workspace: str, session_id: str, *figures: Any) -> Details:
        usage = Usage(*figures)
        return Details(summary, workspace, session_id, None if usage == Usage() else usage)

    sql = f"SELECT log, summary, workspace, session_id, {_USAGE} FROM minerd_launches"
    rows = tx.execute(f"{sql} WHERE {_OF_ITEM}", _folded(key))
    return {log: details(*columns) for log, *columns in rows}


def last_summary(tx: Tx, key: Key) -> str | None:
    """The last words of the item's latest launch, if it had any."""
    sql = f"SELECT summary FROM minerd_launches WHERE {_OF_ITEM} ORDER BY token DESC LIMIT 1"
    summary: str | None = tx.value(sql, *_folded(key))
    return summary


def last_session(tx: Tx, key: Key, agent: str | None) -> Session | None:
    latest = tx.execute(
        f"""SELECT session_id, result IN ('failed', 'timed_out') AND NOT (is_cleared OR is_excused)
        FROM minerd_launches WHERE {_OF_ITEM} AND agent = ?4 AND session_id IS NOT NULL
        ORDER BY token DESC LIMIT 1""",
        (*_folded(key), agent),
    ).fetchone()
    if latest is None:
        return None
    session_id, failed = latest
    sums = ", ".join(f"sum({column})" for column in Usage.__struct_fields__)
    sql = f"SELECT {sums} FROM minerd_launches WHERE {_OF_ITEM} AND session_id = ?4"
    usage = Usage(*tx.execute(sql, (*_folded(key), session_id)).fetchone())
    return Session(session_id, usage, bool(failed))


def count_today(tx: Tx, key: Key) -> int:
    """How many launches of the last 24 hours count against this item."""
    met_outage = f"""is_probe AND result IN ('failed', 'timed_out', 'later')
        AND ended_at - started_at < {QUICK_FAILURE_MS}"""
    sql = f"""SELECT count(*) FROM minerd_launches
        WHERE {_OF_ITEM} AND +started_at > ?4 AND NOT is_cleared AND ({met_outage}) IS NOT 1"""
    return int(tx.value(sql, *_folded(key), tx.now - DAY_MS))


def clear_count(tx: Tx, key: Key) -> None:
    sql = f"UPDATE minerd_launches SET is_cleared = 1 WHERE {_OF_ITEM} AND NOT is_cleared"
    tx.execute(sql, _folded(key))


def was_ever_done(tx: Tx, key: Key) -> bool:
    sql = f"SELECT 1 FROM minerd_launches WHERE {_OF_ITEM} AND result = 'done'"
    return tx.value(sql, *_folded(key)) is not None


def usage_today(tx: Tx) -> list[tuple[int, Usage]]:
    """What each launch of the last 24 hours used, and when it said so. The latest comes first."""
    sql = f"""SELECT reported_at, {_USAGE} FROM minerd_launches
        WHERE {HAS_USAGE} AND reported_at > ? ORDER BY reported_at DESC"""
    return [(at, Usage(*figures)) for at, *figures in tx.execute(sql, (tx.now - DAY_MS,))]


def first_attempts(tx: Tx, repo: str | None, *, only_done: bool, limit: int) -> list[Launch]:
    """The latest launches that began a tracked issue, latest first."""
    where = names.Filter(repo).add("result = ?", "done" if only_done else None)
    clauses = f"""INDEXED BY minerd_launches_first WHERE is_first AND {where.sql}
        ORDER BY token DESC LIMIT ?"""
    return list(_select(tx, clauses, *where.values, limit))


def running(tx: Tx) -> list[tuple[int, str, str]]:
    """The token, the owner and the log's name of each launch that holds its lease."""
    sql = """SELECT token, owner, log FROM minerd_leases
        CROSS JOIN minerd_launches USING (token) WHERE owner IS NOT NULL"""
    return tx.execute(sql).fetchall()


def resume(tx: Tx, repo: str | None) -> None:
    """End the waits that a rest has put on the launches' items, and on new issues."""
    where = names.Filter(repo and names.folded(repo))
    sql = f"UPDATE minerd_launches SET is_resumed = 1 WHERE is_first AND {where.sql}"
    tx.execute(f"{sql} AND NOT is_resumed", where.values)
    latest_is_excused = """SELECT is_excused FROM minerd_launches l
        WHERE l.repo_full_name = p.repo AND l.api_base_url = rtrim(p.api_base_url, '/')
            AND l.identifier = p.identifier ORDER BY token DESC LIMIT 1"""
    tx.execute(
        f"""UPDATE minerd_pending AS p SET not_before = NULL
        WHERE not_before IS NOT NULL AND {where.sql} AND ({latest_is_excused})""",
        where.values,
    )


def follow_clock_jump(tx: Tx) -> None:
    """Move the launches with the wall clock, so that setting it frees no budget."""
    shifts = ", ".join(
        f"{time} = {time} + ?1" for time in ("started_at", "ended_at", "reported_at")
    )
    tx.execute(f"UPDATE minerd_launches SET {shifts}", (tx.clock_jump,))
