"""Leases: who holds a claim or a queue item, and until when. Each of the two files has a table.

A lease is written before its row changes and deleted by the row's trigger, so that the trigger
can name the owner, and so that a release by loopover-miner ends the lease too. A supervised lease
is remembered after its end, in `minerd_ended`, for as long as one of its processes lives.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from minerctl import MinerdError
from minerd.host.clock import optional_timestamp, timestamp
from minerd.host.processes import any_alive
from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import highest_id, skip_ids
from minerd.stores.names import as_json, field

COLUMNS = "token, owner, since, expires_at, ttl, pid, processes, supervised, follows"
AMONG = "IN (SELECT value FROM json_each(?))"
_TIMED = "expires_at IS NOT NULL AND follows IS NULL"
_BOUND = "processes IS NOT NULL AND follows IS NULL"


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


def attachments(item_column: str) -> tuple[str, ...]:
    return (
        f"CREATE INDEX minerd_leases_by_expiry ON minerd_leases (expires_at) WHERE {_TIMED}",
        f"CREATE INDEX minerd_leases_by_process ON minerd_leases (processes) WHERE {_BOUND}",
        f"CREATE INDEX minerd_ended_by_item ON minerd_ended (repo_full_name, {item_column})",
        f"""CREATE TRIGGER minerd_lease_remembered AFTER DELETE ON minerd_leases
            WHEN OLD.supervised AND OLD.follows IS NULL BEGIN
                INSERT INTO minerd_ended SELECT OLD.token, OLD.api_base_url, OLD.repo_full_name,
                    OLD.{item_column}, OLD.processes, 0
                WHERE NOT EXISTS (SELECT 1 FROM minerd_ended WHERE token = OLD.token);
            END""",
    )


def of_row(row: str, item_column: str) -> str:
    """SQL that matches a side table's key with that of `row`, such as a trigger's NEW."""
    return " AND ".join(
        f"{column} = {row}.{column}" for column in ("repo_full_name", item_column, "api_base_url")
    )


class LeaseRequest(NamedTuple):
    """The lease that a caller asks for."""

    owner: str | None = None
    ttl: int | None = None
    pid: int | None = None
    processes: str | None = None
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
    follows: int | None
    """For a claim that mirrors a queue item: the token of that item's lease."""

    def has_ended(self, now: int) -> bool:
        """True a moment before the expiry chore gets to it."""
        if self.expires_at is not None and self.expires_at <= now:
            return True
        return self.processes is not None and not any_alive(self.processes)


class Credentials(NamedTuple):
    """What a caller shows to act on a lease."""

    owner: str | None = None
    token: int | None = None
    force: bool = False


def from_columns(columns: Sequence[Any]) -> Lease | None:
    return None if columns[0] is None else Lease._make(columns)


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


def offer(now: int, terms: LeaseRequest, default_ttl: int | None) -> Lease:
    """The lease that these terms give. It has no token until it is granted."""
    owner, ttl, pid, processes, supervised = terms
    if ttl is None and pid is None:
        ttl = default_ttl
    expires_at = None if ttl is None else now + ttl
    return Lease(0, owner, now, expires_at, ttl, pid, processes, supervised, None)


def grant(tx: Tx, url: str, repo: str, item: int | str, offered: Lease) -> Lease:
    cursor = tx.execute(
        "INSERT INTO minerd_leases VALUES ((SELECT seq + 2 FROM sqlite_sequence "
        "WHERE name = 'minerd_leases'), ?1, ?2, ?3, ?5, ?6, ?7, ?8, ?9, ?10, ?12, 0, ?11)",
        (url, repo, item, *offered),
    )
    return Lease._make((cursor.lastrowid, *offered[1:]))


_GRANTED = f"{COLUMNS}) SELECT {', '.join(map(field, range(12)))} FROM json_each(?)"


