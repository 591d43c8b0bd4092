"""Exponential back-off, for everything that retries."""

_MOST_DOUBLINGS = 32


def backoff(failures: int, *, first: float, longest: float) -> float:
    """The delay after this many failures in a row: `first`, then doubling up to `longest`."""
    doublings = min(max(failures - 1, 0), _MOST_DOUBLINGS)
    return min(first * (1 << doublings), longest)
