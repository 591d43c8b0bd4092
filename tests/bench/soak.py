"""Mixed calls for a long time, to show that nothing leaks: python -m tests.bench.soak [CALLS]"""

import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from minerctl import Client, MinerdError
from tests.bench.systems import scratch
from tests.support import processes
from tests.support.daemon import REPO, Daemon
from tests.support.github import Server, check
from tests.support.github.words import Words
from tests.support.issues import Issues

WORKERS, CALLS_A_ROUND, SAMPLES = 8, 16, 10
QUEUED, TRACKED = "acme/queued", "acme/tracked"
SWEPT = 12
_numbers = itertools.count(1)


def hold_a_claim(client, number):
    claim = client.claim(REPO, number, ttl=60, wait=1)["claim"]
    client.renew_claim(claim)
    client.release_claim(claim)
    with suppress(MinerdError):
        client.claim("not a repository", 0)


def work_on_an_item(client, number):
    """It is given back or parked once, and then done."""
    client.add(QUEUED, f"issue:{number}", if_new=True)
    lease_request = {"repoFullName": QUEUED, "owner": client.owner, "waitSeconds": 30}
    supervised = {"pid": os.getpid(), "supervisorPid": os.getppid(), "log": True}
    entry = client.call("queue.next", lease_request | (supervised if number % 100 == 0 else {}))[
        "entry"
    ]
    if number % 2:
        client.park(entry, note="a question")
        client.requeue_parked(QUEUED)
    else:
        client.release(entry, no_fault=True)
        client.call("queue.pause", repoFullName=QUEUED, forSeconds=0.001)
    client.done(client.call("queue.next", lease_request)["entry"], note="finished")
    client.show(QUEUED, f"issue:{number}")


def check_external_changes(client, number):
    client.call("events.read", after=number, limit=20, type=["queue_done", "needs_you"])
    client.call("state.set", repoFullName=REPO, state=("idle", "planning")[number % 2])
    client.call("fleet.report", name=client.owner, pid=os.getpid(), jobs=number)
    # Each wait has a filter of its own, to show that none is remembered afterwards.
    client.call("queue.next", repoFullName=f"acme/r{number}", waitSeconds=0.001)
    if number % 200 == 0:
        client.poll(REPO, 1)
    elif number % 1000 == 1:
        client.call("metrics", scope="ledger")
    else:
        client.call("status", limit=20)


def follow_issues(client, github, number):
    """Label an issue, and move the others on: a failing pull request, a mended one, a merge."""
    issues = github.part(Issues)
    issues.add(number, TRACKED, labels=["agent"])
    lease_request = {"repoFullName": TRACKED, "owner": client.owner}
    while entry := client.call("queue.next", lease_request)["entry"]:
        client.brief(TRACKED, entry["identifier"])
        issue = issues.get(TRACKED, int(entry["identifier"].removeprefix("issue:")))
        if issue.closed_by:
            github.push(issue.closed_by[0], [check("test")])
        else:
            failed = check("test", "failure")
            github.part(Words).logs[failed["id"]] = b"##[error]it failed\n" * 1000
            issues.open_pull(issue, 10**8 + issue.number, checks=[failed])
        client.done(entry)
    for need in client.call("status", repoFullName=TRACKED, rows=False)["needsYou"]:
        if need["kind"] == "pr_can_merge":
            issues.merge(issues.get(TRACKED, int(need["identifier"].removeprefix("issue:"))))
    github.seen.clear()


def work(daemon, github, worker, rounds):
    with Client(daemon.socket, owner=f"worker-{worker}") as client:
        for index, number in enumerate(itertools.islice(_numbers, rounds)):
            for part in (hold_a_claim, work_on_an_item, check_external_changes):
                part(client, number)
            if worker == 0 and index % 50 == 0:
                follow_issues(client, github, number)
            if number % 10 == 0:
                client.close()


def main(calls):
    with scratch() as folder, Server() as github, ThreadPoolExecutor(WORKERS) as pool:
        for quota in github.quotas.values():
            quota.limit = 10**6
        github.part(Issues).by_repo[TRACKED] = {}
        daemon = Daemon(folder, github.url)
        rounds = calls // (WORKERS * CALLS_A_ROUND * SAMPLES)
        try:
            pid = daemon.start(GH_TOKEN="test-token", MINERD_POLL_INTERVAL=1).process.pid
            daemon.call("track.add", repoFullName=TRACKED, labels=["agent"])
            for number in range(1, SWEPT + 1):
                github.add(number, checks=[check("test")])
                daemon.on("watch.add", number)
            print("calls  MiB  descriptors  threads  issues merged")
            for sample in range(1, SAMPLES + 1):
                list(pool.map(lambda worker: work(daemon, github, worker, rounds), range(WORKERS)))
                merged = sum(row["outcome"] == "merged" for row in daemon.client().status()["rows"])
                daemon.forget_ended()
                usage = (processes.descriptors(pid), processes.threads(pid), merged)
                memory = f"{processes.memory_mib(pid):.1f}"
                print(calls * sample // SAMPLES, memory, *usage, flush=True)
            assert daemon.stop() == 0
            assert "Traceback" not in daemon.log
        finally:
            daemon.clean_up()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
