"""Changing the portfolio queue. An item is queued, in progress under a lease, or done."""

from minerctl import MinerdError
from minerd.host.clock import milliseconds_sql, timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import leases, names, outbox
from minerd.stores.leases import Lease, Proof, Terms
from minerd.stores.queue_items import Item, Key, by_token, find, select
from minerd.stores.queue_schema import IS_RUNNING

DEFAULT_TTL = 30 * 60_000
FIRST_BACKOFF = 30_000
LONGEST_BACKOFF = 3_600_000


def _update(tx: Tx, item: Item, assignments: str, *values: object) -> None:
    sql = f"UPDATE miner_portfolio_queue SET {assignments} WHERE rowid = ?"
    tx.execute(sql, (*values, item.rowid))


def _note(tx: Tx, event_type: str, item: Item, owner: str | None = None) -> None:
    """Note a change that only a side table shows, and so no trigger sees."""
    values = (event_type, item.url, item.repo, item.identifier, owner)
    tx.execute(f"{outbox.INSERT} VALUES (?, ?, ?, ?, ?)", values)


def _insert(tx: Tx, key: Key, priority: float, status: str = "queued") -> Item:
    repo = names.stored_spelling(tx, "miner_portfolio_queue", key.repo)
    row = (key.url, repo, key.identifier, priority, status, timestamp(tx.now))
    cursor = tx.execute(
        "INSERT INTO miner_portfolio_queue (api_base_url, repo_full_name, identifier, priority, "
        "status, enqueued_at) VALUES (?, ?, ?, ?, ?, ?)",
        row,
    )
    return Item(cursor.lastrowid or 0, *row, 0, 0, None, None, None)


def add(tx: Tx, key: Key, priority: float) -> Item:
    item = find(tx, key)
    if item is None:
        return _insert(tx, key, priority)
    return item if item.status == "in_progress" else _make_queued(tx, item, priority)


def _make_queued(tx: Tx, item: Item, priority: float) -> Item:
    changes_row = (item.status, item.priority) != ("queued", priority)
    if changes_row:
        _update(tx, item, "status = 'queued', priority = ?", priority)
    if item.parked:
        _update(tx, item, "consecutive_failures = 0")
        tx.execute(
            "DELETE FROM minerd_holds WHERE (api_base_url, repo_full_name, identifier) = (?, ?, ?)",
            (item.url, item.repo, item.identifier),
        )
        if not changes_row:
            _note(tx, "queue_added", item)
    return item._replace(status="queued", priority=priority, parked=None)


def requeue(tx: Tx, key: Key) -> Item:
    item = find(tx, key)
    if item is None or not (item.status == "done" or item.parked):
        raise MinerdError(
            "queue_entry_not_requeuable",
            f"{key} is {_state(item)}; only a done or parked item can be queued again",
        )
    return _make_queued(tx, item, item.priority)


def _not_found(key: Key, item: Item | None) -> MinerdError:
    return MinerdError(
        "queue_entry_not_found", f"{key} is {_state(item)}; see `minerctl queue list`"
    )


def _state(item: Item | None) -> str:
    if item is None:
        return "not in the queue"
    if item.status == "in_progress":
        return f"held by {leases.describe_holder(item.lease)}"
    return "done already" if item.status == "done" else "queued"


def remove(tx: Tx, key: Key) -> Item:
    item = find(tx, key)
    if item is None:
        raise _not_found(key, item)
    tx.execute("DELETE FROM miner_portfolio_queue WHERE rowid = ?", (item.rowid,))
    return item


def take(tx: Tx, item: Item, terms: Terms) -> Item:
    lease = leases.grant(tx, item.url, item.repo, item.identifier, terms, DEFAULT_TTL)
    _update(
        tx,
        item,
        "status = 'in_progress', leased_at = ?, attempts_count = attempts_count + 1",
        timestamp(tx.now),
    )
    return item._replace(status="in_progress", attempts=item.attempts + 1, lease=lease)


def put_back(tx: Tx, token: int) -> None:
    """Undo a take that its caller never heard of. It counts as no attempt and no failure."""
    if item := by_token(tx, token):
        _update(
            tx, item, "status = 'queued', leased_at = NULL, attempts_count = attempts_count - 1"
        )


def _check_holder(tx: Tx, key: Key, item: Item | None, proof: Proof) -> None:
    if not proof.force and not leases.is_holder(item.lease if item else None, proof):
        raise leases.lost(tx, proof, str(key), _state(item))


def renew(tx: Tx, key: Key, proof: Proof, ttl: int | None) -> Item:
    item = find(tx, key)
    if item is None or item.status != "in_progress":
        raise leases.lost(tx, proof, str(key), _state(item))
    _check_holder(tx, key, item, proof)
    return extend(tx, item, ttl)


