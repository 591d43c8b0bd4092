"""Pausing the queue, and waiting for it to drain."""

import anyio

from minerctl import MinerdError
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores.names import Filter
from minerd.stores.queue import lanes, pauses
from minerd.stores.queue.pauses import Pause
from minerd.tasks.caller import Caller

_SETTLE_SECONDS = 0.05


class Pausing:
    def __init__(self, queue: Database) -> None:
        self._queue = queue

    async def pause(
        self,
        repo: str | None,
        length: int | None,
        note: str | None,
        caller: Caller,
        patience: float,
        dry_run: bool,
    ) -> tuple[Pause, int]:
        """The pause, and how many items are still in progress under it."""

        def in_progress(tx: Tx) -> int:
            return lanes.sizes(tx, Filter(repo))[lanes.Kind.RUNNING]

        changed = self._queue.changed.next()
        pause, running = await self._queue.write(
            lambda tx: (pauses.begin(tx, repo, length, note), in_progress(tx)), dry_run
        )
        if dry_run or not (running and patience):
            return pause, running
        with caller.waiting(patience):
            while running:
                await changed.wait()
                await anyio.sleep(_SETTLE_SECONDS)
                changed = self._queue.changed.next()
                running = await self._queue.read(in_progress)
        if running:
            caller.check_present()
            raise MinerdError(
                "wait_timeout",
                f"after {patience:g}s, {running} still in progress; the pause stands, so wait "
                "again, or see who is working with `minerctl status`",
            )
        return pause, 0

    async def resume(self, repo: str | None, dry_run: bool) -> tuple[list[Pause], list[Pause]]:
        """The pauses that this ended, and those that remain."""
        return await self._queue.write(
            lambda tx: (pauses.end(tx, repo), pauses.listed(tx, repo)), dry_run
        )
