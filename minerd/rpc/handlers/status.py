"""`ping` and `status`."""

import os
from itertools import islice

from minerctl import __version__
from minerd.app import App
from minerd.pulls import portfolio
from minerd.pulls.portfolio import Row
from minerd.rpc.params import AnyRepo, Params
from minerd.rpc.registry import method
from minerd.sqlite.connection import Tx
from minerd.stores import claims, queue_items, runs
from minerd.stores.claims import Claim
from minerd.stores.queue_items import Entry
from minerd.stores.queue_schema import IS_READY, IS_RUNNING
from minerd.stores.records import Record
from minerd.tasks.caller import Caller

PROTOCOL = 1
_HOLDERS_SHOWN = 50
_NEXT_SHOWN = 5


class Pong(Record):
    version: str
    protocol: int
    pid: int


class RepoRun(Record):
    repo_full_name: str
    run_state: str | None
    run_state_updated_at: str | None
    pr_count: int
    prs: list[Row]


class QueueView(Record):
    in_progress: list[Entry]
    in_progress_count: int
    next: list[Entry]
    queued_count: int
    delayed_count: int
    parked_count: int


class Status(Record):
    rows: list[Row]
    run_portfolio: list[RepoRun]
    claims: list[Claim]
    claim_count: int
    queue: QueueView
    notices: list[str]


@method("ping")
async def ping(core: App, caller: Caller, params: Params) -> Pong:
    """The daemon's version and process id."""
    return Pong(__version__, PROTOCOL, os.getpid())


@method("status")
async def status(core: App, caller: Caller, params: AnyRepo) -> Status:
    """Every pull request and run state, and the first of the live claims and queued items."""
    where = params.filter()

    def live_claims(tx: Tx) -> tuple[list[Claim], int]:
        return claims.page(tx, where, "active", 0, _HOLDERS_SHOWN)[0], claims.count_active(
            tx, where
        )

    def queue_view(tx: Tx) -> QueueView:
        ready = queue_items.ready(tx, params.repo_full_name, params.api_base_url)
        return QueueView(
            [item.record() for item in islice(queue_items.running(tx, where), _HOLDERS_SHOWN)],
            queue_items.count(tx, IS_RUNNING, "running", where),
            [item.record() for item in islice(ready, _NEXT_SHOWN)],
            queue_items.count(tx, IS_READY, "ready_by_repo", where),
            *queue_items.count_holds(tx, where),
        )

    rows = await portfolio.rows(core.stores, params.repo_full_name)
    states = await core.stores.runs.read(lambda tx: runs.listed(tx, where))
    repos = {
        state.repo_full_name.lower(): RepoRun(
            state.repo_full_name, state.state, state.updated_at, 0, []
        )
        for state in states
    }
    for row in rows:
        name = row.repo_full_name
        repo = repos.get(name.lower()) or repos.setdefault(
            name.lower(), RepoRun(name, None, None, 0, [])
        )
        repo.prs.append(row)
        repo.pr_count += 1
    return Status(
        rows,
        [repos[name] for name in sorted(repos)],
        *await core.stores.claims.read(live_claims),
        await core.stores.queue.read(queue_view),
        core.pulls.notices(),
    )
