"""PRAE, the plannable approximation of van der Pol et al. 2020."""

from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.groups import Euclidean
from gwm_jax.models.network import Network
from gwm_jax.nets.encoders import Preprocess
from gwm_jax.nets.layers import MLP, Rescale


class PraeNetwork(Network):
    """ẑ' = z + A(z, a) in a plain vector space, with a reward head on ẑ'."""

    heads: ClassVar[tuple[str, ...]] = ("reward",)

    group: Euclidean
    preprocess: Preprocess
    action_count: int

    def setup(self) -> None:
        self.rescale_obs = Rescale()
        self.convolutions = [nn.Conv(16, (3, 3), padding="VALID") for _ in range(2)]
        self.encoder = MLP((64, 32), self.group.dim, activation=nn.relu)
        self.step = MLP((100,), self.group.dim, activation=nn.relu)
        self.reward = MLP((64,), 1, activation=nn.relu)

    def encode(self, obs: jax.Array) -> jax.Array:
        return self.point(self.preprocess(obs))

    def point(self, preprocessed: jax.Array) -> jax.Array:
        x = self.rescale_obs(preprocessed)
        for convolution in self.convolutions if x.ndim == 4 else ():
            x = nn.relu(convolution(x))
        return self.encoder(x.reshape(len(x), -1))

    def predict(self, z: jax.Array, action: jax.Array) -> jax.Array:
        return z + self.step(jnp.hstack([z, jax.nn.one_hot(action, self.action_count)]))

    def outcome(self, z: jax.Array, action: jax.Array, name: str = "reward") -> jax.Array:
        return self.reward(self.predict(z, action))[:, 0]

    def __call__(self, obs: jax.Array, action: jax.Array) -> object:
        return self.outcome(self.encode(obs), action)
