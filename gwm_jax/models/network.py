"""What the rest of the package asks of any model's network."""

import abc
from typing import Any, ClassVar, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.groups import LatentGroup
from gwm_jax.models.belief import Belief

# One array (..., D) for a point of a group. Any pytree will do, if the network's group compares it.
Latent: TypeAlias = Any


class Network(nn.Module):
    """An encoder and a transition model, as a Flax Linen module that is built in `setup`.

    A subclass has the attribute `group`, whose `distance` and `pairwise_distance` compare its
    latents. Observations arrive as vectors (B, D) or images (B, H, W, C), in their stored range.
    Actions arrive as indices (B,) or as floats (B, A); if the data has times, those have one more
    column, the step's duration over the median one.
    """

    remembers: ClassVar[bool] = False  # internal: `observe` adds to what one observation shows
    velocity_size: ClassVar[int] = 0  # internal: the numbers that may follow a latent's own

    @property
    def keeps_observation(self) -> bool:
        """Internal: whether a latent copies its observation, so that only changes are foreseen."""
        return False

    @property
    def decodes(self) -> bool:
        """Internal: whether it has a method `decode`, from latents to observations (B, D)."""
        return hasattr(type(self), "decode")

    @abc.abstractmethod
    def encode(self, obs: jax.Array) -> Latent:
        """The latents (B, ...) of observations."""

    @abc.abstractmethod
    def predict(self, z: Latent, action: jax.Array) -> Latent:
        """The latents that actions lead to."""

    def __call__(self, obs: jax.Array, action: jax.Array) -> object:
        """Touches every variable, so that `init` creates them all."""
        return self.predict(self.encode(obs), action)

    def resized(self, shape: tuple[int, ...]) -> "Network | None":
        """Internal: the same network for frames of this shape, if it takes any size."""
        return None

    def leading_axes(self, z: Latent) -> tuple[int, ...] | None:
        """Internal: those of its latents, if their size may vary."""
        return None

    def observe(self, z: Latent, action: jax.Array, expected: Latent, encoded: Latent) -> Latent:
        """Internal: the latent after `action`, from its prediction and the next observation."""
        return encoded

    def hidden(self, obs: jax.Array) -> jax.Array:
        """Internal: the encoder's last hidden layer (B, H), if it has one to show."""
        return jnp.zeros((len(obs), 0))

    def invariants(self, z: Latent) -> jax.Array:
        """Internal: all (B, F) that a step may depend on, beside the action."""
        return self.group.features(z)  # type: ignore[attr-defined]

    def readout_features(self, z: Latent) -> jax.Array:
        """Internal: what observations are read off: (B, F), or (B, K, F) for K objects."""
        first, group = jax.tree.leaves(z)[0], self.group  # type: ignore[attr-defined]
        is_point = isinstance(group, LatentGroup) and first.shape[1:] == (group.size,)
        return group.features(first) if is_point else first.reshape(len(first), -1)

    def sketch(self, z: Latent) -> jax.Array | None:
        """Internal: the frames (B, H, W, C) of latents, at any size and scale, if it draws any."""
        return None

    def resting(self, z: Latent) -> Latent:
        """Internal: the same latents, with any speeds at 0."""
        return z

    def outcomes(self, z: Latent, action: jax.Array) -> tuple[Latent, jax.Array]:
        """Internal: the latents (B, K, ...) that actions may lead to, and their chances (B, K)."""
        points = jax.tree.map(lambda leaf: leaf[:, None], self.predict(z, action))
        return points, jnp.ones((len(action), 1))

    def evidence(self, obs: jax.Array) -> Any:
        """Internal: what a belief takes from each observation, as a pytree of arrays (B, ...)."""
        return self.encode(obs)

    def first_belief(self, evidence: Any) -> Belief:
        """Internal: from one observation. Beliefs come one at a time, with no batch axis."""
        return Belief._sure(evidence, 0)

    def next_belief(self, belief: Belief, action: jax.Array, evidence: Any) -> Belief:
        """Internal: after one more action and observation."""
        z, action, encoded = jax.tree.map(lambda leaf: leaf[None], (belief.z, action, evidence))
        later = self.observe(z, action, self.predict(z, action), encoded)
        return Belief._sure(jax.tree.map(lambda leaf: leaf[0], later), belief.steps + 1)

    def coasted(self, belief: Belief, action: jax.Array) -> Belief:
        """Internal: after one more action, with no observation."""
        later = self.predict(*jax.tree.map(lambda leaf: leaf[None], (belief.z, action)))
        return Belief._sure(jax.tree.map(lambda leaf: leaf[0], later), belief.steps + 1)

    def credible_level(self, belief: Belief, pose: Latent) -> jax.Array:
        """Internal: the weight of the places that one belief holds likelier than this one."""
        return jnp.where(self.group.distance(belief.z, pose) > 0, 1.0, 0.0)
