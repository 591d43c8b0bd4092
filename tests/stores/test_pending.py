"""Whoever writes the queue, and however, its index is what a rebuild would derive."""

import random
import sqlite3
from contextlib import closing

import pytest

from minerd.stores.queue import pending_schema, transitions
from minerd.stores.queue.queue_items import Key
from tests.support.daemon import QUEUE, REPO
from tests.support.daemon import request as daemon_request
from tests.support.embedded import URL, embedded
from tests.support.fuzzing import check_index, check_reply
from tests.support.legacy import LATEST, definition

TABLE = "miner_portfolio_queue"
KEY = ("api_base_url", "repo_full_name", "identifier")
VALUES = {
    "api_base_url": [URL, URL, URL + "/", "https://ghe.example/api/v3"],
    "repo_full_name": [REPO, REPO, REPO.upper(), REPO + ".git", "acme/other"],
    "identifier": ["issue:1", "issue:2", "issue:3", "pr:1", "docs"],
    "priority": [0, 0, 1, 2.5],
    "status": ["queued", "queued", "in_progress", "done"],
    "enqueued_at": ["2020-01-01T00:00:00.000Z", "2099-01-01T00:00:00.000Z"],
}


def their_write(chance):
    row = {column: repr(chance.choice(values)) for column, values in VALUES.items()}
    changes = "{} = {}".format(*chance.choice(list(row.items())))
    both = f"{changes}, status = {row['status']}"
    some = " AND ".join(f"{name} = {row[name]}" for name in chance.sample(list(row), 2))
    insert = f"INTO {TABLE} ({', '.join(row)}) VALUES ({', '.join(row.values())})"
    rebuild = f"""CREATE TABLE copy ({definition(QUEUE, LATEST[QUEUE])});
        INSERT INTO copy SELECT * FROM {TABLE} WHERE NOT ({some}) ORDER BY identifier;
        DROP TABLE {TABLE}; ALTER TABLE copy RENAME TO {TABLE}"""
    return chance.choices(
        [
            f"INSERT OR REPLACE {insert}",
            f"INSERT OR IGNORE {insert}",
            f"INSERT {insert} ON CONFLICT ({', '.join(KEY)}) DO UPDATE SET {both}",
            f"UPDATE {TABLE} SET {changes} WHERE {some}",
            f"UPDATE OR REPLACE {TABLE} SET {changes} WHERE {some}",
            f"UPDATE OR IGNORE {TABLE} SET {both} WHERE {some}",
            f"DELETE FROM {TABLE} WHERE {some}",
            rebuild,
        ],
        [6, 3, 3, 5, 5, 4, 2, 0.5],
    )[0]


def our_call(chance):
    repo = {"repoFullName": chance.choice([REPO, "acme/other"])}
    item = repo | {"identifier": chance.choice(VALUES["identifier"])}
    forced, owner = item | {"force": True}, {"owner": chance.choice(["a", "b", None])}
    issue = repo | {"issueNumber": chance.randint(1, 3)}
    return chance.choice(
        [
            ("queue.add", item | {"priority": chance.randrange(3)}),
            ("queue.next", owner),
            ("queue.claimBatch", owner | {"globalWip": 9, "perRepoWip": 3}),
            ("queue.release", forced | {"delaySeconds": chance.choice([0, 9999])}),
            *((f"queue.{verb}", forced) for verb in ("done", "park")),
            *((f"queue.{verb}", item) for verb in ("requeue", "remove")),
            *((f"queue.{verb}", chance.choice([repo, {}])) for verb in ("pause", "resume")),
            ("queue.resume", {}),
            ("claim", issue | owner),
            ("claim.release", issue | {"force": True}),
        ]
    )


@pytest.mark.anyio
@pytest.mark.parametrize("recursive_triggers", [0, 1])
async def test_the_index_follows_any_mix_of_writers(root, recursive_triggers, request):
    chance = random.Random(recursive_triggers)
    async with embedded(root, max_claims_per_repo=3) as daemon:
        with closing(sqlite3.connect(daemon.app.stores.queue.path, isolation_level=None)) as db:
            db.execute(f"PRAGMA recursive_triggers = {recursive_triggers}")
            db.execute("PRAGMA synchronous = OFF")
            for step in range(40 * request.config.getoption("walks")):
                if chance.random() < 0.5:
                    write = their_write(chance)
                    try:
                        db.executescript(f"BEGIN IMMEDIATE; {write}; COMMIT")
                    except sqlite3.IntegrityError as error:
                        assert TABLE in str(error), "one of our tables refused their write"
                        db.execute("ROLLBACK")
                    await daemon.app.stores.queue.catch_up()
                else:
                    write = method, params = our_call(chance)
                    check_reply(await daemon.answer(daemon_request(method, **params)))
                check_index(db, (step, write))


@pytest.mark.anyio
@pytest.mark.parametrize("limit", [1, 2, 1000])
async def test_follow_ups_are_listed_as_they_are_served_and_pass_the_doctors_check(root, limit):
    def put_ahead(tx):
        for number in (7, 2, 5):
            transitions.put_ahead(tx, Key(REPO, URL, f"issue:{number}"))

    async with embedded(root) as daemon:
        for number in range(1, 9):
            item = {"repoFullName": REPO, "identifier": f"issue:{number}"}
            await daemon.call("queue.add", **item, priority=number % 3)
        await daemon.app.stores.queue.write(put_ahead)
        listed, page = [], {"cursor": None, "more": True}
        while page["more"]:
            page = await daemon.call("queue.list", limit=limit, after=page["cursor"])
            listed += [entry["identifier"] for entry in page["entries"]]
        assert listed == [f"issue:{number}" for number in (2, 5, 7, 8, 1, 4, 3, 6)]
        for identifier in listed:
            assert await daemon.app.stores.queue.read(pending_schema.matches_queue)
            assert (await daemon.call("queue.next"))["entry"]["identifier"] == identifier
