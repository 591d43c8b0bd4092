"""Leases: who holds a claim or a queue item, and until when. Each of the two files has a table.

A lease is written before its row changes, and deleted by the row's trigger. That way the trigger
can name the owner in its event, and a release by loopover-miner ends the lease too.

A supervised lease is remembered in `minerd_ended` for as long as one of its processes outlives it.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from minerctl import MinerdError
from minerd.host.clock import optional_timestamp, timestamp
from minerd.host.processes import any_alive
from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import highest_id, skip_ids
from minerd.stores.names import AMONG, as_json

COLUMNS = "token, owner, since, expires_at, ttl, pid, processes, supervised, follows"
_TIMED = "expires_at IS NOT NULL AND follows IS NULL"
_BOUND = "processes IS NOT NULL AND follows IS NULL"
NEXT_EXPIRY = f"SELECT min(expires_at) FROM minerd_leases WHERE {_TIMED}"


def format_1(item_column: str, item_type: str, first_token: int) -> tuple[str, ...]:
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


def format_2(item_column: str, item_type: str) -> tuple[str, ...]:
    return (
        "ALTER TABLE minerd_leases ADD COLUMN supervised INTEGER NOT NULL DEFAULT 0",
        "UPDATE minerd_leases SET supervised = 1 WHERE processes LIKE '% %'",
        f"""CREATE TABLE minerd_ended (
            token INTEGER PRIMARY KEY,
            api_base_url TEXT,
            repo_full_name TEXT COLLATE NOCASE,
            {item_column} {item_type},
            processes TEXT,
            given_up INTEGER NOT NULL
        )""",
        "INSERT INTO minerd_ended (token, given_up) SELECT DISTINCT token, 1 FROM minerd_given_up",
        "DROP TABLE minerd_given_up",
    )


FORMAT_3 = (
    "ALTER TABLE minerd_ended ADD COLUMN blocks_item INTEGER NOT NULL DEFAULT 1",
    "UPDATE minerd_ended SET blocks_item = NOT given_up",
)


def attachments(item_column: str) -> tuple[str, ...]:
    return (
        f"CREATE INDEX minerd_leases_by_expiry ON minerd_leases (expires_at) WHERE {_TIMED}",
        f"CREATE INDEX minerd_leases_by_process ON minerd_leases (processes) WHERE {_BOUND}",
        f"CREATE INDEX minerd_ended_by_item ON minerd_ended (repo_full_name, {item_column})",
        # Unless `record_end` has said otherwise, a lease that ends has been taken away.
        f"""CREATE TRIGGER minerd_lease_remembered AFTER DELETE ON minerd_leases
            WHEN OLD.supervised AND OLD.follows IS NULL BEGIN
                INSERT INTO minerd_ended SELECT OLD.token, OLD.api_base_url, OLD.repo_full_name,
                    OLD.{item_column}, OLD.processes, 0, 1
                WHERE NOT EXISTS (SELECT 1 FROM minerd_ended WHERE token = OLD.token);
            END""",
    )


class LeaseRequest(NamedTuple):
    """The lease that a caller asks for."""

    owner: str | None = None
    ttl: int | None = None
    pid: int | None = None
    processes: str | None = None
    """The identities of `pid` and of its supervisor, as `minerd.host.processes` writes them."""
    supervised: bool = False
    """Whether a supervisor stands by, to stop the command if the lease is taken away."""


class Lease(NamedTuple):
    token: int
    owner: str | None
    since: int
    expires_at: int | None
    ttl: int | None
    pid: int | None
    processes: str | None
    supervised: bool
    item_token: int | None = None
    """For a mirror, the token of the item's lease. Its column is `follows`."""

    def has_ended(self, now: int) -> bool:
        """Whether its time is up or its processes have gone, even if it is still in the table."""
        if self.expires_at is not None and self.expires_at <= now:
            return True
        return self.processes is not None and not any_alive(self.processes)

    def as_mirror(self) -> "Lease":
        """The lease of the claim that mirrors this item's lease."""
        return self._replace(item_token=self.token)


class Credentials(NamedTuple):
    """What a caller shows in order to renew or end a lease."""

    owner: str | None = None
    token: int | None = None
    force: bool = False


class EndedBy(Enum):
    """Who ended a supervised lease, which decides what happens while its command runs on."""

    HOLDER = auto()
    """The command may run on, and the item is free at once."""
    MERGE = auto()
    """The command may run on, and the item is not served again until it has gone."""
    FORCE = auto()
    """The supervisor stops the command, and the item is not served again until it has gone."""

    @classmethod
    def caller(cls, credentials: Credentials) -> "EndedBy":
        return cls.FORCE if credentials.force else cls.HOLDER


class Holder(NamedTuple):
    """The fields of a lease that replies show."""

    owner: str | None = None
    token: int | None = None
    expires_at: str | None = None
    pid: int | None = None


def from_columns(columns: Sequence[Any]) -> Lease | None:
    """The lease in a row's `COLUMNS`, which are all null if an outer join found none."""
    return None if columns[0] is None else Lease._make(columns)


def holder(lease: Lease | None) -> Holder:
    if lease is None:
        return Holder()
    return Holder(lease.owner, lease.token, optional_timestamp(lease.expires_at), lease.pid)


def describe_holder(lease: Lease | None) -> str:
    who = lease.owner if lease and lease.owner is not None else "a caller with no owner"
    if lease is None:
        return f"{who} until it is released"
    if lease.expires_at is None:
        return f"{who} until process {lease.pid} ends"
    return f"{who} until {timestamp(lease.expires_at)}"


