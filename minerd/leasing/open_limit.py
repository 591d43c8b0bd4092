"""`track --max-open`: the limit on our pull requests in a repository, open or on their way."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from minerd.sqlite.connection import StoreError, Tx
from minerd.sqlite.database import Database
from minerd.stores import names
from minerd.stores.events import prs, watches
from minerd.stores.queue import launches, pending, queue_items, tracks
from minerd.stores.queue.pending import State
from minerd.stores.queue.tracks import Track


class Reached(NamedTuple):
    """A repository that is at its limit."""

    open_count: int
    coming_count: int
    """How many first attempts are running, or have a commit that awaits publishing."""
    exempt: set[str]
    """The identifiers of the issues that add nothing to the count, and so may go on."""


def reached(tx: Tx, events: Database, track: Track) -> Reached | None:
    if track.max_open is None:
        return None
    repo, links = names.folded(track.repo), []
    with suppress(StoreError):  # A failing event ledger stops no work.
        links = [
            f"issue:{watch.issue_number}"
            for watch in events.peek(watches.wanted)
            if watch.issue_number
            and watch.state not in prs.FINISHED
            and repo in (watch.repo.lower(), (watch.current_name or "").lower())
        ]
    running = queue_items.running(tx, names.Filter(track.repo, track.url))
    ready = launches.awaiting_publishing(tx, repo)
    coming = {item.identifier for item in running if item.issue}
    coming.update(key.identifier for key in ready if key.url == track.url.lower())
    coming.difference_update(links)
    if len(links) + len(coming) < track.max_open:
        return None
    return Reached(len(links), len(coming), coming.union(links))


def notices(tx: Tx, events: Database, repo: str | None) -> Iterator[str]:
    """Name each repository whose limit keeps a queued issue waiting."""
    for track in tracks.listed(tx):
        name = names.folded(track.repo)
        if (repo and names.folded(repo) != name) or not (limit := reached(tx, events, track)):
            continue
        firsts = (
            item
            for group in pending.groups_with_work(tx, name, track.url)
            if group.state is State.READY_ISSUE
            for item in pending.items_of(tx, group, len(limit.exempt) + 1)
        )
        if any(item.identifier not in limit.exempt for item in firsts):
            yield (
                f"{track.repo} is at --max-open {track.max_open} ({limit.open_count} open, "
                f"{limit.coming_count} on the way), so new issues wait; follow-ups go on"
            )
