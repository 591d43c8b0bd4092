"""Everything about pull requests, wired together."""

from collections.abc import Awaitable, Callable

from anyio.abc import TaskGroup

from minerd.github import health
from minerd.github.client import GitHub
from minerd.host.clock import Clock
from minerd.pulls import portfolio
from minerd.pulls.asking import Asking
from minerd.pulls.discovery import Discovery
from minerd.pulls.poller import Poller
from minerd.pulls.recorder import Recorder
from minerd.pulls.schedule import Schedule
from minerd.pulls.sweep import Sweep
from minerd.pulls.watcher import Watcher
from minerd.pulls.watchlist import WatchList
from minerd.settings import Settings
from minerd.stores.claims.claims import Issue
from minerd.stores.opening import Stores
from minerd.tasks.background import repeat


class Pulls:
    def __init__(
        self,
        stores: Stores,
        github: GitHub,
        settings: Settings,
        clock: Clock,
        settle_issue: Callable[[Issue], Awaitable[None]],
    ) -> None:
        self._ledger = ledger = stores.events
        self._github = github
        self.schedule = schedule = Schedule(settings.poll_interval)
        self.poller = Poller(ledger, github, settings, clock)
        self.recorder = Recorder(stores, github, settle_issue)
        self.watcher = Watcher(ledger, github, self.poller, self.recorder, schedule)
        self._sweep = Sweep(ledger, github, schedule)
        self._discovery = Discovery(ledger, github, settings.poll_interval)
        self.watch_list = WatchList(stores, self._discovery, settings.github_api_url)
        asking = Asking(ledger, self.poller, self.recorder, settings)
        self.services: tuple[object, ...] = (self.watch_list, asking)
        """What handlers may ask for."""

    async def recover(self) -> None:
        await portfolio.catch_up(self._ledger)
        await self.recorder.load_quota()

    def start(self, tasks: TaskGroup) -> None:
        self.watcher.start(tasks)
        tasks.start_soon(repeat, "the GraphQL sweep", self._sweep.step)
        tasks.start_soon(repeat, "watch --mine", self._discovery.step, self._discovery.interval)
        tasks.start_soon(repeat, "saving GitHub's quota", self.recorder.keep_quota)

    def notices(self) -> list[str]:
        """Why verdicts may be older, or fewer, than they look."""
        found = health.notices(self._github, watching=len(self.watcher) > 0)
        sweep = None if self._github.trouble else self._sweep.notice()
        return found + [notice for notice in (sweep, self._discovery.notice()) if notice]
