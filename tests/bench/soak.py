"""Mixed calls for a long time, to show that nothing leaks: python -m tests.bench.soak [CALLS]"""

import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from minerctl import Client, MinerdError
from tests.bench.systems import scratch
from tests.support import processes
from tests.support.daemon import REPO, Daemon
from tests.support.github import Server, check

WORKERS, CALLS_A_ROUND, SAMPLES = 8, 10, 10
_numbers = itertools.count(1)


def work(daemon, worker, rounds):
    with Client(daemon.socket, owner=f"worker-{worker}") as client:
        for number in itertools.islice(_numbers, rounds):
            claim = client.claim(REPO, number, ttl=60, wait=1)["claim"]
            client.renew_claim(claim)
            client.release_claim(claim)
            with suppress(MinerdError):
                client.claim("not a repository", 0)
            client.add("acme/queued", f"issue:{number}")
            client.done(client.next(wait=30))
            client.call("events.read", after=number, limit=20)
            client.call("state.set", repoFullName=REPO, state=("idle", "planning")[number % 2])
            if number % 200 == 0:
                client.poll(REPO, 1)
            elif number % 1000 == 1:
                client.call("metrics", scope="ledger")
            else:
                client.status()
            if number % 10 == 0:
                client.close()


def main(calls):
    with scratch() as folder, Server() as github, ThreadPoolExecutor(WORKERS) as pool:
        github.add(1, checks=[check("test")])
        daemon = Daemon(folder, github.url)
        rounds = calls // (WORKERS * CALLS_A_ROUND * SAMPLES)
        try:
            pid = daemon.start(GH_TOKEN="test-token").process.pid
            print("calls  MiB  descriptors  threads")
            for sample in range(1, SAMPLES + 1):
                list(pool.map(lambda worker: work(daemon, worker, rounds), range(WORKERS)))
                daemon.call("ping")
                usage = (processes.descriptors(pid), processes.threads(pid))
                print(
                    calls * sample // SAMPLES,
                    f"{processes.memory_mib(pid):.1f}",
                    *usage,
                    flush=True,
                )
            assert daemon.stop() == 0
            assert "Traceback" not in daemon.log
        finally:
            daemon.clean_up()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
