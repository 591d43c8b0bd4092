"""Runs a step for each issue that something has happened to, and carries out its effects."""

from functools import partial
from itertools import islice

from minerctl import MinerdError
from minerctl.refs import MAX_NUMBER
from minerd.github.client import GitHub
from minerd.github.slots import Priority
from minerd.host.clock import Clock
from minerd.pulls.poller import lag
from minerd.pulls.recorder import PollRecorded
from minerd.pulls.scheduler import AT_ONCE, Job
from minerd.pulls.service import Pulls
from minerd.sqlite.connection import Tx
from minerd.sqlite.database import Changed, Database
from minerd.sqlite.writer import run_in_savepoint
from minerd.stores import names
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Issue
from minerd.stores.events import watches
from minerd.stores.events.watches import ListChanged, Pr
from minerd.stores.leases import Credentials
from minerd.stores.queue import followed, tracks
from minerd.stores.queue.followed import State
from minerd.stores.queue.tracks import Track
from minerd.tasks.background import FailureLog
from minerd.tasks.wakeup import Debouncer, Wakeup
from minerd.tracking import holds, step
from minerd.tracking.details import DetailsFetch
from minerd.tracking.situation import Effects
from minerd.tracking.step import Context, Ref, StepInput

_STEPS_PER_WRITE = 50
"""Steps are batched, so that claims and takes can run between two batches."""
_DEBOUNCE_SECONDS = 0.05
_LONGEST_SLEEP_SECONDS = 600
_DETAILS_RETRY_INTERVALS = 2


def _ref(repo: str, number: int) -> Ref:
    return Ref(names.folded(repo), number)


def _issues_of(watch: watches.Watch) -> set[Ref]:
    """After a rename, the linked issue may be tracked under either name."""
    repos = filter(None, (watch.repo, watch.current_name))
    return {_ref(repo, watch.issue_number) for repo in repos if watch.issue_number}


