"""Fetching a consistent snapshot of one pull request, with conditional requests."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from msgspec import Struct, field
from msgspec.structs import replace

from minerd.github import graphql, models, threads
from minerd.github.client import Session
from minerd.github.errors import GitHubError, Refused
from minerd.github.judge import latest_reviews
from minerd.github.models import Discussion, Pull, Snapshot
from minerd.github.pages import Page, PageReader
from minerd.github.rules import CachedRules, is_unreadable
from minerd.github.slots import Priority
from minerd.stores.events.facts import Breakage

T = TypeVar("T")
_MAX_HEADS = 4
_SKIM_FOR_MS = 19 * 60_000
_REFUSED_FOR_MS = 15 * 60_000
_ROUTES = {
    models.CheckRuns: "commits/{ref}/check-runs",
    models.Statuses: "commits/{ref}/status",
    models.WorkflowRuns: "actions/runs",
    list[models.Review]: "pulls/{number}/reviews",
}
_PAGES_VERSION = 3
"""Cached pages hold only the fields in `models`, so raise this when you add a field there."""


class Depth(Enum):
    FULL = auto()
    SAME_HEAD = auto()
    """Assume that the head has not moved, which saves a request when that is so."""
    SKIM = auto()
    """Also reuse recently cached workflows and reviews, if nothing else has changed."""


class ProbeHint(NamedTuple):
    """What the sweep's latest change probe showed."""

    head: str
    in_queue: bool


class PollCache(Struct):
    """What one poll stores for the next, as JSON in the `memory` column of its watch."""

    head_sha: str | None = None
    head_seen_at: int = 0
    read_whole_at: int = 0
    conflict: bool = False
    merge_state: str | None = None
    """The last merge state that GitHub computed for this head."""
    moved_to: str | None = None
    """The repository's API URL, once GitHub has said that it was renamed."""
    discussion: Discussion = field(default_factory=Discussion)
    pages_version: int = 1
    pages: dict[str, Page] = {}
    broken: dict[str, Breakage] = {}
    """The failed checks that no pull request can mend, by name."""
    refused: dict[str, bool] = {}
    """For each failed run, whether GitHub refused to start it and has started none like it."""


class Fetched(NamedTuple):
    snapshot: Snapshot
    cache: PollCache
    rules: CachedRules | None
    attempts: int
    """How many head commits were tried, since the head can move during a poll."""
    changed: bool
    """Whether any reply differed from the last poll's."""
    computing: bool
    """Whether GitHub is still computing mergeability."""


class Refusal(NamedTuple):
    """A list that a token may not read. It is not asked for again for a while."""

    token_identity: str
    scope: str


Refusals = dict[Refusal, int]
"""When each refusal happened."""
RulesOf = Callable[[str, str, bool], Awaitable[CachedRules]]
"""Returns the rules, given a repository's URL, a branch and whether they may have changed."""


