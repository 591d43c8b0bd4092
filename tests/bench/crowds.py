"""Whether what may not be served costs nothing, and bulk changes cost no more than their size."""

import itertools
import json
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

from tests.bench.load import Line
from tests.bench.report import interleaved, medians, row
from tests.bench.sizes import claim, compare, elapsed_ms, fill_queue
from tests.bench.systems import relayed, unstarted
from tests.support.daemon import CLAIMS, QUEUE
from tests.support.processes import cpu_seconds, memory_mib

CROWD, REPOS, WAITERS = 100_000, 1000, 1000
_numbers = itertools.count(1)


def in_batches(daemon, calls):
    line, calls = Line(daemon.socket), iter(calls)
    while batch := list(itertools.islice(calls, 500)):
        requests = [{"jsonrpc": "2.0", "id": 1, "method": m, "params": p} for m, p in batch]
        replies = json.loads(line.ask(json.dumps(requests).encode() + b"\n"))
        assert all("result" in reply for reply in replies), replies[0]


def _crowd(daemon):
    """Everything that is ahead of the one free repository, in the order of the queue."""
    for name in ("parked", "delayed", "claimed"):
        fill_queue(daemon, CROWD, f"'{name}/r' || (n % 10)", "9")
    fill_queue(daemon, 2 * REPOS, f"'capped/r' || (n % {REPOS})", "9")
    daemon.start()
    daemon.sql(QUEUE, "UPDATE minerd_line SET parked = 1 WHERE repo GLOB 'parked/*'")
    daemon.sql(QUEUE, f"UPDATE minerd_line SET not_before = {2**42} WHERE repo GLOB 'delayed/*'")
    daemon.sql(
        CLAIMS,
        f"""WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s LIMIT {CROWD})
        INSERT INTO miner_claims (api_base_url, repo_full_name, issue_number, claimed_at)
        SELECT ?, 'claimed/r' || (n % 10), n, '2026-07-01T10:00:00.000Z' FROM s""",
        daemon.env["MINERD_GITHUB_API_URL"],
    )
    first = elapsed_ms(lambda: daemon.call("queue.next", repoFullName="no/such"))
    row(
        "Catching up with another program's claims on 100,000 queued issues (once)",
        " ms",
        first,
    )
    holders = ({"owner": "holder", "repoFullName": f"capped/r{n}"} for n in range(REPOS))
    in_batches(daemon, (("queue.next", params) for params in holders))
    # Half wait for a capped repository each. The rest wait for anything, under a lower cap.
    waiting = daemon.raw()
    for n in range(WAITERS):
        wish = {"repoFullName": f"capped/r{n}"} if n % 2 else {"globalWip": REPOS}
        waiting.send("queue.next", n, owner=f"waiter-{n}", waitSeconds=3600, **wish)
    daemon.await_waiters(QUEUE, WAITERS)
    relayed(daemon)


def _cycle(line):
    """The typical milliseconds of an add, a next and a done."""
    times = []
    for _ in range(60):
        item = b'"repoFullName":"free/r","identifier":"issue:%d"' % next(_numbers)
        calls = (
            (b"queue.add", b"{%b}" % item),
            (b"queue.next", b'{"owner":"agent"}'),
            (b"queue.done", b'{%b,"owner":"agent"}' % item),
        )
        times.append([elapsed_ms(partial(line.call, *call)) for call in calls])
    return [median(column) for column in zip(*times, strict=True)]


def _cpu_per_claim_ms(daemon):
    line, before = Line(daemon.socket), cpu_seconds(daemon.process.pid)
    for _ in range(300):
        claim(line)
    return (cpu_seconds(daemon.process.pid) - before) / 300 * 1000


def measure_crowd(rounds):
    with unstarted() as small, unstarted() as crowded:
        small.env["MINERD_PER_REPO_WIP"] = crowded.env["MINERD_PER_REPO_WIP"] = "1"
        small.start()
        _crowd(crowded)
        runs = interleaved(
            rounds,
            ours=partial(_cycle, Line(crowded.socket)),
            theirs=partial(_cycle, Line(small.socket)),
        )
        for n, method in enumerate(("add", "next", "done")):
            times = (median(run[n] for run in runs[side]) for side in ("ours", "theirs"))
            row(f"`queue.{method}` behind the crowd, against an empty queue", " ms", *times)
        cpu = medians(
            rounds,
            ours=partial(_cpu_per_claim_ms, crowded),
            theirs=partial(_cpu_per_claim_ms, small),
        )
        row("CPU for a claim that helps none of 1,000 waiters, against no waiters", " ms", *cpu)
        assert crowded.metric(f'minerd_waiters{{store="{QUEUE}"}}') == WAITERS
        row("Memory with the crowd", " MiB", memory_mib(crowded.process.pid))


def _import_ms(lines):
    with unstarted() as daemon:
        text = "".join(f"acme/r{n % REPOS}#{n}\n" for n in range(1, lines + 1))
        (daemon.root / "list").write_text(text)
        daemon.start()
        return elapsed_ms(lambda: daemon.ok("queue", "add", "--from", "list"))


def _mass_death(method):
    """Milliseconds until 10,000 leases of 500 processes are free, and a claim's worst wait."""
    store = CLAIMS if method == "claim" else QUEUE
    with unstarted() as daemon:
        fill_queue(daemon, 10_000)
        daemon.start()
        holders = [daemon.spawn("sleep", 600, stdout=None, stderr=None) for _ in range(500)]
        wanted = (
            {"owner": "dying", "pid": holders[n % 500].pid}
            | ({"repoFullName": "acme/other", "issueNumber": n + 1} if store == CLAIMS else {})
            for n in range(10_000)
        )
        in_batches(daemon, ((method, params) for params in wanted))
        relayed(daemon)
        line, worst, file = Line(daemon.socket), 0, daemon.connect(store)
        for holder in holders:
            holder.kill()
        started = time.perf_counter()
        while file.execute("SELECT 1 FROM minerd_leases WHERE pid LIMIT 1").fetchall():
            worst = max(worst, elapsed_ms(partial(claim, line)))
            time.sleep(0.005)
        return (time.perf_counter() - started) * 1000, worst


def measure_bulk(rounds):
    with ExitStack() as stack:
        small, large = (stack.enter_context(unstarted()) for _ in range(2))
        for daemon, count in ((small, 100), (large, CROWD)):
            fill_queue(daemon, count)
            daemon.start()
        title = "`status` with 100,000 queued items, against 100"
        compare(rounds, title, lambda line: line.call(b"status", b"{}"), large, small)
    title = "`queue add --from`, 100,000 lines in 1,000 repositories, against 10,000 (once)"
    row(title, " ms", _import_ms(100_000), median(_import_ms(10_000) for _ in range(3)))
    for method, what in (("claim", "claims"), ("queue.next", "items")):
        freed, worst = _mass_death(method)
        row(f"10,000 {what} of 500 processes that all die are free (once)", " ms", freed)
        row("Worst wait of a claim meanwhile", " ms", worst)
