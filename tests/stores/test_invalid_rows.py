"""No value that another program can store stops a task or a listing, or is served for ever."""

import re
import sqlite3
from contextlib import closing, suppress

import pytest

from minerctl import MinerdError
from minerd.sqlite.connection import connect_directly
from minerd.stores import invalid_rows
from minerd.stores.opening import SCHEMAS
from tests.support import legacy
from tests.support.daemon import CLAIMS, EVENTS, QUEUE, REPO, RUNS
from tests.support.legacy import TABLES, THEN
from tests.support.waiting import until

pytestmark = pytest.mark.damages_stores
# These are SQL, since Python could bind few of them.
NEVER_VALID = ["x'00ff'", "x''"]
ODD = [
    *NEVER_VALID,
    *("NULL", "''", "' '", "' padded '", "'a' || char(0) || 'b'", "CAST(x'c328ff' AS TEXT)"),
    *("0", "-1", "1.5", "9223372036854775807", "-9223372036854775808", "1e999", "-1e999"),
    *("'issue:0'", "'issue:99999999999999999999'", "'pr:99999999999999999999'", "'pr:0'"),
    *("'a/b/c'", "'[1'", "'[1]'", """'{"prNumber": 1e999}'""", "'9999-99-99'", "'0000-01-01'"),
    *("char(27) || '[2J'", "hex(zeroblob(2000))", "CAST('acme/widgets' AS BLOB)"),
]
LISTINGS = [
    *("status", "claim.list", "queue.list", "queue.dashboard", "events.read", "metrics"),
    *("claim.reclaim", "portfolio.rebuild", "track.list"),
]


def plain_rows(store, url, n):
    """One for each state that a row can be in, as SQL."""
    place = {"api_base_url": f"'{url}'", "repo_full_name": f"'{REPO}'"}
    then = f"'{THEN}'"
    if store == RUNS:
        return [place | {"repo_full_name": f"'acme/r{n}'", "state": "'idle'", "updated_at": then}]
    if store == CLAIMS:
        claim = {"id": n, "issue_number": 10_000 + n, "claimed_at": then, "status": "'active'"}
        return [place | claim | {"note": "NULL"}]
    if store == EVENTS:
        event = {"id": n, "seq": n, "event_type": "'manage_pr_update'", "created_at": then}
        payload = f"""'{{"prNumber": {n}}}'"""
        return [event | {"repo_full_name": f"'{REPO}'", "payload_json": payload}]
    item = place | {"priority": 0, "enqueued_at": then, "leased_at": then}
    item |= dict.fromkeys(("attempts_count", "consecutive_failures", "reenqueue_count"), 0)
    return [
        item | {"identifier": f"'issue:{n}'", "status": "'queued'"},
        item | {"identifier": f"'issue:{n + 1}'", "status": "'in_progress'"},
        item | {"identifier": f"'pr:{n}'", "status": "'queued'"},
    ]


def store_odd_rows(daemon, store, values=ODD, only=None):
    """Each value in each column that takes it. Gives the column of each row."""
    url, table, stored = daemon.env["MINERD_GITHUB_API_URL"], TABLES[store], {}
    columns = [only] if only else plain_rows(store, url, 0)[0]
    cases = [(column, value) for column in columns for value in values]
    with closing(daemon.connect(store)) as file:
        file.execute("PRAGMA synchronous = OFF")
        for n, (column, value) in enumerate(cases, 500):
            if (column, value) == ("id", "9223372036854775807"):
                continue  # SQLite itself then refuses every insert, to every program.
            for row in plain_rows(store, url, 2 * n):
                row[column] = value
                given = ", ".join(map(str, row.values()))
                sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({given})"
                with suppress(sqlite3.IntegrityError):
                    stored[file.execute(sql).lastrowid] = column
    return stored


