"""Keeping the claim ledger in line with the queue's leases."""

import asyncio
from collections.abc import Callable
from functools import partial

from minerd.sqlite.connection import StoreError, Tx
from minerd.stores import claims, mirrors
from minerd.stores.claims import Issue
from minerd.stores.mirrors import ItemLease
from minerd.stores.opening import Stores

_LOCK_PATIENCE_SECONDS = 0.2


def reconcile(tx: Tx, item_leases: dict[int, ItemLease], highest: int | None) -> int:
    """Make the mirrors of these leases, by token, say what they do. Doing it twice does no more.

    `highest` is the highest token that has had a mirror. It tells a take whose mirror is still to
    be written from one whose owner has released the claim. Gives the new one.
    """
    known = highest or 0
    _end(tx, [each for token, each in item_leases.items() if each.ending and token <= known])
    for token, each in sorted(item_leases.items()):
        if token > known:
            mirrors.begin(tx, each.issue, each.lease, only_if_unknown=highest is None)
            _end(tx, [each] if each.ending else [])
        elif each.ending is None:
            mirrors.copy_terms(tx, each.lease)
    return max(known, *item_leases, 0)


def _end(tx: Tx, ended: list[ItemLease]) -> None:
    for ending in {each.ending for each in ended if each.ending}:
        tokens = [each.lease.token for each in ended if each.ending == ending]
        claims.end_leased(tx, "follows", tokens, ending)


class Mirror:
    def __init__(self, stores: Stores) -> None:
        self._claims = stores.claims
        self._queue = stores.queue
        self.cursor: int | None = None
        """How far the queue's changes have been mirrored. None if that is not known."""
        self.wanted = 0
        """How far they go."""
        self.on_failure: Callable[[], None] = lambda: None
        self._written: asyncio.Event | None = None

    @property
    def is_behind(self) -> bool:
        return self.cursor != self.wanted

    def catch_up(self, tx: Tx) -> list[Issue] | None:
        """In the claim ledger's transaction. Gives the issues concerned, or None for any."""
        if not self.is_behind:
            return []
        try:
            item_leases, end, whole = self._queue.peek(
                lambda queue: mirrors.changed_leases(queue, self.cursor)
            )
            if not whole:
                item_leases = self._queue.peek(mirrors.every_lease)
                granted = self._queue.peek(mirrors.highest_granted)
        except StoreError:
            return []  # A failing queue stops no claim.
        before = highest = mirrors.highest_mirrored(tx)
        if not whole:
            numbers = {token: each.issue.number for token, each in item_leases.items()}
            orphans = [token for token, n in mirrors.followed(tx) if numbers.get(token) != n]
            claims.end_leased(tx, "follows", orphans, "released")
            if highest is not None and highest > granted:  # The queue is another, or an older one.
                highest = None
        if (highest := reconcile(tx, item_leases, highest)) != before:
            mirrors.set_highest_mirrored(tx, highest)
        self.cursor = self.wanted = end
        return [each.issue for each in item_leases.values()] if whole else None

    def write_soon(self) -> None:
        """Called after each of the queue's commits."""
        if self.is_behind:
            written = self._written = asyncio.Event()
            self._claims.touch().add_done_callback(partial(self._finish, written))
            self._give_up_if_locked(written, 0)

    def _finish(self, written: asyncio.Event, write: asyncio.Future[None]) -> None:
        if write.cancelled() or write.exception():
            self.on_failure()
        written.set()

    def _give_up_if_locked(self, written: asyncio.Event, looks: int) -> None:
        if looks and self._claims.writer.awaits_lock:
            written.set()
        elif not written.is_set():
            loop = asyncio.get_running_loop()
            loop.call_later(_LOCK_PATIENCE_SECONDS, self._give_up_if_locked, written, looks + 1)

    async def written(self) -> None:
        """Wait for the mirror of what has committed, unless the claim ledger is locked or failing.

        The item's lease holds the issue either way, so its holder need not wait any longer.
        """
        if self._written is not None:
            await self._written.wait()
