"""Whether an issue matches its track, and what holds its item. Pure functions only."""

from collections.abc import Iterator

import msgspec

from minerd.stores.events.facts import Author
from minerd.stores.queue.followed import (
    ClosingPull,
    Followed,
    IssueSnapshot,
    IssueState,
    folded_login,
)
from minerd.stores.queue.queue_items import HeldBecause
from minerd.stores.queue.tracks import Track
from minerd.tracking.situation import Situation

PHRASES: dict[HeldBecause, str] = {
    "unlabelled": "the issue has lost its label",
    "assigned": "the issue is assigned to somebody else",
    "edited": "somebody who is not known to be able to push has edited the issue",
    "blocked": "an open issue blocks it",
    "has_pr": "somebody else has a pull request open for it",
}
_STOPPING_HOLDS: dict[HeldBecause | None, str] = {
    "unlabelled": "the issue has lost its label",
    "assigned": "the issue was assigned away",
}
"""The holds that stop a running agent. The others only keep the next one from starting."""


def merged(known: IssueSnapshot | None, snapshot: IssueSnapshot) -> IssueSnapshot:
    """Combine a new snapshot with the known one. A reply may be older, and REST gives less."""
    if known is None:
        return snapshot
    if snapshot.state in (IssueState.DELETED, IssueState.TRANSFERRED):
        return msgspec.structs.replace(known, state=snapshot.state, reason=None)
    if 0 < snapshot.updated_at < known.updated_at:
        return known
    closers = known.closers if snapshot.closers is None else snapshot.closers
    return msgspec.structs.replace(snapshot, closers=closers, me=snapshot.me or known.me)


def _has_all(snapshot: IssueSnapshot, labels: list[str]) -> bool:
    return all(label.lower() in snapshot.labels for label in labels)


def _is_assigned(snapshot: IssueSnapshot, login: str | None) -> bool:
    return login is None or folded_login(login) in snapshot.assignees


def is_marked(snapshot: IssueSnapshot, track: Track) -> bool:
    """Whether the issue has the track's labels and assignee, whatever its state."""
    return _has_all(snapshot, track.labels) and _is_assigned(snapshot, track.assignee)


def matches(snapshot: IssueSnapshot, track: Track) -> bool:
    return track.queues and snapshot.state is IssueState.OPEN and is_marked(snapshot, track)


def opened_by_us(situation: Situation) -> list[ClosingPull]:
    """Return the closing pull requests that our login or a trusted bot opened."""
    is_trusted = situation.voices.is_trusted
    return [pull for pull in situation.closers if pull.is_ours or is_trusted(Author(pull.author))]


def is_ours(pull: ClosingPull, situation: Situation) -> bool:
    is_linked = pull.elsewhere is None and pull.number in situation.linked
    return is_linked or pull in opened_by_us(situation)


def _rivals(situation: Situation) -> list[ClosingPull]:
    return [pull for pull in situation.closers if pull.is_open and not is_ours(pull, situation)]


def is_edited(record: Followed) -> bool:
    text = record.snapshot.text if record.snapshot else None
    return None not in (text, record.approved_text) and text != record.approved_text


def reasons(record: Followed, situation: Situation) -> Iterator[tuple[HeldBecause, str]]:
    """Yield each hold that applies, gravest first, with a text that changes if its reason does."""
    snapshot, track = record.snapshot, situation.track
    if snapshot is None or snapshot.state is not IssueState.OPEN:
        return
    if not (_has_all(snapshot, track.labels) or _has_all(snapshot, record.matched_labels)):
        yield "unlabelled", " ".join(sorted(track.labels))
    if track.assignee is None or not _is_assigned(snapshot, track.assignee):
        lost = track.assignee is not None and not _is_assigned(snapshot, record.matched_assignee)
        if lost or (snapshot.me and snapshot.assignees and snapshot.me not in snapshot.assignees):
            yield "assigned", " ".join(sorted(snapshot.assignees))
    if is_edited(record):
        yield "edited", str(snapshot.text)
    if snapshot.blockers or snapshot.open_sub_issues:
        yield "blocked", f"{snapshot.blockers} {snapshot.open_sub_issues}"
    if rivals := _rivals(situation):
        yield "has_pr", " ".join(sorted(f"{pull.elsewhere}#{pull.number}" for pull in rivals))


def still_overridden(record: Followed, situation: Situation) -> dict[HeldBecause, str]:
    overridden = record.overridden_holds
    return {hold: why for hold, why in reasons(record, situation) if overridden.get(hold) == why}


def held_because(record: Followed, situation: Situation) -> HeldBecause | None:
    overridden = record.overridden_holds
    standing = (hold for hold, why in reasons(record, situation) if overridden.get(hold) != why)
    return next(standing, None)


def held_by(record: Followed, situation: Situation) -> list[str]:
    """Return the issues or pull requests behind the hold, as `owner/name#N`."""
    if record.held == "has_pr":
        repo = situation.track.repo
        return [f"{pull.elsewhere or repo}#{pull.number}" for pull in _rivals(situation)]
    return record.details.blocked_by if record.held == "blocked" else []


def why_taken_away(record: Followed) -> str | None:
    """Return the reason why nobody should go on working on the issue, if there is one."""
    snapshot = record.snapshot
    if snapshot is None or snapshot.state is IssueState.OPEN:
        return _STOPPING_HOLDS.get(record.held)
    phrases = {"not_planned": " as not planned", "duplicate": " as a duplicate"}
    return f"the issue was {snapshot.state}{phrases.get(snapshot.reason or '', '')}"


def is_closed_by_us(record: Followed, situation: Situation) -> bool:
    merged_prs = {link.number for link in situation.links if link.is_merged} | {
        pull.number for pull in situation.closers if pull.is_merged and is_ours(pull, situation)
    }
    is_closed = record.snapshot is not None and record.snapshot.state is IssueState.CLOSED
    return is_closed and not merged_prs.issubset(record.past_prs)


def closed_unseen(before: IssueSnapshot, after: IssueSnapshot) -> bool:
    """Whether the issue was closed and reopened between two snapshots that both show it open.

    The `reopened` reason stays for good, so a second time shows only by the merge that closed it.
    """
    if after.reason != "reopened":
        return False
    if before.reason != "reopened":
        return True
    merged_before = {pull.number for pull in before.closers or () if pull.is_merged}
    merged_now = {pull.number for pull in after.closers or () if pull.is_merged}
    is_comparable = before.closers is not None and after.updated_at > before.updated_at
    return is_comparable and not merged_now <= merged_before
