"""Reading REST resources and paginated lists, with a conditional request for each page."""

from collections.abc import AsyncIterator
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from minerd.github.client import Reply, Session
from minerd.github.decoding import decode
from minerd.github.errors import ListTooLong

T = TypeVar("T")
PER_PAGE = 100


class Page(Struct, array_like=True):
    """A cached reply. `body` holds only the fields that we decode."""

    etag: str
    next_url: str | None
    body: Raw


class PageReader:
    """Reads one set of resources once. Give its `pages` to the next reader as `cached`."""

    def __init__(self, session: Session, cached: dict[str, Page]) -> None:
        self._session = session
        self._cached = cached
        self.pages: dict[str, Page] = {}
        self.redirects: dict[str, str] = {}
        """The new address of each URL that has moved permanently."""
        self.changed = False
        """Whether any reply differed from the cached one."""
        self.short = False
        """Whether a list had fewer items than its `total_count`."""
        self.search_timed_out = False
        self.trust_cache = False
        """While this is set, a cached page is used without a request."""

    async def page(self, url: str, shape: type[T]) -> tuple[T, str | None]:
        """Return the decoded body and the URL of the next page."""
        cached = self.pages.get(url) or self._cached.get(url)
        if cached is not None and self.trust_cache:
            reply = Reply(body=None)
        else:
            reply = await self._session.get(url, cached.etag if cached else None)
        if reply.moved_to:
            self.redirects[url] = reply.moved_to
        if reply.body is None and cached is not None:
            self.pages[url] = cached
            return decode(cached.body, shape), reply.next_url or cached.next_url
        body = decode(reply.body or b"", shape)
        encoded = msgspec.json.encode(body)
        self.changed |= cached is None or bytes(cached.body) != encoded
        # A full last page keeps its ETag when a new page starts after it, so a cached
        # `total_count` could hide that page.
        if reply.etag and (reply.next_url or len(getattr(body, "items", [])) < PER_PAGE):
            self.pages[url] = Page(reply.etag, reply.next_url, Raw(encoded))
        return body, reply.next_url

    async def items(self, url: str, shape: type[Any], max_pages: int = 100) -> AsyncIterator[Any]:
        """Yield a list's items, and raise `ListTooLong` if it goes on past `max_pages`.

        `shape` is a list type, or a struct with `items` and optionally `total_count`.
        """
        url = first_url = f"{url}{'&' if '?' in url else '?'}per_page={PER_PAGE}"
        count, previous = 0, None
        for number in range(1, max_pages + 1):
            body, next_url = await self.page(url, shape)
            items = body if isinstance(body, list) else body.items
            if items == previous and not next_url:
                items = []  # A proxy that drops the link may ignore the page number too.
            for item in items:
                yield item
            count, previous = count + len(items), items
            self.search_timed_out |= getattr(body, "incomplete_results", False)
            short = count < getattr(body, "total_count", 0)
            # A proxy or a 304 can hide the link, so the next page is then asked for by number.
            may_go_on = short or (isinstance(body, list) and len(items) == PER_PAGE)
            if not (next_url or (may_go_on and items)):
                self.short |= short
                return
            url = next_url or f"{first_url}&page={number + 1}"
        raise ListTooLong(f"only the first {max_pages * PER_PAGE:,} items of a list are read")
