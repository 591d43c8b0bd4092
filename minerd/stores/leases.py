"""Leases: who holds a claim or a queue item, and until when. Each of the two files has a table.

A lease is written before its row changes and deleted by the row's trigger, so that the trigger
can name the owner, and so that a release by loopover-miner ends the lease too.
"""

from typing import NamedTuple

from minerctl import MinerdError
from minerd.host.clock import optional_timestamp, timestamp
from minerd.host.processes import any_alive
from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import highest_id, skip_ids

COLUMNS = "token, owner, expires_at, ttl, pid, processes, follows"
_GIVEN_UP_KEPT = 2000


def tables(item_column: str, item_type: str, first_token: int) -> tuple[str, ...]:
    """Tokens rise in twos, odd in one store and even in the other, so none passes for another."""
    return (
        f"""CREATE TABLE minerd_leases (
            token INTEGER PRIMARY KEY AUTOINCREMENT,
            api_base_url TEXT NOT NULL,
            repo_full_name TEXT NOT NULL,
            {item_column} {item_type} NOT NULL,
            owner TEXT,
            since INTEGER NOT NULL,
            expires_at INTEGER,
            ttl INTEGER,
            pid INTEGER,
            processes TEXT,
            follows INTEGER,
            overdue INTEGER NOT NULL DEFAULT 0,
            UNIQUE (repo_full_name, {item_column}, api_base_url) ON CONFLICT REPLACE
        )""",
        f"INSERT INTO sqlite_sequence VALUES ('minerd_leases', {first_token - 2})",
        "CREATE TABLE minerd_given_up (id INTEGER PRIMARY KEY, token INTEGER NOT NULL)",
    )


INDEXES = (
    "CREATE INDEX minerd_leases_by_expiry ON minerd_leases (expires_at) "
    "WHERE expires_at IS NOT NULL",
    "CREATE INDEX minerd_leases_by_process ON minerd_leases (processes) "
    "WHERE processes IS NOT NULL",
)


def of_row(row: str, item_column: str) -> str:
    """SQL that matches a side table's key with that of `row`, such as a trigger's NEW."""
    return " AND ".join(
        f"{column} = {row}.{column}" for column in ("repo_full_name", item_column, "api_base_url")
    )


class Terms(NamedTuple):
    """The lease that a caller asks for."""

    owner: str | None = None
    ttl: int | None = None
    pid: int | None = None
    processes: str | None = None

    @property
    def supervised(self) -> bool:
        return self.processes is not None and " " in self.processes


class Lease(NamedTuple):
    token: int
    owner: str | None
    expires_at: int | None
    ttl: int | None
    pid: int | None
    processes: str | None
    follows: int | None
    """For a claim that came with a queue item: the token of that item's lease."""

    @property
    def terms(self) -> Terms:
        return Terms(self.owner, self.ttl, self.pid, self.processes)

    def has_ended(self, now: int) -> bool:
        """True a moment before the expiry chore gets to it."""
        if self.expires_at is not None and self.expires_at <= now:
            return True
        return self.processes is not None and not any_alive(self.processes)


class Proof(NamedTuple):
    """What a caller shows to act on a lease."""

    owner: str | None = None
    token: int | None = None
    force: bool = False


def shown(lease: Lease | None) -> tuple[str | None, int | None, str | None, int | None]:
    """A record's owner, token, expiresAt and pid."""
    if lease is None:
        return None, None, None, None
    return lease.owner, lease.token, optional_timestamp(lease.expires_at), lease.pid


def describe_holder(lease: Lease | None) -> str:
    who = lease.owner if lease and lease.owner is not None else "a caller with no owner"
    if lease is None:
        return f"{who} until it is released"
    if lease.expires_at is None:
        return f"{who} until process {lease.pid} ends"
    return f"{who} until {timestamp(lease.expires_at)}"


