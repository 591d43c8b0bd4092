"""Kills the daemon at random under mixed load. `--kills 1000` is the long version."""

import os
import random
import threading
import time
from collections import Counter, defaultdict
from itertools import count, pairwise

import pytest

from minerctl import Client, MinerdError
from minerd.settings import STORE_NAMES
from tests.support.daemon import CLAIMS, QUEUE, REPO
from tests.support.forked import ForkedDaemon
from tests.support.fuzzing import check_index
from tests.support.github import check
from tests.support.issues import Issues
from tests.support.model import key_of, store_of
from tests.support.waiting import until

CONTESTED, CLAIMED = "acme/contested", "acme/claimed"
pytestmark = pytest.mark.timeout(0)


@pytest.fixture
def daemon(root, github):
    daemon = ForkedDaemon(root, github.url, "http_imported")
    yield daemon
    daemon.clean_up()
    assert "Traceback" not in daemon.log


class Load:
    """What the workers share."""

    def __init__(self):
        self.numbers, self.last_added = count(1), 1
        self.acknowledged = []
        self.unclaimed = set()
        """The tokens of the items whose holder set out to release only the claim."""


class Worker(threading.Thread):
    """Makes calls until the daemon dies, and keeps what was acknowledged."""

    def __init__(self, daemon, load, seed):
        super().__init__()
        self.client = Client(daemon.socket, owner=f"worker-{seed}")
        self.owner, self.load, self.random = self.client.owner, load, random.Random(seed)
        self.failure = None

    def run(self):
        steps = {self.claim: 4, self.contest: 3, self.snatch: 2, self.add: 5, self.append: 2}
        steps |= {self.take: 5, self.take_batch: 1, self.requeue: 0.5, self.pause: 0.2}
        while self.failure is None:
            try:
                self.random.choices(list(steps), steps.values())[0](next(self.load.numbers))
            except MinerdError as error:
                self.failure = None if error.kind == "claim_held" else error
        self.client.close()

    def note(self, event, record, owner=None, note=None):
        self.load.acknowledged.append((event, key_of(record), owner, note))

    def claim(self, number, repo=CLAIMED):
        claim = self.client.claim(repo, number)["claim"]
        self.note("claim_acquired", claim, self.owner)
        return claim

    def contest(self, number, repo=CONTESTED):
        claim = self.claim(number % 3 + 1 if repo == CONTESTED else number, repo)
        self.note("claim_released", self.client.release_claim(claim), self.owner)

    def snatch(self, _):
        """Race the takers for the newest item's issue."""
        self.contest(self.load.last_added, REPO)

    def add(self, number):
        self.note("queue_added", self.client.add(REPO, f"issue:{number}"))
        self.load.last_added = number

    def take(self, number):
        if entry := self.client.next(wait=self.random.choice([0, 0.01])):
            self.work([entry], str(number))

    def take_batch(self, _):
        caps = {"globalWip": 12, "perRepoWip": 12}
        self.work(self.client.call("queue.claimBatch", owner=self.owner, **caps)["claimed"], None)

    def work(self, entries, note):
        for entry in entries:
            self.note("queue_taken", entry, self.owner)
            self.note("claim_acquired", entry, self.owner)
        for entry in entries:
            if self.random.random() < 0.15:
                self.load.unclaimed.add(entry["token"])
                issue = {"repoFullName": REPO, "issueNumber": int(entry["identifier"][6:])}
                self.client.call("claim.release", **issue, token=entry["token"])
            endings = [self.client.done, self.client.release, self.client.park]
            (end,) = self.random.choices(endings, [7, 2, 1])
            end(entry, note=note)
            self.note(
                "queue_done" if end == endings[0] else "queue_released", entry, self.owner, note
            )
            self.note("claim_released", entry, self.owner)
            if end == endings[2]:
                self.note("needs_you", entry)

    def requeue(self, _):
        for entry in self.client.call("queue.requeue", parked=True)["entries"]:
            self.note("queue_added", entry)

    def pause(self, number):
        place = {"repoFullName": REPO}
        self.client.call("queue.pause", **place, forSeconds=0.02, note=str(number))
        self.note("queue_paused", place, note=str(number))
        self.client.call("fleet.report", name="fleet", pid=os.getpid(), jobs=number)

    def append(self, number):
        event = self.client.append("noted", {"identifier": number}, REPO)
        self.note("noted", event | event["payload"])


def gist(event):
    payload = event["payload"]
    return event["type"], key_of(event | payload), payload.get("owner"), payload.get("note")


MAY_FOLLOW = {
    None: {"claim_acquired", "queue_added", "queue_paused", "noted"},
    "claim_acquired": {"claim_released", "claim_expired"},
    "claim_released": {"claim_acquired"},
    "claim_expired": {"claim_acquired"},
    "queue_added": {"queue_taken"},
    "queue_taken": {"queue_done", "queue_released", "queue_expired"},
    "queue_released": {"queue_taken", "queue_parked"},
    "queue_expired": {"queue_taken"},
    "queue_parked": {"needs_you"},
    "needs_you": {"queue_added"},
    "queue_paused": {"queue_paused", "queue_resumed"},
    "queue_resumed": {"queue_paused"},
}
STATE_AFTER = {"claim_acquired": "active", "queue_taken": "in_progress", "queue_done": "done"}
STATE_AFTER |= {"claim_released": "released", "claim_expired": "expired", "needs_you": "parked"}


