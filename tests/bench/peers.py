"""Throughput and waits, beside earlier releases and other systems."""

import shutil
from functools import partial
from statistics import median

from tests.bench import release, systems
from tests.bench.load import Load
from tests.bench.report import interleaved, row, skipped

CLIENTS = (1, 4, 16)
TITLES = {
    "0.2.0": "release 0.2.0",
    "0.1.0": "release 0.1.0",
    "journal": "direct, rollback journal",
    "wal": "direct, WAL",
    "beanstalkd": "beanstalkd",
    "redis": "Redis",
}
_PROGRAMS = {"beanstalkd": "beanstalkd", "redis": "redis-server"}
# How many operations a run makes, by the number of clients. Each run takes a few seconds.
_CLAIMS = {1: 2000, 4: 4000, 16: 8000}
_ITEMS = {1: 800, 4: 1200, 16: 2000}


def _available(peers, minerd, others):
    """What measures minerd, and each of these peers that is installed and can do the same."""
    measures = {"minerd": minerd}
    for peer in peers:
        if peer in release.COMMITS:
            if source := release.source(peer):
                measures[peer] = partial(minerd, source=source)
            else:
                skipped(f"git cannot supply release {peer}")
        elif peer in _PROGRAMS and not shutil.which(_PROGRAMS[peer]):
            skipped(f"{_PROGRAMS[peer]} is not installed")
        elif peer in others:
            measures[peer] = others[peer]
    return measures


def _compare(title, rounds, measures, clients, operations):
    sized = {name: partial(measure, clients, operations) for name, measure in measures.items()}
    loads = {
        name: Load(*map(median, zip(*runs, strict=True)))
        for name, runs in interleaved(rounds, **sized).items()
    }
    ours = loads.pop("minerd")
    who = "1 client" if clients == 1 else f"{clients} clients"
    if not loads:
        row(f"{title}, {who}", "/s", ours.per_second)
    for peer, theirs in loads.items():
        row(f"{title}, {who}, against {TITLES[peer]}", "/s", ours.per_second, theirs.per_second)
    if "wal" in loads and clients > 1:
        waits = ours.worst_wait_ms, loads["wal"].worst_wait_ms
        row(f"Worst wait, {who}, against {TITLES['wal']}", " ms", *waits)


def measure_claims(rounds, client_counts, peers):
    others = {
        "journal": partial(systems.direct_claims, "DELETE"),
        "wal": partial(systems.direct_claims, "WAL"),
        "beanstalkd": systems.beanstalkd_puts,
        "redis": systems.redis_claims,
    }
    measures = _available(peers, systems.minerd_claims, others)
    for clients in client_counts:
        _compare("Owned claims", rounds, measures, clients, _CLAIMS[clients])


def measure_queue(rounds, client_counts, peers):
    measures = _available(peers, systems.minerd_queue, {"beanstalkd": systems.beanstalkd_queue})
    for clients in client_counts:
        _compare("`queue.next` then `queue.done`", rounds, measures, clients, _ITEMS[clients])
