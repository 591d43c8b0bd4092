"""A real daemon against a simple model of claims and the queue."""

import itertools
from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from minerctl import MinerdError
from tests.support.daemon import CLAIMS, QUEUE

GLOBAL_WIP, REPO_WIP, MAX_FAILURES = 3, 2, 2
issues = st.tuples(st.sampled_from("ab"), st.integers(1, 3))
owners = st.sampled_from(["x", "y", None])
_runs = itertools.count()


@dataclass
class Item:
    priority: int
    status: str = "queued"
    owner: str | None = None
    attempts: int = 0
    failures: int = 0
    parked: bool = False
    has_claim: bool = False


class Model(RuleBasedStateMachine):
    def __init__(self, daemon):
        super().__init__()
        self.daemon = daemon
        self.prefix = f"run{next(_runs)}/"
        self.claims = {}
        self.items = {}
        self.highest_token = {"claim": 0, "entry": 0}
        self.events = []
        self.cursor = daemon.call("events.read", since=2**62)["cursor"]

    def teardown(self):
        for issue in self.items:
            self.call("queue.remove", issue)
        for issue in self.claims:
            self.attempt("claim.release", issue, force=True)

    def call(self, method, issue, **params):
        return self.daemon.on(method, issue[1], self.prefix + issue[0], **params)

    def attempt(self, method, issue, **params):
        """The error's kind, or None. A dry run must have predicted the same."""
        kinds = []
        for dry_run in (True, False):
            try:
                self.result = self.call(method, issue, dryRun=dry_run, **params)
                kinds.append(None)
            except MinerdError as error:
                kinds.append(error.kind)
        assert kinds[0] == kinds[1]
        return kinds[1]

    def note(self, event, issue):
        self.events.append((event, issue))

    def check_token(self, result, key):
        assert result[key]["token"] > self.highest_token[key]
        self.highest_token[key] = result[key]["token"]

    def end_claim(self, issue, event):
        del self.claims[issue]
        self.note(event, issue)
        if issue in self.items:
            self.items[issue].has_claim = False

    def end_lease(self, issue, event, failed=False):
        item = self.items[issue]
        self.note(event, issue)
        if item.has_claim:
            self.end_claim(issue, "claim_released")
        item.status, item.owner = "queued" if failed else "done", None
        item.failures = item.failures + 1 if failed else 0
        item.parked = item.failures >= MAX_FAILURES
        if item.parked:
            self.note("queue_parked", issue)
            self.note("needs_you", issue)

    @rule(issue=issues, owner=owners)
    def claim(self, issue, owner):
        item_owner = self.items[issue].owner if issue in self.items else None
        allowed = self.claims.get(issue, item_owner or owner) == owner
        free = allowed and issue not in self.claims
        expected = None if allowed else "claim_held"
        assert self.attempt("claim", issue, owner=owner) == expected
        if expected is None:
            assert self.result["acquired"] == free
        if free:
            self.claims[issue] = owner
            self.note("claim_acquired", issue)
            if owner:
                self.check_token(self.result, "claim")

    @rule(issue=issues, owner=owners, force=st.booleans())
    def release_claim(self, issue, owner, force):
        allowed = force or self.claims.get(issue) in (None, owner)
        expected = (
            "claim_not_found" if issue not in self.claims else None if allowed else "claim_held"
        )
        assert self.attempt("claim.release", issue, owner=owner, force=force) == expected
        if expected is None and force and issue in self.items and self.items[issue].has_claim:
            self.end_lease(issue, "queue_released", failed=True)
        elif expected is None:
            self.end_claim(issue, "claim_released")

    @rule(issue=issues, priority=st.integers(0, 2))
    def add(self, issue, priority):
        assert self.attempt("queue.add", issue, priority=priority) is None
        item = self.items.setdefault(issue, Item(priority, "new"))
        if item.status != "in_progress":
            if (item.status, item.priority, item.parked) != ("queued", priority, False):
                self.note("queue_added", issue)
            item.failures = 0 if item.parked else item.failures
            item.status, item.priority, item.parked = "queued", priority, False

    def running(self):
        return [issue for issue, item in self.items.items() if item.status == "in_progress"]

    @rule(owner=owners)
    def take(self, owner):
        repos = [repo for repo, _ in self.running()]
        eligible = [
            issue
            for issue, item in sorted(self.items.items(), key=lambda pair: -pair[1].priority)
            if item.status == "queued" and not item.parked
            if len(repos) < GLOBAL_WIP and repos.count(issue[0]) < REPO_WIP
            if self.claims.get(issue, owner) == owner
        ]
        result = self.daemon.call("queue.next", owner=owner)
        assert (result["entry"] and self.issue_of(result["entry"])) == next(iter(eligible), None)
        for issue in eligible[:1]:
            self.check_token(result, "entry")
            item = self.items[issue]
            item.status, item.owner, item.has_claim = "in_progress", owner, owner is not None
            item.attempts += 1
            self.note("queue_taken", issue)
            if owner and issue not in self.claims:
                self.claims[issue] = owner
                self.note("claim_acquired", issue)

    @rule(data=st.data(), owner=owners, force=st.booleans(), failed=st.booleans())
    def finish(self, data, owner, force, failed):
        issue = data.draw(st.sampled_from(self.running()) | issues if self.running() else issues)
        item = self.items.get(issue)
        if failed and (item is None or item.status != "in_progress"):
            expected = "queue_entry_not_in_progress"
        elif item is None or item.status == "done":
            expected = "queue_entry_not_found"
        else:
            expected = None if force or item.owner == owner or not item.attempts else "lease_lost"
        method = "queue.release" if failed else "queue.done"
        assert self.attempt(method, issue, owner=owner, force=force) == expected
        if expected is None:
            self.end_lease(issue, "queue_released" if failed else "queue_done", failed)

    @rule()
    def let_every_lease_run_out(self):
        for store in (CLAIMS, QUEUE):
            self.daemon.sql(store, "UPDATE minerd_leases SET expires_at = 1")
        self.daemon.on("claim", 1, "any/write", dryRun=True)
        self.daemon.on("queue.add", 1, "any/write", dryRun=True)
        for issue in [issue for issue, owner in self.claims.items() if owner]:
            self.end_claim(issue, "claim_expired")
        for issue in self.running():
            self.end_lease(issue, "queue_expired", failed=True)

    def issue_of(self, record):
        number = record.get("issueNumber") or int(record["identifier"].removeprefix("issue:"))
        return record["repoFullName"].removeprefix(self.prefix), number

    @invariant()
    def the_daemon_agrees(self):
        active = self.daemon.claims(status="active")
        assert {self.issue_of(claim): claim["owner"] for claim in active} == self.claims
        fields = ("priority", "status", "owner", "attempts", "parked")
        assert {self.issue_of(e): [e[f] for f in fields] for e in self.daemon.entries()} == {
            issue: [getattr(item, f) for f in fields] for issue, item in self.items.items()
        }
        page = self.daemon.call("events.read", after=self.cursor)
        seen = [(e["type"], self.issue_of(e | e["payload"])) for e in page["events"]]
        assert sorted(seen) == sorted(self.events)
        self.cursor, self.events = page["cursor"], []


def test_the_daemon_behaves_as_the_model_does(unstarted):
    daemon = unstarted.start(
        MINERD_GLOBAL_WIP=GLOBAL_WIP, MINERD_PER_REPO_WIP=REPO_WIP, MINERD_MAX_FAILURES=MAX_FAILURES
    )
    run_state_machine_as_test(
        lambda: Model(daemon), settings=settings(max_examples=25, stateful_step_count=50)
    )
