"""The kind of pose that a map holds, and where and in what units a latent keeps it."""

import math
from typing import NamedTuple, Self

import numpy as np

from gwm_jax.groups import LatentGroup
from gwm_jax.mapping.algebra import wrapped
from gwm_jax.mapping.candidate import Candidate, is_planar
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.loops import closure
from gwm_jax.mapping.pose_graph import PoseGraph

# The length of a move in a latent, to suit the losses' temperatures.
LATTICE_STRIDE = 1.5
_STRIDE = 0.15  # where states do not recur


class PoseKind(NamedTuple):
    """A pose is some angles in radians, and then some free coordinates."""

    circles: int
    free: int
    has_body: bool = False  # the first angle is the heading of moves in the first two of those
    extras: int = 0  # the last of the free ones, which hold state that is no pose

    @classmethod
    def of(cls, found: Candidate) -> Self:
        return cls(len(found.circles), len(found.free), found.has_body, found.extras)

    def fits(self, group: LatentGroup, extras: bool = True) -> bool:
        """Whether the group has room for a pose, with or without its `extras`."""
        circles, free = sum(map(bool, group.periods)), self.free - self.extras * (not extras)
        return is_planar(group) and circles == self.circles and group.size - circles >= free

    def in_latent(self, group: LatentGroup, pose: np.ndarray) -> np.ndarray:
        """Latents (..., D) from poses (..., K). Spare coordinates stay at 0."""
        periods = np.array([period or 0 for period in group.periods])
        z, angles = np.zeros((*pose.shape[:-1], group.size)), pose[..., : self.circles]
        z[..., periods > 0] = wrapped(angles) * periods[periods > 0] / math.tau
        free = np.flatnonzero(periods == 0)[: self.free]
        z[..., free] = pose[..., self.circles : self.circles + len(free)]
        return z.astype(np.float32)


def has_poses(mapped: Mapped) -> bool:
    """Whether its winner is one that a filter can follow."""
    return mapped.best.is_planar and mapped.best.proposer not in ("plain", "eigenfunctions")


def poses_of(graph: PoseGraph, found: Candidate) -> np.ndarray:
    """(S, K) in the order of a `PoseKind`, and the units of a latent or of a scanner."""
    positions = found.poses[:, found.positions]
    positions = positions if graph.survey else positions * gain_of(graph, found)
    extras = found.poses[:, found.free[len(found.positions) :]]
    return np.hstack([found.poses[:, found.circles], positions, extras])


def gain_of(graph: PoseGraph, found: Candidate) -> float:
    """What brings positions to the latent's units."""
    position = found.poses[:, found.positions]
    stride = closure.stride(graph, position)
    if graph.is_lattice:
        return LATTICE_STRIDE / stride
    # With a radius of at least 1, as a circle has.
    return max(_STRIDE / stride, 1 / math.sqrt(position.var(axis=0).sum() or 1))
