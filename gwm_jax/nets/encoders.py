"""Encoders: a batch of rescaled observations to a batch of feature vectors."""

import dataclasses
import itertools
import math
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp

from gwm_jax.data.formats import ObservationFormat
from gwm_jax.data.tiles import Tiles
from gwm_jax.errors import InputError
from gwm_jax.nets import own_encoders
from gwm_jax.nets.layers import MLP, as_input, dense

SCAN_ENCODERS = ("scan", "fan")
_PATCH_CHANNELS = 12
_KEYPOINTS = 16
_POINT_RANGE = 6.0  # the image's side, in the units of the points
_SCAN_GAIN = 6  # most ranges are far below the longest
_SCAN_JITTER = 0.17  # radians
_SCAN_ARROWS = 4  # features that turn with the scanner


class VectorEncoder(nn.Module):
    """Two tanh layers."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return MLP((self.width, self.width))(x.reshape(len(x), -1))


class StripEncoder(nn.Module):
    """Reads an image, given column by column (B, W, H, C), as strips. Dense layers only."""

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        count, width, height, channels = x.shape
        x = jnp.pad(x, ((0, 0), (0, -width % 4), (0, 0), (0, 0)))
        x = nn.gelu(dense(48, 1.4)(x.reshape(-1, 2 * height * channels)))
        x = nn.gelu(dense(64, 1.4)(x.reshape(-1, 96)))
        return MLP((self.width, self.width), gain=1.4, activation=nn.gelu)(x.reshape(count, -1))


class KeypointEncoder(nn.Module):
    """Reads an image (B, H, W, C) as a few points: the means of heat maps, by two convolutions.

    Both are products with rearranged pixels, as XLA's own has a slow gradient on a CPU.
    """

    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(dense(_PATCH_CHANNELS, 1.4)(_patches(x)))
        count, rows, columns, _ = x.shape
        heat = dense(_KEYPOINTS, 1.0)(_neighbourhoods(x)).reshape(count, rows * columns, -1)
        # Parts that look alike, as an arm's two links, differ in where they can be.
        usual = self.param("usual", nn.initializers.normal(1.0), heat.shape[1:])
        cells = jnp.indices((rows, columns), x.dtype).reshape(2, -1)
        cells = (cells - cells.mean(axis=1, keepdims=True)) * _POINT_RANGE / max(rows, columns)
        points = cells @ nn.softmax(heat + usual.astype(x.dtype), axis=1)
        return MLP((self.width,) * 2, gain=1.4, activation=nn.gelu)(points.reshape(count, -1))


def _patches(x: jax.Array) -> jax.Array:
    """(B, H / 2, W / 2, 4 C): each square of four pixels as one."""
    x = jnp.pad(x, ((0, 0), (0, x.shape[1] % 2), (0, x.shape[2] % 2), (0, 0)))
    count, rows, columns = len(x), x.shape[1] // 2, x.shape[2] // 2
    return x.reshape(count, rows, 2, columns, -1).swapaxes(2, 3).reshape(count, rows, columns, -1)


def _neighbourhoods(x: jax.Array) -> jax.Array:
    """(B, H, W, 9 C): each cell with the eight around it."""
    (_, rows, columns, _), padded = x.shape, jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    shifts = itertools.product(range(3), repeat=2)
    return jnp.concatenate([padded[:, i : i + rows, j : j + columns] for i, j in shifts], axis=-1)


class ScanEncoder(nn.Module):
    """Reads a range scan (B, D). A door frame makes a range jump, so it takes some depth.

    If the beams go all round, a turn only rolls them. The scan is then rolled to face its widest
    side, so that every heading at one place teaches the same weights.
    """

    width: int
    is_all_round: bool

    @nn.compact
    def __call__(self, x: jax.Array, train: bool = False) -> jax.Array:
        x = x.reshape(len(x), -1)
        network = MLP((self.width,) * 3, gain=1.4, activation=nn.gelu)
        if not self.is_all_round:
            return network(_SCAN_GAIN * x)
        count = x.shape[1]
        beams = jnp.exp(2j * math.pi * jnp.arange(count) / count)
        widest = jnp.angle(x @ beams)
        if train:  # as noise moves it too
            widest += _SCAN_JITTER * jax.random.normal(self.make_rng("dropout"), widest.shape)
        front = jnp.round(widest * count / math.tau).astype(int) % count
        rolled = jnp.take_along_axis(x, (front[:, None] + jnp.arange(count)) % count, axis=1)
        place = network(_SCAN_GAIN * rolled)
        forward, leftward = jnp.split(dense(2 * _SCAN_ARROWS, 1.0)(place), 2, axis=1)
        arrows = (forward + 1j * leftward) * beams[front, None]
        return jnp.hstack([place, arrows.real, arrows.imag])


class PaperCNN(nn.Module):
    """The published ViZDoom encoder (Delliaux et al. 2025). The stride of 2 is our reading."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for channels in (32, 64, 128, 256):
            x = jnp.tanh(nn.Conv(channels, (4, 4), strides=2, promote_dtype=as_input)(x))
        return MLP((128, 64, 32))(x.reshape(len(x), -1))