def check_stores_against_events(daemon, histories, load):
    client = daemon.client()
    claims = {key_of(claim): claim for claim in client.claims()}
    entries = {key_of(entry): entry for entry in client.entries()}
    stored = {(CLAIMS, key): claim["status"] for key, claim in claims.items()}
    stored |= {(QUEUE, key): "parked" if e["parked"] else e["status"] for key, e in entries.items()}
    told = {
        subject: STATE_AFTER.get(history[-1], "queued")
        for subject, history in histories.items()
        if history[0] not in ("noted", "queue_paused")
    }
    assert stored == told
    assert daemon.call("status")["needsYouCount"] == list(stored.values()).count("parked")
    for key, entry in entries.items():
        assert histories[QUEUE, key].count("queue_taken") == entry["attempts"]
        claim = claims.get(key, {})
        assert claim.get("itemToken") in (None, entry["token"])
        if entry["token"] and (claim.get("owner") or entry["token"] not in load.unclaimed):
            assert claim["owner"] == entry["owner"]
    check_index(daemon.connect(QUEUE))
    for store in STORE_NAMES:
        assert daemon.sql(store, "PRAGMA integrity_check") == [("ok",)]


@pytest.mark.slow
def test_nothing_acknowledged_is_lost_and_each_change_is_one_event(daemon, request):
    kills, chance, load = request.config.getoption("kills"), random.Random(1), Load()
    daemon.start(MINERD_MAX_FAILURES=1000)
    histories, cursor, total = defaultdict(list), 0, 0
    for kill in range(kills):
        workers = [Worker(daemon, load, kill * 8 + n) for n in range(8)]
        for worker in workers:
            worker.start()
        enough = chance.randrange(1, 300)
        until(lambda: len(load.acknowledged) >= enough)  # noqa: B023
        daemon.kill()
        for worker in workers:
            worker.join()
            assert worker.failure.kind == "daemon_unreachable"
        for store in (CLAIMS, QUEUE) if kill % 3 == 2 else ():
            daemon.sql(store, "UPDATE minerd_leases SET expires_at = 1 WHERE follows IS NULL")
        events = daemon.start().events(after=cursor)
        assert not Counter(load.acknowledged) - Counter(map(gist, events))
        assert all(second["seq"] == first["seq"] + 1 for first, second in pairwise(events))
        for event_type, key, *_ in map(gist, events):
            history = histories[store_of(event_type), key]
            # Two acquisitions in a row would be two holders, or one change told twice.
            assert event_type in MAY_FOLLOW[history[-1] if history else None], (key, history)
            history.append(event_type)
        cursor, total = events[-1]["id"], total + len(load.acknowledged)
        load.acknowledged.clear()
        if kill < 10 or kill % 50 == 0 or kill == kills - 1:
            check_stores_against_events(daemon, histories, load)
        daemon.forget_ended()
    print(f"{kills} kills, {total} acknowledged changes, {cursor} events")


def act_as_agent_and_maintainer(daemon, issues):
    """The first attempt opens a pull request that fails, and the second mends it."""
    daemon.take(owner="agent", ttlSeconds=10**6)
    for entry in daemon.entries(status="in_progress"):
        issue = issues.get(REPO, int(entry["identifier"][6:]))
        if entry["attempts"] == 1:
            issues.open_pull(issue, 10_000 + issue.number, checks=[check("test", "failure")])
        else:
            issues.github.push(issue.closed_by[0], [check("test")])
        daemon.on("queue.done", issue.number, owner="agent")
    for need in daemon.call("status", rows=False)["needsYou"]:
        if need["kind"] == "pr_can_merge":
            issues.merge(issues.get(REPO, int(need["identifier"][6:])))


@pytest.mark.slow
def test_no_kill_loses_or_repeats_a_step_from_label_to_merge(daemon, github, request):
    kills, chance, issues = request.config.getoption("kills"), random.Random(1), github.part(Issues)
    for quota in github.quotas.values():
        quota.limit, quota.period = 1_000_000, 1  # The daemon paces itself by the hourly limit.
    daemon.start(GH_TOKEN="test-token", MINERD_POLL_INTERVAL=0.2)
    daemon.call("track.add", repoFullName=REPO, labels=["agent"])
    for kill in range(kills):
        if kill % 4 == 0:
            issues.add(kill + 1, labels=["agent"])
        act_as_agent_and_maintainer(daemon, issues)
        # What a reply leads to is written within moments of it.
        requests, deadline = len(github.seen) + chance.randrange(1, 12), time.monotonic() + 0.5
        while len(github.seen) < requests and time.monotonic() < deadline:
            time.sleep(0.001)
        time.sleep(chance.random() * 0.02)
        daemon.kill()
        daemon.start().forget_ended()
    numbers = list(issues.by_repo[REPO])

    def merged():
        act_as_agent_and_maintainer(daemon, issues)
        return sum(row["outcome"] == "merged" for row in daemon.call("status")["rows"])

    # A long run leaves a backlog, so the patience is for each step of progress, not for all.
    while (count := merged()) < len(numbers):
        until(lambda count=count: merged() > count, patience=60)
    for number in numbers:
        story = daemon.call("show", repoFullName=REPO, identifier=f"issue:{number}")
        own = [e for e in story["events"] if e["payload"].get("identifier") == f"issue:{number}"]
        steps = [e["payload"].get("kind", e["type"]) for e in own]
        # At this interval a backlog of polls outlasts the wait for `stalled`, which is no step.
        steps = [step for step in steps if step != "stalled"]
        assert steps == [*["queue_added", "queue_taken", "queue_done"] * 2, "pr_can_merge"]
    print(f"{kills} kills, {len(numbers)} issues from label to merge")
