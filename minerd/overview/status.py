"""`status`: what needs a person, who holds what, the queue and the pull requests."""

from itertools import islice

from minerd.leasing import open_limit
from minerd.overview.fleets import Fleets, idle_notices
from minerd.overview.needs import Need, described
from minerd.pulls import portfolio
from minerd.pulls.portfolio import Row
from minerd.pulls.service import Pulls
from minerd.settings import Settings
from minerd.sqlite.connection import Tx
from minerd.stores.claims import claims
from minerd.stores.claims.claims import Claim
from minerd.stores.names import Filter
from minerd.stores.opening import Stores
from minerd.stores.queue import needs, pauses, pending, queue_items
from minerd.stores.queue.fleets import Fleet
from minerd.stores.queue.pauses import Pause
from minerd.stores.queue.pending import State
from minerd.stores.queue.queue_items import Entry
from minerd.stores.records import Record
from minerd.stores.runs import runs
from minerd.stores.runs.runs import RunState
from minerd.tracking.service import Tracking

_SHOWN = 50
_NEXT_SHOWN = 5
_PAGE_BYTES = 2 * 1024 * 1024
_WHOLE_BYTES = 20 * 1024 * 1024
"""A caller that does not page gets every row if they fit in this, and otherwise the first page."""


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
    held_count: int


class Caps(Record):
    global_wip: int | None
    per_repo_wip: int | None
    max_claims_per_repo: int | None


class Status(Record):
    rows: list[Row]
    run_portfolio: list[RepoRun]
    claims: list[Claim]
    claim_count: int
    queue: QueueView
    pauses: list[Pause]
    needs_you: list[Need]
    needs_you_count: int
    fleets: list[Fleet]
    caps: Caps
    notices: list[str]
    cursor: str | None
    more: bool


def _queue_view(tx: Tx, where: Filter) -> QueueView:
    sizes = pending.sizes(tx, where)
    return QueueView(
        in_progress=[item.record() for item in islice(queue_items.running(tx, where), _SHOWN)],
        in_progress_count=sizes[State.RUNNING],
        next=[item.record() for item in pending.upcoming(tx, where, _NEXT_SHOWN)],
        queued_count=sizes.total() - sizes[State.RUNNING],
        delayed_count=sizes[State.DELAYED],
        parked_count=sizes[State.PARKED],
        held_count=sizes[State.HELD],
    )


def _by_repository(states: list[RunState], rows: list[Row]) -> list[RepoRun]:
    repos = {
        str(state.repo_full_name).lower(): RepoRun(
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
    return [repos[name] for name in sorted(repos)]


class Overview:
    def __init__(
        self, stores: Stores, settings: Settings, pulls: Pulls, tracking: Tracking, fleets: Fleets
    ) -> None:
        self._stores = stores
        self._pulls = pulls
        self._tracking = tracking
        self._fleets = fleets
        self._api_url = settings.github_api_url
        self._caps = Caps(settings.global_wip, settings.per_repo_wip, settings.max_claims_per_repo)

    async def status(
        self, where: Filter, with_rows: bool, after: str | None, limit: int | None
    ) -> Status:
        def of_claims(tx: Tx) -> tuple[list[Claim], int]:
            first, _ = claims.page(tx, where, None, "active", 0, _SHOWN)
            return first, claims.count_active(tx, where)

        def of_queue(tx: Tx) -> tuple[QueueView, list[Pause], list[Need], int, list[Fleet]]:
            first_needs, need_count = needs.listed(tx, where.repo, _SHOWN)
            return (
                _queue_view(tx, where),
                pauses.listed(tx, where.repo),
                [described(tx, need, self._api_url) for need in first_needs],
                need_count,
                self._fleets.alive(tx, where.repo),
            )

        def notices(tx: Tx) -> list[str]:
            return [*idle_notices(tx), *open_limit.notices(tx, self._stores.events, where.repo)]

        page = portfolio.Page([], None, True)
        if with_rows and after is None and limit is None:
            page = await portfolio.page(self._stores, where.repo, None, None, _WHOLE_BYTES)
        if with_rows and page.more:
            page = await portfolio.page(self._stores, where.repo, after, limit, _PAGE_BYTES)
        rows, cursor, more = page if with_rows else ([], None, False)
        states = await self._stores.runs.read(lambda tx: runs.listed(tx, where))
        # The first page had every run state, so later ones have only their own.
        if after is not None:
            on_page = {row.repo_full_name.lower() for row in rows}
            states = [state for state in states if str(state.repo_full_name).lower() in on_page]
        first_claims, claim_count = await self._stores.claims.read(of_claims)
        return Status(
            rows,
            _by_repository(states, rows),
            first_claims,
            claim_count,
            *await self._stores.queue.read(of_queue),
            self._caps,
            self._pulls.notices()
            + self._tracking.notices()
            + await self._stores.queue.read(notices),
            cursor,
            more,
        )
