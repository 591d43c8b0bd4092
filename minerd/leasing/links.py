"""The open pull request that a supervised command is told about."""

from contextlib import suppress

from minerd.sqlite.connection import StoreError
from minerd.sqlite.database import Database
from minerd.stores.claims.claims import Issue
from minerd.stores.events import watches

Link = tuple[int | None, str | None]
"""A number and a branch."""
NO_LINK = (None, None)


async def for_command(ledger: Database, issue: Issue | None) -> Link:
    if issue is not None:
        with suppress(StoreError):  # The lease has been granted, and its holder must hear of it.
            link = await ledger.read(lambda tx: watches.open_link(tx, issue.repo, issue.number))
            return link or NO_LINK
    return NO_LINK
