"""A timeline's observations and actions, in the form in which its steps are compared."""

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.timeline import Timeline
from gwm_jax.mapping import pose_graph
from gwm_jax.mapping.linear.circles import action_gain


def principal(table: Dataset, frames: np.ndarray) -> np.ndarray:
    """(S, K) the features in which these rows of the frames are compared."""
    flat = pose_graph.flat(table, frames)
    return pose_graph.principal(flat, is_picture=len(table.frames.shape) > 2).astype(float)


def normalised_actions(table: Dataset, line: Timeline) -> np.ndarray:
    """(N, A) each action as one-hot, or as amounts with a root mean square of 1."""
    if table.actions.is_discrete:
        return np.eye(table.actions.width)[line.action]
    amounts = table.actions.amounts(line.action)
    return amounts * action_gain(amounts)
