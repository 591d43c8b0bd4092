"""Runs a step for each issue about which there is news, and does what the step leaves to do."""

from functools import partial
from itertools import islice
from typing import NamedTuple

import anyio

from minerctl.refs import MAX_NUMBER
from minerd.host.clock import Clock
from minerd.pulls.recorder import PollRecorded
from minerd.pulls.service import Pulls
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Changed, Database
from minerd.sqlite.writer import run_alone
from minerd.stores import names
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Issue
from minerd.stores.events import watches
from minerd.stores.events.watches import ListChanged, Pr
from minerd.stores.leases import Credentials
from minerd.stores.queue import followed, tracks
from minerd.stores.queue.followed import Seen
from minerd.stores.queue.tracks import Track
from minerd.tasks.background import FailureLog
from minerd.tasks.wakeup import Wakeup, wait_at_most
from minerd.tracking import holds
from minerd.tracking.step import Context, Sequel, Step

_AT_ONCE = 50
"""Steps in one write. Claims and takes go on between two of those."""
_GATHER_SECONDS = 0.05
_LONGEST_LAG_SECONDS = 5
_LONGEST_SLEEP_SECONDS = 600


class Ref(NamedTuple):
    """An issue. Its repository is folded."""

    repo: str
    number: int


def _ref(repo: str, number: int) -> Ref:
    return Ref(names.folded(repo), number)


def _issues_of(watch: watches.Watch) -> set[Ref]:
    """After a rename, the linked issue may be tracked under either name."""
    repos = filter(None, (watch.repo, watch.current_name))
    return {_ref(repo, watch.issue_number) for repo in repos if watch.issue_number}


