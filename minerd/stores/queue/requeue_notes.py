"""The instruction that a person gave with `queue requeue --note`.

A trigger deletes the note when an attempt ends `done`, so a failed attempt does not use it up.
"""

from minerd.sqlite.connection import Tx
from minerd.stores import names
from minerd.stores.queue import launches, needs
from minerd.stores.queue.queue_items import Item, Key


def put(tx: Tx, item: Item, note: str) -> None:
    """Replace the item's note. An answer to its agent's question is added to the note instead."""
    need = needs.get(tx, item.key)
    if need and need.is_question and (standing := get(tx, item.key)):
        note = f"{standing}\n\n{note}"
    tx.execute("INSERT OR REPLACE INTO minerd_requeue_notes VALUES (?, ?, ?, ?)", (*item.key, note))
    launches.supersede(tx, item.key)


def get(tx: Tx, key: Key) -> str | None:
    note: str | None = tx.value(
        f"""SELECT note FROM minerd_requeue_notes
        WHERE {names.SAME_REPO_AND_URL} AND identifier = ?3""",
        *key,
    )
    return note
