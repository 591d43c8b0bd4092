"""What the last poll of a pull request found. Tracking and the schedule decide from this.

Unlike a verdict, facts are not an event, so retention never deletes them. They are stored as JSON,
so a renamed field must keep its encoded name. Times are milliseconds.
"""

from enum import StrEnum

from msgspec import Struct, field

from minerd.stores.events.prs import Outcome, Reason, WaitingOn

_SCHEDULING_FIELDS = {
    *("changed_at", "began_at", "words_as_of", "steady"),
    *("unfinished", "computing", "merge_state", "unresolved"),
}
"""A difference in these fields of `Facts` does not count as a change to the pull request."""


class Breakage(StrEnum):
    """A reason for a failure that no pull request can mend."""

    BASE = "base"
    """The check also fails on the head of the base branch."""
    NOT_STARTED = "not_started"
    """GitHub refused to start the job, usually because of billing."""


class Failure(Struct):
    name: str
    conclusion: str | None
    url: str | None
    required: bool | None
    optional: bool
    """Whether the branch requires some checks, but not this one."""
    run_id: int | None
    """The check run's id, which is also its job's. A status or a whole workflow has none."""
    breakage: Breakage | None = None


class Feedback(Struct):
    """A review that requests changes, or the last reviewer comment in an unresolved thread.

    Every pull request has these, for its verdict and its brief. Rounds go by `Words` instead.
    """

    id: str
    """The review's number, or the comment's node id."""
    author: str
    at: int | None
    answered: bool


class Author(Struct):
    login: str
    """REST's spelling, in which a bot's name ends in `[bot]`. A deleted account has ''."""
    is_bot: bool = False
    can_push: bool = False


class WordsKind(StrEnum):
    REQUEST = "request"
    """A request for changes."""
    REVIEW = "review"
    """A review that only comments, and has text."""
    THREAD = "thread"
    COMMENT = "comment"


class Words(Struct, omit_defaults=True):
    """One review or comment by anybody, without its text."""

    id: str
    kind: WordsKind
    author: Author
    earliest: int
    latest: int
    """It was written between these two times, by our own clock."""
    is_command: bool = False
    """Whether a line of it begins with `/agent`."""
    thread: str | None = None
    answered: bool = False
    """Whether a push, or asking for a new review, has answered it. A reply is not counted here."""
    is_marked: bool = False
    """Whether it has the hidden marker with which a fleet ends its comments."""

    @property
    def opens_review(self) -> bool:
        """Whether it is a review or the first comment of a thread, and so no reply or comment."""
        return self.kind in (WordsKind.REQUEST, WordsKind.REVIEW) or self.thread == self.id


class Facts(Struct, kw_only=True):
    head: str
    branch: str | None
    outcome: Outcome
    reason: Reason | None
    waiting_on: WaitingOn | None
    running: bool
    """Whether CI is still running, in which case `failures` may grow."""
    failures: list[Failure]
    conflict: bool
    behind: bool
    only_behind: bool
    """Whether being behind the base is all that is known to block the merge."""
    draft: bool
    change_requests: list[Feedback] = field(name="requests")
    threads: list[Feedback] | None
    """Both lists hold only feedback by other people who can push. None means GraphQL failed."""
    can_merge: bool | None
    """The last answer that GitHub gave for this head."""
    pending_since: int | None
    head_repo: str | None = None
    """The repository that holds the branch. It is None if that was a fork that has been deleted."""
    author: str | None = None
    requested: list[str] = []
    """The people and teams that have been asked for a review."""
    lacks_approval: bool = False
    in_queue: bool = False
    left_queue: bool = False
    """Whether this head was in the merge queue, and no longer is."""
    unread: list[str] = []
    """A sentence for each list that could not be read."""
    words: list[Words] | None = None
    """Oldest first. Words and breakages are read only for a linked pull request."""
    words_as_of: int = 0
    """Everything that was written before this time is in `words`."""
    stale_threads: bool = False
    """Whether it has review threads, and GraphQL could not be asked about them."""
    changed_at: int = 0
    """When a poll last found a change in the findings or the verdict."""
    began_at: int = 0
    """When the last poll began."""
    steady: bool = False
    """Whether the last poll found no change."""
    unfinished: int = 0
    """How many more checks must pass before a pass can change the verdict."""
    computing: bool = False
    """Whether GitHub was still computing mergeability."""
    merge_state: str | None = None
    unresolved: int = 0
    """The number of unresolved threads, whoever wrote them."""

    def same_findings(self, other: "Facts") -> bool:
        findings = (name for name in self.__struct_fields__ if name not in _SCHEDULING_FIELDS)
        return all(getattr(self, name) == getattr(other, name) for name in findings)
