"""The one GraphQL query for review threads. A poll reads it without text, and a brief with it.

It also gives what REST cannot: which reviewers can push, and whether the pull request is in the
merge queue.
"""

from msgspec import field

from minerd.github.client import Session
from minerd.github.errors import Unreachable
from minerd.github.graphql import Query, Shape
from minerd.github.models import Discussion
from minerd.host.clock import parse_timestamp
from minerd.stores.events.facts import Feedback

_MAX_PAGES = 10
_LATEST_FOR_POLL, _LATEST_FOR_BRIEF = 30, 20
"""How many of each thread's latest comments are read."""


class Actor(Shape):
    login: str = ""
    kind: str = ""

    @property
    def rest_login(self) -> str:
        return f"{self.login}[bot]" if self.kind == "Bot" else self.login


class ReviewNode(Shape):
    author_can_push_to_repository: bool
    author: Actor | None = None
    state: str = ""
    submitted_at: str | None = None


class _Reviews(Shape):
    nodes: list[ReviewNode] = field(default_factory=list)


class _Comment(Shape):
    id: str
    body: str = ""
    author: Actor | None = None
    viewer_did_author: bool = False
    created_at: str | None = None
    review: ReviewNode | None = None


class _Comments(Shape):
    nodes: list[_Comment] = field(default_factory=list)
    total_count: int = 0


class ThreadNode(Shape):
    is_resolved: bool
    is_outdated: bool = False
    path: str = ""
    line: int | None = None
    start_line: int | None = None
    original_line: int | None = None
    opening: _Comments = field(default_factory=_Comments)
    latest: _Comments = field(default_factory=_Comments)


class _PageInfo(Shape):
    has_next_page: bool = False
    end_cursor: str | None = None


class _Threads(Shape):
    nodes: list[ThreadNode]
    page_info: _PageInfo = field(default_factory=_PageInfo)


class PullNode(Shape):
    threads: _Threads
    author: Actor | None = None
    is_in_merge_queue: bool = False
    reviews: _Reviews = field(default_factory=_Reviews)


class _Repository(Shape):
    pull_request: PullNode | None = None


class _Data(Shape):
    repository: _Repository | None = None


_QUERY = Query(
    """query Threads(
      $owner: String!, $name: String!, $number: Int!, $after: String, $latest: Int!, $text: Boolean!
    ) {
      repository(owner: $owner, name: $name) { pullRequest(number: $number) {
        author { login kind: __typename }
        isInMergeQueue
        reviews: latestOpinionatedReviews(last: 100) { nodes { ...Review } }
        threads: reviewThreads(first: 100, after: $after) {
          pageInfo { hasNextPage endCursor }
          nodes {
            isResolved isOutdated path line startLine originalLine
            opening: comments(first: 1) @include(if: $text) { nodes { ...Comment } }
            latest: comments(last: $latest) { totalCount nodes { ...Comment } }
          }
        }
      } }
    }
    fragment Review on PullRequestReview {
      author { login kind: __typename } authorCanPushToRepository state submittedAt
    }
    fragment Comment on PullRequestReviewComment {
      id createdAt viewerDidAuthor author { login kind: __typename } body @include(if: $text)
      review: pullRequestReview { ...Review }
    }""",
    _Data,
)


async def read_unresolved(session: Session, repo: str, number: int, *, text: bool) -> PullNode:
    """Return the last page that was read, holding the unresolved threads of all the pages."""
    owner, _, name = repo.partition("/")
    latest = _LATEST_FOR_BRIEF if text else _LATEST_FOR_POLL
    variables = {"owner": owner, "name": name, "number": number, "latest": latest, "text": text}
    unresolved: list[ThreadNode] = []
    for _ in range(_MAX_PAGES):
        data, errors = await _QUERY.send(session, variables, points=2 if text else 1)
        if errors or data.repository is None or data.repository.pull_request is None:
            raise Unreachable(f"GraphQL did not give all the reviews of {repo}#{number}")
        pull = data.repository.pull_request
        unresolved += [thread for thread in pull.threads.nodes if not thread.is_resolved]
        if not pull.threads.page_info.has_next_page:
            break
        variables["after"] = pull.threads.page_info.end_cursor
    pull.threads.nodes = unresolved
    return pull


def push_access(reviews: list[ReviewNode]) -> dict[str, bool]:
    """Return whether each reviewer can push, by REST login."""
    return {
        review.author.rest_login: review.author_can_push_to_repository
        for review in reviews
        if review.author
    }


def _last_feedback(thread: ThreadNode, pull_author: Actor | None) -> Feedback | None:
    """Find the last comment by a person who can push, other than us or the PR's author."""
    feedback = None
    for index, comment in enumerate(thread.latest.nodes):
        review, author = comment.review, comment.author
        if comment.viewer_did_author or (author is not None and author == pull_author):
            if feedback is not None:
                feedback.answered = True
        elif author and author.kind != "Bot" and review and review.author_can_push_to_repository:
            # A comment is drafted before its review is sent, and nobody sees it until then.
            at = parse_timestamp(max(review.submitted_at or "", comment.created_at or ""))
            # A change to the lines answers the comment that began the thread, but no later one.
            answered = thread.is_outdated and index == 0
            feedback = Feedback(comment.id, author.login, at, answered)
    return feedback


async def read_discussion(session: Session, repo: str, number: int) -> Discussion:
    pull = await read_unresolved(session, repo, number, text=False)
    feedback = (_last_feedback(thread, pull.author) for thread in pull.threads.nodes)
    return Discussion(
        can_push=push_access(pull.reviews.nodes),
        threads=list(filter(None, feedback)),
        unresolved=len(pull.threads.nodes),
        in_queue=pull.is_in_merge_queue,
    )
