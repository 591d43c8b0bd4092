"""Changing the portfolio queue. An item is queued, in progress under a lease, or done."""

from typing import Literal, NamedTuple

from minerctl import MinerdError
from minerctl.holds import why_held
from minerd.endings import EndCause
from minerd.host.clock import timestamp
from minerd.sqlite.connection import Tx
from minerd.stores import leases, names, outbox
from minerd.stores.leases import Credentials, EndedBy, LeaseRequest
from minerd.stores.queue import followed, launches, needs, outages, requeue_notes
from minerd.stores.queue.followed import ItemChangeKind
from minerd.stores.queue.launches import Launch
from minerd.stores.queue.needs_schema import NO_NOTE
from minerd.stores.queue.queue_items import HeldBecause, Item, Key, find, has_command
from minerd.stores.queue.tracking_schema import note_move_sql
from minerd.tasks.backoff import backoff

DEFAULT_TTL = 30 * 60_000
FIRST_BACKOFF = 30_000
LONGEST_BACKOFF = 3_600_000
NOTE_SHOWN = 1000
"""How many characters of a parked item's note its entry shows. Its event has them all."""
FREE_STOPS = 2
"""More stops than this in a row count as failures, since the item may be what causes them."""
_STOPPED = "stopped by a person"

Result = Literal["done", "failed", "timed_out", "later", "stopped", "parked", "expired"]


class Ending(NamedTuple):
    """How an attempt ended, for its event."""

    result: Result
    note: str | None = None
    exit_code: int | None = None
    fault: bool = True
    """Whether the attempt counts as a failure."""
    delay: int | None = None
    """How long the item waits before it is served again, in milliseconds."""
    back_off: bool = False
    """Whether to use, instead of `delay`, one that doubles with each failure in a row."""


def _update(tx: Tx, item: Item, assignments: str, *values: object) -> None:
    sql = f"UPDATE miner_portfolio_queue SET {assignments} WHERE rowid = ?"
    tx.execute(sql, (*values, item.rowid))


def _update_pending(tx: Tx, item: Item, assignments: str, *values: object) -> None:
    tx.execute(
        f"UPDATE minerd_pending SET {assignments} WHERE pending_id = ?", (*values, item.pending_id)
    )


def _add_ending_to_event(tx: Tx, ending: Ending, was_running: bool) -> None:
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
    return Item(cursor.lastrowid or 0, *row, attempts=0, failures=0)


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
    """Queue an item that is not in progress. Return the same object if that changes nothing."""
    changes_row = (item.status, item.priority) != ("queued", priority)
    becomes_ready = item.parked or (end_delay and item.not_before is not None)
    if changes_row:
        _update(tx, item, "status = 'queued', priority = ?", priority)
        item = item._replace(status="queued", priority=priority)
    if item.parked:
        _update(tx, item, "consecutive_failures = 0")
    if becomes_ready:
        _update_pending(tx, item, "parked = 0, not_before = NULL, note = NULL, stops = 0")
        item = item._replace(parked=None, not_before=None)
        if not changes_row:
            outbox.insert(tx, "queue_added", *item.key)
    return item


def requeue(tx: Tx, key: Key, note: str | None, force: bool) -> Item:
    item = find(tx, key)
    hold = item.held_because if item and item.status == "queued" else None
    if item and (_can_requeue(tx, item, note) or (hold and force)):
        return requeue_item(tx, item, note, force)
    why = "; only a done, parked or delayed item can be queued again"
    if hold:
        why = f", but {why_held(hold)}; add --force to override that"
    raise MinerdError("queue_entry_not_requeuable", f"{key} is {_state(item)}{why}")


def _can_requeue(tx: Tx, item: Item, note: str | None) -> bool:
    if item.status == "done" or item.parked or item.not_before:
        return True
    # For an item that is queued already, a requeue only leaves a note or answers a need.
    return item.status == "queued" and bool(note or needs.current_kind(tx, item.key))


