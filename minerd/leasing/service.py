"""The parts of leasing, wired together, and their chores."""

from collections.abc import Awaitable, Callable
from functools import partial

import anyio
from anyio.abc import TaskGroup

from minerd.host.clock import Clock
from minerd.leasing import expiry
from minerd.leasing.claims import Claims
from minerd.leasing.expiry import Expiry
from minerd.leasing.pausing import Pausing
from minerd.leasing.queue import Queue
from minerd.leasing.turns import take_turns
from minerd.settings import Settings
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Database
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Issue
from minerd.stores.leases import Credentials
from minerd.stores.opening import Stores
from minerd.stores.queue import queue_items, transitions
from minerd.tasks.background import repeat
from minerd.tasks.wakeup import Wakeup

_MERGED = transitions.Ending("done", "its pull request was merged")
_GATHER_SECONDS = 0.05
"""Changes that come this close together reach the other file in one transaction."""
_GATHERS_AT_LEISURE = 5


class _Nudge:
    """Has a store run a transaction soon, for the sake of what each one begins with."""

    def __init__(self, store: Database, is_pressing: Callable[[], object] = lambda: True) -> None:
        self._store = store
        self._is_pressing = is_pressing
        self._wakeup = Wakeup()
        self._due = False

    def __call__(self) -> None:
        self._due = True
        self._wakeup.fire()

    async def step(self) -> None:
        if not self._due:
            await self._wakeup.next().wait()
        for _ in range(_GATHERS_AT_LEISURE):
            await anyio.sleep(_GATHER_SECONDS)
            if self._is_pressing():
                break
        self._due = False
        try:
            await self._store.touch()
        except Exception:
            self._due = True
            raise


class Leasing:
    def __init__(self, stores: Stores, settings: Settings, clock: Clock) -> None:
        self._stores = stores
        claim_turn, queue_turn = take_turns(stores, settings)
        self._claim_expiry = Expiry.of_claims(stores.claims, clock)
        self.claims = Claims(stores, settings, claim_turn)
        self.queue = Queue(stores, settings, clock, queue_turn, self._claim_expiry)
        self.services: tuple[object, ...] = (self.claims, self.queue, Pausing(stores.queue))
        """What handlers may ask for."""
        self._queue_expiry = Expiry.of_queue(stores.queue, clock, settings.max_failures)
        self._take_back = partial(
            expiry.take_back_abandoned,
            stores.queue,
            self.queue.waiters,
            clock,
            settings.max_failures,
        )
        self._nudge_queue = _Nudge(stores.queue, partial(len, self.queue.waiters))
        self._nudge_claims = _Nudge(stores.claims)
        stores.claims.on_change.append(self._nudge_queue)
        stores.queue.on_foreign_write.append(self._nudge_queue)
        stores.claims.on_foreign_write.append(self._nudge_claims)
        claim_turn.mirror.write_later = self._nudge_claims

    async def recover(self) -> None:
        """Catch up on what happened while no daemon ran."""
        await self._queue_expiry.sweep()
        await self._stores.claims.touch()
        await self._claim_expiry.sweep()
        await self._stores.queue.touch()

    def start(self, tasks: TaskGroup) -> None:
        chores: dict[str, Callable[[], Awaitable[None]]] = {
            "claim expiry": self._claim_expiry.step,
            "queue expiry": self._queue_expiry.step,
            "mirroring items as claims": self._nudge_claims.step,
            "noting claims in the queue": self._nudge_queue.step,
            "taking back abandoned items": self._take_back,
            "lease refresh": partial(expiry.refresh_leased_at, self._stores.queue),
        }
        for subject, step in chores.items():
            tasks.start_soon(repeat, subject, step)

    async def settle_issue(self, issue: Issue) -> None:
        """Finish its item and free its claim, whoever holds them. A command is left to finish."""
        key, force = queue_items.key_of(issue), Credentials(force=True)

        def finish(tx: Tx) -> None:
            item = queue_items.find(tx, key)
            if item is not None and item.status != "done":
                transitions.finish(tx, key, force, _MERGED, stop_command=False)

        def free(tx: Tx) -> None:
            if claims.find_active(tx, issue):
                claims.release(tx, issue, force, stop_command=False)

        await self._stores.queue.write(finish)
        await self._stores.claims.write(free)
