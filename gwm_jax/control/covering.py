"""The decision process of a world whose states never recur: prototypes that cover the latents.

The group carries each recorded step from where it was made to a prototype nearby.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
from scipy.spatial import KDTree

from gwm_jax.control import mdp
from gwm_jax.control.mdp import MAX_PROTOTYPES, Mdp, StepMetric
from gwm_jax.data.dataset import Dataset
from gwm_jax.evaluation.geometry import spread
from gwm_jax.groups import LatentGroup
from gwm_jax.mapping.features import farthest_points
from gwm_jax.models.world_model import WorldModel

_CANDIDATES = 50_000  # for prototypes
_RECORDS = 6  # that make a move's outcomes
_CORNERS = 3  # prototypes that share one landing
_LONGEST_HOLD = 8
_FINEST = 1.0  # the spacing of prototypes, in steps
_COARSEST = 6.0
_STATES_EACH = 5  # the fewest for a prototype
_FLOOR = 1e-5  # the least variance of a feature's steps, over its own
_USUAL = 0.95  # a quantile of the steps' lengths
_JUMP = 4.0  # a jump is so many times that
_JUMPS_ALIKE = 3  # for a jump to be a teleport
_JUMPS_POOLED = 48  # that make one's outcomes
_REACH = 2.0  # spacings within which a record speaks for a point
_SURVEYED = 64  # cells from which detours are measured
_OPEN = 1.6  # the largest `detour` of an open space
_GUESS = 1.0  # the extra cost of a step that no record is near
_INSIDE = 0.7  # spacings from a prototype
_OUTSIDE = 2.0  # the extra cost of each one beyond


class _Steps(NamedTuple):
    """N recorded transitions."""

    start: np.ndarray  # (N, F) whitened
    end: np.ndarray
    step: np.ndarray  # (N, D) the element that takes the one to the other
    is_jump: np.ndarray


def build(
    model: WorldModel, data: Dataset, z: np.ndarray, actions: np.ndarray, kind: np.ndarray
) -> Mdp | None:
    """Over the places `z` (S, D + K) of the data's states, and canonical `actions` (A, ...).

    `kind` (N,) is the nearest of those to each recorded action.
    None if the latent is too large for the prototypes, or for the data, to cover.
    """
    group = model.group
    source, target = np.searchsorted(data.states(), [data.source, data.target])
    features = np.asarray(group.features(z[:, : group.size]), float)
    if not np.isfinite(features).all():
        return None
    change = features[target] - features[source]
    metric = StepMetric(group, jnp.asarray(whitening_of(features, change), jnp.float32))
    white, lengths = (
        np.asarray(metric.whitened(z)),
        np.linalg.norm(change @ metric.whitening, axis=1),
    )
    stride = np.quantile(lengths, _USUAL)
    candidates = spread(np.arange(len(z)), _CANDIDATES)
    most = min(MAX_PROTOTYPES, len(z) // _STATES_EACH)
    if most < _CORNERS or not stride:
        return None
    rows, spacing = farthest_points(white[candidates], most, _FINEST)
    if spacing > _COARSEST or len(rows) < _CORNERS:
        return None
    rows = _centred(white, candidates[rows])
    between = np.asarray(_between(group, z[source], z[target]))
    steps = _Steps(white[source], white[target], between, lengths > _JUMP * stride)
    cells = _Cells(metric, z[rows], spacing, steps)
    is_real = ~steps.is_jump | _recurs(steps, _REACH * max(spacing, stride))
    moves = [
        cells.move(model, action, _Steps(*(x[is_real & (kind == n)] for x in steps)))
        for n, action in enumerate(actions)
    ]
    outcomes, cost, travel, hold = zip(*moves, strict=True)
    is_final = mdp.final(cells.tree.query(steps.end)[1], _hazards(data), len(rows))
    has_traps = is_final.any() or np.any(is_real & steps.is_jump)
    return Mdp.of(
        metric,
        z[rows],
        list(outcomes),
        is_final,
        is_exact=False,
        is_open=not has_traps and cells.detour() < _OPEN,
        cost=np.array(cost) / np.median(np.array(cost).T / hold),  # so that a usual step costs 1
        travel=np.array(travel),
        spacing=spacing,
        stride=stride,
    )


def _hazards(data: Dataset) -> np.ndarray | None:
    """The endings that were not rewarded. The others ring a goal, and must not repel from it."""
    if data.terminal is None or data.reward is None:
        return data.terminal
    # Where every step costs the same, the end is the reward.
    is_best = (data.reward == data.reward.max()) & (data.reward < 0)
    return data.terminal & (data.reward <= np.median(data.reward)) & ~is_best


def whitening_of(features: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """(F, F) after which the steps, but for the longest, have unit variance in every direction."""
    lengths = np.linalg.norm(steps, axis=1)
    steps = steps[lengths <= _JUMP * np.quantile(lengths, _USUAL)]
    floor = np.diag(_FLOOR * features.var(axis=0) + 1e-12)
    sizes, axes = np.linalg.eigh(steps.T @ steps / len(steps) + floor)
    return axes / np.sqrt(sizes)


def _centred(white: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The states nearest to the cells' middles. Farthest points lie on edges, and in walls."""
    cell = KDTree(white[rows]).query(white)[1]
    sums = np.column_stack([np.bincount(cell, column, len(rows)) for column in white.T])
    return np.unique(KDTree(white).query(sums / np.bincount(cell)[:, None])[1])


