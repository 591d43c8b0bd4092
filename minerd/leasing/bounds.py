"""The bounds that a fleet sets on its spending, applied inside the transaction of its take.

When too many issues in a row have ended with no pull request, new issues wait, and so do the items
of a repository that has an outage. Now and then one is let through, to see whether the trouble is
over. That attempt is called a try.
"""

from contextlib import suppress
from functools import cached_property, partial
from itertools import accumulate, takewhile
from typing import Literal, NamedTuple

from minerd.host.clock import DAY_MS, optional_timestamp, timestamp
from minerd.sqlite.connection import StoreError, Tx
from minerd.sqlite.database import Database
from minerd.stores.events import watches
from minerd.stores.queue import launches, outages, queue_items, tracks, transitions
from minerd.stores.queue.launches import Launch, LaunchRequest, Measure, Spending
from minerd.stores.queue.queue_items import Item, Key
from minerd.stores.records import Record
from minerd.tasks.backoff import backoff

_LONGEST_WAIT_MS = 30 * 60_000
_MOST_TRIES_COUNTED = 50


class Bound(Record):
    """A bound that keeps a fleet from starting work."""

    kind: Literal["budget", "no_pr"]
    detail: str
    since: str
    until: str | None
    """When the next attempt may start. It is None while a try is running."""


class Allowance(NamedTuple):
    usd: float | None = None
    set_by: Literal["issue", "budget"] | None = None


def _left_of(limit: float, spending: list[Spending], budget: float) -> float:
    return max(round(limit - sum(spent.counted("cost", budget) for spent in spending), 9), 0)


def _budget_bound(
    today: list[Spending], measure: Measure, limit: float | None, wording: str
) -> Bound | None:
    """Add up from the latest launch. The bound ends a day after the one that reaches the limit."""
    if limit is None:
        return None
    totals = list(accumulate(spent.counted(measure, limit) for spent in today))
    for spent, total in zip(today, totals, strict=True):
        if round(total, 9) >= limit:
            detail = wording.format(totals[-1], limit)
            if unknown := sum(launch.lacks(measure) for launch in today):
                detail += f"; attempts with no figure ({unknown}) count as a tenth of it each"
            since, until = timestamp(today[0].reported_at), timestamp(spent.reported_at + DAY_MS)
            return Bound("budget", detail, since, until)
    return None


def _next_try(tx: Tx, latest: Launch, failures: int, rest: int) -> int | None:
    """When a try may follow the latest, or None while that runs. Waits double, as in a rest."""
    if queue_items.by_token(tx, latest.token):
        return None
    if latest.is_resumed:
        return tx.now
    wait = backoff(failures, first=rest, longest=max(_LONGEST_WAIT_MS, rest))
    return (latest.ended_at or latest.started_at) + int(wait)


