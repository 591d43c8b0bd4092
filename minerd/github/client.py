"""One pooled, polite HTTP client. The token goes to the configured origin and nowhere else."""

from collections import Counter
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urljoin, urlsplit

import anyio
import msgspec

from minerctl import MinerdError, __version__
from minerctl.errors import printable
from minerd.github.quota import Quota
from minerd.github.token import Token, TokenFinder
from minerd.host.clock import Clock
from minerd.settings import is_loopback

if TYPE_CHECKING:
    import httpx2

_REQUEST_SECONDS = 12
"""GitHub gives up on a request after ten."""
_MAX_REDIRECTS = 5
_MAX_BODY_BYTES = 32 * 1024 * 1024
_HEADERS = {
    "User-Agent": f"minerd/{__version__}",
    "Accept": "application/vnd.github+json",
    "X-GitHub-Api-Version": "2022-11-28",
}
_REMEDIES = {
    403: "check the token's permissions, and any single sign-on",
    404: "check the name and number, and that the token can see the repository",
}


class Reply(NamedTuple):
    body: bytes | None
    """None if the ETag still holds."""
    etag: str | None
    next_url: str | None
    moved_to: str | None


class _Message(msgspec.Struct):
    message: str = ""


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    default_port = ":443" if parts.scheme == "https" else ":80"
    return parts.scheme, parts.netloc.lower().removesuffix(default_port)


def may_pass(error: MinerdError) -> bool:
    """Whether the same request may well succeed later."""
    return error.kind in ("github_unreachable", "rate_limited") or error.kind.startswith("github_5")


class GitHub:
    def __init__(self, api_url: str, clock: Clock) -> None:
        self.api_url = api_url
        self.quota = Quota(clock)
        self.tokens = TokenFinder(api_url)
        self.replies: Counter[str] = Counter()
        self.transport: httpx2.AsyncBaseTransport | None = None
        self._http: httpx2.AsyncClient | None = None
        self._refused: Token | None = None

    async def aclose(self) -> None:
        if self._http is not None:
            with anyio.CancelScope(shield=True):
                await self._http.aclose()

    async def token(self) -> Token:
        """The token to use. Once GitHub has refused it, nothing is sent until it changes."""
        token = await self.tokens.find(doubted=self._refused is not None)
        if self._refused is not None and token.value != self._refused.value:
            self._refused = None
        self._check_not_refused(token)
        return token

    def _check_not_refused(self, token: Token) -> None:
        if self._refused is not None and token.value == self._refused.value:
            what = f"refused the token from {token.source}" if token.value else "wants a token"
            raise MinerdError(
                "github_401",
                f"GitHub {what}, so polling has stopped; put a valid one there "
                "(only a variable or a credential needs a restart)",
            )

    async def get(self, url: str, token: Token, etag: str | None = None) -> Reply:
        try:
            return await self._follow(url, token, etag)
        except ValueError:
            raise MinerdError(
                "github_unreachable",
                "a reply held a malformed URL; check the API URL and any proxy",
            ) from None

    async def _follow(self, url: str, token: Token, etag: str | None) -> Reply:
        moved_to, permanent = None, True
        for _ in range(_MAX_REDIRECTS + 1):
            response, body = await self._request(url, token, etag)
            status = response.status_code
            if status in (200, 304):
                link = response.links.get("next", {}).get("url")
                return Reply(
                    None if status == 304 else body,
                    response.headers.get("etag"),
                    link and urljoin(url, link),
                    moved_to,
                )
            if not response.has_redirect_location:
                raise self._failure(response, body, token)
            url = urljoin(url, response.headers["location"])
            permanent = permanent and status in (301, 308)
            moved_to = url if permanent else moved_to
        raise MinerdError("github_unreachable", "GitHub redirects in a loop; try again later")

    async def _request(
        self, url: str, token: Token, etag: str | None
    ) -> tuple["httpx2.Response", bytes]:
        import httpx2  # A daemon that never polls is spared its time and memory.

        if _origin(url) != _origin(self.api_url):
            raise MinerdError(
                "github_unreachable",
                f"a reply pointed away from {self.api_url}, and was not followed; "
                "check MINERD_GITHUB_API_URL",
            )
        self.quota.check_not_paused()
        self._check_not_refused(token)
        if self._http is None:
            self._http = httpx2.AsyncClient(
                headers=_HEADERS,
                timeout=_REQUEST_SECONDS,
                transport=self.transport,
                # A proxy from the environment would see the token in a plain http request.
                trust_env=not is_loopback(urlsplit(self.api_url).hostname or ""),
            )
        headers = {"Authorization": f"Bearer {token.value}"} if token.value else {}
        if etag and etag.isascii():
            headers["If-None-Match"] = etag
        self.quota.note_request()
        try:
            with anyio.fail_after(_REQUEST_SECONDS):
                async with self._http.stream("GET", url, headers=headers) as response:
                    body = await _read_bounded(response)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            self.replies["error"] += 1
            self.quota.note_failure()
            late = isinstance(error, TimeoutError | httpx2.TimeoutException)
            what = f"did not answer within {_REQUEST_SECONDS}s" if late else "cannot be reached"
            raise MinerdError(
                "github_unreachable", f"{self.api_url} {what}; check the network and try again"
            ) from None
        status = response.status_code
        self.replies[str(status)] += 1
        free = (status == 304 and token.value) or url.endswith("/rate_limit")
        self.quota.note_reply(status, response.headers, counted=not free)
        return response, body

    def _failure(self, response: "httpx2.Response", body: bytes, token: Token) -> MinerdError:
        status, headers = response.status_code, response.headers
        try:
            message = msgspec.json.decode(body, type=_Message).message
        except (msgspec.DecodeError, UnicodeError):
            message = ""
        limited = (
            "retry-after" in headers
            or headers.get("x-ratelimit-remaining") == "0"
            or "rate limit" in message.lower()
            or "abuse detection" in message.lower()
        )
        if status == 429 or (status == 403 and limited):
            self.quota.note_refusal(headers)
            self.quota.check_not_paused()
        if status == 401:
            self._refused = token
            self._check_not_refused(token)
        if token.value:
            message = message.replace(token.value, "[token]")
        said = f" ({printable(message[:120])})" if message else ""
        remedy = _REMEDIES.get(status, "try again later")
        return MinerdError(f"github_{status}", f"GitHub answered {status}{said}; {remedy}")


async def _read_bounded(response: "httpx2.Response") -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > _MAX_BODY_BYTES:
            raise MinerdError("github_unreachable", "a reply was over 32 MiB; check the API URL")
    return bytes(body)
