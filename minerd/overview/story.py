"""`show`: one item's whole story. Its attempts are derived from its events."""

from pathlib import Path
from typing import Any

import msgspec

from minerctl import refs
from minerd.leasing import attempt_logs
from minerd.ledger.relay import Relay
from minerd.overview.needs import Need, described
from minerd.pulls import portfolio
from minerd.pulls.portfolio import Row
from minerd.settings import Settings
from minerd.sqlite.connection import Tx
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Claim
from minerd.stores.events import events, watches
from minerd.stores.events.events import Event
from minerd.stores.events.watches import Pr
from minerd.stores.opening import Stores
from minerd.stores.queue import launches, needs, queue_items
from minerd.stores.queue.followed import NextMove
from minerd.stores.queue.launches import Details, Usage
from minerd.stores.queue.needs import Subject
from minerd.stores.queue.queue_items import Entry, Key
from minerd.stores.records import Record
from minerd.tracking.service import Tracking

_EVENTS = 200
_ATTEMPT_EVENTS = 2000
_RESULTS = {
    "queue_done": "done",
    "queue_released": "failed",
    "queue_expired": "expired",
    "queue_removed": "stopped",
}
"""The result of an attempt whose last event names none, as in format 1."""
ATTEMPT_EVENT_TYPES = ["queue_taken", *_RESULTS]


class Attempt(Record):
    number: int
    owner: str | None
    started_at: str
    log: str | None
    ended_at: str | None = None
    exit_code: int | None = None
    note: str | None = None
    result: str | None = None
    summary: str | None = None
    workspace: str | None = None
    session_id: str | None = None
    usage: Usage | None = None
    left_behind: str | None = None


class Story(Record):
    identifier: str
    """The issue's, if a linked pull request's number was asked for."""
    entry: Entry | None
    claim: Claim | None
    next_move: NextMove | None
    held_by: tuple[str, ...]
    need: Need | None
    """Its own, or else that of the repository, if its CI or an outage has stopped it."""
    prs: list[Row]
    attempts: list[Attempt]
    workspace: str | None
    resume_command: list[str] | None
    """These two are the latest that an attempt had. The command is to be run in the workspace."""
    events: list[Event]
    more: bool
    """Whether there are older events than these."""


def _typed(payload: dict[str, Any], key: str, kind: type) -> Any:
    """Anybody may append an event, so a field of the wrong type reads as null."""
    return payload.get(key) if type(payload.get(key)) is kind else None


def attempts_in(
    history: list[Event], details: dict[str, Details], state_dir: Path
) -> list[Attempt]:
    found: list[Attempt] = []
    for event in history:
        payload = msgspec.json.decode(event.payload)
        if event.type == "queue_taken":
            # An item that was removed and added again counts its attempts from 1.
            least = found[-1].number + 1 if found else 1
            number = max(_typed(payload, "attempt", int) or 0, least)
            log = attempt_logs.path(state_dir, payload.get("log"))
            owner = _typed(payload, "owner", str)
            reported = details.get(_typed(payload, "log", str), Details())
            found.append(Attempt(number, owner, event.created_at, log, **reported._asdict()))
        elif found and found[-1].result is None:
            attempt = found[-1]
            attempt.ended_at = event.created_at
            attempt.result = _typed(payload, "result", str) or _RESULTS[event.type]
            attempt.exit_code = _typed(payload, "exitCode", int)
            attempt.note = _typed(payload, "note", str)
    return found


class Stories:
    def __init__(
        self, stores: Stores, settings: Settings, relay: Relay, tracking: Tracking
    ) -> None:
        self._stores = stores
        self._state_dir = settings.state_dir
        self._api_url = settings.github_api_url
        self._relay = relay
        self._tracking = tracking

    async def resolve(self, key: Key) -> Key:
        """Take a linked pull request's number for its issue, unless an item has that number."""
        named = queue_items.issue_of(*key)
        item = await self._stores.queue.read(lambda tx: queue_items.find(tx, key))
        if named is None or item is not None:
            return key
        watch = await self._stores.events.read(
            lambda tx: watches.get(tx, *watches.as_stored(tx, [Pr(named.repo, named.number)]))
        )
        if watch and watch.issue_number and watch.url.rstrip("/").lower() == named.url.lower():
            return key._replace(identifier=f"issue:{watch.issue_number}")
        return key

    async def attempts(self, key: Key) -> list[Attempt]:
        await self._relay.try_drain()
        history, _ = await self._stores.events.read(
            lambda tx: events.about(tx, key, [key.identifier], ATTEMPT_EVENT_TYPES, _ATTEMPT_EVENTS)
        )
        details = await self._stores.queue.read(lambda tx: launches.details_by_log(tx, key))
        return attempts_in(history, details, self._state_dir)

    async def story(self, key: Key) -> Story:
        def of_queue(tx: Tx) -> tuple[Entry | None, Need | None]:
            item = queue_items.find(tx, key)
            need = needs.get(tx, item.key if item else key)
            if need is None and standing.is_stopped_by_ci:
                need = needs.get(tx, Subject.ci(key.repo, self._api_url))
            if need is None and item and item.status != "done":
                need = needs.get(tx, Subject.origin(item.key))
            return item and item.record(), need and described(tx, need, self._api_url)

        key = await self.resolve(key)
        standing = await self._tracking.standing(key)
        entry, need = await self._stores.queue.read(of_queue)
        claim, prs = None, []
        if issue := queue_items.issue_of(*key):
            claim = await self._stores.claims.read(lambda tx: claims.find(tx, issue))
            prs = await portfolio.linked(self._stores, issue)
        number = issue.number if issue else refs.number_in(key.identifier, "pr:")
        if number and not prs:  # The number may be a pull request's, as `status` prints it.
            rows = await portfolio.rows_of(self._stores, [Pr(key.repo, number)])
            prs = [row for row in rows if row.watched or row.outcome]
        attempts = await self.attempts(key)
        workspace, command = await self._stores.queue.read(lambda tx: launches.last_place(tx, key))
        subjects = [key.identifier, *(f"pr:{row.pr_number}" for row in prs)]
        latest, more = await self._stores.events.read(
            lambda tx: events.about(tx, key, subjects, None, _EVENTS)
        )
        return Story(
            identifier=key.identifier,
            entry=entry,
            claim=claim.record() if claim else None,
            next_move=standing.next_move,
            held_by=standing.held_by,
            need=need,
            prs=prs,
            attempts=attempts,
            workspace=workspace,
            resume_command=command,
            events=latest,
            more=more,
        )
