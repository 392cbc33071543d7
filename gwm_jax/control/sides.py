"""Coordinates that tell the two sides of a thin wall apart, where the latent's error does not.

They are slow features (Wiskott and Sejnowski 2002) of the encoder's last hidden layer: they change
little along any recorded move, and much between some states that the latent puts side by side.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from scipy.spatial import KDTree

from gwm_jax.blocks import in_blocks
from gwm_jax.control import covering
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation.geometry import spread
from gwm_jax.models.world_model import WorldModel

_TRANSITIONS = 10_000
_WIDEST = 512  # hidden features
_TRIED = 8  # slow features
_EACH = 10  # the fewest transitions for each feature
_RIDGE = 1e-5
_NEIGHBOURS = 16  # of a state
_APART = 200  # rows that must lie between them
_USUAL = 0.9  # a quantile of a coordinate's difference between neighbours
_RARE = 0.997  # another
_SMOOTH = 2.0  # the most for the usual difference, over the latent's
_TORN = 4.0  # the least for the rare one, over the usual
_WEIGHT = 0.3  # of one step in such a coordinate, against one in the latent


def find(model: WorldModel, data: Dataset) -> np.ndarray:
    """(H, K) the map from the hidden layer to K coordinates. Most worlds need none."""
    rows = spread(np.arange(len(data)), _TRANSITIONS)

    (z, hidden), (z_after, after) = (
        in_blocks(functools.partial(_encoded, model), x[rows], read=data.read)
        for x in (data.source, data.target)
    )
    size = hidden.shape[1]
    width = min(size, _WIDEST, len(rows) // _EACH)
    if not width or not np.isfinite([hidden, after]).all() or np.array_equal(hidden, after):
        return np.zeros((size, 0))
    mix = np.linalg.qr(np.random.default_rng(0).normal(size=(size, width)))[0]
    x, change = (hidden - hidden.mean(axis=0)) @ mix, (after - hidden) @ mix
    spreads, steps = (y.T @ y / len(y) for y in (x, change))
    ridge = _RIDGE * np.trace(spreads + steps) / width * np.eye(width)
    slow = scipy.linalg.eigh(spreads, steps + ridge)[1][:, ::-1][:, :_TRIED]

    white = z @ covering.whitening_of(z, z_after - z)
    apart, near = KDTree(white).query(white, np.arange(min(_NEIGHBOURS, len(white))) + 1)
    is_pair = np.abs(rows[near] - rows[:, None]) > _APART
    if not is_pair.any():
        return np.zeros((size, 0))
    differences = np.abs((x @ slow)[near] - (x @ slow)[:, None])[is_pair]
    usual, rare = np.quantile(differences, [_USUAL, _RARE], axis=0)
    # One that is no function of the pose, such as an episode's colour, would cut the map in layers.
    is_kept = (usual < _SMOOTH * np.quantile(apart[is_pair], _USUAL)) & (rare > _TORN * usual)
    return _WEIGHT * mix @ slow[:, is_kept]


@jax.jit
def _encoded(model: WorldModel, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
    return model.group.features(model.call("encode", obs)), model.call("hidden", obs)


@jax.jit
def places(model: WorldModel, sides: jax.Array, obs: jax.Array) -> jax.Array:
    """(B, D + K) the latents of canonical observations, and then their sides."""
    return jnp.hstack([model.call("encode", obs), model.call("hidden", obs) @ sides])