@dataclasses.dataclass(frozen=True)
class ImageSize:
    """The most pixels that an encoder of dense layers is shown."""

    height: int = 16
    width: int = 32

    def unread(self, observations: ObservationFormat) -> set[str]:
        return set() if observations.has_pixels else {"image_height", "image_width"}


@dataclasses.dataclass(frozen=True)
class Preprocess:
    """The fixed work before an encoder, which training does once for each frame.

    It averages a `block` of pixels into one, and may put columns first. uint8 stays uint8.
    """

    block: tuple[int, int] = (1, 1)
    columns_first: bool = False

    @classmethod
    def to_fit(cls, observations: ObservationFormat, size: ImageSize) -> Self:
        """Brings images down to at most this size, and leaves vectors alone."""
        if not observations.is_image:
            return cls()
        rows, columns, _ = observations.image_shape
        return cls((math.ceil(rows / size.height), math.ceil(columns / size.width)))

    def __call__(self, obs: jax.Array) -> jax.Array:
        if self.block != (1, 1):
            (rows, columns), (height, width) = self.block, obs.shape[1:3]
            padding = (0, 0), (0, -height % rows), (0, -width % columns), (0, 0)
            x = jnp.pad(obs, padding, mode="edge")
            # Strided sums, which XLA does faster on a CPU than a reshaped mean.
            lines = sum((x[:, i::rows].astype(jnp.float32) for i in range(rows)), jnp.zeros(()))
            total = sum((lines[:, :, j::columns] for j in range(columns)), jnp.zeros(()))
            mean = total.astype(jnp.float32) / (rows * columns)
            obs = jnp.round(mean).astype(jnp.uint8) if obs.dtype == jnp.uint8 else mean
        return obs.swapaxes(1, 2) if self.columns_first else obs


@dataclasses.dataclass(frozen=True)
class PreprocessPart(Preprocess):
    """Shrinks the picture in a packed vector, and puts it first."""

    _: dataclasses.KW_ONLY
    start: int
    image: ObservationFormat

    def picture(self, obs: jax.Array) -> jax.Array:
        pixels = obs[:, self.start : self.start + math.prod(self.image.shape)]
        return super().__call__(self.image.canonical(pixels.reshape(-1, *self.image.shape)))

    def __call__(self, obs: jax.Array) -> jax.Array:
        before, after = obs[:, : self.start], obs[:, self.start + math.prod(self.image.shape) :]
        return jnp.hstack([self.picture(obs).reshape(len(obs), -1), before, after])


@dataclasses.dataclass(frozen=True)
class Changes(Preprocess):
    """Turns a stack of vectors into the changes between them, and the newest.

    Each is then rescaled alone. Otherwise a velocity would be a slight difference of large inputs.
    """

    _: dataclasses.KW_ONLY
    count: int

    def __call__(self, obs: jax.Array) -> jax.Array:
        stack = obs.astype(jnp.float32).reshape(len(obs), self.count, -1)
        return jnp.hstack([jnp.diff(stack, axis=1), stack[:, -1:]]).reshape(obs.shape)


@dataclasses.dataclass(frozen=True)
class Features(Preprocess):
    """Puts observations through the user's frozen function."""

    _: dataclasses.KW_ONLY
    frozen: own_encoders.Frozen

    def __call__(self, obs: jax.Array) -> jax.Array:
        features = self.frozen.function(obs.astype(jnp.float32))
        return features.reshape(len(obs), -1).astype(jnp.float32)


