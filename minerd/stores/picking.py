"""Choosing which queued items to hand out, within the caps."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from minerctl import MinerdError
from minerd.sqlite.connection import Tx
from minerd.stores import names, queue, queue_items
from minerd.stores.leases import Terms
from minerd.stores.queue_items import Item
from minerd.stores.queue_schema import IS_READY, IS_RUNNING

MAX_BATCH = 1000
_CAPPED_ROWS_BEFORE_SKIPPING = 3

Obstacle = Literal["claimed", "claim_cap"]

REASONS = {
    "empty": "no work is queued",
    "global_cap": "the cap on items in progress is reached",
    "repo_cap": "every repository with work is at its cap",
    "claim_cap": "every repository with work is at its cap on claims",
    "claimed": "every queued issue is claimed by somebody else",
    "delayed": "every queued item is waiting out a delay",
    "parked": "every queued item is parked; see `minerctl queue requeue`",
}

# Steps through the index from one repository to the next, whatever the number of items between.
_FIRST_OF_REPO = f"""SELECT rowid FROM miner_portfolio_queue INDEXED BY minerd_queue_ready_by_repo
    WHERE {IS_READY} AND repo_full_name COLLATE NOCASE > {{after}}
    ORDER BY repo_full_name COLLATE NOCASE, priority DESC, enqueued_at, rowid LIMIT 1"""
_HEADS = f"""WITH RECURSIVE heads (id, repo, priority, enqueued_at) AS (
        SELECT NULL, '', NULL, NULL
        UNION ALL
        SELECT q.rowid, q.repo_full_name, q.priority, q.enqueued_at
        FROM heads JOIN miner_portfolio_queue q
        ON q.rowid = ({_FIRST_OF_REPO.format(after="heads.repo")}))
    SELECT repo, -priority, enqueued_at, id FROM heads WHERE id IS NOT NULL
    ORDER BY priority DESC, enqueued_at, id"""


class Wish(NamedTuple):
    terms: Terms
    repo: str | None
    url: str | None
    global_cap: int | None
    repo_cap: int | None


class NothingToTake(MinerdError):
    def __init__(self, reason: str) -> None:
        super().__init__("nothing_to_take", REASONS[reason])
        self.reason = reason


class Picker:
    """One request's view of the queue, inside its transaction."""

    def __init__(self, tx: Tx, wish: Wish, obstacle: Callable[[Item], Obstacle | None]) -> None:
        self._tx = tx
        self._wish = wish
        self._obstacle = obstacle
        self._passed_over: str | None = None
        self._claim_capped: set[str] = set()
        self._running: Counter[str] = Counter()
        if wish.global_cap is not None or wish.repo_cap is not None:
            sql = f"""SELECT lower(repo_full_name), count(*) FROM miner_portfolio_queue
                INDEXED BY minerd_queue_running WHERE {IS_RUNNING} GROUP BY 1"""
            self._running.update(dict(tx.execute(sql)))

    def take_best(self) -> list[Item]:
        item = self._best() if self._has_room() else None
        if item is None:
            raise self._nothing()
        return [queue.take(self._tx, item, self._wish.terms)]

    def take_spread(self) -> list[Item]:
        """Fill every free slot, sharing them out among the repositories."""
        best = {repo.lower(): self._best_in(repo) for repo, *_ in self._heads()}
        top_rank = {repo: item.rank for repo, item in best.items() if item}
        for item in queue_items.running(self._tx):
            repo = item.repo.lower()
            top_rank[repo] = min(item.rank, top_rank.get(repo, item.rank))
        taken: list[Item] = []
        while self._has_room() and len(taken) < MAX_BATCH:
            choices = {repo: item for repo, item in best.items() if item}
            if not choices:
                break
            if taken and len(choices) > 1:
                choices.pop(taken[-1].repo.lower(), None)
            repo = min(choices, key=lambda name: (self._running[name], top_rank[name]))
            taken.append(queue.take(self._tx, choices[repo], self._wish.terms))
            self._running[repo] += 1
            best[repo] = self._best_in(repo)
        if not taken:
            raise self._nothing()
        return taken

    def _has_room(self) -> bool:
        cap = self._wish.global_cap
        return cap is None or self._running.total() < cap

    def _is_capped(self, repo: str) -> bool:
        cap = self._wish.repo_cap
        if cap is not None and self._running[repo.lower()] >= cap:
            self._passed_over = "repo_cap"
            return True
        return repo.lower() in self._claim_capped

    def _is_free(self, item: Item) -> bool:
        obstacle = self._obstacle(item)
        self._passed_over = self._passed_over or obstacle
        if obstacle == "claim_cap":
            self._claim_capped.add(item.repo.lower())
        return obstacle is None

    def _best_in(self, repo: str) -> Item | None:
        if self._is_capped(repo):
            return None
        return next(filter(self._is_free, queue_items.ready(self._tx, repo, self._wish.url)), None)

    def _heads(self) -> Iterator[tuple[str, float, str, int]]:
        """Each repository with queued work, and a rank that none of its items beats."""
        if self._wish.repo is not None:
            return iter([(self._wish.repo, 0, "", 0)])
        return self._tx.execute(_HEADS)

    def _best(self) -> Item | None:
        if self._wish.repo is not None:
            return self._best_in(self._wish.repo)
        capped = 0
        for item in queue_items.ready(self._tx, None, self._wish.url):
            if not self._is_capped(item.repo):
                if self._is_free(item):
                    return item
            elif (capped := capped + 1) == _CAPPED_ROWS_BEFORE_SKIPPING:
                return self._best_of_repos()
        return None

    def _best_of_repos(self) -> Item | None:
        best = None
        for repo, *rank in self._heads():
            if best is not None and best.rank < tuple(rank):
                break
            item = self._best_in(repo)
            if item is not None and (best is None or item.rank < best.rank):
                best = item
        return best

    def _nothing(self) -> NothingToTake:
        repo, url = self._wish.repo, self._wish.url
        if next(queue_items.ready(self._tx, repo, url), None):
            return NothingToTake((self._has_room() and self._passed_over) or "global_cap")
        delayed, parked = queue_items.count_holds(self._tx, names.Filter(repo, url))
        return NothingToTake("delayed" if delayed else "parked" if parked else "empty")
