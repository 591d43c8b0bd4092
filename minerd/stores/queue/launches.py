"""Launches: the attempts that `minerd work` has made, each under the token of its lease.

The event ledger has the history of every attempt, but retention deletes it. What bounds a fleet's
spending, and which session an agent resumes, must outlast that, so it is kept here.
"""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, json, structs

from minerd.endings import EndCause, Trouble
from minerd.host.clock import DAY_MS
from minerd.sqlite.connection import Tx
from minerd.stores import names
from minerd.stores.queue.launches_schema import HAS_SPENT, MAY_BE_READY
from minerd.stores.queue.queue_items import Item, Key
from minerd.stores.records import Record

KEPT_MS = 90 * DAY_MS
QUICK_FAILURE_MS = 5 * 60_000
"""A probe that fails this soon has met the outage, so it does not count against its issue."""
_OF_ITEM = "repo_full_name = ?1 AND api_base_url = ?2 AND identifier = ?3"
_USAGE = "input_tokens, cached_tokens, output_tokens, cost_usd"
_HAS_ENDED = "NOT EXISTS (SELECT 1 FROM minerd_leases l WHERE l.token = minerd_launches.token)"
_LACKS_COST = f"(measures_cost AND cost_usd IS NULL AND {_HAS_ENDED})"
_LACKS_TOKENS = f"""(measures_tokens AND coalesce(input_tokens, output_tokens) IS NULL
    AND {_HAS_ENDED})"""
_IS_INHERITED = "ready_from <> token"


def _cause_is_among(causes: Iterable[EndCause]) -> str:
    return "cause IN ({})".format(", ".join(f"'{cause}'" for cause in causes))


IS_REPOSITORY_TROUBLE = _cause_is_among(c for c in EndCause if c.trouble is Trouble.REPOSITORY)
_LOSES_SESSION = _cause_is_among(cause for cause in EndCause if not cause.keeps_session)
_HAS_FAILED = _cause_is_among(cause for cause in EndCause if cause.result == "failed")
_AWAITS_PUBLISHING = f"{MAY_BE_READY} AND result IS NOT 'done' AND ({_HAS_FAILED}) IS NOT 1"

Measure = Literal["cost", "tokens"]
Tokens = Annotated[int, Meta(ge=0, le=10**12)]


class Usage(Record):
    """A figure is None where the agent did not report it. Cached tokens are not also input."""

    input_tokens: Tokens | None = None
    cached_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cost_usd: Annotated[float, Meta(ge=0, le=10**12)] | None = None

    def cost(self) -> float:
        return self.cost_usd or 0

    def tokens(self) -> int:
        """The tokens that count towards a budget."""
        return (self.input_tokens or 0) + (self.output_tokens or 0)


class Spending(NamedTuple):
    """What one launch has used, and when it last said so."""

    reported_at: int
    lacks_cost: bool
    lacks_tokens: bool
    """These two say that it has ended without a figure that its program normally reports."""
    usage: Usage

    def lacks(self, measure: Measure) -> bool:
        return self.lacks_cost if measure == "cost" else self.lacks_tokens

    def counted(self, measure: Measure, budget: float) -> float:
        """A missing figure counts as a tenth of the budget, so that killed agents are bounded."""
        if self.lacks(measure):
            return budget / 10
        return self.usage.cost() if measure == "cost" else self.usage.tokens()


class LaunchRequest(NamedTuple):
    """What a fleet says of the attempt that it is about to launch, and the bounds that it sets."""

    fleet: str
    agent: str | None
    is_probe: bool
    rest: int
    """The first wait of the fleet's rests, in milliseconds."""
    max_launches: int
    max_cost_usd: float | None
    max_tokens: int | None
    max_without_pr: int | None
    max_issue_cost_usd: float | None


class Launch(NamedTuple):
    token: int
    started_at: int
    ended_at: int | None
    result: str | None
    is_probe: bool
    rest: int
    max_launches: int
    is_resumed: bool
    owes_fault: bool
    cause: str | None
    fleet: str
    key: Key


class Details(NamedTuple):
    """What the supervisor has reported of an attempt."""

    summary: str | None = None
    workspace: str | None = None
    session_id: str | None = None
    usage: Usage | None = None
    left_behind: str | None = None


class Steps(NamedTuple):
    """What the supervisor reports of an attempt's steps. Empty fields change nothing."""

    prepared: bool | None = None
    launched: bool | None = None
    measures: list[Measure] | None = None
    resume_command: list[str] | None = None
    ready: str | None = None
    cause: EndCause | None = None
    detail: str | None = None
    remedy: str | None = None


class Ready(Record):
    """A verified commit that awaits publishing."""

    commit: str
    summary: str | None
    marker: str
    """It is the same for every launch that tries to publish this work, and for no other."""


