"""The checks behind `minerctl doctor` and `minerd check`. Each failure carries its remedy."""

import stat
from pathlib import Path

import anyio

from minerctl import MinerdError
from minerd.admin.inspection import Finding, inspect_store
from minerd.admin.purge import lack_of_room
from minerd.github import health
from minerd.github.client import GitHub
from minerd.host import folders
from minerd.overview.fleets import idle_notices
from minerd.pulls import portfolio
from minerd.settings import Settings
from minerd.sqlite import library
from minerd.stores.opening import SCHEMAS, Stores
from minerd.tracking.service import Tracking

_MIB = 1024 * 1024
_TRACKS_NAMED = 20
_LEAST_FREE_BYTES = 16 * _MIB


async def examine(settings: Settings, github: GitHub, live: bool) -> list[Finding]:
    findings = [_folder(settings.state_dir)]
    for schema in SCHEMAS:
        path = settings.store_paths[schema.name]
        findings += await anyio.to_thread.run_sync(inspect_store, path, schema, live)
    return [
        *findings,
        _disk(settings),
        _sqlite(),
        *(Finding(*observation) for observation in await health.examine(github)),
    ]


async def examine_in_use(stores: Stores) -> list[Finding]:
    """Failures that only the daemon's own connections show, such as a file that has gone."""
    findings = []
    for store in stores:
        try:
            await store.check_external_changes()
            if store is stores.events:
                await portfolio.catch_up(store)
        except MinerdError as error:
            findings.append(Finding(f"{store.schema.name} in use", False, error.detail))
    return findings


async def examine_work(tracking: Tracking, stores: Stores) -> list[Finding]:
    """What keeps issues from being followed, or from being queued at all."""
    try:
        tracks = await tracking.listed()
        notices = tracking.notices() + await stores.queue.read(idle_notices)
    except MinerdError as error:
        return [Finding("tracks", False, error.detail)]
    troubles = [
        Finding(f"track {track.repo_full_name}", True, trouble, warning=True)
        for track in tracks
        if (trouble := track.last_error or "; ".join(track.unknown))
    ]
    # A notice about a track that cannot be read only repeats that track's error.
    failing = {track.repo_full_name for track in tracks if track.last_error}
    news = [notice for notice in notices if failing.isdisjoint(notice.split())]
    warnings = [Finding("work", True, notice, warning=True) for notice in news]
    return troubles[:_TRACKS_NAMED] + warnings[:_TRACKS_NAMED]


def raise_on_failure(findings: list[Finding]) -> None:
    if failed := [f"{finding.name}: {finding.detail}" for finding in findings if not finding.ok]:
        raise MinerdError("doctor_failed", " | ".join(failed), {"checks": findings})


def _folder(folder: Path) -> Finding:
    if not folder.exists():
        return Finding("state folder", True, f"{folder} does not exist; minerd creates it")
    mode = folder.stat().st_mode
    if not stat.S_ISDIR(mode):
        return Finding("state folder", False, f"{folder} is not a folder; move it away")
    if mode & 0o077:
        return Finding("state folder", False, f"other users have access; run `chmod 700 {folder}`")
    return Finding("state folder", True, f"{folder} is private")


def _disk(settings: Settings) -> Finding:
    paths = [path.resolve() for path in settings.store_paths.values()]
    places = map(folders.nearest_existing, (settings.state_dir, *(path.parent for path in paths)))
    free, folder = min((folders.free_bytes(folder), folder) for folder in places)
    detail = f"{free // _MIB:,} MiB free at {folder}"
    if free < _LEAST_FREE_BYTES:
        return Finding("disk space", False, f"{detail}; free some, or writes will fail")
    for path in paths:
        if lack := lack_of_room(path, settings.scratch_folder):
            return Finding("disk space", True, f"{lack}; free some before a purge", warning=True)
    return Finding("disk space", True, detail)


def _sqlite() -> Finding:
    if fault := library.fault():
        return Finding("sqlite", False, fault)
    if not library.has_checkpoint_race():
        return Finding("sqlite", True, library.version())
    detail = (
        f"{library.version()} can, rarely, corrupt a WAL file when a checkpoint races another "
        "program's write. minerd alone is safe; if loopover-miner writes too, keep backups, or "
        "use SQLite 3.51.3 or later in both"
    )
    return Finding("sqlite", True, detail, warning=True)
