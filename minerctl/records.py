"""The shapes of what `Client` returns. They are plain dicts, with the keys of the protocol."""

from typing import Any, TypedDict


class Claim(TypedDict):
    id: int
    apiBaseUrl: str
    repoFullName: str
    issueNumber: int
    claimedAt: str
    status: str
    note: str | None
    owner: str | None
    token: int | None
    expiresAt: str | None
    pid: int | None


class Claimed(TypedDict):
    claim: Claim
    acquired: bool


class Entry(TypedDict):
    apiBaseUrl: str
    repoFullName: str
    identifier: str
    priority: float
    status: str
    enqueuedAt: str
    owner: str | None
    token: int | None
    expiresAt: str | None
    pid: int | None
    attempts: int
    notBefore: str | None
    parked: bool


class Event(TypedDict):
    id: int
    seq: int
    type: str
    repoFullName: str | None
    payload: Any
    createdAt: str


class Verdict(TypedDict):
    prNumber: int
    branch: str | None
    ciState: str | None
    gateVerdict: str | None
    outcome: str | None
    lastPolledAt: str | None
    reason: str | None
    headSha: str | None
    title: str | None
    url: str | None
    failedChecks: list[dict[str, str | None]] | None
    partial: bool | None


class Row(Verdict):
    repoFullName: str
    queueStatus: str | None
    priority: float | None
    watched: bool
    issueNumber: int | None
    lastError: str | None
    lastErrorAt: str | None
