"""Mirrors: the claims that show the leases on queue items.

The item's lease holds the issue, and its mirror decides nothing. `catch_up` copies the queue's
changes into the claim ledger, and is safe to repeat after a crash.
"""

from typing import Any, Literal, NamedTuple

from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import get_meta, highest_id, set_meta
from minerd.stores import change_log, leases
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Issue
from minerd.stores.leases import Lease
from minerd.stores.queue.queue_items import issue_of
from minerd.stores.queue.queue_schema import MIRRORED_COLUMNS

_HIGHEST = "highest mirrored"


class ItemLease(NamedTuple):
    """The latest that the queue says of one owned lease on an issue's item."""

    issue: Issue
    lease: Lease
    ending: Literal["released", "expired"] | None


class QueueChanges(NamedTuple):
    leases: dict[int, ItemLease]
    """The leases that have changed, by token."""
    cursor: int
    highest_granted: int | None = None
    """This is set if the change log had a gap, in which case `leases` holds every lease."""


def _item_leases(rows: list[Any]) -> dict[int, ItemLease]:
    return {
        token: ItemLease(issue, Lease(token, *terms), ending)
        for url, repo, identifier, token, *terms, ending in rows
        if (issue := issue_of(repo, url, identifier))
    }


def read_changes(queue: Tx, cursor: int | None) -> QueueChanges:
    changes = change_log.after(queue, cursor, f"{MIRRORED_COLUMNS}, ending")
    if changes.complete:
        return QueueChanges(_item_leases(changes.rows), changes.end)
    ended = f"SELECT {MIRRORED_COLUMNS}, ending FROM minerd_changes WHERE ending IS NOT NULL"
    live = f"SELECT {MIRRORED_COLUMNS}, NULL FROM minerd_leases WHERE owner IS NOT NULL"
    every_lease = _item_leases(queue.execute(f"{ended} UNION ALL {live}").fetchall())
    return QueueChanges(every_lease, changes.end, highest_id(queue, "minerd_leases"))


def highest_mirrored(tx: Tx) -> int | None:
    """The highest item token that has had a mirror. It is None in a new or format 1 file.

    It tells a take whose mirror is yet to be written from one whose owner released the mirror.
    """
    highest = get_meta(tx, _HIGHEST)
    return None if highest is None else int(highest)


def catch_up(tx: Tx, changes: QueueChanges) -> None:
    """Make the mirrors of these leases say what the leases do."""
    if not changes.leases and changes.highest_granted is None:
        return
    stored = highest = highest_mirrored(tx)
    if changes.highest_granted is not None:
        _end_orphans(tx, changes.leases)
        if highest is not None and highest > changes.highest_granted:
            highest = None  # The queue has been replaced by another, or by an older copy.
    mirrored = highest or 0
    old = [item for token, item in changes.leases.items() if token <= mirrored]
    new = [item for token, item in sorted(changes.leases.items()) if token > mirrored]
    for ending in {item.ending for item in old if item.ending}:
        tokens = [item.lease.token for item in old if item.ending == ending]
        claims.end_leased(tx, "follows", tokens, ending)
    for item in old:
        if item.ending is None:
            _copy_terms(tx, item.lease)
    # Leases that have already ended go first, so that events never show too many claims at once.
    for item in sorted(new, key=lambda item: item.ending is None):
        _begin(tx, item, reactivate=highest is not None)
    if (highest := max([mirrored, *changes.leases])) != stored:
        set_meta(tx, _HIGHEST, highest)


def _end_orphans(tx: Tx, every_lease: dict[int, ItemLease]) -> None:
    numbers = {token: item.issue.number for token, item in every_lease.items()}
    sql = "SELECT follows, issue_number FROM minerd_leases WHERE follows IS NOT NULL"
    orphans = [token for token, number in tx.execute(sql) if numbers.get(token) != number]
    claims.end_leased(tx, "follows", orphans, "released")


def _begin(tx: Tx, item: ItemLease, reactivate: bool) -> None:
    """Give a lease its mirror, and end that again if the lease has ended.

    Without `reactivate` an existing row is left alone, since its owner may have released it.
    """
    mirror, old = item.lease.as_mirror(), claims.find(tx, item.issue)
    if old is None or (reactivate and old.status != "active"):
        claim = claims.activate(tx, item.issue, old, mirror, None)
        if item.ending:
            claims.end(tx, claim, item.ending)
        return
    if reactivate and old.lease is None:  # loopover-miner has claimed the issue since the take.
        leases.grant(tx, old.url, old.repo, old.number, mirror)
    elif reactivate and old.lease is not None and old.lease.owner == mirror.owner:
        leases.update(tx, mirror._replace(token=old.lease.token))
    if item.ending:
        claims.end_leased(tx, "follows", [item.lease.token], item.ending)


def _copy_terms(tx: Tx, item: Lease) -> None:
    tx.execute(
        "UPDATE minerd_leases SET expires_at = ?2, ttl = ?3 "
        "WHERE follows = ?1 AND (expires_at, ttl) IS NOT (?2, ?3)",
        (item.token, item.expires_at, item.ttl),
    )


def reissue(claim_ledger: Tx, queue: Tx, above: int) -> None:
    """Give every lease a new token above `above`, so that no older one is valid again."""
    leases.reissue(claim_ledger, above)
    shift = leases.reissue(queue, above)
    queue.execute("UPDATE minerd_changes SET token = token + ?", (shift,))
    claim_ledger.execute("UPDATE minerd_leases SET follows = follows + ?", (shift,))
    if (highest := highest_mirrored(claim_ledger)) is not None:
        set_meta(claim_ledger, _HIGHEST, highest + shift)
