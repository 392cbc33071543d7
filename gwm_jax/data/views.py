"""The data as a run's model is to see it."""

import numpy as np

from gwm_jax.config import Config
from gwm_jax.data.stacking import stack_frames
from gwm_jax.data.transitions import Transitions


def as_seen(data: Transitions, config: Config) -> Transitions:
    """`data` with its frames stacked, and with scene actions if the model takes those."""
    if config.model == "cswm_k" and data.scene is not None:
        data = data.replace(
            action=_scene_actions(data.action, data.scene, config.actions_per_object)
        )
    return stack_frames(data, config.stack)


def _scene_actions(action: np.ndarray, scene: np.ndarray, per_object: int) -> np.ndarray:
    """Renumbers objects by their rank among those that the data moves in the same scene."""
    chosen, kind = np.divmod(action.reshape(len(scene)).astype(np.int64), per_object)
    present, row = np.unique(np.column_stack([scene, chosen]), axis=0, return_inverse=True)
    rank = np.arange(len(present)) - np.searchsorted(present[:, 0], present[:, 0])
    return rank[row.reshape(-1)] * per_object + kind
