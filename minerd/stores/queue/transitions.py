"""Changing the portfolio queue. An item is queued, in progress under a lease, or done."""

from typing import Literal, NamedTuple

from minerctl import MinerdError
from minerd.host.clock import timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import leases, names, outbox
from minerd.stores.leases import Credentials, Lease, LeaseRequest
from minerd.stores.queue import needs
from minerd.stores.queue.lanes_schema import AHEAD
from minerd.stores.queue.queue_items import HeldBecause, Item, Key, find, in_line

DEFAULT_TTL = 30 * 60_000
FIRST_BACKOFF = 30_000
LONGEST_BACKOFF = 3_600_000
NOTE_SHOWN = 1000
"""Characters of a parked item's note that each Entry repeats. Its event has them all."""
FREE_STOPS = 2
"""An item that is stopped more often than this in a row may be what brings its worker down."""

Result = Literal["done", "failed", "timed_out", "later", "stopped", "parked", "expired"]


class Ending(NamedTuple):
    """How an attempt ended, for its event."""

    result: Result
    note: str | None = None
    exit_code: int | None = None
    fault: bool = True
    delay: int | None = 0
    """Milliseconds. None grows with each failure in a row."""


def _update(tx: Tx, item: Item, assignments: str, *values: object) -> None:
    sql = f"UPDATE miner_portfolio_queue SET {assignments} WHERE rowid = ?"
    tx.execute(sql, (*values, item.rowid))


def _update_line(tx: Tx, item: Item, assignments: str, *values: object) -> None:
    tx.execute(f"UPDATE minerd_line SET {assignments} WHERE line_id = ?", (*values, item.line_id))


def _explain(tx: Tx, ending: Ending, was_running: bool) -> None:
    result = ending.result if was_running else None
    outbox.amend(tx, result=result, note=ending.note, exitCode=ending.exit_code)


def _insert(tx: Tx, key: Key, priority: float) -> Item:
    repo = names.stored_spelling(tx, "miner_portfolio_queue", key.repo)
    row = (key.url, repo, key.identifier, priority, "queued", timestamp(tx.now))
    cursor = tx.execute(
        "INSERT INTO miner_portfolio_queue (api_base_url, repo_full_name, identifier, priority, "
        "status, enqueued_at) VALUES (?, ?, ?, ?, ?, ?)",
        row,
    )
    return Item(cursor.lastrowid or 0, *row, 0, 0)


Effect = Literal["added", "changed", "unchanged"]


def add(tx: Tx, key: Key, priority: float, if_new: bool = False) -> tuple[Item, Effect]:
    item = find(tx, key)
    if item is None:
        return _insert(tx, key, priority), "added"
    if if_new or item.status == "in_progress":
        return item, "unchanged"
    queued = make_queued(tx, item, priority, end_delay=False)
    return queued, "unchanged" if queued is item else "changed"


def make_queued(tx: Tx, item: Item, priority: float, end_delay: bool = True) -> Item:
    """Queue an item that is not in progress. Gives the same object if that changes nothing."""
    changes_row = (item.status, item.priority) != ("queued", priority)
    frees = item.parked or (end_delay and item.not_before is not None)
    if changes_row:
        _update(tx, item, "status = 'queued', priority = ?", priority)
        item = item._replace(status="queued", priority=priority)
    if item.parked:
        _update(tx, item, "consecutive_failures = 0")
    if frees:
        _update_line(tx, item, "parked = 0, not_before = NULL, note = NULL, stops = 0")
        item = item._replace(parked=None, not_before=None)
        if not changes_row:
            outbox.note(tx, "queue_added", item.key)
    return item


def requeue(tx: Tx, key: Key) -> Item:
    item = find(tx, key)
    if item is None or not (item.status == "done" or item.parked or item.not_before):
        raise MinerdError(
            "queue_entry_not_requeuable",
            f"{key} is {_state(item)}; only a done, parked or delayed item can be queued again",
        )
    return requeue_item(tx, item)


def requeue_item(tx: Tx, item: Item) -> Item:
    return make_queued(tx, item, item.priority)


