"""Queueing thousands of items in a few statements."""

import msgspec

from minerd.host.clock import timestamp
from minerd.sqlite.connection import Tx, roomy_cache
from minerd.stores import names
from minerd.stores.names import as_json, field
from minerd.stores.queue.queue_items import Item, Key
from minerd.stores.queue.transitions import Effect, add

_TABLE = "miner_portfolio_queue"
_ANY_ROW = f"SELECT 1 FROM {_TABLE} WHERE identifier = {field(2)} AND repo_full_name COLLATE NOCASE"
_SURVEY = f"""SELECT json_group_array(iif(
    EXISTS ({_ANY_ROW} = {field(0)}) OR EXISTS ({_ANY_ROW} = {field(0)} || '.git'),
    NULL, {names.stored_spelling_sql(_TABLE, field(0))})) FROM json_each(?)"""
_INSERT = f"""INSERT INTO {_TABLE} (api_base_url, repo_full_name, identifier, priority, enqueued_at,
    status) SELECT {", ".join(map(field, range(4)))}, ?, 'queued' FROM json_each(?)"""


def add_all(tx: Tx, wanted: list[tuple[Key, float]], if_new: bool) -> list[tuple[Item, Effect]]:
    """As `add` for each. A statement an item would copy each page that it touches, every time."""
    new = _insert_unknown(tx, wanted) if len(wanted) > 1 else {}
    return [
        (new[place], "added") if place in new else add(tx, key, priority, if_new)
        for place, (key, priority) in enumerate(wanted)
    ]


def _insert_unknown(tx: Tx, wanted: list[tuple[Key, float]]) -> dict[int, Item]:
    found = msgspec.json.decode(tx.value(_SURVEY, as_json([key for key, _ in wanted])))
    now, seen, spellings = timestamp(tx.now), set(), dict[str, str]()
    rows: dict[int, tuple[str, str, str, float]] = {}
    for place, ((repo, url, identifier), priority) in enumerate(wanted):
        # SQLite may read a long decimal a hair off, so those are left to `add`.
        exact = priority < 2**32 and float(priority * 1024).is_integer()
        if found[place] is not None and exact and (repo.lower(), identifier) not in seen:
            rows[place] = (
                url,
                spellings.setdefault(repo.lower(), found[place]),
                identifier,
                priority,
            )
        seen.add((repo.lower(), identifier))
    # In many repositories, it comes back to each page of each index several times.
    with roomy_cache(tx):
        last = tx.execute(_INSERT, (now, as_json(list(rows.values())))).lastrowid or 0
    return {
        place: Item(rowid, *row, "queued", now, 0, 0)
        for rowid, (place, row) in enumerate(rows.items(), last - len(rows) + 1)
    }
