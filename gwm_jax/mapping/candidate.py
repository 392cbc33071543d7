"""One way to explain a log: a group, a pose for each state, and what each action does."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from gwm_jax.groups import SE2, Circle, Cyclic, Euclidean, LatentGroup, parse
from gwm_jax.groups.product import factors_of
from gwm_jax.mapping.algebra import wrapped


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    """Over a graph of S states and A actions. K is the size of the group's step."""

    proposer: str
    group: LatentGroup
    poses: np.ndarray  # (S, size)
    gains: np.ndarray  # (A, K) the step for each unit of the graph's actions
    is_placed: np.ndarray  # (S,)
    extras: int = 0  # the last coordinates, which hold state that is no pose
    doubt: str = ""  # why its group may be wrong, however well it scores
    is_partial: bool = False  # the doubt is only of what it may lack, and its circles are certain
    is_measured: bool = False  # each pose is read off its own observation, whatever the actions
    needs_past: bool = False  # no one observation shows all of the pose
    score: float = math.nan

    @classmethod
    def of_parts(
        cls,
        proposer: str,
        circles: Sequence[tuple[np.ndarray, np.ndarray]],
        free: tuple[np.ndarray, np.ndarray],
        has_body: bool = False,
        extras: int = 0,
    ) -> Self:
        """From each circle's angles (S,) and turns (A,), and free values (S, F) and steps (A, F).

        A body's plane is the first two free coordinates, and its heading the first circle.
        """

        def arranged(angles: list[np.ndarray], others: np.ndarray) -> np.ndarray:
            return np.column_stack([others[:, : 2 * has_body], *angles, others[:, 2 * has_body :]])

        poses = arranged([wrapped(angle) for angle, _ in circles], free[0])
        gains = arranged([turns for _, turns in circles], free[1])
        group = parse(spec(len(circles), free[0].shape[1], has_body))
        return cls(proposer, group, poses, gains, np.ones(len(poses), bool), extras)

    @property
    def is_planar(self) -> bool:
        return is_planar(self.group)

    @property
    def is_flat(self) -> bool:
        """Whether it has only lines."""
        return self.is_planar and not len(self.circles)

    @property
    def has_body(self) -> bool:
        """Whether the first circle is the heading of moves in the first two coordinates."""
        return isinstance(factors_of(self.group)[0], SE2)

    @property
    def circles(self) -> np.ndarray:
        """The coordinates that are angles."""
        return np.flatnonzero([bool(period) for period in self.group.periods])

    @property
    def free(self) -> np.ndarray:
        """The other coordinates: positions, and then the extras."""
        return np.setdiff1d(np.arange(self.group.size), self.circles)

    @property
    def positions(self) -> np.ndarray:
        return self.free[: len(self.free) - self.extras]

    @property
    def lines(self) -> np.ndarray:
        """The positions that move in the world's frame."""
        return self.positions[2 * self.has_body :]

    def among(self, is_kept: np.ndarray) -> Self:
        return dataclasses.replace(
            self, poses=self.poses[is_kept], is_placed=self.is_placed[is_kept]
        )

    def within(self, is_own: np.ndarray) -> Self:
        """Over a larger graph, of which these states (S,) are its own."""
        poses, is_placed = np.tile(self.poses[0], (len(is_own), 1)), is_own.copy()
        poses[is_own], is_placed[is_own] = self.poses, self.is_placed
        return dataclasses.replace(self, poses=poses, is_placed=is_placed)


def spec(circles: int, free: int, has_body: bool = False) -> str:
    circles, free = circles - has_body, free - 2 * has_body
    return "x".join(["SE2"] * has_body + ["S1"] * circles + [f"R{free}"] * (free > 0))


def is_planar(group: LatentGroup) -> bool:
    """Whether each coordinate is an angle or a free number, as in circles, lines and SE2."""
    return all(type(factor) in (Circle, Cyclic, Euclidean, SE2) for factor in factors_of(group))
