"""Polling one pull request: fetching it and judging the result. `recorder` stores it."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from weakref import WeakValueDictionary

import anyio

from minerctl import MinerdError
from minerd.github import rules, words
from minerd.github.authors import Permissions
from minerd.github.broken_ci import BrokenCi
from minerd.github.client import GitHub, Session
from minerd.github.decoding import decode_stored
from minerd.github.fetch import Depth, Fetched, PollCache, ProbeHint, PullFetch, Refusals
from minerd.github.judge import Judgement, judge
from minerd.github.models import Gist, Pull, Snapshot
from minerd.github.pages import PageReader
from minerd.github.rules import CachedRules
from minerd.github.slots import Priority
from minerd.host.clock import Clock, timestamp
from minerd.settings import Settings
from minerd.sqlite.database import Database
from minerd.stores.events import watches
from minerd.stores.events.facts import Facts, Failure, Words
from minerd.stores.events.prs import Verdict
from minerd.stores.events.watches import Pr, Watch

_MANUAL_POLLS_AT_ONCE = 4
_MAX_FAILED_CHECKS = 50
_MAX_SKIM_GAP_MS = 10 * 60_000
"""A poll after a longer gap is not skimmed, or a review could stay unseen for too long."""
_RULES_MAX_AGE_MS = 10 * 60_000
_LONGEST_LAG_MS = 5000


def lag(interval: float) -> int:
    """Return how long GitHub may take to show a push or a comment. Both are in milliseconds."""
    return int(min(interval / 3, _LONGEST_LAG_MS))


class PollReport(NamedTuple):
    """The result of one poll. Times are wall-clock milliseconds."""

    fetched: Fetched
    judgement: Judgement
    issue_number: int | None
    began_at: int
    at: int
    words: list[Words] | None
    words_as_of: int

    @property
    def pull(self) -> Pull:
        return self.fetched.snapshot.pull

    def failures(self) -> list[Failure]:
        """Return the failed checks by name. If there are too many, optional ones are dropped."""
        some_required = bool(self.fetched.snapshot.rules.checks)
        failures = [
            Failure(
                name=counted.check.name,
                conclusion=counted.check.conclusion,
                url=counted.check.details_url,
                required=counted.required,
                optional=some_required and counted.required is False,
                run_id=counted.run_id,
                breakage=self.fetched.cache.broken.get(counted.check.name),
            )
            for counted in self.judgement.checks
            if counted.check.state == "failure"
        ]
        failures.sort(key=lambda failed: (failed.name, failed.conclusion or "", failed.url or ""))
        if len(failures) > _MAX_FAILED_CHECKS:
            failures.sort(key=lambda failed: failed.optional)
        return failures[:_MAX_FAILED_CHECKS]

    def verdict(self, number: int, branch: str | None = None) -> Verdict:
        judged, refused = self.judgement, self.fetched.snapshot.refused
        return Verdict(
            pr_number=number,
            branch=branch or self.pull.head.ref,
            ci_state=judged.ci_state,
            gate_verdict=judged.gate_verdict,
            outcome=judged.outcome,
            last_polled_at=timestamp(self.at),
            reason=judged.reason,
            head_sha=self.pull.head.sha,
            title=(self.pull.title or "").strip() or None,
            url=self.pull.html_url,
            failed_checks=[
                {"name": failure.name, "conclusion": failure.conclusion}
                | {"detailsUrl": failure.url, "required": failure.required}
                for failure in self.failures()
            ],
            partial=judged.partial,
            can_merge=judged.can_merge,
            waiting_on=judged.waiting_on,
            missing_checks=judged.missing_checks,
            issue_number=self.issue_number,
            missing_routes=[route for route, status in refused.items() if status == 404] or None,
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
            change_requests=judged.change_requests,
            threads=discussion.threads,
            can_merge=same.can_merge if same and judged.can_merge is None else judged.can_merge,
            pending_since=((same and same.pending_since) or self.at) if pending else None,
            head_repo=self.pull.head.repo.full_name if self.pull.head.repo else None,
            author=self.pull.user.login if self.pull.user else None,
            requested=[user.login or "somebody" for user in self.pull.requested_reviewers]
            + [f"the team {team.slug or ''}".strip() for team in self.pull.requested_teams],
            lacks_approval=judged.lacks_approval,
            in_queue=discussion.in_queue,
            left_queue=bool(same and (same.in_queue or same.left_queue))
            and not discussion.in_queue,
            stale_threads=discussion.is_stale and self.pull.review_comments > 0,
            unread=[
                f"the server lacks {route}" if status == 404 else f"the token may not read {route}"
                for route, status in self.fetched.snapshot.refused.items()
            ],
        )
        if self.words is not None:
            known, known_as_of = (before.words or [], before.words_as_of) if before else ([], 0)
            facts.words = words.carried_over(self.words, known, known_as_of)
            facts.words_as_of = known_as_of if facts.stale_threads else self.words_as_of
        facts.steady = before is not None and not verdict_changed and facts.same_findings(before)
        facts.changed_at = before.changed_at if before and facts.steady else self.at
        facts.began_at = self.began_at
        unfinished = [
            counted.required
            for counted in judged.checks
            if counted.check.state == "pending" and not counted.is_workflow
        ]
        facts.unfinished = unfinished.count(True) or len(unfinished)
        facts.computing = self.fetched.computing
        facts.merge_state, facts.unresolved = self.fetched.cache.merge_state, discussion.unresolved
        return facts


@dataclass
class _SharedPoll:
    done: anyio.Event = field(default_factory=anyio.Event)
    outcome: PollReport | MinerdError | None = None


class Poller:
    def __init__(self, events: Database, github: GitHub, settings: Settings, clock: Clock) -> None:
        self._clock = clock
        self._events = events
        self._github = github
        self._settings = settings
        self._rules: dict[tuple[str, str], CachedRules] = {}
        self._rules_locks: WeakValueDictionary[object, anyio.Lock] = WeakValueDictionary()
        self._refusals: Refusals = {}
        self._broken_ci = BrokenCi()
        self.permissions = Permissions()
        self._shared_polls: dict[Pr, _SharedPoll] = {}
        self._manual_slots = anyio.Semaphore(_MANUAL_POLLS_AT_ONCE)
        self.polls: Counter[str] = Counter()

    async def poll_now(self, pr: Pr, unsaved: PollCache | None = None) -> PollReport:
        """Poll for a caller who is waiting. Overlapping calls for one PR share a fetch.

        A dry run stores nothing, so it passes the cache from its previous poll as `unsaved`.
        """
        while shared := self._shared_polls.get(pr.key):
            await shared.done.wait()
            if isinstance(shared.outcome, MinerdError):
                raise shared.outcome
            if shared.outcome is not None:
                return shared.outcome
        shared = self._shared_polls[pr.key] = _SharedPoll()
        try:
            async with self._manual_slots:
                shared.outcome = await self.poll(pr, Priority.PERSON, Depth.FULL, unsaved=unsaved)
            return shared.outcome
        except MinerdError as error:
            shared.outcome = error
            raise
        finally:
            del self._shared_polls[pr.key]
            shared.done.set()

    async def poll(
        self,
        pr: Pr,
        priority: Priority,
        depth: Depth,
        hint: ProbeHint | None = None,
        unsaved: PollCache | None = None,
    ) -> PollReport:
        try:
            report = await self._poll(self._github.session(priority), pr, depth, hint, unsaved)
        except MinerdError:
            self.polls["failed"] += 1
            raise
        self.polls["ok"] += 1
        return report

    async def _poll(
        self,
        session: Session,
        pr: Pr,
        depth: Depth,
        hint: ProbeHint | None,
        unsaved: PollCache | None,
    ) -> PollReport:
        settings, began_at = self._settings, self._clock.now()
        watch, cache = await self._load(pr)
        cache, issue_number = unsaved or cache, watch.issue_number if watch else None
        if watch is None or watch.error is not None:
            depth = Depth.FULL
        elif depth is Depth.SKIM and began_at - (watch.polled_at or 0) > _MAX_SKIM_GAP_MS:
            depth = Depth.SAME_HEAD
        fetch = PullFetch(session, *pr, cache, self._refusals)
        rules_of = partial(self._rules_of, session, pr.repo)
        fetched = await fetch.snapshot(depth, hint, rules_of, is_linked=issue_number is not None)
        snapshot, written = fetched.snapshot, None
        head_age = max(self._clock.now() - fetched.cache.head_seen_at, 0) / 1000
        judged = judge(snapshot, head_age, settings.no_checks_grace, settings.ignore_checks)
        self._broken_ci.note_passes(pr.repo, judged.checks)
        if issue_number is not None and not snapshot.pull.is_merged:
            await self._broken_ci.examine(fetch, fetched, judged.checks, before=cache)
            written = await self._words(session, fetch, pr, snapshot)
        as_of = began_at - lag(settings.poll_interval * 1000)
        return PollReport(
            fetched, judged, issue_number, began_at, self._clock.now(), written, as_of
        )

    async def _words(
        self, session: Session, fetch: PullFetch, pr: Pr, snapshot: Snapshot
    ) -> list[Words]:
        path, has_none = f"/issues/{pr.number}/comments", snapshot.pull.comments == 0
        comments = None if has_none else await fetch.items(path, list[Gist])
        return await words.on_pull(self.permissions, session, pr.repo, snapshot, comments or [])

    async def is_still_closed(self, pr: Pr, priority: Priority) -> bool:
        """Check a closed pull request with one request, where a poll takes five."""
        _, cache = await self._load(pr)
        pull = await PullFetch(self._github.session(priority), *pr, cache, self._refusals).pull()
        return pull.state == "closed" and not pull.is_merged

    async def _load(self, pr: Pr) -> tuple[Watch | None, PollCache]:
        watch, stored = await self._events.read(
            lambda tx: (watches.get(tx, pr), watches.poll_cache(tx, pr))
        )
        return watch, decode_stored(stored, PollCache) or PollCache()

    async def _rules_of(
        self, session: Session, repo: str, repo_url: str, branch: str, may_have_changed: bool
    ) -> CachedRules:
        """Return a branch's rules, which are read once for all of its pull requests."""
        key, max_age = (repo.lower(), branch), float(_RULES_MAX_AGE_MS)
        if may_have_changed:
            max_age = min(self._settings.poll_interval * 1000, max_age)
        # A person has a separate lock, since a background poll may be waiting for quota.
        is_manual = session.priority is Priority.PERSON
        async with self._rules_locks.setdefault((key, is_manual), anyio.Lock()):
            cached = self._rules.get(key) or decode_stored(
                await self._events.read(lambda tx: watches.cached_rules(tx, repo, branch)),
                CachedRules,
            )
            now, identity = self._clock.now(), self._github.last_token.identity
            if cached is None or cached.identity != identity or not 0 <= now - cached.at < max_age:
                reader = PageReader(session, cached.pages if cached else {})
                fresh = await rules.read(reader, repo_url, branch)
                cached = CachedRules(fresh, now, identity, reader.pages)
                for other in list(self._rules):
                    if now - self._rules[other].at >= _RULES_MAX_AGE_MS:
                        del self._rules[other]
            self._rules[key] = cached
            return cached