class Reconciler:
    def __init__(self, context: Context, pulls: Pulls, github: GitHub, clock: Clock) -> None:
        self._context = context
        self._stores = stores = context.stores
        self._pulls = pulls
        self._github = github
        self._clock = clock
        self.tracks: dict[str, Track] = {}
        """The tracks on the daemon's own GitHub host, by folded name."""
        self._adopted: dict[str, Track] = {}
        """The tracks whose issues have all been marked due once in this run."""
        self.polled_at: dict[Ref, int] = {}
        """When GitHub last answered about each issue. The issue poller maintains this."""
        self.tracks_adopted = Wakeup()
        self._due: dict[Ref, None] = {}
        """The issues that need a step, in order of arrival."""
        self._timers: dict[Ref, int] = {}
        """When each issue's next step is due, in uptime, so that setting the clock delays none."""
        self._claimed: set[Ref] = set()
        self._links: dict[Pr, set[Ref]] = {}
        self._stale_links: set[Pr] = set()
        self._stale_stores = {stores.queue}
        """The stores that have changed since they were last read."""
        self._woken = Debouncer(_DEBOUNCE_SECONDS)
        self._failure_log = FailureLog("following an issue")
        for store in (stores.queue, stores.claims):
            store.subscribe(Changed, partial(self._on_store_changed, store))
        stores.queue.subscribe(tracks.TracksChanged, lambda _: self._reload())
        stores.events.subscribe(PollRecorded, self._on_poll_recorded)
        stores.events.subscribe(ListChanged, self._on_list_changed)
        pulls.scheduler.serve(Job.ISSUE_DETAILS, self._read_details)

    def _reload(self) -> None:
        self._stale_stores.add(self._stores.queue)
        self._woken.trigger()

    def _on_store_changed(self, store: Database, change: Changed) -> None:
        # Another process may have written the first track.
        if self.tracks or (change.external and store is self._stores.queue):
            self._stale_stores.add(store)
            self._woken.trigger()

    def _on_poll_recorded(self, event: PollRecorded) -> None:
        if self.tracks and event.verdict.issue_number is not None:
            self._on_list_changed(ListChanged(event.pr))

    def _on_list_changed(self, event: ListChanged) -> None:
        if self.tracks and event.pr is not None:
            self._stale_links.add(event.pr.key)
            self._woken.trigger()

    def _mark_due(self, refs: set[Ref]) -> None:
        self._due |= dict.fromkeys(sorted(ref for ref in refs if ref.repo in self.tracks))

    async def step(self) -> None:
        try:
            await self._catch_up()
        except Exception:
            # The events being handled are lost, so start over as after a restart.
            self._adopted = {}
            self._stale_stores.add(self._stores.queue)
            raise
        if not self._due:
            soonest = min(self._timers.values(), default=None)
            left = soonest and min((soonest - self._clock.uptime()) / 1000, _LONGEST_SLEEP_SECONDS)
            await self._woken.wait(left)

    async def _catch_up(self) -> None:
        stores = self._stores
        for store, read in ((stores.queue, self._read_queue), (stores.claims, self._read_claims)):
            if store in self._stale_stores:
                self._stale_stores.remove(store)
                await read()
        if self._stale_links:
            await self._read_links()
        uptime = self._clock.uptime()
        self._mark_due({ref for ref, due in self._timers.items() if due <= uptime})
        if refs := list(islice(self._due, _STEPS_PER_WRITE)):
            for ref in refs:
                del self._due[ref]
                self._timers.pop(ref, None)
            await self._run_steps([StepInput(self.tracks[ref.repo], ref) for ref in refs])

    async def _read_queue(self) -> None:
        url = self._github.api_url
        listed, changed = await self._stores.queue.read(
            lambda tx: (
                tracks.listed(tx),
                followed.with_item_changes(tx, url, _STEPS_PER_WRITE * 4),
            )
        )
        ours = {
            names.folded(track.repo): track for track in listed if track.url.lower() == url.lower()
        }
        if ours != self.tracks or ours != self._adopted:
            await self._adopt(ours)
        self._mark_due({_ref(*issue) for issue in changed})

    async def _adopt(self, ours: dict[str, Track]) -> None:
        """Use these tracks, and mark every issue of a new or changed one as due."""
        fresh = {repo for repo, track in ours.items() if self._adopted.get(repo) != track}
        # Set first, so that no event is ignored during the reads below.
        self.tracks = self._adopted = ours
        self._pulls.schedule.set_tracked_repos(ours.keys())
        for remembered in (self._due, self._timers, self.polled_at):
            for ref in [ref for ref in remembered if ref.repo not in ours]:
                del remembered[ref]
        self._claimed = {ref for ref in self._claimed if ref.repo not in fresh}
        self._stale_stores.add(self._stores.claims)
        self._mark_due(
            await self._stores.queue.read(
                lambda tx: {Ref(repo, n) for repo in fresh for n in followed.unclosed(tx, repo)}
            )
        )
        for watch in await self._stores.events.read(watches.with_links) if fresh else ():
            if watch.watched and any(ref.repo in fresh for ref in _issues_of(watch)):
                self._stale_links.add(watch.pr.key)
        self.tracks_adopted.fire()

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
        self._mark_due(claimed ^ self._claimed)
        self._claimed = claimed

    async def _read_links(self) -> None:
        named, self._stale_links = list(self._stale_links), set()
        found = await self._stores.events.read(lambda tx: [watches.get(tx, pr) for pr in named])
        for pr, watch in zip(named, found, strict=True):
            refs = _issues_of(watch) if watch else set()
            # The issue that it was linked to before needs a step too.
            self._mark_due(refs | self._links.pop(pr, set()))
            if refs and watch and watch.watched:
                self._links[pr] = refs

    async def apply_snapshots(self, inputs: list[StepInput]) -> None:
        """Run a step for each snapshot that changes something. The others cost no write."""

        def needs_step(tx: Tx, given: StepInput) -> bool:
            record, snapshot = followed.get(tx, *given.ref), given.snapshot
            return (
                record is None
                or snapshot is None
                or record.snapshot != holds.merged(record.snapshot, snapshot)
                or (record.state is State.UNQUEUED and holds.matches(snapshot, given.track))
            )

        if not inputs:
            return
        changed = await self._stores.queue.read(
            lambda tx: [given for given in inputs if needs_step(tx, given)]
        )
        for start in range(0, len(changed), _STEPS_PER_WRITE):
            await self._run_steps(changed[start : start + _STEPS_PER_WRITE])

    async def _read_details(self, job: Job, refs: list[Ref]) -> None:
        """Read one issue's details. This is a job of its own, so no step waits for GitHub."""
        (ref,) = refs
        record = await self._stores.queue.read(lambda tx: followed.get(tx, *ref))
        track = self.tracks.get(ref.repo)
        if not (track and record and record.snapshot):
            return
        if record.details.version == record.snapshot.version:
            return
        session = self._github.session(Priority.URGENT)
        fetch = DetailsFetch(session, self._pulls.poller.permissions, track, ref.number)
        try:
            details = await fetch.read(record, record.snapshot)
        except MinerdError as error:
            self._failure_log.failed(error)
            self._repeat_by(
                ref, self._clock.now() + _DETAILS_RETRY_INTERVALS * self._context.interval
            )
        else:
            await self._run_steps([StepInput(track, ref, details=details)])

    async def _run_steps(self, inputs: list[StepInput]) -> None:
        polled_at = {given.ref: self.polled_at.get(given.ref, 0) for given in inputs}

        def run_all(tx: Tx) -> list[tuple[StepInput, Effects | Exception]]:
            run = partial(step.run, context=self._context)
            return [
                (
                    given,
                    run_in_savepoint(tx, partial(run, given=given, polled_at=polled_at[given.ref])),
                )
                for given in inputs
                if tracks.get(tx, given.track.repo) == given.track
            ]

        for given, effects in await self._stores.queue.write(run_all):
            try:
                if isinstance(effects, Exception):
                    raise self._stores.queue.explain(effects)
                await self._carry_out(effects, given)
            except Exception as error:  # A failure for one issue must not stop the others.
                self._failure_log.failed(error)
                self._repeat_by(given.ref, self._clock.now() + self._context.interval)
                self._pulls.scheduler.set_due(Job.REQUESTED_ISSUES, given.ref, AT_ONCE)

    def _repeat_by(self, ref: Ref, at: int) -> None:
        due = at - self._clock.offset()
        self._timers[ref] = min(due, self._timers.get(ref, due))
        self._woken.trigger()

    async def _carry_out(self, effects: Effects, given: StepInput) -> None:
        ref, issue, interval = given.ref, given.issue, self._context.interval
        if effects.repeat_at is not None:
            self._repeat_by(ref, effects.repeat_at)
        if effects.poll_issue:
            self._pulls.scheduler.set_due(Job.REQUESTED_ISSUES, ref, AT_ONCE)
        if effects.read_details:
            self._pulls.scheduler.set_due(Job.ISSUE_DETAILS, ref, AT_ONCE)
        for pr in effects.to_poll:
            # GitHub takes a moment to show a push, which is often the last thing an agent does.
            self._pulls.watcher.poll_soon(pr, lag(interval) / 1000)
        for pr in effects.to_recheck:
            self._pulls.watcher.poll_soon(pr, effects.recheck_in * interval / 1000)
        for number in effects.to_link:
            await self._pulls.watch_list.link(Pr(issue.repo, number), issue.number)
        if (before := effects.stop_claims_before) is not None:
            await self._stores.claims.write(partial(_stop_command, issue=issue, before=before))


def _stop_command(tx: Tx, issue: Issue, before: int) -> None:
    """Release a supervised claim, unless it was made after the issue's change was known."""
    claim = claims.find_active(tx, issue)
    lease = claim.lease if claim else None
    if lease and lease.supervised and lease.item_token is None and lease.since <= before:
        claims.release(tx, issue, Credentials(force=True))
