"""Fetching from one repository for a caller who prefers partial results to an error."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import anyio

from minerctl import MinerdError
from minerd.github.client import GitHub
from minerd.github.decoding import decode
from minerd.github.pages import PageReader
from minerd.github.slots import Priority

T = TypeVar("T")
_MAX_PAGES = 10


class Gap(NamedTuple):
    """Something that could not be fetched, and the reason."""

    what: str
    why: str
    is_lasting: bool = False
    """Whether asking again will not help, as it might after an outage."""


class BestEffortFetch:
    """All its requests share one deadline, and its failures are collected in `gaps`."""

    def __init__(self, github: GitHub, repo: str, seconds: float) -> None:
        self.github, self.repo = github, repo
        self.session = github.session(Priority.PERSON)
        self.gaps: list[Gap] = []
        self._seconds = seconds
        self._deadline = anyio.current_time() + seconds

    def url(self, path: str) -> str:
        return f"{self.github.api_url}/repos/{self.repo}/{path}".removesuffix("/")

    @contextmanager
    def optional(self, what: str | None, share: float = 1) -> Iterator[None]:
        """Run a block whose failure or timeout is recorded as a gap, unless `what` is None.

        `share` limits a block that later ones wait for to that fraction of the total time.
        """
        deadline = min(self._deadline, anyio.current_time() + self._seconds * share)
        why, is_lasting = None, False
        with anyio.CancelScope(deadline=deadline) as scope:
            try:
                yield
            except MinerdError as error:
                why, is_lasting = error.detail, error.kind in ("github_404", "github_410")
        if scope.cancelled_caught:
            why = "GitHub did not answer in time"
        if what and why:
            self.gaps.append(Gap(what, why, is_lasting))

    async def get(self, path: str, shape: type[T]) -> T:
        return decode((await self.session.get(self.url(path))).body or b"", shape)

    def items(self, path: str, shape: type[Any]) -> AsyncIterator[Any]:
        return PageReader(self.session, cached={}).items(self.url(path), shape, _MAX_PAGES)
