"""What time does to the queue: leases, delays and pauses run out."""

from minerd.host.clock import milliseconds_sql, timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import leases
from minerd.stores.leases import LeaseRequest
from minerd.stores.names import as_json
from minerd.stores.queue import pauses, transitions
from minerd.stores.queue.queue_items import KEY, Item, select
from minerd.stores.queue.queue_schema import IS_RUNNING

_NEXT_DEADLINE = f"""SELECT min(at) FROM (SELECT ({leases.NEXT_EXPIRY}) AS at
    UNION ALL SELECT min(not_before) FROM minerd_line WHERE not_before IS NOT NULL
    UNION ALL SELECT min(until) FROM minerd_pauses)"""
_LEASED = f"""SELECT q.rowid FROM minerd_leases CROSS JOIN miner_portfolio_queue q USING {KEY}
    WHERE token {leases.AMONG} AND status = 'in_progress'"""
_EXPIRED = transitions.Ending("expired")


def expire(tx: Tx, tokens: list[int], max_failures: int) -> None:
    """A few statements, however many there are: a whole fleet may die at once."""
    if not tokens:
        return
    among = as_json(tokens)
    last_chance = f"q.rowid IN ({_LEASED}) AND consecutive_failures + 1 >= ?"
    failing = list(select(tx, last_chance, among, max_failures))
    tx.execute(f"UPDATE minerd_leases SET overdue = 1 WHERE token {leases.AMONG}", (among,))
    its_line = f"""line_id IN (SELECT line_id FROM minerd_leases CROSS JOIN minerd_line USING {KEY}
        WHERE token {leases.AMONG})"""
    tx.execute(f"UPDATE minerd_line SET stops = 0 WHERE stops AND {its_line}", (among,))
    sql = f"UPDATE miner_portfolio_queue SET {transitions.GIVE_BACK} WHERE rowid IN ({_LEASED})"
    tx.execute(sql, (1, among))
    # A lease that is left has lost its row with no trigger, to another program's REPLACE.
    tx.execute(f"DELETE FROM minerd_line WHERE taken AND {its_line}", (among,))
    leases.drop(tx, tokens)
    for item in failing:
        owner = item.lease.owner if item.lease else None
        transitions.park_failed(tx, item._replace(failures=item.failures + 1), owner, _EXPIRED)


def next_deadline(tx: Tx) -> int | None:
    soonest: int | None = tx.value(_NEXT_DEADLINE)
    return soonest


def run_out(tx: Tx, max_failures: int) -> None:
    if tx.clock_jump:
        leases.follow_clock(tx)
        for table, column in (("minerd_line", "not_before"), ("minerd_pauses", "until")):
            sql = f"UPDATE {table} SET {column} = {column} + ? WHERE {column} IS NOT NULL"
            tx.execute(sql, (tx.clock_jump,))
        sql = f"UPDATE miner_portfolio_queue SET leased_at = ? WHERE {IS_RUNNING}"
        tx.execute(sql, (timestamp(tx.now),))
    if (deadline := next_deadline(tx)) is not None and deadline <= tx.now:
        expire(tx, leases.overdue(tx), max_failures)
        tx.execute("UPDATE minerd_line SET not_before = NULL WHERE not_before <= ?", (tx.now,))
        pauses.end_overdue(tx)


def _leased_before(tx: Tx, time: int, condition: str) -> list[Item]:
    sql = f"{IS_RUNNING} AND leased_at < ? AND {milliseconds_sql('leased_at')} AND {condition}"
    return list(select(tx, sql, timestamp(time), index="running"))


def abandoned(tx: Tx, now: int) -> list[Item]:
    """Items that loopover-miner took have no lease, and come back by its rule: after 30 minutes."""
    return _leased_before(tx, now - transitions.DEFAULT_TTL, "token IS NULL")


def take_back_abandoned(tx: Tx, max_failures: int) -> bool:
    """Whether there were any."""
    found = abandoned(tx, tx.now)
    for item in found:
        offered = leases.offer(tx.now, LeaseRequest(), 0)
        lease = leases.grant(tx, item.url, item.repo, item.identifier, offered)
        expire(tx, [lease.token], max_failures)
    return bool(found)


def refresh_leased_at(tx: Tx, older_than: int) -> None:
    """Keep loopover-miner from taking back, by that same rule, an item whose lease lives."""
    stale = [item.rowid for item in _leased_before(tx, tx.now - older_than, "token IS NOT NULL")]
    sql = f"UPDATE miner_portfolio_queue SET leased_at = ? WHERE rowid {leases.AMONG}"
    tx.execute(sql, (timestamp(tx.now), as_json(stale)))
