"""Whether calls stay instant, and the daemon small, as history piles up."""

import itertools
import json
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from statistics import median

from tests.bench.load import Line
from tests.bench.report import medians, row
from tests.bench.systems import CLAIM, unstarted
from tests.support import legacy
from tests.support.daemon import CLAIMS, EVENTS, QUEUE
from tests.support.legacy import THEN
from tests.support.processes import cpu_seconds, memory_mib

SMALL, LARGE, LARGE_QUEUE = 1000, 1_000_000, 100_000
_numbers = itertools.count(LARGE + 1)
_VERDICT = {"branch": "fix", "ciState": "success", "gateVerdict": "pass", "outcome": "ready"}


def fill(daemon, store, count, columns, values):
    """Write rows as loopover-miner would have left them. `values` is SQL that may use `n`."""
    if not daemon.path(store).exists():
        legacy.create(daemon, store)
    daemon.sql(
        store,
        f"""WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT ?)
        INSERT INTO {legacy.TABLES[store]} ({columns}) SELECT {values} FROM numbers""",
        count,
    )


def fill_events(daemon, count):
    verdict = json.dumps(_VERDICT | {"lastPolledAt": THEN})
    payload = f"json_set('{verdict}', '$.prNumber', n % 200 + 1)"
    columns = "seq, event_type, repo_full_name, payload_json, created_at"
    fill(
        daemon,
        EVENTS,
        count,
        columns,
        f"n, 'manage_pr_update', 'acme/r' || (n % 10), {payload}, '{THEN}'",
    )


def fill_queue(daemon, count, repo="'acme/r' || (n % 20)", priority="n % 5"):
    url = daemon.env["MINERD_GITHUB_API_URL"]
    columns = "api_base_url, repo_full_name, identifier, priority, enqueued_at"
    fill(daemon, QUEUE, count, columns, f"'{url}', {repo}, 'issue:' || n, {priority}, '{THEN}'")


def fill_claims(daemon, count):
    url = daemon.env["MINERD_GITHUB_API_URL"]
    columns = "api_base_url, repo_full_name, issue_number, claimed_at, status"
    status = "iif(n % 10, 'released', 'active')"
    fill(daemon, CLAIMS, count, columns, f"'{url}', 'acme/widgets', n, '{THEN}', {status}")


def elapsed_ms(action):
    started = time.perf_counter()
    action()
    return (time.perf_counter() - started) * 1000


def typical_ms(action, times=40):
    return median(elapsed_ms(action) for _ in range(times))


def compare(rounds, title, action, ours, theirs):
    def timed(daemon):
        return partial(typical_ms, partial(action, Line(daemon.socket)))

    row(title, " ms", *medians(rounds, ours=timed(ours), theirs=timed(theirs)))


def claim(line):
    line.call(b"claim", CLAIM % (next(_numbers), 0))


def take(line):
    assert b'"in_progress"' in line.call(b"queue.next", b'{"owner":"agent"}')


def next_in_capped_queue(daemon):
    """Only the take is timed. Finishing the item keeps the cap's count the same."""
    line, times = Line(daemon.socket), []
    for _ in range(40):
        times.append(elapsed_ms(partial(line.call, b"queue.next", b'{"perRepoWip":1,"owner":"a"}')))
        (entry,) = [e for e in daemon.call("status")["queue"]["inProgress"] if e["owner"] == "a"]
        daemon.on("queue.done", entry["identifier"], entry["repoFullName"], force=True)
    return median(times)


def restart_ms(daemon):
    daemon.stop()
    return elapsed_ms(lambda: daemon.start().call("ping"))


def claims_during(daemon, process):
    """The worst wait of a claim until `process` ends, and that process's peak memory."""
    line, worst, peak = Line(daemon.socket), 0, 0
    while process.poll() is None:
        with suppress(StopIteration, OSError):
            peak = memory_mib(process.pid, "VmHWM")
        worst = max(worst, elapsed_ms(partial(claim, line)))
        time.sleep(0.005)
    assert process.returncode == 0, process.stderr.read()
    return worst, peak


