"""Frames that are grids of tiles. Which tiles show the body is found by counting."""

import dataclasses
from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse.csgraph

from gwm_jax.data import tiles
from gwm_jax.data.dataset import Dataset
from gwm_jax.data.frames import blocks
from gwm_jax.methods.scene import moves
from gwm_jax.methods.scene.space import Scene, Scenes
from gwm_jax.nets.layers import exact_product

MAX_KINDS = 64
_DOUBT = 3  # sightings with no change that each kind begins with, so that a rare one is no body
_ALONE = 0.95  # the share of frames that must have exactly one tile of the body
_QUARTERS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])  # each heading's step


def cut(frames: Any, side: int) -> Any:
    """Frames (B, H, W, C) as tiles (B, rows, columns, side² C)."""
    count, height, width, _ = frames.shape
    grid = frames.reshape(count, height // side, side, width // side, -1).swapaxes(2, 3)
    return grid.reshape(*grid.shape[:3], -1)


class TileReader(nn.Module):
    """Looks each tile up. One that it never saw counts as the nearest kind."""

    space: Scenes
    side: int  # pixels
    channels: int
    kinds: int

    def setup(self) -> None:
        shape = self.kinds, self.side**2 * self.channels
        self.looks = self.variable("constants", "looks", jnp.zeros, shape).value
        self.transience, self.heading, self.beneath = (
            self.variable("constants", name, jnp.zeros, (self.kinds,)).value
            for name in ("transience", "heading", "beneath")
        )

    def __call__(self, frames: jax.Array) -> Scene:
        products = exact_product(cut(frames, self.side).astype(jnp.float32), self.looks.T)
        return self.scene((jnp.sum(self.looks**2, axis=1) - 2 * products).argmin(axis=-1))

    def scene(self, kinds: jax.Array) -> Scene:
        """From each tile's kind (B, rows, columns)."""
        flat = kinds.reshape(len(kinds), -1)
        at = self.transience[flat].argmax(axis=1)
        row, column = jnp.divmod(at, kinds.shape[2])
        pose = jnp.column_stack([column, row, self.heading[flat[jnp.arange(len(at)), at]]])
        pose = self.space.snapped(pose[:, : self.space.poses.size])
        return Scene(pose, jax.nn.one_hot(self.beneath[kinds].astype(int), self.kinds))

    def draw(self, z: Scene) -> jax.Array:
        """The frames (B, H, W, C) of scenes, with each tile as the kind that stands for it."""
        kinds, (column, row) = z.cells.argmax(axis=-1), z.pose[:, :2].astype(int).T
        heading = z.pose[:, 2:] if self.space.has_heading else self.heading
        body = jnp.argmax(self.transience * jnp.cos(self.heading - heading), axis=-1)
        kinds = kinds.at[jnp.arange(len(kinds)), row, column].set(body)
        count, rows, columns = kinds.shape
        tiles = self.looks[kinds].reshape(count, rows, columns, self.side, -1).swapaxes(2, 3)
        return tiles.reshape(count, rows * self.side, columns * self.side, self.channels)


@dataclasses.dataclass(frozen=True, eq=False)
class TileTrack:
    """The body in a log of tiles: it is the tile whose kind is the least likely to stay put."""

    data: Dataset
    side: int
    looks: np.ndarray  # (K, side² C)
    grids: np.ndarray  # (2, N, rows × columns) each tile's kind, before and after each step
    transience: np.ndarray  # (K,) how often a tile of each kind changes, when any does; or less
    cell: np.ndarray  # (2, N) the body's, in a flat grid
    columns: int

    @classmethod
    def of(cls, data: Dataset) -> Self | None:
        """None unless the frames are a few kinds of tile, and the body fills one tile."""
        tiling = next(iter(tiles.grids_of(data)), None)
        if not tiling or not data.actions.is_discrete:
            return None
        states, numbers, examples, grids = data.states(), dict[int, int](), list[Any](), []
        for block in map(data.observations.canonical, blocks(data.frames, states)):
            hashes = tiling.kinds(block)
            distinct, first, inverse = np.unique(hashes.ravel(), True, True)
            for each, at in zip(distinct.tolist(), first, strict=True):
                if numbers.setdefault(each, len(numbers)) == len(examples):
                    frame, row, column = np.unravel_index(at, hashes.shape)
                    examples.append(
                        cut(data.observations.grid(block[[frame]]), tiling.side)[0, row, column]
                    )
            if len(numbers) > MAX_KINDS:
                return None
            known = np.array([numbers[each] for each in distinct.tolist()], np.uint8)
            grids.append(known[inverse].reshape(len(block), -1))
        looks = np.array(examples)
        both = np.concatenate(grids)[np.searchsorted(states, [data.source, data.target])]
        is_changed = both[0] != both[1]
        seen, changed = (
            np.bincount(kinds.ravel(), minlength=len(looks))
            for kinds in (both[:, is_changed.any(axis=1)], both[:, is_changed])
        )
        transience, cell = _body(both, changed / (seen + _DOUBT))
        track = cls(data, tiling.side, looks, both, transience, cell, hashes.shape[2])
        is_alone = np.isin(both[0], track.shown).sum(axis=1) == 1
        return track if is_alone.mean() >= _ALONE else None

    @property
    def place(self) -> np.ndarray:
        """(2, N, 2) the body's column and row."""
        return np.stack(np.divmod(self.cell, self.columns)[::-1], axis=-1)

    @property
    def steps(self) -> np.ndarray:
        return self.place[1] - self.place[0]

    @property
    def shown(self) -> np.ndarray:
        """(2, N) the kind of the body's tile."""
        return np.take_along_axis(self.grids, self.cell[..., None], axis=-1)[..., 0]

    @property
    def reach(self) -> int:
        return max(1, round(np.quantile(np.abs(self.steps).max(axis=1), _ALONE)))

    def nearby_share(self) -> float:
        """Of the steps that change anything, those that do so within the body's reach."""
        row, _, is_near = self._changes()
        return len(np.unique(row[is_near])) / max(1, len(np.unique(row)))

    def constants(self, drive: moves.Drive) -> dict[str, np.ndarray]:
        """Those of a `TileReader`."""
        found = {"looks": self.looks, "transience": self.transience, "beneath": self._beneath()}
        found["heading"] = np.pi / 2 * self._quarters(drive.speed)
        return {name: array.astype(np.float32) for name, array in found.items()}

    def rewrites(self) -> bool:
        """Whether any step changes a tile that is not under the body."""
        row, cell, _ = self._changes()
        before, after = self._beneath()[self.grids[:, row, cell]]
        return bool(np.any((before != after) & (cell != self.cell[:, row]).all(axis=0)))

    def _changes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each changed tile's transition and cell, and whether it was within reach."""
        row, cell = np.nonzero(self.grids[0] != self.grids[1])
        place = np.stack(np.divmod(cell, self.columns)[::-1], axis=-1)
        return row, cell, np.abs(place - self.place[0, row]).max(axis=1) <= self.reach

    def _beneath(self) -> np.ndarray:
        """(K,) the kind that each stands for in a scene.

        Kinds that turn into each other out of the body's reach are one, as a floor is whether lit
        or not. A tile of the body stands for what its cell most often shows a step before or after.
        """
        count, (row, cell, is_near) = len(self.looks), self._changes()
        is_body = np.isin(np.arange(count), self.shown)
        pairs = self.grids[:, row, cell]
        links = np.zeros((count, count))
        np.add.at(links, tuple(pairs[:, ~is_near & ~is_body[pairs].any(axis=0)]), 1)
        label = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
        leader = np.unique(label, return_index=True)[1][label]
        votes = np.zeros((count, count))
        for body, other in (pairs, pairs[::-1]):
            np.add.at(votes, (body, leader[other]), is_body[body] & ~is_body[other])
        # One that is only ever turned into and out of lies on what its neighbours in time do.
        turns = np.zeros((count, count))
        np.add.at(turns, tuple(self.shown), self.cell[0] == self.cell[1])
        for _ in range(len(_QUARTERS)):
            votes = np.where(votes.any(axis=1, keepdims=True), votes, (turns + turns.T) @ votes)
        return np.where(is_body, votes.argmax(axis=1), leader)

    def _quarters(self, speed: np.ndarray) -> np.ndarray:
        """(K,) each kind's heading: the way it moves or, if it never does, what turns lead to."""
        votes, (before, after) = np.zeros((len(self.looks), len(_QUARTERS))), self.shown
        for kind in self.shown:
            np.add.at(votes, kind, speed[:, None] * (self.steps @ _QUARTERS.T))
        for _ in range(2):
            is_known, heading = np.abs(votes).sum(axis=1) > 0, votes.argmax(axis=1)
            turns = np.zeros((self.data.actions.width, len(_QUARTERS)))
            turned = (heading[after] - heading[before]) % 4
            np.add.at(turns, (self.data.action, turned), is_known[before] & is_known[after])
            turn = turns.argmax(axis=1)[self.data.action]
            for known, new, sign in ((before, after, 1), (after, before, -1)):
                guess = (heading[known] + sign * turn) % 4
                np.add.at(votes, (new, guess), is_known[known] & ~is_known[new])
        return votes.argmax(axis=1)


def _body(grids: np.ndarray, transience: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The most transient tile of each grid, once kinds that are seldom that have been ruled out."""
    count = np.bincount(grids.ravel(), minlength=len(transience))
    while True:
        cell = np.argsort(np.argsort(transience)).astype(np.uint8)[grids].argmax(axis=-1)
        shown = np.take_along_axis(grids, cell[..., None], axis=-1)
        chosen = np.bincount(shown.ravel(), minlength=len(count))
        if not (is_ruled_out := (chosen > 0) & (chosen < count / 2) & (transience > 0)).any():
            return transience, cell
        transience = transience * ~is_ruled_out
