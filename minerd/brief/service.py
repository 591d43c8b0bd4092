"""Gathering a brief's material from the stores and from GitHub. Nothing is written."""

from functools import partial

import anyio
from anyio import to_thread

from minerctl import MinerdError, refs
from minerd.brief.excerpt import digest
from minerd.brief.material import DETAILED_CHECKS, FailedCheck, FollowUp, Material, PullRequest
from minerd.brief.render import render
from minerd.github import failures
from minerd.github.authors import Voices
from minerd.github.best_effort import BestEffortFetch, Gap
from minerd.github.client import GitHub
from minerd.github.comments import THE_ISSUE, Comments
from minerd.overview.story import Stories
from minerd.pulls import portfolio
from minerd.pulls.poller import Poller
from minerd.sqlite.connection import Tx
from minerd.stores.claims.claims import Issue
from minerd.stores.events import watches
from minerd.stores.events.facts import Facts
from minerd.stores.events.prs import FINISHED, Outcome, state_of
from minerd.stores.events.watches import Pr
from minerd.stores.opening import Stores
from minerd.stores.queue import followed, queue_items, requeue_notes, tracks
from minerd.stores.queue.queue_items import Key

GITHUB_SECONDS = 15.0
"""The deadline for all of a brief's requests. A client gives up on the call after 30 seconds."""
_EVERYTHING = "anything from GitHub"
_LOGS_AT_ONCE = 4
"""The limit is for the whole daemon, since each log is held in memory."""


def _add_tracking(tx: Tx, material: Material, issue: Issue) -> None:
    if (track := tracks.on_host(tx, issue.repo, issue.url)) is None:
        return
    record = followed.get(tx, issue.repo, issue.number)
    me = record.snapshot.me if record and record.snapshot else None
    causes = record.round.causes if record and record.round else []
    # Whoever sent the agent back was judged to count, even if GitHub cannot confirm that now.
    senders = [cause.subject for cause in causes if cause.kind.is_words]
    material.comments = Comments(Voices(me, track.trust), pushers=senders)
    material.approved_text = record.approved_text if record else None
    if record and record.round:
        material.follow_up = FollowUp(record.round, record.rounds_used + 1, track.follow_ups)


def _fork(facts: Facts | None, repo: str) -> str | None:
    head_repo = facts.head_repo if facts else None
    return head_repo if head_repo and head_repo.lower() != repo.lower() else None


def _missing_text(material: Material) -> Gap | None:
    if material.is_unapproved:
        why = "it was edited after it was approved; see `minerctl status`"
        return Gap(THE_ISSUE, why, is_lasting=True)
    gaps = (gap for gap in material.gaps if gap.what in (THE_ISSUE, _EVERYTHING))
    return next(gaps, None) if queue_items.issue_of(*material.key) else None


