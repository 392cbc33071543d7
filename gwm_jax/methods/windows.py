"""Data too large to hold, as a series of windows that training visits in turn."""

import concurrent.futures
import functools
import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gwm_jax.config import Config
from gwm_jax.methods.base import Experience, Snapshot

_STRETCH = 250  # consecutive rows, so that runs survive and the disk is read in order
_EPOCHS = 4  # over one window, which keeps reading cheap beside training
_Result = TypeVar("_Result")


def within_memory(experience: Experience, config: Config, frame_bytes: int) -> Experience:
    """`experience`, or random windows of it if its prepared frames pass `window_megabytes`."""
    data, train = experience.at(0)
    room, count = config.window_megabytes * 1e6 / frame_bytes, len(data.states())
    if experience.rounds > 1 or count <= room:
        return experience
    # Three windows exist at once: the first, which the start keeps, this one and the next.
    stretches = max(2, int(room / 3 * len(data) / count) // _STRETCH)
    rounds = math.ceil(config.steps * config.batch_size / (_EPOCHS * stretches * _STRETCH))
    rounds = min(max(2, rounds), config.steps)
    order = np.random.default_rng(0).permutation(math.ceil(len(data) / _STRETCH))
    chosen = np.resize(order, (rounds, stretches))

    def at(round_: int) -> Snapshot:
        # Whatever the split, each seed gets something to train on.
        own = [rows[round_ * len(rows) // rounds] // _STRETCH for rows in train]
        rows = np.ravel(np.union1d(chosen[round_], own)[:, None] * _STRETCH + np.arange(_STRETCH))
        rows = rows[rows < len(data)]
        return Snapshot(data.subset(rows), [np.flatnonzero(np.isin(rows, t)) for t in train])

    windows = (at(round_).data for round_ in range(rounds))
    return Experience(at, rounds, max(max(len(w), len(w.states())) for w in windows), True)


def reading_ahead(
    read: Callable[[int], _Result], experience: Experience
) -> Callable[[int], _Result]:
    """`read`, remembering its last result, and starting on the next while the devices work."""
    if not experience.is_known:
        return functools.lru_cache(maxsize=1)(read)
    reader = concurrent.futures.ThreadPoolExecutor(1)
    start = functools.lru_cache(maxsize=2)(lambda round_: reader.submit(read, round_))

    def at(round_: int) -> _Result:
        result = start(round_).result()
        start(min(round_ + 1, experience.rounds - 1))
        return result

    return at