def grant(
    tx: Tx,
    url: str,
    repo: str,
    item: int | str,
    terms: Terms,
    default_ttl: int | None,
    follows: int | None = None,
) -> Lease:
    owner, ttl, pid, processes = terms
    if ttl is None and pid is None:
        ttl = default_ttl
    expires_at = None if ttl is None else tx.now + ttl
    cursor = tx.execute(
        "INSERT INTO minerd_leases VALUES ((SELECT seq + 2 FROM sqlite_sequence "
        "WHERE name = 'minerd_leases'), ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
        (url, repo, item, owner, tx.now, expires_at, ttl, pid, processes, follows),
    )
    return Lease(cursor.lastrowid or 0, owner, expires_at, ttl, pid, processes, follows)


def rewrite(tx: Tx, lease: Lease) -> Lease:
    tx.execute(
        "UPDATE minerd_leases SET expires_at = ?3, ttl = ?4, pid = ?5, processes = ?6, "
        "follows = ?7 WHERE token = ?1",
        lease,
    )
    return lease


def renew(tx: Tx, lease: Lease, ttl: int | None) -> Lease:
    ttl = ttl or lease.ttl
    return lease if ttl is None else rewrite(tx, lease._replace(ttl=ttl, expires_at=tx.now + ttl))


def note_given_up(tx: Tx, lease: Lease | None) -> None:
    """Remember that a supervised lease was not taken away, so that its command is left to run."""
    if lease is not None and lease.terms.supervised:
        cursor = tx.execute("INSERT INTO minerd_given_up (token) VALUES (?)", (lease.token,))
        oldest = (cursor.lastrowid or 0) - _GIVEN_UP_KEPT
        tx.execute("DELETE FROM minerd_given_up WHERE id <= ?", (oldest,))


def lost(tx: Tx, proof: Proof, subject: str, state: str) -> MinerdError:
    given_up = tx.value("SELECT 1 FROM minerd_given_up WHERE token = ?", proof.token)
    return MinerdError(
        "lease_lost",
        f"you do not hold {subject}: it is {state}. Stop working on it; ending it for "
        "somebody else takes their --owner or --token, or --force",
        {"givenUp": bool(given_up)},
    )


def is_holder(lease: Lease | None, proof: Proof) -> bool:
    if proof.token is not None:
        return lease is not None and proof.token in (lease.token, lease.follows)
    return proof.owner == (lease.owner if lease else None)


def is_live(tx: Tx, token: int) -> bool:
    return tx.value("SELECT 1 FROM minerd_leases WHERE token = ?", token) is not None


def overdue(tx: Tx) -> list[int]:
    """The tokens whose time is up. Setting the wall clock neither ends nor extends a lease."""
    if tx.clock_jump:
        tx.execute(
            "UPDATE minerd_leases SET expires_at = expires_at + ?1, since = since + ?1",
            (tx.clock_jump,),
        )
    due = tx.execute("SELECT token FROM minerd_leases WHERE expires_at <= ?", (tx.now,))
    return [token for (token,) in due]


def drop(tx: Tx, token: int) -> None:
    tx.execute("DELETE FROM minerd_leases WHERE token = ?", (token,))


def next_expiry(tx: Tx) -> int | None:
    soonest: int | None = tx.value(
        "SELECT min(expires_at) FROM minerd_leases WHERE expires_at IS NOT NULL"
    )
    return soonest


def bound_processes(tx: Tx) -> list[str]:
    rows = tx.execute("SELECT DISTINCT processes FROM minerd_leases WHERE processes IS NOT NULL")
    return [processes for (processes,) in rows]


def tokens_of(tx: Tx, ended: list[str]) -> list[int]:
    sql = "SELECT token FROM minerd_leases WHERE processes = ?"
    return [token for processes in ended for (token,) in tx.execute(sql, (processes,))]


def count(tx: Tx) -> int:
    return int(tx.value("SELECT count(*) FROM minerd_leases"))


def reissue(tx: Tx, above: int) -> int:
    """Give every lease a new token above `above`. Returns what was added to each."""
    highest = highest_id(tx, "minerd_leases")
    lowest = tx.value("SELECT min(token) FROM minerd_leases") or highest
    shift: int = (max(above, highest) - lowest) // 2 * 2 + 2
    tx.execute("UPDATE minerd_leases SET token = token + ?", (shift,))
    tx.execute("DELETE FROM minerd_given_up")
    skip_ids(tx, "minerd_leases", highest + shift)
    return shift
