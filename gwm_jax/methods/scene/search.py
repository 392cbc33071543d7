"""Shortest paths in one scene, and through the scenes that the body can make of it."""

import itertools
import math
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np

from gwm_jax.control.goals import Target
from gwm_jax.methods.scene.network import Effect
from gwm_jax.methods.scene.space import Scene, Scenes
from gwm_jax.models.world_model import WorldModel

DISCOUNT = 0.98  # a pose's value is this to the power of its cost to go
MAX_SCENES = 32
_HEADINGS = 16  # where the body turns freely
_HINDERED = 2.0  # the cost of a move that is stopped altogether, in steps
_SETTLED = 1e-3  # the relative gain in every value at which the sweeps end
_MOST_SWEEPS = 4096


class Aim(NamedTuple):
    """Poses, or else any move that is rewarded."""

    poses: Target
    is_reward: jax.Array


class Leg(NamedTuple):
    """The way to the goal, or to the next change of the scene."""

    values: jax.Array  # (N,) of the poses of the `Grid`
    change: jax.Array  # () the move that makes it, as action × N + pose; or −1
    beyond: jax.Array  # () the value after that


class Moves(NamedTuple):
    """A actions from N poses."""

    corners: jax.Array  # (A, N, C) the poses of the grid round where each leads
    weights: jax.Array  # (A, N, C)
    discount: jax.Array  # (A, N) for its cost
    goes_on: jax.Array  # (A, N) the episode does, in the same scene
    wins: jax.Array  # (A, N) it is rewarded
    rewrites: jax.Array  # (A, N) it changes the scene, and the episode goes on
    tiles: jax.Array  # (A, N, P) the kinds afterwards
    gained: jax.Array  # (A, N) the change in the scene's `_signature`


