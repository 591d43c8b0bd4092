"""The counts behind the metrics. Each has a bounded number of labels."""

from minerd.sqlite.connection import Tx
from minerd.stores.queue import needs

_EVENT_TYPES = 1000
OTHER_TYPES = "(other)"


def events_by_type(tx: Tx) -> dict[str, int]:
    """Anybody may append a new type, so the rarest are counted together."""
    counts = dict(
        tx.execute(
            f"""SELECT substr(CAST(event_type AS TEXT), 1, 1024), count(*) FROM miner_event_ledger
            GROUP BY event_type ORDER BY 2 DESC LIMIT {_EVENT_TYPES}"""
        )
    )
    if len(counts) == _EVENT_TYPES:
        rest = tx.value("SELECT count(*) FROM miner_event_ledger") - sum(counts.values())
        counts[OTHER_TYPES] = counts.get(OTHER_TYPES, 0) + rest
    return dict(sorted(counts.items()))


def needs_by_kind(tx: Tx) -> dict[str, int]:
    counts = dict(tx.execute("SELECT kind, count(*) FROM minerd_needs GROUP BY 1"))
    return {kind.value: counts.get(kind.value, 0) for kind in needs.Kind}


def fleets_by_state(tx: Tx) -> dict[str, int]:
    counts = dict(tx.execute("SELECT state, count(*) FROM minerd_fleets GROUP BY 1"))
    return {state: counts.get(state, 0) for state in ("working", "resting", "draining")}


def totals(tx: Tx) -> tuple[int, int, int]:
    """Pauses, tracked repositories, and the unclosed issues that are followed there."""
    pauses, tracks, followed = tx.execute(
        """SELECT (SELECT count(*) FROM minerd_pauses), (SELECT count(*) FROM minerd_tracks),
            (SELECT count(*) FROM minerd_followed WHERE pace <> 'closed')"""
    ).fetchone()
    return pauses, tracks, followed
