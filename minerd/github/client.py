"""The HTTP client. It obeys GitHub's limits, and sends the token only to the configured origin.

Every request belongs to a `Session`, which has a priority. A person's request goes at once. Any
other waits until the quota allows it, and then for a request slot.
"""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urljoin, urlsplit

import anyio
import msgspec

from minerctl import MinerdError
from minerctl.errors import printable
from minerd.github.connection import API_VERSION, MAX_BYTES, REQUEST_SECONDS, Connection
from minerd.github.decoding import decode
from minerd.github.errors import BadToken, Refused, Unreachable, VersionRetired
from minerd.github.models import User
from minerd.github.quota import Account, Quota, Resource
from minerd.github.skew import Skew
from minerd.github.slots import Priority, RequestSlots
from minerd.github.token import ANONYMOUS, Token, TokenFinder
from minerd.host.clock import Clock
from minerd.tasks.background import FailureLog

if TYPE_CHECKING:
    import httpx2

_MAX_REDIRECTS = 5
_ADMITTED_REQUESTS = 8
"""An admitted session makes this many requests without waiting, so that a poll is not split."""
HANG_SECONDS = 3
RECHECK_SECONDS = 2
"""How often a request that waits for quota checks whether the token has changed."""
_REMEDIES = {
    403: "check the token's permissions, and any single sign-on",
    404: "check the name and number, and that the token can see the repository",
    410: "it has been deleted",
}


class Reply(NamedTuple):
    body: bytes | None
    """The body is None after a 304."""
    etag: str | None = None
    next_url: str | None = None
    moved_to: str | None = None


class Outage(NamedTuple):
    """A REST failure that is not specific to one pull request, with no success since."""

    since: int
    error: MinerdError


class _Message(msgspec.Struct):
    message: str = ""


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    default_port = ":443" if parts.scheme == "https" else ":80"
    return parts.scheme, parts.netloc.lower().removesuffix(default_port)


class GitHub:
    def __init__(
        self, api_url: str, clock: Clock, transport: "httpx2.AsyncBaseTransport | None" = None
    ) -> None:
        self.api_url = api_url
        self.clock = clock
        self.connection = Connection(api_url, transport)
        self.slots = RequestSlots()
        self.quota = Quota(clock, self.slots)
        self.tokens = TokenFinder(api_url)
        self.skew = Skew()
        self.lacking_fields: set[str] = set()
        """The GraphQL fields that this server has rejected."""
        self.replies: Counter[str] = Counter()
        self.outage: Outage | None = None
        self.last_token = ANONYMOUS
        self._failure_log = FailureLog("GitHub")

    async def aclose(self) -> None:
        await self.connection.aclose()

    def session(self, priority: Priority) -> "Session":
        """Start a session for one piece of work, such as a poll. Its replies may total 32 MiB."""
        return Session(self, priority)

    @property
    def account(self) -> Account:
        """The account of the token that was found last."""
        return self.quota.account(self.last_token.identity)

    async def token(self, priority: Priority = Priority.PERSON) -> Token:
        due = priority is Priority.PERSON or self.account.auth_backoff_left() <= 0
        try:
            self.last_token = await self.tokens.find(
                after_401=due and self.account.consecutive_401s > 0
            )
        except MinerdError as error:
            self.record_outage(error)
            raise
        return self.last_token

    def delay(self, priority: Priority, resource: Resource = Resource.CORE) -> float:
        """Return the seconds for which a background request would wait for quota."""
        account = self.account
        return max(
            account.auth_backoff_left(),
            account.budgets[resource].delay(priority),
            self.quota.request_delay(),
            self.slots.delay(),
        )

    async def ready(self, priority: Priority, resource: Resource = Resource.CORE) -> None:
        """Wait until background work of this priority may start."""
        while True:
            await self.token(priority)
            if (delay := self.delay(priority, resource)) <= 0:
                return
            await anyio.sleep(min(max(delay, 0.01), RECHECK_SECONDS))

    def record_outage(self, error: MinerdError | None) -> None:
        if error is None:
            self.outage = None
            self._failure_log.succeeded()
        else:
            since = self.outage.since if self.outage else self.clock.now()
            self.outage = Outage(since, error)
            self._failure_log.failed(error)


