"""The kind of pose that a layout holds, and where a latent keeps each of its numbers."""

import math
from typing import NamedTuple, Self

import numpy as np

from gwm_jax.data.dataset import Dataset
from gwm_jax.data.timeline import Timeline
from gwm_jax.groups import LatentGroup
from gwm_jax.mapping import pose_graph, spectral_init
from gwm_jax.mapping.candidate import Candidate, is_planar
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.linear.circles import action_gain
from gwm_jax.mapping.pose_graph import PoseGraph


class Frame(NamedTuple):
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
        z[..., periods > 0] = np.angle(np.exp(1j * angles)) * periods[periods > 0] / math.tau
        free = np.flatnonzero(periods == 0)[: self.free]
        z[..., free] = pose[..., self.circles : self.circles + len(free)]
        return z.astype(np.float32)


class Path(NamedTuple):
    """A pose for each of S time steps."""

    frame: Frame
    pose: np.ndarray  # (S, K)
    is_placed: np.ndarray  # (S,)

    @classmethod
    def of(cls, mapped: Mapped, line: Timeline) -> Self:
        graph, found = mapped.placed(mapped.best)
        state = np.searchsorted(graph.frame, line.frame).clip(max=graph.size - 1)
        own = graph.states_of(mapped.table)[line.rows]
        state[line.before] = np.where(own < 0, state[line.before], own)
        return cls(Frame.of(found), poses_of(graph, found)[state], graph.frame[state] == line.frame)


def has_poses(mapped: Mapped) -> bool:
    """Whether its winner is one that a filter can follow."""
    return mapped.best.is_planar and mapped.best.proposer not in ("plain", "eigenfunctions")


def poses_of(graph: PoseGraph, found: Candidate) -> np.ndarray:
    """(S, K) in the order of a `Frame`, and the units of a latent or of a scanner."""
    positions = found.poses[:, found.positions]
    positions = positions if graph.survey else positions * spectral_init.gain_of(graph, found)
    extras = found.poses[:, found.free[len(found.positions) :]]
    return np.hstack([found.poses[:, found.circles], positions, extras])


def principal(table: Dataset, frames: np.ndarray) -> np.ndarray:
    """(S, K) the features in which these rows of the frames are compared."""
    flat = pose_graph.flat(table, frames)
    return pose_graph.principal(flat, is_picture=len(table.frames.shape) > 2).astype(float)


def efforts(table: Dataset, line: Timeline) -> np.ndarray:
    """(N, A) each action as one-hot, or as amounts with a root mean square of 1."""
    if table.actions.is_discrete:
        return np.eye(table.actions.width)[line.action]
    amounts = table.actions.amounts(line.action)
    return amounts * action_gain(amounts)
