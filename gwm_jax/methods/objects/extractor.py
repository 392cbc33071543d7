"""What turns a picture into slots."""

import abc
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp


class Extracted(NamedTuple):
    slots: jax.Array  # (B, S, F) each slot's contents
    presence: jax.Array  # (B, S) 1 for a slot in use
    masks: jax.Array  # (B, S, H, W) where each slot looks, at any resolution


class Extractor(nn.Module):
    """Reads images (B, H, W, C) with values from 0 to 1."""

    reads_moves: ClassVar[bool] = False  # it has a `motion_loss` in place of `loss`

    slots: int

    @abc.abstractmethod
    def __call__(self, image: jax.Array, train: bool = False) -> Extracted: ...

    def loss(self, image: jax.Array, key: jax.Array) -> jax.Array:
        """The reconstruction loss, for an extractor that is trained on its own first."""
        raise NotImplementedError


def always_present(slots: jax.Array, masks: jax.Array) -> Extracted:
    return Extracted(slots, jnp.ones(slots.shape[:2]), masks)


def coordinates(height: int, width: int) -> jax.Array:
    """(height, width, 2): each cell's row and column, from 0 to 1."""
    axes = jnp.linspace(0, 1, height), jnp.linspace(0, 1, width)
    return jnp.stack(jnp.meshgrid(*axes, indexing="ij"), axis=-1)
