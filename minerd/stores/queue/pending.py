"""Reading the unfinished items by repository and state, and marking those that are claimed."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from enum import StrEnum
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import msgspec

from minerd.sqlite.connection import Tx
from minerd.stores.claims.claims import Claimant, Issue
from minerd.stores.names import AMONG, Filter, as_json, folded, json_field, same_repo_and_url
from minerd.stores.queue.pending_schema import ORDER
from minerd.stores.queue.queue_items import KEY, Item, Key, key_of, select_pending


class State(StrEnum):
    READY_ISSUE = "ready_issue"
    READY_OTHER = "ready_other"
    """The item is not an issue, so no claim and no cap on claims can keep it back."""
    CLAIMED = "claimed"
    """Only the issue's claimant may take the item."""
    DELAYED = "delayed"
    PARKED = "parked"
    HELD = "held"
    RUNNING = "running"


class Group(NamedTuple):
    """The items of one repository that are in one state. `repo` and `host` are folded."""

    repo: str
    state: State
    host: str
    running: int
    """How many of the repository's items are in progress, on any host."""
    paused: int
    first_id: int


_IN_GROUP = "(repo, state, host) = (?, ?, ?)"
_RUNNING = """(SELECT coalesce(sum(size), 0) FROM minerd_counts r
    WHERE r.repo = c.repo AND r.state = 'running')"""
_PAUSED = """(EXISTS (SELECT 1 FROM minerd_pauses WHERE repo_full_name = '')
    OR EXISTS (SELECT 1 FROM minerd_pauses WHERE repo_full_name = c.repo))"""
_NAMED = f"""pending_id IN (SELECT pending_id FROM json_each(?)
    CROSS JOIN miner_portfolio_queue i INDEXED BY minerd_queue_by_item
    ON {same_repo_and_url(json_field(0), json_field(1), "i.")} AND i.identifier = {json_field(2)}
    CROSS JOIN minerd_pending USING {KEY})"""
"""SQL that selects the items of a list of keys, without reading the rest of their groups."""
_decode_groups = msgspec.json.Decoder(list[Group]).decode


def _in_scope(repo: str | None, url: str | None) -> tuple[str, dict[str, object]]:
    """SQL and values that select one folded repository, or one host, or everything."""
    of_repo = "1" if repo is None else "c.repo = :repo"
    values: dict[str, object] = {"repo": repo, "host": url and url.lower()}
    return f"{of_repo} AND (:host IS NULL OR c.host = :host)", values


def _groups(tx: Tx, condition: str, values: dict[str, object]) -> list[Group]:
    sql = f"""SELECT json_group_array(json_array(repo, state, host, running, paused, pending_id))
        FROM (SELECT c.repo, c.state, c.host, {_RUNNING} AS running, {_PAUSED} AS paused, pending_id
            FROM minerd_counts c CROSS JOIN minerd_pending ON pending_id = (
                SELECT pending_id FROM minerd_pending
                WHERE (repo, state, host) = (c.repo, c.state, c.host) ORDER BY {ORDER} LIMIT 1)
            WHERE (c.state = 'ready_issue' OR c.state = 'ready_other' OR c.state = 'claimed')
                AND {condition}
            ORDER BY {ORDER})"""
    return _decode_groups(tx.execute(sql, values).fetchone()[0])


def groups_with_work(tx: Tx, repo: str | None, url: str | None) -> list[Group]:
    """The groups of ready and claimed items, in the order of their first items."""
    return _groups(tx, *_in_scope(repo, url))


def open_groups(tx: Tx, repo: str | None, url: str | None, repo_cap: int | None) -> list[Group]:
    """Those of `groups_with_work` whose repository is neither paused nor at this cap."""
    in_scope, values = _in_scope(repo, url)
    is_open = f"(:cap IS NULL OR {_RUNNING} < :cap) AND NOT {_PAUSED}"
    return _groups(tx, f"{in_scope} AND {is_open}", {**values, "cap": repo_cap})


def sizes(tx: Tx, where: Filter) -> Counter[State]:
    in_scope, values = _in_scope(where.repo and folded(where.repo), where.url)
    sql = f"SELECT state, sum(size) FROM minerd_counts c WHERE {in_scope} GROUP BY state"
    return Counter({State(state): size for state, size in tx.execute(sql, values)})


def delays(tx: Tx, repo: str | None) -> tuple[int, int | None]:
    """How many items are delayed, and when the first of them is due."""
    sql = """SELECT count(*), min(not_before) FROM minerd_pending
        WHERE not_before NOT NULL AND (?1 IS NULL OR +repo = ?1)"""
    count, due = tx.execute(sql, (repo and folded(repo),)).fetchone()
    return count, due