def requeue_item(tx: Tx, item: Item, note: str | None, force: bool) -> Item:
    # While an agent still runs, the requeue may be its own, which must not lift its bound.
    if item.parked and not has_command(tx, item.key):
        launches.clear_count(tx, item.key)
    if note:  # Queueing ends the item's need, which tells whether this note answers a question.
        requeue_notes.put(tx, item, note)
    queued = make_queued(tx, item, item.priority)
    if queued is item:  # No row has changed, so no trigger has told the event ledger or tracking.
        outbox.insert(tx, "queue_added", *item.key)
        _list_change(tx, item, ItemChangeKind.REQUEUED)
    if note:
        outbox.amend(tx, note=note)
    if force:
        _list_change(tx, item, ItemChangeKind.FORCED)
        set_issue_state(tx, item, item.title, None)
        return queued._replace(held_because=None)
    return queued


def _list_change(tx: Tx, item: Item, kind: ItemChangeKind) -> None:
    move = note_move_sql("item", f"'{kind}'", source="miner_portfolio_queue item CROSS JOIN")
    tx.execute(f"{move} AND item.rowid = ?", (item.rowid,))


def put_ahead(tx: Tx, key: Key) -> None:
    """Serve the item before all new work, whatever the priorities, until it is done."""
    tx.execute(
        "UPDATE minerd_pending SET ahead = 1 "
        "WHERE (repo_full_name, api_base_url, identifier) = (?, ?, ?)",
        key,
    )


