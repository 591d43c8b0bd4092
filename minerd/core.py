"""The daemon's parts, wired together. Handlers reach everything through this."""

from functools import partial

from anyio.abc import TaskGroup

from minerd import portfolio
from minerd.chores import expiry, lookout, repeat
from minerd.chores.discovery import Discovery
from minerd.chores.expiry import Expiry
from minerd.chores.relay import Relay
from minerd.chores.retention import Retention
from minerd.chores.watcher import Watcher
from minerd.clock import Clock
from minerd.github.client import GitHub
from minerd.poller import Poller
from minerd.settings import Settings
from minerd.stores.opening import Stores
from minerd.tally import Tally
from minerd.work import Work


class Core:
    """Borrows the stores, and never closes them."""

    def __init__(self, settings: Settings, stores: Stores, github: GitHub, clock: Clock) -> None:
        self.settings = settings
        self.stores = stores
        self.github = github
        self.clock = clock
        self.tally = Tally()
        self.work = Work(stores, settings)
        self.relay = Relay(stores)
        self.poller = Poller(stores, self.work, github, settings, clock)
        interval = settings.poll_interval
        self.watcher = Watcher(stores.events, self.poller, github.quota, clock, interval)
        self.discovery = Discovery(stores.events, github, self.poller, interval)
        self._claim_expiry = Expiry.of_claims(stores.claims, clock)
        self._queue_expiry = Expiry.of_queue(stores.queue, clock, settings.max_failures)

    def api_url(self, given: str | None) -> str:
        """The host in a key: the one that the caller gave, else our GitHub."""
        return given or self.settings.github_api_url

    async def recover(self) -> None:
        """Catch up on what happened while no daemon ran, before the first call is served."""
        await self._queue_expiry.sweep()
        await self._claim_expiry.sweep()
        await self.work.recover()
        await portfolio.catch_up(self.stores.events)
        await self.poller.load_quota()

    def start_chores(self, tasks: TaskGroup) -> None:
        settings, stores = self.settings, self.stores
        tasks.start_soon(repeat, "the event relay", self.relay.step)
        tasks.start_soon(repeat, "claim expiry", self._claim_expiry.step)
        tasks.start_soon(repeat, "queue expiry", self._queue_expiry.step)
        tasks.start_soon(repeat, "lease refresh", partial(expiry.refresh_leased_at, stores.queue))
        tasks.start_soon(lookout.keep_looking, stores, self.work, self.clock)
        tasks.start_soon(self.watcher.run)
        tasks.start_soon(repeat, "watch --mine", self.discovery.step, self.discovery.interval)
        if settings.retention_days or settings.retention_max_rows:
            retention = Retention(stores.events, settings, self.clock)
            tasks.start_soon(repeat, "retention", retention.step)
