"""Each branch's rules, read once for all of its pull requests."""

from contextlib import suppress
from weakref import WeakValueDictionary

import anyio
import msgspec

from minerd.github import rules
from minerd.github.client import Session
from minerd.github.line import Priority
from minerd.github.pages import Reader
from minerd.github.rules import Reading
from minerd.sqlite.database import Database
from minerd.stores.events import watches

_TRUSTED_MS = 10 * 60_000


class RuleBook:
    def __init__(self, ledger: Database, poll_interval: float) -> None:
        self._ledger = ledger
        self._doubted_ms = min(poll_interval * 1000, _TRUSTED_MS)
        self._readings: dict[tuple[str, str], Reading] = {}
        self._locks: WeakValueDictionary[object, anyio.Lock] = WeakValueDictionary()

    async def reading(
        self, session: Session, repo: str, repo_url: str, branch: str, doubted: bool
    ) -> Reading:
        """`doubted` says that GitHub changed its mind about a merge for no reason that we saw."""
        key, github = (repo.lower(), branch), session.github
        # A person never waits behind the background, which may be waiting for quota.
        async with self._locks.setdefault((key, session.priority is Priority.PERSON), anyio.Lock()):
            last = self._readings.get(key) or await self._stored(repo, branch)
            now, identity = github.clock.now(), github.last_token.identity
            trusted = self._doubted_ms if doubted else _TRUSTED_MS
            if last is None or last.identity != identity or not 0 <= now - last.at < trusted:
                reader = Reader(session, last.pages if last else {})
                found = await rules.read(reader, repo_url, branch)
                last = Reading(found, now, identity, reader.pages)
                self._readings = {
                    other: one
                    for other, one in self._readings.items()
                    if now - one.at < _TRUSTED_MS
                }
            self._readings[key] = last
            return last

    async def _stored(self, repo: str, branch: str) -> Reading | None:
        text = await self._ledger.read(lambda tx: watches.rules_reading(tx, repo, branch))
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(text or "", type=Reading)
        return None
