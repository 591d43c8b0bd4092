"""Reading a repository's issues: the list and single issues by REST, and batches by GraphQL.

An issue that GitHub does not return is None, which never means that it was deleted.
"""

from collections.abc import Sequence
from typing import Annotated
from urllib.parse import urlencode

from msgspec import Meta, Struct, field

from minerctl.refs import MAX_NUMBER
from minerd.github.client import Session
from minerd.github.decoding import decode
from minerd.github.errors import ListTooLong, Refused, Unreachable, VersionRetired
from minerd.github.graphql import Batch, Query, Shape
from minerd.github.pages import Page, PageReader
from minerd.github.threads import Actor
from minerd.host.clock import parse_timestamp
from minerd.stores.queue.followed import (
    ClosingPull,
    IssueSnapshot,
    IssueState,
    digest_of,
    folded_login,
    title_of,
)

BATCH_SIZE = 49
"""The largest batch whose three connections GitHub rounds to one point."""
_Number = Annotated[int, Meta(ge=1, le=MAX_NUMBER)]


class _Label(Struct):
    name: str


class _User(Struct):
    login: str


class _Dependencies(Struct):
    blocked_by: int = 0


class _SubIssues(Struct):
    total: int = 0
    completed: int = 0


class _PullMarker(Struct):
    """GitHub lists pull requests among the issues, and marks each with a `pull_request` object."""


class _Issue(Struct):
    # Fields that can hold an item have no default, so that a broken one stops no agent.
    number: _Number
    state: str
    labels: list[_Label | str]
    assignees: list[_User] | None = None
    title: str | None = None
    state_reason: str | None = None
    updated_at: str | None = None
    body: str | None = None
    comments: int = 0
    issue_dependencies_summary: _Dependencies | None = None
    sub_issues_summary: _SubIssues | None = None
    pull_request: _PullMarker | None = None


def _snapshot(issue: _Issue, me: str | None) -> IssueSnapshot | None:
    if issue.pull_request is not None or issue.state.lower() not in (
        IssueState.OPEN,
        IssueState.CLOSED,
    ):
        return None
    sub_issues = issue.sub_issues_summary or _SubIssues()
    return IssueSnapshot(
        IssueState(issue.state.lower()),
        issue.state_reason and issue.state_reason.lower(),
        title_of(issue.title),
        parse_timestamp(issue.updated_at) or 0,
        sorted((label if isinstance(label, str) else label.name).lower() for label in issue.labels),
        sorted(folded_login(user.login) for user in issue.assignees or ()),
        me,
        issue.issue_dependencies_summary.blocked_by if issue.issue_dependencies_summary else 0,
        open_sub_issues=max(sub_issues.total - sub_issues.completed, 0),
        comment_count=issue.comments,
        body_digest=digest_of(issue.body),
    )


class RepoIssues:
    """One repository's REST requests. All are conditional, so they are free while nothing
    changes.
    """

    def __init__(self, api_url: str, repo: str) -> None:
        self._url = f"{api_url}/repos/{repo}/issues"
        self._pages: dict[str, Page] = {}
        self.is_cut_off = False
        self._cached_issues: dict[int, tuple[str | None, _Issue]] = {}
        self._check_etag: str | None = None

    async def matching(
        self, session: Session, labels: list[str], assignee: str | None, me: str | None
    ) -> dict[int, IssueSnapshot] | None:
        """Return the matching open issues, oldest first, or None if the list has not changed."""
        wanted = {"labels": ",".join(labels), "assignee": assignee, "state": "open"}
        # In this order a new issue changes only the last page.
        order = {"sort": "created", "direction": "asc"}
        query = urlencode({name: value for name, value in (wanted | order).items() if value})
        reader, issues, cut_off = PageReader(session, self._pages), [], False
        try:
            async for issue in reader.items(f"{self._url}?{query}", list[_Issue]):
                issues.append(issue)
        except ListTooLong:
            cut_off = True
        self._pages, self.is_cut_off = reader.pages, cut_off
        for moved_to in reader.redirects.values():
            self._url = moved_to.partition("?")[0]
        if not reader.changed:
            return None
        issues.sort(key=lambda issue: issue.number)
        return {issue.number: snapshot for issue in issues if (snapshot := _snapshot(issue, me))}

    def forget_list(self) -> None:
        self._pages = {}

    async def check_readable(self, session: Session) -> bool:
        """Raise if the repository's issues cannot be read. Return whether it has been renamed."""
        reply = await session.get(f"{self._url}?per_page=1", self._check_etag)
        self._check_etag = reply.etag or self._check_etag
        if reply.moved_to:
            self._url = reply.moved_to.partition("?")[0]
        return reply.moved_to is not None

    async def get(self, session: Session, number: int, me: str | None) -> IssueSnapshot | None:
        for _ in range(2):
            url, (etag, issue) = (
                f"{self._url}/{number}",
                self._cached_issues.get(number, (None, None)),
            )
            try:
                conditional = {"If-None-Match": etag} if etag and etag.isascii() else {}
                response, body = await session.request(url, conditional)
            except Refused as error:
                if error.status == 404:
                    return None
                if error.status != 410 or isinstance(error, VersionRetired):
                    raise
                await self.check_readable(session)  # With issues turned off, everything gives 410.
                return IssueSnapshot(IssueState.DELETED)
            if response.status_code in (301, 308):
                # A renamed repository redirects too, but then so does its list.
                if await self.check_readable(session):
                    continue
                return IssueSnapshot(IssueState.TRANSFERRED)
            if response.has_redirect_location:
                issue = decode((await session.get(url)).body or b"", _Issue)
            elif response.status_code != 304 or issue is None:
                issue = decode(body, _Issue)
                self._cached_issues[number] = response.headers.get("etag"), issue
            return _snapshot(issue, me) if issue.number == number else None
        return None


