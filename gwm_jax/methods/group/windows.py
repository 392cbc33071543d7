"""Data too large to hold, as a series of windows that training visits in turn."""

import concurrent.futures
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gwm_jax.training.problem import Problem, Round

_STRETCH = 250  # consecutive rows, so that runs survive and the disk is read in order
_EPOCHS = 4  # over one window, which keeps reading cheap beside training
_Result = TypeVar("_Result")


def within_memory(problem: Problem, room: float, steps: int, batch_size: int) -> Problem:
    """`problem`, or random windows of it if it has more frames than there is `room` for."""
    data, train = problem.at(0)
    count = len(data.states())
    if problem.rounds > 1 or count <= room:
        return problem
    # Three windows exist at once: the first, which the start keeps, this one and the next.
    stretches = max(2, int(room / 3 * len(data) / count) // _STRETCH)
    order = np.random.default_rng(0).permutation(math.ceil(len(data) / _STRETCH))
    rounds = math.ceil(steps * batch_size / (_EPOCHS * stretches * _STRETCH))
    rounds = min(max(2, rounds, math.ceil(len(order) / stretches)), steps)  # no stretch is left out
    chosen = np.resize(order, (rounds, stretches))

    def at(round_: int) -> Round:
        # Whatever the split, each seed gets something to train on.
        own = [rows[round_ * len(rows) // rounds] // _STRETCH for rows in train]
        rows = np.ravel(np.union1d(chosen[round_], own)[:, None] * _STRETCH + np.arange(_STRETCH))
        rows = rows[rows < len(data)]
        return Round(data.subset(rows), [np.flatnonzero(np.isin(rows, t)) for t in train])

    windows = (at(round_).data for round_ in range(rounds))
    capacity = max(max(len(w), len(w.states())) for w in windows)
    return dataclasses.replace(problem, at=at, rounds=rounds, capacity=capacity, is_known=True)


def reading_ahead(read: Callable[[int], _Result], problem: Problem) -> Callable[[int], _Result]:
    """`read`, remembering its last result, and starting on the next while the devices work."""
    if not problem.is_known:
        return functools.lru_cache(maxsize=1)(read)
    reader = concurrent.futures.ThreadPoolExecutor(1)
    start = functools.lru_cache(maxsize=2)(lambda round_: reader.submit(read, round_))

    def at(round_: int) -> _Result:
        result = start(round_).result()
        start(min(round_ + 1, problem.rounds - 1))
        return result

    return at
