"""Finding the body in one picture, and painting it out, in any colours."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.groups.numerics import safe_sqrt
from gwm_jax.methods.scene.space import Scene, Scenes
from gwm_jax.methods.scene.tracking import pooled
from gwm_jax.nets.layers import MLP

_FILTERS = 16
_WIDTH = 64
_FAINT = 0.1  # of a frame's strongest contrast
_EMPTY = 0.05  # of the body's contrast, below which a scene counts as bare floor
_FLOOR_CELLS = 11  # to a side, on which the floor's colour is the median


class Look(NamedTuple):
    """What the window round a cell near the body shows."""

    place: jax.Array  # (B, 2) the body's column and row
    facing: jax.Array  # (B, 2) a vector along its heading
    occupancy: jax.Array  # (B, P, P) the window's, without the body


class PixelReader(nn.Module):
    """A convolution gives a heat map. A small network reads the window at its peak."""

    space: Scenes
    side: int  # pixels

    def setup(self) -> None:
        self.heat = MLP((_FILTERS,), 1, activation=nn.relu)
        self.placer = MLP((_WIDTH, _WIDTH), 2, activation=nn.relu)
        self.compass = MLP((_WIDTH, _WIDTH), 2, gain=0.5, activation=nn.gelu)
        self.eraser = MLP((2 * _WIDTH,), (2 * self.space.reach + 1) ** 2, 0.1, activation=nn.relu)
        self.span = self.variable("constants", "span", jnp.ones, ())

    def __call__(self, frames: jax.Array) -> Scene:
        cells = self.cells(frames)
        heat = self.heat_map(shape_features(cells))
        peak = jnp.divmod(heat.reshape(len(cells), -1).argmax(axis=1), cells.shape[2])
        centre = _within(self.look(cells, jnp.column_stack(peak[::-1])).place, cells)
        look = self.look(cells, centre)
        occupancy = jax.vmap(_pasted)(self.occupancy(cells, centre), look.occupancy, centre)
        return Scene(self.pose(look), with_colours(occupancy.clip(0, 1), cells))

    def pose(self, look: Look) -> jax.Array:
        heading = jnp.arctan2(look.facing[:, 1], look.facing[:, 0])
        return jnp.column_stack([look.place, heading])[:, : self.space.poses.size]

    def cells(self, frames: jax.Array) -> jax.Array:
        """(B, H, W, C) in units of the log's range of values."""
        return pooled(frames, self.side) / self.span.value

    @property
    def radius(self) -> int:
        """Of the heat map's filters."""
        return (self.space.reach + 1) // 2

    @nn.compact
    def filters(self, channels: int) -> jax.Array:
        shape = 2 * self.radius + 1, 2 * self.radius + 1, channels, _FILTERS
        return self.param("filters", nn.initializers.lecun_normal(), shape)

    def heat_map(self, features: jax.Array) -> jax.Array:
        """(B, H, W) from `shape_features`. The body is at its peak."""
        filters, layout = self.filters(features.shape[-1]), ("NHWC", "HWIO", "NHWC")
        found = jax.lax.conv_general_dilated(features, filters, (1, 1), "SAME", None, None, layout)
        return self.heat(nn.relu(found))[..., 0]

    def heat_at(self, features: jax.Array, centres: jax.Array) -> jax.Array:
        """(B, M) the same at some cells (B, M, 2) alone, whose gradient is far cheaper."""
        each = jax.vmap(jax.vmap(window, (None, 0, None)), (0, 0, None))
        windows = each(features, centres, self.radius).reshape(*centres.shape[:2], -1)
        filters = self.filters(features.shape[-1]).reshape(-1, _FILTERS)
        return self.heat(nn.relu(windows @ filters))[..., 0]

    def look(self, cells: jax.Array, centre: jax.Array) -> Look:
        """Its inputs split each cell's colour into the centre's and the rest, whatever they are."""
        reach, tints = self.space.reach, from_floor(cells)
        near = jax.vmap(window, (0, 0, None))(tints, centre, reach)
        own = near[:, reach - 1 : reach + 2, reach - 1 : reach + 2].mean((1, 2), keepdims=True)
        body = jnp.sum(near * own, axis=-1) / (jnp.sum(own**2, axis=-1) + 1e-6)
        scale = self._scale(cells, centre)
        whole, rest = (_length(x) / scale for x in (near, near - body[..., None] * own))
        split = jnp.tanh(jnp.stack([body / 2, whole, rest], axis=-1))
        inputs = split.reshape(len(cells), -1)
        offset = facing = self.placer(inputs)
        if self.space.has_heading:  # the front may differ from the back by colour alone
            colours = jnp.tanh(near / (_length(own)[..., None] + 1e-6))
            # What a half turn leaves as it is says nothing of the heading.
            both = jnp.concatenate([split, colours], axis=-1)
            odd = (both - both[:, ::-1, ::-1]).reshape(len(cells), -1)
            facing = self.compass(jnp.hstack([odd, offset]))
        occupancy = whole.clip(0, 1) * nn.sigmoid(self.eraser(inputs).reshape(whole.shape))
        return Look(centre + offset, facing, occupancy)

    def occupancy(self, cells: jax.Array, centre: jax.Array) -> jax.Array:
        """(B, H, W) each cell's contrast with the floor, over the strongest away from the body."""
        return _length(from_floor(cells)) / self._scale(cells, centre)

    def _scale(self, cells: jax.Array, centre: jax.Array) -> jax.Array:
        contrast = _length(from_floor(cells))
        strongest = jnp.max(contrast * self.space.is_visible(Scene(centre, cells)), axis=(1, 2))
        return jnp.maximum(strongest, _EMPTY * contrast.max(axis=(1, 2)) + 1e-6)[:, None, None]


