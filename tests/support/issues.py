"""The stand-in's issues, through REST and GraphQL. They are in `github.part(Issues)`."""

from dataclasses import dataclass, field

from tests.support.github import LOGIN, graph, rest
from tests.support.github.pull_graph import pull_node
from tests.support.github.pulls import comment, iso, user
from tests.support.github.words import Words


@dataclass(eq=False)
class Issue:
    repo: str
    number: int
    title: str = ""
    body: str = ""
    author: str = "user-2"
    association: str = "COLLABORATOR"
    labels: list = field(default_factory=list)
    assignees: list = field(default_factory=list)
    state: str = "open"
    """One of `open`, `closed`, `deleted` and `transferred`."""
    state_reason: str | None = None
    blocked_by: list = field(default_factory=list)
    closed_by: list = field(default_factory=list)
    """The pull requests that would close it, or have."""
    sub_issues: list = field(default_factory=list)
    events: list = field(default_factory=list)
    last_edit: tuple = (None, None)
    """The login that last changed its text, and when."""
    comments: list = field(default_factory=list)
    hidden: bool = False
    """Whether the issue is hidden from the token."""
    extra: dict = field(default_factory=dict)
    _updated = (None, 0)

    @property
    def node_id(self):
        return f"I_{self.repo.lower()}_{self.number}"

    @property
    def url(self):
        return f"https://github.example/{self.repo}/issues/{self.number}"

    @property
    def is_there(self):
        return self.state in ("open", "closed") and not self.hidden

    @property
    def blockers(self):
        return sum(other.state == "open" for other in self.blocked_by)

    @property
    def sub_issues_summary(self):
        completed = sum(other.state != "open" for other in self.sub_issues)
        return {"total": len(self.sub_issues), "completed": completed}

    def _own_mark(self):
        return (
            self.title,
            self.body,
            self.state,
            self.state_reason,
            len(self.events),
            repr([(written["id"], written["body"]) for written in self.comments]),
            *self.labels,
            0,
            *self.assignees,
        )

    def mark(self):
        """Return a value that changes whenever GitHub's answer about the issue would."""
        pulls = [(pull.number, pull.fields.get("state")) for pull in self.closed_by]
        return self._own_mark(), self.hidden, self.blockers, self.sub_issues_summary, pulls

    def updated_at(self, now):
        """As on GitHub, this ignores a blocker being closed and a new pull request."""
        if (mark := self._own_mark()) != self._updated[0]:
            self._updated = mark, iso(now())
        return self._updated[1]

    def close(self, reason="completed"):
        self.state, self.state_reason = "closed", reason

    def reopen(self):
        self.state, self.state_reason = "open", "reopened"


class Issues:
    def __init__(self, github):
        self.github = github
        self.by_repo = {}
        self.pulls_labelled = {}
        """The labels of pull requests, by repository and number."""

    def add(self, number, repo="acme/widgets", **parts):
        issue = Issue(repo, number, **{"title": f"Issue {number}", **parts})
        self.by_repo.setdefault(repo.lower(), {})[number] = issue
        issue.comments = self.github.part(Words).comments[repo.lower(), number]
        return issue

    def get(self, repo, number):
        return self.by_repo.get(repo.lower(), {}).get(number)

    def open_pull(self, issue, number, **parts):
        """Open a pull request that would close the issue."""
        issue.closed_by.append(self.github.add(number, issue.repo, **parts))
        return issue.closed_by[-1]

    def now(self):
        return iso(self.github.now())

    def comment(self, issue, login, body, association="COLLABORATOR"):
        issue.comments.append(comment(login, body, association, created_at=self.now()))

    def edit(self, issue, login, *, title=None, body=None):
        if title is not None:
            issue.title = title
            self._note(issue, "renamed", login)
        if body is not None:
            issue.body, issue.last_edit = body, (login, self.now())

    def label_again(self, issue, login):
        """Take the label off and put it back, too quickly for any poll to see."""
        self._note(issue, "labeled", login, label={"name": issue.labels[0]})

    def _note(self, issue, event, login, **more):
        at = self.now()
        issue.events.append({"event": event, "actor": user(login), "created_at": at, **more})

    def merge(self, issue):
        issue.closed_by[-1].merge()
        issue.close()

    def body(self, issue):
        return {
            "number": issue.number,
            "node_id": issue.node_id,
            "title": issue.title,
            "body": issue.body,
            "html_url": issue.url,
            "user": user(issue.author),
            "author_association": issue.association,
            "state": issue.state,
            "state_reason": issue.state_reason,
            "updated_at": issue.updated_at(self.github.now),
            "labels": [{"name": name} for name in issue.labels],
            "assignees": [user(login) for login in issue.assignees],
            "issue_dependencies_summary": {"blocked_by": issue.blockers},
            "sub_issues_summary": issue.sub_issues_summary,
            "comments": len(issue.comments),
            "repository_url": f"{self.github.url}/repos/{issue.repo}",
        }

    def node(self, issue):
        """Return the object from which GraphQL's `Issue` is resolved."""
        return {
            "typename": "Issue",
            "issue": issue,
            "id": issue.node_id,
            "number": issue.number,
            "title": issue.title,
            "body": issue.body,
            "url": issue.url,
            "author": graph.actor(user(issue.author)),
            "state": issue.state.upper(),
            "stateReason": issue.state_reason and issue.state_reason.upper(),
            "updatedAt": issue.updated_at(self.github.now),
            "repository": {"nameWithOwner": issue.repo},
            "issueDependenciesSummary": {"blockedBy": issue.blockers},
            "subIssuesSummary": issue.sub_issues_summary,
            "editor": graph.actor(user(issue.last_edit[0])),
            "lastEditedAt": issue.last_edit[1],
        }

    def _pull_body(self, repo, number):
        own = self.github.pulls[repo, number].own_fields()
        labels = [{"name": name} for name in self.pulls_labelled.get((repo, number), ())]
        kept = {key: own[key] for key in ("number", "title", "state", "user")}
        return kept | {"labels": labels, "assignees": [], "pull_request": {"url": own["html_url"]}}

    def listed(self, repo, labels, assignee):
        def has_all(names):
            return labels <= {name.lower() for name in names}

        found = [
            self.body(issue)
            for issue in self.by_repo[repo].values()
            if issue.state == "open" and not issue.hidden and has_all(issue.labels)
            if assignee is None or assignee.lower() in map(str.lower, issue.assignees)
        ]
        found += [
            self._pull_body(*key)
            for key, names in self.pulls_labelled.items()
            if key[0] == repo and has_all(names) and assignee is None
        ]
        return sorted(found, key=lambda body: body["number"])


