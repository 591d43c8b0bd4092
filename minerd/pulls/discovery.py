"""`watch --mine`: searches for the token's own open pull requests, and repeats the search."""

from functools import partial
from typing import NamedTuple
from urllib.parse import urlencode

from msgspec import Struct

from minerctl import MinerdError, refs
from minerd.github.client import GitHub, Session
from minerd.github.errors import BadToken, ListTooLong, Refused, Unreachable
from minerd.github.pages import PER_PAGE, PageReader
from minerd.github.quota import Resource
from minerd.github.slots import Priority
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.sqlite.schema import get_meta, set_meta
from minerd.stores.events import prs, watches
from minerd.stores.events.prs import Outcome
from minerd.stores.events.watches import Pr, Source
from minerd.tasks.wakeup import Debouncer

_ENABLED = "watch mine"
_POLLS_BETWEEN_SEARCHES = 10
_MAX_RESULTS = 1000
"""GitHub's search gives no more than this."""


class _Result(Struct):
    number: int
    repository_url: str | None = None
    html_url: str | None = None

    def pr(self) -> Pr | None:
        try:
            if not self.repository_url:
                return Pr(*refs.parse_ref(self.html_url or ""))
            repo = refs.parse_repo("/".join(self.repository_url.split("/")[-2:]))
            return Pr(repo, refs.parse_number(str(self.number)))
        except ValueError:
            return None


class _Results(Struct):
    items: list[_Result]
    total_count: int = 0
    incomplete_results: bool = False


async def _login(session: Session) -> str:
    try:
        login = await session.login()
    except Refused as error:
        if error.status == 403 and "integration" in error.github_message:
            raise Refused(
                403,
                "--mine needs a user's token, and this is an app's, which has no pull requests "
                "of its own; watch them by name, or give the daemon a personal token",
            ) from None
        raise
    if login is None:
        raise BadToken(
            "--mine needs a token; set GH_TOKEN or GITHUB_TOKEN_FILE for the daemon, "
            "or run `gh auth login`"
        )
    return login


class _Switched(NamedTuple):
    """The commit event for a person starting or stopping the search."""

    on: bool


class Discovery:
    def __init__(self, events: Database, github: GitHub, poll_interval: float) -> None:
        self._events = events
        self._github = github
        self.interval = poll_interval * _POLLS_BETWEEN_SEARCHES
        self._switched = Debouncer(0)
        self._enabled = self._cut_off = False
        self._error: MinerdError | None = None
        """Why the last search in the background failed."""
        events.subscribe(_Switched, self._on_switched)

    def _on_switched(self, event: _Switched) -> None:
        self._enabled, self._error = event.on, None
        self._switched.trigger()

    def notice(self) -> str | None:
        if not self._enabled:
            return None
        if self._error is not None:
            return f"the search for your pull requests fails: {self._error}"
        if self._cut_off:
            return (
                f"you have more open pull requests than the {_MAX_RESULTS:,} that GitHub's "
                "search gives; `minerctl watch` the others by name"
            )
        return None

    async def start(self, dry_run: bool) -> list[Pr]:
        found = await self._search(Priority.PERSON)

        def enable(tx: Tx) -> list[Pr]:
            set_meta(tx, _ENABLED, 1)
            tx.publish(_Switched(on=True))
            return self._adopt(tx, found, by_person=True)

        return await self._events.write(enable, dry_run)

    def stop(self, tx: Tx) -> list[Pr]:
        """Stop searching, and stop watching what only the search asked for."""
        set_meta(tx, _ENABLED, None)
        tx.publish(_Switched(on=False))
        mine = [watch for watch in watches.wanted(tx) if watch.source == Source.MINE]
        for watch in mine:
            watches.put(tx, watch.pr, watch.url, source=None, closed_at=None)
        return [watch.pr for watch in mine if watch.watched]

    async def step(self) -> None:
        self._enabled = bool(await self._events.read(lambda tx: get_meta(tx, _ENABLED)))
        if self._enabled:
            try:
                # Raising here lets `status` report the pause, where the search would just wait.
                self._github.account.budgets[Resource.SEARCH].check_not_paused()
                found = await self._search(Priority.URGENT)
            except MinerdError as error:
                self._error = error
                raise
            self._error = None
            await self._events.write(partial(self._adopt, found=found, by_person=False))
        # A person who starts the search has just searched, so each switch restarts the wait.
        while await self._switched.wait(self.interval if self._enabled else None):
            pass

    async def _search(self, priority: Priority) -> list[Pr]:
        session = self._github.session(priority)
        query = urlencode({"q": f"is:pr is:open author:{await _login(session)}"})
        url = f"{self._github.api_url}/search/issues?{query}"
        reader, results, cut_off = PageReader(session, cached={}), [], False
        try:
            async for result in reader.items(url, _Results, _MAX_RESULTS // PER_PAGE):
                results.append(result)
        except ListTooLong:
            cut_off = True
        if reader.search_timed_out and not results:
            raise Unreachable("GitHub's search timed out; try again later")
        self._cut_off = cut_off
        return [pr for result in results if (pr := result.pr())]

    def _adopt(self, tx: Tx, found: list[Pr], by_person: bool) -> list[Pr]:
        """Watch what the search found. Only a person's own search overrides an earlier
        `unwatch`.
        """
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
            if not (watch and watch.watched) and (by_person or source != Source.DECLINED):
                new_source = Source.USER if source == Source.USER else Source.MINE
                watches.watch(tx, pr, self._github.api_url, new_source)
            mine.append(pr)
        return mine
