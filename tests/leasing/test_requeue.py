"""`queue requeue`: several items, a note, a kind of need, and a pull request's number."""

import json

import pytest

from minerd.stores.queue import requeue_notes
from minerd.stores.queue.queue_items import Key
from tests.support.daemon import REPO, refused
from tests.support.embedded import URL, embedded
from tests.support.github import check
from tests.support.terminal import in_process


def park(daemon, *numbers, repo=REPO):
    for number in numbers:
        daemon.on("queue.add", number, repo)
        daemon.on("queue.park", number, repo, note="which database?")


def parked(daemon):
    return [entry["identifier"] for entry in daemon.entries(status="parked")]


def test_several_items_are_requeued_together_or_not_at_all(daemon):
    park(daemon, 1, 2, 3)
    failed = in_process("queue", "requeue", f"{REPO}#1", f"{REPO}#9")
    assert (failed.returncode, "issue:9 is not in the queue" in failed.stderr) == (2, True)
    assert len(parked(daemon)) == 3

    refs = [f"{REPO}#1", REPO, "2", f"{REPO.upper()}#1"]
    printed = in_process("queue", "requeue", *refs, "--note", "use SQLite").stdout
    assert printed == f"queued {REPO} issue:1\nqueued {REPO} issue:2\n"
    assert parked(daemon) == ["issue:3"]
    assert "queued: use SQLite" in in_process("show", f"{REPO}#2").stdout


def test_every_item_with_a_kind_of_need_is_requeued(daemon):
    park(daemon, 1, 2)
    park(daemon, 3, repo="acme/other")
    assert daemon.client().requeue_needs("no_pr") == 0
    printed = in_process("queue", "requeue", "--needs", "parked", "--repo", REPO, "--note", "go")
    assert printed.stdout == "queued 2 items again\n"
    assert parked(daemon) == ["issue:3"]
    assert "no_pr" in in_process("queue", "requeue", "--needs", "no-such").stderr
    for params in {"parked": True}, {"repoFullName": REPO, "identifier": "issue:3"}:
        with refused("invalid_params"):
            daemon.call("queue.requeue", needs="parked", **params)


@pytest.mark.anyio
async def test_a_note_lasts_until_an_attempt_ends_done(root):
    item = {"repoFullName": REPO, "identifier": "issue:1"}
    async with embedded(root / "state") as minerd:

        async def note():
            key = Key(REPO.upper(), URL, "issue:1")
            return await minerd.app.stores.queue.read(lambda tx: requeue_notes.get(tx, key))

        async def attempt(ending):
            await minerd.call("queue.next", owner="agent")
            await minerd.call(ending, **item, owner="agent")

        await minerd.call("queue.add", **item)
        await minerd.call("queue.requeue", **item, note="for an item that is still queued")
        await minerd.call("queue.requeue", **item, note="use SQLite")
        await attempt("queue.release")
        await attempt("queue.park")
        await minerd.call("queue.requeue", **item, note=" ")
        assert await note() == "use SQLite"
        await attempt("queue.done")
        assert await note() is None

        await minerd.call("queue.requeue", **item, note="again")
        await minerd.call("queue.remove", **item)
        assert await note() is None


def test_a_linked_pull_requests_number_stands_for_its_issue(daemon, github):
    github.add(101, checks=[check("test")])
    daemon.on("queue.add", 1)
    log = daemon.call("queue.next", owner="agent", log=True)["log"]
    daemon.on("queue.done", 1, owner="agent")
    daemon.on("watch.add", 101, issueNumber=1)
    pull = f"https://github.com/{REPO}/pull/101"

    assert in_process("show", pull).stdout.startswith(f"{REPO}#1\n")
    assert log in in_process("logs", pull).stderr
    assert in_process("brief", pull).stdout == in_process("brief", f"{REPO}#1").stdout
    requeued = json.loads(in_process("queue", "requeue", pull, f"{REPO}#1", "--json").stdout)
    assert [entry["identifier"] for entry in requeued["entries"]] == ["issue:1"]

    daemon.on("queue.add", 101)
    assert (
        daemon.call("show", repoFullName=REPO, identifier="issue:101")["entry"]["identifier"]
        == "issue:101"
    )
