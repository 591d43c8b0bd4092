"""The real circuit breaker and queue, in virtual time: python -m tests.bench.outage

Only the processes are simulated: an agent is a duration and a result.
"""

import asyncio
import json
import os
from functools import partial
from typing import NamedTuple
from unittest import mock

import anyio

from minerctl.supervision.lease import Lease, Result
from minerd import settings
from minerd.app import open_app
from minerd.endings import EndCause
from minerd.fleet.breaker import CONVINCING_PROBE, CircuitBreaker
from minerd.fleet.messages import Outcome
from minerd.github.client import GitHub
from minerd.rpc.dispatch import Dispatcher
from tests.bench.systems import scratch
from tests.support import virtual_time
from tests.support.daemon import REPO, isolated_environment, request
from tests.support.tracked import LocalCaller

URL = "http://127.0.0.1"
JOBS, WORK_SECONDS, FAILURE_SECONDS, HOUR = 4, 15 * 60, 2, 3600


class Scenario(NamedTuple):
    items: int = 40
    outage: tuple[float, float] = (0, 0)
    outage_result: Result = Result.FAILED
    states_reset: bool = False
    bad: tuple[int, ...] = ()


SCENARIOS = {
    "an outage from the start": Scenario(outage=(0, 5 * HOUR)),
    "an outage after an hour's work": Scenario(outage=(HOUR, 6 * HOUR)),
    "an outage with exit 75": Scenario(outage=(0, 5 * HOUR), outage_result=Result.LATER),
    "a stated limit from the start": Scenario(40, (0, 5 * HOUR), Result.LATER, True),
    "a stated limit after an hour's work": Scenario(40, (HOUR, 6 * HOUR), Result.LATER, True),
    "an outage, 400 items": Scenario(items=400, outage=(0, 5 * HOUR)),
    "no trouble": Scenario(),
    "4 bad items, spread": Scenario(items=44, bad=(1, 12, 23, 34)),
    "4 bad items, first": Scenario(items=44, bad=(1, 2, 3, 4)),
    "4 bad items, last": Scenario(items=44, bad=(41, 42, 43, 44)),
}


class Night:
    def __init__(self, scenario, dispatcher, clock):
        self.scenario, self.dispatcher, self.now = scenario, dispatcher, clock.seconds
        self.breaker = CircuitBreaker(60)
        self.running = 0
        self.launches, self.done, self.parked = [], {}, {}

    async def call(self, method, params):
        reply = json.loads(await self.dispatcher.answer(request(method, **params), LocalCaller()))
        assert "result" in reply, reply
        return reply["result"]

    async def attempt(self, lease):
        issue = int(lease.record["identifier"].removeprefix("issue:"))
        (begins, ends), start = self.scenario.outage, self.now()
        result, seconds = Result.DONE, WORK_SECONDS + issue % 7 * 10
        if issue in self.scenario.bad:
            result, seconds = Result.FAILED, FAILURE_SECONDS
        elif begins < ends and start < ends and start + seconds > begins:
            result, seconds = self.scenario.outage_result, max(begins - start, 0) + FAILURE_SECONDS
        await asyncio.sleep(min(seconds, CONVINCING_PROBE))
        if seconds > CONVINCING_PROBE:
            self.breaker.probe_convinced(lease)
            await asyncio.sleep(seconds - CONVINCING_PROBE)
        causes = {Result.DONE: EndCause.FINISHED, Result.LATER: EndCause.ASKED_FOR_LATER}
        outcome = Outcome(causes.get(result, EndCause.FAILED))
        if result is Result.LATER and self.scenario.states_reset:
            outcome = Outcome(EndCause.USAGE_LIMIT, seconds=ends - self.now())
        ending = outcome.ending(self.breaker.record(lease, issue, outcome, self.now()))
        entry = (await self.call(*lease.closing_call(ending)))["entry"]
        if entry["status"] == "done" or entry["parked"]:
            (self.parked if entry["parked"] else self.done)[issue] = self.now()
        self.running -= 1

    async def work(self, tasks):
        numbers = range(1, self.scenario.items + 1)
        items = [{"repoFullName": REPO, "identifier": f"issue:{n}"} for n in numbers]
        await self.call("queue.add", {"items": items})
        while len(self.done) + len(self.parked) < len(items) and self.now() < 7 * 24 * HOUR:
            self.breaker.advance(self.now())
            if self.running == JOBS or not self.breaker.may_take(self.now()):
                await asyncio.sleep(5)
                continue
            is_probe = self.breaker.since is not None
            lease_request = {"owner": f"agent-{len(self.launches)}", "ttlSeconds": 2 * HOUR}
            taken = await self.call("queue.next", {**lease_request, "leastTried": is_probe})
            if taken["entry"] is None:
                await asyncio.sleep(30)
                continue
            lease = Lease(taken)
            if is_probe:
                self.breaker.probe_began(lease)
            self.running += 1
            self.launches.append(self.now())
            tasks.start_soon(self.attempt, lease)

    def figures(self):
        begins, ends = self.scenario.outage
        afterwards = sorted(time - ends for time in self.launches if time >= ends)
        return {
            "secondsToAllJobsBusy": round(afterwards[JOBS - 1]),
            "launchesInOutage": sum(begins <= time < ends for time in self.launches),
            "launches": len(self.launches),
            "done": len(self.done),
            "hoursToLastDone": round(max(self.done.values()) / HOUR, 2),
            "parked": sorted(self.parked),
            "hoursToLastParked": round(max(self.parked.values(), default=0) / HOUR, 2),
        }


async def _night(scenario, clock):
    chosen, github = settings.load({}), GitHub(URL, clock)
    async with open_app(chosen, github, clock) as app, anyio.create_task_group() as tasks:
        night = Night(scenario, Dispatcher(app), clock)
        await night.work(tasks)
    await github.aclose()
    return night.figures()


def simulate(scenario):
    with (
        scratch() as root,
        mock.patch.dict(os.environ, isolated_environment(root, URL), clear=True),
    ):
        (root / "state").mkdir()
        return virtual_time.run(partial(_night, scenario))


if __name__ == "__main__":
    for name, scenario in SCENARIOS.items():
        print(f"{name}: {json.dumps(simulate(scenario))}", flush=True)
