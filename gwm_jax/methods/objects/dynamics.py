"""Each slot's step, from the slots' features (B, S, F), their actions and their weights (B, S)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.nets.layers import MLP

_RARE = 5.0  # the log odds against a block, at first
_TOUCHING = 0.01  # a squared distance below which all are alike


def _leaky(x: jax.Array) -> jax.Array:
    return nn.leaky_relu(x, 0.1)


class _Hidden(nn.Module):
    """The middle of C-SWM's MLP: what lies between its first and last linear layers."""

    width: int
    norm: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.Dense(self.width)(nn.relu(x))
        return nn.relu(nn.LayerNorm()(x) if self.norm else x)


class Block(nn.Module):
    """C-SWM's MLP (Kipf et al. 2020)."""

    width: int
    out: int
    norm: bool
    out_gain: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        weights = nn.initializers.variance_scaling(self.out_gain**2, "fan_in", "truncated_normal")
        last = nn.Dense(self.out, kernel_init=weights)
        return last(_Hidden(self.width, self.norm)(nn.Dense(self.width)(x)))


class GraphStep(nn.Module):
    """A graph network over all pairs of slots. Permuting the slots permutes the steps.

    Attributes:
        edge_actions: let an edge read its receiver's action, so that it can say "blocked" itself.
        gain: how large the steps are before training.
    """

    width: int
    size: int
    norm: bool
    edge_actions: bool
    gain: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array, action: jax.Array, weight: jax.Array) -> jax.Array:
        node = jnp.concatenate([x, action], axis=-1)
        # The edge MLP's first and last layers are linear, so they run on S nodes, not S² pairs.
        receiver = nn.Dense(self.width)(node if self.edge_actions else x)
        sender = nn.Dense(self.width, use_bias=False)(x)
        edges = _Hidden(self.width, self.norm)(receiver[:, :, None] + sender[:, None])
        heard = weight[:, None] * (1 - jnp.eye(x.shape[1]))
        message = nn.Dense(self.width)(jnp.einsum("bij,bijw->biw", heard, edges))
        update = Block(self.width, self.size, self.norm, self.gain)
        return update(jnp.concatenate([node, message], axis=-1))


class Collisions(nn.Module):
    """Whether the slot that is acted on can make its move. An edge reads only a relative place."""

    width: int

    @nn.compact
    def __call__(
        self, x: jax.Array, moved: jax.Array, acted: jax.Array, weight: jax.Array
    ) -> jax.Array:
        """The logit (B,) of being blocked, from the features before and after the free move."""
        start, end = (jnp.einsum("bs,bsf->bf", acted, each) for each in (x, moved))
        apart = x - end[:, None]
        # Given only the offset, it can take thousands of steps to find that nearness matters.
        log_gap = jnp.log(jnp.sum(jnp.square(apart), axis=-1, keepdims=True) + _TOUCHING)
        # Leaky, as blocked moves are so rare that the first updates would switch ReLUs off.
        walls, others = (
            MLP((self.width,) * 2, 1, gain=2.0, activation=_leaky)(inputs)
            for inputs in (jnp.hstack([start, end]), jnp.concatenate([apart, log_gap], axis=-1))
        )
        others = others[..., 0] + jnp.log(jnp.clip(weight - acted, 0, 1) ** 4 + 1e-12)
        is_alone = weight.sum(axis=1) < 1.5
        # A sum: were the likelier cause to take all, a wall could lose early and never be learned.
        return walls[:, 0] + jnp.where(is_alone, 0, jax.nn.logsumexp(others, axis=1)) - _RARE


class FlatStep(nn.Module):
    """One MLP over all slots at once, with no symmetry."""

    width: int
    size: int
    norm: bool

    @nn.compact
    def __call__(self, x: jax.Array, action: jax.Array, weight: jax.Array) -> jax.Array:
        count, slots = x.shape[:2]
        flat = jnp.concatenate([x, action], axis=-1).reshape(count, -1)
        return Block(self.width, slots * self.size, self.norm)(flat).reshape(count, slots, -1)
