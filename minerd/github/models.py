"""The parts of GitHub's replies that we use. Everything else is dropped when they are read."""

from msgspec import Struct, field


class Identified(Struct):
    id: int | None = None


class Repository(Struct):
    full_name: str | None = None


class Head(Struct):
    sha: str
    ref: str | None = None


class Base(Struct):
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


class App(Struct):
    id: int | None = None
    slug: str | None = None


class CheckRun(Struct):
    name: str
    status: str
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


class Status(Struct):
    context: str
    state: str
    id: int = 0
    target_url: str | None = None
    created_at: str | None = None
    updated_at: str | None = None


class Statuses(Struct):
    items: list[Status] = field(name="statuses")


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


class User(Struct):
    id: int | None = None
    login: str | None = None


class Review(Struct):
    state: str
    id: int = 0
    user: User | None = None


class Found(Struct):
    number: int
    repository_url: str | None = None
    html_url: str | None = None


class Search(Struct):
    items: list[Found]
    incomplete_results: bool = False


class Snapshot(Struct):
    """One head commit of a pull request. A list is None if the token may not read it."""

    pull: Pull
    check_runs: list[CheckRun] | None
    statuses: list[Status] | None
    workflow_runs: list[WorkflowRun] | None
    reviews: list[Review] | None