class Bounds:
    """The bounds of one take."""

    def __init__(self, tx: Tx, events: Database, request: LaunchRequest, repo: str | None) -> None:
        self._tx = tx
        self._events = events
        self._request = request
        self._repo = repo
        self.spent_budget = self._spent_budget()
        self.met = self.spent_budget
        """The bound that has held an item back in this take, or has let it through as a try."""

    def _spent_budget(self) -> Bound | None:
        """The budget that is used up, or of two the one that stays so for longer."""
        request = self._request
        if request.max_cost_usd is None and request.max_tokens is None:
            return None
        today = self._today
        cost = "${:,.2f} was spent in 24 hours, and --max-cost is {:g}"
        tokens = "{:,.0f} tokens were used in 24 hours, and --max-tokens is {}"
        bounds = (
            _budget_bound(today, "cost", request.max_cost_usd, cost),
            _budget_bound(today, "tokens", request.max_tokens, tokens),
        )
        return max(filter(None, bounds), key=lambda bound: bound.until or "", default=None)

    def park_if_exhausted(self, item: Item) -> bool:
        """Park an item that has had all its launches for today, or has spent its allowance."""
        tx, limit = self._tx, self._request.max_issue_cost_usd
        if self._left_for(item) == 0 and not launches.awaits_publishing(tx, item.key):
            note = f"its attempts have reached --max-issue-cost {limit:g} in 24 hours"
            transitions.park_queued(tx, item, note)
            return True
        return bool(transitions.park_if_exhausted(tx, item, self._request.max_launches))

    @cached_property
    def _today(self) -> list[Spending]:
        return launches.spending_today(self._tx)

    def _left_for(self, item: Item) -> float | None:
        if (limit := self._request.max_issue_cost_usd) is None:
            return None
        spending = launches.spending_on(self._tx, item.key)
        return _left_of(limit, spending, self._request.max_cost_usd or limit)

    def allowance(self, item: Item) -> Allowance:
        """What the item's agent may spend: what its own limit or the budget leaves, if less."""
        own, budget = self._left_for(item), self._request.max_cost_usd
        if self.spent_budget:
            return Allowance(0, "budget")
        left = None if budget is None else _left_of(budget, self._today, budget)
        if left is not None and (own is None or left < own):
            return Allowance(left, "budget")
        return Allowance(own, None if own is None else "issue")

    def waits_for_repository(self, item: Item) -> bool:
        """Whether this fleet has met an outage of the item's repository, and no try is due."""
        tx = self._tx
        outage = outages.get(tx, item.key, self._request.fleet)
        latest = launches.by_token(tx, outage.latest_try) if outage and outage.latest_try else None
        if outage is None or latest is None:
            return False
        due = _next_try(tx, latest, outage.failures, latest.rest)
        if due is not None and due > tx.now:
            outages.wake_at(tx, latest, due)
        return due is None or due > tx.now

    def holds_back(self, item: Item) -> bool:
        """Whether this is a new issue, and too many before it have finished with no PR."""
        if not (self.is_first(item) and self._without_pr):
            return False
        (latest,) = launches.first_attempts(self._tx, self._repo, only_done=False, limit=1)
        failures = len(self._without_pr) - (self._request.max_without_pr or 0) + 1
        due = _next_try(self._tx, latest, failures, self._request.rest)
        if due is not None and due <= self._tx.now:
            return False
        if launches.awaits_publishing(self._tx, item.key):
            return False
        self.met = self._no_pr_bound(due)
        return True

    def launch(self, item: Item, token: int, log: str) -> None:
        is_first = self.is_first(item)
        is_try = is_first and self._without_pr
        self.met = self.spent_budget or (self._no_pr_bound(None) if is_try else None)
        launches.begin(self._tx, item, self._request, log, is_first)
        outages.set_latest_try(self._tx, item.key, self._request.fleet, token)

    def is_first(self, item: Item) -> bool:
        """Whether an attempt at this item would be the first to owe a tracked issue a PR."""
        track = item.issue and tracks.get(self._tx, item.issue.repo)
        if not (track and track.follow_ups):
            return False
        return not (launches.was_ever_done(self._tx, item.key) or self._has_pr(item.key))

    def _has_pr(self, key: Key) -> bool:
        issue = queue_items.issue_of(*key)
        assert issue is not None
        with suppress(StoreError):  # A failing event ledger stops no work.
            links = partial(watches.linked_to, repo=issue.repo, issue_number=issue.number)
            return bool(self._events.peek(links))
        return True

    @cached_property
    def _without_pr(self) -> list[Launch]:
        """The latest first attempts that ended `done` with no PR, if there are too many of them."""
        allowed = self._request.max_without_pr
        if allowed is None:
            return []
        limit = allowed + _MOST_TRIES_COUNTED
        finished = launches.first_attempts(self._tx, self._repo, only_done=True, limit=limit)
        streak = list(takewhile(lambda launch: not self._has_pr(launch.key), finished))
        return streak if len(streak) >= allowed else []

    def _no_pr_bound(self, until: int | None) -> Bound:
        streak = self._without_pr
        detail = f"{len(streak)} issues in a row were finished with no pull request"
        if summary := launches.last_summary(self._tx, streak[0].key):
            detail += f"; the agent said: {summary}"
        began = streak[-(self._request.max_without_pr or 1)]
        return Bound("no_pr", detail, timestamp(began.ended_at or 0), optional_timestamp(until))
