"""`poll`, `watch.add` and `watch.remove`."""

from functools import partial

import anyio

from minerctl import MinerdError
from minerd.app import App
from minerd.github.client import may_pass
from minerd.github.judge import Check, Judgement
from minerd.pulls import portfolio
from minerd.pulls.poller import Polled
from minerd.pulls.portfolio import Row
from minerd.rpc.params import AnyRepo, InRepo, Name, Number, Seconds
from minerd.rpc.registry import method
from minerd.sqlite.connection import Tx
from minerd.stores import prs, watches
from minerd.stores.events import Event
from minerd.stores.prs import Verdict
from minerd.stores.records import Record
from minerd.stores.watches import Pr
from minerd.tasks.caller import Caller, unhurried

_MERGEABLE_TRIES, _MERGEABLE_SECONDS = 2, 2
"""A wait gives GitHub this long to work out whether a green pull request has a conflict."""


class OnPull(InRepo, kw_only=True):
    pr_number: Number


class PollParams(OnPull, kw_only=True):
    branch: Name | None = None
    wait_seconds: Seconds = 0
    dry_run: bool = False


class UnwatchParams(AnyRepo, kw_only=True):
    pr_number: Number | None = None
    prs: list[OnPull] | None = None
    mine: bool = False
    all: bool = False
    dry_run: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.repo_full_name is None) != (self.pr_number is None):
            raise ValueError("repoFullName, prNumber: give both or neither")
        if not (self.named() or self.mine or self.all):
            raise ValueError("prs: name a pull request, or give mine or all")

    def named(self) -> list[Pr]:
        listed = [Pr(pull.repo_full_name, pull.pr_number) for pull in self.prs or []]
        if self.repo_full_name is not None and self.pr_number is not None:
            listed.append(Pr(self.repo_full_name, self.pr_number))
        return listed


class WatchParams(UnwatchParams, kw_only=True):
    issue_number: Number | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.issue_number is not None and (len(self.named()) != 1 or self.mine or self.all):
            raise ValueError("issueNumber: it links one pull request; watch the others separately")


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


class Rows(Record):
    rows: list[Row]


def _is_settled(judged: Judgement) -> bool:
    stuck = judged.reason in ("conflict", "awaiting_approval")
    return judged.ci_state != "pending" or not judged.running or stuck


async def _as_stored(core: App, named: list[Pr]) -> list[Pr]:
    return await core.stores.events.read(lambda tx: watches.as_stored(tx, named))


async def _look(core: App, caller: Caller, pr: Pr, last: Polled | None, dry_run: bool) -> Polled:
    unsaved = last.memory if last and dry_run else None
    try:
        return await unhurried(caller, partial(core.pulls.poller.look, pr, unsaved=unsaved))
    except MinerdError as error:
        if not dry_run and error.kind.startswith(("github_", "rate_limited")):
            await core.pulls.poller.record_failure(pr, error)
        raise


async def _pause(core: App, caller: Caller, at_most: float) -> None:
    with caller.waiting(min(at_most, core.settings.poll_interval)):
        await anyio.sleep_forever()


@method("poll")
async def poll(core: App, caller: Caller, params: PollParams) -> Poll:
    """Ask GitHub about a pull request now, and record the verdict."""
    (pr,) = await _as_stored(core, [Pr(params.repo_full_name, params.pr_number)])
    url = core.api_url(params.api_base_url)
    deadline = anyio.current_time() + params.wait_seconds
    attempts, doubts, polled = 0, 0, None
    while True:
        try:
            polled = await _look(core, caller, pr, polled, params.dry_run)
        except MinerdError as error:
            if not (params.wait_seconds and may_pass(error)):
                raise
            state = f"unknown ({error})"
        else:
            attempts += polled.attempts
            judged, state = polled.judgement, "pending"
            final = not params.wait_seconds or _is_settled(judged)
            unsure = judged.outcome == "ready" and polled.pull.mergeable is None
            if unsure and doubts < _MERGEABLE_TRIES and anyio.current_time() < deadline:
                doubts += 1
                await _pause(core, caller, _MERGEABLE_SECONDS)
                continue
            verdict = polled.verdict(pr.number, (params.branch or "").strip())
            event = None
            if not params.dry_run:
                event = await core.pulls.poller.record(pr, url, polled, verdict, always=final)
            if final:
                head = polled.pull.head.sha
                result = PollResult(judged.ci_state, judged.checks, head, attempts, judged.partial)
                return Poll(result, verdict, event)
        left = deadline - anyio.current_time()
        if left <= 0:
            raise MinerdError(
                "wait_timeout",
                f"after {params.wait_seconds:g}s the CI of {pr} is still {state}; "
                "wait longer, or `minerctl watch` it",
            )
        await _pause(core, caller, left)


async def _rows_of(core: App, chosen: list[Pr], watched: bool) -> Rows:
    """The rows as they are after the change, which in a dry run has not been made."""
    known = {
        Pr(row.repo_full_name, row.pr_number).key: row for row in await portfolio.rows(core.stores)
    }
    rows = {pr.key: known.get(pr.key) or Row(pr.number, repo_full_name=pr.repo) for pr in chosen}
    for row in rows.values():
        row.watched = watched
    return Rows([rows[key] for key in sorted(rows)])


@method("watch.add")
async def watch(core: App, caller: Caller, params: WatchParams) -> Rows:
    """Keep polling pull requests until they are merged or closed."""
    url = core.api_url(params.api_base_url)
    shown: list[Pr] = []
    if params.mine:
        shown = await unhurried(caller, partial(core.pulls.discovery.start, params.dry_run))
    chosen = await _as_stored(core, params.named())
    for row in await portfolio.rows(core.stores) if params.all else []:
        if row.watched or (row.outcome not in prs.FINISHED and row.queue_status != "done"):
            (shown if row.watched else chosen).append(Pr(row.repo_full_name, row.pr_number))
    columns: dict[str, object] = {"source": "user", "api_base_url": url}
    if params.issue_number is not None:
        columns["issue_number"] = params.issue_number

    def add(tx: Tx) -> None:
        for pr in chosen:
            watches.put(tx, pr, url, **columns)

    await core.stores.events.write(add, params.dry_run)
    core.pulls.poller.note_list_changed()
    result = await _rows_of(core, chosen + shown, watched=True)
    for row in result.rows:
        row.issue_number = params.issue_number or row.issue_number
    return result


def _decline(tx: Tx, named: list[Pr], everything: bool) -> list[Pr]:
    found = (
        watches.listed(tx)
        if everything
        else [watches.get(tx, pr) for pr in watches.as_stored(tx, named)]
    )
    stopped = [watch for watch in found if watch is not None and watch.watched]
    for watch in stopped:
        watches.put(
            tx, watch.pr, watch.url, source="declined", issue_number=None, next_poll_at=None
        )
    return [watch.pr for watch in stopped]


@method("watch.remove")
async def unwatch(core: App, caller: Caller, params: UnwatchParams) -> Rows:
    """Stop polling pull requests. Gives the rows of those that were watched."""
    mine = await core.pulls.discovery.stop(params.dry_run) if params.mine or params.all else []
    stopped = await core.stores.events.write(
        partial(_decline, named=params.named(), everything=params.all), params.dry_run
    )
    core.pulls.poller.note_list_changed()
    return await _rows_of(core, stopped + mine, watched=False)
