"""A week of tracking in virtual time, and the quota that tracking adds when nothing changes.

python -m tests.bench.week [--issues 200] [--hours 168] [--seed 1]
python -m tests.bench.week --quota
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import logging
import random
from collections import Counter, defaultdict
from statistics import median

import anyio

from minerctl import MinerdError
from minerd.stores.queue import followed
from tests.support import tracked
from tests.support.daemon import REPO
from tests.support.github import check, review
from tests.support.tracked import INTERVAL, Tracked

MINUTE, HOUR = 60, 3600
AGENTS = 8
TO_RECORD = 15
"""The seconds that the daemon has to act on an answer from GitHub. A query takes up to ten."""
TO_RECOVER = 10 * MINUTE
QUIET_END = 0.8
"""After this share of the time nothing new happens, so that everything can come to rest."""


def is_held(issue):
    theirs = [p for p in issue.closed_by if p.author != "user-1" and "state" not in p.fields]
    return not issue.labels or issue.assignees or issue.blockers or theirs


def open_pull(issue):
    ours = (p for p in issue.closed_by if p.author == "user-1" and "state" not in p.fields)
    return next(ours, None)


class Week(Tracked):
    def __init__(self, sim, hours, seed):
        super().__init__(sim)
        self.seconds = hours * HOUR
        self.pace = min(hours / 48, 1)
        """In a short run, people and outages are quicker."""
        self.random = random.Random(seed)
        self.now = sim.clock.seconds
        self.numbers = itertools.count(10_000)
        self.tally = Counter()
        self.is_up = False
        self.calls = set()
        self.disturbed_until = self.at_work = 0
        self.red_since = {}
        self.delays = []
        self.causes_made, self.causes_had = Counter(), defaultdict(list)
        self.rounds_had = Counter()

    def chance(self, share):
        return self.now() < self.seconds * QUIET_END and self.random.random() < share

    async def pause(self, least, most):
        await asyncio.sleep(self.random.uniform(least, most))

    async def dawdle(self, most_hours):
        await self.pause(MINUTE, max(most_hours * HOUR * self.pace, 2 * MINUTE))

    async def call(self, method, **params):
        """Call as a client would: wait for the daemon, and retry if the call is cut off."""
        while True:
            while not self.is_up:
                await asyncio.sleep(1)
            with anyio.CancelScope() as scope:
                self.calls.add(scope)
                try:
                    return await super().call(method, **params)
                finally:
                    self.calls.remove(scope)

    def disturb(self, seconds):
        self.disturbed_until = max(self.disturbed_until, self.now() + seconds + TO_RECOVER)

    async def run_daemon(self):
        """A kill cancels every task where it stands, and loses all that was in memory."""
        while True:
            async with self.sim.daemon():
                self.is_up = True
                await self.dawdle(12)
                if not self.chance(1):
                    await anyio.sleep_forever()
                self.is_up = False
                for scope in self.calls:
                    scope.cancel()
            self.tally["kills"] += 1
            recent = self.github.now() - TO_RECORD
            self.github.served = {i: s for i, s in self.github.served.items() if s[1] < recent}
            self.disturb(down := self.random.uniform(1, 5 * MINUTE * self.pace))
            await asyncio.sleep(down)

    async def break_github(self):
        while True:
            await self.dawdle(24)
            if self.chance(1):
                self.tally["outages"] += 1
                self.disturb(length := self.random.uniform(MINUTE, 40 * MINUTE * self.pace))
                part = self.random.choice(["", "", "/graphql", "/issues"])
                self.github.rules[part] = self.random.choice([502, 503, 404]), {}, b"<html>"
                await asyncio.sleep(length)
                self.github.rules.clear()

    async def live(self, number):
        """An issue is labelled, and other people do things to it."""
        await self.pause(0, self.seconds * 0.7)
        issue = self.issues.add(number, labels=["agent"])
        await self.pause(0, 15 * MINUTE)
        if not self.chance(0.45):
            return
        theirs = blocker = None
        match what := self.random.choice(["label", "assign", "block", "pr", "close", "vanish"]):
            case "label":
                issue.labels = []
            case "assign":
                issue.assignees = ["user-3"]
            case "block":
                issue.blocked_by = [blocker := self.issues.add(next(self.numbers))]
            case "pr":
                theirs = self.issues.open_pull(issue, next(self.numbers), author="user-3")
            case "close":
                issue.close("not_planned")
            case "vanish":
                issue.state = self.random.choice(["deleted", "transferred"])
        self.red_since.pop(number, None)
        await self.dawdle(6)
        if self.chance(0.7):
            issue.labels, issue.assignees = ["agent"], []
            if blocker:
                blocker.close()
            if theirs:
                theirs.fields["state"] = "closed"
            if what == "close":
                issue.reopen()

    async def work(self, owner):
        while True:
            lease = {"owner": owner, "ttlSeconds": 15 * MINUTE}
            entry = (await self.call("queue.next", waitSeconds=HOUR, **lease))["entry"]
            if entry is not None:
                self.at_work += 1
                try:
                    await self.attempt(int(entry["identifier"][6:]), entry["token"])
                except MinerdError as error:
                    assert error.kind in ("lease_lost", "queue_entry_not_found"), error
                    self.tally["attempts_stopped"] += 1
                # Waiting for a free agent does not count as the daemon's delay.
                if self.at_work == AGENTS:
                    self.disturbed_until = max(self.disturbed_until, self.now())
                self.at_work -= 1

    async def attempt(self, number, token):
        issue = self.issues.get(REPO, number)
        self.tally["attempts"] += 1
        known = self.github.has_served(issue, self.github.now() - TO_RECORD)
        assert not (known and (is_held(issue) or issue.state != "open")), f"started on {issue}"
        if (red := self.red_since.pop(number, None)) and red > self.disturbed_until:
            self.delays.append(self.now() - red)
        record = await self.sim.app.stores.queue.read(lambda tx: followed.get(tx, REPO, number))
        pull = open_pull(issue)
        reviews = [r for r in pull.reviews if r["state"] == "CHANGES_REQUESTED"] if pull else []
        for _ in range(self.random.randint(2, 12)):
            await asyncio.sleep(MINUTE)
            await self.on("queue.renew", number, token=token)
        if self.chance(0.15):
            return await self.on("queue.release", number, token=token, backoff=True)
        if not self.chance(0.15 if pull else 0.05):
            pull = open_pull(issue) or self.issues.open_pull(issue, next(self.numbers))
            self.github.push(pull, [check("test", "in_progress")])
            pull.fields.pop("mergeable", None)
            for read in reviews:
                read["read"] = True
            self.people.start_soon(self.judge, issue, pull, pull.sha)
        await self.on("queue.done", number, token=token)
        if record.round and not record.round.by_hand:
            self.check_round(number, [cause.key for cause in record.round.causes])

    def check_round(self, number, causes):
        self.tally["rounds"] += 1
        self.rounds_had[number] += 1
        assert set(causes).isdisjoint(self.causes_had[number]), f"#{number}: {causes} again"
        assert self.rounds_had[number] <= self.causes_made[number], f"#{number}: a spare round"
        self.causes_had[number] += causes

    async def judge(self, issue, pull, head):
        """CI runs on a commit, and then a maintainer comes by."""
        await self.pause(2 * MINUTE, 10 * MINUTE)
        if pull.sha != head:
            return
        red = self.chance(0.35)
        pull.checks[0].update(status="completed", conclusion="failure" if red else "success")
        if red:
            self.causes_made[issue.number] += 1
            if issue.state == "open" and not is_held(issue):
                self.red_since[issue.number] = self.now()
            return
        await self.dawdle(3)
        if pull.sha != head or issue.state != "open" or "state" in pull.fields:
            return
        if self.chance(0.25):
            pull.reviews.append(review("user-2", "CHANGES_REQUESTED"))
            pull.updated_at()
            self.causes_made[issue.number] += 1
        elif self.chance(0.15):
            self.github.push_to_base()
            pull.fields["mergeable"] = False
            self.causes_made[issue.number] += 1
        elif self.chance(0.04):
            pull.fields["state"] = "closed"
        elif not self.chance(0.08):
            pull.merge()
            issue.close()
            self.tally["merged"] += 1

    async def answer_calls(self):
        """Play a person who requeues some of the items that need them."""
        while True:
            await self.dawdle(8)
            for kind, identifier in await self.needs():
                number = identifier and int(identifier[6:])
                self.red_since.pop(number, None)
                if kind in ("follow_up_failed", "no_pr", "parked") and self.chance(0.15):
                    with contextlib.suppress(MinerdError):
                        await self.on("queue.requeue", number)

    async def end_of(self, number, needs):
        issue, state = self.issues.get(REPO, number), await self.state(number)
        if issue.state != "open":
            assert state in ("done", None), f"{issue} is {state}"
            return "finished"
        if f"issue:{number}" in needs:
            return f"needs you: {needs[f'issue:{number}']}"
        pull = open_pull(issue)
        asked = pull and [r for r in pull.reviews if r["state"] == "CHANGES_REQUESTED"]
        answered = asked and all(r.get("read") for r in asked) and state == "done"
        is_sound = pull and pull.checks[0]["conclusion"] == "success" and not pull.fields
        assert is_held(issue) or (answered and is_sound), f"{issue} is {state}, in silence"
        return "waiting on somebody else"

    async def needs_by_item(self):
        sql = "SELECT identifier, kind FROM minerd_needs"  # `status` gives only the first 50.
        return await self.sim.app.stores.queue.read(lambda tx: dict(tx.execute(sql)))

    async def play(self, issues):
        async with anyio.create_task_group() as self.people:
            for happening in (self.run_daemon, self.break_github, self.answer_calls):
                self.people.start_soon(happening)
            await self.track(labels=["agent"])
            for number in range(1, issues + 1):
                self.people.start_soon(self.live, number)
            for agent in range(AGENTS):
                self.people.start_soon(self.work, f"agent-{agent}")
            while self.now() < self.seconds:
                await asyncio.sleep(min(HOUR, self.seconds - self.now()))
                del self.sim.exchanges[:], self.github.seen[:]
            needs = await self.needs_by_item()
            ends = Counter([await self.end_of(n, needs) for n in range(1, issues + 1)])
            self.people.cancel_scope.cancel()
        delays = sorted(round(delay / INTERVAL, 2) for delay in self.delays)
        figures = delays and {"median": median(delays), "worst": delays[-1], "count": len(delays)}
        return {**self.tally, "ends": dict(ends), "red_to_attempt_intervals": figures}


def week(issues, hours, seed):
    return tracked.run(lambda sim: Week(sim, hours, seed).play(issues))


def quota(repos, issues_each, intervals):
    """What an hour costs once every issue has been seen, from this many intervals."""

    async def main(sim):
        world = Tracked(sim)
        async with sim.daemon():
            for name in (f"acme/repo-{n}" for n in range(repos)):
                for number in range(1, issues_each + 1):
                    world.issues.add(number, name, labels=["agent"])
                await world.call("track.add", repoFullName=name, labels=["agent"])
            while len(world.github.served) < repos * issues_each:
                await world.wait(1)
            warm_up = sim.clock.seconds()
            await world.wait(2)
            sim.exchanges.clear()
            await world.wait(intervals)
            spent = [exchange.seen for exchange in sim.exchanges]
            tracks = (await world.call("track.list"))["tracks"]
        hourly = HOUR / (intervals * INTERVAL)
        return {
            "followed": sum(track["followedCount"] for track in tracks),
            "warm_up_seconds": round(warm_up),
            "requests": round(len(spent) * hourly),
            "counted_requests": sum(s.counted for s in spent if s.resource == "core") * hourly,
            "points": sum(s.counted for s in spent if s.resource == "graphql") * hourly,
            "response_seconds_a_minute": round(sum(s.seconds for s in spent) * hourly / 60),
        }

    return tracked.run(main)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--issues", type=int, default=200)
    parser.add_argument("--hours", type=float, default=168)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--quota", action="store_true", help="20 repositories, 2,000 issues")
    given = parser.parse_args()
    logging.basicConfig(handlers=[faults := logging.StreamHandler()])
    faults.addFilter(lambda record: bool(record.exc_info))  # Outages are expected.
    found = quota(20, 100, 120) if given.quota else week(given.issues, given.hours, given.seed)
    print(json.dumps(found, indent=2))
