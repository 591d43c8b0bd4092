"""The leases that this server holds for its agents.

Each lease is bound to this process. Each has an owner of its own, since subagents share a server.
If a lease's token may never have reached its agent, the server releases it, as nobody else could.

Inside an attempt of `minerd work` or `minerctl run`, the attempt's lease counts as ours too.
"""

import os
import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import anyio
from anyio.abc import TaskGroup

from minerctl import MinerdError, paths, refs
from minerctl.cli import operands
from minerctl.cli.views.words import item_name
from minerctl.errors import LeaseLost, NotFound, Unavailable
from minerctl.supervision import processes
from minerctl.wire import Json, credentials
from minerd.mcp.client import DaemonClient

FinishResult = Literal["done", "release", "later", "park"]

_LATER_SECONDS = 60
_CROSSING_SECONDS = 5
"""A cancellation this soon after a grant means that the agent may never have seen the grant."""
_SEARCH_DELAYS = (0, 0.2, 1, 4, 10, 30)
"""The daemon may commit a grant after we have hung up, so we search again after these delays."""


class Item(NamedTuple):
    repo: str
    identifier: str

    @classmethod
    def of(cls, record: Json) -> "Item":
        """Return the item that a claim or an entry is about."""
        identifier = record.get("identifier") or f"issue:{record['issueNumber']}"
        return cls(record["repoFullName"], identifier)

    @classmethod
    def parse(cls, ref: str) -> "Item":
        """Parse a REF, or a repository and an identifier for an item that is not an issue."""
        words = ref.strip().split(maxsplit=1)
        named = operands.item(words, {})
        if words:
            raise ValueError(f"unexpected {refs.quoted(words[0])}; name one issue")
        return cls.of(named)

    @property
    def number(self) -> int | None:
        return refs.number_in(self.identifier, "issue:")

    @property
    def params(self) -> Json:
        return {"repoFullName": self.repo, "identifier": self.identifier}

    def is_named_by(self, record: Json) -> bool:
        return str(Item.of(record)).lower() == str(self).lower()

    def __str__(self) -> str:
        return item_name(self.params)


@dataclass(frozen=True)
class _Lease:
    record: Json
    """The claim or the entry, as it was granted."""
    request: str | None = None
    granted_at: float = 0

    @property
    def is_claim(self) -> bool:
        return "identifier" not in self.record

    @property
    def credentials(self) -> Json:
        return credentials(self.record)


