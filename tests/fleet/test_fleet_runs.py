"""The published demonstrations of the fleet, the long one at a small size."""

import json
import sys

import pytest

from tests.bench.outage import JOBS, SCENARIOS, simulate
from tests.support.daemon import CHECKOUT


@pytest.mark.parametrize("name", ["an outage from the start", "an outage after an hour's work"])
def test_five_hours_of_outage_cost_few_launches_and_park_nothing(name):
    figures = simulate(SCENARIOS[name])
    assert figures["launchesInOutage"] <= 25
    assert (figures["done"], figures["parked"]) == (40, [])


def test_a_fleet_sleeps_through_a_limit_whose_reset_is_stated():
    figures = simulate(SCENARIOS["a stated limit from the start"])
    assert figures["launchesInOutage"] <= JOBS and figures["secondsToAllJobsBusy"] <= 120
    assert (figures["done"], figures["parked"]) == (40, [])


@pytest.mark.parametrize("where", ["first", "spread"])
def test_items_that_always_fail_are_parked_and_do_not_hold_up_the_rest(where):
    scenario = SCENARIOS[f"4 bad items, {where}"]
    figures = simulate(scenario)
    assert (figures["done"], figures["parked"]) == (40, list(scenario.bad))
    # Ten rounds of 16 minutes at most, and a rest of 11 minutes at most for each return.
    assert figures["hoursToLastDone"] * 60 <= 10 * 16 + 4 * 11


@pytest.mark.slow
def test_random_signals_bring_no_overlap_and_lose_no_item(unstarted):
    done = unstarted.run(sys.executable, "-m", "tests.bench.signals", 20, cwd=CHECKOUT)
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    assert (figures["overlaps"], figures["lost"]) == (0, 0)
    assert figures["attempts"]["done"] >= figures["items"] > 0
