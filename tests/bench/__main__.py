"""Measures the checkout's daemon through its socket, beside its peers: python -m tests.bench"""

import argparse
import os
import platform
import sqlite3

from tests.bench import crowds, fleet, peers, sizes

PARTS = {
    "peers": peers.measure,
    "work": sizes.measure_work,
    "crowd": crowds.measure_crowd,
    "bulk": crowds.measure_bulk,
    "history": sizes.measure_history,
    "fleet": fleet.measure,
    "idle": sizes.measure_idle,
}

parser = argparse.ArgumentParser(prog="python -m tests.bench", description=__doc__)
parser.add_argument("--rounds", type=int, default=5)
parser.add_argument("--only", choices=PARTS)
arguments = parser.parse_args()
print(
    f"{os.cpu_count()} cores, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}; "
    f"medians of {arguments.rounds} interleaved rounds\n"
)
print("| Measure | minerd | Against | Ratio |\n|---|---|---|---|")
for name, measure in PARTS.items():
    if arguments.only in (None, name):
        measure(arguments.rounds)
