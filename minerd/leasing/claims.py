"""What callers do with claims: claim an issue, and renew, release and list claims."""

from contextlib import suppress

from minerd.leasing import links
from minerd.leasing.coordinator import Coordinator
from minerd.leasing.lease_watch import LeaseWatch
from minerd.leasing.wait_list import Refused, Waiter
from minerd.settings import Settings
from minerd.sqlite.connection import StoreError, Tx
from minerd.sqlite.database import Database
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Claim, ClaimRow, Issue
from minerd.stores.events.watches import OpenLink
from minerd.stores.leases import Credentials, Lease, LeaseRequest
from minerd.stores.names import Filter
from minerd.stores.queue import queue_items, transitions
from minerd.tasks.caller import Caller

_BY_FORCE = transitions.Ending("stopped", "its claim was released by force")


class Claims:
    def __init__(self, coordinator: Coordinator, events: Database, settings: Settings) -> None:
        self._store = coordinator.claims
        self._queue = coordinator.queue
        self._waiters = coordinator.claim_waiters
        self._events = events
        self.lease_watch = LeaseWatch(self._store)
        self._cap = settings.max_claims_per_repo
        self._max_failures = settings.max_failures

    def _item_lease(self, issue: Issue) -> Lease | None:
        with suppress(StoreError):  # A failing queue stops no claim.
            item = self._queue.peek(lambda tx: queue_items.find(tx, queue_items.key_of(issue)))
            return item.lease if item else None
        return None

    async def claim(
        self,
        issue: Issue,
        request: LeaseRequest,
        note: str | None,
        caller: Caller,
        *,
        timeout: float,
        dry_run: bool,
    ) -> tuple[Claim, bool, OpenLink]:
        """The claim, whether this call took it, and the issue's open pull request."""

        def acquire(tx: Tx) -> tuple[ClaimRow, bool] | Refused:
            try:
                return claims.acquire(tx, issue, request, note, self._cap, self._item_lease)
            except claims.Unavailable as error:
                return Refused(error)

        outcome: tuple[ClaimRow, bool] | Refused
        if timeout > 0 and not dry_run:
            outcome = await self._waiters.wait(Waiter(issue, request, caller, acquire), timeout)
        else:
            outcome = await self._store.write(acquire, dry_run)
        if isinstance(outcome, Refused):
            raise outcome.answer
        claim, acquired = outcome
        link = await links.for_command(self._queue, self._events, issue, request)
        return claim.record(), acquired, link

    async def renew(
        self, issue: Issue, holder: Credentials, ttl: int | None, dry_run: bool
    ) -> Claim:
        """Renew a plain claim, or the item that a mirror shows."""

        def renew_unless_mirror(tx: Tx) -> ClaimRow:
            claim = claims.held_by(tx, issue, holder)
            return claim if claim.item_token else claims.extend(tx, claim, ttl)

        claim = await self._store.write(renew_unless_mirror, dry_run)
        if claim.item_token is None:
            return claim.record()
        key, item_holder = queue_items.key_of(issue), Credentials(token=claim.item_token)
        item = await self._queue.write(
            lambda tx: transitions.renew(tx, key, item_holder, ttl), dry_run
        )
        renewed = claim.record()
        renewed.expires_at = item.record().expires_at
        return renewed

    async def release(self, issue: Issue, holder: Credentials, dry_run: bool) -> tuple[Claim, bool]:
        """The released claim, and whether its queue item is still held."""

        def release_unless_forced_mirror(tx: Tx) -> tuple[Claim, bool] | ClaimRow:
            if holder.force and (claim := claims.find_active(tx, issue)) and claim.item_token:
                return claim
            return claims.release(tx, issue, holder), self._item_lease(issue) is not None

        outcome = await self._store.write(release_unless_forced_mirror, dry_run)
        if isinstance(outcome, ClaimRow):
            return await self._take_item_away(outcome, dry_run), False
        return outcome

    async def _take_item_away(self, mirror: ClaimRow, dry_run: bool) -> Claim:
        """Forcing a mirror free gives its item back, or the holder would work on unclaimed."""

        def give_back(tx: Tx) -> None:
            if mirror.item_token and (item := queue_items.by_token(tx, mirror.item_token)):
                transitions.give_back(tx, item, _BY_FORCE, self._max_failures)

        await self._queue.write(give_back, dry_run)
        try:
            await self._store.catch_up()
        except StoreError as error:
            done = "" if dry_run else ". Its item has been given back, and the claim will follow"
            raise StoreError(error.kind, error.detail + done) from None
        return mirror._replace(status="released", lease=None).record()

    async def page(
        self, where: Filter, owner: str | None, status: claims.Status | None, after: int, limit: int
    ) -> tuple[list[Claim], bool]:
        return await self._store.read(
            lambda tx: claims.page(tx, where, owner, status, after, limit)
        )

    async def reclaim(self, max_age: int, where: Filter, dry_run: bool) -> tuple[list[Claim], int]:
        """The first of the claims that this expired, and how many there were."""
        return await self._store.write(lambda tx: claims.reclaim(tx, max_age, where), dry_run)
