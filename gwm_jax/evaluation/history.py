"""Whether one observation is enough to tell the next."""

import numpy as np

from gwm_jax import metrics
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation import scoring
from gwm_jax.evaluation.geometry import spread
from gwm_jax.evaluation.trained import Metrics, Trained
from gwm_jax.models.world_model import WorldModel

_SAMPLE = 2048
_FEWEST = 100


def measure(trained: Trained) -> Metrics:
    rows = [split.train if len(split.train) else split.test for split in trained.splits]
    return {
        "history_gain": [
            gain(m, trained.data, own) for m, own in zip(trained.models, rows, strict=True)
        ]
    }


def gain(model: WorldModel, data: Dataset, rows: np.ndarray) -> float | None:
    """The share of the model's mean step that is error which the step before would explain.

    None if too few rows follow each other. Squared lengths are compared.
    """
    starts = spread(data.run_starts(rows, 2), _SAMPLE)
    if len(starts) < _FEWEST:
        return None
    frames = np.concatenate([data.source[starts], data.target[starts], data.target[starts + 1]])
    z = scoring.encode_frames(model, data, frames)
    predicted = scoring.roll_out(model, data, z[len(starts) : -len(starts)], starts + 1, 1)
    earlier, now, later, predicted = np.split(
        np.asarray(model.group.features(np.vstack([z, predicted]))), 4
    )
    error = later - predicted
    share = metrics.r_squared(now - earlier, error) * error.var(axis=0).sum()
    step = np.square(later - now).sum(axis=1).mean()
    return float(share / step) if np.isfinite(share) and step > 0 else None
