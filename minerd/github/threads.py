"""The one GraphQL query for review threads. A poll and a brief both send it.

It also gives what REST cannot: which reviewers can push, whether an approval is missing, and
whether the pull request is in the merge queue.
"""

from msgspec import field

from minerd.github.client import GitHub, Session
from minerd.github.errors import Unreachable
from minerd.github.graphql import Query, Shape
from minerd.github.models import Discussion, is_command, is_marked
from minerd.host.clock import parse_timestamp
from minerd.stores.events.facts import Author, Feedback, Words, WordsKind

_MAX_PAGES = 10
_LATEST = 20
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

    @property
    def written_at(self) -> str:
        """A comment is drafted before its review is sent, and nobody sees it until then."""
        return max((self.review and self.review.submitted_at) or "", self.created_at or "")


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
    review_decision: str | None = None
    reviews: _Reviews = field(default_factory=_Reviews)


class _Repository(Shape):
    pull_request: PullNode | None = None


class _Data(Shape):
    repository: _Repository | None = None


_QUERY = Query(
    """query Threads(
      $owner: String!, $name: String!, $number: Int!, $after: String, $latest: Int!, $open: Boolean!
    ) {
      repository(owner: $owner, name: $name) { pullRequest(number: $number) {
        author { login kind: __typename }
        isInMergeQueue reviewDecision
        reviews: latestOpinionatedReviews(last: 100) { nodes { ...Review } }
        threads: reviewThreads(first: 100, after: $after) {
          pageInfo { hasNextPage endCursor }
          nodes {
            isResolved isOutdated path line startLine originalLine
            opening: comments(first: 1) @include(if: $open) { nodes { ...Comment } }
            latest: comments(last: $latest) { totalCount nodes { ...Comment } }
          }
        }
      } }
    }
    fragment Review on PullRequestReview {
      author { login kind: __typename } authorCanPushToRepository state submittedAt
    }
    fragment Comment on PullRequestReviewComment {
      id createdAt viewerDidAuthor author { login kind: __typename } body
      review: pullRequestReview { ...Review }
    }""",
    _Data,
)


async def read_unresolved(session: Session, repo: str, number: int, *, opening: bool) -> PullNode:
    """Return the last page that was read, holding the unresolved threads of all the pages.

    With `opening`, each thread's first comment is read as well as its latest ones.
    """
    owner, _, name = repo.partition("/")
    variables = {"owner": owner, "name": name, "number": number, "latest": _LATEST, "open": opening}
    unresolved: list[ThreadNode] = []
    for _ in range(_MAX_PAGES):
        data, errors = await _QUERY.send(session, variables, points=2 if opening else 1)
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
            at = parse_timestamp(comment.written_at)
            # A change to the lines answers the comment that began the thread, but no later one.
            answered = thread.is_outdated and index == 0
            feedback = Feedback(comment.id, author.login, at, answered)
    return feedback


def _words(thread: ThreadNode, github: GitHub) -> list[Words]:
    return [
        Words(
            comment.id,
            WordsKind.THREAD,
            Author(author.rest_login, author.kind == "Bot", review.author_can_push_to_repository),
            *github.skew.on_our_clock(comment.written_at, github.clock.now()),
            is_command=is_command(comment.body),
            is_marked=is_marked(comment.body),
            thread=thread.latest.nodes[0].id,
            answered=thread.is_outdated and index == 0,
        )
        for index, comment in enumerate(thread.latest.nodes)
        # GitHub shows our own login the drafts of a review that it has not sent.
        if (author := comment.author) and (review := comment.review) and review.state != "PENDING"
    ]


async def read_discussion(session: Session, repo: str, number: int) -> Discussion:
    pull = await read_unresolved(session, repo, number, opening=False)
    feedback = (_last_feedback(thread, pull.author) for thread in pull.threads.nodes)
    return Discussion(
        can_push=push_access(pull.reviews.nodes),
        threads=list(filter(None, feedback)),
        unresolved=len(pull.threads.nodes),
        in_queue=pull.is_in_merge_queue,
        words=[words for thread in pull.threads.nodes for words in _words(thread, session.github)],
        review_required=pull.review_decision == "REVIEW_REQUIRED",
    )
