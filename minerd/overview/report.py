"""`report`: what the agents did over a stretch of time, issue by issue, and what it cost."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any

import msgspec

from minerd.host.clock import Clock, parse_timestamp, timestamp
from minerd.leasing import attempt_logs
from minerd.ledger.relay import Relay
from minerd.overview.story import ATTEMPT_EVENT_TYPES, Attempt, attempts_in
from minerd.settings import Settings
from minerd.sqlite.connection import Tx
from minerd.stores import names
from minerd.stores.events import events, watches
from minerd.stores.events.events import Event
from minerd.stores.events.prs import Outcome
from minerd.stores.events.watches import Watch
from minerd.stores.opening import Stores
from minerd.stores.queue import launches, queue_items
from minerd.stores.queue.followed import NextMove
from minerd.stores.queue.launches import Usage
from minerd.stores.queue.queue_items import Key
from minerd.stores.records import Record
from minerd.tracking.service import Tracking

_ROWS = 1000
_EVENTS_PER_READ = 2000


class ReportedIssue(Record):
    api_base_url: str
    repo_full_name: str
    identifier: str
    title: str | None
    attempts: int
    last_result: str | None
    agent_seconds: float
    usage: Usage | None
    attempts_without_usage: int
    """How many ended without a figure that their program normally reports."""
    workspace: str | None
    left_behind: str | None
    pr_number: int | None = None
    pr_state: str | None = None
    next_move: NextMove | None = None


class ReportTotals(Record):
    issues: int
    attempts: int
    agent_seconds: float
    usage: Usage | None
    attempts_without_usage: int
    prs_opened: int
    prs_merged: int


class Report(Record):
    since: str
    issues: list[ReportedIssue]
    """The costliest come first: in dollars, then in tokens, then in time."""
    totals: ReportTotals
    more: bool


def _summed(usages: Iterable[Usage | None], without_usage: int) -> Usage | None:
    """Add up each figure. A sum of zero to which an unknown figure belongs is itself unknown."""

    def total(figures: tuple[Any, ...]) -> Any:
        known = round(sum(filter(None, figures)), 6)
        return None if not known and (without_usage or None in figures) else known

    rows = [msgspec.structs.astuple(usage) for usage in usages if usage]
    return Usage(*map(total, zip(*rows, strict=True))) if rows else None


def _seconds(attempt: Attempt, now: int) -> float:
    began, ended = parse_timestamp(attempt.started_at), parse_timestamp(attempt.ended_at)
    return max((ended or now) - (began or now), 0) / 1000


def _weight(issue: ReportedIssue) -> tuple[float, int, float]:
    usage = issue.usage or Usage()
    return usage.cost(), usage.tokens(), issue.agent_seconds


def _key(repo: str, url: str, identifier: str) -> Key:
    return Key(repo, url, identifier).folded()


def _was_merged(link: Watch, since: int) -> bool:
    return link.state == Outcome.MERGED and (link.settled_at or 0) >= since


class Reports:
    def __init__(
        self, stores: Stores, tracking: Tracking, relay: Relay, settings: Settings, clock: Clock
    ) -> None:
        self._stores = stores
        self._tracking = tracking
        self._relay = relay
        self._settings = settings
        self._clock = clock

    async def report(self, where: names.Filter, ago: int) -> Report:
        """Cover the attempts that began in the time, and the PRs linked or merged in it."""
        since = max(self._clock.now() - ago, 0)

        def is_wanted(key: Key) -> bool:
            return key == _key(where.repo or key.repo, where.url or key.url, key.identifier)

        histories = await self._histories(where.repo, since)
        links = {
            link: key
            for link in await self._stores.events.read(watches.with_links)
            if is_wanted(key := _key(link.repo, link.url, f"issue:{link.issue_number}"))
        }
        opened = [key for link, key in links.items() if (link.linked_at or 0) >= since]
        merged = [key for link, key in links.items() if _was_merged(link, since)]
        keys = dict.fromkeys([*filter(is_wanted, histories), *opened, *merged])
        issues = await self._stores.queue.read(
            lambda tx: [self._issue(tx, key, histories.get(key, [])) for key in keys]
        )
        without_usage = sum(issue.attempts_without_usage for issue in issues)
        totals = ReportTotals(
            issues=len(issues),
            attempts=sum(issue.attempts for issue in issues),
            agent_seconds=round(sum(issue.agent_seconds for issue in issues), 3),
            usage=_summed((issue.usage for issue in issues), without_usage),
            attempts_without_usage=without_usage,
            prs_opened=len(opened),
            prs_merged=len(merged),
        )
        latest = {links[link]: link for link in sorted(links, key=lambda link: link.linked_at or 0)}
        listed = sorted(issues, key=_weight, reverse=True)[:_ROWS]
        for issue in listed:
            key = _key(issue.repo_full_name, issue.api_base_url, issue.identifier)
            issue.next_move = (await self._tracking.standing(key)).next_move
            if link := latest.get(key):
                issue.pr_number, issue.pr_state = link.number, link.state
        return Report(timestamp(since), listed, totals, more=len(listed) < len(issues))

    async def _histories(self, repo: str | None, since: int) -> dict[Key, list[Event]]:
        """Each item's attempt events, from its first take in the time."""
        await self._relay.try_drain()
        store, histories = self._stores.events, defaultdict(list)
        selection = events.Selection([repo] if repo else [], ATTEMPT_EVENT_TYPES)
        cursor = await store.read(lambda tx: events.cursor_at(tx, timestamp(since)))
        while True:
            page = await store.read(
                partial(events.page, selection=selection, after=cursor, limit=_EVENTS_PER_READ)
            )
            for event in page.events:
                match event.repo_full_name, msgspec.json.decode(event.payload):
                    case str(name), {"apiBaseUrl": str(url), "identifier": str(identifier)}:
                        key = _key(name, url, identifier)
                        if event.type == "queue_taken" or key in histories:
                            histories[key].append(event)
            if not page.more:
                return histories
            cursor = page.cursor

    def _issue(self, tx: Tx, key: Key, history: list[Event]) -> ReportedIssue:
        item, now = queue_items.find(tx, key), self._clock.now()
        state_dir = self._settings.state_dir
        attempts = attempts_in(history, launches.details_by_log(tx, key), state_dir)
        unmeasured = {
            attempt_logs.path(state_dir, name) for name in launches.logs_without_usage(tx, key)
        }
        without_usage = sum(attempt.log in unmeasured for attempt in attempts)
        return ReportedIssue(
            api_base_url=item.url if item else key.url,
            repo_full_name=item.repo if item else key.repo,
            identifier=key.identifier,
            title=item.title if item else None,
            attempts=len(attempts),
            last_result=attempts[-1].result or "running" if attempts else None,
            agent_seconds=round(sum(_seconds(attempt, now) for attempt in attempts), 3),
            usage=_summed((attempt.usage for attempt in attempts), without_usage),
            attempts_without_usage=without_usage,
            workspace=launches.last_place(tx, key)[0],
            left_behind=launches.last_left_behind(tx, key),
        )