class Follower:
    def __init__(self, context: Context, pulls: Pulls, api_url: str, clock: Clock) -> None:
        self._context = context
        self._stores = stores = context.stores
        self._pulls = pulls
        self._api_url = api_url
        self._clock = clock
        self.tracks: dict[str, Track] = {}
        """Those on our GitHub, by folded name."""
        self._adopted: dict[str, Track] = {}
        self.looked_at: dict[Ref, int] = {}
        self.to_look_at: set[Ref] = set()
        self.wants_look = Wakeup()
        self._stirred: dict[Ref, None] = {}
        self._timers: dict[Ref, int] = {}
        self._claimed: set[Ref] = set()
        self._links: dict[Pr, set[Ref]] = {}
        self._relinked: set[Pr] = set()
        self._unread = {stores.queue}
        """The files that have changed since they were read."""
        self._woken = Wakeup()
        self._failure_log = FailureLog("following an issue")
        for store in (stores.queue, stores.claims):
            store.subscribe(Changed, partial(self._hear_of_store, store))
        stores.queue.subscribe(tracks.Changed, lambda _: self._reload())
        stores.events.subscribe(PollRecorded, self._hear_of_poll)
        stores.events.subscribe(ListChanged, self._hear_of_list)

    def _reload(self) -> None:
        self._unread.add(self._stores.queue)
        self._woken.fire()

    def _hear_of_store(self, store: Database, change: Changed) -> None:
        # Another process may have written the first track.
        if self.tracks or (change.external and store is self._stores.queue):
            self._unread.add(store)
            self._woken.fire()

    def _hear_of_poll(self, news: PollRecorded) -> None:
        if self.tracks and news.verdict.issue_number is not None:
            self._hear_of_list(ListChanged(news.pr))

    def _hear_of_list(self, news: ListChanged) -> None:
        if self.tracks and news.pr is not None:
            self._relinked.add(news.pr.key)
            self._woken.fire()

    def _stir(self, refs: set[Ref]) -> None:
        self._stirred |= dict.fromkeys(sorted(ref for ref in refs if ref.repo in self.tracks))

    async def step(self) -> None:
        woken = self._woken.next()
        try:
            await self._catch_up()
        except Exception:
            # Whatever news was in hand is lost, so begin again as after a restart.
            self._adopted = {}
            self._unread.add(self._stores.queue)
            raise
        if not self._stirred:
            await anyio.sleep(_GATHER_SECONDS)
            soonest = min(self._timers.values(), default=None)
            left = soonest and min((soonest - self._clock.now()) / 1000, _LONGEST_SLEEP_SECONDS)
            await wait_at_most(woken, left)

    async def _catch_up(self) -> None:
        stores = self._stores
        for store, read in ((stores.queue, self._read_queue), (stores.claims, self._read_claims)):
            if store in self._unread:
                self._unread.remove(store)
                await read()
        if self._relinked:
            await self._read_links()
        now = self._clock.now()
        self._stir({ref for ref, at in self._timers.items() if at <= now})
        if refs := list(islice(self._stirred, _AT_ONCE)):
            for ref in refs:
                del self._stirred[ref]
                self._timers.pop(ref, None)
            await self._write([(self.tracks[ref.repo], ref, None) for ref in refs])

    async def _read_queue(self) -> None:
        url = self._api_url
        listed, moved = await self._stores.queue.read(
            lambda tx: (tracks.listed(tx), followed.moved(tx, url, _AT_ONCE * 4))
        )
        ours = {names.folded(one.repo): one for one in listed if one.url.lower() == url.lower()}
        if ours != self.tracks or ours != self._adopted:
            await self._adopt(ours)
        self._stir({_ref(*move) for move in moved})

    async def _adopt(self, ours: dict[str, Track]) -> None:
        """A track that is new, to this run or at all, has a step for each of its issues."""
        fresh = {repo for repo, track in ours.items() if self._adopted.get(repo) != track}
        self.tracks = self._adopted = ours  # From here on, no news is passed over.
        self._pulls.schedule.set_tracked_repos(ours.keys())
        for remembered in (self._stirred, self._timers, self.looked_at):
            for ref in [ref for ref in remembered if ref.repo not in ours]:
                del remembered[ref]
        self._claimed = {ref for ref in self._claimed if ref.repo not in fresh}
        self._unread.add(self._stores.claims)
        self._stir(
            await self._stores.queue.read(
                lambda tx: {Ref(repo, n) for repo in fresh for n in followed.unclosed(tx, repo)}
            )
        )
        for watch in await self._stores.events.read(watches.with_links) if fresh else ():
            if watch.watched and any(ref.repo in fresh for ref in _issues_of(watch)):
                self._relinked.add(watch.pr.key)
        self.wants_look.fire()

    async def _read_claims(self) -> None:
        listed = list(self.tracks.values())

        def read(tx: Tx) -> set[Ref]:
            return {
                _ref(track.repo, number)
                for track in listed
                for number, item in claims.active_in(tx, track.repo, track.url).items()
                if item is None and isinstance(number, int) and 0 < number <= MAX_NUMBER
            }

        claimed = await self._stores.claims.read(read)
        self._stir(claimed ^ self._claimed)
        self._claimed = claimed

    async def _read_links(self) -> None:
        named, self._relinked = list(self._relinked), set()
        found = await self._stores.events.read(lambda tx: [watches.get(tx, pr) for pr in named])
        for pr, watch in zip(named, found, strict=True):
            refs = _issues_of(watch) if watch else set()
            self._stir(refs | self._links.pop(pr, set()))  # With the issue that it may have left.
            if refs and watch and watch.watched:
                self._links[pr] = refs

    async def learn(self, found: list[tuple[Track, Ref, Seen]]) -> None:
        """Take in what GitHub has said. Most of it is no news, and costs no write."""

        def news(tx: Tx) -> list[tuple[Track, Ref, Seen | None]]:
            known = ((followed.get(tx, *ref), track, ref, seen) for track, ref, seen in found)
            return [
                (track, ref, seen)
                for one, track, ref, seen in known
                if one is None
                or one.seen != holds.merged(one.seen, seen)
                or (not one.was_queued and holds.matches(seen, track))
            ]

        fresh = await self._stores.queue.read(news) if found else []
        for start in range(0, len(fresh), _AT_ONCE):
            await self._write(fresh[start : start + _AT_ONCE])

    async def _write(self, wanted: list[tuple[Track, Ref, Seen | None]]) -> None:
        looked_at = {ref: self.looked_at.get(ref, 0) for _, ref, _ in wanted}

        def run(tx: Tx, track: Track, ref: Ref, seen: Seen | None) -> Sequel:
            return Step(tx, self._context, track, ref.number, seen).run(looked_at[ref])

        def run_all(tx: Tx) -> dict[Ref, Sequel | Exception]:
            return {
                ref: run_alone(tx, partial(run, track=track, ref=ref, seen=seen))
                for track, ref, seen in wanted
                if tracks.get(tx, track.repo) == track
            }

        for ref, sequel in (await self._stores.queue.write(run_all)).items():
            try:
                if isinstance(sequel, Exception):
                    raise self._stores.queue.explain(sequel)
                await self._carry_out(sequel, ref)
                again_at = sequel.again_at
            except Exception as error:  # One issue's trouble holds up no other.
                self._failure_log.failed(error)
                again_at = self._clock.now() + self._context.interval
                self.to_look_at.add(ref)
            if again_at is not None:
                self._timers[ref] = min(again_at, self._timers.get(ref, again_at))
                self._woken.fire()

    async def _carry_out(self, sequel: Sequel, ref: Ref) -> None:
        if sequel.look:
            self.to_look_at.add(ref)
            self.wants_look.fire()
        if sequel.to_poll is not None:
            # GitHub takes a moment to show a push, which is often the last thing an agent does.
            lag = min(self._context.interval / 3000, _LONGEST_LAG_SECONDS)
            self._pulls.watcher.poll_soon(sequel.to_poll, lag)
        for pr in sequel.to_link:
            await self._pulls.watch_list.link(pr, ref.number)
        if (before := sequel.stop_claims_before) is not None:
            await self._stores.claims.write(partial(_stop, issue=sequel.issue, before=before))


def _stop(tx: Tx, issue: Issue, before: int) -> None:
    """A command that was started when the change was known already is somebody's own choice."""
    claim = claims.find_active(tx, issue)
    lease = claim.lease if claim else None
    if lease and lease.supervised and lease.follows is None and lease.since <= before:
        claims.release(tx, issue, Credentials(force=True))
