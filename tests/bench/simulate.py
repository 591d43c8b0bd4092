"""A day in the life of many watched pull requests, in virtual time.

python -m tests.bench.simulate [--prs 1000] [--running 20] [--hours 24] [--churn] [--no-graphql]
    [--tracks 20] [--issues 2000] [--followed 100]
"""

import argparse
import asyncio
import json
import random
from bisect import bisect_left
from collections import defaultdict
from functools import partial
from itertools import accumulate, count, cycle

import anyio

from minerd.pulls import portfolio
from minerd.pulls.recorder import PollRecorded
from minerd.stores.events.prs import FINISHED
from tests.support import tracked
from tests.support.daemon import REPO
from tests.support.github import LOGIN, check, comment, review, thread, workflow
from tests.support.github.pulls import iso
from tests.support.issues import Issues

RUN_SECONDS, JOBS = 600, 5
REVIEW_SECONDS, ENDING_SECONDS = 120, 600
TROUBLED_SHARE = 0.05
FEEDBACK_SECONDS, ATTEMPT_SECONDS, AGENTS = 180, 300, 8


def shows_finished(sha, verdict):
    # The stand-in's SHAs rise, so a larger one is a later push.
    return verdict.head_sha > sha or (verdict.head_sha == sha and verdict.ci_state == "success")


def shows_review(changes_requested, verdict):
    # An ending or a conflict that comes later hides it, and the same poll reads both.
    hidden = verdict.outcome in FINISHED or verdict.reason == "conflict"
    return hidden or (verdict.reason == "changes_requested") == changes_requested


class World:
    """What happens on GitHub, and when the daemon records it."""

    def __init__(self, simulated, prs):
        self.simulated, self.github, self.seconds = (
            simulated,
            simulated.github,
            simulated.clock.seconds,
        )
        self.random = random.Random(1)
        self.numbers, self.opened_at = count(1), {}
        self.idle = [self.open() for _ in range(prs)]
        self.troubled = self.random.sample(self.idle, int(prs * TROUBLED_SHARE))
        for pull in self.troubled:
            pull.checks = [check("job", "failure")]
        self.unseen = defaultdict(list)
        """For each PR, its changes: what kind, when, and a test of whether a verdict shows it."""
        self.delays = []
        self.first_verdicts = {}
        self.all_named = None
        self.daemon_is_up = asyncio.Event()

    def open(self):
        number = next(self.numbers)
        self.opened_at[number] = self.seconds()
        return self.github.add(number, checks=[check("job")], workflows=[workflow("ci")])

    def note(self, kind, pull, shows):
        self.unseen[pull.number].append((kind, self.seconds(), shows))

    def on_poll_recorded(self, event):
        if event.pr.repo != REPO:
            return
        number = event.pr.number
        self.first_verdicts.setdefault(number, self.seconds())
        for change in list(self.unseen[number]):
            kind, at, shows = change
            if shows(event.verdict):
                self.unseen[number].remove(change)
                self.delays.append((kind, at, self.seconds() - at))

    def take(self):
        return self.idle.pop(self.random.randrange(len(self.idle)))

    async def keep_one_run_going(self):
        await asyncio.sleep(self.random.uniform(0, RUN_SECONDS))
        while True:
            pull = self.take()
            self.github.push(pull, [check(f"job {n}", "in_progress") for n in range(JOBS)])
            pull.workflows = [workflow("ci", "in_progress")]
            self.note("settled", pull, lambda verdict, sha=pull.sha: verdict.head_sha >= sha)
            for job in pull.checks:
                await asyncio.sleep(RUN_SECONDS / JOBS)
                job.update(status="completed", conclusion="success")
            pull.workflows[0].update(status="completed", conclusion="success")
            self.note("finished", pull, partial(shows_finished, pull.sha))
            self.idle.append(pull)

    async def keep_reviewing(self):
        reviewed = {}
        while True:
            await asyncio.sleep(REVIEW_SECONDS)
            # Review the least recently reviewed, so that no review is undone before it can be seen.
            pull = min(
                self.idle, key=lambda pull: (reviewed.get(pull.number, 0), self.random.random())
            )
            reviewed[pull.number] = self.seconds()
            unhappy = pull.reviews and pull.reviews[0]["state"] != "APPROVED"
            pull.reviews = [review("user-2", "APPROVED" if unhappy else "CHANGES_REQUESTED")]
            self.note("settled", pull, partial(shows_review, not unhappy))

    async def keep_ending(self):
        """Alternately close a pull request, or merge one and put another in conflict."""
        while True:
            for outcome in ("closed", "merged"):
                await asyncio.sleep(ENDING_SECONDS + self.random.uniform(-60, 60))
                pull = self.take()
                pull.fields.update(state="closed", merged=outcome == "merged")
                self.note(
                    "settled", pull, lambda verdict, outcome=outcome: verdict.outcome == outcome
                )
                await self.replace()
            self.github.push_to_base()
            self.happenings.start_soon(self.conflict, self.take())

    async def replace(self):
        pull = self.open()
        self.idle.append(pull)
        await self.simulated.watch([pull.number])

    async def conflict(self, pull):
        """Create a conflict, which stays until the daemon has seen it and a push fixes it."""
        pull.fields["mergeable"] = False
        self.note("conflict", pull, lambda verdict: verdict.reason == "conflict")
        while any(kind == "conflict" for kind, *_ in self.unseen[pull.number]):
            await asyncio.sleep(30)
        del pull.fields["mergeable"]
        self.github.push(pull, [check("job")])
        self.idle.append(pull)

    async def time_naming(self):
        while not all(row.title and row.state for row in await self.rows()):
            await asyncio.sleep(max(self.seconds() / 50, 1))
        self.all_named = self.seconds()

    async def rows(self):
        return (await portfolio.page(self.simulated.app.stores, None, None, None, None)).rows