def measure_rows(rounds):
    with ExitStack() as stack:
        small, large, plain, crowded = (stack.enter_context(unstarted()) for _ in range(4))
        for daemon, claims, items in ((small, SMALL, SMALL), (large, LARGE, LARGE_QUEUE)):
            fill_claims(daemon, claims)
            fill_queue(daemon, items)
            daemon.start()
        compare(rounds, "`claim` at 1,000,000 rows, against 1,000", claim, large, small)
        compare(rounds, "`queue.next` at 100,000 items, against 1,000", take, large, small)
        for daemon, count in ((plain, 1), (crowded, LARGE_QUEUE + 1)):
            fill_queue(daemon, SMALL)
            fill_queue(daemon, count, "'acme/capped'", "9")
            daemon.start().call("queue.next", repoFullName="acme/capped")
        times = medians(
            rounds,
            ours=partial(next_in_capped_queue, crowded),
            theirs=partial(next_in_capped_queue, plain),
        )
        row("`queue.next` behind 100,000 items of a capped repository, against none", " ms", *times)


def measure_history(rounds):
    with unstarted() as empty, unstarted() as small, unstarted() as large:
        fill_events(small, SMALL)
        fill_events(large, LARGE)
        row("First start on 1,000,000 events (once)", " s", elapsed_ms(large.start) / 1000)
        row("Its peak memory", " MiB", memory_mib(large.process.pid, "VmHWM"))
        empty.start()
        assert len(small.start().call("status")["rows"]) == len(large.call("status")["rows"]) == 200
        times = medians(rounds, ours=partial(restart_ms, large), theirs=partial(restart_ms, empty))
        row("Restart with 1,000,000 events, against none", " ms", *times)
        title = "`status` for 200 PRs at 1,000,000 events, against 1,000"
        compare(rounds, title, lambda line: line.call(b"status", b"{}"), large, small)
        for daemon in (small, large):
            daemon.on("queue.add", 1, "acme/r1")
            for _ in range(3):
                daemon.call("queue.next", owner="agent")
                daemon.on("queue.release", 1, "acme/r1", owner="agent")
        item = b'{"repoFullName":"acme/r1","identifier":"issue:1"}'
        title = "`show` at 1,000,000 events, against 1,000"
        compare(rounds, title, lambda line: line.call(b"show", item), large, small)

        title = "A page of 100 from `events.read` at 1,000,000 events, against 1,000"
        pages = {
            name: partial(typical_ms, partial(Line(daemon.socket).call, b"events.read", params))
            for name, daemon, params in (
                ("ours", large, b'{"limit":100,"after":500000}'),
                ("theirs", small, b'{"limit":100,"after":500}'),
            )
        }
        row(title, " ms", *medians(rounds, **pages))
        lister = large.spawn("minerctl", "ledger", "list", "--json", stdout=subprocess.DEVNULL)
        worst, peak = claims_during(large, lister)
        row("Peak memory of `minerctl` listing 1,000,000 events (once)", " MiB", peak)
        row("Peak memory of the daemon meanwhile", " MiB", memory_mib(large.process.pid, "VmHWM"))
        row("Worst wait of a claim meanwhile", " ms", worst)
        worst, _ = claims_during(large, large.spawn("minerctl", "backup", "copy", "--timeout=5m"))
        row("Worst wait of a claim during a backup of them (once)", " ms", worst)


def measure_cli(rounds):
    with unstarted() as daemon:
        daemon.start().on("claim", 1, owner="agent")

        def whole_process(*argv):
            options = {"env": daemon.env, "stdout": subprocess.DEVNULL, "check": True}
            return partial(typical_ms, partial(subprocess.run, argv, **options), 20)

        times = medians(
            rounds,
            ours=whole_process("minerctl", "status", "--json"),
            theirs=whole_process(sys.executable, "-c", "pass"),
        )
        row("`minerctl status --json`, whole process, against `python -c pass`", " ms", *times)


def measure_idle(rounds):
    with unstarted() as daemon:
        daemon.start().on("claim", 1, owner="agent")

        def idle_percent(seconds=4):
            before = cpu_seconds(daemon.process.pid)
            time.sleep(seconds)
            return (cpu_seconds(daemon.process.pid) - before) / seconds * 100

        row("Idle CPU", "% of a core", *medians(rounds, ours=idle_percent))
        row("Idle memory", " MiB", memory_mib(daemon.process.pid))
