"""Reading the index of what may be served, and noting in it what the claim ledger says."""

import heapq
from collections import Counter
from collections.abc import Mapping
from enum import StrEnum
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import msgspec

from minerd.sqlite.connection import Tx
from minerd.stores import leases
from minerd.stores.claims.claims import Issue
from minerd.stores.names import Filter, as_json, field, folded, same_place
from minerd.stores.queue.lanes_schema import ORDER, WORK
from minerd.stores.queue.queue_items import KEY, Item, in_line

UNOWNED, NOBODY = "", " "
"""Two claimants that no owner can be called: callers without an owner, and no caller at all."""


class Kind(StrEnum):
    ISSUE = "issue"
    OTHER = "other"
    CLAIMED = "claimed"
    DELAYED = "delayed"
    PARKED = "parked"
    HELD = "held"
    RUNNING = "running"


class Lane(NamedTuple):
    kind: Kind
    repo: str
    host: str
    first: int
    running: int
    paused: int
    full: int


_LANE = "json_array(lane, repo, host, first, running, paused, full)"
_decode_lanes = msgspec.json.Decoder(list[Lane]).decode
_ON_HOST = "(?2 IS NULL OR host = ?2)"
_IN_SCOPE = f"(?1 IS NULL OR repo = ?1) AND {_ON_HOST}"
_OF_REPO = f"""SELECT json_group_array({_LANE}) FROM (SELECT * FROM minerd_lanes
    WHERE repo = ?1 AND {_ON_HOST} AND tier IS NOT NULL ORDER BY {ORDER})"""
_BY_TIER = "minerd_lanes INDEXED BY minerd_lanes_by_tier"
_BEST_OF_EACH_TIER = f"""WITH RECURSIVE tiers (n) AS (SELECT -9 UNION ALL
        SELECT (SELECT min(tier) FROM {_BY_TIER} WHERE tier > n) FROM tiers WHERE n IS NOT NULL)
    SELECT json_group_array({_LANE}) FROM (SELECT l.* FROM tiers CROSS JOIN minerd_lanes l
        ON (l.repo, l.lane, l.host) = (SELECT repo, lane, host FROM {_BY_TIER}
            WHERE tier = n AND {_ON_HOST} ORDER BY {ORDER} LIMIT 1)
        ORDER BY {ORDER})"""


def _scope(repo: str | None, url: str | None) -> tuple[str | None, str | None]:
    return repo and folded(repo), url and url.lower()


def leading(tx: Tx, repo: str | None, url: str | None) -> list[Lane]:
    """The best lane of each tier, best first. Whatever is true of a lane is true of one here."""
    return _decode_lanes(
        tx.value(_BEST_OF_EACH_TIER if repo is None else _OF_REPO, *_scope(repo, url))
    )


def with_work(tx: Tx, repo: str | None, url: str | None, limit: int = -1) -> list[Lane]:
    """Every lane from which somebody may be served, best first."""
    sql = f"""SELECT json_group_array({_LANE}) FROM (SELECT * FROM minerd_lanes
        WHERE lane IN {WORK} AND {_IN_SCOPE} ORDER BY {ORDER} LIMIT ?3)"""
    return _decode_lanes(tx.value(sql, *_scope(repo, url), limit))


def first_of(tx: Tx, lane: Lane) -> Item | None:
    return next(in_line(tx, "line_id = ?", lane.first), None)


def items_of(tx: Tx, lane: Lane, limit: int, order: str = ORDER) -> list[Item]:
    condition = f"(repo, lane, host) = (?, ?, ?) ORDER BY {order} LIMIT ?"
    return list(in_line(tx, condition, lane.repo, lane.kind, lane.host, limit))


def least_tried_of(tx: Tx, lane: Lane) -> Item | None:
    return next(iter(items_of(tx, lane, 1, f"attempts_count, {ORDER}")), None)


def upcoming(tx: Tx, where: Filter, limit: int) -> list[Item]:
    """The first items that are neither delayed, parked nor held."""
    best = (items_of(tx, lane, limit) for lane in with_work(tx, where.repo, where.url, limit))
    return list(islice(heapq.merge(*best, key=attrgetter("rank")), limit))


def kept_for(
    tx: Tx,
    claimant: str,
    repo: str | None,
    url: str | None,
    cap: int | None,
    skip: int,
    least_tried: bool,
) -> Item | None:
    """The best item whose issue this claimant has claimed, where no cap or pause is in the way."""
    tries = f"""SELECT attempts_count FROM miner_portfolio_queue
        WHERE {leases.of_row("c", "identifier")}"""
    order = f"({tries}), {ORDER}" if least_tried else ORDER
    best = f"""SELECT line_id FROM minerd_line c INDEXED BY minerd_line_by_claimant
        WHERE claimant = ?3 AND lane = 'claimed' AND {_IN_SCOPE} AND EXISTS (
            SELECT 1 FROM minerd_lanes n WHERE (n.repo, n.lane, n.host) = (c.repo, c.lane, c.host)
            AND NOT paused AND (?4 IS NULL OR running < ?4))
        ORDER BY {order} LIMIT 1 OFFSET ?5"""
    return next(in_line(tx, f"line_id = ({best})", *_scope(repo, url), claimant, cap, skip), None)


