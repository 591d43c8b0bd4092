"""What a crowded queue adds to the cost of a call, and how long bulk changes take."""

import itertools
import json
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

from tests.bench import release
from tests.bench.load import Line
from tests.bench.report import interleaved, row, skipped
from tests.bench.sizes import claim, compare, elapsed_ms, fill_queue
from tests.bench.systems import relayed, unstarted
from tests.support.daemon import CLAIMS, QUEUE
from tests.support.processes import memory_mib

CROWD, REPOS, WAITERS = 100_000, 100, 256
_numbers = itertools.count(1)
_STILL_HELD = {
    CLAIMS: "SELECT 1 FROM miner_claims WHERE repo_full_name = 'acme/other' AND status = 'active'",
    QUEUE: "SELECT 1 FROM miner_portfolio_queue WHERE status = 'in_progress'",
}


def in_batches(daemon, calls):
    line, calls = Line(daemon.socket), iter(calls)
    while batch := list(itertools.islice(calls, 500)):
        requests = [{"jsonrpc": "2.0", "id": 1, "method": m, "params": p} for m, p in batch]
        replies = json.loads(line.ask(json.dumps(requests).encode() + b"\n"))
        assert all("result" in reply for reply in replies), replies[0]


def _write_crowd(daemon):
    """A third of the items are parked, a third delayed and a third claimed.

    That would take minutes through the socket. So SQL writes it into the files of release 0.2.0,
    whose layout is fixed, and today's daemon migrates them.
    """
    repo = f"'crowded/r' || (n % {REPOS})"
    fill_queue(daemon, CROWD, repo, priority="9")
    today = daemon.env["PYTHONPATH"]
    assert daemon.start(PYTHONPATH=release.source("0.2.0")).stop() == 0
    daemon.env["PYTHONPATH"] = today
    third = "CAST(substr(identifier, 7) AS INTEGER) % 3"
    daemon.sql(QUEUE, f"UPDATE minerd_line SET parked = 1 WHERE {third} = 0")
    daemon.sql(QUEUE, f"UPDATE minerd_line SET not_before = {2**42} WHERE {third} = 1")
    daemon.sql(
        CLAIMS,
        f"""WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT ?)
        INSERT INTO miner_claims (api_base_url, repo_full_name, issue_number, claimed_at)
        SELECT ?, {repo}, n, strftime('%Y-%m-%dT%H:%M:%fZ') FROM numbers WHERE n % 3 = 2""",
        CROWD,
        daemon.env["MINERD_GITHUB_API_URL"],
    )


def _start_crowded(daemon):
    """Each repository is also at its cap of one, with a ready item behind the one in progress."""
    _write_crowd(daemon)
    daemon.start()
    assert daemon.call("queue.next", owner="agent")["entry"] is None
    repos = [f"crowded/r{n}" for n in range(REPOS)]
    ready = [{"identifier": name, "priority": 5} for name in ("running", "ready")]
    daemon.call("queue.add", items=[item | {"repoFullName": r} for r in repos for item in ready])
    in_batches(daemon, (("queue.next", {"owner": "holder", "repoFullName": r}) for r in repos))
    # Half wait for one repository each. The others wait for any, and a lower global cap keeps
    # them from taking the measured item.
    waiting = daemon.raw()
    for n in range(WAITERS):
        take_filter = {"repoFullName": repos[n // 2 % REPOS]} if n % 2 else {"globalWip": REPOS}
        waiting.send("queue.next", n, owner=f"waiter-{n}", waitSeconds=3600, **take_filter)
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


def measure_crowd(rounds):
    if not release.source("0.2.0"):
        skipped("git cannot supply release 0.2.0, which writes the crowd")
        return
    with unstarted() as small, unstarted() as crowded:
        small.env["MINERD_PER_REPO_WIP"] = crowded.env["MINERD_PER_REPO_WIP"] = "1"
        small.start()
        _start_crowded(crowded)
        runs = interleaved(
            rounds,
            ours=partial(_cycle, Line(crowded.socket)),
            theirs=partial(_cycle, Line(small.socket)),
        )
        for n, method in enumerate(("add", "next", "done")):
            times = (median(run[n] for run in runs[side]) for side in ("ours", "theirs"))
            row(f"`queue.{method}` behind the crowd, against an empty queue", " ms", *times)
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
        while file.execute(f"{_STILL_HELD[store]} LIMIT 1").fetchall():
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
    title = "`queue add --from`, 100,000 lines in 100 repositories, against 10,000 (once)"
    row(title, " ms", _import_ms(100_000), median(_import_ms(10_000) for _ in range(3)))
    for method, what in (("claim", "claims"), ("queue.next", "items")):
        freed, worst = _mass_death(method)
        row(f"10,000 {what} of 500 processes that all die are free (once)", " ms", freed)
        row("Worst wait of a claim meanwhile", " ms", worst)