class Briefs:
    def __init__(self, stores: Stores, github: GitHub, poller: Poller, stories: Stories) -> None:
        self._stores = stores
        self._github = github
        self._poller = poller
        self._stories = stories
        self._logs = anyio.Semaphore(_LOGS_AT_ONCE)
        self._searching = anyio.CapacityLimiter(1)  # More threads would only slow other calls.

    async def write(self, key: Key, max_bytes: int, strict: bool = False) -> str:
        key = await self._stories.resolve(key)
        material = await self._read_stores(key)
        await self._fetch(material)
        if strict and (gap := _missing_text(material)):
            detail = f"the text of {key} could not be fetched: {gap.why}"
            raise MinerdError("issue_unavailable", detail, {"lasting": gap.is_lasting})
        return await to_thread.run_sync(render, material, max_bytes, abandon_on_cancel=True)

    async def _read_stores(self, key: Key) -> Material:
        stores = self._stores
        item = await stores.queue.read(lambda tx: queue_items.find(tx, key))
        material = Material(key, item.record() if item else None, await self._stories.attempts(key))
        material.note = await stores.queue.read(lambda tx: requeue_notes.get(tx, key))
        rows = []
        if issue := queue_items.issue_of(*key):
            rows = await portfolio.linked(stores, issue)
            await stores.queue.read(partial(_add_tracking, material=material, issue=issue))
        elif number := refs.number_in(key.identifier, "pr:"):
            rows = await portfolio.rows_of(stores, [Pr(key.repo, number)])
        # The pull request to describe sorts last: an open one, and preferably the round's own.
        wanted = material.follow_up and material.follow_up.round.pr_number
        rows.sort(key=lambda row: (row.state not in FINISHED, row.pr_number == wanted))
        for row in rows:
            pr = Pr(row.repo_full_name, row.pr_number)
            facts = await stores.events.read(partial(watches.facts, pr=pr))
            material.other_pulls.append(
                PullRequest(
                    pr.number,
                    row.state,
                    row.branch,
                    fork=_fork(facts, pr.repo),
                    url=row.url,
                    facts=facts,
                    as_of=row.last_polled_at,
                )
            )
        material.pull = material.other_pulls.pop() if rows else None
        return material

    async def _fetch(self, material: Material) -> None:
        key, pull = material.key, material.pull
        issue = queue_items.issue_of(*key)
        if issue is None and pull is None:
            return
        if key.url.rstrip("/").lower() != self._github.api_url.lower():
            why = "the item belongs to another host than the daemon's MINERD_GITHUB_API_URL"
            material.gaps.append(Gap(_EVERYTHING, why, is_lasting=True))
            return
        fetch = BestEffortFetch(self._github, issue.repo if issue else key.repo, GITHUB_SECONDS)
        unmerged = pull if pull and pull.state != Outcome.MERGED else None
        async with anyio.create_task_group() as tasks:
            if unmerged:
                tasks.start_soon(self._read_pull, fetch, unmerged)
            await material.comments.read(
                fetch,
                self._poller.permissions,
                issue.number if issue else None,
                unmerged.number if unmerged else None,
            )
        material.gaps += fetch.gaps

    async def _read_pull(self, fetch: BestEffortFetch, pull: PullRequest) -> None:
        with fetch.optional("the pull request's present state", share=0.4):
            report = await self._poller.poll_now(Pr(fetch.repo, pull.number))
            pull.facts, pull.as_of = report.facts(pull.facts, verdict_changed=False), None
            pull.state = state_of(pull.facts.outcome)
            pull.branch, pull.url = report.pull.head.ref, report.pull.html_url
            base = report.pull.base
            pull.base = base.ref if base else None
            base_repo = (base and base.repo and base.repo.full_name) or fetch.repo
            pull.fork = _fork(pull.facts, base_repo)
            pull.fork_is_deleted = report.pull.head.repo is None
        if pull.facts is None or pull.state == Outcome.MERGED:
            return
        # Cancelled checks go last, since they are usually the rest of a failed matrix.
        failed = sorted(
            pull.facts.failures,
            key=lambda failure: (failure.optional, failure.conclusion == "cancelled"),
        )
        reports = await failures.reports(fetch, pull.facts.head, failed)
        pull.checks = list(map(FailedCheck, reports))
        async with anyio.create_task_group() as tasks:
            for number, check in enumerate(pull.checks[:DETAILED_CHECKS], 1):
                if job := check.report.job:
                    tasks.start_soon(self._read_log, fetch, number, job, check)
            for number, check in enumerate(pull.checks[:DETAILED_CHECKS], 1):
                with fetch.optional(f"the annotations of check {number}"):
                    await failures.read_annotations(fetch, check.report)

    async def _read_log(
        self, fetch: BestEffortFetch, number: int, job: int, check: FailedCheck
    ) -> None:
        with fetch.optional(f"the log of check {number}"):
            async with self._logs:
                log, check.log_is_whole = await failures.read_log(fetch, job)
                check.log = await to_thread.run_sync(
                    digest, log, abandon_on_cancel=True, limiter=self._searching
                )
