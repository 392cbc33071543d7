"""Value iteration on the model's predictions alone."""

import dataclasses

import numpy as np

from gwm_jax.control.cost_to_go import on_lattice
from gwm_jax.control.mdp import MAX_PROTOTYPES
from gwm_jax.control.policy import (
    Policy,
    StatePlanner,
)
from gwm_jax.data.dataset import Dataset
from gwm_jax.errors import InputError
from gwm_jax.evaluation import geometry, scoring
from gwm_jax.models.world_model import WorldModel


@dataclasses.dataclass(frozen=True)
class ValueIteration(StatePlanner):
    """Shortest paths over the latents of up to 5,000 recorded states, by the model's predictions.

    It adds the states that the model predicts in the gaps of the data. Actions must be discrete.

    Example:
        >>> import gwm_jax as gwm
        >>> data = gwm.World("passage").collect()
        >>> model = gwm.train(data, "S1", steps=50).model()
        >>> policy = gwm.planner(model, data, using=gwm.control.ValueIteration())
    """

    def on_states(self, model: WorldModel, data: Dataset) -> Policy:
        """Internal: `policy`, for a model without memory."""
        return on_lattice(model, prototypes(model, data), None)


def prototypes(model: WorldModel, data: Dataset) -> np.ndarray:
    z = scoring.encode_frames(model, data, geometry.spread(data.states(), MAX_PROTOTYPES))
    if not model.actions.is_discrete or not isinstance(z, np.ndarray):
        raise InputError(
            "Value iteration needs discrete actions, and one point as a latent. Use MPC."
        )
    return z
