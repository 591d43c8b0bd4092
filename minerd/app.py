"""The daemon's parts, wired together."""

from anyio.abc import TaskGroup

from minerd.admin.call_metrics import CallMetrics
from minerd.admin.service import Admin
from minerd.brief.service import Briefs
from minerd.github.client import GitHub
from minerd.host.clock import Clock
from minerd.leasing.service import Leasing
from minerd.ledger.relay import Relay
from minerd.ledger.retention import Retention
from minerd.ledger.service import Ledger
from minerd.overview.fleets import Fleets
from minerd.overview.status import Overview
from minerd.overview.story import Stories
from minerd.pulls.service import Pulls
from minerd.settings import Settings
from minerd.stores import monitor
from minerd.stores.opening import Stores
from minerd.stores.runs.runs import RunStates
from minerd.tasks.background import repeat
from minerd.tracking.service import Tracking


class App:
    """Borrows the stores, and never closes them."""

    def __init__(self, settings: Settings, stores: Stores, github: GitHub, clock: Clock) -> None:
        self.settings = settings
        self.stores = stores
        self.github = github
        self.clock = clock
        self.tally = CallMetrics()
        self.relay = Relay(stores)
        self.ledger = Ledger(stores.events, self.relay, clock)
        self.run_states = RunStates(stores.runs)
        self.leasing = Leasing(stores, settings, clock)
        self.pulls = Pulls(stores, github, settings, clock, self.leasing.settle_issue)
        self.tracking = Tracking(stores, github, settings, clock, self.pulls)
        self.fleets = Fleets(stores.queue, clock)
        self.overview = Overview(stores, settings, self.pulls, self.fleets)
        self.stories = Stories(stores, settings, self.relay)
        self.briefs = Briefs(stores, github, self.pulls.poller, self.stories)
        self.admin = Admin(
            settings,
            stores,
            github,
            clock,
            self.tally,
            self.relay,
            self.leasing,
            self.pulls,
            self.tracking,
        )

    def service(self, kind: type) -> object:
        """The one part of this class, for a handler that asks for it."""
        parts = (*vars(self).values(), *self.leasing.services, *self.pulls.services)
        (found,) = (part for part in parts if isinstance(part, kind))
        return found

    async def recover(self) -> None:
        """Catch up on what happened while no daemon ran, before the first call is served."""
        await self.leasing.recover()
        await self.pulls.recover()

    def start_chores(self, tasks: TaskGroup) -> None:
        settings, stores = self.settings, self.stores
        tasks.start_soon(repeat, "the event relay", self.relay.step)
        tasks.start_soon(monitor.keep_looking, stores)
        tasks.start_soon(repeat, "watching the fleets", self.fleets.step)
        self.leasing.start(tasks)
        self.pulls.start(tasks)
        self.tracking.start(tasks)
        if settings.retention_days or settings.retention_max_rows:
            retention = Retention(stores.events, settings, self.clock)
            tasks.start_soon(repeat, "retention", retention.step)
