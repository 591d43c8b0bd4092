"""A tracked repository in virtual time, driven through the daemon's own methods."""

import asyncio
import math
import os
from contextlib import AsyncExitStack, contextmanager
from unittest import mock

import anyio
import msgspec

from minerd.leasing.service import Leasing
from minerd.rpc.handlers import METHODS
from minerd.stores import monitor
from tests.support import simulation
from tests.support.daemon import REPO
from tests.support.github import LOGIN, StandIn, check, comment, graph
from tests.support.issues import Issues

INTERVAL = 30


_ISSUES_QUERY = "query IssuesByNumber"
_costs = {}


def _cost(text, variables, compute=graph.cost):
    if not text.startswith(_ISSUES_QUERY) or text not in _costs:
        _costs[text] = compute(text, variables)
    return _costs[text]


class CachingStandIn(StandIn):
    """A stand-in that caches its answers to the frequent queries, since executing them is slow."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._probes = {}
        self.served = {}
        """For each issue: its version, when that version was first served, and the answer."""

    def has_served(self, issue, before):
        """Whether the issue's current state was served before this time."""
        version, since, _ = self.served.get(issue, (None, 0, None))
        return version == issue.mark() and since < before

    def execute(self, text, variables):
        if text.startswith(_ISSUES_QUERY):
            return self._query_issues(text, variables)
        if "ids" in variables and text.startswith("query ChangeProbes"):
            return {"data": {"nodes": [self._probe(text, id) for id in variables["ids"]]}}
        return super().execute(text, variables)

    def _probe(self, text, id):
        version = text, repr(self.nodes[id])
        if self._probes.get(id, (None,))[0] != version:
            self._probes[id] = version, super().execute(text, {"ids": [id]})["data"]["nodes"][0]
        return self._probes[id][1]

    def _query_issues(self, text, variables):
        get = self.part(Issues).get
        asked = {
            f"a{n}": get(f"{variables[f'o{n}']}/{variables[f'r{n}']}", variables[f"n{n}"])
            for n in range(len(variables) // 3)
        }
        if all(issue and self.has_served(issue, math.inf) for issue in asked.values()):
            return {"data": {alias: self.served[issue][2] for alias, issue in asked.items()}}
        answer = super().execute(text, variables)
        for alias, issue in asked.items():
            if issue and issue.is_there and not self.has_served(issue, math.inf):
                self.served[issue] = issue.mark(), self.now(), answer["data"][alias]
        return answer


class LocalCaller:
    """A caller who stays connected, for handlers that are called without a socket."""

    pid = os.getpid()

    @contextmanager
    def waiting(self, seconds=None):
        with anyio.move_on_after(seconds) as scope:
            yield scope

    def check_present(self):
        pass

    def holds(self, size):
        return True


async def call(app, method, **params):
    """Call a method's handler, and return the result as the socket would give it."""
    found = METHODS[method]
    given = {name: app.service(kind) for name, kind in found.services.items()}
    given |= {"caller": LocalCaller()} if found.wants_caller else {}
    result = await found.handler(params=msgspec.convert(params, found.params), **given)
    return msgspec.json.decode(msgspec.json.encode(result))


class Tracked:
    def __init__(self, sim):
        self.sim = sim
        self.github = sim.github
        self.issues = sim.github.part(Issues)
        self.issues.by_repo[REPO] = {}
        self.interval = INTERVAL
        self.running = AsyncExitStack()

    async def start(self):
        await self.running.enter_async_context(self.sim.daemon(poll_interval=f"{self.interval}s"))

    async def stop(self):
        await self.running.aclose()

    async def restart(self, interval=INTERVAL):
        await self.stop()
        self.interval = interval
        await self.start()

    async def call(self, method, **params):
        return await call(self.sim.app, method, **params)

    async def on(self, method, number, **params):
        is_claim = method.startswith("claim")
        subject = {"issueNumber": number} if is_claim else {"identifier": f"issue:{number}"}
        return await self.call(method, repoFullName=REPO, **subject, **params)

    async def track(self, **params):
        return (await self.call("track.add", repoFullName=REPO, **params))["track"]

    async def view(self):
        return (await self.call("track.list"))["tracks"][0]

    async def wait(self, intervals=2):
        await asyncio.sleep(intervals * self.interval)

    async def entry(self, number=1):
        return (await self.on("show", number))["entry"]

    async def state(self, number=1):
        """Return `parked`, the reason for a hold, or else the status. None means there is
        no item.
        """
        entry = await self.entry(number)
        return entry and ("parked" if entry["parked"] else entry["heldBecause"] or entry["status"])

    async def needs(self):
        found = (await self.call("status"))["needsYou"]
        return [(need["kind"], need["identifier"]) for need in found]

    async def need(self):
        """Return the only need that there is."""
        (need,) = (await self.call("status"))["needsYou"]
        return need

    async def move(self, number=1):
        return (await self.on("show", number))["nextMove"]

    async def brief(self, number=1, **params):
        return (await self.on("brief", number, **params))["text"]

    async def rounds(self):
        """Return the note of each round so far."""
        return [event["note"] for event in await self.events("queue_added") if "note" in event]

    async def events(self, type):
        return [e["payload"] for e in (await self.call("events.read", type=type))["events"]]

    async def take(self):
        """Take the next item as an agent, and return its issue's number."""
        entry = (await self.call("queue.next", owner="agent", ttlSeconds=10**6))["entry"]
        return entry and int(entry["identifier"].removeprefix("issue:"))

    async def finish(self, number=1):
        await self.on("queue.done", number, owner="agent")

    async def with_pull(self, number=1, state="success", **parts):
        """Create a labelled issue whose agent has opened a pull request and finished."""
        issue = self.issues.add(number, labels=["agent"])
        await self.wait()
        assert await self.take() == number
        pull = self.issues.open_pull(issue, 100 + number, checks=[check("test", state)], **parts)
        await self.finish(number)
        return pull

    async def with_green_pull(self, number=1, **parts):
        """The same, with time for the pull request to be found and to settle."""
        pull = await self.with_pull(number, **parts)
        await self.wait(4)
        return pull

    async def round(self, pull, state=None, reply=None):
        """Run a follow-up, in which the agent pushes a commit whose CI ends in `state`."""
        await self.wait(3)
        assert await self.take() == pull.number - 100
        if reply is not None:
            for comments in (pull.comments, *(thread["comments"] for thread in pull.threads)):
                comments.append(comment(LOGIN, reply))
            pull.updated_at()
        if state is not None:
            self.github.push(pull, [check("test", state)])
        await self.finish(pull.number - 100)


async def _without_a_thread(function, *arguments, **_):
    """Run the function directly, because virtual time would advance while a thread worked."""
    return function(*arguments)


def run(main):
    """Run a simulation without the checks for other writers, which would take most of its time."""
    with (
        mock.patch.object(monitor, "watch_stores", lambda _: anyio.sleep_forever()),
        mock.patch.object(Leasing, "_take_back_abandoned", lambda *_: anyio.sleep_forever()),
        mock.patch.object(anyio.to_thread, "run_sync", _without_a_thread),
        mock.patch.object(graph, "cost", _cost),
    ):
        return simulation.run(main, CachingStandIn)


def scenario(**track):
    """Make a test of `async def test(world)`. With a `track`, the repository is tracked."""

    def wrap(function):
        async def main(sim, arguments):
            world = Tracked(sim)
            await world.start()
            try:
                if track:
                    await world.track(**track)
                await function(world, *arguments)
                await world.call("doctor")
            finally:
                await world.stop()

        def plain(caplog):
            varied(caplog, None)

        def varied(caplog, case):
            run(lambda sim: main(sim, (case,)[: function.__code__.co_argcount - 1]))
            assert [record for record in caplog.records if record.exc_info] == []

        return plain if function.__code__.co_argcount == 1 else varied

    return wrap


labelled = scenario(labels=["agent"])