def failures_of_listings(daemon):
    for method in LISTINGS:
        try:
            cursors, page = [], daemon.call(method)
            while page.get("more"):
                assert page["cursor"] not in cursors, f"{method} goes round in a circle"
                cursors.append(page["cursor"])
                page = daemon.call(method, after=page["cursor"])
        except MinerdError as error:
            yield f"{method}: {error}"
    for command in ("status", "claim list", "queue list", "queue dashboard", "ledger list"):
        done = daemon.ctl(*command.split())
        if done.returncode or "\x1b" in done.stdout:
            yield f"minerctl {command}: {done.stderr or 'printed an escape'}"


def work_through_the_queue(daemon):
    """As an agent would. Gives what was served and could not be finished."""
    client, served = daemon.client(), set()
    terms = {"owner": "agent", "globalWip": 9999, "perRepoWip": 9999}
    while entries := daemon.call("queue.claimBatch", **terms)["claimed"]:
        for entry in entries:
            key = entry["apiBaseUrl"], entry["repoFullName"], entry["identifier"]
            assert key not in served, f"{key} is served again"
            served.add(key)
            try:
                client.done(entry)
            except MinerdError as error:
                yield f"{str(key)[:200]}: {error}"
    assert len(served) > 100


@pytest.mark.slow
@pytest.mark.parametrize("when", ["before the first start", "while serving"])
def test_odd_values_in_every_column_stop_nothing(unstarted, when):
    daemon = unstarted
    daemon.env["LOOPOVER_MINER_LEDGER_RETENTION_DAYS"] = "36500"
    for store in TABLES:
        legacy.create(daemon, store)  # With no CHECK constraints, it takes even more than ours.
    if when == "while serving":
        daemon.start().call("track.add", repoFullName=REPO)
    for store in reversed(TABLES):
        store_odd_rows(daemon, store, ODD if when == "while serving" else ODD[::2])
    if when != "while serving":
        daemon.start()
    failures = [*failures_of_listings(daemon), *work_through_the_queue(daemon)]
    assert not failures, "\n".join(failures)

    cursor = daemon.call("events.read", fromNow=True)["cursor"]
    daemon.on("claim", 7, owner="a", ttlSeconds=0.01)
    daemon.on("queue.add", 8)
    daemon.call("state.set", repoFullName=REPO, state="idle")
    wanted = {"claim_expired", "queue_added", "run_state_changed"}
    until(lambda: wanted <= {event["type"] for event in daemon.events(after=cursor)}, 10)
    assert daemon.call("show", repoFullName=REPO, identifier="issue:8")["events"]
    named = re.findall(r"(?:failed:| \|) ([a-z -]+):", daemon.fails("doctor"))
    assert named == [f"{store} rows" for store in TABLES]
    daemon.ok("backup", "copy")
    daemon.ok("purge", "--repo", REPO)
    assert not [line for line in daemon.log.splitlines() if " info: " not in line]


@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: schema.name)
def test_an_odd_value_is_found_in_each_column_and_a_plain_row_is_not(unstarted, schema):
    legacy.create(unstarted, schema.name)
    with closing(connect_directly(unstarted.path(schema.name))) as tx:
        assert store_odd_rows(unstarted, schema.name, ["'Acme/Widgets.git'"], "repo_full_name")
        assert invalid_rows.find(tx, schema, 99) == {}
        unstarted.sql(schema.name, f"DELETE FROM {schema.table}")
        stored = store_odd_rows(unstarted, schema.name, NEVER_VALID[:1])
        found = invalid_rows.find(tx, schema, 99)
    assert all(columns == [stored[rowid]] for rowid, columns in found.items())
    assert {columns[0] for columns in found.values()} == set(schema.columns) - {"id"}


def test_the_doctor_names_a_key_that_no_call_can_and_its_remedy_works(daemon):
    legacy.insert(daemon, QUEUE, [{"identifier": "issue:1"}, {"identifier": " chore "}])
    legacy.insert(daemon, QUEUE, [{"identifier": "issue:3", "repo_full_name": "not a repository"}])
    report = daemon.fails("doctor")
    assert "row 2 (identifier), 3 (repo_full_name) of miner_portfolio_queue" in report
    daemon.sql(QUEUE, report.split("'")[1])
    assert [entry["identifier"] for entry in daemon.entries()] == ["issue:1"]
