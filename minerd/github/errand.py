"""Reading about one repository for somebody who waits, and would rather have a part than none."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import anyio

from minerctl import MinerdError
from minerd.github.client import GitHub
from minerd.github.decoding import decode
from minerd.github.errors import Unreachable
from minerd.github.line import Priority

T = TypeVar("T")
MOST_PAGES = 10


class Gap(NamedTuple):
    what: str
    why: str


class Errand:
    def __init__(self, github: GitHub, repo: str, seconds: float) -> None:
        self.github, self.repo = github, repo
        self.session = github.session(Priority.PERSON)
        self.gaps: list[Gap] = []
        self._seconds = seconds
        self._deadline = anyio.current_time() + seconds

    def url(self, path: str) -> str:
        return f"{self.github.api_url}/repos/{self.repo}/{path}"

    @contextmanager
    def trying(self, what: str | None, share: float = 1) -> Iterator[None]:
        """A failure ends the block and leaves a gap, unless it is for nothing worth naming.

        `share` is how much of the errand's time it may take, for a block that others wait on.
        """
        deadline = min(self._deadline, anyio.current_time() + self._seconds * share)
        why = None
        with anyio.CancelScope(deadline=deadline) as scope:
            try:
                yield
            except MinerdError as error:
                why = error.detail
        if scope.cancelled_caught:
            why = "GitHub did not answer in time"
        if what and why:
            self.gaps.append(Gap(what, why))

    async def get(self, path: str, shape: type[T]) -> T:
        return decode((await self.session.get(self.url(path))).body or b"", shape)

    async def pages(self, path: str, shape: type[T]) -> AsyncIterator[T]:
        """Unlike a poll's lists, one that breaks off is still of use."""
        url: Any = f"{self.url(path)}?per_page=100"
        for _ in range(MOST_PAGES):
            reply = await self.session.get(url)
            yield decode(reply.body or b"", shape)
            if (url := reply.next_url) is None:
                return
        raise Unreachable(f"only the first {MOST_PAGES * 100:,} are read")