def put_ahead(tx: Tx, key: Key) -> None:
    """Serve it before all new work, whatever the priorities, until it is done."""
    tx.execute(
        f"UPDATE minerd_line SET ahead = 1, rank = {AHEAD} "
        "WHERE (repo_full_name, api_base_url, identifier) = (?, ?, ?)",
        key,
    )


def parked(tx: Tx, where: names.Filter, after: int, limit: int) -> list[Item]:
    condition = f"parked AND {where.sql} AND line_id > ? ORDER BY line_id LIMIT ?"
    return list(in_line(tx, condition, *where.values, after, limit))


def describe(tx: Tx, item: Item, title: str | None, held_because: HeldBecause | None) -> None:
    """Note what GitHub says of an item's issue. A held item is not served."""
    if (title, held_because) != (item.title, item.held_because):
        row = (item.url, item.repo, item.identifier, title, held_because)
        tx.execute("INSERT OR REPLACE INTO minerd_issue_states VALUES (?, ?, ?, ?, ?)", row)
        tx.execute(
            "UPDATE minerd_line SET held = ?5 "
            "WHERE (api_base_url, repo_full_name, identifier) = (?1, ?2, ?3)",
            row,
        )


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


TAKE = "status = 'in_progress', leased_at = ?, attempts_count = attempts_count + 1"
FINISH = "status = 'done', leased_at = NULL, consecutive_failures = 0"


def as_taken(item: Item, lease: Lease) -> Item:
    return item._replace(status="in_progress", attempts=item.attempts + 1, lease=lease)


def as_done(item: Item) -> Item:
    return item._replace(status="done", not_before=None, parked=None, lease=None)


def take(tx: Tx, item: Item, terms: LeaseRequest) -> Item:
    offered = leases.offer(tx.now, terms, DEFAULT_TTL)
    lease = leases.grant(tx, item.url, item.repo, item.identifier, offered)
    _update(tx, item, TAKE, timestamp(tx.now))
    return as_taken(item, lease)


def note_log(tx: Tx, name: str) -> None:
    """Name the log of the attempt that `take` has just begun."""
    outbox.amend(tx, log=name)


def _check_holder(tx: Tx, key: Key, item: Item | None, proof: Credentials) -> None:
    if not proof.force and not leases.is_holder(item.lease if item else None, proof):
        raise leases.lost(tx, proof, str(key), _state(item))


def renew(tx: Tx, key: Key, proof: Credentials, ttl: int | None) -> Item:
    item = find(tx, key)
    if item is None or item.status != "in_progress":
        raise leases.lost(tx, proof, str(key), _state(item))
    _check_holder(tx, key, item, proof)
    return extend(tx, item, ttl)


def extend(tx: Tx, item: Item, ttl: int | None) -> Item:
    if item.lease is None:
        offered = leases.offer(tx.now, LeaseRequest(ttl=ttl), DEFAULT_TTL)
        lease = leases.grant(tx, item.url, item.repo, item.identifier, offered)
    else:
        lease = leases.renew(tx, item.lease, ttl)
    if lease.expires_at is not None:
        _update(tx, item, "leased_at = ?", timestamp(tx.now))
    return item._replace(lease=lease)


def _let_go(tx: Tx, item: Item, taken_away: bool) -> None:
    if not taken_away:
        leases.note_ended(tx, item.url, item.repo, item.identifier, item.lease, given_up=True)


DONE = Ending("done")


def finish(
    tx: Tx, key: Key, proof: Credentials, ending: Ending = DONE, stop_command: bool = True
) -> Item:
    item = find(tx, key)
    if item is None or item.status == "done":
        raise _not_found(key, item)
    # Nobody's lease can have run out on an item that was never taken.
    if item.attempts or item.lease is not None or proof.token is not None:
        _check_holder(tx, key, item, proof)
    _let_go(tx, item, proof.force and stop_command)
    _update(tx, item, FINISH)
    if ending != DONE:
        _explain(tx, ending, item.status == "in_progress")
    return as_done(item)