def offer(now: int, request: LeaseRequest, default_ttl: int | None) -> Lease:
    """The lease that this request would get. Its token is 0 until it is granted."""
    owner, ttl, pid, processes, supervised = request
    if ttl is None and pid is None:
        ttl = default_ttl
    expires_at = None if ttl is None else now + ttl
    return Lease(0, owner, now, expires_at, ttl, pid, processes, supervised)


def grant(tx: Tx, url: str, repo: str, item: int | str, offered: Lease) -> Lease:
    item_column = "issue_number" if isinstance(item, int) else "identifier"
    _, *terms = offered
    cursor = tx.execute(
        f"""INSERT INTO minerd_leases (api_base_url, repo_full_name, {item_column}, {COLUMNS})
        VALUES (?, ?, ?, (SELECT seq + 2 FROM sqlite_sequence WHERE name = 'minerd_leases'),
            ?, ?, ?, ?, ?, ?, ?, ?)""",
        (url, repo, item, *terms),
    )
    return Lease._make((cursor.lastrowid, *terms))


def update(tx: Tx, lease: Lease) -> Lease:
    """Store new terms for the lease that has this token."""
    tx.execute(
        """UPDATE minerd_leases SET expires_at = :expires_at, ttl = :ttl, pid = :pid,
        processes = :processes, supervised = :supervised, follows = :item_token
        WHERE token = :token""",
        lease._asdict(),
    )
    return lease


def renew(tx: Tx, lease: Lease, ttl: int | None) -> Lease:
    ttl = ttl or lease.ttl
    return lease if ttl is None else update(tx, lease._replace(ttl=ttl, expires_at=tx.now + ttl))


def record_end(
    tx: Tx, url: str, repo: str, item: int | str, lease: Lease | None, by: EndedBy
) -> None:
    """Remember who is about to end this lease, if it is supervised."""
    if lease is not None and lease.supervised and lease.item_token is None:
        given_up, blocks_item = by is not EndedBy.FORCE, by is not EndedBy.HOLDER
        row = (lease.token, url, repo, item, lease.processes, given_up, blocks_item)
        tx.execute("INSERT OR REPLACE INTO minerd_ended VALUES (?, ?, ?, ?, ?, ?, ?)", row)


def forget_ended(tx: Tx, dead_processes: list[str]) -> None:
    tx.execute(f"DELETE FROM minerd_ended WHERE processes {AMONG}", (as_json(dead_processes),))


def lost(tx: Tx, credentials: Credentials, subject: str, state: str) -> MinerdError:
    given_up = tx.value("SELECT given_up FROM minerd_ended WHERE token = ?", credentials.token)
    return MinerdError(
        "lease_lost",
        f"you do not hold {subject}: it is {state}. Stop working on it; ending it for "
        "somebody else takes their --owner or --token, or --force",
        {"givenUp": bool(given_up)},
    )


def is_holder(lease: Lease | None, credentials: Credentials) -> bool:
    if credentials.token is not None:
        return lease is not None and credentials.token in (lease.token, lease.item_token)
    return credentials.owner == (lease.owner if lease else None)


def follow_clock_jump(tx: Tx) -> None:
    """Move every lease with the wall clock, so that setting it neither ends nor extends one."""
    sql = "UPDATE minerd_leases SET expires_at = expires_at + ?1, since = since + ?1"
    tx.execute(sql, (tx.clock_jump,))


def next_expiry(tx: Tx) -> int | None:
    soonest: int | None = tx.value(NEXT_EXPIRY)
    return soonest


def overdue(tx: Tx) -> list[int]:
    sql = f"SELECT token FROM minerd_leases WHERE {_TIMED} AND expires_at <= ?"
    return [token for (token,) in tx.execute(sql, (tx.now,))]


def bound_processes(tx: Tx) -> list[str]:
    """The processes whose end would free something."""
    joined = tx.value(
        f"""SELECT group_concat(processes) FROM (
            SELECT DISTINCT processes FROM minerd_leases WHERE {_BOUND}
            UNION SELECT processes FROM minerd_ended)"""
    )
    return str(joined).split(",") if joined else []


def tokens_of(tx: Tx, processes: list[str], limit: int) -> list[int]:
    sql = f"SELECT token FROM minerd_leases WHERE {_BOUND} AND processes {AMONG} LIMIT ?"
    return [token for (token,) in tx.execute(sql, (as_json(processes), limit)).fetchall()]


def live(tx: Tx, tokens: list[int]) -> set[int]:
    sql = f"SELECT token FROM minerd_leases WHERE token {AMONG}"
    return {token for (token,) in tx.execute(sql, (as_json(tokens),))}


def delete(tx: Tx, tokens: list[int]) -> None:
    tx.execute(f"DELETE FROM minerd_leases WHERE token {AMONG}", (as_json(tokens),))


def count(tx: Tx) -> int:
    return int(tx.value("SELECT count(*) FROM minerd_leases"))


def reissue(tx: Tx, above: int) -> int:
    """Give every lease a new token above `above`, and return the amount added to each."""
    highest = highest_id(tx, "minerd_leases")
    lowest = tx.value("SELECT min(token) FROM minerd_leases") or highest
    shift: int = (max(above, highest) - lowest) // 2 * 2 + 2
    tx.execute("UPDATE minerd_leases SET token = token + ?", (shift,))
    tx.execute("DELETE FROM minerd_ended WHERE given_up")
    skip_ids(tx, "minerd_leases", highest + shift)
    return shift
