"""The track methods, each track's health, and the background tasks of tracking."""

from contextlib import suppress
from typing import NamedTuple

import anyio
from anyio.abc import TaskGroup

from minerctl import MinerdError
from minerd.github.client import GitHub
from minerd.github.errors import Refused
from minerd.github.quota import Resource
from minerd.host.clock import Clock, optional_timestamp
from minerd.leasing.queue import Queue
from minerd.pulls.service import Pulls
from minerd.settings import Settings
from minerd.sqlite.connection import Tx
from minerd.stores import names
from minerd.stores.events import watches
from minerd.stores.opening import Stores
from minerd.stores.queue import followed, needs, tracks
from minerd.stores.queue.followed import NextMove
from minerd.stores.queue.queue_items import Key, issue_of, plain_number
from minerd.stores.queue.tracks import Track
from minerd.stores.records import Record
from minerd.tasks.background import repeat
from minerd.tracking import holds, machine
from minerd.tracking.issue_poller import IssuePoller
from minerd.tracking.poll_state import PollState
from minerd.tracking.reconciler import Reconciler
from minerd.tracking.step import Context, Ref, StepInput, read_situation

_FAILING_MS = 15 * 60_000
_FIRST_LOOK_INTERVALS = 2
_NAMED = 5
_ALL_REPOS = ""
"""The repository name of a need that concerns GitHub as a whole."""
_WITHOUT_GRAPHQL = (
    "which pull requests would close an issue is not known, so ours are not found (link them "
    "with `minerctl watch --issue`) and other people's hold nothing; nor are review threads"
)
_WITHOUT_A_LIST = "a pull request is judged by the rest, and by whether GitHub would merge it"


class TrackView(Record):
    repo_full_name: str
    labels: list[str]
    assignee: str | None
    priority: float
    follow_ups: int
    trust: list[str]
    comments: bool
    contributor: bool
    max_open: int | None
    followed_count: int
    last_looked_at: str | None
    last_error: str | None
    unknown: list[str]


class Standing(NamedTuple):
    """Where a followed issue stands, for `show` and `report`."""

    next_move: NextMove | None = None
    held_by: tuple[str, ...] = ()
    """The blocking issues or other people's pull requests behind a hold, as `owner/name#N`."""
    is_stopped_by_ci: bool = False
    """Whether it waits for a person to mend the repository's CI."""


def _nothing_matches(track: Track) -> str:
    wanted = [f"has the label {label!r}" for label in track.labels]
    wanted += [f"is assigned to {track.assignee}"] if track.assignee else []
    return f"no open issue in {track.repo} {' and '.join(wanted)}, so nothing matches its track"


