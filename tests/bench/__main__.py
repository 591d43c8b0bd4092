"""Measures the checkout's daemon through its socket, beside its peers: python -m tests.bench"""

import argparse
import os
import platform
import sqlite3

from tests.bench import crowds, fleet, peers, sizes

THROUGHPUT = {"queue": peers.measure_queue, "claims": peers.measure_claims}
OTHERS = {
    "crowd": crowds.measure_crowd,
    "cli": sizes.measure_cli,
    "idle": sizes.measure_idle,
    "fleet": fleet.measure,
    "workspace": fleet.measure_workspace,
    "publishing": fleet.measure_publishing,
    "rows": sizes.measure_rows,
    "bulk": crowds.measure_bulk,
    "history": sizes.measure_history,
}
PARTS = [*THROUGHPUT, *OTHERS]

parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
parser.add_argument("--rounds", type=int, default=5, help="how often to measure each figure (5)")
for_throughput = parser.add_argument_group("for the parts queue and claims")
for_throughput.add_argument(
    "--clients", nargs="+", type=int, choices=peers.CLIENTS, default=peers.CLIENTS
)
for_throughput.add_argument("--peers", nargs="+", choices=peers.TITLES, default=list(peers.TITLES))
arguments = parser.parse_args()
print(
    f"{os.cpu_count()} cores, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}; "
    f"medians of {arguments.rounds} interleaved rounds\n"
)
print("| Measure | minerd | Against | Ratio |\n|---|---|---|---|")
for part in arguments.only:
    if part in THROUGHPUT:
        THROUGHPUT[part](arguments.rounds, arguments.clients, arguments.peers)
    else:
        OTHERS[part](arguments.rounds)
