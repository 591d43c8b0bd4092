"""What is known of an issue, whether it is wanted, and what holds it. Pure functions only."""

from collections.abc import Collection

import msgspec

from minerd.stores.queue.followed import Closer, Followed, Seen, State, folded_login
from minerd.stores.queue.queue_items import HeldBecause
from minerd.stores.queue.tracks import Track

TAKEN_AWAY: dict[HeldBecause | None, str] = {
    "unlabelled": "the issue has lost its label",
    "assigned": "the issue was assigned away",
}
"""The holds that stop an agent. The others only keep the next one from starting."""


def merged(known: Seen | None, seen: Seen) -> Seen:
    """What is now known. A reply may lag behind an earlier one, and REST tells less."""
    if known is None:
        return seen
    if seen.state in (State.DELETED, State.TRANSFERRED):
        return msgspec.structs.replace(known, state=seen.state, reason=None)
    if 0 < seen.updated_at < known.updated_at:
        return known
    closers = known.closers if seen.closers is None else seen.closers
    return msgspec.structs.replace(seen, closers=closers, me=seen.me or known.me)


def _has_all(seen: Seen, labels: list[str]) -> bool:
    return all(label.lower() in seen.labels for label in labels)


def _is_assigned(seen: Seen, login: str | None) -> bool:
    return login is None or folded_login(login) in seen.assignees


def matches(seen: Seen, track: Track) -> bool:
    fits = _has_all(seen, track.labels) and _is_assigned(seen, track.assignee)
    return track.queues and seen.state is State.OPEN and fits


def is_ours(closer: Closer, linked: Collection[int]) -> bool:
    return closer.is_ours or (closer.elsewhere is None and closer.number in linked)


def held_because(one: Followed, track: Track, linked: Collection[int]) -> HeldBecause | None:
    seen = one.seen
    if seen is None or seen.state is not State.OPEN:
        return None
    if not (_has_all(seen, track.labels) or _has_all(seen, one.matched_labels)):
        return "unlabelled"
    if track.assignee is None or not _is_assigned(seen, track.assignee):
        lost = track.assignee is not None and not _is_assigned(seen, one.matched_assignee)
        if lost or (seen.me and seen.assignees and seen.me not in seen.assignees):
            return "assigned"
    if seen.blockers:
        return "blocked"
    if any(closer.is_open and not is_ours(closer, linked) for closer in seen.closers or ()):
        return "has_pr"
    return None


def why_ended(seen: Seen) -> str:
    said = {"not_planned": " as not planned", "duplicate": " as a duplicate"}
    return f"the issue was {seen.state}{said.get(seen.reason or '', '')}"


def was_reopened(before: Seen, now: Seen) -> bool:
    """GitHub's reason also shows a closing that came and went between two looks."""
    unseen = now.reason == "reopened" and before.reason != "reopened"
    return now.state is State.OPEN and (before.state is not State.OPEN or unseen)
