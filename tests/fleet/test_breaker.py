"""The rest policy, row by row."""

from itertools import count

from minerctl.supervision.held import Ending, Result
from minerd.fleet.rest import Rest

DONE, FAILED, TIMED_OUT, LATER, STOPPED = Result
_attempts = count()


def end(rest, item, result, now=0):
    """The delay, if the attempt was excused."""
    return rest.judge(next(_attempts), item, Ending(result), now).excused_for


def try_once(rest, item, result):
    now, attempt = rest.next_try, next(_attempts)
    assert rest.may_take(now) and not rest.may_take(now - 1)
    rest.try_began(attempt, now)
    assert not rest.may_take(now)
    return rest.judge(attempt, item, Ending(result), now).excused_for


def resting(first_wait=60):
    rest = Rest(first_wait)
    assert [end(rest, item, FAILED) for item in "abc"] == [None] * 3
    return rest


def test_only_three_failures_in_a_row_start_a_rest():
    rest = Rest(60)
    for result in (FAILED, FAILED, DONE, FAILED, STOPPED, TIMED_OUT):
        assert end(rest, "a", result) is None and rest.may_take(0)
    end(rest, "b", FAILED, now=5)
    assert (rest.since, rest.next_try) == (5, 65)


def test_later_rests_at_once_and_is_never_a_fault():
    rest = Rest(60)
    assert end(rest, "a", LATER) == 60 and rest.next_try == 60
    while rest.next_try < 2 * 86400:
        assert try_once(rest, "a", LATER) == 60


def test_the_wait_doubles_to_half_an_hour_and_starts_afresh_after_a_success():
    rest = resting()
    assert [try_once(rest, n, FAILED) for n in range(6)] == [120, 240, 480, 960, 1800, 1800]
    try_once(rest, "good", DONE)
    assert rest.since is None
    end(rest, "a", LATER, now=10_000)
    assert rest.next_try == 10_060
    assert try_once(resting(7200), "d", FAILED) == 7200


def test_attempts_from_before_the_rest_neither_end_nor_lengthen_it():
    rest = resting()
    assert end(rest, "d", FAILED, now=1) == 60
    end(rest, "e", LATER, now=2)
    end(rest, "f", DONE, now=3)
    assert (rest.since, rest.next_try) == (0, 60)


def test_a_try_that_lasts_ten_minutes_ends_the_rest_and_is_then_an_attempt_like_any():
    rest = resting()
    rest.try_began("try", 60)
    rest.advance(659)
    assert rest.since == 0 and rest.next_change == 660
    rest.advance(660)
    assert rest.may_take(660)
    assert rest.judge("try", "d", Ending(FAILED), 700).excused_for is None
    assert rest.since is None


def test_a_stopped_try_proves_nothing():
    rest = resting()
    try_once(rest, "d", STOPPED)
    assert (rest.since, rest.next_try) == (0, 60)


def test_a_failed_try_is_a_fault_once_another_item_has_succeeded_since_it_last_failed():
    rest = resting()
    end(rest, "good", DONE)
    assert try_once(rest, "never failed", FAILED) is not None
    assert try_once(rest, "a", FAILED) is None
    assert try_once(rest, "a", FAILED) is not None


def test_after_a_day_every_failed_try_is_a_fault():
    rest = resting()
    while rest.next_try < 86400:
        assert try_once(rest, "a", TIMED_OUT) is not None
    assert try_once(rest, "a", FAILED) is None
