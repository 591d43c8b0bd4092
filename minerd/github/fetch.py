"""Fetching everything about one pull request: every page, each conditionally, for one head."""

from typing import Any, Literal, TypeVar
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Raw, Struct

from minerctl import MinerdError, refs
from minerd.github import models
from minerd.github.client import GitHub, Reply
from minerd.github.models import Pull, Snapshot
from minerd.github.token import Token

T = TypeVar("T")
_PER_PAGE = 100
_MAX_PAGES = 100
_MAX_HEADS = 4
_SKIM_FOR_MS = 19 * 60_000

Depth = Literal["whole", "same head", "skim"]
"""`same head` starts from the head of the last poll, which saves a request. `skim` also leaves
out workflows and reviews, if nothing else has changed and they were read not long ago."""


class Page(Struct, array_like=True):
    etag: str
    next_url: str | None
    body: Raw


class Memory(Struct):
    """What one poll leaves for the next."""

    head_sha: str | None = None
    head_seen_at: int = 0
    read_whole_at: int = 0
    conflict: bool = False
    moved_to: str | None = None
    """The repository's API URL, once GitHub has said that it was renamed."""
    pages: dict[str, Page] = {}


def _decode(body: bytes | Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise MinerdError(
            "github_unreachable",
            "the reply is not what GitHub's API sends; check MINERD_GITHUB_API_URL and any proxy",
        ) from None


def _items(body: Any) -> list[Any]:
    return body if isinstance(body, list) else getattr(body, "items", [])


class Fetch:
    def __init__(self, github: GitHub, token: Token, known: dict[str, Page]) -> None:
        self._github = github
        self._token = token
        self._known = known
        self.pages: dict[str, Page] = {}
        self.moves: dict[str, str] = {}
        self.changed = self.incomplete = False
        self.trusting = False
        """Whether a page that we have is used without asking."""

    async def page(self, url: str, shape: type[T]) -> tuple[T, str | None]:
        known = self.pages.get(url) or self._known.get(url)
        if known is not None and self.trusting:
            reply = Reply(None, None, None, None)
        else:
            reply = await self._github.get(url, self._token, known.etag if known else None)
        if reply.moved_to:
            self.moves[url] = reply.moved_to
        if reply.body is None and known is not None:
            self.pages[url] = known
            return _decode(known.body, shape), reply.next_url or known.next_url
        body = _decode(reply.body or b"", shape)
        kept = msgspec.json.encode(body)
        self.changed |= known is None or bytes(known.body) != kept
        # A full last page keeps its ETag when a new page starts after it, so it is not kept.
        if reply.etag and (reply.next_url or len(_items(body)) < _PER_PAGE):
            self.pages[url] = Page(reply.etag, reply.next_url, Raw(kept))
        return body, reply.next_url

    async def every(self, url: str, shape: type[Any]) -> list[Any]:
        items: list[Any] = []
        next_url: str | None = f"{url}{'&' if '?' in url else '?'}per_page={_PER_PAGE}"
        for _ in range(_MAX_PAGES):
            if next_url is None:
                return items
            body, next_url = await self.page(next_url, shape)
            items += _items(body)
            self.incomplete |= getattr(body, "incomplete_results", False)
        raise MinerdError("github_unreachable", f"a list went on past {_MAX_PAGES} pages")

    async def readable(
        self, url: str, shape: type[Any], if_absent: list[Any] | None = None
    ) -> list[Any] | None:
        """A whole list, or None if the token may not read it."""
        try:
            return await self.every(url, shape)
        except MinerdError as error:
            if error.kind not in ("github_403", "github_404"):
                raise
            return if_absent if error.kind == "github_404" else None


class _PullFetch(Fetch):
    def __init__(
        self, github: GitHub, token: Token, repo: str, number: int, memory: Memory
    ) -> None:
        super().__init__(github, token, memory.pages)
        ours = (memory.moved_to or "").startswith(github.api_url)
        self.moved_to = memory.moved_to if ours else None
        self._named = f"{github.api_url}/repos/{repo}"
        self._suffix = f"/pulls/{number}"

    @property
    def _base(self) -> str:
        return self.moved_to or self._named

    async def pull(self) -> Pull:
        url = self._base + self._suffix
        pull, _ = await self.page(url, Pull)
        if (target := self.moves.get(url, "")).endswith(self._suffix):
            self.moved_to = target.removesuffix(self._suffix)
        return pull

    async def checks(self, sha: str) -> tuple[list[Any] | None, list[Any] | None]:
        commit = f"{self._base}/commits/{quote(sha, safe='')}"
        return (
            await self.readable(f"{commit}/check-runs", models.CheckRuns),
            await self.readable(f"{commit}/status", models.Statuses),
        )

    async def snapshot(self, sha: str) -> Snapshot:
        checks = await self.checks(sha)
        # Workflows come after their jobs, so that one which starts in between is not missed.
        runs = f"{self._base}/actions/runs?head_sha={quote(sha, safe='')}"
        workflows = await self.readable(runs, models.WorkflowRuns, if_absent=[])
        reviews = await self.readable(f"{self._base}{self._suffix}/reviews", list[models.Review])
        # The pull request comes last, to show whether all this still belongs to its head.
        return Snapshot(await self.pull(), *checks, workflows, reviews)


async def snapshot(
    github: GitHub, repo: str, number: int, memory: Memory, now: int, depth: Depth
) -> tuple[Snapshot, Memory, int]:
    """The snapshot, what to remember, and how many heads were tried."""
    fetch = _PullFetch(github, await github.token(), repo, number, memory)
    sha = memory.head_sha if memory.head_sha and depth != "whole" else (await fetch.pull()).head.sha
    if depth == "skim" and 0 <= now - memory.read_whole_at < _SKIM_FOR_MS:
        await fetch.checks(sha)
        await fetch.pull()
        fetch.trusting = not fetch.changed
    attempts = 0
    while True:
        attempts += 1
        found = await fetch.snapshot(sha)
        if found.pull.head.sha == sha:
            break
        fetch.pages = {url: page for url, page in fetch.pages.items() if sha not in url}
        sha = found.pull.head.sha
        if attempts == _MAX_HEADS:
            found = Snapshot(found.pull, [], [], [], found.reviews)  # Too new to know more of.
            break
    seen_at = min(memory.head_seen_at, now) if sha == memory.head_sha else now
    read_whole_at = memory.read_whole_at if fetch.trusting else now
    if found.pull.mergeable is None and memory.conflict and sha == memory.head_sha:
        found.pull.mergeable = False  # GitHub is working it out again; until then it stands.
    conflict = found.pull.mergeable is False
    kept = Memory(sha, seen_at, read_whole_at, conflict, fetch.moved_to, fetch.pages)
    return found, kept, attempts


async def own_open_pulls(github: GitHub) -> list[tuple[str, int]]:
    token = await github.token()
    if token.value is None:
        raise MinerdError(
            "github_401",
            "--mine needs a token; set GH_TOKEN or GITHUB_TOKEN_FILE for the daemon, "
            "or run `gh auth login`",
        )
    fetch = Fetch(github, token, {})
    user, _ = await fetch.page(f"{github.api_url}/user", models.User)
    query = urlencode({"q": f"is:pr is:open author:{user.login}"})
    results = await fetch.every(f"{github.api_url}/search/issues?{query}", models.Search)
    if fetch.incomplete and not results:
        raise MinerdError("github_unreachable", "GitHub's search timed out; try again later")
    pulls = []
    for found in results:
        try:
            if found.repository_url:
                repo = refs.parse_repo("/".join(found.repository_url.split("/")[-2:]))
                pulls.append((repo, refs.parse_number(str(found.number))))
            else:
                pulls.append(refs.parse_ref(found.html_url or ""))
        except ValueError:
            continue
    return pulls