class PullFetch:
    def __init__(
        self, session: Session, repo: str, number: int, cache: PollCache, refusals: Refusals
    ) -> None:
        self._session, self._github = session, session.github
        self.repo, self._number, self._cache = repo, number, cache
        self._reader = PageReader(
            session, cache.pages if cache.pages_version == _PAGES_VERSION else {}
        )
        ours = (cache.moved_to or "").startswith(self._github.api_url)
        self._moved_to = cache.moved_to if ours else None
        self._suffix = f"/pulls/{number}"
        self._refusals = refusals
        self._refused_now: Refusals = {}
        self._refused_routes: dict[str, int] = {}
        self._now = self._github.clock.now()

    @property
    def _base(self) -> str:
        return self._moved_to or f"{self._github.api_url}/repos/{self.repo}"

    async def pull(self) -> Pull:
        url = self._base + self._suffix
        pull, _ = await self._reader.page(url, Pull)
        if (target := self._reader.redirects.get(url, "")).endswith(self._suffix):
            self._moved_to = target.removesuffix(self._suffix)
        return pull

    async def get(self, path: str, shape: type[T]) -> T | None:
        """Return a resource of the repository, or None if the token may not read it."""
        try:
            return (await self._reader.page(self._base + path, shape))[0]
        except Refused as error:
            if not is_unreadable(error):
                raise
            return None

    async def items(
        self, path: str, shape: type[Any], if_absent: list[Any] | None = None
    ) -> list[Any] | None:
        """Return a whole list, or None if the token may not read it."""
        url, identity = self._base + path, self._github.last_token.identity
        # A 403 applies to this kind of list in the whole repository, but a 404 only to this URL.
        scopes = {
            403: Refusal(identity, f"{self._base.lower()} {shape}"),
            404: Refusal(identity, url),
        }
        status = next((s for s, scope in scopes.items() if scope in self._refusals), None)
        if status is None:
            try:
                return [item async for item in self._reader.items(url, shape)]
            except Refused as error:
                if not is_unreadable(error):
                    raise
                status = error.status
                self._refused_now[scopes[status]] = self._now
        if status == 404 and if_absent is not None:
            return if_absent
        self._refused_routes[_ROUTES.get(shape, path)] = status
        return None

    async def _checks(self, sha: str) -> tuple[list[Any] | None, list[Any] | None]:
        commit = f"/commits/{quote(sha, safe='')}"
        return (
            await self.items(f"{commit}/check-runs", models.CheckRuns),
            await self.items(f"{commit}/status", models.Statuses),
        )

    async def ci_at(self, sha: str) -> tuple[list[Any] | None, list[Any] | None, list[Any] | None]:
        """Return a commit's check runs, statuses and workflow runs."""
        checks = await self._checks(sha)
        # Workflows come after their jobs, so that one which starts in between is not missed.
        runs = f"/actions/runs?head_sha={quote(sha, safe='')}"
        return *checks, await self.items(runs, models.WorkflowRuns, if_absent=[])

    async def _at_head(self, sha: str) -> tuple[Snapshot, bool]:
        """Return the snapshot for one commit, and whether any of its lists has changed."""
        self._reader.short = False
        ci = await self.ci_at(sha)
        reviews = await self.items(f"{self._suffix}/reviews", list[models.Review])
        changed, refused = self._reader.changed, dict(self._refused_routes)
        # The pull request is read last, to show whether this commit is still its head.
        pull = await self.pull()
        return Snapshot(pull, *ci, reviews, short=self._reader.short, refused=refused), changed

    async def snapshot(
        self, depth: Depth, hint: ProbeHint | None, rules_of: RulesOf, is_linked: bool
    ) -> Fetched:
        reader, cache, now = self._reader, self._cache, self._now
        await self._github.token(self._session.priority)
        for scope, at in list(self._refusals.items()):
            if not 0 <= now - at < _REFUSED_FOR_MS:
                del self._refusals[scope]
        sha = hint.head if hint else cache.head_sha
        if sha is None or depth is Depth.FULL:
            sha = (await self.pull()).head.sha
            reader.changed = False
        if depth is Depth.SKIM and 0 <= now - cache.read_whole_at < _SKIM_FOR_MS:
            await self._checks(sha)
            await self.pull()
            reader.trust_cache = not reader.changed
        for attempts in range(1, _MAX_HEADS + 1):  # noqa: B007
            snapshot, lists_changed = await self._at_head(sha)
            if snapshot.pull.head.sha == sha:
                break
            reader.pages = {url: page for url, page in reader.pages.items() if sha not in url}
            sha = snapshot.pull.head.sha
        else:
            # The head keeps moving, so its checks are not known yet.
            snapshot = Snapshot(snapshot.pull, [], [], [], snapshot.reviews)
        # Refusals are remembered only once the pull request has been read, because an inaccessible
        # repository refuses every list.
        self._refusals.update(self._refused_now)
        pull, same_head = snapshot.pull, sha == cache.head_sha
        computing = pull.state == "open" and (
            pull.mergeable is None or pull.mergeable_state == "unknown"
        )
        state = cache.merge_state if same_head else None
        unexplained = not (computing or lists_changed) and state not in (None, pull.mergeable_state)
        if not computing:
            state = pull.mergeable_state
        elif same_head and cache.conflict:
            pull.mergeable = False  # A known conflict stands until GitHub has recomputed it.
        snapshot.last_merge_state = state if computing else None
        rules = None
        if pull.base and pull.base.ref:
            rules = await rules_of(self._base, pull.base.ref, unexplained)
            snapshot.rules = rules.rules
        snapshot.discussion = await self._discussion(snapshot, hint, is_linked)
        new_cache = PollCache(
            head_sha=sha,
            head_seen_at=min(cache.head_seen_at, now) if same_head else self._github.clock.now(),
            read_whole_at=cache.read_whole_at if reader.trust_cache else now,
            conflict=pull.mergeable is False,
            merge_state=state,
            moved_to=self._moved_to,
            discussion=snapshot.discussion,
            pages_version=_PAGES_VERSION,
            pages=reader.pages,
        )
        return Fetched(snapshot, new_cache, rules, attempts, reader.changed, computing)

    async def _discussion(
        self, snapshot: Snapshot, hint: ProbeHint | None, is_linked: bool
    ) -> Discussion:
        """Ask GraphQL only if it could add something. If it fails, keep its previous answer."""
        pull, last = snapshot.pull, self._cache.discussion
        if pull.state != "open":
            return Discussion()
        requests = [review.id for review in latest_reviews(snapshot.reviews, "CHANGES_REQUESTED")]
        by_person = self._session.priority is Priority.PERSON
        unvetted = requests and (by_person or requests != last.requests)
        may_be_queued = last.in_queue or (
            snapshot.rules.may_queue and pull.mergeable_state not in ("dirty", "behind", "draft")
        )
        # A queued pull request leaves the queue when it is pushed to.
        queued = hint.in_queue if hint else last.in_queue and pull.head.sha == self._cache.head_sha
        # Catching up is wasted on a pull request that still needs an approval.
        may_catch_up = is_linked and "behind" in (pull.mergeable_state, snapshot.last_merge_state)
        if not (pull.review_comments or unvetted or may_catch_up or (may_be_queued and not hint)):
            return Discussion(last.can_push, threads=[], in_queue=queued, requests=last.requests)
        if not self._reader.trust_cache and graphql.is_available(
            self._github, self._session.priority
        ):
            name = (pull.base and pull.base.repo and pull.base.repo.full_name) or self.repo
            with suppress(GitHubError):
                discussion = await threads.read_discussion(self._session, name, self._number)
                words = discussion.words if is_linked else []
                return replace(discussion, requests=requests, words=words)
        feedback = last.threads if pull.review_comments else []
        unread = pull.review_comments and not last.unresolved and self._reader.changed
        return replace(last, threads=None if unread else feedback, in_queue=queued, is_stale=True)
