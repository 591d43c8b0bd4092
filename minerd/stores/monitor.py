"""The external-write monitor: it checks each store once a second for other processes' changes."""

import anyio

from minerd.stores.opening import Stores
from minerd.tasks.background import FailureLog

_INTERVAL_SECONDS = 1


async def watch_stores(stores: Stores) -> None:
    failures = {store: FailureLog(store.schema.name) for store in stores}
    checked = dict.fromkeys(stores)
    while True:
        await anyio.sleep(_INTERVAL_SECONDS)
        for store in stores:
            # Comparing markers first lets an idle store's thread sleep.
            marker = store.change_marker()
            if marker is not None and marker == checked[store]:
                continue
            try:
                await store.check_external_changes()
            except Exception as error:
                failures[store].failed(error)
            else:
                failures[store].succeeded()
                checked[store] = marker
