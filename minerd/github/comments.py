"""The text of an issue and its pull request for a brief, and whose text may be quoted."""

from collections.abc import Iterable
from typing import Any

import anyio
from msgspec import Struct

from minerd.github import graphql
from minerd.github.best_effort import BestEffortFetch
from minerd.github.errors import Refused
from minerd.github.models import INSIDERS, STRANGERS, User
from minerd.github.slots import Priority
from minerd.github.threads import ThreadNode, push_access, read_unresolved

THE_ISSUE = "the issue"
"""What a gap is called when the issue's own text is missing."""
_MAX_LOOKUPS = 20


class Comment(Struct):
    """The fields that REST gives alike for an issue, a comment and a review."""

    body: str | None = None
    user: User | None = None
    author_association: str | None = None
    created_at: str | None = None

    @property
    def login(self) -> str:
        return (self.user and self.user.login) or ""

    @property
    def by_bot(self) -> bool:
        """Whether an app wrote it. An app can write only where it has been installed."""
        return bool(self.login and self.user and self.user.type == "Bot")


class Issue(Comment, kw_only=True):
    title: str
    state: str | None = None
    html_url: str | None = None
    comments: int | None = None
    pull_request: dict[str, Any] | None = None


class Review(Comment):
    state: str = ""
    commit_id: str | None = None
    submitted_at: str | None = None


class _LineComment(Comment):
    id: int = 0
    in_reply_to_id: int | None = None
    path: str = ""
    line: int | None = None
    start_line: int | None = None
    original_line: int | None = None


class Thread(Struct):
    path: str
    line: int | None
    """The line commented on, or its old number if outdated. None means the whole file."""
    start_line: int | None
    outdated: bool
    comments: list[Comment]
    unread: int = 0
    """How many of its comments were not fetched."""


class _Permission(Struct):
    permission: str


class PushAccess:
    """Who can push. An answer from GitHub overrides `author_association`, which can mislead."""

    def __init__(self) -> None:
        self.known: dict[str, bool] = {}

    def author_can_push(self, comment: Comment) -> bool:
        return bool(comment.login) and self.known.get(
            comment.login, comment.author_association in INSIDERS
        )

    async def look_up(self, fetch: BestEffortFetch, comments: Iterable[Comment]) -> None:
        """Ask about authors whose association leaves their access in doubt.

        A `MEMBER` may have read access only, and a `CONTRIBUTOR` may be a private member.
        """
        doubtful = [
            comment
            for comment in comments
            if comment.login.replace("-", "").replace("_", "").isalnum()
            and comment.login not in self.known
            and comment.author_association not in ("OWNER", *STRANGERS)
        ]
        doubtful.sort(key=lambda comment: comment.author_association not in INSIDERS)
        with fetch.optional(None):  # GitHub answers only if the token itself can push.
            if not doubtful or (await fetch.github.token()).value is None:
                return
            for login in list(dict.fromkeys(comment.login for comment in doubtful))[:_MAX_LOOKUPS]:
                try:
                    reply = await fetch.get(f"collaborators/{login}/permission", _Permission)
                    self.known[login] = reply.permission in ("admin", "maintain", "write")
                except Refused as error:
                    if error.status != 404:  # A 404 concerns only this login.
                        raise


class Comments:
    """Everything that anybody wrote. Check `may_quote` before passing any of it to an agent."""

    def __init__(self) -> None:
        self.issue: Issue | None = None
        self.issue_comments: list[Comment] = []
        self.reviews: list[Review] = []
        self.threads: list[Thread] = []
        self.resolved_are_excluded = False
        """False if the threads came from REST, which cannot tell which are resolved."""
        self.pull_comments: list[Comment] = []
        self.push_access = PushAccess()

    def may_quote(self, comment: Comment) -> bool:
        return comment.by_bot or self.push_access.author_can_push(comment)

    async def read(self, fetch: BestEffortFetch, issue: int | None, pull: int | None) -> None:
        async with anyio.create_task_group() as tasks:
            if issue is not None:
                tasks.start_soon(self._read_issue, fetch, issue)
            if pull is not None:
                tasks.start_soon(self._read_reviews, fetch, pull)
                tasks.start_soon(self._read_threads, fetch, pull)
        in_threads = [comment for thread in self.threads for comment in thread.comments]
        written = [*self.issue_comments, *self.pull_comments, *in_threads, *self.reviews]
        await self.push_access.look_up(fetch, filter(None, [self.issue, *reversed(written)]))

    async def _read_issue(self, fetch: BestEffortFetch, number: int) -> None:
        with fetch.optional(THE_ISSUE):
            self.issue = await fetch.get(f"issues/{number}", Issue)
        if self.issue is not None and self.issue.comments != 0:
            with fetch.optional("the issue's comments"):
                async for comment in fetch.items(f"issues/{number}/comments", list[Comment]):
                    self.issue_comments.append(comment)

    async def _read_reviews(self, fetch: BestEffortFetch, number: int) -> None:
        with fetch.optional("the reviews"):
            async for review in fetch.items(f"pulls/{number}/reviews", list[Review]):
                review.created_at = review.submitted_at
                self.reviews.append(review)
        with fetch.optional("the pull request's comments"):
            async for comment in fetch.items(f"issues/{number}/comments", list[Comment]):
                self.pull_comments.append(comment)

    async def _read_threads(self, fetch: BestEffortFetch, number: int) -> None:
        """Read the threads through GraphQL, or through REST if that does not give them all."""
        with fetch.optional(None, share=0.5):
            await fetch.github.token()
            if graphql.is_available(fetch.github, Priority.PERSON):
                pull = await read_unresolved(fetch.session, fetch.repo, number, text=True)
                self.push_access.known |= push_access(pull.reviews.nodes)
                self.threads = [self._thread(node) for node in pull.threads.nodes]
                if not pull.threads.page_info.has_next_page:
                    self.resolved_are_excluded = True
                    return
        threads: dict[int, Thread] = {}
        with fetch.optional("the review threads"):
            async for comment in fetch.items(f"pulls/{number}/comments", list[_LineComment]):
                line = comment.line or comment.original_line
                outdated = comment.line is None and comment.original_line is not None
                thread = Thread(comment.path, line, comment.start_line, outdated, comments=[])
                thread = threads.setdefault(comment.in_reply_to_id or comment.id, thread)
                thread.comments.append(comment)
        self.threads = list(threads.values())

    def _thread(self, node: ThreadNode) -> Thread:
        fetched = {comment.id: comment for comment in node.opening.nodes + node.latest.nodes}
        submitted = []
        for comment in fetched.values():
            review, author = comment.review, comment.author
            self.push_access.known |= push_access([review] if review else [])
            if review is None or review.state != "PENDING":
                user = User(login=author.rest_login, type=author.kind) if author else None
                submitted.append(Comment(comment.body, user, created_at=comment.created_at))
        unread = max(node.latest.total_count - len(fetched), 0)
        line = node.line or node.original_line
        return Thread(node.path, line, node.start_line, node.is_outdated, submitted, unread)
