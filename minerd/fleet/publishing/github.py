"""The fleet's own requests to GitHub. It writes only to open a pull request and to comment."""

import re
from collections.abc import Iterator
from itertools import count
from typing import TypeVar
from urllib.parse import urlencode

import anyio
import httpx2
import msgspec
from msgspec import Struct

from minerctl import MinerdError
from minerctl.wire import Json
from minerd.endings import EndCause
from minerd.fleet.context import Context
from minerd.fleet.messages import Blocked
from minerd.github.connection import MAX_BYTES, Connection
from minerd.github.token import TokenFinder, token_variables

_T = TypeVar("_T")
_PAGE = 100
_PASSING = re.compile("rate limit|too quickly|already exists", re.IGNORECASE)
"""A pull request exists already if a killed attempt's request came late. The next try finds it."""
_OUTAGE_REMEDY = "see whether GitHub is up and the fleet's token is good; then minerctl resume"


class _Repository(Struct):
    full_name: str


class Branch(Struct):
    ref: str
    repo: _Repository | None = None


class Pull(Struct):
    number: int
    state: str
    head: Branch
    base: Branch
    body: str | None = None


class _Comment(Struct):
    body: str | None = None


class _Problem(Struct):
    message: str = ""


class _Refusal(Struct):
    message: str = ""
    errors: list[_Problem | str] = []


def _words_of(body: bytes) -> str:
    try:
        refusal = msgspec.json.decode(body, type=_Refusal)
    except msgspec.DecodeError:
        return "no reason was given"
    reasons = (error if isinstance(error, str) else error.message for error in refusal.errors)
    return "; ".join(filter(None, (refusal.message, *reasons)))


def _outage(why: str) -> Blocked:
    return Blocked(EndCause.PUBLISH_OUTAGE, f"the work awaits publishing: {why}", _OUTAGE_REMEDY)


class GitHub:
    """A failure raises `Blocked`, whose cause says whether it will last."""

    def __init__(self, api_url: str, repo: str) -> None:
        self._api_url = api_url
        self._repo = repo
        self._tokens = TokenFinder(api_url)

    @classmethod
    def of(cls, context: Context) -> "GitHub":
        api_url = context.item["apiBaseUrl"].rstrip("/")
        if not context.is_on_daemons_github():
            why = f"nothing is published on {api_url}, since that is not the daemon's GitHub"
            raise Blocked(EndCause.REFUSED, why)
        return cls(api_url, context.item["repoFullName"].removesuffix(".git"))

    async def _send(self, path: str, content: bytes | None) -> tuple[httpx2.Response, bytes]:
        connection, token = Connection(self._api_url), await self._tokens.find()
        headers = {"Content-Type": "application/json"} if content else {}
        headers |= {"Authorization": f"Bearer {token.value}"} if token.value else {}
        try:
            url = f"{self._api_url}/repos/{self._repo}{path}"
            reply, body = await connection.send(url, headers, content, MAX_BYTES)
            # A repository that has been renamed answers from another address.
            moved_to = reply.headers.get("location", "")
            if reply.has_redirect_location and moved_to.startswith(f"{self._api_url}/"):
                return await connection.send(moved_to, headers, content, MAX_BYTES)
            return reply, body
        finally:
            await connection.aclose()

    def _request(self, path: str, shape: type[_T], fields: Json | None = None) -> _T:
        try:
            reply, body = anyio.run(
                self._send, path, msgspec.json.encode(fields) if fields else None
            )
            if reply.is_success:
                return msgspec.json.decode(body, type=shape)
        except MinerdError as error:
            raise _outage(error.detail) from None
        except msgspec.DecodeError:
            raise _outage("GitHub's reply could not be read") from None
        status, words = reply.status_code, _words_of(body)
        will_pass = "retry-after" in reply.headers or _PASSING.search(words)
        if status in (403, 404, 410, 422) and not will_pass:
            raise Blocked(EndCause.REFUSED, f"GitHub refused to publish the work: {words}")
        raise _outage(f"GitHub answered {status}: {words}")

    def check_token(self) -> None:
        """Trouble of any other kind may well be over by the time that the agent has finished."""
        variable = token_variables(self._api_url)[0]
        remedy = f"gh auth login and then minerctl resume, or start the fleet with {variable}"
        try:
            if anyio.run(self._tokens.find).value is None:
                raise Blocked(EndCause.CHECK, "the fleet has no GitHub token", remedy)
            reply, body = anyio.run(self._send, "", None)
        except MinerdError as error:
            if error.kind == "bad_setting":
                raise Blocked(EndCause.CHECK, error.detail, remedy) from None
            return
        if reply.status_code in (401, 404):
            why = f"GitHub does not show {self._repo} to the fleet's token: {_words_of(body)}"
            raise Blocked(EndCause.CHECK, why, remedy)

    def pull(self, number: int) -> Pull:
        return self._request(f"/pulls/{number}", Pull)

    def pulls_from(self, head_repo: str, branch: str) -> list[Pull]:
        query = urlencode({"head": _head(head_repo, branch), "state": "all", "per_page": _PAGE})
        return self._request(f"/pulls?{query}", list[Pull])

    def open_pull(self, head_repo: str, branch: str, fields: Json) -> Pull:
        """`fields` has the title, the body, the base, and whether it is a draft."""
        if head_repo.lower() == self._repo.lower():
            return self._request("/pulls", Pull, fields | {"head": branch})
        fields = fields | {"head": _head(head_repo, branch)}
        if head_repo.lower().split("/")[0] == self._repo.lower().split("/")[0]:
            fields["head_repo"] = head_repo
        try:
            return self._request("/pulls", Pull, fields)
        except Blocked as refusal:
            if "fork_collab" not in refusal.why:
                raise
        # The token may not let maintainers push to the fork, which GitHub assumes unless told.
        return self._request("/pulls", Pull, fields | {"maintainer_can_modify": False})

    def comments_on(self, number: int) -> Iterator[str]:
        for page in count(1):
            path = f"/issues/{number}/comments?per_page={_PAGE}&page={page}"
            comments = self._request(path, list[_Comment])
            yield from (comment.body or "" for comment in comments)
            if len(comments) < _PAGE:
                return

    def comment(self, number: int, text: str) -> None:
        self._request(f"/issues/{number}/comments", _Comment, {"body": text})


def _head(repo: str, branch: str) -> str:
    return f"{repo.partition('/')[0]}:{branch}"
