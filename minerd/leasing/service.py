"""Claims and the queue together: taking `issue:N` claims the issue, and the claim ends with it.

No transaction spans the two files. The item always changes first, and its claim follows:
a claim's lease names the item's token, so whatever a crash leaves behind, `heal` can put right.
Nobody is told of an item until its claim has committed too.
"""

import logging
from collections.abc import Callable
from functools import partial

import anyio

from minerctl import MinerdError
from minerd.leasing.waiters import Line
from minerd.settings import Settings
from minerd.sqlite.connection import Tx
from minerd.stores import claims, leases, queue, queue_items
from minerd.stores.claims import Claim, Issue
from minerd.stores.leases import Lease, Proof, Terms
from minerd.stores.opening import Stores
from minerd.stores.picking import Obstacle, Picker, Wish
from minerd.stores.queue_items import Item, Key
from minerd.tasks.caller import Caller

log = logging.getLogger(__name__)
_LOST_THE_RACE = ("claim_held", "claim_cap_reached")


class Work:
    def __init__(self, stores: Stores, settings: Settings) -> None:
        self._claims = stores.claims
        self._queue = stores.queue
        self._claim_cap = settings.max_claims_per_repo
        self._max_failures = settings.max_failures
        self.claim_line = Line(stores.claims)
        self.queue_line = Line(stores.queue)
        self.needs_healing = False
        # Set when one store's transaction has looked at the other. Only then can a change there
        # help a waiter, so workers that wait on an empty queue do not try again after every claim.
        self._claims_matter = self._items_matter = False
        stores.claims.on_change.append(self._wake_takers)
        stores.queue.on_change.append(self._wake_claimants)
        stores.claims.writer.before_writes = claims.expire_overdue
        stores.queue.writer.before_writes = partial(
            queue.expire_overdue, max_failures=settings.max_failures
        )

    def _wake_takers(self) -> None:
        if self._claims_matter:
            self._claims_matter = False
            self.queue_line.wake()

    def _wake_claimants(self) -> None:
        if self._items_matter:
            self._items_matter = False
            self.claim_line.wake()

    async def wake_for_abandoned(self, now: int) -> None:
        if len(self.queue_line) > 0 and await self._queue.read(
            lambda tx: bool(queue.abandoned(tx, now))
        ):
            self.queue_line.wake()

    async def claim(
        self,
        issue: Issue,
        terms: Terms,
        note: str | None,
        caller: Caller,
        patience: float,
        dry_run: bool,
    ) -> tuple[claims.Stored, bool]:
        def acquire(tx: Tx) -> tuple[claims.Stored, bool]:
            item_lease = partial(self._item_lease, issue)
            return claims.acquire(tx, issue, terms, note, self._claim_cap, item_lease=item_lease)

        if dry_run:
            return await self._claims.write(acquire, dry_run=True)
        return await self.claim_line.enter(acquire, caller, patience)

    def _item_lease(self, issue: Issue) -> Lease | None:
        self._items_matter = True
        try:
            item = self._queue.peek(lambda tx: queue_items.find(tx, _key_of(issue)))
        except MinerdError:
            return None  # A failing queue stops no claim.
        return item.lease if item else None

    async def renew_claim(
        self, issue: Issue, proof: Proof, ttl: int | None, dry_run: bool
    ) -> Claim:
        claim = await self._claims.write(lambda tx: claims.renew(tx, issue, proof, ttl), dry_run)
        if claim.lease is not None and (item_token := claim.lease.follows) and not dry_run:

            def extend_item(tx: Tx) -> None:
                if item := queue_items.by_token(tx, item_token):
                    queue.extend(tx, item, ttl)

            await self._queue.write(extend_item)
        return claim.record()

    async def release_claim(self, issue: Issue, proof: Proof, dry_run: bool) -> Claim:
        if proof.force and not dry_run:
            claim = await self._claims.read(lambda tx: claims.find_active(tx, issue))
            if claim and claim.lease and (item_token := claim.lease.follows):
                # The item goes too, or its holder would work on without the claim.
                await self._queue.write(partial(self._take_away, item_token))
                await self._release_claim_of(item_token)
                return claim._replace(status="released", lease=None).record()
        return await self._claims.write(lambda tx: claims.release(tx, issue, proof), dry_run)

    def _take_away(self, token: int, tx: Tx) -> None:
        if item := queue_items.by_token(tx, token):
            queue.give_back(tx, item, 0, self._max_failures)

    async def take(
        self, wish: Wish, spread: bool, caller: Caller, patience: float, dry_run: bool
    ) -> list[Item]:
        """One item or more, each with its claim. Raises `NothingToTake` with the reason."""
        leftovers: list[int] = []

        def pick(tx: Tx) -> list[Item]:
            queue.take_back_abandoned(tx, self._max_failures)
            picker = Picker(tx, wish, partial(self._obstacle, tx, wish.terms, leftovers))
            return picker.take_spread() if spread else picker.take_best()

        if dry_run:
            return await self._queue.write(pick, dry_run=True)
        deadline = anyio.current_time() + patience
        while True:
            items = await self.queue_line.enter(pick, caller, deadline - anyio.current_time())
            if kept := await self._claim_taken(items, leftovers):
                return kept

    def _obstacle(self, tx: Tx, terms: Terms, leftovers: list[int], item: Item) -> Obstacle | None:
        """Runs in the queue's transaction. A claim made just after this look undoes the take."""
        issue = item.issue
        if issue is None:
            return None
        self._claims_matter = True
        claim = self._claims.peek(lambda peek: claims.find_active(peek, issue))
        if claim is None:
            cap = None if terms.owner is None else self._claim_cap
            full = cap is not None and self._claims.peek(
                lambda peek: claims.is_full(peek, issue.repo, issue.url, cap)
            )
            return "claim_cap" if full else None
        lease = claim.lease
        if lease is not None and lease.follows is not None:
            if leases.is_live(tx, lease.follows):
                return "claimed"
            leftovers.append(lease.follows)
            return None
        ended = lease is not None and lease.has_ended(tx.now)
        return None if ended or claims.can_share(lease, terms, with_item=True) else "claimed"

    async def _claim_taken(self, items: list[Item], leftovers: list[int]) -> list[Item]:
        """Claim each item's issue, and put back the items for which that fails."""
        attempts = [
            (item, self._claims.write(claim_for))
            for item in items
            if (claim_for := self._claim_for(item, leftovers, self._claim_cap))
        ]
        kept, failure = list(items), None
        for item, attempt in attempts:
            try:
                await attempt
            except MinerdError as error:
                assert item.lease is not None
                kept.remove(item)
                await self._queue.write(partial(queue.put_back, token=item.lease.token))
                if error.kind not in _LOST_THE_RACE:
                    failure = error
        if failure is not None and not kept:
            raise failure
        return kept

    @staticmethod
    def _claim_for(
        item: Item, leftovers: list[int], cap: int | None
    ) -> Callable[[Tx], None] | None:
        issue, lease = item.issue, item.lease
        if issue is None or lease is None or lease.owner is None:
            return None

        def claim(tx: Tx) -> None:
            for token in leftovers:
                claims.end_following(tx, token, "expired")
            held, _ = claims.acquire(tx, issue, lease.terms, None, cap, lease.token)
            assert held.lease is not None
            if held.lease.follows not in (None, lease.token):
                raise MinerdError("claim_held", f"{issue} came with another item")
            claims.tie(tx, held.lease, lease.terms, lease.expires_at, lease.token)

        return claim

    async def renew_item(self, key: Key, proof: Proof, ttl: int | None, dry_run: bool) -> Item:
        item = await self._queue.write(lambda tx: queue.renew(tx, key, proof, ttl), dry_run)
        lease = item.lease
        if item.issue and lease and lease.owner is not None and lease.expires_at and not dry_run:
            await self._claims.write(partial(_keep_in_step, lease))
        return item

    async def end_item(
        self, change: Callable[[Tx], tuple[Item, Lease | None]], dry_run: bool = False
    ) -> Item:
        """Run a change that may end an item's lease, then free the claim that came with it."""
        item, ended = await self._queue.write(change, dry_run)
        if item.issue and ended is not None and ended.owner is not None and not dry_run:
            await self._release_claim_of(ended.token)
        return item

    async def _release_claim_of(self, item_token: int) -> None:
        try:
            await self._claims.write(lambda tx: claims.end_following(tx, item_token, "released"))
        except MinerdError as error:
            # The item's change is durable, so the caller is not told that it failed.
            log.warning("a claim will be freed later: %s", error)
            self.needs_healing = True

    async def settle_issue(self, issue: Issue) -> None:
        """Its pull request has merged: finish its item and free its claim, whoever holds them."""
        key, force = _key_of(issue), Proof(force=True)

        def settle(tx: Tx) -> None:
            if claims.find_active(tx, issue):
                claims.release(tx, issue, force, stop_command=False)

        def finish(tx: Tx) -> None:
            item = queue_items.find(tx, key)
            if item is not None and item.status != "done":
                queue.finish(tx, key, force, stop_command=False)

        await self._queue.write(finish)
        await self._claims.write(settle)

    async def heal(self) -> None:
        """Free the claims whose item's lease has ended."""
        self.needs_healing = True
        # Claims are read first: a token seen there and missing from the queue after has ended.
        tokens = await self._claims.read(claims.followed_tokens)
        ended = await self._queue.read(lambda tx: [t for t in tokens if not leases.is_live(tx, t)])
        self.needs_healing = False
        for token in ended:
            await self._release_claim_of(token)

    async def recover(self) -> None:
        """At start-up: also finish the takes and renewals that a crash cut off halfway."""
        await self.heal()
        claimed = set(await self._claims.read(claims.followed_tokens))
        running = await self._queue.read(lambda tx: list(queue_items.running(tx)))
        unclaimed = [item for item in running if item.lease and item.lease.token not in claimed]
        await self._claim_taken(unclaimed, [])
        for item in running:
            if item.lease is not None and item.lease.token in claimed:
                await self._claims.write(partial(_keep_in_step, item.lease))


def _key_of(issue: Issue) -> Key:
    return Key(issue.repo, issue.url, f"issue:{issue.number}")


def _keep_in_step(item_lease: Lease, tx: Tx) -> None:
    for claim in claims.following(tx, item_lease.token):
        assert claim.lease is not None
        claims.tie(tx, claim.lease, item_lease.terms, item_lease.expires_at, item_lease.token)
