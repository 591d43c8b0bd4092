"""Fetching everything about one pull request: every page, each conditionally, for one head."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec import Struct, field
from msgspec.structs import replace

from minerd.github import discussion, graphql, models
from minerd.github.client import Session
from minerd.github.errors import GitHubError, Refused
from minerd.github.judge import last_words
from minerd.github.line import Priority
from minerd.github.models import Discussion, Pull, Rules, Snapshot
from minerd.github.pages import Page, Reader
from minerd.github.rules import is_unreadable

_MAX_HEADS = 4
_SKIM_FOR_MS = 19 * 60_000
_REFUSED_FOR_MS = 15 * 60_000
_PAGES_VERSION = 2
"""A page is kept with only the fields that `models` has. Raise this when one is added."""


class Depth(Enum):
    WHOLE = auto()
    SAME_HEAD = auto()
    """Starts from the head that was last seen, which saves a request."""
    SKIM = auto()
    """Also leaves out workflows and reviews, if nothing else changed and they are not old."""


class Hint(NamedTuple):
    """What the sweep has just seen."""

    head: str
    in_queue: bool


class Memory(Struct):
    """What one poll leaves for the next."""

    head_sha: str | None = None
    head_seen_at: int = 0
    read_whole_at: int = 0
    conflict: bool = False
    merge_state: str | None = None
    """The last that GitHub had worked out for this head."""
    moved_to: str | None = None
    """The repository's API URL, once GitHub has said that it was renamed."""
    discussion: Discussion = field(default_factory=Discussion)
    pages_version: int = 1
    pages: dict[str, Page] = {}


class Fetched(NamedTuple):
    snapshot: Snapshot
    memory: Memory
    attempts: int
    """How many heads were tried."""
    changed: bool
    """Whether any reply differed from the last poll's."""
    computing: bool
    """Whether GitHub is still working out if it can be merged."""


Refusals = dict[tuple[str, str], tuple[int, int]]
"""The lists that an identity may not read: the status that said so, and when."""
RulesOf = Callable[[str, str, bool], Awaitable[Rules]]
"""Gives the rules for a repository's URL and a branch, told whether they may have changed."""


