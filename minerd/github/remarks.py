"""For a brief, what people wrote on an issue and its pull request, and whose may be passed on."""

from collections.abc import Iterable
from typing import Any

import anyio
from msgspec import Struct, field

from minerd.github import graphql
from minerd.github.errand import Errand
from minerd.github.errors import Refused, Unreachable
from minerd.github.graphql import Actor, PageInfo, PullQuery, Shape
from minerd.github.line import Priority
from minerd.github.models import INSIDERS, STRANGERS, User

_MOST_THREAD_PAGES = 10
_MOST_LOOKUPS = 20


class Words(Struct):
    """As REST gives an issue, a comment or a review."""

    body: str | None = None
    user: User | None = None
    author_association: str | None = None
    created_at: str | None = None

    @property
    def login(self) -> str:
        return (self.user and self.user.login) or ""

    @property
    def by_bot(self) -> bool:
        """An app can write only where it has been installed."""
        return bool(self.login and self.user and self.user.type == "Bot")


class Issue(Words, kw_only=True):
    title: str
    state: str | None = None
    html_url: str | None = None
    comments: int | None = None
    pull_request: dict[str, Any] | None = None


class Review(Words):
    state: str = ""
    commit_id: str | None = None
    submitted_at: str | None = None


class _LineComment(Words):
    id: int = 0
    in_reply_to_id: int | None = None
    path: str = ""
    line: int | None = None
    start_line: int | None = None
    original_line: int | None = None


class Thread(Struct):
    path: str
    line: int | None
    """Where it was, if the thread is outdated. None for one on a whole file."""
    start_line: int | None
    outdated: bool
    comments: list[Words]
    unread: int = 0
    """Comments that were not fetched."""


class _Permission(Struct):
    permission: str


class Pushers:
    """Who can push. GitHub's own word on it goes before the association, which can mislead."""

    def __init__(self) -> None:
        self.known: dict[str, bool] = {}

    def wrote(self, words: Words) -> bool:
        return bool(words.login) and self.known.get(
            words.login, words.author_association in INSIDERS
        )

    async def look_up(self, errand: Errand, written: Iterable[Words]) -> None:
        """A member may only read, and a contributor may be a member in private."""
        doubtful = [
            one
            for one in written
            if one.login.replace("-", "").replace("_", "").isalnum()
            and one.login not in self.known
            and one.author_association not in ("OWNER", *STRANGERS)
        ]
        doubtful.sort(key=lambda one: one.author_association not in INSIDERS)
        with errand.trying(None):  # GitHub tells only a token that can push.
            if not doubtful or (await errand.github.token()).value is None:
                return
            for login in list(dict.fromkeys(one.login for one in doubtful))[:_MOST_LOOKUPS]:
                try:
                    found = await errand.get(f"collaborators/{login}/permission", _Permission)
                    self.known[login] = found.permission in ("admin", "maintain", "write")
                except Refused as error:
                    if error.status != 404:  # That is about this login alone.
                        raise


class _Review(Shape):
    author: Actor | None = None
    author_can_push_to_repository: bool = False
    state: str = ""


class _Comment(Shape):
    id: str
    body: str = ""
    author: Actor | None = None
    created_at: str | None = None
    pull_request_review: _Review | None = None


class _Comments(Shape):
    nodes: list[_Comment] = field(default_factory=list)
    total_count: int = 0


class _Thread(Shape):
    is_resolved: bool
    is_outdated: bool = False
    path: str = ""
    line: int | None = None
    start_line: int | None = None
    original_line: int | None = None
    opening: _Comments = field(default_factory=_Comments)
    latest: _Comments = field(default_factory=_Comments)


class _Threads(Shape):
    nodes: list[_Thread]
    page_info: PageInfo


class _Reviews(Shape):
    nodes: list[_Review] = field(default_factory=list)


class _Pull(Shape):
    review_threads: _Threads
    latest_opinionated_reviews: _Reviews = field(default_factory=_Reviews)


_QUERY: PullQuery[_Pull] = PullQuery(
    """query Threads($owner: String!, $name: String!, $number: Int!, $after: String) {
      repository(owner: $owner, name: $name) { pullRequest(number: $number) {
        latestOpinionatedReviews(last: 100) { nodes { ...Review } }
        reviewThreads(first: 100, after: $after) {
          pageInfo { hasNextPage endCursor }
          nodes {
            isResolved isOutdated path line startLine originalLine
            opening: comments(first: 1) { nodes { ...Comment } }
            latest: comments(last: 20) { totalCount nodes { ...Comment } }
          }
        }
      } }
    }
    fragment Review on PullRequestReview {
      author { login kind: __typename } authorCanPushToRepository state
    }
    fragment Comment on PullRequestReviewComment {
      id body createdAt author { login kind: __typename } pullRequestReview { ...Review }
    }""",
    _Pull,
    points=2,
)


