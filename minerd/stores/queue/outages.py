"""Outages: the repositories that a fleet cannot clone, fetch, check or publish to.

An outage holds back the repository's items from every fleet, apart from one try at a time, which
`leasing.bounds` times. A trigger ends it when the repository has no unfinished item left.
"""

from typing import NamedTuple

from minerd.endings import EndCause
from minerd.sqlite.connection import Tx
from minerd.stores import names
from minerd.stores.queue import launches, needs, queue_items
from minerd.stores.queue.launches import Launch
from minerd.stores.queue.needs import Kind, Subject
from minerd.stores.queue.queue_items import Key

_FAILURES_BEFORE_A_NEED = 3
_LASTING = (EndCause.CLONE, EndCause.CHECK)
"""These causes do not pass by themselves, so a person is asked at once."""
_THIS = "repo_full_name = ?1 AND api_base_url = ?2"


class Outage(NamedTuple):
    cause: str
    failures: int
    counted_through: int
    """The launches up to this token ran beside the last failure, so theirs are the same one."""
    latest_try: int | None
    """The token of the launch that the next try waits for. It is None if nothing is held back."""


def _place(key: Key) -> tuple[str, str]:
    return key.folded()[:2]


def get(tx: Tx, key: Key) -> Outage | None:
    """The outage of this item's repository."""
    sql = f"SELECT {', '.join(Outage._fields)} FROM minerd_outages WHERE {_THIS}"
    row = tx.execute(sql, _place(key)).fetchone()
    return Outage._make(row) if row else None


def record_failure(
    tx: Tx, launch: Launch, cause: EndCause, detail: str | None, remedy: str | None
) -> None:
    item = queue_items.find(tx, launch.key)
    if item is None or item.status == "done":
        return
    old = get(tx, launch.key)
    if old and launch.token <= old.counted_through:
        outage = old._replace(cause=cause, latest_try=old.latest_try or launch.token)
    else:
        failures = old.failures + 1 if old else 1
        outage = Outage(cause, failures, launches.latest_token(tx), launch.token)
    sql = "INSERT OR REPLACE INTO minerd_outages VALUES (?, ?, ?, ?, ?, ?, NULL)"
    tx.execute(sql, (*_place(launch.key), *outage))
    if cause in _LASTING or outage.failures >= _FAILURES_BEFORE_A_NEED:
        detail = detail or "the repository cannot be used"
        needs.put(tx, Subject.origin(item.key), Kind.REPO_UNAVAILABLE, detail, action=remedy)


def set_latest_try(tx: Tx, key: Key, token: int | None) -> None:
    sql = f"UPDATE minerd_outages SET latest_try = ?3 WHERE {_THIS} AND latest_try NOT NULL"
    tx.execute(sql, (*_place(key), token))


def wake_at(tx: Tx, key: Key, time: int) -> None:
    """Have `timers` write at this time, which makes the queue try its waiters again."""
    sql = f"UPDATE minerd_outages SET wake_at = ?3 WHERE {_THIS} AND wake_at IS NOT ?3"
    tx.execute(sql, (*_place(key), time))


def record_prepared(tx: Tx, launch: Launch) -> None:
    """A good fetch lets the work go on, but it does not show that publishing works again."""
    outage = get(tx, launch.key)
    if outage and outage.cause == EndCause.PUBLISH_OUTAGE:
        set_latest_try(tx, launch.key, None)
    elif outage:
        _end(tx, launch.key)


def record_done(tx: Tx, launch: Launch) -> None:
    """An attempt that began before a fetch or a check failed does not show that they work."""
    outage = get(tx, launch.key)
    if outage and (
        launch.token > outage.counted_through or outage.cause == EndCause.PUBLISH_OUTAGE
    ):
        _end(tx, launch.key)


def _end(tx: Tx, key: Key) -> None:
    tx.execute(f"DELETE FROM minerd_outages WHERE {_THIS}", _place(key))
    needs.drop(tx, Subject.origin(key), Kind.REPO_UNAVAILABLE)


def resume(tx: Tx, repo: str | None) -> list[str]:
    """Let each outage's next try start at once. Return the names of their repositories."""
    where = names.Filter(repo and names.folded(repo))
    holding = f"FROM minerd_outages WHERE latest_try NOT NULL AND {where.sql}"
    tries = f"SELECT latest_try {holding}"
    tx.execute(f"UPDATE minerd_launches SET is_resumed = 1 WHERE token IN ({tries})", where.values)
    launches.end_delays(tx, repo, launches.IS_REPOSITORY_TROUBLE)
    return [name for (name,) in tx.execute(f"SELECT repo_full_name {holding}", where.values)]
