"""Each slot's step, from the slots' features (B, S, F), their actions and their weights (B, S)."""

import flax.linen as nn
import jax
import jax.numpy as jnp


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

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.Dense(self.out)(_Hidden(self.width, self.norm)(nn.Dense(self.width)(x)))


class GraphStep(nn.Module):
    """A graph network over all pairs of slots. Permuting the slots permutes the steps.

    Attributes:
        edge_actions: let an edge read its receiver's action, so that it can say "blocked" itself.
    """

    width: int
    size: int
    norm: bool
    edge_actions: bool

    @nn.compact
    def __call__(self, x: jax.Array, action: jax.Array, weight: jax.Array) -> jax.Array:
        node = jnp.concatenate([x, action], axis=-1)
        # The edge MLP's first and last layers are linear, so they run on S nodes, not S² pairs.
        receiver = nn.Dense(self.width)(node if self.edge_actions else x)
        sender = nn.Dense(self.width, use_bias=False)(x)
        edges = _Hidden(self.width, self.norm)(receiver[:, :, None] + sender[:, None])
        heard = weight[:, None] * (1 - jnp.eye(x.shape[1]))
        message = nn.Dense(self.width)(jnp.einsum("bij,bijw->biw", heard, edges))
        return Block(self.width, self.size, self.norm)(jnp.concatenate([node, message], axis=-1))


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
