"""The memory that all connections share.

A large request is read only while its connection has one of a few slots; the others wait in the
kernel. A reply's size is not known beforehand, so we drop the clients that do not read theirs.
"""

import logging
from collections.abc import Sized
from typing import Protocol

import anyio

from minerd.rpc import limits
from minerd.tasks.wakeup import Wakeup

log = logging.getLogger(__name__)
_CHECK_SECONDS = 0.25
_CHECKS_TO_STALL = 4
"""A stall is counted in checks, not in time, so that a client is not blamed if the daemon stops."""
_FAIR_SHARE_BYTES = limits.BUFFERED_BYTES // limits.CONNECTIONS


class Client(Protocol):
    """What the budget needs of a connection."""

    peer_pid: int
    dropped: bool

    @property
    def waits(self) -> Sized: ...
    def progress(self) -> object: ...
    def has_hung_up(self) -> bool: ...
    def drop(self) -> None: ...


class Budget:
    def __init__(self) -> None:
        self.waits = 0
        """The number of waiting calls on all connections."""
        self._total_bytes = 0
        self._bytes: dict[Client, int] = {}
        """The bytes held for each client. The one that has been idle the longest comes first."""
        self._slots = anyio.Semaphore(limits.LARGE_REQUESTS)
        self._has_slot: set[Client] = set()
        self._wants_slot: set[Client] = set()
        self._slot_wanted = Wakeup()

    def has_slot(self, client: Client) -> bool:
        return client in self._has_slot

    async def acquire_slot(self, client: Client) -> None:
        self._wants_slot.add(client)
        self._slot_wanted.fire()
        try:
            await self._slots.acquire()
        finally:
            self._wants_slot.remove(client)
        self._has_slot.add(client)

    def release_slot(self, client: Client) -> None:
        if client in self._has_slot:
            self._has_slot.remove(client)
            self._slots.release()

    def count(self, client: Client, added_bytes: int) -> None:
        self._total_bytes += added_bytes
        if held := self._bytes.pop(client, 0) + added_bytes:
            self._bytes[client] = held
        if added_bytes > 0 and self._total_bytes > limits.BUFFERED_BYTES:
            self._drop_idlest(active=client)

    def forget(self, client: Client) -> None:
        self.release_slot(client)
        self._total_bytes -= self._bytes.pop(client, 0)

    def _drop_idlest(self, active: Client) -> None:
        # A client that waits for a slot holds little, and a dropped one will soon hold nothing.
        candidates = {
            client: held
            for client, held in self._bytes.items()
            if not client.dropped and client not in self._wants_slot
        }
        excess = sum(candidates.values()) - limits.BUFFERED_BYTES
        if not active.waits:  # One large reply may pass the limit, but many waiting calls may not.
            candidates.pop(active, None)
        for client, held in candidates.items():
            if excess > 0 and held > _FAIR_SHARE_BYTES:
                excess -= held
                _drop(client)

    async def drop_stalled(self) -> None:
        """While clients wait for a slot, drop those that have one and neither send nor read."""
        while True:
            await self._slot_wanted.next().wait()
            history: list[dict[Client, object]] = []
            while self._wants_slot:
                await anyio.sleep(_CHECK_SECONDS)
                latest = {client: client.progress() for client in self._has_slot}
                for client, progress in latest.items():
                    unchanged = sum(earlier.get(client) == progress for earlier in history)
                    if progress and unchanged == _CHECKS_TO_STALL and not client.dropped:
                        _drop(client)
                history = [*history, latest][-_CHECKS_TO_STALL:]


def _drop(client: Client) -> None:
    if not client.has_hung_up():
        log.warning("dropped process %d: it holds room that others need", client.peer_pid)
    client.drop()
