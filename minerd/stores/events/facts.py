"""What the last poll of a pull request found, for deciding what to do about it.

Unlike a verdict these are no event, so retention never deletes them. Times are milliseconds.
"""

from msgspec import Struct

from minerd.stores.events.prs import Outcome, Reason, WaitingOn


class Failure(Struct):
    name: str
    conclusion: str | None
    url: str | None
    required: bool | None
    optional: bool
    """The branch requires some checks, and not this one."""
    run_id: int | None
    """The check run's id, which is also its job's. A status or a whole workflow has none."""


class Remark(Struct):
    """A review that requests changes, or the reviewers' last comment in an unresolved thread."""

    id: str
    """The review's number, or the comment's node id."""
    author: str
    at: int | None
    answered: bool


class Facts(Struct, kw_only=True):
    head: str
    branch: str | None
    outcome: Outcome
    reason: Reason | None
    waiting_on: WaitingOn | None
    running: bool
    """Whether CI is still at work. Until it is not, `failures` may grow."""
    failures: list[Failure]
    conflict: bool
    behind: bool
    only_behind: bool
    """Behind, and nothing else that we can see blocks the merge."""
    draft: bool
    requests: list[Remark]
    threads: list[Remark] | None
    """Both only by people who can push: no bot, and not us. None if GraphQL could not be asked."""
    can_merge: bool | None
    """The last that was known for this head."""
    pending_since: int | None
    changed_at: int = 0
    """When a poll last found any of the above, or the verdict, changed."""
    began_at: int = 0
    """When the last poll began."""
    steady: bool = False
    """Whether the last poll found no change."""
    unfinished: int = 0
    """How many more checks must pass before that can change the verdict."""
    computing: bool = False
    merge_state: str | None = None
    unresolved: int = 0

    def agree_with(self, other: "Facts") -> bool:
        """Whether they say the same of the pull request, whenever they were found."""
        fields = self.__struct_fields__
        found = fields[: fields.index("changed_at")]
        return all(getattr(self, name) == getattr(other, name) for name in found)
