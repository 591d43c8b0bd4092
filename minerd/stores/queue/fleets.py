"""What each `minerd work` last said of itself. It lives in the queue's file."""

from typing import Literal, NamedTuple

from minerd.host.clock import optional_timestamp, timestamp
from minerd.sqlite.connection import Tx
from minerd.stores.records import Record

State = Literal["working", "resting", "draining", "stopped"]

# `only_repo` is not called repo_full_name, since a purge must not hide a fleet that still runs.
TABLE = """CREATE TABLE minerd_fleets (
    name TEXT PRIMARY KEY,
    pid INTEGER NOT NULL,
    process TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    only_repo TEXT,
    state TEXT NOT NULL,
    since INTEGER NOT NULL,
    resting_since INTEGER,
    next_try_at INTEGER,
    detail TEXT
) WITHOUT ROWID"""


class Fleet(Record):
    name: str
    pid: int
    jobs: int
    repo_full_name: str | None
    state: State
    since: str
    resting_since: str | None
    next_try_at: str | None
    detail: str | None


class FleetRow(NamedTuple):
    name: str
    pid: int
    process: str
    jobs: int
    repo: str | None
    state: State
    since: int
    resting_since: int | None
    next_try_at: int | None
    detail: str | None

    def record(self) -> Fleet:
        return Fleet(
            name=self.name,
            pid=self.pid,
            jobs=self.jobs,
            repo_full_name=self.repo,
            state=self.state,
            since=timestamp(self.since),
            resting_since=optional_timestamp(self.resting_since),
            next_try_at=optional_timestamp(self.next_try_at),
            detail=self.detail,
        )


def listed(tx: Tx) -> list[FleetRow]:
    return list(map(FleetRow._make, tx.execute("SELECT * FROM minerd_fleets")))


def put(tx: Tx, fleet: FleetRow) -> FleetRow:
    """Store a fleet's report, and publish it. A fleet that is already known keeps its `since`."""
    sql = "SELECT since FROM minerd_fleets WHERE name = ? AND process = ?"
    fleet = fleet._replace(since=tx.value(sql, fleet.name, fleet.process) or fleet.since)
    tx.execute("INSERT OR REPLACE INTO minerd_fleets VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", fleet)
    tx.publish(fleet)
    return fleet


def remove(tx: Tx, name: str) -> None:
    tx.execute("DELETE FROM minerd_fleets WHERE name = ?", (name,))
