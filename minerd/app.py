"""The daemon's services, wired together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from anyio.abc import TaskGroup

from minerd.admin.call_metrics import CallMetrics
from minerd.admin.service import Admin
from minerd.brief.service import Briefs
from minerd.github.client import GitHub
from minerd.host.clock import Clock
from minerd.leasing.coordinator import Coordinator
from minerd.leasing.service import Leasing
from minerd.ledger.relay import Relay
from minerd.ledger.retention import Retention
from minerd.ledger.service import Ledger
from minerd.overview.fleets import Fleets
from minerd.overview.report import Reports
from minerd.overview.status import Overview
from minerd.overview.story import Stories
from minerd.pulls.service import Pulls
from minerd.settings import Settings
from minerd.stores import monitor
from minerd.stores.opening import Stores, open_stores
from minerd.tasks.background import repeat
from minerd.tracking.service import Tracking


class App:
    """The services. They borrow the stores, which `open_app` opens and closes."""

    def __init__(
        self,
        settings: Settings,
        stores: Stores,
        coordinator: Coordinator,
        github: GitHub,
        clock: Clock,
    ) -> None:
        self.settings = settings
        self.stores = stores
        self.github = github
        self.clock = clock
        self.call_metrics = CallMetrics()
        self.relay = Relay(stores)
        self.ledger = Ledger(stores.events, self.relay, clock)
        self.leasing = Leasing(coordinator, stores.events, settings, clock)
        self.pulls = Pulls(stores, github, settings, clock, self.leasing.finish_merged)
        self.tracking = Tracking(stores, github, settings, clock, self.pulls, self.leasing.queue)
        self.fleets = Fleets(stores.queue, clock, settings.state_dir)
        self.overview = Overview(stores, settings, self.pulls, self.tracking, self.fleets)
        self.stories = Stories(stores, settings, self.relay, self.tracking)
        self.reports = Reports(stores, self.tracking, self.relay, settings, clock)
        self.briefs = Briefs(stores, github, self.pulls.poller, self.stories)
        self.admin = Admin(
            settings,
            stores,
            github,
            clock,
            self.call_metrics,
            self.relay,
            coordinator,
            self.pulls,
            self.tracking,
        )

    def service(self, kind: type) -> object:
        """The one service of this class, for a handler that asks for it."""
        parts = (
            *vars(self).values(),
            self.leasing.claims,
            self.leasing.queue,
            *self.pulls.services,
        )
        (found,) = (part for part in parts if isinstance(part, kind))
        return found

    def start_background_tasks(self, tasks: TaskGroup) -> None:
        settings, stores = self.settings, self.stores
        tasks.start_soon(repeat, "the event relay", self.relay.step)
        tasks.start_soon(monitor.watch_stores, stores)
        tasks.start_soon(repeat, "watching the fleets", self.fleets.step)
        self.leasing.start(tasks)
        self.pulls.start(tasks)
        self.tracking.start(tasks)
        if settings.retention_days or settings.retention_max_rows:
            retention = Retention(stores.events, settings, self.clock)
            tasks.start_soon(repeat, "retention", retention.step)


@asynccontextmanager
async def open_app(settings: Settings, github: GitHub, clock: Clock) -> AsyncIterator[App]:
    """Open the stores, and catch up on what happened while no daemon ran."""
    coordinator = Coordinator(settings, clock)
    coordinated = {store.schema.name: store for store in (coordinator.claims, coordinator.queue)}
    async with (
        coordinator.claims,
        coordinator.queue,
        open_stores(settings.store_paths, clock, borrowed=coordinated) as stores,
    ):
        app = App(settings, stores, coordinator, github, clock)
        await app.leasing.recover()
        await app.pulls.recover()
        await app.tracking.recover()
        yield app
