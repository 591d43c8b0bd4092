"""Short runs of `bench/week.py`, whose own assertions are most of the test."""

import pytest

from tests.bench.week import quota, week


@pytest.mark.slow
def test_no_issue_is_lost_among_fallible_agents_outages_and_kills():
    figures = week(issues=8, hours=2, seed=1)
    assert min(figures[what] for what in ("kills", "outages", "rounds", "merged")) >= 2
    assert sum(figures["ends"].values()) == 8


def test_the_quota_does_not_grow_with_the_issues_while_nothing_changes():
    figures = quota(repos=3, issues_each=100, intervals=4)
    assert figures["followed"] == 300
    assert figures["counted_requests"] == 0
    assert 0 < figures["points"] <= 360
