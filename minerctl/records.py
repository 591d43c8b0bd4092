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
    itemToken: int | None


class Claimed(TypedDict):
    claim: Claim
    acquired: bool
    prNumber: int | None
    branch: str | None
    headRepo: str | None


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
    title: str | None
    heldBecause: str | None
    note: str | None
    since: str | None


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
    failedChecks: list[dict[str, Any]] | None
    partial: bool | None
    canMerge: bool | None
    waitingOn: str | None
    missingChecks: list[str] | None
    missingRoutes: list[str] | None
    issueNumber: int | None


class Row(Verdict):
    repoFullName: str
    queueStatus: str | None
    priority: float | None
    watched: bool
    state: str | None
    lastError: str | None
    lastErrorAt: str | None


class Usage(TypedDict):
    inputTokens: int | None
    cachedTokens: int | None
    outputTokens: int | None
    costUsd: float | None


class Attempt(TypedDict):
    number: int
    owner: str | None
    startedAt: str
    endedAt: str | None
    exitCode: int | None
    note: str | None
    log: str | None
    result: str | None
    summary: str | None
    workspace: str | None
    sessionId: str | None
    usage: Usage | None
    leftBehind: str | None


class Need(TypedDict):
    kind: str
    repoFullName: str | None
    identifier: str | None
    detail: str
    since: str
    title: str | None
    url: str | None
    prNumber: int | None
    action: str


class Story(TypedDict):
    identifier: str
    entry: Entry | None
    claim: Claim | None
    nextMove: str | None
    heldBy: list[str]
    need: Need | None
    prs: list[Row]
    attempts: list[Attempt]
    workspace: str | None
    resumeCommand: list[str] | None
    events: list[Event]
    more: bool


class Pause(TypedDict):
    repoFullName: str | None
    since: str
    until: str | None
    note: str | None


class Track(TypedDict):
    repoFullName: str
    labels: list[str]
    assignee: str | None
    priority: float
    followUps: int
    trust: list[str]
    comments: bool
    contributor: bool
    maxOpen: int | None
    followedCount: int
    lastLookedAt: str | None
    lastError: str | None
    unknown: list[str]
