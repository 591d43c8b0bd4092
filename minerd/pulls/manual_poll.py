"""The `poll` method: poll a pull request now, and optionally wait for its CI to settle."""

from functools import partial

import anyio

from minerctl import MinerdError
from minerd.github.checks import Check
from minerd.github.errors import GitHubError
from minerd.github.judge import Judgement
from minerd.pulls.poller import Poller, PollReport
from minerd.pulls.recorder import Recorder
from minerd.settings import Settings
from minerd.sqlite.database import Database
from minerd.stores.events import watches
from minerd.stores.events.events import Event
from minerd.stores.events.prs import Outcome, Reason, Verdict
from minerd.stores.events.watches import Pr
from minerd.stores.records import Record
from minerd.tasks.caller import Caller, run_slow

_MERGEABLE_TRIES, _MERGEABLE_SECONDS = 2, 2
"""A wait asks this many more times, this far apart, whether a green PR has a conflict."""


class PollResult(Record):
    conclusion: str
    checks: list[Check]
    head_sha: str
    attempts: int
    partial: bool


class Poll(Record):
    poll_result: PollResult
    payload: Verdict
    event: Event | None


def _is_settled(judged: Judgement) -> bool:
    stuck = judged.reason in (Reason.CONFLICT, Reason.AWAITING_APPROVAL)
    return judged.ci_state != "pending" or not judged.running or stuck


class ManualPolls:
    def __init__(
        self, events_store: Database, poller: Poller, recorder: Recorder, settings: Settings
    ) -> None:
        self._events = events_store
        self._poller = poller
        self._recorder = recorder
        self._settings = settings

    async def poll(
        self,
        caller: Caller,
        named: Pr,
        url: str | None,
        branch: str | None,
        wait_seconds: float,
        dry_run: bool,
    ) -> Poll:
        (pr,) = await self._events.read(lambda tx: watches.as_stored(tx, [named]))
        url = url or self._settings.github_api_url
        deadline = anyio.current_time() + wait_seconds
        attempts, mergeable_tries, report = 0, 0, None
        while True:
            try:
                report = await self._poll_once(caller, pr, report, dry_run)
            except GitHubError as error:
                if not (wait_seconds and error.transient):
                    raise
                state = f"unknown ({error})"
            else:
                attempts += report.fetched.attempts
                judged, state = report.judgement, "pending"
                final = not wait_seconds or _is_settled(judged)
                unsure = judged.outcome is Outcome.READY and report.fetched.computing
                if (
                    unsure
                    and mergeable_tries < _MERGEABLE_TRIES
                    and anyio.current_time() < deadline
                ):
                    mergeable_tries += 1
                    await self._pause(caller, _MERGEABLE_SECONDS)
                    continue
                verdict, event = report.verdict(pr.number, (branch or "").strip()), None
                if not dry_run:
                    event = await self._recorder.record(pr, url, report, verdict, always=final)
                if final:
                    checks, head = (
                        [counted.check for counted in judged.checks],
                        report.pull.head.sha,
                    )
                    result = PollResult(judged.ci_state, checks, head, attempts, judged.partial)
                    return Poll(result, verdict, event)
            left = deadline - anyio.current_time()
            if left <= 0:
                raise MinerdError(
                    "wait_timeout",
                    f"after {wait_seconds:g}s the CI of {pr} is still {state}; "
                    "wait longer, or `minerctl watch` it",
                )
            await self._pause(caller, left)

    async def _poll_once(
        self, caller: Caller, pr: Pr, last: PollReport | None, dry_run: bool
    ) -> PollReport:
        unsaved = last.fetched.cache if last and dry_run else None
        try:
            return await run_slow(caller, partial(self._poller.poll_now, pr, unsaved))
        except GitHubError as error:
            if not dry_run:
                await self._recorder.record_failure(pr, error)
            raise

    async def _pause(self, caller: Caller, at_most: float) -> None:
        with caller.waiting(min(at_most, self._settings.poll_interval)):
            await anyio.sleep_forever()
