"""What each `minerd work` last said of itself. It lives in the queue's file."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from minerd.host.clock import optional_timestamp, timestamp
from minerd.sqlite.connection import Tx
from minerd.stores.records import Record

State = Literal["working", "resting", "draining", "stopped"]
Cause = Literal["failures", "later", "usage_limit", "login", "budget", "no_pr"]
"""Why a fleet rests."""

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
FORMAT_3 = (
    "ALTER TABLE minerd_fleets ADD COLUMN cause TEXT",
    "ALTER TABLE minerd_fleets ADD COLUMN is_resumed INTEGER NOT NULL DEFAULT 0",
)
FORMAT_4 = "ALTER TABLE minerd_fleets ADD COLUMN action TEXT"


class RunningAgent(Record):
    token: int
    """The token of its item's lease."""
    last_output_at: str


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
    cause: Cause | None
    agents: list[RunningAgent]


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
    cause: Cause | None
    is_resumed: bool = False
    """Whether a person has typed `minerctl resume` since the fleet last reported."""
    action: str | None = None
    """What a person must do to log its agent in, if that is not the usual thing."""

    def serves(self, repo: str | None) -> bool:
        return not (repo and self.repo) or self.repo.lower() == repo.lower()

    def record(self, agents: Iterable[RunningAgent] = ()) -> Fleet:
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
            cause=self.cause,
            agents=list(agents),
        )


def name_in(owner: str) -> str:
    """A fleet names the owner of each of its leases for itself, and adds a number."""
    return owner.rpartition("-")[0]


def listed(tx: Tx) -> list[FleetRow]:
    return list(map(FleetRow._make, tx.execute("SELECT * FROM minerd_fleets")))


def put(tx: Tx, fleet: FleetRow) -> FleetRow:
    """Store a fleet's report, and publish it. A fleet that is already known keeps its `since`."""
    sql = "SELECT since FROM minerd_fleets WHERE name = ? AND process = ?"
    fleet = fleet._replace(since=tx.value(sql, fleet.name, fleet.process) or fleet.since)
    marks = ", ".join("?" * len(fleet))
    tx.execute(f"INSERT OR REPLACE INTO minerd_fleets VALUES ({marks})", fleet)
    tx.publish(fleet)
    return fleet


def resume(tx: Tx, repo: str | None) -> list[FleetRow]:
    """Tell the resting fleets to try at once. One that has spent its budget cannot."""
    return [
        put(tx, fleet._replace(is_resumed=True))
        for fleet in listed(tx)
        if fleet.state == "resting" and fleet.cause != "budget" and fleet.serves(repo)
    ]


def remove(tx: Tx, name: str) -> None:
    tx.execute("DELETE FROM minerd_fleets WHERE name = ?", (name,))
