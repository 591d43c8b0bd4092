"""Marking the queued items whose issues are claimed, so that a take need not step over them.

A mark only saves work. A take asks the claim ledger itself before it hands out any issue.
Everything here runs in the queue's transaction, and peeks at the claim ledger.
"""

from functools import partial

from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Claimant, Issue
from minerd.stores.queue import pending
from minerd.stores.queue.queue_items import Item

BATCH = 500


def claimant_of(claim_ledger: Database, item: Item) -> Claimant | None:
    if (issue := item.issue) is None:
        return None
    return claim_ledger.peek(lambda tx: claims.claimants(tx, [issue])).get(issue)


def refresh(tx: Tx, claim_ledger: Database, items: list[Item]) -> None:
    """Look these items up in the claim ledger, and correct their marks."""
    if issues := [issue for item in items if (issue := item.issue)]:
        claimants = claim_ledger.peek(partial(claims.claimants, issues=issues))
        pending.mark_claimed(tx, items, claimants)


def refresh_issues(tx: Tx, claim_ledger: Database, issues: list[Issue]) -> None:
    if issues:
        refresh(tx, claim_ledger, pending.queued_for(tx, issues))


def catch_up(tx: Tx, claim_ledger: Database, cursor: int | None) -> int:
    """Clear the marks of the claims that have ended since this cursor, and return the new one."""
    ended = claim_ledger.peek(partial(claims.ended_since, cursor=cursor))
    if ended.complete:
        refresh_issues(tx, claim_ledger, ended.rows)
    else:
        after = 0
        while items := pending.marked_claimed(tx, after, BATCH):
            refresh(tx, claim_ledger, items)
            after = items[-1].pending_id or 0
    return ended.end
