"""What time does to the queue: leases, delays and pauses run out."""

from minerd.host.clock import milliseconds_sql, timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import leases
from minerd.stores.leases import LeaseRequest
from minerd.stores.names import AMONG, as_json
from minerd.stores.queue import launches, pauses, transitions
from minerd.stores.queue.queue_items import KEY, Item, select
from minerd.stores.queue.queue_schema import IS_RUNNING

_NEXT_DEADLINE = f"""SELECT min(at) FROM (SELECT ({leases.NEXT_EXPIRY}) AS at
    UNION ALL SELECT min(not_before) FROM minerd_pending WHERE not_before IS NOT NULL
    UNION ALL SELECT min(wake_at) FROM minerd_outages
    UNION ALL SELECT min(until) FROM minerd_pauses)"""
_LEASED = f"""SELECT q.rowid FROM minerd_leases CROSS JOIN miner_portfolio_queue q USING {KEY}
    WHERE token {AMONG} AND status = 'in_progress'"""
_EXPIRED = transitions.Ending("expired")


def expire(tx: Tx, tokens: list[int], max_failures: int) -> None:
    """Expire these leases in a fixed number of statements, since a whole fleet may die at once."""
    if not tokens:
        return
    among = as_json(tokens)
    last_chance = f"q.rowid IN ({_LEASED}) AND consecutive_failures + 1 >= ?"
    failing = list(select(tx, last_chance, among, max_failures))
    tx.execute(f"UPDATE minerd_leases SET overdue = 1 WHERE token {AMONG}", (among,))
    is_leased = f"""pending_id IN (SELECT pending_id FROM minerd_leases
        CROSS JOIN minerd_pending USING {KEY} WHERE token {AMONG})"""
    tx.execute(f"UPDATE minerd_pending SET stops = 0 WHERE stops AND {is_leased}", (among,))
    sql = f"UPDATE miner_portfolio_queue SET {transitions.GIVE_BACK} WHERE rowid IN ({_LEASED})"
    tx.execute(sql, (1, among))
    # If a lease is still there, another program's REPLACE removed its row without a trigger.
    tx.execute(f"DELETE FROM minerd_pending WHERE running AND {is_leased}", (among,))
    leases.delete(tx, tokens)
    for item in failing:
        owner = item.lease.owner if item.lease else None
        transitions.park_failed(tx, item._replace(failures=item.failures + 1), owner, _EXPIRED)


def next_deadline(tx: Tx) -> int | None:
    """When the next lease, delay, pause or wait for a repository runs out."""
    soonest: int | None = tx.value(_NEXT_DEADLINE)
    return soonest


def run_due(tx: Tx, max_failures: int) -> None:
    """End the leases, delays and pauses whose time is up."""
    if tx.clock_jump:
        leases.follow_clock_jump(tx)
        launches.follow_clock_jump(tx)
        for table, column in (("minerd_pending", "not_before"), ("minerd_pauses", "until")):
            sql = f"UPDATE {table} SET {column} = {column} + ? WHERE {column} IS NOT NULL"
            tx.execute(sql, (tx.clock_jump,))
        sql = f"UPDATE miner_portfolio_queue SET leased_at = ? WHERE {IS_RUNNING}"
        tx.execute(sql, (timestamp(tx.now),))
    if (deadline := next_deadline(tx)) is not None and deadline <= tx.now:
        expire(tx, leases.overdue(tx), max_failures)
        tx.execute("UPDATE minerd_pending SET not_before = NULL WHERE not_before <= ?", (tx.now,))
        tx.execute("UPDATE minerd_outages SET wake_at = NULL WHERE wake_at <= ?", (tx.now,))
        pauses.end_overdue(tx)


def _leased_before(tx: Tx, time: int, condition: str) -> list[Item]:
    sql = f"{IS_RUNNING} AND leased_at < ? AND {milliseconds_sql('leased_at')} AND {condition}"
    return list(select(tx, sql, timestamp(time), index="running"))


def abandoned(tx: Tx, now: int) -> list[Item]:
    """Items that loopover-miner took have no lease. By its rule they come back after 30 minutes."""
    return _leased_before(tx, now - transitions.DEFAULT_TTL, "token IS NULL")


def take_back_abandoned(tx: Tx, max_failures: int) -> None:
    for item in abandoned(tx, tx.now):
        offered = leases.offer(tx.now, LeaseRequest(), 0)
        lease = leases.grant(tx, item.url, item.repo, item.identifier, offered)
        expire(tx, [lease.token], max_failures)


def refresh_leased_at(tx: Tx, older_than: int) -> None:
    """Keep loopover-miner from taking back, after 30 minutes, an item whose lease lives."""
    stale = [item.rowid for item in _leased_before(tx, tx.now - older_than, "token IS NOT NULL")]
    sql = f"UPDATE miner_portfolio_queue SET leased_at = ? WHERE rowid {AMONG}"
    tx.execute(sql, (timestamp(tx.now), as_json(stale)))
