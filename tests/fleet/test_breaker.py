"""The circuit breaker behind a fleet's rest."""

from itertools import count

from minerd.endings import EndCause
from minerd.fleet.breaker import CircuitBreaker
from minerd.fleet.messages import Outcome

DONE, FAILED, TIMED_OUT, LATER, STOPPED = (
    Outcome(EndCause(name))
    for name in ("finished", "failed", "timed_out", "asked_for_later", "stopped")
)
_attempts = count()


def end(breaker, item, result, now=0):
    """The delay, if the attempt was excused."""
    return breaker.record(next(_attempts), item, result, now)


def probe_once(breaker, item, result):
    now, attempt = breaker.next_probe, next(_attempts)
    assert breaker.may_take(now) and not breaker.may_take(now - 1)
    breaker.probe_began(attempt)
    assert not breaker.may_take(now)
    return breaker.record(attempt, item, result, now)


def resting(first_wait=60):
    breaker = CircuitBreaker(first_wait)
    assert [end(breaker, item, FAILED) for item in "abc"] == [None] * 3
    return breaker


def test_only_three_failures_in_a_row_start_a_rest():
    breaker = CircuitBreaker(60)
    for result in (FAILED, FAILED, DONE, FAILED, STOPPED, TIMED_OUT):
        assert end(breaker, "a", result) is None and breaker.may_take(0)
    end(breaker, "b", FAILED, now=5)
    assert (breaker.since, breaker.next_probe) == (5, 65)


def test_later_rests_at_once_and_is_never_a_fault():
    breaker = CircuitBreaker(60)
    assert end(breaker, "a", LATER) == 60 and breaker.next_probe == 60
    while breaker.next_probe < 2 * 86400:
        assert probe_once(breaker, "a", LATER) == 60


def test_the_wait_doubles_to_half_an_hour_and_starts_afresh_after_a_success():
    breaker = resting()
    assert [probe_once(breaker, n, FAILED) for n in range(6)] == [120, 240, 480, 960, 1800, 1800]
    probe_once(breaker, "good", DONE)
    assert breaker.since is None
    end(breaker, "a", LATER, now=10_000)
    assert breaker.next_probe == 10_060
    assert probe_once(resting(7200), "d", FAILED) == 7200


def test_attempts_from_before_the_rest_neither_end_nor_lengthen_it():
    breaker = resting()
    assert end(breaker, "d", FAILED, now=1) == 60
    end(breaker, "e", LATER, now=2)
    end(breaker, "f", DONE, now=3)
    assert (breaker.since, breaker.next_probe) == (0, 60)


def test_a_probe_ends_the_rest_by_its_length_only_if_it_is_still_printing():
    breaker = resting()
    breaker.probe_began("probe")
    breaker.advance(660)
    assert breaker.since == 0
    breaker.probe_convinced("probe")
    assert breaker.may_take(660)
    assert breaker.record("probe", "d", FAILED, 700) is None
    assert breaker.since is None


def test_a_stopped_probe_proves_nothing():
    breaker = resting()
    probe_once(breaker, "d", STOPPED)
    assert (breaker.since, breaker.next_probe) == (0, 60)


def test_a_failed_probe_is_a_fault_once_another_item_has_succeeded_since_it_last_failed():
    breaker = resting()
    end(breaker, "good", DONE)
    assert probe_once(breaker, "never failed", FAILED) is not None
    assert probe_once(breaker, "a", FAILED) is None
    assert probe_once(breaker, "a", FAILED) is not None


def test_after_a_day_every_failed_probe_is_a_fault():
    breaker = resting()
    while breaker.next_probe < 86400:
        assert probe_once(breaker, "a", TIMED_OUT) is not None
    assert probe_once(breaker, "a", FAILED) is None
