"""The real watcher, client and stores against the stand-in for GitHub, in virtual time.

python -m tests.bench.simulate [--prs 1000] [--running 20] [--hours 24] [--churn]
"""

import argparse
import asyncio
import json
import os
import random
import tempfile
from bisect import bisect_left
from collections import defaultdict
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path
from unittest import mock

import anyio
import httpx2

from minerd import settings
from minerd.app import App
from minerd.github.client import GitHub
from minerd.sqlite.connection import connect_directly
from minerd.stores import watches
from minerd.stores.opening import open_stores
from tests.support import virtual_time
from tests.support.daemon import EVENTS, REPO, isolated_environment
from tests.support.github import StandIn, check, review, workflow
from tests.support.virtual_time import EPOCH

URL = "http://127.0.0.1"
LATENCY = 0.2
RUN_SECONDS, JOBS = 600, 5
OTHER_CHANGE_SECONDS = 120


def shows_finished(sha, seen):
    # The stand-in's SHAs rise, so a larger one is a later push.
    return seen["headSha"] > sha or (seen["headSha"] == sha and seen["ciState"] == "success")


def shows_review(unhappy, seen):
    return (seen["reason"] == "changes_requested") == unhappy


class World:
    """What happens on GitHub, and when."""

    def __init__(self, clock, prs, churn):
        self.clock = clock
        self.random = random.Random(1)
        self.github = StandIn(URL, lambda: EPOCH + clock.seconds())
        self.github.churn = churn
        self.idle = [
            self.github.add(number, checks=[check("job")], workflows=[workflow("ci")])
            for number in range(1, prs + 1)
        ]
        self.requests, self.counted = [], []
        self.changes = []
        """What kind, when, on which PR, and a test of whether an event shows it."""

    async def answer(self, request):
        code, headers, body = self.github.answer(request.url.raw_path.decode(), request.headers)
        self.requests.append(self.clock.seconds())
        if self.github.seen.pop().counted:
            self.counted.append(self.clock.seconds())
        await asyncio.sleep(LATENCY)
        return httpx2.Response(code, headers=headers, content=body)

    def note(self, kind, pull, shows):
        self.changes.append((kind, self.clock.seconds(), pull.number, shows))

    async def keep_one_run_going(self):
        await asyncio.sleep(self.random.uniform(0, RUN_SECONDS))
        while True:
            pull = self.idle.pop(self.random.randrange(len(self.idle)))
            self.github.push(pull, [check(f"job {n}", "in_progress") for n in range(JOBS)])
            pull.workflows = [workflow("ci", "in_progress")]
            self.note("settled", pull, lambda seen, sha=pull.sha: seen["headSha"] >= sha)
            for job in pull.checks:
                await asyncio.sleep(RUN_SECONDS / JOBS)
                job.update(status="completed", conclusion="success")
            pull.workflows[0].update(status="completed", conclusion="success")
            self.note("finished", pull, partial(shows_finished, pull.sha))
            self.idle.append(pull)

    async def keep_reviewing(self):
        """The hardest change to see: a review that leaves the PR's own body as it was."""
        reviewed = {}
        while True:
            await asyncio.sleep(OTHER_CHANGE_SECONDS)
            # In turn, so that no review is undone before it can have been seen.
            pull = min(
                self.idle, key=lambda one: (reviewed.get(one.number, 0), self.random.random())
            )
            reviewed[pull.number] = self.clock.seconds()
            unhappy = pull.reviews and pull.reviews[0]["state"] != "APPROVED"
            pull.reviews = [review("user-2", "APPROVED" if unhappy else "CHANGES_REQUESTED")]
            self.note("settled", pull, partial(shows_review, not unhappy))


async def run_daemon(world, seconds, watch):
    chosen = settings.load({})
    github = GitHub(URL, world.clock)
    github.transport = httpx2.MockTransport(world.answer)
    async with open_stores(chosen.store_paths, world.clock) as stores:
        core = App(chosen, stores, github, world.clock)
        await core.recover()
        for number in watch:
            pr = watches.Pr(REPO, number)
            await stores.events.write(lambda tx, pr=pr: watches.put(tx, pr, URL, source="user"))
        with anyio.move_on_after(seconds):
            async with anyio.create_task_group() as tasks:
                core.start_chores(tasks)
    await github.aclose()


def busiest(times, window):
    return max(bisect_left(times, start + window) - index for index, start in enumerate(times))


def recorded_verdicts():
    """Each PR's events, as the second they were written and their payload."""
    verdicts = defaultdict(list)
    sql = "SELECT created_at, payload_json FROM miner_event_ledger WHERE event_type LIKE 'manage%'"
    with closing(connect_directly(settings.load({}).store_paths[EVENTS])) as ledger:
        for created_at, text in ledger.execute(sql + " ORDER BY id"):
            payload = json.loads(text)
            at = datetime.fromisoformat(created_at).timestamp() - EPOCH
            verdicts[payload["prNumber"]].append((at, payload))
    return verdicts


def figures(world, end):
    verdicts = recorded_verdicts()
    assert len(verdicts) == len(world.github.pulls), "some PRs were never polled"
    warm = max(events[0][0] for events in verdicts.values())
    delays = defaultdict(list)
    for kind, at, number, shows in world.changes:
        if at >= warm:
            seen = (when for when, payload in verdicts[number] if when >= at and shows(payload))
            # What is never seen counts for as long as the simulation went on.
            delays[kind].append(next(seen, end) - at)
    finished, settled = sorted(delays["finished"]), sorted(delays["settled"])
    return {
        "warm_up_minutes": round(warm / 60, 1),
        "most_counted_in_an_hour": busiest(world.counted, 3600),
        "most_requests_in_a_minute": busiest(world.requests, 60),
        "finished_runs": len(finished),
        "finished_p95_seconds": round(finished[int(len(finished) * 0.95)]),
        "finished_worst_seconds": round(finished[-1]),
        "settled_changes": len(settled),
        "settled_worst_seconds": round(settled[-1]),
    }


def simulate(prs, running, hours, churn=False):
    """A cold start, and a restart halfway."""

    async def main(clock):
        world = World(clock, prs, churn)
        async with anyio.create_task_group() as happenings:
            for _ in range(running):
                happenings.start_soon(world.keep_one_run_going)
            happenings.start_soon(world.keep_reviewing)
            await run_daemon(world, hours * 1800, range(1, prs + 1))
            await run_daemon(world, hours * 1800, ())
            happenings.cancel_scope.cancel()
        return figures(world, clock.seconds())

    random.seed(1)
    with tempfile.TemporaryDirectory() as folder:
        environment = isolated_environment(Path(folder), URL) | {"GH_TOKEN": "test-token"}
        with mock.patch.dict(os.environ, environment, clear=True):
            return virtual_time.run(main)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prs", type=int, default=1000)
    parser.add_argument("--running", type=int, default=20, help="CI runs going at any time")
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--churn", action="store_true", help="a PR's ETag changes on every read")
    print(json.dumps(simulate(**vars(parser.parse_args())), indent=2))