def sizes(tx: Tx, where: Filter) -> Counter[Kind]:
    scope = f"repo = ?1 AND {_ON_HOST}" if where.repo else _ON_HOST
    sql = f"SELECT lane, sum(size) FROM minerd_lanes WHERE {scope} GROUP BY 1"
    return Counter({Kind(k): n for k, n in tx.execute(sql, _scope(where.repo, where.url))})


def running_total(tx: Tx) -> int:
    return int(tx.value("SELECT total FROM minerd_running"))


def owned_running(tx: Tx, repo: str, host: str) -> list[tuple[int, str]]:
    """The token and identifier of each item that an owner holds there."""
    sql = f"""SELECT token, identifier FROM minerd_line CROSS JOIN minerd_leases USING {KEY}
        WHERE (repo, lane, host) = (?, 'running', ?) AND owner IS NOT NULL"""
    return tx.execute(sql, (repo, host)).fetchall()


def take_fresh(tx: Tx) -> tuple[list[tuple[str, Kind]], int]:
    """The lanes that have opened up since the last call, and how many items are running."""
    fresh = "minerd_lanes INDEXED BY minerd_lanes_fresh"
    sql = f"""SELECT (SELECT json_group_array(json_array(repo, lane)) FROM {fresh} WHERE fresh),
        total FROM minerd_running"""
    text, running = tx.execute(sql).fetchone()
    if opened := msgspec.json.decode(text, type=list[tuple[str, Kind]]):
        tx.execute(f"UPDATE {fresh} SET fresh = 0 WHERE fresh")
    return opened, running


def set_full(tx: Tx, lane: Lane) -> None:
    sql = "UPDATE minerd_lanes SET full = 1 WHERE (repo, lane, host) = (?, ?, ?)"
    tx.execute(sql, (lane.repo, lane.kind, lane.host))


def clear_full(tx: Tx, repos: list[str] | None) -> None:
    among = "1" if repos is None else f"repo {leases.AMONG}"
    sql = f"UPDATE minerd_lanes SET full = 0, fresh = 1 WHERE full AND {among}"
    tx.execute(sql, () if repos is None else (as_json(repos),))


def is_claimant(tx: Tx, claimant: str) -> bool:
    return tx.value("SELECT 1 FROM minerd_line WHERE claimant = ? LIMIT 1", claimant) is not None


def claimants_in(tx: Tx, repos: list[str], among: list[str]) -> list[str]:
    """Which of these claimants have an item in one of these repositories."""
    sql = """SELECT value FROM json_each(?1) c WHERE EXISTS (
        SELECT 1 FROM minerd_line INDEXED BY minerd_line_by_claimant
        WHERE claimant = c.value AND lane = 'claimed'
        AND repo IN (SELECT value FROM json_each(?2)))"""
    return [name for (name,) in tx.execute(sql, (as_json(among), as_json(repos)))]


def set_claimants(tx: Tx, line_ids: Mapping[str | None, list[int]]) -> None:
    sql = f"UPDATE minerd_line SET claimant = ? WHERE line_id {leases.AMONG}"
    for claimant, among in line_ids.items():
        tx.execute(sql, (claimant, as_json(among)))


def with_claimant(tx: Tx, after: int, limit: int) -> list[Item]:
    marked = "SELECT line_id FROM minerd_line WHERE claimant IS NOT NULL"
    condition = f"line_id IN ({marked} AND line_id > ? ORDER BY 1 LIMIT ?) ORDER BY line_id"
    return list(in_line(tx, condition, after, limit))


def queued_for(tx: Tx, issues: list[Issue]) -> list[tuple[Issue, int, str | None]]:
    """The queued items of these issues, each with its place in the line and its claimant."""
    sql = f"""SELECT json_group_array(json_array(key, line_id, claimant)) FROM json_each(?)
        CROSS JOIN miner_portfolio_queue q INDEXED BY minerd_queue_by_item
        ON {same_place(field(0), field(1), "q.")} AND q.identifier = 'issue:' || {field(2)}
        CROSS JOIN minerd_line USING {KEY} WHERE status = 'queued'"""
    found = msgspec.json.decode(tx.value(sql, as_json(issues)))
    return [(issues[index], line_id, claimant) for index, line_id, claimant in found]


def drop_stray(tx: Tx, lane: Lane) -> None:
    """Its first item has gone with no trigger, as when another program's REPLACE displaced it."""
    tx.execute("DELETE FROM minerd_line WHERE line_id = ?", (lane.first,))
    sql = "DELETE FROM minerd_lanes WHERE (repo, lane, host, first) = (?, ?, ?, ?)"
    tx.execute(sql, (lane.repo, lane.kind, lane.host, lane.first))