class PullFetch:
    def __init__(
        self, session: Session, repo: str, number: int, memory: Memory, refusals: Refusals
    ) -> None:
        self._session, self._github = session, session.github
        self._repo, self._number, self._memory = repo, number, memory
        self._reader = Reader(
            session, memory.pages if memory.pages_version == _PAGES_VERSION else {}
        )
        ours = (memory.moved_to or "").startswith(self._github.api_url)
        self._moved_to = memory.moved_to if ours else None
        self._suffix = f"/pulls/{number}"
        self._refusals = refusals
        self._refused_now: Refusals = {}
        self._now = self._github.clock.now()

    @property
    def _base(self) -> str:
        return self._moved_to or f"{self._github.api_url}/repos/{self._repo}"

    async def pull(self) -> Pull:
        url = self._base + self._suffix
        pull, _ = await self._reader.page(url, Pull)
        if (target := self._reader.moves.get(url, "")).endswith(self._suffix):
            self._moved_to = target.removesuffix(self._suffix)
        return pull

    async def _list(
        self, path: str, shape: type[Any], if_absent: list[Any] | None = None
    ) -> list[Any] | None:
        """A whole list, or None if the token may not read it."""
        url, identity = self._base + path, self._github.last_token.identity
        # A permission holds for a whole repository, but a 404 may be this one list's.
        scopes = {403: (identity, f"{self._base.lower()} {shape}"), 404: (identity, url)}
        status = next((s for s, scope in scopes.items() if scope in self._refusals), None)
        if status is None:
            try:
                return await self._reader.every(url, shape)
            except Refused as error:
                if not is_unreadable(error):
                    raise
                status = error.status
                self._refused_now[scopes[status]] = status, self._now
        return if_absent if status == 404 else None

    async def _checks(self, sha: str) -> tuple[list[Any] | None, list[Any] | None]:
        commit = f"/commits/{quote(sha, safe='')}"
        return (
            await self._list(f"{commit}/check-runs", models.CheckRuns),
            await self._list(f"{commit}/status", models.Statuses),
        )

    async def _at_head(self, sha: str) -> tuple[Snapshot, bool]:
        """Also whether any of its lists has changed."""
        self._reader.short = False
        checks = await self._checks(sha)
        # Workflows come after their jobs, so that one which starts in between is not missed.
        runs = f"/actions/runs?head_sha={quote(sha, safe='')}"
        workflows = await self._list(runs, models.WorkflowRuns, if_absent=[])
        reviews = await self._list(f"{self._suffix}/reviews", list[models.Review])
        changed = self._reader.changed
        # The pull request comes last, to show whether all this still belongs to its head.
        pull = await self.pull()
        return Snapshot(pull, *checks, workflows, reviews, short=self._reader.short), changed

    async def everything(self, depth: Depth, hint: Hint | None, rules_of: RulesOf) -> Fetched:
        reader, memory, now = self._reader, self._memory, self._now
        await self._github.token(self._session.priority)
        for scope, (_, at) in list(self._refusals.items()):
            if not 0 <= now - at < _REFUSED_FOR_MS:
                del self._refusals[scope]
        sha = hint.head if hint else memory.head_sha
        if sha is None or depth is Depth.WHOLE:
            sha = (await self.pull()).head.sha
            reader.changed = False
        if depth is Depth.SKIM and 0 <= now - memory.read_whole_at < _SKIM_FOR_MS:
            await self._checks(sha)
            await self.pull()
            reader.trusting = not reader.changed
        for attempts in range(1, _MAX_HEADS + 1):  # noqa: B007
            found, lists_changed = await self._at_head(sha)
            if found.pull.head.sha == sha:
                break
            reader.pages = {url: page for url, page in reader.pages.items() if sha not in url}
            sha = found.pull.head.sha
        else:
            found = Snapshot(found.pull, [], [], [], found.reviews)  # Too new to know more of.
        # Only now, since a repository that cannot be seen at all refuses every list.
        self._refusals.update(self._refused_now)
        pull, same_head = found.pull, sha == memory.head_sha
        computing = pull.state == "open" and (
            pull.mergeable is None or pull.mergeable_state == "unknown"
        )
        state = memory.merge_state if same_head else None
        unexplained = not (computing or lists_changed) and state not in (None, pull.mergeable_state)
        if not computing:
            state = pull.mergeable_state
        elif same_head and memory.conflict:
            pull.mergeable = False  # GitHub is working it out again; until then it stands.
        found.last_merge_state = state if computing else None
        if pull.base and pull.base.ref:
            found.rules = await rules_of(self._base, pull.base.ref, unexplained)
        found.discussion = await self._discussion(found, hint)
        kept = Memory(
            sha,
            min(memory.head_seen_at, now) if same_head else self._github.clock.now(),
            memory.read_whole_at if reader.trusting else now,
            pull.mergeable is False,
            state,
            self._moved_to,
            found.discussion,
            _PAGES_VERSION,
            reader.pages,
        )
        return Fetched(found, kept, attempts, reader.changed, computing)

    async def _discussion(self, found: Snapshot, hint: Hint | None) -> Discussion:
        """GraphQL is asked only if it could say something. If it cannot, its last word stands."""
        pull, last = found.pull, self._memory.discussion
        if pull.state != "open":
            return Discussion()
        requests = [review.id for review in last_words(found.reviews, "CHANGES_REQUESTED")]
        by_person = self._session.priority is Priority.PERSON
        unvetted = requests and (by_person or requests != last.requests)
        may_be_queued = last.in_queue or (
            found.rules.may_queue and pull.mergeable_state not in ("dirty", "behind", "draft")
        )
        # A queued pull request leaves the queue when it is pushed to.
        queued = hint.in_queue if hint else last.in_queue and pull.head.sha == self._memory.head_sha
        if not (pull.review_comments or unvetted or (may_be_queued and hint is None)):
            return replace(last, threads=[], unresolved=0, in_queue=queued)
        if not self._reader.trusting and graphql.is_available(self._github, self._session.priority):
            name = (pull.base and pull.base.repo and pull.base.repo.full_name) or self._repo
            with suppress(GitHubError):
                told = await discussion.read(self._session, name, self._number)
                return replace(told, requests=requests)
        threads = last.threads if pull.review_comments else []
        unread = pull.review_comments and not last.unresolved and self._reader.changed
        return replace(last, threads=None if unread else threads, in_queue=queued)
