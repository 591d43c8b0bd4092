"""Short runs of the simulation in `bench/simulate.py`. Time in them is virtual."""

import pytest

from tests.bench.simulate import simulate


def test_with_ten_pull_requests_rest_alone_sees_any_change_within_two_minutes():
    figures = simulate(prs=9, running=2, hours=0.4)
    assert figures["settled_changes"] > 10
    assert max(figures["settled_worst_seconds"], figures["finished_worst_seconds"]) <= 120
    assert figures["finished_p95_seconds"] <= 45


def test_with_110_the_sweep_keeps_them_fresh_and_cheap_even_when_every_read_counts():
    figures = simulate(prs=110, running=4, hours=0.4, churn=True)
    assert figures["all_named_seconds"] <= 15
    assert figures["troubled_judged_seconds"] <= 30
    assert figures["settled_changes"] > 15
    assert figures["finished_p95_seconds"] <= 45
    assert figures["settled_worst_seconds"] <= 100
    assert figures["most_counted_in_an_hour_after_warm_up"] <= 300
    assert figures["most_response_seconds_in_a_minute"] <= 60
    assert figures["most_requests_at_once"] == 1


@pytest.mark.slow
def test_with_tracking_on_feedback_starts_an_attempt_within_two_intervals():
    figures = simulate(prs=16, running=1, hours=0.45, tracks=2, issues=20, followed=6)
    assert figures["feedback"] >= 4
    assert figures["feedback_worst_seconds"] <= 60
    assert figures["settled_worst_seconds"] <= 60
    assert figures["most_requests_at_once"] == 1
