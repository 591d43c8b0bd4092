"""The sweep's two queries: a cheap one that shows change, and a costly one for mergeability."""

import hashlib
from typing import NamedTuple

from msgspec import field

from minerd.github.graphql import Batch, Shape

_PASSED = {"SUCCESS", "SKIPPED", "NEUTRAL"}
_PENDING = {"QUEUED", "IN_PROGRESS", "PENDING", "WAITING", "EXPECTED", "REQUESTED"}


class Fingerprint(NamedTuple):
    digest: str
    """Of all that can change a verdict at once."""
    passed: int
    """Kept apart, since a check that passes while others run seldom changes the verdict."""

    def __str__(self) -> str:
        return f"{self.digest} {self.passed}"

    @staticmethod
    def parse(text: str | None) -> "Fingerprint | None":
        digest, _, passed = (text or "").partition(" ")
        return Fingerprint(digest, int(passed)) if passed.isdecimal() else None

    def differs_from(self, earlier: "Fingerprint", unfinished: int) -> bool:
        """Whether the verdict may have changed, when it was waiting for that many checks."""
        newly_passed = self.passed - earlier.passed
        return self.digest != earlier.digest or not 0 <= newly_passed < max(unfinished, 1)


class _Count(Shape):
    state: str
    count: int


class _Contexts(Shape):
    check_run_counts_by_state: list[_Count] | None = None
    status_context_counts_by_state: list[_Count] | None = None


class _Rollup(Shape):
    contexts: _Contexts = field(default_factory=_Contexts)


class _Commit(Shape):
    oid: str | None = None


class _Ref(Shape):
    target: _Commit | None = None


class Sighting(Shape):
    id: str
    state: str
    head_ref_oid: str
    head_ref_name: str | None = None
    title: str | None = None
    updated_at: str | None = None
    is_draft: bool = False
    is_in_merge_queue: bool = False
    review_decision: str | None = None
    base_ref: _Ref | None = None
    status_check_rollup: _Rollup | None = None

    @property
    def base(self) -> str | None:
        return self.base_ref.target.oid if self.base_ref and self.base_ref.target else None

    def counts(self) -> tuple[int, int, int]:
        """The checks that have passed, are pending, and have failed."""
        contexts = self.status_check_rollup.contexts if self.status_check_rollup else _Contexts()
        passed = pending = failed = 0
        for counts in (contexts.check_run_counts_by_state, contexts.status_context_counts_by_state):
            for one in counts or ():
                if one.state in _PASSED:
                    passed += one.count
                elif one.state in _PENDING:
                    pending += one.count
                else:
                    failed += one.count
        return passed, pending, failed

    def fingerprint(self) -> Fingerprint:
        passed, pending, failed = self.counts()
        own = (self.state, self.head_ref_oid, self.updated_at, self.is_draft)
        around = (self.review_decision, self.is_in_merge_queue, passed + pending, failed)
        text = repr((own, around, pending > 0))
        return Fingerprint(hashlib.sha256(text.encode()).hexdigest()[:16], passed)

    def is_troubled(self) -> bool:
        unhappy = self.review_decision == "CHANGES_REQUESTED"
        return unhappy or self.state != "OPEN" or self.counts()[2] > 0


SIGHTINGS: Batch[Sighting] = Batch(
    "Sightings",
    "PullRequest",
    """id state title updatedAt isDraft isInMergeQueue reviewDecision headRefOid headRefName
    baseRef { target { oid } }
    statusCheckRollup { contexts(first: 1) {
      checkRunCountsByState { state count } statusContextCountsByState { state count }
    } }""",
    Sighting,
)


class _Thread(Shape):
    is_resolved: bool = False


class _Threads(Shape):
    nodes: list[_Thread] = field(default_factory=list)


class Mergeability(Shape):
    """What changes with no sign on the pull request: by a push to its base, or a click."""

    mergeable: str = "UNKNOWN"
    merge_state_status: str = "UNKNOWN"
    review_threads: _Threads = field(default_factory=_Threads)

    def summary(self) -> tuple[str, int] | None:
        """REST's `mergeable_state`, and the unresolved threads. None while unknown."""
        if self.mergeable == "UNKNOWN":
            return None
        state = "dirty" if self.mergeable == "CONFLICTING" else self.merge_state_status.lower()
        return state, sum(not thread.is_resolved for thread in self.review_threads.nodes)


MERGEABILITY: Batch[Mergeability] = Batch(
    "Mergeability",
    "PullRequest",
    "mergeable mergeStateStatus reviewThreads(last: 100) { nodes { isResolved } }",
    Mergeability,
)
