"""Upkeep of a daemon that is serving, wired together."""

from dataclasses import dataclass
from pathlib import Path

import anyio

from minerd.admin import backup, doctor
from minerd.admin.call_metrics import CallMetrics
from minerd.admin.inspection import Finding
from minerd.admin.purge import Purge
from minerd.github.client import GitHub
from minerd.host.clock import Clock
from minerd.leasing.coordinator import Coordinator
from minerd.ledger.relay import Relay
from minerd.pulls import portfolio
from minerd.pulls.service import Pulls
from minerd.settings import Settings
from minerd.stores.events import prs
from minerd.stores.opening import Stores
from minerd.stores.queue import queue_schema
from minerd.tracking.service import Tracking


@dataclass
class Admin:
    settings: Settings
    stores: Stores
    github: GitHub
    clock: Clock
    call_metrics: CallMetrics
    relay: Relay
    coordinator: Coordinator
    pulls: Pulls
    tracking: Tracking

    def __post_init__(self) -> None:
        self.purge = Purge(self.settings, self.stores, self.clock, self.relay, self.pulls)

    async def examine(self) -> list[Finding]:
        findings = await doctor.examine_in_use(self.stores)
        findings += await doctor.examine(self.settings, self.github, live=True)
        findings += await doctor.examine_work(self.tracking, self.stores)
        doctor.raise_on_failure(findings)
        return findings

    async def back_up(self, folder: Path, dry_run: bool) -> list[Path]:
        with anyio.CancelScope(shield=True):
            written = await backup.write(self.stores, self.relay, self.coordinator, folder, dry_run)
        return written

    async def rebuild(self, dry_run: bool) -> int:
        """Derive the queue's index and the PR portfolio again, and return the number of PRs."""
        await self.stores.queue.write(queue_schema.rebuild_index, dry_run)
        await self.stores.events.write(prs.forget, dry_run)
        return len(await portfolio.keys(self.stores))
