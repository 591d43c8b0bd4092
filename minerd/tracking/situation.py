"""Everything about one issue, read from three stores during a transaction on the queue."""

from typing import NamedTuple

from minerd.sqlite.connection import Tx
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Claimant, Issue
from minerd.stores.events import watches
from minerd.stores.events.facts import Facts
from minerd.stores.events.prs import FINISHED, Outcome
from minerd.stores.events.watches import Pr, Source, Watch
from minerd.stores.opening import Stores
from minerd.stores.queue import queue_items
from minerd.stores.queue.followed import ClosingPull, Followed
from minerd.stores.queue.queue_items import Item


class Link(NamedTuple):
    """A pull request that is linked to the issue, with the facts from its last poll."""

    watch: Watch
    facts: Facts | None

    @property
    def number(self) -> int:
        return self.watch.number

    @property
    def is_open(self) -> bool:
        return self.watch.state not in FINISHED

    def was_polled_since(self, at: int) -> bool:
        return self.facts is not None and self.facts.began_at >= at


class Situation(NamedTuple):
    item: Item | None
    claimant: Claimant | None
    has_command: bool
    """Whether a command whose lease has ended may still be running."""
    links: list[Link]
    linked: set[int]
    """The numbers of its closing pull requests that are linked, to this issue or another."""
    linkable: list[ClosingPull]
    """Our own closing pull requests that are not linked, and that nobody has unwatched."""

    @property
    def is_running(self) -> bool:
        return self.item is not None and self.item.status == "in_progress"

    @property
    def has_agent(self) -> bool:
        return self.is_running or self.has_command or bool(self.claimant and self.claimant.bound)

    @property
    def is_busy(self) -> bool:
        return self.has_agent or self.claimant is not None

    def current(self, record: Followed) -> Link | None:
        """Return the pull request that shows the state of the work.

        That is the open one linked last, unless another has been merged since it was linked. If
        none is open or merged, it is the last closed one.
        """
        links = [link for link in self.links if link.is_open or link.number not in record.past_prs]

        def rank(link: Link) -> tuple[bool, int]:
            merged = link.watch.state == Outcome.MERGED
            at = link.watch.settled_at if merged else link.watch.linked_at
            return merged or link.is_open, at or 0

        return max(reversed(links), key=rank, default=None)


def read_situation(tx: Tx, stores: Stores, issue: Issue, closers: list[ClosingPull]) -> Situation:
    here = [closer for closer in closers if closer.elsewhere is None]

    def read_watches(events: Tx) -> tuple[list[Link], list[Watch | None]]:
        links = watches.linked_to(events, issue.repo, issue.number)
        named = watches.as_stored(events, [Pr(issue.repo, closer.number) for closer in here])
        return (
            [Link(watch, watches.facts(events, watch.pr)) for watch in links],
            [watches.get(events, pr) for pr in named],
        )

    links, closer_watches = stores.events.peek(read_watches)
    linked = {watch.number for watch in closer_watches if watch and watch.issue_number is not None}
    declined = {
        watch.number for watch in closer_watches if watch and watch.source == Source.DECLINED
    }
    key = queue_items.key_of(issue)
    return Situation(
        queue_items.find(tx, key),
        stores.claims.peek(lambda claim_ledger: claims.claimants(claim_ledger, [issue])).get(issue),
        queue_items.has_command(tx, key),
        links,
        linked,
        [closer for closer in here if closer.is_ours and closer.number not in linked | declined],
    )
