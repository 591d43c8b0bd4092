"""Storing what a poll found: the queue's row, the linked issue, the watch and the event."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import anyio
import msgspec

from minerctl import MinerdError
from minerd.github.client import GitHub
from minerd.github.fetch import Memory
from minerd.pulls.poller import Polled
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


class Recorded(NamedTuple):
    """News from the ledger's file: a poll has been stored, a person's or the background's."""

    pr: Pr
    verdict: Verdict
    facts: Facts
    """With when the poll began, and whether it found everything as it was."""


class _Stored(NamedTuple):
    verdict: Verdict | None
    watch: Watch | None
    memory: str | None
    facts: Facts | None


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _columns(polled: Polled, facts: Facts, stored_memory: str | None) -> dict[str, object]:
    pull, kept = polled.pull, polled.fetched.memory
    columns: dict[str, object] = {
        "polled_at": polled.at,
        "error": None,
        "error_at": None,
        "state": prs.state_of(facts.outcome),
        "branch": pull.head.ref,
        "facts": _text(facts),
    }
    if facts.outcome is Outcome.MERGED:
        kept = Memory(kept.head_sha, kept.head_seen_at)
    elif facts.outcome is Outcome.CLOSED:
        # Only the pull request itself is read again, to see whether it has reopened.
        own = {url: page for url, page in kept.pages.items() if "?" not in url}
        kept = msgspec.structs.replace(kept, pages=own)
    if (memory := _text(kept)) != stored_memory:
        columns["memory"] = memory
    if pull.base and pull.base.repo:
        columns["current_name"] = pull.base.repo.full_name
    return columns


def _watching(watch: Watch, outcome: Outcome, now: int) -> dict[str, object]:
    """How the outcome changes the watch itself."""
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
        """While this is held, no poll's result is being stored."""

    async def load_quota(self) -> None:
        if saved := await self._stores.events.read(lambda tx: get_meta(tx, _QUOTA)):
            self._github.quota.load(str(saved))

    async def keep_quota(self) -> None:
        """Each poll saves it. But a pause, or a busy last minute, may have come without a poll."""
        try:
            await self._paused.wait()
        except anyio.get_cancelled_exc_class():
            if self._github.line.busy_seconds() > _BUSY_SECONDS:
                with anyio.CancelScope(shield=True), suppress(StoreError):
                    await self._save_quota()
            raise
        self._paused = self._github.quota.paused.next()
        await self._save_quota()

    async def _save_quota(self) -> None:
        quota = self._github.quota.save()
        await self._stores.events.write(lambda tx: set_meta(tx, _QUOTA, quota))

    async def record(
        self, pr: Pr, url: str, polled: Polled, verdict: Verdict, always: bool
    ) -> Event | None:
        """Store a person's poll. The event is written `always`, or only if something changed."""
        async with self.lock:
            return await self._record(pr, url, polled, verdict, await self._recall(pr), always, {})

    async def record_in_background(self, pr: Pr, polled: Polled, fingerprint: str | None) -> bool:
        """False if it is no longer watched, and so was not stored."""
        async with self.lock:
            before = await self._recall(pr)
            if before.watch is None or not before.watch.wanted:
                return False
            if before.facts and polled.began_at < before.facts.began_at <= self._github.clock.now():
                return True  # A person's poll has overtaken this one.
            verdict = polled.verdict(pr.number)
            if before.verdict is not None and before.verdict.head_sha == verdict.head_sha:
                verdict.branch = before.verdict.branch  # It may be a person's --branch.
            also = {"fingerprint": fingerprint}
            await self._record(pr, before.watch.url, polled, verdict, before, False, also)
            return True

    async def _recall(self, pr: Pr) -> _Stored:
        return await read_current(
            self._stores.events,
            lambda tx: _Stored(
                prs.get(tx, *pr), watches.get(tx, pr), watches.memory(tx, pr), watches.facts(tx, pr)
            ),
        )

    async def _record(
        self,
        pr: Pr,
        url: str,
        polled: Polled,
        verdict: Verdict,
        before: _Stored,
        always: bool,
        also: dict[str, str | None],
    ) -> Event | None:
        outcome, last = polled.judgement.outcome, before.verdict
        finished = outcome in prs.FINISHED
        verdict.issue_number = before.watch.issue_number if before.watch else None
        changed = last is None or verdict != msgspec.structs.replace(
            last, last_polled_at=verdict.last_polled_at, issue_number=verdict.issue_number
        )
        if polled.fetched.computing and last is not None and before.facts is None:
            changed = False  # The next poll can say more, and so an upgrade writes one event.
        # The ledger comes last: until it says so the PR stays watched, so a crash repeats the rest.
        if always or changed or finished or before.memory is None:
            reopened = last is not None and last.outcome == Outcome.CLOSED and not finished
            key = Key(pr.repo, url, f"pr:{pr.number}")
            await self._stores.queue.write(
                lambda tx: transitions.ensure_pr_row(tx, key, finished, reopened)
            )
        if outcome is Outcome.MERGED and before.watch is not None:
            await self._settle(before.watch)
        facts = polled.facts(before.facts, changed)
        columns = _columns(polled, facts, before.memory) | also
        quota = self._github.quota.save()

        def store(tx: Tx) -> Event | None:
            watch = watches.get(tx, pr)
            tx.publish(Recorded(pr, verdict, facts))
            if watch is not None and watch.issue_number == verdict.issue_number:
                columns.update(_watching(watch, outcome, tx.now))
            elif watch is not None:
                tx.publish(ListChanged(pr))  # Linked this very moment: it needs another poll.
            watches.put(tx, pr, url, **columns)
            set_meta(tx, _QUOTA, quota)
            if polled.rules is not None:
                branch, reading = polled.rules
                watches.put_rules_reading(tx, pr.repo, branch, _text(reading))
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
        """Keep the error beside the last verdict. A PR that we never knew gets no row."""
        if isinstance(error, StoreError):
            return  # It would only fail again.
        quota = self._github.quota.save()

        def store(tx: Tx) -> bool:
            set_meta(tx, _QUOTA, quota)
            watch = watches.get(tx, pr)
            if watch is not None or prs.get(tx, *pr) is not None:
                watches.put(tx, pr, self._github.api_url, error=str(error), error_at=tx.now)
            return watch is not None and not (watch.error or "").startswith(f"{error.kind}:")

        if await self._stores.events.write(store):
            log.warning("%s: %s", pr, error)