def grant_all(
    tx: Tx, item_column: str, rows: Sequence[tuple[str, str, int | str, Lease]]
) -> list[Lease]:
    """As `grant` for each URL, repository, item and offer."""
    last = tx.value("SELECT seq FROM sqlite_sequence WHERE name = 'minerd_leases'")
    granted = [Lease(last + 2 * n, *row[3][1:]) for n, row in enumerate(rows, 1)]
    tx.execute(
        f"INSERT INTO minerd_leases (api_base_url, repo_full_name, {item_column}, {_GRANTED}",
        (as_json([row[:3] + lease for row, lease in zip(rows, granted, strict=True)]),),
    )
    return granted


def rewrite(tx: Tx, lease: Lease) -> Lease:
    tx.execute(
        "UPDATE minerd_leases SET expires_at = ?4, ttl = ?5, pid = ?6, processes = ?7, "
        "supervised = ?8, follows = ?9 WHERE token = ?1",
        lease,
    )
    return lease


def renew(tx: Tx, lease: Lease, ttl: int | None) -> Lease:
    ttl = ttl or lease.ttl
    return lease if ttl is None else rewrite(tx, lease._replace(ttl=ttl, expires_at=tx.now + ttl))


def note_ended(
    tx: Tx, url: str, repo: str, item: int | str, lease: Lease | None, given_up: bool
) -> None:
    """A command whose lease was given up is left to run. Otherwise its item waits for it to go."""
    if lease is not None and lease.supervised and lease.follows is None:
        row = (lease.token, url, repo, item, lease.processes, given_up)
        tx.execute("INSERT OR REPLACE INTO minerd_ended VALUES (?, ?, ?, ?, ?, ?)", row)


def forget_ended(tx: Tx, gone: list[str]) -> None:
    tx.execute(f"DELETE FROM minerd_ended WHERE processes {AMONG}", (as_json(gone),))


def lost(tx: Tx, proof: Credentials, subject: str, state: str) -> MinerdError:
    given_up = tx.value("SELECT given_up FROM minerd_ended WHERE token = ?", proof.token)
    return MinerdError(
        "lease_lost",
        f"you do not hold {subject}: it is {state}. Stop working on it; ending it for "
        "somebody else takes their --owner or --token, or --force",
        {"givenUp": bool(given_up)},
    )


def is_holder(lease: Lease | None, proof: Credentials) -> bool:
    if proof.token is not None:
        return lease is not None and proof.token in (lease.token, lease.follows)
    return proof.owner == (lease.owner if lease else None)


def follow_clock(tx: Tx) -> None:
    """Setting the wall clock neither ends nor extends a lease."""
    sql = "UPDATE minerd_leases SET expires_at = expires_at + ?1, since = since + ?1"
    tx.execute(sql, (tx.clock_jump,))


NEXT_EXPIRY = f"SELECT min(expires_at) FROM minerd_leases WHERE {_TIMED}"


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


def tokens_of(tx: Tx, gone: list[str], limit: int) -> list[int]:
    sql = f"SELECT token FROM minerd_leases WHERE {_BOUND} AND processes {AMONG} LIMIT ?"
    return [token for (token,) in tx.execute(sql, (as_json(gone), limit)).fetchall()]


def drop(tx: Tx, tokens: list[int]) -> None:
    tx.execute(f"DELETE FROM minerd_leases WHERE token {AMONG}", (as_json(tokens),))


def count(tx: Tx) -> int:
    return int(tx.value("SELECT count(*) FROM minerd_leases"))


def reissue(tx: Tx, above: int) -> int:
    """Give every lease a new token above `above`. Gives what was added to each."""
    highest = highest_id(tx, "minerd_leases")
    lowest = tx.value("SELECT min(token) FROM minerd_leases") or highest
    shift: int = (max(above, highest) - lowest) // 2 * 2 + 2
    tx.execute("UPDATE minerd_leases SET token = token + ?", (shift,))
    tx.execute("DELETE FROM minerd_ended WHERE given_up")
    skip_ids(tx, "minerd_leases", highest + shift)
    return shift
