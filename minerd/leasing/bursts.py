"""Serving the takes, or the dones, that share a commit all at once.

Each handles only the calls whose answer is plain, and leaves the rest to be made one by one.
"""

from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

from minerd.leasing.picking import Wish, can_be_named
from minerd.leasing.turns import QueueTurn
from minerd.sqlite.connection import Tx
from minerd.stores import leases, names
from minerd.stores.leases import Credentials, LeaseRequest
from minerd.stores.queue import bursts, transitions
from minerd.stores.queue.queue_items import Item, Key


class Take(NamedTuple):
    """It has no cap to mind, and wants the best item."""

    wish: Wish
    terms: LeaseRequest
    answer: Callable[[list[Item]], object]


def take(turn: QueueTurn, tx: Tx, wanted: list[Take]) -> list[object]:
    turn.take_back_abandoned(tx)
    wish = wanted[0].wish
    alike = list(takewhile(lambda each: each.wish == wish, wanted))
    first = bursts.best(tx, wish.repo, wish.url, len(alike))
    first = list(takewhile(lambda item: item.claimant is None and can_be_named(tx, item), first))
    issues = [item.issue for item in first]
    claimed = turn.claimants.of([issue for issue in issues if issue])
    free: dict[tuple[str, str], Item] = {}
    for item, issue, busy in zip(first, issues, bursts.are_worked_on(tx, first), strict=True):
        name = names.folded(item.repo), item.identifier
        if busy or issue in claimed or name in free:
            break
        free[name] = item
    taken = bursts.take(tx, [(i, t.terms) for i, t in zip(free.values(), alike, strict=False)])
    answers = [each.answer([item]) for each, item in zip(alike, taken, strict=False)]
    return answers + [None] * (len(wanted) - len(answers))


def finish(tx: Tx, wanted: list[tuple[Key, Credentials]]) -> list[Item | None]:
    answers: list[Item | None] = []
    held, seen = [], set()
    for (_, proof), item in zip(wanted, bursts.find(tx, [key for key, _ in wanted]), strict=True):
        answers.append(None)
        if item is not None and item.rowid not in seen:
            seen.add(item.rowid)
            if item.lease and not item.lease.supervised and leases.is_holder(item.lease, proof):
                held.append(item)
                answers[-1] = transitions.as_done(item)
    bursts.finish(tx, held)
    return answers
