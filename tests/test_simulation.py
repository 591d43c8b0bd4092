"""Short runs of the simulation in `bench/simulate.py`. Time in them is virtual."""

from tests.bench.simulate import simulate


def test_with_20_pull_requests_any_change_is_seen_within_two_minutes():
    figures = simulate(prs=20, running=2, hours=0.6)
    assert figures["settled_changes"] > 15
    assert max(figures["settled_worst_seconds"], figures["finished_worst_seconds"]) <= 120
    assert figures["finished_p95_seconds"] <= 60


def test_limits_hold_even_when_every_read_of_a_pull_request_counts():
    figures = simulate(prs=150, running=10, hours=1.2, churn=True)
    assert 3000 < figures["most_counted_in_an_hour"] <= 4000
    assert figures["most_requests_in_a_minute"] <= 900
