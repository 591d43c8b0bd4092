"""Claiming an issue, and renewing and releasing the claim."""

from collections.abc import Callable
from typing import NamedTuple

from minerd.leasing import links
from minerd.leasing.links import NO_LINK, Link
from minerd.leasing.turns import ClaimTurn, topic_of
from minerd.leasing.waiters import Blocked, Obstacle, Waiter
from minerd.settings import Settings
from minerd.sqlite.connection import StoreError, Tx
from minerd.sqlite.writer import Joint
from minerd.stores import leases
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Claim, Issue, Stored
from minerd.stores.leases import Credentials, LeaseRequest
from minerd.stores.names import Filter
from minerd.stores.opening import Stores
from minerd.stores.queue import queue_items, transitions
from minerd.tasks.caller import Caller

_BY_FORCE = transitions.Ending("stopped", "its claim was released by force")


class _Mirrored(NamedTuple):
    """The call is about a mirror, so it is its item that has to change."""

    claim: Stored
    item_token: int


def _mirrored(claim: Stored | None) -> _Mirrored | None:
    if claim is None or claim.lease is None or claim.lease.follows is None:
        return None
    return _Mirrored(claim, claim.lease.follows)


class Claims:
    def __init__(self, stores: Stores, settings: Settings, turn: ClaimTurn) -> None:
        self._ledger = stores.claims
        self._queue = stores.queue
        self._events = stores.events
        self._cap = settings.max_claims_per_repo
        self._max_failures = settings.max_failures
        self._mirror = turn.mirror
        self._item_lease = turn.item_lease
        self.waiters = turn.line

    async def claim(
        self,
        issue: Issue,
        terms: LeaseRequest,
        note: str | None,
        caller: Caller,
        patience: float,
        dry_run: bool,
    ) -> tuple[Claim, bool, Link]:
        """The claim, and whether this call took it."""

        def acquire(tx: Tx) -> tuple[Stored, bool]:
            return claims.acquire(tx, issue, terms, note, self._cap, self._item_lease)

        plain = note is None and self._cap is None and terms.owner is not None
        if plain and not (dry_run or patience):
            stored, acquired = await self._ledger.write(
                Joint(acquire, self._claim_all, (issue, terms))
            )
        elif dry_run or patience <= 0:
            stored, acquired = await self._ledger.write(acquire, dry_run)
        else:
            stored, acquired = await self._wait_for(issue, terms, acquire, caller, patience)
        link = await links.for_command(self._events, issue) if terms.supervised else NO_LINK
        return stored.record(), acquired, link

    def _claim_all(self, tx: Tx, wanted: list[tuple[Issue, LeaseRequest]]) -> list[object]:
        """Most claims are of new issues, and many of those cost little more than one."""
        offers = [claims.New(i, leases.offer(tx.now, t, claims.DEFAULT_TTL)) for i, t in wanted]
        return [new and (new, True) for new in claims.add_new(tx, offers)]

    async def _wait_for(
        self,
        issue: Issue,
        terms: LeaseRequest,
        acquire: Callable[[Tx], tuple[Stored, bool]],
        caller: Caller,
        patience: float,
    ) -> tuple[Stored, bool]:
        topic = topic_of(issue)

        def attempt(tx: Tx) -> tuple[Stored, bool] | Blocked:
            try:
                return acquire(tx)
            except claims.Held as error:
                return Blocked(Obstacle(topic), error)
            except claims.CapReached as error:
                return Blocked(Obstacle(topic.repo, topic.url), error)

        waiter = Waiter(attempt, topic, (topic, terms.owner), caller)
        outcome: tuple[Stored, bool] | Blocked = await self.waiters.enter(waiter, patience)
        if isinstance(outcome, Blocked):
            raise outcome.answer
        return outcome

    async def renew(
        self, issue: Issue, proof: Credentials, ttl: int | None, dry_run: bool
    ) -> Claim:
        def renew_claim(tx: Tx) -> Stored | _Mirrored:
            claim = claims.held_by(tx, issue, proof)
            return _mirrored(claim) or claims.extend(tx, claim, ttl)

        found = await self._ledger.write(renew_claim, dry_run)
        if not isinstance(found, _Mirrored):
            return found.record()
        key, holder = queue_items.key_of(issue), Credentials(token=found.item_token)
        item = await self._queue.write(lambda tx: transitions.renew(tx, key, holder, ttl), dry_run)
        await self._mirror.written()
        assert item.lease is not None and found.claim.lease is not None
        lease = found.claim.lease._replace(expires_at=item.lease.expires_at)
        return found.claim._replace(lease=lease).record()

    async def release(self, issue: Issue, proof: Credentials, dry_run: bool) -> tuple[Claim, bool]:
        """The released claim, and whether its queue item is still held."""

        def release_claim(tx: Tx) -> tuple[Claim, bool] | _Mirrored:
            if proof.force and (found := _mirrored(claims.find_active(tx, issue))):
                return found
            return claims.release(tx, issue, proof), self._item_lease(issue) is not None

        found = await self._ledger.write(release_claim, dry_run)
        if not isinstance(found, _Mirrored):
            return found

        def take_item_away(tx: Tx) -> None:
            # The item goes too, or its holder would work on without the claim.
            if item := queue_items.by_token(tx, found.item_token):
                transitions.give_back(tx, item, _BY_FORCE, self._max_failures)

        await self._queue.write(take_item_away, dry_run)
        try:
            await self._ledger.touch()
        except StoreError as error:
            done = "" if dry_run else ". Its item has been given back, and the claim will follow"
            raise StoreError(error.kind, error.detail + done) from None
        return found.claim._replace(status="released", lease=None).record(), False

    async def page(
        self, where: Filter, owner: str | None, status: claims.Status | None, after: int, limit: int
    ) -> tuple[list[Claim], bool]:
        return await self._ledger.read(
            lambda tx: claims.page(tx, where, owner, status, after, limit)
        )

    async def reclaim(self, max_age: int, where: Filter, dry_run: bool) -> tuple[list[Claim], int]:
        """The first of the claims that this expired, and how many there were."""
        return await self._ledger.write(lambda tx: claims.reclaim(tx, max_age, where), dry_run)
