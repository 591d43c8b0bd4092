"""Counts of the calls served: plain numbers on the hot path, made into metrics when asked."""

from bisect import bisect_left
from collections import Counter, defaultdict

BUCKET_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 60, float("inf"))


class CallMetrics:
    def __init__(self) -> None:
        self.connections = 0
        self.calls: Counter[tuple[str, str]] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self.buckets: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(BUCKET_SECONDS))

    def note_call(self, method: str, outcome: str, seconds: float) -> None:
        self.calls[method, outcome] += 1
        self.seconds[method] += seconds
        self.buckets[method][bisect_left(BUCKET_SECONDS, seconds)] += 1