class Tracking:
    def __init__(
        self,
        stores: Stores,
        github: GitHub,
        settings: Settings,
        clock: Clock,
        pulls: Pulls,
        queue: Queue,
    ) -> None:
        self._queue = stores.queue
        self._github = github
        self._clock = clock
        self._interval = settings.poll_interval
        interval_ms = max(round(self._interval * 1000), 1)
        self._context = Context(stores, interval_ms, settings.max_failures, clock.now())
        self._reconciler = Reconciler(self._context, pulls, github, clock)
        self._poller = IssuePoller(stores.queue, queue, github, self._reconciler, pulls.scheduler)
        self._leasing_queue = queue
        self._stored_needs: dict[str, str | None] | None = None
        """The needs that were last written, or None while nothing is tracked."""

    async def recover(self) -> None:
        """Hold back the tracks' issues, which may have been closed while no daemon ran."""
        url = self._github.api_url.lower()
        self._leasing_queue.begin_first_look(
            names.folded(track.repo)
            for track in await self._queue.read(tracks.listed)
            if track.url.lower() == url
        )

    async def _give_up_first_look(self) -> None:
        if waiting := self._leasing_queue.awaiting_first_look:
            await anyio.sleep(_FIRST_LOOK_INTERVALS * self._interval)
            await self._leasing_queue.end_first_look(waiting)

    def start(self, tasks: TaskGroup) -> None:
        tasks.start_soon(self._give_up_first_look)
        tasks.start_soon(repeat, "following issues", self._reconciler.step)
        tasks.start_soon(repeat, "reading the tracks", self._poller.sync_tracks)
        tasks.start_soon(repeat, "reporting GitHub's failures", self._report_github_failures)

    async def add(self, track: Track, dry_run: bool) -> TrackView:
        def add(tx: Tx) -> tuple[Track, int]:
            return tracks.put(tx, track), followed.count(tx, track.repo)

        await self._find_token()
        return await self._view(*await self._queue.write(add, dry_run))

    async def remove(self, repo: str, dry_run: bool) -> TrackView | None:
        def remove(tx: Tx) -> tuple[Track, int] | None:
            if (track := tracks.get(tx, repo)) is None:
                return None
            count = followed.count(tx, repo)
            tracks.remove(tx, track)
            return track, count

        removed = await self._queue.write(remove, dry_run)
        return await self._view(*removed) if removed else None

    async def listed(self) -> list[TrackView]:
        found = await self._queue.read(
            lambda tx: [(track, followed.count(tx, track.repo)) for track in tracks.listed(tx)]
        )
        if found:
            await self._find_token()
        return [await self._view(track, count) for track, count in found]

    async def standing(self, key: Key) -> Standing:
        """Return who moves next on an item's issue. Every field is None if it is not followed."""
        issue = issue_of(*key)

        def read(tx: Tx) -> Standing:
            track = issue and tracks.on_host(tx, issue.repo, issue.url)
            if not (issue and track):
                return Standing()
            # The machine is asked afresh, since the issue's next step may not have run yet.
            given = StepInput(track, Ref(names.folded(track.repo), issue.number))
            stored, now = followed.get(tx, *given.ref), self._clock.now()
            situation = read_situation(tx, self._context, given, stored, now, polled_at=0)
            if not (stored or situation.item_changes or situation.claimant or situation.open_links):
                return Standing()
            record = machine.advance(stored, situation).record
            held_by = holds.held_by(record, situation) if record.move is NextMove.HOLD else ()
            is_stopped_by_ci = record.move is NextMove.YOU and record.broken_ci is not None
            return Standing(record.move, tuple(held_by), is_stopped_by_ci)

        return await self._queue.read(read)

    def notices(self) -> list[str]:
        """Name the tracks that GitHub refuses while it serves others, or that match nothing."""
        states = () if self._github.outage else self._poller.poll_states.values()
        unreadable = [
            f"the issues of {state.track.repo} cannot be read: {state.error.detail}"
            for state in states
            if isinstance(state.error, Refused)
        ]
        return unreadable + [
            _nothing_matches(state.track)
            for state in states
            if state.track.queues and state.polled_at and not (state.error or state.listed)
        ]

    async def _find_token(self) -> None:
        with suppress(MinerdError):  # The issue poller will hit the same error, and report it.
            await self._github.token()

    async def _view(self, track: Track, count: int) -> TrackView:
        unread = await self._context.stores.events.read(lambda tx: watches.unread(tx, track.repo))
        poll_state = self._poller.poll_states.get(names.folded(track.repo))
        poll_state = poll_state if poll_state and poll_state.track == track else None
        return TrackView(
            track.repo,
            track.labels,
            track.assignee,
            plain_number(track.priority),
            track.follow_ups,
            list(track.trust),
            track.comments,
            track.contributor,
            track.max_open,
            count,
            optional_timestamp(poll_state.polled_at if poll_state else None),
            self._error(track, poll_state),
            self._unknown(poll_state) + [f"{why}, so {_WITHOUT_A_LIST}" for why in unread],
        )

    def _error(self, track: Track, poll_state: PollState | None) -> str | None:
        if track.url.lower() != self._github.api_url.lower():
            return (
                f"it was tracked on {track.url}, and the daemon's GitHub is now "
                f"{self._github.api_url}; track it again, or untrack it"
            )
        if poll_state and poll_state.error:
            return str(poll_state.error)
        if throttle := self._github.account.budgets[Resource.CORE].throttle():
            return f"looking is {throttle}"
        return None

    def _unknown(self, poll_state: PollState | None) -> list[str]:
        notes, throttle = [], self._github.account.budgets[Resource.GRAPHQL].throttle()
        if self._github.last_token.value is None:
            notes += [
                f"without a token, {_WITHOUT_GRAPHQL}",
                "without a token, it is not known whether an issue's assignee is somebody else; "
                "set GH_TOKEN or GITHUB_TOKEN_FILE for the daemon, or run `gh auth login`",
            ]
        elif error := self._poller.graphql_error:
            notes.append(f"while GraphQL fails ({error.detail}), {_WITHOUT_GRAPHQL}")
        elif throttle:
            notes.append(f"while GraphQL is paused ({throttle.reason}), {_WITHOUT_GRAPHQL}")
        if poll_state and (missing := sorted(poll_state.misses)):
            more = f" and {len(missing) - _NAMED} more" if len(missing) > _NAMED else ""
            named = ", ".join(f"#{number}" for number in missing[:_NAMED]) + more
            notes.append(f"GitHub gives no issue for {named}, so what was last known stands")
        if poll_state and poll_state.issues.is_cut_off:
            notes.append("only the 10,000 oldest matches are read; track a narrower label")
        return notes

    def _github_needs(self) -> dict[str, str | None]:
        """Return the `github` need of each repository. None clears one, and absence leaves it."""
        poll_states = list(self._poller.poll_states.values()) if self._reconciler.tracks else []
        outage, long_ago = self._github.outage, self._clock.now() - _FAILING_MS
        details: dict[str, str | None] = {}
        if not self._reconciler.tracks or (
            not outage and any(state.polled_at for state in poll_states)
        ):
            details[_ALL_REPOS] = None
        elif outage and outage.since <= long_ago:
            details[_ALL_REPOS] = f"requests to GitHub keep failing: {outage.error.detail}"
        for state in poll_states:
            repo = state.track.repo
            if state.error is None and state.polled_at:
                details[repo] = None
            elif state.error and not outage and state.failing_since <= long_ago:
                details[repo] = f"its issues cannot be read: {state.error.detail}"
        return details

    async def _report_github_failures(self) -> None:
        if self._stored_needs is None and not self._reconciler.tracks:
            return await self._reconciler.tracks_adopted.next().wait()
        tracking, details = bool(self._reconciler.tracks), self._github_needs()

        def store(tx: Tx) -> None:
            tracked = {track.repo for track in tracks.listed(tx)}
            for repo, detail in details.items():
                subject = needs.Subject.github(repo)
                if detail and (repo in tracked or (tracked and repo == _ALL_REPOS)):
                    needs.put(tx, subject, needs.Kind.GITHUB, detail)
                else:
                    needs.drop(tx, subject, needs.Kind.GITHUB)

        if details != self._stored_needs:
            await self._queue.write(store)
        self._stored_needs = details if tracking else None
        await anyio.sleep(self._interval)
