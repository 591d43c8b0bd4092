"""The hot paths do the same work at any size: by their query plans, and by SQLite's step count."""

import re
import sqlite3
from contextlib import closing

import pytest
from minerd.stores.picking import Picker, Wish

from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import migrate
from minerd.stores import claims, claims_schema, events, prs, queue, queue_items, queue_schema
from minerd.stores.claims import Issue
from minerd.stores.leases import Proof, Terms
from minerd.stores.names import Filter
from minerd.stores.queue_items import Key

URL = "https://api.github.com"
ROWS = {
    claims_schema.SCHEMA.name: f"""miner_claims (api_base_url, repo_full_name, issue_number,
        claimed_at, status) SELECT '{URL}', 'a/b', n, '', iif(n < 5, 'active', 'released')""",
    queue_schema.SCHEMA.name: f"""miner_portfolio_queue (api_base_url, repo_full_name, identifier,
        priority, enqueued_at)
        SELECT '{URL}', iif(n < 5, 'c/d', 'a/b'), 'issue:' || n, n > 4, ''""",
    events.SCHEMA.name: """miner_event_ledger (seq, event_type, repo_full_name, payload_json,
        created_at) SELECT n, iif(n < 5, 'rare', 'manage_pr_update'), iif(n < 5, 'c/d', 'a/b'),
        json_object('prNumber', n % 20), ''""",
}


def take(tx, repo_cap=None):
    queue.expire_overdue(tx, 5)
    queue.take_back_abandoned(tx, 5)
    return Picker(tx, Wish(Terms("a"), None, None, None, repo_cap), lambda _: None).take_best()[0]


def claim_and_release(tx):
    for number in (50, 999_999):
        claims.expire_overdue(tx)
        claims.acquire(tx, Issue("A/B", URL, number), Terms("a"), cap=100)
        claims.release(tx, Issue("A/B", URL, number), Proof("a"))


def take_and_finish(tx):
    item = take(tx)
    queue.finish(tx, Key(item.repo, URL, item.identifier), Proof("a"))


def take_past_a_capped_repository(tx):
    assert [take(tx, repo_cap=1).repo for _ in range(2)] == ["a/b", "c/d"]


HOT_PATHS = {
    "claim": (claims_schema, claim_and_release),
    "active claims": (claims_schema, lambda tx: claims.page(tx, Filter(), "active", 0, 10)),
    "active claims of a repo": (
        claims_schema,
        lambda tx: claims.page(tx, Filter("a/b"), "active", 0, 10),
    ),
    "page of claims": (claims_schema, lambda tx: claims.page(tx, Filter("a/b"), None, 50, 10)),
    "count of claims": (claims_schema, lambda tx: claims.count_active(tx, Filter("a/b"))),
    "add": (queue_schema, lambda tx: queue.add(tx, Key("A/B", URL, "new"), 0)),
    "next and done": (queue_schema, take_and_finish),
    "capped next": (queue_schema, take_past_a_capped_repository),
    "page of items": (queue_schema, lambda tx: queue_items.page(tx, Filter(), (1, "", 50), 10)),
    "pr rows": (queue_schema, lambda tx: queue_items.pr_rows(tx, None)),
    "append": (events, lambda tx: events.append(tx, "x", "A/B", {})),
    "page of events": (events, lambda tx: events.page(tx, Filter(), 50, 0, 10)),
    "events of a repo": (events, lambda tx: events.page(tx, Filter("C/D"), None, 0, 10)),
    "events of a type": (
        events,
        lambda tx: events.page(tx, Filter().add("event_type = ?", "rare"), None, 0, 10),
    ),
    "portfolio": (events, lambda tx: (prs.is_behind(tx), prs.listed(tx, None))),
}


def work_done(schema, action, rows):
    with closing(sqlite3.connect(":memory:", factory=Tx, isolation_level=None)) as tx:
        migrate(tx, schema)
        numbers = f"WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s LIMIT {rows})"
        tx.execute(f"{numbers} INSERT INTO {ROWS[schema.name]} FROM s")
        while schema is events.SCHEMA and prs.catch_up(tx):
            pass
        statements, steps = [], []
        tx.set_trace_callback(statements.append)
        tx.set_progress_handler(lambda: steps.append(1), 1)
        action(tx)
        tx.set_trace_callback(None)
        count = len(steps)
        explainable = (sql for sql in statements if not sql.startswith("--"))
        return count, [
            row[3] for sql in explainable for row in tx.execute(f"EXPLAIN QUERY PLAN {sql}")
        ]


@pytest.mark.parametrize("name", HOT_PATHS)
def test_work_does_not_grow_with_the_store(name):
    module, action = HOT_PATHS[name]
    small, _ = work_done(module.SCHEMA, action, 100)
    large, plans = work_done(module.SCHEMA, action, 5000)
    assert 0 < large <= small * 1.1
    assert not [plan for plan in plans if re.fullmatch(r"SCAN (miner_\w+|q)", plan)]
