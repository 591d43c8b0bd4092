"""The text of an issue and its pull request for a brief, and whose text may be quoted."""

from collections.abc import Collection
from typing import Any

import anyio
from msgspec import Struct

from minerd.github import graphql
from minerd.github.authors import Permissions, PushAccess, Voices
from minerd.github.best_effort import BestEffortFetch
from minerd.github.models import Signed, User
from minerd.github.slots import Priority
from minerd.github.threads import ThreadNode, push_access, read_unresolved
from minerd.stores.queue.followed import folded_login

THE_ISSUE = "the issue"
"""What a gap is called when the issue's own text is missing."""
_GITHUBS_OWN_BOTS = ("github-actions[bot]", "copilot-pull-request-reviewer[bot]", "copilot")
"""REST calls Copilot's reviewer `Copilot` on a line comment."""


class Comment(Signed):
    """The fields that REST gives alike for an issue, a comment and a review."""

    created_at: str | None = None
    id: int | None = None
    node_id: str | None = None

    def is_among(self, ids: Collection[str]) -> bool:
        return str(self.id) in ids or self.node_id in ids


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
    pull_request_review_id: int | None = None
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
    resolved: bool = False


class _Repository(Struct):
    private: bool = False


async def _threads_by_rest(
    fetch: BestEffortFetch, number: int, of_reviews: Collection[int | None] | None = None
) -> list[Thread]:
    """Return all the threads, resolved or not, or those that have a comment of these reviews."""
    threads: dict[int | None, Thread] = {}
    wanted = set()
    with fetch.optional("the review threads"):
        async for comment in fetch.items(f"pulls/{number}/comments", list[_LineComment]):
            line, first = (
                comment.line or comment.original_line,
                comment.in_reply_to_id or comment.id,
            )
            outdated = comment.line is None and comment.original_line is not None
            thread = Thread(comment.path, line, comment.start_line, outdated, comments=[])
            threads.setdefault(first, thread).comments.append(comment)
            if of_reviews is None or comment.pull_request_review_id in of_reviews:
                wanted.add(first)
    return [thread for first, thread in threads.items() if first in wanted]


class Comments:
    """Everything that anybody wrote. Check `may_quote` before passing any of it to an agent."""

    def __init__(self, voices: Voices = Voices(), pushers: Collection[str] = ()) -> None:  # noqa: B008
        """`pushers` are the logins that are known to be able to push."""
        self.voices = voices
        self.is_private = False
        self.issue: Issue | None = None
        self.issue_comments: list[Comment] = []
        self.reviews: list[Review] = []
        self.threads: list[Thread] = []
        self.resolved_are_excluded = False
        """False if the threads came from REST, which cannot tell which are resolved."""
        self.pull_comments: list[Comment] = []
        self.push_access = PushAccess(dict.fromkeys(pushers, True))

    def counts(self, comment: Comment) -> bool:
        return self.voices.counts(self.push_access.author_of(comment))

    def may_quote(self, comment: Comment) -> bool:
        """On a public repository, an app may be able to write without being installed."""
        is_allowed = self.is_private or comment.login.lower() in _GITHUBS_OWN_BOTS
        return self.counts(comment) or (comment.by_bot and is_allowed)

    def standing_requests(self) -> list[Review]:
        """Return the requests for changes made since their author's last approval or dismissal."""
        reviews = list(enumerate(self.reviews))
        ended = {r.login: n for n, r in reviews if r.state in ("APPROVED", "DISMISSED")}
        return [
            r for n, r in reviews if r.state == "CHANGES_REQUESTED" and n > ended.get(r.login, -1)
        ]

    async def read(
        self, fetch: BestEffortFetch, permissions: Permissions, issue: int | None, pull: int | None
    ) -> None:
        async with anyio.create_task_group() as tasks:
            if issue is not None:
                tasks.start_soon(self._read_issue, fetch, issue)
            if pull is not None:
                tasks.start_soon(self._read_reviews, fetch, pull)
                tasks.start_soon(self._read_threads, fetch, pull)
        if pull is not None and self.resolved_are_excluded:
            await self._read_resolved_requests(fetch, pull)
        in_threads = [comment for thread in self.threads for comment in thread.comments]
        written = [*self.issue_comments, *self.pull_comments, *in_threads, *self.reviews]
        newest_first = list(filter(None, [self.issue, *reversed(written)]))
        with fetch.optional(None):
            await self.push_access.look_up(permissions, fetch.session, fetch.repo, newest_first)
        withheld = [comment for comment in written if not self.may_quote(comment)]
        with fetch.optional(None):
            if withheld and self.voices.me is None and (me := await fetch.session.login()):
                self.voices = self.voices._replace(me=folded_login(me))
        with fetch.optional(None):
            if any(comment.by_bot for comment in withheld):
                self.is_private = (await fetch.get("", _Repository)).private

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
                pull = await read_unresolved(fetch.session, fetch.repo, number, opening=True)
                self.push_access.known |= push_access(pull.reviews.nodes)
                self.threads = [self._thread(node) for node in pull.threads.nodes]
                if not pull.threads.page_info.has_next_page:
                    self.resolved_are_excluded = True
                    return
        self.threads = await _threads_by_rest(fetch, number)

    async def _read_resolved_requests(self, fetch: BestEffortFetch, number: int) -> None:
        """Add the resolved threads of a request that has no text, which are all that it says."""
        bare = {r.id for r in self.standing_requests() if not (r.body or "").strip()} - {None}
        shown = {(c.login, c.body) for thread in self.threads for c in thread.comments}
        for thread in await _threads_by_rest(fetch, number, of_reviews=bare) if bare else ():
            if not any((c.login, c.body) in shown for c in thread.comments):
                thread.resolved = True
                self.threads.append(thread)

    def _thread(self, node: ThreadNode) -> Thread:
        fetched = {comment.id: comment for comment in node.opening.nodes + node.latest.nodes}
        submitted = []
        for comment in fetched.values():
            review, author = comment.review, comment.author
            self.push_access.known |= push_access([review] if review else [])
            if review is None or review.state != "PENDING":
                user = User(login=author.rest_login, type=author.kind) if author else None
                submitted.append(
                    Comment(user, None, comment.body, comment.created_at, node_id=comment.id)
                )
        unread = max(node.latest.total_count - len(fetched), 0)
        line = node.line or node.original_line
        return Thread(node.path, line, node.start_line, node.is_outdated, submitted, unread)
