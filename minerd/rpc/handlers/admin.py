"""`metrics`, `doctor`, `backup`, `purge`, `portfolio.rebuild` and `rpc.discover`."""

from functools import partial
from pathlib import Path
from typing import Any, Literal

import anyio

from minerctl import MinerdError
from minerd.admin import backup, doctor
from minerd.admin.inspection import Finding
from minerd.app import App
from minerd.host.clock import timestamp
from minerd.pulls import portfolio
from minerd.rpc import openrpc
from minerd.rpc.params import InRepo, Params
from minerd.rpc.registry import method
from minerd.stores import prs, purging
from minerd.stores.records import Record
from minerd.tasks.caller import Caller, unhurried


class MetricsParams(Params, kw_only=True):
    scope: Literal["queue", "ledger"] | None = None


class BackupParams(Params, kw_only=True):
    dir: str
    dry_run: bool = False

    def __post_init__(self) -> None:
        if not self.dir.startswith("/") or "\0" in self.dir:
            raise ValueError("dir: give an absolute path, since the daemon runs in another folder")


class PurgeParams(InRepo, kw_only=True):
    dry_run: bool = False


class RebuildParams(Params, kw_only=True):
    dry_run: bool = False


class Rebuilt(Record):
    pr_count: int


class Metrics(Record):
    text: str


class Findings(Record):
    checks: list[Finding]


class Backup(Record):
    dir: str
    files: list[str]


class StorePurged(Record):
    store: str
    purged: int


class Purged(Record):
    outcome: str
    repo_full_name: str
    total_purged: int
    stores: list[StorePurged]
    purged_at: str


@method("metrics")
async def metrics(core: App, caller: Caller, params: MetricsParams) -> Metrics:
    """Metrics, as Prometheus text."""
    from minerd.admin.metrics import render  # Its library is loaded only where it is used.

    await core.relay.try_drain()
    return Metrics(await render(core, params.scope))


@method("doctor")
async def examine(core: App, caller: Caller, params: Params) -> Findings:
    """Check the stores, the disk and the token."""

    async def findings() -> list[Finding]:
        in_use = []
        for store in core.stores:
            try:
                await store.look_around()
                if store is core.stores.events:
                    await portfolio.catch_up(store)
            except MinerdError as error:
                in_use.append(Finding(f"{store.schema.name} in use", False, error.detail))
        return in_use + await doctor.examine(core.settings, core.github, live=True)

    checks = await unhurried(caller, findings)
    doctor.raise_on_failure(checks)
    return Findings(checks)


@method("backup")
async def back_up(core: App, caller: Caller, params: BackupParams) -> Backup:
    """Copy the four stores, as of one moment, into a folder, and verify the copies."""
    with caller.waiting(), anyio.CancelScope(shield=True):
        written = await backup.write(core.stores, core.relay, Path(params.dir), params.dry_run)
    return Backup(params.dir, [str(path) for path in written])


@method("purge")
async def purge(core: App, caller: Caller, params: PurgeParams) -> Purged:
    """Remove a repository from all four stores, on every host unless one is given."""
    repo, url, counts = params.repo_full_name, params.api_base_url, []
    with caller.waiting(), anyio.CancelScope(shield=True):
        await core.relay.try_drain()
        async with core.relay.lock, core.pulls.poller.recording:
            for store in core.stores:
                which: dict[str, Any] = {"table": store.schema.table, "repo": repo, "url": url}
                if store is core.stores.events and url not in (None, core.settings.github_api_url):
                    purged = 0  # Events carry no host, and count as the daemon's own.
                elif params.dry_run:
                    purged = await store.read(partial(purging.count_rows, **which))
                else:
                    purged = await store.write(partial(purging.delete_rows, **which))
                counts.append(StorePurged(store.schema.name, purged))
        core.pulls.poller.note_list_changed()
        for store in () if params.dry_run else core.stores:
            await store.outside_transaction(purging.scrub)
    total = sum(count.purged for count in counts)
    return Purged("purged", repo, total, counts, timestamp(core.clock.now()))


@method("portfolio.rebuild")
async def rebuild(core: App, caller: Caller, params: RebuildParams) -> Rebuilt:
    """Derive the PR portfolio from the ledger again."""
    await core.stores.events.write(prs.forget, params.dry_run)
    return Rebuilt(len(await portfolio.rows(core.stores)))


@method("rpc.discover")
async def discover(core: App, caller: Caller, params: Params) -> dict[str, Any]:
    """This interface, as an OpenRPC document."""
    return openrpc.document()
