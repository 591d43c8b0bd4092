"""The fleets that have made themselves known, for as long as their processes live."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from minerctl import MinerdError
from minerd.host import processes
from minerd.host.clock import Clock, timestamp
from minerd.leasing import attempt_logs
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores import names
from minerd.stores.queue import fleets, launches, needs, pending, tracks
from minerd.stores.queue.fleets import Fleet, FleetRow, RunningAgent
from minerd.tasks.caller import Caller
from minerd.tasks.wakeup import Wakeup, wait_at_most

LONG_REST_MS = 3_600_000
_CHECK_SECONDS = 5
_MOST_FLEETS = 256
_BUDGET_ACTION = "wait, or start the fleet again with a larger budget"


def _is_gone(fleet: FleetRow) -> bool:
    return fleet.state == "stopped" or not processes.any_alive(fleet.process)


def _has_rested_long(fleet: FleetRow, now: int) -> bool:
    return fleet.resting_since is not None and now - fleet.resting_since >= LONG_REST_MS


def _keeps_work_waiting(tx: Tx, fleet: FleetRow) -> bool:
    """Whether the fleet has spent its budget, while there is work that it would take."""
    repo = fleet.repo and names.folded(fleet.repo)
    return fleet.cause == "budget" and bool(pending.groups_with_work(tx, repo, None))


def _subject(fleet: FleetRow) -> needs.Subject:
    return needs.Subject.fleet(fleet.name)


def _reconcile(tx: Tx) -> None:
    """Forget the fleets that have gone, and raise or clear the needs of those that rest."""
    for fleet in fleets.listed(tx):
        if gone := _is_gone(fleet):
            fleets.remove(tx, fleet.name)
        reason = f": {fleet.detail}" if fleet.detail else ""
        if not gone and fleet.cause == "login":
            detail = fleet.detail or "the agent cannot log in"
            needs.put(
                tx, _subject(fleet), needs.Kind.AGENT_UNAVAILABLE, detail, action=fleet.action
            )
        elif not gone and _keeps_work_waiting(tx, fleet):
            detail = f"work is waiting, and the fleet's budget is spent{reason}"
            needs.put(tx, _subject(fleet), needs.Kind.FLEET_RESTING, detail, action=_BUDGET_ACTION)
        elif not gone and _has_rested_long(fleet, tx.now):
            detail = f"the fleet has been resting for over an hour{reason}"
            action = _BUDGET_ACTION if fleet.cause == "budget" else None
            needs.put(tx, _subject(fleet), needs.Kind.FLEET_RESTING, detail, action=action)
        else:
            needs.drop(tx, _subject(fleet), needs.Kind.FLEET_RESTING, needs.Kind.AGENT_UNAVAILABLE)


def idle_notices(tx: Tx) -> list[str]:
    """Say so if a fleet is running, and nothing can ever give it work."""
    if all(map(_is_gone, fleets.listed(tx))) or tracks.listed(tx):
        return []
    if pending.sizes(tx, names.Filter()).total():
        return []
    return [
        "nothing is tracked and the queue is empty, so the fleet has no work; "
        "see `minerctl track REPO --label LABEL` or `minerctl queue add`"
    ]


class Fleets:
    def __init__(self, queue: Database, clock: Clock, state_dir: Path) -> None:
        self._queue = queue
        self._logs = attempt_logs.root(state_dir)
        self._clock = clock
        self._reported = Wakeup()
        queue.subscribe(FleetRow, lambda _: self._reported.fire())

    async def report(self, fleet: FleetRow, dry_run: bool) -> Fleet:
        def store(tx: Tx) -> Fleet:
            stored = fleets.put(tx, fleet)
            _reconcile(tx)
            if len(fleets.listed(tx)) > _MOST_FLEETS:
                detail = f"fleets are limited to {_MOST_FLEETS}; stop one, or give one more --jobs"
                raise MinerdError("limit_exceeded", detail)
            return stored.record()

        return await self._queue.write(store, dry_run)

    async def until_resumed(self, name: str, caller: Caller, timeout: float) -> bool:
        """Whether a person has told this fleet to try at once, or does within the timeout."""
        with caller.waiting(timeout):
            while True:
                reported = self._reported.next()
                if await self._is_resumed(name):
                    return True
                await reported.wait()
        caller.check_present()
        return await self._is_resumed(name)

    async def _is_resumed(self, name: str) -> bool:
        known = await self._queue.read(fleets.listed)
        return any(fleet.name == name and fleet.is_resumed for fleet in known)

    def alive(self, tx: Tx, repo: str | None) -> list[Fleet]:
        agents = list(self._running_agents(tx))
        return [
            fleet.record(agent for name, agent in agents if name == fleet.name)
            for fleet in fleets.listed(tx)
            if fleet.serves(repo) and not _is_gone(fleet)
        ]

    def _running_agents(self, tx: Tx) -> Iterator[tuple[str, RunningAgent]]:
        """Each running agent, with its fleet's name. Its log's time says when it last printed."""
        for token, owner, log in launches.running(tx):
            with suppress(OSError):
                printed_at = timestamp(os.stat(self._logs / log).st_mtime_ns // 1_000_000)
                yield fleets.name_in(owner), RunningAgent(token, printed_at)

    async def step(self) -> None:
        """Notice a fleet that has died, whose rest has grown long, or for which work waits."""
        reported = self._reported.next()
        known = await self._queue.read(fleets.listed)
        now = self._clock.now()
        if any(_is_gone(f) or _has_rested_long(f, now) or f.cause == "budget" for f in known):
            await self._queue.write(_reconcile)
        await wait_at_most(reported, _CHECK_SECONDS if known else None)
