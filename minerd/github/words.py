"""What people wrote on a pull request or an issue, as tracking needs it: without the text."""

from collections.abc import Iterable

from msgspec.structs import replace

from minerd.github.authors import Permissions, PushAccess
from minerd.github.client import Session
from minerd.github.judge import is_answered, latest_reviews
from minerd.github.models import Gist, Snapshot, is_command, is_marked
from minerd.stores.events.facts import Words, WordsKind

MAX_COMMENTS = 1000
"""A brief reads no more of a list than this, and so neither does anything that starts a round."""
_MAX_KEPT = 300


async def _described(
    permissions: Permissions,
    session: Session,
    repo: str,
    access: PushAccess,
    written: list[tuple[WordsKind, Gist]],
) -> list[Words]:
    github = session.github
    await access.look_up(permissions, session, repo, [gist for _, gist in reversed(written)])
    return [
        Words(
            str(gist.id),
            kind,
            access.author_of(gist),
            *github.skew.on_our_clock(gist.written_at, github.clock.now()),
            is_command=is_command(gist.body or ""),
            is_marked=is_marked(gist.body or ""),
        )
        for kind, gist in written
    ]


def _newest(words: Iterable[Words]) -> list[Words]:
    """Keep a bounded number, oldest first. A flood by strangers cannot push the others out."""
    by_worth = sorted(words, key=lambda entry: (entry.author.can_push, entry.latest))
    return sorted(by_worth[-_MAX_KEPT:], key=lambda entry: entry.latest)


async def on_issue(
    permissions: Permissions, session: Session, repo: str, comments: list[Gist]
) -> list[Words]:
    written = [(WordsKind.COMMENT, comment) for comment in comments[:MAX_COMMENTS]]
    return _newest(await _described(permissions, session, repo, PushAccess(), written))


async def on_pull(
    permissions: Permissions, session: Session, repo: str, snapshot: Snapshot, comments: list[Gist]
) -> list[Words]:
    """Return the standing requests, commenting reviews, comments and unresolved threads."""
    requests = latest_reviews(snapshot.reviews, "CHANGES_REQUESTED")
    written: list[tuple[WordsKind, Gist]] = [
        *((WordsKind.COMMENT, comment) for comment in comments[:MAX_COMMENTS]),
        *(
            (WordsKind.REVIEW, review)
            for review in snapshot.reviews or ()
            if review.state == "COMMENTED" and review.body
        ),
        *((WordsKind.REQUEST, review) for review in requests),
    ]
    access = PushAccess(snapshot.discussion.can_push)
    answered = {str(review.id) for review in requests if is_answered(review, snapshot.pull)}
    words = [
        replace(entry, answered=entry.kind is WordsKind.REQUEST and entry.id in answered)
        for entry in await _described(permissions, session, repo, access, written)
    ]
    return _newest(words + snapshot.discussion.words)


def carried_over(words: list[Words], known: list[Words], absent_at: int) -> list[Words]:
    """Keep the times that were first worked out, so that a later change of clock moves nothing.

    New words were not there at `absent_at`, which can be more exact than their timestamp.
    """
    by_id = {(entry.kind, entry.id): entry for entry in known}

    def timed(entry: Words) -> Words:
        if first := by_id.get((entry.kind, entry.id)):
            return replace(entry, earliest=first.earliest, latest=first.latest)
        # An earlier timestamp means that GitHub was slow to show the words.
        is_narrower = entry.earliest < absent_at <= entry.latest
        return replace(entry, earliest=absent_at) if is_narrower else entry

    return sorted(map(timed, words), key=lambda entry: (entry.latest, entry.id))
