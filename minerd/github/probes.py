"""The sweep's queries: cheap change probes, and a costlier one for mergeability."""

import hashlib
from itertools import takewhile
from typing import NamedTuple

from msgspec import field

from minerd.github.graphql import Batch, Shape
from minerd.host.clock import parse_timestamp

_PASSED = {"SUCCESS", "SKIPPED", "NEUTRAL"}
_PENDING = {"QUEUED", "IN_PROGRESS", "PENDING", "WAITING", "EXPECTED", "REQUESTED"}


class Fingerprint(NamedTuple):
    """A summary of a change probe. It is stored, so the digest's input must not change."""

    digest: str
    """A hash of everything whose change can alter the verdict at once."""
    passed: int
    """The count of passed checks. One more pass rarely matters while others are still running."""
    written: int | None = None
    """The count of reviews and comments, since a new one may leave `updatedAt` as it is."""
    edited_at: int = 0
    """When a comment was last edited, if the probe asked. Release 0.2.0 stored neither field."""

    def __str__(self) -> str:
        return " ".join(map(str, self))

    @staticmethod
    def parse(text: str | None) -> "Fingerprint | None":
        digest, *words = (text or "").split(" ")
        numbers = [int(word) for word in takewhile(str.isdecimal, words[:3])]
        return Fingerprint(digest, *numbers) if numbers else None

    def differs_from(self, earlier: "Fingerprint", unfinished: int) -> bool:
        """Whether a poll could find news, if the last was waiting for `unfinished` checks."""
        newly_passed = self.passed - earlier.passed
        return (
            (self.digest, self.written) != (earlier.digest, earlier.written)
            or self.edited_at > earlier.edited_at
            or not 0 <= newly_passed < max(unfinished, 1)
        )


class CheckCounts(NamedTuple):
    passed: int
    pending: int
    failed: int


class MergeSummary(NamedTuple):
    state: str | None
    """The merge state, spelled as REST's `mergeable_state`."""
    unresolved_threads: int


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


class _Reviews(Shape):
    total_count: int = 0


class _Comment(Shape):
    last_edited_at: str | None = None


class _Comments(Shape):
    nodes: list[_Comment | None] = field(default_factory=list)


class ChangeProbe(Shape):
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
    total_comments_count: int | None = None
    reviews: _Reviews | None = None
    comments: _Comments | None = None

    @property
    def base(self) -> str | None:
        return self.base_ref.target.oid if self.base_ref and self.base_ref.target else None

    def counts(self) -> CheckCounts:
        contexts = self.status_check_rollup.contexts if self.status_check_rollup else _Contexts()
        passed = pending = failed = 0
        for counts in (contexts.check_run_counts_by_state, contexts.status_context_counts_by_state):
            for group in counts or ():
                if group.state in _PASSED:
                    passed += group.count
                elif group.state in _PENDING:
                    pending += group.count
                else:
                    failed += group.count
        return CheckCounts(passed, pending, failed)

    def fingerprint(self) -> Fingerprint:
        passed, pending, failed = self.counts()
        own = (self.state, self.head_ref_oid, self.updated_at, self.is_draft)
        around = (self.review_decision, self.is_in_merge_queue, passed + pending, failed)
        text = repr((own, around, pending > 0))
        reviews, comments = self.reviews or _Reviews(), self.comments or _Comments()
        edits = [parse_timestamp(node.last_edited_at) or 0 for node in comments.nodes if node]
        return Fingerprint(
            digest=hashlib.sha256(text.encode()).hexdigest()[:16],
            passed=passed,
            written=reviews.total_count + (self.total_comments_count or 0),
            edited_at=max(edits, default=0),
        )

    def needs_attention(self) -> bool:
        changes_requested = self.review_decision == "CHANGES_REQUESTED"
        return changes_requested or self.state != "OPEN" or self.counts().failed > 0


# The reviews leave out a pending one, or submitting it would not change their count.
_PROBED = """id state title updatedAt isDraft isInMergeQueue reviewDecision
    headRefOid headRefName baseRef { target { oid } } totalCommentsCount
    reviews(states: [APPROVED, CHANGES_REQUESTED, COMMENTED]) { totalCount }
    statusCheckRollup { contexts(first: 1) {
      checkRunCountsByState { state count } statusContextCountsByState { state count }
    } }"""
CHANGE_PROBES: Batch[ChangeProbe] = Batch("ChangeProbes", "PullRequest", _PROBED, ChangeProbe)
_LAST_TOUCHED_COMMENT = """
    comments(first: 1, orderBy: {field: UPDATED_AT, direction: DESC}) { nodes { lastEditedAt } }"""
THOROUGH_PROBES: Batch[ChangeProbe] = Batch(
    "ChangeProbesThorough",
    "PullRequest",
    _PROBED + _LAST_TOUCHED_COMMENT,
    ChangeProbe,
    connections=2,
)
"""These also see a comment being edited, as when its author adds `/agent` to it."""


class _Thread(Shape):
    is_resolved: bool = False


class _Threads(Shape):
    nodes: list[_Thread] = field(default_factory=list)


class Mergeability(Shape):
    """State that a push to the base, or resolving a thread, changes without moving `updatedAt`."""

    mergeable: str = "UNKNOWN"
    merge_state_status: str = "UNKNOWN"
    review_threads: _Threads = field(default_factory=_Threads)

    def summary(self) -> MergeSummary | None:
        """Return None while GitHub is still computing mergeability."""
        if self.mergeable == "UNKNOWN":
            return None
        state = "dirty" if self.mergeable == "CONFLICTING" else self.merge_state_status.lower()
        return MergeSummary(state, sum(not node.is_resolved for node in self.review_threads.nodes))


MERGEABILITY: Batch[Mergeability] = Batch(
    "Mergeability",
    "PullRequest",
    "mergeable mergeStateStatus reviewThreads(last: 100) { nodes { isResolved } }",
    Mergeability,
)