class Session(Record):
    """An agent's latest session on an item."""

    id: str
    usage: Usage
    """The sum over all its attempts, which some agents include when they report again."""
    failed: bool
    """Whether its last attempt failed, and no person has requeued the item since."""


def _select(tx: Tx, clauses: str, *values: object) -> Iterator[Launch]:
    columns = ", ".join(Launch._fields[:-1])
    sql = f"SELECT repo_full_name, api_base_url, identifier, {columns} FROM minerd_launches"
    for repo, url, identifier, *fields in tx.execute(f"{sql} {clauses}", values):
        yield Launch._make((*fields, Key(repo, url, identifier)))


def get(tx: Tx, key: Key, token: int) -> Launch | None:
    return next(_select(tx, f"WHERE {_OF_ITEM} AND token = ?4", *key.folded(), token), None)


def of_lease(tx: Tx, item: Item) -> Launch | None:
    """The launch that holds this item, if a fleet took it."""
    return get(tx, item.key, item.lease.token) if item.lease and item.lease.supervised else None


def by_token(tx: Tx, token: int) -> Launch | None:
    return next(_select(tx, "WHERE token = ?", token), None)


def latest(tx: Tx, key: Key) -> Launch | None:
    return next(_select(tx, f"WHERE {_OF_ITEM} ORDER BY token DESC LIMIT 1", *key.folded()), None)


def latest_token(tx: Tx) -> int:
    return int(tx.value("SELECT max(token) FROM minerd_launches"))


def _of_latest(tx: Tx, key: Key, expression: str) -> Any:
    sql = f"SELECT {expression} FROM minerd_launches WHERE {_OF_ITEM} ORDER BY token DESC LIMIT 1"
    return tx.value(sql, *key.folded())


