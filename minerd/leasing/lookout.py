"""Looks at each store once a second, for what other processes have done to it."""

import anyio

from minerd.host.clock import Clock
from minerd.leasing.service import Work
from minerd.stores.opening import Stores
from minerd.tasks.chores import Complaints

_INTERVAL_SECONDS = 1


async def keep_looking(stores: Stores, work: Work, clock: Clock) -> None:
    complaints = {store: Complaints(store.schema.name) for store in stores}
    healed_after = 0
    while True:
        await anyio.sleep(_INTERVAL_SECONDS)
        for store in stores:
            try:
                await store.look_around()
                if store is stores.queue:
                    writes = store.foreign_writes
                    if writes != healed_after or work.needs_healing:
                        await work.heal()
                        healed_after = writes
                    await work.wake_for_abandoned(clock.now())
            except Exception as error:
                complaints[store].failed(error)
            else:
                complaints[store].succeeded()