def running_total(tx: Tx) -> int:
    return int(tx.value("SELECT total(size) FROM minerd_counts WHERE state = 'running'"))


def _order(least_tried: bool) -> str:
    return f"ORDER BY {'attempts_count, ' if least_tried else ''}{ORDER} LIMIT ? OFFSET ?"


def items_of(
    tx: Tx,
    group: Group,
    limit: int,
    offset: int = 0,
    least_tried: bool = False,
    among: Collection[str] | None = None,
) -> list[Item]:
    """A page of the group's items, or of those of them whose identifiers are `among` these."""
    condition, values = _IN_GROUP, [group.repo, group.state, group.host]
    if among is not None:
        condition = f"{_NAMED} AND +state = ?"
        values = [as_json([(group.repo, group.host, name) for name in among]), group.state]
    return select_pending(tx, f"{condition} {_order(least_tried)}", *values, limit, offset)


def sizes_among(tx: Tx, keys: Collection[Key]) -> Counter[State]:
    sql = f"SELECT state FROM minerd_pending WHERE {_NAMED}"
    return Counter(State(state) for (state,) in tx.execute(sql, (as_json(keys),)))


def upcoming(tx: Tx, where: Filter, limit: int) -> list[Item]:
    """The first items that are neither delayed, parked nor held."""
    groups = groups_with_work(tx, where.repo and folded(where.repo), where.url)[:limit]
    firsts = (items_of(tx, group, limit) for group in groups)
    return list(islice(heapq.merge(*firsts, key=attrgetter("order")), limit))


def owned_running(tx: Tx, group: Group) -> dict[int, str]:
    """The identifier, by token, of each item that an owner holds in the group's repository."""
    sql = f"""SELECT token, identifier FROM minerd_pending CROSS JOIN minerd_leases USING {KEY}
        WHERE {_IN_GROUP} AND owner IS NOT NULL"""
    return dict(tx.execute(sql, (group.repo, State.RUNNING, group.host)))


def delete_if_orphaned(tx: Tx, pending_id: int) -> None:
    """Another program's REPLACE can remove a queue row without firing a trigger."""
    if not select_pending(tx, "pending_id = ?", pending_id):
        tx.execute("DELETE FROM minerd_pending WHERE pending_id = ?", (pending_id,))


_CLAIMED_IN_GROUPS = f"claimed AND state = 'claimed' AND repo || ' ' || host {AMONG}"


def _names(groups: list[Group]) -> str:
    return as_json([f"{group.repo} {group.host}" for group in groups])


def claimed_by(
    tx: Tx, owner: str | None, groups: list[Group], offset: int, least_tried: bool
) -> Item | None:
    """One of the items in these groups that are marked as claimed by this owner."""
    condition = f"claimant IS ? AND {_CLAIMED_IN_GROUPS} {_order(least_tried)}"
    return next(iter(select_pending(tx, condition, owner, _names(groups), 1, offset)), None)


def claimants_among(tx: Tx, owners: set[str | None], groups: list[Group]) -> set[str | None]:
    """Those of these owners for whom `claimed_by` would find an item."""
    sql = f"""SELECT o.value FROM json_each(?) o WHERE EXISTS (
        SELECT 1 FROM minerd_pending WHERE claimant IS o.value AND {_CLAIMED_IN_GROUPS})"""
    return {owner for (owner,) in tx.execute(sql, (as_json(owners), _names(groups)))}


def marked_claimed(tx: Tx, after: int, limit: int) -> list[Item]:
    condition = "claimed AND pending_id > ? ORDER BY pending_id LIMIT ?"
    return select_pending(tx, condition, after, limit)


def queued_for(tx: Tx, issues: list[Issue]) -> list[Item]:
    """The queued items of these issues."""
    keys = as_json([key_of(issue) for issue in issues])
    return select_pending(tx, f"{_NAMED} AND +status = 'queued'", keys)


def mark_claimed(tx: Tx, items: list[Item], claimants: Mapping[Issue, Claimant]) -> None:
    """Mark each of these items as claimed by its issue's claimant, or as not claimed."""
    ids_by_mark = defaultdict(list)
    for item in items:
        claimant = claimants.get(issue) if (issue := item.issue) else None
        mark = claimant is not None, claimant.owner if claimant else None
        if mark != (item.claimed, item.claimant if item.claimed else None):
            ids_by_mark[mark].append(item.pending_id)
    sql = f"UPDATE minerd_pending SET claimed = ?, claimant = ? WHERE pending_id {AMONG}"
    tx.executemany(sql, [(*mark, as_json(ids)) for mark, ids in ids_by_mark.items()])
