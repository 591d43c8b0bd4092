"""Keeping the claim ledger in line with the queue's leases."""

import asyncio
from collections.abc import Callable

from minerd.sqlite.connection import StoreError, Tx
from minerd.stores.claims import claims, mirrors
from minerd.stores.claims.claims import Issue
from minerd.stores.claims.mirrors import ItemLease
from minerd.stores.opening import Stores

_LOCK_PATIENCE_SECONDS = 0.2


def reconcile(tx: Tx, item_leases: dict[int, ItemLease], highest: int | None) -> int:
    """Make the mirrors of these leases, by token, say what they do. Doing it twice does no more.

    `highest` is the highest token that has had a mirror. It tells a take whose mirror is still to
    be written from one whose owner has released the claim. Gives the new one.
    """
    known = highest or 0
    old = [each for token, each in item_leases.items() if token <= known]
    for ending in {each.ending for each in old if each.ending}:
        tokens = [each.lease.token for each in old if each.ending == ending]
        claims.end_leased(tx, "follows", tokens, ending)
    for each in old:
        if each.ending is None:
            mirrors.copy_terms(tx, each.lease)
    new = [item_leases[token] for token in sorted(item_leases) if token > known]
    # Those that are over come first, so that the events never show more claims than there were.
    for over in (True, False):
        batch = [each for each in new if bool(each.ending) == over]
        mirrors.begin(tx, batch, only_if_unknown=highest is None)
    return max(known, *item_leases, 0)


class Mirror:
    def __init__(self, stores: Stores) -> None:
        self._claims = stores.claims
        self._queue = stores.queue
        self.cursor: int | None = None
        """How far the queue's changes have been mirrored. None if that is not known."""
        self.wanted = 0
        """How far they go."""
        self.write_later: Callable[[], None] = lambda: None
        self._durable: int | None = None
        self._writing: asyncio.Event | None = None
        self._locked_out = False
        stores.claims.before_reads = self._flush

    def catch_up(self, tx: Tx) -> list[Issue] | None:
        """In the claim ledger's transaction. Gives the issues concerned, or None for any."""
        if self.cursor == self.wanted:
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

    def settled(self, error: Exception | None) -> None:
        """After each of the claim ledger's transactions."""
        self._locked_out = False
        if error is None:
            self._durable = self.cursor
        elif self.cursor != self.wanted:
            self.write_later()

    def follow(self, at_once: bool) -> None:
        """After each of the queue's transactions."""
        self._writing = None
        if self._durable != self.wanted:
            if at_once and not self._locked_out:
                self._writing = self._write()
            else:
                self.write_later()

    async def written(self) -> None:
        """Wait for the mirrors that are being written, unless the claim ledger is locked.

        The item's lease holds the issue either way, so its holder need not wait any longer.
        """
        if self._writing is not None:
            await self._writing.wait()

    async def _flush(self) -> None:
        if self._durable != self.wanted and not self._locked_out:
            await self._write().wait()

    def _write(self) -> asyncio.Event:
        over = asyncio.Event()

        def finish(write: asyncio.Future[None]) -> None:
            over.set()
            if not write.cancelled():
                write.exception()  # A chore tries again, and reports it.

        def give_up_if_locked() -> None:
            if not over.is_set() and self._claims.writer.awaits_lock:
                self._locked_out = True
                over.set()
            elif not over.is_set():
                loop.call_later(_LOCK_PATIENCE_SECONDS, give_up_if_locked)

        loop = asyncio.get_running_loop()
        loop.call_later(_LOCK_PATIENCE_SECONDS, give_up_if_locked)
        self._claims.touch().add_done_callback(finish)
        return over
