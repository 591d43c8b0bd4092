"""Finds the token's own open pull requests, and again from time to time."""

from functools import partial

from minerctl import MinerdError
from minerd.github import fetch
from minerd.github.client import GitHub
from minerd.pulls.poller import Poller
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.sqlite.schema import get_meta, set_meta
from minerd.stores import prs, watches
from minerd.stores.watches import Pr
from minerd.tasks.wakeup import Wakeup, wait_at_most

_ENABLED = "watch mine"
_POLLS_BETWEEN_SEARCHES = 10


class Discovery:
    def __init__(
        self, ledger: Database, github: GitHub, poller: Poller, poll_interval: float
    ) -> None:
        self._ledger = ledger
        self._github = github
        self._poller = poller
        self.interval = poll_interval * _POLLS_BETWEEN_SEARCHES
        self._started = Wakeup()
        self.error: MinerdError | None = None
        """Why the last search in the background failed."""

    async def start(self, dry_run: bool) -> list[Pr]:
        found = await self._search()

        def enable(tx: Tx) -> list[Pr]:
            set_meta(tx, _ENABLED, 1)
            return self._adopt(tx, found, asked=True)

        mine = await self._ledger.write(enable, dry_run)
        self._poller.note_list_changed()
        self._started.fire()
        return mine

    async def stop(self, dry_run: bool) -> list[Pr]:
        """Stop searching, and stop watching what only the search asked for."""

        def disable(tx: Tx) -> list[Pr]:
            set_meta(tx, _ENABLED, None)
            mine = [watch for watch in watches.listed(tx) if watch.source == "mine"]
            for watch in mine:
                watches.put(tx, watch.pr, watch.url, source=None)
            return [watch.pr for watch in mine]

        mine = await self._ledger.write(disable, dry_run)
        self.error = self.error if dry_run else None
        self._poller.note_list_changed()
        return mine

    async def step(self) -> None:
        started = self._started.next()
        enabled = await self._ledger.read(lambda tx: get_meta(tx, _ENABLED))
        if enabled and self._github.quota.background_delay(urgent=True) <= 0:
            try:
                found = await self._search()
            except MinerdError as error:
                self.error = error
                raise
            await self._ledger.write(partial(self._adopt, found=found, asked=False))
            self._poller.note_list_changed()
        await wait_at_most(started, self.interval if enabled else None)
        while started.is_set():  # A person has just searched.
            started = self._started.next()
            await wait_at_most(started, self.interval)

    async def _search(self) -> list[Pr]:
        try:
            found = await fetch.own_open_pulls(self._github)
        except MinerdError as error:
            if error.kind == "rate_limited":
                await self._poller.save_quota()
            raise
        self.error = None
        return [Pr(*pull) for pull in found]

    def _adopt(self, tx: Tx, found: list[Pr], asked: bool) -> list[Pr]:
        if not get_meta(tx, _ENABLED):
            return []
        mine = []
        for pr in watches.as_stored(tx, found):
            watch = watches.get(tx, pr)
            verdict = prs.get(tx, *pr)
            # The search index lags, so it may list what we have seen merged.
            if verdict is not None and verdict.outcome == "merged":
                continue
            if watch is None or watch.source is None or (asked and not watch.watched):
                watches.put(tx, pr, self._github.api_url, source="mine", next_poll_at=None)
            mine.append(pr)
        return mine
