"""Outages: the repositories that a fleet cannot clone, fetch, check or publish to.

An outage holds back the repository's items from the fleet that met it, since another may have other
flags or logins. That fleet gets one try at a time, which `leasing.bounds` times. Once it has gone,
the next fleet's try ends or continues it. A trigger ends it when no unfinished item is left.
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
_IS_OF_PUBLISHING = f"cause = '{EndCause.PUBLISH_OUTAGE}'"
_OF_REPOSITORY = "repo_full_name = ?1 AND api_base_url = ?2"
_THIS = f"{_OF_REPOSITORY} AND fleet = ?3"
_THIS_OR_LEFT = (
    f"{_OF_REPOSITORY} AND (fleet = ?3 OR fleet NOT IN (SELECT name FROM minerd_fleets))"
)


class Outage(NamedTuple):
    cause: str
    failures: int
    counted_through: int
    """The launches up to this token ran beside the last failure, so theirs are the same one."""
    latest_try: int | None
    """The token of the launch that the next try waits for. It is None if nothing is held back."""


def _place(key: Key, fleet: str) -> tuple[str, str, str]:
    return (*key.folded()[:2], fleet)


def get(tx: Tx, key: Key, fleet: str) -> Outage | None:
    """The outage that this fleet has met in this item's repository."""
    sql = f"SELECT {', '.join(Outage._fields)} FROM minerd_outages WHERE {_THIS}"
    row = tx.execute(sql, _place(key, fleet)).fetchone()
    return Outage._make(row) if row else None


def record_failure(
    tx: Tx, launch: Launch, cause: EndCause, detail: str | None, remedy: str | None
) -> None:
    item = queue_items.find(tx, launch.key)
    if item is None or item.status == "done":
        return
    old, place = get(tx, launch.key, launch.fleet), _place(launch.key, launch.fleet)
    if old and launch.token <= old.counted_through:
        outage = old._replace(cause=cause, latest_try=old.latest_try or launch.token)
    else:
        earlier = tx.value(
            f"SELECT max(failures) FROM minerd_outages WHERE {_THIS_OR_LEFT}", *place
        )
        outage = Outage(cause, (earlier or 0) + 1, launches.latest_token(tx), launch.token)
    tx.execute(f"DELETE FROM minerd_outages WHERE {_THIS_OR_LEFT}", place)
    tx.execute("INSERT INTO minerd_outages VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", (*place, *outage))
    is_shown = needs.current_kind(tx, Subject.origin(item.key)) is not None
    if is_shown or cause in _LASTING or outage.failures >= _FAILURES_BEFORE_A_NEED:
        detail = detail or "the repository cannot be used"
        needs.put(tx, Subject.origin(item.key), Kind.REPO_UNAVAILABLE, detail, action=remedy)


def set_latest_try(tx: Tx, key: Key, fleet: str, token: int | None) -> None:
    sql = f"UPDATE minerd_outages SET latest_try = ?4 WHERE {_THIS} AND latest_try NOT NULL"
    tx.execute(sql, (*_place(key, fleet), token))


def wake_at(tx: Tx, latest_try: Launch, time: int) -> None:
    """Have `timers` write at this time, which makes the queue try its waiters again."""
    sql = f"UPDATE minerd_outages SET wake_at = ?4 WHERE {_THIS} AND wake_at IS NOT ?4"
    tx.execute(sql, (*_place(latest_try.key, latest_try.fleet), time))


def record_prepared(tx: Tx, launch: Launch) -> None:
    """A good fetch lets the work go on, but it does not show that publishing works again."""
    set_latest_try(tx, launch.key, launch.fleet, None)
    _end(tx, launch, f"NOT {_IS_OF_PUBLISHING}")


def record_done(tx: Tx, launch: Launch) -> None:
    """An attempt that began before a fetch or a check failed does not show that they work."""
    _end(tx, launch, f"(counted_through < {launch.token} OR {_IS_OF_PUBLISHING})")


def _end(tx: Tx, launch: Launch, condition: str) -> None:
    place = _place(launch.key, launch.fleet)
    ended = tx.execute(f"DELETE FROM minerd_outages WHERE {_THIS_OR_LEFT} AND {condition}", place)
    remaining = f"SELECT 1 FROM minerd_outages WHERE {_OF_REPOSITORY}"
    if ended.rowcount and not tx.value(remaining, *place[:2]):
        needs.drop(tx, Subject.origin(launch.key), Kind.REPO_UNAVAILABLE)


def resume(tx: Tx, repo: str | None) -> list[str]:
    """Let each outage's next try start at once. Return the names of their repositories."""
    where = names.Filter(repo and names.folded(repo))
    holding = f"FROM minerd_outages WHERE latest_try NOT NULL AND {where.sql}"
    tries = f"SELECT latest_try {holding}"
    tx.execute(f"UPDATE minerd_launches SET is_resumed = 1 WHERE token IN ({tries})", where.values)
    launches.end_delays(tx, repo, launches.IS_REPOSITORY_TROUBLE)
    return [
        name for (name,) in tx.execute(f"SELECT DISTINCT repo_full_name {holding}", where.values)
    ]
