"""Everything about pull requests, wired together."""

from collections.abc import Awaitable, Callable

from anyio.abc import TaskGroup

from minerd.github.client import GitHub
from minerd.host.clock import Clock
from minerd.pulls import portfolio
from minerd.pulls.discovery import Discovery
from minerd.pulls.poller import Poller
from minerd.pulls.watcher import Watcher
from minerd.settings import Settings
from minerd.stores.claims import Issue
from minerd.stores.opening import Stores
from minerd.tasks.chores import repeat


class Pulls:
    def __init__(
        self,
        stores: Stores,
        github: GitHub,
        settings: Settings,
        clock: Clock,
        settle_issue: Callable[[Issue], Awaitable[None]],
    ) -> None:
        self._stores = stores
        self._github = github
        interval = settings.poll_interval
        self.poller = Poller(stores, settle_issue, github, settings, clock)
        self.watcher = Watcher(stores.events, self.poller, github.quota, clock, interval)
        self.discovery = Discovery(stores.events, github, self.poller, interval)
        self.services: tuple[object, ...] = (self, self.poller)
        """What handlers may ask for."""

    async def recover(self) -> None:
        await portfolio.catch_up(self._stores.events)
        await self.poller.load_quota()

    def start(self, tasks: TaskGroup) -> None:
        tasks.start_soon(self.watcher.run)
        tasks.start_soon(repeat, "watch --mine", self.discovery.step, self.discovery.interval)

    def notices(self) -> list[str]:
        """Why verdicts may be older, or fewer, than they look."""
        held = self._github.quota.why_held() if len(self.watcher) else None
        error = self.discovery.error
        search = error and f"the search for your pull requests fails: {error}"
        return [notice for notice in (held, search) if notice]
