"""When calls queue up for hot rows, and how often a process asks for another's priority."""

from types import SimpleNamespace

import pytest

from tcc.dbapi import priority
from tcc.dbapi.priority import GiveWay, RetryQueue
from tcc.dbapi.retries import Retries


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=100.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(priority, "time", clock)
    return clock


def is_hot(queue):
    if turn := queue.take_turn_if_hot():
        turn.set_result(None)
    return turn is not None


def queue_that_lost(one_in):
    queue = RetryQueue()
    for number in range(100):
        queue.note_first_attempt(lost=number % one_in == 0)
    return queue


def test_calls_queue_up_only_while_many_lose(clock):
    seldom, often = queue_that_lost(one_in=5), queue_that_lost(one_in=2)
    assert (is_hot(seldom), is_hot(often)) == (False, True)
    clock.now += priority.HOT_SECONDS + 0.01
    assert not is_hot(often)


def test_slow_calls_do_not_hold_up_the_others(clock):
    queue, seen = queue_that_lost(one_in=1), []
    for seconds in (1, 0.001, 1, 1):
        queue.note_turn(seconds)
        seen.append(is_hot(queue))
    assert seen == [True, True, True, False]


def test_a_process_asks_seldom_until_it_has_given_way(clock):
    queue, questions = RetryQueue(), []

    def attempt(is_free):
        Retries(queue).give_way_if_needed("postgresql", lambda query: questions.append(query) or is_free)

    for _ in range(30):
        attempt(is_free=True)
    assert len(questions) == 3
    clock.now += 1
    for _ in range(3):
        with pytest.raises(GiveWay):
            attempt(is_free=False)
