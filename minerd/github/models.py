"""The fields of GitHub's replies that we use. All others are dropped in decoding.

A broken field takes its default, so no default may improve a verdict. These structs are also stored
in the poll cache, so a renamed field must keep its encoded name.
"""

import re

from msgspec import Struct, field

from minerd.stores.events.facts import Feedback, Words

INSIDERS = ("OWNER", "MEMBER", "COLLABORATOR")
STRANGERS = ("NONE", "FIRST_TIMER", "FIRST_TIME_CONTRIBUTOR", "MANNEQUIN")
"""Values of `author_association`. A `CONTRIBUTOR` is neither: that may be a private member of the
organisation, or anybody with one commit."""
COMMAND = "/agent"
_COMMAND_LINE = re.compile(rf"^{COMMAND}(?![\w/-])", re.MULTILINE)
_MARKER_LINE = re.compile(r"^(?![ \t]*>).*<!-- minerd:[0-9a-f]{16} -->", re.MULTILINE)
_SOME_MARKER = "<!-- minerd:0000000000000000 -->"


def is_command(text: str) -> bool:
    return _COMMAND_LINE.search(text) is not None


def is_marked(text: str) -> bool:
    """Whether the text has the marker of a fleet's comment, other than in a quotation of one."""
    return _MARKER_LINE.search(text) is not None


class Identified(Struct):
    id: int | None = None


class Repository(Struct):
    full_name: str | None = None


class User(Struct):
    id: int | None = None
    login: str | None = None
    type: str | None = None


class Team(Struct):
    slug: str | None = None


class Signed(Struct):
    """The text of an issue, a comment or a review, and who wrote it."""

    user: User | None = None
    author_association: str | None = None
    body: str | None = None

    @property
    def login(self) -> str:
        return (self.user and self.user.login) or ""

    @property
    def by_bot(self) -> bool:
        return bool(self.login and self.user and self.user.type == "Bot")


class Gist(Signed):
    """A comment or review whose `body` is reduced to what tracking needs, so no text is cached."""

    id: int = 0
    body: str | None = None
    """None if it is blank. Otherwise `is_command` and `is_marked` answer as for the whole text."""
    created_at: str | None = None

    def __post_init__(self) -> None:
        text = self.body or ""
        self.body = COMMAND if is_command(text) else "text" if text.strip() else None
        if is_marked(text):
            self.body = f"{self.body} {_SOME_MARKER}"

    @property
    def written_at(self) -> str | None:
        return self.created_at


class Head(Struct):
    sha: str
    ref: str | None = None
    repo: Repository | None = None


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
    comments: int | None = None
    review_comments: int = 0
    requested_reviewers: list[User] = []
    requested_teams: list[Team] = []

    @property
    def is_merged(self) -> bool:
        return bool(self.merged or self.merged_at)


class App(Struct):
    id: int | None = None
    slug: str | None = None


class Output(Struct):
    annotations_count: int | None = None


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
    output: Output = field(default_factory=Output)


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


class Review(Gist):
    state: str = ""
    commit_id: str | None = None
    submitted_at: str | None = None

    @property
    def written_at(self) -> str | None:
        return self.submitted_at


class Required(Struct, frozen=True):
    name: str
    app_id: int | None = None


class Rules(Struct):
    """What a branch asks of a pull request, from its rulesets and classic protection together."""

    checks: list[Required] = []
    complete: bool = field(default=False, name="whole")
    """Whether both sources could be read. Only then is an unnamed check known to be optional."""
    approvals: int = 0
    may_queue: bool = False
    has_unnamed: bool = False
    """Whether a rule can require a check without naming it, as one for workflows does."""


class Discussion(Struct):
    """The state of the reviews that only GraphQL gives."""

    can_push: dict[str, bool] = {}
    threads: list[Feedback] | None = None
    unresolved: int = 0
    """The number of unresolved threads, whoever wrote them."""
    in_queue: bool = False
    requests: list[int] = []
    """The ids of the requests for changes that stood when `can_push` was read."""
    words: list[Words] = []
    """The comments in the unresolved threads."""
    review_required: bool = False
    """Whether an approval is missing. Classic protection shows this nowhere in REST."""
    is_stale: bool = False
    """Whether GraphQL could not be asked, so that this is an earlier answer."""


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
    """The previous merge state of this head, set while GitHub is computing a new one."""
    short: bool = False
    """Whether a list had fewer items than GitHub said it has."""
    refused: dict[str, int] = {}
    """The status with which each unreadable list was refused, by its route."""