class _Repository(Shape):
    name_with_owner: str


class _Pull(Shape):
    number: _Number
    state: str
    repository: _Repository
    author: Actor | None = None


class _Pulls(Shape):
    nodes: list[_Pull | None] = field(default_factory=list)


class _Labels(Shape):
    nodes: list[_Label]


class _Users(Shape):
    nodes: list[_User]


class _Blockers(Shape):
    blocked_by: int = 0


class _Count(Shape):
    total_count: int = 0


class _Node(Shape):
    number: _Number
    state: str
    repository: _Repository
    labels: _Labels
    assignees: _Users
    title: str | None = None
    state_reason: str | None = None
    updated_at: str | None = None
    body: str | None = None
    comments: _Count = field(default_factory=_Count)
    issue_dependencies_summary: _Blockers | None = None
    sub_issues_summary: _SubIssues | None = None
    closers: _Pulls | None = None


_NODES: Batch[_Node] = Batch(
    "Issues",
    "Issue",
    """number state stateReason title body updatedAt repository { nameWithOwner }
    labels(first: 100) { nodes { name } }
    assignees(first: 20) { nodes { login } }
    comments { totalCount }
    closers: closedByPullRequestsReferences(last: 20, includeClosedPrs: true) {
      nodes { number state author { login kind: __typename } repository { nameWithOwner } }
    }""",
    _Node,
    connections=3,
    recent=("issueDependenciesSummary { blockedBy }", "subIssuesSummary { total completed }"),
)


def _closing_pull(pull: _Pull, home: _Repository, me: str | None) -> ClosingPull:
    return ClosingPull(
        pull.number,
        is_ours=pull.author is not None and folded_login(pull.author.login) == me,
        is_open=pull.state == "OPEN",
        is_merged=pull.state == "MERGED",
        elsewhere=None if pull.repository == home else pull.repository.name_with_owner,
        author=pull.author.rest_login if pull.author else "",
    )


def _node_snapshot(node: _Node, me: str | None) -> IssueSnapshot | None:
    blockers = node.issue_dependencies_summary
    issue = _Issue(
        node.number,
        node.state,
        [*node.labels.nodes],
        node.assignees.nodes,
        node.title,
        node.state_reason,
        node.updated_at,
        node.body,
        node.comments.total_count,
        _Dependencies(blockers.blocked_by) if blockers else None,
        node.sub_issues_summary,
    )
    if (snapshot := _snapshot(issue, me)) and node.closers:
        snapshot.closers = [
            _closing_pull(pull, node.repository, me) for pull in node.closers.nodes if pull
        ]
    return snapshot


async def read_batch(
    session: Session, named: Sequence[tuple[str, int]], me: str | None
) -> list[IssueSnapshot | None]:
    nodes = await _NODES.by_number(session, named)
    return [
        _node_snapshot(node, me) if node and node.number == number else None
        for (_, number), node in zip(named, nodes, strict=True)
    ]


class _Viewer(Shape):
    viewer: _User | None = None


_VIEWER = Query("query Viewer { viewer { login } }", _Viewer)


async def own_login(session: Session, may_query: bool) -> str | None:
    """Return the token's login. It is None without a token, or for an app without GraphQL."""
    try:
        login = await session.login()
    except Refused as error:
        if error.status != 403:
            raise
        if not may_query:
            return None
        data, _ = await _VIEWER.send(session, {})
        if data.viewer is None:
            raise Unreachable("GitHub did not say whose token this is") from None
        login = data.viewer.login
    return login and folded_login(login)