@dataclasses.dataclass(frozen=True)
class Flattened(Preprocess):
    """Makes a picture a vector. Each pixel is then rescaled alone, so the background drops out."""

    def __call__(self, obs: jax.Array) -> jax.Array:
        return super().__call__(obs).reshape(len(obs), -1)


@dataclasses.dataclass(frozen=True)
class TileMoments(Preprocess):
    """Reads a grid as categories."""

    _: dataclasses.KW_ONLY
    tiles: Tiles

    def __call__(self, obs: jax.Array) -> jax.Array:
        return self.tiles(jnp.asarray(obs))


class MixedEncoder(nn.Module):
    """An encoder for the picture at the front of a vector, beside one for the rest."""

    picture: nn.Module
    shape: tuple[int, ...]
    width: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        pixels, rest = jnp.split(x, [math.prod(self.shape)], axis=1)
        seen = self.picture(pixels.reshape(-1, *self.shape))
        return MLP((self.width,))(jnp.hstack([seen, VectorEncoder(self.width)(rest)]))


@dataclasses.dataclass(frozen=True)
class Encoder:
    """A built-in encoder's `name` and `width`, or the user's `own` in its place."""

    name: str = "mlp"
    width: int = 32
    own: own_encoders.Own | None = None
    tile: int = 0  # the side of one, for "tiles"

    def build(
        self, observations: ObservationFormat, size: ImageSize
    ) -> tuple[nn.Module, Preprocess]:
        """The module, and what its input goes through first."""
        if isinstance(self.own, own_encoders.Frozen):
            return VectorEncoder(self.width), Features(frozen=self.own)
        if self.own is not None:
            return own_encoders.as_linen(self.own), Preprocess()
        if self.name == "tiles":
            if not self.tile or (tiles := Tiles.of(observations, self.tile)) is None:
                raise InputError(
                    f"The encoder 'tiles' reads a grid, but tiles of side {self.tile} do not make "
                    f"observations of shape {observations.shape}. Set tile, or another encoder."
                )
            return VectorEncoder(self.width), TileMoments(tiles=tiles)
        if self.name in SCAN_ENCODERS and not observations.has_pixels:
            return ScanEncoder(self.width, self.name == "scan"), Preprocess()
        if observations.image_part:
            start, image = observations.image_part
            encoder, inner = self.build(image, size)
            preprocess = PreprocessPart(inner.block, inner.columns_first, start=start, image=image)
            example = jax.ShapeDtypeStruct((1, observations.size), jnp.float32)
            shape = jax.eval_shape(preprocess.picture, example).shape[1:]
            return MixedEncoder(encoder, shape, self.width), preprocess
        if self.name in SCAN_ENCODERS:
            raise InputError(
                f"The encoder {self.name!r} reads vectors, but the observations have pixels."
            )
        if self.name not in ("mlp", "pixels", "strips", "keypoints", "paper_cnn"):
            raise InputError(f"The encoder {self.name!r} is for object models, such as 'howm'.")
        if self.name != "mlp" and not observations.is_image:
            raise InputError(
                f"The encoder {self.name!r} reads images, but observations have shape "
                f"{observations.shape}. Use the encoder 'mlp'."
            )
        if self.name == "paper_cnn":
            return PaperCNN(), Preprocess()
        if observations.stack > 1 and len(observations.shape) == 1 and not observations.parts:
            return VectorEncoder(self.width), Changes(count=observations.stack)
        fitted = Preprocess.to_fit(observations, size)
        if self.name == "strips":
            return StripEncoder(self.width), Preprocess(fitted.block, columns_first=True)
        if self.name == "keypoints":
            return KeypointEncoder(self.width), fitted
        if self.name == "pixels":
            return VectorEncoder(self.width), Flattened(fitted.block)
        return VectorEncoder(self.width), fitted

    def unread(self, observations: ObservationFormat) -> set[str]:
        sizes = {"image_height", "image_width"}
        if self.own is None and self.name == "tiles":
            return sizes
        return {"tile"} | self._unread(observations, sizes)

    def _unread(self, observations: ObservationFormat, sizes: set[str]) -> set[str]:
        if self.own is not None:
            is_frozen = isinstance(self.own, own_encoders.Frozen)
            return sizes | ({"encoder"} if is_frozen else {"encoder", "encoder_width"})
        if self.name == "paper_cnn":
            return sizes | (set() if observations.parts else {"encoder_width"})
        return ImageSize().unread(observations)
