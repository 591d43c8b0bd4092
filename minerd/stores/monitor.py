"""Looks at each store once a second, for what other processes have done to it."""

import anyio

from minerd.stores.opening import Stores
from minerd.tasks.background import FailureLog

_INTERVAL_SECONDS = 1


async def keep_looking(stores: Stores) -> None:
    complaints = {store: FailureLog(store.schema.name) for store in stores}
    while True:
        await anyio.sleep(_INTERVAL_SECONDS)
        for store in stores:
            try:
                await store.look_around()
            except Exception as error:
                complaints[store].failed(error)
            else:
                complaints[store].succeeded()
