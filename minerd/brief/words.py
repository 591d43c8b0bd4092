"""A brief's sections that quote people. Here it is decided whose words an agent gets to read."""

from collections.abc import Iterator, Sequence

from minerd.brief.layout import Group, Member, Paragraph, Quotation
from minerd.brief.quoting import counted, inline
from minerd.github.comments import Comment, Comments, Issue, Review, Thread


def _author(words: Comment) -> str:
    name = inline(words.login, 60) if words.login else "a deleted account"
    return f"the bot {name}" if words.by_bot else name


def _quoted(words: Comment, verb: str = "wrote") -> Quotation:
    day = (words.created_at or "")[:10]
    when = f" on {day}" if day.isascii() and day.replace("-", "").isdigit() else ""
    return Quotation(f"By {_author(words)}, who {verb}{when}", words.body or "")


def _withheld(count: int, noun: str) -> list[Member]:
    text = f"Left out: {counted(count, noun)} by people who are not known to be able to push."
    return [Member(Paragraph(text), "note", -1)] if count else []


def _conversation(
    remarks: Comments, written: Sequence[Comment], opening_first: bool
) -> list[Member]:
    """In order. For room, bots give way to people, and the old to the new."""
    said = [one for one in written if (one.body or "").strip()]
    carried = list(filter(remarks.may_quote, said))
    members = []
    for place, one in enumerate(carried):
        age = 0 if opening_first and not place else len(carried) - place
        members.append(Member(_quoted(one), "comment", age + one.by_bot * len(carried)))
    return members + _withheld(len(said) - len(carried), "comment")


def issue(remarks: Comments, found: Issue) -> Group:
    if found.pull_request is not None and not remarks.may_quote(found):
        note = "This number is a pull request's, whose author is not known to be able to push."
        return Group("## The issue", [Member(Paragraph(f"{note} Its text is left out."), "note")])
    about = f"Title: {inline(found.title)}"
    if found.pull_request is not None:
        about += "\n\nThis number is a pull request's."
    if found.state == "closed":
        about += "\n\nIt is closed."
    if found.html_url:
        about += f"\n\nAddress: {inline(found.html_url)}"
    trusted = remarks.may_quote(found)
    verb = "opened it" if trusted else "is not known to be able to push, and opened it"
    body = (
        _quoted(found, verb)
        if (found.body or "").strip()
        else Paragraph(f"It has no text. It is by {_author(found)}, who {verb}.")
    )
    members = [Member(Paragraph(about), "the title"), Member(body, "the text")]
    return Group("## The issue", members, keeps=2)


def comments(remarks: Comments, heading: str, written: Sequence[Comment]) -> Group | None:
    members = _conversation(remarks, written, opening_first=False)
    return Group(heading, members) if members else None


def pull_comments(remarks: Comments) -> list[Comment]:
    """A review that only comments is a comment."""
    reviews: list[Comment] = [one for one in remarks.reviews if one.state == "COMMENTED"]
    return sorted(remarks.pull_comments + reviews, key=lambda one: one.created_at or "")


def _standing(reviews: list[Review]) -> list[Review]:
    """The requests for changes since their author last approved, or had a review dismissed."""
    ended = {r.login: n for n, r in enumerate(reviews) if r.state in ("APPROVED", "DISMISSED")}
    return [
        review
        for n, review in enumerate(reviews)
        if review.state == "CHANGES_REQUESTED" and n > ended.get(review.login, -1)
    ]


def _requests(remarks: Comments, head: str | None) -> Iterator[Member]:
    standing = _standing(remarks.reviews)
    carried = list(filter(remarks.may_quote, standing))
    for age, review in zip(range(len(carried), 0, -1), carried, strict=True):
        earlier = head and review.commit_id not in (None, head)
        verb = "requested changes" + (" to an earlier commit" if earlier else "")
        piece = (
            _quoted(review, verb)
            if (review.body or "").strip()
            else Paragraph(f"A review with no text by {_author(review)}, who {verb}.")
        )
        yield Member(piece, "request", 2 if review.by_bot else age / len(carried) / 2, 2)
    yield from _withheld(len(standing) - len(carried), "request")


def _place(thread: Thread) -> str:
    place = inline(thread.path)
    if thread.line and thread.start_line not in (None, thread.line):
        place += f" lines {thread.start_line}-{thread.line}"
    elif thread.line:
        place += f" line {thread.line}"
    return place + (" (outdated: the code has changed since)" if thread.outdated else "")


def _threads(remarks: Comments) -> Iterator[Member]:
    carried = [one for one in remarks.threads if any(map(remarks.may_quote, one.comments))]
    for thread in carried:
        head = f"### Thread on {_place(thread)}"
        if thread.unread:
            head += f"\n\nNot fetched: {counted(thread.unread, 'comment')} after the first."
        members = _conversation(remarks, thread.comments, opening_first=True)
        by_people = any(
            map(remarks.push_access.author_can_push, (c for c in thread.comments if not c.by_bot))
        )
        rank = 1 + thread.outdated / 2 + (not by_people)
        yield Member(Group(head, members, keeps=2), "thread", rank)
    yield from _withheld(
        sum(bool(one.comments) for one in remarks.threads) - len(carried), "thread"
    )


def reviews(remarks: Comments, head: str | None) -> Group | None:
    members = [*_requests(remarks, head), *_threads(remarks)]
    heading = "## Open reviews"
    if remarks.threads and not remarks.resolved_are_excluded:
        heading += "\n\nGraphQL could not be asked, so these threads may have been resolved."
    return Group(heading, members) if members else None
