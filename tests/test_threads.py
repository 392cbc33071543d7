import threading

import numpy as np
import pytest

from gwm_jax.blocks import in_blocks
from gwm_jax.threads import in_threads


def test_results_keep_their_order_and_few_items_are_drawn_ahead():
    drawn = []
    items = (drawn.append(n) or n for n in range(100))
    for number, square in enumerate(in_threads(np.square, items)):
        assert square == number**2 and len(drawn) <= number + 6
    assert len(drawn) == 100


def test_an_error_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(in_threads(lambda n: 1 / (n - 7), range(20)))


def test_only_the_callers_thread_reads_blocks():
    readers = set()

    def read(rows):
        readers.add(threading.current_thread())
        return 2 * rows

    result = in_blocks(np.negative, np.arange(1000), read=read)
    np.testing.assert_array_equal(result, -2 * np.arange(1000))
    assert readers == {threading.current_thread()}
