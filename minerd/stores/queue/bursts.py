"""Taking and finishing many items in a few statements, for workers that come at the same moment."""

import msgspec

from minerd.host.clock import timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import leases, names
from minerd.stores.leases import LeaseRequest
from minerd.stores.names import as_json, field
from minerd.stores.queue import queue_items, transitions
from minerd.stores.queue.lanes_schema import ORDER
from minerd.stores.queue.queue_items import Item, Key

_BEST = f"""line_id IN (SELECT c.line_id FROM (
        SELECT repo, lane, host FROM minerd_lanes WHERE tier >= 0 AND NOT paused
        AND (?1 IS NULL OR repo = ?1) AND (?2 IS NULL OR host = ?2) ORDER BY {ORDER} LIMIT ?3) n
    CROSS JOIN minerd_line c ON c.line_id IN (SELECT line_id FROM minerd_line
        WHERE (repo, lane, host) = (n.repo, n.lane, n.host) ORDER BY {ORDER} LIMIT ?3)
    ORDER BY {ORDER} LIMIT ?3) ORDER BY {ORDER}"""


def _for_each_key(query: str) -> str:
    """Has a query about the key in ?1, ?2 and ?3 be about the one that `json_each` is at."""
    for place in range(3):
        query = query.replace(f"?{place + 1}", field(place))
    return query


_WORKED_ON = f"SELECT json_group_array(({_for_each_key(queue_items.WORKED_ON)})) FROM json_each(?)"
_ROWIDS = _for_each_key(
    queue_items.in_either_spelling(f"SELECT rowid FROM {queue_items.BY_ITEM} WHERE")
)
_SOLE_ROWS = f"""SELECT json_group_array(
    (SELECT iif(count(*) = 1, min(rowid), NULL) FROM ({_ROWIDS}))) FROM json_each(?)"""


def best(tx: Tx, repo: str | None, url: str | None, count: int) -> list[Item]:
    """The first items that are free or claimed, where no pause is in the way."""
    return list(queue_items.in_line(tx, _BEST, repo, url and url.lower(), count))


def are_worked_on(tx: Tx, items: list[Item]) -> list[int]:
    keys = [(names.folded(i.repo), i.url.rstrip("/"), i.identifier) for i in items]
    return msgspec.json.decode(tx.value(_WORKED_ON, as_json(keys)), type=list[int])


def find(tx: Tx, keys: list[Key]) -> list[Item | None]:
    """None also for a key that has twin spellings."""
    rowids = tx.value(_SOLE_ROWS, as_json(keys))
    found = {item.rowid: item for item in queue_items.select(tx, f"q.rowid {leases.AMONG}", rowids)}
    return [found.get(rowid) for rowid in msgspec.json.decode(rowids)]


def take(tx: Tx, wanted: list[tuple[Item, LeaseRequest]]) -> list[Item]:
    rows = [
        (item.url, item.repo, item.identifier, leases.offer(tx.now, terms, transitions.DEFAULT_TTL))
        for item, terms in wanted
    ]
    granted = leases.grant_all(tx, "identifier", rows)
    _update(tx, [item for item, _ in wanted], transitions.TAKE, timestamp(tx.now))
    return [
        transitions.as_taken(item, lease) for (item, _), lease in zip(wanted, granted, strict=True)
    ]


def finish(tx: Tx, items: list[Item]) -> None:
    _update(tx, items, transitions.FINISH)


def _update(tx: Tx, items: list[Item], assignments: str, *values: object) -> None:
    sql = f"UPDATE miner_portfolio_queue SET {assignments} WHERE rowid {leases.AMONG}"
    tx.execute(sql, (*values, as_json([item.rowid for item in items])))
