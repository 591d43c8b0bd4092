"""A small, typed, blocking client for other local tools."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, Self, cast

from minerctl import paths
from minerctl.records import Claim, Claimed, Entry, Event, Row, Verdict
from minerctl.wire import DEFAULT_TIMEOUT, Connection


class Client:
    """One connection to the daemon. Every failure is a `MinerdError`. Use one a thread.

    The socket and the owner default as they do for `minerctl`. Times are in seconds.
    """

    def __init__(
        self,
        socket_path: str | os.PathLike[str] | None = None,
        *,
        owner: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        path = paths.socket_path(None if socket_path is None else os.fspath(socket_path))
        self._daemon = Connection(path, timeout)
        self.owner = owner or os.environ.get("MINERD_OWNER", "").strip() or None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._daemon.close()

    def call(
        self, method: str, params: Mapping[str, object] | None = None, /, **more: object
    ) -> dict[str, Any]:
        """Call any method, with parameters as the protocol names them. None leaves one out."""
        return self._daemon.call(method, _given({**(params or {}), **more}))

    def _every(self, method: str, key: str, **params: object) -> Iterator[Any]:
        for page in self._daemon.pages(method, _given(params)):
            yield from page[key]

    def _as_holder(self, method: str, held: Claim | Entry, **params: object) -> dict[str, Any]:
        keys = ("repoFullName", "apiBaseUrl", "issueNumber", "identifier", "token")
        return self.call(method, {key: held.get(key) for key in keys}, **params)

    def ping(self) -> dict[str, Any]:
        return self.call("ping")

    def status(self, repo: str | None = None) -> dict[str, Any]:
        return self.call("status", repoFullName=repo)

    def claim(
        self,
        repo: str,
        issue: int,
        *,
        note: str | None = None,
        ttl: float | None = None,
        pid: int | None = None,
        wait: float | None = None,
    ) -> Claimed:
        terms = {"owner": self.owner, "ttlSeconds": ttl, "pid": pid, "waitSeconds": wait}
        return cast(
            Claimed, self.call("claim", terms, repoFullName=repo, issueNumber=issue, note=note)
        )

    def renew_claim(self, claim: Claim, *, ttl: float | None = None) -> Claim:
        return cast(Claim, self._as_holder("claim.renew", claim, ttlSeconds=ttl)["claim"])

    def release_claim(self, claim: Claim) -> Claim:
        return cast(Claim, self._as_holder("claim.release", claim)["claim"])

    def claims(self, repo: str | None = None, *, status: str | None = None) -> Iterator[Claim]:
        return self._every("claim.list", "claims", repoFullName=repo, status=status)

    def add(self, repo: str, identifier: str, *, priority: float = 0) -> Entry:
        added = self.call("queue.add", repoFullName=repo, identifier=identifier, priority=priority)
        return cast(Entry, added["entry"])

    def next(
        self,
        repo: str | None = None,
        *,
        ttl: float | None = None,
        pid: int | None = None,
        wait: float | None = None,
    ) -> Entry | None:
        terms = {"owner": self.owner, "ttlSeconds": ttl, "pid": pid, "waitSeconds": wait}
        return cast(Entry | None, self.call("queue.next", terms, repoFullName=repo)["entry"])

    def renew(self, entry: Entry, *, ttl: float | None = None) -> Entry:
        return cast(Entry, self._as_holder("queue.renew", entry, ttlSeconds=ttl)["entry"])

    def done(self, entry: Entry) -> Entry:
        return cast(Entry, self._as_holder("queue.done", entry)["entry"])

    def release(self, entry: Entry, *, delay: float | None = None) -> Entry:
        return cast(Entry, self._as_holder("queue.release", entry, delaySeconds=delay)["entry"])

    def entries(self, repo: str | None = None, *, status: str | None = None) -> Iterator[Entry]:
        return self._every("queue.list", "entries", repoFullName=repo, status=status)

    def poll(self, repo: str, pr: int, *, wait: float | None = None) -> Verdict:
        return cast(
            Verdict, self.call("poll", repoFullName=repo, prNumber=pr, waitSeconds=wait)["payload"]
        )

    def watch(self, repo: str, pr: int, *, issue: int | None = None) -> Row:
        return cast(
            Row,
            self.call("watch.add", repoFullName=repo, prNumber=pr, issueNumber=issue)["rows"][0],
        )

    def append(self, type: str, payload: Mapping[str, object], repo: str | None = None) -> Event:
        appended = self.call("events.append", type=type, payload=dict(payload), repoFullName=repo)
        return cast(Event, appended["event"])

    def events(
        self, repo: str | None = None, *, type: str | None = None, after: int = 0
    ) -> Iterator[Event]:
        return self._every("events.read", "events", repoFullName=repo, type=type, after=after)


def _given(params: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in params.items() if value is not None}