@flax.struct.dataclass
class Grid:
    """The poses on which values are kept: each cell at each of a few headings."""

    model: WorldModel
    actions: jax.Array  # canonical
    shape: tuple[int, ...] = flax.struct.field(pytree_node=False)  # the scene's height and width

    @property
    def space(self) -> Scenes:
        return self.model.group

    @property
    def counts(self) -> tuple[int, ...]:
        """Along each of a pose's coordinates."""
        headings = 4 if self.space.is_tiled else _HEADINGS
        return (*self.shape[::-1], headings)[: self.space.poses.size]

    @property
    def spacing(self) -> np.ndarray:
        return np.where(self.space.is_angular, math.tau / self.counts[-1], 1).astype(np.float32)

    @property
    def poses(self) -> jax.Array:
        return np.indices(self.counts, np.float32).reshape(len(self.counts), -1).T * self.spacing

    def interpolation(self, pose: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The poses (..., C) round these, and their weights, which are 0 outside the frame."""
        at = pose[..., None, :] / self.spacing
        if self.space.is_tiled:
            corners = at = jnp.round(at)
        else:
            corners = jnp.floor(at) + np.array([*itertools.product((0, 1), repeat=at.shape[-1])])
        weights = jnp.prod(1 - jnp.abs(corners - at), axis=-1)
        index = jnp.where(np.array(self.space.is_angular), corners % self.counts[-1], corners)
        is_inside = jnp.all((index >= 0) & (index < np.array(self.counts)), axis=-1)
        flat = jnp.ravel_multi_index(jnp.unstack(index.astype(int), axis=-1), self.counts, "clip")
        return flat, weights * is_inside

    def moves(self, poses: jax.Array, cells: jax.Array) -> Moves:
        space, heads = self.space, self.model.network.heads
        effect: Effect = self.model.call("effects", poses, cells, self.actions)
        corners, weights = self.interpolation(space.poses.move(poses, effect.step))
        longest = jnp.linalg.norm(effect.free, axis=-1).max()
        cost = 1 + _HINDERED * jnp.linalg.norm(effect.step - effect.free, axis=-1) / longest
        cost = jnp.ones_like(cost) if space.is_tiled else cost
        ends = (effect.ending > 0) & ("termination" in heads)
        rewrites, tiles, gained = jnp.zeros_like(ends), ends[..., None], jnp.zeros(ends.shape, int)
        if self.model.network.rule.rewrites:
            view = jax.vmap(space.view, (0, None))(poses, cells)
            before, is_inside = view[..., :-1].argmax(axis=-1), view[..., -1] > 0
            tiles = jnp.where(is_inside, effect.tiles.argmax(axis=-1), before)
            rewrites = (tiles != before).any(axis=-1)
            gained = _signature(tiles) - _signature(before)
        wins, goes_on = effect.success > 0, ~ends & ~rewrites
        return Moves(
            corners, weights, DISCOUNT**cost, goes_on, wins, rewrites & ~ends, tiles, gained
        )

    def is_goal(self, aim: Aim) -> jax.Array:
        """(N,) true at the pose nearest to each of the goal's."""
        apart = aim.poses.distances(self.space.poses.distance, self.poses)
        return (apart <= apart.min(axis=1, keepdims=True) + 1e-3).any(axis=0) & ~aim.is_reward

    def action_values(self, moves: Moves, aim: Aim, is_goal: jax.Array, leg: Leg) -> jax.Array:
        """(A, N) of `moves`, but for the leg's own change."""
        after = jnp.where(moves.goes_on, _mean(leg.values, moves), _mean(is_goal, moves))
        return moves.discount * jnp.where(moves.wins & aim.is_reward, 1, after)

    def choices(self, z: Scene, aim: Aim, leg: Leg) -> jax.Array:
        """(A,) the value of each action from the very pose."""
        values = self.action_values(self.moves(z.pose[None], z.cells), aim, self.is_goal(aim), leg)
        move = jnp.arange(len(values)) * len(self.poses) + self.interpolation(z.pose)[0][0]
        return jnp.where(move == leg.change, DISCOUNT * leg.beyond, values[:, 0])

    def plan(self, z: Scene, aim: Aim) -> Leg:
        """Value iteration, up to the first change of the scene on the best way."""
        moves, is_goal = self.moves(self.poses, z.cells), self.is_goal(aim)
        leg = Leg(is_goal.astype(jnp.float32), jnp.array(-1), jnp.zeros(()))
        if self.model.network.rule.rewrites:
            leg = Leg(leg.values, *self._first_change(z, aim, is_goal))
        is_change = jnp.arange(moves.wins.size).reshape(moves.wins.shape) == leg.change
        least = jnp.maximum(is_goal, jnp.max(is_change * moves.discount, axis=0) * leg.beyond)

        def sweep(state: Any) -> Any:
            values, _, count = state
            each = self.action_values(moves, aim, is_goal, leg._replace(values=values))
            new = jnp.maximum(each.max(axis=0), least)
            return new, jnp.any(new > values * (1 + _SETTLED)), count + 1

        first = least, jnp.array(True), jnp.array(0)
        values = jax.lax.while_loop(lambda s: s[1] & (s[2] < _MOST_SWEEPS), sweep, first)[0]
        return leg._replace(values=values)

    def _first_change(self, z: Scene, aim: Aim, is_goal: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Dijkstra's search over scenes, by the moves that rewrite them.

        Scenes with as many tiles of each kind count as one, and the quickest to reach stands for
        them all. So a key is not put down in every place.
        """
        count = len(self.poses)

        def opened(search: _Search, z: Scene, steps: jax.Array, path: _Path) -> _Search:
            moves, at = self.moves(self.poses, z.cells), search.count
            before = self._steps_from(z.pose, moves) + steps
            arrives = (moves.wins & aim.is_reward) | (_mean(is_goal, moves) > 0)
            total = jnp.min(jnp.where(arrives, before + 1, jnp.inf))
            total = jnp.minimum(total, jnp.min(jnp.where(is_goal, before, jnp.inf)))
            own = _signature(z.cells.argmax(axis=-1).ravel())
            entry = _Entry(
                z.cells,
                path,
                jnp.where(moves.rewrites, before + 1, jnp.inf).ravel(),
                (own + moves.gained).ravel(),
            )
            entries = jax.tree.map(lambda all_, x: all_.at[at].set(x), search.entries, entry)
            closed = search.closed.at[at].set(own)
            is_known = (entries.signatures[..., None] == closed).any(axis=-1)
            entries = entries._replace(steps=jnp.where(is_known, jnp.inf, entries.steps))
            best = jax.tree.map(
                lambda new, old: jnp.where(total < search.total, new, old), path, search.best
            )
            return _Search(entries, closed, at + 1, jnp.minimum(total, search.total), best)

        def advance(search: _Search) -> _Search:
            scene, move = jnp.divmod(search.entries.steps.argmin(), len(self.actions) * count)
            parent = jax.tree.map(lambda x: x[scene], search.entries)
            start = Scene(jnp.asarray(self.poses)[move % count][None], parent.cells[None])
            later = self.model.call("predict", start, self.actions[move // count][None])
            steps, is_first = parent.steps[move], scene == 0
            path = jax.tree.map(
                lambda own, earlier: jnp.where(is_first, own, earlier),
                _Path(move, steps),
                parent.path,
            )
            return opened(search, jax.tree.map(lambda x: x[0], later), steps, path)

        def goes_on(search: _Search) -> jax.Array:
            return (search.count < MAX_SCENES) & (search.entries.steps.min() < search.total)

        none, moves = _Path(jnp.array(-1), jnp.zeros(())), len(self.actions) * count
        blank = _Entry(z.cells, none, jnp.full(moves, jnp.inf), jnp.zeros(moves, int))
        entries = jax.tree.map(lambda x: jnp.broadcast_to(x, (MAX_SCENES, *x.shape)), blank)
        empty = _Search(entries, jnp.zeros(MAX_SCENES, int), jnp.array(0), jnp.array(jnp.inf), none)
        found = jax.lax.while_loop(goes_on, advance, opened(empty, z, jnp.zeros(()), none))
        return found.best.change, DISCOUNT ** (found.total - found.best.steps)

    def _steps_from(self, pose: jax.Array, moves: Moves) -> jax.Array:
        """(N,) the fewest, among tiles and with no change of the scene."""
        target, is_open = moves.corners[..., 0], moves.goes_on & (moves.weights[..., 0] > 0)

        def relax(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            steps = state[0].at[target].min(jnp.where(is_open, state[0] + 1, jnp.inf))
            return steps, jnp.any(steps < state[0])

        first = jnp.full(len(self.poses), jnp.inf).at[self.interpolation(pose)[0]].set(0)
        return jax.lax.while_loop(lambda state: state[1], relax, (first, jnp.array(True)))[0]


class _Path(NamedTuple):
    """How the way to a scene begins."""

    change: jax.Array  # as in `Leg`
    steps: jax.Array  # up to that change, itself included


class _Entry(NamedTuple):
    """A scene that has been opened, and where each move from it leads."""

    cells: jax.Array
    path: _Path
    steps: jax.Array  # (A × N,) from the start; infinite unless it makes a new scene
    signatures: jax.Array  # (A × N,)


class _Search(NamedTuple):
    entries: _Entry  # (MAX_SCENES, ...)
    closed: jax.Array  # their own signatures
    count: jax.Array  # type: ignore[assignment]
    total: jax.Array  # the fewest steps to the goal so far
    best: _Path


def _mean(values: jax.Array, moves: Moves) -> jax.Array:
    return jnp.sum(values[moves.corners] * moves.weights, axis=-1)


def _signature(kinds: jax.Array) -> jax.Array:
    """A hash of how many tiles (..., P) there are of each kind."""
    salts = np.random.default_rng(0).integers(1, 2**31, 256, np.int32)
    return jnp.asarray(salts)[kinds].sum(axis=-1)
