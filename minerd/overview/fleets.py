"""The fleets that have made themselves known, for as long as their processes live."""

from minerctl import MinerdError
from minerd.host import processes
from minerd.host.clock import Clock
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores.queue import fleets, needs
from minerd.stores.queue.fleets import Fleet, FleetRow
from minerd.tasks.wakeup import Wakeup, wait_at_most

LONG_REST_MS = 3_600_000
_CHECK_SECONDS = 5
_MOST_FLEETS = 256


def _is_gone(fleet: FleetRow) -> bool:
    return fleet.state == "stopped" or not processes.any_alive(fleet.process)


def _has_rested_long(fleet: FleetRow, now: int) -> bool:
    return fleet.resting_since is not None and now - fleet.resting_since >= LONG_REST_MS


def _subject(fleet: FleetRow) -> needs.Subject:
    return needs.Subject.fleet(fleet.name)


def _review(tx: Tx) -> None:
    """Forget the fleets that have gone, and raise or clear the need of a long rest."""
    for fleet in fleets.listed(tx):
        if gone := _is_gone(fleet):
            fleets.remove(tx, fleet.name)
        if not gone and _has_rested_long(fleet, tx.now):
            cause = f": {fleet.detail}" if fleet.detail else ""
            detail = f"the fleet has been resting for over an hour{cause}"
            needs.put(tx, _subject(fleet), needs.Kind.FLEET_RESTING, detail)
        else:
            needs.drop(tx, _subject(fleet), needs.Kind.FLEET_RESTING)


class Fleets:
    def __init__(self, queue: Database, clock: Clock) -> None:
        self._queue = queue
        self._clock = clock
        self._reported = Wakeup()
        queue.subscribe(FleetRow, lambda _: self._reported.fire())

    async def report(self, fleet: FleetRow, dry_run: bool) -> Fleet:
        def store(tx: Tx) -> Fleet:
            stored = fleets.put(tx, fleet)
            _review(tx)
            if len(fleets.listed(tx)) > _MOST_FLEETS:
                detail = f"fleets are limited to {_MOST_FLEETS}; stop one, or give one more --jobs"
                raise MinerdError("limit_exceeded", detail)
            return stored.record()

        return await self._queue.write(store, dry_run)

    def alive(self, tx: Tx, repo: str | None) -> list[Fleet]:
        return [
            fleet.record()
            for fleet in fleets.listed(tx)
            if not (repo and fleet.repo) or fleet.repo.lower() == repo.lower()
            if not _is_gone(fleet)
        ]

    async def step(self) -> None:
        """Notice a fleet that has died, or whose rest has grown long."""
        reported = self._reported.next()
        known = await self._queue.read(fleets.listed)
        if any(_is_gone(fleet) or _has_rested_long(fleet, self._clock.now()) for fleet in known):
            await self._queue.write(_review)
        await wait_at_most(reported, _CHECK_SECONDS if known else None)
