"""A map's poses, step by step along a log."""

from typing import NamedTuple, Self

import numpy as np

from gwm_jax.data.timeline import Timeline
from gwm_jax.mapping.choice import Mapped
from gwm_jax.mapping.pose_kind import PoseKind, poses_of


class Trajectory(NamedTuple):
    """A pose for each of S time steps."""

    kind: PoseKind
    pose: np.ndarray  # (S, K)
    is_placed: np.ndarray  # (S,)

    @classmethod
    def of(cls, mapped: Mapped, line: Timeline) -> Self:
        graph, found = mapped.placed(mapped.best)
        state = np.searchsorted(graph.frame, line.frame).clip(max=graph.size - 1)
        own = graph.states_of(mapped.table)[line.rows]
        state[line.before] = np.where(own < 0, state[line.before], own)
        return cls(
            PoseKind.of(found), poses_of(graph, found)[state], graph.frame[state] == line.frame
        )

    def features(self) -> np.ndarray:
        """(S, F) each angle's cosine and sine, and the other coordinates; NaN where not placed."""
        angles, free = np.split(self.pose, [self.kind.circles], axis=1)
        features = np.hstack([np.cos(angles), np.sin(angles), free])
        return np.where(self.is_placed[:, None], features, np.nan)
