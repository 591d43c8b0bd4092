"""All that bears on one issue, gathered from three files in the queue's transaction."""

from typing import NamedTuple

from minerd.sqlite.connection import Tx
from minerd.stores.claims import mirrors
from minerd.stores.claims.claims import Issue
from minerd.stores.claims.mirrors import Claimant
from minerd.stores.events import watches
from minerd.stores.events.facts import Facts
from minerd.stores.events.prs import FINISHED, Outcome
from minerd.stores.events.watches import Pr, Source, Watch
from minerd.stores.opening import Stores
from minerd.stores.queue import queue_items
from minerd.stores.queue.followed import Closer, Followed
from minerd.stores.queue.queue_items import Item


class Link(NamedTuple):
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
    """Those of its closing pull requests that are linked, to this issue or another."""
    linkable: list[Closer]
    """Our own that are not, and that nobody has unwatched."""

    @property
    def is_running(self) -> bool:
        return self.item is not None and self.item.status == "in_progress"

    @property
    def has_agent(self) -> bool:
        return self.is_running or self.has_command or bool(self.claimant and self.claimant.bound)

    @property
    def is_busy(self) -> bool:
        return self.has_agent or self.claimant is not None

    def current(self, one: Followed) -> Link | None:
        """The pull request that tells how the work stands: the latest open one, unless another
        has been merged since that was linked; else the one that was closed."""
        links = [link for link in self.links if link.is_open or link.number not in one.past_prs]

        def rank(link: Link) -> tuple[bool, int]:
            merged = link.watch.state == Outcome.MERGED
            at = link.watch.settled_at if merged else link.watch.linked_at
            return merged or link.is_open, at or 0

        return max(reversed(links), key=rank, default=None)


def read(tx: Tx, stores: Stores, issue: Issue, closers: list[Closer]) -> Situation:
    here = [closer for closer in closers if closer.elsewhere is None]

    def of_ledger(ledger: Tx) -> tuple[list[Link], list[Watch | None]]:
        links = watches.linked_to(ledger, issue.repo, issue.number)
        named = watches.as_stored(ledger, [Pr(issue.repo, closer.number) for closer in here])
        return (
            [Link(watch, watches.facts(ledger, watch.pr)) for watch in links],
            [watches.get(ledger, pr) for pr in named],
        )

    links, found = stores.events.peek(of_ledger)
    linked = {watch.number for watch in found if watch and watch.issue_number is not None}
    declined = {watch.number for watch in found if watch and watch.source == Source.DECLINED}
    key = queue_items.key_of(issue)
    return Situation(
        queue_items.find(tx, key),
        stores.claims.peek(lambda ledger: mirrors.claimants(ledger, [issue])).get(issue),
        queue_items.has_command(tx, key),
        links,
        linked,
        [closer for closer in here if closer.is_ours and closer.number not in linked | declined],
    )