def from_floor(cells: jax.Array) -> jax.Array:
    """Colours (B, H, W, C) less each frame's commonest, which is taken for the floor's."""
    rows, columns = (-(-count // _FLOOR_CELLS) for count in cells.shape[1:3])
    return cells - jnp.median(cells[:, ::rows, ::columns], axis=(1, 2), keepdims=True)


def shape_features(cells: jax.Array) -> jax.Array:
    """(B, H, W, C + 2) the tint, the contrast and the same saturated, over the strongest."""
    contrast = _length(tints := from_floor(cells))[..., None]
    scale = contrast.max(axis=(1, 2), keepdims=True) + 1e-6
    saturated = jnp.tanh(contrast / (_FAINT * scale))
    return jnp.concatenate([tints / scale, contrast / scale, saturated], axis=-1)


def with_colours(occupancy: jax.Array, cells: jax.Array) -> jax.Array:
    """A `Scene`'s cells."""
    return occupancy[..., None] * jnp.concatenate([jnp.ones_like(cells[..., :1]), cells], axis=-1)


def window(image: jax.Array, centre: jax.Array, radius: int) -> jax.Array:
    """The cells of one image (H, W, ...) round a column and row, with zeros outside it."""
    x, y = centre.astype(int)[:, None] + np.arange(-radius, radius + 1)
    return image.at[y[:, None], x].get(mode="fill", fill_value=0, wrap_negative_indices=False)


def _pasted(image: jax.Array, patch: jax.Array, centre: jax.Array) -> jax.Array:
    x, y = centre.astype(int)[:, None] + np.arange(len(patch)) - len(patch) // 2
    return image.at[y[:, None], x].set(patch, mode="drop", wrap_negative_indices=False)


def _within(place: jax.Array, cells: jax.Array) -> jax.Array:
    return jnp.round(place).clip(0, np.array(cells.shape[2:0:-1]) - 1)


def _length(vectors: jax.Array) -> jax.Array:
    return safe_sqrt(jnp.sum(vectors**2, axis=-1))
