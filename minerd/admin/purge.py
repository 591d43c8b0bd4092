"""Removing a repository: its rows, the bytes that they leave behind, and its agents' logs."""

import shutil
from pathlib import Path

import anyio

from minerd.host import folders
from minerd.host.clock import Clock, timestamp
from minerd.leasing import attempt_logs
from minerd.ledger.relay import Relay
from minerd.pulls.service import Pulls
from minerd.settings import Settings
from minerd.sqlite import files
from minerd.sqlite.connection import StoreError
from minerd.sqlite.database import Database
from minerd.stores import purging
from minerd.stores.opening import Stores
from minerd.stores.purging import Target
from minerd.stores.records import Record

_MIB = 1024 * 1024
_SLOWEST_BYTES_PER_SECOND = _MIB // 4
_LEAST_REWRITE_SECONDS = 60


class StorePurged(Record):
    store: str
    purged: int


class Purged(Record):
    outcome: str
    repo_full_name: str
    total_purged: int
    stores: list[StorePurged]
    purged_at: str


def lack_of_room(path: Path, scratch_folder: Path) -> str | None:
    """Rewriting a store takes its size twice: once as a scratch file, and once in its WAL."""
    places = [folders.nearest_existing(folder) for folder in (path.parent, scratch_folder)]
    one_disk = places[0].stat().st_dev == places[1].stat().st_dev
    needed = files.size(path) * (2 if one_disk else 1)
    for folder in places:
        if (free := folders.free_bytes(folder)) < needed:
            return (
                f"{free // _MIB:,} MiB free at {folder}, and rewriting {path.name} takes "
                f"{needed // _MIB + 1:,} MiB"
            )
    return None


async def _delete(store: Database, target: Target, dry_run: bool) -> int:
    table = store.schema.table
    if dry_run:
        return await store.read(lambda tx: purging.count_rows(tx, table, target))
    total, deleted = 0, purging.BATCH
    while deleted == purging.BATCH:
        deleted = await store.write(lambda tx: purging.delete_some(tx, table, target))
        total += deleted
    return total


def _remove_logs(folder: Path) -> None:
    # A fleet may be deleting old logs there too, so only the outcome counts.
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        raise StoreError(
            "store_error",
            f"the rows are gone, but {folder} could not be removed; remove it, and purge again",
        )


class Purge:
    def __init__(
        self, settings: Settings, stores: Stores, clock: Clock, relay: Relay, pulls: Pulls
    ) -> None:
        self._settings = settings
        self._stores = stores
        self._clock = clock
        self._relay = relay
        self._pulls = pulls
        self._rewriting = anyio.Lock()
        self._rewrite_deadline = 0.0

    def is_rewriting(self) -> bool:
        """Whether a store is being rewritten, and has taken no longer than a slow disk would."""
        return self._rewriting.locked() and anyio.current_time() < self._rewrite_deadline

    async def run(self, repo: str, url: str | None, dry_run: bool) -> Purged:
        target = Target(repo, url, url in (None, self._settings.github_api_url))
        runs, claims, queue, events = stores = self._stores
        with anyio.CancelScope(shield=True):
            # The track goes first, or it would queue its issues again between two batches.
            await queue.write(lambda tx: purging.untrack(tx, target), dry_run)
            await self._relay.try_drain()
            async with self._relay.lock, self._pulls.recorder.lock:
                # The queue goes before the claims that mirror it.
                order = (runs, queue, claims, events)
                counts = {store: await _delete(store, target, dry_run) for store in order}
            if not dry_run:
                if target.includes_own_host:
                    logs = attempt_logs.folder(self._settings.state_dir, repo)
                    await anyio.to_thread.run_sync(_remove_logs, logs)
                for store in stores:
                    await self._rewrite(store)
        purged = [StorePurged(store.schema.name, counts[store]) for store in stores]
        return Purged("purged", repo, sum(counts.values()), purged, timestamp(self._clock.now()))

    async def _rewrite(self, store: Database) -> None:
        path = store.path.resolve()
        async with self._rewriting:
            if lack := lack_of_room(path, self._settings.scratch_folder):
                detail = f"the rows are gone, but not their bytes: {lack}"
                raise StoreError("store_error", f"{detail}; free some, and run the purge again")
            seconds = _LEAST_REWRITE_SECONDS + files.size(path) / _SLOWEST_BYTES_PER_SECOND
            self._rewrite_deadline = anyio.current_time() + seconds
            await store.outside_transaction(purging.scrub)