class Leases:
    def __init__(self, daemon: DaemonClient, background: TaskGroup) -> None:
        self._daemon = daemon
        self._background = background
        self._by_token: dict[int, _Lease] = {}
        self.is_in_attempt = False
        """Whether this server runs in an attempt, even one whose lease has ended since."""

    async def attempt(self) -> Json | None:
        """Return the claim or entry of the attempt that this server runs in, while it lasts.

        Some hosts pass none of the attempt's variables on, so its process is looked for too.
        """
        owner, token = paths.setting("MINERD_OWNER"), paths.setting("MINERD_LEASE_TOKEN")
        ancestors = processes.ancestors()
        records = await self._running_items()
        if token and owner:
            records += await self._claims_of(owner)
        for record in records:
            is_named = (record["owner"], str(record["token"])) == (owner, token)
            if is_named or ("identifier" in record and record["pid"] in ancestors):
                self._by_token[record["token"]] = _Lease(record)
                self.is_in_attempt = True
                return record
        return None

    async def acquire(self, request: str, method: str, **params: object) -> Json:
        """Call `claim` or `queue.next` under a new owner."""
        prefix = paths.setting("MINERD_OWNER")
        owner = f"{prefix or 'mcp'}-{secrets.token_hex(4)}"
        try:
            reply = await self._daemon.call(method, params, owner=owner, pid=os.getpid())
        except (Unavailable, anyio.get_cancelled_exc_class()):
            self._background.start_soon(self._give_back, owner)
            raise
        if record := reply.get("claim") or reply.get("entry"):
            self._by_token[record["token"]] = _Lease(record, request, anyio.current_time())
        return reply

    def cancelled(self, request: str) -> None:
        """Release what a cancelled request was granted, since the host drops its answer."""
        earliest = anyio.current_time() - _CROSSING_SECONDS
        for token, lease in list(self._by_token.items()):
            if lease.request == request and lease.granted_at > earliest:
                del self._by_token[token]
                self._background.start_soon(self._give_back, lease.record["owner"])

    async def _give_back(self, owner: str) -> None:
        for delay in _SEARCH_DELAYS:
            await anyio.sleep(delay)
            with suppress(MinerdError):
                if lease := await self._find(owner):
                    return await self._release_without_fault(lease)

    async def _release_without_fault(self, lease: _Lease) -> None:
        if lease.is_claim:
            await self._daemon.call("claim.release", lease.credentials)
        else:
            await self._daemon.call(
                "queue.release", lease.credentials, noFault=True, delaySeconds=0
            )

    async def _find(self, owner: str) -> _Lease | None:
        # A taken item also has a claim. Reading claims first ensures that its item is then found.
        claims = await self._claims_of(owner)
        entries = [entry for entry in await self._running_items() if entry["owner"] == owner]
        return next(map(_Lease, entries + claims), None)

    async def _claims_of(self, owner: str) -> list[Json]:
        return list((await self._daemon.call("claim.list", owner=owner, status="active"))["claims"])

    async def _running_items(self) -> list[Json]:
        entries: list[Json] = []
        page: Json = {"more": True, "cursor": None}
        while page["more"]:
            page = await self._daemon.call("queue.list", status="in_progress", after=page["cursor"])
            entries += page["entries"]
        return entries

    async def finish(
        self, item: Item, token: int, result: FinishResult, note: str | None
    ) -> Json | None:
        """End a lease, and return its item's entry if it has one."""
        if token not in self._by_token:
            await self.attempt()
        lease = self._by_token.get(token)
        # Tokens are easy to guess, so only the ones that this server gave out are accepted.
        if lease is None or not item.is_named_by(lease.record):
            raise LeaseLost("lease_lost", f"this server holds no lease on {item} by token {token}")
        try:
            end = self._finish_claim if lease.is_claim else self._finish_item
            entry = await end(lease, result, note)
        except (LeaseLost, NotFound):
            raise LeaseLost("lease_lost", f"the lease on {item} has been ended") from None
        self._by_token.pop(token, None)
        return entry

    async def _finish_item(
        self, lease: _Lease, result: FinishResult, note: str | None
    ) -> Json | None:
        method = f"queue.{'release' if result == 'later' else result}"
        later = {"noFault": True, "delaySeconds": _LATER_SECONDS} if result == "later" else {}
        reply = await self._daemon.call(method, lease.credentials, note=note, **later)
        entry: Json = reply["entry"]
        return entry

    async def _finish_claim(
        self, lease: _Lease, result: FinishResult, note: str | None
    ) -> Json | None:
        """Release the claim last, so that nobody takes the item before it is done or parked."""
        await self._daemon.call("claim.release", lease.credentials, dryRun=True)
        item = Item.of(lease.record).params
        entry: Json | None = (await self._daemon.call("show", item))["entry"]
        if result == "park":
            if entry is None or entry["status"] == "done":
                await self._daemon.call("queue.add", item)  # Only an item can ask for a person.
            entry = (await self._daemon.call("queue.park", item, note=note))["entry"]
        elif result == "done" and entry is not None and entry["status"] == "queued":
            # An item that has had attempts needs `force`. Our claim proves that nobody holds it.
            entry = (await self._daemon.call("queue.done", item, note=note, force=True))["entry"]
        await self._daemon.call("claim.release", lease.credentials)
        return entry
