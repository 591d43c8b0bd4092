"""Throughput and waits, beside the peers."""

import shutil
from functools import partial
from statistics import median

from tests.bench import release, systems
from tests.bench.report import interleaved, row

PROGRAMS = {"beanstalkd": "beanstalkd", "redis": "redis-server"}


def _loads(rounds, **measures):
    for name, program in PROGRAMS.items():
        if name in measures and not shutil.which(program):
            print(f"| Skipped: {program} is not installed | | | |")
            del measures[name]
    if release.source():
        measures["release"] = partial(measures["minerd"], release.source())
    else:
        print(f"| Skipped: git cannot supply {release.COMMIT} | | | |")
    runs = interleaved(rounds, **measures)
    return {
        name: type(loads[0])(*map(median, zip(*loads, strict=True))) for name, loads in runs.items()
    }


def measure(rounds):
    names = {
        "journal": "direct, rollback journal",
        "wal": "direct, WAL",
        "beanstalkd": "beanstalkd `put`",
        "redis": "Redis `SET NX`",
        "release": "release 0.1.0",
    }
    for clients, who, operations in ((16, "16 clients", 16_000), (1, "1 client", 4000)):
        loads = _loads(
            rounds,
            minerd=partial(systems.minerd_claims, clients, operations),
            journal=partial(systems.direct_claims, "DELETE", clients, operations),
            wal=partial(systems.direct_claims, "WAL", clients, operations),
            beanstalkd=partial(systems.beanstalkd_puts, clients, operations),
            redis=partial(systems.redis_claims, clients, operations),
        )
        ours = loads.pop("minerd")
        for name, theirs in loads.items():
            row(
                f"Owned claims, {who}, against {names[name]}",
                "/s",
                ours.per_second,
                theirs.per_second,
            )
        if clients > 1:
            waits = (ours.worst_wait_ms, loads["wal"].worst_wait_ms)
            row(f"Worst wait, {who}, against direct, WAL", " ms", *waits)
    loads = _loads(
        rounds,
        minerd=partial(systems.minerd_queue, 16, 4000),
        beanstalkd=partial(systems.beanstalkd_queue, 16, 4000),
    )
    ours = loads.pop("minerd")
    names["beanstalkd"] = "beanstalkd reserve and delete"
    for name, theirs in loads.items():
        title = f"`queue.next` then `queue.done`, 16 workers, against {names[name]}"
        row(title, "/s", ours.per_second, theirs.per_second)
