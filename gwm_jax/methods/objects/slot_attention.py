"""HOWM's published slot encoder: convolutions, slot attention and a broadcast decoder."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.methods.objects.extractor import Extracted, Extractor, always_present, coordinates

_SIZE = 16
_STRIDE = 5
_ROUNDS = 3
_SHARPNESS = 1.5


def _identity(gain: float) -> nn.initializers.Initializer:
    return lambda _, shape, *__: gain * jnp.eye(*shape)  # type: ignore[return-value]


def _centred(key: jax.Array, shape: Sequence[int], *_: object) -> jax.Array:
    """Weights on (p, 1 − p) that give 0 in the middle, so that units switch inside the picture."""
    half = jax.random.normal(key, (shape[0] // 2, shape[1]))
    return jnp.vstack([half, -half])


def _with_position(x: jax.Array, **options: Any) -> jax.Array:
    grid = coordinates(*x.shape[1:3])
    return x + nn.Dense(x.shape[-1], **options)(jnp.concatenate([grid, 1 - grid], axis=-1))


class _Encoder(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for side, stride in ((_STRIDE, _STRIDE), (3, 1), (1, 1)):
            x = nn.Conv(32, (side, side), stride)(x)
            x = nn.leaky_relu(nn.BatchNorm(not train, momentum=0.9)(x))
        x = _with_position(nn.Dense(_SIZE)(x))
        return nn.LayerNorm()(nn.Dense(_SIZE)(nn.leaky_relu(nn.Dense(_SIZE)(x))))


class _Replacing(nn.Module):
    """A GRU that at first replaces its state by its input. Flax's starts all gates alike."""

    @nn.compact
    def __call__(self, state: jax.Array, x: jax.Array) -> jax.Array:
        layer = functools.partial(nn.Dense, _SIZE, kernel_init=_identity(0))
        reset, keep = (
            layer(name=f"i{gate}", bias_init=nn.initializers.constant(bias))(x)
            + layer(name=f"h{gate}", use_bias=False)(state)
            for gate, bias in (("r", 0), ("z", -2))
        )
        new = layer(name="in", kernel_init=_identity(1))(x)
        new = jnp.tanh(new + nn.sigmoid(reset) * layer(name="hn")(state))
        return new + nn.sigmoid(keep) * (state - new)


class _Attention(nn.Module):
    """Locatello et al. 2020, from tokens (B, P, F) and standard normal noise (B, S, F)."""

    @nn.compact
    def __call__(self, tokens: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
        xavier = nn.initializers.xavier_uniform()
        mean, log_scale = jax.lax.stop_gradient(
            [self.param(name, xavier, (1, _SIZE)) for name in ("mean", "log_scale")]
        )
        # The weights start as soft k-means. From random ones, the slots learn to ignore their noise
        # and become copies of each other, which it takes a GPU's worth of updates to undo.
        key, value, query = (
            nn.Dense(_SIZE, use_bias=False, kernel_init=_identity(gain))
            for gain in (_SHARPNESS, 1, _SHARPNESS)
        )
        norm, gru = nn.LayerNorm(), _Replacing(name="GRUCell_0")
        residual = nn.Sequential(
            [nn.LayerNorm(), nn.Dense(128), nn.relu, nn.Dense(_SIZE, kernel_init=_identity(0))]
        )
        slots, keys, values = mean + jnp.exp(log_scale) * noise, key(tokens), value(tokens)
        for _ in range(_ROUNDS):
            attention = jax.nn.softmax(query(norm(slots)) @ keys.mT / math.sqrt(_SIZE), axis=1)
            weights = (attention + 1e-8) / jnp.sum(attention + 1e-8, axis=2, keepdims=True)
            slots = gru(slots, weights @ values)
            slots = slots + residual(slots)
        return slots, attention


class BroadcastDecoder(nn.Module):
    """Slots (B, S, F) to each one's pixels and mask logits, (B, S, H, W, C + 1)."""

    @nn.compact
    def __call__(self, slots: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        height, width, channels = shape
        grid = math.ceil(height / _STRIDE), math.ceil(width / _STRIDE)
        x = jnp.tile(slots.reshape(-1, 1, 1, slots.shape[-1]), (1, *grid, 1))
        x = _with_position(x, kernel_init=_centred)
        for side in (1, 1, 3):
            x = nn.leaky_relu(nn.Conv(32, (side, side))(x))
        # A transposed convolution whose stride is its size is one linear layer for each patch.
        x = nn.DenseGeneral((_STRIDE, _STRIDE, channels + 1))(x).swapaxes(2, 3)
        x = x.reshape(*slots.shape[:2], grid[0] * _STRIDE, grid[1] * _STRIDE, channels + 1)
        return x[:, :, :height, :width]


class SlotAttention(Extractor):
    """Training draws the starting slots afresh. After it, one fixed draw makes encoding pure."""

    def setup(self) -> None:
        self.encoder, self.attention, self.decoder = _Encoder(), _Attention(), BroadcastDecoder()
        self.noise = self.param("noise", nn.initializers.normal(1.0), (self.slots, _SIZE))

    def __call__(self, image: jax.Array, train: bool = False) -> Extracted:
        return self._extract(image, jnp.tile(self.noise, (len(image), 1, 1)), train)

    def loss(self, image: jax.Array, key: jax.Array) -> jax.Array:
        noise = jax.random.normal(key, (len(image), self.slots, _SIZE))
        layers = self.decoder(self._extract(image, noise, True).slots, image.shape[1:])
        blended = jnp.sum(layers[..., :-1] * jax.nn.softmax(layers[..., -1:], axis=1), axis=1)
        return jnp.mean(jnp.square(blended - image))

    def _extract(self, image: jax.Array, noise: jax.Array, train: bool) -> Extracted:
        tokens = self.encoder(image, train)
        slots, attention = self.attention(tokens.reshape(len(image), -1, _SIZE), noise)
        return always_present(slots, attention.reshape(*slots.shape[:2], *tokens.shape[1:3]))
