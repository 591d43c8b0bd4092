"""Removing a repository: its rows, the bytes that they leave behind, and its agents' logs."""

from functools import partial
from pathlib import Path
from typing import Any

import anyio

from minerd.host.clock import Clock, timestamp
from minerd.ledger.relay import Relay
from minerd.pulls.service import Pulls
from minerd.settings import Settings
from minerd.sqlite import files
from minerd.sqlite.connection import StoreError
from minerd.sqlite.database import Database
from minerd.stores import purging
from minerd.stores.opening import Stores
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
    folders = [files.nearest_existing(folder) for folder in (path.parent, scratch_folder)]
    one_disk = folders[0].stat().st_dev == folders[1].stat().st_dev
    needed = files.size(path) * (2 if one_disk else 1)
    for folder in folders:
        if (free := files.free_bytes(folder)) < needed:
            return (
                f"{free // _MIB:,} MiB free at {folder}, and rewriting {path.name} takes "
                f"{needed // _MIB + 1:,} MiB"
            )
    return None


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
        self._rewritten_by = 0.0

    def is_rewriting(self) -> bool:
        """Whether a store has a reason to be slow. Past the slowest disk's time, it has not."""
        return self._rewriting.locked() and anyio.current_time() < self._rewritten_by

    async def run(self, repo: str, url: str | None, dry_run: bool) -> Purged:
        counts = []
        with anyio.CancelScope(shield=True):
            await self._relay.try_drain()
            async with self._relay.lock, self._pulls.poller.recording:
                for store in self._stores:
                    purged = await self._delete(store, repo, url, dry_run)
                    counts.append(StorePurged(store.schema.name, purged))
            self._pulls.poller.note_list_changed()
            for store in () if dry_run else self._stores:
                await self._rewrite(store)
        total = sum(count.purged for count in counts)
        return Purged("purged", repo, total, counts, timestamp(self._clock.now()))

    async def _delete(self, store: Database, repo: str, url: str | None, dry_run: bool) -> int:
        if store is self._stores.events and url not in (None, self._settings.github_api_url):
            return 0  # Events carry no host, and count as the daemon's own.
        which: dict[str, Any] = {"table": store.schema.table, "repo": repo, "url": url}
        if dry_run:
            return await store.read(partial(purging.count_rows, **which))
        total, deleted = 0, purging.BATCH
        while deleted == purging.BATCH:
            deleted = await store.write(partial(purging.delete_some, **which))
            total += deleted
        return total

    async def _rewrite(self, store: Database) -> None:
        path = store.path.resolve()
        async with self._rewriting:
            if lack := lack_of_room(path, self._settings.scratch_folder):
                detail = f"the rows are gone, but not their bytes: {lack}"
                raise StoreError("store_error", f"{detail}; free some, and run the purge again")
            seconds = _LEAST_REWRITE_SECONDS + files.size(path) / _SLOWEST_BYTES_PER_SECOND
            self._rewritten_by = anyio.current_time() + seconds
            await store.outside_transaction(purging.scrub)
