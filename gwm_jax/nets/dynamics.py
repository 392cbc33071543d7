"""The parts that read a latent: the step Δ, and the decoder."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.nets.layers import MLP, exact_product


class Step(nn.Module):
    """Δ(z, a), which `group.move` takes.

    Attributes:
        size: `group.step_size`.
        widths: of the hidden layers.
        action_heads: start near 0, with a term that is linear in the action and the same in every
            state. Discrete actions also get an output layer each.
        is_discrete: actions are one-hot.

    Example:
        >>> import jax, jax.numpy as jnp, gwm_jax as gwm
        >>> features, action = jnp.ones((5, 4)), jnp.ones((5, 2))
        >>> gwm.nets.Step(3).init_with_output(jax.random.key(0), features, action)[0].shape
        (5, 3)
    """

    size: int
    widths: tuple[int, ...] = (64, 64)
    action_heads: bool = True
    is_discrete: bool = False

    @nn.compact
    def __call__(self, features: jax.Array, action: jax.Array) -> jax.Array:
        """Steps (B, size), from `group.features` of points (B, F) and actions (B, A)."""
        table = (action.shape[-1], self.size)
        heads = table[0] if self.action_heads and self.is_discrete else 1
        network = MLP(self.widths, heads * self.size, out_gain=0.01 if self.action_heads else 1.0)
        step = network(jnp.concatenate([features, action], axis=-1))
        if heads > 1:
            step = jnp.sum(step.reshape(-1, *table) * action[:, :, None], axis=1)
        if self.action_heads:
            step += exact_product(action, self.param("constant", nn.initializers.zeros, table))
        return step


class Decoder(nn.Module):
    """Observations (B, *shape), from `group.features` of points (B, F).

    Example:
        >>> import jax, jax.numpy as jnp, gwm_jax as gwm
        >>> gwm.nets.Decoder((8, 8)).init_with_output(jax.random.key(0), jnp.ones((5, 2)))[0].shape
        (5, 8, 8)
    """

    shape: tuple[int, ...]
    widths: tuple[int, ...] = (64,)

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        flat = MLP(self.widths, math.prod(self.shape), out_gain=0.1)(features)
        return flat.reshape(len(features), *self.shape)
