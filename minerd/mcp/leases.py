"""The leases that this server holds for its agents.

Each is bound to this process and has an owner of its own, since subagents share a server. One
whose token may never have reached its agent is given back, as nobody else could end it.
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
from minerd.mcp.link import Json, Link

Ending = Literal["done", "release", "later", "park"]

_LATER_SECONDS = 60
_CROSSING_SECONDS = 5
"""A cancellation this soon after a grant may have crossed it. A later one is of a grant in use."""
_SEARCH_PAUSES = (0, 0.2, 1, 4, 10, 30)
"""A grant that was decided before we hung up may commit after we look, so we look again."""


class Item(NamedTuple):
    repo: str
    identifier: str

    @classmethod
    def of(cls, record: Json) -> "Item":
        """From a claim or an entry."""
        identifier = record.get("identifier") or f"issue:{record['issueNumber']}"
        return cls(record["repoFullName"], identifier)

    @classmethod
    def parse(cls, ref: str) -> "Item":
        """A REF, or for an item that is no issue, its repository and identifier."""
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

    def __str__(self) -> str:
        return item_name(self.params)


@dataclass(frozen=True)
class _Hold:
    record: Json
    """The claim or the entry, as it was granted."""
    request: str | None = None
    granted_at: float = 0

    @property
    def is_claim(self) -> bool:
        return "identifier" not in self.record

    @property
    def proof(self) -> Json:
        keys = ("repoFullName", "apiBaseUrl", "issueNumber", "identifier", "token")
        return {key: self.record.get(key) for key in keys}


class Holds:
    def __init__(self, link: Link, background: TaskGroup) -> None:
        self._link = link
        self._background = background
        self._held: dict[int, _Hold] = {}

    async def acquire(self, request: str, method: str, **params: object) -> Json:
        """Call `claim` or `queue.next` under a new owner."""
        prefix = paths.variable("MINERD_OWNER")
        owner = f"{prefix[1] if prefix else 'mcp'}-{secrets.token_hex(4)}"
        try:
            reply = await self._link.call(method, params, owner=owner, pid=os.getpid())
        except (Unavailable, anyio.get_cancelled_exc_class()):
            self._background.start_soon(self._give_back, owner)
            raise
        if record := reply.get("claim") or reply.get("entry"):
            self._held[record["token"]] = _Hold(record, request, anyio.current_time())
        return reply

    def cancelled(self, request: str) -> None:
        """The host has given up on a request, and drops its answer if that is on its way."""
        earliest = anyio.current_time() - _CROSSING_SECONDS
        for token, hold in list(self._held.items()):
            if hold.request == request and hold.granted_at > earliest:
                del self._held[token]
                self._background.start_soon(self._give_back, hold.record["owner"])

    async def _give_back(self, owner: str) -> None:
        for pause in _SEARCH_PAUSES:
            await anyio.sleep(pause)
            with suppress(MinerdError):
                if hold := await self._find(owner):
                    return await self._release_unharmed(hold)

    async def _release_unharmed(self, hold: _Hold) -> None:
        if hold.is_claim:
            await self._link.call("claim.release", hold.proof)
        else:
            await self._link.call("queue.release", hold.proof, noFault=True, delaySeconds=0)

    async def _find(self, owner: str) -> _Hold | None:
        # Claims are read first: an item's own claim must not be taken for all that there is.
        claims = (await self._link.call("claim.list", owner=owner, status="active"))["claims"]
        page: Json = {"more": True, "cursor": None}
        while page["more"]:
            page = await self._link.call("queue.list", status="in_progress", after=page["cursor"])
            for entry in page["entries"]:
                if entry["owner"] == owner:
                    return _Hold(entry)
        return _Hold(claims[0]) if claims else None

    async def finish(self, item: Item, token: int, result: Ending, note: str | None) -> Json | None:
        """End a lease, and return its item's entry if it has one."""
        hold = self._held.get(token)
        # Tokens are easily guessed, and passing on another process's would be force.
        if hold is None or str(Item.of(hold.record)).lower() != str(item).lower():
            raise LeaseLost("lease_lost", f"this server holds no lease on {item} by token {token}")
        try:
            end = self._finish_claim if hold.is_claim else self._finish_item
            entry = await end(hold, result, note)
        except (LeaseLost, NotFound):
            raise LeaseLost("lease_lost", f"the lease on {item} has been ended") from None
        self._held.pop(token, None)
        return entry

    async def _finish_item(self, hold: _Hold, result: Ending, note: str | None) -> Json | None:
        method = f"queue.{'release' if result == 'later' else result}"
        later = {"noFault": True, "delaySeconds": _LATER_SECONDS} if result == "later" else {}
        entry: Json = (await self._link.call(method, hold.proof, note=note, **later))["entry"]
        return entry

    async def _finish_claim(self, hold: _Hold, result: Ending, note: str | None) -> Json | None:
        """The claim goes last, so that nobody takes the item before it is done or parked."""
        await self._link.call("claim.release", hold.proof, dryRun=True)
        item = Item.of(hold.record).params
        entry: Json | None = (await self._link.call("show", item))["entry"]
        if result == "park":
            if entry is None or entry["status"] == "done":
                await self._link.call("queue.add", item)  # Only an item can ask for a person.
            entry = (await self._link.call("queue.park", item, note=note))["entry"]
        elif result == "done" and entry is not None and entry["status"] == "queued":
            # An item that was tried before takes force. Our claim shows that nobody holds it.
            entry = (await self._link.call("queue.done", item, note=note, force=True))["entry"]
        await self._link.call("claim.release", hold.proof)
        return entry