def release(tx: Tx, key: Key, proof: Credentials, ending: Ending, max_failures: int) -> Item:
    item = find(tx, key)
    in_progress = item is not None and item.status == "in_progress"
    if in_progress or proof.token is not None:
        _check_holder(tx, key, item, proof)
    if item is None or not in_progress:
        raise MinerdError(
            "queue_entry_not_in_progress",
            f"{key} is {_state(item)}; only an item in progress can be released",
        )
    _let_go(tx, item, proof.force)
    if ending.result == "stopped" and not ending.fault:
        # Only a stop that the holder reports counts: one by force says nothing of the item.
        stops = (item.stops or 0) + (not proof.force)
        ending = ending._replace(fault=stops > FREE_STOPS and not proof.force)
        return give_back(tx, item, ending, max_failures, stops)
    return give_back(tx, item, ending, max_failures)


GIVE_BACK = """status = 'queued', leased_at = NULL, reenqueue_count = reenqueue_count + 1,
    consecutive_failures = consecutive_failures + ?"""


def give_back(tx: Tx, item: Item, ending: Ending, max_failures: int, stops: int = 0) -> Item:
    _update(tx, item, GIVE_BACK, ending.fault)
    _explain(tx, ending, was_running=True)
    failures = item.failures + ending.fault
    queued = item._replace(status="queued", failures=failures, lease=None)
    if ending.fault and failures >= max_failures:
        return park_failed(tx, queued, item.lease.owner if item.lease else None, ending)
    delay = ending.delay
    if delay is None:
        delay = min(FIRST_BACKOFF * 2 ** min(max(item.failures, 0), 20), LONGEST_BACKOFF)
    not_before = tx.now + delay if delay else None
    if not_before is not None or stops != item.stops:
        _update_line(tx, item, "not_before = ?, stops = ?", not_before, stops)
    return queued._replace(not_before=not_before)


def park_failed(tx: Tx, item: Item, owner: str | None, last: Ending) -> Item:
    how = {"timed_out": "it timed out", "expired": "its lease ran out", "stopped": "it was stopped"}
    code = f"exit code {last.exit_code}" if last.exit_code is not None else None
    times = "once" if item.failures == 1 else f"{item.failures} times in a row"
    cause = last.note or how.get(last.result) or code
    return set_aside(tx, item, f"failed {times}" + (f"; last: {cause}" if cause else ""), owner)


def set_aside(
    tx: Tx,
    item: Item,
    note: str | None,
    owner: str | None = None,
    kind: needs.Kind = needs.Kind.PARKED,
    head: str | None = None,
) -> Item:
    """Park a queued item, and ask for a person."""
    whole = note or (item.note if item.parked else None)
    note = whole and whole[:NOTE_SHOWN]
    _update_line(tx, item, "parked = 1, not_before = NULL, note = ?", note)
    if not item.parked:
        outbox.note(tx, "queue_parked", item.key, owner, note=whole)
    if not item.parked or note != item.note or kind != needs.Kind.PARKED:
        needs.put(tx, item.key, kind, note or "set aside, with no note", head)
    return item._replace(parked=True, not_before=None, note=note)


def park(tx: Tx, key: Key, proof: Credentials, note: str | None) -> Item:
    item = find(tx, key)
    if item is None or item.status == "done":
        raise _not_found(key, item)
    if item.line_id is None:
        raise MinerdError(
            "invalid_params", f"identifier: {key} is never served; park its issue instead"
        )
    owner = item.lease.owner if item.lease else None
    if item.status == "in_progress" or proof.token is not None:
        _check_holder(tx, key, item, proof)
    if item.status == "in_progress":
        _let_go(tx, item, proof.force)
        item = give_back(tx, item, Ending("parked", note, fault=False), 0)
    return set_aside(tx, item, note, owner)


def ensure_pr_row(tx: Tx, key: Key, finished: bool, reopened: bool) -> None:
    item = find(tx, key) or _insert(tx, key, 0)
    if finished and item.status != "done":
        finish(tx, key, Credentials(force=True))
    elif reopened and item.status == "done":
        make_queued(tx, item, item.priority)
