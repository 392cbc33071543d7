"""A scene's latent, and the part of it that lies around the body."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.groups import LatentGroup, Metric
from gwm_jax.groups.numerics import safe_sqrt
from gwm_jax.nets.layers import exact_product


class Scene(NamedTuple):
    """Where the body is, and what the frame would show without it."""

    pose: jax.Array  # (..., 2) its column and row, in cells; or (..., 3), with its heading
    cells: jax.Array  # (..., H, W, F)


@dataclasses.dataclass(frozen=True)
class Scenes:
    """The space of `Scene`s, on which the group of `poses` acts.

    Attributes:
        poses: R2 or SE2.
        reach: the cells to each side of the body that its step may depend on.
        is_tiled: each cell is one kind of tile, one-hot, and the body fills exactly one. Otherwise
            a cell is its contrast with the floor, and then its colour times that.
    """

    poses: LatentGroup
    reach: int
    is_tiled: bool

    def __str__(self) -> str:
        return f"{self.poses} in a scene"

    @property
    def is_angular(self) -> tuple[bool, ...]:
        return self.poses.is_angular

    @property
    def has_heading(self) -> bool:
        return any(self.is_angular)

    @property
    def cover(self) -> int:
        """The cells to each side of its own that the body may hide."""
        return 0 if self.is_tiled else self.reach

    def around(self, pose: jax.Array) -> jax.Array:
        """(P, 2) the places within reach of one pose, in an order that turns with the body."""
        side = np.arange(-self.reach, self.reach + 1, dtype=np.float32)
        offsets = np.zeros((side.size**2, self.poses.size), np.float32)
        offsets[:, :2] = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
        places = self.poses.compose(pose, jnp.asarray(offsets))[:, :2]
        return jnp.round(places) if self.is_tiled else places

    def view(self, pose: jax.Array, cells: jax.Array) -> jax.Array:
        """(P, F + 1) the cells `around` one pose. The last number is 0 outside the frame."""
        x, y = self.around(pose).T

        def read(layer: jax.Array) -> jax.Array:
            return jax.scipy.ndimage.map_coordinates(layer, [y, x], 0 if self.is_tiled else 1)

        return jax.vmap(read, -1, -1)(jnp.dstack([cells, jnp.ones(cells.shape[:2])]))

    def present(self, cells: jax.Array) -> jax.Array:
        """(..., K) which kinds of tile the scene has. So a key that has gone is one in hand."""
        return cells.max(axis=(-3, -2)) if self.is_tiled else cells[..., 0, 0, :0]

    def rewritten(self, pose: jax.Array, cells: jax.Array, kinds: jax.Array) -> jax.Array:
        """One scene, with the tiles `around` a pose replaced by these `kinds` (P,)."""
        x, y = self.around(pose).astype(int).T
        tiles = jax.nn.one_hot(kinds, cells.shape[-1])
        return cells.at[y, x].set(tiles, mode="drop", wrap_negative_indices=False)

    def snapped(self, pose: jax.Array) -> jax.Array:
        """Among tiles, the nearest whole cell and quarter turn."""
        unit = np.where(self.is_angular, np.pi / 2, 1).astype(np.float32)
        count = jnp.round(pose / unit)
        count = jnp.where(np.array(self.is_angular), (count + 2) % 4 - 2, count)
        return count * unit if self.is_tiled else pose

    def is_visible(self, z: Scene) -> jax.Array:
        """(..., H, W) false where the body may hide the scene."""
        x, y = (
            jnp.abs(np.arange(count) - jnp.round(z.pose[..., axis, None])) > self.cover
            for axis, count in enumerate(z.cells.shape[-2:-4:-1])
        )
        return x[..., None, :] | y[..., None]

    def distance(self, a: Scene, b: Scene, metric: Metric = "l2") -> jax.Array:
        """(...,) of the poses, and of the cells that neither body hides."""
        (x, x_counts), (y, y_counts) = self._compared(a), self._compared(b)
        square = self.poses.distance(a.pose, b.pose, "squared")
        square += jnp.sum(x_counts * y_counts * (x - y) ** 2, axis=-1)
        return square if metric == "squared" else safe_sqrt(square)

    def pairwise_distance(self, a: Scene, b: Scene, metric: Metric = "l2") -> jax.Array:
        """(M, N), as `distance`."""
        (x, x_counts), (y, y_counts) = self._compared(a), self._compared(b)
        left = jnp.hstack([x_counts * x**2, x_counts, -2 * x_counts * x])
        right = jnp.hstack([y_counts, y_counts * y**2, y_counts * y])
        square = self.poses.pairwise_distance(a.pose, b.pose, "squared")
        square += exact_product(left, right.T).clip(0)
        return square if metric == "squared" else safe_sqrt(square)

    def _compared(self, z: Scene) -> tuple[jax.Array, jax.Array]:
        """Flat values, and which count. A patch of the body's size weighs as one cell's move."""
        cells = z.cells if self.is_tiled else z.cells[..., :1] / (2 * self.cover + 1)
        counts = jnp.broadcast_to(self.is_visible(z)[..., None], cells.shape).astype(cells.dtype)
        return cells.reshape(*cells.shape[:-3], -1), counts.reshape(*cells.shape[:-3], -1)
