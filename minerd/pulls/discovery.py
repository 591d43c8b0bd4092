"""Finds the token's own open pull requests, and again from time to time."""

from functools import partial
from typing import NamedTuple

from minerctl import MinerdError
from minerd.github import search
from minerd.github.client import GitHub
from minerd.github.line import Priority
from minerd.github.quota import Resource
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.sqlite.schema import get_meta, set_meta
from minerd.stores.events import prs, watches
from minerd.stores.events.prs import Outcome
from minerd.stores.events.watches import Pr, Source
from minerd.tasks.wakeup import Wakeup, wait_at_most

_ENABLED = "watch mine"
_POLLS_BETWEEN_SEARCHES = 10


class _Switched(NamedTuple):
    """News: a person has started or stopped the search."""

    on: bool


class Discovery:
    def __init__(self, ledger: Database, github: GitHub, poll_interval: float) -> None:
        self._ledger = ledger
        self._github = github
        self.interval = poll_interval * _POLLS_BETWEEN_SEARCHES
        self._switched = Wakeup()
        self._enabled = self._cut_off = False
        self._error: MinerdError | None = None
        """Why the last search in the background failed."""
        ledger.subscribe(_Switched, self._hear)

    def _hear(self, news: _Switched) -> None:
        self._enabled, self._error = news.on, None
        self._switched.fire()

    def notice(self) -> str | None:
        if not self._enabled:
            return None
        if self._error is not None:
            return f"the search for your pull requests fails: {self._error}"
        if self._cut_off:
            return (
                f"you have more open pull requests than the {search.MOST_RESULTS:,} that GitHub's "
                "search gives; `minerctl watch` the others by name"
            )
        return None

    async def start(self, dry_run: bool) -> list[Pr]:
        found = await self._search(Priority.PERSON)

        def enable(tx: Tx) -> list[Pr]:
            set_meta(tx, _ENABLED, 1)
            tx.publish(_Switched(on=True))
            return self._adopt(tx, found, asked=True)

        return await self._ledger.write(enable, dry_run)

    def stop(self, tx: Tx) -> list[Pr]:
        """Stop searching, and stop watching what only the search asked for."""
        set_meta(tx, _ENABLED, None)
        tx.publish(_Switched(on=False))
        mine = [watch for watch in watches.wanted(tx) if watch.source == Source.MINE]
        for watch in mine:
            watches.put(tx, watch.pr, watch.url, source=None, closed_at=None)
        return [watch.pr for watch in mine if watch.watched]

    async def step(self) -> None:
        switched = self._switched.next()
        self._enabled = bool(await self._ledger.read(lambda tx: get_meta(tx, _ENABLED)))
        if self._enabled:
            try:
                # It would wait in silence, and this way `status` says why.
                self._github.account.of[Resource.SEARCH].check_not_paused()
                found = await self._search(Priority.URGENT)
            except MinerdError as error:
                self._error = error
                raise
            self._error = None
            await self._ledger.write(partial(self._adopt, found=found, asked=False))
        await wait_at_most(switched, self.interval if self._enabled else None)
        while switched.is_set():  # A person has just searched.
            switched = self._switched.next()
            await wait_at_most(switched, self.interval)

    async def _search(self, priority: Priority) -> list[Pr]:
        found, self._cut_off = await search.own_open_pulls(self._github.session(priority))
        return [Pr(*pull) for pull in found]

    def _adopt(self, tx: Tx, found: list[Pr], asked: bool) -> list[Pr]:
        if not get_meta(tx, _ENABLED):
            return []
        mine = []
        for pr in watches.as_stored(tx, found):
            watch = watches.get(tx, pr)
            verdict = prs.get(tx, *pr)
            # The search index lags, so it may list what we have seen merged.
            if verdict is not None and verdict.outcome == Outcome.MERGED:
                continue
            source = watch.source if watch else None
            if not (watch and watch.watched) and (asked or source != Source.DECLINED):
                why = Source.USER if source == Source.USER else Source.MINE
                watches.watch(tx, pr, self._github.api_url, why)
            mine.append(pr)
        return mine
