"""How far a body coasts, where one observation does not show its speed."""

import functools

import numpy as np

from gwm_jax.blocks import in_blocks
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation.geometry import spread
from gwm_jax.models.world_model import WorldModel

_PAIRS = 20_000  # of consecutive steps
_FEWEST = 100
_SLIGHT = 0.15  # the share of a step that must carry over to the next
_MOST = 0.6  # and the most that is believed


def coasting(model: WorldModel, data: Dataset, z: np.ndarray, after: np.ndarray) -> np.ndarray:
    """(D,) the distance still to come in each coordinate, in units of the last step.

    `z` and `after` (N, D) are the two ends of each transition.
    """
    group, rows = model.group, spread(np.flatnonzero(data.continues), _PAIRS)
    shares = np.zeros(group.size)
    has_coordinates = group.size == group.step_size == group.difference(z[0], z[0]).size
    if len(rows) < _FEWEST or not has_coordinates:
        return shares

    def steps(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        guess = in_blocks(functools.partial(model.call, "predict"), z[rows], data.action[rows])
        made, meant = (
            np.array(group.difference(end, z[rows]), float) for end in (after[rows], guess)
        )
        return made.T, meant.T

    for n, (last, last_meant, made, meant) in enumerate(
        zip(*steps(rows), *steps(rows + 1), strict=True)
    ):
        # Two steps in a row share one frame's noise, so the predicted step is the instrument.
        known = np.array([last_meant, meant])
        shares[n] = np.linalg.lstsq(known @ np.array([last, meant]).T, known @ made)[0][0]
    shares = np.where(shares > _SLIGHT, np.minimum(shares, _MOST), 0)
    return shares / (1 - shares)
