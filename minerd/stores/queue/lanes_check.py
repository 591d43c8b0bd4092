"""Comparing the index of what may be served with the queue, and deriving it again."""

from minerd.sqlite.connection import Tx
from minerd.stores.queue import lanes_schema, needs

_KEY = "api_base_url, repo_full_name, identifier"
_PAIRS = (
    (
        f"""SELECT {_KEY}, status = 'in_progress', -priority FROM miner_portfolio_queue
        WHERE status IN ('queued', 'in_progress') AND NOT {lanes_schema.IS_PR}""",
        f"SELECT {_KEY}, taken, rank FROM minerd_line",
    ),
    (
        "SELECT repo, lane, host, count(*) FROM minerd_line GROUP BY 1, 2, 3",
        "SELECT repo, lane, host, size FROM minerd_lanes",
    ),
    ("SELECT count(*) FROM minerd_line WHERE taken", "SELECT total FROM minerd_running"),
)


def is_true(tx: Tx) -> bool:
    return not any(
        tx.execute(f"{one} EXCEPT {other} LIMIT 1").fetchone()
        for pair in _PAIRS
        for one, other in (pair, pair[::-1])
    )


def rebuild(tx: Tx) -> None:
    for statement in () if is_true(tx) else (*lanes_schema.REBUILD, *needs.REBUILD):
        tx.execute(statement)
