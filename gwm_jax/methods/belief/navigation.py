"""Planning on a floor plan: the way round its walls from each cell, and a short search along it."""

import itertools
import math
from typing import NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.control.cost_to_go import FINE_ACTIONS, continuous_actions
from gwm_jax.control.goals import Target
from gwm_jax.control.policy import LatentPolicy, Policy, Search
from gwm_jax.data.dataset import Dataset
from gwm_jax.models.world_model import WorldModel

# Lengths are in median ranges.
_MOST_SIDE = 256  # cells that are planned on
_WARY = 0.2  # the room that it likes to keep, beyond the robot's radius
_NEAR_WALL = 10.0  # the cost of a way with none of that room, over that of an open one
_NO_WAY = 1e4
_PAID = 0.7  # the share of the tolls that a search counts
_LOOKS_AHEAD = 0.5
_HOLDS = (0.0, 0.25, 1.0)  # of a first action, as shares of the steps that go so far
_LONGEST_HOLD = 16
_ARRIVING = 0.3  # from this near, the goal's heading counts too
_TURN = 0.1  # the length that a radian is worth
_HASTE = 0.1  # the share of a stride that each step costs


def policy(model: WorldModel, data: Dataset) -> Policy:
    """For a `Localiser` that is shown states. Continuous actions come from the data's."""
    actions = model.actions
    if actions.is_discrete:
        tried, stored = np.arange(actions.width), actions.stored()
    else:
        fine = continuous_actions(data.action[:, : actions.width])[2]
        stored = np.vstack([fine[: 1 + FINE_ACTIONS // 2], fine[1 + FINE_ACTIONS :: 8]])
        tried, stored = actions.canonical(stored), stored.reshape(-1, *actions.shape)
    return LatentPolicy(Navigation.of(model, tried), jnp.asarray(stored))


class Way(NamedTuple):
    """The carry."""

    target: Target
    length: jax.Array  # (side, side) of the way to the goal


@flax.struct.dataclass
class Navigation(Search):
    """Tries each action for a while and then each other one, and begins the best such pair."""

    model: WorldModel  # a `Localiser` that is shown states
    actions: jax.Array  # (A, ...) canonical
    stride: jax.Array  # the length of a brisk step
    steps: int = flax.struct.field(pytree_node=False)  # that it looks ahead, with each action

    @classmethod
    def of(cls, model: WorldModel, actions: np.ndarray) -> "Navigation":
        steps = np.asarray(model.call("step", actions))[:, :2]
        stride = np.linalg.norm(steps, axis=1).max() / model.variables["constants"]["scanner"][3]
        count = int(np.clip(math.ceil(_LOOKS_AHEAD / stride), 2, _LONGEST_HOLD))
        return cls(model, jnp.asarray(actions), jnp.asarray(stride), count)

    def aim(self, target: Target) -> Way:
        (x, y, cell), room = self._grid()
        across = (jnp.arange(len(room)) + 1 / 2) * cell
        middles = jnp.stack(
            jnp.meshgrid(x + across, y + across, 0.0 * cell[None], indexing="ij"), -1
        )
        apart = self._apart(target, middles[:, :, 0] * self._unit)[0]
        cost = cell * (1 + self._toll(room, apart))

        def relaxed(lengths: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            padded, side = jnp.pad(lengths[0], 1, constant_values=jnp.inf), len(room)
            best = lengths[0]
            for i, j in itertools.product(range(3), repeat=2):
                through = padded[i : i + side, j : j + side] + math.hypot(i - 1, j - 1) * cost
                best = jnp.minimum(best, through)
            return best, lengths[0]

        start = jnp.where(apart <= apart.min() + cell, apart, jnp.inf)
        is_changing = lambda lengths: jnp.any(lengths[0] < lengths[1])  # noqa: E731
        return Way(target, jax.lax.while_loop(is_changing, relaxed, (start, start + 1))[0])

    def choose(self, key: jax.Array, z: jax.Array, way: Way) -> tuple[Way, jax.Array]:
        count, holds = len(self.actions), np.unique(np.ceil(np.array(_HOLDS) * self.steps).clip(1))
        first, second, hold = (x.ravel() for x in np.meshgrid(range(count), range(count), holds))

        def advance(pose: jax.Array, time: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
            step = steps[jnp.where(time < hold, first, second)]
            middle, landing = (self.model.group.move(pose, share * step) for share in (1 / 2, 1))
            room = self.model.call("clearance", jnp.stack([middle, landing]))
            toll = self._toll(room, self._apart(way.target, landing)[0]).mean(axis=0)
            length = jnp.linalg.norm(step[:, :2], axis=1) / self._unit
            return landing, (self._to_go(landing, way), toll * length)

        steps, times = self.model.call("step", self.actions), jnp.arange(2 * self.steps)
        left, toll = jax.lax.scan(advance, jnp.tile(z, (len(first), 1)), times)[1]
        # A little less than the way's own toll, so that going on always beats standing still.
        left += _PAID * jnp.cumsum(toll, axis=0)
        best = jax.lax.cummin(left + _HASTE * self.stride * times[:, None])
        return way, jnp.asarray(first)[jnp.argmin(best[-1] + _HASTE * best.mean(axis=0))]

    def steps_to_go(self, z: jax.Array, way: Way) -> jax.Array:
        length = self._to_go(z[None], way)[0]
        return jnp.where(length < _NO_WAY * self._grid()[0][2], length / self.stride, jnp.inf)

    def _to_go(self, poses: jax.Array, way: Way) -> jax.Array:
        """(N,) the length of the way from poses (N, 3), and of the turn at its end."""
        (x, y, cell), _ = self._grid()
        at = (poses[:, :2] / self._unit - jnp.array([x, y])) / cell - 1 / 2
        by_grid = (
            jnp.exp(
                jax.scipy.ndimage.map_coordinates(
                    jnp.log(way.length + cell), list(at.T), 1, "nearest"
                )
            )
            - cell
        )
        apart, turn = self._apart(way.target, poses)
        length = jnp.where(by_grid < _ARRIVING, apart, by_grid)
        closeness = jnp.clip(1 - length / _ARRIVING, 0, 1)
        return length + _TURN * (closeness * turn + (1 - closeness) * math.pi)

    def _toll(self, room: jax.Array, apart: jax.Array) -> jax.Array:
        """What a unit of length costs beyond itself, with this clearance, so far from the goal."""
        tight = jnp.maximum(1 - (room - self.model.variables["constants"]["radius"]) / _WARY, 0)
        toll = _NEAR_WALL * (tight * jnp.minimum(apart / _ARRIVING, 1)) ** 2  # it may be at a wall
        return jnp.where(room > 0, toll, _NO_WAY)

    def _apart(self, target: Target, poses: jax.Array) -> tuple[jax.Array, jax.Array]:
        """From poses (..., 3) to the nearest goal: the distance and the turn."""
        group = self.model.group
        apart = target.distances(lambda a, b: jnp.linalg.norm((a - b)[..., :2], axis=-1), poses)
        turn = target.distances(lambda a, b: jnp.abs(group.difference(a, b)[..., 2]), poses)
        nearest = apart.argmin(axis=0, keepdims=True)
        return apart.min(axis=0) / self._unit, jnp.take_along_axis(turn, nearest, 0)[0]

    @property
    def _unit(self) -> jax.Array:
        return self.model.variables["constants"]["scanner"][3]

    def _grid(self) -> tuple[jax.Array, jax.Array]:
        """The corner and cell, as in `FloorPlan`, and the clearance. Large plans are coarsened."""
        own = self.model.variables["constants"]
        every = math.ceil(len(own["clearance"]) / _MOST_SIDE)
        window = (every, every)
        room = jax.lax.reduce_window(own["clearance"], jnp.inf, jax.lax.min, window, window)
        return own["corner"] * np.array([1, 1, every], np.float32), room
