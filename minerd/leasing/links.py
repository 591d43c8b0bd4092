"""The open pull request that a supervised command is told about."""

from contextlib import suppress

from minerd.sqlite.connection import StoreError
from minerd.sqlite.database import Database
from minerd.stores.claims.claims import Issue
from minerd.stores.events import watches
from minerd.stores.events.watches import OpenLink
from minerd.stores.leases import LeaseRequest
from minerd.stores.queue import followed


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
