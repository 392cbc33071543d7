"""Action attention: which slot shows which library object, and so which slot an action moves."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.nets.layers import MLP


class SlotsChoose(nn.Module):
    """Each slot names its object, by a softmax over the library. An absent object gets no slot."""

    library: int

    def setup(self) -> None:
        # Colours in a large library lie close together, hence the high gain.
        self.classify = MLP((64, 64), self.library, gain=2.0, activation=nn.relu)

    def log_identity(self, slots: jax.Array) -> jax.Array:
        """(B, S, N), from the slots' contents (B, S, F)."""
        logits = self.classify(slots)  # `log_softmax` compiles to a far slower CPU kernel
        return logits - jax.nn.logsumexp(logits, axis=-1, keepdims=True)

    def __call__(self, slots: jax.Array, presence: jax.Array) -> jax.Array:
        """The binding, (B, N, S)."""
        return (jnp.exp(self.log_identity(slots)) * presence[..., None]).mT

    def route(self, binding: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each slot's share (B, S, A) of one-hot actions (B, N, A), and whether it is filled."""
        binding = jax.lax.stop_gradient(binding)
        return binding.mT @ action, binding.sum(axis=-2)


class ObjectsChoose(nn.Module):
    """The published form: each library object picks a slot, by a softmax over the slots."""

    library: int
    actions_per_object: int

    def setup(self) -> None:
        self.query = nn.Dense(self.library, use_bias=False)
        self.key = nn.Dense(self.library, use_bias=False)
        self.norm = nn.LayerNorm()
        self.value = nn.Dense(self.actions_per_object, use_bias=False)

    def __call__(self, slots: jax.Array, presence: jax.Array) -> jax.Array:
        logits = self.key(self.query(slots)) / math.sqrt(slots.shape[-1])
        return jax.nn.softmax(logits.mT)

    def route(self, binding: jax.Array, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        return binding.mT @ self.value(self.norm(action)), jnp.ones_like(binding[:, 0])
