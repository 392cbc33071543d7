"""The pose graph: states, joined by transitions and by pairs of frames that look alike."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
import scipy.spatial

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.pca import principal_axes
from gwm_jax.mapping import features, least_squares
from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.linear.circles import action_gain
from gwm_jax.mapping.scans.survey import ScanSurvey
from gwm_jax.threads import in_threads

_SIDE = 16  # the cells that pictures are pooled to
_COMPONENTS = 24  # principal ones, in which frames are compared
_SAMPLE = 4000  # frames that fix them
_NEIGHBOURS = 2  # loop-closure candidates of a frame
_APPROXIMATE = 1.0  # a neighbour may be this much farther than the nearest
_APART = 20  # a loop closure comes from another run of so many steps
_EVENT = 0.25  # an action that changes a smaller share of states is no motion
_SLIPS = 0.01  # the share of repeated tries that differ, from which moves slip
_LEAD = 2  # the tries by which an outcome must then lead
_USUAL = 0.95  # a quantile of the moves' lengths
_JUMP = 8.0  # a jump is so many times that
_BETWEEN_RUNS = 1000  # steps of `time`
_PATCHES = 1000
_PAIR_LENGTH = 30  # in steps, so that a path takes few closures


@dataclasses.dataclass(frozen=True, eq=False)
class PoseGraph:
    """S states and E edges. An edge is a transition, or a loop closure with no action.

    The pairs come last, the most alike first.
    """

    frame: (
        np.ndarray
    )  # (S,) each state's row of the table, in order. It may recur, unless on a lattice.
    features: np.ndarray  # (S, D)
    source: np.ndarray  # (E,)
    target: np.ndarray  # (E,)
    action: np.ndarray  # (E, A) one-hot, or amounts with a root mean square of 1
    row: np.ndarray  # (E,) of the table, or −1 for a pair
    is_pair: np.ndarray  # (E,)
    is_event: np.ndarray  # (E,) its action seldom does anything, so it is taken to keep the pose
    is_discrete: bool
    is_lattice: bool  # states recur exactly, so no pairs are needed
    action_unit: np.ndarray  # (A,) the amount that stands as 1
    is_picture: bool = False  # all its features are in one unit
    survey: ScanSurvey | None = None  # if they are range scans

    @property
    def size(self) -> int:
        return len(self.frame)

    @property
    def is_move(self) -> np.ndarray:
        return ~self.is_pair & ~self.is_event

    @functools.cached_property
    def patch(self) -> np.ndarray:
        """(S,) the nearest of some random states, along the edges. Exact repeats are neighbours."""
        is_far = self.is_pair & (self.change(self.frame) != 0)
        lengths = dataclasses.replace(self, is_pair=is_far).lengths()
        seeds = np.random.default_rng(0).permutation(self.size)[:_PATCHES]
        found = scipy.sparse.csgraph.dijkstra(lengths, False, seeds, True, min_only=True)
        return np.unique(found[2], return_inverse=True)[1]

    @functools.cached_property
    def principal(self) -> np.ndarray:
        """(S, K) the leading principal components of the features."""
        return principal(self.features, self.is_picture)

    @functools.cached_property
    def jumps(self) -> np.ndarray:
        """The moves that change the observation far more than usual."""
        moves, units = np.flatnonzero(~self.is_pair), 1 if self.is_picture else self.features.std(0)

        def lengths_of(own: np.ndarray) -> np.ndarray:
            change = self.features[self.target[own]].astype("f") - self.features[self.source[own]]
            return np.linalg.norm(change / np.maximum(units, 1e-30, dtype="f"), axis=1)

        blocks = np.array_split(moves, 1 + len(moves) // _SAMPLE)
        lengths = np.concatenate(list(in_threads(lengths_of, blocks)))
        return moves[lengths > _JUMP * np.quantile(lengths, _USUAL)]

    @functools.cached_property
    def time(self) -> np.ndarray:
        """(S,) it counts the steps along each run, and leaps from one run to the next."""
        depth, run = (
            Forest.of(self, ~self.is_pair).depth.astype(int),
            self.components(~self.is_pair),
        )
        lengths = np.bincount(run) + _BETWEEN_RUNS
        return (np.cumsum(lengths) - lengths)[run] + depth

    @functools.cached_property
    def arrival(self) -> np.ndarray:
        """(S,) a move that leads to each state, or −1."""
        edge = np.full(self.size, -1)
        edge[self.target[self.is_move]] = np.flatnonzero(self.is_move)
        return edge

    @functools.cached_property
    def _standard(self) -> tuple[np.ndarray, np.ndarray]:
        sample = self.features[:: 1 + self.size // _SAMPLE].astype(float)
        unit = np.ones(1) if self.is_picture else sample.std(axis=0)
        return sample.mean(axis=0), np.where(unit > 0, unit, np.inf)

    def standardised(self, states: np.ndarray) -> np.ndarray:
        """(..., D) their features, centred. A vector's entries count alike, in any units."""
        return self.in_units(self.features[states])

    def in_units(self, values: np.ndarray) -> np.ndarray:
        return (values - self._standard[0]) / self._standard[1]

    def states_of(self, table: Dataset) -> np.ndarray:
        """(N,) the state at which each row of the table begins, or −1 if it has none."""
        state = np.searchsorted(self.frame, table.source).clip(max=self.size - 1)
        is_move, rows = ~self.is_pair, np.arange(len(table))
        # Where a frame recurs, a row that changes nothing is still where the last move ended.
        ended = np.full(len(table), -1)
        ended[self.row[is_move]] = self.target[is_move]
        last = ended[np.maximum.accumulate(rows * (ended >= 0))]
        state = np.where(self.frame[last] == table.source, last, state) % self.size
        state[self.row[is_move]] = self.source[is_move]
        return np.where(self.frame[state] == table.source, state, -1)

    def change(self, values: np.ndarray) -> np.ndarray:
        return values[self.target] - values[self.source]

    def lengths(self, is_kept: np.ndarray | slice = slice(None)) -> scipy.sparse.csr_array:
        """(S, S) the length of each edge, for paths."""
        ends = self.source[is_kept], self.target[is_kept]
        length = np.where(self.is_pair, _PAIR_LENGTH, 1.0)[is_kept]
        return scipy.sparse.csr_array((length, ends), (self.size, self.size))

    def components(self, is_kept: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(S,) a number for each connected part."""
        return scipy.sparse.csgraph.connected_components(self.lengths(is_kept), False)[1]

    def among(self, is_kept: np.ndarray) -> "PoseGraph":
        """The graph of these states (S,) alone."""
        if is_kept.all():
            return self
        number, edges = np.cumsum(is_kept) - 1, is_kept[self.source] & is_kept[self.target]
        return dataclasses.replace(
            self,
            frame=self.frame[is_kept],
            features=self.features[is_kept],
            source=number[self.source[edges]],
            target=number[self.target[edges]],
            action=self.action[edges],
            row=self.row[edges],
            is_pair=self.is_pair[edges],
            is_event=self.is_event[edges],
            survey=self.survey and self.survey.among(is_kept),
        )


class Forest(NamedTuple):
    """Shortest paths from some roots, along which steps are added up."""

    parent: np.ndarray  # (S,) itself at a root, and where no path leads
    edge: np.ndarray  # (S,) from the parent
    sign: np.ndarray  # (S,) 1 along that edge, −1 against it, 0 for none
    depth: np.ndarray  # (S,) the path's length, or infinity

    @classmethod
    def of(
        cls, graph: PoseGraph, is_kept: np.ndarray | slice = slice(None), root: int | None = None
    ) -> "Forest":
        """Over these edges, from `root` or else from a first state of each connected part."""
        roots: np.ndarray | int | None = root
        if root is None:
            order = np.argsort(
                np.bincount(graph.target[is_kept], minlength=graph.size), stable=True
            )
            roots = order[np.unique(graph.components(is_kept)[order], return_index=True)[1]]
        depth, parent, _ = scipy.sparse.csgraph.dijkstra(
            graph.lengths(is_kept), False, roots, True, min_only=True
        )
        edge, sign = np.zeros((2, graph.size), int)
        edges = np.arange(len(graph.source))[is_kept][::-1]  # so a transition wins over a pair
        for way, near, far in ((-1, graph.target, graph.source), (1, graph.source, graph.target)):
            own = edges[parent[far[edges]] == near[edges]]
            edge[far[own]], sign[far[own]] = own, way
        return cls(np.where(sign != 0, parent, np.arange(graph.size)), edge, sign, depth)

    def integrate(self, steps: np.ndarray, doublings: int = 32) -> tuple[np.ndarray, np.ndarray]:
        """Sums (S, K) of `steps` (E, K) over each path's last 2^`doublings` edges, and starts."""
        total, start = steps[self.edge] * self.sign[:, None], self.parent
        for _ in range(doublings):
            if (start[start] == start).all():
                break
            total, start = total + total[start], start[start]
        return total, start

    def reckon(self, algebra: Algebra, moves: np.ndarray) -> np.ndarray:
        """Poses (S, size) by dead reckoning: the products of `moves` (E, size) along each path."""
        total, start = algebra.identity(len(self.edge)), self.parent
        total[self.sign > 0] = moves[self.edge[self.sign > 0]]
        total[self.sign < 0] = algebra.inverse(moves[self.edge[self.sign < 0]])
        while (start[start] != start).any():
            total, start = algebra.compose(total[start], total), start[start]
        return total


def of_moves(table: Dataset, rows: np.ndarray, is_lattice: bool = False) -> PoseGraph:
    """The graph of these rows alone, with no pairs. A step that changes nothing is no edge."""
    actions, moving = table.actions, rows[table.source[rows] != table.target[rows]]
    is_event = np.zeros(actions.width, bool)
    if is_lattice:
        moving = np.intersect1d(moving, _likeliest(table, rows))
        tried = np.bincount(table.action[table.distinct(rows)], minlength=actions.width)
        is_event = np.bincount(table.action[moving], minlength=actions.width) < _EVENT * tried
    action = actions.amounts(table.action[moving])
    gain = np.ones(actions.width)
    if actions.is_discrete:
        action, is_event = np.eye(actions.width)[action] * ~is_event, is_event[action]
    else:
        gain = action_gain(actions.amounts(table.action[rows]))
        action, is_event = action * gain, np.zeros(len(moving), bool)
    visits = np.array([table.source[moving], table.target[moving]], np.int64) * (2 * len(table))
    has_choice = actions.is_discrete and actions.width > 1
    if not (is_lattice or (has_choice and table.subset(rows).revisits_states())):
        visits += _visit_numbers(table, moving)
    visits, ends = np.unique(visits, return_inverse=True)
    frame = visits // (2 * len(table))
    no_pairs = np.zeros(len(moving), bool)
    edges = ends[0], ends[1], action, moving, no_pairs, is_event
    unit, is_picture = 1 / np.where(gain > 0, gain, 1), len(table.frames.shape) > 2
    return PoseGraph(
        frame, flat(table, frame), *edges, actions.is_discrete, is_lattice, unit, is_picture
    )


def flat(table: Dataset, frames: np.ndarray) -> np.ndarray:
    """(S, D) the features of these rows of the table's frames."""
    return features.coarse(table.frames[frames], _SIDE)


def _visit_numbers(table: Dataset, moving: np.ndarray) -> np.ndarray:
    """(2, N) what tells apart the ends of these rows that have one frame, and are not one step.

    Spike counts or a blank wall can recur by chance. A frame that is seen only once joins its two
    moves even if the rows are shuffled.
    """
    source, target = table.source[moving], table.target[moving]
    counts = (np.bincount(ends, minlength=table.frames.shape[0]) for ends in (source, target))
    recurs = np.maximum(*counts) > 1
    begins = np.append(True, source[1:] != target[:-1])
    before = np.arange(len(moving)) + np.cumsum(begins) - 1
    return np.array([before * recurs[source], (before + 1) * recurs[target]])


def without_jumps(graph: PoseGraph) -> PoseGraph | None:
    """Less its `jumps`. None if there are none."""
    if graph.is_lattice or not len(jumps := graph.jumps):
        return None
    edges = ("source", "target", "action", "row", "is_pair", "is_event")
    return dataclasses.replace(graph, **{n: np.delete(getattr(graph, n), jumps, 0) for n in edges})


def _likeliest(table: Dataset, rows: np.ndarray) -> np.ndarray:
    """A row for each state-action pair, with its commonest outcome. The others slipped.

    Where moves do slip, an outcome counts only if it is clearly ahead.
    """
    moves = np.column_stack([table.source[rows], table.action[rows], table.target[rows]])
    moves, first, count = np.unique(moves, axis=0, return_index=True, return_counts=True)
    order = np.argsort(-count, stable=True)
    _, best, pair = np.unique(moves[order, :2], axis=0, return_index=True, return_inverse=True)
    won, tried = count[order][best], np.bincount(pair, count[order])
    slips = np.sum(tried - won) > _SLIPS * np.sum(tried - 1)
    return rows[first[order][best][(2 * won - tried >= _LEAD) | (not slips)]]


def segments(graph: PoseGraph, length: int) -> np.ndarray:
    """(S,) a number for each run of so many transitions."""
    if graph.is_lattice:
        return np.arange(graph.size)
    depth = Forest.of(graph, ~graph.is_pair).depth.astype(np.int64)
    run = graph.components(~graph.is_pair).astype(np.int64)
    return np.unique(run * graph.size + depth // length, return_inverse=True)[1]


def principal(flat: np.ndarray, is_picture: bool) -> np.ndarray:
    """(S, K) the leading principal components. A vector's entries count alike, in any units."""
    if is_picture:  # which is large, and needs no double precision
        x = flat.astype(np.float32, copy=False) - flat.mean(axis=0, dtype=np.float32)
    else:
        x = (flat - flat.mean(axis=0, dtype=float)).astype(np.float32)
        x /= np.maximum(x.std(axis=0), 1e-30)
    return x @ principal_axes(x[:: 1 + len(x) // _SAMPLE], _COMPONENTS)[0]


def loop_candidates(graph: PoseGraph, x: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Neighbours among points (S, K), from different segments: the closer `share`, in order."""
    segment = segments(graph, _APART)
    is_first = np.random.default_rng(0).random(segment.max() + 1)[segment] < 0.5
    found = []
    for own, other in (map(np.flatnonzero, (half, ~half)) for half in (is_first, ~is_first)):
        if len(other) >= _NEIGHBOURS and len(own):
            tree = scipy.spatial.KDTree(x[other])
            distance, nearest = tree.query(x[own], _NEIGHBOURS, _APPROXIMATE, workers=-1)
            found.append((np.repeat(own, _NEIGHBOURS), other[nearest.ravel()], distance.ravel()))
    if not found:
        return segment[:0], segment[:0]
    i, j, distance = map(np.concatenate, zip(*found, strict=True))
    pairs = np.sort([i, j], axis=0)[:, np.argsort(distance, stable=True)[: round(share * len(i))]]
    return tuple(pairs[:, np.sort(np.unique(pairs, axis=1, return_index=True)[1])])


def merged(size: int, i: np.ndarray, j: np.ndarray) -> np.ndarray:
    """(size,) the first of all the states that these pairs join to each."""
    pairs = scipy.sparse.csr_array((np.ones(len(i)), (i, j)), (size, size))
    part = scipy.sparse.csgraph.connected_components(pairs, False)[1]
    return np.unique(part, return_index=True)[1][part]


def integrate(graph: PoseGraph, steps: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Values (S, K) that each edge changes by its step (E, K), as nearly as can be.

    They are real or complex as the steps are.
    """
    ends, patch = (graph.source, graph.target), None if graph.is_lattice else graph.patch
    one, wanted = np.ones((len(steps), 1, 1)), np.ascontiguousarray(steps).view(float)[:, None]
    values = least_squares.solve(
        graph.size, ends, (-one, one), one[..., :0], wanted, weights, patch
    )[0]
    return np.ascontiguousarray(values[:, 0]).view(steps.dtype)


def with_pairs(graph: PoseGraph, i: np.ndarray, j: np.ndarray) -> PoseGraph:
    """With these pairs in place of any that it had."""
    own, more = ~graph.is_pair, (0, len(i))
    paired = dataclasses.replace(
        graph,
        source=np.append(graph.source[own], i),
        target=np.append(graph.target[own], j),
        action=np.pad(graph.action[own], (more, (0, 0))),
        row=np.pad(graph.row[own], more, constant_values=-1),
        is_pair=np.pad(graph.is_pair[own], more, constant_values=True),
        is_event=np.pad(graph.is_event[own], more),
    )
    # The states are the same, so what is known of them need not be worked out again.
    vars(paired).update({n: x for n, x in vars(graph).items() if n in ("principal", "time")})
    return paired
