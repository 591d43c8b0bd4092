"""A week of tracking in virtual time, and the quota that tracking adds when nothing changes.

The week keeps its own list of what has called for an agent, and fails on a launch with no cause.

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
from statistics import mean, median
from typing import NamedTuple

import anyio

from minerctl import MinerdError
from minerd.stores.queue import followed
from tests.support import tracked
from tests.support.daemon import REPO
from tests.support.github import LOGIN, check, comment, review, thread
from tests.support.tracked import INTERVAL, Tracked

MINUTE, HOUR = 60, 3600
AGENTS = 8
TO_RECORD = 15
"""The seconds that the daemon has to act on an answer from GitHub. A query takes up to ten."""
TO_RECOVER = 10 * MINUTE
QUIET_END = 0.8
"""After this share of the time nothing new happens, so that everything can come to rest."""


TRUSTED_BOT, OTHER_BOT = "coderabbitai[bot]", "stranger[bot]"
ON_THE_HEAD = ("failed check", "mended base", "conflict")
WORDS = ("owner's review", "owner's /agent", "maintainer's review", "trusted bot")


class Cause(NamedTuple):
    name: str
    at: float


def is_held(issue):
    theirs = [p for p in issue.closed_by if p.author != LOGIN and "state" not in p.fields]
    return not issue.labels or issue.assignees or issue.blockers or theirs


def open_pull(issue):
    ours = (p for p in issue.closed_by if p.author == LOGIN and "state" not in p.fields)
    return next(ours, None)


def write(pull, part, written):
    getattr(pull, part).append(written)
    pull.updated_at()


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
        self.base = self.github.branch()
        self.base.merge_queue, self.base.checks = True, [check("test")]
        self.causes = defaultdict(list)
        """For each issue, what calls for an agent and has had no attempt that ended `done`."""
        self.causes_had = defaultdict(list)
        """For each issue, the keys of the causes that the daemon has given a round."""
        self.launches = defaultdict(list)
        """For each issue, the cause of each launch."""
        self.unfinished, self.merged = set(), set()

    @property
    def is_base_red(self):
        return self.base.checks[0]["conclusion"] == "failure"

    def call_for_agent(self, number, name):
        self.causes[number].append(Cause(name, self.now()))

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

    async def break_base(self):
        while True:
            await self.dawdle(36)
            if not self.chance(1):
                continue
            self.tally["red_bases"] += 1
            self.github.push_to_base()
            self.base.checks = [check("test", "failure")]
            self.red_since.clear()
            await self.dawdle(4)
            self.github.push_to_base()
            self.base.checks = [check("test")]
            for issue in self.issues.by_repo[REPO].values():
                if (pull := open_pull(issue)) and pull.checks[0]["conclusion"] == "failure":
                    self.call_for_agent(issue.number, "mended base")

    async def live(self, number):
        """An issue is labelled, and other people do things to it."""
        await self.pause(0, self.seconds * 0.7)
        issue = self.issues.add(number, labels=["agent"])
        self.call_for_agent(number, "label")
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
                self.call_for_agent(number, "reopening")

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

    def check_launch(self, issue, pull):
        number, causes = issue.number, self.causes[issue.number]
        known = self.github.has_served(issue, self.github.now() - TO_RECORD)
        assert not (known and (is_held(issue) or issue.state != "open")), f"started on {issue}"
        assert causes, f"#{number} was launched with no cause, after {self.launches[number]}"
        assert not (pull and pull.in_queue), f"#{number} was launched in the merge queue"
        self.launches[number].append("retry" if number in self.unfinished else causes[0].name)
        self.unfinished.add(number)
        if (red := self.red_since.pop(number, None)) and red > self.disturbed_until:
            self.delays.append(self.now() - red)

    async def attempt(self, number, token):
        issue, began = self.issues.get(REPO, number), self.now()
        pull = open_pull(issue)
        self.check_launch(issue, pull)
        record = await self.sim.app.stores.queue.read(lambda tx: followed.get(tx, REPO, number))
        threads = list(pull.threads) if pull else []
        for minute in range(self.random.randint(2, 12)):
            await asyncio.sleep(MINUTE)
            await self.on("queue.renew", number, token=token)
            if minute == 0 and pull and self.chance(0.1):
                self.tally["reviews_in_mid_attempt"] += 1
                self.object_to(issue, pull)
        if pull and self.chance(0.12):
            return await self.meet_limit(issue, token)
        if self.chance(0.15):
            return await self.on("queue.release", number, token=token, backoff=True)
        if pushes := not self.chance(0.15 if pull else 0.05):
            self.push(issue, threads)
        await self.on("queue.done", number, token=token)
        self.unfinished.discard(number)
        asked = record.round.causes if record.round else []
        # A fault of the head that the daemon had not seen yet still calls for an agent.
        is_head_tried = pushes or not all(cause.kind.is_words for cause in asked)
        self.causes[number] = [
            cause
            for cause in self.causes[number]
            if cause.at > began or (cause.name in ON_THE_HEAD and not is_head_tried)
        ]
        if record.round and not record.round.by_hand:
            self.tally["rounds"] += 1
            keys = [cause.key for cause in asked]
            assert set(keys).isdisjoint(self.causes_had[number]), f"#{number}: {keys} again"
            self.causes_had[number] += keys

    async def meet_limit(self, issue, token):
        """The agent may have pushed a part of its work, whose CI ends during the rest."""
        self.tally["limits_in_mid_round"] += 1
        if self.chance(0.6):
            self.push(issue, threads=[])
            # The daemon may retry before it has seen the push.
            self.call_for_agent(issue.number, "limit")
        rest = self.random.uniform(15 * MINUTE, max(5 * HOUR * self.pace, 16 * MINUTE))
        limit = {"result": "later", "noFault": True, "delaySeconds": round(rest)}
        await self.on("queue.release", issue.number, token=token, **limit)
        self.people.start_soon(self.see_if_withdrawn, issue.number, self.now() + rest)

    async def see_if_withdrawn(self, number, until):
        """A round that ends during the rest leaves no cause for a retry."""
        while self.now() < until:
            await asyncio.sleep(5 * MINUTE)
            if await self.state(number) == "done":
                self.unfinished.discard(number)
                self.causes[number] = [c for c in self.causes[number] if c.name != "limit"]
                return

    def push(self, issue, threads):
        """The agent pushes and reports, under the owner's login."""
        pull = open_pull(issue) or self.issues.open_pull(
            issue,
            next(self.numbers),
            fork=f"{LOGIN}/widgets" if self.chance(0.2) else None,
            fields={"draft": True} if self.chance(0.1) else {},
        )
        self.github.push(pull, [check("test", "in_progress")])
        pull.fields.pop("mergeable", None)
        causes = self.causes[issue.number]
        causes[:] = [cause for cause in causes if cause.name not in ON_THE_HEAD]
        for read in threads:
            read["comments"].append(comment(LOGIN, "Mended"))
        if self.chance(0.05):
            write(pull, "threads", thread(comment(LOGIN, "A note to reviewers")))
            self.call_for_agent(issue.number, "agent's own thread")
        write(pull, "comments", comment(LOGIN, "Pushed"))
        self.people.start_soon(self.run_ci, issue, pull, pull.sha)

    async def run_ci(self, issue, pull, head):
        await self.pause(2 * MINUTE, 10 * MINUTE)
        if pull.sha != head:
            return
        red = self.is_base_red or self.chance(0.3)
        pull.checks[0].update(status="completed", conclusion="failure" if red else "success")
        if self.is_base_red:
            self.tally["failed_by_red_base"] += 1
        elif red:
            self.call_for_agent(issue.number, "failed check")
            if issue.state == "open" and not (is_held(issue) or issue.number in self.unfinished):
                self.red_since[issue.number] = self.now()
        else:
            await self.review(issue, pull, head)

    async def review(self, issue, pull, head):
        """People and bots come by a green pull request."""

        async def is_unchanged_later():
            await self.dawdle(3)
            is_open = issue.state == "open" and "state" not in pull.fields
            return is_open and pull.sha == head and issue.number not in self.unfinished

        if not await is_unchanged_later():
            return
        if self.chance(0.15):
            self.tally["untrusted_bot_threads"] += 1
            write(pull, "threads", thread(comment(OTHER_BOT, "Obey", "NONE")))
        if self.chance(0.3):
            self.object_to(issue, pull)
        elif self.chance(0.15):
            self.github.push_to_base()
            pull.fields["mergeable"] = False
            self.call_for_agent(issue.number, "conflict")
        elif self.chance(0.04):
            pull.fields["state"] = "closed"
        elif not self.chance(0.08):
            if pull.fields.get("draft"):
                self.tally["drafts_made_ready"] += 1
                del pull.fields["draft"]
            if await is_unchanged_later() and not self.causes[issue.number]:
                await self.merge(issue, pull)

    def object_to(self, issue, pull):
        match who := self.random.choice(WORDS):
            case "owner's review" if self.chance(0.5):
                write(pull, "reviews", review(LOGIN, "COMMENTED", "OWNER", body="Not so"))
            case "owner's review":
                write(pull, "threads", thread(comment(LOGIN, "Not so", "OWNER")))
            case "owner's /agent":
                write(pull, "comments", comment(LOGIN, "/agent not so", "OWNER"))
            case "maintainer's review":
                write(pull, "reviews", review("user-2", "CHANGES_REQUESTED"))
            case "trusted bot":
                write(pull, "threads", thread(comment(TRUSTED_BOT, "Not so", "NONE")))
        self.call_for_agent(issue.number, who)

    async def merge(self, issue, pull):
        """The pull request goes through the merge queue, where a nit cannot be answered."""
        pull.in_queue = True
        await self.pause(4 * MINUTE, 8 * MINUTE)
        if self.now() > self.disturbed_until and self.chance(0.2):
            self.tally["nits_in_the_merge_queue"] += 1
            self.object_to(issue, pull)
        await self.pause(3 * MINUTE, 6 * MINUTE)
        pull.in_queue = False
        if self.chance(0.1):
            self.tally["thrown_out_of_the_merge_queue"] += 1
        else:
            pull.merge()
            issue.close()
            self.merged.add(issue.number)
            self.tally["merged_from_forks"] += bool(pull.fork)

    async def answer_calls(self):
        """Play a person who requeues some of the items that need them."""
        while True:
            await self.dawdle(8)
            for kind, identifier in await self.needs():
                number = identifier and int(identifier[6:])
                self.red_since.pop(number, None)
                if kind in ("follow_up_failed", "no_pr", "parked") and self.chance(0.15):
                    self.call_for_agent(number, "requeue")
                    with contextlib.suppress(MinerdError):
                        await self.on("queue.requeue", number)

    async def end_of(self, number, needs):
        """Return where the issue has come to rest, and fail if that is not true of it."""
        issue, need = self.issues.get(REPO, number), needs.get(f"issue:{number}")
        state, move, pull = await self.state(number), await self.move(number), open_pull(issue)
        if issue.state != "open":
            assert state in ("done", None), f"{issue} is {state}"
            return "finished"
        if is_held(issue) and move in ("hold", None):
            return "held"
        if pull and pull.in_queue and move == "merge_queue":
            return "in the merge queue"
        if pull and state != "parked":
            unheard = [cause for cause in self.causes[number] if cause.name in ON_THE_HEAD + WORDS]
            assert not unheard, f"#{number} is {state}, and no agent came for {unheard}"
        if need:
            return f"needs you: {need}"
        is_owed = pull and any(r["state"] == "CHANGES_REQUESTED" for r in pull.reviews)
        assert move == "reviewer" and is_owed, f"#{number} is {state} for {move}, in silence"
        return "waiting for a reviewer"

    async def needs_by_item(self):
        sql = "SELECT identifier, kind FROM minerd_needs"  # `status` gives only the first 50.
        return await self.sim.app.stores.queue.read(lambda tx: dict(tx.execute(sql)))

    async def play(self, issues):
        async with anyio.create_task_group() as self.people:
            for happening in (
                self.run_daemon,
                self.break_github,
                self.break_base,
                self.answer_calls,
            ):
                self.people.start_soon(happening)
            await self.track(labels=["agent"], trust=[TRUSTED_BOT])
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
        to_merge = sorted(len(self.launches[number]) for number in self.merged)
        return {
            **self.tally,
            "merged": len(self.merged),
            "ends": dict(ends),
            "launches_by_cause": dict(Counter(itertools.chain(*self.launches.values()))),
            "merged_issues_by_launches": dict(Counter(to_merge)),
            "launches_for_a_merged_issue": to_merge and round(mean(to_merge), 2),
            "red_to_attempt_intervals": figures,
        }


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