class Session:
    def __init__(self, github: GitHub, priority: Priority) -> None:
        self.github = github
        self.priority = priority
        self._bytes_left = MAX_BYTES
        self._admitted: Counter[Resource] = Counter()

    async def login(self) -> str | None:
        """Return the token's user, or None without a token. An app's token gets a 403."""
        if (await self.github.token(self.priority)).value is None:
            return None
        account = self.github.account
        if account.login is None:
            reply = await self.get(f"{self.github.api_url}/user")
            account.login = decode(reply.body or b"", User).login
        return account.login

    async def get(self, url: str, etag: str | None = None) -> Reply:
        try:
            return await self._follow(url, etag)
        except ValueError:
            raise Unreachable(
                "a reply held a malformed URL; check the API URL and any proxy"
            ) from None

    async def _follow(self, url: str, etag: str | None) -> Reply:
        moved_to, permanent = None, True
        headers = {"If-None-Match": etag} if etag and etag.isascii() else {}
        for _ in range(_MAX_REDIRECTS + 1):
            response, body = await self.request(url, headers)
            status = response.status_code
            if not response.has_redirect_location:
                link = response.links.get("next", {}).get("url")
                return Reply(
                    None if status == 304 else body,
                    response.headers.get("etag"),
                    link and urljoin(url, link),
                    moved_to,
                )
            url = urljoin(url, response.headers["location"])
            permanent = permanent and status in (301, 308)
            moved_to = url if permanent else moved_to
        raise Unreachable("GitHub redirects in a loop; try again later")

    async def request(
        self, url: str, headers: Mapping[str, str], query: bytes | None = None, cost: int = 1
    ) -> tuple["httpx2.Response", bytes]:
        """Send one request without following redirects. Any error status raises."""
        github = self.github
        if _origin(url) != _origin(github.api_url):
            raise Unreachable(
                f"a reply pointed away from {github.api_url}, and was not followed; "
                "check MINERD_GITHUB_API_URL"
            )
        searching = url.startswith(f"{github.api_url}/search/")
        resource = Resource.GRAPHQL if query else Resource.SEARCH if searching else Resource.CORE
        while True:
            token = await self._admit(resource)
            account = github.quota.account(token.identity)
            # A large query is expected to be slow, so it never counts as hung.
            async with github.slots.slot(self.priority, REQUEST_SECONDS if query else HANG_SECONDS):
                # The request ahead of this one may have been refused.
                if self.priority is Priority.PERSON or not self._is_stopped(account, resource):
                    return await self._exchange(url, headers, query, cost, token, resource)

    async def _admit(self, resource: Resource) -> Token:
        github = self.github
        await github.token(self.priority)
        if self.priority is Priority.PERSON:
            github.account.budgets[resource].check_not_paused()
        elif not self._admitted[resource] or self._is_stopped(github.account, resource):
            await github.ready(self.priority, resource)
            self._admitted[resource] = _ADMITTED_REQUESTS
        self._admitted[resource] -= 1
        return github.last_token

    @staticmethod
    def _is_stopped(account: Account, resource: Resource) -> bool:
        budget = account.budgets[resource]
        return max(account.auth_backoff_left(), budget.pause_left(), budget.reserve_left(0)) > 0

    async def _exchange(
        self,
        url: str,
        headers: Mapping[str, str],
        query: bytes | None,
        cost: int,
        token: Token,
        resource: Resource,
    ) -> tuple["httpx2.Response", bytes]:
        github = self.github
        account = github.quota.account(token.identity)
        budget = account.budgets[resource]
        signed = {**headers, "Authorization": f"Bearer {token.value}"} if token.value else headers
        github.quota.note_request()
        sent_at = github.clock.now()
        try:
            response, body = await github.connection.send(url, {**signed}, query, self._bytes_left)
        except Unreachable as error:
            github.replies["error"] += 1
            budget.note_failure()
            if resource is Resource.CORE:
                github.record_outage(error)
            raise
        self._bytes_left -= len(body)
        github.skew.note(response.headers.get("date", ""), sent_at, github.clock.now())
        status = response.status_code
        github.replies[str(status)] += 1
        if status != 401:  # A 401 carries the anonymous limits, not this token's.
            free = (status == 304 and token.value) or url.endswith("/rate_limit")
            budget.note_reply(status, response.headers, 0 if free else cost)
        elif resource is not Resource.GRAPHQL:
            account.note_401()
        good = status in (200, 304) or response.has_redirect_location
        refusal = None if good else self._refusal(url, response, body, token, resource)
        if status < 500 and status not in (401, 403):
            account.consecutive_401s = 0
        if resource is Resource.CORE or (status == 401 and not query):
            is_outage = status >= 500 or isinstance(refusal, BadToken | VersionRetired)
            github.record_outage(refusal if is_outage else None)
        if refusal is not None:
            raise refusal
        if not query:  # A query can be refused with a 200.
            budget.note_success()
        return response, body

    def _refusal(
        self, url: str, response: "httpx2.Response", body: bytes, token: Token, resource: Resource
    ) -> Refused:
        status, headers = response.status_code, response.headers
        account = self.github.quota.account(token.identity)
        try:
            message = decode(body, _Message).message
        except Unreachable:
            message = ""
        limited = (
            "retry-after" in headers
            or headers.get("x-ratelimit-remaining") == "0"
            or "rate limit" in message.lower()
            or "abuse detection" in message.lower()
        )
        if status == 429 or (status == 403 and limited):
            self.github.quota.note_refusal(account, resource, headers)
            account.budgets[resource].check_not_paused()
        if status == 401:
            what = f"refused the token from {token.source}" if token.value else "wants a token"
            return BadToken(
                f"GitHub {what}; if that goes on, put a valid one there "
                "(only a variable or a credential needs a restart)",
                transient=account.consecutive_401s == 1,
            )
        message = quoted(message, token)
        # Only an issue or a job's log can be gone, so any other 410 is about the API version.
        can_be_gone = "/issues" in url or url.endswith("/logs")
        if (status in (400, 410) and "version" in message) or (status == 410 and not can_be_gone):
            return VersionRetired(
                status,
                f"GitHub does not serve version {API_VERSION} of its API, which this minerd "
                "asks for; upgrade minerd, or an Enterprise Server that is older than that",
            )
        remedy = _REMEDIES.get(status, "try again later")
        return Refused(
            status, f"GitHub answered {status}{message and f' ({message})'}; {remedy}", message
        )


def quoted(message: str, token: Token) -> str:
    """Make GitHub's own message safe to show in an error."""
    return printable((message.replace(token.value, "[token]") if token.value else message)[:120])
