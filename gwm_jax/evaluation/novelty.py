"""Whether new data is like the data that a run was trained on."""

from typing import NamedTuple, Self

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.thumbnails import flat_thumbnails
from gwm_jax.evaluation.geometry import spread

_LANDMARKS = 512  # training observations that are kept
_PROBES = 512  # observations that are set against them
_WIDTH = 64  # that wider observations are projected to
_USUAL = 0.95  # the quantile of the training data's own distances
_BEYOND = 1.5  # times that, or half as far again as the actions' range
UNLIKE = 0.1  # the share of novel rows from which data counts as unlike


class Profile(NamedTuple):
    """Some of a run's observations, small, and how far its others lie from those."""

    gain: np.ndarray  # (D,) for flat thumbnails
    landmarks: np.ndarray  # (L, K)
    reach: np.ndarray  # ()
    action_range: np.ndarray  # (2, A)

    @classmethod
    def of(cls, data: Dataset) -> Self:
        frames = np.random.default_rng(0).permutation(data.states())
        known = flat_thumbnails(data, frames[:_LANDMARKS])
        extent = np.ptp(known, axis=0)
        extent = np.full_like(extent, extent.max()) if data.observations.is_image else extent
        gain = 1 / np.where(extent > 0, extent, 1)
        action = data.action.reshape(len(data), -1)
        profile = cls(
            gain, _projected(known * gain), np.zeros(()), np.stack([action.min(0), action.max(0)])
        )
        others = frames[_LANDMARKS : _LANDMARKS + _PROBES]
        reach = np.quantile(profile._distances(data, others), _USUAL) if len(others) else 0.0
        return profile._replace(reach=np.array(reach))

    def novel_share(self, data: Dataset) -> float:
        """The share of transitions with an observation or an action far from any that it knows."""
        rows = spread(np.arange(len(data)), _PROBES)
        is_far = self._distances(data, data.source[rows]) > _BEYOND * self.reach + 1e-3
        centre, half = self.action_range.mean(axis=0), np.ptp(self.action_range, axis=0) / 2
        is_wild = np.abs(data.action[rows].reshape(len(rows), -1) - centre) > _BEYOND * half + 1e-6
        return float(np.mean(is_far | is_wild.any(axis=1)))

    def _distances(self, data: Dataset, frames: np.ndarray) -> np.ndarray:
        x, y = (
            _projected(flat_thumbnails(data, frames) * self.gain).astype(float),
            self.landmarks.astype(float),
        )
        squares = np.sum(x**2, axis=1)[:, None] + np.sum(y**2, axis=1) - 2 * x @ y.T
        return np.sqrt(squares.min(axis=1).clip(0))


def _projected(x: np.ndarray) -> np.ndarray:
    if x.shape[1] > _WIDTH:
        # The legacy generator's stream never changes, and a stored profile depends on it.
        x = x @ np.random.RandomState(0).normal(size=(x.shape[1], _WIDTH)) / _WIDTH**0.5
    return x.astype(np.float32)


def reason(share: float) -> str:
    return (
        f"This data is unlike the training data, as {share:.0%} of its rows have an observation or "
        "action far from any there; train on data from these conditions too."
    )
