"""The rotation model of Quessard et al. 2020: each action is one rotation of a unit sphere."""

import itertools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.groups import Euclidean
from gwm_jax.models.network import Network
from gwm_jax.nets.encoders import Preprocess
from gwm_jax.nets.layers import MLP, Rescale


class QuessardNetwork(Network):
    """It learns by decoding, so `rescale_obs` maps observations to the range 0 to 1."""

    group: Euclidean
    preprocess: Preprocess
    action_count: int
    obs_size: int  # the numbers in one preprocessed observation

    def setup(self) -> None:
        size = self.group.dim
        self.rescale_obs = Rescale()
        self.encoder = MLP((64,), size, activation=nn.relu)
        self.decoder = MLP((64,), self.obs_size, activation=nn.relu)
        self.angles = self.param(
            "angles",
            lambda key, shape: jax.random.uniform(key, shape, minval=-1) * math.pi / size,
            (self.action_count, math.comb(size, 2)),
        )

    def encode(self, obs: jax.Array) -> jax.Array:
        return self.point(self.preprocess(obs))

    def point(self, preprocessed: jax.Array) -> jax.Array:
        raw = self.encoder(self.rescale_obs(preprocessed).reshape(len(preprocessed), -1))
        return raw * jax.lax.rsqrt(jnp.sum(raw * raw, axis=-1, keepdims=True) + 1e-12)

    def predict(self, z: jax.Array, action: jax.Array) -> jax.Array:
        return jnp.matvec(self.rotations()[action], z)

    def rotations(self) -> jax.Array:
        """(A, n, n): each action's product of plane rotations, in lexicographic order."""
        columns = list(jnp.tile(jnp.eye(self.group.dim)[:, None], (1, self.action_count, 1)))
        planes = itertools.combinations(range(self.group.dim), 2)
        for (i, j), angle in zip(planes, self.angles.T[..., None], strict=True):
            cos, sin = jnp.cos(angle), jnp.sin(angle)
            columns[i], columns[j] = (
                cos * columns[i] - sin * columns[j],
                sin * columns[i] + cos * columns[j],
            )
        return jnp.stack(columns, axis=-1)

    def __call__(self, obs: jax.Array, action: jax.Array) -> object:
        return self.decoder(self.predict(self.encode(obs), action))