def _recurs(steps: _Steps, reach: float) -> np.ndarray:
    """(N,) whether a jump is like several others, as a teleport is and an encoder's slip is not."""
    ends, recurs = np.hstack([steps.start, steps.end])[steps.is_jump], steps.is_jump.copy()
    recurs[steps.is_jump] = KDTree(ends).query(ends, [_JUMPS_ALIKE + 1])[0][:, 0] < reach
    return recurs


@functools.partial(jax.jit, static_argnums=0)
def _between(group: LatentGroup, a: jax.Array, b: jax.Array) -> jax.Array:
    size = group.size
    return jnp.hstack([group.compose(group.inverse(a[:, :size]), b[:, :size]), (b - a)[:, size:]])


@jax.jit
def _advanced(
    model: WorldModel, z: jax.Array, action: jax.Array, step: jax.Array, is_recorded: jax.Array
) -> jax.Array:
    size = model.group.size
    guess = model.call("predict", z[:, :size], jnp.repeat(action[None], len(z), axis=0))
    moved = jnp.hstack([model.group.compose(z[:, :size], step[:, :size]), (z + step)[:, size:]])
    return jnp.where(is_recorded[:, None], moved, z.at[:, :size].set(guess))


class _Cells:
    """The prototypes, and the moves between them."""

    def __init__(
        self, metric: StepMetric, points: np.ndarray, spacing: float, steps: _Steps
    ) -> None:
        self.points, self.spacing, self.size = points, spacing, len(points)
        self.whitened = lambda z: np.asarray(metric.whitened(z))
        self.tree = KDTree(self.whitened(points))
        start, end = (self.tree.query(x)[1] for x in (steps.start, steps.end))
        self.made = mdp.counted(start[~steps.is_jump], end[~steps.is_jump], self.size)
        made = self.made + self.made.T + scipy.sparse.eye_array(self.size)
        # Cells on the two sides of a wall are near, but no two recorded steps join them.
        self.are_joined = made @ made
        self.jump_starts = KDTree(steps.start[steps.is_jump])
        self.jump_ends = end[steps.is_jump]
        if len(self.jump_ends):
            # One cell stands for each exit. Split among many, it would be dropped as unlikely.
            exits = steps.end[steps.is_jump, : metric.group.feature_size]
            chosen = farthest_points(exits, len(exits), _JUMP * spacing)[0]
            self.jump_ends = self.jump_ends[chosen[KDTree(exits[chosen]).query(exits)[1]]]

    def detour(self) -> float:
        """Of recorded ways between far cells over straight lines, a rare ratio over the usual."""
        white, edges = self.tree.data, self.made.tocoo()
        edges.data = np.linalg.norm(white[edges.row] - white[edges.col], axis=1)
        starts = spread(np.arange(self.size), _SURVEYED)
        way = scipy.sparse.csgraph.dijkstra(edges.tocsr(), indices=starts)
        line = np.linalg.norm(white[starts, None] - white, axis=-1)
        is_far = (line > np.median(line) / 2) & np.isfinite(way)
        if not is_far.any():
            return np.inf
        usual, rare = np.quantile(way[is_far] / line[is_far], [0.5, 0.99])
        return float(rare / usual)

    def move(
        self, model: WorldModel, action: np.ndarray, steps: _Steps
    ) -> tuple[scipy.sparse.csr_array, np.ndarray, np.ndarray, int]:
        """One action's outcomes (P, P), cost (P,), travel (P,) and hold, from its own `steps`.

        A step shorter than the spacing is held for several. Each of a few walkers follows another
        of the nearest records, so that they spread as those do.
        """
        lengths = np.linalg.norm(steps.end - steps.start, axis=1)
        usual = np.median(lengths) if len(lengths) else self.spacing
        hold = int(np.clip(np.round(self.spacing / max(usual, 1e-6)), 1, _LONGEST_HOLD))
        origin, turn = np.divmod(np.arange(self.size * _RECORDS), _RECORDS)
        z, records = self.points[origin], KDTree(steps.start)
        here, cost = self.whitened(z), np.zeros(len(z))
        has_jumped, reach = np.zeros(len(z), bool), _REACH * self.spacing
        # The row that the tree gives where it finds no record.
        step, is_jump = np.vstack([steps.step, z[:1]]), np.append(steps.is_jump, False)
        for time in range(hold):
            apart, near = records.query(here, _RECORDS, distance_upper_bound=reach)
            found = np.sum(near < records.n, axis=1)
            row = near[np.arange(len(z)), (turn + time) % np.maximum(found, 1)]
            cost += ~has_jumped * (1 + _GUESS * np.minimum(apart / reach, 1).mean(axis=1) ** 2)
            has_jumped |= is_jump[row]
            # Steps between inferred speeds are far noisier than the motion that was fitted to them.
            is_recorded = (found > 0) & (not model.network.velocity_size)
            z = np.where(
                has_jumped[:, None], z, _advanced(model, z, action, step[row], is_recorded)
            )
            here, before = self.whitened(z), here
            if not time:
                travel = np.linalg.norm(here - before, axis=1).reshape(-1, _RECORDS).mean(axis=1)
        # Or the edge of the data would seem a wall to slide along for nothing.
        beyond = np.maximum(self.tree.query(here)[0] / self.spacing - _INSIDE, 0)
        cost += ~has_jumped * _OUTSIDE * hold * beyond
        outcomes = self._walked(origin[~has_jumped], here[~has_jumped])
        outcomes += self._jumped(origin[has_jumped], here[has_jumped])
        return outcomes, cost.reshape(-1, _RECORDS).mean(axis=1), travel, hold

    def _walked(self, origin: np.ndarray, landing: np.ndarray) -> scipy.sparse.csr_array:
        """Each landing is shared among the nearest prototypes on this side of any wall."""
        apart, corners = self.tree.query(landing, _CORNERS)
        origin = np.repeat(origin[:, None], _CORNERS, axis=1)
        is_joined = self.are_joined[origin.ravel(), corners.ravel()].reshape(origin.shape) > 0
        weights = 1 / (apart + 1e-3) ** 2
        weights /= weights.sum(axis=1, keepdims=True)
        return mdp.counted(origin, np.where(is_joined, corners, origin), self.size, weights)

    def _jumped(self, origin: np.ndarray, start: np.ndarray) -> scipy.sparse.csr_array:
        """A jump lands where those from nearby did. Many are pooled, or a lucky few would lure."""
        if not len(origin):
            return mdp.counted(origin, origin, self.size)
        apart, near = self.jump_starts.query(start, np.arange(_JUMPS_POOLED) + 1)
        weights = (apart <= apart[:, :1] + _JUMP * _REACH * self.spacing).astype(float)
        ends = np.append(self.jump_ends, 0)[near]
        return mdp.counted(origin[:, None], ends, self.size, weights / weights.sum(1)[:, None])
