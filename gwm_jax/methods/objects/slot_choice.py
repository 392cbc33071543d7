"""Whether the priors of the quick slot encoder hold in a log."""

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation.geometry import spread

_STEPS = 256
_FAINTEST = 0.02  # the least difference that counts, as a share of the pixels' range
_NOISES = 4  # and so many times their noise
_ONE_COLOUR = 0.1  # of the range: how far most of a body's pixels may be from their median
_MOST = 0.8


def tolerance(noise: float) -> np.float32:
    return np.float32(_FAINTEST + _NOISES * noise)


def broken_prior(data: Dataset) -> str | None:
    """The first that fails, as a clause."""
    rows = spread(np.arange(len(data)), data.affordable(4 * _STEPS) // 4)
    ends = [data.read(at[rows]) for at in (data.source, data.target)]
    frames = np.array(ends, np.float32)
    before, after = frames / (np.ptp(frames) or 1)
    change = np.abs(after - before).max(axis=-1)
    strays, slack = (
        np.abs(after - np.median(after, axis=0)).max(axis=-1),
        tolerance(np.median(change)),
    )
    if np.median(strays) > slack:
        return "the background changes"
    spreads = [
        np.quantile(np.abs(pixels - np.median(pixels, axis=0)).max(axis=-1), _MOST)
        for frame, has_arrived in zip(after, (change > slack) & (strays > slack), strict=True)
        if len(pixels := frame[has_arrived])
    ]
    if spreads and np.quantile(spreads, _MOST) > _ONE_COLOUR + slack:
        return "an object has several colours"
    return None
