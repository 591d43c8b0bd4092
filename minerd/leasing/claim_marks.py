"""Marking the queued items whose issues are claimed, so that a take need not step over them.

A mark only saves work. A take asks the claim ledger itself before it hands out any issue.
Everything here runs in the queue's transaction, and peeks at the claim ledger.
"""

from functools import partial

from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Claimant, Issue
from minerd.stores.names import Filter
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


def clear_ended(tx: Tx, claim_ledger: Database, cursor: int | None) -> int:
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


def mark_new(tx: Tx, claim_ledger: Database, after: int) -> int:
    """Mark the items of the claims whose id is above `after`, once there is a batch of them.

    A take would find them too, but its savepoint would keep every changed page in memory.
    Return the id to go on from.
    """
    last = claim_ledger.peek(claims.last_id)
    if last - after < BATCH:
        return min(after, last)
    if pending.sizes(tx, Filter())[pending.State.READY_ISSUE]:
        while new := claim_ledger.peek(partial(claims.plain_after, after=after, limit=BATCH)):
            refresh_issues(tx, claim_ledger, list(new.values()))
            after = max(new)
    return last