class Tracks:
    """Tracked repositories with labelled issues, of which some have a green pull request."""

    def __init__(self, world, tracks, issues, followed):
        self.world, self.github = world, world.github
        self.repos = [f"acme/repo-{n}" for n in range(tracks)]
        add = self.github.part(Issues).add
        self.issues = [
            add(n // tracks + 1, self.repos[n % tracks], labels=["agent"]) for n in range(issues)
        ]
        self.idle = self.issues[:followed]
        for issue in self.idle:
            number = issues + issue.number
            pull = self.github.part(Issues).open_pull(issue, number, checks=[check("job")])
            # GitHub does not promise that a review moves this, so the worse case is measured.
            pull.fields["updated_at"] = iso(self.github.now())

    async def call(self, method, issue=None, **params):
        await self.world.daemon_is_up.wait()
        if issue:
            params |= {"repoFullName": issue.repo, "identifier": f"issue:{issue.number}"}
        return await tracked.call(self.world.simulated.app, method, **params)

    async def begin(self):
        for issue in self.idle:
            await self.call("queue.add", issue)
            await self.call("queue.done", issue)
            link = {"prNumber": issue.closed_by[0].number, "issueNumber": issue.number}
            await self.call("watch.add", repoFullName=issue.repo, **link)
        for repo in self.repos:
            await self.call("track.add", repoFullName=repo, labels=["agent"], followUps=1000)
        await asyncio.sleep(RUN_SECONDS)
        for _ in range(AGENTS):  # These agents stay on their first issues throughout.
            await self.call("queue.next", owner="agent", ttlSeconds=10**6)
        for write in cycle(FEEDBACK):
            await asyncio.sleep(FEEDBACK_SECONDS + self.world.random.uniform(-30, 30))
            self.world.happenings.start_soon(self.round, self.idle.pop(0), write)

    async def round(self, issue, write):
        """Write feedback, and let a free agent answer it as soon as its item is queued."""
        pull, began = issue.closed_by[0], self.world.seconds()
        write(pull, iso(self.github.now()))
        self.world.unseen[issue].append(change := ("feedback", began, None))
        while (await self.call("show", issue))["entry"]["status"] != "queued":
            await asyncio.sleep(2)
        taken = await self.call(
            "queue.next", owner="agent", repoFullName=issue.repo, waitSeconds=99
        )
        assert taken["entry"]["identifier"] == f"issue:{issue.number}"
        self.world.unseen[issue].remove(change)
        self.world.delays.append(("feedback", began, self.world.seconds() - began))
        await asyncio.sleep(ATTEMPT_SECONDS)
        pull.reviews, pull.threads = [], []
        self.github.push(pull, [check("job")])
        await self.call("queue.done", issue, owner="agent")
        self.idle.append(issue)


def request_changes(pull, at):
    pull.reviews.append(review("user-2", "CHANGES_REQUESTED", submitted_at=at))


def review_as_owner(pull, at):
    pull.reviews.append(review(LOGIN, "COMMENTED", "OWNER", body="Too slow.", submitted_at=at))


def open_thread_as_owner(pull, at):
    pull.threads.append(thread(comment(LOGIN, "This deletes data.", "OWNER", created_at=at)))


def command_as_owner(pull, at):
    pull.comments.append(comment(LOGIN, "/agent Add a test.", "OWNER", created_at=at))


FEEDBACK = (request_changes, review_as_owner, open_thread_as_owner, command_as_owner)


def busiest(amounts, window):
    """The most in any window, given when each amount was spent."""
    times = [at for at, _ in amounts]
    sums = [0, *accumulate(amount for _, amount in amounts)]
    totals = (sums[bisect_left(times, at + window)] - sums[n] for n, at in enumerate(times))
    return round(max(totals, default=0), 1)


def figures(world, prs, end):
    firsts = world.first_verdicts
    assert all(number in firsts for number in range(1, prs + 1)), "some PRs were never polled"
    # Those that were opened meanwhile wait behind the others.
    warm = max(firsts[number] for number in range(1, prs + 1))
    warm = max([warm, *(firsts.get(n, end) for n, at in world.opened_at.items() if at < warm)])
    # What is never seen counts for as long as the simulation went on.
    never = [(kind, at, end - at) for left in world.unseen.values() for kind, at, _ in left]
    delays = defaultdict(list)
    for kind, at, delay in sorted(world.delays + never, key=lambda change: change[2]):
        if at >= warm:
            delays[kind].append(round(delay))
    finished, conflicts = delays["finished"], delays["conflict"] or [None]
    feedback = delays["feedback"] or [None]
    exchanges = world.simulated.exchanges
    counted = [(at, seen.counted) for at, seen in exchanges if seen.resource == "core"]
    points = [(at, seen.counted) for at, seen in exchanges if seen.resource == "graphql"]
    return {
        "all_named_seconds": world.all_named and round(world.all_named),
        "troubled_judged_seconds": round(
            max((firsts[p.number] for p in world.troubled), default=0)
        ),
        "warm_up_minutes": round(warm / 60, 1),
        "most_counted_in_an_hour": busiest(counted, 3600),
        "most_counted_in_an_hour_after_warm_up": busiest([c for c in counted if c[0] > warm], 3600),
        "most_points_in_an_hour": busiest(points, 3600),
        "most_requests_in_a_minute": busiest([(at, 1) for at, _ in exchanges], 60),
        "most_response_seconds_in_a_minute": busiest([(at, s.seconds) for at, s in exchanges], 60),
        "mean_response_seconds_a_minute": round(sum(s.seconds for _, s in exchanges) / end * 60, 1),
        "most_requests_at_once": world.simulated.most_at_once,
        "finished_runs": len(finished),
        "finished_p95_seconds": finished[int(len(finished) * 0.95)],
        "finished_worst_seconds": finished[-1],
        "settled_changes": len(delays["settled"]),
        "settled_worst_seconds": delays["settled"][-1],
        "feedback": len(delays["feedback"]),
        "feedback_median_seconds": feedback[len(feedback) // 2],
        "feedback_worst_seconds": feedback[-1],
        "conflicts": len(delays["conflict"]),
        "conflict_median_seconds": conflicts[len(conflicts) // 2],
        "conflict_worst_seconds": conflicts[-1],
    }


def simulate(
    prs, running, hours, churn=False, no_graphql=False, slowness=1, tracks=0, issues=0, followed=0
):
    """A cold start, and a restart halfway. The `followed` pull requests are among the `prs`."""
    others = prs - followed

    async def begin(world):
        await world.simulated.watch(range(1, others + 1))
        tasks = [world.time_naming, world.keep_reviewing, world.keep_ending]
        tasks += [world.keep_one_run_going] * running
        for task in tasks + ([Tracks(world, tracks, issues, followed).begin] if tracks else []):
            world.happenings.start_soon(task)

    async def main(simulated):
        simulated.github.churn, simulated.github.slowness = churn, slowness
        if no_graphql:
            simulated.github.rules["^/graphql"] = (503, {}, b"")
        world = World(simulated, others)
        async with anyio.create_task_group() as world.happenings:
            for half in range(2):
                async with simulated.daemon(all_tasks=bool(tracks)) as app:
                    app.stores.events.subscribe(PollRecorded, world.on_poll_recorded)
                    world.daemon_is_up.set()
                    if not half:
                        await begin(world)
                    await asyncio.sleep(hours * 1800)
                    world.daemon_is_up.clear()
            world.happenings.cancel_scope.cancel()
        return figures(world, others, simulated.clock.seconds())

    return tracked.run(main)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prs", type=int, default=1000)
    parser.add_argument("--running", type=int, default=20, help="CI runs going at any time")
    parser.add_argument("--hours", type=float, default=24)
    parser.add_argument("--churn", action="store_true", help="a PR's ETag changes on every read")
    parser.add_argument("--no-graphql", action="store_true", help="GraphQL answers 503")
    parser.add_argument("--slowness", type=float, default=1, help="multiplies a query's time")
    parser.add_argument("--tracks", type=int, default=0)
    parser.add_argument("--issues", type=int, default=0, help="labelled issues, over all tracks")
    parser.add_argument("--followed", type=int, default=0, help="the issues that have a PR")
    print(json.dumps(simulate(**vars(parser.parse_args())), indent=2))
