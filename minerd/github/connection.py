"""The HTTP connection pool, and an explanation for each way in which connecting fails."""

import os
import ssl
from collections.abc import Iterator
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import anyio

from minerctl import __version__
from minerctl.errors import printable
from minerd.github.errors import Misconfigured, TimedOut, Unreachable
from minerd.settings import is_loopback

if TYPE_CHECKING:
    import httpx2

API_VERSION = "2022-11-28"
REQUEST_SECONDS = 12
"""GitHub itself gives up on a request after ten seconds."""
MAX_BYTES = 32 * 1024 * 1024
_HEADERS = {
    "User-Agent": f"minerd/{__version__}",
    "Accept": "application/vnd.github+json",
    "X-GitHub-Api-Version": API_VERSION,
}
_PROXY_VARIABLES = ("https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


class Connection:
    def __init__(self, api_url: str, transport: "httpx2.AsyncBaseTransport | None" = None) -> None:
        self._api_url = api_url
        self._host = urlsplit(api_url).hostname or ""
        self._http: httpx2.AsyncClient | None = None
        self.transport = transport

    async def aclose(self) -> None:
        if self._http is not None:
            with anyio.CancelScope(shield=True):
                await self._http.aclose()

    def http(self) -> "httpx2.AsyncClient":
        """Return the pool, creating it on first use. It holds no token and follows no redirect."""
        import httpx2  # The late import saves time and memory in a daemon that never polls.

        if self._http is not None:
            return self._http
        try:
            trusted = httpx2.create_ssl_context()
        except OSError as error:
            raise Misconfigured(
                f"the CA file cannot be used ({error.strerror}); correct SSL_CERT_FILE"
            ) from None
        try:
            self._http = httpx2.AsyncClient(
                headers=_HEADERS,
                timeout=REQUEST_SECONDS,
                transport=self.transport,
                verify=trusted,
                # A proxy from the environment would see the token in a plain http request.
                trust_env=not is_loopback(self._host),
            )
        except ImportError:
            socks = [n for n in os.environ if os.environ[n].startswith("socks") and _is_proxy(n)]
            raise Misconfigured(
                f"{' and '.join(socks)} names a SOCKS proxy; install `httpx2[socks]` beside "
                "minerd, or name an http:// proxy instead"
            ) from None
        except (ValueError, httpx2.InvalidURL):
            # The error's own text may quote the proxy's password.
            names = " or ".join(filter(_is_proxy, os.environ))
            raise Misconfigured(
                f"{names} cannot be understood; a proxy is written http://HOST:PORT"
            ) from None
        return self._http

    async def send(
        self, url: str, headers: dict[str, str], content: bytes | None, max_bytes: int
    ) -> tuple["httpx2.Response", bytes]:
        """Send a GET, or a POST if there is `content`."""
        import httpx2

        method, body = "GET" if content is None else "POST", bytearray()
        try:
            with anyio.fail_after(REQUEST_SECONDS):
                async with self.http().stream(
                    method, url, headers=headers, content=content
                ) as reply:
                    async for chunk in reply.aiter_bytes():
                        body += chunk
                        if len(body) > max_bytes:
                            raise Unreachable(
                                f"the replies to one poll came to over {MAX_BYTES >> 20} MiB, "
                                "and were dropped; check the API URL and any proxy"
                            )
        except (TimeoutError, httpx2.TimeoutException):
            raise TimedOut(
                f"{self._api_url} did not answer within {REQUEST_SECONDS}s; {self._what_to_check()}"
            ) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            raise self._explain(error, isinstance(error, httpx2.ProxyError)) from None
        return reply, bytes(body)

    def _proxy_variable(self) -> str | None:
        from urllib.request import proxy_bypass

        if is_loopback(self._host) or proxy_bypass(self._host):
            return None
        return next((name for name in _PROXY_VARIABLES if os.environ.get(name)), None)

    def _what_to_check(self) -> str:
        proxy = self._proxy_variable()
        return f"check the proxy in {proxy}" if proxy else "check the network and try again"

    def _explain(self, error: Exception, by_proxy: bool) -> Unreachable:
        if by_proxy:
            return Misconfigured(
                f"the proxy refused to connect to {self._host} ({printable(str(error)[:60])}); "
                f"check {self._proxy_variable()} and its password, or list the host in NO_PROXY"
            )
        for cause in _causes(error):
            if isinstance(cause, ssl.SSLCertVerificationError):
                return Misconfigured(
                    f"the certificate of {self._host} is not trusted ({cause.verify_message}); "
                    "set SSL_CERT_FILE for the daemon to a file that holds its CA"
                )
            if type(cause) is ssl.SSLError:
                return Unreachable(
                    f"TLS with {self._host} failed ({cause.reason}); "
                    f"check MINERD_GITHUB_API_URL and {self._proxy_variable() or 'any proxy'}"
                )
        return Unreachable(f"{self._api_url} cannot be reached; {self._what_to_check()}")


def _is_proxy(variable: str) -> bool:
    return variable.lower() in ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