def set_issue_state(
    tx: Tx, item: Item, title: str | None, held_because: HeldBecause | None
) -> None:
    """Store what GitHub says of an item's issue. A held item is not served."""
    if (title, held_because) != (item.title, item.held_because):
        row = (item.url, item.repo, item.identifier, title, held_because)
        tx.execute("INSERT OR REPLACE INTO minerd_issue_states VALUES (?, ?, ?, ?, ?)", row)
        tx.execute(
            "UPDATE minerd_pending SET held = ?5 "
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
    if item.status == "done":
        return "done already"
    return "parked" if item.parked else "queued"


def remove(tx: Tx, key: Key) -> Item:
    item = find(tx, key)
    if item is None:
        raise _not_found(key, item)
    tx.execute("DELETE FROM miner_portfolio_queue WHERE rowid = ?", (item.rowid,))
    launches.supersede(tx, item.key)
    return item


def take(tx: Tx, item: Item, request: LeaseRequest) -> Item:
    offered = leases.offer(tx.now, request, DEFAULT_TTL)
    lease = leases.grant(tx, item.url, item.repo, item.identifier, offered)
    assignments = "status = 'in_progress', leased_at = ?, attempts_count = attempts_count + 1"
    _update(tx, item, assignments, timestamp(tx.now))
    return item._replace(status="in_progress", attempts=item.attempts + 1, lease=lease)


def _check_holder(tx: Tx, key: Key, item: Item | None, credentials: Credentials) -> None:
    if credentials.force:
        return
    lease = item.lease if item else None
    if not leases.is_holder(lease, credentials):
        raise leases.lost(tx, credentials, str(key), _state(item))
    # The issue can be claimed from the moment that its process dies, which is before it expires.
    if lease is not None and lease.has_ended(tx.now):
        raise leases.lost(tx, credentials, str(key), f"free, since process {lease.pid} has ended")


def renew(tx: Tx, key: Key, credentials: Credentials, ttl: int | None) -> Item:
    item = find(tx, key)
    if item is None or item.status != "in_progress":
        raise leases.lost(tx, credentials, str(key), _state(item))
    _check_holder(tx, key, item, credentials)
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


def _record_end(tx: Tx, item: Item, by: EndedBy) -> None:
    leases.record_end(tx, item.url, item.repo, item.identifier, item.lease, by)


DONE = Ending("done")


def finish(
    tx: Tx, key: Key, credentials: Credentials, ending: Ending = DONE, by: EndedBy | None = None
) -> Item:
    item = find(tx, key)
    if item is None or item.status == "done":
        raise _not_found(key, item)
    # Anybody may finish an item that was never taken, since nobody can have lost a lease on it.
    if item.attempts or item.lease is not None or credentials.token is not None:
        _check_holder(tx, key, item, credentials)
    _record_end(tx, item, by or EndedBy.caller(credentials))
    if launch := launches.of_lease(tx, item):
        launches.end(tx, launch, ending.result)
        if not credentials.force:
            outages.record_done(tx, launch)
    launches.supersede(tx, item.key)
    _update(tx, item, "status = 'done', leased_at = NULL, consecutive_failures = 0")
    if credentials.force:
        kind = ItemChangeKind.MERGED if by is EndedBy.MERGE else ItemChangeKind.WAIVED
        followed.amend_item_change(tx, item.key, kind)
    if ending != DONE:
        _add_ending_to_event(tx, ending, was_running=item.status == "in_progress")
    return item._replace(status="done", not_before=None, parked=None, lease=None)


def release(tx: Tx, key: Key, credentials: Credentials, ending: Ending, max_failures: int) -> Item:
    item = find(tx, key)
    in_progress = item is not None and item.status == "in_progress"
    if in_progress or credentials.token is not None:
        _check_holder(tx, key, item, credentials)
    if item is None or not in_progress:
        raise MinerdError(
            "queue_entry_not_in_progress",
            f"{key} is {_state(item)}; only an item in progress can be released",
        )
    _record_end(tx, item, EndedBy.caller(credentials))
    stops = 0
    if ending.result == "stopped" and not ending.fault:
        # A stop by force says nothing about the item, so only the holder's own reports count.
        stops = (item.stops or 0) + (not credentials.force)
        ending = ending._replace(fault=stops > FREE_STOPS and not credentials.force)
    if (launch := launches.of_lease(tx, item)) is None:
        return give_back(tx, item, ending, max_failures, stops)
    queued = give_back(tx, item, _end_launch(tx, launch, ending), max_failures, stops)
    return park_if_exhausted(tx, queued, launch.max_launches) or queued


def _end_launch(tx: Tx, launch: Launch, ending: Ending) -> Ending:
    """Record the ending. If it names no delay, add the one that the fleet would have given.

    That is the case when an agent gives its own item back. Its fleet learns of it only when the
    agent exits, and would have taken the item again by then.
    """
    is_bare = ending.result != "stopped" and ending.delay is None and not ending.back_off
    owes_fault = is_bare and ending.fault and launch.is_probe
    if is_bare and ending.fault and not launch.is_probe:
        ending = ending._replace(back_off=True)
    elif is_bare:
        ending = ending._replace(fault=False, delay=launch.rest)
    is_excused = not ending.fault and (is_bare or ending.exit_code is not None)
    launches.end(tx, launch, ending.result, is_excused=is_excused, owes_fault=owes_fault)
    return ending


def settle_fault(tx: Tx, launch: Launch, max_failures: int) -> None:
    """Count the failure that a probe's agent reported itself, now that its fleet has judged it."""
    item = find(tx, launch.key)
    if launch.owes_fault and item is not None and item.status == "queued":
        launches.settle_fault(tx, launch)
        _update(tx, item, "consecutive_failures = consecutive_failures + 1")
        if item.failures + 1 >= max_failures:
            park_failed(tx, item._replace(failures=item.failures + 1), None, Ending("failed"))


def park_if_exhausted(tx: Tx, item: Item, max_launches: int) -> Item | None:
    """Park a queued issue that has had as many launches today as a fleet allows."""
    if item.parked or item.issue is None or not max_launches:
        return None
    if (count := launches.count_today(tx, item.key)) < max_launches:
        return None
    if launches.awaits_publishing(tx, item.key):
        return None  # Publishing its commit takes no agent.
    note = f"it has had {count} attempt{'s' * (count != 1)} in 24 hours (--max-launches)"
    return park_queued(tx, item, note)


GIVE_BACK = """status = 'queued', leased_at = NULL, reenqueue_count = reenqueue_count + 1,
    consecutive_failures = consecutive_failures + ?"""


def give_back(tx: Tx, item: Item, ending: Ending, max_failures: int, stops: int = 0) -> Item:
    _update(tx, item, GIVE_BACK, ending.fault)
    _add_ending_to_event(tx, ending, was_running=True)
    failures = item.failures + ending.fault
    queued = item._replace(status="queued", failures=failures, lease=None)
    if ending.fault and failures >= max_failures:
        return park_failed(tx, queued, item.lease.owner if item.lease else None, ending)
    delay = ending.delay
    if ending.back_off:
        delay = int(backoff(item.failures + 1, first=FIRST_BACKOFF, longest=LONGEST_BACKOFF))
    not_before = tx.now + delay if delay else None
    if not_before is not None or stops != item.stops:
        _update_pending(tx, item, "not_before = ?, stops = ?", not_before, stops)
    return queued._replace(not_before=not_before)


def park_failed(tx: Tx, item: Item, owner: str | None, last: Ending) -> Item:
    how = {"timed_out": "it timed out", "expired": "its lease ran out", "stopped": "it was stopped"}
    code = f"exit code {last.exit_code}" if last.exit_code is not None else None
    times = "once" if item.failures == 1 else f"{item.failures} times in a row"
    cause = last.note or how.get(last.result) or code
    note = f"failed {times}" + (f"; last: {cause}" if cause else "")
    return park_queued(tx, item, note, owner, is_failed_item=True)


def park_queued(
    tx: Tx,
    item: Item,
    note: str | None,
    owner: str | None = None,
    kind: needs.Kind = needs.Kind.PARKED,
    head: str | None = None,
    *,
    is_failed_item: bool = False,
    is_question: bool = False,
) -> Item:
    """Park a queued item and ask for a person. A new note replaces that of a parked item."""
    shown = note[:NOTE_SHOWN] if note else item.note if item.parked else None
    _update_pending(tx, item, "parked = 1, not_before = NULL, note = ?", shown)
    has_new_note = bool(note) and note != item.note
    if not item.parked or (has_new_note and kind is needs.Kind.PARKED):
        outbox.insert(tx, "queue_parked", *item.key, owner, note=note or None)
    if not item.parked or has_new_note or kind is not needs.Kind.PARKED:
        _update_pending(
            tx, item, "is_failed_item = ?, is_question = ?", is_failed_item, is_question
        )
        needs.put(tx, item.key, kind, shown or NO_NOTE, head, is_failed_item=is_failed_item)
    return item._replace(parked=True, not_before=None, note=shown)


def park(tx: Tx, key: Key, credentials: Credentials, note: str | None) -> Item:
    item = find(tx, key)
    if item is None or item.status == "done":
        raise _not_found(key, item)
    if item.pending_id is None:
        raise MinerdError(
            "invalid_params", f"identifier: {key} is never served; park its issue instead"
        )
    owner = item.lease.owner if item.lease else None
    is_running = item.status == "in_progress"
    is_holder = credentials.force or leases.is_holder(item.lease, credentials)
    if is_running and not is_holder and credentials.token is None:
        raise MinerdError(
            "lease_lost",
            f"{key} is {_state(item)}, and only its holder can park it; "
            "`minerctl stop` stops its agent and parks it",
            {"givenUp": False},
        )
    if is_running or credentials.token is not None:
        _check_holder(tx, key, item, credentials)
    is_question = is_running and not credentials.force
    if is_running:
        _record_end(tx, item, EndedBy.caller(credentials))
        if launch := launches.of_lease(tx, item):
            launches.end(tx, launch, "parked")
            is_question = is_question and launch.cause in (None, EndCause.QUESTION)
        item = give_back(tx, item, Ending("parked", note, fault=False), max_failures=0)
    return park_queued(tx, item, note, owner, is_question=is_question)


def stop(tx: Tx, key: Key, note: str | None) -> Item:
    """Park an item by force, in a person's name. With no note, a parked one stays as it is."""
    item = find(tx, key)
    if item and item.parked and not note:
        return item
    return park(tx, key, Credentials(force=True), f"{_STOPPED}: {note}" if note else _STOPPED)


def ensure_pr_row(tx: Tx, key: Key, finished: bool, reopened: bool) -> None:
    """Keep the `pr:N` row that loopover-miner expects for each polled pull request."""
    item = find(tx, key) or _insert(tx, key, 0)
    if finished and item.status != "done":
        finish(tx, key, Credentials(force=True))
    elif reopened and item.status == "done":
        make_queued(tx, item, item.priority)
