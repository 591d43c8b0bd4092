"""`ping`, `status`, `show` and `fleet.report`."""

import os

from minerctl import __version__
from minerd.host import processes
from minerd.host.clock import Clock
from minerd.overview.fleets import Fleets
from minerd.overview.status import Overview, Status
from minerd.overview.story import Stories, Story
from minerd.rpc.params import AnyRepo, Limit, Name, Number, OnItem, Params, Seconds, plain_name
from minerd.rpc.registry import method
from minerd.settings import Settings
from minerd.stores.queue import fleets
from minerd.stores.records import Record
from minerd.tasks.caller import Caller

PROTOCOL = 1


class StatusParams(AnyRepo, kw_only=True):
    rows: bool = True
    limit: Limit | None = None
    after: Name | None = None


class ReportParams(AnyRepo, kw_only=True):
    name: Name
    pid: Number
    pid_namespace: Name | None = None
    jobs: Number = 1
    state: fleets.State = "working"
    resting_seconds: Seconds | None = None
    next_try_seconds: Seconds | None = None
    detail: Name | None = None
    cause: fleets.Cause | None = None
    action: Name | None = None
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.name = plain_name("name", self.name)

    def fleet(self, caller: Caller, now: int) -> fleets.FleetRow:
        resting, due = self.state == "resting", self.next_try_seconds
        return fleets.FleetRow(
            name=self.name,
            pid=self.pid,
            process=processes.bind([self.pid], caller.pid, self.pid_namespace),
            jobs=self.jobs,
            repo=self.repo_full_name,
            state=self.state,
            since=now,
            resting_since=now - round((self.resting_seconds or 0) * 1000) if resting else None,
            next_try_at=now + round(due * 1000) if resting and due is not None else None,
            detail=self.detail,
            cause=self.cause if resting else None,
            action=self.action,
        )


class FleetWaitParams(Params, kw_only=True):
    name: Name
    wait_seconds: Seconds = 0


class Pong(Record):
    version: str
    protocol: int
    pid: int


class OneFleet(Record):
    fleet: fleets.Fleet


class FleetWait(Record):
    resumed: bool


@method("ping")
async def ping(params: Params) -> Pong:
    """The daemon's version and process id."""
    return Pong(__version__, PROTOCOL, os.getpid())


@method("status")
async def status(overview: Overview, params: StatusParams) -> Status:
    """What needs a person, the first of the live claims and queued items, and the pull requests."""
    return await overview.status(params.filter(), params.rows, params.after, params.limit)


@method("show")
async def show(stories: Stories, settings: Settings, params: OnItem) -> Story:
    """One item's entry, claim, pull requests, attempts and events."""
    return await stories.story(params.key(settings))


@method("fleet.report")
async def report(fleets: Fleets, clock: Clock, caller: Caller, params: ReportParams) -> OneFleet:
    """Say what a fleet is doing, for `status`."""
    return OneFleet(await fleets.report(params.fleet(caller, clock.now()), params.dry_run))


@method("fleet.wait")
async def wait(fleets: Fleets, caller: Caller, params: FleetWaitParams) -> FleetWait:
    """Wait until `queue.resume` tells a resting fleet to try at once."""
    return FleetWait(await fleets.until_resumed(params.name, caller, params.wait_seconds))
