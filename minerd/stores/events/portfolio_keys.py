"""Which pull requests are in the portfolio, in key order, without reading their verdicts."""

from typing import NamedTuple

from minerctl import refs
from minerd.sqlite.connection import Tx
from minerd.stores import names
from minerd.stores.events.watches import IS_WATCHED, Pr
from minerd.stores.queue.pending_schema import IS_PR

_QUEUED = f"""(SELECT repo_full_name, CAST(substr(identifier, 4) AS INTEGER) AS pr_number,
        status, priority
    FROM miner_portfolio_queue INDEXED BY minerd_queue_prs
    WHERE {IS_PR} AND identifier NOT GLOB 'pr:0*' AND pr_number <= {refs.MAX_NUMBER})"""
_REPO = "repo_full_name COLLATE NOCASE"


class QueueRow(NamedTuple):
    status: str
    priority: float


def _keys(tx: Tx, source: str, repo: str | None, after: Pr | None, limit: int | None) -> list[Pr]:
    where = names.Filter(repo)
    sql = f"""SELECT repo_full_name, pr_number FROM {source}
        WHERE {where.sql} AND {_REPO} >= ? AND ({_REPO}, pr_number) > (?, ?)
        GROUP BY {_REPO}, pr_number ORDER BY {_REPO}, pr_number LIMIT ?"""
    start = after or Pr("", 0)
    found = tx.execute(sql, (*where.values, start.repo, *start, -1 if limit is None else limit))
    return [Pr(name, number) for name, number in found if isinstance(name, str)]


def in_events(tx: Tx, repo: str | None, after: Pr | None, limit: int | None) -> list[Pr]:
    """Up to `limit` pull requests that have a verdict, and up to `limit` that are watched."""
    watched = f"(SELECT * FROM minerd_watches WHERE {IS_WATCHED})"
    return _keys(tx, "minerd_prs", repo, after, limit) + _keys(tx, watched, repo, after, limit)


def in_queue(tx: Tx, repo: str | None, after: Pr | None, limit: int | None) -> list[Pr]:
    return _keys(tx, _QUEUED, repo, after, limit)


def queue_rows(tx: Tx, chosen: list[Pr]) -> dict[Pr, QueueRow]:
    """Return the `pr:N` queue rows of those pull requests that have one."""
    by_repo: dict[str, list[int]] = {}
    for pr in chosen:
        by_repo.setdefault(pr.key.repo, []).append(pr.number)
    sql = f"""SELECT pr_number, status, priority FROM {_QUEUED}
        WHERE {_REPO} = ? AND pr_number {names.AMONG}"""
    return {
        Pr(repo, number): QueueRow(status, priority)
        for repo, numbers in by_repo.items()
        for number, status, priority in tx.execute(sql, (repo, names.as_json(numbers)))
    }
