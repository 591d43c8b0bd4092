"""Whether an issue matches its track, and what holds its item. Pure functions only."""

from collections.abc import Collection

import msgspec

from minerd.stores.queue.followed import ClosingPull, Followed, IssueSnapshot, State, folded_login
from minerd.stores.queue.queue_items import HeldBecause
from minerd.stores.queue.tracks import Track

STOPPING_HOLDS: dict[HeldBecause | None, str] = {
    "unlabelled": "the issue has lost its label",
    "assigned": "the issue was assigned away",
}
"""The holds that stop a running agent. The others only keep the next one from starting."""


def merged(known: IssueSnapshot | None, snapshot: IssueSnapshot) -> IssueSnapshot:
    """Combine a new snapshot with the known one. A reply may be older, and REST gives less."""
    if known is None:
        return snapshot
    if snapshot.state in (State.DELETED, State.TRANSFERRED):
        return msgspec.structs.replace(known, state=snapshot.state, reason=None)
    if 0 < snapshot.updated_at < known.updated_at:
        return known
    closers = known.closers if snapshot.closers is None else snapshot.closers
    return msgspec.structs.replace(snapshot, closers=closers, me=snapshot.me or known.me)


def _has_all(snapshot: IssueSnapshot, labels: list[str]) -> bool:
    return all(label.lower() in snapshot.labels for label in labels)


def _is_assigned(snapshot: IssueSnapshot, login: str | None) -> bool:
    return login is None or folded_login(login) in snapshot.assignees


def matches(snapshot: IssueSnapshot, track: Track) -> bool:
    fits = _has_all(snapshot, track.labels) and _is_assigned(snapshot, track.assignee)
    return track.queues and snapshot.state is State.OPEN and fits


def is_ours(closer: ClosingPull, linked: Collection[int]) -> bool:
    return closer.is_ours or (closer.elsewhere is None and closer.number in linked)


def held_because(record: Followed, track: Track, linked: Collection[int]) -> HeldBecause | None:
    snapshot = record.snapshot
    if snapshot is None or snapshot.state is not State.OPEN:
        return None
    if not (_has_all(snapshot, track.labels) or _has_all(snapshot, record.matched_labels)):
        return "unlabelled"
    if track.assignee is None or not _is_assigned(snapshot, track.assignee):
        lost = track.assignee is not None and not _is_assigned(snapshot, record.matched_assignee)
        if lost or (snapshot.me and snapshot.assignees and snapshot.me not in snapshot.assignees):
            return "assigned"
    if snapshot.blockers:
        return "blocked"
    if any(closer.is_open and not is_ours(closer, linked) for closer in snapshot.closers or ()):
        return "has_pr"
    return None


def why_ended(snapshot: IssueSnapshot) -> str:
    phrases = {"not_planned": " as not planned", "duplicate": " as a duplicate"}
    return f"the issue was {snapshot.state}{phrases.get(snapshot.reason or '', '')}"


def was_reopened(before: IssueSnapshot, after: IssueSnapshot) -> bool:
    """GitHub's `reopened` reason also reveals a closing that happened between two polls."""
    missed_closing = after.reason == "reopened" and before.reason != "reopened"
    return after.state is State.OPEN and (before.state is not State.OPEN or missed_closing)
