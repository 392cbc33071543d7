"""What the rest of the package asks of any model's network."""

import abc
from typing import Any, ClassVar

import flax.linen as nn
import jax


class Network(nn.Module):
    """An encoder and a transition model. Methods take one leading batch axis.

    Observations and actions arrive in their canonical form (see `data.formats`). A subclass has an
    attribute `group`, whose `distance` and `pairwise_distance` compare its latents.
    """

    # The axes of one latent (of its first leaf, if it is a pytree).
    latent_rank: ClassVar[int] = 1

    @abc.abstractmethod
    def encode(self, obs: jax.Array) -> Any:
        """The latents of observations."""

    @abc.abstractmethod
    def predict(self, z: Any, action: jax.Array) -> Any:
        """The latents that actions lead to."""

    def __call__(self, obs: jax.Array, action: jax.Array) -> Any:
        """Touches every variable, so that `init` creates them all."""
        return self.predict(self.encode(obs), action)
