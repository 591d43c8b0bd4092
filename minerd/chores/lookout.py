"""Looks at each store once a second, for what other processes have done to it."""

import anyio

from minerd.chores import Complaints
from minerd.stores.opening import Stores
from minerd.work import Work

_INTERVAL_SECONDS = 1


async def keep_looking(stores: Stores, work: Work) -> None:
    complaints = {store: Complaints(store.schema.name) for store in stores}
    while True:
        await anyio.sleep(_INTERVAL_SECONDS)
        for store in stores:
            try:
                written = await store.look_around()
                if store is stores.queue and (written or work.needs_healing):
                    await work.heal()
            except Exception as error:
                complaints[store].failed(error)
            else:
                complaints[store].succeeded()
