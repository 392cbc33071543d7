"""Telling a range scan from any other vector."""

import numpy as np

from gwm_jax.data.dataset import Dataset

_FEWEST_BEAMS, _SAMPLE = 12, 2000
_ALIKE = 0.4  # the mean correlation of neighbouring entries, less that of distant ones
_SEAM = 0.1  # by which that of the first and last may fall short


def kind(data: Dataset) -> str | None:
    """If the observations are many distances, each much like the next: "scan" or "fan".

    In a scan the beams go all round, so the last is like the first.
    """
    observations, states = data.observations, data.states()
    if observations.has_pixels or observations.categories or observations.size < _FEWEST_BEAMS:
        return None
    x = data.frames[states[:: 1 + len(states) // _SAMPLE]].reshape(-1, observations.size)
    deviation = x.std(axis=0, dtype=float)
    is_range = (x.min(axis=0) >= 0) & (deviation > 0)
    if is_range.sum() < _FEWEST_BEAMS:
        return None
    x = (x - x.mean(axis=0, dtype=float))[:, is_range] / deviation[is_range]
    near, far = (np.mean(x[:, gap:] * x[:, :-gap]) for gap in (1, x.shape[1] // 4))
    if near - far <= _ALIKE:
        return None
    is_all_round = is_range.all() and np.mean(x[:, 0] * x[:, -1]) > near - _SEAM
    return "scan" if is_all_round and observations.stack == 1 else "fan"
