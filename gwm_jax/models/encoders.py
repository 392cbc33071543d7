"""Encoders: a batch of rescaled observations to a batch of feature vectors."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.config import Config
from gwm_jax.data.formats import ObservationFormat
from gwm_jax.errors import InputError
from gwm_jax.models.layers import MLP, dense


class VectorEncoder(nn.Module):
    """Two tanh layers."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return MLP((self.width, self.width))(x.reshape(len(x), -1))


class StripEncoder(nn.Module):
    """Reads an image (B, H, W, C) as full-height strips, with dense layers only."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        count, height, width, channels = x.shape
        x = jnp.pad(x, ((0, 0), (0, 0), (0, -width % 4), (0, 0)))
        x = x.transpose(0, 2, 1, 3).reshape(-1, 2 * height * channels)
        x = nn.gelu(dense(48, 1.4)(x))
        x = nn.gelu(dense(64, 1.4)(x.reshape(-1, 96)))
        return MLP((self.width, self.width), gain=1.4, activation=nn.gelu)(x.reshape(count, -1))


class PaperCNN(nn.Module):
    """The published ViZDoom encoder (Delliaux et al. 2025). The stride of 2 is our reading."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for channels in (32, 64, 128, 256):
            x = jnp.tanh(nn.Conv(channels, (4, 4), strides=2)(x))
        return MLP((128, 64, 32))(x.reshape(len(x), -1))


def build(config: Config, observations: ObservationFormat) -> tuple[nn.Module, tuple[int, int]]:
    """The encoder that `config` names, and the block of pixels that it wants averaged into one."""
    if config.encoder != "mlp" and not observations.is_image:
        raise InputError(
            f"The encoder {config.encoder!r} reads images, but observations have shape "
            f"{observations.shape}. Use the encoder 'mlp'."
        )
    if config.encoder == "paper_cnn":
        return PaperCNN(), (1, 1)
    kind = StripEncoder if config.encoder == "strips" else VectorEncoder
    if not observations.is_image:
        return kind(config.encoder_width), (1, 1)
    height, width, _ = observations.image_shape
    return kind(config.encoder_width), (math.ceil(height / 32), math.ceil(width / 32))


def shrink(images: jax.Array, block: tuple[int, int]) -> jax.Array:
    """Averages blocks of pixels in (B, H, W, C). uint8 stays uint8, so it is cheap to keep."""
    if block == (1, 1):
        return images
    count, height, width, channels = images.shape
    padding = (0, 0), (0, -height % block[0]), (0, -width % block[1]), (0, 0)
    x = jnp.pad(images, padding, mode="edge").astype(jnp.float32)
    cells = [x[:, i :: block[0], j :: block[1]] for i in range(block[0]) for j in range(block[1])]
    mean = sum(cells[1:], cells[0]) / len(cells)
    return jnp.round(mean).astype(jnp.uint8) if images.dtype == jnp.uint8 else mean
