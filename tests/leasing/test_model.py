"""A real daemon against a simple model, on seeded random walks. `--walks 2000` is the long version.

Every call is made as a dry run first, and after every step all that the daemon shows is compared.
"""

import random
from collections import defaultdict
from typing import NamedTuple

import pytest

from minerctl import MinerdError
from tests.support.daemon import CLAIMS, QUEUE, Raw
from tests.support.forked import EMPTY_WRITES
from tests.support.model import Model, is_blocked, key_of, store_of

STEPS = 120
OWNERS = ("x", "y", "z", None)


class Waiter(NamedTuple):
    method: str
    params: dict
    raw: Raw


def matches(expected, actual):
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(matches(value, actual[key]) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(matches, expected, actual))
    return actual in expected if isinstance(expected, set) else actual == expected


def check(expected, actual):
    assert matches(expected, actual), f"expected {expected}\nbut got {actual}"


def outcome_of(reply):
    return reply["result"] if "result" in reply else reply["error"]["data"]["kind"]


class Walk:
    def __init__(self, daemon, seed):
        self.daemon, self.random = daemon, random.Random(seed)
        self.pick = self.random.choice
        self.repos = [f"acme/{name}" for name in "abc"[: self.pick([1, 2, 2, 3])]]
        self.model = Model(daemon.now, self.pick([1, 2, 4]))
        self.waiters, self.trace, self.lock = [], [], None
        self.tokens, self.highest, self.cursor = {}, {CLAIMS: 0, QUEUE: 0}, 0
        # Each walk favours other steps, so that some reach states that an even mix would not.
        self.weights = [weight * self.pick([0.2, 1, 1, 3]) for weight in self.MIX.values()]
        self.start(
            MINERD_STATE_DIR=daemon.root / f"state{seed}",
            MINERD_MAX_FAILURES=self.model.max_failures,
        )

    def run(self):
        for name in self.random.choices(list(self.MIX), self.weights, k=STEPS):
            getattr(self, name)()
            if self.lock and self.random.random() < 0.25:
                self.unlock()
            self.compare()

    def close(self):
        self.daemon.kill()
        self.daemon.forget_ended()

    # What to ask for

    def some(self, **chances):
        """Each parameter's value comes with the chance that it is given."""
        return {name: v for name, (chance, v) in chances.items() if self.random.random() < chance}

    def seconds(self):
        """Odd enough that no two deadlines in different files coincide."""
        return self.random.randrange(1000, 4_000_000) / 1000

    def issue(self, likely=()):
        likely = [key for key in likely if key[1] != "docs"]
        repo, identifier = self.key(likely, ["issue:1", "issue:2", "issue:3"])
        return {"repoFullName": repo, "issueNumber": int(identifier.removeprefix("issue:"))}

    def item(self, likely=()):
        repo, identifier = self.key(list(likely), ["issue:1", "issue:2", "issue:3", "docs"])
        return {"repoFullName": repo, "identifier": identifier}

    def key(self, likely, identifiers):
        if likely and self.random.random() < 0.85:
            return self.pick(likely)
        return self.pick(self.repos), self.pick(identifiers)

    def as_holder(self, subject, lease, forced=0):
        owner = lease.owner if lease and self.random.random() < 0.8 else self.pick(OWNERS)
        return subject | {"owner": owner} | self.some(force=(forced, True))

    def held_claim(self, forced=0):
        issue = self.issue(self.model.claims)
        return self.as_holder(issue, self.model.claims.get(key_of(issue)), forced)

    def held_item(self, forced=0, status="in_progress"):
        subject = self.item(self.model.in_order(status))
        item = self.model.items.get(key_of(subject))
        return self.as_holder(subject, item and item.lease, forced)

    def terms(self):
        return {"owner": self.pick(OWNERS)} | self.some(ttlSeconds=(0.4, self.seconds()))

    def scope(self):
        return self.some(repoFullName=(0.4, self.pick(self.repos)))

    def wish(self, capped):
        caps = self.some(
            globalWip=(capped, self.pick([1, 2, 4, 9])), perRepoWip=(capped, self.pick([1, 2, 3]))
        )
        return self.terms() | self.scope() | caps

    # The steps

    MIX = {  # noqa: RUF012
        **{"add": 16, "next": 10, "batch": 3, "done": 5, "release": 8, "renew": 2, "park": 2},
        **{"requeue": 4, "remove": 1, "claim": 7, "renew_claim": 2, "release_claim": 7},
        **{"wait": 8, "hang_up": 0.5, "pause": 1, "resume": 2, "let_time_pass": 4},
        **{"lock_a_file": 1.5, "restart": 1.5},
    }

    def add(self):
        priority = {"priority": self.pick([0, 0, 1, 2])}
        self.call("queue.add", self.item() | priority | self.some(ifNew=(0.2, True)))

    def next(self, wait=False):
        self.call("queue.next", self.wish(0.2) | self.some(leastTried=(0.15, True)), wait)

    def batch(self, wait=False):
        self.call("queue.claimBatch", self.wish(0.8), wait)

    def done(self):
        self.call("queue.done", self.held_item(0.15, self.pick([None, *["in_progress"] * 3])))

    def release(self):
        stopped = {"noFault": True, "result": "stopped"}
        how = self.pick([{}, {}, {"noFault": True}, stopped, stopped, {"result": "timed_out"}])
        delay = self.pick([{}, {}, {}, {"backoff": True}, {"delaySeconds": self.seconds()}])
        self.call("queue.release", self.held_item(0.1) | how | delay)

    def renew(self):
        self.call("queue.renew", self.held_item() | self.some(ttlSeconds=(0.6, self.seconds())))

    def park(self):
        self.call("queue.park", self.held_item(0.3, self.pick(["queued", "in_progress"])))

    def requeue(self):
        aside = [k for k, item in self.model.items.items() if item.status != "in_progress"]
        one, every = self.item(aside), self.scope() | {"parked": True}
        self.call("queue.requeue", self.pick([one, one, every]))

    def remove(self):
        self.call("queue.remove", self.item(self.model.items))

    def claim(self, wait=False):
        self.call("claim", self.issue(self.pick([(), self.model.items])) | self.terms(), wait)

    def renew_claim(self):
        self.call("claim.renew", self.held_claim() | self.some(ttlSeconds=(0.6, self.seconds())))

    def release_claim(self):
        self.call("claim.release", self.held_claim(0.3))

    def pause(self):
        self.call("queue.pause", self.scope() | self.some(forSeconds=(0.5, self.seconds())))

    def resume(self):
        self.call("queue.resume", {"repoFullName": self.pick([*self.model.pauses] or [None])})

    def wait(self):
        self.pick([self.claim, self.claim, self.next, self.next, self.next, self.batch])(wait=True)

    def hang_up(self):
        if self.waiters:
            gone = self.waiters.pop(self.random.randrange(len(self.waiters)))
            self.trace.append(f"hang up {gone.method} {gone.params}")
            gone.raw.close()
            store = store_of(gone.method)
            self.daemon.await_waiters(store, sum(store_of(w.method) == store for w in self.waiters))

    def let_time_pass(self):
        if not self.lock and (deadline := self.model.next_deadline()):
            self.trace.append(f"{(deadline - self.model.now) / 1000} s pass")
            self.daemon.let_pass((deadline - self.model.now) / 1000)
            self.model.reach(deadline)
            self.serve(self.model.changed_first)

    def lock_a_file(self):
        if not self.lock:
            self.model.lock(store := self.pick([CLAIMS, QUEUE]))
            self.trace.append(f"lock {store}")
            self.lock = self.daemon.connect(store)
            self.lock.execute("BEGIN IMMEDIATE")

    def let_go(self):
        self.trace.append("unlock")
        self.lock = self.lock and self.lock.close()
        self.model.lock(None)

    def unlock(self):
        store = self.model.locked
        self.let_go()
        self.daemon.catch_up(store)
        self.serve(store)

    def restart(self):
        # A stop waits for a locked file, but a kill leaves whatever was still to be written.
        if self.pick([True, False]) or self.lock:
            self.trace.append("kill")
            self.daemon.kill()
            if self.lock:
                self.let_go()
        else:
            self.trace.append("stop")
            assert self.daemon.stop() == 0
            for waiter in self.waiters:
                check("daemon_unreachable", outcome_of(waiter.raw.read()))
        self.waiters.clear()
        self.start()

    def start(self, **env):
        model = self.model
        model.global_cap, model.repo_cap = self.pick([None, 2, 4]), self.pick([None, None, 1, 2])
        model.claim_cap = self.pick([None, 1, 2])
        env["MINERD_GLOBAL_WIP"], env["MINERD_PER_REPO_WIP"] = model.global_cap, model.repo_cap
        env["MINERD_MAX_CLAIMS_PER_REPO"] = model.claim_cap
        self.trace.append(f"start {env}")
        self.daemon.start(**env)

    # Calling and comparing

    def ask(self, method, params):
        try:
            return self.daemon.call(method, **params)
        except MinerdError as error:
            return error.kind

    def with_token(self, method, params):
        """A holder may show its item's token in place of its name, for the claim too."""
        key = key_of(params)
        item = self.model.items.get(key)
        proves = method.endswith(("renew", "release", "done", "park"))
        applies = store_of(method) == QUEUE or self.model.is_mirror(key)
        if proves and applies and item and item.lease and item.owner == params["owner"]:
            return self.pick([params, params | {"owner": None, "token": self.tokens[key]}])
        return params

    def call(self, method, params, wait=False):
        self.trace.append(f"{'wait in ' * wait}{method} {params}")
        sent = self.with_token(method, params)
        predicted = self.ask(method, sent | {"dryRun": True})
        expected = self.model.call(method, params)
        check(expected, predicted)
        if wait and is_blocked(expected):
            raw = self.daemon.raw().send(method, waitSeconds=600, **params)
            empty_write, its_params = EMPTY_WRITES[store_of(method)]
            assert raw.send(empty_write, "behind", **its_params).read()["id"] == "behind"
            self.waiters.append(Waiter(method, params, raw))
            return
        actual = self.ask(method, sent | ({"waitSeconds": 600} if wait else {}))
        assert predicted == (actual if isinstance(actual, str) else actual | {"outcome": "dry_run"})
        self.note_tokens(method, actual)
        self.serve(self.model.changed_first)

    def note_tokens(self, method, result):
        if isinstance(result, str) or method not in ("claim", "queue.next", "queue.claimBatch"):
            return
        store, one = store_of(method), result.get("acquired") and result["claim"]
        for record in result.get("claimed") or filter(None, [one or result.get("entry")]):
            if record["token"] is not None:
                assert record["token"] > self.highest[store]
                assert record["token"] % 2 == (store == CLAIMS)
                self.highest[store] = record["token"]
            if store == QUEUE:
                self.tokens[key_of(record)] = record["token"]

    def serve(self, first):
        """Those who wait at the file that changed look first, and each line in order of arrival."""
        for store in (first, *{CLAIMS, QUEUE} - {first}, first):
            for waiter in [w for w in self.waiters if store_of(w.method) == store]:
                if store == self.model.locked:
                    break
                if not is_blocked(expected := self.model.call(waiter.method, waiter.params)):
                    self.trace.append(f"  serves {waiter.method} {waiter.params}")
                    self.waiters.remove(waiter)
                    check(expected, actual := outcome_of(waiter.raw.read()))
                    self.note_tokens(waiter.method, actual)
                    waiter.raw.close()

    def compare(self):
        model, daemon = self.model, self.daemon
        check([model.entry(key) for key in model.in_order()], daemon.entries())
        if model.locked != CLAIMS:
            claims = sorted(daemon.claims(status="active"), key=key_of)
            check([model.record(key) for key in sorted(model.claims)], claims)
        if not model.locked and self.random.random() < 0.25:
            self.compare_the_rest()

    def compare_the_rest(self):
        """Reading events costs two commits, and nothing is missed by doing it less often."""
        model, seen = self.model, defaultdict(list)
        page = self.daemon.call("events.read", after=self.cursor)
        for event in page["events"]:
            kind, payload = event["type"], event["payload"]
            gist = kind, payload.get("owner"), payload.get("result")
            seen[store_of(kind), key_of(event | payload)].append(gist)
        assert seen == model.events
        self.cursor = page["cursor"]
        model.events.clear()
        status, queued = self.daemon.call("status"), model.in_order("queued")
        parked = [key for key in queued if model.items[key].parked]
        delayed = [key for key in queued if model.items[key].not_before]
        upcoming = [model.entry(key) for key in queued if key not in parked + delayed][:5]
        counts = {"queuedCount": len(queued), "parkedCount": len(parked), "next": upcoming}
        counts |= {"delayedCount": len(delayed)}
        counts |= {"inProgressCount": len(model.in_order("in_progress"))}
        check({"queue": counts, "claimCount": len(model.claims)}, status)
        assert sorted(map(key_of, status["needsYou"])) == sorted(parked)
        assert {pause["repoFullName"] for pause in status["pauses"]} == set(model.pauses)


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_the_daemon_behaves_as_the_model_does(forked, request):
    for seed in range(request.config.getoption("walks")):
        walk = Walk(forked, seed)
        try:
            walk.run()
        except Exception as error:
            error.add_note("\n".join([f"walk {seed}:", *walk.trace]))
            raise
        walk.close()
