"""The pose graph: states, joined by transitions and by pairs of frames that look alike."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
import scipy.spatial

from gwm_jax.data.dataset import Dataset
from gwm_jax.layout import features
from gwm_jax.layout.linear.circles import action_gain

MAX_TRANSITIONS = 50_000
_SIDE = 16  # the cells that pictures are pooled to
_COMPONENTS = 24  # principal ones, in which frames are compared
_SAMPLE = 4000  # frames that fix them
_NEIGHBOURS, _KEPT = 2, 0.9  # look-alikes of a frame; the closer share of all pairs
_APPROXIMATE = 1.0  # a neighbour may be this much farther than the nearest
_APART = 20  # a look-alike comes from another run of so many steps
_EVENT = 0.25  # an action that changes a smaller share of states is no motion
_SLIPS, _LEAD = 0.01, 2  # a share of repeated tries; the tries by which an outcome must then lead
_USUAL, _JUMP = 0.95, 8.0  # a quantile of the moves' lengths; a jump is so many times that
_PATCHES = 1000
_PAIR_LENGTH = 30  # in steps, so that a path takes few look-alikes


@dataclasses.dataclass(frozen=True, eq=False)
class PoseGraph:
    """S states and E edges. An edge is a transition, or a look-alike pair with no action.

    The pairs come last, the most alike first.
    """

    frame: np.ndarray  # (S,) each state's row of the table
    features: np.ndarray  # (S, D)
    source: np.ndarray  # (E,)
    target: np.ndarray  # (E,)
    action: np.ndarray  # (E, A) one-hot, or amounts with a root mean square of 1
    is_pair: np.ndarray  # (E,)
    is_event: np.ndarray  # (E,) its action seldom does anything, so it is taken to keep the pose
    is_discrete: bool
    is_lattice: bool  # states recur exactly, so no pairs are needed

    @property
    def size(self) -> int:
        return len(self.frame)

    @property
    def is_move(self) -> np.ndarray:
        return ~self.is_pair & ~self.is_event

    @functools.cached_property
    def patch(self) -> np.ndarray:
        """(S,) the nearest of some random states, along the edges."""
        seeds = np.random.default_rng(0).permutation(self.size)[:_PATCHES]
        found = scipy.sparse.csgraph.dijkstra(self.lengths(), False, seeds, True, min_only=True)
        return np.unique(found[2], return_inverse=True)[1]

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
        number, edges = np.cumsum(is_kept) - 1, is_kept[self.source] & is_kept[self.target]
        return dataclasses.replace(
            self,
            frame=self.frame[is_kept],
            features=self.features[is_kept],
            source=number[self.source[edges]],
            target=number[self.target[edges]],
            action=self.action[edges],
            is_pair=self.is_pair[edges],
            is_event=self.is_event[edges],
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


def build(table: Dataset, rows: np.ndarray) -> PoseGraph:
    """The graph of these rows alone. A step that changes nothing is no edge."""
    actions, moving = table.actions, rows[table.source[rows] != table.target[rows]]
    is_lattice = actions.is_discrete and table.subset(rows).revisits_states()
    is_event = np.zeros(actions.width, bool)
    if is_lattice:
        moving = np.intersect1d(moving, _likeliest(table, rows))
        tried = np.bincount(table.action[table.distinct(rows)], minlength=actions.width)
        is_event = np.bincount(table.action[moving], minlength=actions.width) < _EVENT * tried
    moving = moving[:MAX_TRANSITIONS]
    action = actions.amounts(table.action[moving])
    if actions.is_discrete:
        action, is_event = np.eye(actions.width)[action] * ~is_event, is_event[action]
    else:
        action = action * action_gain(actions.amounts(table.action[rows]))
        is_event = np.zeros(len(moving), bool)
    frame, ends = np.unique([table.source[moving], table.target[moving]], return_inverse=True)
    flat, no_pairs = features.coarse(table.frames[frame], _SIDE), np.zeros(len(moving), bool)
    edges = ends[0], ends[1], action, no_pairs, is_event
    graph = PoseGraph(frame, flat, *edges, actions.is_discrete, is_lattice)
    if is_lattice:
        return graph
    x = principal(flat, is_picture=len(table.frames.shape) > 2)
    return with_pairs(graph, *look_alikes(graph, x, _KEPT))


def without_jumps(graph: PoseGraph, is_picture: bool) -> PoseGraph | None:
    """Less the moves that change the observation far more than usual. None if there are none."""
    if graph.is_lattice:
        return None
    moves, units = np.flatnonzero(~graph.is_pair), 1 if is_picture else graph.features.std(axis=0)
    change = graph.features[graph.target[moves]] - graph.features[graph.source[moves]].astype("f")
    lengths = np.linalg.norm(change / np.maximum(units, 1e-30), axis=1)
    if not len(jumps := moves[lengths > _JUMP * np.quantile(lengths, _USUAL)]):
        return None
    edges = ("source", "target", "action", "is_pair", "is_event")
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
    x = (flat - flat.mean(axis=0, dtype=float)).astype(np.float32)
    x /= 1 if is_picture else np.maximum(x.std(axis=0), 1e-30)
    sample = x[:: 1 + len(x) // _SAMPLE]
    axes = sample.T @ np.random.default_rng(0).normal(size=(len(sample), 2 * _COMPONENTS))
    axes = np.linalg.qr(sample.T @ (sample @ axes.astype(np.float32)))[0]
    return x @ (axes @ np.linalg.svd(sample @ axes, full_matrices=False)[2][:_COMPONENTS].T)


def look_alikes(graph: PoseGraph, x: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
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


def membership(number: np.ndarray, count: int) -> scipy.sparse.csr_array:
    """(N, count) one-hot rows."""
    layout = np.ones(len(number)), number, np.arange(len(number) + 1)
    return scipy.sparse.csr_array(layout, (len(number), count))


def with_pairs(graph: PoseGraph, i: np.ndarray, j: np.ndarray) -> PoseGraph:
    """With these pairs in place of any that it had."""
    own, more = ~graph.is_pair, (0, len(i))
    return dataclasses.replace(
        graph,
        source=np.append(graph.source[own], i),
        target=np.append(graph.target[own], j),
        action=np.pad(graph.action[own], (more, (0, 0))),
        is_pair=np.pad(graph.is_pair[own], more, constant_values=True),
        is_event=np.pad(graph.is_event[own], more),
    )
