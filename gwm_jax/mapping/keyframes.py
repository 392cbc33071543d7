"""A long log, cut down to stretches that cover its ground; and the poses of the rest."""

import dataclasses

import numpy as np
import scipy.sparse
import scipy.spatial

from gwm_jax.mapping import consensus, features, pose_graph
from gwm_jax.mapping.algebra import Algebra
from gwm_jax.mapping.candidate import Candidate
from gwm_jax.mapping.pose_graph import Forest, PoseGraph
from gwm_jax.mapping.solver import Edges

MOST = 50_000  # keyframes
_STRETCH = 250  # steps that are kept or left together
_REGIONS = 1000  # into which the observations are divided
_FOLLOWED = 8  # steps of dead reckoning, by which the other states are placed


def of(graph: PoseGraph) -> np.ndarray:
    """(S,) up to `MOST`, stretch by stretch: each the one with most ground that is yet unseen."""
    if graph.size <= MOST:
        return np.ones(graph.size, bool)
    x, stretch = graph.principal, pose_graph.segments(graph, _STRETCH)
    sample = x[:: 1 + len(x) // MOST]
    centres = sample[features.farthest_points(sample, _REGIONS)[0]]
    region = scipy.spatial.KDTree(centres).query(x, eps=1.0, workers=-1)[1]
    visits = scipy.sparse.csr_array((np.ones(graph.size), (stretch, region))).sign()
    sizes, worth, is_kept = (
        np.bincount(stretch),
        np.ones(visits.shape[1]),
        np.zeros(visits.shape[0], bool),
    )
    while sizes[is_kept].sum() + _STRETCH <= MOST:
        is_kept[best := np.argmax(np.where(is_kept, -1, visits @ worth))] = True
        worth[visits[[best]].indices] /= 2
    return is_kept[stretch]


def extended(graph: PoseGraph, found: Candidate) -> Candidate:
    """With each state that has no place put where the keyframes that look like it agree."""
    known, rest = np.flatnonzero(found.is_placed), np.flatnonzero(~found.is_placed)
    if not len(rest):
        return found
    algebra, width = Algebra(found.group), found.group.step_size
    graph = pose_graph.without_jumps(graph) or graph
    tree = scipy.spatial.KDTree(graph.principal[known])
    like = known[tree.query(graph.principal[rest], eps=1.0, workers=-1)[1]]
    is_driven = not found.extras and found.gains[:, found.circles].any(axis=0).all()
    piece = pose_graph.segments(graph, _FOLLOWED) if is_driven else np.arange(graph.size)
    steps, is_inner = graph.action @ found.gains, piece[graph.source] == piece[graph.target]
    reckoned = Forest.of(graph, is_inner & graph.is_move).reckon(algebra, algebra.exp(steps))
    whitening = np.tile(
        np.eye(width) / (np.sqrt(width * np.mean(steps**2)) or 1), (len(rest), 1, 1)
    )
    votes = Edges(like, rest, algebra.identity(len(rest)), whitening, np.zeros(len(rest), bool))
    shift = consensus.best_shifts(algebra, found.poses, reckoned, piece, votes)[0]
    poses = found.poses.copy()
    poses[rest] = algebra.compose(shift[piece[rest]], reckoned[rest])
    return dataclasses.replace(found, poses=poses, is_placed=np.ones(graph.size, bool))
