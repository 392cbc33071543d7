"""The recorded observations that a latent stands for."""

import functools
import math

import jax
import numpy as np

from gwm_jax.blocks import in_blocks
from gwm_jax.data import Transitions
from gwm_jax.data.dataset import Dataset, index
from gwm_jax.data.matching import matched
from gwm_jax.data.stacking import stack_frames
from gwm_jax.errors import InputError
from gwm_jax.evaluation import scoring
from gwm_jax.groups import LatentGroup
from gwm_jax.models.network import Latent
from gwm_jax.models.world_model import WorldModel


def nearest_frames(model: WorldModel, data: Transitions, z: Latent, count: int = 1) -> np.ndarray:
    """The recorded observations whose latents are nearest to `z`, so that it can be looked at.

    Each call encodes all of `data`, so ask for many latents at once.

    Args:
        model: a trained model.
        data: transitions of the same world.
        z: latents (..., D), such as predictions.
        count: how many distinct observations for each.

    Returns:
        (..., count, *shape), nearest first.

    Example:
        >>> import gwm_jax as gwm
        >>> data = gwm.World("passage").collect()
        >>> model = gwm.train(data, "S1", steps=50).model()
        >>> z = model.predict(model.encode(data.obs), data.action)
        >>> bool((gwm.nearest_frames(model, data, z)[:, 0] == data.next_obs).all())
        True
    """
    (model, indexed), leading = as_seen(model, data), model.latent_axes(z)
    states = indexed.states()
    if not 1 <= count <= len(states):
        raise InputError(f"count is {count}; the data has {len(states)} distinct observations.")
    flat = jax.tree.map(lambda x: np.reshape(x, (math.prod(leading), *x.shape[len(leading) :])), z)
    rows = nearest(model, indexed, flat, states, count)
    return indexed.frames[rows.ravel()].reshape(*leading, count, *indexed.frames.shape[1:])


def nearest(
    model: WorldModel, data: Dataset, z: Latent, frames: np.ndarray, count: int = 1
) -> np.ndarray:
    """(B, count) those of `frames` that lie nearest to each of the latents (B, ...)."""
    return frames[
        nearest_latents(model.group, z, scoring.encode_frames(model, data, frames), count)
    ]


def nearest_latents(group: LatentGroup, z: Latent, known: Latent, count: int = 1) -> np.ndarray:
    """(B, count) the indices of the `known` latents that lie nearest to each of z (B, ...)."""
    return in_blocks(functools.partial(_closest, group, count, jax.device_put(known)), z)


def as_seen(model: WorldModel, data: Transitions) -> tuple[WorldModel, Dataset]:
    """The model for frames of the data's size, and `data` as it reads it: stacked, if need be."""
    if not isinstance(model, WorldModel):
        raise InputError(f"model is a {type(model).__name__}; pass run.model() or gwm.load(path).")
    data = matched(data, model.observations, model.actions)
    model = model.sized_for(data.frames)
    if data.frames.shape[1:] != model.observations.shape:
        data = stack_frames(data, model.observations.stack)
    model.observations.require(data.frames, "the model")
    return model, index(data, model.actions, model.observations)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _closest(group: LatentGroup, count: int, known: Latent, z: Latent) -> jax.Array:
    return jax.lax.top_k(-group.pairwise_distance(z, known, "squared"), count)[1]