def begin(tx: Tx, item: Item, request: LaunchRequest, log: str, is_first: bool) -> None:
    """Record a launch. It inherits the commit that its item has awaiting publishing."""
    assert item.lease is not None
    ready_from = _of_latest(tx, item.key, f"iif({_AWAITS_PUBLISHING}, ready_from, NULL)")
    ready = _of_latest(tx, item.key, "ready") if ready_from else None
    tx.execute("DELETE FROM minerd_launches WHERE started_at < ?", (tx.now - KEPT_MS,))
    asked = (request.fleet, request.agent, request.is_probe, request.rest, request.max_launches)
    tx.execute(
        """INSERT OR REPLACE INTO minerd_launches (token, repo_full_name, api_base_url, identifier,
            log, started_at, fleet, agent, is_probe, rest, max_launches, is_first, ready,
            ready_from)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        (item.lease.token, *item.key.folded(), log, tx.now, *asked, is_first, ready, ready_from),
    )


def end(
    tx: Tx, launch: Launch, result: str, *, is_excused: bool = False, owes_fault: bool = False
) -> None:
    tx.execute(
        """UPDATE minerd_launches SET ended_at = ?, result = ?, is_excused = ?, owes_fault = ?
        WHERE token = ?""",
        (tx.now, result, is_excused, owes_fault, launch.token),
    )


def settle_fault(tx: Tx, launch: Launch) -> None:
    sql = "UPDATE minerd_launches SET owes_fault = 0, is_excused = 0 WHERE token = ?"
    tx.execute(sql, (launch.token,))


def add_report(tx: Tx, launch: Launch, details: Details, steps: Steps) -> None:
    """Store what is given, and keep the rest as it is."""
    if steps.launched:
        sql = "UPDATE minerd_launches SET ready = NULL, ready_from = NULL WHERE token = ?"
        tx.execute(f"{sql} AND {_IS_INHERITED}", (launch.token,))
    if steps.ready:
        sql = "UPDATE minerd_launches SET ready = ?2, ready_from = token WHERE token = ?1"
        tx.execute(f"{sql} AND ready IS NOT ?2", (launch.token, steps.ready))
    given = {
        **details._asdict(),
        **structs.asdict(details.usage or Usage()),
        **{f"measures_{measure}": True for measure in steps.measures or ()},
        "usage": None,
        "is_launched": steps.launched or None,
        "resume_command": steps.resume_command and names.as_json(steps.resume_command),
        "cause": steps.cause,
    }
    if given := {column: value for column, value in given.items() if value is not None}:
        assignments = "".join(f"{column} = :{column}, " for column in given)
        tx.execute(
            f"UPDATE minerd_launches SET {assignments} reported_at = :now WHERE token = :token",
            {**given, "now": tx.now, "token": launch.token},
        )


def details_by_log(tx: Tx, key: Key) -> dict[str, Details]:
    """An item's details by the name of each attempt's log, which its event has too."""

    def details(summary: str, workspace: str, session_id: str, left: str, *figures: Any) -> Details:
        usage = Usage(*figures)
        return Details(summary, workspace, session_id, None if usage == Usage() else usage, left)

    sql = f"SELECT log, summary, workspace, session_id, left_behind, {_USAGE} FROM minerd_launches"
    rows = tx.execute(f"{sql} WHERE {_OF_ITEM}", key.folded())
    return {log: details(*columns) for log, *columns in rows}


def last_summary(tx: Tx, key: Key) -> str | None:
    """The last words of the item's latest launch, if it had any."""
    summary: str | None = _of_latest(tx, key, "summary")
    return summary


def last_cause(tx: Tx, key: Key) -> EndCause | None:
    stored = _of_latest(tx, key, "cause")
    return next((cause for cause in EndCause if cause == stored), None)


def last_left_behind(tx: Tx, key: Key) -> str | None:
    """What the latest launch that reached the item's workspace left there."""
    sql = f"""SELECT left_behind FROM minerd_launches
        WHERE {_OF_ITEM} AND coalesce(workspace, left_behind) NOT NULL
        ORDER BY token DESC LIMIT 1"""
    phrase: str | None = tx.value(sql, *key.folded())
    return phrase


def last_place(tx: Tx, key: Key) -> tuple[str | None, list[str] | None]:
    """The item's latest workspace, and the latest command that resumes a session there."""
    sql = f"""SELECT workspace, resume_command FROM minerd_launches
        WHERE {_OF_ITEM} AND coalesce(workspace, resume_command) NOT NULL ORDER BY token DESC"""
    if not (rows := tx.execute(sql, key.folded()).fetchall()):
        return None, None
    workspace = rows[0][0]
    commands = (json.decode(words) for place, words in rows if words and place == workspace)
    return workspace, next(commands, None)


def awaits_publishing(tx: Tx, key: Key) -> bool:
    return bool(_of_latest(tx, key, _AWAITS_PUBLISHING))


def awaiting_publishing(tx: Tx, repo: str | None) -> set[Key]:
    """The folded keys of the items that have a commit to publish."""
    where = names.Filter(repo)
    clauses = f"INDEXED BY minerd_launches_ready WHERE {MAY_BE_READY} AND {where.sql}"
    keys = {launch.key.folded() for launch in _select(tx, clauses, *where.values)}
    return {key for key in keys if awaits_publishing(tx, key)}


def ready_of(tx: Tx, token: int) -> Ready | None:
    """The commit that this launch has reported or inherited."""
    sql = """SELECT own.ready, maker.summary, maker.log FROM minerd_launches own
        JOIN minerd_launches maker ON maker.token = own.ready_from WHERE own.token = ?"""
    if (row := tx.execute(sql, (token,)).fetchone()) is None:
        return None
    commit, summary, log = row
    return Ready(commit, summary, blake2b(log.encode(), digest_size=8).hexdigest())


def briefed_at(tx: Tx, key: Key) -> int | None:
    """If the item's latest launch only publishes an earlier one's commit, when that one began."""
    maker = _of_latest(tx, key, f"iif({_IS_INHERITED}, ready_from, NULL)")
    launch = by_token(tx, maker) if maker else None
    return launch.started_at if launch else None


def supersede(tx: Tx, key: Key) -> None:
    """Let no later launch inherit a commit, even one that is reported only after this."""
    sql = f"UPDATE minerd_launches SET is_superseded = 1 WHERE {_OF_ITEM} AND NOT is_superseded"
    tx.execute(sql, key.folded())


def last_session(tx: Tx, key: Key, agent: str | None) -> Session | None:
    row = tx.execute(
        f"""SELECT session_id, coalesce({_LOSES_SESSION}, result IN ('failed', 'timed_out'))
            AND NOT (is_cleared OR is_excused)
        FROM minerd_launches WHERE {_OF_ITEM} AND agent = ?4 AND session_id IS NOT NULL
        ORDER BY token DESC LIMIT 1""",
        (*key.folded(), agent),
    ).fetchone()
    if row is None:
        return None
    session_id, failed = row
    sums = ", ".join(f"sum({column})" for column in Usage.__struct_fields__)
    sql = f"SELECT {sums} FROM minerd_launches WHERE {_OF_ITEM} AND session_id = ?4"
    usage = Usage(*tx.execute(sql, (*key.folded(), session_id)).fetchone())
    return Session(session_id, usage, bool(failed))


def count_today(tx: Tx, key: Key) -> int:
    """How many launches of the last 24 hours count against this item."""
    met_outage = f"""is_probe AND result IN ('failed', 'timed_out', 'later')
        AND ended_at - started_at < {QUICK_FAILURE_MS}"""
    started_no_agent = f"""is_launched IS NULL
        AND ({IS_REPOSITORY_TROUBLE} OR {_IS_INHERITED} AND result = 'done')"""
    sql = f"""SELECT count(*) FROM minerd_launches WHERE {_OF_ITEM} AND +started_at > ?4
        AND NOT is_cleared AND ({met_outage}) IS NOT 1 AND ({started_no_agent}) IS NOT 1"""
    return int(tx.value(sql, *key.folded(), tx.now - DAY_MS))


def clear_count(tx: Tx, key: Key) -> None:
    sql = f"UPDATE minerd_launches SET is_cleared = 1 WHERE {_OF_ITEM} AND NOT is_cleared"
    tx.execute(sql, key.folded())


def was_ever_done(tx: Tx, key: Key) -> bool:
    sql = f"SELECT 1 FROM minerd_launches WHERE {_OF_ITEM} AND result = 'done'"
    return tx.value(sql, *key.folded()) is not None


def _spending(tx: Tx, clauses: str, *values: object) -> list[Spending]:
    sql = f"SELECT reported_at, {_LACKS_COST}, {_LACKS_TOKENS}, {_USAGE} FROM minerd_launches"
    return [
        Spending(at, bool(lacks_cost), bool(lacks_tokens), Usage(*figures))
        for at, lacks_cost, lacks_tokens, *figures in tx.execute(f"{sql} {clauses}", values)
    ]


def spending_today(tx: Tx) -> list[Spending]:
    """What each launch of the last 24 hours used. The latest comes first."""
    clauses = f"WHERE {HAS_SPENT} AND reported_at > ? ORDER BY reported_at DESC"
    return _spending(tx, clauses, tx.now - DAY_MS)


def spending_on(tx: Tx, key: Key) -> list[Spending]:
    """The part of `spending_today` that counts against this item."""
    clauses = f"WHERE {_OF_ITEM} AND +reported_at > ?4 AND NOT is_cleared"
    return _spending(tx, clauses, *key.folded(), tx.now - DAY_MS)


def logs_without_usage(tx: Tx, key: Key) -> set[str]:
    """The names of the logs of the item's launches that ended without an expected figure."""
    sql = f"""SELECT log FROM minerd_launches
        WHERE {_OF_ITEM} AND ({_LACKS_COST} OR {_LACKS_TOKENS})"""
    return {log for (log,) in tx.execute(sql, key.folded())}


def first_attempts(tx: Tx, repo: str | None, *, only_done: bool, limit: int) -> list[Launch]:
    """The latest launches that began a tracked issue, latest first."""
    where = names.Filter(repo).add("result = ?", "done" if only_done else None)
    clauses = f"""INDEXED BY minerd_launches_first WHERE is_first AND {where.sql}
        ORDER BY token DESC LIMIT ?"""
    return list(_select(tx, clauses, *where.values, limit))


def running(tx: Tx) -> list[tuple[int, str, str]]:
    """The token, the owner and the log's name of each launch that holds its lease."""
    sql = """SELECT token, owner, log FROM minerd_leases
        CROSS JOIN minerd_launches USING (token) WHERE owner IS NOT NULL"""
    return tx.execute(sql).fetchall()


def resume(tx: Tx, repo: str | None) -> None:
    """End the waits that a rest has put on the launches' items, and on new issues."""
    where = names.Filter(repo and names.folded(repo))
    sql = f"UPDATE minerd_launches SET is_resumed = 1 WHERE is_first AND {where.sql}"
    tx.execute(f"{sql} AND NOT is_resumed", where.values)
    end_delays(tx, repo, "is_excused")


def end_delays(tx: Tx, repo: str | None, condition: str) -> None:
    """End the delays of the items whose latest launch meets an SQL condition."""
    where = names.Filter(repo and names.folded(repo))
    latest_meets_it = f"""SELECT {condition} FROM minerd_launches l
        WHERE l.repo_full_name = p.repo AND l.api_base_url = rtrim(p.api_base_url, '/')
            AND l.identifier = p.identifier ORDER BY token DESC LIMIT 1"""
    tx.execute(
        f"""UPDATE minerd_pending AS p SET not_before = NULL
        WHERE not_before IS NOT NULL AND {where.sql} AND ({latest_meets_it})""",
        where.values,
    )


def follow_clock_jump(tx: Tx) -> None:
    """Move the launches with the wall clock, so that setting it frees no budget."""
    shifts = ", ".join(
        f"{time} = {time} + ?1" for time in ("started_at", "ended_at", "reported_at")
    )
    tx.execute(f"UPDATE minerd_launches SET {shifts}", (tx.clock_jump,))