@rest.route("~/issues")
def _list(request):
    issues, query = request.github.part(Issues), request.query
    if request.repo not in issues.by_repo:
        return None
    assert query.get("state", "open") == "open"
    labels = set(filter(None, query.get("labels", "").lower().split(",")))
    found = issues.listed(request.repo, labels, query.get("assignee"))
    return request.page(None, found if query.get("direction") == "asc" else found[::-1])


@rest.route(r"~/issues/(\d+)")
def _one(request, number):
    issues = request.github.part(Issues)
    if (request.repo, int(number)) in issues.pulls_labelled:
        return 200, {}, issues._pull_body(request.repo, int(number))
    issue = issues.get(request.repo, int(number))
    if issue is None or issue.hidden:
        return None
    if issue.state == "deleted":
        return 410, {}, {"message": "This issue was deleted"}
    if issue.state == "transferred":
        return 301, {"location": f"{request.github.url}/repos/acme/elsewhere/issues/1"}, {}
    return 200, {}, issues.body(issue)


@rest.route(r"~/issues/(\d+)/(events|sub_issues|dependencies/blocked_by)")
def _part(request, number, part):
    issues = request.github.part(Issues)
    found = getattr(issues.get(request.repo, int(number)), part.removeprefix("dependencies/"))
    return request.page(None, found if part == "events" else list(map(issues.body, found)))


graph.extend("""
type SubIssuesSummary { total: Int! completed: Int! }
enum IssueState { OPEN CLOSED }
enum IssueStateReason { COMPLETED DUPLICATE NOT_PLANNED REOPENED }
type Label { name: String! }
type LabelConnection { nodes: [Label] totalCount: Int! pageInfo: PageInfo! }
type UserConnection { nodes: [User] totalCount: Int! pageInfo: PageInfo! }
type PullRequestConnection { nodes: [PullRequest] totalCount: Int! pageInfo: PageInfo! }
type IssueDependenciesSummary { blockedBy: Int! }
type Issue implements Node {
  id: ID! number: Int! title: String! body: String! url: URI! author: Actor
  state: IssueState! stateReason: IssueStateReason updatedAt: DateTime! repository: Repository!
  issueDependenciesSummary: IssueDependenciesSummary! subIssuesSummary: SubIssuesSummary!
  editor: Actor lastEditedAt: DateTime comments: IssueCommentConnection!
  labels(first: Int, last: Int, after: String): LabelConnection
  assignees(first: Int, last: Int, after: String): UserConnection!
  closedByPullRequestsReferences(
    first: Int, last: Int, after: String, includeClosedPrs: Boolean = false
  ): PullRequestConnection
}
extend type Repository { issue(number: Int!): Issue }
extend type Query { viewer: User! }
""")


@graph.resolver("Query.viewer")
def _viewer(_, github):
    return {"login": LOGIN}


@graph.resolver("Repository.issue")
def _issue(repository, github, number):
    issue = github.part(Issues).get(repository["nameWithOwner"], number)
    if issue is None or not issue.is_there:
        raise graph.not_found(f"an Issue with the number of {number}")
    return github.part(Issues).node(issue)


@graph.resolver("Issue.comments")
def _comment_count(node, _):
    return {"totalCount": len(node["issue"].comments)}


@graph.resolver("Issue.labels")
def _labels(node, _, **paging):
    return graph.connection([{"name": name} for name in node["issue"].labels], **paging)


@graph.resolver("Issue.assignees")
def _assignees(node, _, **paging):
    return graph.connection([{"login": login} for login in node["issue"].assignees], **paging)


@graph.resolver("Issue.closedByPullRequestsReferences")
def _closers(node, _, **arguments):
    closed_too = arguments.pop("includeClosedPrs")
    pulls = map(pull_node, node["issue"].closed_by)
    return graph.connection([p for p in pulls if closed_too or p["state"] != "CLOSED"], **arguments)
