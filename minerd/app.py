"""The daemon's parts, wired together."""

from functools import partial

from anyio.abc import TaskGroup

from minerd.admin.tally import Tally
from minerd.github.client import GitHub
from minerd.host.clock import Clock
from minerd.leasing import expiry, lookout
from minerd.leasing.expiry import Expiry
from minerd.leasing.service import Work
from minerd.ledger.relay import Relay
from minerd.ledger.retention import Retention
from minerd.pulls.service import Pulls
from minerd.settings import Settings
from minerd.stores.opening import Stores
from minerd.tasks.chores import repeat


class App:
    """Borrows the stores, and never closes them."""

    def __init__(self, settings: Settings, stores: Stores, github: GitHub, clock: Clock) -> None:
        self.settings = settings
        self.stores = stores
        self.github = github
        self.clock = clock
        self.tally = Tally()
        self.work = Work(stores, settings)
        self.relay = Relay(stores)
        self.pulls = Pulls(stores, github, settings, clock, self.work.settle_issue)
        self._claim_expiry = Expiry.of_claims(stores.claims, clock)
        self._queue_expiry = Expiry.of_queue(stores.queue, clock, settings.max_failures)

    def service(self, kind: type) -> object:
        """The one part of this class, for a handler that asks for it."""
        parts = (self, *vars(self).values(), *self.pulls.services)
        (found,) = {id(part): part for part in parts if isinstance(part, kind)}.values()
        return found

    def api_url(self, given: str | None) -> str:
        """The host in a key: the one that the caller gave, else our GitHub."""
        return given or self.settings.github_api_url

    async def recover(self) -> None:
        """Catch up on what happened while no daemon ran, before the first call is served."""
        await self._queue_expiry.sweep()
        await self._claim_expiry.sweep()
        await self.work.recover()
        await self.pulls.recover()

    def start_chores(self, tasks: TaskGroup) -> None:
        settings, stores = self.settings, self.stores
        tasks.start_soon(repeat, "the event relay", self.relay.step)
        tasks.start_soon(repeat, "claim expiry", self._claim_expiry.step)
        tasks.start_soon(repeat, "queue expiry", self._queue_expiry.step)
        tasks.start_soon(repeat, "lease refresh", partial(expiry.refresh_leased_at, stores.queue))
        tasks.start_soon(lookout.keep_looking, stores, self.work, self.clock)
        self.pulls.start(tasks)
        if settings.retention_days or settings.retention_max_rows:
            retention = Retention(stores.events, settings, self.clock)
            tasks.start_soon(repeat, "retention", retention.step)
