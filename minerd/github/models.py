"""The parts of GitHub's replies that we use. Everything else is dropped when they are read.

A field that GitHub sends broken takes its default, so no default may make a verdict better.
"""

from msgspec import Struct, field

from minerd.stores.events.facts import Remark

INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")
STRANGERS = ("NONE", "FIRST_TIMER", "FIRST_TIME_CONTRIBUTOR", "MANNEQUIN")
"""Values of `author_association`. A `CONTRIBUTOR` is neither: that may be a private member of the
organisation, or anybody with one commit."""


class Identified(Struct):
    id: int | None = None


class Repository(Struct):
    full_name: str | None = None


class User(Struct):
    id: int | None = None
    login: str | None = None
    type: str | None = None


class Head(Struct):
    sha: str
    ref: str | None = None


class Base(Struct):
    ref: str | None = None
    repo: Repository | None = None


class Pull(Struct):
    head: Head
    state: str = "open"
    merged: bool | None = None
    merged_at: str | None = None
    draft: bool | None = None
    mergeable: bool | None = None
    mergeable_state: str | None = None
    title: str | None = None
    html_url: str | None = None
    base: Base | None = None
    user: User | None = None
    updated_at: str | None = None
    review_comments: int = 0
    requested_reviewers: list[User] = []
    requested_teams: list[Identified] = []

    @property
    def is_merged(self) -> bool:
        return bool(self.merged or self.merged_at)


class App(Struct):
    id: int | None = None
    slug: str | None = None


class CheckRun(Struct):
    name: str = "unnamed check"
    status: str | None = None
    id: int = 0
    conclusion: str | None = None
    details_url: str | None = None
    html_url: str | None = None
    started_at: str | None = None
    completed_at: str | None = None
    check_suite: Identified | None = None
    app: App | None = None


class CheckRuns(Struct):
    items: list[CheckRun] = field(name="check_runs")
    total_count: int = 0


class Status(Struct):
    context: str = "unnamed status"
    state: str = "pending"
    id: int = 0
    target_url: str | None = None
    created_at: str | None = None
    updated_at: str | None = None


class Statuses(Struct):
    items: list[Status] = field(name="statuses")
    total_count: int = 0


class WorkflowRun(Struct):
    id: int = 0
    name: str | None = None
    workflow_id: int | None = None
    event: str | None = None
    status: str | None = None
    conclusion: str | None = None
    check_suite_id: int | None = None
    html_url: str | None = None
    created_at: str | None = None
    run_attempt: int = 1
    run_started_at: str | None = None
    updated_at: str | None = None


class WorkflowRuns(Struct):
    items: list[WorkflowRun] = field(name="workflow_runs")
    total_count: int = 0


class Review(Struct):
    state: str = ""
    id: int = 0
    user: User | None = None
    author_association: str | None = None
    commit_id: str | None = None
    submitted_at: str | None = None


class Found(Struct):
    number: int
    repository_url: str | None = None
    html_url: str | None = None


class Search(Struct):
    items: list[Found]
    total_count: int = 0
    incomplete_results: bool = False


class Required(Struct, frozen=True):
    name: str
    app_id: int | None = None


class Rules(Struct):
    """What a branch asks of a pull request, from its rulesets and classic protection together."""

    checks: list[Required] = []
    whole: bool = False
    """Whether both could be read, so that a check which is not named is not required."""
    approvals: int = 0
    may_queue: bool = False


class Discussion(Struct):
    """What only GraphQL can tell of the reviews."""

    can_push: dict[str, bool] = {}
    threads: list[Remark] | None = None
    unresolved: int = 0
    """Threads by anybody."""
    in_queue: bool = False
    requests: list[int] = []
    """The requests for changes that stood when `can_push` was read."""


class Snapshot(Struct):
    """One head commit of a pull request. A list is None if the token may not read it."""

    pull: Pull
    check_runs: list[CheckRun] | None
    statuses: list[Status] | None
    workflow_runs: list[WorkflowRun] | None
    reviews: list[Review] | None
    rules: Rules = field(default_factory=Rules)
    discussion: Discussion = field(default_factory=Discussion)
    last_merge_state: str | None = None
    """For this head, while GitHub is working it out again."""
    short: bool = False
    """Whether a list had fewer items than GitHub said it has."""
