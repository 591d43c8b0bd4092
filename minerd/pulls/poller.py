"""Polling a pull request: fetching it, and judging what came."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio
import msgspec

from minerctl import MinerdError
from minerd.github.client import GitHub, Session
from minerd.github.fetch import Depth, Fetched, Hint, Memory, PullFetch, Refusals
from minerd.github.judge import Judgement, judge
from minerd.github.line import Priority
from minerd.github.models import Pull, Rules
from minerd.github.rules import Reading
from minerd.host.clock import Clock, timestamp
from minerd.pulls.rulebook import RuleBook
from minerd.settings import Settings
from minerd.sqlite.database import Database
from minerd.stores.events import watches
from minerd.stores.events.facts import Facts, Failure
from minerd.stores.events.prs import Verdict
from minerd.stores.events.watches import Pr, Watch

_PEOPLE_AT_ONCE = 4
_MAX_FAILED_CHECKS = 50
_LONG_ROUND_MS = 10 * 60_000
"""With polls this far apart, skimming any of them would leave a review unseen for too long."""


class Polled(NamedTuple):
    fetched: Fetched
    judgement: Judgement
    rules: tuple[str, Reading] | None
    """The base branch, and what it requires."""
    issue_number: int | None
    began_at: int
    at: int

    @property
    def pull(self) -> Pull:
        return self.fetched.snapshot.pull

    def failures(self) -> list[Failure]:
        """The first by name; but if there are too many, the optional ones are left out first."""
        some_required = bool(self.fetched.snapshot.rules.checks)
        failed = [
            Failure(c.name, c.conclusion, c.details_url, need, some_required and need is False, run)
            for c, need, run, _ in self.judgement.checks
            if c.state == "failure"
        ]
        failed.sort(key=lambda one: (one.name, one.conclusion or "", one.url or ""))
        if len(failed) > _MAX_FAILED_CHECKS:
            failed.sort(key=lambda one: one.optional)
        return failed[:_MAX_FAILED_CHECKS]

    def verdict(self, number: int, branch: str | None = None) -> Verdict:
        judged = self.judgement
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
            [
                {"name": f.name, "conclusion": f.conclusion, "detailsUrl": f.url}
                | {"required": f.required}
                for f in self.failures()
            ],
            judged.partial,
            judged.can_merge,
            judged.waiting_on,
            judged.missing_checks,
            self.issue_number,
        )

    def facts(self, before: Facts | None, verdict_changed: bool) -> Facts:
        judged, discussion = self.judgement, self.fetched.snapshot.discussion
        same = before if before and before.head == self.pull.head.sha else None
        pending = judged.ci_state == "pending"
        facts = Facts(
            head=self.pull.head.sha,
            branch=self.pull.head.ref,
            outcome=judged.outcome,
            reason=judged.reason,
            waiting_on=judged.waiting_on,
            running=judged.running,
            failures=self.failures(),
            conflict=judged.conflict,
            behind=judged.behind,
            only_behind=judged.only_behind,
            draft=bool(self.pull.draft),
            requests=judged.requests,
            threads=discussion.threads,
            can_merge=same.can_merge if same and judged.can_merge is None else judged.can_merge,
            pending_since=((same and same.pending_since) or self.at) if pending else None,
        )
        facts.steady = before is not None and not verdict_changed and facts.agree_with(before)
        facts.changed_at = before.changed_at if before and facts.steady else self.at
        facts.began_at = self.began_at
        unfinished = [
            one.required
            for one in judged.checks
            if one.check.state == "pending" and not one.is_workflow
        ]
        facts.unfinished = unfinished.count(True) or len(unfinished)
        facts.computing = self.fetched.computing
        facts.merge_state, facts.unresolved = self.fetched.memory.merge_state, discussion.unresolved
        return facts


@dataclass
class _Flight:
    landed: anyio.Event = field(default_factory=anyio.Event)
    outcome: Polled | MinerdError | None = None


class Poller:
    def __init__(self, ledger: Database, github: GitHub, settings: Settings, clock: Clock) -> None:
        self._clock = clock
        self._ledger = ledger
        self._github = github
        self._settings = settings
        self._rulebook = RuleBook(ledger, settings.poll_interval)
        self._refusals: Refusals = {}
        self._flights: dict[Pr, _Flight] = {}
        self._people = anyio.Semaphore(_PEOPLE_AT_ONCE)
        self.polls: Counter[str] = Counter()

    async def look_now(self, pr: Pr, unsaved: Memory | None = None) -> Polled:
        """A person's poll. Those of one PR that overlap share a fetch.

        `unsaved` is what the last look left, for a dry run, which stores nothing.
        """
        while flight := self._flights.get(pr.key):
            await flight.landed.wait()
            if isinstance(flight.outcome, MinerdError):
                raise flight.outcome
            if flight.outcome is not None:
                return flight.outcome
        flight = self._flights[pr.key] = _Flight()
        try:
            async with self._people:
                flight.outcome = await self.look(pr, Priority.PERSON, Depth.WHOLE, None, unsaved)
            return flight.outcome
        except MinerdError as error:
            flight.outcome = error
            raise
        finally:
            del self._flights[pr.key]
            flight.landed.set()

    async def look(
        self,
        pr: Pr,
        priority: Priority,
        depth: Depth,
        hint: Hint | None,
        unsaved: Memory | None = None,
    ) -> Polled:
        try:
            polled = await self._look(pr, self._github.session(priority), depth, hint, unsaved)
        except MinerdError:
            self.polls["failed"] += 1
            raise
        self.polls["ok"] += 1
        return polled

    async def is_still_closed(self, pr: Pr, priority: Priority) -> bool:
        """One request, where a poll takes five."""
        _, memory = await self._recall(pr)
        pull = await PullFetch(self._github.session(priority), *pr, memory, self._refusals).pull()
        return pull.state == "closed" and not pull.is_merged

    async def _recall(self, pr: Pr) -> tuple[Watch | None, Memory]:
        watch, saved = await self._ledger.read(
            lambda tx: (watches.get(tx, pr), watches.memory(tx, pr))
        )
        with suppress(msgspec.DecodeError):
            return watch, msgspec.json.decode(saved or "{}", type=Memory)
        return watch, Memory()

    async def _look(
        self, pr: Pr, session: Session, depth: Depth, hint: Hint | None, unsaved: Memory | None
    ) -> Polled:
        clock, settings = self._clock, self._settings
        began_at = clock.now()
        watch, memory = await self._recall(pr)
        if watch is None or watch.error is not None:
            depth = Depth.WHOLE
        elif depth is Depth.SKIM and began_at - (watch.polled_at or 0) > _LONG_ROUND_MS:
            depth = Depth.SAME_HEAD
        rules: tuple[str, Reading] | None = None

        async def rules_of(repo_url: str, branch: str, doubted: bool) -> Rules:
            nonlocal rules
            reading = await self._rulebook.reading(session, pr.repo, repo_url, branch, doubted)
            rules = branch, reading
            return reading.rules

        fetch = PullFetch(session, *pr, unsaved or memory, self._refusals)
        fetched = await fetch.everything(depth, hint, rules_of)
        now = clock.now()
        head_age = max(now - fetched.memory.head_seen_at, 0) / 1000
        judged = judge(fetched.snapshot, head_age, settings.no_checks_grace, settings.ignore_checks)
        return Polled(fetched, judged, rules, watch.issue_number if watch else None, began_at, now)
