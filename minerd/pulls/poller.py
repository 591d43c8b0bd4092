"""Polling a pull request and recording what was found."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio
import msgspec

from minerctl import MinerdError
from minerd.github import fetch
from minerd.github.client import GitHub
from minerd.github.judge import Judgement, judge
from minerd.github.models import Pull
from minerd.host.clock import Clock, timestamp
from minerd.pulls.portfolio import read_current
from minerd.settings import Settings
from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import get_meta, set_meta
from minerd.stores import events, prs, queue, watches
from minerd.stores.claims import Issue
from minerd.stores.events import Event
from minerd.stores.opening import Stores
from minerd.stores.prs import Verdict
from minerd.stores.queue_items import Key
from minerd.stores.watches import Pr, Watch
from minerd.tasks.wakeup import Wakeup

log = logging.getLogger(__name__)

_PEOPLE_AT_ONCE = 4
_QUOTA = "github quota"
_MAX_FAILED_CHECKS = 50
_LONG_ROUND_MS = 10 * 60_000
"""With polls this far apart, skimming any of them would leave a review unseen for too long."""

Plan = Callable[[bool, bool], float]
"""Told whether CI is running and whether anything changed; gives the seconds to the next poll."""


class Polled(NamedTuple):
    pull: Pull
    judgement: Judgement
    memory: fetch.Memory
    attempts: int
    at: int

    def verdict(self, number: int, branch: str | None = None) -> Verdict:
        judged = self.judgement
        failed = [
            {"name": check.name, "conclusion": check.conclusion, "detailsUrl": check.details_url}
            for check in judged.checks
            if check.state == "failure"
        ]
        return Verdict(
            number,
            branch or self.pull.head.ref,
            judged.ci_state,
            judged.gate_verdict,
            judged.outcome,
            timestamp(self.at),
            judged.reason,
            self.pull.head.sha,
            (self.pull.title or "").strip() or None,
            self.pull.html_url,
            sorted(failed, key=str)[:_MAX_FAILED_CHECKS],
            judged.partial,
        )


@dataclass
class _Flight:
    depth: fetch.Depth
    landed: anyio.Event = field(default_factory=anyio.Event)
    outcome: Polled | MinerdError | None = None


class Poller:
    def __init__(
        self,
        stores: Stores,
        settle_issue: Callable[[Issue], Awaitable[None]],
        github: GitHub,
        settings: Settings,
        clock: Clock,
    ) -> None:
        self._stores = stores
        self._settle_issue = settle_issue
        self._github = github
        self._settings = settings
        self._clock = clock
        self._flights: dict[Pr, _Flight] = {}
        self._people = anyio.Semaphore(_PEOPLE_AT_ONCE)
        self.recording = anyio.Lock()
        """While this is held, no poll's result is being stored."""
        self.polls: Counter[str] = Counter()
        self.list_version = 0
        self.list_changed = Wakeup()

    def note_list_changed(self) -> None:
        self.list_version += 1
        self.list_changed.fire()

    async def load_quota(self) -> None:
        if saved := await self._stores.events.read(lambda tx: get_meta(tx, _QUOTA)):
            self._github.quota.load(str(saved))

    async def save_quota(self) -> None:
        quota = self._github.quota.save()
        await self._stores.events.write(lambda tx: set_meta(tx, _QUOTA, quota))

    async def look(
        self, pr: Pr, depth: fetch.Depth = "whole", unsaved: fetch.Memory | None = None
    ) -> Polled:
        """Fetch and judge. Polls of one PR that overlap share one fetch, unless it only skims.

        `unsaved` is what the last look left, for a dry run, which stores nothing.
        """
        while flight := self._flights.get(pr.key):
            await flight.landed.wait()
            if isinstance(flight.outcome, MinerdError):
                raise flight.outcome
            if flight.outcome is not None and flight.depth != "skim":
                return flight.outcome
        flight = self._flights[pr.key] = _Flight(depth)
        try:
            # People have slots of their own, and so never queue behind the background.
            async with self._people if depth == "whole" else nullcontext():
                flight.outcome = await self._fetch(pr, depth, unsaved)
            self.polls["ok"] += 1
            return flight.outcome
        except MinerdError as error:
            self.polls["failed"] += 1
            flight.outcome = error
            raise
        finally:
            del self._flights[pr.key]
            flight.landed.set()

    async def _fetch(self, pr: Pr, depth: fetch.Depth, unsaved: fetch.Memory | None) -> Polled:
        watch, saved = await self._stores.events.read(
            lambda tx: (watches.get(tx, pr), watches.memory(tx, pr))
        )
        memory = fetch.Memory()
        with suppress(msgspec.DecodeError):
            memory = msgspec.json.decode(saved or "{}", type=fetch.Memory)
        if watch is None or watch.error is not None:
            depth = "whole"
        elif depth == "skim" and self._clock.now() - (watch.polled_at or 0) > _LONG_ROUND_MS:
            depth = "same head"
        snapshot, memory, attempts = await fetch.snapshot(
            self._github, *pr, unsaved or memory, self._clock.now(), depth
        )
        now = self._clock.now()
        head_age = (now - memory.head_seen_at) / 1000
        judgement = judge(snapshot, max(head_age, 0), self._settings.no_checks_grace)
        return Polled(snapshot.pull, judgement, memory, attempts, now)

    async def poll_in_background(self, pr: Pr, skim: bool, plan: Plan) -> None:
        try:
            polled = await self.look(pr, "skim" if skim else "same head")
        except MinerdError as error:
            await self.record_failure(pr, error)
            raise
        async with self.recording:
            watch = await self._stores.events.read(lambda tx: watches.get(tx, pr))
            if watch is not None and watch.watched:
                await self._record(pr, watch.url, polled, polled.verdict(pr.number), False, plan)

    async def record(
        self, pr: Pr, url: str, polled: Polled, verdict: Verdict, always: bool
    ) -> Event | None:
        """Store a person's poll. The event is written `always`, or only if something changed."""
        async with self.recording:
            return await self._record(pr, url, polled, verdict, always, None)

    async def _record(
        self, pr: Pr, url: str, polled: Polled, verdict: Verdict, always: bool, plan: Plan | None
    ) -> Event | None:
        def recall(tx: Tx) -> tuple[Verdict | None, Watch | None, str | None]:
            return prs.get(tx, *pr), watches.get(tx, pr), watches.memory(tx, pr)

        before, watch, memory = await read_current(self._stores.events, recall)
        finished = verdict.outcome in prs.FINISHED
        if plan is not None and before is not None and before.head_sha == verdict.head_sha:
            verdict.branch = before.branch  # It may be a person's --branch.
        changed = before is None or verdict != msgspec.structs.replace(
            before, last_polled_at=verdict.last_polled_at
        )
        # The ledger comes last: until it says so the PR stays watched, so a crash repeats the rest.
        if always or changed or finished or memory is None:
            reopened = before is not None and before.outcome == "closed" and not finished
            key = Key(pr.repo, url, f"pr:{pr.number}")
            await self._stores.queue.write(
                lambda tx: queue.ensure_pr_row(tx, key, finished, reopened)
            )
        columns: dict[str, object] = {"polled_at": polled.at, "error": None, "error_at": None}
        if verdict.outcome == "merged" and watch is not None and watch.issue_number is not None:
            await self._settle_issue(Issue(watch.repo, watch.url, watch.issue_number))
            columns["issue_number"] = None
        kept = polled.memory
        if finished:
            columns["source"] = None
            kept = fetch.Memory(kept.head_sha, kept.head_seen_at)
        if (text := msgspec.json.encode(kept).decode()) != memory:
            columns["memory"] = text
        if polled.pull.base and polled.pull.base.repo:
            columns["current_name"] = polled.pull.base.repo.full_name
        if plan is not None:
            seconds = plan(polled.judgement.running, changed)
            columns["next_poll_at"] = polled.at + int(seconds * 1000)
        elif changed:
            columns["next_poll_at"] = polled.at + int(self._settings.poll_interval * 1000)
        quota = self._github.quota.save()

        def store(tx: Tx) -> Event | None:
            watches.put(tx, pr, url, **columns)
            set_meta(tx, _QUOTA, quota)
            if not (always or changed):
                return None
            event = events.append(tx, prs.EVENT_TYPE, pr.repo, verdict)
            prs.catch_up(tx)
            return event

        event = await self._stores.events.write(store)
        if watch is not None and watch.watched and (finished or (changed and plan is None)):
            self.note_list_changed()
        return event

    async def record_failure(self, pr: Pr, error: MinerdError) -> None:
        """Keep the error beside the last verdict. A PR that we never knew gets no row."""
        if error.kind.startswith("store_"):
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
