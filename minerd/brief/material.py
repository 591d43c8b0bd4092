"""The data that a brief is rendered from."""

from dataclasses import dataclass, field
from typing import NamedTuple

from minerd.brief.excerpt import Digest
from minerd.github.best_effort import Gap
from minerd.github.comments import Comments
from minerd.github.failures import Report
from minerd.overview.story import Attempt
from minerd.stores.events.facts import Facts
from minerd.stores.queue.followed import IssueText, Round, digest_of, title_of
from minerd.stores.queue.queue_items import Entry, Key

DETAILED_CHECKS = 10
"""Further failed checks are only named."""


class FollowUp(NamedTuple):
    round: Round
    number: int
    allowed: int


@dataclass
class FailedCheck:
    report: Report
    log: Digest | None = None
    log_is_whole: bool = True


@dataclass
class PullRequest:
    number: int
    state: str | None = None
    branch: str | None = None
    base: str | None = None
    fork: str | None = None
    """The repository that holds the branch, if that is not the one it is to be merged into."""
    url: str | None = None
    facts: Facts | None = None
    as_of: str | None = None
    """When the facts were stored, set only if GitHub could not be asked now."""
    checks: list[FailedCheck] = field(default_factory=list)
    fork_is_deleted: bool = False


@dataclass
class Material:
    key: Key
    entry: Entry | None = None
    attempts: list[Attempt] = field(default_factory=list)
    follow_up: FollowUp | None = None
    note: str | None = None
    """What a person said when they requeued the item."""
    approved_text: IssueText | None = None
    pull: PullRequest | None = None
    other_pulls: list[PullRequest] = field(default_factory=list)
    comments: Comments = field(default_factory=Comments)
    gaps: list[Gap] = field(default_factory=list)

    @property
    def is_unapproved(self) -> bool:
        """Whether an outsider's issue has changed. The edit may be too recent to hold its item."""
        issue = self.comments.issue
        if issue is None or self.approved_text is None or self.comments.counts(issue):
            return False
        return self.approved_text != IssueText(title_of(issue.title), digest_of(issue.body))
