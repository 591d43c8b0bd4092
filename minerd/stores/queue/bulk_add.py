"""Queueing thousands of items in a few statements."""

import msgspec

from minerd.host.clock import timestamp
from minerd.sqlite.connection import Tx, pragma
from minerd.stores import names
from minerd.stores.names import as_json, json_field
from minerd.stores.queue.queue_items import Item, Key
from minerd.stores.queue.transitions import Effect, add

_TABLE = "miner_portfolio_queue"
_CACHE_KIB = 32 * 1024
_ANY_ROW = (
    f"SELECT 1 FROM {_TABLE} WHERE identifier = {json_field(2)} AND repo_full_name COLLATE NOCASE"
)
# For each key, this gives null if it has a row, or else the repository's stored spelling.
_SPELLINGS_OF_NEW = f"""SELECT json_group_array(iif(
    EXISTS ({_ANY_ROW} = {json_field(0)}) OR EXISTS ({_ANY_ROW} = {json_field(0)} || '.git'),
    NULL, {names.stored_spelling_sql(_TABLE, json_field(0))})) FROM json_each(?)"""
_INSERT = f"""INSERT INTO {_TABLE} (api_base_url, repo_full_name, identifier, priority, enqueued_at,
    status) SELECT {", ".join(map(json_field, range(4)))}, ?, 'queued' FROM json_each(?)"""


def add_all(tx: Tx, wanted: list[tuple[Key, float]], if_new: bool) -> list[tuple[Item, Effect]]:
    """Like `add` for each item, but the new ones share a statement.

    Inside a savepoint, SQLite keeps in memory a copy of every page for each statement that
    touches it. One statement for each item of a long list would take hundreds of megabytes.
    """
    new = _insert_unknown(tx, wanted) if len(wanted) > 1 else {}
    return [
        (new[index], "added") if index in new else add(tx, key, priority, if_new)
        for index, (key, priority) in enumerate(wanted)
    ]


def _insert_unknown(tx: Tx, wanted: list[tuple[Key, float]]) -> dict[int, Item]:
    """Insert the items that have no row, and return them by their index in `wanted`."""
    found = msgspec.json.decode(tx.value(_SPELLINGS_OF_NEW, as_json([key for key, _ in wanted])))
    now, seen, spellings = timestamp(tx.now), set(), dict[str, str]()
    rows: dict[int, tuple[str, str, str, float]] = {}
    for index, ((repo, url, identifier), priority) in enumerate(wanted):
        # SQLite may read a long decimal slightly wrong, so those are left to `add`.
        exact = priority < 2**32 and float(priority * 1024).is_integer()
        if found[index] is not None and exact and (repo.lower(), identifier) not in seen:
            rows[index] = (
                url,
                spellings.setdefault(repo.lower(), found[index]),
                identifier,
                priority,
            )
        seen.add((repo.lower(), identifier))
    # With many repositories, the insert returns to each index page several times.
    with pragma(tx, "cache_size", -_CACHE_KIB):
        last = tx.execute(_INSERT, (now, as_json(list(rows.values())))).lastrowid or 0
    return {
        index: Item(rowid, *row, status="queued", enqueued_at=now, attempts=0, failures=0)
        for rowid, (index, row) in enumerate(rows.items(), last - len(rows) + 1)
    }
