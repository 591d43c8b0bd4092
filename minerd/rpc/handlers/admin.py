"""`metrics`, `doctor`, `backup`, `purge`, `portfolio.rebuild` and `rpc.discover`."""

from pathlib import Path
from typing import Any, Literal

from minerd.admin.inspection import Finding
from minerd.admin.purge import Purged
from minerd.admin.service import Admin
from minerd.rpc import openrpc
from minerd.rpc.params import InRepo, Params
from minerd.rpc.registry import method
from minerd.stores.records import Record
from minerd.tasks.caller import Caller, run_slow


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


@method("metrics")
async def metrics(admin: Admin, params: MetricsParams) -> Metrics:
    """Metrics, as Prometheus text."""
    from minerd.admin.metrics import render  # Its library is loaded only where it is used.

    return Metrics(await render(admin, params.scope))


@method("doctor")
async def examine(admin: Admin, caller: Caller, params: Params) -> Findings:
    """Check the stores, the disk and the token."""
    return Findings(await run_slow(caller, admin.examine))


@method("backup")
async def back_up(admin: Admin, caller: Caller, params: BackupParams) -> Backup:
    """Copy the four stores, as of one moment, into a folder, and verify the copies."""
    with caller.waiting():
        written = await admin.back_up(Path(params.dir), params.dry_run)
    return Backup(params.dir, [str(path) for path in written])


@method("purge")
async def purge(admin: Admin, caller: Caller, params: PurgeParams) -> Purged:
    """Remove a repository from all four stores, on every host unless one is given."""
    with caller.waiting():
        purged = await admin.purge.run(params.repo_full_name, params.api_base_url, params.dry_run)
    return purged


@method("portfolio.rebuild")
async def rebuild(admin: Admin, params: RebuildParams) -> Rebuilt:
    """Derive the PR portfolio from the ledger again, and the queue's index from the queue."""
    return Rebuilt(await admin.rebuild(params.dry_run))


@method("rpc.discover")
async def discover(params: Params) -> dict[str, Any]:
    """This interface, as an OpenRPC document."""
    return openrpc.document()
