"""A small, typed, blocking client for other local tools."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self, cast

from minerctl import paths
from minerctl.logs import AttemptLog
from minerctl.records import Claim, Claimed, Entry, Event, Pause, Row, Story, Track, Verdict
from minerctl.wire import DEFAULT_TIMEOUT, STOP_WAIT, Connection, credentials, join_status


class Client:
    """A connection to the daemon. Use one for each thread. Every failure is a `MinerdError`.

    The socket and the owner have the same defaults as in `minerctl`. Times are in seconds.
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
        self.owner = owner or paths.setting("MINERD_OWNER")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._daemon.close()

    def call(
        self, method: str, params: Mapping[str, object] | None = None, /, **more: object
    ) -> dict[str, Any]:
        """Call any method, with the protocol's parameter names. A value of None is left out."""
        return self._daemon.call(method, _without_none({**(params or {}), **more}))

    def _records(self, method: str, key: str, **params: object) -> Iterator[Any]:
        for page in self._daemon.pages(method, _without_none(params)):
            yield from page[key]

    def _as_holder(self, method: str, record: Claim | Entry, **params: object) -> dict[str, Any]:
        return self.call(method, credentials(record), **params)

    def ping(self) -> dict[str, Any]:
        return self.call("ping")

    def status(self, repo: str | None = None) -> dict[str, Any]:
        return join_status(self._daemon.pages("status", _without_none({"repoFullName": repo})))

    def show(self, repo: str, identifier: str) -> Story:
        return cast(Story, self.call("show", repoFullName=repo, identifier=identifier))

    def report(self, repo: str | None = None, *, ago: float | None = None) -> dict[str, Any]:
        """Sum up the attempts and pull requests of the last `ago` seconds, or of the last day."""
        return self.call("report", repoFullName=repo, agoSeconds=ago)

    def logs(
        self, repo: str, identifier: str, *, attempt: int | None = None, follow: bool = False
    ) -> Iterator[bytes]:
        """Yield what an attempt printed. With `follow`, go on until the attempt ends."""
        item = {"repoFullName": repo, "identifier": identifier}
        return AttemptLog(self._daemon, item, attempt).pieces(follow)

    def brief(
        self, repo: str, identifier: str, *, max_bytes: int | None = None, strict: bool = False
    ) -> str:
        item = {"repoFullName": repo, "identifier": identifier}
        return str(self.call("brief", item, maxBytes=max_bytes, strict=strict or None)["text"])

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
        params = {"owner": self.owner, "ttlSeconds": ttl, "pid": pid, "waitSeconds": wait}
        return cast(
            Claimed, self.call("claim", params, repoFullName=repo, issueNumber=issue, note=note)
        )

    def renew_claim(self, claim: Claim, *, ttl: float | None = None) -> Claim:
        return cast(Claim, self._as_holder("claim.renew", claim, ttlSeconds=ttl)["claim"])

    def release_claim(self, claim: Claim) -> Claim:
        return cast(Claim, self._as_holder("claim.release", claim)["claim"])

    def claims(self, repo: str | None = None, *, status: str | None = None) -> Iterator[Claim]:
        return self._records("claim.list", "claims", repoFullName=repo, status=status)

    def add(
        self, repo: str, identifier: str, *, priority: float = 0, if_new: bool = False
    ) -> Entry:
        item = {"repoFullName": repo, "identifier": identifier}
        added = self.call("queue.add", item, priority=priority, ifNew=if_new or None)
        return cast(Entry, added["entry"])

    def next(
        self,
        repo: str | None = None,
        *,
        ttl: float | None = None,
        pid: int | None = None,
        wait: float | None = None,
    ) -> Entry | None:
        params = {"owner": self.owner, "ttlSeconds": ttl, "pid": pid, "waitSeconds": wait}
        return cast(Entry | None, self.call("queue.next", params, repoFullName=repo)["entry"])

    def renew(self, entry: Entry, *, ttl: float | None = None) -> Entry:
        return cast(Entry, self._as_holder("queue.renew", entry, ttlSeconds=ttl)["entry"])

    def done(self, entry: Entry, *, note: str | None = None) -> Entry:
        return cast(Entry, self._as_holder("queue.done", entry, note=note)["entry"])

    def release(
        self,
        entry: Entry,
        *,
        delay: float | None = None,
        no_fault: bool = False,
        note: str | None = None,
    ) -> Entry:
        params = {"delaySeconds": delay, "noFault": no_fault or None, "note": note}
        return cast(Entry, self._as_holder("queue.release", entry, **params)["entry"])

    def park(self, entry: Entry, *, note: str | None = None, force: bool = False) -> Entry:
        return cast(Entry, self._as_holder("queue.park", entry, note=note, force=force)["entry"])

    def stop(self, repo: str, identifier: str, *, note: str | None = None) -> Entry:
        """Stop the item's agent, whoever holds it, and park the item until it is requeued."""
        item = {"repoFullName": repo, "identifier": identifier}
        stopped = self.call("queue.stop", item, note=note, waitSeconds=STOP_WAIT)
        return cast(Entry, stopped["entry"])

    def requeue(
        self, repo: str, identifier: str, *, note: str | None = None, force: bool = False
    ) -> Entry:
        """Queue an item again. The note leads its briefs until an attempt ends `done`.

        `force` also overrides its hold, until the reason for that changes.
        """
        item = {"repoFullName": repo, "identifier": identifier}
        requeued = self.call("queue.requeue", item, note=note, force=force or None)
        return cast(Entry, requeued["entry"])

    def requeue_many(
        self, items: Sequence[tuple[str, str]], *, note: str | None = None
    ) -> list[Entry]:
        """Queue all of these pairs of a repository and an identifier again, or none."""
        named = [{"repoFullName": repo, "identifier": identifier} for repo, identifier in items]
        return list(self.call("queue.requeue", items=named, note=note)["entries"])

    def requeue_parked(self, repo: str | None = None, *, note: str | None = None) -> int:
        """Queue every parked item again, and return how many there were."""
        requeued = self.call("queue.requeue", repoFullName=repo, parked=True, note=note)
        return int(requeued["requeued"])

    def requeue_needs(self, kind: str, repo: str | None = None, *, note: str | None = None) -> int:
        """Queue every item with this kind of need again, and return how many there were."""
        return int(self.call("queue.requeue", repoFullName=repo, needs=kind, note=note)["requeued"])

    def pause(
        self,
        repo: str | None = None,
        *,
        duration: float | None = None,
        note: str | None = None,
        wait: float | None = None,
    ) -> Pause:
        """Stop serving items. With `wait`, return once nothing in the paused scope is running."""
        params = {"forSeconds": duration, "note": note, "waitSeconds": wait}
        return cast(Pause, self.call("queue.pause", params, repoFullName=repo)["pause"])

    def resume(self, repo: str | None = None) -> list[Pause]:
        """End a pause, and return the pauses that were ended."""
        return list(self.call("queue.resume", repoFullName=repo)["resumed"])

    def entries(self, repo: str | None = None, *, status: str | None = None) -> Iterator[Entry]:
        return self._records("queue.list", "entries", repoFullName=repo, status=status)

    def poll(self, repo: str, pr: int, *, wait: float | None = None) -> Verdict:
        return cast(
            Verdict, self.call("poll", repoFullName=repo, prNumber=pr, waitSeconds=wait)["payload"]
        )

    def watch(self, repo: str, pr: int, *, issue: int | None = None) -> Row:
        return cast(
            Row,
            self.call("watch.add", repoFullName=repo, prNumber=pr, issueNumber=issue)["rows"][0],
        )

    def track(
        self,
        repo: str,
        *,
        labels: Sequence[str] = (),
        assignee: str | None = None,
        priority: float | None = None,
        follow_ups: int | None = None,
        trust: Sequence[str] = (),
        comments: bool = False,
        contributor: bool = False,
        max_open: int | None = None,
    ) -> Track:
        wanted = {"labels": _as_list(labels), "assignee": assignee}
        params = {"repoFullName": repo, "priority": priority, "followUps": follow_ups}
        heard = {"trust": _as_list(trust) or None, "comments": comments or None}
        role = {"contributor": contributor or None, "maxOpen": max_open}
        return cast(Track, self.call("track.add", {**wanted, **params, **heard, **role})["track"])

    def untrack(self, repo: str) -> Track | None:
        return cast(Track | None, self.call("track.remove", repoFullName=repo)["track"])

    def tracks(self) -> Iterator[Track]:
        return self._records("track.list", "tracks")

    def append(self, type: str, payload: Mapping[str, object], repo: str | None = None) -> Event:
        appended = self.call("events.append", type=type, payload=dict(payload), repoFullName=repo)
        return cast(Event, appended["event"])

    def events(
        self,
        repo: str | Sequence[str] | None = None,
        *,
        type: str | Sequence[str] | None = None,
        after: int = 0,
        ago: float | None = None,
    ) -> Iterator[Event]:
        filters = {"repoFullName": repo, "type": type, "agoSeconds": ago}
        return self._records("events.read", "events", after=after, **filters)


def _as_list(words: Sequence[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def _without_none(params: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in params.items() if value is not None}
