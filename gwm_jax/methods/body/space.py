"""A state vector as a point of a group, and back."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax import groups
from gwm_jax.groups.numerics import wrap
from gwm_jax.groups.rigid import quaternion
from gwm_jax.mapping.state import spellings
from gwm_jax.mapping.state.columns import Columns, Part

AXES = ("x_axis", "y_axis", "z_axis")
_POSES = {
    (2, False): groups.Circle(),
    (2, True): groups.SE2(),
    (3, False): groups.SO3(),
    (3, True): groups.SE3(),
}


class Units(NamedTuple):
    """Of each column (D,)."""

    centre: Any
    scale: Any  # one for all of a position, or of a vector
    period: Any  # 0 unless the log wraps it round
    least: Any  # where it then begins


@dataclasses.dataclass(frozen=True)
class Unseen(groups.Euclidean):
    """Numbers that a latent carries along, but that no distance or feature takes in."""

    @property
    def feature_size(self) -> int:
        return 0

    def features(self, point: jax.Array) -> jax.Array:
        return point[..., :0]

    def difference(self, a: jax.Array, b: jax.Array) -> jax.Array:
        return (a - b)[..., :0]


class State(NamedTuple):
    """A latent in its parts, each (B, ...)."""

    pose: jax.Array
    angles: jax.Array  # of the joints. They and a heading are never wrapped, as a log may not be.
    vectors: jax.Array  # in the body's frame, side by side
    scalars: jax.Array  # the lines, and then the free columns
    spelt: (
        jax.Array
    )  # a quaternion or Euler angles as they last were, to keep the sign or the turns
    lag: jax.Array


@dataclasses.dataclass(frozen=True)
class Space:
    """The latent for these `columns`, with so many hidden numbers for `lag`."""

    columns: Columns
    lag: int = 0

    @property
    def pose_group(self) -> groups.LatentGroup | None:
        return _POSES.get((self.columns.dimensions, self.columns.position is not None))

    @property
    def scalars(self) -> list[int]:
        return [part.columns[0] for part in self.columns.each("line")] + self.columns.free

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        """Of the fields of a `State`."""
        columns, pose = self.columns, self.pose_group
        vectors = columns.dimensions * len(columns.each("vector"))
        spelt = sum(len(part.columns) for part in columns.each("quaternion", "euler"))
        return (
            pose.size if pose else 0,
            len(columns.each("angle")),
            vectors,
            len(self.scalars),
            spelt,
            self.lag,
        )

    @property
    def step_size(self) -> int:
        return (self.pose_group.step_size if self.pose_group else 0) + sum(self.sizes[1:4])

    @functools.cached_property
    def group(self) -> groups.LatentGroup:
        _, angles, vectors, scalars, *carried = self.sizes
        factors = [self.pose_group] if self.pose_group else []
        factors += [groups.Circle()] * angles
        factors += [groups.Euclidean(vectors + scalars)] if vectors + scalars else []
        factors += [Unseen(sum(carried))] if sum(carried) else []
        return groups.Product(*factors) if factors[1:] else factors[0]

    @property
    def parts(self) -> list[Part]:
        """Whatever has an error of its own, in the order of the latent."""
        columns = self.columns
        body = [part for part in (columns.position, columns.orientation) if part]
        scalars = [Part("line", (column,)) for column in self.scalars]
        return [*body, *columns.each("angle"), *columns.each("vector"), *scalars]

    def split(self, z: jax.Array) -> State:
        return State(*jnp.split(z, np.cumsum(self.sizes)[:-1], axis=-1))

    def read(self, obs: jax.Array, units: Units) -> State:
        """From vectors (B, D). The lag is 0."""
        columns, turn = self.columns, self.columns.orientation
        scaled, none = obs / units.scale, obs[:, :0]
        pose = [self._padded(part.of(scaled)) for part in columns.each("position")]
        vectors = [self._padded(part.of(scaled)) for part in columns.each("vector")]
        if turn:
            matrix = spellings.rotation(turn, obs)
            is_planar = columns.dimensions == 2
            pose.append(spellings.angle(turn, obs)[:, None] if is_planar else matrix.reshape(-1, 9))
            vectors = [_times(matrix.mT, vector) for vector in vectors]
        angles = [spellings.angle(part, obs)[:, None] for part in columns.each("angle")]
        spelt = [part.of(obs) for part in columns.each("quaternion", "euler")]
        scalars = ((obs - units.centre) / units.scale)[:, np.array(self.scalars, int)]
        pose_, angles_, vectors_, spelt_ = (
            jnp.hstack([none, *x]) for x in (pose, angles, vectors, spelt)
        )
        return State(pose_, angles_, vectors_, scalars, spelt_, jnp.zeros((len(obs), self.lag)))

    def write(self, state: State, units: Units) -> jax.Array:
        """Vectors (B, D) as the log has them."""
        columns, values = self.columns, dict[int, jax.Array]()

        def put(at: Any, x: jax.Array) -> None:
            values.update((column, x[:, n]) for n, column in enumerate(at))

        def put_angle(part: Part, radians: jax.Array) -> None:
            own = radians[:, None] / part.unit
            put(part.columns, jnp.hstack([jnp.cos(own), jnp.sin(own)]) if part.columns[1:] else own)

        at = np.array(self.scalars, int)
        put(self.scalars, state.scalars * units.scale[at] + units.centre[at])
        for part, radians in zip(columns.each("angle"), state.angles.T, strict=True):
            put_angle(part, radians)
        for part in columns.each("position"):
            put(part.columns, state.pose * units.scale[part.columns[0]])
        for part, vector in zip(columns.each("vector"), self._each_vector(state), strict=True):
            put(
                part.columns,
                _times(self.rotation(state.pose), vector) * units.scale[part.columns[0]],
            )
        for part in columns.each("heading"):
            put_angle(part, state.pose[:, -1])
        for part in columns.each("quaternion", "euler", "matrix"):
            put(part.columns, state.pose[:, -9:] if part.role == "matrix" else self._spelt(state))
        values |= {part.columns[0]: values[part.columns[1]] for part in columns.each("copy")}
        obs = jnp.stack([values[column] for column in range(columns.width)], axis=1)
        period = jnp.where(units.period > 0, units.period, 1)
        return jnp.where(units.period > 0, (obs - units.least) % period + units.least, obs)

    def rotation(self, pose: jax.Array) -> jax.Array:
        """(B, K, K) from the body's frame to the world's."""
        if self.columns.dimensions == 3:
            return pose[:, -9:].reshape(-1, 3, 3)
        return spellings.rotation(Part("heading", (-1,)), pose)

    def move(self, state: State, step: jax.Array) -> State:
        """After steps (B, step_size). A vector changes in the frame that the body had before."""
        sizes = self.step_size - sum(self.sizes[1:4]), *self.sizes[1:3]
        of_pose, turns, pushes, rest = jnp.split(step, np.cumsum(sizes), axis=1)
        state = state._replace(angles=state.angles + turns, scalars=state.scalars + rest)
        if (group := self.pose_group) is None:
            return state
        change = group.exp(of_pose)
        pose = group.compose(state.pose, change)
        if self.columns.dimensions == 2:
            pose = jnp.hstack([pose[:, :-1], state.pose[:, -1:] + of_pose[:, -1:]])
        back, pushed = self.rotation(change).mT, state._replace(vectors=state.vectors + pushes)
        vectors = [_times(back, vector) for vector in self._each_vector(pushed)]
        state = state._replace(pose=pose, vectors=jnp.hstack([pushes[:, :0], *vectors]))
        return state._replace(spelt=self._spelt(state)) if state.spelt.size else state

    def step(self, before: State, after: State) -> jax.Array:
        """The inverse of `move`."""
        parts = [wrap(after.angles - before.angles), after.scalars - before.scalars]
        if group := self.pose_group:
            change = group.compose(group.inverse(before.pose), after.pose)
            pairs = zip(self._each_vector(before), self._each_vector(after), strict=True)
            pushes = [_times(self.rotation(change), new) - old for old, new in pairs]
            parts = [group.log(change), parts[0], *pushes, parts[1]]
        return jnp.hstack(parts)

    def errors(self, a: State, b: State) -> jax.Array:
        """(B, parts) squared distances."""
        squares = [jnp.square(wrap(a.angles - b.angles))]
        apart = a._replace(vectors=a.vectors - b.vectors)
        wholes = self._each_vector(apart)
        if group := self.pose_group:
            difference, at = group.difference(a.pose, b.pose), self.columns.dimensions
            body = (
                [difference[:, :at], difference[:, at:]] if self.columns.position else [difference]
            )
            squares = [*map(_squared, body), *squares]
        return jnp.hstack([*squares, *map(_squared, wholes), jnp.square(a.scalars - b.scalars)])

    def views(self, state: State, units: Units) -> dict[str, jax.Array]:
        """What the dynamics may or may not depend on, (B, ...) each, by name."""
        columns, views = self.columns, {}
        for axis, column in enumerate(columns.position.columns if columns.position else ()):
            views[str(column)] = (
                state.pose[:, axis, None] - units.centre[column] / units.scale[column]
            )
        if columns.dimensions == 2:
            views["heading"] = groups.Circle().features(state.pose[:, -1:])
        elif columns.dimensions:  # each of the world's axes, as the body sees it
            views |= {name: self.rotation(state.pose)[:, n] for n, name in enumerate(AXES)}
        for n, part in enumerate(columns.each("angle")):
            views[str(part.columns[0])] = groups.Circle().features(state.angles[:, n, None])
        lines = enumerate(columns.each("line"))
        return views | {str(part.columns[0]): state.scalars[:, n, None] for n, part in lines}

    @property
    def body_views(self) -> list[str]:
        place = self.columns.position.columns if self.columns.position else ()
        return [*map(str, place), *{0: (), 2: ("heading",), 3: AXES}[self.columns.dimensions]]

    @property
    def view_names(self) -> list[str]:
        joints = [*self.columns.each("angle"), *self.columns.each("line")]
        return self.body_views + [str(part.columns[0]) for part in joints]

    def _padded(self, x: jax.Array) -> jax.Array:
        return jnp.pad(x, ((0, 0), (0, self.columns.dimensions - x.shape[1])))

    def _each_vector(self, state: State) -> list[jax.Array]:
        count = len(self.columns.each("vector"))
        return jnp.split(state.vectors, count, axis=1) if count else []

    def _spelt(self, state: State) -> jax.Array:
        """Of the ways to spell its rotation, the nearest to the last."""
        (part,) = self.columns.each("quaternion", "euler")
        if part.role == "euler":
            angles = spellings.euler_angles(self.rotation(state.pose)) / part.unit
            return state.spelt + wrap(angles - state.spelt, math.tau / abs(part.unit))
        own = quaternion(state.pose[:, -9:]) * jnp.array([part.unit, 1, 1, 1])
        return jnp.where(jnp.sum(own * state.spelt, axis=1, keepdims=True) < 0, -own, own)


def _times(matrix: jax.Array, vector: jax.Array) -> jax.Array:
    # No matrix product, whose operands an accelerator would round.
    return sum(matrix[:, :, n] * vector[:, n, None] for n in range(vector.shape[1]))  # type: ignore[return-value]


def _squared(x: jax.Array) -> jax.Array:
    return jnp.sum(jnp.square(x), axis=1, keepdims=True)
