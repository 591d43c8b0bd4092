"""The SQL between the two files: claims that mirror items, and claims that keep items back."""

from typing import Any, Literal, NamedTuple

import msgspec

from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import get_meta, highest_id, set_meta
from minerd.stores import changes, leases
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Issue
from minerd.stores.leases import Lease
from minerd.stores.names import as_json, field, same_place
from minerd.stores.queue.queue_items import issue_of
from minerd.stores.queue.queue_schema import MIRRORED_COLUMNS

_HIGHEST = "highest mirrored"


class ItemLease(NamedTuple):
    """The latest that the queue says of one owned lease on an issue."""

    issue: Issue
    lease: Lease
    ending: Literal["released", "expired"] | None


def _item_leases(rows: list[Any]) -> dict[int, ItemLease]:
    return {
        lease[0]: ItemLease(issue, Lease._make((*lease, None)), ending)
        for url, repo, identifier, *lease, ending in rows
        if (issue := issue_of(repo, url, identifier))
    }


def changed_leases(queue: Tx, cursor: int | None) -> tuple[dict[int, ItemLease], int, bool]:
    rows, end, whole = changes.after(queue, cursor, f"{MIRRORED_COLUMNS}, ending")
    return _item_leases(rows), end, whole


def every_lease(queue: Tx) -> dict[int, ItemLease]:
    """Those that live, and those whose end is still on the list of changes."""
    ended = f"SELECT {MIRRORED_COLUMNS}, ending FROM minerd_changes WHERE ending IS NOT NULL"
    live = f"SELECT {MIRRORED_COLUMNS}, NULL FROM minerd_leases WHERE owner IS NOT NULL"
    return _item_leases(queue.execute(f"{ended} UNION ALL {live}").fetchall())


def highest_granted(queue: Tx) -> int:
    return highest_id(queue, "minerd_leases")


def highest_mirrored(tx: Tx) -> int | None:
    """None in a file that has just come from format 1, or is new."""
    highest = get_meta(tx, _HIGHEST)
    return None if highest is None else int(highest)


def set_highest_mirrored(tx: Tx, token: int) -> None:
    set_meta(tx, _HIGHEST, token)


def followed(tx: Tx) -> list[tuple[int, int]]:
    """Each mirror's item token and issue number."""
    sql = "SELECT follows, issue_number FROM minerd_leases WHERE follows IS NOT NULL"
    return tx.execute(sql).fetchall()


def begin(tx: Tx, batch: list[ItemLease], only_if_unknown: bool) -> None:
    """Give each lease its claim, and end it again if the lease has ended."""
    wanted = [
        claims.New(each.issue, Lease._make((*each.lease[:-1], each.lease.token)), each.ending)
        for each in batch
    ]
    added = claims.add_new(tx, wanted)
    if over := [c.lease.token for c in added if c and c.lease and c.status != "active"]:
        leases.drop(tx, over)
    for (issue, mirror, ending), made in zip(wanted, added, strict=True):
        if made is None and not only_if_unknown:
            _begin_again(tx, issue, mirror)
        if made is None and ending and mirror.follows:
            claims.end_leased(tx, "follows", [mirror.follows], ending)


def _begin_again(tx: Tx, issue: Issue, mirror: Lease) -> None:
    """The issue has a row. A claim that the owner has already becomes the mirror."""
    old = claims.find(tx, issue)
    if old is None or old.status != "active":
        claims.activate(tx, issue, old, mirror, None)
    elif old.lease is None:  # loopover-miner has claimed it since, as it may any held issue.
        leases.grant(tx, old.url, old.repo, old.number, mirror)
    elif old.lease.owner == mirror.owner:
        leases.rewrite(tx, mirror._replace(token=old.lease.token))


def copy_terms(tx: Tx, item: Lease) -> None:
    tx.execute(
        "UPDATE minerd_leases SET expires_at = ?2, ttl = ?3 "
        "WHERE follows = ?1 AND (expires_at, ttl) IS NOT (?2, ?3)",
        (item.token, item.expires_at, item.ttl),
    )


def changed_claims(tx: Tx, cursor: int | None) -> tuple[dict[Issue, str | None], int, bool]:
    """Each issue whose claim has changed, in lower case, and whom it is now kept for."""
    place = "lower(CAST(repo_full_name AS TEXT)), lower(rtrim(api_base_url, '/'))"
    number = "iif(typeof(issue_number) = 'integer', issue_number, 0)"
    rows, end, whole = changes.after(tx, cursor, f"{place}, {number}, claimant")
    return {Issue(r.removesuffix(".git"), u, n): who for r, u, n, who in rows}, end, whole


def plain_claims(tx: Tx, after: int, limit: int) -> tuple[dict[Issue, str | None], int]:
    """A page of the active claims that are no mirrors, with their owners, and its last id."""
    rows = tx.execute(
        """SELECT id, repo_full_name, api_base_url, issue_number, coalesce(owner, '')
        FROM miner_claims LEFT JOIN minerd_leases USING (repo_full_name, issue_number, api_base_url)
        WHERE status = 'active' AND follows IS NULL AND id > ? ORDER BY id LIMIT ?""",
        (after, limit),
    ).fetchall()
    issues = ((issue_of(repo, url, f"issue:{n}"), owner) for _, repo, url, n, owner in rows)
    return {issue: owner for issue, owner in issues if issue}, rows[-1][0] if rows else 0


class Claimant(NamedTuple):
    """A plain claim, or a command that has lost one and is not yet gone."""

    owner: str | None
    bound: int
    """Whether it lasts as long as a process."""
    supervised: int


_decode_claimants = msgspec.json.Decoder(list[tuple[int, str | None, int, int]]).decode
_GIVEN = same_place(field(0), field(1), "c.") + f" AND c.issue_number = {field(2)}"
_CLAIMANTS = f"""SELECT json_group_array(json_array(key, owner, bound, supervised)) FROM (
    SELECT key, owner, pid IS NOT NULL AS bound, coalesce(supervised, 0) AS supervised
    FROM json_each(?1) CROSS JOIN miner_claims c ON {_GIVEN}
    LEFT JOIN minerd_leases USING (repo_full_name, issue_number, api_base_url)
    WHERE +status = 'active' AND follows IS NULL
    UNION ALL
    SELECT key, NULL, 1, 1 FROM json_each(?1) CROSS JOIN minerd_ended c ON {_GIVEN}
    WHERE NOT given_up)"""


_ANY_TRACE = f"""SELECT {claims.has_row_sql("?1", "?2")} OR EXISTS (SELECT 1 FROM minerd_ended)"""


def claimants(tx: Tx, issues: list[Issue]) -> dict[Issue, Claimant]:
    if len(issues) == 1 and not tx.value(_ANY_TRACE, issues[0].repo, issues[0].number):
        return {}
    found = _decode_claimants(tx.value(_CLAIMANTS, as_json(issues)))
    return {issues[row[0]]: Claimant._make(row[1:]) for row in found}


def reissue(claim_ledger: Tx, queue: Tx, above: int) -> None:
    """Give every lease a new token above `above`, so that no older one is valid again."""
    leases.reissue(claim_ledger, above)
    shift = leases.reissue(queue, above)
    queue.execute("UPDATE minerd_changes SET token = token + ?", (shift,))
    claim_ledger.execute("UPDATE minerd_leases SET follows = follows + ?", (shift,))
    if (highest := highest_mirrored(claim_ledger)) is not None:
        set_highest_mirrored(claim_ledger, highest + shift)
