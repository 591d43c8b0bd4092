"""Reading REST resources and whole lists, each page conditionally."""

from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from minerd.github.client import Reply, Session
from minerd.github.decoding import decode
from minerd.github.errors import Unreachable

T = TypeVar("T")
_PER_PAGE = 100
_MAX_PAGES = 100


class Page(Struct, array_like=True):
    etag: str
    next_url: str | None
    body: Raw


def _items(body: Any) -> list[Any]:
    return body if isinstance(body, list) else getattr(body, "items", [])


class Reader:
    """`known` is the `pages` of an earlier reader. A list's shape is a list, or has `items`."""

    def __init__(self, session: Session, known: dict[str, Page]) -> None:
        self.session = session
        self._known = known
        self.pages: dict[str, Page] = {}
        self.moves: dict[str, str] = {}
        self.changed = self.incomplete = False
        self.short = False
        """Whether a list had fewer items than its `total_count`."""
        self.trusting = False
        """Whether a page that we have is used without asking."""

    async def page(self, url: str, shape: type[T]) -> tuple[T, str | None]:
        known = self.pages.get(url) or self._known.get(url)
        if known is not None and self.trusting:
            reply = Reply(None)
        else:
            reply = await self.session.get(url, known.etag if known else None)
        if reply.moved_to:
            self.moves[url] = reply.moved_to
        if reply.body is None and known is not None:
            self.pages[url] = known
            return decode(known.body, shape), reply.next_url or known.next_url
        body = decode(reply.body or b"", shape)
        kept = msgspec.json.encode(body)
        self.changed |= known is None or bytes(known.body) != kept
        # A full last page keeps its ETag when a new page starts after it, so it is not kept.
        if reply.etag and (reply.next_url or len(_items(body)) < _PER_PAGE):
            self.pages[url] = Page(reply.etag, reply.next_url, Raw(kept))
        return body, reply.next_url

    async def every(self, url: str, shape: type[Any], most: int | None = None) -> list[Any]:
        """`most` is where GitHub itself cuts the list off."""
        first = f"{url}{'&' if '?' in url else '?'}per_page={_PER_PAGE}"
        items: list[Any] = []
        previous, next_url = None, first
        for number in range(1, _MAX_PAGES + 1):
            body, link = await self.page(next_url, shape)
            found = _items(body)
            if found == previous and not link:
                found = []  # Whatever dropped the link has dropped the page number too.
            items += found
            previous = found
            self.incomplete |= getattr(body, "incomplete_results", False)
            short = len(items) < getattr(body, "total_count", 0)
            # A proxy can drop the link, and a list without a count gives no other sign.
            more = short or (isinstance(body, list) and len(found) == _PER_PAGE)
            if not (link or (more and found)) or (most is not None and len(items) >= most):
                self.short |= short
                return items
            next_url = link or f"{first}&page={number + 1}"
        raise Unreachable(f"a list went on past {_MAX_PAGES} pages")