def extend(tx: Tx, item: Item, ttl: int | None) -> Item:
    if item.lease is None:
        lease = leases.grant(tx, item.url, item.repo, item.identifier, Terms(ttl=ttl), DEFAULT_TTL)
    else:
        lease = leases.renew(tx, item.lease, ttl)
    if lease.expires_at is not None:
        _update(tx, item, "leased_at = ?", timestamp(tx.now))
    return item._replace(lease=lease)


def finish(tx: Tx, key: Key, proof: Proof, stop_command: bool = True) -> tuple[Item, Lease | None]:
    """The done item, and the lease that this ended."""
    item = find(tx, key)
    if item is None or item.status == "done":
        raise _not_found(key, item)
    # Nobody's lease can have run out on an item that was never taken.
    if item.attempts or item.lease is not None or proof.token is not None:
        _check_holder(tx, key, item, proof)
    if not (proof.force and stop_command):
        leases.note_given_up(tx, item.lease)
    _update(tx, item, "status = 'done', leased_at = NULL, consecutive_failures = 0")
    return item._replace(status="done", not_before=None, parked=None, lease=None), item.lease


def release(
    tx: Tx, key: Key, proof: Proof, delay: int | None, max_failures: int
) -> tuple[Item, Lease | None]:
    """Give an item back. A delay of None grows with each failure in a row."""
    item = find(tx, key)
    in_progress = item is not None and item.status == "in_progress"
    if in_progress or proof.token is not None:
        _check_holder(tx, key, item, proof)
    if item is None or not in_progress:
        raise MinerdError(
            "queue_entry_not_in_progress",
            f"{key} is {_state(item)}; only an item in progress can be released",
        )
    if not proof.force:
        leases.note_given_up(tx, item.lease)
    if delay is None:
        delay = min(FIRST_BACKOFF * 2 ** min(item.failures, 20), LONGEST_BACKOFF)
    return give_back(tx, item, delay, max_failures), item.lease


def give_back(tx: Tx, item: Item, delay: int, max_failures: int) -> Item:
    _update(
        tx,
        item,
        "status = 'queued', leased_at = NULL, consecutive_failures = consecutive_failures + 1, "
        "reenqueue_count = reenqueue_count + 1",
    )
    parked = item.failures + 1 >= max_failures
    not_before = tx.now + delay if delay and not parked else None
    if parked or delay:
        tx.execute(
            "INSERT OR REPLACE INTO minerd_holds VALUES (?, ?, ?, ?, ?)",
            (item.url, item.repo, item.identifier, not_before, parked),
        )
    if parked:
        _note(tx, "queue_parked", item, item.lease.owner if item.lease else None)
    return item._replace(status="queued", not_before=not_before, parked=parked, lease=None)


def expire(tx: Tx, tokens: list[int], max_failures: int) -> None:
    for token in tokens:
        if item := by_token(tx, token):
            tx.execute("UPDATE minerd_leases SET overdue = 1 WHERE token = ?", (token,))
            give_back(tx, item, 0, max_failures)
        leases.drop(tx, token)


def expire_overdue(tx: Tx, max_failures: int) -> None:
    """End the leases and the delays whose time is up."""
    if tx.clock_jump:
        tx.execute("UPDATE minerd_holds SET not_before = not_before + ?", (tx.clock_jump,))
        tx.execute(
            f"UPDATE miner_portfolio_queue SET leased_at = ? WHERE {IS_RUNNING}",
            (timestamp(tx.now),),
        )
    expire(tx, leases.overdue(tx), max_failures)
    tx.execute("DELETE FROM minerd_holds WHERE not_before <= ?", (tx.now,))


def _leased_before(tx: Tx, time: int, condition: str) -> list[Item]:
    sql = f"{IS_RUNNING} AND leased_at < ? AND {milliseconds_sql('leased_at')} AND {condition}"
    return list(select(tx, sql, timestamp(time), index="running"))


def abandoned(tx: Tx, now: int) -> list[Item]:
    """Items that loopover-miner took have no lease, and come back by its rule: after 30 minutes."""
    return _leased_before(tx, now - DEFAULT_TTL, "token IS NULL")


def take_back_abandoned(tx: Tx, max_failures: int) -> None:
    for item in abandoned(tx, tx.now):
        lease = leases.grant(tx, item.url, item.repo, item.identifier, Terms(), 0)
        expire(tx, [lease.token], max_failures)


def refresh_leased_at(tx: Tx, older_than: int) -> None:
    """Keep loopover-miner from taking back, by that same rule, an item whose lease lives."""
    for item in _leased_before(tx, tx.now - older_than, "token IS NOT NULL"):
        _update(tx, item, "leased_at = ?", timestamp(tx.now))


def ensure_pr_row(tx: Tx, key: Key, finished: bool, reopened: bool) -> None:
    item = find(tx, key) or _insert(tx, key, 0)
    if finished and item.status != "done":
        finish(tx, key, Proof(force=True))
    elif reopened and item.status == "done":
        _make_queued(tx, item, item.priority)
