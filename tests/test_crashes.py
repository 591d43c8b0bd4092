"""Kills the daemon at random under mixed load. `--kills 1000` is the long version."""

import random
import threading
from collections import Counter, defaultdict
from itertools import count, pairwise

import pytest

from minerctl import Client, MinerdError
from minerd.settings import STORE_NAMES
from tests.support.daemon import CLAIMS, QUEUE, REPO
from tests.support.waiting import until

CONTESTED = "acme/contested"


class Worker(threading.Thread):
    """Makes calls until the daemon dies, and keeps what was acknowledged."""

    def __init__(self, daemon, acknowledged, numbers, seed):
        super().__init__()
        self.client = Client(daemon.socket, owner=f"worker-{seed}")
        self.acknowledged, self.numbers, self.random = acknowledged, numbers, random.Random(seed)
        self.failure = None

    def run(self):
        steps = [self.claim, self.contest, self.add, self.take, self.append]
        while self.failure is None:
            try:
                self.random.choice(steps)(next(self.numbers))
            except MinerdError as error:
                self.failure = None if error.kind == "claim_held" else error
        self.client.close()

    def note(self, *event):
        self.acknowledged.append(event)

    def claim(self, number):
        self.client.claim(REPO, number)
        self.note("claim_acquired", REPO, number, self.client.owner)

    def contest(self, number):
        claim = self.client.claim(CONTESTED, number % 3 + 1)["claim"]
        self.note("claim_acquired", CONTESTED, claim["issueNumber"], self.client.owner)
        self.client.release_claim(claim)
        self.note("claim_released", CONTESTED, claim["issueNumber"], self.client.owner)

    def add(self, number):
        self.client.add(REPO, f"issue:{number}")
        self.note("queue_added", REPO, f"issue:{number}", None)

    def take(self, _):
        if entry := self.client.next():
            self.note("queue_taken", REPO, entry["identifier"], self.client.owner)
            succeeded = self.random.random() < 0.8
            (self.client.done if succeeded else self.client.release)(entry)
            event = "queue_done" if succeeded else "queue_released"
            self.note(event, REPO, entry["identifier"], self.client.owner)

    def append(self, number):
        self.client.append("noted", {"identifier": number}, REPO)
        self.note("noted", REPO, number, None)


def gist(event):
    payload = event["payload"]
    subject = payload.get("issueNumber") or payload["identifier"]
    return event["type"], event["repoFullName"], subject, payload.get("owner")


MAY_FOLLOW = {
    None: {"claim_acquired", "queue_added", "noted"},
    "claim_acquired": {"claim_released", "claim_expired"},
    "claim_released": {"claim_acquired"},
    "claim_expired": {"claim_acquired"},
    "queue_added": {"queue_taken"},
    "queue_taken": {"queue_done", "queue_released", "queue_expired"},
    "queue_released": {"queue_taken"},
    "queue_expired": {"queue_taken"},
}
STATUS_AFTER = {"claim_acquired": "active", "queue_taken": "in_progress", "queue_done": "done"}
STATUS_AFTER |= {"claim_released": "released", "claim_expired": "expired"}


def check_stores_against_events(daemon, histories):
    client = daemon.client()
    claims = {(c["repoFullName"], c["issueNumber"]): c for c in client.claims()}
    entries = {(e["repoFullName"], e["identifier"]): e for e in client.entries()}
    stored = {key: record["status"] for key, record in (claims | entries).items()}
    told = {
        key: STATUS_AFTER.get(h[-1], "queued") for key, h in histories.items() if h != ["noted"]
    }
    assert stored == told
    for key, entry in entries.items():
        assert histories[key].count("queue_taken") == entry["attempts"]
        claim = claims.get((REPO, int(key[1].removeprefix("issue:"))), {})
        assert claim.get("owner") == entry["owner"]


@pytest.mark.timeout(0)
def test_nothing_acknowledged_is_lost_and_each_change_is_one_event(unstarted, request):
    kills, chance, numbers = request.config.getoption("kills"), random.Random(1), count(1)
    daemon = unstarted.start(MINERD_MAX_FAILURES=1000)
    histories, cursor, total = defaultdict(list), 0, 0
    for kill in range(kills):
        acknowledged = []
        workers = [Worker(daemon, acknowledged, numbers, kill * 8 + n) for n in range(8)]
        for worker in workers:
            worker.start()
        enough = chance.randrange(1, 400)
        until(lambda: len(acknowledged) >= enough)  # noqa: B023
        daemon.kill()
        for worker in workers:
            worker.join()
            assert worker.failure.kind == "daemon_unreachable"
        for store in (CLAIMS, QUEUE) if kill % 3 == 2 else ():
            daemon.sql(store, "UPDATE minerd_leases SET expires_at = 1")
        events = daemon.start().events(after=cursor)
        assert not Counter(acknowledged) - Counter(map(gist, events))
        assert all(second["seq"] == first["seq"] + 1 for first, second in pairwise(events))
        for event_type, repo, subject, _ in map(gist, events):
            history = histories[repo, subject]
            # Two acquisitions in a row would be two holders, or one change told twice.
            assert event_type in MAY_FOLLOW[history[-1] if history else None], (subject, history)
            history.append(event_type)
        cursor, total = events[-1]["id"], total + len(acknowledged)
        if kill < 10 or kill % 50 == 0 or kill == kills - 1:
            check_stores_against_events(daemon, histories)
            for store in STORE_NAMES:
                assert daemon.sql(store, "PRAGMA integrity_check") == [("ok",)]
        daemon.forget_ended()
    print(f"{kills} kills, {total} acknowledged writes, {cursor} events")
