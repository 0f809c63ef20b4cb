"""The background map, against the plain one."""

import itertools
import threading

import pytest

from pipeline import background


def test_results_keep_their_order_though_later_calls_end_first():
    third_is_done = threading.Event()

    def square(number):
        if number == 0:
            assert third_is_done.wait(60)
        elif number == 2:
            third_is_done.set()
        return number**2

    assert list(background.mapped(square, range(9), 3)) == [n**2 for n in range(9)]


@pytest.mark.parametrize("in_items", [False, True])
def test_an_error_is_raised_in_its_turn(in_items):
    def invert(number):
        return 1 / number

    numbers = [4, 2, 0, 1]
    results = background.mapped(
        *((abs, map(invert, numbers)) if in_items else (invert, numbers)), 4
    )
    assert [next(results), next(results)] == [0.25, 0.5]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_it_draws_only_a_few_ahead_and_leaves_no_thread():
    before, numbers = set(threading.enumerate()), itertools.count()
    results = background.mapped(abs, numbers, 2)
    assert next(results) == 0
    threads = set(threading.enumerate()) - before
    del results
    for thread in threads:
        thread.join(60)
    assert threads and not any(thread.is_alive() for thread in threads) and next(numbers) == 3
