"""Tracking and untracking, how each track is doing, and the chores."""

from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from minerctl import MinerdError
from minerd.github.client import GitHub
from minerd.github.quota import Resource
from minerd.host.clock import Clock, optional_timestamp
from minerd.pulls.service import Pulls
from minerd.settings import Settings
from minerd.sqlite.connection import Tx
from minerd.stores import names
from minerd.stores.opening import Stores
from minerd.stores.queue import followed, needs, tracks
from minerd.stores.queue.queue_items import plain_number
from minerd.stores.queue.tracks import Track
from minerd.stores.records import Record
from minerd.tasks.background import repeat
from minerd.tracking.follower import Follower
from minerd.tracking.looking import Looker
from minerd.tracking.lookout import Lookout
from minerd.tracking.step import Context

_FAILING_MS = 15 * 60_000
_EVERY_REPO = ("", "", "")
_NAMED = 5
_WITHOUT_GRAPHQL = (
    "which pull requests would close an issue is not known, so ours are not found (link them "
    "with `minerctl watch --issue`) and other people's hold nothing; nor are review threads"
)


class TrackView(Record):
    repo_full_name: str
    labels: list[str]
    assignee: str | None
    priority: float
    follow_ups: int
    followed_count: int
    last_looked_at: str | None
    last_error: str | None
    unknown: list[str]


class Tracking:
    def __init__(
        self, stores: Stores, github: GitHub, settings: Settings, clock: Clock, pulls: Pulls
    ) -> None:
        self._queue = stores.queue
        self._github = github
        self._clock = clock
        self._interval = settings.poll_interval
        context = Context(stores, max(round(self._interval * 1000), 1), settings.max_failures)
        self._follower = Follower(context, pulls, settings.github_api_url, clock)
        self._looker = Looker(stores.queue, github, self._follower, self._interval)
        self._told: dict[needs.Subject, str | None] | None = None
        """None while nothing is tracked."""

    def start(self, tasks: TaskGroup) -> None:
        tasks.start_soon(repeat, "following issues", self._follower.step)
        tasks.start_soon(repeat, "looking at issues", self._looker.step, self._interval)
        tasks.start_soon(repeat, "minding GitHub", self._mind_github)

    async def add(self, track: Track, dry_run: bool) -> TrackView:
        def add(tx: Tx) -> tuple[Track, int]:
            return tracks.put(tx, track), followed.count(tx, track.repo)

        await self._find_token()
        return self._view(*await self._queue.write(add, dry_run))

    async def remove(self, repo: str, dry_run: bool) -> TrackView | None:
        def remove(tx: Tx) -> tuple[Track, int] | None:
            if (track := tracks.get(tx, repo)) is None:
                return None
            count = followed.count(tx, repo)
            tracks.remove(tx, track)
            return track, count

        removed = await self._queue.write(remove, dry_run)
        return self._view(*removed) if removed else None

    async def listed(self) -> list[TrackView]:
        found = await self._queue.read(
            lambda tx: [(track, followed.count(tx, track.repo)) for track in tracks.listed(tx)]
        )
        if found:
            await self._find_token()
        return [self._view(track, count) for track, count in found]

    async def _find_token(self) -> None:
        with suppress(MinerdError):  # A look meets it again, and reports it.
            await self._github.token()

    def _view(self, track: Track, count: int) -> TrackView:
        lookout = self._looker.lookouts.get(names.folded(track.repo))
        lookout = lookout if lookout and lookout.track == track else None
        return TrackView(
            track.repo,
            track.labels,
            track.assignee,
            plain_number(track.priority),
            track.follow_ups,
            count,
            optional_timestamp(lookout.looked_at if lookout else None),
            self._error(track, lookout),
            self._unknown(lookout),
        )

    def _error(self, track: Track, lookout: Lookout | None) -> str | None:
        if track.url.lower() != self._github.api_url.lower():
            return (
                f"it was tracked on {track.url}, and the daemon's GitHub is now "
                f"{self._github.api_url}; track it again, or untrack it"
            )
        if lookout and lookout.error:
            return str(lookout.error)
        if throttle := self._github.account.budgets[Resource.CORE].throttle():
            return f"looking is {throttle}"
        return None

    def _unknown(self, lookout: Lookout | None) -> list[str]:
        found, throttle = [], self._github.account.budgets[Resource.GRAPHQL].throttle()
        if self._github.last_token.value is None:
            found += [
                f"without a token, {_WITHOUT_GRAPHQL}",
                "without a token, it is not known whether an issue's assignee is somebody else; "
                "set GH_TOKEN or GITHUB_TOKEN_FILE for the daemon, or run `gh auth login`",
            ]
        elif error := self._looker.graph_error:
            found.append(f"while GraphQL fails ({error.detail}), {_WITHOUT_GRAPHQL}")
        elif throttle:
            found.append(f"while GraphQL is paused ({throttle.reason}), {_WITHOUT_GRAPHQL}")
        if lookout and (missing := sorted(lookout.misses)):
            more = f" and {len(missing) - _NAMED} more" if len(missing) > _NAMED else ""
            named = ", ".join(f"#{number}" for number in missing[:_NAMED]) + more
            found.append(f"GitHub gives no issue for {named}, so what was last known stands")
        if lookout and lookout.issues.is_cut_off:
            found.append("only the 10,000 oldest matches are read; track a narrower label")
        return found

    def _calls(self) -> dict[needs.Subject, str | None]:
        """What to say of GitHub, or None to say no more. What is left out stays as it is."""
        lookouts = list(self._looker.lookouts.values()) if self._follower.tracks else []
        trouble, long_ago = self._github.outage, self._clock.now() - _FAILING_MS
        calls: dict[needs.Subject, str | None] = {}
        if not self._follower.tracks or (not trouble and any(one.looked_at for one in lookouts)):
            calls[_EVERY_REPO] = None
        elif trouble and trouble.since <= long_ago:
            calls[_EVERY_REPO] = f"requests to GitHub keep failing: {trouble.error.detail}"
        for one in lookouts:
            subject = (one.track.repo, "", "")
            if one.error is None and one.looked_at:
                calls[subject] = None
            elif one.error and not trouble and one.failing_since <= long_ago:
                calls[subject] = f"its issues cannot be read: {one.error.detail}"
        return calls

    async def _mind_github(self) -> None:
        if self._told is None and not self._follower.tracks:
            return await self._follower.wants_look.next().wait()
        tracking, calls = bool(self._follower.tracks), self._calls()

        def tell(tx: Tx) -> None:
            tracked = {track.repo for track in tracks.listed(tx)}
            for subject, said in calls.items():
                if said and (subject[0] in tracked or (tracked and subject == _EVERY_REPO)):
                    needs.put(tx, subject, needs.Kind.GITHUB, said)
                else:
                    needs.drop(tx, subject, needs.Kind.GITHUB)

        if calls != self._told:
            await self._queue.write(tell)
        self._told = calls if tracking else None
        await anyio.sleep(self._interval)