def _user(actor: Actor | None) -> User | None:
    return User(login=actor.rest_login, type=actor.kind) if actor else None


class Remarks:
    """Everybody's words. Whoever passes any on asks `may_carry` first."""

    def __init__(self) -> None:
        self.issue: Issue | None = None
        self.issue_comments: list[Words] = []
        self.reviews: list[Review] = []
        self.threads: list[Thread] = []
        self.threads_are_open = False
        """REST cannot tell which have been resolved."""
        self.pull_comments: list[Words] = []
        self.pushers = Pushers()

    def may_carry(self, words: Words) -> bool:
        return words.by_bot or self.pushers.wrote(words)

    async def read(self, errand: Errand, issue: int | None, pull: int | None) -> None:
        async with anyio.create_task_group() as tasks:
            if issue is not None:
                tasks.start_soon(self._read_issue, errand, issue)
            if pull is not None:
                tasks.start_soon(self._read_reviews, errand, pull)
                tasks.start_soon(self._read_threads, errand, pull)
        in_threads = [one for thread in self.threads for one in thread.comments]
        written = [*self.issue_comments, *self.pull_comments, *in_threads, *self.reviews]
        await self.pushers.look_up(errand, filter(None, [self.issue, *reversed(written)]))

    async def _read_issue(self, errand: Errand, number: int) -> None:
        with errand.trying("the issue"):
            self.issue = await errand.get(f"issues/{number}", Issue)
        if self.issue is not None and self.issue.comments != 0:
            with errand.trying("the issue's comments"):
                async for page in errand.pages(f"issues/{number}/comments", list[Words]):
                    self.issue_comments += page

    async def _read_reviews(self, errand: Errand, number: int) -> None:
        with errand.trying("the reviews"):
            async for reviews in errand.pages(f"pulls/{number}/reviews", list[Review]):
                self.reviews += reviews
        for review in self.reviews:
            review.created_at = review.submitted_at
        with errand.trying("the pull request's comments"):
            async for page in errand.pages(f"issues/{number}/comments", list[Words]):
                self.pull_comments += page

    async def _read_threads(self, errand: Errand, number: int) -> None:
        with errand.trying(None, share=0.5):
            await errand.github.token()
            if graphql.is_available(errand.github, Priority.PERSON):
                self.threads = await self._ask_for_threads(errand, number)
                self.threads_are_open = True
                return
        threads: dict[int, Thread] = {}
        with errand.trying("the review threads"):
            async for page in errand.pages(f"pulls/{number}/comments", list[_LineComment]):
                for one in page:
                    outdated = one.line is None and one.original_line is not None
                    new = Thread(
                        one.path, one.line or one.original_line, one.start_line, outdated, []
                    )
                    threads.setdefault(one.in_reply_to_id or one.id, new).comments.append(one)
        self.threads = list(threads.values())

    async def _ask_for_threads(self, errand: Errand, number: int) -> list[Thread]:
        threads: list[Thread] = []
        after = None
        for _ in range(_MOST_THREAD_PAGES):
            if (pull := await _QUERY.ask(errand.session, errand.repo, number, after)) is None:
                break
            self._note_pushers(pull.latest_opinionated_reviews.nodes)
            threads += [self._thread(t) for t in pull.review_threads.nodes if not t.is_resolved]
            if not pull.review_threads.page_info.has_next_page:
                return threads
            after = pull.review_threads.page_info.end_cursor
        raise Unreachable("GraphQL did not give all the threads")

    def _note_pushers(self, reviews: Iterable[_Review | None]) -> None:
        for review in reviews:
            if review and review.author:
                login = review.author.rest_login
                self.pushers.known[login] = review.author_can_push_to_repository

    def _thread(self, raw: _Thread) -> Thread:
        comments = {one.id: one for one in raw.opening.nodes + raw.latest.nodes}.values()
        self._note_pushers(one.pull_request_review for one in comments)
        sent = [
            Words(one.body, _user(one.author), None, one.created_at)
            for one in comments
            if not (one.pull_request_review and one.pull_request_review.state == "PENDING")
        ]
        unread = max(raw.latest.total_count - len(comments), 0)
        line = raw.line or raw.original_line
        return Thread(raw.path, line, raw.start_line, raw.is_outdated, sent, unread)
