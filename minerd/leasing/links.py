"""What the queue needs to know of the pull requests that are linked to its issues."""

from contextlib import suppress

from minerd.endings import EndCause
from minerd.sqlite.connection import StoreError, Tx
from minerd.sqlite.database import Database
from minerd.stores.claims.claims import Issue
from minerd.stores.events import watches
from minerd.stores.events.watches import OpenLink
from minerd.stores.leases import LeaseRequest
from minerd.stores.queue import followed, launches, needs, queue_items, tracks
from minerd.stores.queue.needs import Kind
from minerd.stores.queue.queue_items import Key


async def for_command(
    queue: Database, events: Database, issue: Issue | None, request: LeaseRequest
) -> OpenLink:
    """The pull request that the issue's round is about, or else its latest, as in the brief."""
    if issue is None or not request.supervised:
        return OpenLink()
    # The lease has been granted, so its holder must get a reply even if a read fails.
    with suppress(StoreError):
        links = await events.read(lambda tx: watches.open_links(tx, issue.repo, issue.number))
        if len(links) > 1:
            record = await queue.read(lambda tx: followed.get(tx, issue.repo, issue.number))
            wanted = record and record.round and record.round.pr_number
            links.sort(key=lambda link: link.pr_number == wanted)
        if links:
            return links[-1]
    return OpenLink()


def _untracked_issue(tx: Tx, key: Key) -> Issue | None:
    """The item's issue, unless tracking sees to its needs."""
    issue = queue_items.issue_of(*key)
    return None if issue and tracks.on_host(tx, issue.repo, key.folded().url) else issue


def _has_open_pr(events: Database, issue: Issue) -> bool:
    with suppress(StoreError):  # A failing event ledger stops no attempt from ending.
        return bool(events.peek(lambda tx: watches.open_links(tx, issue.repo, issue.number)))
    return False


def raise_no_pr(tx: Tx, events: Database, key: Key, token: int) -> None:
    """Ask for a person if this launch has left an untracked issue done, with no pull request."""
    launch = launches.latest(tx, key)
    if launch is None or launch.token != token:
        return
    if (launch.result, launch.cause) != ("done", EndCause.NO_PR):
        return
    item, issue = queue_items.find(tx, key), _untracked_issue(tx, key)
    if item and item.status == "done" and issue and not _has_open_pr(events, issue):
        detail = "its attempt finished with no pull request"
        if left_behind := launches.last_left_behind(tx, key):
            detail += f", and left {left_behind}"
        if summary := launches.last_summary(tx, key):
            detail += f"; the agent said: {summary}"
        needs.put(tx, item.key, Kind.NO_PR, detail)


def answered_no_pr(tx: Tx, events: Database) -> list[needs.Subject]:
    """The untracked issues that have a `no_pr` need, and by now a pull request."""
    return [
        need.subject
        for need in needs.of_kind(tx, Kind.NO_PR)
        if (issue := _untracked_issue(tx, Key(*need.subject))) and _has_open_pr(events, issue)
    ]
