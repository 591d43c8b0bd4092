import json
import sqlite3

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from minerd.pulls import portfolio
from minerd.sqlite.connection import Tx
from minerd.sqlite.schema import migrate
from minerd.stores.events import events, prs
from minerd.stores.events.watches import Pr
from minerd.stores.queue import transitions
from minerd.stores.queue.queue_items import Key
from tests.support import legacy
from tests.support.daemon import EVENTS, QUEUE, REPO, refused
from tests.support.simulation import URL, simulated

payloads = st.fixed_dictionaries(
    {"prNumber": st.sampled_from([1, 1, 2, 2, 3.0, 0, -1, 1.5, "2", True, None])},
    optional={"branch": st.sampled_from(["main", "fix", "  ", 5, None, []])},
).map(json.dumps) | st.sampled_from(["{", "[]", "null"])
steps = st.one_of(
    st.tuples(
        st.just("append"),
        st.sampled_from(["manage_pr_update"] * 4 + ["other"]),
        st.sampled_from(["a/b", "A/B", "c/d", None]),
        payloads,
    ),
    st.tuples(st.just("delete"), st.integers(1, 12)),
    st.tuples(st.just("edit"), st.integers(1, 12), payloads),
    st.tuples(st.just("catch up")),
)


def plain_scan(db):
    latest = {}
    sql = "SELECT event_type, repo_full_name, payload_json FROM miner_event_ledger ORDER BY id"
    for event_type, repo, text in db.execute(sql):
        payload = json.loads(text) if text.endswith("}") else {}
        number, branch = payload.get("prNumber"), payload.get("branch")
        if event_type == "manage_pr_update" and repo and number in (1, 2, 3) and number is not True:
            latest[repo.lower(), number] = branch if branch in ("main", "fix") else None
    return latest


@given(st.lists(steps, min_size=10, max_size=50))
def test_the_projection_equals_a_plain_scan_of_any_history(history):
    db = sqlite3.connect(":memory:", factory=Tx, isolation_level=None)
    migrate(db, events.SCHEMA)
    for seq, (step, *values) in enumerate([*history, ("catch up",)]):
        if step == "append":
            sql = "INSERT INTO miner_event_ledger VALUES (NULL, ?, ?, ?, ?, '', NULL)"
            db.execute(sql, (seq, *values))
        elif step == "delete":
            db.execute("DELETE FROM miner_event_ledger WHERE id = ?", values)
        elif step == "edit":
            db.execute("UPDATE miner_event_ledger SET payload_json = ?2 WHERE id = ?1", values)
        else:
            while prs.catch_up(db):
                pass
            projected = {(r.lower(), n): prs.get(db, r, n).branch for r, n, _ in prs.outcomes(db)}
            assert projected == plain_scan(db)
        assert prs.mismatches(db) == []
    db.close()


def test_every_field_of_a_verdict_reads_back_and_one_of_the_wrong_type_is_null():
    samples = ("text", ["a"], True, 7)
    db = sqlite3.connect(":memory:", factory=Tx, isolation_level=None)
    migrate(db, events.SCHEMA)
    for field in msgspec.structs.fields(prs.Verdict)[1:]:
        read = []
        for sample in samples:
            events.append(db, prs.EVENT_TYPE, REPO, {"prNumber": 1, field.encode_name: sample})
            prs.catch_up(db)
            read.append(getattr(prs.get(db, REPO, 1), field.name))
        (kept,) = (value for value in read if value is not None)
        assert msgspec.convert(kept, field.type) == samples[read.index(kept)]
    db.close()


@simulated
async def test_pages_of_any_size_make_up_the_whole_in_key_order(sim):
    named = [Pr(repo, n) for repo in ("a/_x", "a/B", "a/c") for n in (2, 9, 10, 100)]
    failed = [{"name": "x" * 100}] * 20

    def judge(tx):
        for repo, number in named[::2]:
            events.append(tx, prs.EVENT_TYPE, repo, prs.Verdict(number, failed_checks=failed))

    def enqueue(tx):
        for repo, number in named[1::4] + named[::3]:
            transitions.ensure_pr_row(tx, Key(repo.lower(), URL, f"pr:{number}"), False, False)

    async with sim.watcher() as app:
        await app.stores.events.write(judge)
        await app.stores.queue.write(enqueue)
        for repo, number in named[3::4]:
            await sim.watch([number], repo.upper())
        for limit, max_bytes in ((1, None), (5, None), (None, 4000), (None, 1), (None, None)):
            page, found = portfolio.Page([], None, True), []
            while page.more:
                page = await portfolio.page(app.stores, None, page.cursor, limit, max_bytes)
                found += [Pr(row.repo_full_name, row.pr_number).key for row in page.rows]
                assert len(page.rows) <= (limit or len(named))
                assert len(page.rows) == 1 or len(msgspec.json.encode(page.rows)) < (
                    max_bytes or 1e9
                )
            assert found == [pr.key for pr in named]
        assert len((await portfolio.page(app.stores, "A/b", None, 10, None)).rows) == 4
        with refused("cursor_invalid"):
            await portfolio.page(app.stores, None, "a/b#x", 10, None)


def test_status_joins_events_queue_rows_and_run_states(daemon):
    legacy.insert(daemon, EVENTS, [legacy.pr_update(10, outcome="ready"), legacy.pr_update(9)])
    legacy.insert(daemon, QUEUE, [{"identifier": "pr:10", "priority": 2}, {"identifier": "pr:2"}])
    daemon.call("state.set", repoFullName="a/idle", state="idle")
    daemon.on("claim", 1, owner="a")
    status = daemon.ok("manage", "status")
    assert [
        (r["prNumber"], r["outcome"], r["queueStatus"], r["priority"]) for r in status["rows"]
    ] == [*((2, None, "queued", 0), (9, None, None, None), (10, "ready", "queued", 2))]
    assert [(r["repoFullName"], r["runState"], r["prCount"]) for r in status["runPortfolio"]] == [
        *(("a/idle", "idle", 0), (REPO, None, 3))
    ]
    assert status["claims"] == daemon.claims()
    assert daemon.ok("status", "--repo", "A/Idle")["rows"] == []


def test_a_first_start_builds_the_projection_in_batches_and_says_so(unstarted):
    legacy.create(unstarted, EVENTS, rows=(legacy.pr_update(n % 7 + 1) for n in range(12_000)))
    daemon = unstarted.start()
    assert "building the PR portfolio" in daemon.log
    assert len(daemon.call("status")["rows"]) == 7
    assert daemon.restart().log.rpartition("stopped")[2].count("building") == 0


def test_the_doctor_finds_a_wrong_projection_and_its_remedy_works(daemon):
    legacy.insert(daemon, EVENTS, [legacy.pr_update(1)])
    daemon.call("status")
    daemon.sql(EVENTS, "DELETE FROM minerd_prs")
    assert f"differs from the ledger for {REPO}#1; run `minerctl rebuild`" in daemon.fails("doctor")
    assert daemon.ok("rebuild")["prCount"] == 1
    daemon.ok("doctor")
