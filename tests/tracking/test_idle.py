"""With nothing watched or tracked, the tasks for pull requests and issues set no timer."""

import asyncio
from unittest import mock

import anyio

from tests.support.daemon import REPO
from tests.support.github import check
from tests.support.issues import Issues
from tests.support.simulation import simulated
from tests.support.tracked import call


async def timers_set_in_a_day():
    await asyncio.sleep(60)
    loop = asyncio.get_running_loop()
    with mock.patch.object(loop, "call_at", wraps=loop.call_at) as call_at:
        await asyncio.sleep(86_400)
    return call_at.call_count - 1  # One of them is this sleep's own.


@simulated
async def test_no_task_wakes_before_there_is_work_or_after_it_has_gone(sim):
    sim.github.part(Issues).add(1, labels=["agent"])
    for number in range(100, 112):
        sim.github.add(number, checks=[check("test")], mine=True)
    async with sim.watcher() as app, anyio.create_task_group() as tasks:
        app.tracking.start(tasks)
        assert await timers_set_in_a_day() == 0
        await call(app, "track.add", repoFullName=REPO, labels=["agent"])
        await call(app, "watch.add", mine=True)
        await sim.seconds_until(111, outcome="ready")
        await call(app, "track.remove", repoFullName=REPO)
        await call(app, "watch.remove", all=True)
        assert await timers_set_in_a_day() == 0
        tasks.cancel_scope.cancel()
