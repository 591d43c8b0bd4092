"""Fetching everything about one pull request: every page, each conditionally, for one head."""

from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Raw, Struct

from minerctl import MinerdError, refs
from minerd.github import models
from minerd.github.client import GitHub
from minerd.github.models import Pull, Snapshot
from minerd.github.token import Token

T = TypeVar("T")
_PER_PAGE = 100
_MAX_PAGES = 100
_MAX_HEADS = 4


class Page(Struct, array_like=True):
    etag: str
    next_url: str | None
    body: Raw


class Memory(Struct):
    """What one poll leaves for the next."""

    head_sha: str | None = None
    head_seen_at: int = 0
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

    async def page(self, url: str, shape: type[T]) -> tuple[T, str | None]:
        known = self.pages.get(url) or self._known.get(url)
        reply = await self._github.get(url, self._token, known.etag if known else None)
        if reply.moved_to:
            self.moves[url] = reply.moved_to
        if reply.body is None and known is not None:
            self.pages[url] = known
            return _decode(known.body, shape), reply.next_url or known.next_url
        body = _decode(reply.body or b"", shape)
        # A full last page keeps its ETag when a new page starts after it, so it is not kept.
        if reply.etag and (reply.next_url or len(_items(body)) < _PER_PAGE):
            self.pages[url] = Page(reply.etag, reply.next_url, Raw(msgspec.json.encode(body)))
        return body, reply.next_url

    async def every(self, url: str, shape: type[Any]) -> list[Any]:
        items: list[Any] = []
        next_url: str | None = f"{url}{'&' if '?' in url else '?'}per_page={_PER_PAGE}"
        for _ in range(_MAX_PAGES):
            if next_url is None:
                return items
            body, next_url = await self.page(next_url, shape)
            items += _items(body)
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


async def snapshot(
    github: GitHub, repo: str, number: int, memory: Memory, now: int, trust_head: bool
) -> tuple[Snapshot, Memory, int]:
    """The snapshot, what to remember, and how many heads were tried.

    The pull request is always read last, to show that the checks belong to its head still.
    With `trust_head` it is not read first as well, which saves a request in five.
    """
    fetch = Fetch(github, await github.token(), memory.pages)
    moved_to = memory.moved_to if (memory.moved_to or "").startswith(github.api_url) else None
    suffix = f"/pulls/{number}"

    def base() -> str:
        return moved_to or f"{github.api_url}/repos/{repo}"

    async def read_pull() -> Pull:
        nonlocal moved_to
        url = base() + suffix
        pull, _ = await fetch.page(url, Pull)
        if (target := fetch.moves.get(url, "")).endswith(suffix):
            moved_to = target.removesuffix(suffix)
        return pull

    sha = (trust_head and memory.head_sha) or (await read_pull()).head.sha
    for attempt in range(1, _MAX_HEADS + 1):
        head = quote(sha, safe="")
        # Workflows come after their jobs, so that one which starts in between is not missed.
        lists = (
            await fetch.readable(f"{base()}/commits/{head}/check-runs", models.CheckRuns),
            await fetch.readable(f"{base()}/commits/{head}/status", models.Statuses),
            await fetch.readable(f"{base()}/actions/runs?head_sha={head}", models.WorkflowRuns, []),
            await fetch.readable(f"{base()}{suffix}/reviews", list[models.Review]),
        )
        pull = await read_pull()
        if pull.head.sha == sha:
            break
        fetch.pages = {url: page for url, page in fetch.pages.items() if head not in url}
        sha = pull.head.sha
        if attempt == _MAX_HEADS:
            lists = ([], [], [], lists[3])  # Nothing is known yet of a head this new.
    seen_at = memory.head_seen_at if sha == memory.head_sha else now
    return Snapshot(pull, *lists), Memory(sha, min(seen_at, now), moved_to, fetch.pages), attempt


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
    pulls = []
    for found in await fetch.every(f"{github.api_url}/search/issues?{query}", models.Search):
        try:
            if found.repository_url:
                repo = refs.parse_repo("/".join(found.repository_url.split("/")[-2:]))
                pulls.append((repo, refs.parse_number(str(found.number))))
            else:
                pulls.append(refs.parse_ref(found.html_url or ""))
        except ValueError:
            continue
    return pulls
