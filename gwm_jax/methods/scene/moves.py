"""What the actions do to a body whose place is known, and whose heading is not."""

from typing import NamedTuple

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.mapping.regression import robust_fit

_MOVED = 0.2  # of the root mean square step
_HEADED = 0.5  # the share of what actions explain of the steps' lengths; see `Drive.has_heading`


def action_features(data: Dataset) -> np.ndarray:
    """(N, A) one-hot, or amounts."""
    if data.actions.is_discrete:
        return np.eye(data.actions.width, dtype=np.float32)[data.action]
    return data.actions.amounts(data.action)


def free_steps(actions: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(A, D) the linear map from `action_features` to a step that nothing hinders."""
    lengths = np.linalg.norm(steps, axis=1)
    has_moved = lengths > _MOVED * np.sqrt(np.mean(lengths**2))
    return robust_fit(actions[has_moved], steps[has_moved]).astype(np.float32)


class Drive(NamedTuple):
    """Two accounts of the steps across the frame, each fitted on half of the rows.

    Attributes:
        of_steps: the share of the other half's steps that the action explains, in the frame's axes.
        of_lengths: the same of their lengths, if the action sets a speed along the body's heading.
        speed: (N,) that speed, with its sign.
    """

    of_steps: float
    of_lengths: float
    speed: np.ndarray

    @property
    def has_heading(self) -> bool:
        """Whether the action says how far the body goes, but not which way."""
        return self.of_steps < _HEADED * self.of_lengths

    @property
    def explained(self) -> float:
        return self.of_lengths if self.has_heading else self.of_steps


def drive(data: Dataset, steps: np.ndarray) -> Drive:
    """From each row's step (N, 2), in cells."""
    actions, is_fitted = action_features(data), np.arange(len(data)) < len(data) / 2
    speed = actions @ _speed_weights(actions, steps, data.continues & is_fitted)

    def explained(inputs: np.ndarray, targets: np.ndarray) -> float:
        inputs = np.column_stack([inputs, np.ones(len(inputs))])
        weights = np.linalg.lstsq(inputs[is_fitted], targets[is_fitted])[0]
        left = np.square(inputs @ weights - targets)[~is_fitted].mean(axis=0).sum()
        return float(1 - left / (targets[~is_fitted].var(axis=0).sum() or np.inf)) * targets.any()

    lengths = np.linalg.norm(steps, axis=1, keepdims=True)
    return Drive(explained(actions, steps), explained(np.abs(speed), lengths), speed)


def _speed_weights(actions: np.ndarray, steps: np.ndarray, is_followed: np.ndarray) -> np.ndarray:
    """Two steps in a row are nearly parallel, so their inner product is that of the two speeds."""
    first = np.flatnonzero(is_followed)
    products = np.sum(steps[first] * steps[first + 1], axis=1)
    moment = (actions[first] * products[:, None]).T @ actions[first + 1]
    inverse = np.linalg.pinv(actions.T @ actions)
    values, vectors = np.linalg.eigh(inverse @ (moment + moment.T) @ inverse)
    weights = vectors[:, values.argmax()]
    return weights * np.sign(weights[np.abs(weights).argmax()])
