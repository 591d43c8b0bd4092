"""The sections of a brief that quote people. They leave out whatever `may_quote` rejects."""

from collections.abc import Collection, Iterator, Sequence

from minerd.brief.layout import Group, Member, Paragraph, Quotation
from minerd.brief.quoting import counted, inline
from minerd.github.comments import Comment, Comments, Issue, Review, Thread


def _author(comment: Comment) -> str:
    name = inline(comment.login, 60) if comment.login else "a deleted account"
    return f"the bot {name}" if comment.by_bot else name


def _quoted(comment: Comment, verb: str = "wrote") -> Quotation:
    day = (comment.created_at or "")[:10]
    when = f" on {day}" if day.isascii() and day.replace("-", "").isdigit() else ""
    return Quotation(f"By {_author(comment)}, who {verb}{when}", comment.body or "")


def _withheld(count: int, noun: str) -> list[Member]:
    whom = "people who are not known to be able to push, or by bots that are not trusted"
    text = f"Left out: {counted(count, noun)} by {whom}."
    return [Member(Paragraph(text), "note", -1)] if count else []


def _quotations(fetched: Comments, written: Sequence[Comment], opening_first: bool) -> list[Member]:
    """Quote comments in order. When room is short, bots are cut before people, and old
    before new.
    """
    with_text = [comment for comment in written if (comment.body or "").strip()]
    quotable = list(filter(fetched.may_quote, with_text))
    members = []
    for index, comment in enumerate(quotable):
        age = 0 if opening_first and not index else len(quotable) - index
        members.append(Member(_quoted(comment), "comment", age + comment.by_bot * len(quotable)))
    return members + _withheld(len(with_text) - len(quotable), "comment")


def _withheld_issue(why: str) -> Group:
    return Group("## The issue", [Member(Paragraph(f"{why} Its text is left out."), "note")])


def issue(fetched: Comments, subject: Issue, is_unapproved: bool) -> Group:
    trusted = fetched.may_quote(subject)
    if subject.pull_request is not None and not trusted:
        return _withheld_issue(
            "This number is a pull request's, whose author is not known to be able to push."
        )
    if is_unapproved:
        return _withheld_issue(
            "It was edited after its approval, and its author is not known to be able to push."
        )
    about = f"Title: {inline(subject.title)}"
    if subject.pull_request is not None:
        about += "\n\nThis number is a pull request's."
    if subject.state == "closed":
        about += "\n\nIt is closed."
    if subject.html_url:
        about += f"\n\nAddress: {inline(subject.html_url)}"
    verb = "opened it" if trusted else "is not known to be able to push, and opened it"
    body = (
        _quoted(subject, verb)
        if (subject.body or "").strip()
        else Paragraph(f"It has no text. It is by {_author(subject)}, who {verb}.")
    )
    members = [Member(Paragraph(about), "the title"), Member(body, "the text")]
    return Group("## The issue", members, min_members=2)


def conversation(
    fetched: Comments, heading: str, written: Sequence[Comment], leading: Collection[str]
) -> Group | None:
    rest = [comment for comment in written if not comment.is_among(leading)]
    members = _quotations(fetched, rest, opening_first=False)
    return Group(heading, members) if members else None


def pull_comments(fetched: Comments) -> list[Comment]:
    """Return the pull request's comments, including the reviews that only comment."""
    reviews: list[Comment] = [
        comment for comment in fetched.reviews if comment.state == "COMMENTED"
    ]
    return sorted(fetched.pull_comments + reviews, key=lambda comment: comment.created_at or "")


def _requests(fetched: Comments, requests: list[Review], head: str | None) -> Iterator[Member]:
    quotable = list(filter(fetched.may_quote, requests))
    for age, review in zip(range(len(quotable), 0, -1), quotable, strict=True):
        earlier = head and review.commit_id not in (None, head)
        verb = "requested changes" + (" to an earlier commit" if earlier else "")
        piece = (
            _quoted(review, verb)
            if (review.body or "").strip()
            else Paragraph(f"By {_author(review)}, who {verb} in the review's threads.")
        )
        yield Member(piece, "request", 2 if review.by_bot else age / len(quotable) / 2, 2)
    yield from _withheld(len(requests) - len(quotable), "request")


def _place(thread: Thread) -> str:
    place = inline(thread.path)
    if thread.line and thread.start_line not in (None, thread.line):
        place += f" lines {thread.start_line}-{thread.line}"
    elif thread.line:
        place += f" line {thread.line}"
    return place + (" (outdated: the code has changed since)" if thread.outdated else "")


def _threads(fetched: Comments, threads: list[Thread]) -> Iterator[Member]:
    quotable = [thread for thread in threads if any(map(fetched.may_quote, thread.comments))]
    for thread in quotable:
        head = f"### {'Resolved thread' if thread.resolved else 'Thread'} on {_place(thread)}"
        if thread.unread:
            head += f"\n\nNot fetched: {counted(thread.unread, 'comment')} after the first."
        members = _quotations(fetched, thread.comments, opening_first=True)
        by_people = any(fetched.counts(c) and not c.by_bot for c in thread.comments)
        rank = 1 + thread.outdated / 2 + (not by_people)
        yield Member(Group(head, members, min_members=2), "thread", rank)
    yield from _withheld(sum(bool(thread.comments) for thread in threads) - len(quotable), "thread")


def _reviews(
    fetched: Comments, head: str | None, leading: Collection[str], lead: bool
) -> list[Member]:
    """Return the requests and threads that are among the `leading` words, or else the others."""
    requests = [r for r in fetched.standing_requests() if r.is_among(leading) == lead]
    # A resolved thread is there only for a request that has no text, and goes where that goes.
    bare_leads = any(r.is_among(leading) and not r.body for r in fetched.standing_requests())
    threads = [
        thread
        for thread in fetched.threads
        if lead
        == (bare_leads if thread.resolved else any(c.is_among(leading) for c in thread.comments))
    ]
    return [*_requests(fetched, requests, head), *_threads(fetched, threads)]


def causes(fetched: Comments, head: str | None, leading: Collection[str]) -> Group | None:
    """Quote the words that the agent was sent back for, whose ids are `leading`."""
    written = [c for c in fetched.issue_comments + pull_comments(fetched) if c.is_among(leading)]
    members = _quotations(fetched, written, opening_first=False)
    members += _reviews(fetched, head, leading, lead=True)
    return Group("## What you are to answer", members) if members else None


def reviews(fetched: Comments, head: str | None, leading: Collection[str]) -> Group | None:
    members = _reviews(fetched, head, leading, lead=False)
    heading = "## Open reviews"
    if fetched.threads and not fetched.resolved_are_excluded:
        heading += "\n\nGraphQL could not be asked, so these threads may have been resolved."
    return Group(heading, members) if members else None
