"""The open pull request that a supervised command is told about."""

from contextlib import suppress
from typing import NamedTuple

from minerd.sqlite.connection import StoreError
from minerd.sqlite.database import Database
from minerd.stores.claims.claims import Issue
from minerd.stores.events import watches
from minerd.stores.leases import LeaseRequest


class Link(NamedTuple):
    pr_number: int | None = None
    branch: str | None = None
    head_repo: str | None = None


async def for_command(events: Database, issue: Issue | None, request: LeaseRequest) -> Link:
    if issue is not None and request.supervised:
        # The lease has been granted, so its holder must get a reply even if this read fails.
        with suppress(StoreError):
            if link := await events.read(
                lambda tx: watches.open_link(tx, issue.repo, issue.number)
            ):
                return Link(*link)
    return Link()
