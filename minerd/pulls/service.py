"""Everything about pull requests, wired together."""

from collections.abc import Awaitable, Callable

from anyio.abc import TaskGroup

from minerd.github import health
from minerd.github.client import GitHub
from minerd.host.clock import Clock
from minerd.pulls import portfolio
from minerd.pulls.discovery import Discovery
from minerd.pulls.manual_poll import ManualPolls
from minerd.pulls.poller import Poller
from minerd.pulls.recent import RecentPulls
from minerd.pulls.recorder import Recorder
from minerd.pulls.schedule import Schedule
from minerd.pulls.scheduler import Scheduler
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
        self._events = events = stores.events
        self._github = github
        self.scheduler = scheduler = Scheduler(github, settings.poll_interval)
        self.schedule = schedule = Schedule(scheduler)
        self.poller = Poller(events, github, settings, clock)
        self.recorder = Recorder(stores, github, settle_issue)
        self.watcher = Watcher(events, github, self.poller, self.recorder, schedule, scheduler)
        self._sweep = Sweep(events, github, schedule, scheduler)
        self._recent = RecentPulls(github, schedule, scheduler)
        self._discovery = Discovery(events, github, settings.poll_interval)
        self.watch_list = WatchList(stores, self._discovery, settings.github_api_url)
        manual_polls = ManualPolls(events, self.poller, self.recorder, settings)
        self.services: tuple[object, ...] = (self.watch_list, manual_polls)
        """The services that RPC handlers may ask for."""

    async def recover(self) -> None:
        await portfolio.catch_up(self._events)
        await self.recorder.load_quota()

    def start(self, tasks: TaskGroup) -> None:
        tasks.start_soon(self.scheduler.run)
        tasks.start_soon(repeat, "reading the watch list", self.watcher.sync_list)
        tasks.start_soon(repeat, "watch --mine", self._discovery.step, self._discovery.interval)
        tasks.start_soon(repeat, "saving GitHub's quota", self.recorder.save_quota_when_paused)

    def notices(self) -> list[str]:
        """Return the reasons why verdicts may be out of date or missing."""
        notices = health.notices(self._github, watching=len(self.watcher) > 0)
        sweep = None if self._github.outage else self._sweep.notice()
        return notices + [notice for notice in (sweep, self._discovery.notice()) if notice]
