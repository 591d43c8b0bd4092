import json
import shutil

import pytest

from minerd.settings import STORE_NAMES
from tests.support import legacy
from tests.support.daemon import CLAIMS, EVENTS, QUEUE, RUNS, Daemon
from tests.support.legacy import LATEST, TABLES
from tests.support.waiting import until

ROWS = {
    RUNS: [{"state": "planning"}, {"repo_full_name": "Acme/Widgets", "state": "idle"}],
    CLAIMS: [{"id": 7, "issue_number": 1, "note": "caf\u00e9"}, {"id": 9, "issue_number": 2}],
    QUEUE: [{"identifier": "z", "priority": 1.5}, {"identifier": "a", "priority": 1.5}],
    EVENTS: [legacy.pr_update(1), legacy.event(repo=None)],
}


def narrowed(actual, expected):
    """`actual` without the keys that are new."""
    if isinstance(expected, dict):
        return {key: narrowed(actual[key], value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [narrowed(*pair) for pair in zip(actual, expected, strict=True)]
    return actual


def layout(daemon, store):
    table = TABLES[store]
    keys = f"""SELECT origin, group_concat(i.name) FROM pragma_index_list('{table}') l,
        pragma_index_info(l.name) i WHERE l."unique" GROUP BY l.name"""
    ours = "SELECT name, sql FROM sqlite_master WHERE name LIKE 'minerd%' ORDER BY name"
    queries = ("PRAGMA user_version", f"PRAGMA table_info({table})", keys, ours)
    return [daemon.sql(store, query) for query in queries]


@pytest.mark.parametrize("release", ["current", "unversioned"])
def test_real_files_read_back_as_their_release_read_them(unstarted, test_data, release):
    source = test_data / "legacy-stores" / release
    unstarted.state.mkdir()
    for file in source.glob("*.sqlite3"):
        shutil.copyfile(file, unstarted.state / file.name)
    daemon = unstarted.start()
    actual = {
        "status": daemon.ok("status"),
        "claims": daemon.ok("claim", "list")["claims"],
        "entries": daemon.ok("queue", "list")["entries"],
        "events": daemon.ok("ledger", "list")["events"],
    }
    expected = json.loads((source / "expected.json").read_text())
    assert narrowed(actual, expected) == expected
    daemon.ok("doctor")


@pytest.mark.slow
@pytest.mark.parametrize("version", range(6))
def test_every_version_migrates_to_the_fresh_schema_and_keeps_its_rows(unstarted, github, version):
    before = {}
    for store in STORE_NAMES:
        legacy.create(unstarted, store, min(version, LATEST[store]), ROWS[store])
        cursor = unstarted.connect(store).execute(f"SELECT * FROM {TABLES[store]} ORDER BY rowid")
        before[store] = ", ".join(column[0] for column in cursor.description), cursor.fetchall()
    unstarted.sql(CLAIMS, "UPDATE sqlite_sequence SET seq = 40")
    daemon = unstarted.start()
    fresh = Daemon(daemon.root / "fresh", github.url)
    fresh.start().stop()
    for store, (columns, rows) in before.items():
        assert daemon.sql(store, f"SELECT {columns} FROM {TABLES[store]} ORDER BY rowid") == rows
        assert layout(daemon, store) == layout(fresh, store)
        assert fresh.sql(store, "PRAGMA user_version") == [(LATEST[store],)]
    assert [(e["identifier"], e["apiBaseUrl"]) for e in daemon.entries()] == [
        *(("z", legacy.PUBLIC), ("a", legacy.PUBLIC))
    ]
    assert daemon.on("claim", 3)["claim"]["id"] == 41
    fresh.clean_up()


def test_an_unstamped_queue_keeps_leased_at_and_columns_that_we_do_not_know(unstarted):
    legacy.create(unstarted, QUEUE, 2, [{"identifier": "a", "leased_at": legacy.THEN}])
    unstarted.sql(QUEUE, "ALTER TABLE miner_portfolio_queue ADD COLUMN extra TEXT DEFAULT 'x'")
    unstarted.sql(QUEUE, "PRAGMA user_version = 0")
    kept = unstarted.start().sql(QUEUE, "SELECT leased_at, extra FROM miner_portfolio_queue")
    assert kept == [(legacy.THEN, "x")]


@pytest.mark.damages_stores
def test_a_row_that_does_not_fit_fails_its_step_by_name_and_nothing_is_dropped(unstarted):
    legacy.create(
        unstarted, CLAIMS, 1, [{"issue_number": 1}, {"issue_number": 77, "status": "odd"}]
    )
    error = unstarted.fails(program="minerd")
    assert str(unstarted.path(CLAIMS)) in error
    assert "row 2" in error
    assert "77" in error
    assert unstarted.sql(CLAIMS, "SELECT count(*) FROM miner_claims") == [(2,)]
    assert unstarted.sql(CLAIMS, "PRAGMA user_version") == [(1,)]


@pytest.mark.damages_stores
def test_a_later_version_opens_if_it_has_our_columns_and_is_not_stamped_down(unstarted):
    legacy.create(unstarted, CLAIMS, 9)
    daemon = unstarted.start()
    assert daemon.on("claim", 1)["acquired"]
    daemon.stop()
    assert daemon.sql(CLAIMS, "PRAGMA user_version") == [(9,)]
    daemon.sql(CLAIMS, "ALTER TABLE miner_claims DROP COLUMN note")
    assert "lacks the column note" in daemon.fails(program="minerd")


@pytest.mark.damages_stores
def test_a_later_version_of_our_own_tables_is_refused(daemon):
    daemon.stop()
    daemon.sql(QUEUE, "UPDATE minerd_meta SET value = 99 WHERE key = 'version'")
    assert "newer minerd" in daemon.fails(program="minerd")


@pytest.mark.slow
@pytest.mark.parametrize("store", STORE_NAMES)
def test_loopover_miner_can_rebuild_its_table_and_our_triggers_come_back(daemon, store):
    daemon.on("queue.add", 1)
    daemon.call("queue.next", owner="a")
    before, table = layout(daemon, store), TABLES[store]
    daemon.connect(store).executescript(
        f"""BEGIN IMMEDIATE; CREATE TABLE next ({legacy.definition(store, LATEST[store])});
        INSERT INTO next SELECT * FROM {table}; DROP TABLE {table};
        ALTER TABLE next RENAME TO {table}; COMMIT"""
    )
    assert daemon.call("status")["claims"][0]["owner"] == "a"
    assert daemon.entries()[0]["owner"] == "a"
    until(lambda: layout(daemon, store) == before)


def test_loopover_miners_release_frees_an_owned_claim(daemon):
    daemon.on("claim", 1, owner="a")
    daemon.sql(CLAIMS, "UPDATE miner_claims SET status = 'released'")
    daemon.sql(CLAIMS, "UPDATE miner_claims SET status = 'active'")
    assert daemon.claims()[0]["owner"] is None
    assert [event["payload"].get("owner") for event in daemon.events()] == ["a", "a", None]
