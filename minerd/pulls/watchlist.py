"""Adding pull requests to the watch list, and taking them off it."""

from functools import partial

from minerctl import MinerdError
from minerd.pulls import portfolio
from minerd.pulls.discovery import Discovery
from minerd.pulls.portfolio import Row
from minerd.sqlite.connection import Tx
from minerd.stores.events import portfolio_keys, prs, watches
from minerd.stores.events.watches import Pr, Source
from minerd.stores.opening import Stores
from minerd.stores.records import Record
from minerd.tasks.caller import Caller, run_slow

_REPLY_BYTES = 8 * 1024 * 1024


class Rows(Record):
    rows: list[Row]
    count: int
    more: bool
    """Whether `rows` stops short of `count`, as it does at 8 MiB."""


class WatchList:
    def __init__(self, stores: Stores, discovery: Discovery, api_url: str) -> None:
        self._stores = stores
        self._discovery = discovery
        self._api_url = api_url

    async def add(
        self,
        caller: Caller,
        named: list[Pr],
        url: str | None,
        issue_number: int | None,
        mine: bool,
        everything: bool,
        dry_run: bool,
    ) -> Rows:
        url = url or self._api_url
        if issue_number is not None and url.lower() != self._api_url.lower():
            raise MinerdError(
                "invalid_params",
                f"issueNumber: pull requests are polled on {self._api_url}, so a merge there "
                f"says nothing of an issue on {url}; leave out the API URL, or the issue",
            )
        shown = await run_slow(caller, partial(self._discovery.start, dry_run)) if mine else []
        unfinished = await self._unfinished() if everything else []

        def add(tx: Tx) -> list[Pr]:
            chosen = watches.as_stored(tx, named)
            idle = [
                pr for pr in unfinished if not ((watch := watches.get(tx, pr)) and watch.watched)
            ]
            for pr in chosen + idle:
                watches.watch(tx, pr, url, Source.USER, issue_number)
            return chosen

        chosen = await self._stores.events.write(add, dry_run)
        result = await self._rows(shown + unfinished + chosen, watched=True)
        for row in result.rows:
            row.issue_number = issue_number or row.issue_number
        return result

    async def link(self, pr: Pr, issue_number: int) -> bool:
        """Watch and link a pull request that tracking found. Return whether it is now linked.

        A person's earlier `unwatch`, or an existing link to another issue, is respected.
        """

        def link(tx: Tx) -> bool:
            (stored,) = watches.as_stored(tx, [pr])
            watch = watches.get(tx, stored)
            if watch and (watch.source == Source.DECLINED or watch.issue_number is not None):
                return watch.issue_number == issue_number
            watches.watch(tx, stored, self._api_url, Source.USER, issue_number)
            return True

        return await self._stores.events.write(link)

    async def remove(self, named: list[Pr], mine: bool, everything: bool, dry_run: bool) -> Rows:
        def remove(tx: Tx) -> list[Pr]:
            stopped = self._discovery.stop(tx) if mine or everything else []
            chosen = (watches.get(tx, pr) for pr in watches.as_stored(tx, named))
            for watch in watches.wanted(tx) if everything else chosen:
                if watch is not None and watch.wanted:
                    watches.decline(tx, watch)
                    stopped += [watch.pr] if watch.watched else []
            return stopped

        return await self._rows(await self._stores.events.write(remove, dry_run), watched=False)

    async def _unfinished(self) -> list[Pr]:
        """Return the pull requests that are watched, or are not merged, closed or marked done."""
        stores = self._stores
        known = await portfolio.keys(stores)
        queued = await stores.queue.read(lambda tx: portfolio_keys.queue_rows(tx, known))
        outcomes, wanted = await stores.events.read(
            lambda tx: (prs.outcomes(tx), watches.wanted(tx))
        )
        finished = {Pr(repo, n).key for repo, n, outcome in outcomes if outcome in prs.FINISHED}
        finished |= {key for key, row in queued.items() if row.status == "done"}
        finished -= {watch.pr.key for watch in wanted if watch.watched}
        return [pr for pr in known if pr.key not in finished]

    async def _rows(self, named: list[Pr], watched: bool) -> Rows:
        """Return the rows as they are after the change, even if this is a dry run."""
        chosen = portfolio.in_order(named)
        rows = await portfolio.rows_of(self._stores, chosen, _REPLY_BYTES)
        for row in rows:
            row.watched = watched
        return Rows(rows, len(chosen), len(rows) < len(chosen))
