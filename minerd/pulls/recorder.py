"""Storing a poll's result: the `pr:N` queue item, the linked issue, the watch and the event."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import anyio
import msgspec

from minerctl import MinerdError
from minerd.github.client import GitHub
from minerd.github.fetch import PollCache
from minerd.pulls.poller import PollReport
from minerd.pulls.portfolio import read_current
from minerd.sqlite.connection import StoreError, Tx
from minerd.sqlite.schema import get_meta, set_meta
from minerd.stores.claims.claims import Issue
from minerd.stores.events import events, prs, watches
from minerd.stores.events.events import Event
from minerd.stores.events.facts import Facts
from minerd.stores.events.prs import Outcome, Verdict
from minerd.stores.events.watches import ListChanged, Pr, Watch
from minerd.stores.opening import Stores
from minerd.stores.queue import transitions
from minerd.stores.queue.queue_items import Key

log = logging.getLogger(__name__)
_QUOTA = "github quota"
_BUSY_SECONDS = 5


class PollRecorded(NamedTuple):
    """The commit event for a stored poll, whether a person or the watcher made it."""

    pr: Pr
    verdict: Verdict
    facts: Facts


class _Stored(NamedTuple):
    verdict: Verdict | None
    watch: Watch | None
    cache: str | None
    facts: Facts | None


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _poll_columns(report: PollReport, facts: Facts, stored_cache: str | None) -> dict[str, object]:
    pull, cache = report.pull, report.fetched.cache
    columns: dict[str, object] = {
        "polled_at": report.at,
        "error": None,
        "error_at": None,
        "state": prs.state_of(facts.outcome),
        "branch": pull.head.ref,
        "facts": _json(facts),
    }
    if facts.outcome is Outcome.MERGED:
        cache = PollCache(cache.head_sha, cache.head_seen_at)
    elif facts.outcome is Outcome.CLOSED:
        # Only the pull request is read again, to see whether it was reopened. The cached lists,
        # whose URLs have a query string, are dropped.
        own = {url: page for url, page in cache.pages.items() if "?" not in url}
        cache = msgspec.structs.replace(cache, pages=own)
    if (encoded := _json(cache)) != stored_cache:
        columns["memory"] = encoded
    if pull.base and pull.base.repo:
        columns["current_name"] = pull.base.repo.full_name
    return columns


def _watch_columns(watch: Watch, outcome: Outcome, now: int) -> dict[str, object]:
    """Return the changes that this outcome makes to the watch itself."""
    columns: dict[str, object] = {"next_poll_at": None}
    if outcome is Outcome.MERGED:
        columns |= {"source": None, "closed_at": None}
        if watch.issue_number is not None:
            columns["settled_at"] = watch.settled_at or now
    elif outcome is Outcome.CLOSED and watch.watched:
        columns["closed_at"] = now
    elif outcome is not Outcome.CLOSED and watch.closed_at is not None:
        columns["closed_at"] = None
    return columns


class Recorder:
    def __init__(
        self, stores: Stores, github: GitHub, settle_issue: Callable[[Issue], Awaitable[None]]
    ) -> None:
        self._stores = stores
        self._github = github
        self._settle_issue = settle_issue
        self._paused = github.quota.paused.next()
        self.lock = anyio.Lock()
        """Held while a poll is stored. A purge takes it to keep polls out."""

    async def load_quota(self) -> None:
        if saved := await self._stores.events.read(lambda tx: get_meta(tx, _QUOTA)):
            self._github.quota.load(str(saved))

    async def save_quota_when_paused(self) -> None:
        """Save the quota after a new pause, and at shutdown after a busy minute.

        Every stored poll saves it too, but both of these can happen without a poll.
        """
        try:
            await self._paused.wait()
        except anyio.get_cancelled_exc_class():
            if self._github.slots.busy_seconds() > _BUSY_SECONDS:
                with anyio.CancelScope(shield=True), suppress(StoreError):
                    await self._save_quota()
            raise
        self._paused = self._github.quota.paused.next()
        await self._save_quota()

    async def _save_quota(self) -> None:
        quota = self._github.quota.save()
        await self._stores.events.write(lambda tx: set_meta(tx, _QUOTA, quota))

    async def record(
        self, pr: Pr, url: str, report: PollReport, verdict: Verdict, always: bool
    ) -> Event | None:
        """Store a person's poll. Unless `always` is set, only a changed verdict writes an event."""
        async with self.lock:
            return await self._record(pr, url, report, verdict, await self._load(pr), always, {})

    async def record_in_background(
        self, pr: Pr, report: PollReport, fingerprint: str | None
    ) -> bool:
        """Store the watcher's poll. Return False if the pull request is no longer watched."""
        async with self.lock:
            before = await self._load(pr)
            if before.watch is None or not before.watch.wanted:
                return False
            if before.facts and report.began_at < before.facts.began_at <= self._github.clock.now():
                return True  # A newer poll by a person has been stored already.
            verdict = report.verdict(pr.number)
            if before.verdict is not None and before.verdict.head_sha == verdict.head_sha:
                verdict.branch = before.verdict.branch  # Keep a name that was given with --branch.
            extra_columns = {"fingerprint": fingerprint}
            await self._record(pr, before.watch.url, report, verdict, before, False, extra_columns)
            return True

    async def _load(self, pr: Pr) -> _Stored:
        return await read_current(
            self._stores.events,
            lambda tx: _Stored(
                prs.get(tx, *pr),
                watches.get(tx, pr),
                watches.poll_cache(tx, pr),
                watches.facts(tx, pr),
            ),
        )

    async def _record(
        self,
        pr: Pr,
        url: str,
        report: PollReport,
        verdict: Verdict,
        before: _Stored,
        always: bool,
        extra_columns: dict[str, str | None],
    ) -> Event | None:
        outcome, last = report.judgement.outcome, before.verdict
        finished = outcome in prs.FINISHED
        verdict.issue_number = before.watch.issue_number if before.watch else None
        changed = last is None or verdict != msgspec.structs.replace(
            last, last_polled_at=verdict.last_polled_at, issue_number=verdict.issue_number
        )
        if report.fetched.computing and last is not None and before.facts is None:
            # After an upgrade, wait for mergeability so that only one event is written.
            changed = False
        # The event ledger is written last. Until then the pull request stays watched, so after a
        # crash the next poll repeats the writes before it.
        if always or changed or finished or before.cache is None:
            reopened = last is not None and last.outcome == Outcome.CLOSED and not finished
            key = Key(pr.repo, url, f"pr:{pr.number}")
            await self._stores.queue.write(
                lambda tx: transitions.ensure_pr_row(tx, key, finished, reopened)
            )
        if outcome is Outcome.MERGED and before.watch is not None:
            await self._settle(before.watch)
        facts = report.facts(before.facts, changed)
        columns = _poll_columns(report, facts, before.cache) | extra_columns
        quota = self._github.quota.save()

        def store(tx: Tx) -> Event | None:
            watch = watches.get(tx, pr)
            tx.publish(PollRecorded(pr, verdict, facts))
            if watch is not None and watch.issue_number == verdict.issue_number:
                columns.update(_watch_columns(watch, outcome, tx.now))
            elif watch is not None:
                tx.publish(ListChanged(pr))  # It was linked during this poll, so it needs another.
            watches.put(tx, pr, url, **columns)
            set_meta(tx, _QUOTA, quota)
            if (rules := report.fetched.rules) and (base := report.pull.base) and base.ref:
                watches.put_cached_rules(tx, pr.repo, base.ref, _json(rules))
            if not (always or changed):
                return None
            event = events.append(tx, prs.EVENT_TYPE, pr.repo, verdict)
            prs.catch_up(tx)
            return event

        return await self._stores.events.write(store)

    async def _settle(self, watch: Watch) -> None:
        if watch.issue_number is not None and watch.settled_at is None:
            # After a rename, the issue may be queued under either name.
            names = {name.lower(): name for name in (watch.current_name, watch.repo) if name}
            for name in names.values():
                await self._settle_issue(Issue(name, watch.url, watch.issue_number))

    async def record_failure(self, pr: Pr, error: MinerdError) -> None:
        """Store the error beside the last verdict. An unknown pull request gets no row."""
        if isinstance(error, StoreError):
            return  # Writing to the store would fail again.
        quota = self._github.quota.save()

        def store(tx: Tx) -> bool:
            set_meta(tx, _QUOTA, quota)
            watch = watches.get(tx, pr)
            if watch is not None or prs.get(tx, *pr) is not None:
                watches.put(tx, pr, self._github.api_url, error=str(error), error_at=tx.now)
            return watch is not None and not (watch.error or "").startswith(f"{error.kind}:")

        if await self._stores.events.write(store):
            log.warning("%s: %s", pr, error)
