"""For a poll, what REST cannot tell of a pull request: who can push, threads, the merge queue.

No text is fetched. `remarks` reads that, for a brief.
"""

from msgspec import field

from minerd.github.client import Session
from minerd.github.errors import Unreachable
from minerd.github.graphql import Actor, PageInfo, PullQuery, Shape
from minerd.github.models import Discussion
from minerd.host.clock import parse_timestamp
from minerd.stores.events.facts import Remark

_MAX_PAGES = 10


class _Review(Shape):
    author_can_push_to_repository: bool
    author: Actor | None = None
    submitted_at: str | None = None


class _Reviews(Shape):
    nodes: list[_Review] = field(default_factory=list)


class _Comment(Shape):
    id: str
    author: Actor | None = None
    viewer_did_author: bool = False
    created_at: str | None = None
    pull_request_review: _Review | None = None


class _Comments(Shape):
    nodes: list[_Comment] = field(default_factory=list)


class _Thread(Shape):
    is_resolved: bool
    is_outdated: bool = False
    comments: _Comments = field(default_factory=_Comments)


class _Threads(Shape):
    nodes: list[_Thread]
    page_info: PageInfo = field(default_factory=PageInfo)


class _Pull(Shape):
    review_threads: _Threads
    author: Actor | None = None
    is_in_merge_queue: bool = False
    latest_opinionated_reviews: _Reviews = field(default_factory=_Reviews)


_QUERY: PullQuery[_Pull] = PullQuery(
    """query Discussion($owner: String!, $name: String!, $number: Int!, $after: String) {
      repository(owner: $owner, name: $name) { pullRequest(number: $number) {
        author { login kind: __typename }
        isInMergeQueue
        latestOpinionatedReviews(last: 100) {
          nodes { author { login kind: __typename } authorCanPushToRepository }
        }
        reviewThreads(first: 100, after: $after) {
          pageInfo { hasNextPage endCursor }
          nodes { isResolved isOutdated comments(last: 30) { nodes {
            id createdAt viewerDidAuthor author { login kind: __typename }
            pullRequestReview { authorCanPushToRepository submittedAt }
          } } }
        }
      } }
    }""",
    _Pull,
)


def _remark(thread: _Thread, author: Actor | None) -> Remark | None:
    """The last word in it of a person who can push, other than us or the pull request's author."""
    remark = None
    for place, comment in enumerate(thread.comments.nodes):
        review, by = comment.pull_request_review, comment.author
        if comment.viewer_did_author or (by is not None and by == author):
            if remark is not None:
                remark.answered = True
        elif by and by.kind != "Bot" and review and review.author_can_push_to_repository:
            # A comment is drafted before its review is sent, and nobody sees it until then.
            at = parse_timestamp(max(review.submitted_at or "", comment.created_at or ""))
            # A change to the lines answers the comment that began the thread, but no later one.
            remark = Remark(comment.id, by.login, at, thread.is_outdated and place == 0)
    return remark


async def read(session: Session, repo: str, number: int) -> Discussion:
    threads: list[_Thread] = []
    after = None
    for _ in range(_MAX_PAGES):
        if (pull := await _QUERY.ask(session, repo, number, after)) is None:
            raise Unreachable(f"GraphQL did not give all the reviews of {repo}#{number}")
        threads += [thread for thread in pull.review_threads.nodes if not thread.is_resolved]
        after = pull.review_threads.page_info.end_cursor
        if not pull.review_threads.page_info.has_next_page:
            break
    assert pull is not None
    can_push = {
        review.author.rest_login: review.author_can_push_to_repository
        for review in pull.latest_opinionated_reviews.nodes
        if review.author
    }
    remarks = [remark for thread in threads if (remark := _remark(thread, pull.author))]
    return Discussion(can_push, remarks, len(threads), pull.is_in_merge_queue)
