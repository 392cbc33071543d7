"""A map in any group, from rough gains and closures.

Each piece of a run is rigid by dead reckoning. Closures vote on where it lies, and Gauss-Newton
then moves the pieces and the gains together.
"""

import numpy as np

from gwm_jax.groups import LatentGroup
from gwm_jax.mapping import consensus, least_squares, pose_graph, solver
from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.pose_graph import Forest, PoseGraph
from gwm_jax.mapping.solver import Edges, Gains

_PIECE = 50  # steps that dead reckoning is trusted for
_APART = 1.5  # steps, between closures
_VOTES = 48  # pairs for each piece, that are enough to place it roughly
_ROUNDS = 12
_WIDTH = 1.5  # of the robust kernel, in median errors. True closures have no long tail.
_STILL = 0.05  # the share of their error by which the pieces must move, for another round


def placed(graph: PoseGraph, group: LatentGroup, gains: np.ndarray, proposer: str) -> Candidate:
    """From `gains` (A, K) within about a third of the true ones."""
    algebra, piece = Algebra(group), pose_graph.segments(graph, _PIECE)
    count, steps = piece.max() + 1, graph.action @ gains
    is_inner = ~graph.is_pair & (piece[graph.source] == piece[graph.target])
    forest, outer = Forest.of(graph, is_inner), np.flatnonzero(~is_inner)
    stride = np.sqrt(np.mean(np.sum(steps[graph.is_move] ** 2, axis=1))) or 1
    whitening = np.broadcast_to(
        np.eye(group.step_size) / (_APART * stride), (len(steps), *2 * steps.shape[1:])
    )
    edges = Edges(graph.source, graph.target, algebra.exp(steps), whitening, ~graph.is_pair)
    voting = ~graph.is_pair | (
        np.random.default_rng(0).random(len(steps)) * len(outer) < _VOTES * count
    )
    reckoned = forest.reckon(algebra, edges.measured)
    poses, is_placed = consensus.aligned(group, reckoned, piece, edges._among(voting & ~is_inner))

    unknown = Gains(graph.action, gains, algebra.ungauged(gains))
    first, second = _slopes(graph, group, forest, unknown, outer)
    ends, width = (piece[graph.source[outer]], piece[graph.target[outer]]), group.step_size
    slopes = (first[..., :width], second[..., :width]), (first + second)[..., width:]
    root, moves = forest.integrate(graph.action)[1], edges.measured
    for _ in range(_ROUNDS):
        error = algebra.step(
            algebra.compose(poses[graph.source], moves)[outer], poses[graph.target[outer]]
        )
        trust = solver.trust_in(error, edges.is_sure[outer], _WIDTH)
        step, change = least_squares.solve(
            count, ends, *slopes, -error[..., None], trust, np.zeros(count, int)
        )
        unknown = unknown.changed(change)
        moves = algebra.exp(graph.action @ unknown.values)
        roots = algebra.move(poses[root], step[piece, :, 0])
        poses = algebra.compose(roots, forest.reckon(algebra, moves))
        if (
            np.median(np.abs(step)) < _STILL * np.median(np.abs(error))
            and np.abs(change).sum() < _STILL * stride
        ):
            break
    return Candidate(proposer, group, poses, unknown.values, is_placed)


def _slopes(
    graph: PoseGraph,
    group: LatentGroup,
    forest: Forest,
    gains: Gains,
    outer: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Those (O, K, K + G) of the `outer` edges' errors at each end, by its root and the gains."""
    count, width = int(np.sum(~graph.is_pair)), group.step_size
    unit, none = np.tile(np.eye(width), (count, 1, 1)), Algebra(group).identity(count)
    moves = Edges(graph.source[:count], graph.target[:count], none, unit, np.ones(count, bool))
    # Taken where each move is exact, these do not depend on the poses.
    exact = moves._replace(source=np.full(count, solver.ORIGIN), target=np.arange(count))
    own = gains._replace(action=gains.action[:count])
    landings = Algebra(group).exp(own.action @ own.values)
    (by_source, _), by_gains = solver.Problem(group, exact).slopes(landings, own)
    by_gains = np.pad(by_gains, ((0, 0), (0, 0), (width, 0)))
    follows = np.tile(np.eye(width, by_gains.shape[2]), (graph.size, 1, 1))
    for depth in range(1, int(forest.depth.max()) + 1):
        states = np.flatnonzero((forest.depth == depth) & (forest.sign > 0))
        edge = forest.edge[states]
        follows[states] = -by_source[edge] @ follows[forest.parent[states]] - by_gains[edge]
    first, between = -follows[graph.source[outer]], outer[outer < count]
    first[: len(between)] = by_source[between] @ follows[graph.source[between]] + by_gains[between]
    return first, follows[graph.target[outer]]
